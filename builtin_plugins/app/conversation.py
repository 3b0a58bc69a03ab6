"""One open conversation: what its windows see, and what they can do in it."""

import time
from contextlib import suppress
from functools import partial

import trio

from clio_coder.builtin_plugins.app.feed import Feed
from clio_coder.builtin_plugins.app.items import Remark
from clio_coder.builtin_plugins.app.transcript import Transcript
from clio_coder.builtin_plugins.common.conversation import dollars
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe
from clio_coder.schemas import agent, browser, models, sessions, tools, views
from clio_coder.schemas.conversation import AssistantMessage, Image
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import Session, SessionEvent

WORKING = "Working…"
RETRY_SECONDS = 0.05


def shown_question(event: views.QuestionAsked) -> dict[str, object]:
    deadline = event.seconds and time.time() + event.seconds
    return {"id": event.question_id, "question": event.question, "deadline": deadline}


class Conversation:
    def __init__(self, bus: Bus, session: Session) -> None:
        self.session, self.feed = session, Feed()
        self.transcript = Transcript(self.feed)
        self.questions: set[str] = set()
        self.is_running = False
        self._bus = bus
        self._turn_over = trio.Event()
        self._turn_over.set()

    async def load(self) -> None:
        for entry in await self._bus.request(sessions.ReadJournal(self.session.id)):
            self.transcript.record(entry)
        self.transcript.settle()
        await self._show_setup()
        await self._show_usage()

    async def send(self, typed: str, attached: str = "", images: tuple[Image, ...] = ()) -> None:
        """Start a turn, or steer the one that runs."""
        while not self._turn_over.is_set():
            if attached or images:
                raise UserError("Only words can join a running turn. Stop it, or wait for its end.")
            if await self._bus.request(agent.Steer(self.session.id, typed)):
                self.transcript.expect(typed)
                return
            # The turn is just beginning or just ending.
            with trio.move_on_after(RETRY_SECONDS):
                await self._turn_over.wait()
        self._turn_over = trio.Event()
        self.transcript.expect(typed)
        self._bus.spawn(partial(self._run, agent.Prompt(self.session.id, typed, attached, images)))

    async def stop(self) -> None:
        turn_over = self._turn_over
        while not turn_over.is_set():
            # A turn that has yet to begin doesn't hear it.
            await self._bus.request(agent.Interrupt(self.session.id))
            with trio.move_on_after(RETRY_SECONDS):
                await turn_over.wait()

    async def _run(self, prompt: agent.Prompt) -> None:
        try:
            await self._bus.request(prompt)
            await self._bus.caught_up()
        except Exception as failure:
            self.transcript.settle()
            self.transcript.add(Remark(describe(failure), "error"))
        finally:
            self._turn_over.set()

    async def take(
        self, response: views.Response, typed: str, *, is_action: bool
    ) -> views.Response:
        """Show a response's share for every window, and return that of the window that asked."""
        await self._bus.caught_up()
        view = response.view
        panel = view if view and view.slot == "panel" else None
        if response.text and not panel:
            self.transcript.add(Remark(response.text))
        if view and not panel:
            self._show_view(view, in_place=is_action)
        if response.submit:
            await self.send(typed, response.submit)
        text = response.text if panel else ""
        return views.Response(text, panel, response.fill, switch_to=response.switch_to)

    async def apply(self, event: SessionEvent) -> None:
        match event:
            case sessions.Recorded() if event.index >= self.transcript.length:
                self.transcript.record(event.entry)
                if isinstance(event.entry, AssistantMessage):
                    await self._show_usage()
            case sessions.SessionChanged():
                self.session = event.session
                await self._show_setup()
            case agent.TurnStarted():
                self.is_running = True
                self._show_activity(WORKING)
            case agent.TurnEnded():
                await self._end_turn(event.outcome)
            case _:
                self._follow_turn(event)
                self._follow_views(event)

    def _follow_turn(self, event: SessionEvent) -> None:
        match event:
            case models.Delta():
                self.transcript.grow(event)
                self._show_activity(WORKING)
            case models.Retrying():
                self.transcript.void_draft()
                self._show_activity(f"{event.cause} Trying again in {event.delay_seconds:.0f} s…")
            case models.Waiting():
                self._show_activity(f"The model has sent nothing for {event.seconds:.0f} s…")
            case models.RequestSent():
                self._show_activity(WORKING)
            case agent.Compacting():
                self._show_activity("Summarising…" if event.state == "started" else WORKING)
            case tools.ToolStarted():
                self.transcript.start_call(event)
            case tools.ToolOutput():
                self.transcript.add_output(event)

    def _follow_views(self, event: SessionEvent) -> None:
        match event:
            case sessions.Notice():
                self.transcript.add(Remark(event.text, event.level))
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
                self.feed.put(f"page:{event.page.id}", event.page)
            case browser.PageClosed():
                self.feed.put(f"page:{event.page_id}", None)

    def _show_view(self, view: views.View, *, in_place: bool) -> None:
        key = f"view:{view.owner}/{view.id}"
        if view.slot == "card":
            self.transcript.show_card(view, in_place=in_place)
        elif view.slot in ("toast", "panel"):
            self.feed.flash(key, view)
        else:
            self.feed.put(key, view)

    def _show_activity(self, text: str) -> None:
        self.feed.put("activity", text if self.is_running else None)

    async def _end_turn(self, outcome: agent.TurnOutcome) -> None:
        self.is_running = False
        self.transcript.settle()
        if outcome.ending == "interrupted":
            self.transcript.add(Remark("Stopped."))
        elif outcome.error:
            self.transcript.add(Remark(outcome.error, "error"))
        self._show_activity("")
        await self._show_usage()

    async def _show_setup(self) -> None:
        session, model, has_targets = self.session, "", True
        try:
            asked = models.ResolveRoute(session.settings, session.choice, passive=True)
            model = (await self._bus.request(asked)).name
        except UserError as error:
            has_targets = not isinstance(error, models.NoModel)
        setup = {"model": model, "has_targets": has_targets, "autonomy": session.autonomy}
        self.feed.put("setup", setup)

    async def _show_usage(self) -> None:
        with suppress(UserError):  # The session may have closed since the event.
            usage = (await self._bus.request(sessions.TallySession(self.session.id))).with_children
            self.feed.put("usage", {"tokens": usage, "total": usage.total, "cost": dollars(usage)})
