"""Where the user writes: the draft, its history and its completions."""

import hashlib
import heapq
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec
from rich.cells import cell_len

from clio_coder.builtin_plugins.common.fs import absolute_path
from clio_coder.builtin_plugins.common.storage import append_line
from clio_coder.builtin_plugins.terminal.keys import Key
from clio_coder.builtin_plugins.terminal.render.nodes import label_width, one_row
from clio_coder.builtin_plugins.terminal.render.styles import CHOSEN, MUTED, POINTER, draw, line
from clio_coder.builtin_plugins.terminal.widgets.editor import Editor
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.views import SlashCommand

READ_BYTES = 1 << 18
MAX_STORED = 16_000
"""A longer message would push all others out of what is read."""
MAX_FILES, MAX_SUGGESTED = 20_000, 50
MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]*)|([^\s"]*))\Z')
MAX_SHOWN, MAX_LABEL = 8, 32


class History:
    """The user's earlier messages in this folder."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._file: Path | None = None
        self._back = 0
        self._draft = ""

    def load(self, session: Session) -> None:
        """Read the newest part of the file, which has one JSON string a line."""
        if self._file:
            return
        name = hashlib.sha256(os.fsencode(session.workspace)).hexdigest()[:16]
        self._file = session.settings.directories.state / "history" / f"{name}.v1.jsonl"
        stored = []
        with suppress(OSError), self._file.open("rb") as file:
            file.seek(max(self._file.stat().st_size - READ_BYTES, 0))
            for record in file:
                with suppress(msgspec.DecodeError, UnicodeError):
                    stored.append(msgspec.json.decode(record, type=str))
        self.lines[:0] = stored

    def add(self, text: str) -> None:
        self._back = 0
        if self.lines[-1:] != [text]:
            self.lines.append(text)

    def store(self, text: str) -> None:
        # A full disk is reported by the journal, and is no reason to hold back the message.
        with suppress(OSError):
            if self._file and len(text) <= MAX_STORED:
                self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
                append_line(self._file, text)

    def is_recalled(self, text: str) -> bool:
        return self._back > 0 and self.lines[-self._back] == text

    def step(self, steps_back: int, text: str) -> str:
        """Return the line so many steps from the one shown. Past the newest is the draft."""
        if not self.is_recalled(text):
            self._back, self._draft = 0, text
        self._back = min(max(self._back + steps_back, 0), len(self.lines))
        return self.lines[-self._back] if self._back else self._draft


class Suggestion(NamedTuple):
    label: str
    detail: str
    text: str
    replaces: int
    """How many characters before the caret give way to `text`."""


def for_command(typed: str, commands: Sequence[SlashCommand]) -> list[Suggestion]:
    wanted = typed[1:].lower()
    found = [command for command in commands if command.name.startswith(wanted)]
    found.sort(key=lambda command: command.name)
    return [
        Suggestion(f"/{c.name} {c.hint}".strip(), c.summary, f"/{c.name} ", len(typed))
        for c in found
    ]


def for_mention(mention: re.Match[str], workspace: Path, files: Sequence[str]) -> list[Suggestion]:
    """Offer what the named folder holds, then unignored files whose path has those letters."""
    wanted = mention[1] or mention[2] or ""
    lowered = wanted.lower()
    anywhere = (name for name in files if lowered in name.lower()) if wanted else ()
    best = heapq.nsmallest(
        MAX_SUGGESTED, anywhere, lambda n: (lowered not in n.rpartition("/")[2].lower(), len(n))
    )
    names = list(dict.fromkeys([*_folder_entries(workspace, wanted), *best]))[:MAX_SUGGESTED]
    return [Suggestion(name, "", _mention(name), len(mention[0])) for name in names]


def _folder_entries(workspace: Path, wanted: str) -> list[str]:
    folder, slash, start = wanted.rpartition("/")
    try:
        with os.scandir(absolute_path(workspace, folder + slash)) as entries:
            return sorted(
                f"{folder}{slash}{entry.name}{'/' if entry.is_dir() else ''}"
                for entry in islice(entries, MAX_FILES)
                if entry.name.startswith(start) and (start or not entry.name.startswith("."))
            )
    except (OSError, ValueError):
        return []


def _mention(name: str) -> str:
    if name.endswith("/"):
        return f'@"{name}' if " " in name else f"@{name}"
    return f'@"{name}" ' if " " in name else f"@{name} "


def list_files(workspace: Path) -> list[str]:
    from clio_coder.builtin_plugins.common.git import unignored_files  # It loads pygit2.

    return list(islice(unignored_files(workspace), MAX_FILES))


class Composer:
    def __init__(self) -> None:
        self.editor = Editor()
        self.history = History()
        self.suggest: Callable[[str], list[Suggestion]] = lambda _: []
        """Given the draft up to the caret."""
        self._cached: tuple[str | None, list[Suggestion]] = (None, [])
        self._chosen = 0

    @property
    def suggestions(self) -> list[Suggestion]:
        before = self.editor.before
        if before != self._cached[0]:
            is_recalled = self.history.is_recalled(self.editor.text)
            self._cached, self._chosen = (before, [] if is_recalled else self.suggest(before)), 0
        return self._cached[1]

    def suggest_again(self) -> None:
        self._cached = (None, [])

    def hide_suggestions(self) -> None:
        self._cached = (self.editor.before, [])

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
        found, height = self.suggestions, min(height, MAX_SHOWN)
        top = max(min(self._chosen - height // 2, len(found) - height), 0)
        column = label_width(((len(POINTER) + cell_len(s.label), s.detail) for s in found), width)
        rows = []
        for number, one in enumerate(found[top : top + height], top):
            is_chosen = number == self._chosen
            label = line((POINTER + one.label, CHOSEN) if is_chosen else f"  {one.label}")
            rows += draw(one_row(label, line((one.detail, MUTED)), min(column, MAX_LABEL)), width)
        return rows
