"""Holds every widget, and puts them together into one frame."""

import math
import os
import shlex
import signal
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import trio

from clio_coder.builtin_plugins.common.text import decoded
from clio_coder.builtin_plugins.terminal.render import styles
from clio_coder.builtin_plugins.terminal.render.nodes import choices_in
from clio_coder.builtin_plugins.terminal.render.styles import draw, line
from clio_coder.builtin_plugins.terminal.screen import PLACEHOLDER, Frame, Screen
from clio_coder.builtin_plugins.terminal.widgets.card import Card
from clio_coder.builtin_plugins.terminal.widgets.composer import Composer
from clio_coder.builtin_plugins.terminal.widgets.panel import Panel
from clio_coder.builtin_plugins.terminal.widgets.status import Activity, Footer, Slots
from clio_coder.builtin_plugins.terminal.widgets.transcript import Transcript
from clio_coder.kernel.failures import describe
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.views import Question, View

FRAME_SECONDS, TICK_SECONDS, HINT_SECONDS = 1 / 30, 0.1, 1.5
QUIET_SECONDS = 0.7
"""A card waits for this long a pause in the typing, so that no key meant for another answers it.

A key that is held down starts to repeat sooner than that."""
MAX_DRAFT_ROWS, DRAFT_ROWS_AT_CARD, MAX_NOTICES = 10, 3, 20


class QuickAction(NamedTuple):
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
        self.quick_action: QuickAction | None = None
        self.notices: deque[str] = deque(maxlen=MAX_NOTICES)
        self.last_key_at = -math.inf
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
            self.quick_action = QuickAction(view, f"Open {view.title}".strip())

    def _show_card(self, view: View, was_asked_for: bool) -> None:
        # The scrollback can't be changed, so a new revision of a card only changes its buttons.
        if self.has_quick_action(view.owner, view.id) and not was_asked_for:
            self.quick_action = None
        else:
            self.transcript.add_card(view)
        if choices := choices_in(view):
            button = choices[0].button if len(choices) == 1 else None
            label = styles.dotted(button.label if button else "Choose", view.title)
            self.quick_action = QuickAction(view, label)

    def has_quick_action(self, owner: str, view_id: str) -> bool:
        return self.quick_action is not None and _is_named(self.quick_action.view, owner, view_id)

    def clear(self, owner: str, view_id: str) -> None:
        self.slots.clear(owner, view_id)
        if self.has_quick_action(owner, view_id):
            self.quick_action = None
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

    def ring_bell(self) -> None:
        self.screen.write("\a")

    async def run_program(self, command: Sequence[str]) -> int:
        """Let another program have the terminal, and return its exit code."""
        self.paint()
        # Ctrl+C is now the other program's. A handler, unlike SIG_IGN, is not inherited.
        previous = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            with self.screen.released():
                return (await trio.run_process(command, stdin=None, check=False)).returncode
        finally:
            signal.signal(signal.SIGINT, previous)

    async def edit_externally(self, text: str) -> str:
        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "message.md")
            file.write_bytes(text.encode())
            if code := await self.run_program(["sh", "-c", f"{editor} {shlex.quote(str(file))}"]):
                raise UserError(f"{editor} ended with code {code}, so the draft is unchanged.")
            return decoded(file.read_bytes()).replace("\r", "\n").rstrip("\n")

    def refresh(self) -> None:
        self._change.set()
        self._change = trio.Event()

    async def changed(self) -> None:
        await self._change.wait()

    async def keep_painting(self) -> None:
        """Paint after each change, and by the clock only while something on the screen moves."""
        while True:
            # Asked before the paint, so that a hint which ends just then is still wiped.
            change, has_hint = self._change, self._has_hint
            self.paint()
            is_animated = self.activity.is_busy or self.cards or self.slots.will_change or has_hint
            await trio.sleep(FRAME_SECONDS)
            with trio.move_on_after(TICK_SECONDS - FRAME_SECONDS if is_animated else math.inf):
                await change.wait()

    def paint(self) -> None:
        if not self.screen.is_acquired:
            return
        if card := next(iter(self.cards.values()), None):
            card.is_shown |= self._may_show(card.question)
        width, height = self.screen.size
        # One row is spare, so the frame's top never scrolls out of reach.
        frame = self._safe_frame(width, max(height - 1, 1))
        self.screen.paint(frame, self.transcript.take_lines())

    def _may_show(self, question: Question) -> bool:
        if self.panel and not self.panel.is_waiting:
            # Enter is an everyday key there.
            return False
        is_form = question.kind == "question" and question.call_id is None
        if is_form and (self.panel or self.activity.background):
            # The user opened it, and their next keys are its answer.
            return True
        is_quiet = trio.current_time() - self.last_key_at > QUIET_SECONDS
        return is_quiet or bool(self.composer.editor.text)

    def _safe_frame(self, width: int, height: int) -> Frame:
        """Views come from extensions too, and none of those may end the session."""
        try:
            return self._frame(width, height)
        except Exception as error:
            self.panel, self.slots = None, Slots()
            self.transcript.notice(f"A view couldn't be drawn. {describe(error)}", "error")
            return self._frame(width, height)

    def _frame(self, width: int, height: int) -> Frame:
        lines = self.activity.lines(is_asking=bool(self.card))
        activity = [row for text in lines for row in draw(text, width)]
        if self.panel and not self.card:
            return self._with_panel(self.panel, activity, width, height).last(height)
        above = [*self.transcript.unfinished(width), "", *activity]
        if self.card:
            return self._with_card(self.card, width, height).beneath(above).last(height)
        input_area = self._input_area(width, height)
        spare = height - len(input_area.rows) - min(len(above), height // 3)
        extras = self._above_input(width)[-spare:] if spare > 0 else []
        return input_area.beneath(above + extras).last(height)

    def _with_panel(self, panel: Panel, activity: list[str], width: int, height: int) -> Frame:
        if self.cards and not panel.is_waiting:
            activity = draw(line(("A question is waiting. Esc shows it.", styles.WARNING)), width)
        return Frame(["", *activity, *panel.rows(width, height - (2 if activity else 1))])

    def _above_input(self, width: int) -> list[str]:
        rows = self.slots.above(width)
        if self.quick_action:
            rows = rows + draw(line(("  Alt+A ", styles.ACCENT), self.quick_action.label), width)
        return rows

    def _input_area(self, width: int, height: int, max_rows: int = MAX_DRAFT_ROWS) -> Frame:
        editor = self.composer.editor
        draft = editor.frame(width, min(max_rows, max(height // 2, 1)), PLACEHOLDER)
        below = self.composer.menu(width, height // 3) or self._footer(width)
        # With no caret the cursor rests at the frame's top, where no resize can lose it, even
        # one that falls between our look at the width and the terminal's reading of a frame.
        caret = None if self.activity.is_busy and not editor.text else draft.caret
        return Frame([*draft.rows, styles.rule(width), *below], caret).beneath([styles.rule(width)])

    def _with_card(self, card: Card, width: int, height: int) -> Frame:
        input_area = Frame([styles.rule(width), *self._footer(width)[:1]])
        if self.composer.editor.text:
            input_area = self._input_area(width, height, DRAFT_ROWS_AT_CARD)
        asking = card.frame(width, height - len(input_area.rows) - 1, has_keys=self.card_has_keys)
        if self.card_has_keys:
            return Frame([*asking.rows, *input_area.rows], asking.caret)
        return input_area.beneath(asking.rows)

    def _footer(self, width: int) -> list[str]:
        if self._has_hint:
            facts = line((f"  {self._hint}", styles.ACCENT))
        else:
            facts = self.footer.line(self.session, width) if self.session else line()
        return draw(facts, width) + self.slots.below(width)


def _is_named(view: View, owner: str, view_id: str) -> bool:
    return (view.owner, view.id) == (owner, view_id)
