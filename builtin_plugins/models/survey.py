"""Looks at many servers at once, to list their models or to find one to offer."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, count

import trio

from clio_coder.builtin_plugins.common.http import Client
from clio_coder.builtin_plugins.models.catalog import Listing, list_models
from clio_coder.builtin_plugins.models.endpoints import (
    Endpoint,
    Endpoints,
    api_url,
    key_in_environment,
)
from clio_coder.builtin_plugins.models.failures import require_key
from clio_coder.builtin_plugins.models.sections import Discovery, Target
from clio_coder.builtin_plugins.models.targets import (
    AUTOMATIC,
    BUILT_IN,
    all_targets,
    default_model,
)
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import BUILT_IN_RUNTIME, ModelInfo, Offer
from clio_coder.schemas.providers import ModelFacts
from clio_coder.schemas.settings import Settings

ANY_SERVER = "openai-compat"
SURVEY_SECONDS = 5
DISCOVERY_SECONDS = 1.5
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
