"""Joins the plugin's parts to the bus. What a first request doesn't need loads on use."""

from clio_coder.builtin_plugins.common.http import Client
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
    ResolveRoute,
    StartLocalModel,
)
from clio_coder.schemas.sessions import SessionClosed
from clio_coder.schemas.views import Act, Response, RunSlashCommand


def wire_up(bus: Bus) -> None:
    client, endpoints = Client(), Endpoints(bus)
    routes, generator = Routes(bus, client, endpoints), Generator(bus, client, endpoints)

    async def generate(request: Generate) -> AssistantMessage:
        return await generator.generate(await routes.with_vision_known(request))

    async def list_keys(request: ListKeys) -> list[str]:
        return endpoints.secrets(request.settings)

    async def list_models(request: ListModels) -> list[ModelInfo]:
        from clio_coder.builtin_plugins.models.survey import known_models, survey

        settings, targets = request.settings, list(all_targets(request.settings).values())
        answers = {} if request.offline else await survey(client, endpoints, settings, targets)
        return known_models(settings, targets, answers)

    async def find_offers(request: FindOffers) -> list[Offer]:
        from clio_coder.builtin_plugins.models import survey

        return await survey.find_offers(
            client, endpoints, request.settings, bus.serves(StartLocalModel)
        )

    async def diagnose(request: Diagnose) -> list[Finding]:
        from clio_coder.builtin_plugins.models import doctor

        return await doctor.diagnose(bus, client, endpoints, generator, request)

    async def answer(request: RunSlashCommand | Act) -> Response:
        from clio_coder.builtin_plugins.models.slash import act, run

        return await (act(bus, request) if isinstance(request, Act) else run(bus, request))

    bus.handle(ResolveRoute, routes.resolve)
    bus.handle(Generate, generate)
    bus.handle(ListKeys, list_keys)
    bus.handle(ListModels, list_models)
    bus.handle(FindOffers, find_offers)
    bus.handle(Diagnose, diagnose)
    bus.handle(RunSlashCommand, answer)
    bus.handle(Act, answer)
    bus.listen(SessionClosed, generator.forget)
    bus.on_close(client.aclose)
