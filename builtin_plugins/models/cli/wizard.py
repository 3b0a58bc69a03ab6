"""Sets up a target by asking at the terminal."""

from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import Any

from clio_coder.builtin_plugins.common.console import ask, confirm, is_interactive, remark
from clio_coder.builtin_plugins.common.http import Client
from clio_coder.builtin_plugins.models.catalog import list_models
from clio_coder.builtin_plugins.models.cli import own_settings
from clio_coder.builtin_plugins.models.cli.saving import check_id, check_key, check_url, save_target
from clio_coder.builtin_plugins.models.endpoints import Endpoint, Endpoints, Key, known_providers
from clio_coder.builtin_plugins.models.sections import Target
from clio_coder.builtin_plugins.models.sign_in import sign_in
from clio_coder.builtin_plugins.models.survey import free_id
from clio_coder.builtin_plugins.models.targets import all_targets
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.models import BUILT_IN_RUNTIME, FindOffers, Offer
from clio_coder.schemas.providers import Provider
from clio_coder.schemas.settings import Settings

OTHER = Offer("another provider or server", {})
MOST_SHOWN = 30


async def run_wizard(bus: Bus, *, with_offers: bool = True) -> None:
    if not is_interactive():
        raise UsageError(
            "With no terminal to ask at, describe the target: "
            "clio-coder configure --id ID --runtime RUNTIME --url URL --model MODEL"
        )
    settings = await own_settings(bus)
    fields = await _choose_offer(bus, settings) if with_offers else {}
    fields = fields or await _describe_server(settings, known_providers(bus))
    key = None
    if fields["runtime"] != BUILT_IN_RUNTIME:
        target = Target(fields["id"], fields["runtime"], fields.get("url"))
        endpoints = Endpoints(bus)
        if issuer := endpoints.provider(target).issuer:
            await sign_in(endpoints.store(settings), target.id, issuer)
        endpoint = await endpoints.open(settings, target, None)
        if not (endpoint.key.secret or fields.get("defaultModel")):
            question = "Its API key, or Enter for none:"
            key = await _insist(question, lambda key: key and check_key(key), secret=True) or None
            endpoint = endpoint._replace(key=Key(key, "your answer") if key else Key())
        proposal = fields.get("defaultModel") or endpoint.provider.model
        fields["defaultModel"] = await _choose_model(endpoint, proposal)
    await save_target(bus, fields, key, use=True)


async def _choose_offer(bus: Bus, settings: Settings) -> dict[str, Any]:
    offers = [*await bus.request(FindOffers(settings)), OTHER]
    offers.sort(key=lambda offer: offer.target.get("runtime") == BUILT_IN_RUNTIME)
    labels = [offer.label for offer in offers]
    return dict(offers[labels.index(await _pick("Which model should Clio use?", labels))].target)


async def _describe_server(settings: Settings, kinds: dict[str, Provider]) -> dict[str, Any]:
    runtime = await _pick("What kind is it?", [name for name in kinds if kinds[name].url])
    fields, usual = {"runtime": runtime}, kinds[runtime]
    if usual.kind != "hosted":
        fields["url"] = await _insist("Its address:", check_url, usual.url or "")
    elif "{" in (usual.url or ""):
        fields["url"] = await _insist(f"Its address, like {usual.url}:", check_url)
    taken = set(all_targets(settings))

    def check_new(name: str) -> str:
        if name in all_targets(settings):
            raise UsageError(f"There is a target {name!r} already.")
        return check_id(name)

    return {"id": await _insist("A name for it:", check_new, free_id(taken, runtime))} | fields


async def _choose_model(endpoint: Endpoint, proposal: str | None) -> str:
    models: list[str] = []
    try:
        async with aclosing(Client()) as client:
            if endpoint.provider.list_address:
                models = sorted((await list_models(client, endpoint)).models)
    except UserError as error:
        remark(str(error))
        if not await confirm("Set it up anyway?"):
            raise UserError("Nothing was saved.") from None
    if len(models) == 1:
        return models[0]
    if 0 < len(models) <= MOST_SHOWN:
        return await _pick("Which model?", sorted(models, key=lambda name: name != proposal))

    def check_listed(name: str) -> str:
        if not name or (models and name not in models):
            near = [model for model in models if name.lower() in model.lower()][:MOST_SHOWN]
            raise UsageError("\n".join(["Give a model's whole name.", *near]))
        return name

    return await _insist("The model's name:", check_listed, proposal or "")


async def _pick(question: str, options: Sequence[str]) -> str:
    numbered = {str(number): option for number, option in enumerate(options, 1)}
    remark("\n".join([question, *(f"{number:>4}. {text}" for number, text in numbered.items())]))

    def check(answer: str) -> str:
        if answer not in numbered and answer not in options:
            raise UsageError(f"Give a number from 1 to {len(options)}.")
        return numbered.get(answer, answer)

    return await _insist("Number:", check, "1")


async def _insist(
    question: str, check: Callable[[str], str], default: str = "", *, secret: bool = False
) -> str:
    while True:
        try:
            return check(await ask(question, default, secret=secret))
        except UsageError as error:
            remark(str(error))
