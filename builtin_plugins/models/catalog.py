"""Asks a server what it offers and what it has loaded. Nothing here makes a model generate."""

from contextlib import suppress
from typing import Any, NamedTuple

import trio
from msgspec.json import decode, encode

from clio_coder.builtin_plugins.common.http import Client
from clio_coder.builtin_plugins.models.endpoints import Endpoint, Loaded
from clio_coder.builtin_plugins.models.failures import failure
from clio_coder.schemas.errors import UserError

LIST_SECONDS = 10
PROBE_SECONDS = 2
LOAD_SECONDS = 300
MAX_PAGE_BYTES = 16 << 20
WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_input_tokens")
OWNERS = {
    "llamacpp": "llamacpp",
    "library": "ollama",
    "organization_owner": "lmstudio",
    "vllm": "vllm",
    "sglang": "sglang",
    "lemonade": "lemonade",
}
"""Which runtime a list of models gives away by its `owned_by`."""
ODD_SHAPE = (LookupError, TypeError, AttributeError, ValueError)


class Listing(NamedTuple):
    windows: dict[str, int | None]
    """By model."""
    runtime: str | None = None


async def list_models(client: Client, endpoint: Endpoint, seconds: float = LIST_SECONDS) -> Listing:
    is_paged = endpoint.target.runtime == "anthropic"
    address = endpoint.address("/models?limit=1000" if is_paged else "/models")
    with trio.move_on_after(seconds):
        try:
            page = await _get(client, endpoint, address)
            entries = (page if isinstance(page, list) else page["data"]) or []
            windows = {
                str(entry["id"]).removeprefix("models/"): _window(entry) for entry in entries
            }
            owners = (OWNERS.get(entry.get("owned_by")) for entry in entries)
            return Listing(windows, next(filter(None, owners), None))
        except ODD_SHAPE:
            message = f"{endpoint.shown_url} did not answer with a list of models. Check the url."
            raise UserError(message) from None
    raise UserError(f"{endpoint.shown_url} did not list its models within {seconds:g} s.")


async def find_loaded(client: Client, endpoint: Endpoint, model: str) -> Loaded:
    """Return what little or much the server tells in a moment."""
    found, runtime = Loaded(), endpoint.target.runtime
    with trio.move_on_after(PROBE_SECONDS), suppress(UserError, *ODD_SHAPE):
        if runtime not in PROBES:
            listing = await list_models(client, endpoint)
            found, runtime = Loaded(listing.windows.get(model)), listing.runtime or runtime
        if runtime in PROBES:
            path, read = PROBES[runtime]
            return read(await _get(client, endpoint, endpoint.address(path, from_root=True)), model)
    return found


async def load_in_ollama(client: Client, endpoint: Endpoint, model: str) -> None:
    """A request with no prompt only loads the model."""
    address, body = endpoint.address("/api/generate", from_root=True), {"model": model}
    with trio.move_on_after(LOAD_SECONDS), suppress(UserError):
        async with client.request("POST", address, endpoint.headers, encode(body)) as reply:
            await reply.read(MAX_PAGE_BYTES)


async def _get(client: Client, endpoint: Endpoint, address: str) -> Any:
    async with client.request("GET", address, endpoint.headers) as reply:
        body = await reply.read(MAX_PAGE_BYTES)
    if reply.status >= 300:
        raise failure(endpoint, "", reply.status, body, reply.headers)
    return decode(body)


def _window(entry: dict[str, Any]) -> int | None:
    sizes = (entry.get(name) for name in WINDOW_FIELDS)
    return next((size for size in sizes if isinstance(size, int) and size > 0), None)


def _llamacpp(props: Any, model: str) -> Loaded:
    slot = int(props["default_generation_settings"]["n_ctx"])
    return Loaded(slot or None, props.get("modalities", {}).get("vision"))


def _ollama(running: Any, model: str) -> Loaded:
    for entry in running["models"]:
        if entry["name"] in (model, f"{model}:latest"):
            return Loaded(_window(entry))
    return Loaded(idle_in="ollama")


def _lmstudio(listed: Any, model: str) -> Loaded:
    entry = {entry["id"]: entry for entry in listed["data"]}[model]
    window = int(entry.get("loaded_context_length") or 0) or None
    return Loaded(window, entry.get("type") == "vlm", None if window else "lmstudio")


PROBES = {
    "llamacpp": ("/props", _llamacpp),
    "ollama": ("/api/ps", _ollama),
    "lmstudio": ("/api/v0/models", _lmstudio),
}
