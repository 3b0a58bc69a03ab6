"""What the editor's pickers offer: the mode, the model and how hard it thinks."""

from collections.abc import Mapping
from contextlib import suppress
from typing import get_args

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.acp.rpc import Json
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.models import ListModels, ResolveRoute
from clio_coder.schemas.sessions import ChangeSession, Session, ThinkingLevel

MODES = [
    {"id": "default", "name": "Default", "description": "Asks about what the judge can't settle"},
    {"id": "yolo", "name": "Yolo", "description": "Never asks"},
    {"id": "plan", "name": "Plan", "description": "Looks and proposes, and changes nothing"},
    {"id": "ask", "name": "Ask", "description": "Asks before each edit"},
]
LISTING_SECONDS = 3
LEVELS: tuple[ThinkingLevel, ...] = get_args(ThinkingLevel)


def mode_of(session: Session) -> str:
    if session.mode != "work":
        return session.mode
    return "default" if session.autonomy == "default" else "yolo"


class Pickers:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._models: list[str] | None = None

    async def describe(self, session: Session) -> list[Json]:
        modes = {mode["id"]: mode["name"] for mode in MODES}
        pickers = [_picker("mode", "Mode", "mode", mode_of(session), modes)]
        with suppress(UserError):
            passive = ResolveRoute(session.settings, session.choice, passive=True)
            route = await self._bus.request(passive)
            if self._models is None:
                listed = await self._bus.request(ListModels(session.settings, offline=True))
                with trio.move_on_after(LISTING_SECONDS):
                    listed = await self._bus.request(ListModels(session.settings))
                self._models = [f"{info.target}/{info.model}" for info in listed]
            names = {name: name.rstrip("/") for name in (route.name, *self._models)}
            levels: dict[str, str] = {level: level for level in LEVELS}
            pickers += [
                _picker("model", "Model", "model", route.name, names),
                _picker("thinking", "Thinking", "thought_level", route.choice.thinking, levels),
            ]
        return pickers

    async def choose(self, session: Session, picker: str, value: str) -> Session:
        offered = {p["id"]: p["options"] for p in await self.describe(session)}.get(picker, [])
        if value not in [option["value"] for option in offered]:
            raise UsageError(f"{value!r} is no choice of {picker!r}.")
        if picker == "model":
            target, _, model = value.partition("/")
            choice = replace(session.choice, target=target, model=model or None)
        else:
            choice = replace(session.choice, thinking=LEVELS[LEVELS.index(value)])
        return await self._bus.request(ChangeSession(session.id, choice))


def _picker(
    key: str, name: str, category: str, current: str | None, names: Mapping[str, str]
) -> Json:
    options = [{"value": value, "name": label} for value, label in names.items()]
    about = {"id": key, "name": name, "category": category, "type": "select"}
    return about | {"currentValue": current, "options": options}
