"""Plans, and a checklist that the model keeps so that long tasks don't end half done."""

from clio_coder.builtin_plugins.common.plugin import Guard, IfLoaded, Plugin
from clio_coder.builtin_plugins.tasks.contract import SetTasks
from clio_coder.schemas.agent import FinishTurn, RecallContext, Tell
from clio_coder.schemas.models import FirstRequestSent
from clio_coder.schemas.sessions import ChangeSession, ReadJournal, RecordFact, SessionClosed
from clio_coder.schemas.tools import Tool
from clio_coder.schemas.views import Act, SlashCommand, ViewCleared, ViewShown

PLUGIN = Plugin(
    __name__,
    {
        Tool(
            "tasks", SetTasks, on_demand=True, gist="your checklist"
        ): "checklists:Checklists.replace",
        FirstRequestSent: "checklists:Checklists.restore",
        IfLoaded(SessionClosed): "checklists:Checklists.forget",
        Guard(FinishTurn, "unfinished"): "checklists:Plans.finish_turn",
        Act: "checklists:Plans.act",
        RecallContext: "checklists:Plans.recall",
        SlashCommand("tasks", "Show the agent's checklist"): "checklists:Plans.command",
        SlashCommand(
            "plan", "Plan first, changing nothing", "[TASK | off]", yields=True
        ): "checklists:Plans.command",
        SlashCommand(
            "plan approve", "Carry out the plan", "[EDITED PLAN]", yields=True
        ): "checklists:Plans.command",
        SlashCommand("plan edit", "Edit the plan", yields=True): "checklists:Plans.command",
        SlashCommand(
            "plan reject", "Reject the plan", "[REASON]", yields=True
        ): "checklists:Plans.command",
        SlashCommand(
            "mode", "Work, plan, or ask before each edit", "[work|plan|ask]", yields=True
        ): "checklists:Plans.command",
    },
    sends=(ReadJournal, RecordFact, ViewShown, ViewCleared, ChangeSession, Tell),
)
