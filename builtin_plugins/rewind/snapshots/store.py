"""A workspace's private git store, its locks, and comparing two of the listings in it."""

import contextlib
import errno
import hashlib
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
import pygit2
from msgspec.structs import replace
from pygit2.enums import ObjectType, RepositoryOpenFlag

from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.locks import try_lock, wait_for_lock
from clio_coder.builtin_plugins.rewind.records import (
    CancelCheck,
    Listing,
    Restoring,
    SkipReason,
    Snapshot,
    TreeEntry,
)
from clio_coder.builtin_plugins.rewind.snapshots.objects import write_loose, write_unsynced
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import NewerFormat, UserError

VERSION = 1
REFS = "git/refs/clio-coder/snapshots"
CACHE, LOGS, TURN_LOCK = "cache", "undo", "turns"
REMEDIES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), " Free some space, or set safety.snapshotDir."),
    **dict.fromkeys((errno.ENOLCK, errno.ENOSYS), " Set safety.snapshotDir to a disk with locks."),
}


class StoreHeader(Data):
    version: int
    generation: str = ""
    """Changes before objects are removed, which ends what any process remembers of them."""
    tidied: float = 0


def store_folder(root: Path, workspace: Path) -> Path:
    return root / "stores" / hashlib.sha256(os.fsencode(workspace)).hexdigest()[:24]


@contextlib.contextmanager
def opened(folder: Path, check_cancel: CancelCheck) -> Iterator["SnapshotStore"]:
    """Hold a store, making it if need be. Whatever goes wrong meanwhile becomes a UserError."""
    try:
        with locked(folder, check_cancel):
            store = SnapshotStore(folder)
            try:
                yield store
            finally:
                store.git.free()
    except OSError as error:
        place = os.fsdecode(error.filename or folder)
        remedy = REMEDIES.get(error.errno or 0, "")
        raise UserError(f"Could not use {place}: {error.strerror or error}.{remedy}") from error
    except (pygit2.GitError, msgspec.DecodeError) as error:
        raise _damaged(folder, str(error)) from error


@contextlib.contextmanager
def locked(folder: Path, check_cancel: CancelCheck) -> Iterator[None]:
    while True:
        for level in (folder.parents[2], folder.parents[1], folder.parent, folder):
            level.mkdir(0o700, parents=True, exist_ok=True)
        with (folder / "lock").open("ab") as lock:
            # Retention may have removed the store since we opened its lock.
            if try_lock(lock) and os.fstat(lock.fileno()).st_nlink:
                os.utime(lock.fileno())
                yield
                return
        check_cancel()
        time.sleep(0.02)


def _damaged(folder: Path, cause: str) -> UserError:
    return UserError(
        f"The snapshot store is damaged ({cause}). To start a new one, move {folder} away."
    )


class SnapshotStore:
    """Use it only within `opened`, so that sessions and processes take turns."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.objects = folder / "git/objects"
        self._refs = folder / REFS
        if not (folder / "store.json").exists():
            self._create()
        self.header = msgspec.json.decode((folder / "store.json").read_bytes(), type=StoreHeader)
        if self.header.version > VERSION:
            raise NewerFormat(f"the snapshots in {folder}")
        self._clear_drafts()
        self.git = pygit2.Repository(str(folder / "git"), RepositoryOpenFlag.NO_SEARCH)

    def _create(self) -> None:
        if not self._refs.exists():
            shutil.rmtree(self.folder / "git", ignore_errors=True)
            pygit2.init_repository(self.folder / "git", bare=True).free()
        self.header = StoreHeader(VERSION)
        self.begin_generation()

    def _clear_drafts(self) -> None:
        """Remove what a killed writer left."""
        for folder in (self.folder, self.objects, self.objects / "pack"):
            names = set(os.listdir(folder))
            for name in names:
                lacks_index = name.endswith(".pack") and f"{name[:-5]}.idx" not in names
                if lacks_index or name.startswith((".clio-", "tmp_")):
                    (folder / name).unlink()

    def begin_generation(self) -> None:
        self.header = replace(self.header, generation=os.urandom(8).hex(), tidied=time.time())
        write_atomically(self.folder / "store.json", msgspec.json.encode(self.header))

    def read(self, id_: bytes) -> bytes:
        try:
            data: bytes = self.git.odb.read(pygit2.Oid(id_))[1]
        except (KeyError, ValueError) as error:
            raise _damaged(self.folder, f"object {id_.hex()} is missing") from error
        return data

    def listing(self, id_: bytes) -> Listing:
        return msgspec.msgpack.decode(self.read(id_), type=Listing)

    def sessions(self) -> list[str]:
        return _names(self._refs)

    def numbers(self, session: str) -> list[int]:
        return sorted(int(name) for name in _names(self._refs / session) if name.isdecimal())

    def snapshot(self, session: str, number: int) -> Snapshot:
        if not (self._refs / session / str(number)).exists():
            numbers = self.numbers(session)
            hint = f"Its newest is #{numbers[-1]}." if numbers else "It has none yet."
            raise UserError(f"Session {session} has no snapshot #{number}. {hint}")
        ref = f"refs/clio-coder/snapshots/{session}/{number}"
        try:
            message = self.git.references[ref].peel(pygit2.Commit).message
        except (KeyError, ValueError) as error:
            raise _damaged(self.folder, f"{ref} leads nowhere") from error
        return msgspec.json.decode(message.partition("\n\n")[2], type=Snapshot)

    def snapshots(self, session: str) -> list[Snapshot]:
        return [self.snapshot(session, number) for number in self.numbers(session)]

    def commit(self, snapshot: Snapshot, tree: bytes) -> None:
        signature = f"clio-coder <clio-coder@localhost> {int(snapshot.time)} +0000"
        text = (
            f"tree {tree.hex()}\nauthor {signature}\ncommitter {signature}\n\n"
            f"Snapshot #{snapshot.number}: {snapshot.occasion.reason}\n\n"
            f"{msgspec.json.encode(snapshot).decode()}\n"
        )
        commit = write_loose(self.objects, ObjectType.COMMIT, text.encode())
        ref = self._refs / snapshot.session / str(snapshot.number)
        write_unsynced(self.objects, ref, f"{commit.hex()}\n".encode())

    def drop(self, session: str, number: int) -> None:
        (self._refs / session / str(number)).unlink()
        shutil.rmtree(self.rescued(session, number), ignore_errors=True)
        for folder in (self._refs / session, self.rescued(session, number).parent):
            with contextlib.suppress(OSError):
                folder.rmdir()
        if not self.numbers(session):
            shutil.rmtree(self.folder / LOGS / session, ignore_errors=True)

    def rescued(self, session: str, number: int) -> Path:
        return self.folder / "rescued" / session / str(number)

    def lock_turn(self) -> BinaryIO:
        """Hold off restores, in any process, until the result is closed or this process dies."""
        lock = (self.folder / TURN_LOCK).open("a+b")
        wait_for_lock(lock, shared=True)
        return lock

    def require_no_turn(self) -> None:
        """While the store is held, no further turn can make its first change either."""
        with (self.folder / TURN_LOCK).open("ab") as lock:
            if not try_lock(lock):
                raise UserError(
                    "A turn is running in this workspace, so nothing was changed. "
                    "Stop it, or wait for its end."
                )

    @property
    def restoring(self) -> Restoring | None:
        """The restore that was cut short, if one was."""
        path = self.folder / "restoring.json"
        return msgspec.json.decode(path.read_bytes(), type=Restoring) if path.exists() else None

    @restoring.setter
    def restoring(self, record: Restoring | None) -> None:
        path = self.folder / "restoring.json"
        if record:
            write_atomically(path, msgspec.json.encode(record))
        else:
            path.unlink(missing_ok=True)


def _names(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []


class Change(NamedTuple):
    """A path that differs. One side may be missing; otherwise both or neither are folders."""

    path: bytes
    old: TreeEntry | None
    new: TreeEntry | None


class Obstacle(NamedTuple):
    """A path that can't be put back, since what is there now has no copy."""

    path: bytes
    why: SkipReason
    wanted: TreeEntry


class Comparison:
    """The changes that lead from one listing to another, in an order in which they can be made.

    Paths are below the workspace. What either side left out is never changed: nobody knows what it
    held, or nobody has a copy.
    """

    def __init__(
        self, store: SnapshotStore, old: bytes, new: bytes, only: Sequence[bytes] = ()
    ) -> None:
        self._store, self._only = store, only
        self.changes: list[Change] = []
        self.obstacles: list[Obstacle] = []
        if old != new:
            self._compare_folders(b"", store.listing(old), store.listing(new))

    def _compare_folders(self, prefix: bytes, old: Listing, new: Listing) -> SkipReason | None:
        """Compare two folders. Return why something of the old one has to stay, if it does."""
        stays = next(iter(old.left_out.values()), None)
        for name in sorted(old.entries.keys() | new.entries.keys()):
            before, after, path = old.entries.get(name), new.entries.get(name), prefix + name
            if before == after or name in new.left_out:
                continue
            if not self._is_wanted(path):
                stays = stays or "ignored"
            elif after and name in old.left_out:
                self.obstacles.append(Obstacle(path, old.left_out[name], after))
            else:
                stays = self._compare_entries(path, before, after) or stays
        return stays

    def _is_wanted(self, path: bytes) -> bool:
        """Whether a path is one of those asked for, lies in one, or leads to one."""
        here = path + b"/"
        return not self._only or any(
            here.startswith(only + b"/") or only.startswith(here) for only in self._only
        )

    def _compare_entries(
        self, path: bytes, old: TreeEntry | None, new: TreeEntry | None
    ) -> SkipReason | None:
        if old and new and old.is_folder == new.is_folder:
            if old.is_folder and old.id != new.id:
                self._compare_folders(
                    path + b"/", self._store.listing(old.id), self._store.listing(new.id)
                )
            if not old.is_folder or old.mode != new.mode:
                self.changes.append(Change(path, old, new))
            return None
        if old:
            listing = self._store.listing(old.id) if old.is_folder else Listing()
            if stays := self._compare_folders(path + b"/", listing, Listing()):
                if new:
                    self.obstacles.append(Obstacle(path, stays, new))
                return stays
            self.changes.append(Change(path, old, None))
        if new:
            self.changes.append(Change(path, None, new))
            if new.is_folder:
                self._compare_folders(path + b"/", Listing(), self._store.listing(new.id))
        return None


def paths_of(store: SnapshotStore, path: bytes, entry: TreeEntry) -> Iterator[bytes]:
    """Yield a stored path, and all those below it."""
    yield path
    if entry.is_folder:
        for name, below in store.listing(entry.id).entries.items():
            yield from paths_of(store, path + b"/" + name, below)
