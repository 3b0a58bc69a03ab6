"""The app's WebSockets: a feed of state as it changes, and the live picture of a page."""

import struct
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
import trio
from starlette.websockets import WebSocket, WebSocketDisconnect

from clio_coder.builtin_plugins.app.json_api import encode, request_optional
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.browser import AnyGesture, NextFrame, Scope, TrustCertificate, UsePage
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError

PAUSE_SECONDS = 0.03
MAX_UNSENT_GESTURES = 500
ONLY_WATCHING = "Another window controls this page, so this one only watches."


class _Subscriber:
    def __init__(self, values: dict[str, object]) -> None:
        self.unsent = values
        self.changed = trio.Event()


class Feed:
    """State by key, of which a window gets all as it connects, and then what changes.

    A window that reconnects starts again from the whole, so it can't miss anything. One that lags
    gets each key's latest value, so nothing queues up for it.
    """

    def __init__(self) -> None:
        self._values: dict[str, object] = {}
        self._subscribers: set[_Subscriber] = set()
        self._had_subscribers = False

    @property
    def has_lost_all_windows(self) -> bool:
        """Whether it had windows, and all have left."""
        return self._had_subscribers and not self._subscribers

    def put(self, key: str, value: object) -> None:
        """Set a key, or with None remove it. Keys keep the order in which they first came."""
        if value is None:
            self._values.pop(key, None)
        else:
            self._values[key] = value
        self.broadcast(key, value)

    def broadcast(self, key: str, value: object) -> None:
        """Send a value to the windows that are connected now, without keeping it."""
        for subscriber in self._subscribers:
            subscriber.unsent[key] = value
            subscriber.changed.set()

    async def serve(self, socket: WebSocket, more: Callable[[], dict[str, object]] = dict) -> None:
        """`more` gives what a new window must also know, of keys that are only broadcast."""

        async def wait_for_close() -> None:
            async for _ in socket.iter_text():
                pass

        await socket.accept()
        await _until_one_ends(wait_for_close, lambda: self._send_changes(socket, more))

    async def _send_changes(self, socket: WebSocket, more: Callable[[], dict[str, object]]) -> None:
        subscriber = _Subscriber(self._values | more())
        self._subscribers.add(subscriber)
        self._had_subscribers = True
        try:
            while True:
                changes, subscriber.unsent, subscriber.changed = subscriber.unsent, {}, trio.Event()
                began = time.process_time()
                text = encode(list(changes.items()))
                spent = time.process_time() - began
                await socket.send_text(text)
                # A long answer is parsed anew as it grows, which must not crowd out the agent.
                await trio.sleep(max(PAUSE_SECONDS, 4 * spent))
                await subscriber.changed.wait()
        finally:
            self._subscribers.remove(subscriber)


async def _until_one_ends(*jobs: Callable[[], Awaitable[None]]) -> None:
    """Run the jobs of one socket until the first returns or the window goes away."""
    async with trio.open_nursery() as nursery:

        async def run(job: Callable[[], Awaitable[None]]) -> None:
            with suppress(WebSocketDisconnect):
                await job()
            nursery.cancel_scope.cancel()

        for job in jobs:
            nursery.start_soon(run, job)


class FrameDrawn(Data, tag="drawn"):
    """The window has drawn the last frame and is ready for another."""


class TrustInput(Data, tag="trust"):
    fingerprint: str
    scope: Scope


Input = AnyGesture | TrustInput
_DECODER = msgspec.json.Decoder(Input | FrameDrawn)


class PageViewer:
    """Streams a page to one window. The first window to connect controls it; others watch."""

    def __init__(self, bus: Bus, socket: WebSocket, page_id: str, control: trio.StrictFIFOLock):
        self._bus, self._socket, self._page_id, self._control = bus, socket, page_id, control
        self._is_in_control = False
        self._drawn = trio.Event()
        self._put_input, self._inputs = trio.open_memory_channel[Input](MAX_UNSENT_GESTURES)

    async def run(self) -> None:
        await self._socket.accept()
        await _until_one_ends(self._send_frames, self._receive, self._take_control)

    async def _send_frames(self) -> None:
        """Keep one frame under way at most: a slow window then skips some, and never lags."""
        number = 0
        try:
            while frame := await request_optional(self._bus, NextFrame(self._page_id, number)):
                number, self._drawn = frame.number, trio.Event()
                size = struct.pack("!HH", frame.width, frame.height)
                await self._socket.send_bytes(size + frame.jpeg)
                await self._drawn.wait()
        except UserError as error:
            await self._send_status(error=str(error))

    async def _receive(self) -> None:
        async for text in self._socket.iter_text():
            try:
                message = _DECODER.decode(text)
                if isinstance(message, FrameDrawn):
                    self._drawn.set()
                elif self._is_in_control:
                    self._put_input.send_nowait(message)
                else:
                    await self._send_status(error=ONLY_WATCHING)
            except (msgspec.DecodeError, RecursionError) as error:
                await self._send_status(error=f"That input is faulty, and was left out: {error}")
            except trio.WouldBlock:
                await self._send_status(error="The page isn't taking input. Reload or close it.")

    async def _take_control(self) -> None:
        """Wait for the windows that came earlier to leave, then pass this one's input on."""
        if self._control.locked():
            await self._send_status(in_control=False)
        async with self._control:
            self._is_in_control = True
            await self._send_status(in_control=True)
            async for message in self._inputs:
                try:
                    await request_optional(self._bus, self._request_for(message))
                except UserError as error:
                    await self._send_status(error=str(error))

    def _request_for(self, message: Input) -> TrustCertificate | UsePage:
        if isinstance(message, TrustInput):
            return TrustCertificate(self._page_id, message.fingerprint, message.scope)
        return UsePage(self._page_id, message)

    async def _send_status(self, **status: object) -> None:
        await self._socket.send_text(encode(status))
