"""What the user sent before in this folder."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from clio_coder.schemas.sessions import Session

READ_BYTES = 1 << 18
MOST_STORED = 16_000
"""A longer message would push all others out of what is read."""


class History:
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
            if self._file and len(text) <= MOST_STORED:
                self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
                with self._file.open("ab") as file:
                    file.write(msgspec.json.encode(text) + b"\n")

    def is_recalled(self, text: str) -> bool:
        return self._back > 0 and self.lines[-self._back] == text

    def step(self, steps_back: int, text: str) -> str:
        """Return the line so many steps from the one shown. Past the newest is the draft."""
        if not self.is_recalled(text):
            self._back, self._draft = 0, text
        self._back = min(max(self._back + steps_back, 0), len(self.lines))
        return self.lines[-self._back] if self._back else self._draft
