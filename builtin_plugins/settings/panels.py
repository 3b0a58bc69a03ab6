"""`/settings` and `/trust`: settings and project files as a person reads them."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import NoneType
from typing import Any, Literal, cast, get_args, get_origin

import trio

from clio_coder.builtin_plugins.common.fs import shown
from clio_coder.builtin_plugins.common.text import counted, decoded, one_line
from clio_coder.builtin_plugins.settings.layers import (
    FILES,
    TARGETS,
    UNUSED,
    Catalog,
    nested,
    plain,
    settings_file,
)
from clio_coder.builtin_plugins.settings.trust import PACKAGED, Identity, Review
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.extensions import ReviewExtensions
from clio_coder.schemas.reader import dotted
from clio_coder.schemas.reader.problems import members, suggestion, unknown_keys
from clio_coder.schemas.sessions import ChangeSession, Session
from clio_coder.schemas.settings import (
    Directories,
    GrantTrust,
    IgnoredKey,
    SaveSettings,
    Settings,
    Surface,
)
from clio_coder.schemas.views import (
    Act,
    Box,
    Button,
    Buttons,
    Code,
    Item,
    Items,
    Label,
    Node,
    Response,
    View,
)

HIDDEN = "(hidden)"
_LIKENESS = 0.8
"""Stricter than elsewhere, for most unknown settings are the TypeScript product's, and no slips."""
_SECRET_KEY = re.compile(r"\.headers\.|(password|secret|token|apikey)$", re.IGNORECASE)
_SECRET_IN_URL = re.compile(r"(?<=://)[^/@\s]+(?=@)|(?<=key=)[^&\s]+|(?<=token=)[^&\s]+")
CONSEQUENCES = {
    "settings": "They may choose the model and the server that your prompts and code go to. "
    "They can't loosen safety, redirect your keys or replace the judge.",
    "hooks": "They may run commands in the sandbox and add text to the conversation.",
    "safety": "They may protect paths, ask for confirmation, and let commands run unasked where "
    "there is no sandbox.",
    "extensions": "Their code will run, and each hides your own extension of the same id.",
    "plugins": "They may add skills and prompts that the model follows.",
}
_OWNER = "settings"
VIEW = "trust"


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
        rows += [Row(n, _hide(n, v), settings.origins.get(n, "default")) for n, v in found]
    return rows


def spell(value: object) -> str:
    return value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def explain(ignored: IgnoredKey, catalog: Catalog) -> IgnoredKey:
    """Add to the reason what the user probably meant."""
    hint = _hint(ignored, catalog)
    return IgnoredKey(ignored.key, ignored.file, f"{ignored.why}.{hint}" if hint else ignored.why)


def misspelt(ignored: Iterable[IgnoredKey], catalog: Catalog) -> list[str]:
    hints = ((key, _hint(key, catalog)) for key in ignored)
    return [f"Ignoring {key.key} in {key.file}.{hint}" for key, hint in hints if hint]


def _hint(ignored: IgnoredKey, catalog: Catalog) -> str:
    path = tuple(ignored.key.split("."))
    if ignored.why != UNUSED:
        return ""
    if path in catalog.keys or path in catalog.groups:
        return " Write it as nested keys, without the dots."
    known: Iterable[str] = catalog.groups.get(path[:-1], ())
    if path[:1] == TARGETS and TARGETS in catalog.keys:
        strays = unknown_keys(catalog.keys[TARGETS][0].kind, [nested([(path[2:], {})])])
        known = next((names for _, names in strays), ())
    return suggestion(path[-1], known, _LIKENESS)


def _leaves(name: str, value: object) -> Iterator[tuple[str, object]]:
    if value and isinstance(value, dict):
        for inner, item in value.items():
            yield from _leaves(f"{name}.{inner}", item)
    else:
        yield name, value


def _hide(name: str, value: object) -> object:
    if isinstance(value, list):
        return [_hide(name, item) for item in value]
    if not isinstance(value, str):
        return value
    return HIDDEN if _SECRET_KEY.search(name) else _SECRET_IN_URL.sub(HIDDEN, value)


class Exhibit(Data):
    name: str
    text: str


def parse_surface(name: str) -> Surface:
    if name not in FILES:
        hint = suggestion(name, FILES) or f" Choose from {', '.join(FILES)}."
        raise UsageError(f"There is no surface {name!r} to trust.{hint}")
    return cast(Surface, name)


def review_all(directories: Directories, root: Path, workspace: Path) -> list[Review]:
    return [Review(directories, root, surface, workspace) for surface in FILES]


def file_names(review: Review) -> str:
    return ", ".join(shown(path, review.root) for path in review.paths)


async def list_exhibits(bus: Bus, review: Review) -> list[Exhibit]:
    if review.problem:
        raise UserError(f"Can't review the project's {review.surface}: {review.problem}")
    if review.surface in PACKAGED:
        exhibits = [_package(name, identity) for name, identity in review.packages.items()]
        if exhibits and review.surface == "extensions" and bus.serves(ReviewExtensions):
            powers = await bus.request(ReviewExtensions(review.paths[0]))
            exhibits.append(Exhibit("What they may do", powers))
        return exhibits
    return [Exhibit(shown(path, review.root), decoded(data)) for path, data in review.files.items()]


def _package(name: str, identity: Identity) -> Exhibit:
    facts = {
        "source": identity.source,
        "files": identity.content_digest,
        "envelope": identity.envelope_digest,
    }
    lines = (f"{label}: {one_line(str(fact), 500)}" for label, fact in facts.items() if fact)
    return Exhibit(one_line(name), "\n".join(lines))


# `/settings`: every value with its origin. Choices and switches can be changed in place.


def show_settings(session: Session, catalog: Catalog, wanted: str = "", text: str = "") -> Response:
    rows = [r for r in list_rows(session.settings, catalog) if wanted.lower() in r.key.lower()]
    if not rows:
        raise UserError(f"No setting has {wanted!r} in its name. /settings lists them all.")
    rows.sort(key=lambda row: row.origin == "default")
    items = tuple(Item(row.key, row.key, _state(row)) for row in rows)
    file = str(settings_file(session.settings.directories))
    view = View(_OWNER, "settings", Items(items, "open"), "Settings", file, "panel")
    return Response(text, view)


async def act_on_settings(bus: Bus, catalog: Catalog, request: Act) -> Response:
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
    return show_settings(
        session, catalog, text=" ".join([text, *_new_notices(request.session, session)])
    )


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
        return show_settings(
            session, catalog, text=f"To change {name}, edit {file}, then /reload settings."
        )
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


async def show_trust(bus: Bus, session: Session, surface: str) -> Response:
    if surface:
        return await _show_review(bus, _review(session, surface))
    place = session.settings.directories, session.project_root, session.workspace
    items = tuple(
        Item(
            review.surface,
            review.surface,
            f"{review.trust.verdict}: {file_names(review)}",
        )
        for review in review_all(*place)
        if review.paths
    )
    if not items:
        return Response("This project has no configuration of its own to trust.")
    return _panel(Items(items, "review"), "Project trust", str(session.project_root))


async def act_on_trust(bus: Bus, request: Act) -> Response:
    session = request.session
    if request.action == "review":
        return await show_trust(bus, session, request.key or "")
    if request.action == "close":
        return Response()
    # The button carries the digest of what was shown, so a later change approves nothing.
    surface, _, digest = request.action.partition(":")
    review = _review(session, surface)
    if digest == "revoke":
        await trio.to_thread.run_sync(review.revoke)
        text = f"No longer trusting the project's {surface}."
    else:
        await bus.request(GrantTrust(review.root, review.surface, digest, session.workspace))
        text = f"Trusted the project's {surface}."
    if surface == "settings":
        return Response(f"{text} {(await reload(bus, session)).text}")
    how = "/reload extensions" if surface == "extensions" else "A new session"
    return Response(f"{text} {how} puts that into effect.")


async def _show_review(bus: Bus, review: Review) -> Response:
    if not review.paths:
        return Response(f"This project has no {review.surface} of its own to trust.")
    parts: list[Node] = []
    for exhibit in await list_exhibits(bus, review):
        parts += [Label(exhibit.name, bold=True), Code(exhibit.text, "yaml")]
    if review.trust.verdict == "trusted":
        change = Button(f"{review.surface}:revoke", "Withdraw approval", "w")
    else:
        change = Button(f"{review.surface}:{review.digest}", "Approve", "a")
    parts += [
        Label(CONSEQUENCES[review.surface], tone="warning"),
        Buttons((Button("close", "Close", primary=True), change)),
    ]
    return _panel(Box(tuple(parts)), f"Project {review.surface}", review.trust.verdict)


def _review(session: Session, name: str) -> Review:
    surface = parse_surface(name)
    return Review(session.settings.directories, session.project_root, surface, session.workspace)


def _panel(body: Node, title: str, meta: str) -> Response:
    return Response(view=View("settings", VIEW, body, title, meta, "panel"))
