"""The terminal session: bare `clio-coder`. It draws events, views and questions, and no more."""

from clio_coder.builtin_plugins.common.plugin import Plugin, When
from clio_coder.schemas import agent, sessions, views
from clio_coder.schemas.bus import Fault
from clio_coder.schemas.models import AdoptOffer, FindOffers, Progress, ResolveRoute
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.settings import CheckTrust
from clio_coder.schemas.tools import CallTool

SLASH_COMMANDS = (
    views.SlashCommand("help", "List the commands", "[query]"),
    views.SlashCommand("view", "Open folded output and thinking", "[number]"),
    views.SlashCommand("editor", "Write the message in your editor", "[text]"),
    views.SlashCommand("reload", "Do every kind of reload", "[all]"),
    views.SlashCommand("quit", "Leave"),
    views.SlashCommand("exit", "Leave", yields=True),
)


def is_terminal_session(session: sessions.Session) -> bool:
    return session.origin == "terminal"


PLUGIN = Plugin(
    __name__,
    {
        **{When(is_terminal_session, command): None for command in SLASH_COMMANDS},
        Command("", "Open the terminal session"): "cli:open_session",
        Command("completion", "Print a completion script for a shell"): "completion:print_script",
    },
    sends=(
        *(sessions.OpenSession, sessions.ChangeSession, sessions.CloseSession),
        *(sessions.ListSessions, sessions.ReadJournal, sessions.GetSessionTotals),
        *(agent.Prompt, agent.Steer, agent.Interrupt, agent.AddNote, agent.MeasureContext),
        *(agent.Withdraw, sessions.WarnOfClosing),
        *(ResolveRoute, FindOffers, AdoptOffer, CheckTrust, CallTool, Redact),
        *(views.RunSlashCommand, views.Act, views.FetchDetail),
    ),
    sends_if_served=(views.AnswerQuestion,),
    wired_by_commands=(
        *(sessions.SessionEvent, Progress, Fault),
        *(views.RunSlashCommand, views.Act, views.FetchDetail),
    ),
)
