"""The `extensions` commands that list, switch, remove and run, and their shared options."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import trio
from typer import Argument, Option

from clio_coder.builtin_plugins.common.console import node_text, remark, say, say_json, say_table
from clio_coder.builtin_plugins.common.fs import is_under, resolved
from clio_coder.builtin_plugins.common.text import encodable, harmless
from clio_coder.builtin_plugins.extensions.catalog import (
    Catalog,
    CatalogEntry,
    InstallStore,
    Scope,
    read_catalog,
    served_plugin,
)
from clio_coder.builtin_plugins.extensions.review import confinement_line, read_checked
from clio_coder.builtin_plugins.extensions.setup import forget_secrets, setup_of
from clio_coder.builtin_plugins.extensions.suite import StoredTables
from clio_coder.extension_host.launch import data_folder
from clio_coder.extension_host.proxy import check_arguments
from clio_coder.extension_host.results import Result
from clio_coder.extension_host.session import ACTION_SECONDS, conduct
from clio_coder.extension_host.supervisor import Caller, Supervisor
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.extension_manifest import FILE_NAMES, ID_PATTERN, CommandEntry
from clio_coder.schemas.extension_outputs import Output
from clio_coder.schemas.sandbox import Confinement
from clio_coder.schemas.settings import FindDirectories, LoadSettings, Settings
from clio_coder.schemas.views import Answer, Question

User = Annotated[bool, Option("--user", help="Your own extensions, for every project.")]
Project = Annotated[bool, Option("--project", help="This project's extensions.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Folder = Annotated[Path, Argument(help="The package's folder.")]
Python = Annotated[Path | None, Option(metavar="PATH", help="The Python environment to run it in.")]
Name = Annotated[str, Argument(metavar="ID")]


class Here(NamedTuple):
    workspace: Path
    settings: Settings
    catalog: Catalog

    def install_store_to_change(self, scope: Scope) -> InstallStore:
        install_store, root = (
            self.catalog.install_stores[scope],
            resolved(self.settings.project_root),
        )
        paths = (install_store.folder, install_store.state_file)
        if scope == "project" and not all(is_under(resolved(path), [root]) for path in paths):
            raise UserError(
                f"Changed nothing: a link in {install_store.folder} leads out of the project."
            )
        return install_store

    def copies(self, name: str, scope: Scope | None = None) -> list[CatalogEntry]:
        """Return the user's copy and then the project's, as far as they exist."""
        found = [e for e in self.catalog.entries if e.id == name and scope in (None, e.scope)]
        if not found:
            where = f" for the {scope}" if scope else ""
            raise UserError(
                f"No extension {name} is installed{where}. See: clio-coder extensions list"
            )
        return found

    def in_effect(self, name: str) -> CatalogEntry:
        copies = self.copies(name)
        return next((entry for entry in copies if entry.state == "eligible"), copies[-1])


async def look_around(bus: Bus) -> Here:
    workspace = Path.cwd()
    settings = await bus.request(LoadSettings(workspace))
    return Here(workspace, settings, await read_catalog(bus, settings, workspace))


def chosen_scope(user: bool, project: bool) -> Scope | None:
    if user and project:
        raise UsageError("Give --user or --project, not both.")
    return "user" if user else "project" if project else None


def show_log(text: str) -> None:
    print(harmless(text), end="", file=sys.stderr)


async def list_installed(
    bus: Bus,
    user: User = False,
    project: Project = False,
    everything: Annotated[bool, Option("--all", help="Show hidden copies too.")] = False,
    json: Json = False,
) -> None:
    """List the installed extensions, and whether each may load."""
    scope, here = chosen_scope(user, project), await look_around(bus)
    entries = [
        entry
        for entry in here.catalog.entries
        if scope in (None, entry.scope)
        and (everything or scope or not entry.state.startswith("shadowed"))
    ]
    for problem in here.catalog.problems:
        remark(problem)
    confinement = await confinement_line(bus, here.settings, here.workspace) if entries else None
    if json:
        say_json({"extensions": [_facts(here, e) for e in entries], "confinement": confinement})
    elif confinement:
        say_table([("ID", "VERSION", "SCOPE", "STATE", ""), *map(_row, entries)])
        say(confinement)
    else:
        say("No extension is installed. To write one: clio-coder extensions init <id>")


def _row(entry: CatalogEntry) -> tuple[str, ...]:
    if entry.package is None:
        return entry.id, "?", entry.scope, entry.state, entry.problem
    manifest = entry.package.manifest
    about = entry.problem or manifest.description
    return entry.id, manifest.version, entry.scope, entry.state, about


def _facts(here: Here, entry: CatalogEntry) -> dict[str, Any]:
    manifest, record = entry.package and entry.package.manifest, entry.record
    return {
        "id": entry.id,
        "version": manifest and manifest.version,
        "description": manifest and manifest.description,
        "scope": entry.scope,
        "state": entry.state,
        "enabled": entry.is_enabled,
        "problem": entry.problem or None,
        "path": here.catalog.install_stores[entry.scope].folder / entry.id,
        "contentDigest": record and record.content_digest,
        "envelopeDigest": record and record.envelope_digest,
    }


async def discover(bus: Bus, path: Path, json: Json = False) -> None:
    """List the packages in a folder or just below it, and whether each is valid."""
    found = []
    for folder in [path, *sorted(path.iterdir())]:
        if any((folder / name).exists() for name in FILE_NAMES):
            try:
                name, problem = read_checked(folder).manifest.id, None
            except UserError as error:
                name, problem = folder.name, str(error)
            found.append({"id": name, "path": folder, "valid": not problem, "problem": problem})
    if json:
        say_json({"packages": found})
    elif found:
        say_table([one["id"], one["path"], one["problem"] or "valid"] for one in found)
    else:
        say(f"There is no package in {path}.")


async def enable(
    bus: Bus, name: Name, user: User = False, project: Project = False, json: Json = False
) -> None:
    """Let an extension load again: the project's copy if there is one, else yours."""
    await _change(bus, "enabled", name, chosen_scope(user, project), json)


async def disable(
    bus: Bus, name: Name, user: User = False, project: Project = False, json: Json = False
) -> None:
    """Keep an extension from loading: the project's copy if there is one, else yours."""
    await _change(bus, "disabled", name, chosen_scope(user, project), json)


async def remove(
    bus: Bus, name: Name, user: User = False, project: Project = False, json: Json = False
) -> None:
    """Remove an extension and its secrets: the project's copy if there is one, else yours."""
    await _change(bus, "removed", name, chosen_scope(user, project), json)


async def _change(bus: Bus, change: str, name: str, scope: Scope | None, json: bool) -> None:
    here = await look_around(bus)
    entry = here.copies(name, scope)[-1]
    scope, install_store = entry.scope, here.install_store_to_change(entry.scope)
    if change != "removed" and name in install_store.ids(install_store.state()):
        install_store.set_enabled(name, enabled=change == "enabled")
    elif change == "removed":
        if install_store.folder.exists():
            install_store.remove(name)
        forget_secrets(here.settings, entry)
    if scope == "project" and change != "enabled" and here.catalog.approved.folder.exists():
        here.catalog.approved.remove(name)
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
        (await look_around(bus)).copies(name)
    files = (folder / "log.1", folder / "log")
    text = b"".join(file.read_bytes() for file in files if file.exists()).decode(errors="replace")
    say("\n".join(text.splitlines()[-lines:]) or f"{name} has printed nothing.")


async def run(
    bus: Bus,
    name: Name,
    command: str,
    arguments: Annotated[list[str] | None, Argument(help="Passed on as one text.")] = None,
    json: Json = False,
) -> None:
    """Run one command of an extension in its sandbox, with no session."""
    here, text = await look_around(bus), encodable(" ".join(arguments or ()))
    check_arguments(text)
    entry = here.in_effect(name)
    if entry.state != "eligible" or entry.package is None:
        raise UserError(f"{name} is {entry.state}, so it did not run. {entry.problem}".strip())
    manifest, directories = entry.package.manifest, here.settings.directories
    commands = {c.name: c for c in (manifest.runtime.commands if manifest.runtime else ())}
    if command not in commands:
        raise UsageError(
            f"{name} has no command {command}. It has: {', '.join(commands) or 'none'}."
        )
    plugin = await served_plugin(bus, manifest, here.settings, here.workspace)
    supervisor = Supervisor(
        bus, entry.package, directories, setup_of(here.settings, entry), plugin=plugin
    )
    tables = StoredTables(directories, manifest, None)
    caller = supervisor.caller(Confinement(here.settings, here.workspace), tables.use, {})
    try:
        output = await _answer(supervisor, caller, commands[command], text)
    except UserError as error:
        raise UserError(f"The extension {name} failed. {error}") from None
    finally:
        with trio.move_on_after(ACTION_SECONDS):
            await supervisor.close("exit")
        show_log(supervisor.log)
    if json:
        about = {"extensionId": name, "command": command, "generation": 1}
        say_json({**about, "provenance": _facts(here, entry), "output": output})
    else:
        # The text is there for where a card can't be shown.
        text = output.text or (node_text(output.card) if output.card else "")
        parts = dict.fromkeys((text, node_text(output.panel.view) if output.panel else ""))
        say("\n".join(filter(None, parts)))


async def _answer(
    supervisor: Supervisor, caller: Caller, command: CommandEntry, text: str
) -> Output:
    output = await supervisor.call(caller, "command", command.name, text, command.timeout_ms / 1000)
    assert isinstance(output, Output)

    async def ask_nobody(_: Question) -> Answer:
        return Answer("nobody")

    async def tell(given: dict[str, Any]) -> Result:
        return await supervisor.call(caller, "interview", given["id"], given, ACTION_SECONDS)

    if output.interview:
        return (await conduct(output.interview, "", ask_nobody, tell)).output
    return output
