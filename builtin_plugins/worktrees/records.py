"""What we know of each worktree, kept where no contained command or cloned project can write."""

import hashlib
import os
import re
from contextlib import AbstractContextManager
from pathlib import Path

import msgspec

from clio_coder.builtin_plugins.common.atomic import write_atomically
from clio_coder.builtin_plugins.common.paths import is_under, resolved
from clio_coder.builtin_plugins.worktrees.git import Git, find_git, users_checkout
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import NewerFormat, UserError
from clio_coder.schemas.settings import Settings
from clio_coder.schemas.worktrees import Worktree

VERSION = 1
NAME = re.compile(r"[A-Za-z0-9]+([._-][A-Za-z0-9]+)*")
LONGEST_NAME = 120


class Record(Data):
    version: int
    created_at: str
    name: str
    path: str
    workspace: str
    common: str
    """The repository's shared git directory."""
    owner: str
    base: str
    settled: str
    """The commit that our own index of the worktree holds."""
    left_out: tuple[str, ...] = ()
    origin: str = ""
    """The user's checkout, from which submodules and ignored files come."""
    with_uncommitted: bool = False
    with_ignored: bool = False
    added: dict[str, tuple[int, int]] = {}
    """The size and time of each such file, as it was put there."""

    @property
    def worktree(self) -> Worktree:
        places = Path(self.path), Path(self.workspace)
        return Worktree(self.name, *places, self.base, self.owner, self.left_out)

    @property
    def own_folder(self) -> Path:
        """Its HEAD and index, which a contained command may have rewritten."""
        return Path(self.common, "worktrees", self.name)


def is_name(name: str) -> bool:
    return len(name) <= LONGEST_NAME and bool(NAME.fullmatch(name)) and not name.endswith(".lock")


def project_key(settings: Settings) -> str:
    return hashlib.sha256(os.fsencode(resolved(settings.project_root))).hexdigest()[:16]


class Records:
    def __init__(self, settings: Settings) -> None:
        self._root = resolved(settings.project_root)
        self._folder = settings.directories.state / "worktrees" / project_key(settings)

    def all(self) -> list[Record]:
        found = filter(None, (self.find(path.stem) for path in self._folder.glob("*.json")))
        return sorted(found, key=lambda record: (record.created_at, record.name))

    def find(self, name: str) -> Record | None:
        if not is_name(name):
            return None
        path = self._folder / f"{name}.json"
        try:
            record = msgspec.json.decode(path.read_bytes(), type=Record)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError:
            raise UserError(f"{path} is damaged. Delete it; the worktree's files stay.") from None
        if record.version > VERSION:
            raise NewerFormat(path)
        return record

    def get(self, name: str) -> Record:
        record = self.find(name)
        if record is None or not os.path.isdir(record.path):
            raise UserError(f"There is no worktree {name}. See: clio-coder worktrees")
        return record

    def save(self, record: Record) -> None:
        write_atomically(self._folder / f"{record.name}.json", msgspec.json.encode(record))

    def forget(self, record: Record) -> None:
        for suffix in ("index", "index.lock", "json"):
            (self._folder / f"{record.name}.{suffix}").unlink(missing_ok=True)

    def registry_locked(self) -> AbstractContextManager[None]:
        """Git reads every worktree's folder as it adds one, and fails on one that is half there."""
        from clio_coder.builtin_plugins.common.locking import locked

        return locked(self._folder / "registry")

    def git(self, record: Record) -> Git:
        index, head = self._folder / f"{record.name}.index", f"worktrees/{record.name}/HEAD"
        return Git(find_git(self._root), Path(record.path), Path(record.common), index, head)

    def locate(self, workspace: Path) -> Git | None:
        """Return the working tree that a folder lies in, be it the user's or one of ours."""
        folder = resolved(workspace)
        for record in self.all():
            if is_under(folder, [Path(record.path)]):
                return self.git(record)
        return users_checkout(self._root, folder)

    def need(self, workspace: Path) -> Git:
        if git := self.locate(workspace):
            return git
        raise UserError(f"{workspace} is not in a git repository. Run git init, and commit.")
