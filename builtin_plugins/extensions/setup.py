"""Gathers what the user has set for an extension: options, secrets and an environment."""

from pathlib import Path

from clio_coder.builtin_plugins.common.credentials import CredentialStore
from clio_coder.builtin_plugins.common.paths import name_for, spelled
from clio_coder.builtin_plugins.extensions.catalog import Entry
from clio_coder.builtin_plugins.extensions.declared import ExtensionOptions, ExtensionSettings
from clio_coder.extension_host.manifest_rules import fault_in_value
from clio_coder.extension_host.supervisor import Setup
from clio_coder.schemas.settings import Settings


def secret_name(settings: Settings, entry: Entry, key: str) -> str:
    """A project's copy never gets the secret of the user's own, whose id it may have taken."""
    place = f"@{name_for(settings.project_root)[:12]}" if entry.scope == "project" else ""
    return f"extension:{entry.id}{place}:{key}"


def environment_of(settings: Settings, extension_id: str) -> Path | None:
    named = settings.of(ExtensionSettings).python.get(extension_id)
    return spelled(Path.home(), named) if named else None


def setup_of(settings: Settings, entry: Entry) -> Setup:
    assert entry.package
    runtime = entry.package.manifest.runtime
    given = settings.of(ExtensionOptions).config.get(entry.id, {})
    options, secrets, problems = {}, {}, []
    for option in runtime.config if runtime else ():
        remedy = f"To set it: clio-coder extensions config {entry.id} {option.key}"
        if option.type == "secret":
            stored = CredentialStore(settings.directories).read()
            if found := stored.get(secret_name(settings, entry, option.key)):
                secrets[option.key] = found.secret
            elif option.default is None:
                problems.append(f"It needs the secret {option.key}. {remedy}")
        elif option.key in given:
            options[option.key] = given[option.key]
            if fault := fault_in_value(option, given[option.key]):
                problems.append(f"Its option {option.key} {fault}. {remedy} VALUE")
    return Setup(options, secrets, environment_of(settings, entry.id), " ".join(problems))
