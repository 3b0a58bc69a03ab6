"""One editor session: its prompts, its options, and the updates and questions sent back."""

from contextlib import suppress
from functools import partial
from typing import get_args

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.acp import protocol
from clio_coder.builtin_plugins.acp.protocol import MODES, mode_of
from clio_coder.builtin_plugins.acp.rpc import Json, Peer
from clio_coder.builtin_plugins.common.console import (
    as_message,
    is_slash_command,
    node_text,
    offered_commands,
    response_text,
    run_slash_command,
)
from clio_coder.builtin_plugins.common.text import escape_controls, one_line
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe
from clio_coder.schemas import sessions, views
from clio_coder.schemas.agent import Prompt
from clio_coder.schemas.conversation import CallStarted, ToolCall, ToolMessage
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.models import Delta, ListModels, ResolveRoute, Retrying
from clio_coder.schemas.sessions import ChangeSession, GetSession, Recorded, Session, SessionEvent
from clio_coder.schemas.tools import ToolOutput, ToolStarted
from clio_coder.schemas.views import Field, Question

OUTPUT_TAIL = 4000
LISTING_SECONDS = 3
THINKING_LEVELS: tuple[sessions.ThinkingLevel, ...] = get_args(sessions.ThinkingLevel)
STOP_REASONS = {
    "refusal": "refusal",
    "length": "max_tokens",
    "interrupted": "cancelled",
    "call_limit": "max_turn_requests",
    "cost_limit": "max_turn_requests",
}
SWITCHING_COMMANDS = ("new", "clear", "resume")
"""Slash commands that switch conversations, which here only the editor can do."""


async def _request_permission(
    peer: Peer, session_id: str, call_id: str, question: Question
) -> dict[str, tuple[str, ...]]:
    """Return the user's choices. Whatever isn't plainly one of the options leaves none."""
    values: dict[str, tuple[str, ...]] = {}
    for field in (field for field in question.fields if field.options):
        call, options = _permission_call(call_id, question, field), _options(question, field)
        params = {"sessionId": session_id, "toolCall": call, "options": options}
        offered = {str(index): option.value for index, option in enumerate(field.options)}
        match await peer.request("session/request_permission", params):
            case {"outcome": {"outcome": "selected", "optionId": str(key)}} if key in offered:
                values[field.id] = (offered[key],)
            case _:
                return {}
    return values


def _permission_call(call_id: str, question: Question, field: Field) -> Json:
    details = [f"{option.label}: {option.detail}" for option in field.options if option.detail]
    lines = (node_text(question.body) if question.body else "", field.help, *details)
    text = escape_controls("\n".join(filter(None, lines)))
    title = one_line(question.title if question.kind == "approval" else field.label, 500)
    content = [protocol.tool_content(text)] if text else []
    return {"toolCallId": call_id, "title": title, "content": content}


def _options(question: Question, field: Field) -> list[Json]:
    options = [
        {"optionId": str(index), "name": one_line(option.label), "kind": "allow_once"}
        for index, option in enumerate(field.options)
    ]
    if question.kind == "question":
        return [*options, {"optionId": "skip", "name": "Don't answer", "kind": "reject_once"}]
    for option in options[1:]:
        option["kind"] = "reject_once" if option is options[-1] else "allow_always"
    return options


class ConfigOptions:
    """The mode, model and thinking level, as the protocol's config options."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._models: list[str] | None = None

    async def describe(self, session: Session) -> list[Json]:
        modes = {mode["id"]: mode["name"] for mode in MODES}
        options = [_select("mode", "Mode", "mode", mode_of(session), modes)]
        with suppress(UserError):
            passive = ResolveRoute(session.settings, session.choice, passive=True)
            route = await self._bus.request(passive)
            if self._models is None:
                listed = await self._bus.request(ListModels(session.settings, offline=True))
                with trio.move_on_after(LISTING_SECONDS):
                    listed = await self._bus.request(ListModels(session.settings))
                self._models = [f"{info.target}/{info.model}" for info in listed]
            names = {name: name.rstrip("/") for name in (route.name, *self._models)}
            levels: dict[str, str] = {level: level for level in THINKING_LEVELS}
            options += [
                _select("model", "Model", "model", route.name, names),
                _select("thinking", "Thinking", "thought_level", route.choice.thinking, levels),
            ]
        return options

    async def choose(self, session: Session, config_id: str, value: str) -> None:
        offered = {p["id"]: p["options"] for p in await self.describe(session)}.get(config_id, [])
        if value not in [option["value"] for option in offered]:
            raise UsageError(f"{value!r} is no choice of {config_id!r}.")
        if config_id == "model":
            target, _, model = value.partition("/")
            choice = replace(session.choice, target=target, model=model or None)
        else:
            choice = replace(session.choice, thinking=THINKING_LEVELS[THINKING_LEVELS.index(value)])
        await self._bus.request(ChangeSession(session.id, choice))


def _select(key: str, name: str, category: str, current: str | None, names: dict[str, str]) -> Json:
    options = [{"value": value, "name": label} for value, label in names.items()]
    about = {"id": key, "name": name, "category": category, "type": "select"}
    return about | {"currentValue": current, "options": options}


class UpdateSender:
    """Turns a session's events into updates and permission requests for the editor."""

    def __init__(self, bus: Bus, peer: Peer, session: Session) -> None:
        self.config = ConfigOptions(bus)
        self._bus, self._peer, self._session = bus, peer, session
        self._held: list[Json] | None = []
        """Updates that came before the editor knew of the session."""
        self._calls: dict[str, ToolCall] = {}
        self._output: dict[str, str] = {}
        self._titles: dict[str, str] = {}
        self._asking: dict[str, trio.CancelScope] = {}
        self._plan_view: tuple[str, str] | None = None

    async def release(self) -> None:
        while self._held:
            await self.send_now(self._held.pop(0))
        self._held = None

    async def send(self, update: Json) -> None:
        if self._held is None:
            await self.send_now(update)
        else:
            self._held.append(update)

    async def send_now(self, update: Json) -> None:
        await self._peer.notify("session/update", {"sessionId": self._session.id, "update": update})

    async def on_event(self, event: SessionEvent) -> None:
        if isinstance(event, sessions.SessionChanged):
            await self._on_changed(event.session)
        elif update := self._call_update(event) or self._view_update(event) or _text_update(event):
            await self.send(update)

    async def _on_changed(self, session: Session) -> None:
        before, self._session, mode = self._session, session, mode_of(session)
        if (mode, session.choice) != (mode_of(before), before.choice):
            options = await self.config.describe(session)
            await self.send({"sessionUpdate": "config_option_update", "configOptions": options})
        if mode != mode_of(before):
            await self.send({"sessionUpdate": "current_mode_update", "currentModeId": mode})

    def _call_update(self, event: SessionEvent) -> Json | None:
        workspace = self._session.workspace
        match event:
            case ToolStarted(call=call):
                update = protocol.call_started(call, event.footprint, workspace)
                self._calls[call.id], self._titles[call.id] = call, update["title"]
                return update
            case Recorded(entry=CallStarted(call_id)) if call_id in self._calls:
                return protocol.call_changed(call_id, status="in_progress")
            case ToolOutput(call_id=call_id) if call_id in self._calls:
                tail = (self._output.get(call_id, "") + event.text)[-OUTPUT_TAIL:]
                self._output[call_id] = tail
                content = protocol.tool_content(escape_controls(tail))
                return protocol.call_changed(call_id, content=[content])
            case Recorded(entry=ToolMessage(call_id) as message) if call_id in self._calls:
                self._output.pop(call_id, None)
                # A permission request will have put its question in the title's place.
                title = {"title": self._titles.pop(call_id)}
                return protocol.call_ended(self._calls.pop(call_id), message, workspace) | title
        return None

    def _view_update(self, event: SessionEvent) -> Json | None:
        match event:
            case views.ViewShown(view=views.View(body=views.Steps(steps), slot="band") as view):
                self._plan_view = view.owner, view.id
                return protocol.plan(steps)
            case views.ViewCleared() if (event.owner, event.view_id) == self._plan_view:
                return protocol.plan(())
            case views.ViewShown(view=view) if view.slot in ("card", "toast"):
                return protocol.notice(response_text(views.Response(view=view)))
            case views.QuestionAsked():
                scope = self._asking[event.question_id] = trio.CancelScope()
                self._bus.spawn(partial(self._ask, event, scope))
            case views.QuestionSettled() if event.question_id in self._asking:
                self._asking.pop(event.question_id).cancel()
        return None

    async def _ask(self, asked: views.QuestionAsked, scope: trio.CancelScope) -> None:
        question, values = asked.question, None
        has_call = question.call_id in self._calls
        call_id = str(question.call_id) if has_call else f"question_{asked.question_id}"
        if not has_call:
            title = escape_controls(question.title)
            await self.send({"sessionUpdate": "tool_call", "toolCallId": call_id, "title": title})
        with scope:
            values = await _request_permission(self._peer, self._session.id, call_id, question)
        if not has_call:
            status = "completed" if values else "failed"
            await self.send(protocol.call_changed(call_id, status=status))
        if values is not None:
            await self._bus.request(views.AnswerQuestion(asked.question_id, values))


def _text_update(event: SessionEvent) -> Json | None:
    match event:
        case Delta():
            return protocol.chunk(event.kind, event.text)
        case sessions.Notice():
            return protocol.notice(event.text)
        case Retrying():
            return protocol.notice(f"{event.cause} Starting that reply again.")
    return None


class EditorSession:
    """Runs a session's prompts and slash commands, one at a time."""

    def __init__(self, bus: Bus, peer: Peer, session: Session) -> None:
        self._bus, self._session = bus, session
        self.updates = UpdateSender(bus, peer, session)
        self._ready, self._busy = trio.Event(), trio.Lock()
        self._begin_scope, self._work_scope = trio.CancelScope(), trio.CancelScope()
        self._is_unprompted = False

    async def begin(self) -> None:
        """Do what had to wait until the editor knew of the session."""
        session = self._session
        try:
            await self.updates.release()
            offered = (command for _, command in offered_commands(self._bus, session).values())
            usable = [c for c in offered if " " not in c.name and c.name not in SWITCHING_COMMANDS]
            await self.updates.send(protocol.commands(usable))
            if session.settings.of(sessions.AutonomySettings).autonomy == "yolo":
                with self._begin_scope:
                    await self._bus.request(ChangeSession(session.id, autonomy="yolo"))
        except Exception as error:
            await self.updates.send(protocol.notice(describe(error)))
        finally:
            self._ready.set()

    def cancel(self) -> None:
        self._begin_scope.cancel()
        self._work_scope.cancel()

    async def close(self) -> None:
        self.cancel()
        async with self._busy:
            await self._bus.request(sessions.CloseSession(self._session.id))

    async def run_unprompted(self, text: str) -> None:
        """Run a turn that the editor did not ask for. The user's next prompt ends it."""
        async with self._busy:
            self._is_unprompted = True
            try:
                with trio.CancelScope() as self._work_scope, suppress(UserError):
                    await self._bus.request(Prompt(self._session.id, "", text))
            finally:
                self._is_unprompted = False

    async def prompt(self, prompt: Prompt) -> str:
        """Run a turn or a slash command, and return why it stopped."""
        if self._is_unprompted and is_slash_command(prompt.typed):
            if not (submit := await self._run_command(prompt.typed)):
                return "end_turn"
            prompt = replace(prompt, typed=f"\\{prompt.typed}", attached=submit)
        while self._is_unprompted:
            self._work_scope.cancel()
            async with self._busy:
                pass
        if self._busy.locked():
            raise UsageError("The session is still at work. Wait for it, or cancel first.")
        self._work_scope = trio.CancelScope()
        self._busy.acquire_nowait()
        try:
            with self._work_scope:
                await self._ready.wait()
                return await self._run(prompt)
        except Exception as error:
            # The protocol wants this answer to a cancel, whatever went wrong in the stopping.
            if not self._work_scope.cancel_called:
                raise
            await self.updates.send(protocol.notice(describe(error)))
        finally:
            self._busy.release()
            # Every update of a turn must come before its answer.
            await self._bus.caught_up()
        return "cancelled"

    async def _run(self, prompt: Prompt) -> str:
        if not is_slash_command(prompt.typed):
            prompt = replace(prompt, typed=as_message(prompt.typed))
        elif submit := await self._run_command(prompt.typed):
            prompt = replace(prompt, attached=f"{submit}\n\n{prompt.attached}".strip())
        else:
            return "end_turn"
        outcome = await self._bus.request(prompt)
        await self._bus.caught_up()
        if outcome.ending == "failed" and not outcome.stop:
            # With no model set up this raises the error at which an editor offers to set one up.
            session = await self._bus.request(GetSession(self._session.id))
            await self._bus.request(ResolveRoute(session.settings, session.choice, passive=True))
            raise UserError(outcome.error)
        if outcome.error:
            await self.updates.send(protocol.notice(outcome.error))
        return STOP_REASONS.get(outcome.stop or outcome.ending, "end_turn")

    async def _run_command(self, line: str) -> str | None:
        """Run a slash command, and return the text that it wants sent to the model, if any."""
        session = await self._bus.request(GetSession(self._session.id))
        response = await run_slash_command(self._bus, session, line)
        lines = [response_text(response), response.fill]
        if response.copy is not None:
            lines = ["An editor keeps its clipboard to itself, so copy this:", response.copy]
        if response.switch_to is not None:
            lines.append("To switch conversations, use the editor's own list of them.")
        if text := "\n".join(filter(None, lines)):
            await self.updates.send(protocol.notice(text))
        return response.submit
