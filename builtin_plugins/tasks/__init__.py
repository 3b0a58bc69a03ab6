"""A checklist that the model keeps, so that long tasks don't end half done."""

from clio_coder.builtin_plugins.tasks.tools import SetTasks
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import FinishTurn
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.models import FirstRequestSent
from clio_coder.schemas.plugins import Envelope, Manifest
from clio_coder.schemas.sessions import ReadJournal, RecordFact, Session, SessionClosed
from clio_coder.schemas.tools import Tool
from clio_coder.schemas.views import RunSlashCommand, SlashCommand, ViewCleared, ViewShown


@hookimpl
def manifest() -> Manifest:
    envelope = Envelope(
        sends=(ReadJournal, RecordFact, ViewShown, ViewCleared),
        handles=(SetTasks, RunSlashCommand),
        listens=(FirstRequestSent,),
        overhears=(SessionClosed,),
        guards=((FinishTurn, "unfinished"),),
    )
    return Manifest("A checklist that the model keeps", envelope)


@hookimpl
def tools(session: Session) -> list[Tool]:
    return [Tool("tasks", SetTasks, on_demand=True)]


@hookimpl
def slash_commands(session: Session) -> list[SlashCommand]:
    return [SlashCommand("tasks", "Show the agent's checklist")]


@hookimpl
def connect(bus: Bus) -> None:
    from clio_coder.builtin_plugins.tasks.checklists import Checklists

    checklists = Checklists(bus)
    bus.handle(SetTasks, checklists.replace)
    bus.handle(RunSlashCommand, checklists.show)
    bus.guard(FinishTurn, "unfinished", checklists.check_finished)
    bus.listen(FirstRequestSent, checklists.restore)
    bus.listen(SessionClosed, checklists.forget)
