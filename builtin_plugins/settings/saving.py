"""Changes keys of the user's settings file, and leaves the rest of it as the user wrote it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import trio
from ruamel.yaml.error import YAMLError

from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.locks import locked
from clio_coder.builtin_plugins.common.yaml_editing import rewrite, with_comments_in_place
from clio_coder.builtin_plugins.settings.layers import (
    VERSION,
    Catalog,
    Layer,
    catalog_of,
    find_directories,
    plain,
    settings_file,
)
from clio_coder.builtin_plugins.settings.loading import build_sections
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader import FileError, dotted, encoding_of, load_bytes, read_bytes
from clio_coder.schemas.settings import SaveSettings


async def save(bus: Bus, request: SaveSettings) -> None:
    await trio.to_thread.run_sync(_save, request, catalog_of(bus))


def _save(request: SaveSettings, catalog: Catalog) -> None:
    directories = find_directories()
    path = request.project_file or settings_file(directories)
    with locked(path, directories.state if request.project_file else None):
        try:
            before = load_bytes(path)
        except FileNotFoundError:
            before = b""
        try:
            after = _edited(before, path, request.values)
        except (FileError, YAMLError) as error:
            raise UserError(f"Saved nothing. Mend this first: {error}") from None
        try:
            build_sections([Layer("user", read_bytes(after, path), catalog)], catalog)
        except FileError as error:
            problem = FileError(dotted(error.key) or "the file", error.problem)
            raise UserError(f"Left {path} as it was, for it would not load. {problem}") from None
        if after != before:
            write_atomically(path, after)


def _edited(data: bytes, path: Path, values: Mapping[str, object]) -> bytes:
    def change(tree: Any) -> None:
        for key, value in values.items():
            _put(tree, key, plain(value))

    wanted = read_bytes(data, path).convert(dict[str, Any] | None)
    original = data.decode(encoding_of(data))
    text = original.replace("\r\n", "\n")
    if wanted is None:
        # ruamel keeps no comments of a file that holds nothing else.
        text = "\n".join([*re.findall(r"(?m)^[ \t]*#.*$", text), f"version: {VERSION}\n"])
        wanted = {"version": VERSION}
    change(wanted)
    edited = rewrite(text, change)
    for draft in (with_comments_in_place(text, edited), edited):
        if _reads_as(draft, wanted):
            newline = "\r\n" if "\r\n" in original else "\n"
            return draft.replace("\n", newline).encode(encoding_of(data))
    raise UserError(
        f"Saved nothing: changing {', '.join(values)} would change other keys of {path} too, "
        "as through a YAML alias. Edit the file by hand."
    )


def _reads_as(text: str, wanted: object) -> bool:
    try:
        return bool(plain(read_bytes(text, "").value) == plain(wanted))
    except FileError:
        return False


def _put(tree: Any, key: str, value: Any) -> None:
    name, _, rest = key.partition(".")
    if not rest:
        if value is None:
            tree.pop(name, None)
        else:
            tree[name] = _updated(tree.get(name), value)
        return
    kind = list if name == "targets" else dict
    if not isinstance(tree.get(name), kind):
        if value is None:
            return
        tree[name] = kind()
    (_put_target if kind is list else _put)(tree[name], rest, value)


def _put_target(targets: Any, key: str, value: Any) -> None:
    places = {str(t.get("id")): index for index, t in enumerate(targets) if isinstance(t, dict)}
    # An id may hold dots itself.
    owners = [name for name in places if key.startswith(f"{name}.")]
    is_whole = isinstance(value, dict) and "id" in value
    if key in places:
        if value is None:
            del targets[places[key]]
        else:
            whole = {"id": key} | value if isinstance(value, dict) else value
            targets[places[key]] = _updated(targets[places[key]], whole)
    elif owners and not is_whole:
        owner = max(owners, key=len)
        _put(targets[places[owner]], key[len(owner) + 1 :], value)
    elif isinstance(value, dict):
        targets.append({"id": key} | value)
    elif value is not None:
        raise UserError(f"Saved nothing: your settings have no target for targets.{key}.")


def _updated(old: Any, new: Any) -> Any:
    """Return `new`, reusing what it shares with `old`, since the comments are attached to that."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in [name for name in old if name not in new]:
            del old[name]
        for name, value in new.items():
            old[name] = _updated(old.get(name), value)
        return old
    return old if old == new and isinstance(old, bool) == isinstance(new, bool) else new
