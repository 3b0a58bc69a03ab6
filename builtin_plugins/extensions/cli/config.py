"""`extensions config`, which sets an extension's options, secrets and Python environment."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from clio_coder.builtin_plugins.common.console import AsJson, ask, remark, say, say_json, say_table
from clio_coder.builtin_plugins.common.credentials import CredentialStore
from clio_coder.builtin_plugins.common.fs import is_under, resolved
from clio_coder.builtin_plugins.common.workspace import PROJECT_FOLDER, find_upwards
from clio_coder.builtin_plugins.extensions import cli
from clio_coder.builtin_plugins.extensions.catalog import CatalogEntry
from clio_coder.builtin_plugins.extensions.cli import Context
from clio_coder.builtin_plugins.extensions.user_data import secret_name, user_config
from clio_coder.extension_host.interpreters import find_python, python_in
from clio_coder.extension_host.manifest_rules import option_problem
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import extension_manifest as manifests
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.reader import read_file
from clio_coder.schemas.settings import CheckTrust, GrantTrust, SaveSettings

MIN_SECRET_LENGTH = 8
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


async def configure(
    bus: Bus,
    name: cli.Name,
    key: Annotated[str | None, Argument(help="With none, list the options.")] = None,
    value: Annotated[str | None, Argument(help="Leave a secret out, to be asked.")] = None,
    user: cli.User = False,
    project: cli.Project = False,
    unset: Annotated[
        bool, Option("--unset", help="Go back to the default: with no key, of --python.")
    ] = False,
    python: cli.Python = None,
    json: AsJson = False,
) -> None:
    """Show or set an extension's options, secrets and Python environment."""
    is_projects = cli.chosen_scope(user, project) == "project"
    context = await cli.load_context(bus)
    entry = context.in_effect(name)
    if not (entry.package and (runtime := entry.package.manifest.runtime)):
        raise UserError(f"{name} has no options that can be set. {entry.problem}".strip())
    if python and is_projects:
        raise UsageError("An environment is yours alone, so --python can't go with --project.")
    if unset and not key:
        await _unset_environment(bus, context, name)
        return
    if python:
        await set_environment(bus, context, entry.package.manifest, python)
    declared = {option.key: option for option in runtime.config}
    if key is not None and key not in declared:
        raise UsageError(f"{name} has no option {key}. It has: {', '.join(declared) or 'none'}.")
    if key and declared[key].type == "secret" and is_projects and entry.scope != "project":
        raise UsageError("A secret is yours alone, so it can't go with --project.")
    if key and declared[key].type == "secret":
        await _set_secret(context, entry, key, value, unset)
    elif key and (value is not None or unset):
        parsed = None if unset else _parsed(declared[key], value or "")
        await _set_option(bus, context, name, key, parsed, is_projects)
    elif not python:
        _show(context, entry, [declared[key]] if key else list(declared.values()), json)


def _show(
    context: Context, entry: CatalogEntry, declared: list[manifests.Option], json: bool
) -> None:
    config = user_config(context.settings, entry)
    values = {
        option.key: ("set" if option.key in config.secrets else "not set")
        if option.type == "secret"
        else config.options.get(option.key, option.default)
        for option in declared
    }
    if json:
        say_json({"id": entry.id, "options": values, "python": config.environment})
        return
    rows = [(o.key, o.type, values[o.key], o.description) for o in declared]
    say_table([("OPTION", "TYPE", "VALUE", ""), *rows])
    if config.environment:
        say(f"It runs in {config.environment}.")


def _parsed(option: manifests.Option, text: str) -> object:
    value: object = BOOLEANS.get(text.lower()) if option.type == "boolean" else text
    if option.type == "number":
        with suppress(ValueError):
            value = int(text) if text.lstrip("-").isdecimal() else float(text)
    if isinstance(value, float) and not math.isfinite(value):
        value = None
    if problem := option_problem(option, value):
        raise UsageError(f"Changed nothing: {option.key} {problem}.")
    return value


async def _set_secret(
    context: Context, entry: CatalogEntry, key: str, value: str | None, unset: bool
) -> None:
    value = None if unset else (value or await ask(f"{key}:", secret=True)).strip()
    if value is not None and (len(value) < MIN_SECRET_LENGTH or not value.isprintable()):
        raise UsageError(
            f"Stored nothing: a secret is one line of at least {MIN_SECRET_LENGTH} characters, "
            "or it could not be told apart in output."
        )
    settings = context.settings
    CredentialStore(settings.directories).put(secret_name(settings, entry, key), value)
    stored = f"Stored {key} with your credentials, for {entry.id} alone."
    say(f"Deleted {key}." if unset else stored)


async def _set_option(
    bus: Bus, context: Context, name: str, key: str, value: object, is_projects: bool
) -> None:
    root, own = context.settings.project_root, f"{PROJECT_FOLDER}/settings.yaml"
    path = context.settings.directories.config / "settings.yaml"
    if is_projects:
        path = find_upwards(own, root, context.workspace) or root / own
        if not is_under(resolved(path), [resolved(root)]):
            raise UserError(f"Changed nothing: {path} is a link that leads out of the project.")
    trust = CheckTrust(root, "settings", context.workspace)
    was_trusted = (await bus.request(trust)).verdict in ("trusted", "absent")
    config = _saved_values(path, "config")
    config[name] = {k: v for k, v in (config.get(name, {}) | {key: value}).items() if v is not None}
    kept = {extension: values for extension, values in config.items() if values}
    await bus.request(
        SaveSettings({"extensions.config": kept or None}, path if is_projects else None)
    )
    if is_projects and was_trusted:
        digest = (await bus.request(trust)).digest
        await bus.request(GrantTrust(root, "settings", digest, context.workspace))
    elif is_projects:
        remark("It counts once you trust the project's settings: clio-coder config trust settings")
    say(f"Saved in {path}. A session that is open needs /reload extensions.")


async def set_environment(
    bus: Bus, context: Context, manifest: manifests.ExtensionManifest, named: Path
) -> None:
    if not (manifest.runtime and manifest.runtime.is_python):
        raise UsageError(f"{manifest.id} is not written in Python, so it takes no --python.")
    program = python_in(named)
    stored = _saved_values(context.settings.directories.config / "settings.yaml", "python")
    await bus.request(SaveSettings({"extensions.python": stored | {manifest.id: str(program)}}))
    remark(f"{manifest.id} runs on {program}.")
    try:
        await find_python(bus, context.confinement, manifest, program)
    except UserError as error:
        remark(str(error))


async def _unset_environment(bus: Bus, context: Context, name: str) -> None:
    stored = _saved_values(context.settings.directories.config / "settings.yaml", "python")
    stored.pop(name, None)
    await bus.request(SaveSettings({"extensions.python": stored or None}))
    say(f"{name} runs on clio-coder's own Python.")


def _saved_values(path: Path, key: str) -> dict[str, Any]:
    """Return one file's own values, without those of other layers."""
    found = read_file(path).at("extensions", key).value if path.exists() else None
    return found if isinstance(found, dict) else {}
