"""Asks a server which models it offers, and what each of them takes."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial, reduce
from typing import Any, NamedTuple

import trio
from msgspec.json import decode, encode

from clio_coder.builtin_plugins.common.http import Client, Unreachable
from clio_coder.builtin_plugins.models.endpoints import Endpoint, with_query
from clio_coder.builtin_plugins.models.failures import (
    NotServed,
    Rejected,
    failure,
    not_answering,
    require_key,
)
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.providers import Json, ModelFacts, Provider

LIST_SECONDS, PROBE_SECONDS, HOSTED_PROBE_SECONDS, LOAD_SECONDS = 10, 2, 5, 300
MAX_PAGE_BYTES = 16 << 20
WINDOW_FIELDS = (
    *("max_model_len", "context_length", "max_context_length", "context_window"),
    *("max_input_tokens", "capabilities.context_window_tokens"),
)
VISION_FIELDS = ("capabilities.image_input.supported", "capabilities.vision")
MODALITY_FIELDS = ("architecture.input_modalities", "capabilities.input_modalities")
ODD_SHAPE = (LookupError, TypeError, AttributeError, ValueError, RecursionError)
"""What reading a page raises when it is not the JSON that we expect."""


class Listing(NamedTuple):
    models: dict[str, ModelFacts]
    provider: Provider | None = None
    """The kind of server, if the list gives it away."""

    def facts_of(self, model: str) -> ModelFacts | None:
        """An alias is listed with its date, and Ollama adds a tag."""
        pattern = re.escape(model) + r"(-\d{8}|:latest)"
        alike = (facts for name, facts in self.models.items() if re.fullmatch(pattern, name))
        return self.models.get(model) or next(alike, None)


async def list_models(client: Client, endpoint: Endpoint, seconds: float = LIST_SECONDS) -> Listing:
    if not (list_address := endpoint.provider.list_address):
        raise NotServed(f"{endpoint.provider.name} has no list of the models that you may use.")
    base, _, query = endpoint.url.partition("?")
    with trio.move_on_after(seconds):
        try:
            page = await get_json(client, endpoint, with_query(list_address(base), query))
            entries = (
                page if isinstance(page, list) else page["data" if "data" in page else "models"]
            )
            models = {
                str(entry.get("id") or entry["slug"]).removeprefix("models/"): _facts(entry)
                for entry in entries or []
                if entry.get("visibility") != "hide"
            }
            owners = {entry.get("owned_by") for entry in entries or []}
            kinds = (kind for kind in endpoint.providers if kind.owner and kind.owner in owners)
            return Listing(models, next(kinds, None))
        except ODD_SHAPE:
            message = f"{endpoint.shown_url} did not answer with a list of models. Check the url."
            raise UserError(message) from None
    raise UserError(f"{endpoint.shown_url} did not list its models within {seconds:g} s.")


async def find_facts(
    client: Client, endpoint: Endpoint, model: str, *, may_load: Callable[[], None] | None = None
) -> ModelFacts:
    """Return what the server tells in a moment, which may be nothing.

    A model is loaded only if `may_load` is given, which is called first.
    """
    found, provider, fetch = ModelFacts(), endpoint.provider, partial(_fetch, client, endpoint)
    if not provider.tells_facts:
        return found
    seconds = HOSTED_PROBE_SECONDS if provider.kind == "hosted" else PROBE_SECONDS
    with trio.move_on_after(seconds), suppress(UserError, *ODD_SHAPE):
        require_key(endpoint)
        if not (provider.probe and provider.kind == "local"):
            listing = await list_models(client, endpoint)
            found, provider = listing.facts_of(model) or found, listing.provider or provider
        if provider.probe:
            found = await provider.probe(fetch, model)
    if found.is_idle and provider.load and may_load:
        may_load()
        with trio.move_on_after(LOAD_SECONDS), suppress(UserError, *ODD_SHAPE):
            await provider.load(fetch, model)
        return (await find_facts(client, endpoint, model))._replace(is_idle=False)
    return found


async def get_json(
    client: Client, endpoint: Endpoint, address: str, body: Json | None = None
) -> Any:
    method, data = ("GET", b"") if body is None else ("POST", encode(body))
    try:
        async with client.request(method, address, endpoint.headers, data) as reply:
            page = await reply.read(MAX_PAGE_BYTES + 1)
    except Unreachable as error:
        raise UserError(not_answering(endpoint, error)) from None
    if len(page) > MAX_PAGE_BYTES:
        raise UserError(f"{endpoint.shown_url} sent over {MAX_PAGE_BYTES:,} bytes. Check the url.")
    if reply.status >= 300:
        raise failure(endpoint, "", reply.status, page, reply.headers)
    return decode(page)


async def _fetch(client: Client, endpoint: Endpoint, path: str, body: Json | None = None) -> Any:
    with suppress(Rejected):
        return await get_json(client, endpoint, endpoint.address(path, from_root=True), body)
    return None


def _facts(entry: Json) -> ModelFacts:
    def first(kind: type[object], *paths: str) -> Any:
        values: Iterable[Any] = (reduce(_below, path.split("."), entry) for path in paths)
        return next((v for v in values if (v is False or v) and isinstance(v, kind)), None)

    def supported(path: str) -> tuple[str, ...]:
        options = first(dict, path) or {}
        return tuple(name for name, option in options.items() if _below(option, "supported"))

    modalities = first(list, *MODALITY_FIELDS)
    window = first(int, *WINDOW_FIELDS)
    return ModelFacts(
        window if window and window > 0 else None,
        "image" in modalities if modalities else first(bool, *VISION_FIELDS),
        first(int, "max_tokens") if "max_input_tokens" in entry else None,
        supported("capabilities.thinking.types"),
        supported("capabilities.effort")
        or tuple(first(list, "capabilities.reasoning.effort_levels") or ()),
    )


def _below(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None
