"""One open conversation: what its windows see, and what they can do in it."""

import time
from contextlib import suppress
from functools import partial

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.app.sockets import Feed
from clio_coder.builtin_plugins.app.transcript import NoticeItem, Transcript
from clio_coder.builtin_plugins.common.console import run_slash_command
from clio_coder.builtin_plugins.common.conversation import title_of, usage_summary
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe
from clio_coder.schemas import agent, browser, models, sessions, tools, views
from clio_coder.schemas.conversation import AssistantMessage, Image, Rewound, UserMessage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import Session, SessionEvent
from clio_coder.schemas.views import Response

WORKING = "Working…"
SUMMARISING = "Summarising the conversation…"
RETRY_SECONDS = 0.05
QUICK_COMMAND_SECONDS = 0.3


def shown_question(event: views.QuestionAsked) -> dict[str, object]:
    deadline = event.seconds and time.time() + event.seconds
    return {"id": event.question_id, "question": event.question, "deadline": deadline}


class Conversation:
    def __init__(self, bus: Bus, session: Session) -> None:
        self.session, self.feed = session, Feed()
        self.transcript = Transcript(self.feed)
        self.questions: set[str] = set()
        self.pages: set[str] = set()
        self.title: str | None = None
        self._bus = bus
        self._is_in_turn = False
        self._commands: dict[trio.CancelScope, str] = {}
        """The slash commands that run, each with the words to show for it once it is slow."""
        self._compacted = trio.Event()
        """A message sent during `/compact` waits for this."""
        self._compacted.set()
        self._turn_over = trio.Event()
        self._turn_over.set()

    @property
    def is_running(self) -> bool:
        return self._is_in_turn or any(self._commands.values())

    @property
    def is_abandoned(self) -> bool:
        """Whether its windows left it with nothing to come back to."""
        is_in_use = self.title or self.pages or self._commands or not self._turn_over.is_set()
        return self.feed.has_lost_all_windows and not is_in_use

    async def load(self) -> None:
        for entry in await self._bus.request(sessions.ReadJournal(self.session.id)):
            self.transcript.record(entry)
        self.transcript.mark_unfinished()
        self.transcript.end_open_turn()
        await self._show_title()
        await self._show_setup()
        await self._show_usage()

    async def send(self, typed: str, attached: str = "", images: tuple[Image, ...] = ()) -> None:
        """Start a turn, or steer the one that runs."""
        while not self._turn_over.is_set():
            if attached or images:
                raise UserError("Only words can join a running turn. Stop it, or wait for its end.")
            if await self._bus.request(agent.Steer(self.session.id, typed)):
                self.transcript.add_waiting(typed)
                return
            # The turn is just beginning or just ending.
            with trio.move_on_after(RETRY_SECONDS):
                await self._turn_over.wait()
        self._turn_over = trio.Event()
        if typed or images:
            self.transcript.add_waiting(typed, images)
        self._bus.spawn(partial(self._run, agent.Prompt(self.session.id, typed, attached, images)))

    async def withdraw(self, typed: str) -> None:
        if not await self._bus.request(agent.Withdraw(self.session.id, typed)):
            raise UserError("The model already has that message.")
        self.transcript.withdraw(typed)

    async def _send_when_idle(self, text: str) -> None:
        while not self._turn_over.is_set():
            await self._turn_over.wait()
        await self.send("", text)

    async def run_command(self, line: str) -> Response:
        """A slow slash command shows as the conversation's activity, and can be stopped."""
        scope = trio.CancelScope()
        self._commands[scope] = ""
        self._bus.spawn(partial(self._show_if_slow, scope, f"Running {line.split()[0]}…"))
        try:
            with scope:
                return await run_slash_command(self._bus, self.session, line)
            return Response(f"Stopped {line.split()[0]}.")
        finally:
            if self._commands.pop(scope):
                self._show_activity(WORKING)
            if SUMMARISING not in self._commands.values():
                self._compacted.set()

    async def _show_if_slow(self, scope: trio.CancelScope, text: str) -> None:
        await trio.sleep(QUICK_COMMAND_SECONDS)
        if self._commands.get(scope) == "":
            self._commands[scope] = text
            self._show_activity(WORKING)

    async def stop(self) -> None:
        for scope in self._commands:
            scope.cancel()
        turn_over = self._turn_over
        while not turn_over.is_set():
            # A turn that has yet to begin doesn't hear it.
            await self._bus.request(agent.Interrupt(self.session.id))
            with trio.move_on_after(RETRY_SECONDS):
                await turn_over.wait()

    async def _run(self, prompt: agent.Prompt) -> None:
        try:
            await self._compacted.wait()
            await self._bus.request(prompt)
            await self._bus.caught_up()
        except Exception as failure:
            self.transcript.mark_unfinished()
            self.transcript.add(NoticeItem(describe(failure), "error"))
        finally:
            self._turn_over.set()

    async def show_response(self, response: Response, typed: str, *, is_action: bool) -> Response:
        """Show the part that is for every window, and return the rest for the one that asked."""
        await self._bus.caught_up()
        view = response.view
        panel = view if view and view.slot == "panel" else None
        if response.text and not panel:
            self.transcript.add(NoticeItem(response.text))
        if view and not panel:
            self._show_view(view, in_place=is_action)
        if response.submit:
            await self.send(typed, response.submit)
        text = response.text if panel else ""
        return replace(response, text=text, view=panel, submit=None, typed="")

    async def apply(self, event: SessionEvent) -> None:
        match event:
            case sessions.Recorded() if event.index >= self.transcript.length:
                self.transcript.record(event.entry)
                if isinstance(event.entry, AssistantMessage):
                    await self._show_usage()
                elif isinstance(event.entry, UserMessage | Rewound):
                    await self._show_title()
            case sessions.SessionChanged():
                self.session = event.session
                await self._show_setup()
            case agent.TurnWanted():
                self._bus.spawn(partial(self._send_when_idle, event.text))
            case views.ViewShown(view=views.View(slot="status")) | views.ViewCleared():
                self._on_view_event(event)
                warnings = await self._bus.poll(sessions.WarnOfClosing(self.session))
                self.feed.put("closing", " ".join(warnings).strip() or None)
            case agent.TurnStarted():
                self._is_in_turn, self.transcript.ending = True, None
                self._show_activity(WORKING)
            case agent.TurnEnded():
                await self._end_turn(event.outcome)
            case _:
                self._on_turn_event(event)
                self._on_view_event(event)

    def _on_turn_event(self, event: SessionEvent) -> None:
        match event:
            case models.Delta():
                self.transcript.add_delta(event)
                self._show_activity(WORKING)
            case models.Retrying():
                self.transcript.discard_draft()
                self._show_activity(f"{event.cause} Trying again in {event.delay_seconds:.0f} s…")
            case models.Waiting():
                self._show_activity(f"The model has sent nothing for {event.seconds:.0f} s…")
            case models.RequestSent():
                self._show_activity(WORKING)
            case agent.Compacting():
                self._on_compacting(event)
            case tools.ToolStarted():
                self.transcript.start_call(event)
            case tools.ToolOutput():
                self.transcript.add_output(event)

    def _on_compacting(self, event: agent.Compacting) -> None:
        if event.state == "started" and self._commands and not self._is_in_turn:
            self._commands = dict.fromkeys(self._commands, SUMMARISING)
            self._compacted = trio.Event()
        self._show_activity(SUMMARISING if event.state == "started" else WORKING)

    def _on_view_event(self, event: SessionEvent) -> None:
        match event:
            case sessions.Notice():
                self.transcript.add(NoticeItem(event.text, event.level))
            case views.ViewShown():
                self._show_view(event.view, in_place=True)
            case views.ViewCleared():
                self.transcript.clear_card(event.owner, event.view_id)
                self.feed.put(f"view:{event.owner}/{event.view_id}", None)
            case views.QuestionAsked():
                self.questions.add(event.question_id)
                self.feed.put(f"question:{event.question_id}", shown_question(event))
            case views.QuestionSettled():
                self.questions.discard(event.question_id)
                self.feed.put(f"question:{event.question_id}", None)
            case browser.PageChanged():
                self.pages.add(event.page.id)
                self.feed.put(f"page:{event.page.id}", event.page)
            case browser.PageClosed():
                self.pages.discard(event.page_id)
                self.feed.put(f"page:{event.page_id}", None)

    def _show_view(self, view: views.View, *, in_place: bool) -> None:
        key = f"view:{view.owner}/{view.id}"
        if view.slot == "card":
            self.transcript.show_card(view, in_place=in_place)
        elif view.slot in ("toast", "panel"):
            self.feed.broadcast(key, view)
        else:
            self.feed.put(key, view)

    def _show_activity(self, in_turn: str) -> None:
        command = next(filter(None, self._commands.values()), None)
        self.feed.put("activity", in_turn if self._is_in_turn else command)

    async def _end_turn(self, outcome: agent.TurnOutcome) -> None:
        self._is_in_turn = False
        self.transcript.mark_unfinished()
        # The journal lacks the ending of a turn that never began, or that filled the disk.
        if outcome.ending != "done" and not self.transcript.ending:
            self.transcript.show_ending(agent.Unfinished(outcome.ending, outcome.error))
        self._show_activity("")
        await self._show_usage()

    async def _show_title(self) -> None:
        with suppress(UserError):  # The session may have closed since the event.
            self.title = title_of(await self._bus.request(sessions.ReadJournal(self.session.id)))
            self.feed.put("title", self.title)

    async def _show_setup(self) -> None:
        session, model, has_targets = self.session, "", True
        try:
            resolve = models.ResolveRoute(session.settings, session.choice, passive=True)
            model = (await self._bus.request(resolve)).name
        except UserError as error:
            has_targets = not isinstance(error, models.NoModel)
        setup = {"model": model, "has_targets": has_targets, "autonomy": session.autonomy}
        self.feed.put("setup", setup | {"mode": session.mode, "modes": sessions.MODES})

    async def _show_usage(self) -> None:
        with suppress(UserError):  # The session may have closed since the event.
            usage = (
                await self._bus.request(sessions.GetSessionTotals(self.session.id))
            ).with_children
            self.feed.put("usage", usage_summary(usage))
