"""Does what the user asks of the session, in the order in which they asked."""

import base64
import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.console import (
    as_message,
    is_slash_command,
    run_slash_command,
)
from clio_coder.builtin_plugins.common.text import decoded, one_line
from clio_coder.builtin_plugins.terminal.card import Card, Values
from clio_coder.builtin_plugins.terminal.display import Display
from clio_coder.builtin_plugins.terminal.follower import Follower, withdraw_review
from clio_coder.builtin_plugins.terminal.nodes import Choice
from clio_coder.builtin_plugins.terminal.panel import Panel
from clio_coder.builtin_plugins.terminal.status import BackgroundWork
from clio_coder.builtin_plugins.terminal.styles import words
from clio_coder.builtin_plugins.terminal.transcript import TYPED_CALL
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import Interrupt, Prompt, Steer, Tell, TurnWanted, Withdraw
from clio_coder.schemas.conversation import ToolCall
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import FindOffers, NoModel, ResolveRoute
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.sessions import (
    ChangeSession,
    CloseSession,
    OpenSession,
    Session,
    WarnOfClosing,
)
from clio_coder.schemas.tools import CallTool
from clio_coder.schemas.views import (
    Act,
    Box,
    Button,
    Buttons,
    Field,
    Label,
    Option,
    Question,
    Response,
    View,
)

COPIERS = {
    "TMUX": ("tmux", "load-buffer", "-w", "-"),
    "WAYLAND_DISPLAY": ("wl-copy",),
    "DISPLAY": ("xclip", "-selection", "clipboard"),
    "TERM_PROGRAM": ("pbcopy",),
}
OURSELVES = "from clio_coder.kernel.main import main; raise SystemExit(main())"
OTHER = Option("other", "another provider or server", "you give its address or key")
CLOSING = "closing"
Work = Callable[[], Awaitable[object]]


async def hand_over(display: Display, command: Sequence[str]) -> int:
    display.paint()
    # Ctrl+C is now the other program's. A handler, unlike SIG_IGN, is not inherited.
    ours = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with display.screen.lent():
            return (await trio.run_process(command, stdin=None, check=False)).returncode
    finally:
        signal.signal(signal.SIGINT, ours)


async def edit(display: Display, text: str) -> str:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "message.md")
        file.write_bytes(text.encode())
        if code := await hand_over(display, ["sh", "-c", f"{editor} {shlex.quote(str(file))}"]):
            raise UserError(f"{editor} ended with code {code}, so the draft is unchanged.")
        return decoded(file.read_bytes()).replace("\r", "\n").rstrip("\n")


def suspend(display: Display) -> None:
    with display.screen.lent():
        os.kill(0, signal.SIGTSTP)


def copy(display: Display, text: str) -> None:
    """OSC 52 reaches the clipboard of the machine that shows the terminal, over SSH too."""
    data = text.encode(errors="replace")
    display.screen.write(f"\x1b]52;c;{base64.b64encode(data).decode()}\a")
    # tmux by default takes it only from its own command, and some terminals not at all.
    for variable, command in COPIERS.items():
        if os.environ.get(variable) and shutil.which(command[0]):
            with suppress(OSError, subprocess.TimeoutExpired):
                quiet = subprocess.DEVNULL
                subprocess.run(command, input=data, stdout=quiet, stderr=quiet, timeout=1)


async def ensure_model(bus: Bus, display: Display) -> bool:
    """Return whether there is a model, offering to set one up if there is none."""
    session = display.session
    assert session
    if await _has_model(bus, session):
        return True
    await _set_up(bus, display, session)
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


async def _set_up(bus: Bus, display: Display, session: Session) -> None:
    offers = {o.target["id"]: o for o in await bus.request(FindOffers(session.settings))}
    options = (*(Option(name, offer.label) for name, offer in offers.items()), OTHER)
    field = Field("model", "Which model should Clio use?", options=options)
    note = Label("The model sees your messages and the files that it reads.", dim=True)
    answer = await _ask(display, Question("question", "Welcome", (field,), note))
    for name in answer.get(field.id, ()):
        if name in offers:
            await bus.request(offers[name].adoption)
        else:
            display.transcript.add()
            wizard = [sys.executable, "-I", "-c", OURSELVES, "configure", "--manual"]
            await hand_over(display, wizard)


async def _ask(display: Display, question: Question) -> Values:
    send, receive = trio.open_memory_channel[Values](1)

    def reply(values: Values) -> None:
        del display.cards[question.title]
        send.send_nowait(values)

    display.cards[question.title] = Card(question, reply)
    display.refresh()
    return await receive.receive()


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


class Driver:
    def __init__(
        self, bus: Bus, display: Display, nursery: trio.Nursery, opening: OpenSession
    ) -> None:
        self.opened: Session | None = None
        self.turns = Turns(bus, display, nursery)
        self._follower = Follower(bus, display, self._wake)
        self._bus, self._display, self._nursery, self._opening = bus, display, nursery, opening
        self._inbox, self._asked = trio.open_memory_channel[Work](math.inf)
        self._background = trio.CancelScope()
        self._is_free = False

    @property
    def session(self) -> Session:
        """For work in the queue, which starts only once there is one."""
        assert self._display.session
        return self._display.session

    async def run(self) -> None:
        """Open the session, which must succeed, then serve the user until they leave."""
        await self._open(self._opening)
        await ensure_model(self._bus, self._display)
        while True:
            self._is_free = True
            work = await self._asked.receive()
            self._is_free = False
            await self._attempt(work)

    def do(self, work: Work) -> None:
        """Queue work behind what the user asked for before."""
        self._inbox.send_nowait(work)

    def do_now(self, work: Work) -> None:
        self._nursery.start_soon(self._attempt, work)

    async def _attempt(self, work: Work) -> None:
        with self._display.reporting_errors():
            await work()

    def quit(self) -> None:
        self._nursery.cancel_scope.cancel()

    async def leave(self) -> None:
        """Quit, but ask first if that would stop something. Asking to leave twice is an answer."""
        panel = self._display.panel
        if (panel and panel.view.id == CLOSING) or not await self._warns_of_closing("quit"):
            self.quit()

    async def _warns_of_closing(self, action: str) -> bool:
        warnings = await self._bus.poll(WarnOfClosing(self.opened)) if self.opened else []
        if labels := [Label(text, tone="warning") for text in warnings if text]:
            buttons = Buttons((Button("stay", "Stay", "n", True), Button(action, "Leave", "y")))
            body = Box((*labels, buttons))
            self._display.open(View(self._bus.name, CLOSING, body, "Leave?", slot="panel"))
        return bool(labels)

    async def answer_closing(self, action: str) -> None:
        if action == "quit":
            self.quit()
        elif action != "stay":
            await self._switch(action.removeprefix("open:"))

    def _wake(self, event: TurnWanted) -> None:
        async def start() -> None:
            if event.session_id == self.session.id:
                await self.turns.start(Prompt(event.session_id, "", event.text))

        self.do(start)

    @property
    def is_busy(self) -> bool:
        return self.turns.is_running or self._display.activity.background is not None

    def stop(self) -> None:
        self._background.cancel()
        if self.opened:
            self.do_now(partial(self._bus.request, Interrupt(self.opened.id)))

    def send(self, typed: str) -> None:
        if not self._is_free:
            self._display.activity.waiting.append(typed)
        self.do(partial(self._send, typed, not self._is_free))

    async def take_back(self) -> None:
        """Move the last message that the model has not had yet into the composer."""
        activity = self._display.activity
        if activity.waiting:
            self._display.composer.editor.text = activity.waiting.pop()
        elif activity.queued:
            typed = activity.queued[-1]
            if await self._bus.request(Withdraw(self.session.id, typed)):
                self._display.composer.editor.text = activity.queued.pop()

    async def _send(self, typed: str, was_waiting: bool) -> None:
        if was_waiting:
            if typed not in (waiting := self._display.activity.waiting):
                return  # The user took it back.
            waiting.remove(typed)
        if is_slash_command(typed):
            self._display.transcript.echo(typed)
            await self.command(typed)
        elif typed.startswith("!") and typed[1:].strip():
            await self._run_shell(typed[1:].strip())
        else:
            await self.turns.say(self.session.id, as_message(typed))
        self._display.composer.history.store(await self._redacted(typed))

    async def _redacted(self, text: str) -> str:
        return await self._bus.request(Redact(self.session.settings, self.session.workspace, text))

    @contextmanager
    def _doing(self, label: str) -> Iterator[None]:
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
        with self._doing("Running"):
            output = (await self._bus.request(CallTool(session, call, by_user=True))).result.text
            note = f"The user ran `{await self._redacted(command)}`:\n{output}"
            await self._bus.request(Tell(session.id, note))
        await self._bus.caught_up()

    async def command(self, typed: str) -> None:
        response = Response()
        with self._doing(typed):
            response = await run_slash_command(self._bus, self.session, typed)
        await self._respond(response, typed)

    def choose(self, view: View, choice: Choice) -> None:
        """Act on a choice. Its panel takes no keys meanwhile, so nothing is done twice."""
        panel = self._display.panel
        if panel:
            panel.is_waiting = True
        self.do(partial(self._act, view, choice, panel))

    async def _act(self, view: View, choice: Choice, panel: Panel | None) -> None:
        act = Act(self.session, view.id, choice.action or "", choice.key, view.revision)
        taken = self._display.offer if self._display.is_offering(view.owner, view.id) else None
        try:
            response = await self._bus.request(act, view.owner)
        except Exception:
            self._close(panel)
            raise
        if not (response.view and response.view.slot == "panel"):
            self._close(panel)
        if response.submit and response.typed:
            self._display.transcript.echo(response.typed)
        await self._respond(response, response.typed)
        if self._display.offer is taken:
            self._display.offer = None

    def _close(self, panel: Panel | None) -> None:
        if self._display.panel is panel:
            self._display.panel = None

    async def _respond(self, response: Response, typed: str) -> None:
        display = self._display
        await self._bus.caught_up()
        if response.text:
            display.transcript.add(words(response.text))
        if response.view:
            display.show(response.view, was_asked_for=True)
        if response.fill is not None:
            display.composer.editor.text = response.fill
        if response.copy is not None:
            copy(display, response.copy)
        if response.switch_to is not None and not await self._warns_of_closing(
            f"open:{response.switch_to}"
        ):
            await self._switch(response.switch_to)
        if response.submit and await ensure_model(self._bus, display):
            await self.turns.start(Prompt(self.session.id, typed, response.submit))
        await withdraw_review(self._bus, display, self.session)
        self._follower.measure_context()

    async def change(self, change: ChangeSession) -> None:
        await self._bus.request(change)
        await self._bus.caught_up()

    async def _switch(self, session_id: str) -> None:
        old = self.session
        await self._bus.request(Interrupt(old.id))
        await self.turns.wait()
        await self._open(
            replace(
                self._opening,
                resume=session_id or None,
                autonomy="default" if old.autonomy == "default" else "yolo",
                choice=self._opening.choice if session_id else old.choice,
            )
        )
        await self._bus.request(CloseSession(old.id))

    async def _open(self, opening: OpenSession) -> None:
        self.opened = await self._bus.request(opening)
        await self._bus.caught_up()
