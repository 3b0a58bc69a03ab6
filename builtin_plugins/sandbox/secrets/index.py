"""Tracks a project's secret files and repositories without walking it each time."""

import contextlib
import os
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from clio_coder.builtin_plugins.common.secrets import FOLDER_NAMES, is_secret_name

COARSEST_CLOCK_NS = 2_000_000_000
LOCAL_FILE_SYSTEMS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay"}
FEW_NAMES = 3
"""Looking up this many costs no more than a `stat` of their folder."""
_MOUNTS = Path("/proc/self/mountinfo")
OPENED, MOVED_FROM, MOVED_TO, CREATED, DELETED = 0x20, 0x40, 0x80, 0x100, 0x200
OVERFLOWED, ONLY_FOLDERS, IS_FOLDER = 0x4000, 0x1000000, 0x40000000
SKIPPED = frozenset({".git", "node_modules", "site-packages", "__pycache__"})
"""Dependencies come with sample keys, which are nobody's secret."""
MAX_POLLED_AT_ONCE = 200


class Stamps:
    """Tells whether some paths have changed since it was made. A folder's contents don't count."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._present: dict[bytes, object] = {}
        missing: dict[bytes, set[bytes]] = {}
        for path in map(os.fsencode, paths):
            if gap := _first_missing(path):
                missing.setdefault(os.path.dirname(gap), set()).add(gap)
            else:
                self._present[path] = _stamp(path)
        self._missing = [MissingNames(folder, gaps) for folder, gaps in missing.items()]

    def are_current(self) -> bool:
        for path, stamp in self._present.items():
            if _stamp(path) != stamp:
                return False
        return all(missing.are_still_missing() for missing in self._missing)


class MissingNames:
    """Entries that one folder lacks. None can appear while the folder's time stands still."""

    def __init__(self, folder: bytes, gaps: set[bytes]) -> None:
        self._folder, self._gaps = folder, gaps
        self._goes_by_time = len(gaps) > FEW_NAMES and os.path.exists(_MOUNTS)
        self._remote = remote_devices() if self._goes_by_time else set()
        self._checked_at: object = None
        self._exists = _is_there if _is_there(folder) else os.path.lexists

    def are_still_missing(self) -> bool:
        version = self._version() if self._goes_by_time else None
        if version is None or version != self._checked_at:
            if any(map(self._exists, self._gaps)):
                return False
            self._checked_at = version
        return True

    def _version(self) -> object:
        try:
            status = os.stat(self._folder)
        except OSError:
            return None
        if status.st_dev in self._remote or not is_settled(status):
            return None
        return status.st_dev, status.st_ino, status.st_ctime_ns


def is_settled(status: os.stat_result) -> bool:
    """A second change within the same tick of the clock would leave the time as it is."""
    return time.time_ns() - status.st_ctime_ns > COARSEST_CLOCK_NS


def remote_devices() -> set[int]:
    """Return the devices on which a change may show late or raise no event, as on NFS."""
    devices = set()
    for line in _MOUNTS.read_text(errors="replace").splitlines():
        if line.partition(" - ")[2].partition(" ")[0] not in LOCAL_FILE_SYSTEMS:
            devices.add(os.makedev(*map(int, line.split()[2].split(":"))))
    return devices


def _first_missing(path: bytes) -> bytes | None:
    """Return the outermost part of a path that isn't there, unless a dangling link is why."""
    gap = None
    while not os.path.lexists(path) and path != gap:
        gap, path = path, os.path.dirname(path)
    return gap if gap and os.path.exists(path) else None


def _is_there(path: bytes) -> bool:
    """Far cheaper than a failed `lstat`, but always False where `faccessat2` is refused."""
    return os.access(path, os.F_OK, follow_symlinks=False)


def _stamp(path: bytes) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    if stat.S_ISDIR(status.st_mode):
        return status.st_ino
    return status.st_ino, status.st_size, status.st_ctime_ns


class Inotify:
    """Linux's file events, each queued before the call that caused it returns. Elsewhere, none."""

    def __init__(self) -> None:
        self._queue: Any = None
        self._remote, self._watches_left = set[int](), 0
        if sys.platform == "linux":
            from inotify_simple import INotify

            with contextlib.suppress(OSError):
                self._queue, self._remote = INotify(nonblocking=True), remote_devices()
                # The limit is the user's, and their editor needs its share.
                self._watches_left = (
                    int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 2
                )

    def __del__(self) -> None:
        if self._queue:
            self._queue.close()

    def watch(self, folder: str, device: int) -> int | None:
        """Return the watch's number, or None if this folder's changes would not be reported."""
        if self._watches_left <= 0 or device in self._remote:
            return None
        number = self.add(folder, MOVED_FROM | MOVED_TO | CREATED | DELETED | ONLY_FOLDERS)
        self._watches_left -= number is not None
        return number

    def watch_opening(self, file: Path) -> int | None:
        return self.add(file, OPENED)

    def add(self, path: str | Path, kinds: int) -> int | None:
        with contextlib.suppress(OSError):
            return int(self._queue.add_watch(path, kinds)) if self._queue else None
        return None

    def unwatch(self, number: int) -> None:
        self._watches_left += 1
        with contextlib.suppress(OSError):
            self._queue.rm_watch(number)

    def events(self) -> Iterator[tuple[int, int, str]]:
        """Yield the watch, the kind and the name of each event since the last time."""
        while self._queue and (events := self._queue.read(timeout=0)):
            yield from ((event.wd, event.mask, event.name) for event in events)


class Folder(NamedTuple):
    inode: int
    watch: int | None
    children: tuple[str, ...]


class SecretIndex:
    """The secret files and the repositories below a root.

    A folder is listed again when inotify names it or, where it has no watch, when its time changes.
    """

    def __init__(
        self,
        root: Path,
        depth: int | None = None,
        is_match: Callable[[str, bool], bool] | None = None,
    ) -> None:
        """`is_match` replaces the test for secrets. It gets a path and whether that is a folder."""
        self._is_match = is_match
        self._root = str(root)
        self._deepest = None if depth is None else len(root.parts) + depth
        self._lock = threading.Lock()
        self._inotify = Inotify()
        self._folders: dict[str, Folder] = {}
        self._watched: dict[int, str] = {}
        self._polled: dict[str, int | None] = {}
        """The time of each folder that has no watch, or None if that can't be trusted yet."""
        self._matches_by_folder: dict[str, dict[str, int]] = {}
        """By folder, the secrets and `.git` entries in it, with their inodes."""
        self._lost: dict[str, int] = {}
        """Matches whose folder has gone since the last refresh."""
        self._moved: set[str] = set()
        self._stale = {self._root}
        self.secrets: frozenset[Path] = frozenset()
        self.repositories: frozenset[Path] = frozenset()

    def is_current(self) -> bool:
        """Answer at once. False may only mean that finding out would take a while."""
        if len(self._polled) > MAX_POLLED_AT_ONCE or not self._lock.acquire(blocking=False):
            return False
        try:
            self._notice_changes()
            return not self._stale
        finally:
            self._lock.release()

    def refresh(self) -> None:
        with self._lock:
            self._notice_changes()
            if not self._stale:
                return
            pending = sorted(self._stale, reverse=True)
            while pending:
                pending += self._list(pending.pop())
            self._stale.clear()
            found = {
                path: i
                for matches in self._matches_by_folder.values()
                for path, i in matches.items()
            }
            self._follow_moves(found)
            tops = {path for path in found if os.path.basename(path) == ".git"}
            self.repositories = frozenset(Path(path).parent for path in tops)
            self.secrets = frozenset(map(Path, (found.keys() - tops) | self._moved))

    def _notice_changes(self) -> None:
        for watch, kind, name in self._inotify.events():
            if kind & OVERFLOWED:
                self._forget(self._root)
                self._stale = {self._root}
            elif (folder := self._watched.get(watch)) is None:
                continue
            elif name == ".git" or self._matches(folder, name, bool(kind & IS_FOLDER)):
                self._stale.add(folder)
            elif kind & IS_FOLDER and name not in SKIPPED:
                # A folder that is made anew may get the inode of the old one, but not its watch.
                self._forget(os.path.join(folder, name))
                self._stale.add(folder)
            elif not name and folder == self._root:
                self._forget(folder)
        if self._root not in self._folders:
            self._stale.add(self._root)
        self._stale.update(path for path, at in self._polled.items() if _changed_at(path) != at)

    def _matches(self, folder: str, name: str, is_folder: bool) -> bool:
        return (
            self._is_match(f"{folder}/{name}", is_folder)
            if self._is_match
            else is_secret_name(name)
        )

    def _list(self, path: str) -> list[str]:
        """List one folder, and return those in it that are new to us."""
        known = self._folders.get(path)
        try:
            status = os.stat(path) if path == self._root else os.lstat(path)
        except OSError:
            self._forget(path)
            return []
        if known is None or known.inode != status.st_ino:
            self._forget(path)
            known = Folder(status.st_ino, self._inotify.watch(path, status.st_dev), ())
        if known.watch is None:
            self._polled[path] = status.st_ctime_ns if is_settled(status) else None
        else:
            self._watched[known.watch] = path
        children, matches = self._entries(path, status)
        for gone in set(known.children).difference(children):
            self._forget(gone)
        self._folders[path] = known._replace(children=children)
        self._matches_by_folder.pop(path, None)
        if matches:
            self._matches_by_folder[path] = matches
        return [child for child in children if child not in self._folders]

    def _entries(self, path: str, status: os.stat_result) -> tuple[tuple[str, ...], dict[str, int]]:
        children, matches = [], {}
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    name = entry.name
                    if not entry.is_dir(follow_symlinks=False):
                        if name == ".git" or self._matches(path, name, is_folder=False):
                            matches[entry.path] = entry.inode()
                    elif name == ".git" or (
                        self._is_match(entry.path, True) if self._is_match else name in FOLDER_NAMES
                    ):
                        matches[entry.path] = entry.inode()
                    elif name not in SKIPPED:
                        children.append(entry.path)
        except PermissionError:
            # A program could change the mode and look inside, so the folder is hidden whole.
            self._polled[path] = status.st_ctime_ns
            matches = {path: status.st_ino} if status.st_uid == os.getuid() else {}
        except OSError:
            pass
        is_last = self._deepest is not None and len(Path(path).parts) >= self._deepest
        return () if is_last else tuple(children), matches

    def _forget(self, path: str) -> None:
        pending = [path]
        while pending:
            path = pending.pop()
            if (folder := self._folders.pop(path, None)) is None:
                continue
            self._polled.pop(path, None)
            self._lost.update(self._matches_by_folder.pop(path, {}))
            if folder.watch is not None and self._watched.get(folder.watch) == path:
                del self._watched[folder.watch]
                self._inotify.unwatch(folder.watch)
            pending += folder.children

    def _follow_moves(self, found: dict[str, int]) -> None:
        """Keep hiding secrets whose folder was moved to where we don't look."""
        inodes = set(found.values())
        lost = {(os.path.basename(p), i) for p, i in self._lost.items() if i not in inodes}
        lost = {(name, inode) for name, inode in lost if is_secret_name(name)}
        self._lost.clear()
        if not lost or self._deepest:
            return
        names = {name for name, _ in lost}
        for folder, folders, files in os.walk(self._root):
            for name in names.intersection(files + folders):
                path = os.path.join(folder, name)
                if os.path.lexists(path) and (name, os.lstat(path).st_ino) in lost:
                    self._moved.add(path)


def _changed_at(path: str) -> int:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return -1
