"""`clio-coder run`: one task with nobody attending, for scripts, pipes and batch jobs."""

from clio_coder.schemas.agent import Prompt
from clio_coder.schemas.bus import Fault
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.models import FindOffers, Progress, ResolveRoute
from clio_coder.schemas.plugins import Command, Envelope, Manifest
from clio_coder.schemas.sessions import (
    ChangeSession,
    CloseSession,
    ListSessions,
    OpenSession,
    SessionEvent,
)
from clio_coder.schemas.settings import SaveSettings
from clio_coder.schemas.tools import ListTools
from clio_coder.schemas.views import RunSlashCommand


@hookimpl
def manifest() -> Manifest:
    envelope = Envelope(
        sends=(
            *(OpenSession, ChangeSession, CloseSession, ListSessions, Prompt, RunSlashCommand),
            *(ResolveRoute, FindOffers, SaveSettings, ListTools),
        ),
        overhears=(SessionEvent, Progress, Fault),
    )
    return Manifest("Does one task with nobody attending", envelope)


@hookimpl
def commands() -> list[Command]:
    return [Command("run", "cli:run", "Do one task and print the answer", free_words="task")]
