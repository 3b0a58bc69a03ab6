"""Asks servers which models they offer, and what each model accepts."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial, reduce
from itertools import chain, count
from typing import Any, NamedTuple

import trio
from msgspec.json import decode, encode

from clio_coder.builtin_plugins.common.http import Unreachable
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
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import (
    BUILT_IN_RUNTIME,
    AdoptOffer,
    FindOffers,
    ListModels,
    ModelInfo,
    Offer,
    Progress,
    StartLocalModel,
)
from clio_coder.schemas.providers import Json, ModelFacts, Provider
from clio_coder.schemas.settings import SaveSettings, Settings

LIST_SECONDS, PROBE_SECONDS, HOSTED_PROBE_SECONDS, LOAD_SECONDS = 10, 2, 5, 300
MAX_PAGE_BYTES = 16 << 20
WINDOW_FIELDS = (
    *("max_model_len", "context_length", "max_context_length", "context_window"),
    *("max_input_tokens", "capabilities.context_window_tokens"),
)
VISION_FIELDS = ("capabilities.image_input.supported", "capabilities.vision")
MODALITY_FIELDS = ("architecture.input_modalities", "capabilities.input_modalities")
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, RecursionError)
"""What reading a page raises when it is not the JSON that we expect."""
ANY_SERVER = "openai-compat"
LIST_EACH_SECONDS = 5
DISCOVERY_SECONDS = 1.5


class Listing(NamedTuple):
    """The models that one server lists."""

    models: dict[str, ModelFacts]
    provider: Provider | None = None
    """The kind of server, if the list gives it away."""

    def facts_of(self, model: str) -> ModelFacts | None:
        """Find a model also by its alias: lists add a date to the name, and Ollama adds a tag."""
        pattern = re.escape(model) + r"(-\d{8}|:latest)"
        alike = (facts for name, facts in self.models.items() if re.fullmatch(pattern, name))
        return self.models.get(model) or next(alike, None)


Listings = Mapping[str, Listing | UserError]
"""By a target's id, what it lists or why it doesn't."""


class Catalog:
    """Asks servers for their lists of models, and for facts about one model."""

    def __init__(self, bus: Bus) -> None:
        self._bus, self._endpoints = bus, bus.instance(Endpoints)

    async def list_all(self, request: ListModels) -> list[ModelInfo]:
        settings, targets = request.settings, list(all_targets(request.settings).values())
        listings = {} if request.offline else await self.list_each(settings, targets)
        return known_models(settings, targets, listings)

    async def list_each(self, settings: Settings, targets: list[Target]) -> Listings:
        """Ask all the targets at once. Our own server is not started."""
        listings: dict[str, Listing | UserError] = {}

        async def ask(target: Target) -> None:
            try:
                endpoint = await self._endpoints.open(settings, target, None)
                require_key(endpoint)
                listings[target.id] = await self.list_models(endpoint, LIST_EACH_SECONDS)
            except UserError as error:
                listings[target.id] = error

        async with trio.open_nursery() as nursery:
            for target in targets:
                if target.runtime != BUILT_IN_RUNTIME:
                    nursery.start_soon(ask, target)
        return listings

    async def list_models(self, endpoint: Endpoint, seconds: float = LIST_SECONDS) -> Listing:
        if not (list_address := endpoint.provider.list_address):
            raise NotServed(f"{endpoint.provider.name} has no list of the models that you may use.")
        base, _, query = endpoint.url.partition("?")
        with trio.move_on_after(seconds):
            try:
                page = await self._get_json(endpoint, with_query(list_address(base), query))
                return _read_listing(page, self._endpoints.providers.values())
            except MALFORMED:
                raise UserError(
                    f"{endpoint.shown_url} did not answer with a list of models. Check the url."
                ) from None
        raise UserError(f"{endpoint.shown_url} did not list its models within {seconds:g} s.")

    async def find_facts(
        self, endpoint: Endpoint, model: str, *, may_load: bool = False
    ) -> ModelFacts:
        """Return what the server tells in a moment, which may be nothing."""
        found, provider, fetch = ModelFacts(), endpoint.provider, partial(self._fetch, endpoint)
        if not provider.tells_facts:
            return found
        seconds = HOSTED_PROBE_SECONDS if provider.kind == "hosted" else PROBE_SECONDS
        with trio.move_on_after(seconds), suppress(UserError, *MALFORMED):
            require_key(endpoint)
            if not (provider.probe and provider.kind == "local"):
                listing = await self.list_models(endpoint)
                found, provider = listing.facts_of(model) or found, listing.provider or provider
            if provider.probe:
                found = await provider.probe(fetch, model)
        if found.is_idle and provider.load and may_load:
            self._bus.publish(Progress(f"Waiting for {endpoint.target.id} to load {model}."))
            with trio.move_on_after(LOAD_SECONDS), suppress(UserError, *MALFORMED):
                await provider.load(fetch, model)
            return (await self.find_facts(endpoint, model))._replace(is_idle=False)
        return found

    async def find_offers(self, request: FindOffers) -> list[Offer]:
        taken, offers = set(all_targets(request.settings)), []
        for name, provider in self._endpoints.providers.items():
            if provider.model and (key := key_in_environment(*provider.key_variables)):
                label = f"{name}/{provider.model}, with the key in {key.source}"
                offers.append(_offer(taken, label, name, None, provider.model))
        for url, listing in (await self._find_servers(request.settings)).items():
            if models := [name for name in listing.models if "embed" not in name.lower()]:
                runtime = listing.provider.name if listing.provider else ANY_SERVER
                label = f"{models[0]} at {url} ({runtime})"
                offers.append(_offer(taken, label, runtime, url, models[0]))
        if self._bus.serves(StartLocalModel):
            target = {"id": free_id(taken, BUILT_IN.id), "runtime": BUILT_IN_RUNTIME}
            offers.append(Offer("the built-in local model (a download, the first time)", target))
        return offers

    async def _find_servers(self, settings: Settings) -> dict[str, Listing]:
        urls = settings.of(Discovery).servers
        listings: dict[str, Listing] = {}

        async def ask(url: str) -> None:
            # Nobody knows yet who listens there, so no key goes along.
            target = Target(url, ANY_SERVER)
            with suppress(UserError):
                endpoint = Endpoint(target, self._endpoints.provider(target), api_url(url, "chat"))
                listings[url] = await self.list_models(endpoint, DISCOVERY_SECONDS)

        async with trio.open_nursery() as nursery:
            for url in urls:
                nursery.start_soon(ask, url)
        return {url: listings[url] for url in urls if url in listings}

    async def _get_json(self, endpoint: Endpoint, address: str, body: Json | None = None) -> Any:
        method, data = ("GET", b"") if body is None else ("POST", encode(body))
        client = self._endpoints.client
        try:
            async with client.request(method, address, endpoint.headers, data) as reply:
                page = await reply.read(MAX_PAGE_BYTES + 1)
        except Unreachable as error:
            raise UserError(not_answering(endpoint, error)) from None
        if len(page) > MAX_PAGE_BYTES:
            raise UserError(
                f"{endpoint.shown_url} sent over {MAX_PAGE_BYTES:,} bytes. Check the url."
            )
        if reply.status >= 300:
            raise failure(endpoint, "", reply.status, page, reply.headers)
        return decode(page)

    async def _fetch(self, endpoint: Endpoint, path: str, body: Json | None = None) -> Any:
        with suppress(Rejected):
            return await self._get_json(endpoint, endpoint.address(path, from_root=True), body)
        return None


def _read_listing(page: Any, providers: Iterable[Provider]) -> Listing:
    entries = (
        page if isinstance(page, list) else page["data" if "data" in page else "models"]
    ) or []
    models = {
        str(entry.get("id") or entry["slug"]).removeprefix("models/"): _facts(entry)
        for entry in entries
        if entry.get("visibility") != "hide"
    }
    owners = {entry.get("owned_by") for entry in entries}
    return Listing(models, next((p for p in providers if p.owner and p.owner in owners), None))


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


def known_models(settings: Settings, targets: list[Target], listings: Listings) -> list[ModelInfo]:
    """Return the models that the settings name, then the others that the servers list."""
    found = []
    for target in targets:
        listing = listings.get(target.id)
        listed = listing.models if isinstance(listing, Listing) else {}
        named = [default_model(settings, target), target.default_model, *target.wire_models]
        named += [AUTOMATIC] if target.runtime == BUILT_IN_RUNTIME else sorted(listed)
        for model in dict.fromkeys(filter(None, named)):
            window = target.capabilities.context_window or listed.get(model, ModelFacts()).window
            found.append(ModelInfo(target.id, model, window))
    return found


def _offer(taken: set[str], label: str, runtime: str, url: str | None, model: str | None) -> Offer:
    target = {"id": free_id(taken, runtime), "runtime": runtime, "url": url, "defaultModel": model}
    return Offer(label, {key: value for key, value in target.items() if value})


def free_id(taken: set[str], wanted: str) -> str:
    """Return an id that is not taken, and take it."""
    numbered = (f"{wanted}-{number}" for number in count(2))
    name = next(name for name in chain([wanted], numbered) if name not in taken)
    taken.add(name)
    return name


async def adopt_offer(bus: Bus, request: AdoptOffer) -> None:
    target = request.offer.target
    await bus.request(
        SaveSettings({f"targets.{target['id']}": target, "chat.target": target["id"]})
    )
