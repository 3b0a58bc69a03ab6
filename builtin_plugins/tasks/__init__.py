"""Plans, and a checklist that the model keeps so that long tasks don't end half done."""

from clio_coder.builtin_plugins.tasks.tools import SetTasks
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import FinishTurn, RecallContext, Tell
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.models import FirstRequestSent
from clio_coder.schemas.plugins import Envelope, Manifest
from clio_coder.schemas.sessions import (
    ChangeSession,
    ReadJournal,
    RecordFact,
    Session,
    SessionClosed,
)
from clio_coder.schemas.tools import Tool
from clio_coder.schemas.views import Act, RunSlashCommand, SlashCommand, ViewCleared, ViewShown


@hookimpl
def manifest() -> Manifest:
    envelope = Envelope(
        sends=(ReadJournal, RecordFact, ViewShown, ViewCleared, ChangeSession, Tell),
        handles=(SetTasks, RunSlashCommand, Act, RecallContext),
        listens=(FirstRequestSent,),
        overhears=(SessionClosed,),
        guards=((FinishTurn, "unfinished"),),
    )
    return Manifest("Plans, and a checklist that the model keeps", envelope)


@hookimpl
def tools(session: Session) -> list[Tool]:
    return [Tool("tasks", SetTasks, on_demand=True, gist="your checklist")]


@hookimpl
def slash_commands(session: Session) -> list[SlashCommand]:
    return [
        SlashCommand("tasks", "Show the agent's checklist"),
        SlashCommand("plan", "Plan first, changing nothing", "[TASK | off]", yields=True),
        SlashCommand("plan approve", "Carry out the plan", "[EDITED PLAN]", yields=True),
        SlashCommand("plan edit", "Edit the plan", yields=True),
        SlashCommand("plan reject", "Reject the plan", "[REASON]", yields=True),
        SlashCommand("mode", "Work, plan, or ask before each edit", "[work|plan|ask]", yields=True),
    ]


@hookimpl
def connect(bus: Bus) -> None:
    from clio_coder.builtin_plugins.tasks.checklists import Checklists
    from clio_coder.builtin_plugins.tasks.plans import Plans

    checklists = Checklists(bus)
    plans = Plans(bus, checklists)
    bus.handle(SetTasks, checklists.replace)
    bus.handle(RunSlashCommand, plans.command)
    bus.handle(Act, plans.act)
    bus.handle(RecallContext, plans.recall)
    bus.guard(FinishTurn, "unfinished", plans.finish_turn)
    bus.listen(FirstRequestSent, checklists.restore)
    bus.listen(SessionClosed, checklists.forget)
