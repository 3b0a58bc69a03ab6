"""The loop between the model and its tools, and the context that it keeps within bounds."""

from clio_coder.builtin_plugins.agent.contract import (
    NO_INSTRUCTIONS,
    CompactionSettings,
    LimitSettings,
)
from clio_coder.builtin_plugins.common.plugin import IfLoaded, Plugin
from clio_coder.schemas import agent, models, sessions
from clio_coder.schemas.checks import CheckWork, ListChecks
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.policy import FindClosedPaths
from clio_coder.schemas.sandbox import DescribeSandbox, Redact
from clio_coder.schemas.settings import LoadSettings
from clio_coder.schemas.tools import CallTool, ListTools
from clio_coder.schemas.views import AskUser, SlashCommand

COMPACT = "Summarise the conversation to free context"
INIT = "Write a first CLIO-CODER.md for this project"
PLUGIN = Plugin(
    __name__,
    {
        agent.Prompt: "service:Agent.prompt",
        agent.Assign: "service:Agent.assign",
        agent.Steer: "service:Agent.steer",
        agent.Interrupt: "service:Agent.interrupt",
        agent.Withdraw: "service:Agent.withdraw",
        agent.Wake: "service:Agent.wake",
        agent.AddNote: "service:Agent.add_note",
        agent.RequireTool: "service:Agent.require_tool",
        agent.RewindConversation: "service:Agent.rewind",
        agent.Compact: "service:Agent.compact",
        agent.MeasureContext: "service:Agent.measure",
        IfLoaded(models.Delta): "service:Agent.follow_reply",
        IfLoaded(models.Retrying): "service:Agent.follow_reply",
        IfLoaded(sessions.SessionClosed): "service:Agent.forget",
        SlashCommand("compact", COMPACT, "[focus]"): "commands:compact",
        SlashCommand("context", "Show what fills the context window"): "commands:context",
        SlashCommand("context compact", COMPACT, "[focus]"): "commands:compact",
        SlashCommand("context init", INIT): "commands:init",
        SlashCommand(
            "context refresh", "Have the model bring CLIO-CODER.md up to date"
        ): "commands:refresh",
        SlashCommand("init", INIT, yields=True): "commands:init",
        SlashCommand(
            "remember", "Add a line to your instructions", "TEXT", yields=True
        ): "commands:remember",
        SlashCommand(
            "status", "Show the model, mode, sandbox and spending", yields=True
        ): "commands:status",
        Command("context init", INIT): "commands:init_command",
    },
    sends=(
        *(sessions.GetSession, sessions.Record, sessions.ReadJournal, sessions.GetSessionTotals),
        *(models.ResolveRoute, models.Generate, ListTools, CallTool, Redact),
        agent.PrepareForPrompt,
        *(agent.SubmitPrompt, agent.FinishTurn, agent.TurnStarted, agent.TurnEnded),
        *(agent.Compacting, agent.Compact, agent.MeasureContext, sessions.Notice, models.Delta),
        *(agent.TurnWanted, agent.RecallContext, agent.AddNote, DescribeSandbox, LoadSettings),
    ),
    sends_if_served=(
        agent.NeedsGuidance,
        agent.GuideModel,
        CheckWork,
        ListChecks,
        FindClosedPaths,
        AskUser,
    ),
    settings=[CompactionSettings, LimitSettings],
    flags=[NO_INSTRUCTIONS],
)
