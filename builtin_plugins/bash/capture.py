"""Holds a command's output in bounded memory, and what doesn't fit in a bounded file."""

import contextlib
import os
import re
import shutil
from pathlib import Path

SHOWN_BYTES = 16 << 10
SAVED_BYTES = 64 << 20
SPARE_BYTES = 16 << 20
"""Left free on the disk, so that saved output never takes the room that the journal needs."""
_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


def readable(data: bytes) -> str:
    """Return about what a terminal would be left showing."""
    text = _CONTROL.sub("\ufffd", _ESCAPE.sub("", data.decode(errors="replace")))
    if "\r" not in text:
        return text
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


class Capture:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._size = self._newlines = 0
        self._head = self._tail = b""
        self._file: OutputFile | None = None

    @property
    def lines(self) -> int:
        last = self._tail or self._head
        is_mid_line = bool(last) and not last.endswith(b"\n")
        return self._newlines + is_mid_line

    def add(self, chunk: bytes) -> None:
        self._size += len(chunk)
        self._newlines += chunk.count(b"\n")
        if self._file:
            self._file.add(chunk)
        elif self._size > SHOWN_BYTES:
            self._file = OutputFile(self._folder)
            self._file.add(self._head + self._tail + chunk)
        half = SHOWN_BYTES // 2
        room = half - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:][-half:])[-half:]

    def text(self) -> str:
        if self._file is None:
            return readable(self._head + self._tail)
        cut = f"{self._size - SHOWN_BYTES:,} of {self._size:,} bytes cut"
        note = f"[… {cut}. {self._file.note(self._size)} …]"
        return f"{readable(self._head)}\n{note}\n{readable(self._tail)}"


class OutputFile:
    """As much of the output, from its start, as the cap and the disk have room for."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"bash-{os.urandom(4).hex()}.log"
        self._saved = self._room = 0
        self._failure = "the disk is nearly full"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._room = min(SAVED_BYTES, shutil.disk_usage(folder).free - SPARE_BYTES)
        except OSError as error:
            self._give_up(error)

    def add(self, data: bytes) -> None:
        if self._saved >= self._room:
            return
        try:
            with self._path.open("ab") as file:
                self._saved += file.write(data[: self._room - self._saved])
        except OSError as error:
            self._give_up(error)

    def note(self, size: int) -> str:
        if not self._saved:
            return f"It could not be saved: {self._failure}."
        part = "All of it is" if self._saved == size else f"{self._saved:,} bytes are"
        return f"{part} in {self._path}"

    def _give_up(self, error: OSError) -> None:
        """A quota doesn't show in the free space, so the room is given back once it is reached."""
        self._saved = self._room = 0
        self._failure = error.strerror or str(error)
        with contextlib.suppress(OSError):
            self._path.unlink()
