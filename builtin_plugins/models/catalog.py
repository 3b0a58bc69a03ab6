"""Asks servers which models they offer, and what each model accepts."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial, reduce
from itertools import chain, count
from typing import Any, NamedTuple

import trio
from msgspec.json import decode, encode

from clio_coder.builtin_plugins.common.http import Client, Unreachable
from clio_coder.builtin_plugins.models.contract import Discovery, Target
from clio_coder.builtin_plugins.models.endpoints import (
    AUTOMATIC,
    BUILT_IN,
    Endpoint,
    Endpoints,
    all_targets,
    api_url,
    default_model,
    key_in_environment,
    with_query,
)
from clio_coder.builtin_plugins.models.failures import (
    NotServed,
    Rejected,
    failure,
    not_answering,
    require_key,
)
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import BUILT_IN_RUNTIME, ModelInfo, Offer
from clio_coder.schemas.providers import Json, ModelFacts, Provider
from clio_coder.schemas.settings import Settings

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
ANY_SERVER = "openai-compat"
SURVEY_SECONDS = 5
DISCOVERY_SECONDS = 1.5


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


Answers = Mapping[str, Listing | UserError]


async def survey(
    client: Client, endpoints: Endpoints, settings: Settings, targets: list[Target]
) -> Answers:
    """Return, by id, what each target lists or why it doesn't. Our own server is not started."""
    answers: dict[str, Listing | UserError] = {}

    async def ask(target: Target) -> None:
        try:
            endpoint = await endpoints.open(settings, target, None)
            require_key(endpoint)
            answers[target.id] = await list_models(client, endpoint, SURVEY_SECONDS)
        except UserError as error:
            answers[target.id] = error

    async with trio.open_nursery() as nursery:
        for target in targets:
            if target.runtime != BUILT_IN_RUNTIME:
                nursery.start_soon(ask, target)
    return answers


def known_models(settings: Settings, targets: list[Target], answers: Answers) -> list[ModelInfo]:
    """Return the models that the settings name, then the others that the servers list."""
    found = []
    for target in targets:
        answer = answers.get(target.id)
        listed = answer.models if isinstance(answer, Listing) else {}
        named = [default_model(settings, target), target.default_model, *target.wire_models]
        named += [AUTOMATIC] if target.runtime == BUILT_IN_RUNTIME else sorted(listed)
        for model in dict.fromkeys(filter(None, named)):
            window = target.capabilities.context_window or listed.get(model, ModelFacts()).window
            found.append(ModelInfo(target.id, model, window))
    return found


async def find_offers(
    client: Client, endpoints: Endpoints, settings: Settings, has_built_in: bool
) -> list[Offer]:
    taken, offers = set(all_targets(settings)), []
    for name, usual in endpoints.providers.items():
        if usual.model and (key := key_in_environment(*usual.key_variables)):
            label = f"{name}/{usual.model}, with the key in {key.source}"
            offers.append(_offer(taken, label, name, None, usual.model))
    for url, listing in (await _find_servers(client, endpoints, settings)).items():
        if models := [name for name in listing.models if "embed" not in name.lower()]:
            runtime = listing.provider.name if listing.provider else ANY_SERVER
            label = f"{models[0]} at {url} ({runtime})"
            offers.append(_offer(taken, label, runtime, url, models[0]))
    if has_built_in:
        label = "the built-in local model (a download, the first time)"
        offers.append(
            Offer(label, {"id": free_id(taken, BUILT_IN.id), "runtime": BUILT_IN_RUNTIME})
        )
    return offers


async def _find_servers(
    client: Client, endpoints: Endpoints, settings: Settings
) -> dict[str, Listing]:
    urls = settings.of(Discovery).servers
    listings: dict[str, Listing] = {}

    async def ask(url: str) -> None:
        # Nobody knows yet who listens there, so no key goes along.
        target = Target(url, ANY_SERVER)
        with suppress(UserError):
            address, kinds = api_url(url, "chat"), tuple(endpoints.providers.values())
            endpoint = Endpoint(target, endpoints.provider(target), address, providers=kinds)
            listings[url] = await list_models(client, endpoint, DISCOVERY_SECONDS)

    async with trio.open_nursery() as nursery:
        for url in urls:
            nursery.start_soon(ask, url)
    return {url: listings[url] for url in urls if url in listings}


def _offer(taken: set[str], label: str, runtime: str, url: str | None, model: str | None) -> Offer:
    target = {"id": free_id(taken, runtime), "runtime": runtime, "url": url, "defaultModel": model}
    return Offer(label, {key: value for key, value in target.items() if value})


def free_id(taken: set[str], wanted: str) -> str:
    """Return an id that is not taken, and take it."""
    numbered = (f"{wanted}-{number}" for number in count(2))
    name = next(name for name in chain([wanted], numbered) if name not in taken)
    taken.add(name)
    return name
