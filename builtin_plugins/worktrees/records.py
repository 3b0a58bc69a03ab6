"""Where worktrees go, and what we know of each."""

import hashlib
import os
import re
import shutil
from contextlib import AbstractContextManager
from pathlib import Path

import msgspec

from clio_coder.builtin_plugins.common.fs import absolute_path, is_under, resolved, write_atomically
from clio_coder.builtin_plugins.common.locks import locked
from clio_coder.builtin_plugins.common.workspace import PROJECT_FOLDER, ignored_folder
from clio_coder.builtin_plugins.worktrees.git import Git, find_git, users_checkout
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import NewerFormat, UserError
from clio_coder.schemas.settings import Settings
from clio_coder.schemas.worktrees import Worktree, WorktreeSettings

VERSION = 1
NAME = re.compile(r"[A-Za-z0-9]+([._-][A-Za-z0-9]+)*")
MAX_NAME_LENGTH = 120
TMPFS = Path("/dev/shm")
AUTO_MIN_FREE_BYTES = 2 << 30


class WorktreeRecord(Data):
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
    without: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    linked: tuple[str, ...] = ()
    too_large: tuple[str, ...] = ()

    @property
    def worktree(self) -> Worktree:
        places = Path(self.path), Path(self.workspace)
        missing = (*(name for name in self.left_out if name not in self.added), *self.too_large)
        return Worktree(
            self.name, *places, self.base, self.owner, missing, self.shared, self.linked
        )

    @property
    def own_folder(self) -> Path:
        """Its HEAD and index, which a contained command may have rewritten."""
        return Path(self.common, "worktrees", self.name)


def is_name(name: str) -> bool:
    return (
        len(name) <= MAX_NAME_LENGTH and bool(NAME.fullmatch(name)) and not name.endswith(".lock")
    )


def project_key(settings: Settings) -> str:
    return hashlib.sha256(os.fsencode(resolved(settings.project_root))).hexdigest()[:16]


class WorktreeRecords:
    def __init__(self, settings: Settings) -> None:
        self._root = resolved(settings.project_root)
        self._folder = settings.directories.state / "worktrees" / project_key(settings)

    def all(self) -> list[WorktreeRecord]:
        found = filter(None, (self.find(path.stem) for path in self._folder.glob("*.json")))
        return sorted(found, key=lambda record: (record.created_at, record.name))

    def find(self, name: str) -> WorktreeRecord | None:
        if not is_name(name):
            return None
        path = self._folder / f"{name}.json"
        try:
            record = msgspec.json.decode(path.read_bytes(), type=WorktreeRecord)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError:
            raise UserError(f"{path} is damaged. Delete it; the worktree's files stay.") from None
        if record.version > VERSION:
            raise NewerFormat(path)
        return record

    def get(self, name: str) -> WorktreeRecord:
        record = self.find(name)
        if record is None or not os.path.isdir(record.path):
            raise UserError(f"There is no worktree {name}. See: clio-coder worktrees")
        return record

    def save(self, record: WorktreeRecord) -> None:
        write_atomically(self._folder / f"{record.name}.json", msgspec.json.encode(record))

    def forget(self, record: WorktreeRecord) -> None:
        for suffix in ("index", "index.lock", "json"):
            (self._folder / f"{record.name}.{suffix}").unlink(missing_ok=True)

    def registry_locked(self) -> AbstractContextManager[None]:
        """Git reads every worktree's folder as it adds one, and fails on one that is half there."""
        return locked(self._folder / "registry")

    def git(self, record: WorktreeRecord) -> Git:
        index, head = self._folder / f"{record.name}.index", f"worktrees/{record.name}/HEAD"
        return Git(find_git(self._root), Path(record.path), Path(record.common), index, head)

    def locate(self, workspace: Path) -> Git | None:
        """Return the working tree that a folder lies in, be it the user's or one of ours."""
        folder = resolved(workspace)
        for record in self.all():
            if is_under(folder, [Path(record.path)]):
                return self.git(record)
        return users_checkout(self._root, folder)

    def require(self, workspace: Path) -> Git:
        if git := self.locate(workspace):
            return git
        raise UserError(f"{workspace} is not in a git repository. Run git init, and commit.")


def find_root(settings: Settings) -> Path:
    chosen, project = settings.of(WorktreeSettings).root, resolved(settings.project_root)
    has_tmpfs = os.access(TMPFS, os.W_OK)
    if chosen == "tmpfs" and not has_tmpfs:
        raise UserError(f"fleet.worktrees.root is tmpfs, but there is no {TMPFS}. Set it to disk.")
    if chosen == "auto":
        is_roomy = has_tmpfs and shutil.disk_usage(TMPFS).free >= AUTO_MIN_FREE_BYTES
        chosen = "tmpfs" if is_roomy else "disk"
    if chosen == "disk":
        return resolved(project / PROJECT_FOLDER) / "worktrees"
    parent = TMPFS if chosen == "tmpfs" else absolute_path(project, chosen)
    return resolved(parent) / f"clio-coder-{os.getuid()}-{project_key(settings)}"


def make_root(settings: Settings) -> Path:
    root = find_root(settings)
    if root.name == "worktrees":
        return resolved(ignored_folder(settings.project_root, root.name))
    root.mkdir(0o700, parents=True, exist_ok=True)
    if root.is_symlink() or root.stat().st_uid != os.getuid():
        raise UserError(f"{root} is not your own folder. Set fleet.worktrees.root to another.")
    if is_under(root, [resolved(settings.project_root)]):
        write_atomically(root / ".gitignore", b"*\n")
    return root
