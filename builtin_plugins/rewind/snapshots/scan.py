"""Walks a workspace, and stores the files and folders that changed.

An unchanged file costs an `lstat`, and an unchanged folder is neither listed nor matched against
ignore rules. Paths here are absolute, and bytes.
"""

import contextlib
import os
import stat
import time
from array import array
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from msgspec import DecodeError, Raw, Struct, msgpack
from pygit2.enums import ObjectType

from clio_coder.builtin_plugins.common import git
from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.git import READ_FLAGS
from clio_coder.builtin_plugins.common.secrets import is_secret_file, is_secret_name
from clio_coder.builtin_plugins.rewind.records import (
    MAX_DEPTH,
    MB,
    CancelCheck,
    Listing,
    SkipReason,
    TreeEntry,
)
from clio_coder.builtin_plugins.rewind.snapshots.objects import ObjectWriter, encode_tree, object_id
from clio_coder.builtin_plugins.rewind.snapshots.store import SnapshotStore
from clio_coder.schemas.rewind import SnapshotLimits

SETTLE_NS = 2_000_000_000
"""File systems keep time this coarsely, so a younger file could change and keep its stamp."""
UNSETTLED = 0
_signature = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino", "st_mode")
FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
EMPTY_TREE = object_id(ObjectType.TREE, b"")
_entries_decoder = msgpack.Decoder(dict[bytes, TreeEntry])


class FolderNames(Struct, array_like=True, gc=False):
    """The names in a folder. They are valid while its stamp and its rules stay the same."""

    stamp: int
    rules: bytes
    is_checkout: bool
    has_rules: bool
    files: bytes
    """Joined by slashes, which takes a third of the memory of a list."""
    folders: list[bytes]
    left_out: dict[bytes, SkipReason]


class SeenFolder(Struct, array_like=True, gc=False):
    """What a walk found in a folder."""

    contents: FolderNames
    files: bytes
    stamps: bytes
    """One for each of `files`, which unlike `contents.files` has those saved though ignored."""
    folders: dict[bytes, TreeEntry]
    left_out: dict[bytes, SkipReason]
    count: int = 0
    size: int = 0
    listing: bytes = b""
    tree: bytes = b""


class ScanCache(Struct):
    """A walk's result on disk, which spares the next process from reading every file."""

    listing: bytes
    """The workspace's. Retention keeps all that it leads to."""
    folders: Raw


def save_cache(path: Path, listing: bytes, folders: dict[bytes, SeenFolder]) -> None:
    write_atomically(path, msgpack.encode(ScanCache(listing, Raw(msgpack.encode(folders)))))


def read_cache(path: Path) -> ScanCache | None:
    with contextlib.suppress(FileNotFoundError, DecodeError):
        return msgpack.decode(path.read_bytes(), type=ScanCache)
    return None


def cached_folders(path: Path) -> dict[bytes, SeenFolder]:
    if cache := read_cache(path):
        with contextlib.suppress(DecodeError):
            return msgpack.decode(cache.folders, type=dict[bytes, SeenFolder])
    return {}


class FileReader:
    """Stores files as raw bytes for one walk, and keeps count of the room and time left."""

    def __init__(
        self,
        store: SnapshotStore,
        writer: ObjectWriter,
        limits: SnapshotLimits,
        check_cancel: CancelCheck,
    ) -> None:
        self._store, self._writer, self._limits = store, writer, limits
        self._check_cancel = check_cancel
        self._settled_before = time.time_ns() - SETTLE_NS
        self._deadline = time.monotonic() + limits.seconds
        self._room = limits.total_mb * MB
        self.files_read = 0

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def read(
        self, handle: int, names: list[bytes], seen: SeenFolder, last: SeenFolder | None
    ) -> dict[bytes, TreeEntry] | None:
        """Fill in `seen` and return the files' entries, or None if all are as last seen."""
        if last and self._is_unchanged(handle, names, seen, last):
            seen.stamps, seen.count, seen.size = last.stamps, last.count, last.size
            self._room -= last.size
            return None
        return self._read_files(handle, names, seen, last)

    def stamp(self, info: os.stat_result) -> int:
        return hash(_signature(info)) if info.st_ctime_ns < self._settled_before else UNSETTLED

    def _is_unchanged(
        self, handle: int, names: list[bytes], seen: SeenFolder, last: SeenFolder
    ) -> bool:
        if seen.files != last.files or last.size > self._room:
            return False
        lstat = os.lstat
        try:
            stamps = [hash(_signature(lstat(name, dir_fd=handle))) for name in names]
        except OSError:
            return False
        return array("q", stamps).tobytes() == last.stamps

    def _read_files(
        self, handle: int, names: list[bytes], seen: SeenFolder, last: SeenFolder | None
    ) -> dict[bytes, TreeEntry]:
        stored: dict[bytes, TreeEntry] = {}
        old_stamps: dict[bytes, int] = {}
        if last and last.files:
            stored = self._store.listing(last.listing).entries
            old_stamps = dict(zip(last.files.split(b"/"), array("q", last.stamps), strict=True))
        entries, stamps = {}, array("q")
        for name in names:
            stamp = UNSETTLED
            if info := _lstat_in(handle, name, seen):
                now = self.stamp(info)
                is_same = now != UNSETTLED and now == old_stamps.get(name)
                known = stored.get(name) if is_same else None
                outcome = self._over_cap(info) or known or self._save(handle, name, info)
                if isinstance(outcome, TreeEntry):
                    entries[name], stamp = outcome, now
                    seen.size += info.st_size
                    self._room -= info.st_size
                else:
                    seen.left_out[name] = outcome
            stamps.append(stamp)
        seen.stamps, seen.count = stamps.tobytes(), len(entries)
        return entries

    def _over_cap(self, info: os.stat_result) -> SkipReason | None:
        if info.st_size > self._limits.file_mb * MB:
            return "too large"
        return "size cap" if info.st_size > self._room else None

    def _save(self, handle: int, name: bytes, info: os.stat_result) -> TreeEntry | SkipReason:
        self._check_cancel()
        if self.is_late:
            return "time cap"
        try:
            if stat.S_ISLNK(info.st_mode):
                data = os.readlink(name, dir_fd=handle)
            elif stat.S_ISREG(info.st_mode):
                data = _read(handle, name, info.st_size)
            else:
                return "special"
        except OSError:
            return "unreadable"
        self.files_read += 1
        return TreeEntry(info.st_mode, self._writer.add(ObjectType.BLOB, data))


def _read(handle: int, name: bytes, size: int) -> bytes:
    """A file object would double the system calls that a small file costs."""
    file, data = os.open(name, READ_FLAGS, dir_fd=handle), b""
    try:
        while len(data) < size and (more := os.read(file, size - len(data))):
            data += more
    finally:
        os.close(file)
    return data


def _lstat_in(handle: int, name: bytes, seen: SeenFolder) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=handle)
    except FileNotFoundError:
        return None
    except OSError:
        seen.left_out[name] = "unreadable"
        return None


@dataclass(slots=True)
class Visit:
    """A folder on the walk's list."""

    path: bytes
    info: os.stat_result
    rules: git.IgnoreRules | None
    """None inside an ignored folder."""
    tracked: git.TrackedPaths | None
    depth: int = 0
    seen: SeenFolder | None = None
    why: SkipReason = "unreadable"
    """Why it has no `seen`."""
    entries: bytes | None = None
    """Its files, unless they are all as last seen. Encoded, they take a quarter of the memory."""
    below: list["Visit"] = field(default_factory=list)


class Scan:
    """One walk. `known` is the last one's result, and `forced` is saved even if ignored."""

    def __init__(
        self,
        store: SnapshotStore,
        limits: SnapshotLimits,
        check_cancel: CancelCheck,
        known: dict[bytes, SeenFolder],
        checkouts: dict[Path, git.TrackedPaths],
        excluded: dict[bytes, SkipReason],
        forced: Set[bytes],
    ) -> None:
        self._store, self._check_cancel = store, check_cancel
        self._known, self._checkouts = known, checkouts
        self._excluded, self._forced = excluded, forced
        self._parents_of_excluded = {os.path.dirname(path) for path in excluded}
        self.writer = ObjectWriter(store.objects, limits.reserve_mb * MB)
        self.reader = FileReader(store, self.writer, limits, check_cancel)

    def run(self, workspace: Path) -> dict[bytes, SeenFolder]:
        top, rules = git.rules_above(workspace)
        tracked = self._tracked(top) if top else None
        visits = [Visit(bytes(workspace), workspace.lstat(), rules, tracked)]
        self._visit(visits[0])
        # Breadth first, so that a cap falls on deep heaps of data before it falls on the sources.
        for visit in visits:
            for below in visit.below:
                self._try_visit(below)
            visits += visit.below
        found: dict[bytes, SeenFolder] = {}
        for visit in reversed(visits):
            if visit.seen:
                found[visit.path] = self._store_folder(visit, visit.seen)
        self.writer.flush()
        for tracked in self._checkouts.values():
            tracked.release()
        return found

    def _tracked(self, top: Path) -> git.TrackedPaths:
        tracked = self._checkouts.setdefault(top, git.TrackedPaths(top))
        tracked.refresh()
        return tracked

    def _try_visit(self, visit: Visit) -> None:
        self._check_cancel()
        if self.reader.is_late:
            visit.why = "time cap"
            return
        if visit.depth > MAX_DEPTH:
            return
        try:
            self._visit(visit)
        except _Unreadable:
            visit.seen, visit.below = None, []

    def _visit(self, visit: Visit) -> None:
        try:
            handle = os.open(visit.path, FOLDER_FLAGS)
        except OSError as error:
            raise _Unreadable(error.errno, error.strerror, visit.path) from error
        try:
            # Had a link replaced a folder above, this could be one that the sandbox hides.
            if not os.path.samestat(os.fstat(handle), visit.info):
                raise _Unreadable(0, "it was replaced while being read", visit.path)
            self._read_folder(visit, handle, self._known.get(visit.path))
        finally:
            os.close(handle)

    def _read_folder(self, visit: Visit, handle: int, last: SeenFolder | None) -> None:
        contents = self._contents(visit, handle, last.contents if last else None)
        seen = visit.seen = SeenFolder(contents, contents.files, b"", {}, dict(contents.left_out))
        folders = [(name, visit.rules) for name in contents.folders]
        for name, is_folder in self._exceptions(visit, handle, seen):
            if is_folder:
                folders.append((name, None))
            else:
                seen.files = b"/".join(filter(None, (seen.files, name)))
        names = seen.files.split(b"/") if seen.files else []
        if visit.path in self._parents_of_excluded:
            excluded = {n: why for n in names if (why := self._excluded.get(_join(visit.path, n)))}
            seen.left_out |= excluded
            names = [name for name in names if name not in excluded]
            seen.files = b"/".join(names)
        if (entries := self.reader.read(handle, names, seen, last)) is not None:
            visit.entries = msgpack.encode(entries)
        for name, rules in folders:
            path = _join(visit.path, name)
            if why := self._excluded.get(path):
                seen.left_out[name] = why
            elif info := _lstat_in(handle, name, seen):
                visit.below.append(Visit(path, info, rules, visit.tracked, visit.depth + 1))

    def _contents(self, visit: Visit, handle: int, last: FolderNames | None) -> FolderNames:
        """Return the folder's names, and bring the visit's rules up to date."""
        stamp = self.reader.stamp(visit.info)
        if last and stamp == last.stamp != UNSETTLED:
            is_checkout, has_rules = last.is_checkout, last.has_rules
        else:
            last = None
            is_checkout = os.path.lexists(_join(visit.path, b".git"))
            has_rules = os.path.lexists(_join(visit.path, git.IGNORE_FILE))
        if is_checkout and visit.rules:
            top = Path(os.fsdecode(visit.path))
            visit.rules, visit.tracked = git.checkout_rules(top), self._tracked(top)
        if has_rules and visit.rules:
            visit.rules = visit.rules.within(visit.path)
        key = visit.rules.key if visit.rules else b""
        if last and last.rules == key:
            return last
        return FolderNames(stamp, key, is_checkout, has_rules, *_sort_names(visit, handle))

    def _exceptions(
        self, visit: Visit, handle: int, seen: SeenFolder
    ) -> Iterator[tuple[bytes, bool]]:
        """Yield the ignored names that are saved all the same, and whether each is a folder."""
        for name, why in seen.contents.left_out.items():
            if why == "ignored":
                path = _join(visit.path, name)
                if path in self._forced or (visit.tracked and visit.tracked.holds(path)):
                    del seen.left_out[name]
                    if info := _lstat_in(handle, name, seen):
                        yield name, stat.S_ISDIR(info.st_mode)

    def _store_folder(self, visit: Visit, seen: SeenFolder) -> SeenFolder:
        """Store a folder's tree and listing, once those of the folders in it are stored."""
        trees = []
        for below in visit.below:
            name = below.path.rpartition(b"/")[2]
            if below.seen is None:
                seen.left_out[name] = below.why
                continue
            seen.folders[name] = TreeEntry(below.info.st_mode, below.seen.listing)
            if below.seen.tree != EMPTY_TREE:
                trees.append((name, stat.S_IFDIR, below.seen.tree))
        if visit.entries is not None:
            files = _entries_decoder.decode(visit.entries)
        else:
            last = self._known[visit.path]
            if seen.folders == last.folders and seen.left_out == last.left_out:
                seen.listing, seen.tree = last.listing, last.tree
                return seen
            stored = self._store.listing(last.listing).entries
            files = {name: entry for name, entry in stored.items() if not entry.is_folder}
        blobs = [(name, entry.mode, entry.id) for name, entry in files.items()]
        seen.tree = self.writer.add(ObjectType.TREE, encode_tree(blobs + trees))
        entries = dict(sorted((files | seen.folders).items()))
        listing = Listing(seen.tree, entries, dict(sorted(seen.left_out.items())))
        seen.listing = self.writer.add(ObjectType.BLOB, msgpack.encode(listing))
        visit.entries = None
        return seen


class _Unreadable(OSError):
    """A fault of the workspace, which leaves a folder out. One of the store ends the walk."""


def _join(folder: bytes, name: bytes) -> bytes:
    return folder.rstrip(b"/") + b"/" + name


def _sort_names(visit: Visit, handle: int) -> tuple[bytes, list[bytes], dict[bytes, SkipReason]]:
    files: list[bytes] = []
    folders: list[bytes] = []
    left_out: dict[bytes, SkipReason] = {}
    try:
        with os.scandir(handle) as listed:
            found = sorted((entry.name, entry.is_dir(follow_symlinks=False)) for entry in listed)
    except OSError as error:
        raise _Unreadable(error.errno, error.strerror, visit.path) from error
    for text, is_folder in found:
        name = os.fsencode(text)
        if name.lower() == b".git":
            left_out[name] = "git"
        elif is_secret_name(text) and is_secret_file(os.fsdecode(_join(visit.path, name))):
            left_out[name] = "secret"
        elif visit.rules is None or visit.rules.ignores(_join(visit.path, name), is_folder):
            left_out[name] = "ignored"
        else:
            (folders if is_folder else files).append(name)
    return b"/".join(files), folders, left_out
