"""What is kept for each extension: its options, secrets, Python environment and tables."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import msgspec

from clio_coder.builtin_plugins.common.credentials import CredentialStore
from clio_coder.builtin_plugins.common.fs import absolute_path, path_digest, write_atomically
from clio_coder.builtin_plugins.common.locks import exclusively
from clio_coder.builtin_plugins.extensions.catalog import CatalogEntry
from clio_coder.builtin_plugins.extensions.contract import ExtensionOptions, ExtensionSettings
from clio_coder.extension_host import tables
from clio_coder.extension_host.channel import TableUse
from clio_coder.extension_host.launch import data_folder
from clio_coder.extension_host.manifest_rules import option_problem
from clio_coder.extension_host.supervisor import UserConfig
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import NewerFormat, UserError
from clio_coder.schemas.extension_manifest import ExtensionManifest, State
from clio_coder.schemas.reader import FileError, read_bytes
from clio_coder.schemas.settings import Directories, Settings

VERSION = 1
LOCK_SECONDS = 1
"""Short, since the whole program waits meanwhile."""


def secret_name(settings: Settings, entry: CatalogEntry, key: str) -> str:
    """A project's copy never gets the secret of the user's own, whose id it may have taken."""
    project = f"@{path_digest(settings.project_root)[:12]}" if entry.scope == "project" else ""
    return f"extension:{entry.id}{project}:{key}"


def environment_of(settings: Settings, extension_id: str) -> Path | None:
    named = settings.of(ExtensionSettings).python.get(extension_id)
    return absolute_path(Path.home(), named) if named else None


def forget_secrets(settings: Settings, entry: CatalogEntry) -> bool:
    store, prefix = CredentialStore(settings.directories), secret_name(settings, entry, "")
    names = [name for name in store.read() if name.startswith(prefix)]
    for name in names:
        store.put(name, None)
    return bool(names)


def user_config(
    settings: Settings, entry: CatalogEntry, approved: Mapping[str, Any] | None = None
) -> UserConfig:
    """`approved` has the options of project settings that were approved, and have changed since."""
    assert entry.package
    runtime = entry.package.manifest.runtime
    given = settings.of(ExtensionOptions).config.get(entry.id, {})
    given = {**given, **(approved or {}).get(entry.id, {})}
    stored = CredentialStore(settings.directories).read()
    options, secrets, problems = {}, {}, []
    for option in runtime.config if runtime else ():
        remedy = f"To set it: clio-coder extensions config {entry.id} {option.key}"
        if option.type == "secret":
            if found := stored.get(secret_name(settings, entry, option.key)):
                secrets[option.key] = found.secret
            elif option.default is None:
                problems.append(f"It needs the secret {option.key}. {remedy}")
        elif option.key in given:
            options[option.key] = given[option.key]
            if problem := option_problem(option, given[option.key]):
                problems.append(f"Its option {option.key} {problem}. {remedy} VALUE")
    others = tuple(c.secret for name, c in stored.items() if name.startswith("extension:"))
    environment = environment_of(settings, entry.id)
    return UserConfig(options, secrets, environment, " ".join(problems), others)


def options_in(files: Mapping[Path, bytes]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for path, data in files.items():
        with suppress(FileError):
            config = read_bytes(data, path).at("extensions", "config")
            for name, values in (config.convert(dict[str, dict[str, Any]] | None) or {}).items():
                found.setdefault(name, {}).update(values)
    return found


class TableFile(Data):
    version: int
    entries: dict[str, tables.Entry] = {}


class StoredTables:
    """The files behind one extension's `ctx.state` and `ctx.store`."""

    def __init__(
        self, directories: Directories, manifest: ExtensionManifest, session_id: str | None
    ) -> None:
        self._folder, self._session_id = data_folder(directories, manifest.id), session_id
        self._declared = manifest.runtime.state if manifest.runtime else State()
        self._without_session: dict[str, tables.Entry] = {}

    def use(self, use: TableUse) -> Any:
        tables.check_declared(self._declared, use)
        if use.table == "state" and self._session_id is None:
            return tables.apply(self._without_session, use)
        is_store = use.table == "store"
        path = self._folder / ("store.json" if is_store else f"sessions/{self._session_id}.json")
        if use.op in ("get", "keys"):
            return tables.apply(_read_table(path), use)
        with exclusively(self._folder / "lock", LOCK_SECONDS) if is_store else nullcontext():
            entries = _read_table(path)
            answer = tables.apply(entries, use)
            write_atomically(path, msgspec.json.encode(TableFile(VERSION, entries)), 0o600)
        return answer


def _read_table(path: Path) -> dict[str, tables.Entry]:
    try:
        found = msgspec.json.decode(path.read_bytes(), type=TableFile)
    except FileNotFoundError:
        return {}
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged ({error}). Mend or delete it.") from None
    if found.version > VERSION:
        raise NewerFormat(path)
    return found.entries
