"""One attempt at a reply: sends the request, reads the event stream, and times out."""

import codecs
import json
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import trio

from clio_coder.builtin_plugins.common.http import Client, Dropped, Response
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.models.contract import Chat
from clio_coder.builtin_plugins.models.draft import Draft, Prose
from clio_coder.builtin_plugins.models.failures import ErrorEvent, Rejected, Transient, failure
from clio_coder.builtin_plugins.models.wires import ProviderApi
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.conversation import UserMessage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import (
    Delta,
    FirstRequestSent,
    Generate,
    RequestSent,
    Retrying,
    Waiting,
)

MAX_EVENT_BYTES = 64 << 20
DONE = {"type": "[DONE]"}
QUIET_SECONDS = 2
"""How long a silence is before the user hears of it."""
DRAIN_SECONDS = 0.5
"""How long to wait for the end of a finished stream, so that its connection can be kept."""
USAGE_SECONDS = 10
"""How long to wait for the count of tokens that follows a whole reply."""
MAX_ERROR_BYTES = 65536
MAX_STREAM_BYTES = 256 << 20
"""Several times what the longest reply of any model takes."""


class EventReader:
    """A parser of server-sent events whose data is JSON."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._data: list[bytes] = []
        self._data_bytes = 0
        self._after_return = False

    def feed(self, chunk: bytes) -> list[Any]:
        """Return the events that this chunk completes, or raise ValueError."""
        # A CRLF may be split between two chunks.
        fresh = chunk.removeprefix(b"\n") if self._after_return else chunk
        self._after_return = chunk.endswith(b"\r")
        events = []
        for piece in fresh.splitlines(keepends=True):
            self._partial += piece
            if piece.endswith((b"\n", b"\r")):
                line = bytes(self._partial).rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)
                self._partial.clear()
                events += self._read_line(line)
        if len(self._partial) + self._data_bytes > MAX_EVENT_BYTES:
            raise ValueError(f"an event is larger than {MAX_EVENT_BYTES:,} bytes")
        return events

    def finish(self) -> list[Any]:
        """Return a last event that lacks only the blank line after it."""
        try:
            return self.feed(b"\r\r")
        except ValueError:
            return []

    def _read_line(self, line: bytes) -> list[Any]:
        field, _, value = line.partition(b":")
        if field == b"data":
            self._data.append(value)
            self._data_bytes += len(line)
        elif field == b"error":  # How older releases of llama.cpp report one.
            return [{"error": decode(value)}]
        elif not line:
            data = b"\n".join(self._data).strip()
            self._data, self._data_bytes = [], 0
            if data:
                return [DONE if data == b"[DONE]" else decode(data)]
        return []


def decode(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:
        # Servers that work in tokens can cut a character in half, or write NaN.
        return json.loads(data.decode(errors="replace"))


class Exchange:
    """One HTTP request to a model, and the reading of its reply."""

    def __init__(self, bus: Bus, api: ProviderApi, request: Generate) -> None:
        self._bus, self._api, self._request = bus, api, request
        self._name = api.endpoint.target.id
        self._draft = Draft(request, self._show)
        self._timeout, self._reporting = trio.CancelScope(), trio.CancelScope()
        self._last_event_at = trio.current_time()

    async def run(self, client: Client, body: bytes, on_sent: Callable[[], None]) -> Draft:
        """Return a whole reply, or raise."""
        endpoint, session_id = self._api.endpoint, self._request.session_id

        def sent() -> None:
            on_sent()
            if session_id:
                opens_turn = isinstance(self._request.messages[-1], UserMessage)
                self._bus.publish((FirstRequestSent if opens_turn else RequestSent)(session_id))

        address = endpoint.address(self._api.path_for(self._request.route.model))
        self._bus.spawn(self._report_silence)
        self._extend_timeout()
        try:
            with self._timeout:
                async with client.request("POST", address, endpoint.headers, body, sent) as reply:
                    await self._receive(reply)
        except Dropped as error:
            if not self._draft.stop:
                raise Transient(str(error)) from None
        finally:
            self._reporting.cancel()
        if self._draft.stop:
            return self._draft
        if self._timeout.cancelled_caught:
            silence = round(self._timeout.deadline - self._last_event_at, 1)
            raise Transient(f"{self._name} sent nothing for {silence:g} s.")
        raise Transient(f"The reply from {self._name} broke off before its end.")

    async def _receive(self, reply: Response) -> None:
        endpoint, model = self._api.endpoint, self._request.route.model
        kind = reply.headers.get("content-type", "")
        if reply.status >= 300:
            body = await reply.read(MAX_ERROR_BYTES)
            raise failure(endpoint, model, reply.status, body, reply.headers)
        if "html" in kind:
            raise UserError(
                f"{self._name} sent a web page, not a model's reply, from {endpoint.shown_url}. "
                "Check the target's url, and whether this network wants you to sign in."
            )
        read = self._api.reader(self._draft)
        try:
            if kind.startswith("application/json"):
                await self._read_unstreamed(reply, read)
            else:
                await self._read_stream(reply, read)
        except ErrorEvent as event:
            failed = failure(endpoint, model, event.status, event.body, {})
            if self._draft.parts and isinstance(failed, Rejected) and self._request.session_id:
                self._bus.publish(Retrying(self._request.session_id, str(failed), 1, 0))
            raise failed from None
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            self._draft.stop = None
            cause = one_line(f"{type(error).__name__}: {error}", 100)
            message = f"{self._name} sent what the {endpoint.wire} API does not allow ({cause})."
            raise Transient(message) from None

    async def _read_stream(self, reply: Response, read: Callable[[Any], None]) -> None:
        events, size = EventReader(), 0
        async for chunk in reply:
            size += len(chunk)
            if size > MAX_STREAM_BYTES:
                raise UserError(
                    f"The reply from {self._name} passed {MAX_STREAM_BYTES:,} bytes, so it was "
                    "dropped. Set chat.maxOutputTokens if the model never stops."
                )
            for event in events.feed(chunk):
                read(event)
                if event.get("type") not in ("ping", "keepalive"):
                    self._last_event_at = trio.current_time()
            if self._draft.is_over:
                with trio.move_on_after(DRAIN_SECONDS), suppress(Dropped):
                    await reply.read(MAX_ERROR_BYTES)
                return
            self._extend_timeout()
        for event in events.finish():
            read(event)

    async def _read_unstreamed(self, reply: Response, read: Callable[[Any], None]) -> None:
        """Read one whole reply, or a stream that was labelled as one."""
        body = await reply.read(MAX_EVENT_BYTES)
        is_whole = body.lstrip().startswith(b"{")
        for event in [decode(body)] if is_whole else EventReader().feed(body + b"\n\n"):
            read(event)

    def _show(self, kind: Prose, index: int, text: str) -> None:
        if self._request.session_id:
            self._bus.publish(Delta(self._request.session_id, kind, index, text))

    def _extend_timeout(self) -> None:
        retry, now = self._request.settings.of(Chat).retry, trio.current_time()
        first_ms = retry.first_token_stall_ms
        if first_ms is None:
            # A small machine can take long over a prompt, and sending it again starts that over.
            first_ms = 600_000 if self._api.endpoint.provider.kind == "hosted" else 3_600_000
        first, later = (ms / 1000 or math.inf for ms in (first_ms, retry.stream_stall_ms))
        if self._draft.stop:
            self._timeout.deadline = now + USAGE_SECONDS
        elif self._draft.parts:
            # Pings show that the line is up, but a gateway may send them for ever.
            self._timeout.deadline = min(now + later, self._last_event_at + max(first, later))
        else:
            self._timeout.deadline = self._last_event_at + first

    async def _report_silence(self) -> None:
        with self._reporting:
            while session_id := self._request.session_id:
                await trio.sleep(1)
                if (seconds := trio.current_time() - self._last_event_at) >= QUIET_SECONDS:
                    self._bus.publish(Waiting(session_id, seconds))
