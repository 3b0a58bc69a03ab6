"""The user's words on their way to the model: as a new turn, or as steering for the running one."""

import trio

from clio_coder.builtin_plugins.terminal.display import Display
from clio_coder.builtin_plugins.terminal.first_run import ensure_model
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import Prompt, Steer


class Turns:
    def __init__(self, bus: Bus, display: Display, nursery: trio.Nursery) -> None:
        self._bus, self._display, self._nursery = bus, display, nursery
        self._ended: trio.Event | None = None

    @property
    def is_running(self) -> bool:
        return self._ended is not None

    async def wait(self) -> None:
        if self._ended is not None:
            await self._ended.wait()

    async def say(self, session_id: str, typed: str) -> None:
        if self.is_running and await self._steer(Steer(session_id, typed)):
            return
        await self.wait()
        if await ensure_model(self._bus, self._display):
            self._display.transcript.echo(typed)
            await self.start(Prompt(session_id, typed))
        else:
            self._display.composer.editor.insert(typed)

    async def _steer(self, steer: Steer) -> bool:
        # It is listed first, since the model may be given it before the reply comes.
        queued = self._display.activity.queued
        queued.append(steer.typed)
        is_taken = False
        try:
            is_taken = await self._bus.request(steer)
        finally:
            if not is_taken and steer.typed in queued:
                queued.remove(steer.typed)
        return is_taken

    async def start(self, prompt: Prompt) -> None:
        """Begin a turn once any other is over. What the user typed must be on the screen."""
        await self.wait()
        display = self._display
        self._ended = trio.Event()
        display.transcript.has_echoed, display.offer = bool(prompt.typed), None
        display.activity.turn_began = trio.current_time()
        display.paint()
        await self._nursery.start(self._run, prompt, self._ended)

    async def _run(
        self, prompt: Prompt, ended: trio.Event, task_status: trio.TaskStatus[None]
    ) -> None:
        task_status.started()
        with self._display.reporting_errors():
            await self._bus.request(prompt)
        await self._bus.caught_up()
        self._ended = self._display.activity.turn_began = None
        self._display.activity.queued.clear()
        self._display.refresh()
        ended.set()
