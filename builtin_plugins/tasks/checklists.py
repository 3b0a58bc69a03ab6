"""The checklist that the model keeps, so that a long task doesn't end half done."""

from contextlib import suppress
from dataclasses import dataclass

import msgspec

from clio_coder.builtin_plugins.tasks.contract import SetTasks, Task
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import FinishTurn
from clio_coder.schemas.bus import Refuse
from clio_coder.schemas.conversation import Fact, ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import FirstRequestSent
from clio_coder.schemas.sessions import ReadJournal, RecordFact, SessionClosed
from clio_coder.schemas.views import (
    Response,
    RunSlashCommand,
    Slot,
    Step,
    Steps,
    View,
    ViewCleared,
    ViewShown,
)

FACT = "checklist"
BAND = "checklist"


@dataclass
class Checklist:
    steps: tuple[Task, ...] = ()
    was_reminded: bool = False
    """Whether the model was reminded of these very steps, which happens only once."""
    reminded_in_turn: str | None = None

    @property
    def open_steps(self) -> list[Task]:
        return [step for step in self.steps if step.state in ("todo", "active")]

    @property
    def progress(self) -> str:
        return f"{sum(step.state == 'done' for step in self.steps)} of {len(self.steps)} done"


class Checklists:
    """Each session's checklist, which its journal keeps."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._lists: dict[str, Checklist] = {}

    async def replace(self, request: SetTasks) -> ToolResult:
        checklist = await self.store(request.call.session.id, request.steps)
        following = "".join(f" Next: {step.label}" for step in checklist.open_steps[:1])
        return ToolResult(f"{checklist.progress}.{following}" if request.steps else "Cleared.")

    async def store(self, session_id: str, steps: tuple[Task, ...]) -> Checklist:
        checklist = await self._load(session_id)
        data = {"steps": msgspec.to_builtins(list(steps))}
        await self._bus.request(RecordFact(session_id, FACT, data))
        checklist.steps, checklist.was_reminded = steps, False
        self._draw(session_id, checklist)
        return checklist

    async def text(self, session_id: str) -> str:
        """Return the steps with their states, unless all are done."""
        steps = (await self._load(session_id)).steps
        is_done = all(step.state == "done" for step in steps)
        return "" if is_done else "\n".join(f"- {step.label} ({step.state})" for step in steps)

    async def show(self, command: RunSlashCommand) -> Response:
        checklist = await self._load(command.session.id)
        if not checklist.steps:
            return Response("The agent has no checklist in this conversation.")
        return Response(view=self._view("tasks", checklist, "card"))

    async def check_finished(self, gate: FinishTurn) -> Refuse | None:
        checklist = await self._load(gate.session.id)
        was_reminded = checklist.was_reminded or checklist.reminded_in_turn == gate.turn_id
        if was_reminded or not checklist.open_steps:
            return None
        checklist.was_reminded, checklist.reminded_in_turn = True, gate.turn_id
        labels = "; ".join(step.label for step in checklist.open_steps)
        reason = f"Still open on your checklist: {labels}. Finish them, or update it with `tasks`."
        return Refuse("tasks-open", reason, hard=False)

    async def restore(self, event: FirstRequestSent) -> None:
        """Bring back a resumed session's list, once start-up no longer waits for us."""
        # The session may have closed before its event got here.
        with suppress(UserError):
            await self._load(event.session_id)

    async def forget(self, event: SessionClosed) -> None:
        self._lists.pop(event.session_id, None)

    async def _load(self, session_id: str) -> Checklist:
        if session_id not in self._lists:
            stored = [
                entry.data["steps"]
                for entry in await self._bus.request(ReadJournal(session_id))
                if isinstance(entry, Fact) and (entry.plugin, entry.kind) == (self._bus.name, FACT)
            ]
            steps = msgspec.convert(stored[-1], tuple[Task, ...]) if stored else ()
            checklist = self._lists.setdefault(session_id, Checklist(steps))
            if checklist.open_steps:
                self._draw(session_id, checklist)
        return self._lists[session_id]

    def _draw(self, session_id: str, checklist: Checklist) -> None:
        if all(step.state == "done" for step in checklist.steps):
            self._bus.publish(ViewCleared(session_id, self._bus.name, BAND))
        else:
            self._bus.publish(ViewShown(session_id, self._view(BAND, checklist, "band")))

    def _view(self, view_id: str, checklist: Checklist, slot: Slot) -> View:
        body = Steps(tuple(Step(step.label, step.state) for step in checklist.steps))
        return View(self._bus.name, view_id, body, "Tasks", checklist.progress, slot)
