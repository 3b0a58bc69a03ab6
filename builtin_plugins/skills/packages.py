"""Which installed packages load in a workspace."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import trio

from clio_coder.builtin_plugins.skills.contract import STATE_FILE
from clio_coder.builtin_plugins.skills.places import Place
from clio_coder.builtin_plugins.skills.plugin_json import read_manifest
from clio_coder.builtin_plugins.skills.store import Store
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.digest import tree_digest
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader.tree import BY_PRODUCTS, read_tree
from clio_coder.schemas.settings import CheckTrust, Settings, Trust

Scope = Literal["user", "project"]
Status = Literal["active", "untrusted", "changed", "disabled", "hidden", "broken"]
REVIEW = "To review: clio-coder config trust plugins"


class Package(Data):
    name: str
    scope: Scope
    folder: Path
    digest: str
    state: Status
    version: str = ""
    description: str = ""
    places: tuple[Place, ...] = ()


class Packages:
    """A trusted project's package hides the user's of the same name."""

    def __init__(self, settings: Settings, trust: Trust) -> None:
        self.all: list[Package] = []
        self.problems: list[str] = []
        stores: list[tuple[Scope, Path]] = [("project", path) for path in trust.paths]
        for scope, path in [*stores, ("user", settings.directories.config / STATE_FILE)]:
            try:
                self.all += self._read(Store(path), scope, trust)
            except UserError as error:
                self.problems.append(str(error))

    @property
    def active(self) -> list[Package]:
        return [package for package in self.all if package.state == "active"]

    def _read(self, store: Store, scope: Scope, trust: Trust) -> Iterator[Package]:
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
            manifest, places = read_manifest(folder)
        except (UserError, OSError) as error:
            self.problems.append(f"The plugin {name} can't be read: {error}")
            return Package(name, scope, folder, digest, "broken")
        about = manifest.version, manifest.description
        return Package(name, scope, folder, digest, "active", *about, tuple(places))


async def find_packages(bus: Bus, settings: Settings, workspace: Path) -> Packages:
    trust = await bus.request(CheckTrust(settings.project_root, "plugins", workspace))
    return await trio.to_thread.run_sync(Packages, settings, trust)
