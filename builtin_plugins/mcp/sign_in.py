"""OAuth for an HTTP server. The SDK finds the issuer, registers us, and keeps and renews tokens."""

import os
from functools import partial
from typing import Any

import httpx2
from mcp.client.oauth import FileOAuthStore, OAuthApp, OAuthError, UserAuth

from clio_coder.builtin_plugins.common.network import parse_url, proxy_for, tls_context
from clio_coder.builtin_plugins.common.oauth import loopback_redirect
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.settings import Settings

STORE = "private/mcp-oauth-1"
"""In the state folder, where commands can't read it. The number is the format's version."""


def http_options(address: str) -> dict[str, Any]:
    proxy = proxy_for(parse_url(address))
    login = f"{proxy.login}@" if proxy and proxy.login else ""
    through = f"{proxy.scheme}://{login}{proxy.host_and_port}" if proxy else None
    return {"verify": tls_context(), "trust_env": False, "proxy": through}


def auth_for(settings: Settings, address: str, redirect: str = "http://127.0.0.1") -> UserAuth:
    """It never opens a browser by itself: a request that needs one raises."""
    app = OAuthApp(
        "clio-coder",
        store=FileOAuthStore(settings.directories.state / STORE, encryption_key=None),
        redirect_uri=f"{redirect}/{{issuer_hash}}/callback",
        http_client_factory=partial(httpx2.AsyncClient, **http_options(address)),
    )
    return app.auth(address, user_id="local")


async def stored_auth(settings: Settings, address: str) -> UserAuth | None:
    if not (settings.directories.state / STORE).exists():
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
