"""A folder of installed packages, and the record of what was approved for each.

Writing the record is what installs a package. Before that its files wait whole under a pending
name, and they count from there until they have been moved into place.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from clio_coder.builtin_plugins.common.installed import VERSION, changing_state
from clio_coder.builtin_plugins.common.records import remove_tree
from clio_coder.builtin_plugins.common.stored import read_stored
from clio_coder.builtin_plugins.common.text import timestamp
from clio_coder.builtin_plugins.extensions.hook_files import HookFiles, can_refuse
from clio_coder.builtin_plugins.extensions.sources import Guards
from clio_coder.extension_host.package import Package
from clio_coder.kernel.digest import declaration_digest, tree_digest
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extension_manifest import ID_PATTERN, Id
from clio_coder.schemas.plugins import TreeNode
from clio_coder.schemas.reader.tree import read_tree, write_tree

PENDING = ".pending-"


class Record(Data, rename="camel"):
    content_digest: str = ""
    envelope_digest: str | None = None
    source: Any = None
    installed_at: str = ""
    guards: Guards = ()
    """The tools of each hook that refuses while it is down, for when the manifest is gone too."""


class State(Data):
    version: int = VERSION
    disabled: tuple[str, ...] = ()
    installed: dict[Id, Record] = {}


def record_of(package: Package, source: Any = None) -> Record:
    return Record(
        tree_digest(package.nodes),
        declaration_digest(package.envelope),
        source,
        timestamp(),
        guards_of(package),
    )


def guards_of(package: Package) -> Guards:
    runtime, files = package.manifest.runtime, HookFiles()
    files.add_package(package)
    hooks = [h for h in (runtime.hooks if runtime else ()) if h.on == "before_tool"]
    return (
        *(hook.tools for hook in hooks if hook.blocks(is_late=False)),
        *(found.hook.tools for found in files.enabled if can_refuse(found.hook)),
    )


class Shelf:
    def __init__(self, folder: Path, locks: Path | None = None) -> None:
        self.folder, self.state_file, self._locks = folder, folder / "state.json", locks

    def state(self, approved: bytes | None = None) -> State:
        return read_stored(self.state_file, State, VERSION, approved)

    def ids(self, state: State) -> list[str]:
        folders = self.folder.iterdir() if self.folder.is_dir() else ()
        names = {folder.name for folder in folders if folder.is_dir()} | set(state.installed)
        return sorted(name for name in names if re.fullmatch(ID_PATTERN, name))

    def files(self, extension_id: str, record: Record | None) -> tuple[TreeNode, ...]:
        if record and (pending := self._committed(extension_id, record)):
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
        from clio_coder.builtin_plugins.common.locking import locked

        with locked(self.state_file, self._locks):
            self._settle()
            try:
                with changing_state(self.state_file, extension_id, disabled=disabled) as installed:
                    yield installed
            finally:
                self._settle()

    def _settle(self) -> None:
        """Move in the pending copies that the record names, and clear away the others."""
        installed = self.state().installed
        for pending in self.folder.glob(f"{PENDING}*"):
            extension_id = pending.name.removeprefix(PENDING)
            record = installed.get(extension_id)
            if record and self._committed(extension_id, record):
                remove_tree(self.folder / extension_id)
                pending.rename(self.folder / extension_id)
            else:
                remove_tree(pending)

    def _committed(self, extension_id: str, record: Record) -> tuple[TreeNode, ...] | None:
        with suppress(UserError, OSError):
            nodes = read_tree(self.folder / f"{PENDING}{extension_id}")
            return nodes if tree_digest(nodes) == record.content_digest else None
        return None
