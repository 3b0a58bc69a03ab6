"""The commands for installed extensions: listing, switching, removing and running them."""

import re
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import trio
from typer import Argument, Option

from clio_coder.builtin_plugins.common.console import (
    AsJson,
    node_text,
    remark,
    say,
    say_json,
    say_table,
)
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.builtin_plugins.extensions import cli
from clio_coder.builtin_plugins.extensions.catalog import CatalogEntry, Scope, served_plugin
from clio_coder.builtin_plugins.extensions.cli import Context, Name, Project, User
from clio_coder.builtin_plugins.extensions.review import read_checked, sandbox_summary
from clio_coder.builtin_plugins.extensions.user_data import (
    StoredTables,
    forget_secrets,
    user_config,
)
from clio_coder.extension_host.instance import ACTION_SECONDS, run_interview
from clio_coder.extension_host.launch import data_folder
from clio_coder.extension_host.package import has_manifest
from clio_coder.extension_host.payloads import Result
from clio_coder.extension_host.proxy import check_arguments, naming_failures
from clio_coder.extension_host.supervisor import Supervisor
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.extension_manifest import ID_PATTERN, CommandEntry
from clio_coder.schemas.extension_outputs import Output
from clio_coder.schemas.sandbox import Confinement
from clio_coder.schemas.settings import FindDirectories
from clio_coder.schemas.views import Answer, Question


async def list_installed(
    bus: Bus,
    user: User = False,
    project: Project = False,
    everything: Annotated[bool, Option("--all", help="Show hidden copies too.")] = False,
    json: AsJson = False,
) -> None:
    """List the installed extensions, and whether each may load."""
    scope, context = cli.chosen_scope(user, project), await cli.load_context(bus)
    entries = [
        entry
        for entry in context.catalog.entries
        if scope in (None, entry.scope)
        and (everything or scope or not entry.state.startswith("shadowed"))
    ]
    for problem in context.catalog.problems:
        remark(problem)
    sandbox = await sandbox_summary(bus, context.settings, context.workspace) if entries else None
    if json:
        say_json({"extensions": [_as_json(context, e) for e in entries], "confinement": sandbox})
    elif sandbox:
        say_table([("ID", "VERSION", "SCOPE", "STATE", ""), *map(_row, entries)])
        say(sandbox)
    else:
        say("No extension is installed. To write one: clio-coder extensions init <id>")


def _row(entry: CatalogEntry) -> tuple[str, ...]:
    if entry.package is None:
        return entry.id, "?", entry.scope, entry.state, entry.problem
    manifest = entry.package.manifest
    about = entry.problem or manifest.description
    return entry.id, manifest.version, entry.scope, entry.state, about


def _as_json(context: Context, entry: CatalogEntry) -> dict[str, Any]:
    manifest, record = entry.package and entry.package.manifest, entry.record
    return {
        "id": entry.id,
        "version": manifest and manifest.version,
        "description": manifest and manifest.description,
        "scope": entry.scope,
        "state": entry.state,
        "enabled": entry.is_enabled,
        "problem": entry.problem or None,
        "path": context.catalog.stores[entry.scope].folder / entry.id,
        "contentDigest": record and record.content_digest,
        "envelopeDigest": record and record.envelope_digest,
    }


async def discover(bus: Bus, path: Path, json: AsJson = False) -> None:
    """List the packages in a folder or just below it, and whether each is valid."""
    found = []
    for folder in [path, *sorted(path.iterdir())]:
        if has_manifest(folder):
            try:
                name, problem = read_checked(folder).manifest.id, None
            except UserError as error:
                name, problem = folder.name, str(error)
            found.append({"id": name, "path": folder, "valid": not problem, "problem": problem})
    if json:
        say_json({"packages": found})
    elif found:
        say_table([row["id"], row["path"], row["problem"] or "valid"] for row in found)
    else:
        say(f"There is no package in {path}.")


async def enable(
    bus: Bus,
    name: Name,
    user: User = False,
    project: Project = False,
    json: AsJson = False,
) -> None:
    """Let an extension load again: the project's copy if there is one, else yours."""
    await _change(bus, "enabled", name, cli.chosen_scope(user, project), json)


async def disable(
    bus: Bus,
    name: Name,
    user: User = False,
    project: Project = False,
    json: AsJson = False,
) -> None:
    """Keep an extension from loading: the project's copy if there is one, else yours."""
    await _change(bus, "disabled", name, cli.chosen_scope(user, project), json)


async def remove(
    bus: Bus,
    name: Name,
    user: User = False,
    project: Project = False,
    json: AsJson = False,
) -> None:
    """Remove an extension and its secrets: the project's copy if there is one, else yours."""
    await _change(bus, "removed", name, cli.chosen_scope(user, project), json)


async def _change(bus: Bus, change: str, name: str, scope: Scope | None, json: bool) -> None:
    context = await cli.load_context(bus)
    entry = context.copies(name, scope)[-1]
    scope, store = entry.scope, context.store_to_change(entry.scope)
    if change == "removed":
        if store.folder.exists():
            store.remove(name)
        forget_secrets(context.settings, entry)
    elif name in store.ids(store.state()):
        store.set_enabled(name, enabled=change == "enabled")
    if scope == "project" and change != "enabled" and context.catalog.approved.folder.exists():
        context.catalog.approved.remove(name)
    if json:
        say_json({"id": name, "scope": scope, "result": change})
    else:
        say(f"{change.title()} {name} ({scope}). A session that is open needs /reload extensions.")


async def logs(
    bus: Bus,
    name: Name,
    lines: Annotated[int, Option("--lines", "-n", min=1, help="How many of the last.")] = 200,
) -> None:
    """Show what an extension has printed, and its tracebacks."""
    folder = data_folder(await bus.request(FindDirectories()), name)
    if not (re.fullmatch(ID_PATTERN, name) and folder.exists()):
        (await cli.load_context(bus)).copies(name)
    files = (folder / "log.1", folder / "log")
    text = b"".join(file.read_bytes() for file in files if file.exists()).decode(errors="replace")
    say("\n".join(text.splitlines()[-lines:]) or f"{name} has printed nothing.")


async def run(
    bus: Bus,
    name: Name,
    command: str,
    arguments: Annotated[list[str] | None, Argument(help="Passed on as one text.")] = None,
    json: AsJson = False,
) -> None:
    """Run one command of an extension in its sandbox, with no session."""
    context, text = await cli.load_context(bus), encodable(" ".join(arguments or ()))
    check_arguments(text)
    entry = context.in_effect(name)
    if entry.state != "eligible" or entry.package is None:
        raise UserError(f"{name} is {entry.state}, so it did not run. {entry.problem}".strip())
    manifest, directories = entry.package.manifest, context.settings.directories
    commands = {c.name: c for c in (manifest.runtime.commands if manifest.runtime else ())}
    if command not in commands:
        raise UsageError(
            f"{name} has no command {command}. It has: {', '.join(commands) or 'none'}."
        )
    plugin = await served_plugin(bus, manifest, context.settings, context.workspace)
    tables = StoredTables(directories, manifest, None)
    config = user_config(context.settings, entry)
    supervisor = Supervisor(bus, entry.package, directories, config, tables.use, plugin=plugin)
    try:
        with naming_failures(manifest):
            output = await _run_command(supervisor, context.confinement, commands[command], text)
    finally:
        with trio.move_on_after(ACTION_SECONDS):
            await supervisor.close("exit")
        cli.show_log(supervisor.log)
    if json:
        about = {"extensionId": name, "command": command, "generation": 1}
        say_json({**about, "provenance": _as_json(context, entry), "output": output})
    else:
        # The text is there for where a card can't be shown.
        text = output.text or (node_text(output.card) if output.card else "")
        parts = dict.fromkeys((text, node_text(output.panel.view) if output.panel else ""))
        say("\n".join(filter(None, parts)))


async def _run_command(
    supervisor: Supervisor, confinement: Confinement, command: CommandEntry, text: str
) -> Output:
    call = partial(supervisor.call, confinement)
    output = await call("command", command.name, text, command.timeout_ms / 1000)
    assert isinstance(output, Output)

    async def ask_nobody(_: Question) -> Answer:
        return Answer("nobody")

    async def submit_answers(given: dict[str, Any]) -> Result:
        return await call("interview", given["id"], given, ACTION_SECONDS)

    if output.interview:
        return (await run_interview(output.interview, "", ask_nobody, submit_answers)).output
    return output
