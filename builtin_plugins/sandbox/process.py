"""A program that runs in a cell, as its owner sees it."""

import contextlib
import os
import signal
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import trio

from clio_coder.builtin_plugins.sandbox import resident
from clio_coder.builtin_plugins.sandbox.cell import Cell
from clio_coder.builtin_plugins.sandbox.disk_guard import DiskGuard
from clio_coder.builtin_plugins.sandbox.scrubber import StreamScrubber
from clio_coder.schemas.sandbox import Completed, RunToEnd, Spawn

CHUNK = 1 << 16
LARGEST_PIPE = 1 << 20
STOP_SECONDS = 4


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


class Running:
    def __init__(
        self,
        cell: Cell,
        streams: Streams,
        began: float,
        on_stopped: Callable[[bool], Awaitable[None]],
        disks: DiskGuard,
        on_full_disk: Callable[[Path], None],
    ) -> None:
        """`on_stopped` is told whether the cell can be used again."""
        self.contained = cell.layout is not None
        self.began = began
        """From before the program was asked for: on a busy machine we hear late that it runs."""
        self._cell, self._streams, self._on_stopped = cell, streams, on_stopped
        self._disks, self._on_full_disk = disks, on_full_disk
        self._listening, self._stopping = trio.Lock(), trio.Lock()
        self._exit_code: int | None = None
        self._ended: int | None = None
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
        async with self._listening:
            while self._exit_code is None:
                with trio.move_on_after(self._disks.pause) as pause:
                    await self._hear()
                if pause.cancelled_caught and (folder := self._disks.filling()):
                    self._on_full_disk(folder)
                    await self._cell.ask_to_stop()
                    while self._ended is None:
                        await self._hear()
            return self._exit_code

    async def stop(self) -> int:
        with trio.CancelScope(shield=True):
            async with self._stopping:
                if not self._is_stopped:
                    self._is_stopped = True
                    if self._ended is None:
                        await self._end_all()
                    self._streams.close()
                    await self._on_stopped(self._is_reusable)
        return self._ended or 0

    async def _end_all(self) -> None:
        await self._cell.ask_to_stop()
        with trio.move_on_after(STOP_SECONDS):
            async with self._listening:
                while self._ended is None:
                    await self._hear()

    async def _hear(self) -> None:
        kind, number, self._is_reusable = await self._cell.receive()
        if kind == resident.EXITED:
            self._exit_code = number
            self._ended = 0 if self._is_reusable else None
        else:
            self._ended = number
            if self._exit_code is None:
                self._exit_code = 128 + signal.SIGKILL


async def collect(process: Running, request: RunToEnd) -> Completed:
    exit_code = None
    stdout, stderr = bytearray(), bytearray()
    limit = request.max_output_bytes
    waiting = trio.move_on_after(request.timeout_seconds)

    async def gather(receive: Callable[[], Awaitable[bytes]], kept: bytearray) -> None:
        while len(stdout) + len(stderr) <= limit and (chunk := await receive()):
            kept += chunk
        if len(stdout) + len(stderr) > limit:
            waiting.cancel()

    async def feed() -> None:
        with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await process.send(request.input)
            await process.close_input()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(gather, process.receive, stdout)
        nursery.start_soon(gather, process.receive_errors, stderr)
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
