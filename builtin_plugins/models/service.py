"""Joins the plugin's parts to the bus. What a first request doesn't need loads on use."""

from clio_coder.builtin_plugins.common.http import Client
from clio_coder.builtin_plugins.models import survey
from clio_coder.builtin_plugins.models.endpoints import Endpoints
from clio_coder.builtin_plugins.models.generate import Generator
from clio_coder.builtin_plugins.models.routes import Routes
from clio_coder.builtin_plugins.models.targets import all_targets
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.conversation import AssistantMessage
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.models import (
    FindOffers,
    Generate,
    ListKeys,
    ListModels,
    ModelInfo,
    Offer,
    StartLocalModel,
)


class Models:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._client, self._endpoints = bus, Client(), Endpoints(bus)
        self._routes = Routes(bus, self._client, self._endpoints)
        self._generator = Generator(bus, self._client, self._endpoints)
        self.resolve, self.forget = self._routes.resolve, self._generator.forget
        bus.on_close(self._client.aclose)

    async def generate(self, request: Generate) -> AssistantMessage:
        return await self._generator.generate(await self._routes.with_vision_known(request))

    async def list_keys(self, request: ListKeys) -> list[str]:
        return self._endpoints.secrets(request.settings)

    async def list_models(self, request: ListModels) -> list[ModelInfo]:
        settings, targets = request.settings, list(all_targets(request.settings).values())
        asked = [] if request.offline else targets
        answers = await survey.survey(self._client, self._endpoints, settings, asked)
        return survey.known_models(settings, targets, answers)

    async def find_offers(self, request: FindOffers) -> list[Offer]:
        has_local = self._bus.serves(StartLocalModel)
        return await survey.find_offers(self._client, self._endpoints, request.settings, has_local)

    async def diagnose(self, request: Diagnose) -> list[Finding]:
        from clio_coder.builtin_plugins.models.doctor import diagnose

        return await diagnose(self._bus, self._client, self._endpoints, self._generator, request)
