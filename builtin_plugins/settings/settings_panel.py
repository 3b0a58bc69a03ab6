"""`/settings`: every value with its origin. Choices and switches can be changed in place."""

from types import NoneType
from typing import Any, Literal, get_args, get_origin

from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.settings.catalog import Catalog
from clio_coder.builtin_plugins.settings.directories import settings_file
from clio_coder.builtin_plugins.settings.inspection import Row, list_rows, spell
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader.shapes import members
from clio_coder.schemas.sessions import ChangeSession, Session
from clio_coder.schemas.settings import SaveSettings
from clio_coder.schemas.views import Act, Item, Items, Response, View

_OWNER = "settings"


def show(session: Session, catalog: Catalog, wanted: str = "", text: str = "") -> Response:
    rows = [r for r in list_rows(session.settings, catalog) if wanted.lower() in r.key.lower()]
    if not rows:
        raise UserError(f"No setting has {wanted!r} in its name. /settings lists them all.")
    rows.sort(key=lambda row: row.origin == "default")
    items = tuple(Item(row.key, row.key, _state(row)) for row in rows)
    file = str(settings_file(session.settings.directories))
    view = View(_OWNER, "settings", Items(items, "open"), "Settings", file, "panel")
    return Response(text, view)


async def act(bus: Bus, catalog: Catalog, request: Act) -> Response:
    if request.action == "open":
        return _open(request.session, catalog, request.key or "")
    name = request.action.removeprefix("set:")
    choices = _choices(catalog, name)
    if request.key not in choices:
        raise UserError(f"{name} can't be {request.key}. Nothing was changed.")
    await bus.request(SaveSettings({name: choices[request.key]}))
    session = await _reloaded(bus, request.session)
    text = f"Saved {name}: {request.key}."
    if (origin := session.settings.origins.get(name, "user")) != "user":
        text += f" Here the {origin} value still wins."
    return show(session, catalog, text=" ".join([text, *_new_notices(request.session, session)]))


async def reload(bus: Bus, before: Session) -> Response:
    after = await _reloaded(bus, before)
    catalog = Catalog.of(bus)
    old, new = ({r.key: r.value for r in list_rows(s.settings, catalog)} for s in (before, after))
    changed = sorted(key for key in old | new if old.get(key) != new.get(key))
    news = f"{counted(len(changed), 'change')}: {', '.join(changed)}" if changed else "no change"
    return Response("\n".join([f"Read the settings again; {news}.", *after.settings.notices]))


def _open(session: Session, catalog: Catalog, name: str) -> Response:
    choices = _choices(catalog, name)
    if not choices:
        file = settings_file(session.settings.directories)
        return show(session, catalog, text=f"To change {name}, edit {file}, then /reload settings.")
    row = next(row for row in list_rows(session.settings, catalog) if row.key == name)
    items = tuple(
        Item(word, word, mark="●" if word == spell(row.value) else "") for word in choices
    )
    return Response(view=View(_OWNER, "choice", Items(items, f"set:{name}"), name, slot="panel"))


def _choices(catalog: Catalog, name: str) -> dict[str, Any]:
    """Return the values of a key by their spelling, if there are few enough to choose from."""
    values: list[object] = []
    for key in catalog.keys.get(tuple(name.split(".")), [])[:1]:
        for member in members(key.kind):
            if get_origin(member) is Literal:
                values += get_args(member)
            elif member in (bool, NoneType):
                values += [True, False] if member is bool else [None]
            else:
                return {}
    return {spell(value): value for value in values}


def _state(row: Row) -> str:
    return f"{one_line(spell(row.value), 80)}  ({row.origin})"


def _new_notices(before: Session, after: Session) -> list[str]:
    return [notice for notice in after.settings.notices if notice not in before.settings.notices]


async def _reloaded(bus: Bus, session: Session) -> Session:
    return await bus.request(ChangeSession(session.id, reload_settings=True))
