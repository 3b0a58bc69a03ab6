"""A session's undo log, and the kinds of line in it.

The log says what each path held before the agent changed it, and how it was left. It is JSON lines,
only ever appended to. Paths are absolute bytes.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from clio_coder.builtin_plugins.rewind.records import Stamp
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import NewerFormat

VERSION = 1
LOG = "log.jsonl"
_encode = msgspec.json.Encoder().encode_lines


class LogLine(Data, omit_defaults=True, tag_field="type", gc=False):
    pass


class LogHeader(LogLine, tag="header"):
    version: int


class Before(LogLine, tag="before"):
    """What a path held before the agent changed it.

    A file with no `copy` was only moved, linked, touched or appended to. Its bytes are the start of
    the next copy with its inode, or else of the file that has that inode now.
    """

    path: bytes
    stamp: Stamp | None = None
    device: int = 0
    copy: str = ""
    link_target: bytes = b""
    is_shared: bool = False
    """The file had other names too."""
    is_routine: bool = False
    """Git itself removed it, from its own folder."""
    is_mid_step: bool = False
    """The agent had changed it since its last `After`."""
    is_found_late: bool = False
    """A comparison found the change, which happened at some time since `ScanBegun`."""


class After(LogLine, tag="after"):
    """How the agent left a path."""

    path: bytes
    stamp: Stamp | None = None
    digest: bytes = b""
    """Of a small file's bytes, by which it is known after it has been put back or checked out."""


class Superseded(LogLine, tag="superseded"):
    """Git has since replaced this file of its own, to which the agent had done no harm."""

    path: bytes


class Mark(LogLine, tag="mark"):
    """A snapshot was taken."""

    number: int


class Settled(LogLine, tag="settled"):
    """When the agent's work so far had ended."""

    time_ns: int


class ScanBegun(LogLine, tag="scan_begun"):
    """Work began that nothing intercepts, so its changes are found by comparing with a listing."""

    listing: bytes


class ScanEnded(LogLine, tag="scan_ended"):
    pass


AnyLine = LogHeader | Before | After | Superseded | Mark | Settled | ScanBegun | ScanEnded
_decode = msgspec.json.Decoder(AnyLine).decode


class UndoLog:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path = os.fspath(folder / LOG)
        self._is_begun = False

    def append(self, *lines: AnyLine) -> None:
        data = _encode(lines)
        if not (self._is_begun and os.path.exists(self._path)):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            # The line break ends a line that a kill or a full disk cut short.
            data = b"\n%b\n%b" % (msgspec.json.encode(LogHeader(VERSION)), data)
        self._is_begun = False
        file = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            while data:
                data = data[os.write(file, data) :]
        finally:
            os.close(file)
        self._is_begun = True

    def read(self) -> Iterator[AnyLine]:
        with (
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
            open(self._path, "rb") as file,
        ):
            for text in file:
                with contextlib.suppress(msgspec.DecodeError):
                    line = _decode(text)
                    if isinstance(line, LogHeader) and line.version > VERSION:
                        raise NewerFormat(self._path)
                    yield line
