"""Stored files: versioned records and append-only journals."""

import contextlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.schemas.errors import NewerFormat
from clio_coder.schemas.reader import load_bytes, read_bytes, read_file

Line = TypeVar("Line")
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
Stored = TypeVar("Stored")
VERSION = 1


class Appender:
    """A journal that is open for writing. Each record costs one system call."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._handle = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        size = os.fstat(self._handle).st_size
        self._is_mid_line = size > 0 and os.pread(self._handle, 1, size - 1) != b"\n"

    def append(self, value: object, *, sync: bool = False) -> None:
        """Append one record, or none of it. With `sync` it survives a power cut, too."""
        line, written = b"\n" * self._is_mid_line + msgspec.json.encode(value) + b"\n", 0
        try:
            while written < len(line):
                written += os.write(self._handle, line[written:])
            if sync:
                os.fsync(self._handle)
        except OSError as error:
            if written:
                self._take_back(written)
            error.filename = str(self._path)
            raise
        self._is_mid_line = False

    def _take_back(self, count: int) -> None:
        try:
            os.ftruncate(self._handle, os.lseek(self._handle, 0, os.SEEK_CUR) - count)
        except OSError:
            self._is_mid_line = True

    def close(self) -> None:
        os.close(self._handle)


def append_line(path: Path, value: object, *, sync: bool = False) -> None:
    with contextlib.closing(Appender(path)) as appender:
        appender.append(value, sync=sync)


def read_lines(path: Path, decoder: msgspec.json.Decoder[Line]) -> tuple[list[Line], list[int]]:
    """Return every good record, and the numbers of the lines that hold damage.

    A last line that a kill cut short is no damage: nobody had been told that it was written.
    """
    records, damaged = [], []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            # A crash can leave a run of NULs with a whole record on either side.
            pieces = line.removesuffix(torn_end(line)).split(b"\0")
            is_damaged = len(pieces) > 1
            for piece in filter(bytes.strip, pieces):
                try:
                    records.append(decoder.decode(piece))
                except UNREADABLE:
                    is_damaged = True
            if is_damaged:
                damaged.append(number)
    return records, damaged


def torn_end(data: bytes) -> bytes:
    """Return the unfinished record that the data ends in, if it does."""
    if data.endswith(b"\n"):
        return b""
    end = data[max(data.rfind(b"\n"), data.rfind(b"\0")) + 1 :]
    try:
        msgspec.json.decode(end)
    except UNREADABLE:
        return end
    return b""


def drop_torn_end(path: Path) -> bool:
    """Cut off an unfinished last record, and say whether there was one.

    A file's only writer does this before it appends, as further up the line would count as damage.
    """
    with path.open("r+b") as file:
        size = os.fstat(file.fileno()).st_size
        if size == 0 or os.pread(file.fileno(), 1, size - 1) == b"\n":
            return False
        end = torn_end(file.read())
        file.truncate(size - len(end))
        return bool(end)


def read_stored(path: Path, kind: type[Stored], version: int, data: bytes | None = None) -> Stored:
    """Parse the file, or `data` that was read from it. A missing one gives the defaults."""
    try:
        document = read_bytes(load_bytes(path) if data is None else data, path)
    except FileNotFoundError:
        return kind()
    found = document.at("version").value
    if isinstance(found, int) and found > version:
        raise NewerFormat(path)
    return document.convert(kind)


@contextmanager
def edit_package_state(
    path: Path, name: str, *, disabled: bool = False
) -> Iterator[dict[str, Any]]:
    """Yield the packages' records to change, then save them. The caller holds the file's lock."""
    # As plain values, so that keys which we don't know are kept.
    state: dict[str, Any] = {"version": VERSION, "disabled": [], "installed": {}}
    if path.exists():
        state |= read_file(path).value
    yield state["installed"]
    others = [other for other in state["disabled"] if other != name]
    state["disabled"] = [*others, name] if disabled else others
    write_atomically(path, msgspec.json.format(msgspec.json.encode(state)) + b"\n")
