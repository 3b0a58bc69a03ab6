"""Decodes what the terminal sends into keys, as xterm's control sequences define them.

Unlike prompt_toolkit's parser, this one bounds a paste and adds nothing to the start-up time.
"""

import re
from typing import NamedTuple

ESC, CTRL_C = "\x1b", "\x03"
PASTE_BEGINS, PASTE_ENDS = "\x1b[200~", "\x1b[201~"
MAX_PASTED = 1_000_000
SHIFT, ALT, CTRL = 1, 2 | 8, 4
"""Bits of a key's modifiers. Alt has two, as some terminals call it Meta."""
CONTROLS = {"\r": "enter", "\t": "tab", "\b": "backspace", "\x7f": "backspace", ESC: "escape"}
BY_LETTER = {"A": "up", "B": "down", "C": "right", "D": "left", "H": "home", "F": "end"}
BY_NUMBER = {1: "home", 3: "delete", 4: "end", 5: "pageup", 6: "pagedown", 7: "home", 8: "end"}
NONSTANDARD = {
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


class Key(NamedTuple):
    name: str
    """A character, `paste`, or a name such as `enter`, `c-a` (Ctrl) or `m-a` (Alt)."""
    text: str = ""
    """What it types."""


class KeyDecoder:
    def __init__(self) -> None:
        self._pending = ""
        """The end of what came, if more may belong to it."""
        self._pasted: str | None = None
        """A paste that is under way."""

    def feed(self, data: str) -> list[Key]:
        if data == CTRL_C:
            # The way out of a paste whose end never comes.
            self._pending, self._pasted = "", None
        keys: list[Key] = []
        data, self._pending = self._pending + data, ""
        while data:
            if self._pasted is None:
                typed, begins, data = data.partition(PASTE_BEGINS)
                keys += _keys(typed if begins else self._without_unfinished(typed))
                self._pasted = "" if begins else None
            else:
                text, ends, data = data.partition(PASTE_ENDS)
                text = self._pasted + (text if ends else self._without_unfinished(text))
                self._pasted = None if ends else text[: MAX_PASTED + 1]
                keys += [_paste(text)] if ends else []
        return keys

    def flush(self) -> list[Key]:
        """Nothing followed in time, so what was held back is Esc, or a key with Alt."""
        # The start of a paste's mark waits on, or a slow line would send the pasted lines.
        if self._pasted is not None or self._pending.startswith(f"{ESC}["):
            return []
        pending, self._pending = self._pending, ""
        return _keys(pending)

    def _without_unfinished(self, data: str) -> str:
        unfinished = _UNFINISHED.search(data)
        self._pending = unfinished[0] if unfinished else ""
        return data.removesuffix(self._pending)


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
    if sequence in NONSTANDARD:
        return Key(NONSTANDARD[sequence])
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
