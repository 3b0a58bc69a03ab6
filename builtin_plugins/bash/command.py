"""Runs one shell command, showing its output live and keeping it in bounded memory."""

import codecs
import contextlib
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

import trio

from clio_coder.builtin_plugins.bash.contract import Bash
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import (
    ExplainCommandEffects,
    FindUnpushedSecrets,
    Process,
    Spawn,
    confinement_of,
)
from clio_coder.schemas.tools import LIVE_OUTPUT_CHARACTERS, Segment, ToolOutput

SHOWN_BYTES = 16 << 10
SAVED_BYTES = 64 << 20
SPARE_BYTES = 16 << 20
"""Left free on the disk, so that saved output never takes the room that the journal needs."""
_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
LIVE_BYTES = 4 * LIVE_OUTPUT_CHARACTERS
LIVE_SECONDS = 0.05
UNATTENDED = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    "GIT_TERMINAL_PROMPT": "0",
    "TERM": "dumb",
}
LONGEST_COMMAND = 120_000
"""Linux takes no single argument over 128 KiB."""


def readable(data: bytes) -> str:
    """Return about what a terminal would be left showing."""
    text = _CONTROL.sub("\ufffd", _ESCAPE.sub("", data.decode(errors="replace")))
    if "\r" not in text:
        return text
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


class Capture:
    """Keeps the start and end of the output, and saves it to a file once it is too long."""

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


class LiveOutput:
    """Publishes the newest output at a pace that a front end can draw."""

    def __init__(self, bus: Bus, request: Bash) -> None:
        self._bus, self._call = bus, request.call
        self._unsent = b""
        self._is_due = False

    def add(self, chunk: bytes) -> None:
        self._unsent = (self._unsent + chunk[-LIVE_BYTES:])[-LIVE_BYTES:]
        if not self._is_due:
            self._is_due = True
            self._bus.spawn(self._send_soon)

    def send(self) -> None:
        # A character that is cut in two waits for its other bytes.
        whole = codecs.utf_8_decode(self._unsent, "replace", False)[1]
        data, self._unsent = self._unsent[:whole], self._unsent[whole:]
        if data:
            text = readable(data)[-LIVE_OUTPUT_CHARACTERS:]
            self._bus.publish(ToolOutput(self._call.session.id, self._call.id, text))

    async def _send_soon(self) -> None:
        await trio.sleep(LIVE_SECONDS)
        self._is_due = False
        self.send()


def segments_of(request: Bash) -> tuple[Segment, ...]:
    whole = Segment(request.command, ";", request.folder, request.call.unsandboxed)
    return request.call.segments or (whole,)


async def start(bus: Bus, request: Bash, segment: Segment) -> Process:
    if len(request.command.encode(errors="replace")) > LONGEST_COMMAND:
        raise UserError(
            f"Nothing ran: a command may have {LONGEST_COMMAND:,} bytes. Write it to a script."
        )
    if not os.path.isdir(folder := segment.cwd):
        raise UserError(f"Nothing ran: {folder} is not a folder.")
    for push in segment.pushes:
        check = FindUnpushedSecrets(
            confinement_of(request.call.session), push.folder, push.arguments
        )
        if files := await bus.request(check):
            raise UserError(
                "Nothing was pushed: its new commits add a secret, in "
                f"{one_line(', '.join(files), 400)}. "
                "Take it out of those commits. If it is no secret, the user can push by themselves."
            )
    spawn = Spawn(
        confinement_of(request.call.session),
        ("bash", "-c", segment.command),
        folder,
        UNATTENDED,
        unsandboxed=segment.unsandboxed,
        redacted=True,
    )
    return await bus.request(spawn)


async def follow(
    process: Process, on_output: Callable[[bytes], None], limit: trio.CancelScope
) -> tuple[int | None, int]:
    """Pass on all output. Return the exit code, None past the limit, and how many were stopped."""

    async def pump() -> None:
        # What a program prints while it is being stopped belongs to its result.
        with trio.CancelScope(shield=True):
            while chunk := await process.receive():
                on_output(chunk)

    exit_code = None
    async with trio.open_nursery() as nursery:
        nursery.start_soon(pump)
        try:
            with limit:
                exit_code = await process.wait()
        finally:
            stopped = await process.stop()
    return exit_code, stopped


async def review(bus: Bus, request: Bash, process: Process, code: int | None, text: str) -> str:
    if not process.contained:
        return ""
    return await bus.request(
        ExplainCommandEffects(confinement_of(request.call.session), code, text)
    )


async def run_in_foreground(
    bus: Bus, request: Bash, log: Callable[[bytes], None] | None = None
) -> ToolResult:
    capture, live = Capture(request.output_folder), LiveOutput(bus, request)

    def on_output(chunk: bytes) -> None:
        capture.add(chunk)
        (log or live.add)(chunk)

    seconds = request.timeout_ms / 1000 or float("inf")
    deadline, to_review = trio.current_time() + seconds, None
    exit_code: int | None = 0
    stopped = 0
    try:
        for segment in segments_of(request):
            if exit_code is None or segment.operator == ("&&" if exit_code else "||"):
                continue
            try:
                process = await start(bus, request, segment)
            except UserError as error:
                if to_review is None:
                    raise
                exit_code = 1
                on_output(f"{error}\n".encode())
                break
            exit_code, left = await follow(process, on_output, trio.move_on_at(deadline))
            stopped += left
            if process.contained or to_review is None:
                to_review = process
    finally:
        live.send()
        request.call.keep_partial(text := capture.text())
    notes = []
    if exit_code is None:
        notes.append(f"Stopped after {seconds:g} s. Raise timeout_ms, or use background: true.")
    elif exit_code:
        notes.append(f"Exit code {exit_code}.")
    if exit_code is not None and stopped:
        count = "1 process" if stopped == 1 else f"{stopped} processes"
        notes.append(f"Stopped {count} left running. To keep one, use background: true.")
    if to_review:
        notes.append(await review(bus, request, to_review, exit_code, text))
    shown = "\n".join(filter(None, [text.rstrip("\n"), *(f"[{note}]" for note in notes if note)]))
    details = {"exit_code": exit_code, "lines": capture.lines}
    if exit_code != 0 and to_review and to_review.contained and not request.call.unsandboxed:
        details["contained"] = True
    return ToolResult(shown or "(no output)", is_error=exit_code != 0, details=details)
