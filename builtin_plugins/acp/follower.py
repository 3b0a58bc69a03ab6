"""Tells the editor what happens in one session."""

from functools import partial

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.acp import questions, updates
from clio_coder.builtin_plugins.acp.options import Pickers, mode_of
from clio_coder.builtin_plugins.acp.rpc import Json, Peer
from clio_coder.builtin_plugins.common.text import harmless
from clio_coder.builtin_plugins.common.view_text import response_text
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import views
from clio_coder.schemas.conversation import CallStarted, ToolCall, ToolMessage
from clio_coder.schemas.models import Delta, Retrying
from clio_coder.schemas.sessions import Notice, Recorded, Session, SessionChanged, SessionEvent
from clio_coder.schemas.tools import ToolOutput, ToolStarted

OUTPUT_TAIL = 4000


def _picked(session: Session) -> object:
    return mode_of(session), session.choice


class Follower:
    def __init__(self, bus: Bus, peer: Peer, session: Session) -> None:
        self.pickers = Pickers(bus)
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

    async def follow(self, event: SessionEvent) -> None:
        if isinstance(event, SessionChanged) and _picked(event.session) != _picked(self._session):
            options = await self.pickers.describe(event.session)
            await self.send({"sessionUpdate": "config_option_update", "configOptions": options})
            self._session = replace(self._session, choice=event.session.choice)
        if update := self._of_calls(event) or self._of_views(event) or self._of_session(event):
            await self.send(update)

    def _of_session(self, event: SessionEvent) -> Json | None:
        match event:
            case Delta():
                return updates.chunk(event.kind, event.text)
            case Notice():
                return updates.aside(event.text)
            case Retrying():
                return updates.aside(f"{event.cause} Starting that reply again.")
            case SessionChanged(session=session) if mode_of(session) != mode_of(self._session):
                self._session = session
                return {"sessionUpdate": "current_mode_update", "currentModeId": mode_of(session)}
        return None

    def _of_calls(self, event: SessionEvent) -> Json | None:
        workspace = self._session.workspace
        match event:
            case ToolStarted(call=call):
                update = updates.call_started(call, event.footprint, workspace)
                self._calls[call.id], self._titles[call.id] = call, update["title"]
                return update
            case Recorded(entry=CallStarted(call_id)) if call_id in self._calls:
                return updates.call_changed(call_id, status="in_progress")
            case ToolOutput(call_id=call_id) if call_id in self._calls:
                tail = (self._output.get(call_id, "") + event.text)[-OUTPUT_TAIL:]
                self._output[call_id] = tail
                return updates.call_changed(call_id, content=[updates.shown(harmless(tail))])
            case Recorded(entry=ToolMessage(call_id) as message) if call_id in self._calls:
                self._output.pop(call_id, None)
                # A permission request will have put its question in the title's place.
                title = {"title": self._titles.pop(call_id)}
                return updates.call_ended(self._calls.pop(call_id), message, workspace) | title
        return None

    def _of_views(self, event: SessionEvent) -> Json | None:
        match event:
            case views.ViewShown(view=views.View(body=views.Steps(steps), slot="band") as view):
                self._plan_view = view.owner, view.id
                return updates.plan(steps)
            case views.ViewCleared() if (event.owner, event.view_id) == self._plan_view:
                return updates.plan(())
            case views.ViewShown(view=view) if view.slot in ("card", "toast"):
                return updates.aside(response_text(views.Response(view=view)))
            case views.QuestionAsked():
                scope = self._asking[event.question_id] = trio.CancelScope()
                self._bus.spawn(partial(self._ask, event, scope))
            case views.QuestionSettled() if event.question_id in self._asking:
                self._asking.pop(event.question_id).cancel()
        return None

    async def _ask(self, asked: views.QuestionAsked, scope: trio.CancelScope) -> None:
        question, values = asked.question, None
        has_row = question.call_id in self._calls
        row_id = str(question.call_id) if has_row else f"question_{asked.question_id}"
        if not has_row:
            title = harmless(question.title)
            await self.send({"sessionUpdate": "tool_call", "toolCallId": row_id, "title": title})
        with scope:
            values = await questions.put(self._peer, self._session.id, row_id, question)
        if not has_row:
            await self.send(
                updates.call_changed(row_id, status="completed" if values else "failed")
            )
        if values is not None:
            await self._bus.request(views.AnswerQuestion(asked.question_id, values))
