"""The user's part of an OAuth sign-in: a browser that comes back to us, here or over SSH."""

import os
import sys
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import parse_qs, urlsplit

import trio

from clio_coder.builtin_plugins.common.console import remark
from clio_coder.schemas.errors import UserError

SIGN_IN_SECONDS = 600
MAX_ADDRESS_BYTES = 16384
PAGE = b"HTTP/1.1 %b\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n%b"


class Redirect:
    """Listens on loopback for the browser's return."""

    def __init__(self, listeners: list[trio.SocketListener]) -> None:
        self._listeners = listeners
        self.origin = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}"

    async def follow(self, address: str, state: str) -> str:
        """Send the user to the address, and return the one that their browser came back to."""
        remark(
            f"Sign in at this address:\n\n{address}\n\nIf your browser is on another computer, it "
            "ends at a page that fails to load. Paste that page's address here."
        )
        if sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & set(os.environ):
            trio.lowlevel.start_thread_soon(lambda: webbrowser.open(address), lambda _: None)
        found: list[str] = []

        def accept(returned: str) -> bool:
            with suppress(ValueError):
                if parse_qs(urlsplit(returned).query).get("state") == [state]:
                    found.append(returned)
                    return True
            return False

        async def answer(stream: trio.SocketStream) -> None:
            with suppress(trio.BrokenResourceError), trio.move_on_after(10):
                request = bytes(await stream.receive_some(MAX_ADDRESS_BYTES)).decode("latin-1")
                if accept(self.origin + [*request.split(), "", ""][1]):
                    await stream.send_all(PAGE % (b"200 OK", b"You can go back to clio-coder."))
                else:
                    await stream.send_all(PAGE % (b"400 Bad Request", b"This is another sign-in."))
            if found:
                nursery.cancel_scope.cancel()

        async def read_pasted() -> None:
            with suppress(OSError, ValueError):  # The input may be no terminal or pipe.
                while not found:
                    await trio.lowlevel.wait_readable(0)
                    if not (line := os.read(0, MAX_ADDRESS_BYTES).decode("latin-1")):
                        return
                    if line.strip() and not accept(line.strip()):
                        remark("That is not this sign-in's last address. Paste the whole of it.")
                nursery.cancel_scope.cancel()

        with trio.move_on_after(SIGN_IN_SECONDS):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(trio.serve_listeners, answer, self._listeners)
                nursery.start_soon(read_pasted)
        if not found:
            raise UserError(f"Nobody signed in within {SIGN_IN_SECONDS // 60} minutes. Try again.")
        return found[0]


@asynccontextmanager
async def loopback_redirect() -> AsyncIterator[Redirect]:
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with listeners[0]:
        yield Redirect(listeners)
