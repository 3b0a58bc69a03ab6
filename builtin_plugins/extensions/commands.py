"""`/extensions`: the overview, reloading, and loading a draft from its folder."""

from functools import partial
from pathlib import Path

import trio

from clio_coder.builtin_plugins.common.fs import absolute_path, is_under, resolved
from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.extensions.catalog import DRAFTS_FOLDER, CatalogEntry
from clio_coder.builtin_plugins.extensions.hooks.files import summary
from clio_coder.builtin_plugins.extensions.review import (
    new_powers,
    powers,
    read_checked,
    review,
    sandbox_summary,
)
from clio_coder.builtin_plugins.extensions.session import LoadedExtension, SessionExtensions
from clio_coder.builtin_plugins.extensions.user_data import user_config
from clio_coder.extension_host.file_watcher import watch_files
from clio_coder.extension_host.package import Package
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.digest import tree_digest
from clio_coder.schemas.errors import UsageError, UserError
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


class DraftLoader:
    """Loads the packages of `/extensions dev`, and again at each save that asks for no more."""

    def __init__(self, bus: Bus, extensions: SessionExtensions) -> None:
        self.extensions, self._bus = extensions, bus
        self._reviewed: Package | None = None
        self._approved: dict[Path, Package] = {}
        self._seen: dict[Path, str] = {}
        """The digest of each folder's files as they were last loaded or offered."""

    async def review_folder(self, named: str) -> Response:
        workspace = self.extensions.session.workspace
        folder = absolute_path(workspace, named) if named else _only_draft(workspace)
        package = await trio.to_thread.run_sync(read_checked, folder)
        return Response(view=await self._review(package))

    async def decide(self, act: Act) -> Response:
        package, self._reviewed = self._reviewed, None
        if act.action == "close":
            return Response()
        if package is None or act.action != tree_digest(package.nodes):
            raise UserError(
                "Loaded nothing, as that review is out of date. Use /extensions dev again."
            )
        if package.folder not in self._approved:
            self._bus.spawn(partial(self._reload_on_save, package.folder))
        self._approved[package.folder], self._seen[package.folder] = package, act.action
        return Response("\n".join(await self.extensions.load_draft(package)))

    async def reload(self, *, is_asked_for: bool) -> Response:
        """Load what has changed in each folder, or return the review that it needs first."""
        lines, view = [], None
        for folder, approved in list(self._approved.items()):
            try:
                package = await trio.to_thread.run_sync(read_checked, folder)
            except (UserError, OSError) as error:
                lines.append(f"{approved.manifest.id} stays as it was. {error}")
                continue
            digest = tree_digest(package.nodes)
            running = self.extensions.loaded.get(approved.manifest.id)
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
                lines += await self.extensions.load_draft(package)
        return Response("\n".join(lines), view)

    def _exposes_a_secret(self, package: Package) -> bool:
        entry = CatalogEntry(package.manifest.id, "session", "", package=package)
        session = self.extensions.session
        writable = [session.project_root, *session.added_folders, *map(Path, ("/tmp", "/var/tmp"))]
        is_exposed = is_under(resolved(package.folder), map(resolved, writable))
        return is_exposed and bool(user_config(session.settings, entry).secrets)

    async def _reload_on_save(self, folder: Path) -> None:
        session_id = self.extensions.session.id

        async def changed(_: list[str]) -> None:
            response = await self.reload(is_asked_for=False)
            if response.text:
                self._bus.publish(Notice(session_id, response.text))
            if response.view:
                self._bus.publish(ViewShown(session_id, response.view))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch_files, folder, ["**"], changed)
            await self.extensions.closed.wait()
            nursery.cancel_scope.cancel()

    async def _review(self, package: Package) -> View:
        session, name, self._reviewed = self.extensions.session, package.manifest.id, package
        running, warnings = self.extensions.loaded.get(name), list(package.warnings)
        if running and running.entry.scope != "session":
            warnings.append(f"In this session it takes the place of the installed {name}.")
        # The button names the bytes that were shown, and those are what will run.
        load = Button(tree_digest(package.nodes), "Load for this session", "l")
        sandbox = await sandbox_summary(self._bus, session.settings, session.workspace)
        note = f"{sandbox} What you save there loads too, unless it asks for more."
        parts: tuple[Node, ...] = (
            Label(review(package, running.package if running else None)),
            *(Label(warning, tone="warning") for warning in warnings),
            Label(note, dim=True),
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


async def run_slash_command(bus: Bus, drafts: DraftLoader, request: RunSlashCommand) -> Response:
    extensions = drafts.extensions
    words = ["reload"] if request.name == "reload extensions" else request.arguments.split()
    match words:
        case []:
            return Response(view=await _overview(bus, extensions))
        case ["reload"]:
            drafted = await drafts.reload(is_asked_for=True)
            problems = [*await extensions.reload(), *filter(None, [drafted.text])]
            loaded = counted(len(extensions.loaded), "extension")
            hooks = counted(len(extensions.file_hooks) + len(extensions.claude_hooks), "hook")
            done = f"Loaded {loaded} and {hooks} from files."
            return Response("\n".join([done, *problems]), drafted.view)
        case ["mute" | "unmute" as verb, name]:
            if name not in extensions.loaded:
                raise UsageError(f"No extension {name} is loaded. See /extensions.")
            extensions.loaded[name].proxy.mute(is_muted=verb == "mute")
            return Response(f"{name} is {verb}d. Its hooks and tools work as before.")
        case ["dev", *_]:
            return await drafts.review_folder(request.arguments.strip().removeprefix("dev").strip())
    raise UsageError("Usage: /extensions [reload | dev [FOLDER] | mute ID | unmute ID]")


async def _overview(bus: Bus, extensions: SessionExtensions) -> View:
    session = extensions.session
    catalog = await extensions.catalog()
    parts: list[Node] = [_loaded_box(loaded) for _, loaded in sorted(extensions.loaded.items())]
    running = {(e.entry.id, e.entry.scope): e.entry.record for e in extensions.loaded.values()}
    parts += [
        _unloaded_box(entry)
        for entry in catalog.entries
        if entry.state != "eligible" or running.get((entry.id, entry.scope)) != entry.record
    ]
    lines = [f"{found.name}: {summary(found.hook)}" for found in extensions.file_hooks]
    lines += [f"{h.file}: at {h.event}, runs {h.entry.command}" for h in extensions.claude_hooks]
    if lines:
        parts.append(Box(tuple(map(Label, lines)), title="Hooks from files"))
    parts += [Label(problem, tone="error") for problem in catalog.problems]
    parts = parts or [Label("None is installed. To write one: clio-coder extensions init <id>")]
    parts.append(Label(await sandbox_summary(bus, session.settings, session.workspace), dim=True))
    return View(bus.name, "extensions", Box(tuple(parts), gap=1), "Extensions", slot="panel")


def _loaded_box(loaded: LoadedExtension) -> Box:
    supervisor, manifest = loaded.proxy.supervisor, loaded.package.manifest
    state = "running" if supervisor.is_running else "ready"
    lines = [Label(f"May {'; '.join(powers(loaded.package)) or 'do nothing'}.", dim=True)]
    lines += [Label(f"/{n}  {c.description}") for n, c in loaded.proxy.slash_names.items()]
    warnings = filter(None, (*loaded.package.warnings, loaded.entry.problem))
    lines += [Label(warning, tone="warning") for warning in warnings]
    if supervisor.failure and not supervisor.is_running:
        state = "down"
        lines.append(Label(supervisor.failure, tone="error"))
    log = supervisor.log.splitlines()[-LOG_LINES:]
    lines += [Label(f"> {line[:200]}", dim=True) for line in log]
    title = f"{manifest.id} {manifest.version} · {loaded.entry.scope} · {state}"
    return Box(tuple(lines), title=title)


def _unloaded_box(entry: CatalogEntry) -> Box:
    hint = "Installed since this session loaded. To use it: /reload extensions"
    text = hint if entry.state == "eligible" else entry.problem
    tone: Tone = "warning" if entry.problem else "muted"
    lines = (Label(text, tone=tone),) if text else ()
    return Box(lines, title=f"{entry.id} · {entry.scope} · {entry.state}")
