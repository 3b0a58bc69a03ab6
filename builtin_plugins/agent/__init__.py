"""The loop between the model and its tools, and the context that it keeps within bounds."""

from clio_coder.builtin_plugins.agent.declared import (
    NO_INSTRUCTIONS,
    CompactionSettings,
    LimitSettings,
)
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import agent, models, sessions
from clio_coder.schemas.checks import CheckWork, ListChecks
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Command, Envelope, Flag, Manifest
from clio_coder.schemas.policy import FindClosedPaths
from clio_coder.schemas.sandbox import DescribeSandbox, Redact
from clio_coder.schemas.settings import LoadSettings, Section
from clio_coder.schemas.tools import CallTool, ListTools
from clio_coder.schemas.views import AskUser, RunSlashCommand, SlashCommand


@hookimpl
def manifest() -> Manifest:
    envelope = Envelope(
        sends=(
            *(sessions.GetSession, sessions.Record, sessions.ReadJournal, sessions.TallySession),
            *(models.ResolveRoute, models.Generate, ListTools, CallTool, Redact),
            *(agent.SubmitPrompt, agent.FinishTurn, agent.TurnStarted, agent.TurnEnded),
            *(agent.Compacting, agent.Compact, agent.MeasureContext, sessions.Notice, models.Delta),
            *(agent.TurnWanted, agent.RecallContext, agent.Tell, DescribeSandbox, LoadSettings),
        ),
        sends_if_served=(
            agent.NeedsGuidance,
            agent.GuideModel,
            CheckWork,
            ListChecks,
            FindClosedPaths,
            AskUser,
        ),
        handles=(
            *(agent.Prompt, agent.Assign, agent.Steer, agent.Interrupt, agent.Tell),
            *(agent.RequireTool, agent.RewindConversation, agent.Compact, agent.MeasureContext),
            *(agent.Wake, agent.Withdraw, RunSlashCommand),
        ),
        overhears=(models.Delta, models.Retrying, sessions.SessionClosed),
    )
    return Manifest("The loop between the model and its tools", envelope)


@hookimpl
def connect(bus: Bus) -> None:
    from functools import partial

    from clio_coder.builtin_plugins.agent.service import Agent
    from clio_coder.builtin_plugins.agent.slash import run_slash_command

    service = Agent(bus)
    bus.handle(agent.Prompt, service.prompt)
    bus.handle(agent.Assign, service.assign)
    bus.handle(agent.Steer, service.steer)
    bus.handle(agent.Interrupt, service.interrupt)
    bus.handle(agent.Withdraw, service.withdraw)
    bus.handle(agent.Wake, service.wake)
    bus.handle(agent.Tell, service.tell)
    bus.handle(agent.RequireTool, service.require_tool)
    bus.handle(agent.RewindConversation, service.rewind)
    bus.handle(agent.Compact, service.compact)
    bus.handle(agent.MeasureContext, service.measure)
    bus.handle(RunSlashCommand, partial(run_slash_command, bus))
    bus.listen(models.Delta, service.follow_reply)
    bus.listen(models.Retrying, service.follow_reply)
    bus.listen(sessions.SessionClosed, service.forget)


@hookimpl
def settings_sections() -> list[type[Section]]:
    return [CompactionSettings, LimitSettings]


@hookimpl
def flags() -> list[Flag]:
    return [NO_INSTRUCTIONS]


@hookimpl
def commands() -> list[Command]:
    return [Command("context init", "starter:init", "Write a first CLIO-CODER.md for this project")]


@hookimpl
def slash_commands() -> list[SlashCommand]:
    return [
        SlashCommand("compact", "Summarise the conversation to free context", "[focus]"),
        SlashCommand("context", "Show what fills the context window"),
        SlashCommand("context compact", "Summarise the conversation to free context", "[focus]"),
        SlashCommand("context init", "Write a first CLIO-CODER.md for this project"),
        SlashCommand("context refresh", "Have the model bring CLIO-CODER.md up to date"),
        SlashCommand("init", "Write a first CLIO-CODER.md for this project", yields=True),
        SlashCommand("remember", "Add a line to your instructions", "TEXT", yields=True),
        SlashCommand("status", "Show the model, mode, sandbox and spending", yields=True),
    ]
