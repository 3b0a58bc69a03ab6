"""`clio-coder run`: one task with nobody attending, for scripts, pipes and batch jobs."""

from clio_coder.builtin_plugins.common.plugin import Plugin
from clio_coder.schemas.agent import Prompt
from clio_coder.schemas.bus import Fault
from clio_coder.schemas.models import AdoptOffer, FindOffers, Progress, ResolveRoute
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.sessions import (
    ChangeSession,
    CloseSession,
    ListSessions,
    OpenSession,
    SessionEvent,
)
from clio_coder.schemas.tools import ListTools
from clio_coder.schemas.views import RunSlashCommand

PLUGIN = Plugin(
    __name__,
    {
        Command("run", "Do one task and print the answer"): "run:run",
    },
    sends=(
        *(OpenSession, ChangeSession, CloseSession, ListSessions, Prompt, RunSlashCommand),
        *(ResolveRoute, FindOffers, AdoptOffer, ListTools),
    ),
    wired_by_commands=(SessionEvent, Progress, Fault),
)
