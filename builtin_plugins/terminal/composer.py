"""Where the user writes: the draft, its history and its completions."""

from collections.abc import Callable

from rich.cells import cell_len

from clio_coder.builtin_plugins.terminal.editor import Editor
from clio_coder.builtin_plugins.terminal.history import History
from clio_coder.builtin_plugins.terminal.ink import CHOSEN, MUTED, POINTER, draw, line
from clio_coder.builtin_plugins.terminal.keys import Key
from clio_coder.builtin_plugins.terminal.listing import label_room, one_row
from clio_coder.builtin_plugins.terminal.suggestions import Suggestion

MOST_SHOWN, MOST_LABEL = 8, 32


class Composer:
    def __init__(self) -> None:
        self.editor = Editor()
        self.history = History()
        self.suggest: Callable[[str], list[Suggestion]] = lambda _: []
        """Given the draft up to the caret."""
        self._found: tuple[str | None, list[Suggestion]] = (None, [])
        self._chosen = 0

    @property
    def suggestions(self) -> list[Suggestion]:
        before = self.editor.before
        if before != self._found[0]:
            is_recalled = self.history.is_recalled(self.editor.text)
            self._found, self._chosen = (before, [] if is_recalled else self.suggest(before)), 0
        return self._found[1]

    def suggest_again(self) -> None:
        self._found = (None, [])

    def hide_suggestions(self) -> None:
        self._found = (self.editor.before, [])

    def take(self) -> str:
        text, self.editor.text = self.editor.text.strip(), ""
        if text:
            self.history.add(text)
        return text

    def press(self, key: Key) -> bool:
        """Return whether the key sends the draft."""
        if key.name == "enter":
            return self._enter()
        if key.name == "tab" and self.suggestions:
            self._accept()
        elif key.name in ("up", "down", "c-p", "c-n"):
            self._step(-1 if key.name in ("up", "c-p") else 1)
        else:
            self.editor.press(key)
        return False

    def _enter(self) -> bool:
        before = self.editor.before
        if before.endswith("\\"):
            self.editor.insert("\n", replacing=1)
            return False
        if not self.suggestions:
            return True
        chosen = self.suggestions[self._chosen]
        if before.endswith(chosen.text.rstrip()):
            return True
        self._accept()
        return chosen.text.startswith("/")

    def _accept(self) -> None:
        chosen = self.suggestions[self._chosen]
        self.editor.insert(chosen.text, chosen.replaces)

    def _step(self, step: int) -> None:
        is_at_edge = "\n" not in (self.editor.before if step < 0 else self.editor.after)
        if self.suggestions:
            self._chosen = (self._chosen + step) % len(self.suggestions)
        elif is_at_edge or self.history.is_recalled(self.editor.text):
            self.editor.text = self.history.step(-step, self.editor.text)
        else:
            self.editor.press(Key("up" if step < 0 else "down"))

    def menu(self, width: int, height: int) -> list[str]:
        found, height = self.suggestions, min(height, MOST_SHOWN)
        top = max(min(self._chosen - height // 2, len(found) - height), 0)
        column = label_room(((len(POINTER) + cell_len(s.label), s.detail) for s in found), width)
        rows = []
        for number, one in enumerate(found[top : top + height], top):
            is_chosen = number == self._chosen
            label = line((POINTER + one.label, CHOSEN) if is_chosen else f"  {one.label}")
            rows += draw(one_row(label, line((one.detail, MUTED)), min(column, MOST_LABEL)), width)
        return rows
