"""Merges the layers, weakest first, and checks the result against the declared sections."""

from collections.abc import Iterator, Sequence
from typing import Any

from clio_coder.builtin_plugins.common.fs import git_root, resolved
from clio_coder.builtin_plugins.settings.layers import (
    TARGETS,
    Catalog,
    Layer,
    catalog_of,
    find_directories,
    nested,
    path_of,
    plain,
    settings_file,
    spelling_hint,
)
from clio_coder.builtin_plugins.settings.project_limits import limit_project
from clio_coder.builtin_plugins.settings.trust import Review, find_files
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.reader import Document, FileError, KeyPath, read_bytes, read_file
from clio_coder.schemas.settings import (
    Directories,
    FindDirectories,
    LoadSettings,
    Section,
    Settings,
)


async def directories(bus: Bus, _: FindDirectories) -> Directories:
    return find_directories()


async def load(bus: Bus, request: LoadSettings) -> Settings:
    folders, catalog = find_directories(), catalog_of(bus)
    workspace = resolved(request.workspace)
    root = request.project_root or git_root(workspace) or workspace
    user = _user_layer(folders, catalog)
    layers, notices = [user], []
    if find_files(root, "settings", workspace):
        review = Review(root, "settings", workspace)
        project = [
            Layer("local" if ".local" in path.name else "project", read_bytes(data, path), catalog)
            for path, data in review.trust.approved.items()
        ]
        notices = review.notices() + limit_project(project, user, build_sections([user], catalog))
        layers += project
    if request.overrides:
        flags = nested((tuple(key.split(".")), plain(v)) for key, v in request.overrides.items())
        layers.append(Layer("flags", Document("the command line", flags), catalog))
    ignored = tuple(key for layer in layers for key in layer.ignored)
    for key in ignored:
        # A typo in `safety` leaves the user less safe than they believe.
        if key.key.lower().startswith("saf") and (hint := spelling_hint(key, catalog)):
            notices.append(f"Ignoring {key.key} in {key.file}.{hint}")
    sections = build_sections(layers, catalog)
    return Settings(folders, root, sections, _origins(layers), ignored, tuple(notices))


def build_sections(layers: Sequence[Layer], catalog: Catalog) -> dict[type[Section], Section]:
    tree = Document("", nested(item for layer in layers for item in layer.values.items()))
    parts = {section: tree.at(*path_of(section)) for section in catalog.sections}
    try:
        return {kind: part.convert(kind) if part.value else kind() for kind, part in parts.items()}
    except FileError as error:
        raise _source_of(layers, error.key).error(error.problem) from None


def _user_layer(directories: Directories, catalog: Catalog) -> Layer:
    path = settings_file(directories)
    try:
        return Layer("user", read_file(path), catalog)
    except FileNotFoundError:
        return Layer("user", Document(str(path), None), catalog)


def _source_of(layers: Sequence[Layer], key: KeyPath) -> Document:
    """Return the key in the last layer that set it, or that set the most of its path."""
    for length in range(len(key), 0, -1):
        for layer in reversed(layers):
            holder = layer.document.at(*key[: length - 1]).value
            is_kept = any(key[: len(kept)] == kept[: len(key)] for kept in layer.values)
            if is_kept and isinstance(holder, dict) and key[length - 1] in holder:
                return layer.document.at(*key)
    return layers[0].document.at(*key)


def _origins(layers: Sequence[Layer]) -> dict[str, str]:
    origins: dict[str, str] = {}
    for layer in layers:
        for key, value in layer.values.items():
            if key == TARGETS:
                origins = {k: v for k, v in origins.items() if not k.startswith("targets.")}
                origins |= _target_origins(value, layer, layers[0])
            origins |= dict.fromkeys(_names(".".join(map(str, key)), value), layer.name)
    return origins


def _target_origins(targets: list[Any], layer: Layer, user: Layer) -> dict[str, str]:
    """A pinned target stays the user's in a project's list. A name in both is the project's."""
    users = {id(target) for target in user.values.get(TARGETS, ())}
    return {
        name: user.name if id(target) in users else layer.name
        for target in sorted(targets, key=lambda target: id(target) not in users)
        for name in _names(f"targets.{target['id']}", target)
    }


def _names(name: str, value: object) -> Iterator[str]:
    yield name
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _names(f"{name}.{inner}", item)
