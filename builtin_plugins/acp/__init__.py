"""`clio-coder acp`: the Agent Client Protocol on standard input and output, for editors."""

from clio_coder.schemas.agent import Prompt
from clio_coder.schemas.bus import Fault
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.mcp import AddServers
from clio_coder.schemas.models import ListModels, Progress, ResolveRoute
from clio_coder.schemas.plugins import Command, Envelope, Manifest
from clio_coder.schemas.sessions import (
    ChangeSession,
    CloseSession,
    GetSession,
    ListSessions,
    OpenSession,
    ReadJournal,
    SessionEvent,
)
from clio_coder.schemas.settings import LoadSettings
from clio_coder.schemas.views import AnswerQuestion, RunSlashCommand


@hookimpl
def manifest() -> Manifest:
    envelope = Envelope(
        sends=(
            *(OpenSession, GetSession, ChangeSession, CloseSession, ListSessions, ReadJournal),
            *(Prompt, RunSlashCommand, AnswerQuestion, ResolveRoute, ListModels, LoadSettings),
        ),
        sends_if_served=(AddServers,),
        overhears=(SessionEvent, Progress, Fault),
    )
    return Manifest("Serves an editor over the Agent Client Protocol", envelope)


@hookimpl
def commands() -> list[Command]:
    return [Command("acp", "cli:serve", "Serve an editor over the Agent Client Protocol")]
