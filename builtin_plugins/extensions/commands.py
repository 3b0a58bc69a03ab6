"""`/extensions`, its edit loop, and the rows of `doctor`."""

from functools import partial
from pathlib import Path

import trio

from clio_coder.builtin_plugins.common.fs import is_under, resolved, spelled
from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.extensions.catalog import DRAFTS_FOLDER, CatalogEntry, read_catalog
from clio_coder.builtin_plugins.extensions.hook_files import read_hook_files, summary
from clio_coder.builtin_plugins.extensions.review import (
    confinement_line,
    new_powers,
    powers,
    read_checked,
    review,
)
from clio_coder.builtin_plugins.extensions.setup import setup_of
from clio_coder.builtin_plugins.extensions.suite import Loaded, SessionExtensions
from clio_coder.extension_host.interpreters import find_node, find_python
from clio_coder.extension_host.package import Package, watch
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.digest import tree_digest
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.sandbox import Confinement
from clio_coder.schemas.sessions import Notice
from clio_coder.schemas.views import (
    Act,
    Box,
    Button,
    Buttons,
    Label,
    Node,
    Response,
    RunSlashCommand,
    Tone,
    View,
    ViewShown,
)

LOG_LINES = 5


class Drafts:
    """Saved changes load by themselves, for as long as they ask for no more than was approved."""

    def __init__(self, bus: Bus, suite: SessionExtensions) -> None:
        self.suite, self._bus = suite, bus
        self._reviewed: Package | None = None
        self._approved: dict[Path, Package] = {}
        self._seen: dict[Path, str] = {}
        """The digest of each folder's files as they were last loaded or offered."""

    async def offer(self, named: str) -> Response:
        workspace = self.suite.session.workspace
        folder = spelled(workspace, named) if named else _only_draft(workspace)
        return Response(
            view=await self._review(await trio.to_thread.run_sync(read_checked, folder))
        )

    async def decide(self, act: Act) -> Response:
        package, self._reviewed = self._reviewed, None
        if act.action == "close":
            return Response()
        if package is None or act.action != tree_digest(package.nodes):
            raise UserError(
                "Loaded nothing, as that review is out of date. Use /extensions dev again."
            )
        if package.folder not in self._approved:
            self._bus.spawn(partial(self._follow, package.folder))
        self._approved[package.folder], self._seen[package.folder] = package, act.action
        return Response("\n".join(await self.suite.try_out(package)))

    async def reload(self, *, is_asked_for: bool) -> Response:
        """Load what has changed in each folder, or return the review that it needs first."""
        lines, view = [], None
        for folder, approved in list(self._approved.items()):
            try:
                package = await trio.to_thread.run_sync(read_checked, folder)
            except (UserError, OSError) as error:
                lines.append(f"{approved.manifest.id} stays as it was. {error}")
                continue
            digest, running = (
                tree_digest(package.nodes),
                self.suite.loaded.get(approved.manifest.id),
            )
            is_replaced = running and running.entry.scope != "session"
            is_running = running and running.package.nodes == package.nodes
            if is_replaced or is_running or (digest == self._seen[folder] and not is_asked_for):
                continue
            self._seen[folder] = digest
            if package.manifest.id != approved.manifest.id or new_powers(package, approved):
                lines.append(f"{package.manifest.id} asks for more now, and waits for your review.")
                view = await self._review(package)
            elif not is_asked_for and self._exposes_a_secret(package):
                lines.append(
                    f"{package.manifest.id} has changed. It has a secret, and the agent can write "
                    "its folder, so look at the change, then /reload extensions."
                )
            else:
                lines += await self.suite.try_out(package)
        return Response("\n".join(lines), view)

    def _exposes_a_secret(self, package: Package) -> bool:
        entry = CatalogEntry(package.manifest.id, "session", "", package=package)
        session = self.suite.session
        writable = [session.project_root, *session.added_folders, *map(Path, ("/tmp", "/var/tmp"))]
        is_exposed = is_under(resolved(package.folder), map(resolved, writable))
        return is_exposed and bool(setup_of(session.settings, entry).secrets)

    async def _follow(self, folder: Path) -> None:
        session_id = self.suite.session.id

        async def changed(_: list[str]) -> None:
            response = await self.reload(is_asked_for=False)
            if response.text:
                self._bus.publish(Notice(session_id, response.text))
            if response.view:
                self._bus.publish(ViewShown(session_id, response.view))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch, folder, ["**"], changed)
            await self.suite.closed.wait()
            nursery.cancel_scope.cancel()

    async def _review(self, package: Package) -> View:
        session, name, self._reviewed = self.suite.session, package.manifest.id, package
        running, warnings = self.suite.loaded.get(name), list(package.warnings)
        if running and running.entry.scope != "session":
            warnings.append(f"In this session it takes the place of the installed {name}.")
        # The button names the bytes that were shown, and those are what will run.
        load = Button(tree_digest(package.nodes), "Load for this session", "l")
        confinement = await confinement_line(self._bus, session.settings, session.workspace)
        parts: tuple[Node, ...] = (
            Label(review(package, running.package if running else None)),
            *(Label(warning, tone="warning") for warning in warnings),
            Label(
                f"{confinement} What you save there loads too, unless it asks for more.", dim=True
            ),
            Buttons((Button("close", "Close", primary=True), load)),
        )
        return View(self._bus.name, "draft", Box(parts, gap=1), f"Try {name}", slot="panel")


def _only_draft(workspace: Path) -> Path:
    found = [path for path in (workspace / DRAFTS_FOLDER).glob("[!.]*") if path.is_dir()]
    if len(found) != 1:
        raise UsageError(
            f"{DRAFTS_FOLDER} has {len(found)} packages. Name one: /extensions dev FOLDER"
        )
    return found[0]


# The doctor's rows on extensions and hooks. No extension's code runs for them.


async def diagnose(bus: Bus, request: Diagnose) -> list[Finding]:
    settings, workspace = request.settings, request.workspace
    catalog = await read_catalog(bus, settings, workspace)
    packages = [entry.package for entry in catalog.eligible if entry.package]
    detail = "none installed" if not catalog.entries else f"{len(packages)} eligible."
    if packages:
        detail += f" {await confinement_line(bus, settings, workspace)}"
    rows = [Finding("OK", "extensions", detail, dull=not catalog.entries)]
    rows += [Finding("FAIL", "extensions", problem) for problem in catalog.problems]
    rows += [Finding("WARN", f"extension {e.id}", e.problem) for e in catalog.entries if e.problem]
    for entry in catalog.eligible:
        try:
            await _check_can_start(bus, entry, Confinement(settings, workspace))
        except UserError as error:
            rows.append(Finding("FAIL", f"extension {entry.id}", str(error)))
    files = await read_hook_files(bus, settings, workspace, packages)
    rows += [Finding("WARN", "hooks", problem) for problem in files.problems]
    if count := len(files.enabled) + len(files.claudes):
        rows.append(Finding("OK", "hooks", f"{counted(count, 'hook')} from files"))
    return rows


async def _check_can_start(bus: Bus, entry: CatalogEntry, place: Confinement) -> None:
    assert entry.package
    manifest, setup = entry.package.manifest, setup_of(place.settings, entry)
    if setup.problem:
        raise UserError(setup.problem)
    if manifest.runtime and manifest.runtime.is_python:
        await find_python(bus, place, manifest, setup.environment)
    elif manifest.runtime:
        await find_node(bus, place, needs_types=manifest.runtime.needs_types)


async def answer(bus: Bus, drafts: Drafts, request: RunSlashCommand) -> Response:
    suite = drafts.suite
    words = ["reload"] if request.name == "reload extensions" else request.arguments.split()
    match words:
        case []:
            return Response(view=await _overview(bus, suite))
        case ["reload"]:
            drafted = await drafts.reload(is_asked_for=True)
            problems = [*await suite.reload(), *filter(None, [drafted.text])]
            extensions = counted(len(suite.loaded), "extension")
            hooks = counted(len(suite.file_hooks) + len(suite.claude_hooks), "hook")
            done = f"Loaded {extensions} and {hooks} from files."
            return Response("\n".join([done, *problems]), drafted.view)
        case ["mute" | "unmute" as verb, name]:
            if name not in suite.loaded:
                raise UsageError(f"No extension {name} is loaded. See /extensions.")
            suite.loaded[name].proxy.mute(is_muted=verb == "mute")
            return Response(f"{name} is {verb}d. Its hooks and tools work as before.")
        case ["dev", *_]:
            return await drafts.offer(request.arguments.strip().removeprefix("dev").strip())
    raise UsageError("Usage: /extensions [reload | dev [FOLDER] | mute ID | unmute ID]")


async def _overview(bus: Bus, suite: SessionExtensions) -> View:
    session = suite.session
    catalog = await suite.catalog()
    parts: list[Node] = [_running(loaded) for _, loaded in sorted(suite.loaded.items())]
    running = {(one.entry.id, one.entry.scope): one.entry.record for one in suite.loaded.values()}
    parts += [
        _waiting(entry)
        for entry in catalog.entries
        if entry.state != "eligible" or running.get((entry.id, entry.scope)) != entry.record
    ]
    lines = [f"{found.name}: {summary(found.hook)}" for found in suite.file_hooks]
    lines += [
        f"{hook.file}: at {hook.event}, runs {hook.entry.command}" for hook in suite.claude_hooks
    ]
    if lines:
        parts.append(Box(tuple(map(Label, lines)), title="Hooks from files"))
    parts += [Label(problem, tone="error") for problem in catalog.problems]
    parts = parts or [Label("None is installed. To write one: clio-coder extensions init <id>")]
    parts.append(Label(await confinement_line(bus, session.settings, session.workspace), dim=True))
    return View(bus.name, "extensions", Box(tuple(parts), gap=1), "Extensions", slot="panel")


def _running(loaded: Loaded) -> Box:
    supervisor, manifest = loaded.proxy.supervisor, loaded.package.manifest
    state = "running" if supervisor.is_running else "ready"
    lines = [Label(f"May {'; '.join(powers(loaded.package)) or 'do nothing'}.", dim=True)]
    lines += [Label(f"/{n}  {c.description}") for n, c in loaded.proxy.slash_names.items()]
    warnings = filter(None, (*loaded.package.warnings, loaded.entry.problem))
    lines += [Label(warning, tone="warning") for warning in warnings]
    if supervisor.failure and not supervisor.is_running:
        state = "down"
        lines.append(Label(supervisor.failure, tone="error"))
    lines += [
        Label(f"> {line[:200]}", dim=True) for line in supervisor.log.splitlines()[-LOG_LINES:]
    ]
    title = f"{manifest.id} {manifest.version} · {loaded.entry.scope} · {state}"
    return Box(tuple(lines), title=title)


def _waiting(entry: CatalogEntry) -> Box:
    hint = "Installed since this session loaded. To use it: /reload extensions"
    text = hint if entry.state == "eligible" else entry.problem
    tone: Tone = "warning" if entry.problem else "muted"
    lines = (Label(text, tone=tone),) if text else ()
    return Box(lines, title=f"{entry.id} · {entry.scope} · {entry.state}")
