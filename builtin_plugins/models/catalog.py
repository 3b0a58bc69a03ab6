"""Asks a server which models it offers."""

from typing import Any, NamedTuple

import trio
from msgspec.json import decode

from clio_coder.builtin_plugins.common.http import Client, Unreachable
from clio_coder.builtin_plugins.models.endpoints import Endpoint
from clio_coder.builtin_plugins.models.failures import failure, not_answering
from clio_coder.schemas.errors import UserError

LIST_SECONDS = 10
MAX_PAGE_BYTES = 16 << 20
WINDOW_FIELDS = (
    "max_model_len",
    "context_length",
    "max_context_length",
    "context_window",
    "max_input_tokens",
)
OWNERS = {
    "llamacpp": "llamacpp",
    "library": "ollama",
    "organization_owner": "lmstudio",
    "vllm": "vllm",
    "sglang": "sglang",
    "lemonade": "lemonade",
}
"""Which runtime a list of models gives away by its `owned_by`."""
ODD_SHAPE = (LookupError, TypeError, AttributeError, ValueError, RecursionError)
"""What reading a page raises when it is not the JSON that we expect."""


class Listing(NamedTuple):
    windows: dict[str, int | None]
    """By model."""
    runtime: str | None = None


async def list_models(client: Client, endpoint: Endpoint, seconds: float = LIST_SECONDS) -> Listing:
    is_paged = endpoint.target.runtime == "anthropic"
    address = endpoint.address("/models?limit=1000" if is_paged else "/models")
    with trio.move_on_after(seconds):
        try:
            page = await get_json(client, endpoint, address)
            entries = (page if isinstance(page, list) else page["data"]) or []
            windows = {
                str(entry["id"]).removeprefix("models/"): window_in(entry) for entry in entries
            }
            owners = (OWNERS.get(entry.get("owned_by")) for entry in entries)
            return Listing(windows, next(filter(None, owners), None))
        except ODD_SHAPE:
            message = f"{endpoint.shown_url} did not answer with a list of models. Check the url."
            raise UserError(message) from None
    raise UserError(f"{endpoint.shown_url} did not list its models within {seconds:g} s.")


async def get_json(client: Client, endpoint: Endpoint, address: str) -> Any:
    try:
        async with client.request("GET", address, endpoint.headers) as reply:
            body = await reply.read(MAX_PAGE_BYTES + 1)
    except Unreachable as error:
        raise UserError(not_answering(endpoint, error)) from None
    if len(body) > MAX_PAGE_BYTES:
        raise UserError(f"{endpoint.shown_url} sent over {MAX_PAGE_BYTES:,} bytes. Check the url.")
    if reply.status >= 300:
        raise failure(endpoint, "", reply.status, body, reply.headers)
    return decode(body)


def window_in(entry: dict[str, Any]) -> int | None:
    sizes = (entry.get(name) for name in WINDOW_FIELDS)
    return next((size for size in sizes if isinstance(size, int) and size > 0), None)
