"""Installed packages: their store on disk, and whether each may load."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from clio_coder.builtin_plugins.common.fs import path_digest, remove_tree
from clio_coder.builtin_plugins.common.locks import locked
from clio_coder.builtin_plugins.common.storage import VERSION, edit_package_state, read_stored
from clio_coder.builtin_plugins.common.text import timestamp
from clio_coder.builtin_plugins.common.workspace import PROJECT_FOLDER
from clio_coder.builtin_plugins.extensions.contract import APPROVED_FOLDER
from clio_coder.builtin_plugins.extensions.hooks.files import HookFiles, can_refuse
from clio_coder.builtin_plugins.extensions.hooks.runner import Guards
from clio_coder.extension_host.manifest_rules import failure_blocks
from clio_coder.extension_host.package import Package, parse_package
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.digest import declaration_digest, tree_digest
from clio_coder.kernel.failures import describe
from clio_coder.schemas.addons import ListPackages
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extension_manifest import FORMAT_LEVEL, ID_PATTERN, ExtensionManifest, Id
from clio_coder.schemas.extensions import KeepApproved
from clio_coder.schemas.plugins import Seal, TreeNode
from clio_coder.schemas.reader.tree import read_tree, write_tree
from clio_coder.schemas.settings import CheckTrust, LoadSettings, Settings, Trust

PENDING = ".pending-"
Scope = Literal["user", "project", "session"]
DRAFTS_FOLDER = Path(PROJECT_FOLDER, "dev/extensions")
TRUST_COMMAND = "clio-coder config trust extensions"
UNTRUSTED = f"The project is not trusted with it. To review: {TRUST_COMMAND}"
CHANGED = f"The project has changed it, so what you approved runs. To review: {TRUST_COMMAND}"
SUBFOLDER = "It was approved to write only a subfolder named workspace. For more, install it again."
DROPPED = (
    "The project has dropped this guard or turned it off, and it runs until you agree: "
    "clio-coder extensions remove {} --project"
)


class InstallRecord(Data, rename="camel"):
    """What the user approved of one package."""

    content_digest: str = ""
    envelope_digest: str | None = None
    source: Any = None
    installed_at: str = ""
    guards: Guards = ()
    """The tools of each hook that refuses while it is down, for when the manifest is gone too."""


class StateFile(Data):
    version: int = VERSION
    disabled: tuple[str, ...] = ()
    installed: dict[Id, InstallRecord] = {}


def record_of(package: Package, source: Any = None) -> InstallRecord:
    return InstallRecord(
        tree_digest(package.nodes),
        declaration_digest(package.envelope),
        source,
        timestamp(),
        guards_of(package),
    )


def guards_of(package: Package) -> Guards:
    runtime, files = package.manifest.runtime, HookFiles([package])
    hooks = [h for h in (runtime.hooks if runtime else ()) if h.on == "before_tool"]
    return (
        *(hook.tools for hook in hooks if failure_blocks(hook, is_late=False)),
        *(found.hook.tools for found in files.enabled if can_refuse(found.hook)),
    )


class InstallStore:
    """A folder of installed packages, and the record of what was approved for each.

    Writing the record is what installs a package. Before that its files wait whole under a pending
    name, and they are read from there until they have been moved into place.
    """

    def __init__(self, folder: Path, locks: Path | None = None) -> None:
        self.folder, self.state_file, self._locks = folder, folder / "state.json", locks

    def state(self, approved: bytes | None = None) -> StateFile:
        return read_stored(self.state_file, StateFile, VERSION, approved)

    def ids(self, state: StateFile) -> list[str]:
        folders = self.folder.iterdir() if self.folder.is_dir() else ()
        names = {folder.name for folder in folders if folder.is_dir()} | set(state.installed)
        return sorted(name for name in names if re.fullmatch(ID_PATTERN, name))

    def files(self, extension_id: str, record: InstallRecord | None) -> tuple[TreeNode, ...]:
        if record and (pending := self._pending(extension_id, record)):
            return pending
        if not (self.folder / extension_id).exists():
            raise UserError(f"Its folder {self.folder / extension_id} is gone.")
        return read_tree(self.folder / extension_id)

    def install(self, package: Package, source: Any = None, *, is_enabled: bool = True) -> None:
        extension_id = package.manifest.id
        with self._changing(extension_id, disabled=not is_enabled) as installed:
            write_tree(package.nodes, self.folder / f"{PENDING}{extension_id}", sync=True)
            installed[extension_id] = record_of(package, source)

    def set_enabled(self, extension_id: str, *, enabled: bool) -> None:
        with self._changing(extension_id, disabled=not enabled):
            pass

    def remove(self, extension_id: str) -> None:
        with self._changing(extension_id) as installed:
            installed.pop(extension_id, None)
        remove_tree(self.folder / extension_id)

    @contextmanager
    def _changing(self, extension_id: str, *, disabled: bool = False) -> Iterator[dict[str, Any]]:
        with locked(self.state_file, self._locks):
            self._finish_pending()
            try:
                with edit_package_state(
                    self.state_file, extension_id, disabled=disabled
                ) as installed:
                    yield installed
            finally:
                self._finish_pending()

    def _finish_pending(self) -> None:
        """Move in the pending copies that the record names, and clear away the others."""
        installed = self.state().installed
        for pending in self.folder.glob(f"{PENDING}*"):
            extension_id = pending.name.removeprefix(PENDING)
            record = installed.get(extension_id)
            if record and self._pending(extension_id, record):
                remove_tree(self.folder / extension_id)
                pending.rename(self.folder / extension_id)
            else:
                remove_tree(pending)

    def _pending(self, extension_id: str, record: InstallRecord) -> tuple[TreeNode, ...] | None:
        """Return the pending files, if they are the ones that the record names."""
        with suppress(UserError, OSError):
            nodes = read_tree(self.folder / f"{PENDING}{extension_id}")
            return nodes if tree_digest(nodes) == record.content_digest else None
        return None


class CatalogEntry(Data):
    """One installed copy of an extension, and whether it may load."""

    id: str
    scope: Scope
    state: str
    """eligible, disabled, untrusted, incompatible, invalid or shadowed:project."""
    problem: str = ""
    package: Package | None = None
    record: InstallRecord | None = None
    is_enabled: bool = True
    guards: Guards = ()
    """What is refused while it should load and can't."""
    is_approved_copy: bool = False
    """Whether this is the copy that the user approved, in place of what the project has now."""

    @property
    def seal(self) -> Seal:
        assert self.package
        assert self.record
        approved = self.record.envelope_digest or declaration_digest({})
        return Seal(self.package.envelope, approved, self.package.nodes, self.record.content_digest)


class Catalog(Data):
    """The user's and the project's extensions, as seen from one workspace."""

    entries: tuple[CatalogEntry, ...]
    problems: tuple[str, ...]
    """Why a whole folder of packages can't load."""
    stores: dict[Scope, InstallStore]
    trust: Trust
    approved: InstallStore
    """Our copies of the project's packages, as the user approved them."""

    @property
    def eligible(self) -> list[CatalogEntry]:
        return [entry for entry in self.entries if entry.state == "eligible"]


def approved_copies(settings: Settings, project_store: Path) -> InstallStore:
    return InstallStore(settings.directories.data / APPROVED_FOLDER / path_digest(project_store))


async def read_catalog(
    bus: Bus, settings: Settings, workspace: Path, *, reads_untrusted: bool = True
) -> Catalog:
    trust = await bus.request(CheckTrust(settings.project_root, "extensions", workspace))
    at_root = settings.project_root / PROJECT_FOLDER / "extensions"
    folder = trust.paths[0].parent if trust.paths else at_root
    stores: dict[Scope, InstallStore] = {
        "user": InstallStore(settings.directories.config / "extensions"),
        "project": InstallStore(folder, settings.directories.state),
    }
    approved = approved_copies(settings, folder)
    entries: list[CatalogEntry] = []
    problems = []
    for scope, store in stores.items():
        is_trusted = scope == "user" or trust.verdict == "trusted"
        try:
            state, damage = store.state(trust.approved.get(store.state_file)), ""
        except UserError as error:
            state, damage = StateFile(), f"{error} Mend or delete that file."
            problems.append(f"No {scope} extension can load. {damage}")
        for name in store.ids(state):
            entry = CatalogEntry(name, scope, "untrusted", is_enabled=name not in state.disabled)
            record = state.installed.get(name)
            digests = record and (record.content_digest, record.envelope_digest)
            is_approved = is_trusted or (record and trust.packages.get(name) == digests)
            if is_approved or reads_untrusted or trust.has_lapsed:
                entry = check_entry(entry, store, record)
            if is_trusted and damage and entry.package:
                entry = replace(entry, problem=damage, guards=guards_of(entry.package))
            if record and not is_approved:
                is_lost = trust.has_lapsed and not approved.state_file.exists()
                guards = entry.guards if is_lost else ()
                entry = replace(entry, state="untrusted", problem=UNTRUSTED, guards=guards)
            entries.append(entry)
    entries = _with_approved(entries, approved, trust)
    return Catalog(_with_shadows(entries), tuple(problems), stores, trust, approved)


def _with_approved(
    entries: list[CatalogEntry], approved: InstallStore, trust: Trust
) -> list[CatalogEntry]:
    """A pull must not switch a guard off, so what the user approved runs until they decide."""
    if trust.verdict == "untrusted":
        remove_tree(approved.folder)
        return entries
    records = approved.state().installed
    projects = {entry.id: entry for entry in entries if entry.scope == "project"}
    for name in dict.fromkeys([*projects, *records]):
        current, record = projects.get(name), records.get(name)
        is_changed = current and current.state == "untrusted"
        if current and current.state == "eligible" and current.package and current.record:
            if not record or record.content_digest != current.record.content_digest:
                approved.install(current.package, current.record.source)
        elif current and record and current.state == "invalid" and current.record:
            projects[name] = replace(current, guards=(*current.guards, *record.guards))
        elif record and (record.guards or (current and is_changed and current.is_enabled)):
            old = check_entry(CatalogEntry(name, "project", ""), approved, record)
            note = CHANGED if is_changed else DROPPED.format(name)
            projects[name] = replace(old, problem=old.problem or note, is_approved_copy=True)
    return [*(entry for entry in entries if entry.scope != "project"), *projects.values()]


async def keep_approved(bus: Bus, request: KeepApproved) -> None:
    """Copy the packages that the user has just trusted, and forget those the project dropped."""
    settings = await bus.request(LoadSettings(request.workspace))
    catalog = await read_catalog(bus, settings, request.workspace)
    loading = {e.id for e in catalog.entries if e.scope == "project" and not e.is_approved_copy}
    for name in catalog.approved.state().installed.keys() - loading:
        catalog.approved.remove(name)


def _with_shadows(entries: list[CatalogEntry]) -> tuple[CatalogEntry, ...]:
    """Return them by id, with each of the user's marked if the project has one in its place."""
    hiding = {e.id for e in entries if e.scope == "project" and e.state in ("eligible", "disabled")}
    marked = (
        replace(e, state="shadowed:project") if e.scope == "user" and e.id in hiding else e
        for e in entries
    )
    return tuple(sorted(marked, key=lambda entry: entry.id))


def check_entry(
    entry: CatalogEntry, store: InstallStore, record: InstallRecord | None
) -> CatalogEntry:
    """Return the entry with its package, and its state once that is checked against the record."""
    entry = replace(entry, record=record, state="invalid", guards=record.guards if record else ())
    again = f"clio-coder extensions install <path> --{entry.scope} --force"
    try:
        package = parse_package(store.folder / entry.id, store.files(entry.id, record))
    except (UserError, OSError) as error:
        return replace(entry, problem=describe(error))
    entry = replace(entry, package=package)
    if package.manifest.id != entry.id:
        return replace(entry, problem=f"Its manifest has another id, {package.manifest.id}.")
    if record is None:
        return replace(entry, problem=f"It was never approved. To review it: {again}")
    limited = replace(package, is_subfolder_only=True, warnings=(*package.warnings, SUBFOLDER))
    if package.writes_workspace and record.envelope_digest == declaration_digest(limited.envelope):
        entry = replace(entry, package=limited)
    seal = entry.seal
    found = declaration_digest(seal.declaration), tree_digest(seal.files)
    if found != (seal.approved_declaration, seal.approved_files):
        return replace(entry, problem=f"Its files changed after approval. To review it: {again}")
    if problem := incompatibility(package.manifest):
        return replace(entry, state="incompatible", problem=problem)
    return replace(entry, state="eligible" if entry.is_enabled else "disabled")


async def served_plugin(
    bus: Bus, manifest: ExtensionManifest, settings: Settings, workspace: Path
) -> dict[str, Any] | None:
    """Return the plugin package that an extension names, as `ctx.plugin` shows it."""
    if manifest.plugin and bus.serves(ListPackages):
        for package in await bus.request(ListPackages(settings, workspace)):
            if package.name == manifest.plugin:
                prompts = [f"{package.name}:{prompt}" for prompt in package.prompts]
                return {"id": package.name, "prompts": prompts}
    return None


def incompatibility(manifest: ExtensionManifest) -> str:
    wanted = manifest.compatibility.clio
    if wanted is None:
        return ""
    import nodesemver

    if nodesemver.valid_range(wanted, loose=False) is None:
        return f"Its compatibility.clio, {wanted!r}, is not a version range such as >=0.8.0."
    if not nodesemver.satisfies(FORMAT_LEVEL, wanted):
        return f"It needs the format {wanted}, and this clio-coder has {FORMAT_LEVEL}."
    return ""
