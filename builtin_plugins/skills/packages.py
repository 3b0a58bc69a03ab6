"""Plugin packages: their manifests, their store, and which load in a workspace."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import trio
from msgspec import Meta, field

from clio_coder.builtin_plugins.common.fs import remove_tree
from clio_coder.builtin_plugins.common.locks import locked
from clio_coder.builtin_plugins.common.storage import VERSION, edit_package_state, read_stored
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.builtin_plugins.skills.content import KINDS, Location, files_in
from clio_coder.builtin_plugins.skills.contract import STATE_FILE
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.digest import tree_digest
from clio_coder.schemas.addons import ContentPackage, ListPackages
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.plugins import TreeNode
from clio_coder.schemas.reader import read_file
from clio_coder.schemas.reader.tree import BY_PRODUCTS, read_tree, write_tree
from clio_coder.schemas.settings import CheckTrust, Settings, Trust

NAMESPACE = "ai.iowarp.clio"
Name = Annotated[str, Meta(pattern=r"^[a-z0-9]([a-z0-9._-]*[a-z0-9])?$", max_length=64)]
Version = Annotated[str, Meta(pattern=r"^\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$")]
PENDING = ".pending"
Scope = Literal["user", "project"]
Status = Literal["active", "untrusted", "changed", "disabled", "hidden", "broken"]
REVIEW = "To review: clio-coder config trust plugins"


class Ours(Data, rename="camel"):
    manifest_version: Literal[1] = 1
    resources: dict[str, str | list[str]] = {}
    """Folders of the package, under `skills`, `prompts` and `playbooks`."""


class Extensions(Data):
    ours: Ours = field(default=Ours(), name=NAMESPACE)


class PluginManifest(Data):
    name: Name
    version: Version
    description: str = ""
    extensions: Extensions = Extensions()

    @property
    def unused_resources(self) -> list[str]:
        return sorted(self.extensions.ours.resources.keys() - {f"{kind}s" for kind in KINDS})


def read_manifest(folder: Path) -> tuple[PluginManifest, list[Location]]:
    try:
        document = read_file(folder / "plugin.json")
    except FileNotFoundError:
        is_extension = (folder / "clio-coder-extension.yaml").exists()
        hint = " It is an extension: use clio-coder extensions install." if is_extension else ""
        raise UserError(f"{folder} has no plugin.json, so it is no plugin package.{hint}") from None
    manifest = document.convert(PluginManifest)
    locations = []
    for kind in KINDS:
        key = f"{kind}s"
        named = manifest.extensions.ours.resources.get(key, [])
        paths = [PurePosixPath(name) for name in ([named] if isinstance(named, str) else named)]
        for path in paths:
            if path.is_absolute() or ".." in path.parts or not (folder / path).exists():
                at = document.at("extensions", NAMESPACE, "resources", key)
                raise at.error(f"{path} is not a folder inside the package")
        locations += [
            Location(kind, folder / path, f"plugin {manifest.name}", folder, manifest.name)
            for path in dict.fromkeys([*paths, PurePosixPath(key)])
        ]
    return manifest, locations


class PackageRecord(Data, rename="camel"):
    content_digest: str = ""
    source: Any = None
    folder: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9._@-]*$")] | None = None
    """An upgrade is put beside the old copy, so that a kill leaves one of the two whole."""


class StateFile(Data):
    version: int = VERSION
    disabled: tuple[str, ...] = ()
    installed: dict[Name, PackageRecord] = {}


class PackageStore:
    """A folder of installed packages. Writing its `state.json` is what installs or removes one."""

    def __init__(self, state_file: Path, locks: Path | None = None) -> None:
        self._locks = locks
        self.folder, self.state_file = state_file.parent, state_file

    def state(self, approved: bytes | None = None) -> StateFile:
        return read_stored(self.state_file, StateFile, VERSION, approved)

    def folder_of(self, name: str, record: PackageRecord) -> Path:
        return self.folder / (record.folder or name)

    def install(self, name: str, nodes: Sequence[TreeNode], source: str | None) -> Path:
        with self._replacing(name) as (installed, old):
            target = self.folder / name
            if os.path.lexists(target) or target in (old, self.state_file):
                target = self.folder / f"{name}@{os.urandom(4).hex()}"
            remove_tree(self.folder / PENDING)
            write_tree(nodes, self.folder / PENDING, sync=True)
            (self.folder / PENDING).rename(target)
            source = source and encodable(source)
            installed[name] = PackageRecord(tree_digest(nodes), source, target.name)
        return target

    def remove(self, name: str) -> None:
        with self._replacing(name) as (installed, _):
            installed.pop(name, None)

    @contextmanager
    def _replacing(self, name: str) -> Iterator[tuple[dict[str, Any], Path | None]]:
        """Yield the records to change, and the package's folder, which goes once they are saved."""
        with locked(self.state_file, self._locks):
            record = self.state().installed.get(name)
            old = self.folder_of(name, record) if record else None
            with edit_package_state(self.state_file, name) as installed:
                yield installed, old
            if old:
                remove_tree(old)


class Package(Data):
    name: str
    scope: Scope
    folder: Path
    digest: str
    state: Status
    version: str = ""
    description: str = ""
    locations: tuple[Location, ...] = ()


class Packages:
    """The installed packages. One of a trusted project hides the user's of the same name."""

    def __init__(self, settings: Settings, trust: Trust) -> None:
        self.all: list[Package] = []
        self.problems: list[str] = []
        stores: list[tuple[Scope, Path]] = [("project", path) for path in trust.paths]
        for scope, path in [*stores, ("user", settings.directories.config / STATE_FILE)]:
            try:
                self.all += self._read(PackageStore(path), scope, trust)
            except UserError as error:
                self.problems.append(str(error))

    @property
    def active(self) -> list[Package]:
        return [package for package in self.all if package.state == "active"]

    def _read(self, store: PackageStore, scope: Scope, trust: Trust) -> Iterator[Package]:
        state = store.state(trust.approved.get(store.state_file))
        taken = {package.name for package in self.active}
        for name, record in sorted(state.installed.items()):
            facts = name, scope, store.folder_of(name, record), record.content_digest
            if scope == "project" and trust.verdict != "trusted":
                self.problems.append(f"The project's plugin {name} is not trusted. {REVIEW}")
                yield Package(*facts, "untrusted")
            elif name in state.disabled or name in taken:
                yield Package(*facts, "hidden" if name in taken else "disabled")
            else:
                yield self._open(*facts)

    def _open(self, name: str, scope: Scope, folder: Path, digest: str) -> Package:
        try:
            if scope == "project" and tree_digest(read_tree(folder, BY_PRODUCTS)) != digest:
                self.problems.append(
                    f"The project's plugin {name} changed after approval. Install it again."
                )
                return Package(name, scope, folder, digest, "changed")
            manifest, locations = read_manifest(folder)
        except (UserError, OSError) as error:
            self.problems.append(f"The plugin {name} can't be read: {error}")
            return Package(name, scope, folder, digest, "broken")
        about = manifest.version, manifest.description
        return Package(name, scope, folder, digest, "active", *about, tuple(locations))


async def find_packages(bus: Bus, settings: Settings, workspace: Path) -> Packages:
    trust = await bus.request(CheckTrust(settings.project_root, "plugins", workspace))
    return await trio.to_thread.run_sync(Packages, settings, trust)


async def list_active(bus: Bus, request: ListPackages) -> list[ContentPackage]:
    listed = []
    for package in (await find_packages(bus, request.settings, request.workspace)).active:
        locations = (location for location in package.locations if location.kind == "prompt")
        prompts = tuple(name for location in locations for _, name in files_in(location))
        listed.append(ContentPackage(package.name, package.folder, package.digest, prompts))
    return listed
