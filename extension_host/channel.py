"""The channel to an extension's process: calls out, replies in, and ending it."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, Literal

import msgspec
import trio

from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Process

MAX_ARGUMENT_BYTES = 16 << 20
MAX_FRAME_BYTES = MAX_ARGUMENT_BYTES + (1 << 20)
HEAD_BYTES = 4

Kind = Literal["start", "command", "event", "hook", "tool", "action", "interview", "dispose"]
MAX_CALLS = 8
MAX_QUEUED_FRAMES = 1024
MAX_TABLE_USES = 10_000
"""For each call, and for all the time between calls."""
CANCEL_GRACE_SECONDS = 0.25
SECONDS_PER_MIB = 0.1
"""Added to a call's time, so that big arguments don't use it up on the way."""
LOG_TAIL_BYTES = 8192


class Frame(Data, tag_field="t", rename="camel"):
    id: int


class Call(Frame, tag="call"):
    kind: Kind
    name: str
    input: Any
    snapshot: dict[str, Any]


class Cancel(Frame, tag="cancel"):
    pass


class TableUse(Frame, tag="table"):
    """From the extension, while it handles `call`."""

    call: int
    table: Literal["state", "store"]
    op: Literal["get", "set", "delete", "keys"]
    key: str = ""
    value: Any = None
    if_version: int | None = None


class Reply(Frame, tag="reply"):
    """Answers the other side's `Call` or `TableUse` that has this id."""

    value: Any = None
    error: str | None = None


class FrameError(ValueError):
    """The bytes are no frame, or it is too big."""


def encode(frame: Frame) -> bytes:
    body = msgspec.json.encode(frame)
    _check_size(len(body))
    return len(body).to_bytes(HEAD_BYTES) + body


def _check_size(size: int) -> None:
    if size > MAX_FRAME_BYTES:
        raise FrameError(f"a message of {size:,} bytes is over the limit of {MAX_FRAME_BYTES:,}")


class FrameReader:
    """Turns bytes, cut anywhere, back into frames."""

    _decoder = msgspec.json.Decoder(Call | Cancel | TableUse | Reply)

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        self._buffer += data
        while len(self._buffer) >= HEAD_BYTES:
            size = int.from_bytes(self._buffer[:HEAD_BYTES])
            _check_size(size)
            end = HEAD_BYTES + size
            if len(self._buffer) < end:
                return
            body = self._buffer[HEAD_BYTES:end]
            del self._buffer[:end]
            try:
                yield self._decoder.decode(body)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise FrameError(f"a message is unreadable: {error}") from None


UseTable = Callable[[TableUse], Any]


class CallTimeout(UserError):
    """The extension didn't answer in time."""


class _PendingCall:
    def __init__(self, use_table: UseTable) -> None:
        self.use_table = use_table
        self.table_uses = 0
        self.answered = trio.Event()
        self.reply: Reply | None = None
        self.cancel_deadline = math.inf


class Channel:
    """One process's pipes. `run` must be going on for calls to be answered."""

    def __init__(self, process: Process, write_log: Callable[[bytes], None]) -> None:
        self._process, self._write_log = process, write_log
        self._ids = itertools.count(1)
        self._pending: dict[int, _PendingCall] = {}
        self._outbox, self._unsent = trio.open_memory_channel[bytes](MAX_QUEUED_FRAMES)
        self._call_slots = trio.Semaphore(MAX_CALLS)
        self._alive = trio.CancelScope()
        self._cancelling, self._cancelled = trio.open_memory_channel[_PendingCall](math.inf)
        self._callers = self._stray_uses = 0
        self._all_returned = trio.lowlevel.ParkingLot()
        self._log_tail = b""
        self.is_retiring = False
        self.failure = ""
        """Why it ended, if we didn't ask it to."""
        self.ended = trio.Event()

    @property
    def is_usable(self) -> bool:
        return not (self.is_retiring or self._alive.cancel_called)

    async def run(self) -> None:
        """Carry frames until the process ends, and then make sure that it has."""
        try:
            with self._alive:
                async with trio.open_nursery() as nursery:
                    for work in (self._write, self._read_log, self._enforce_cancellations):
                        nursery.start_soon(work)
                    self._fail(await self._read())
        finally:
            self._alive.cancel()
            for pending in self._pending.values():
                pending.answered.set()
            await self._process.stop()
            with trio.move_on_after(0, shield=True):  # What is left is there at once.
                self._write_log(await self._process.receive_errors())
            self._write_log(b"")
            self.ended.set()

    def stop(self) -> None:
        self._alive.cancel()

    def retire(self) -> None:
        """Stop as soon as the calls in flight have finished."""
        self.is_retiring = True
        if not self._callers:
            self.stop()

    async def idle(self) -> None:
        while self._callers:
            await self._all_returned.park()

    async def call(
        self,
        kind: Kind,
        name: str,
        given: object,
        snapshot: dict[str, Any],
        seconds: float,
        use_table: UseTable,
    ) -> Any:
        call = Call(next(self._ids), kind, name, given, snapshot)
        try:
            data = encode(call)
        except (FrameError, UnicodeEncodeError) as error:
            raise UserError(f"It could not be sent the call: {error}.") from None
        self._callers += 1
        try:
            async with self._call_slots:
                with trio.move_on_after(seconds + SECONDS_PER_MIB * len(data) / (1 << 20)):
                    return await self._exchange(call.id, data, use_table)
            raise CallTimeout(f"It gave no answer in {seconds:g} s.")
        finally:
            self._callers -= 1
            self._all_returned.unpark_all()
            if self.is_retiring:
                self.retire()

    async def _exchange(self, call_id: int, data: bytes, use_table: UseTable) -> Any:
        pending = self._pending[call_id] = _PendingCall(use_table)
        try:
            if not self._alive.cancel_called:
                self._send(data)
                await pending.answered.wait()
        except trio.Cancelled:
            if not self._alive.cancel_called:
                self._send(encode(Cancel(call_id)))
                pending.cancel_deadline = trio.current_time() + CANCEL_GRACE_SECONDS
                self._cancelling.send_nowait(pending)
            raise
        if pending.reply is None:
            raise UserError(self.failure or "It was stopped.")
        if pending.reply.error is not None:
            raise UserError(pending.reply.error[:2000])
        return pending.reply.value

    async def _enforce_cancellations(self) -> None:
        """Retire a process that leaves a cancelled call unanswered."""
        async for pending in self._cancelled:
            with trio.move_on_at(pending.cancel_deadline):
                await pending.answered.wait()
            if not pending.answered.is_set():
                self.retire()

    def _send(self, data: bytes) -> None:
        try:
            self._outbox.send_nowait(data)
        except trio.WouldBlock:
            self._fail("It stopped reading its channel.")

    def _fail(self, failure: str) -> None:
        self.failure = self.failure or failure
        self._alive.cancel()

    async def _write(self) -> None:
        # One task writes, so that a caller's cancellation can't cut a frame in two.
        with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError, OSError):
            async for data in self._unsent:
                await self._process.send(data)

    async def _read_log(self) -> None:
        while data := await self._process.receive_errors():
            self._log_tail = (self._log_tail + data)[-LOG_TAIL_BYTES:]
            self._write_log(data)
            # A process that prints without end is slowed down, and we are not.
            await trio.sleep(len(data) / (4 << 20))

    async def _read(self) -> str:
        reader = FrameReader()
        try:
            while data := await self._process.receive():
                for frame in reader.feed(data):
                    self._handle(frame)
                    await trio.lowlevel.checkpoint()
        except FrameError as error:
            return f"It was stopped because {error}."
        code: int | str = "none"
        with trio.move_on_after(1):
            code = await self._process.wait()
            await trio.sleep(0.05)
        lines = self._log_tail.decode(errors="replace").strip().splitlines()
        last_line = lines[-1][:300] if lines else ""
        return f"Its process ended (exit code {code}). {last_line}".strip()

    def _handle(self, frame: Frame) -> None:
        if isinstance(frame, Reply) and (pending := self._pending.pop(frame.id, None)):
            pending.reply = frame
            pending.answered.set()
        elif isinstance(frame, TableUse):
            try:
                answer = Reply(frame.id, self._use_table(frame))
            except (UserError, OSError) as error:
                answer = Reply(frame.id, error=str(error))
            self._send(encode(answer))
        else:
            raise FrameError("it sent a message that nobody asked for")

    def _use_table(self, use: TableUse) -> Any:
        pending = self._pending.get(use.call)
        if pending:
            pending.table_uses += 1
        else:
            self._stray_uses += 1
        if (pending.table_uses if pending else self._stray_uses) > MAX_TABLE_USES:
            raise FrameError(f"it used its tables more than {MAX_TABLE_USES:,} times in a row")
        if pending is None:
            raise UserError(f"ctx.{use.table} works only until its handler has returned.")
        return pending.use_table(use)
