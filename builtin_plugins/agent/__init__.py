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

PLUGIN = Plugin(
    __name__,
    {
        agent.Prompt: "service:Agent.prompt",
        agent.Assign: "service:Agent.assign",
        agent.Steer: "service:Agent.steer",
        agent.Interrupt: "service:Agent.interrupt",
        agent.Withdraw: "service:Agent.withdraw",
        agent.Wake: "service:Agent.wake",
        agent.Tell: "service:Agent.tell",
        agent.RequireTool: "service:Agent.require_tool",
        agent.RewindConversation: "service:Agent.rewind",
        agent.Compact: "service:Agent.compact",
        agent.MeasureContext: "service:Agent.measure",
        IfLoaded(models.Delta): "service:Agent.follow_reply",
        IfLoaded(models.Retrying): "service:Agent.follow_reply",
        IfLoaded(sessions.SessionClosed): "service:Agent.forget",
        SlashCommand(
            "compact", "Summarise the conversation to free context", "[focus]"
        ): "commands:run_slash_command",
        SlashCommand("context", "Show what fills the context window"): "commands:run_slash_command",
        SlashCommand(
            "context compact", "Summarise the conversation to free context", "[focus]"
        ): "commands:run_slash_command",
        SlashCommand(
            "context init", "Write a first CLIO-CODER.md for this project"
        ): "commands:run_slash_command",
        SlashCommand(
            "context refresh", "Have the model bring CLIO-CODER.md up to date"
        ): "commands:run_slash_command",
        SlashCommand(
            "init", "Write a first CLIO-CODER.md for this project", yields=True
        ): "commands:run_slash_command",
        SlashCommand(
            "remember", "Add a line to your instructions", "TEXT", yields=True
        ): "commands:run_slash_command",
        SlashCommand(
            "status", "Show the model, mode, sandbox and spending", yields=True
        ): "commands:run_slash_command",
        Command("context init", "Write a first CLIO-CODER.md for this project"): "commands:init",
    },
    sends=(
        *(sessions.GetSession, sessions.Record, sessions.ReadJournal, sessions.TallySession),
        *(models.ResolveRoute, models.Generate, ListTools, CallTool, Redact),
        agent.PrepareForPrompt,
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
    settings=[CompactionSettings, LimitSettings],
    flags=[NO_INSTRUCTIONS],
)
