"""A folder of installed packages. Writing its `state.json` is what installs or removes one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from clio_coder.builtin_plugins.common.installed import VERSION, changing_state
from clio_coder.builtin_plugins.common.records import remove_tree
from clio_coder.builtin_plugins.common.stored import read_stored
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.builtin_plugins.skills.plugin_json import Name
from clio_coder.kernel.digest import tree_digest
from clio_coder.schemas.bus import Data
from clio_coder.schemas.plugins import TreeNode
from clio_coder.schemas.reader.tree import write_tree

PENDING = ".pending"


class Record(Data, rename="camel"):
    content_digest: str = ""
    source: Any = None
    folder: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9._@-]*$")] | None = None
    """An upgrade is put beside the old copy, so that a kill leaves one of the two whole."""


class State(Data):
    version: int = VERSION
    disabled: tuple[str, ...] = ()
    installed: dict[Name, Record] = {}


class Store:
    def __init__(self, state_file: Path, locks: Path | None = None) -> None:
        self._locks = locks
        self.folder, self.state_file = state_file.parent, state_file

    def state(self, approved: bytes | None = None) -> State:
        return read_stored(self.state_file, State, VERSION, approved)

    def folder_of(self, name: str, record: Record) -> Path:
        return self.folder / (record.folder or name)

    def install(self, name: str, nodes: Sequence[TreeNode], source: str | None) -> Path:
        with self._replacing(name) as (installed, old):
            target = self.folder / name
            if os.path.lexists(target) or target in (old, self.state_file):
                target = self.folder / f"{name}@{os.urandom(4).hex()}"
            remove_tree(self.folder / PENDING)
            write_tree(nodes, self.folder / PENDING, sync=True)
            (self.folder / PENDING).rename(target)
            installed[name] = Record(tree_digest(nodes), source and encodable(source), target.name)
        return target

    def remove(self, name: str) -> None:
        with self._replacing(name) as (installed, _):
            installed.pop(name, None)

    @contextmanager
    def _replacing(self, name: str) -> Iterator[tuple[dict[str, Any], Path | None]]:
        """Yield the records to change, and the package's folder, which goes once they are saved."""
        from clio_coder.builtin_plugins.common.locking import locked

        with locked(self.state_file, self._locks):
            record = self.state().installed.get(name)
            old = self.folder_of(name, record) if record else None
            with changing_state(self.state_file, name) as installed:
                yield installed, old
            if old:
                remove_tree(old)
