"""`clio-coder configure`."""

import os
import shlex
import subprocess
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import trio
from typer import Option

from clio_coder.builtin_plugins.common.console import (
    confirm,
    is_interactive,
    say,
    say_json,
    say_table,
)
from clio_coder.builtin_plugins.models.cli import AsJson, own_settings
from clio_coder.builtin_plugins.models.cli.saving import check_id, check_url, save_target
from clio_coder.builtin_plugins.models.cli.wizard import run_wizard
from clio_coder.builtin_plugins.models.endpoints import Endpoints, known_providers
from clio_coder.builtin_plugins.models.sections import Target, Targets
from clio_coder.builtin_plugins.models.targets import all_targets, chat_target_id
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.models import Wire
from clio_coder.schemas.reader import read_file
from clio_coder.schemas.settings import FindDirectories, SaveSettings, Settings


async def configure(
    bus: Bus,
    name: Annotated[str | None, Option("--id", help="The target to add or change.")] = None,
    runtime: Annotated[str | None, Option(help="The kind of server; see --list.")] = None,
    url: Annotated[str | None, Option(help="Its address, if not the usual one.")] = None,
    model: Annotated[str | None, Option(help="Its default model.")] = None,
    wire: Annotated[Wire | None, Option(help="Its API, if not the usual one.")] = None,
    api_key_env: Annotated[str | None, Option(help="The variable that holds its key.")] = None,
    api_key_command: Annotated[str | None, Option(help="A command that prints its key.")] = None,
    api_key: Annotated[str | None, Option(help="A key to store for it.")] = None,
    context_window: Annotated[int | None, Option(min=1, help="Its context, in tokens.")] = None,
    use: Annotated[bool, Option("--set-orchestrator", help="Use it from now on.")] = False,
    fleet: Annotated[bool, Option("--set-fleet-default", help="Give it to workers.")] = False,
    lists: Annotated[bool, Option("--list", help="List the runtimes.")] = False,
    as_json: AsJson = False,
    edit: Annotated[bool, Option("--edit", help="Open your settings in an editor.")] = False,
    source: Annotated[
        Path | None, Option("--import", help="Add the targets of another settings file.")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Import without asking.")] = False,
    manual: Annotated[bool, Option("--manual", help="Ask without looking for models.")] = False,
) -> None:
    """Set up a model. With no options it finds what this machine offers, and asks."""
    given = {
        "id": name,
        "runtime": runtime,
        "url": url,
        "wire": wire,
        "defaultModel": model,
        "auth.apiKeyEnvVar": api_key_env,
        "auth.apiKeyCommand": api_key_command,
        "capabilities.contextWindow": context_window,
    }
    fields: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    is_scripted = bool(fields or api_key or use or fleet)
    if is_scripted + (lists or as_json) + edit + bool(source) > 1:
        raise UsageError(
            "Give only one of --id, --list (with or without --json), --edit, --import."
        )
    if is_scripted:
        if name is None:
            raise UsageError("Say which target with --id. See: clio-coder configure --help")
        await save_target(bus, fields, api_key, use=use)
        if fleet:
            route = {"fleet.default.target": name, "fleet.default.model": model}
            await bus.request(SaveSettings(route))
    elif lists or as_json:
        _list_runtimes(bus, as_json)
    elif edit:
        await _edit(bus)
    elif source:
        await _import(bus, source, yes)
    else:
        await run_wizard(bus, with_offers=not manual)


def _list_runtimes(bus: Bus, as_json: bool) -> None:
    rows = [
        {"runtime": name, "wire": r.wire, "url": r.url, "key": next(iter(r.key_variables), None)}
        for name, r in known_providers(bus).items()
    ]
    if as_json:
        say_json(rows)
    else:
        cells = [[value or "-" for value in row.values()] for row in rows]
        say_table([[name.upper() for name in rows[0]], *cells])


async def _edit(bus: Bus) -> None:
    path = (await bus.request(FindDirectories())).config / "settings.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    try:
        await trio.run_process([*shlex.split(editor), path], stdin=None)
    except (OSError, ValueError, subprocess.CalledProcessError):
        raise UserError(f"The editor {editor!r} failed. Name another in EDITOR.") from None
    await own_settings(bus)
    say(f"{path} is valid.")


async def _import(bus: Bus, source: Path, is_agreed: bool) -> None:
    document, settings = read_file(source), await own_settings(bus)
    if not (targets := document.convert(Targets).targets):
        raise UserError(f"{source} has no targets, so nothing was imported.")
    name, times = Counter(target.id for target in targets).most_common(1)[0]
    if times > 1:
        raise UserError(f"{source} has several targets called {name}, so nothing was imported.")
    # Whoever wrote the file chooses where the user's keys go, so show both.
    for target in targets:
        say(_describe_import(bus, settings, target))
    if not (is_agreed or (is_interactive() and await confirm("Import these?"))):
        raise UserError("Nothing was imported. To import without a question, add --yes.")
    items = zip(targets, document.at("targets").value, strict=True)
    values = {f"targets.{target.id}": item for target, item in items}
    chosen = chat_target_id(settings) or targets[0].id
    await bus.request(SaveSettings(values | {"chat.target": chosen}))
    say(f"Imported. The target in use is {chosen}.")


def _describe_import(bus: Bus, settings: Settings, target: Target) -> str:
    verb = "Replace" if check_id(target.id) in all_targets(settings) else "Add"
    address = check_url(target.url) if target.url else "its usual address"
    line = f"{verb} {target.id}: {target.runtime} at {address}"
    # A target that names no key still gets the one under its id, or its provider's.
    found = Endpoints(bus).key(settings, target)
    if found.command:
        return f"{line}, sending it what this command prints: {found.command}"
    key = found.source if found.secret else target.auth.api_key_env_var or target.auth.api_key_ref
    return f"{line}, sending it the key {key}" if key else line
