"""`clio-coder acp`: the Agent Client Protocol on standard input and output, for editors."""

from clio_coder.builtin_plugins.common.plugin import Plugin
from clio_coder.schemas.addons import AddServers
from clio_coder.schemas.agent import Prompt
from clio_coder.schemas.bus import Fault
from clio_coder.schemas.models import ListModels, Progress, ResolveRoute
from clio_coder.schemas.plugins import Command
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

PLUGIN = Plugin(
    __name__,
    {
        Command("acp", "Serve an editor over the Agent Client Protocol"): "server:serve",
    },
    sends=(
        *(OpenSession, GetSession, ChangeSession, CloseSession, ListSessions, ReadJournal),
        *(Prompt, RunSlashCommand, AnswerQuestion, ResolveRoute, ListModels, LoadSettings),
    ),
    sends_if_served=(AddServers,),
    wired_by_commands=(SessionEvent, Progress, Fault),
)
