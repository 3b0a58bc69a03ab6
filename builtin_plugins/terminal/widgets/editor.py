"""A text field with the usual editing keys and undo."""

import re
from collections import deque
from collections.abc import Callable

from rich.cells import cell_len

from clio_coder.builtin_plugins.common.text import escape_controls
from clio_coder.builtin_plugins.terminal.keys import Key
from clio_coder.builtin_plugins.terminal.render.styles import ACCENT, MUTED, draw, line, wrapped
from clio_coder.builtin_plugins.terminal.screen import PROMPT, Frame

CHARACTER, WORD, SPACED_WORD, LINE = r"(?s).?", r"\W*\w*", r"\s*\S*", r".*"
LINE_OR_ITS_END = r".+|\n?"
MAX_UNDO_STEPS = 100
CONTEXT_CHARACTERS = 2000
"""How many characters on each side of the caret are enough to fill the field."""
Motion = Callable[[str, str], int]
"""Given the text before and after the caret, how far from it a key goes."""


def _back(span: str) -> Motion:
    return lambda before, _: -_length(span, before[::-1])


def _ahead(span: str) -> Motion:
    return lambda _, after: _length(span, after)


def _length(span: str, text: str) -> int:
    return next(re.finditer(span, text)).end()


def _up(before: str, _: str) -> int:
    *above, column = map(len, before.rsplit("\n", 2)[-2:])
    return -1 - max(above[0], column) if above else 0


def _down(before: str, after: str) -> int:
    column = len(before.rpartition("\n")[2])
    rest, *below = map(len, after.split("\n", 2))
    return rest + 1 + min(below[0], column) if below else 0


MOVES: dict[str, Motion] = {
    **dict.fromkeys(("left", "c-b"), _back(CHARACTER)),
    **dict.fromkeys(("right", "c-f"), _ahead(CHARACTER)),
    **dict.fromkeys(("home", "c-a"), _back(LINE)),
    **dict.fromkeys(("end", "c-e"), _ahead(LINE)),
    **dict.fromkeys(("m-b", "c-left", "m-left"), _back(WORD)),
    **dict.fromkeys(("m-f", "c-right", "m-right"), _ahead(WORD)),
    "up": _up,
    "down": _down,
}
DELETES = {"backspace": _back(CHARACTER), "delete": _ahead(CHARACTER), "c-d": _ahead(CHARACTER)}
CUTS = {
    "c-u": _back(LINE_OR_ITS_END),
    "c-k": _ahead(LINE_OR_ITS_END),
    "c-w": _back(SPACED_WORD),
    "m-backspace": _back(WORD),
    "m-d": _ahead(WORD),
}


class Editor:
    def __init__(self, text: str = "") -> None:
        self.before, self.after = text, ""
        """The text on each side of the caret."""
        self._cut = ""
        self._undo_stack: deque[tuple[str, str]] = deque(maxlen=MAX_UNDO_STEPS)

    @property
    def text(self) -> str:
        return self.before + self.after

    @text.setter
    def text(self, text: str) -> None:
        self._save_for_undo()
        self.before, self.after = text, ""

    def insert(self, text: str, replacing: int = 0) -> None:
        if len(text) > 1 or text.isspace():
            self._save_for_undo()
        self.before = self.before[: len(self.before) - replacing] + text

    def press(self, key: Key) -> None:
        if key.text:
            self.insert(key.text)
        elif key.name in ("c-j", "m-enter"):
            self.insert("\n")
        elif key.name == "c-y":
            self.insert(self._cut)
        elif key.name == "c-_":
            self._undo()
        elif key.name in MOVES:
            text, caret = self.text, self._caret_after(MOVES[key.name])
            self.before, self.after = text[:caret], text[caret:]
        elif key.name in DELETES:
            self._remove(DELETES[key.name])
        elif key.name in CUTS:
            self._save_for_undo()
            self._cut = self._remove(CUTS[key.name]) or self._cut

    def _save_for_undo(self) -> None:
        self._undo_stack.append((self.before, self.after))

    def _undo(self) -> None:
        """Go back to the last text that was different. A cut may have removed nothing."""
        text = self.text
        while self._undo_stack and self.text == text:
            self.before, self.after = self._undo_stack.pop()

    def _caret_after(self, motion: Motion) -> int:
        return len(self.before) + motion(self.before, self.after)

    def _remove(self, motion: Motion) -> str:
        text, (start, end) = self.text, sorted((len(self.before), self._caret_after(motion)))
        self.before, self.after = text[:start], text[end:]
        return text[start:end]

    def frame(self, width: int, height: int, placeholder: str = "") -> Frame:
        """Return the rows around the caret. Only lines that could show are laid out."""
        room = max(width - len(PROMPT), 2)
        # In whole steps, so that the rows of one huge line seldom break anew.
        start = max(len(self.before) // CONTEXT_CHARACTERS - 1, 0) * CONTEXT_CHARACTERS
        *above, left = _visible(self.before[start:]).split("\n")
        right, *below = _visible(self.after[:CONTEXT_CHARACTERS]).split("\n")
        rows = [row for text in above[-height:] for row in wrapped(text, room)]
        here = wrapped(left + right, room)
        row, column = _caret_position(here, len(left))
        row += len(rows)
        rows += here + [piece for text in below[:height] for piece in wrapped(text, room)]
        top = max(min(row - height // 2, len(rows) - height), 0)
        first, *rest = rows[top : top + height]
        mark = ("↑ " if top else PROMPT, ACCENT)
        head = line(mark, first if self.text else (placeholder, MUTED))
        shown = [*draw(head, width), *(f"  {text}" for text in rest)]
        return Frame(shown, (row - top, min(len(PROMPT) + column, width - 1)))


def _visible(text: str) -> str:
    return escape_controls(text).replace("\t", "    ")


def _caret_position(rows: list[str], offset: int) -> tuple[int, int]:
    """Return the row and the cell that follow so many characters."""
    number = 0
    while number < len(rows) - 1 and offset >= len(rows[number]):
        offset -= len(rows[number])
        number += 1
    return number, cell_len(rows[number][:offset])
