"""An extension's running code in one session: each call to it, and what comes of the answer."""

from collections.abc import Mapping
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from clio_coder.extension_host.channel import Late, UseTable
from clio_coder.extension_host.frames import Kind
from clio_coder.extension_host.interviews import Interviewed, conduct
from clio_coder.extension_host.results import Result
from clio_coder.extension_host.screen import Screen
from clio_coder.extension_host.supervisor import Down, Supervisor
from clio_coder.extension_host.watching import watch
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extension_manifest import ToolEntry, covers
from clio_coder.schemas.extension_outputs import Display, HookResult, Interview, Output, ToolOutput
from clio_coder.schemas.extensions import Effect, HookFailed, RunHook
from clio_coder.schemas.sandbox import confinement_of
from clio_coder.schemas.sessions import Notice, Session
from clio_coder.schemas.views import Answer, AskUser, Question, Response

OBSERVATION_SECONDS = 2
ACTION_SECONDS = 30
MAX_LATE_HOOKS = 3


class Presence:
    def __init__(
        self, bus: Bus, supervisor: Supervisor, session: Session, use_table: UseTable, reason: str
    ) -> None:
        self._bus, self._supervisor, self._session = bus, supervisor, session
        self._runtime, self._id = supervisor.runtime, supervisor.manifest.id
        self._use_table, self._reason = use_table, reason
        self.screen = Screen(bus.name, session.id, bus.publish)
        self._greeting = trio.Lock()
        self._is_greeted = "session_open" not in self._runtime.events
        self._late_hooks: dict[str, int] = {}
        self._last_warning = ""

    async def attend(self) -> None:
        """Start the process, and then keep its timer and its watch until cancelled."""
        try:
            await self._supervisor.start_once(confinement_of(self._session))
        except UserError as error:
            self._warn(f"did not start. {error}")
        await self._greet()
        async with trio.open_nursery() as nursery:
            if self._runtime.watch:
                nursery.start_soon(
                    watch, self._session.workspace, self._runtime.watch, self._changed
                )
            while interval := self._runtime.tick_ms:
                await trio.sleep(interval / 1000)
                await self.observe("tick", {"intervalMs": interval})

    async def observe(self, name: str, details: Mapping[str, Any]) -> None:
        if name in self._runtime.event_names:
            await self._greet()
            await self._observe(name, details)

    async def hook(self, request: RunHook) -> tuple[Effect, ...] | HookFailed:
        point, tool = request.point, getattr(request, "tool", "")
        entries = [h for h in self._runtime.hooks if h.on == point and covers(h.tools, tool)]
        if not entries:
            return ()
        try:
            if self._late_hooks.get(point) == MAX_LATE_HOOKS:
                raise Late(
                    f"It was late {MAX_LATE_HOOKS} times in a row, and is off until a reload."
                )
            seconds = max(entry.timeout_ms for entry in entries) / 1000
            result = await self._call(request.session, "hook", point, request.event(), seconds)
        except UserError as error:
            is_late = isinstance(error, Late)
            count = min(self._late_hooks.get(point, 0) + 1, MAX_LATE_HOOKS)
            self._late_hooks[point] = count if is_late else 0
            return HookFailed(str(error), any(e.blocks(is_late=is_late) for e in entries))
        assert isinstance(result, HookResult)
        self._late_hooks[point] = 0
        if result.ui:
            self.screen.show(result.ui)
        return result.effects

    async def tool(self, session: Session, tool: ToolEntry, arguments: object) -> ToolResult:
        result = await self._call(session, "tool", tool.name, arguments, tool.timeout_ms / 1000)
        assert isinstance(result, ToolOutput)
        self.screen.show(Display(card=result.card))
        if result.interview:
            output, answers, reason = await self._interview(session, result.interview)
            self.screen.show(output)
            ending = (
                {"interview": "cancelled", "reason": reason} if reason else {"interview": "done"}
            )
            outcome = ending | {"answers": answers, "text": output.text}
            return ToolResult(msgspec.json.encode(outcome).decode(), bool(reason))
        if result.data is None:
            return ToolResult(result.text, result.is_error)
        text = f"{result.text}\n{msgspec.json.encode(result.data).decode()}"
        return ToolResult(text, result.is_error, details={"data": result.data})

    async def respond(self, kind: Kind, name: str, given: object, seconds: float) -> Response:
        """Run a command or an action of the user's."""
        output = await self._call(self._session, kind, name, given, seconds)
        assert isinstance(output, Output)
        texts = [self._text_of(output)]
        await self._follow(output)
        if output.interview:
            # Yolo answers questions for the user, but not one that they have just asked for.
            asking = replace(self._session, autonomy="default")
            output = (await self._interview(asking, output.interview)).output
            texts.append(self._text_of(output))
            await self._follow(output)
        view = self.screen.panel(output.panel) if output.panel else None
        fill, submit = (output.prompt.fill, output.prompt.submit) if output.prompt else (None, None)
        return Response("\n".join(filter(None, texts)), view, fill, submit)

    def _text_of(self, output: Output) -> str:
        """The text is for where a card can't be shown."""
        return (
            ""
            if output.card and self._session.attended and not self.screen.is_muted
            else output.text
        )

    async def leave_workspace(self) -> None:
        if left := self.screen.workspace:
            self.screen.leave()
            await self.observe("workspace_leave", {"workspace": left.id})

    async def _follow(self, output: Output) -> None:
        present = self.screen.workspace.id if self.screen.workspace else None
        if output.workspace and output.workspace.enter != present:
            await self.leave_workspace()
            for workspace in self._runtime.workspaces:
                if workspace.id == output.workspace.enter:
                    self.screen.enter(workspace)
                    await self.observe("workspace_enter", {"workspace": workspace.id})
        self.screen.show(output)

    async def _interview(self, session: Session, interview: Interview) -> Interviewed:
        async def ask(question: Question) -> Answer:
            if not self._session.attended:
                return Answer("nobody")
            return await self._bus.request(AskUser(session, question))

        async def tell(given: dict[str, Any]) -> Result:
            return await self._call(session, "interview", interview.id, given, ACTION_SECONDS)

        return await conduct(interview, self._id, ask, tell)

    async def _changed(self, paths: list[str]) -> None:
        await self.observe("fs_changed", {"paths": paths})

    async def _greet(self) -> None:
        """Let `session_open` come before all else, however late the process starts."""
        if not self._is_greeted:
            async with self._greeting:
                if not self._is_greeted:
                    await self._observe("session_open", {"reason": self._reason})
                    self._is_greeted = True

    async def _observe(self, name: str, details: Mapping[str, Any]) -> None:
        given = {"event": name, **details}
        try:
            output = await self._send(self._session, "event", name, given, OBSERVATION_SECONDS)
        except UserError as error:
            if not isinstance(error, Down):
                self._warn(f"failed at {name}. {error}")
        else:
            if isinstance(output, Output):
                self.screen.show(output)

    async def _call(
        self, session: Session, kind: Kind, name: str, given: object, seconds: float
    ) -> Result:
        await self._greet()
        return await self._send(session, kind, name, given, seconds)

    async def _send(
        self, session: Session, kind: Kind, name: str, given: object, seconds: float
    ) -> Result:
        active = self.screen.workspace
        about = {
            "sessionId": self._session.id,
            "mode": "interactive" if self._session.attended else "headless",
            "activeWorkspace": active.id if active else None,
        }
        caller = self._supervisor.caller(confinement_of(session), self._use_table, about)
        return await self._supervisor.call(caller, kind, name, given, seconds)

    def _warn(self, text: str) -> None:
        if text != self._last_warning:
            self._last_warning = text
            self._bus.publish(
                Notice(self._session.id, f"The extension {self._id} {text}", "warning")
            )
