"""Gathers what the user has set for an extension: options, secrets and an environment."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from clio_coder.builtin_plugins.common.fs import name_for, spelled
from clio_coder.builtin_plugins.common.secrets import CredentialStore
from clio_coder.builtin_plugins.extensions.catalog import CatalogEntry
from clio_coder.builtin_plugins.extensions.contract import ExtensionOptions, ExtensionSettings
from clio_coder.extension_host.manifest_rules import fault_in_value
from clio_coder.extension_host.supervisor import Setup
from clio_coder.schemas.reader import FileError, read_bytes
from clio_coder.schemas.settings import Settings


def secret_name(settings: Settings, entry: CatalogEntry, key: str) -> str:
    """A project's copy never gets the secret of the user's own, whose id it may have taken."""
    place = f"@{name_for(settings.project_root)[:12]}" if entry.scope == "project" else ""
    return f"extension:{entry.id}{place}:{key}"


def environment_of(settings: Settings, extension_id: str) -> Path | None:
    named = settings.of(ExtensionSettings).python.get(extension_id)
    return spelled(Path.home(), named) if named else None


def forget_secrets(settings: Settings, entry: CatalogEntry) -> bool:
    store, prefix = CredentialStore(settings.directories), secret_name(settings, entry, "")
    names = [name for name in store.read() if name.startswith(prefix)]
    for name in names:
        store.put(name, None)
    return bool(names)


def setup_of(
    settings: Settings, entry: CatalogEntry, held: Mapping[str, Any] | None = None
) -> Setup:
    """`held` has the options of project settings that were approved, and have changed since."""
    assert entry.package
    runtime = entry.package.manifest.runtime
    given = settings.of(ExtensionOptions).config.get(entry.id, {})
    given = {**given, **(held or {}).get(entry.id, {})}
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
            if fault := fault_in_value(option, given[option.key]):
                problems.append(f"Its option {option.key} {fault}. {remedy} VALUE")
    others = tuple(one.secret for name, one in stored.items() if name.startswith("extension:"))
    return Setup(options, secrets, environment_of(settings, entry.id), " ".join(problems), others)


def options_in(files: Mapping[Path, bytes]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for path, data in files.items():
        with suppress(FileError):
            config = read_bytes(data, path).at("extensions", "config")
            for name, values in (config.convert(dict[str, dict[str, Any]] | None) or {}).items():
                found.setdefault(name, {}).update(values)
    return found
