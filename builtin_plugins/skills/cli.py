"""The `library` commands, which list content, and install and remove plugin packages."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clio_coder.builtin_plugins.common.console import AsJson, remark, say, say_json, say_table
from clio_coder.builtin_plugins.common.fs import resolved
from clio_coder.builtin_plugins.common.workspace import (
    PROJECT_FOLDER,
    find_upwards,
    project_relative,
)
from clio_coder.builtin_plugins.skills import service
from clio_coder.builtin_plugins.skills.content import Content
from clio_coder.builtin_plugins.skills.contract import STATE_FILE
from clio_coder.builtin_plugins.skills.packages import REVIEW, PackageStore, Scope, read_manifest
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.reader.tree import BY_PRODUCTS, read_tree
from clio_coder.schemas.settings import LoadSettings, Settings

ForUser = Annotated[bool, Option("--user", help="The copy for all your projects.")]
ForProject = Annotated[bool, Option("--project", help="The copy in this project.")]


async def list_all(bus: Bus, as_json: AsJson = False) -> None:
    """List the plugin packages, skills, playbooks and prompts of this folder."""
    workspace = resolved(Path.cwd())
    settings = await bus.request(LoadSettings(workspace))
    library = await service.read_library(bus, settings, workspace)
    items = library.content.items
    if as_json:
        packages = [
            _fields(package, "name", "version", "description", "scope", "state", "folder")
            for package in library.packages.all
        ]
        content = [_fields(p, "name", "kind", "origin", "description", "path") for p in items]
        say_json({"packages": packages, "content": content, "problems": library.problems})
        return
    if rows := service.package_rows(library):
        say_table([service.PACKAGE_COLUMNS, *rows])
    else:
        say(service.NONE_INSTALLED)
    if items:
        say()
        say_table([service.ITEM_COLUMNS, *service.item_rows(items)])
    for problem in library.problems:
        remark(problem)


async def install(
    bus: Bus,
    path: Annotated[Path, Argument(help="The folder that holds plugin.json.")],
    user: ForUser = False,
    project: ForProject = False,
) -> None:
    """Copy a plugin package in, for you unless --project. None of it is run."""
    settings = await bus.request(LoadSettings(resolved(Path.cwd())))
    scope, source = _scopes(user, project)[-1], resolved(path)
    if not source.is_dir():
        raise UsageError(f"{path} is not a folder. Name the folder that holds plugin.json.")
    manifest, locations = read_manifest(source)
    nodes = read_tree(source, BY_PRODUCTS)
    content = Content(locations, settings.directories)
    if content.problems:
        raise UserError("\n".join([f"Did not install {manifest.name}:", *content.problems]))
    named = project_relative(source, settings.project_root) if scope == "project" else str(source)
    folder = _store(settings, scope).install(manifest.name, nodes, named)
    say(f"Installed {manifest.name} {manifest.version} in {folder}: {content.summary}")
    if unused := manifest.unused_resources:
        say(f"This clio-coder does not use its {' and '.join(unused)}.")
    if scope == "project":
        say(f"It loads once the project's plugins are trusted. {REVIEW}")
    if (folder / "mcp.json").exists():
        say("Its MCP servers start only once you trust each. See: clio-coder mcp list")


async def remove(
    bus: Bus,
    name: Annotated[str, Argument(help="The package's name.")],
    user: ForUser = False,
    project: ForProject = False,
) -> None:
    """Remove a plugin package: the project's copy if there is one, else yours."""
    settings = await bus.request(LoadSettings(resolved(Path.cwd())))
    for scope in _scopes(user, project):
        store = _store(settings, scope)
        if name in store.state().installed:
            store.remove(name)
            say(f"Removed the {scope}'s {name}.")
            return
    raise UsageError(f"No plugin package {name!r} is installed there. See: clio-coder library list")


def _scopes(user: bool, project: bool) -> tuple[Scope, ...]:
    if user and project:
        raise UsageError("Give --user or --project, not both.")
    return ("user",) if user else ("project",) if project else ("project", "user")


def _store(settings: Settings, scope: Scope) -> PackageStore:
    if scope == "user":
        return PackageStore(settings.directories.config / STATE_FILE)
    root, name = settings.project_root, f"{PROJECT_FOLDER}/{STATE_FILE}"
    path = find_upwards(name, root, resolved(Path.cwd())) or root / name
    # A cloned project could have brought a link that leads our writes elsewhere.
    if resolved(path) != resolved(root) / path.relative_to(root):
        raise UserError(f"{path} lies behind a link, so nothing was changed. Remove the link.")
    return PackageStore(path, settings.directories.state)


def _fields(value: object, *names: str) -> dict[str, object]:
    return {name: getattr(value, name) for name in names}
