"""Loads and reloads the extensions and hooks of one session and its children."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.extensions.catalog import (
    TRUST_COMMAND,
    Catalog,
    CatalogEntry,
    InstallRecord,
    read_catalog,
    record_of,
    served_plugin,
)
from clio_coder.builtin_plugins.extensions.hooks.claude import ClaudeHook, ClaudeRunner
from clio_coder.builtin_plugins.extensions.hooks.files import FileHook, read_hook_files, source_of
from clio_coder.builtin_plugins.extensions.hooks.runner import (
    HookAnswer,
    HookRunner,
    HookSource,
    how_to_disable,
    missing_guard,
)
from clio_coder.builtin_plugins.extensions.observer import Observer
from clio_coder.builtin_plugins.extensions.user_data import StoredTables, options_in, user_config
from clio_coder.extension_host.package import Package
from clio_coder.extension_host.proxy import Proxy
from clio_coder.extension_host.supervisor import Supervisor
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data, Refuse
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extensions import OnPromptSubmit, OnTurnStart, RunHook
from clio_coder.schemas.sandbox import confinement_of
from clio_coder.schemas.sessions import Notice, Session
from clio_coder.schemas.settings import CheckTrust, LoadSettings, Settings

CLOSE_SECONDS = 4


class LoadedExtension(Data):
    name: str
    """Its proxy's name on the bus."""
    entry: CatalogEntry
    package: Package
    proxy: Proxy


class Draft(Data):
    entry: CatalogEntry
    replaced: InstallRecord | None
    """What was installed under its id when it was approved. It gives way to a later install."""


class SessionExtensions:
    """The extensions and hooks that a root session and its children share."""

    def __init__(self, bus: Bus, family: Mapping[str, Session]) -> None:
        self._bus, self._family = bus, family
        self.session = next(iter(family.values()))
        self.hooks = HookRunner(bus, self.session, lambda gate: self.observer.prompt_sent(gate))
        self.hooks.on_protection = self._restart_writers
        self._approved_options: dict[str, dict[str, Any]] = {}
        self.observer: Observer = Observer(bus, family, self.hooks, self._warm)
        self.loaded: dict[str, LoadedExtension] = {}
        self.file_hooks: list[FileHook] = []
        self.claude_hooks: list[ClaudeHook] = []
        self.closed = trio.Event()
        self._drafts: dict[str, Draft] = {}
        self._generation = 0
        self._loading = trio.Lock()

    async def load(self) -> None:
        """Attach what is approved. This waits for no process."""
        for problem in await self._refresh(is_reload=False):
            self._bus.publish(Notice(self.session.id, problem, "warning"))
        for loaded in self.loaded.values():
            # The first prompt will wait for these, so let them start side by side.
            is_awaited = {OnPromptSubmit, OnTurnStart} & set(loaded.proxy.envelope.handles)
            if is_awaited or self.session.attended:
                loaded.proxy.warm()

    async def reload(self) -> list[str]:
        """Swap in each package that starts, and return what went wrong."""
        problems = await self._refresh(is_reload=True)
        self._warm()
        return problems

    async def load_draft(self, package: Package) -> list[str]:
        """Load an approved package in place of any with its id, and return how that went."""
        name, earlier = package.manifest.id, self._drafts
        entry = CatalogEntry(name, "session", "eligible", "", package, record_of(package))
        draft = Draft(entry, _record_in(await self._installed(reads_untrusted=False), name))
        self._drafts = earlier | {name: draft}
        problems = await self.reload()
        loaded = self.loaded.get(name)
        if loaded and loaded.entry is entry and not loaded.proxy.supervisor.failure:
            return [f"Loaded {name} for this session.", *problems]
        self._drafts = earlier
        return problems

    async def catalog(self, *, reads_untrusted: bool = True) -> Catalog:
        """Return what is installed, with this session's drafts in place of those with their ids."""
        found = await self._installed(reads_untrusted=reads_untrusted)
        drafts = {
            name: draft.entry
            for name, draft in self._drafts.items()
            if _record_in(found, name) in (None, draft.replaced)
        }
        installed = (entry for entry in found.entries if entry.id not in drafts)
        return replace(found, entries=(*installed, *drafts.values()))

    async def _installed(self, *, reads_untrusted: bool) -> Catalog:
        settings, workspace = self.session.settings, self.session.workspace
        read = partial(read_catalog, self._bus, settings, reads_untrusted=reads_untrusted)
        found = nearest = await read(workspace)
        # Packages that a pull has put in a subfolder must not hide the approved ones above it.
        while found.trust.verdict == "untrusted":
            folder = found.stores["project"].folder.parent.parent
            if folder == settings.project_root or not folder.is_relative_to(settings.project_root):
                return nearest
            found = await read(folder.parent)
        if found is nearest or found.trust.verdict == "absent":
            return nearest
        ignored = f"Ignoring {nearest.stores['project'].folder}. To review: {TRUST_COMMAND}"
        return replace(found, problems=(*found.problems, ignored))

    def release_unused(self) -> None:
        """End the processes that served only children which have closed."""
        confinements = [confinement_of(session) for session in self._family.values()]
        for loaded in self.loaded.values():
            if loaded.package.manifest.runtime:
                loaded.proxy.supervisor.keep_only(confinements)

    async def close(self) -> None:
        self.closed.set()
        loaded, self.loaded = self.loaded, {}
        with trio.move_on_after(CLOSE_SECONDS):
            async with trio.open_nursery() as nursery:
                for extension in loaded.values():
                    self._bus.detach(extension.name)
                    nursery.start_soon(extension.proxy.retire, "exit")

    def _restart_writers(self) -> None:
        for loaded in self.loaded.values():
            loaded.proxy.supervisor.restart_writers()

    def _warm(self) -> None:
        for loaded in self.loaded.values():
            loaded.proxy.warm()

    async def _refresh(self, *, is_reload: bool) -> list[str]:
        async with self._loading:
            self._generation += 1
            settings, workspace = self.session.settings, self.session.workspace
            root = settings.project_root
            if is_reload:
                settings = await self._bus.request(LoadSettings(workspace, {}, root))
            catalog = await self.catalog(reads_untrusted=False)
            problems = _problems(catalog)
            trust = await self._bus.request(CheckTrust(root, "settings", workspace))
            self._approved_options = options_in(trust.earlier)
            ready: dict[str, Supervisor] = {}
            try:
                async with trio.open_nursery() as nursery:
                    for entry in catalog.eligible:
                        nursery.start_soon(
                            self._prepare, entry, settings, ready, problems, is_reload
                        )
                kept = {
                    name: loaded
                    for name, loaded in self.loaded.items()
                    if name not in ready and _keeps_running(loaded.entry, catalog)
                }
                fresh = [entry for entry in catalog.eligible if entry.id in ready]
                packages = [loaded.package for loaded in kept.values()]
                packages += [entry.package for entry in fresh if entry.package]
                files = await read_hook_files(self._bus, settings, workspace, packages)
            except BaseException:
                for supervisor in ready.values():
                    self._bus.spawn(partial(supervisor.close, "reload"))
                raise
            # Nothing waits from here on, so no call finds the guards half swapped.
            for name in self.loaded.keys() - kept.keys():
                self._unload(self.loaded.pop(name))
            for entry in fresh:
                self._attach(entry, ready[entry.id], "reload" if is_reload else "startup")
            self.file_hooks, self.claude_hooks = files.enabled, files.claude_hooks
            for script in files.guard_scripts(workspace, root):
                self.hooks.protect(str(script), Refuse("guard-script", "A guard runs that file."))
            self._connect_hooks(catalog)
        problems += [f"The earlier version of {name} goes on running." for name in kept]
        return problems + files.problems

    async def _prepare(
        self,
        entry: CatalogEntry,
        settings: Settings,
        ready: dict[str, Supervisor],
        problems: list[str],
        is_reload: bool,
    ) -> None:
        assert entry.package
        manifest = entry.package.manifest
        supervisor = ready[entry.id] = Supervisor(
            self._bus,
            entry.package,
            settings.directories,
            user_config(settings, entry, self._approved_options),
            StoredTables(settings.directories, manifest, self.session.id).use,
            generation=self._generation,
            plugin=await served_plugin(self._bus, manifest, settings, self.session.workspace),
        )
        try:
            if is_reload and manifest.runtime:
                await supervisor.start(confinement_of(self.session))
        except UserError as error:
            problems.append(f"The extension {entry.id} did not start. {error}")
            # With no earlier version it is attached even so, and its guards refuse.
            if entry.id in self.loaded:
                await ready.pop(entry.id).close("reload")

    def _attach(self, entry: CatalogEntry, supervisor: Supervisor, reason: str) -> None:
        assert entry.package
        session, name = self.session, f"ext:{entry.id}"
        if name in self._bus.manifests:  # Another session of this process has it too.
            name += f"@{session.id}"
        proxy = Proxy(self._bus, supervisor, session, self._family, reason)
        self._bus.attach(name, proxy, entry.seal)
        self.loaded[entry.id] = LoadedExtension(name, entry, entry.package, proxy)

    def _unload(self, loaded: LoadedExtension) -> None:
        loaded.proxy.mute(is_muted=True)
        self._bus.detach(loaded.name)
        self._bus.spawn(partial(loaded.proxy.retire, "reload"))

    async def _run_hook(self, extension_id: str, request: RunHook) -> HookAnswer:
        # A reload may have swapped or removed it since this call reached the gate.
        loaded = self.loaded.get(extension_id)
        if loaded is None or type(request) not in loaded.proxy.envelope.handles:
            return ()
        return await self._bus.request(request, loaded.name)

    def _connect_hooks(self, catalog: Catalog) -> None:
        sources = [source_of(self._bus, found) for found in self.file_hooks]
        sources += [ClaudeRunner(self._bus, hook).source for hook in self.claude_hooks]
        events: set[str] = set()
        for name, loaded in sorted(self.loaded.items()):
            if runtime := loaded.package.manifest.runtime:
                points = frozenset(hook.on for hook in runtime.hooks)
                run = partial(self._run_hook, name)
                sources.append(HookSource(f"extension:{name}", points, run, how_to_disable(name)))
                events.update(runtime.event_names)
        for entry in catalog.entries:
            is_down = _is_broken(entry) or (entry.state == "untrusted" and entry.is_enabled)
            if is_down and entry.guards and entry.id not in self.loaded:
                sources.append(missing_guard(entry.id, entry.guards, entry.problem))
        self.hooks.sources, self.observer.wanted = sources, frozenset(events)


def _record_in(catalog: Catalog, name: str) -> InstallRecord | None:
    return next((entry.record for entry in catalog.eligible if entry.id == name), None)


def _is_broken(entry: CatalogEntry) -> bool:
    return entry.is_enabled and entry.state in ("invalid", "incompatible")


def _keeps_running(running: CatalogEntry, catalog: Catalog) -> bool:
    """Whether a running version stays when no new one starts: only the user ends it."""
    if running.scope == "project" and catalog.trust.verdict not in ("trusted", "changed"):
        return False
    copies = [entry for entry in catalog.entries if entry.id == running.id]
    is_turned_off = any(
        entry.state == "disabled" or (entry.scope == running.scope and not entry.is_enabled)
        for entry in copies
    )
    return not is_turned_off and bool(copies or catalog.problems)


def _problems(catalog: Catalog) -> list[str]:
    broken = [
        f"The extension {e.id} did not load. {e.problem}" for e in catalog.entries if _is_broken(e)
    ]
    broken += [f"{e.id}: {e.problem}" for e in catalog.eligible if e.is_approved_copy]
    if names := [entry.id for entry in catalog.entries if entry.state == "untrusted"]:
        broken.append(
            f"Ignoring the project's extensions ({', '.join(names)}), which are not trusted. "
            f"To review: {TRUST_COMMAND}"
        )
    return [*catalog.problems, *broken]
