"""The terminal session: bare `clio-coder`. It draws events, views and questions, and no more."""

from clio_coder.schemas import agent, sessions, views
from clio_coder.schemas.bus import Fault
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.models import FindOffers, Progress, ResolveRoute
from clio_coder.schemas.plugins import Command, Envelope, Manifest
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.settings import CheckTrust, SaveSettings
from clio_coder.schemas.tools import CallTool

NAME = "terminal"


@hookimpl
def manifest() -> Manifest:
    viewing = (views.RunSlashCommand, views.Act, views.FetchDetail)
    envelope = Envelope(
        sends=(
            *(sessions.OpenSession, sessions.ChangeSession, sessions.CloseSession),
            *(sessions.ListSessions, sessions.ReadJournal, sessions.TallySession),
            *(agent.Prompt, agent.Steer, agent.Interrupt, agent.Tell, agent.MeasureContext),
            *(agent.Withdraw, sessions.WarnOfClosing),
            *(ResolveRoute, FindOffers, SaveSettings, CheckTrust, CallTool, Redact, *viewing),
        ),
        sends_if_served=(views.AnswerQuestion,),
        handles=viewing,
        overhears=(sessions.SessionEvent, Progress, Fault),
    )
    return Manifest("The terminal session", envelope)


@hookimpl
def commands() -> list[Command]:
    return [
        Command("", "cli:converse", "Open the terminal session"),
        Command("completion", "shells:completion", "Print a completion script for a shell"),
    ]


@hookimpl
def slash_commands(session: sessions.Session) -> list[views.SlashCommand]:
    if session.origin != NAME:
        return []
    return [
        views.SlashCommand("help", "List the commands", "[query]"),
        views.SlashCommand("view", "Open folded output and thinking", "[number]"),
        views.SlashCommand("editor", "Write the message in your editor", "[text]"),
        views.SlashCommand("reload", "Do every kind of reload", "[all]"),
        views.SlashCommand("quit", "Leave"),
        views.SlashCommand("exit", "Leave", yields=True),
    ]
