"""The panels of `/settings` and `/trust`, and each setting as a row to show."""

import json
import re
from collections.abc import Iterator
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import trio

from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.settings.layers import (
    TARGETS,
    Catalog,
    catalog_of,
    plain,
    settings_file,
)
from clio_coder.builtin_plugins.settings.trust import (
    CONSEQUENCES,
    Review,
    parse_surface,
    review_all,
)
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import views
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader import dotted
from clio_coder.schemas.reader.problems import members
from clio_coder.schemas.sessions import ChangeSession, Session
from clio_coder.schemas.settings import GrantTrust, SaveSettings, Settings
from clio_coder.schemas.views import Act, Button, Item, Items, Label, Response, RunSlashCommand

HIDDEN = "(hidden)"
_SECRET_KEY = re.compile(r"\.headers\.|(password|secret|token|apikey)$", re.IGNORECASE)
_SECRET_IN_URL = re.compile(r"(?<=://)[^/@\s]+(?=@)|(?<=key=)[^&\s]+|(?<=token=)[^&\s]+")
TRUST_VIEW = "trust"


class Row(Data):
    key: str
    value: Any
    origin: str


def list_rows(settings: Settings, catalog: Catalog) -> list[Row]:
    rows = []
    for path, (key, *_) in sorted(catalog.keys.items()):
        value = plain(key.value_in(settings.of(key.section)))
        if path == TARGETS and value:
            pairs = (pair for t in value for pair in _leaves(f"targets.{t.pop('id')}", t))
            found = [(name, item) for name, item in pairs if name in settings.origins]
        else:
            found = list(_leaves(dotted(path), value))
        rows += [Row(n, _hide_secrets(n, v), settings.origins.get(n, "default")) for n, v in found]
    return rows


def format_value(value: object) -> str:
    return value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _leaves(name: str, value: object) -> Iterator[tuple[str, object]]:
    if value and isinstance(value, dict):
        for inner, item in value.items():
            yield from _leaves(f"{name}.{inner}", item)
    else:
        yield name, value


def _hide_secrets(name: str, value: object) -> object:
    if isinstance(value, list):
        return [_hide_secrets(name, item) for item in value]
    if not isinstance(value, str):
        return value
    return HIDDEN if _SECRET_KEY.search(name) else _SECRET_IN_URL.sub(HIDDEN, value)


async def settings_command(bus: Bus, command: RunSlashCommand) -> Response:
    return _list_settings(bus, command.session, command.arguments)


async def reload_command(bus: Bus, command: RunSlashCommand) -> Response:
    return Response(await _reload(bus, command.session))


async def trust_command(bus: Bus, command: RunSlashCommand) -> Response:
    return await _show_trust(bus, command.session, command.arguments)


async def act(bus: Bus, request: Act) -> Response:
    if request.view_id == TRUST_VIEW:
        return await _act_on_trust(bus, request)
    if request.action == "open":
        return _list_choices(bus, request.session, request.key or "")
    return await _save_choice(
        bus, request.session, request.action.removeprefix("set:"), request.key
    )


def _panel(view_id: str, body: views.Node, title: str, meta: str = "") -> views.View:
    return views.View("settings", view_id, body, title, meta, "panel")


def _list_settings(bus: Bus, session: Session, query: str = "", text: str = "") -> Response:
    """Show every value with its origin, those that are set first."""
    rows = list_rows(session.settings, catalog_of(bus))
    if not (rows := [row for row in rows if query.lower() in row.key.lower()]):
        raise UserError(f"No setting has {query!r} in its name. /settings lists them all.")
    rows.sort(key=lambda row: row.origin == "default")
    items = tuple(
        Item(r.key, r.key, f"{one_line(format_value(r.value), 80)}  ({r.origin})") for r in rows
    )
    file = settings_file(session.settings.directories)
    return Response(text, _panel("settings", Items(items, "open"), "Settings", str(file)))


def _list_choices(bus: Bus, session: Session, name: str) -> Response:
    catalog = catalog_of(bus)
    if not (choices := _choices(catalog, name)):
        file = settings_file(session.settings.directories)
        advice = f"To change {name}, edit {file}, then /reload settings."
        return _list_settings(bus, session, text=advice)
    current = next(
        format_value(r.value) for r in list_rows(session.settings, catalog) if r.key == name
    )
    items = tuple(Item(word, word, mark="●" if word == current else "") for word in choices)
    return Response(view=_panel("choice", Items(items, f"set:{name}"), name))


async def _save_choice(bus: Bus, before: Session, name: str, choice: str | None) -> Response:
    choices = _choices(catalog_of(bus), name)
    if choice not in choices:
        raise UserError(f"{name} can't be {choice}. Nothing was changed.")
    await bus.request(SaveSettings({name: choices[choice]}))
    after = await bus.request(ChangeSession(before.id, reload_settings=True))
    sentences = [f"Saved {name}: {choice}."]
    if (origin := after.settings.origins.get(name, "user")) != "user":
        sentences.append(f"Here the {origin} value still wins.")
    sentences += [text for text in after.settings.notices if text not in before.settings.notices]
    return _list_settings(bus, after, text=" ".join(sentences))


async def _reload(bus: Bus, before: Session) -> str:
    """Read the settings again, and say what changed."""
    after = await bus.request(ChangeSession(before.id, reload_settings=True))
    catalog = catalog_of(bus)
    old, new = ({r.key: r.value for r in list_rows(s.settings, catalog)} for s in (before, after))
    changed = sorted(key for key in old | new if old.get(key) != new.get(key))
    news = f"{counted(len(changed), 'change')}: {', '.join(changed)}" if changed else "no change"
    return "\n".join([f"Read the settings again; {news}.", *after.settings.notices])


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
    return {format_value(value): value for value in values}


async def _show_trust(bus: Bus, session: Session, surface: str) -> Response:
    root, workspace = session.project_root, session.workspace
    if surface:
        return await _show_review(bus, Review(root, parse_surface(surface), workspace))
    items = tuple(
        Item(review.surface, review.surface, f"{review.trust.verdict}: {review.file_names}")
        for review in review_all(root, workspace)
        if review.paths
    )
    if not items:
        return Response("This project has no configuration of its own to trust.")
    return Response(view=_panel(TRUST_VIEW, Items(items, "review"), "Project trust", str(root)))


async def _act_on_trust(bus: Bus, request: Act) -> Response:
    session = request.session
    if request.action == "review":
        return await _show_trust(bus, session, request.key or "")
    if request.action == "close":
        return Response()
    # The button carries the digest of what was shown, so a later change approves nothing.
    surface, _, digest = request.action.partition(":")
    review = Review(session.project_root, parse_surface(surface), session.workspace)
    if digest == "revoke":
        await trio.to_thread.run_sync(review.revoke)
        text = f"No longer trusting the project's {surface}."
    else:
        await bus.request(GrantTrust(review.root, review.surface, digest, session.workspace))
        text = f"Trusted the project's {surface}."
    if surface == "settings":
        return Response(f"{text} {await _reload(bus, session)}")
    how = "/reload extensions" if surface == "extensions" else "A new session"
    return Response(f"{text} {how} puts that into effect.")


async def _show_review(bus: Bus, review: Review) -> Response:
    if not review.paths:
        return Response(f"This project has no {review.surface} of its own to trust.")
    parts: list[views.Node] = []
    for excerpt in await review.excerpts(bus):
        parts += [Label(excerpt.name, bold=True), views.Code(excerpt.text, "yaml")]
    if review.trust.verdict == "trusted":
        change = Button(f"{review.surface}:revoke", "Withdraw approval", "w")
    else:
        change = Button(f"{review.surface}:{review.digest}", "Approve", "a")
    parts += [
        Label(CONSEQUENCES[review.surface], tone="warning"),
        views.Buttons((Button("close", "Close", primary=True), change)),
    ]
    body, title = views.Box(tuple(parts)), f"Project {review.surface}"
    return Response(view=_panel(TRUST_VIEW, body, title, review.trust.verdict))
