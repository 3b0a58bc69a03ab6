"""Where the settings are, which keys the plugins declare, and what one file sets of them."""

import os
import sys
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import permutations
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple

import msgspec

from clio_coder.builtin_plugins.common.fs import is_under, resolved
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import hooks
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader import Document, KeyPath, dotted
from clio_coder.schemas.reader.problems import (
    fields_of,
    is_struct,
    members,
    suggestion,
    unknown_keys,
)
from clio_coder.schemas.settings import Directories, IgnoredKey, Section, Tighter

VERSION = 2
_XDG_DEFAULTS = {
    "config": ".config",
    "data": ".local/share",
    "state": ".local/state",
    "cache": ".cache",
}
TARGETS: KeyPath = ("targets",)
UNUSED = "nothing acts on it"
_MIN_SIMILARITY = 0.8
"""Stricter than elsewhere: most unknown keys are the TypeScript product's settings, not typos."""


def find_directories() -> Directories:
    places = {role: _from_environment(role) or _default(role) for role in _XDG_DEFAULTS}
    real = {role: resolved(path) for role, path in places.items()}
    # Nested folders would let a cleared cache take the credentials with it.
    for inner, outer in permutations(real, 2):
        if is_under(real[inner], [real[outer]]):
            raise UserError(
                f"The {inner} folder ({places[inner]}) and the {outer} folder ({places[outer]}) "
                f"overlap. Set CLIO_CODER_{inner.upper()}_DIR to a folder of its own."
            )
    return Directories(**places)


def settings_file(directories: Directories) -> Path:
    return directories.config / "settings.yaml"


def _from_environment(role: str) -> Path | None:
    for variable, below in ((f"CLIO_CODER_{role.upper()}_DIR", ""), ("CLIO_CODER_HOME", role)):
        if value := os.environ.get(variable):
            if not os.path.isabs(path := os.path.expanduser(value)):
                raise UserError(f"{variable} is {value!r}. Set it to an absolute path.")
            return Path(path, below)
    return None


def _default(role: str) -> Path:
    if sys.platform == "darwin":
        library = Path.home() / "Library"
        support = library / "Application Support/clio-coder" / role
        return library / "Caches/clio-coder" if role == "cache" else support
    # The XDG specification says to pass over a relative path.
    base = Path(os.environ.get(f"XDG_{role.upper()}_HOME", ""))
    return (base if base.is_absolute() else Path.home() / _XDG_DEFAULTS[role]) / "clio-coder"


class Key(NamedTuple):
    """One setting, as a section declares it."""

    path: KeyPath
    kind: Any
    section: type[Section]
    holder: type[msgspec.Struct]
    """The section, or the struct inside it, that has the field."""
    attributes: tuple[str, ...]

    @property
    def is_guarded(self) -> bool:
        """No project may loosen a key under `safety`, even if its section forgets to say so."""
        return self.section.guarded or self.path[0] == "safety"

    @property
    def tighter(self) -> Tighter | None:
        return self.section.tightens.get(".".join(self.attributes))

    def value_in(self, section: Section) -> Any:
        return reduce(getattr, self.attributes, section)


class Catalog:
    """Every key that the plugins declare."""

    def __init__(self, sections: Iterable[type[Section]]) -> None:
        self.sections = tuple(dict.fromkeys(sections))
        self.keys: dict[KeyPath, list[Key]] = {}
        """Several sections may declare one key."""
        self.groups: dict[KeyPath, set[str]] = {(): set()}
        """For each mapping that holds keys, their names."""
        for section in self.sections:
            for key in _keys(section, section, path_of(section), ()):
                self.keys.setdefault(key.path, []).append(key)
                for length, name in enumerate(key.path):
                    self.groups.setdefault(key.path[:length], set()).add(str(name))


def catalog_of(bus: Bus) -> Catalog:
    return bus.instance(_gather_catalog)


def _gather_catalog(bus: Bus) -> Catalog:
    return Catalog(section for _, section in bus.gather(hooks.settings_sections))


def path_of(section: type[Section]) -> KeyPath:
    return tuple(filter(None, section.path.split(".")))


def _keys(
    section: type[Section], holder: Any, path: KeyPath, attributes: tuple[str, ...]
) -> Iterator[Key]:
    for name, field in fields_of(holder).items():
        inner_path, inner_attributes = (*path, name), (*attributes, field.name)
        first, *others = members(field.type)
        if is_struct(first) and not others:
            yield from _keys(section, first, inner_path, inner_attributes)
        else:
            yield Key(inner_path, field.type, section, holder, inner_attributes)


class Layer:
    """The values that one file or the command line sets, and the keys in it that are ignored."""

    def __init__(self, name: str, document: Document, catalog: Catalog) -> None:
        self.name, self.document, self.catalog = name, document, catalog
        self.values: dict[KeyPath, Any] = {}
        self.ignored: list[IgnoredKey] = []
        _check_version(document.at("version"))
        self._read_group(document)
        _check_target_ids(document.at(*TARGETS))

    def ignore(self, key: KeyPath, why: str) -> None:
        target = self.document.at(*key[:2], "id").value if key[:1] == TARGETS else None
        name = dotted((*TARGETS, target, *key[2:]) if isinstance(target, str) else key)
        self.ignored = [other for other in self.ignored if other.key != name]
        self.ignored.append(IgnoredKey(name, self.document.source, why))

    def _read_group(self, group: Document) -> None:
        if group.value is None:
            return
        for name in group.convert(dict[str, Any]):
            part = group.at(name)
            if part.key in self.catalog.keys:
                self._read_value(part)
            elif part.key in self.catalog.groups:
                self._read_group(part)
            elif part.key not in (("version",), ("$schema",)):
                self.ignore(part.key, UNUSED)

    def _read_value(self, part: Document) -> None:
        kinds = [key.kind for key in self.catalog.keys[part.key]]
        # A key whose items were all commented out reads as null.
        if part.value is None and not all(NoneType in members(kind) for kind in kinds):
            return
        self.values[part.key] = part.value
        first, *others = ([found.key for found, _ in part.unknown_keys(kind)] for kind in kinds)
        for key in first:
            if all(key in other for other in others):
                self.ignore(key, UNUSED)


def explain(ignored: IgnoredKey, catalog: Catalog) -> IgnoredKey:
    """Add to the reason what the user probably meant."""
    hint = spelling_hint(ignored, catalog)
    return IgnoredKey(ignored.key, ignored.file, f"{ignored.why}.{hint}" if hint else ignored.why)


def spelling_hint(ignored: IgnoredKey, catalog: Catalog) -> str:
    path = tuple(ignored.key.split("."))
    if ignored.why != UNUSED:
        return ""
    if path in catalog.keys or path in catalog.groups:
        return " Write it as nested keys, without the dots."
    known: Iterable[str] = catalog.groups.get(path[:-1], ())
    if path[:1] == TARGETS and TARGETS in catalog.keys:
        unknown = unknown_keys(catalog.keys[TARGETS][0].kind, [nested([(path[2:], {})])])
        known = next((names for _, names in unknown), ())
    return suggestion(path[-1], known, _MIN_SIMILARITY)


def plain(value: object) -> Any:
    """Return a value as a file would hold it: structs as dicts, tuples as lists."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=str))


def merged(earlier: Any, later: Any) -> Any:
    """Mappings merge; lists and scalars replace."""
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    return earlier | {name: merged(earlier.get(name), value) for name, value in later.items()}


def nested(values: Iterable[tuple[KeyPath, Any]]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in values:
        for name in reversed(key):
            value = {name: value}
        tree = merged(tree, value)
    return tree


def _check_version(version: Document) -> None:
    if version.value is not None and version.convert(int) > VERSION:
        raise version.error(f"this clio-coder reads up to version {VERSION}. Upgrade it")


def _check_target_ids(targets: Document) -> None:
    """Origins go by id, so a second target of one id could pass for the first."""
    seen: dict[str, int | None] = {}
    for index in range(len(targets.value) if isinstance(targets.value, list) else 0):
        if isinstance((part := targets.at(index, "id")).value, str):
            if part.value in seen:
                raise part.error(f"the target on line {seen[part.value]} has this id. Rename one")
            seen[part.value] = part.line
