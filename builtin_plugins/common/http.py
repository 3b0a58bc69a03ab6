"""The one HTTP client: httpcore, with the environment's proxies and the system's certificates.

It has no time limits once connected, follows no redirects and decompresses nothing: those are for
its caller to decide.
"""

import os
import socket
import ssl
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import unquote

import httpcore2 as httpcore
import trio
from socksio import SOCKSError

from clio_coder import __version__
from clio_coder.builtin_plugins.common.net import PORTS, Url, parse_url, proxy_for, tls_context
from clio_coder.schemas.errors import UserError

CONNECT_SECONDS = 20
IDLE_SECONDS = 60
"""Routers forget an idle connection without telling either end."""
BROKEN = (httpcore.NetworkError, httpcore.RemoteProtocolError)


class HttpError(UserError):
    """The exchange failed below the level of status codes."""


class Unreachable(HttpError):
    """No connection could be made."""


class BadCertificate(HttpError):
    """TLS could not be set up, and trying again won't help."""


class Dropped(HttpError):
    """The connection broke before the response was whole."""


class Response:
    """Iterate over it for the body as it arrives."""

    def __init__(self, url: Url, response: httpcore.Response) -> None:
        self._url, self.chunks = url, response.aiter_stream()
        self.status = response.status
        self.headers = {k.decode().lower(): v.decode("latin-1") for k, v in response.headers}

    def __aiter__(self) -> "Response":
        return self

    async def __anext__(self) -> bytes:
        try:
            return await anext(self.chunks)
        except BROKEN:
            raise _dropped(self._url) from None

    async def read(self, limit: int) -> bytes:
        """Return the rest of the body, or its first `limit` bytes."""
        body = bytearray()
        async for chunk in self:
            body += chunk
            if len(body) > limit:
                break
        return bytes(body[:limit])


class VettingBackend(httpcore.TrioBackend):
    """Dials only addresses that `vet` has seen, so a name can't change its meaning in between."""

    def __init__(self, vet: Callable[[str], None]) -> None:
        self._vet = vet

    async def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> Any:
        found = await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        addresses = [str(entry[4][0]) for entry in found]
        for address in addresses:
            self._vet(address)
        for address in addresses[:-1]:
            with suppress(httpcore.ConnectError, httpcore.ConnectTimeout):
                return await super().connect_tcp(address, port, CONNECT_SECONDS / 4)
        return await super().connect_tcp(addresses[-1], port, CONNECT_SECONDS)


class Client:
    def __init__(self, vet: Callable[[str], None] | None = None) -> None:
        """`vet` may raise to refuse an IP address. It sees nothing that goes through a proxy."""
        self._vet = vet
        self._pools: dict[tuple[bool, Url | None], httpcore.AsyncConnectionPool] = {}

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
        try:
            opened = await self._send(method, url, proxy, headers or {}, body, on_sent)
        except (httpcore.LocalProtocolError, UnicodeError):
            # The library's own message quotes the value, which may be a key.
            text = f"A key or header for {url.authority} holds a character that HTTP can't carry."
            raise HttpError(text) from None
        except (httpcore.ProxyError, SOCKSError) as error:
            words = f"HTTP {error}" if str(error)[:3].isdigit() else str(error).rstrip(".")
            who = f"The proxy {proxy.authority if proxy else ''}"
            raise Unreachable(f"{who} refused {url.host_and_port} ({words}).") from None
        except (httpcore.ConnectError, httpcore.ConnectTimeout, socket.gaierror) as error:
            raise _connect_failure(url, proxy, error) from None
        except BROKEN:
            raise _dropped(url) from None
        response = Response(url, opened)
        try:
            yield response
        finally:
            with trio.CancelScope(shield=True):
                await response.chunks.aclose()
                await opened.aclose()

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            while self._pools:
                await self._pools.popitem()[1].aclose()

    async def _send(
        self,
        method: str,
        url: Url,
        proxy: Url | None,
        given: Mapping[str, str],
        body: bytes,
        on_sent: Callable[[], None],
    ) -> httpcore.Response:
        is_new = is_tunnelling = False

        async def trace(event: str, info: dict[str, Any]) -> None:
            nonlocal is_new, is_tunnelling
            is_new |= event.endswith("connect_tcp.started")
            if event == "http11.send_request_headers.started":
                is_tunnelling = info["request"].method == b"CONNECT"
            elif event == "http11.receive_response_headers.started" and not is_tunnelling:
                on_sent()

        headers = {"host": url.authority, "user-agent": f"clio-coder/{__version__}"}
        headers["accept-encoding"] = "identity"
        if url.login:
            headers["authorization"] = f"Basic {b64encode(':'.join(_login(url)).encode()).decode()}"
        headers |= {name.lower(): value for name, value in given.items()}
        if body or method == "POST":
            headers["content-length"] = str(len(body))
        port = None if url.port == PORTS[url.scheme] else url.port
        request = httpcore.Request(
            method,
            httpcore.URL(scheme=url.scheme, host=url.host, port=port, target=url.target),
            headers=[(k.encode("ascii"), v.encode("ascii")) for k, v in headers.items()],
            content=body,
            extensions={"timeout": {"connect": CONNECT_SECONDS}, "trace": trace},
        )
        while True:
            try:
                return await self._pool(url, proxy).handle_async_request(request)
            except BROKEN:
                # Otherwise the server closed a kept connection just as we wrote.
                if is_new:
                    raise

    def _pool(self, url: Url, proxy: Url | None) -> httpcore.AsyncConnectionPool:
        key = url.is_secure, proxy
        if key not in self._pools:
            through = proxy and httpcore.Proxy(
                f"{proxy.scheme}://{proxy.host_and_port}",
                auth=_login(proxy) if proxy.login else None,
                ssl_context=tls_context() if proxy.is_secure else None,
            )
            self._pools[key] = httpcore.AsyncConnectionPool(
                ssl_context=tls_context() if url.is_secure else None,
                proxy=through or None,
                max_connections=None,
                keepalive_expiry=IDLE_SECONDS,
                network_backend=VettingBackend(self._vet) if self._vet and not proxy else None,
            )
        return self._pools[key]


def _login(url: Url) -> tuple[str, str]:
    name, _, password = url.login.partition(":")
    return unquote(name), unquote(password)


def _dropped(url: Url) -> Dropped:
    return Dropped(f"The connection to {url.authority} broke before the reply ended.")


def _connect_failure(url: Url, proxy: Url | None, error: BaseException) -> HttpError:
    is_late, is_tls = isinstance(error, httpcore.ConnectTimeout), False
    while True:
        is_tls |= isinstance(error, trio.BrokenResourceError)
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        elif isinstance(inner := error.__cause__ or next(iter(error.args), None), BaseException):
            error = inner
        else:
            break
    if isinstance(error, ssl.SSLCertVerificationError):
        return BadCertificate(
            f"The certificate of {url.authority} is not trusted: {error.verify_message.rstrip('.')}"
            ". If your site has its own authority, name its certificate file in SSL_CERT_FILE."
        )
    if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
        return BadCertificate(
            f"Could not set up TLS with {url.authority} ({error.reason}). "
            "If it serves plain HTTP, its address starts with http://."
        )
    if is_tls:
        return Dropped(f"{url.authority} closed the connection while TLS was being set up.")
    if is_late:
        cause = f"no answer in {CONNECT_SECONDS} s"
    elif isinstance(error, socket.gaierror):
        cause = "the name was not found"
    else:
        cause = os.strerror(n).lower() if (n := getattr(error, "errno", None)) else str(error)
    name = f"the proxy {proxy.authority}" if proxy else url.authority
    return Unreachable(f"Could not connect to {name}: {cause}.")
