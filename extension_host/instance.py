"""An extension's running code in one session: its calls, views and interviews."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

import msgspec
import trio
from msgspec import UNSET
from msgspec.structs import replace

from clio_coder.extension_host.channel import CallTimeout, Kind
from clio_coder.extension_host.file_watcher import watch_files
from clio_coder.extension_host.manifest_rules import covers_tool, failure_blocks, tick_ms
from clio_coder.extension_host.payloads import Result, hook_event
from clio_coder.extension_host.supervisor import NotRunning, Supervisor
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Event
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extension_manifest import ToolEntry, WorkspaceEntry
from clio_coder.schemas.extension_outputs import (
    Display,
    HookResult,
    Interview,
    InterviewStep,
    NextStep,
    Output,
    Panel,
    ToolOutput,
)
from clio_coder.schemas.extensions import Effect, HookFailed, RunHook
from clio_coder.schemas.sandbox import confinement_of
from clio_coder.schemas.sessions import Notice, Session
from clio_coder.schemas.views import (
    Answer,
    AskUser,
    Button,
    Field,
    Label,
    Markdown,
    Node,
    Question,
    Response,
    Slot,
    View,
    ViewCleared,
    ViewShown,
)

MAX_STEPS = 32
LEAVE = "_leave"
"""The action that leaves a workspace. No action of an extension can have this id."""
REGIONS: tuple[Slot, ...] = ("header", "board", "rail", "footer")
OBSERVATION_SECONDS = 2
ACTION_SECONDS = 30
MAX_LATE_HOOKS = 3


class InterviewResult(NamedTuple):
    output: Output
    answers: dict[str, Any]
    """By step, and then by question."""
    cancelled_by: str | None = None


async def run_interview(
    interview: Interview,
    name: str,
    ask: Callable[[Question], Awaitable[Answer]],
    submit_answers: Callable[[dict[str, Any]], Awaitable[Result]],
) -> InterviewResult:
    """Ask the user each step, and submit the answers, until the extension returns an output."""
    step, answers = interview.step, dict[str, Any]()
    for _ in range(MAX_STEPS):
        answer = await ask(_question(f"{name}: {step.title or interview.title}", step))
        given = {"id": interview.id, "step": step.key, **_step_answers(step, answer)}
        result = await submit_answers(given)
        if given["nav"] == "cancel":
            if not isinstance(result, Output):
                result = Output("The interview was cancelled.")
            return InterviewResult(result, answers, given["reason"])
        answers[step.key] = given["answers"]
        if isinstance(result, Output):
            return InterviewResult(result, answers)
        assert isinstance(result, NextStep)
        step = result.step
    raise UserError(f"Its interview did not end within {MAX_STEPS} steps.")


def _question(title: str, step: InterviewStep) -> Question:
    fields = tuple(
        Field(q.id, q.label, q.kind, q.options, q.help, _as_tuple(q.initial))
        for q in step.questions
    )
    intro = Markdown(step.intro) if isinstance(step.intro, str) else step.intro
    return Question("question", title, fields, intro)


def _as_tuple(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value


def _step_answers(step: InterviewStep, answer: Answer) -> dict[str, Any]:
    if answer.by != "user" or not answer.values:
        reason = {"user": "operator", "timeout": "timeout"}.get(answer.by, "headless")
        return {"answers": {}, "nav": "cancel", "reason": reason}
    chosen = {query: answer.values.get(query.id, ()) for query in step.questions}
    answers = {
        q.id: found if q.kind == "multi" else "".join(found[:1]) for q, found in chosen.items()
    }
    return {"answers": answers, "nav": "next"}


class Screen:
    """The views that one extension shows in a session, and the workspace that it has open."""

    def __init__(self, owner: str, session_id: str, publish: Callable[[Event], None]) -> None:
        self._owner, self._session_id, self._publish = owner, session_id, publish
        self._shown: dict[str, View] = {}
        self._revision = 0
        self.is_muted = False
        self.workspace: WorkspaceEntry | None = None

    def show(self, display: Display) -> None:
        if display.status is not UNSET:
            status = display.status
            self._update("status", Label(status.text, tone=status.tone) if status else None)
        if display.band is not UNSET:
            self._update("band", display.band)
        if display.dock is not UNSET:
            self._update("dock", display.dock)
        if display.toast:
            self._show_once("toast", Label(display.toast.text, tone=display.toast.tone))
        if display.card:
            self._show_once("card", display.card)
        if self.workspace:
            self._show_regions(display, self.workspace)

    def panel(self, panel: Panel) -> View:
        return self._view("panel", "panel", panel.view, panel.title, panel.meta)

    def enter(self, workspace: WorkspaceEntry) -> None:
        self.workspace = workspace
        keys = [Button(key.action, key.label, key.key) for key in workspace.keys or ()]
        keys.append(Button(LEAVE, f"Leave {workspace.title}"))
        body = Label(workspace.title, tone="brand")
        self._put(View(self._owner, "workspace", body, slot="status", keys=tuple(keys)))

    def leave(self) -> None:
        self.workspace = None
        self._clear(lambda view: view.id == "workspace" or view.slot in (*REGIONS, "island"))

    def clear(self) -> None:
        self.workspace = None
        self._clear(lambda _: True)

    def _show_regions(self, display: Display, workspace: WorkspaceEntry) -> None:
        if display.regions is None:
            self._clear(lambda view: view.slot in REGIONS)
        for region, body in (display.regions or {}).items():
            if region in workspace.regions:
                self._update(region, body)
        if display.islands is not UNSET and "islands" in workspace.regions:
            islands = {f"island:{island.key}": island for island in display.islands or ()}
            self._clear(lambda view: view.slot == "island" and view.id not in islands)
            for view_id, island in islands.items():
                self._put(self._view(view_id, "island", island.view, island.title, island.meta))

    def _view(self, view_id: str, slot: Slot, body: Node, title: str = "", meta: str = "") -> View:
        self._revision += 1
        return View(self._owner, view_id, body, title, meta, slot, self._revision)

    def _update(self, slot: Slot, body: Node | None) -> None:
        """Fill or clear a slot that holds one view, whose id is the slot's name."""
        if body is None:
            self._clear(lambda view: view.id == slot)
        elif slot not in self._shown or self._shown[slot].body != body:
            self._put(self._view(slot, slot, body))

    def _put(self, view: View) -> None:
        if not self.is_muted:
            self._shown[view.id] = view
            self._publish(ViewShown(self._session_id, view))

    def _show_once(self, slot: Slot, body: Node) -> None:
        # The title says whose it is, so that it can't pass for one of ours.
        view = self._view(f"{slot}:{self._revision}", slot, body, self._owner.partition("@")[0])
        if not self.is_muted:
            self._publish(ViewShown(self._session_id, view))

    def _clear(self, where: Callable[[View], bool]) -> None:
        for view in list(filter(where, self._shown.values())):
            del self._shown[view.id]
            self._publish(ViewCleared(self._session_id, self._owner, view.id))


class ExtensionInstance:
    """Calls one extension's handlers for a session, and shows what they return."""

    def __init__(self, bus: Bus, supervisor: Supervisor, session: Session, reason: str) -> None:
        self._bus, self._supervisor, self._session = bus, supervisor, session
        self._runtime, self._id = supervisor.runtime, supervisor.manifest.id
        self._reason = reason
        self.screen = Screen(bus.name, session.id, bus.publish)
        self._opening = trio.Lock()
        self._is_open = "session_open" not in self._runtime.events
        self._late_hooks: dict[str, int] = {}
        self._last_warning = ""

    async def run_in_background(self) -> None:
        """Start the process, and then run its timer and its file watcher until cancelled."""
        try:
            await self._supervisor.prestart(confinement_of(self._session))
        except UserError as error:
            self._warn(f"did not start. {error}")
        await self._send_session_open()
        async with trio.open_nursery() as nursery:
            if patterns := self._runtime.watch:
                nursery.start_soon(
                    watch_files, self._session.workspace, patterns, self._files_changed
                )
            while interval := tick_ms(self._runtime):
                await trio.sleep(interval / 1000)
                await self.observe("tick", {"intervalMs": interval})

    async def observe(self, name: str, details: Mapping[str, Any]) -> None:
        if name in self._runtime.event_names:
            await self._send_session_open()
            await self._observe(name, details)

    async def hook(self, request: RunHook) -> tuple[Effect, ...] | HookFailed:
        point, tool = request.point, getattr(request, "tool", "")
        entries = [h for h in self._runtime.hooks if h.on == point and covers_tool(h.tools, tool)]
        if not entries:
            return ()
        try:
            if self._late_hooks.get(point) == MAX_LATE_HOOKS:
                raise CallTimeout(
                    f"It was late {MAX_LATE_HOOKS} times in a row, and is off until a reload."
                )
            seconds = max(entry.timeout_ms for entry in entries) / 1000
            result = await self._call(request.session, "hook", point, hook_event(request), seconds)
        except UserError as error:
            is_late = isinstance(error, CallTimeout)
            count = min(self._late_hooks.get(point, 0) + 1, MAX_LATE_HOOKS)
            self._late_hooks[point] = count if is_late else 0
            return HookFailed(str(error), any(failure_blocks(e, is_late=is_late) for e in entries))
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
            end = {"interview": "cancelled", "reason": reason} if reason else {"interview": "done"}
            outcome = end | {"answers": answers, "text": output.text}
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
        await self._apply(output)
        if output.interview:
            # Yolo answers questions for the user, but not one that they have just asked for.
            asking = replace(self._session, autonomy="default")
            output = (await self._interview(asking, output.interview)).output
            texts.append(self._text_of(output))
            await self._apply(output)
        view = self.screen.panel(output.panel) if output.panel else None
        fill, submit = (output.prompt.fill, output.prompt.submit) if output.prompt else (None, None)
        return Response("\n".join(filter(None, texts)), view, fill, submit)

    def _text_of(self, output: Output) -> str:
        """The text is for where a card can't be shown."""
        shows_card = output.card and self._session.attended and not self.screen.is_muted
        return "" if shows_card else output.text

    async def leave_workspace(self) -> None:
        if left := self.screen.workspace:
            self.screen.leave()
            await self.observe("workspace_leave", {"workspace": left.id})

    async def _apply(self, output: Output) -> None:
        current = self.screen.workspace.id if self.screen.workspace else None
        if output.workspace and output.workspace.enter != current:
            await self.leave_workspace()
            for workspace in self._runtime.workspaces:
                if workspace.id == output.workspace.enter:
                    self.screen.enter(workspace)
                    await self.observe("workspace_enter", {"workspace": workspace.id})
        self.screen.show(output)

    async def _interview(self, session: Session, interview: Interview) -> InterviewResult:
        async def ask(question: Question) -> Answer:
            if not self._session.attended:
                return Answer("nobody")
            return await self._bus.request(AskUser(session, question))

        async def submit_answers(given: dict[str, Any]) -> Result:
            return await self._call(session, "interview", interview.id, given, ACTION_SECONDS)

        return await run_interview(interview, self._id, ask, submit_answers)

    async def _files_changed(self, paths: list[str]) -> None:
        await self.observe("fs_changed", {"paths": paths})

    async def _send_session_open(self) -> None:
        """Let `session_open` come before all else, however late the process starts."""
        if not self._is_open:
            async with self._opening:
                if not self._is_open:
                    await self._observe("session_open", {"reason": self._reason})
                    self._is_open = True

    async def _observe(self, name: str, details: Mapping[str, Any]) -> None:
        given = {"event": name, **details}
        try:
            output = await self._send(self._session, "event", name, given, OBSERVATION_SECONDS)
        except UserError as error:
            if not isinstance(error, NotRunning):
                self._warn(f"failed at {name}. {error}")
        else:
            if isinstance(output, Output):
                self.screen.show(output)

    async def _call(
        self, session: Session, kind: Kind, name: str, given: object, seconds: float
    ) -> Result:
        await self._send_session_open()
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
        confinement = confinement_of(session)
        return await self._supervisor.call(confinement, kind, name, given, seconds, about)

    def _warn(self, text: str) -> None:
        if text != self._last_warning:
            self._last_warning = text
            warning = f"The extension {self._id} {text}"
            self._bus.publish(Notice(self._session.id, warning, "warning"))
