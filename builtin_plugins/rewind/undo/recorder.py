"""Writes a session's undo log, as it is told of each change before that change is made.

A path is saved once between two snapshots, unless someone else has changed it meanwhile. The
sandbox's threads call this while a program waits, so the usual case does little.
"""

import contextlib
import filecmp
import os
import stat
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from clio_coder.builtin_plugins.common.fs import display_path
from clio_coder.builtin_plugins.rewind.records import (
    MB,
    Stamp,
    accessible,
    digest_of,
    lstat_or_none,
    reachable,
    shown,
    stamp_at,
    with_parents,
)
from clio_coder.builtin_plugins.rewind.undo.copies import Copies
from clio_coder.builtin_plugins.rewind.undo.coverage import Coverage, is_secret, split_git_path
from clio_coder.builtin_plugins.rewind.undo.log import (
    After,
    Before,
    Mark,
    ScanBegun,
    ScanEnded,
    Settled,
    Superseded,
    UndoLog,
)
from clio_coder.schemas.rewind import FileChange, FileOperation, NotSaved, SnapshotLimits

FEW_PATHS, MAX_DIGESTED = 10, 200
RECORD_EVERY_SECONDS = 0.25
IN_FLIGHT_SECONDS = 1
"""A change that a running program announced this recently may not have been made yet."""
GIT_ADDS_TO = (b"objects/", b"logs/", b"lfs/")
Inode = tuple[int, int]


class Recorder:
    def __init__(self, folder: Path, coverage: Coverage, limits: SnapshotLimits) -> None:
        self.log, self.copies, self.coverage = UndoLog(folder), Copies(folder, limits), coverage
        self.running: list[Callable[[], Iterable[FileChange]]] = []
        """For each program that still runs, what lists the files that it has open."""
        self.left: dict[bytes, Stamp | None] = {}
        """How the agent left each path."""
        self.scan_begun: bytes | None = None
        self._limits, self._lock = limits, threading.RLock()
        self._saved: set[bytes] = set()
        """Paths whose state at the last snapshot is in the log."""
        self._pending: dict[bytes, float] = {}
        """Paths that have changed since their last `After`, and when."""
        self._uncopied: dict[Inode, set[bytes]] = defaultdict(set)
        """Files whose bytes the log relies on without having a copy, with their names."""
        self._own_temporary: set[bytes] = set()
        self._git_originals: dict[bytes, Before] = {}
        """How the agent found each of git's files that it changed without git."""
        self._has_used_git = self._has_timer = False
        for line in self.log.read():
            if isinstance(line, Before):
                self._note_git_original(line)
            elif isinstance(line, Superseded):
                self._git_originals.pop(line.path, None)
            if isinstance(line, After):
                self.left[line.path] = line.stamp
            elif isinstance(line, Before) and line.stamp and stat.S_ISREG(line.stamp.mode):
                if not (is_secret(line.path) and self.left.get(line.path) == line.stamp):
                    self._track_uncopied(line, (line.device, line.stamp.inode))
            elif isinstance(line, ScanBegun | ScanEnded):
                self.scan_begun = line.listing if isinstance(line, ScanBegun) else None

    @property
    def has_few_pending(self) -> bool:
        """Whether `record_results` would take less time than the hop to a thread."""
        return len(self._pending) < FEW_PATHS and not (self.running or self.copies.has_links)

    def before(self, change: FileChange) -> None:
        """Raise NotSaved if the change must not be made."""
        operation, path, target, process = change
        with self._lock:
            try:
                if operation in ("move", "swap"):
                    self._move(path, target, process, is_swap=operation == "swap")
                elif operation == "link":
                    self._link(path, target)
                else:
                    self._change(path, operation, process)
            except (NotSaved, OSError) as error:
                name = display_path(Path(shown(path)), self.coverage.workspace)
                cause = error.strerror if isinstance(error, OSError) else error
                raise NotSaved(f"{name} could not be saved first: {cause}") from error
            if self.running and self._pending and not self._has_timer:
                self._has_timer = True
                threading.Thread(target=self._record_periodically, daemon=True).start()

    def before_tree(self, path: bytes, operation: FileOperation) -> Iterator[NotSaved]:
        """Save a path and all below it. Yield why for each that can't be."""
        for below in self._tree(path, self.coverage.is_disposable):
            try:
                self.before(FileChange(operation, below))
            except NotSaved as error:
                yield error

    def mark(self, number: int) -> None:
        with self._lock:
            self.record_results()
            self.log.append(Mark(number))
            self._saved.clear()
            self.coverage.forget_rules()
            for change in self._open_files():
                with contextlib.suppress(NotSaved, OSError):
                    is_small = os.lstat(change.path).st_size <= self._limits.file_mb * MB
                    if is_small or change.operation == "append":
                        self.before(change)

    def record_results(self) -> None:
        """Note how the agent has left what it changed."""
        with self._lock:
            now = time.monotonic()
            self._pending |= {c.path: now for c in self._open_files() if c.path in self.left}
            self._log_stamps(list(self._pending))
            recent = now - IN_FLIGHT_SECONDS if self.running else now
            self._pending = {path: at for path, at in self._pending.items() if at > recent}
            if not self.running:
                self.copies.detach_links()

    def found_late(self, lines: list[Before], moved: dict[Inode, bytes]) -> None:
        with self._lock:
            self.log.append(*lines, ScanEnded())
            self.scan_begun = None
            self._pending |= dict.fromkeys((line.path for line in lines), 0)
            for inode, path in moved.items():
                self._uncopied[inode].add(path)
            self.record_results()

    def has_saved(self, path: bytes) -> bool:
        return path in self._saved

    def _log_stamps(self, paths: list[bytes]) -> None:
        is_real, lines = cache(lambda folder: os.path.realpath(folder) == folder), []
        for path in paths:
            with contextlib.suppress(OSError):
                stamp = self.left[path] = stamp_at(path) if is_real(os.path.dirname(path)) else None
                is_digested = len(paths) <= MAX_DIGESTED and not is_secret(path)
                lines.append(After(path, stamp, digest_of(path, stamp) if is_digested else b""))
        if lines or self._has_used_git:
            self.log.append(*lines, Settled(time.time_ns()))
        self._has_used_git = False

    def _record_periodically(self) -> None:
        """While a program runs on, what the user then does to a file is not that program's work."""
        while True:
            time.sleep(RECORD_EVERY_SECONDS)
            with self._lock, contextlib.suppress(OSError):
                self._has_timer = bool(self.running and self._pending)
                if not self._has_timer:
                    return
                now = time.monotonic()
                quiet = [p for p, at in self._pending.items() if at < now - IN_FLIGHT_SECONDS]
                still_open = {change.path for change in self._open_files()} if quiet else set()
                self._pending |= dict.fromkeys(still_open.intersection(quiet), now)
                self._log_stamps(done := [path for path in quiet if path not in still_open])
                for path in done:
                    del self._pending[path]

    def _open_files(self) -> list[FileChange]:
        return [change for list_open in list(self.running) for change in list_open()]

    def _change(self, path: bytes, operation: FileOperation, process: int) -> None:
        info = lstat_or_none(path)
        if info and operation == "create":
            return
        if not info and operation in ("remove", "touch"):
            return
        if path in self._git_originals and _is_git(process):
            self._leave_to_git(path, info)
        needs_copy = operation in ("write", "remove")
        if info and operation == "append":
            self._refuse_secret(path, info)
        if info and info.st_nlink > 1 and stat.S_ISREG(info.st_mode) and operation != "remove":
            self.copies.detach(info)
            self._log_other_names(path, info)
        names = self._uncopied.get(_inode(info)) if info else None
        if names:
            self._pending |= dict.fromkeys(names - {path}, time.monotonic())
        if not (names and needs_copy):
            if self._is_saved(path, info) or self._is_exempt(path, info):
                return
            if (git := split_git_path(path)) and _is_routine(git[1], operation, process):
                self._has_used_git = True
                is_draft = git[1].endswith(b".lock") or b"tmp_" in git[1]
                if operation == "remove" and not is_draft:
                    with contextlib.suppress(NotSaved):
                        self._log(path, info, operation, is_routine=True)
                return
        self._log(path, info, operation)

    def _move(self, source: bytes, target: bytes, process: int, *, is_swap: bool) -> None:
        git = split_git_path(source) and split_git_path(target)
        if git and (source.endswith(b".lock") or _is_routine(git[1], "create", process)):
            self._has_used_git = True
            self._leave_to_git(target, info := lstat_or_none(target))
            if target in self._git_originals or (info and _inode(info) in self._uncopied):
                self._change(target, "remove", 0)
                self._pending[target] = time.monotonic()
            return
        if process and (info := lstat_or_none(source)) and not is_secret(target):
            self._refuse_secret(source, info)
        pairs = [(source, target), (target, source)] if is_swap else [(source, target)]
        if not is_swap and lstat_or_none(source):
            if len(list(islice(self._tree(target, _never), 2))) > 1:
                return  # Nothing can be moved over a folder that is not empty.
            self._change(target, "remove", process)
        arrivals, occupied = [], {target} if lstat_or_none(target) else set()
        for start, end in pairs:
            # Caches and build output go with the folder that they are in, and come back with it.
            is_whole = not self._is_exempt(start, lstat_or_none(start))
            for path in self._tree(start, _never if is_whole else self._holds_nothing_to_save):
                if info := lstat_or_none(path):
                    self._log_departure(path, info, is_whole and not stat.S_ISSOCK(info.st_mode))
                    occupied.add(path)
                    arrivals.append((end + path[len(start) :], _inode(info)))
        for path, inode in arrivals:
            self._log_arrival(path, inode, path in occupied)

    def _link(self, source: bytes, target: bytes) -> None:
        if split_git_path(target):
            return
        info = None if split_git_path(source) else lstat_or_none(source)
        if info and (self.coverage.is_inside(source) or self.coverage.is_temporary(source)):
            self._log_departure(source, info)
        self._log_arrival(target, _inode(info) if info else (0, 0), is_occupied=False)

    def _log_departure(self, path: bytes, info: os.stat_result, is_covered: bool = False) -> None:
        if not self._is_saved(path, info) and (is_covered or not self._is_exempt(path, info)):
            self._log(path, info, "move")

    def _refuse_secret(self, path: bytes, info: os.stat_result) -> None:
        """For a change that needs no copy, but that no secret of the user's may undergo."""
        is_file = stat.S_ISREG(info.st_mode)
        if (
            is_file
            and is_secret(path)
            and not (self._is_own(path, info) or self._is_exempt(path, info))
        ):
            raise NotSaved("it is a secret, which no program may change")

    def _is_own(self, path: bytes, info: os.stat_result) -> bool:
        """Whether the agent wrote these bytes."""
        is_as_left = self.left.get(path) == Stamp.from_stat(info)
        is_mid_change = path in self._saved and path in self._pending
        return (is_as_left or is_mid_change) and _inode(info) not in self._uncopied

    def _leave_to_git(self, path: bytes, info: os.stat_result | None) -> None:
        """Git is about to change a file of its own. Unless that was damaged, this is its work."""
        if not (original := self._git_originals.get(path)):
            return
        stamp = info and Stamp.from_stat(info)
        is_agents = path in self._pending or self.left.get(path) == stamp
        is_intact = False
        if original.copy and stamp:
            with contextlib.suppress(OSError):
                is_intact = filecmp.cmp(self.log.folder / original.copy, os.fsdecode(path), False)
        elif stamp and original.stamp:  # It was only touched, so it still holds its bytes.
            is_intact = (stamp.size, stamp.inode) == (original.stamp.size, original.stamp.inode)
        if is_intact or not is_agents:
            self.log.append(Superseded(path))
            del self._git_originals[path]
            self._saved.discard(path)
            self._pending.pop(path, None)
            if info and self._uncopied.get(inode := _inode(info)) == {path}:
                del self._uncopied[inode]

    def _note_git_original(self, line: Before) -> None:
        if not line.is_routine and split_git_path(line.path):
            self._git_originals.setdefault(line.path, line)

    def _log_other_names(self, path: bytes, info: os.stat_result) -> None:
        known = [name for name, left in self.left.items() if left and left.inode == info.st_ino]
        for name in known:
            if name != path and (other := lstat_or_none(name)) and os.path.samestat(other, info):
                self._log_departure(name, other)

    def _log_arrival(self, path: bytes, inode: Inode, is_occupied: bool) -> None:
        """A file that the log relies on is followed wherever it goes."""
        if is_uncopied := inode in self._uncopied:
            self._uncopied[inode].add(path)
        if not (is_occupied or self._is_saved(path, None)) and (
            is_uncopied or not self._is_exempt(path, None)
        ):
            self._log(path, None, "create")

    def _is_saved(self, path: bytes, info: os.stat_result | None) -> bool:
        if path not in self._saved:
            return False
        if path not in self._pending and self.left.get(path) != (info and Stamp.from_stat(info)):
            return False
        self._pending[path] = time.monotonic()
        return True

    def _is_exempt(self, path: bytes, info: os.stat_result | None) -> bool:
        if self.coverage.is_temporary(path):
            if self._is_own_temporary(path):
                return True
            if not info:
                self._own_temporary.add(path)
                return True
        return bool(info and stat.S_ISSOCK(info.st_mode)) or self.coverage.is_disposable(path)

    def _is_own_temporary(self, path: bytes) -> bool:
        return not self._own_temporary.isdisjoint(with_parents(path))

    def _holds_nothing_to_save(self, folder: bytes) -> bool:
        is_exempt = self._is_own_temporary(folder) or self.coverage.is_disposable(folder)
        inside = folder + b"/"
        return is_exempt and not any(
            name.startswith(inside) for names in self._uncopied.values() for name in names
        )

    def _log(
        self, path: bytes, info: os.stat_result | None, operation: str, *, is_routine: bool = False
    ) -> None:
        stamp, copy, target = info and Stamp.from_stat(info), "", b""
        if info and stat.S_ISLNK(info.st_mode):
            with reachable(path):
                target = os.readlink(path)
        elif info and stat.S_ISREG(info.st_mode) and operation in ("write", "remove"):
            is_own = self.left.get(path) == stamp and _inode(info) not in self._uncopied
            may_copy = not is_secret(path)
            if not (may_copy or is_own):
                raise NotSaved("it is a secret, of which no copy is kept")
            if not self._saved:
                self.log.append()
            if may_copy:
                copy = self.copies.keep(path, info, may_link=operation == "remove", is_own=is_own)
        is_shared = bool(info and copy and info.st_nlink > 1)
        line = Before(path, stamp, info.st_dev if info else 0, copy, target, is_shared, is_routine)
        self.log.append(replace(line, is_mid_step=path in self._pending))
        self._note_git_original(line)
        # A secret of the agent's own making has no copy, and needs none.
        if (
            info
            and stat.S_ISREG(info.st_mode)
            and not (is_secret(path) and self._is_own(path, info))
        ):
            self._track_uncopied(line, _inode(info))
        if not is_routine:
            self._saved.add(path)
        self._pending[path] = time.monotonic()

    def _track_uncopied(self, line: Before, inode: Inode) -> None:
        if line.copy:
            self._uncopied.pop(inode, None)
        else:
            self._uncopied[inode].add(line.path)

    def _tree(self, top: bytes, is_passed_over: Callable[[bytes], bool]) -> Iterator[bytes]:
        waiting = [top]
        while waiting:
            yield (path := waiting.pop())
            info = lstat_or_none(path)
            if info and stat.S_ISDIR(info.st_mode) and not is_passed_over(path):
                with accessible(path, os.R_OK | os.X_OK):
                    waiting += [path + b"/" + name for name in os.listdir(path)]


def _is_routine(name: bytes, operation: FileOperation, process: int) -> bool:
    """Whether a change in a git folder is git's ordinary work, which a rewind leaves alone."""
    if name.endswith(b".lock") or (
        operation in ("create", "append") and name.startswith(GIT_ADDS_TO)
    ):
        return True
    return _is_git(process)


def _inode(info: os.stat_result) -> Inode:
    return info.st_dev, info.st_ino


def _never(_: bytes) -> bool:
    return False


def _is_git(process: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{process}/comm", "rb") as program:
        return program.read().startswith((b"git\n", b"git-"))
    return False
