"""The library's message handlers, views and commands."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clio_coder.builtin_plugins.common.console import remark, say, say_json, say_table
from clio_coder.builtin_plugins.common.fs import PROJECT_FOLDER, nearest, portable, resolved
from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.skills.contract import STATE_FILE
from clio_coder.builtin_plugins.skills.offering import Library, Offering, described, read_library
from clio_coder.builtin_plugins.skills.packages import (
    REVIEW,
    PackageStore,
    Scope,
    find_packages,
    read_manifest,
)
from clio_coder.builtin_plugins.skills.pages import KINDS, Page, PageCollection
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.library import ContentPackage, ListPackages
from clio_coder.schemas.reader.tree import BY_PRODUCTS, read_tree
from clio_coder.schemas.sessions import Notice, Session
from clio_coder.schemas.settings import LoadSettings, Settings
from clio_coder.schemas.views import Box, Label, Node, Response, RunSlashCommand, Table, View

PACKAGE_COLUMNS = ("plugin", "version", "scope", "state")
PAGE_COLUMNS = ("name", "kind", "from", "description")
NO_SKILLS = "There are no skills. Add skills/NAME/SKILL.md to the config folder or .clio-coder."
NO_PACKAGES = "No plugin package is installed. To add one: clio-coder library install FOLDER"
MAX_NOTICES = 3
ForUser = Annotated[bool, Option("--user", help="The copy for all your projects.")]
ForProject = Annotated[bool, Option("--project", help="The copy in this project.")]


def tally(pages: Sequence[Page]) -> str:
    return ", ".join(counted(sum(page.kind == kind for page in pages), kind) for kind in KINDS)


def package_rows(library: Library) -> tuple[tuple[str, ...], ...]:
    return tuple((p.name, p.version, p.scope, p.state) for p in library.packages.all)


def page_rows(pages: Collection[Page]) -> tuple[tuple[str, ...], ...]:
    return tuple(
        ("/" * (p.kind == "prompt") + p.name, p.kind, p.origin, one_line(p.description, 80))
        for p in pages
    )


def skills_view(library: Library) -> Node:
    rows = page_rows(library.content.skills.values())
    return _with_problems([Table(PAGE_COLUMNS, rows) if rows else Label(NO_SKILLS)], library, ())


def library_view(library: Library, taken: Collection[str]) -> Node:
    packages, prompts = package_rows(library), page_rows(library.content.prompts.values())
    parts: list[Node] = [Table(PACKAGE_COLUMNS, packages) if packages else Label(NO_PACKAGES)]
    parts += [Table(PAGE_COLUMNS, prompts)] if prompts else []
    return _with_problems([*parts, Label(tally(library.content.pages))], library, taken)


def _with_problems(parts: list[Node], library: Library, taken: Collection[str]) -> Node:
    shadowed = (
        f"{page.path} is not used: another command is /{name}."
        for name, page in library.content.prompts.items()
        if name in taken
    )
    return Box((*parts, *(Label(text, tone="warning") for text in (*library.problems, *shadowed))))


def findings(library: Library) -> list[Finding]:
    pages = library.content.pages
    found = [Finding("WARN", "library", one_line(text, 500)) for text in library.problems]
    return [*found, Finding("OK" if pages else "INFO", "library", tally(pages), dull=not pages)]


class SkillService:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._offering = bus, Offering()
        bus.attach(f"{bus.name}:content", self._offering)

    async def prepare(self, session: Session) -> None:
        problems = (await self._read(session)).problems
        for text in () if session.parent_id else _first_few(problems):
            self._bus.publish(Notice(session.id, text, "warning"))

    async def list_packages(self, request: ListPackages) -> list[ContentPackage]:
        packages = await find_packages(self._bus, request.settings, request.workspace)
        return [described(package) for package in packages.active]

    async def command(self, request: RunSlashCommand) -> Response:
        session, offering = request.session, self._offering
        library = offering.libraries.get(session.id)
        if library is None or request.name == "reload library":
            library = await self._read(session)
        if request.name == "reload library":
            done = f"Read {tally(library.content.pages)}."
            return Response("\n".join([done, *_first_few(library.problems)]))
        if request.name == "skill":
            return await offering.use(session, request.arguments)
        if request.name == "skills":
            title, body = "Skills", skills_view(library)
        else:
            title, body = "Library", library_view(library, offering.taken_names(session))
        return Response(view=View(self._bus.name, title.lower(), body, title))

    async def diagnose(self, request: Diagnose) -> list[Finding]:
        return findings(await read_library(self._bus, request.settings, request.workspace))

    async def _read(self, session: Session) -> Library:
        library = await read_library(self._bus, session.settings, session.workspace)
        self._offering.libraries[session.id] = library
        return library


def _first_few(problems: list[str]) -> list[str]:
    if more := problems[MAX_NOTICES:]:
        return [*problems[:MAX_NOTICES], f"And {len(more)} more. See: clio-coder library list"]
    return problems


async def list_all(
    bus: Bus, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False
) -> None:
    """List the plugin packages, skills, playbooks and prompts of this folder."""
    workspace = resolved(Path.cwd())
    library = await read_library(bus, await bus.request(LoadSettings(workspace)), workspace)
    pages = library.content.pages
    if as_json:
        packages = [
            _fields(package, "name", "version", "description", "scope", "state", "folder")
            for package in library.packages.all
        ]
        content = [_fields(p, "name", "kind", "origin", "description", "path") for p in pages]
        say_json({"packages": packages, "content": content, "problems": library.problems})
        return
    if rows := package_rows(library):
        say_table([PACKAGE_COLUMNS, *rows])
    else:
        say(NO_PACKAGES)
    if pages:
        say()
        say_table([PAGE_COLUMNS, *page_rows(pages)])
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
    manifest, places = read_manifest(source)
    nodes = read_tree(source, BY_PRODUCTS)
    content = PageCollection(places, settings.directories)
    if content.problems:
        raise UserError("\n".join([f"Did not install {manifest.name}:", *content.problems]))
    named = portable(source, settings.project_root) if scope == "project" else str(source)
    folder = _store(settings, scope).install(manifest.name, nodes, named)
    say(f"Installed {manifest.name} {manifest.version} in {folder}: {tally(content.pages)}")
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
    path = nearest(name, root, resolved(Path.cwd())) or root / name
    # A cloned project could have brought a link that leads our writes elsewhere.
    if resolved(path) != resolved(root) / path.relative_to(root):
        raise UserError(f"{path} lies behind a link, so nothing was changed. Remove the link.")
    return PackageStore(path, settings.directories.state)


def _fields(value: object, *names: str) -> dict[str, object]:
    return {name: getattr(value, name) for name in names}
