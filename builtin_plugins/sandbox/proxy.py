"""The HTTP proxy that is a sandbox's only way out under `safety.network: allowlist`."""

import contextlib
import ipaddress
import socket
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import SplitResult, urlsplit

import trio

from clio_coder.builtin_plugins.common.net import WEB_PORTS, is_listed

MAX_HEAD_BYTES = 1 << 16
MAX_CONNECTIONS = 128
OPEN_SECONDS = 30
HOP_HEADERS = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")
CONNECTION_ERRORS = (OSError, trio.BrokenResourceError, trio.ClosedResourceError)


class Refused(Exception):
    def __init__(self, status: str, reason: str) -> None:
        self.status, self.reason = status, reason


class Proxy:
    def __init__(
        self, allowlists: Mapping[str, Sequence[str]], on_refusal: Callable[[str], None]
    ) -> None:
        self._allowlists, self._on_refusal = allowlists, on_refusal

    def _list_without(self, host: str, port: int) -> str | None:
        lacking = (n for n, hosts in self._allowlists.items() if not is_listed(host, port, hosts))
        return next(lacking, None)

    async def serve(self, listening: socket.socket, scope: trio.CancelScope) -> None:
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(listening))
        slots = trio.Semaphore(MAX_CONNECTIONS)
        with scope, listener.socket:
            async with trio.open_nursery() as nursery:
                while True:
                    await slots.acquire()
                    nursery.start_soon(self._handle, await listener.accept(), slots)

    async def _handle(self, client: trio.SocketStream, slots: trio.Semaphore) -> None:
        with contextlib.suppress(trio.TooSlowError, *CONNECTION_ERRORS), client.socket:
            try:
                with trio.fail_after(OPEN_SECONDS):
                    server, first = await self._open(client)
            except Refused as refusal:
                head = f"HTTP/1.1 {refusal.status}\r\nConnection: close\r\n\r\n"
                await client.send_all(f"{head}{refusal.reason}\n".encode())
            else:
                with server.socket:
                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(_relay, client, server, first)
                        await _relay(server, client, b"")
                        nursery.cancel_scope.cancel()
        slots.release()

    async def _open(self, client: trio.SocketStream) -> tuple[trio.SocketStream, bytes]:
        """Connect as the client asks, and return what the server should get first."""
        data = b""
        while b"\r\n\r\n" not in data:
            if len(data) > MAX_HEAD_BYTES or not (chunk := await client.receive_some()):
                raise Refused("400 Bad Request", "The request is cut short or too long.")
            data += chunk
        head, _, rest = data.partition(b"\r\n\r\n")
        line, *headers = head.split(b"\r\n")
        try:
            method, target, _ = line.decode("ascii").split(" ")
            url = urlsplit(f"//{target}" if method == "CONNECT" else target)
            host, port = (url.hostname or "").rstrip("."), url.port or 80
            if not host or not target.isprintable() or url.scheme not in ("", "http"):
                raise ValueError(target)
        except ValueError:
            raise Refused("400 Bad Request", "This is not a request for a proxy.") from None
        server = await self._connect(host, port)
        if method != "CONNECT":
            return server, _forwarded(method, url, headers) + rest
        await client.send_all(b"HTTP/1.1 200 Connected\r\n\r\n")
        return server, rest

    async def _connect(self, host: str, port: int) -> trio.SocketStream:
        if name := self._list_without(host, port):
            self._on_refusal(host if port in WEB_PORTS else f"{host}:{port}")
            raise Refused("403 Forbidden", f"{host}:{port} is not in {name}.")
        cause = "it leads to a local address, which must be listed as that address"
        try:
            found = await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            found, cause = [], str(error)
        for address in dict.fromkeys(str(entry[4][0]) for entry in found):
            # Whoever runs a listed name's DNS must not be able to point us at this machine.
            if _is_local(address) and self._list_without(address, port):
                continue
            try:
                return await trio.open_tcp_stream(address, port)
            except OSError as error:
                cause = str(error)
        raise Refused("502 Bad Gateway", f"Could not reach {host}: {cause}.")


def _is_local(text: str) -> bool:
    address = ipaddress.ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_link_local or address.is_unspecified


def _forwarded(method: str, url: SplitResult, headers: list[bytes]) -> bytes:
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    start = f"{method} {path} HTTP/1.1\r\nHost: {url.netloc.rpartition('@')[2]}".encode()
    kept = [line for line in headers if line.partition(b":")[0].lower() not in HOP_HEADERS]
    return b"\r\n".join([start, *kept, b"Connection: close", b"", b""])


async def _relay(source: trio.SocketStream, sink: trio.SocketStream, first: bytes) -> None:
    with contextlib.suppress(*CONNECTION_ERRORS):
        await sink.send_all(first)
        async for chunk in source:
            await sink.send_all(chunk)
        await sink.send_eof()
