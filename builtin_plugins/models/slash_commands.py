"""`/model` and `/thinking`, which change what the current session uses."""

from contextlib import suppress
from typing import get_args

from msgspec.structs import replace

from clio_coder.builtin_plugins.models.contract import Chat
from clio_coder.builtin_plugins.models.endpoints import NO_MODEL, choose, names_a_target
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import ListModels, ModelInfo
from clio_coder.schemas.sessions import ChangeSession, ModelChoice, Session, ThinkingLevel
from clio_coder.schemas.views import Act, Item, Items, Response, RunSlashCommand, View

LEVELS: tuple[ThinkingLevel, ...] = get_args(ThinkingLevel)


async def thinking(bus: Bus, request: RunSlashCommand) -> Response:
    session = request.session
    if word := request.arguments.strip().lower():
        return await _set_thinking(bus, session, word)
    current = session.choice.thinking or session.settings.of(Chat).thinking_level
    return _panel(bus, "thinking", dict.fromkeys(LEVELS, ""), current)


async def act(bus: Bus, request: Act) -> Response:
    change = _set_model if request.view_id == "model" else _set_thinking
    return await change(bus, request.session, request.key or "")


async def model(bus: Bus, request: RunSlashCommand) -> Response:
    session, pattern = request.session, request.arguments.strip()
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
        target, model_name = choose(session.settings, session.choice)
        current = f"{target.id}/{model_name}"
    return _panel(bus, "model", {name: _size(models[name]) for name in found}, current)


def _size(info: ModelInfo) -> str:
    return f"{info.context_window:,} tokens" if info.context_window else ""


def _panel(bus: Bus, name: str, details: dict[str, str], current: str) -> Response:
    items = (Item(key, key, text, "●" if key == current else "") for key, text in details.items())
    body = Items(tuple(items), action="choose")
    return Response(view=View(bus.name, name, body, name.title(), "for this session", "panel"))


async def _set_model(bus: Bus, session: Session, name: str) -> Response:
    target, model_name = choose(session.settings, ModelChoice(model=name))
    choice = replace(session.choice, target=target.id, model=model_name)
    await bus.request(ChangeSession(session.id, choice))
    return Response(f"This session now uses {name}.")


async def _set_thinking(bus: Bus, session: Session, word: str) -> Response:
    if not (level := next((level for level in LEVELS if level == word), None)):
        raise UserError(f"There is no level {word!r}. The levels are {', '.join(LEVELS)}.")
    await bus.request(ChangeSession(session.id, replace(session.choice, thinking=level)))
    return Response(f"Thinking is now {level}.")
