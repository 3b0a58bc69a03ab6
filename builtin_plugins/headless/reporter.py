"""Tells of a run as it goes: progress on stderr, and on stdout the answer or JSON frames."""

import sys
from collections.abc import Callable
from typing import Literal

from clio_coder.builtin_plugins.common.console import remark, say
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.headless.effects import Effects
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import Compacting
from clio_coder.schemas.bus import Fault
from clio_coder.schemas.conversation import ToolMessage
from clio_coder.schemas.models import Progress, Retrying, Route, Waiting
from clio_coder.schemas.sessions import Notice, Recorded, Session, SessionEvent
from clio_coder.schemas.tools import Action, ToolStarted

Format = Literal["text", "full", "terminal", "result"]
WAITING_EVERY_SECONDS = 30
PROGRESS_STEPS = 10


class Reporter:
    def __init__(self, bus: Bus, form: Format, stop: Callable[[], None]) -> None:
        """`stop` is called if the frames can no longer be written."""
        self.answer = ""
        self.effects = Effects()
        self._frames = None
        if form != "text":
            from clio_coder.builtin_plugins.headless.frames import Frames

            self._frames = Frames(form, stop)
        self._session_id: str | None = None
        self._actions: dict[str, Action] = {}
        self._last_progress: object = None
        bus.listen(SessionEvent, self._on_event)
        bus.listen(Progress, self._on_progress)
        bus.listen(Fault, self._on_fault)

    def begin(self, session: Session, route: Route | None) -> None:
        self._session_id = session.id
        remark(f"clio-coder run: session {session.id}")
        if self._frames:
            self._frames.begin(session, route)
        if ignored := [key.key for key in session.settings.ignored]:
            names = one_line(", ".join(ignored), 120)
            self.notice(f"Ignored settings: {names}. See: clio-coder config inspect", "info")

    def finish(self, exit_code: int, error: str) -> None:
        if self._frames:
            self._frames.finish(exit_code, error, self.answer)
        elif self.answer and sys.stdout.isatty():
            say(self.answer)
        elif self.answer:
            # A pipe gets the answer exactly, and whoever shows it must make it harmless.
            print(self.answer, flush=True)

    async def _on_event(self, event: SessionEvent) -> None:
        is_own = event.session_id == self._session_id
        match event:
            case Notice():
                self.notice(event.text, event.level)
            case Retrying():
                self.notice(
                    f"{event.cause} Trying again in {event.delay_seconds:.0f} s.", "warning"
                )
            case Compacting(state="done") if is_own:
                self.notice("Compacted the conversation.", "info")
            case Waiting() if event.seconds >= WAITING_EVERY_SECONDS:
                step = event.seconds // WAITING_EVERY_SECONDS
                self._progress(step, f"Waiting for the model: {event.seconds:.0f} s")
            case ToolStarted(call=call, footprint=footprint):
                self._actions[call.id] = footprint.action if footprint else "unknown"
                summary = one_line(f"{call.name} {footprint.summary if footprint else ''}", 120)
                remark(f"{'  ' if is_own else '    '}{summary}")
            case Recorded(entry=ToolMessage() as message):
                self._on_result(message, is_own)
        if self._frames and is_own:
            self._frames.follow(event)

    def _on_result(self, message: ToolMessage, is_own: bool) -> None:
        action = self._actions.pop(message.call_id, "unknown")
        if message.status == "blocked":
            self.notice(one_line(message.result.text.partition("\n")[0], 400), "warning")
        if is_own:
            self.effects.count(action, message)

    async def _on_progress(self, event: Progress) -> None:
        if event.total:
            step = (event.done or 0) * PROGRESS_STEPS // event.total
            self._progress((event.label, step), f"{event.label}: {step * 100 // PROGRESS_STEPS}%")
        else:
            self._progress(event.label, event.label)

    async def _on_fault(self, event: Fault) -> None:
        self.notice(f"{event.plugin}: {event.detail}", "error")

    def _progress(self, step: object, text: str) -> None:
        if step != self._last_progress:
            self._last_progress = step
            remark(text)

    def notice(self, text: str, level: str) -> None:
        remark(f"clio-coder run: {text}")
        if self._frames:
            self._frames.notice(text, level)
