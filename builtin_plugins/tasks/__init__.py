"""Plans, and a checklist that the model keeps so that long tasks don't end half done."""

from clio_coder.builtin_plugins.common.plugin import Guard, IfLoaded, Plugin
from clio_coder.builtin_plugins.tasks.contract import SetTasks
from clio_coder.schemas.agent import AddNote, FinishTurn, RecallContext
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
        Guard(FinishTurn, "unfinished"): "plans:finish_turn",
        Act: "plans:press_button",
        RecallContext: "plans:recall",
        SlashCommand("tasks", "Show the agent's checklist"): "checklists:Checklists.show",
        SlashCommand(
            "plan", "Plan first, changing nothing", "[TASK | off]", yields=True
        ): "plans:start",
        SlashCommand(
            "plan approve", "Carry out the plan", "[EDITED PLAN]", yields=True
        ): "plans:decide",
        SlashCommand("plan edit", "Edit the plan", yields=True): "plans:decide",
        SlashCommand("plan reject", "Reject the plan", "[REASON]", yields=True): "plans:decide",
        SlashCommand(
            "mode", "Work, plan, or ask before each edit", "[work|plan|ask]", yields=True
        ): "plans:set_mode",
    },
    sends=(ReadJournal, RecordFact, ViewShown, ViewCleared, ChangeSession, AddNote),
)
