"""Append-only files of JSON lines that stay readable after a kill or a full disk."""

import contextlib
import os
from pathlib import Path
from typing import TypeVar

import msgspec

Line = TypeVar("Line")
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def append_line(path: Path, value: object, *, sync: bool = False) -> None:
    """Append one record, or none of it. `sync` makes it survive a power cut as well as a kill."""
    line = msgspec.json.encode(value) + b"\n"
    handle = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
    size = os.fstat(handle).st_size
    try:
        if size and os.pread(handle, 1, size - 1) != b"\n":
            line = b"\n" + line
        while line:
            line = line[os.write(handle, line) :]
        if sync:
            os.fsync(handle)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.ftruncate(handle, size)
        error.filename = str(path)
        raise
    finally:
        os.close(handle)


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


def drop_torn_end(path: Path) -> None:
    """For a file's only writer, before it appends: a torn line further up would count as damage."""
    data = path.read_bytes()
    if end := torn_end(data):
        os.truncate(path, len(data) - len(end))
