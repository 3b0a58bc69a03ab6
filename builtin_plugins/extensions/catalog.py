"""Every installed package, and whether it may load."""

from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from clio_coder.builtin_plugins.common.paths import PROJECT_FOLDER, name_for
from clio_coder.builtin_plugins.common.records import remove_tree
from clio_coder.builtin_plugins.extensions.declared import APPROVED_FOLDER
from clio_coder.builtin_plugins.extensions.shelf import Record, Shelf, State, guards_of
from clio_coder.builtin_plugins.extensions.sources import Guards
from clio_coder.extension_host.package import Package, parse_package
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.digest import declaration_digest, tree_digest
from clio_coder.kernel.failures import describe
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extension_manifest import FORMAT_LEVEL, ExtensionManifest
from clio_coder.schemas.library import ListPackages
from clio_coder.schemas.plugins import Seal
from clio_coder.schemas.settings import CheckTrust, Settings, Trust

Scope = Literal["user", "project", "session"]
DRAFTS_FOLDER = Path(PROJECT_FOLDER, "dev/extensions")
TRUST_COMMAND = "clio-coder config trust extensions"
UNTRUSTED = f"The project is not trusted with it. To review: {TRUST_COMMAND}"
CHANGED = f"The project has changed it, so what you approved runs. To review: {TRUST_COMMAND}"
NARROW = "It was approved to write only a subfolder named workspace. For more, install it again."
DROPPED = (
    "The project has dropped this guard or turned it off, and it runs until you agree: "
    "clio-coder extensions remove {} --project"
)


class Entry(Data):
    id: str
    scope: Scope
    state: str
    """eligible, disabled, untrusted, incompatible, invalid or shadowed:project."""
    problem: str = ""
    package: Package | None = None
    record: Record | None = None
    is_enabled: bool = True
    guards: Guards = ()
    """What is refused while it should load and can't."""
    is_held: bool = False
    """Whether this is the copy that the user approved, in place of what the project has now."""

    @property
    def seal(self) -> Seal:
        assert self.package
        assert self.record
        approved = self.record.envelope_digest or declaration_digest({})
        return Seal(self.package.envelope, approved, self.package.nodes, self.record.content_digest)


class Catalog(Data):
    entries: tuple[Entry, ...]
    problems: tuple[str, ...]
    """Why a whole folder of packages can't load."""
    shelves: dict[Scope, Shelf]
    trust: Trust
    approved: Shelf
    """Our copies of the project's packages, as the user approved them."""

    @property
    def eligible(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.state == "eligible"]


async def read_catalog(
    bus: Bus, settings: Settings, workspace: Path, *, reads_untrusted: bool = True
) -> Catalog:
    trust = await bus.request(CheckTrust(settings.project_root, "extensions", workspace))
    ours, at_root = settings.directories, settings.project_root / PROJECT_FOLDER / "extensions"
    folder = trust.paths[0].parent if trust.paths else at_root
    shelves: dict[Scope, Shelf] = {
        "user": Shelf(ours.config / "extensions"),
        "project": Shelf(folder, ours.state),
    }
    approved = Shelf(ours.data / APPROVED_FOLDER / name_for(folder))
    entries: list[Entry] = []
    problems = []
    for scope, shelf in shelves.items():
        is_trusted = scope == "user" or trust.verdict == "trusted"
        try:
            state, damage = shelf.state(trust.approved.get(shelf.state_file)), ""
        except UserError as error:
            state, damage = State(), f"{error} Mend or delete that file."
            problems.append(f"No {scope} extension can load. {damage}")
        for name in shelf.ids(state):
            entry = Entry(name, scope, "untrusted", is_enabled=name not in state.disabled)
            record = state.installed.get(name)
            digests = record and (record.content_digest, record.envelope_digest)
            is_approved = is_trusted or (record and trust.packages.get(name) == digests)
            if is_approved or reads_untrusted or trust.has_lapsed:
                entry = examine(entry, shelf, record)
            if is_trusted and damage and entry.package:
                entry = replace(entry, problem=damage, guards=guards_of(entry.package))
            if record and not is_approved:
                is_lost = trust.has_lapsed and not approved.state_file.exists()
                guards = entry.guards if is_lost else ()
                entry = replace(entry, state="untrusted", problem=UNTRUSTED, guards=guards)
            entries.append(entry)
    entries = _with_approved(entries, approved, trust)
    return Catalog(_with_shadows(entries), tuple(problems), shelves, trust, approved)


def _with_approved(entries: list[Entry], approved: Shelf, trust: Trust) -> list[Entry]:
    """A pull must not switch a guard off, so what the user approved runs until they decide."""
    if trust.verdict == "untrusted":
        remove_tree(approved.folder)
        return entries
    held, own = approved.state().installed, {e.id: e for e in entries if e.scope == "project"}
    for name in dict.fromkeys([*own, *held]):
        now, record = own.get(name), held.get(name)
        if now and now.state == "eligible" and now.package and now.record:
            if not record or record.content_digest != now.record.content_digest:
                approved.install(now.package, now.record.source)
        elif now and record and now.state == "invalid" and now.record:
            own[name] = replace(now, guards=(*now.guards, *record.guards))
        elif record and (record.guards or (now and now.state == "untrusted" and now.is_enabled)):
            old = examine(Entry(name, "project", ""), approved, record)
            is_changed = now and now.state == "untrusted"
            note = CHANGED if is_changed else DROPPED.format(name)
            own[name] = replace(old, problem=old.problem or note, is_held=True)
    return [*(entry for entry in entries if entry.scope != "project"), *own.values()]


def forget_unlisted(catalog: Catalog) -> None:
    """The user has trusted the project as it is, with whatever it has dropped or turned off."""
    loading = {e.id for e in catalog.entries if e.scope == "project" and not e.is_held}
    for name in catalog.approved.state().installed.keys() - loading:
        catalog.approved.remove(name)


def _with_shadows(entries: list[Entry]) -> tuple[Entry, ...]:
    """Return them by id, with each of the user's marked if the project has one in its place."""
    hiding = {e.id for e in entries if e.scope == "project" and e.state in ("eligible", "disabled")}
    marked = (
        replace(e, state="shadowed:project") if e.scope == "user" and e.id in hiding else e
        for e in entries
    )
    return tuple(sorted(marked, key=lambda entry: entry.id))


def examine(entry: Entry, shelf: Shelf, record: Record | None) -> Entry:
    entry = replace(entry, record=record, state="invalid", guards=record.guards if record else ())
    again = f"clio-coder extensions install <path> --{entry.scope} --force"
    try:
        package = parse_package(shelf.folder / entry.id, shelf.files(entry.id, record))
    except (UserError, OSError) as error:
        return replace(entry, problem=describe(error))
    entry = replace(entry, package=package)
    if package.manifest.id != entry.id:
        return replace(entry, problem=f"Its manifest has another id, {package.manifest.id}.")
    if record is None:
        return replace(entry, problem=f"It was never approved. To review it: {again}")
    narrow = replace(package, is_narrow=True, warnings=(*package.warnings, NARROW))
    if package.writes_workspace and record.envelope_digest == declaration_digest(narrow.envelope):
        entry = replace(entry, package=narrow)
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
    """Return the plugin package that an extension names, as its code is told of it."""
    if manifest.plugin and bus.serves(ListPackages):
        for package in await bus.request(ListPackages(settings, workspace)):
            if package.name == manifest.plugin:
                return {
                    "id": package.name,
                    "prompts": [f"{package.name}:{p}" for p in package.prompts],
                }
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
