"""The SDK's transports on our own processes and network rules, and OAuth for HTTP."""

import contextlib
import os
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

import anyio
import httpx2
import trio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.oauth import FileOAuthStore, OAuthApp, OAuthError, UserAuth
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from clio_coder.builtin_plugins.common.credentials import loopback_redirect
from clio_coder.builtin_plugins.common.net import parse_url, proxy_for, tls_context
from clio_coder.builtin_plugins.mcp.declarations import ServerConfig, expanded
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Process
from clio_coder.schemas.settings import Settings

TOKEN_STORE = "private/mcp-oauth-1"
"""In the state folder, where commands can't read it. The number is the format's version."""
MAX_MESSAGE_BYTES = 16 << 20
TOO_LARGE = f"it sent a message of more than {MAX_MESSAGE_BYTES >> 20} MiB."
Log = Callable[[bytes], None]


def http_options(address: str) -> dict[str, Any]:
    proxy = proxy_for(parse_url(address))
    login = f"{proxy.login}@" if proxy and proxy.login else ""
    through = f"{proxy.scheme}://{login}{proxy.host_and_port}" if proxy else None
    return {"verify": tls_context(), "trust_env": False, "proxy": through}


def auth_for(settings: Settings, address: str, redirect: str = "http://127.0.0.1") -> UserAuth:
    """Return the SDK's OAuth client, which finds the issuer, registers us and renews tokens.

    It never opens a browser by itself: a request that needs one raises.
    """
    app = OAuthApp(
        "clio-coder",
        store=FileOAuthStore(settings.directories.state / TOKEN_STORE, encryption_key=None),
        redirect_uri=f"{redirect}/{{issuer_hash}}/callback",
        http_client_factory=partial(httpx2.AsyncClient, **http_options(address)),
    )
    return app.auth(address, user_id="local")


async def stored_auth(settings: Settings, address: str) -> UserAuth | None:
    if not (settings.directories.state / TOKEN_STORE).exists():
        return None
    auth = auth_for(settings, address)
    return None if (await auth.status()).state == "not_authorized" else auth


async def sign_in(settings: Settings, address: str) -> None:
    session_id = os.urandom(16).hex()
    try:
        async with loopback_redirect() as redirect:
            auth = auth_for(settings, address, redirect.origin)
            request = await auth.start_authorization(session_id=session_id)
            returned = await redirect.follow(request.url, request.state)
        await auth.finish_authorization(returned, session_id=session_id)
    except OAuthError as error:
        raise UserError(f"The sign-in failed: {error}. A token can go in its headers.") from None


@contextlib.asynccontextmanager
async def over_pipes(process: Process, log: Log) -> AsyncIterator[Any]:
    """The SDK's own stdio transport starts a process that would outlive a kill of ours."""
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
    with to_client, incoming, outgoing, from_client:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_read, process, to_client, log)
            nursery.start_soon(_write, process, from_client)
            yield incoming, outgoing
            nursery.cancel_scope.cancel()


async def _read(process: Process, to_client: MemoryObjectSendStream[Any], log: Log) -> None:
    pending = bytearray()
    with to_client, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
        while chunk := await process.receive():
            pending += chunk
            if len(pending) > MAX_MESSAGE_BYTES:
                raise UserError(TOO_LARGE)
            if b"\n" not in chunk:
                continue
            *lines, pending = pending.split(b"\n")
            for line in lines:
                try:
                    text = line.decode(errors="replace")
                    message = jsonrpc_message_adapter.validate_json(text, by_name=False)
                except ValueError:
                    # Many servers print a banner or a log line among their messages.
                    log(bytes(line) + b"\n")
                else:
                    await to_client.send(SessionMessage(message))


async def _write(process: Process, from_client: MemoryObjectReceiveStream[SessionMessage]) -> None:
    async for sent in from_client:
        line = sent.message.model_dump_json(by_alias=True, exclude_unset=True)
        # A server that has gone is noticed by the end of its output.
        with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await process.send(f"{line}\n".encode())


@contextlib.asynccontextmanager
async def over_http(server: ServerConfig, settings: Settings, log: Log) -> AsyncIterator[Any]:
    launch = expanded(server)
    has_own_token = any(name.lower() == "authorization" for name in launch.headers)

    async def note_refusal(response: httpx2.Response) -> None:
        if response.status_code in (401, 403):
            login = "" if has_own_token else f", or sign in: clio-coder mcp login {server.id}"
            log(f"HTTP {response.status_code}. Check the entry's headers{login}\n".encode())

    client = httpx2.AsyncClient(
        # Compressed, a body could be far larger than the bytes that we count.
        headers={"Accept-Encoding": "identity", **launch.headers},
        auth=None if has_own_token else await stored_auth(settings, launch.url),
        timeout=None,
        event_hooks={"response": [note_refusal, _limit_body]},
        **http_options(launch.url),
    )
    transport = streamable_http_client(
        launch.url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES
    )
    async with client, transport as streams:
        yield streams


async def _limit_body(response: httpx2.Response) -> None:
    """The SDK limits each event of a stream, but not a plain body."""
    if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = LimitedBody(response.stream)


class LimitedBody(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._body:
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES:
                raise httpx2.StreamError(TOO_LARGE)
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()
