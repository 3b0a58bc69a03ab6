"""A program that runs in a sandbox: its streams, its end, and the disks that it could fill."""

import contextlib
import os
import signal
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path

import trio

from clio_coder.builtin_plugins.sandbox import supervisor
from clio_coder.builtin_plugins.sandbox.process import SandboxProcess
from clio_coder.builtin_plugins.sandbox.secrets.redaction import StreamScrubber
from clio_coder.schemas.sandbox import Completed, RunToEnd, Spawn

CHUNK = 1 << 16
LARGEST_PIPE = 1 << 20
STOP_SECONDS = 4
FASTEST_WRITING = 4 << 30
"""Bytes a second. The nearer the disk is to full, the sooner we look again."""
SHORTEST_PAUSE, LONGEST_PAUSE = 0.005, 1.0
SHARE_KEPT = 0.1
"""A small disk keeps this much free, in place of the reserve."""
NOISE_BYTES = 1 << 20


class DiskGuard:
    """Notices that a disk is about to fill, while there is still room to save and rewind."""

    def __init__(self, folders: Iterable[Path], reserve: int) -> None:
        self._folders, self._reserve = folders, reserve
        self._most_free: dict[Path, int] = {}
        self.pause = SHORTEST_PAUSE

    def filling(self) -> Path | None:
        """Return a folder whose disk is below its reserve, and fuller than it has been."""
        self.pause = LONGEST_PAUSE
        for folder in self._folders:
            with contextlib.suppress(OSError):
                disk = os.statvfs(folder)
                free = disk.f_bavail * disk.f_frsize
                spare = free - min(self._reserve, disk.f_blocks * disk.f_frsize * SHARE_KEPT)
                most = self._most_free[folder] = max(free, self._most_free.get(folder, 0))
                if spare < 0 and free < most - NOISE_BYTES:
                    return folder
                self.pause = max(min(self.pause, spare / FASTEST_WRITING), SHORTEST_PAUSE)
        return None


class Output:
    """Our end of a pipe. What it held when it was closed can still be received."""

    def __init__(self, secrets: Sequence[str]) -> None:
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        self._scrubber = StreamScrubber(secrets) if secrets else None
        self._rest: bytes | None = None

    async def receive(self) -> bytes:
        while True:
            chunk = await self._read()
            if self._scrubber is None:
                return chunk
            if (safe := self._scrubber.feed(chunk)) or not chunk:
                return safe

    async def _read(self) -> bytes:
        while self._rest is None:
            with contextlib.suppress(BlockingIOError, trio.ClosedResourceError):
                await trio.lowlevel.wait_readable(self._reader)
                if self._rest is None:
                    return os.read(self._reader, CHUNK)
        rest, self._rest = self._rest, b""
        return rest

    def close(self) -> None:
        self._rest = b""
        with contextlib.suppress(BlockingIOError):
            while len(self._rest) < LARGEST_PIPE and (chunk := os.read(self._reader, CHUNK)):
                self._rest += chunk
        trio.lowlevel.notify_closing(self._reader)
        os.close(self._reader)


class Streams:
    """A program's standard input, output and error."""

    def __init__(self, request: Spawn, secrets: Sequence[str]) -> None:
        self.input: trio.lowlevel.FdStream | None = None
        if request.with_input:
            reader, writer = os.pipe()
            self.input = trio.lowlevel.FdStream(writer)
        else:
            reader = os.open(os.devnull, os.O_RDONLY)
        self.output = Output(secrets)
        self.errors = Output(secrets) if request.errors_apart else None
        self.theirs = (reader, self.output.writer, (self.errors or self.output).writer)

    def close_theirs(self) -> None:
        for descriptor in set(self.theirs):
            os.close(descriptor)

    def close(self) -> None:
        for stream in (self.input, self.output, self.errors):
            if stream:
                stream.close()


class RunningProgram:
    """The `Process` that `Spawn` returns."""

    def __init__(
        self,
        sandbox: SandboxProcess,
        streams: Streams,
        began: float,
        on_stopped: Callable[[bool], Awaitable[None]],
        disks: DiskGuard,
        on_full_disk: Callable[[Path], None],
    ) -> None:
        """`on_stopped` is told whether the sandbox can be used again."""
        self.contained = sandbox.layout is not None
        self.began = began
        """From before the program was asked for: on a busy machine we learn late that it runs."""
        self._sandbox, self._streams, self._on_stopped = sandbox, streams, on_stopped
        self._disks, self._on_full_disk = disks, on_full_disk
        self._receiving, self._stopping = trio.Lock(), trio.Lock()
        self._exit_code: int | None = None
        self._stopped_count: int | None = None
        """How many processes the supervisor had to stop, known once none is left."""
        self._is_reusable = self._is_stopped = False

    async def send(self, data: bytes) -> None:
        if self._streams.input is None:
            raise trio.ClosedResourceError("The program was started with no input.")
        await self._streams.input.send_all(data)

    async def close_input(self) -> None:
        if self._streams.input:
            self._streams.input.close()

    async def receive(self) -> bytes:
        return await self._streams.output.receive()

    async def receive_errors(self) -> bytes:
        return await self._streams.errors.receive() if self._streams.errors else b""

    async def wait(self) -> int:
        async with self._receiving:
            while self._exit_code is None:
                with trio.move_on_after(self._disks.pause) as pause:
                    await self._receive_reply()
                if pause.cancelled_caught and (folder := self._disks.filling()):
                    self._on_full_disk(folder)
                    await self._sandbox.ask_to_stop()
                    while self._stopped_count is None:
                        await self._receive_reply()
            return self._exit_code

    async def stop(self) -> int:
        with trio.CancelScope(shield=True):
            async with self._stopping:
                if not self._is_stopped:
                    self._is_stopped = True
                    if self._stopped_count is None:
                        await self._end_all()
                    self._streams.close()
                    await self._on_stopped(self._is_reusable)
        return self._stopped_count or 0

    async def _end_all(self) -> None:
        await self._sandbox.ask_to_stop()
        with trio.move_on_after(STOP_SECONDS):
            async with self._receiving:
                while self._stopped_count is None:
                    await self._receive_reply()

    async def _receive_reply(self) -> None:
        kind, number, self._is_reusable = await self._sandbox.receive()
        if kind == supervisor.EXITED:
            self._exit_code = number
            self._stopped_count = 0 if self._is_reusable else None
        else:
            self._stopped_count = number
            if self._exit_code is None:
                self._exit_code = 128 + signal.SIGKILL


async def collect(process: RunningProgram, request: RunToEnd) -> Completed:
    exit_code = None
    stdout, stderr = bytearray(), bytearray()
    limit = request.max_output_bytes
    waiting = trio.move_on_after(request.timeout_seconds)

    async def read_into(receive: Callable[[], Awaitable[bytes]], kept: bytearray) -> None:
        while len(stdout) + len(stderr) <= limit and (chunk := await receive()):
            kept += chunk
        if len(stdout) + len(stderr) > limit:
            waiting.cancel()

    async def feed() -> None:
        with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await process.send(request.input)
            await process.close_input()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(read_into, process.receive, stdout)
        nursery.start_soon(read_into, process.receive_errors, stderr)
        nursery.start_soon(feed)
        try:
            with waiting:
                exit_code = await process.wait()
            seconds = trio.current_time() - process.began
        finally:
            await process.stop()
    overflowed = len(stdout) + len(stderr) > limit
    exit_code = None if overflowed else exit_code
    return Completed(exit_code, bytes(stdout[:limit]), bytes(stderr[:limit]), seconds, overflowed)
