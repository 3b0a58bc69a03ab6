"""The models' message handlers, `/model` and `/thinking`."""

from contextlib import suppress
from typing import get_args

from msgspec.structs import replace

from clio_coder.builtin_plugins.common.http import Client
from clio_coder.builtin_plugins.models import catalog
from clio_coder.builtin_plugins.models.contract import Chat
from clio_coder.builtin_plugins.models.endpoints import (
    NO_MODEL,
    Endpoints,
    all_targets,
    choose,
    names_a_target,
)
from clio_coder.builtin_plugins.models.generate import Generator
from clio_coder.builtin_plugins.models.routes import Routes
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.conversation import AssistantMessage
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import (
    FindOffers,
    Generate,
    ListKeys,
    ListModels,
    ModelInfo,
    Offer,
    StartLocalModel,
)
from clio_coder.schemas.sessions import ChangeSession, ModelChoice, Session, ThinkingLevel
from clio_coder.schemas.views import Act, Item, Items, Response, RunSlashCommand, View

LEVELS: tuple[ThinkingLevel, ...] = get_args(ThinkingLevel)

# Joins the plugin's parts to the bus. What a first request doesn't need loads on use.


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
        answers = await catalog.survey(self._client, self._endpoints, settings, asked)
        return catalog.known_models(settings, targets, answers)

    async def find_offers(self, request: FindOffers) -> list[Offer]:
        has_local = self._bus.serves(StartLocalModel)
        return await catalog.find_offers(self._client, self._endpoints, request.settings, has_local)

    async def diagnose(self, request: Diagnose) -> list[Finding]:
        from clio_coder.builtin_plugins.models.doctor import diagnose

        return await diagnose(self._bus, self._client, self._endpoints, self._generator, request)


async def run(bus: Bus, request: RunSlashCommand) -> Response:
    session, words = request.session, request.arguments.strip()
    if request.name == "model":
        return await _find_model(bus, session, words)
    if words:
        return await _set_thinking(bus, session, words.lower())
    current = session.choice.thinking or session.settings.of(Chat).thinking_level
    return _panel(bus, "thinking", dict.fromkeys(LEVELS, ""), current)


async def act(bus: Bus, request: Act) -> Response:
    change = _set_model if request.view_id == "model" else _set_thinking
    return await change(bus, request.session, request.key or "")


async def _find_model(bus: Bus, session: Session, pattern: str) -> Response:
    models = {f"{m.target}/{m.model}": m for m in await bus.request(ListModels(session.settings))}
    exact = [name for name, info in models.items() if pattern in (name, info.model)]
    found = exact or [name for name in models if pattern.lower() in name.lower()]
    if pattern and len(found) == 1:
        return await _set_model(bus, session, found[0])
    if not found and names_a_target(session.settings, pattern):
        return await _set_model(bus, session, pattern)
    if not found:
        advice = "Type /model to see them all, or name one as target/model."
        raise UserError(f"No model matches {pattern!r}. {advice}" if models else NO_MODEL)
    current = ""
    with suppress(UserError):
        target, model = choose(session.settings, session.choice)
        current = f"{target.id}/{model}"
    return _panel(bus, "model", {name: _size(models[name]) for name in found}, current)


def _size(info: ModelInfo) -> str:
    return f"{info.context_window:,} tokens" if info.context_window else ""


def _panel(bus: Bus, name: str, details: dict[str, str], current: str) -> Response:
    items = (Item(key, key, text, "●" if key == current else "") for key, text in details.items())
    body = Items(tuple(items), action="choose")
    return Response(view=View(bus.name, name, body, name.title(), "for this session", "panel"))


async def _set_model(bus: Bus, session: Session, name: str) -> Response:
    target, model = choose(session.settings, ModelChoice(model=name))
    choice = replace(session.choice, target=target.id, model=model)
    await bus.request(ChangeSession(session.id, choice))
    return Response(f"This session now uses {name}.")


async def _set_thinking(bus: Bus, session: Session, word: str) -> Response:
    if not (level := next((level for level in LEVELS if level == word), None)):
        raise UserError(f"There is no level {word!r}. The levels are {', '.join(LEVELS)}.")
    await bus.request(ChangeSession(session.id, replace(session.choice, thinking=level)))
    return Response(f"Thinking is now {level}.")
