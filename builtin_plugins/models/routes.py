"""Turns a choice of model into a route, with the limits that its server really has."""

from msgspec.structs import replace

from clio_coder.builtin_plugins.models.catalog import Catalog
from clio_coder.builtin_plugins.models.contract import Chat
from clio_coder.builtin_plugins.models.endpoints import Endpoint, Endpoints, choose
from clio_coder.builtin_plugins.models.transcript import images_in
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.models import Generate, ResolveRoute, Route
from clio_coder.schemas.providers import ModelFacts
from clio_coder.schemas.settings import Settings

USUAL_OUTPUT_TOKENS = 32_000
SMALL_REQUEST_TOKENS = 2000
"""Half of the smallest context that servers load by default."""


class Routes:
    """Resolves routes, and remembers what each server has said of its models."""

    def __init__(self, bus: Bus) -> None:
        self._endpoints, self._catalog = bus.instance(Endpoints), bus.instance(Catalog)
        self._facts: dict[tuple[str, str], ModelFacts] = {}
        self._only_models: dict[str, str] = {}

    async def resolve(self, request: ResolveRoute) -> Route:
        settings, choice = request.settings, request.choice
        target, model = choose(settings, choice)
        if request.passive:
            choice = replace(choice, thinking=choice.thinking or settings.of(Chat).thinking_level)
            return Route(target.id, model or "", target.runtime, 0, 0, choice=choice)
        self._endpoints.claim_flag(target)
        endpoint = await self._endpoints.open(settings, target, model)
        if server := endpoint.built_in:
            served = ModelFacts(
                server.context_window, knows_tools=server.knows_tools, parameters=server.parameters
            )
            return _route(request, endpoint, server.model, served)
        model = model or endpoint.provider.model or await self._only_model(endpoint)
        if not endpoint.provider.tells_facts:
            return _route(request, endpoint, model, ModelFacts())
        facts = self._facts.get((endpoint.url, model))
        if facts is None or facts.is_idle:
            if _fits_anywhere(request, endpoint):
                return replace(_route(request, endpoint, model, ModelFacts()), is_assumed=True)
            facts = await self._catalog.find_facts(endpoint, model, may_load=True)
            self._facts[endpoint.url, model] = facts
        return replace(_route(request, endpoint, model, facts), is_assumed=facts.is_idle)

    async def with_vision_known(self, request: Generate) -> Generate:
        """Ask the server whether the model takes images, if there is one and we only assumed."""
        route = request.route
        if not (route.is_assumed and any(map(images_in, request.messages))):
            return request
        known = await self.resolve(ResolveRoute(request.settings, route.choice))
        return replace(request, route=replace(route, vision=known.vision))

    async def _only_model(self, endpoint: Endpoint) -> str:
        if endpoint.url not in self._only_models:
            name, has_list = endpoint.target.id, endpoint.provider.list_address
            models = (await self._catalog.list_models(endpoint)).models if has_list else {}
            if len(models) != 1:
                raise UsageError(
                    f"No model is chosen for {name}. See them with: clio-coder models --target "
                    f"{name}, then run: clio-coder targets use {name} --model MODEL"
                )
            self._only_models[endpoint.url] = next(iter(models))
        return self._only_models[endpoint.url]


def _fits_anywhere(request: ResolveRoute, endpoint: Endpoint) -> bool:
    """Whether the request can go without knowing the size. One that caps its reply can't.

    A server of the user's own is always asked, since its model may know no tools.
    """
    if endpoint.provider.kind != "hosted":
        return False
    is_small = request.request_tokens is not None and request.request_tokens <= SMALL_REQUEST_TOKENS
    return is_small and endpoint.wire != "anthropic" and not output_cap(request.settings, endpoint)


def _route(request: ResolveRoute, endpoint: Endpoint, model: str, facts: ModelFacts) -> Route:
    target, choice, capabilities = endpoint.target, request.choice, endpoint.target.capabilities
    assumed = endpoint.provider.assumed
    window = _least(endpoint.context_window(facts) or assumed.window, choice.max_context_tokens)
    output = _least(output_cap(request.settings, endpoint), facts.max_output)
    thinking = choice.thinking or request.settings.of(Chat).thinking_level
    choice = replace(choice, target=target.id, model=model)
    return Route(
        target.id,
        model,
        target.runtime,
        window,
        min(output, window // 2) if output else min(USUAL_OUTPUT_TOKENS, window // 4),
        next(
            (x for x in (capabilities.vision, facts.vision, assumed.vision) if x is not None), False
        ),
        replace(choice, thinking=None if capabilities.reasoning is False else thinking),
        knows_tools=facts.knows_tools,
        parameters=facts.parameters,
        thinking_types=facts.thinking_types or assumed.thinking_types,
        efforts=facts.efforts,
    )


def output_cap(settings: Settings, endpoint: Endpoint) -> int:
    """Return the most tokens that a reply may have, or 0 if nobody has said."""
    return _least(settings.of(Chat).max_output_tokens, endpoint.target.capabilities.max_tokens)


def _least(*limits: int | None) -> int:
    """Return the lowest of the limits that are set, or 0."""
    return min(filter(None, limits), default=0)
