"""The one HTTP client: HTTP/1.1 with keep-alive, proxies and the system's certificates.

It is h11 on trio's streams because httpcore takes ten times as long to import. It has no time
limits, follows no redirects and decompresses nothing: those are for its caller to decide.
"""

import os
import socket
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import unquote

import h11
import trio

from clio_coder import __version__
from clio_coder.builtin_plugins.common.network import Url, parse_url, proxy_for, tls_context
from clio_coder.schemas.errors import UserError

if TYPE_CHECKING:
    import ssl

CONNECT_SECONDS = 20
IDLE_SECONDS = 60
"""Routers forget an idle connection without telling either end."""


class HttpError(UserError):
    """The exchange failed below the level of status codes."""


class Unreachable(HttpError):
    """No connection could be made."""


class BadCertificate(HttpError):
    """TLS could not be set up, and trying again won't help."""


class Dropped(HttpError):
    """The connection broke before the response was whole."""


class _Connection:
    def __init__(self, stream: trio.abc.Stream, tcp: trio.SocketStream, peer: str) -> None:
        self.stream, self.tcp, self.peer = stream, tcp, peer
        self.state = h11.Connection(h11.CLIENT, max_incomplete_event_size=256 * 1024)
        self.used_at = trio.current_time()

    @property
    def is_fresh(self) -> bool:
        # An idle connection has something to read only if the server has closed it.
        is_recent = trio.current_time() - self.used_at < IDLE_SECONDS
        return is_recent and not self.tcp.socket.is_readable()

    async def send(self, head: h11.Request, body: bytes = b"") -> None:
        events = (head, h11.Data(body), h11.EndOfMessage())
        data = b"".join(self.state.send(event) or b"" for event in events)
        # A server that refuses a request half-way has usually said why, so go on to read.
        with suppress(trio.BrokenResourceError):
            await self.stream.send_all(data)

    async def receive(self) -> object:
        try:
            while (event := self.state.next_event()) is h11.NEED_DATA:
                self.state.receive_data(bytes(await self.stream.receive_some()))
        except (h11.RemoteProtocolError, trio.BrokenResourceError):
            raise Dropped(f"The connection to {self.peer} broke before the reply ended.") from None
        return event

    async def receive_head(self) -> h11.Response:
        while not isinstance(event := await self.receive(), h11.Response):
            if not isinstance(event, h11.InformationalResponse):
                raise Dropped(f"{self.peer} closed the connection without a reply.")
        return event

    def close(self) -> None:
        self.tcp.socket.close()


class Response:
    """Iterate over it for the body as it arrives."""

    def __init__(self, connection: _Connection, head: h11.Response) -> None:
        self._connection = connection
        self.status = head.status_code
        self.headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        """By name in lower case."""

    def __aiter__(self) -> "Response":
        return self

    async def __anext__(self) -> bytes:
        if self._connection.state.their_state is h11.SEND_BODY:
            event = await self._connection.receive()
            if isinstance(event, h11.Data):
                return bytes(event.data)
        raise StopAsyncIteration

    async def read(self, limit: int) -> bytes:
        """Return the rest of the body, or its first `limit` bytes."""
        body = bytearray()
        async for chunk in self:
            body += chunk
            if len(body) > limit:
                break
        return bytes(body[:limit])


class Client:
    def __init__(self, vet: Callable[[str], None] | None = None) -> None:
        """`vet` may raise to refuse an IP address, and only addresses that it saw are dialled.

        A proxy looks names up by itself, so `vet` sees nothing of a request that goes through one.
        """
        self._vet = vet
        self._idle: dict[str, list[_Connection]] = defaultdict(list)

    @asynccontextmanager
    async def request(
        self,
        method: str,
        address: str,
        headers: Mapping[str, str] | None = None,
        body: bytes = b"",
        on_sent: Callable[[], None] = lambda: None,
    ) -> AsyncIterator[Response]:
        """Send a request. Leaving the block before the body has ended closes the connection."""
        url = parse_url(address)
        proxy = proxy_for(url)
        head = _request_head(method, url, proxy, headers or {}, len(body))
        while True:
            kept = self._take_idle(url)
            connection = kept or await self._connect(url, proxy)
            try:
                await connection.send(head, body)
                on_sent()
                try:
                    response = Response(connection, await connection.receive_head())
                except Dropped:
                    if kept:  # The server closed it just as we wrote.
                        continue
                    raise
                yield response
                return
            finally:
                self._release(url, connection)

    async def aclose(self) -> None:
        for connections in self._idle.values():
            while connections:
                connections.pop().close()

    def _take_idle(self, url: Url) -> _Connection | None:
        while self._idle[url.origin]:
            if (connection := self._idle[url.origin].pop()).is_fresh:
                return connection
            connection.close()
        return None

    def _release(self, url: Url, connection: _Connection) -> None:
        if connection.state.our_state is connection.state.their_state is h11.DONE:
            connection.state.start_next_cycle()
            connection.used_at = trio.current_time()
            self._idle[url.origin].append(connection)
        else:
            connection.close()

    async def _connect(self, url: Url, proxy: Url | None) -> _Connection:
        name = f"the proxy {proxy.authority}" if proxy else url.authority
        try:
            with trio.fail_after(CONNECT_SECONDS):
                tcp = await _dial(proxy, None) if proxy else await _dial(url, self._vet)
                try:
                    return _Connection(await self._layer(tcp, url, proxy), tcp, url.authority)
                except BaseException:
                    tcp.socket.close()
                    raise
        except trio.TooSlowError:
            cause = f"no answer in {CONNECT_SECONDS} s"
        except OSError as error:
            cause = _cause(error)
        raise Unreachable(f"Could not connect to {name}: {cause}.")

    async def _layer(self, tcp: trio.SocketStream, url: Url, proxy: Url | None) -> trio.abc.Stream:
        stream = await self._secure(tcp, proxy) if proxy else tcp
        if proxy and url.is_secure:
            place = url.host_and_port
            headers = [("Host", place), *_basic_auth("Proxy-Authorization", proxy).items()]
            tunnel = _Connection(stream, tcp, f"the proxy {proxy.authority}")
            await tunnel.send(h11.Request(method="CONNECT", target=place, headers=headers))
            if (status := (await tunnel.receive_head()).status_code) >= 300:
                raise Unreachable(f"The proxy {proxy.authority} refused {place} (HTTP {status}).")
        return await self._secure(stream, url)

    async def _secure(self, stream: trio.abc.Stream, url: Url) -> trio.abc.Stream:
        if not url.is_secure:
            return stream
        secure = trio.SSLStream(stream, self._tls, server_hostname=url.host, https_compatible=True)
        try:
            await secure.do_handshake()
        except trio.BrokenResourceError as error:
            raise _handshake_failure(url, error.__cause__) from None
        return secure

    @cached_property
    def _tls(self) -> "ssl.SSLContext":
        return tls_context()


async def _dial(url: Url, vet: Callable[[str], None] | None) -> trio.SocketStream:
    """Connect. trio turns on TCP_NODELAY by itself."""
    host = url.host.encode()  # It is ASCII already, and as text it would load the IDNA codec.
    if vet is None:
        return await trio.open_tcp_stream(host, url.port)
    found = await trio.socket.getaddrinfo(host, url.port, type=socket.SOCK_STREAM)
    addresses = [str(entry[4][0]) for entry in found]
    for address in addresses:
        vet(address)
    for address in addresses[:-1]:
        with suppress(OSError), trio.move_on_after(CONNECT_SECONDS / 4):
            return await trio.open_tcp_stream(address, url.port)
    return await trio.open_tcp_stream(addresses[-1], url.port)


def _request_head(
    method: str, url: Url, proxy: Url | None, given: Mapping[str, str], length: int
) -> h11.Request:
    headers = {"host": url.authority, "user-agent": f"clio-coder/{__version__}"}
    headers |= {"accept-encoding": "identity", **_basic_auth("authorization", url)}
    headers |= {name.lower(): value for name, value in given.items()}
    if length or method == "POST":
        headers["content-length"] = str(length)
    target = url.target
    if proxy and not url.is_secure:
        target = url.origin + target
        headers |= _basic_auth("proxy-authorization", proxy)
    try:
        return h11.Request(method=method, target=target, headers=list(headers.items()))
    except (h11.LocalProtocolError, UnicodeError):
        # h11's own message quotes the value, which may be a key.
        message = f"A key or header for {url.authority} holds a character that HTTP can't carry."
        raise HttpError(message) from None


def _basic_auth(header: str, url: Url) -> dict[str, str]:
    if not url.login:
        return {}
    from base64 import b64encode

    login = url.login if ":" in url.login else f"{url.login}:"
    return {header: f"Basic {b64encode(unquote(login).encode()).decode()}"}


def _cause(error: BaseException) -> str:
    if isinstance(error, socket.gaierror):
        return "the name was not found"
    if isinstance(error.__cause__, BaseExceptionGroup):
        return _cause(error.__cause__.exceptions[0])
    number = getattr(error, "errno", None)
    return os.strerror(number).lower() if number else str(error)


def _handshake_failure(url: Url, cause: BaseException | None) -> HttpError:
    import ssl

    if isinstance(cause, ssl.SSLCertVerificationError):
        return BadCertificate(
            f"The certificate of {url.authority} is not trusted: {cause.verify_message.rstrip('.')}"
            ". If your site has its own authority, name its certificate file in SSL_CERT_FILE."
        )
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
        return BadCertificate(
            f"Could not set up TLS with {url.authority} ({cause.reason}). "
            "If it serves plain HTTP, its address starts with http://."
        )
    return Dropped(f"{url.authority} closed the connection while TLS was being set up.")
