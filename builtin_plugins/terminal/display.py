"""All that is on the screen, and the one place where it is put together."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import trio

from clio_coder.builtin_plugins.terminal import styles
from clio_coder.builtin_plugins.terminal.card import Card
from clio_coder.builtin_plugins.terminal.composer import Composer
from clio_coder.builtin_plugins.terminal.nodes import choices_in
from clio_coder.builtin_plugins.terminal.panel import Panel
from clio_coder.builtin_plugins.terminal.prelude import PLACEHOLDER
from clio_coder.builtin_plugins.terminal.screen import Frame, Screen
from clio_coder.builtin_plugins.terminal.status import Activity, Footer, Slots
from clio_coder.builtin_plugins.terminal.styles import draw, line
from clio_coder.builtin_plugins.terminal.transcript import Transcript
from clio_coder.kernel.failures import describe
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.views import Question, View

FRAME_SECONDS, TICK_SECONDS, HINT_SECONDS = 1 / 30, 0.1, 1.5
QUIET_SECONDS = 0.7
"""A card waits for this long a pause in the typing, so that no key meant for another answers it.

A key that is held down starts to repeat sooner than that."""
MAX_DRAFT_ROWS, DRAFT_ROWS_AT_CARD, MAX_NOTICES = 10, 3, 20


class Offer(NamedTuple):
    """The latest view that has choices but not the keys, and what Alt+A does with it."""

    view: View
    label: str


class Display:
    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.session: Session | None = None
        """As it is now, with any change of model or settings."""
        self.transcript = Transcript(screen, self.refresh)
        self.activity = Activity()
        self.composer = Composer()
        self.footer = Footer()
        self.slots = Slots()
        self.panel: Panel | None = None
        self.cards: dict[str, Card] = {}
        self.offer: Offer | None = None
        self.notices: deque[str] = deque(maxlen=MAX_NOTICES)
        self.last_key = -math.inf
        self.is_writing = False
        """Whether the last key went into a draft, so that the next is meant for it too."""
        self._hint, self._hint_ends = "", -math.inf
        self._change = trio.Event()

    @property
    def card(self) -> Card | None:
        """The question on the screen. Others wait behind it."""
        card = next(iter(self.cards.values()), None)
        return card if card and card.is_shown else None

    @property
    def card_has_keys(self) -> bool:
        return bool(self.card and (self.card.is_focused or not self.composer.editor.text))

    def open(self, view: View, start_at: str | None = None) -> None:
        with self.reporting_errors():
            self.panel = Panel(view, self.screen.size.columns, start_at)

    def show(self, view: View, *, was_asked_for: bool) -> None:
        if view.slot == "panel":
            self._show_panel(view, was_asked_for)
        elif view.slot == "card":
            self._show_card(view, was_asked_for)
        else:
            self.slots.show(view)

    def _show_panel(self, view: View, was_asked_for: bool) -> None:
        if self.panel and _is_named(self.panel.view, view.owner, view.id):
            self.open(view, self.panel.chosen.key if self.panel.chosen else None)
        elif was_asked_for and not self.is_writing:
            self.open(view)
        else:
            # A panel's letters press its buttons, so one that comes late must not take them.
            self.offer = Offer(view, f"Open {view.title}".strip())

    def _show_card(self, view: View, was_asked_for: bool) -> None:
        # The scrollback can't be changed, so a new revision of a card only changes its buttons.
        if self.is_offering(view.owner, view.id) and not was_asked_for:
            self.offer = None
        else:
            self.transcript.card(view)
        if choices := choices_in(view):
            button = choices[0].button if len(choices) == 1 else None
            self.offer = Offer(
                view, styles.dotted(button.label if button else "Choose", view.title)
            )

    def is_offering(self, owner: str, view_id: str) -> bool:
        return self.offer is not None and _is_named(self.offer.view, owner, view_id)

    def clear(self, owner: str, view_id: str) -> None:
        self.slots.clear(owner, view_id)
        if self.is_offering(owner, view_id):
            self.offer = None
        if self.panel and _is_named(self.panel.view, owner, view_id):
            self.panel = None

    def notify(self, text: str, level: str) -> None:
        """Add a notice to the conversation, and keep it for the dashboard."""
        self.notices.append(text)
        self.transcript.notice(text, level)

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.transcript.notice(describe(error), "error")
        self.refresh()

    def hint(self, text: str) -> None:
        """Say something in the footer's place for a moment."""
        self._hint, self._hint_ends = text, trio.current_time() + HINT_SECONDS

    @property
    def _has_hint(self) -> bool:
        return self._hint_ends > trio.current_time()

    def ring(self) -> None:
        self.screen.write("\a")

    def refresh(self) -> None:
        self._change.set()
        self._change = trio.Event()

    async def changed(self) -> None:
        await self._change.wait()

    async def keep_fresh(self) -> None:
        """Paint after each change, and by the clock only while something on the screen moves."""
        while True:
            # Asked before the paint, so that a hint which ends just then is still wiped.
            change, has_hint = self._change, self._has_hint
            self.paint()
            moves = self.activity.is_busy or self.cards or self.slots.will_change or has_hint
            await trio.sleep(FRAME_SECONDS)
            with trio.move_on_after(TICK_SECONDS - FRAME_SECONDS if moves else math.inf):
                await change.wait()

    def paint(self) -> None:
        if not self.screen.is_ours:
            return
        if card := next(iter(self.cards.values()), None):
            card.is_shown |= self._may_show(card.question)
        width, height = self.screen.size
        # One row is spare, so the frame's top never scrolls out of reach.
        frame = self._frame_despite_views(width, max(height - 1, 1))
        self.screen.paint(frame, self.transcript.take_lines())

    def _may_show(self, question: Question) -> bool:
        if self.panel and not self.panel.is_waiting:
            # Enter is an everyday key there.
            return False
        is_form = question.kind == "question" and question.call_id is None
        if is_form and (self.panel or self.activity.background):
            # The user opened it, and their next keys are its answer.
            return True
        is_quiet = trio.current_time() - self.last_key > QUIET_SECONDS
        return is_quiet or bool(self.composer.editor.text)

    def _frame_despite_views(self, width: int, height: int) -> Frame:
        """Views come from extensions too, and none of those may end the session."""
        try:
            return self._frame(width, height)
        except Exception as error:
            self.panel, self.slots = None, Slots()
            self.transcript.notice(f"A view couldn't be drawn. {describe(error)}", "error")
            return self._frame(width, height)

    def _frame(self, width: int, height: int) -> Frame:
        lines = self.activity.lines(is_asking=bool(self.card))
        doing = [row for text in lines for row in draw(text, width)]
        if self.panel and not self.card:
            return self._with_panel(self.panel, doing, width, height).last(height)
        above = [*self.transcript.unfinished(width), "", *doing]
        if self.card:
            return self._asking(self.card, width, height).beneath(above).last(height)
        box = self._box(width, height)
        spare = height - len(box.rows) - min(len(above), height // 3)
        extras = self._extras(width)[-spare:] if spare > 0 else []
        return box.beneath(above + extras).last(height)

    def _with_panel(self, panel: Panel, doing: list[str], width: int, height: int) -> Frame:
        if self.cards and not panel.is_waiting:
            doing = draw(line(("A question is waiting. Esc shows it.", styles.WARNING)), width)
        return Frame(["", *doing, *panel.rows(width, height - (2 if doing else 1))])

    def _extras(self, width: int) -> list[str]:
        offer = (
            draw(line(("  Alt+A ", styles.ACCENT), self.offer.label), width) if self.offer else []
        )
        return self.slots.above(width) + offer

    def _box(self, width: int, height: int, most_rows: int = MAX_DRAFT_ROWS) -> Frame:
        editor = self.composer.editor
        draft = editor.frame(width, min(most_rows, max(height // 2, 1)), PLACEHOLDER)
        below = self.composer.menu(width, height // 3) or self._footer(width)
        # With no caret the cursor rests at the frame's top, where no resize can lose it, even
        # one that falls between our look at the width and the terminal's reading of a frame.
        caret = None if self.activity.is_busy and not editor.text else draft.caret
        return Frame([*draft.rows, styles.rule(width), *below], caret).beneath([styles.rule(width)])

    def _asking(self, card: Card, width: int, height: int) -> Frame:
        box = Frame([styles.rule(width), *self._footer(width)[:1]])
        if self.composer.editor.text:
            box = self._box(width, height, DRAFT_ROWS_AT_CARD)
        asking = card.frame(width, height - len(box.rows) - 1, has_keys=self.card_has_keys)
        if self.card_has_keys:
            return Frame([*asking.rows, *box.rows], asking.caret)
        return box.beneath(asking.rows)

    def _footer(self, width: int) -> list[str]:
        if self._has_hint:
            facts = line((f"  {self._hint}", styles.ACCENT))
        else:
            facts = self.footer.line(self.session, width) if self.session else line()
        return draw(facts, width) + self.slots.below(width)


def _is_named(view: View, owner: str, view_id: str) -> bool:
    return (view.owner, view.id) == (owner, view_id)
