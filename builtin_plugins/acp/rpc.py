"""JSON-RPC 2.0 in both directions, one message a line."""

import itertools
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any, NamedTuple

import msgspec
import trio

from clio_coder.builtin_plugins.common.console import remark
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.kernel.failures import describe, root_cause
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.models import NoModel

PARSE_ERROR, INVALID_REQUEST, NO_METHOD = -32700, -32600, -32601
INVALID_PARAMS, INTERNAL_ERROR, AUTH_REQUIRED = -32602, -32603, -32000
MAX_LINE_BYTES = 32 << 20
MAX_QUEUED, MAX_IN_FLIGHT = 64, 256
SHUTDOWN_SECONDS = 10

Json = dict[str, Any]
Id = int | str | None


class Reply(NamedTuple):
    result: Json
    then: Callable[[], Awaitable[None]] | None = None
    """What must wait until the editor has the result."""


Method = tuple[type, Callable[[Any], Awaitable[Reply]]]
"""The type of its parameters, and its handler."""


class _Message(Data):
    id: Id | msgspec.UnsetType = msgspec.UNSET
    method: str | None = None
    params: Any = None
    result: Any = msgspec.UNSET
    error: Any = msgspec.UNSET


class Peer:
    def __init__(self, source: trio.abc.ReceiveStream, sink: trio.abc.SendStream) -> None:
        self._source, self._sink = source, sink
        # One task writes, so that no cancellation can leave half a line.
        self._outbox, self._unsent = trio.open_memory_channel[bytes](MAX_QUEUED)
        self._ids = itertools.count(1)
        self._pending: dict[Id, trio.MemorySendChannel[Any]] = {}

    async def serve(self, methods: Mapping[str, Method], at_end: Callable[[], None]) -> None:
        """Answer until the input ends or the editor stops reading, and then what is under way."""
        async with trio.open_nursery() as everything:
            everything.start_soon(self._write, everything.cancel_scope)
            async with self._outbox, trio.open_nursery() as handlers:
                async with aclosing(self._lines()) as lines:
                    async for line in lines:
                        if message := await self._decode(line):
                            await self._route(message, methods, handlers)
                at_end()
                everything.cancel_scope.relative_deadline = SHUTDOWN_SECONDS

    async def notify(self, method: str, params: Json) -> None:
        await self._send({"method": method, "params": params})

    async def request(self, method: str, params: Json) -> Any:
        """Return the editor's result, or None if it answers with an error."""
        request_id = next(self._ids)
        self._pending[request_id], replies = trio.open_memory_channel[Any](1)
        try:
            await self._send({"id": request_id, "method": method, "params": params})
            return await replies.receive()
        finally:
            if self._pending.pop(request_id, None):
                with trio.move_on_after(1, shield=True):
                    await self.notify("$/cancel_request", {"requestId": request_id})

    async def _send(self, message: Json) -> None:
        with suppress(trio.ClosedResourceError):
            await self._outbox.send(msgspec.json.encode({"jsonrpc": "2.0", **message}) + b"\n")

    async def _fail(self, request_id: Id, code: int, text: str) -> None:
        error = {"code": code, "message": one_line(text, 2000)}
        await self._send({"id": request_id, "error": error})

    async def _write(self, everything: trio.CancelScope) -> None:
        try:
            async for line in self._unsent:
                await self._sink.send_all(line)
        except trio.BrokenResourceError:
            everything.cancel()

    async def _lines(self) -> AsyncGenerator[bytearray, None]:
        """Yield each line, cut off just past the limit so that an endless one can't fill memory."""
        line = bytearray()
        with suppress(trio.BrokenResourceError):
            async for chunk in self._source:
                for index, part in enumerate(bytes(chunk).split(b"\n")):
                    if index:
                        yield line
                        line = bytearray()
                    line += part[: MAX_LINE_BYTES + 1 - len(line)]
        yield line

    async def _decode(self, line: bytearray) -> _Message | None:
        """Return the line's message. A line that holds none gets its error, unless it is blank."""
        if len(line) > MAX_LINE_BYTES:
            text = f"A message may have {MAX_LINE_BYTES >> 20} MiB at most. This one was dropped."
            await self._fail(None, INVALID_REQUEST, text)
        elif line.strip():
            try:
                return msgspec.json.decode(line.removeprefix(BOM_UTF8), type=_Message)
            except msgspec.ValidationError as error:
                await self._fail(None, INVALID_REQUEST, f"Not a JSON-RPC message: {error}.")
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                await self._fail(None, PARSE_ERROR, f"Not a line of JSON: {error}.")
        return None

    async def _route(
        self, message: _Message, methods: Mapping[str, Method], handlers: trio.Nursery
    ) -> None:
        request_id = None if message.id is msgspec.UNSET else message.id
        if message.method is None:
            await self._on_response(request_id, message)
        elif request_id is not None and len(handlers.child_tasks) >= MAX_IN_FLIGHT:
            text = f"{MAX_IN_FLIGHT} requests are under way already. Wait for their answers."
            await self._fail(request_id, INVALID_REQUEST, text)
        else:
            await handlers.start(self._answer, message, methods)

    async def _on_response(self, request_id: Id, message: _Message) -> None:
        if message.result is msgspec.UNSET and message.error is msgspec.UNSET:
            await self._fail(request_id, INVALID_REQUEST, "It has no method, result or error.")
        elif waiter := self._pending.pop(request_id, None):
            waiter.send_nowait(None if message.result is msgspec.UNSET else message.result)

    async def _answer(
        self, message: _Message, methods: Mapping[str, Method], task_status: trio.TaskStatus[None]
    ) -> None:
        # Each handler runs up to its first wait before the next line is read, so a cancel that
        # follows a prompt always finds it.
        task_status.started()
        if (method := methods.get(message.method or "")) is None:
            if message.id is not msgspec.UNSET:
                await self._fail(message.id, NO_METHOD, f"There is no method {message.method}.")
            return
        kind, handler = method
        try:
            answer = await handler(msgspec.convert(message.params or {}, kind))
        except Exception as error:
            await self._report(message, error)
            return
        if message.id is not msgspec.UNSET:
            await self._send({"id": message.id, "result": answer.result})
        if answer.then:
            await answer.then()

    async def _report(self, message: _Message, error: Exception) -> None:
        cause = root_cause(error)
        code, text = INTERNAL_ERROR, describe(error)
        if isinstance(cause, msgspec.ValidationError):
            code, text = INVALID_PARAMS, f"Wrong parameters for {message.method}: {cause}."
        elif isinstance(cause, NoModel):
            code = AUTH_REQUIRED
        elif isinstance(cause, UsageError):
            code = INVALID_PARAMS
        if message.id is msgspec.UNSET:
            remark(text)
        else:
            await self._fail(message.id, code, text)
