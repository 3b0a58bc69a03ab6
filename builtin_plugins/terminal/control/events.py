"""Shows the events of the session and its workers on the display."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import get_args

import trio

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.terminal.widgets import status
from clio_coder.builtin_plugins.terminal.widgets.card import Card, Values
from clio_coder.builtin_plugins.terminal.widgets.display import Display, QuickAction
from clio_coder.builtin_plugins.terminal.widgets.transcript import summary_of
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import agent, models, sessions, views
from clio_coder.schemas.bus import Fault
from clio_coder.schemas.conversation import AssistantMessage, Entry, ToolMessage, UserMessage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import Session, SessionEvent
from clio_coder.schemas.settings import CheckTrust, Surface
from clio_coder.schemas.tools import ToolOutput, ToolStarted

TRUST = "trust"
"""The id of the view that leads to `/trust`, and of its action."""
SLOW_SECONDS, MEASURE_SECONDS, SHORTEST_TIMED_SECONDS = 10, 2, 0.2


class EventListener:
    def __init__(
        self, bus: Bus, display: Display, on_turn_wanted: Callable[[agent.TurnWanted], None]
    ) -> None:
        self._bus, self._display, self._on_turn_wanted = bus, display, on_turn_wanted
        self._transcript, self._activity = display.transcript, display.activity
        self._first_delta: float | None = None
        self._measured_at: float | None = None
        bus.listen(SessionEvent, self._on_event)
        bus.listen(models.Progress, self._on_progress)
        bus.listen(Fault, self._on_fault)

    async def _on_progress(self, event: models.Progress) -> None:
        is_over = event.total is not None and event.done == event.total
        self._activity.progress = None if is_over else event
        self._display.refresh()

    async def _on_fault(self, event: Fault) -> None:
        self._display.notify(f"{event.plugin}: {event.detail}", "error")
        self._display.refresh()

    async def _on_event(self, event: SessionEvent) -> None:
        session = self._display.session
        match event:
            case sessions.SessionOpened():
                await self._on_opened(event.session, session)
            case sessions.Notice():
                self._display.notify(event.text, event.level)
            case views.QuestionAsked():
                reply = partial(self._answer_question, event.question_id)
                self._display.cards[event.question_id] = Card(event.question, reply, event.seconds)
                self._display.quick_action = None
                self._display.ring_bell()
            case views.QuestionSettled():
                self._on_question_settled(event)
            case _ if session and event.session_id == session.id:
                self._on_model_event(event)
                self._on_view(event)
                await self._on_turn_event(event, session)
            case _ if event.session_id in self._activity.workers:
                # A worker's bands and docks would take the place of the session's own.
                if isinstance(event, views.ViewShown) and event.view.slot == "card":
                    self._on_view(event)
                self._activity.workers[event.session_id].update(event)
        self._display.refresh()

    async def _on_opened(self, opened: Session, current: Session | None) -> None:
        workers = self._activity.workers
        if opened.origin == self._bus.name:
            await self._show_session(opened)
        elif current and (opened.parent_id == current.id or opened.parent_id in workers):
            workers[opened.id] = status.WorkerStatus(len(workers) + 1)

    async def _show_session(self, session: Session) -> None:
        display = self._display
        display.session, self._measured_at = session, None
        display.footer = status.Footer(branch=status.branch_at(session.workspace))
        display.slots, display.quick_action = status.Slots(), None
        display.composer.history.load(session)
        display.composer.suggest_again()
        self._activity.workers.clear()
        await self._show_model(session)
        use = await self._bus.request(agent.MeasureContext(session.id, passive=True))
        self._transcript.add(status.banner(session, display.footer.model, use.instructions))
        if ignored := [key.key for key in session.settings.ignored]:
            names = one_line(", ".join(ignored), 120)
            display.notify(f"Ignored settings: {names}. See: clio-coder config inspect", "info")
        self._transcript.replay(await self._bus.request(sessions.ReadJournal(session.id)))
        if await self._has_untrusted_files(session):
            buttons = views.Buttons((views.Button(TRUST, "Review"),))
            view = views.View(self._bus.name, TRUST, buttons)
            display.quick_action = QuickAction(view, "Review project files (/trust)")

    async def withdraw_trust_review(self, session: Session) -> None:
        """Stop offering `/trust` if nothing is left to review."""
        is_offered = self._display.has_quick_action(self._bus.name, TRUST)
        if is_offered and not await self._has_untrusted_files(session):
            self._display.clear(self._bus.name, TRUST)

    async def _has_untrusted_files(self, session: Session) -> bool:
        for surface in get_args(Surface):
            check = CheckTrust(session.project_root, surface, session.workspace)
            if (await self._bus.request(check)).verdict in ("untrusted", "changed"):
                return True
        return False

    async def _show_model(self, session: Session) -> None:
        with suppress(UserError):
            resolve = models.ResolveRoute(session.settings, session.choice, passive=True)
            route, footer = await self._bus.request(resolve), self._display.footer
            footer.model, footer.thinking = route.name.rstrip("/"), route.choice.thinking or "off"

    def _answer_question(self, question_id: str, values: Values) -> None:
        del self._display.cards[question_id]
        self._bus.spawn(partial(self._bus.request, views.AnswerQuestion(question_id, values)))

    def _on_question_settled(self, event: views.QuestionSettled) -> None:
        card = self._display.cards.pop(event.question_id, None)
        if card and event.answer.by == "timeout":
            is_approval = card.question.kind == "approval"
            outcome = "denied" if is_approval else "the recommended option was taken"
            text = f"{card.question.title} No answer in time, so {outcome}."
            self._display.notify(text, "warning")

    def _on_view(self, event: SessionEvent) -> None:
        if isinstance(event, views.ViewShown):
            self._display.show(event.view, was_asked_for=False)
        elif isinstance(event, views.ViewCleared):
            self._display.clear(event.owner, event.view_id)

    def _on_model_event(self, event: SessionEvent) -> None:
        activity, transcript = self._activity, self._transcript
        match event:
            case models.RequestSent():
                activity.phase, activity.progress, self._first_delta = "", None, None
            case models.Delta():
                self._first_delta = self._first_delta or trio.current_time()
                if event.kind == "thinking":
                    activity.phase = "Thinking"
                    transcript.add_thinking(event.text)
                else:
                    activity.phase = ""
                    transcript.add_text(event.text)
            case models.Waiting() if event.seconds >= SLOW_SECONDS:
                activity.phase = "Waiting for the model"
            case models.Retrying():
                void = " The reply above is void." if transcript.end_reply() else ""
                again = f"Trying again in {event.delay_seconds:.0f} s."
                self._display.notify(f"{event.cause}{void} {again}", "warning")
            case agent.Compacting():
                activity.phase = "Compacting" if event.state == "started" else ""

    async def _on_turn_event(self, event: SessionEvent, session: Session) -> None:
        activity = self._activity
        match event:
            case sessions.SessionChanged():
                self._display.session = event.session
                await self._show_model(event.session)
            case agent.TurnWanted():
                self._on_turn_wanted(event)
            case agent.TurnStarted():
                activity.turn_started_at = activity.turn_started_at or trio.current_time()
            case ToolStarted(call=call):
                summary = self._transcript.summaries[call.id] = summary_of(call, event.footprint)
                activity.calls[call.id] = status.RunningCall(call.name, summary)
            case ToolOutput() if running := activity.calls.get(event.call_id):
                running.add_output(event.text)
            case sessions.Recorded():
                self._on_recorded(event.entry, session)
            case agent.TurnEnded():
                self._on_turn_ended(event.outcome)

    def _on_recorded(self, entry: Entry, session: Session) -> None:
        match entry:
            case UserMessage() if entry.typed and not self._transcript.has_echoed:
                del self._activity.steering[:1]
            case ToolMessage():
                self._activity.calls.pop(entry.call_id, None)
                self._display.footer.branch = status.branch_at(session.workspace)
            case AssistantMessage() if entry.usage.api_calls:
                self._on_assistant_message(entry)
        self._transcript.add_entry(entry)

    def _on_assistant_message(self, message: AssistantMessage) -> None:
        footer, now = self._display.footer, trio.current_time()
        footer.model, self._activity.phase = message.model, ""
        if self._first_delta and (seconds := now - self._first_delta) > SHORTEST_TIMED_SECONDS:
            footer.tokens_per_second = message.usage.output / seconds
        # Measuring reads the whole conversation, so a run of quick calls doesn't pay for each.
        if self._measured_at is None or now - self._measured_at > MEASURE_SECONDS:
            self._measured_at = now
            self.measure_context()

    def measure_context(self) -> None:
        """Update the footer, but not before a model has answered: it would start the local one."""
        if self._measured_at is not None:
            self._bus.spawn(self._measure)

    async def _measure(self) -> None:
        session, footer = self._display.session, self._display.footer
        assert session
        with suppress(UserError):
            use = await self._bus.request(agent.MeasureContext(session.id))
            footer.context_used, footer.context_window = use.used, use.window
            self._display.refresh()

    def _on_turn_ended(self, outcome: agent.TurnOutcome) -> None:
        self._transcript.add_outcome(outcome)
        self._activity.turn_started_at, self._activity.phase = None, ""
        if outcome.ending != "interrupted":
            self._display.ring_bell()
        self.measure_context()
