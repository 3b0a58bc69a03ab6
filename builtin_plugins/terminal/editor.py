"""Decodes the terminal's keys, and a text field that takes them."""

import re
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from rich.cells import cell_len

from clio_coder.builtin_plugins.common.text import harmless
from clio_coder.builtin_plugins.terminal.prelude import PROMPT
from clio_coder.builtin_plugins.terminal.screen import Frame
from clio_coder.builtin_plugins.terminal.styles import ACCENT, MUTED, draw, line, wrapped

# Turns what the terminal sends into keys, as xterm's control sequences define them. prompt_toolkit
# has such a parser, but importing it took most of the composer's time to load, and it puts no bound
# on a paste.

ESC, CTRL_C = "\x1b", "\x03"
PASTE_BEGINS, PASTE_ENDS = "\x1b[200~", "\x1b[201~"
MAX_PASTED = 1_000_000
SHIFT, ALT, CTRL = 1, 2 | 8, 4
"""Bits of a key's modifiers. Alt has two, as some terminals call it Meta."""
CONTROLS = {"\r": "enter", "\t": "tab", "\b": "backspace", "\x7f": "backspace", ESC: "escape"}
BY_LETTER = {"A": "up", "B": "down", "C": "right", "D": "left", "H": "home", "F": "end"}
BY_NUMBER = {1: "home", 3: "delete", 4: "end", 5: "pageup", 6: "pagedown", 7: "home", 8: "end"}
DIALECTS = {
    "\x1b\t": "s-tab",  # The Linux console
    "\x1bOc": "c-right",  # rxvt
    "\x1bOd": "c-left",
    "\x1b[5C": "c-right",  # Older terminals on a Mac
    "\x1b[5D": "c-left",
}
NEVER_WITH_ALT = ("escape", "paste", "oversized-paste", "c-c", "c-d", "c-z")
"""On a slow line, these may arrive together with an Esc that was pressed before them."""
_TOKEN = re.compile(
    r"""\x1b\[\[[A-E] | \x1b\t                  # Keys of the Linux console
      | \x1b\[\d\$                              # rxvt's, with Shift
      | \x1b\[[0-?]*[ -/]*[@-~] | \x1bO[@-~]    # Any other special key, or a report
      | \x1b[]P][^\a\x1b]*(?:\a|\x1b\\)         # The late reply to another program's query
      | [^\x80-\x9f]                            # Any character but the C1 controls
    """,
    re.VERBOSE,
)
_UNFINISHED = re.compile(r"\x1b(\[[0-?]{0,32}|O)?\Z")
_SPECIAL = re.compile(r"\x1b[\[O](\d{1,3})?(?:;(\d{1,3}))?(?:;(\d{1,3}))?([A-Z~u])")
CHARACTER, WORD, SPACED_WORD, LINE = r"(?s).?", r"\W*\w*", r"\s*\S*", r".*"
LINE_OR_ITS_END = r".+|\n?"
MAX_UNDONE = 100
NEARBY = 2000
"""How many characters on each side of the caret are enough to fill the field."""
Reach = Callable[[str, str], int]
"""Given the text before and after the caret, how far from it a key goes."""


class Key(NamedTuple):
    name: str
    """A character, `paste`, or a name such as `enter`, `c-a` (Ctrl) or `m-a` (Alt)."""
    text: str = ""
    """What it types."""


class Decoder:
    def __init__(self) -> None:
        self._held = ""
        """The end of what came, if more may belong to it."""
        self._pasted: str | None = None
        """A paste that is under way."""

    def feed(self, data: str) -> list[Key]:
        if data == CTRL_C:
            # The way out of a paste whose end never comes.
            self._held, self._pasted = "", None
        keys: list[Key] = []
        data, self._held = self._held + data, ""
        while data:
            if self._pasted is None:
                typed, begins, data = data.partition(PASTE_BEGINS)
                keys += _keys(typed if begins else self._holding_back(typed))
                self._pasted = "" if begins else None
            else:
                text, ends, data = data.partition(PASTE_ENDS)
                text = self._pasted + (text if ends else self._holding_back(text))
                self._pasted = None if ends else text[: MAX_PASTED + 1]
                keys += [_paste(text)] if ends else []
        return keys

    def flush(self) -> list[Key]:
        """Nothing followed in time, so what was held back is Esc, or a key with Alt."""
        # The start of a paste's mark waits on, or a slow line would send the pasted lines.
        if self._pasted is not None or self._held.startswith(f"{ESC}["):
            return []
        held, self._held = self._held, ""
        return _keys(held)

    def _holding_back(self, data: str) -> str:
        unfinished = _UNFINISHED.search(data)
        self._held = unfinished[0] if unfinished else ""
        return data.removesuffix(self._held)


def _paste(text: str) -> Key:
    if len(text) > MAX_PASTED:
        return Key("oversized-paste")
    return Key("paste", re.sub(r"\r\n?", "\n", text))


def _keys(data: str) -> list[Key]:
    keys: list[Key] = []
    for token in _TOKEN.findall(data):
        key = _character(token) if len(token) == 1 else _special(token)
        if key and keys[-1:] == [Key("escape")] and key.name not in NEVER_WITH_ALT:
            keys[-1] = _with_alt(key)
        elif key:
            keys.append(key)
    return keys


def _character(character: str) -> Key:
    if character in CONTROLS:
        return Key(CONTROLS[character])
    if character < " ":
        return Key(f"c-{chr(ord(character) + 64).lower()}")
    return Key(character, character)


def _special(sequence: str) -> Key | None:
    """Return the key that a sequence stands for. One that we don't know types nothing."""
    if sequence in DIALECTS:
        return Key(DIALECTS[sequence])
    if not (found := _SPECIAL.fullmatch(sequence)):
        return None
    number, modifier, code = (int(part or 1) for part in found.groups()[:3])
    final, modifiers = found[4], modifier - 1
    key: Key | None = None
    if final == "Z":
        key = Key("s-tab")
    elif final == "u" or (final, number) == ("~", 27):
        # A terminal that is set to tell all modifiers uses kitty's form or xterm's.
        key = _modified(chr(number if final == "u" else code), modifiers)
    elif name := BY_NUMBER.get(number) if final == "~" else BY_LETTER.get(final):
        key = Key(f"c-{name}" if modifiers & CTRL else name)
    return _with_alt(key) if key and modifiers & ALT else key


def _modified(character: str, modifiers: int) -> Key:
    if modifiers & SHIFT and character in "\r\t":
        return Key("c-j" if character == "\r" else "s-tab")
    if modifiers & CTRL and character not in CONTROLS:
        return Key(f"c-{character.lower()}")
    return _character(character)


def _with_alt(key: Key) -> Key:
    return Key(f"m-{key.name.lower()}")


def _back(span: str) -> Reach:
    return lambda before, _: -_length(span, before[::-1])


def _ahead(span: str) -> Reach:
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


MOVES: dict[str, Reach] = {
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
        self._earlier: deque[tuple[str, str]] = deque(maxlen=MAX_UNDONE)

    @property
    def text(self) -> str:
        return self.before + self.after

    @text.setter
    def text(self, text: str) -> None:
        self._remember()
        self.before, self.after = text, ""

    def insert(self, text: str, replacing: int = 0) -> None:
        if len(text) > 1 or text.isspace():
            self._remember()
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
            text, caret = self.text, self._reached(MOVES[key.name])
            self.before, self.after = text[:caret], text[caret:]
        elif key.name in DELETES:
            self._remove(DELETES[key.name])
        elif key.name in CUTS:
            self._remember()
            self._cut = self._remove(CUTS[key.name]) or self._cut

    def _remember(self) -> None:
        self._earlier.append((self.before, self.after))

    def _undo(self) -> None:
        """Go back to the last text that was different. A cut may have removed nothing."""
        text = self.text
        while self._earlier and self.text == text:
            self.before, self.after = self._earlier.pop()

    def _reached(self, reach: Reach) -> int:
        return len(self.before) + reach(self.before, self.after)

    def _remove(self, reach: Reach) -> str:
        text, (start, end) = self.text, sorted((len(self.before), self._reached(reach)))
        self.before, self.after = text[:start], text[end:]
        return text[start:end]

    def frame(self, width: int, height: int, placeholder: str = "") -> Frame:
        """Return the rows around the caret. Only lines that could show are laid out."""
        room = max(width - len(PROMPT), 2)
        # In whole steps, so that the rows of one huge line seldom break anew.
        start = max(len(self.before) // NEARBY - 1, 0) * NEARBY
        *above, left = _visible(self.before[start:]).split("\n")
        right, *below = _visible(self.after[:NEARBY]).split("\n")
        rows = [row for text in above[-height:] for row in wrapped(text, room)]
        here = wrapped(left + right, room)
        row, column = _place(here, len(left))
        row += len(rows)
        rows += here + [piece for text in below[:height] for piece in wrapped(text, room)]
        top = max(min(row - height // 2, len(rows) - height), 0)
        first, *rest = rows[top : top + height]
        mark = ("↑ " if top else PROMPT, ACCENT)
        head = line(mark, first if self.text else (placeholder, MUTED))
        shown = [*draw(head, width), *(f"  {text}" for text in rest)]
        return Frame(shown, (row - top, min(len(PROMPT) + column, width - 1)))


def _visible(text: str) -> str:
    return harmless(text).replace("\t", "    ")


def _place(rows: list[str], offset: int) -> tuple[int, int]:
    """Return the row and the cell that follow so many characters."""
    number = 0
    while number < len(rows) - 1 and offset >= len(rows[number]):
        offset -= len(rows[number])
        number += 1
    return number, cell_len(rows[number][:offset])
