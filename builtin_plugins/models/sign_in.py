"""Sign in with ChatGPT, as OpenAI documents it for open-source apps: OpenID Connect with PKCE."""

import hashlib
import json
import secrets
import socket
import time
import uuid
from base64 import urlsafe_b64encode
from contextlib import ExitStack, aclosing, suppress
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.console import require_extra, say
from clio_coder.builtin_plugins.common.credentials import (
    Credential,
    CredentialStore,
    loopback_redirect,
)
from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.http import Client
from clio_coder.builtin_plugins.common.locks import locked
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.schemas.errors import UserError

NEW_CLIENT = "dynamic_agent_client"
RESOURCE = "https://api.openai.com/v1"
PLAN_SCOPE = "chatgpt.tokens.use.direct"
SCOPES = f"openid profile email offline_access resource.invoke {PLAN_SCOPE}"
REQUEST_SECONDS = 30
RENEW_EARLY_SECONDS = 120


async def sign_in(store: CredentialStore, name: str, issuer: str) -> None:
    await require_extra("chatgpt", "jwt", "cryptography")
    known, server = store.read().get(name, Credential()), await _discover(issuer)
    state, nonce, verifier = (secrets.token_urlsafe(48) for _ in range(3))
    challenge = urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
    async with loopback_redirect() as redirect:
        callback = {"redirect_uri": f"{redirect.origin}/auth/callback", "resource": RESOURCE}
        query = {
            "client_id": known.client_id or NEW_CLIENT,
            **({} if known.client_id else {"agent_name_hint": "clio-coder"}),
            "ext_agent_host_id": _host_id(store),
            "response_type": "code",
            "scope": SCOPES,
            "state": state,
            "nonce": nonce,
            "code_challenge": challenge.decode(),
            "code_challenge_method": "S256",
        }
        address = f"{server['authorization_endpoint']}?{urlencode(query | callback)}"
        returned = dict(parse_qsl(urlsplit(await redirect.follow(address, state)).query))
    client_id = known.client_id or returned.get("client_id", "")
    if not (client_id and "code" in returned) or returned.get("client_id", client_id) != client_id:
        raise UserError(f"The sign-in failed ({_cause(returned)}). Nothing was stored.")
    grant = {"grant_type": "authorization_code", "code": returned["code"], "client_id": client_id}
    tokens = await _fetch(server["token_endpoint"], grant | callback | {"code_verifier": verifier})
    identity = _identity(tokens, await _fetch(server["jwks_uri"]), issuer, client_id, nonce)
    if known.account not in ("", identity["sub"]):
        raise UserError(
            f"{name} belongs to another account. First run: clio-coder auth logout {name}"
        )
    if PLAN_SCOPE not in str(tokens.get("scope", "")).split():
        raise UserError(
            "The use of your ChatGPT plan was not allowed. Sign in again, and allow it."
        )
    account = Credential(issuer=issuer, client_id=client_id, account=identity["sub"])
    store.put(name, _with_tokens(account, tokens))
    say(f"Signed in as {one_line(str(identity.get('email') or identity['sub']))}.")


async def access_token(store: CredentialStore, name: str, issuer: str, refused: str | None) -> str:
    """Return a token that is fit to try, renewing the stored one if need be."""

    def usable() -> str:
        now = store.read().get(name, Credential())
        is_fresh = now.expires / 1000 > time.time() + RENEW_EARLY_SECONDS
        return now.access if is_fresh and now.access != refused else ""

    if token := usable():
        return token
    # A refresh token works once, so one process renews at a time and never loses the answer.
    with trio.CancelScope(shield=True), ExitStack() as stack:
        await trio.to_thread.run_sync(stack.enter_context, locked(store.path.with_stem("renewal")))
        if token := usable():
            return token
        old = store.read().get(name, Credential())
        grant = {"grant_type": "refresh_token", "refresh_token": old.refresh}
        grant |= {"client_id": old.client_id, "resource": RESOURCE}
        try:
            address = (await _discover(issuer))["token_endpoint"]
            new = _with_tokens(old, await _fetch(address, grant))
        except UserError as error:
            advice = f"To sign in again, run: clio-coder auth login {name}"
            raise UserError(f"The sign-in of {name} was not renewed. {error} {advice}") from None
        store.put(name, new)
    return new.access


async def revoke(credential: Credential) -> bool:
    form = {"token": credential.refresh, "token_type_hint": "refresh_token"}
    with suppress(UserError, KeyError):
        address = (await _discover(credential.issuer))["revocation_endpoint"]
        await _fetch(address, form | {"client_id": credential.client_id})
        return True
    return False


def _with_tokens(old: Credential, tokens: dict[str, Any]) -> Credential:
    access, seconds = tokens.get("access_token"), tokens.get("expires_in")
    if not (access and isinstance(access, str) and isinstance(seconds, int | float)):
        raise UserError(f"{old.issuer} sent no token.")
    refresh = str(tokens.get("refresh_token") or old.refresh)
    return replace(old, access=access, refresh=refresh, expires=int(time.time() + seconds) * 1000)


def _identity(
    tokens: dict[str, Any], keys: dict[str, Any], issuer: str, client_id: str, nonce: str
) -> dict[str, Any]:
    import jwt

    try:
        token = tokens["id_token"]
        key = jwt.PyJWKSet.from_dict(keys)[jwt.get_unverified_header(token)["kid"]]
        claims = jwt.decode(
            token,
            key,
            ["RS256"],
            {"require": ["exp", "sub", "nonce"]},
            audience=client_id,
            issuer=issuer,
            leeway=300,
        )
    except (jwt.PyJWTError, KeyError) as error:
        raise UserError(f"The sign-in's identity is not valid ({error}). Try again.") from None
    if claims["nonce"] != nonce:
        raise UserError("The identity that came back is another sign-in's. Try again.")
    return claims


def _host_id(store: CredentialStore) -> str:
    """It is steady for each computer, also among those that share a home."""
    file = store.path.with_name("host-id")
    if not file.exists():
        write_atomically(file, json.dumps({"version": 1, "seed": secrets.token_hex()}).encode())
    digest = hashlib.sha256(file.read_bytes() + socket.gethostname().encode()).digest()
    return uuid.UUID(bytes=digest[:16], version=4).urn


async def _discover(issuer: str) -> dict[str, Any]:
    found = await _fetch(f"{issuer}/.well-known/openid-configuration")
    own = {key: value for key, value in found.items() if str(value).startswith(f"{issuer}/")}
    if not {"authorization_endpoint", "token_endpoint", "jwks_uri"} <= own.keys():
        raise UserError(f"{issuer} does not describe its sign-in. Try again later.")
    return own


async def _fetch(address: str, form: dict[str, str] | None = None) -> dict[str, Any]:
    headers = {"content-type": "application/x-www-form-urlencoded"} if form else {}
    method, body, host = "POST" if form else "GET", urlencode(form or {}), urlsplit(address).netloc
    with trio.move_on_after(REQUEST_SECONDS):
        async with (
            aclosing(Client()) as client,
            client.request(method, address, headers, body.encode()) as reply,
        ):
            data = await reply.read(1 << 20)
        answer: dict[str, Any] = {}
        with suppress(ValueError, TypeError, RecursionError):
            answer = dict(json.loads(data))
        if reply.status >= 300:
            raise UserError(f"{host} refused (HTTP {reply.status}: {_cause(answer)}).")
        return answer
    raise UserError(f"{host} gave no answer in {REQUEST_SECONDS} s.")


def _cause(answer: dict[str, Any]) -> str:
    return one_line(str(answer.get("error_description") or answer.get("error") or "no cause"), 200)
