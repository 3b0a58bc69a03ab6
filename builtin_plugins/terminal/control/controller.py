"""Carries out the user's messages, commands and choices, in the order in which they came."""

import math
import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.console import (
    as_message,
    is_slash_command,
    run_slash_command,
)
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.terminal.control.events import EventListener
from clio_coder.builtin_plugins.terminal.render.nodes import Choice
from clio_coder.builtin_plugins.terminal.render.styles import styled
from clio_coder.builtin_plugins.terminal.widgets.card import Card, Values
from clio_coder.builtin_plugins.terminal.widgets.display import Display
from clio_coder.builtin_plugins.terminal.widgets.panel import Panel
from clio_coder.builtin_plugins.terminal.widgets.status import BackgroundWork
from clio_coder.builtin_plugins.terminal.widgets.transcript import TYPED_CALL
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import sessions, views
from clio_coder.schemas.agent import AddNote, Interrupt, Prompt, Steer, TurnWanted, Withdraw
from clio_coder.schemas.conversation import ToolCall
from clio_coder.schemas.models import AdoptOffer, FindOffers, NoModel, ResolveRoute
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.sessions import ChangeSession, OpenSession, Session
from clio_coder.schemas.tools import CallTool
from clio_coder.schemas.views import Button, Label, Option, Question, Response, View

RUN_MAIN = "from clio_coder.kernel.main import main; raise SystemExit(main())"
OTHER_PROVIDER = Option("other", "another provider or server", "you give its address or key")
CLOSING = "closing"
"""The id of the panel that asks before leaving."""
Work = Callable[[], Awaitable[object]]


async def ensure_model(bus: Bus, display: Display) -> bool:
    """Return whether there is a model, offering to set one up if there is none."""
    session = display.session
    assert session
    if await _has_model(bus, session):
        return True
    await _set_up_model(bus, display, session)
    session = await bus.request(ChangeSession(session.id, reload_settings=True))
    await bus.caught_up()
    if has_model := await _has_model(bus, session):
        display.transcript.notice(f"Using {display.footer.model}. /model changes that.")
    else:
        display.transcript.notice("No model is set up. Send a message to choose one.", "warning")
    return has_model


async def _has_model(bus: Bus, session: Session) -> bool:
    try:
        await bus.request(ResolveRoute(session.settings, session.choice, passive=True))
    except NoModel:
        return False
    return True


async def _set_up_model(bus: Bus, display: Display, session: Session) -> None:
    offers = {o.target["id"]: o for o in await bus.request(FindOffers(session.settings))}
    options = (*(Option(name, offer.label) for name, offer in offers.items()), OTHER_PROVIDER)
    field = views.Field("model", "Which model should Clio use?", options=options)
    note = Label("The model sees your messages and the files that it reads.", dim=True)
    answer = await _ask(display, Question("question", "Welcome", (field,), note))
    for name in answer.get(field.id, ()):
        if name in offers:
            await bus.request(AdoptOffer(offers[name]))
        else:
            display.transcript.add()
            wizard = [sys.executable, "-I", "-c", RUN_MAIN, "configure", "--manual"]
            await display.run_program(wizard)


async def _ask(display: Display, question: Question) -> Values:
    send, receive = trio.open_memory_channel[Values](1)

    def reply(values: Values) -> None:
        del display.cards[question.title]
        send.send_nowait(values)

    display.cards[question.title] = Card(question, reply)
    display.refresh()
    return await receive.receive()


class Turns:
    """Runs one turn at a time, and steers the one that runs."""

    def __init__(self, bus: Bus, display: Display, nursery: trio.Nursery) -> None:
        self._bus, self._display, self._nursery = bus, display, nursery
        self._ended: trio.Event | None = None

    @property
    def is_running(self) -> bool:
        return self._ended is not None

    async def wait(self) -> None:
        if self._ended is not None:
            await self._ended.wait()

    async def send(self, session_id: str, typed: str) -> None:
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
        steering = self._display.activity.steering
        steering.append(steer.typed)
        is_taken = False
        try:
            is_taken = await self._bus.request(steer)
        finally:
            if not is_taken and steer.typed in steering:
                steering.remove(steer.typed)
        return is_taken

    async def start(self, prompt: Prompt) -> None:
        """Begin a turn once any other is over. What the user typed must be on the screen."""
        await self.wait()
        display = self._display
        self._ended = trio.Event()
        display.transcript.has_echoed, display.quick_action = bool(prompt.typed), None
        display.activity.turn_started_at = trio.current_time()
        display.paint()
        await self._nursery.start(self._run, prompt, self._ended)

    async def _run(
        self, prompt: Prompt, ended: trio.Event, task_status: trio.TaskStatus[None]
    ) -> None:
        task_status.started()
        with self._display.reporting_errors():
            await self._bus.request(prompt)
        await self._bus.caught_up()
        self._ended = self._display.activity.turn_started_at = None
        self._display.activity.steering.clear()
        self._display.refresh()
        ended.set()


class Controller:
    """Owns the open session, and the queue of what the user asked of it."""

    def __init__(
        self, bus: Bus, display: Display, nursery: trio.Nursery, opening: OpenSession
    ) -> None:
        self.opened: Session | None = None
        self.turns = Turns(bus, display, nursery)
        self._events = EventListener(bus, display, self._on_turn_wanted)
        self._bus, self._display, self._nursery, self._opening = bus, display, nursery, opening
        self._queue_in, self._queue_out = trio.open_memory_channel[Work](math.inf)
        self._background = trio.CancelScope()
        self._is_idle = False

    @property
    def session(self) -> Session:
        """The open session. Queued work may rely on it, as the queue starts after the opening."""
        assert self._display.session
        return self._display.session

    async def run(self) -> None:
        """Open the session, which must succeed, then serve the user until they leave."""
        await self._open(self._opening)
        await ensure_model(self._bus, self._display)
        while True:
            self._is_idle = True
            work = await self._queue_out.receive()
            self._is_idle = False
            await self._run_reporting(work)

    def enqueue(self, work: Work) -> None:
        """Queue work behind what the user asked for before."""
        self._queue_in.send_nowait(work)

    def spawn(self, work: Work) -> None:
        self._nursery.start_soon(self._run_reporting, work)

    async def _run_reporting(self, work: Work) -> None:
        with self._display.reporting_errors():
            await work()

    def quit(self) -> None:
        self._nursery.cancel_scope.cancel()

    async def leave(self) -> None:
        """Quit, but ask first if that would stop something. Leaving again counts as a yes."""
        panel = self._display.panel
        if (panel and panel.view.id == CLOSING) or not await self._ask_before_closing("quit"):
            self.quit()

    async def _ask_before_closing(self, action: str) -> bool:
        """Open the panel that asks, if any plugin warns of closing, and return whether one did."""
        warnings = await self._bus.poll(sessions.WarnOfClosing(self.opened)) if self.opened else []
        if labels := [Label(text, tone="warning") for text in warnings if text]:
            buttons = (Button("stay", "Stay", "n", True), Button(action, "Leave", "y"))
            body = views.Box((*labels, views.Buttons(buttons)))
            self._display.open(View(self._bus.name, CLOSING, body, "Leave?", slot="panel"))
        return bool(labels)

    async def answer_closing(self, action: str) -> None:
        if action == "quit":
            self.quit()
        elif action != "stay":
            await self._switch(action.removeprefix("open:"))

    def _on_turn_wanted(self, event: TurnWanted) -> None:
        async def start() -> None:
            if event.session_id == self.session.id:
                await self.turns.start(Prompt(event.session_id, "", event.text))

        self.enqueue(start)

    @property
    def is_busy(self) -> bool:
        return self.turns.is_running or self._display.activity.background is not None

    def stop(self) -> None:
        self._background.cancel()
        if self.opened:
            self.spawn(partial(self._bus.request, Interrupt(self.opened.id)))

    def send(self, typed: str) -> None:
        if not self._is_idle:
            self._display.activity.waiting.append(typed)
        self.enqueue(partial(self._send, typed, not self._is_idle))

    async def take_back(self) -> None:
        """Move the last message that the model has not had yet into the composer."""
        activity = self._display.activity
        if activity.waiting:
            self._display.composer.editor.text = activity.waiting.pop()
        elif activity.steering:
            typed = activity.steering[-1]
            if await self._bus.request(Withdraw(self.session.id, typed)):
                self._display.composer.editor.text = activity.steering.pop()

    async def _send(self, typed: str, was_waiting: bool) -> None:
        if was_waiting:
            if typed not in (waiting := self._display.activity.waiting):
                return  # The user took it back.
            waiting.remove(typed)
        if is_slash_command(typed):
            self._display.transcript.echo(typed)
            await self.run_command(typed)
        elif typed.startswith("!") and typed[1:].strip():
            await self._run_shell(typed[1:].strip())
        else:
            await self.turns.send(self.session.id, as_message(typed))
        self._display.composer.history.store(await self._redacted(typed))

    async def _redacted(self, text: str) -> str:
        return await self._bus.request(Redact(self.session.settings, self.session.workspace, text))

    @contextmanager
    def _in_background(self, label: str) -> Iterator[None]:
        """Show a spinner meanwhile, and let Esc end it."""
        self._display.activity.background = BackgroundWork(one_line(label, 60), trio.current_time())
        self._display.refresh()
        try:
            with trio.CancelScope() as self._background:
                yield
            if self._background.cancelled_caught:
                self._display.transcript.notice("Stopped.", "warning")
        finally:
            self._display.activity.background = None

    async def _run_shell(self, command: str) -> None:
        call = ToolCall(TYPED_CALL + os.urandom(4).hex(), "bash", {"command": command})
        # The list of the model's tools doesn't apply, since it is the user who asks.
        session = replace(self.session, authority=replace(self.session.authority, tools=None))
        with self._in_background("Running"):
            output = (await self._bus.request(CallTool(session, call, by_user=True))).result.text
            note = f"The user ran `{await self._redacted(command)}`:\n{output}"
            await self._bus.request(AddNote(session.id, note))
        await self._bus.caught_up()

    async def run_command(self, typed: str) -> None:
        response = Response()
        with self._in_background(typed):
            response = await run_slash_command(self._bus, self.session, typed)
        await self._apply_response(response, typed)

    def choose(self, view: View, choice: Choice) -> None:
        """Act on a choice. Its panel takes no keys meanwhile, so nothing is done twice."""
        panel = self._display.panel
        if panel:
            panel.is_waiting = True
        self.enqueue(partial(self._act, view, choice, panel))

    async def _act(self, view: View, choice: Choice, panel: Panel | None) -> None:
        act = views.Act(self.session, view.id, choice.action or "", choice.key, view.revision)
        display = self._display
        used = display.quick_action if display.has_quick_action(view.owner, view.id) else None
        try:
            response = await self._bus.request(act, view.owner)
        except Exception:
            self._close_panel(panel)
            raise
        if not (response.view and response.view.slot == "panel"):
            self._close_panel(panel)
        if response.submit and response.typed:
            display.transcript.echo(response.typed)
        await self._apply_response(response, response.typed)
        if display.quick_action is used:
            display.quick_action = None

    def _close_panel(self, panel: Panel | None) -> None:
        if self._display.panel is panel:
            self._display.panel = None

    async def _apply_response(self, response: Response, typed: str) -> None:
        display = self._display
        await self._bus.caught_up()
        if response.text:
            display.transcript.add(styled(response.text))
        if response.view:
            display.show(response.view, was_asked_for=True)
        if response.fill is not None:
            display.composer.editor.text = response.fill
        if response.copy is not None:
            display.screen.copy(response.copy)
        other = response.switch_to
        if other is not None and not await self._ask_before_closing(f"open:{other}"):
            await self._switch(other)
        if response.submit and await ensure_model(self._bus, display):
            await self.turns.start(Prompt(self.session.id, typed, response.submit))
        await self._events.withdraw_trust_review(self.session)
        self._events.measure_context()

    async def change(self, change: ChangeSession) -> None:
        await self._bus.request(change)
        await self._bus.caught_up()

    async def _switch(self, session_id: str) -> None:
        old = self.session
        await self._bus.request(Interrupt(old.id))
        await self.turns.wait()
        opening = replace(
            self._opening,
            resume=session_id or None,
            autonomy="default" if old.autonomy == "default" else "yolo",
            choice=self._opening.choice if session_id else old.choice,
        )
        await self._open(opening)
        await self._bus.request(sessions.CloseSession(old.id))

    async def _open(self, opening: OpenSession) -> None:
        self.opened = await self._bus.request(opening)
        await self._bus.caught_up()
