"""Works out what going back to a snapshot would change.

The undo log says what the agent did. A snapshot's listing stands in where the user wants everything
back, and for snapshots that have no log.
"""

import contextlib
import filecmp
import hashlib
import os
import re
import stat
import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from clio_coder.builtin_plugins.rewind.history import History
from clio_coder.builtin_plugins.rewind.records import (
    CancelCheck,
    SkipReason,
    Snapshot,
    Stamp,
    TreeEntry,
    accessible,
    digest_of,
    look_up,
    lstat_or_none,
    reachable,
    shown,
    stamp_at,
    with_parents,
)
from clio_coder.builtin_plugins.rewind.snapshots import repository
from clio_coder.builtin_plugins.rewind.snapshots.objects import packed_ids
from clio_coder.builtin_plugins.rewind.snapshots.store import SnapshotStore
from clio_coder.builtin_plugins.rewind.undo.coverage import CACHES, split_git_path
from clio_coder.builtin_plugins.rewind.undo.log import (
    After,
    Before,
    Mark,
    ScanBegun,
    Settled,
    Superseded,
)
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError

BOTH_CHANGED = "changed by someone else too"
NO_COPY = "no copy is left"
MOVED_HERE = "it was moved here, and has changed since"
LASTING_GIT_FILES = (b"objects", b"refs", b"logs", b"HEAD", b"index", b"packed-refs", b"config")
IN_THE_WAY = "something else is in its way"


class RestoreOptions(NamedTuple):
    number: int
    only: tuple[bytes, ...] = ()
    """Absolute paths, or none for all."""
    ignored: bool = False
    """Whether to change the ignored files that exist, too."""
    everything: bool = False
    """Whether to undo other people's changes, too."""

    @property
    def arguments(self) -> tuple[str, ...]:
        """The same, as the command line spells it."""
        flags = {"--ignored": self.ignored, "--all": self.everything}
        paths = ("--", *map(shown, self.only)) if self.only else ()
        return (*(flag for flag, is_set in flags.items() if is_set), *paths)

    def covers(self, path: bytes) -> bool:
        """Whether a path is one of those asked for, or lies in one."""
        return not self.only or any((path + b"/").startswith(one + b"/") for one in self.only)


class Step(Data):
    """One path to put back."""

    path: bytes
    now: Stamp | None
    wanted: Stamp | None
    source: bytes = b""
    """The file whose first bytes it should hold, or a link's target."""
    blob: bytes = b""
    """The object of the store that stands in for `source`."""
    is_shared: bool = False

    @property
    def is_folder(self) -> bool:
        return all(stat.S_ISDIR(stamp.mode) for stamp in (self.now, self.wanted) if stamp)


class Plan(NamedTuple):
    snapshot: Snapshot
    steps: list[Step]
    ignored: list[Step]
    """Ignored files that exist and were not asked for."""
    conflicts: list[Step]
    spared: dict[bytes, str]
    """What can't be put back, and why."""
    moved: list[str]

    @property
    def digest(self) -> str:
        """Equal for two plans only if they make the same changes to the same files."""
        changes = [(step.path, step.now, step.wanted) for step in self.steps + self.ignored]
        return hashlib.sha256(ascii(changes).encode()).hexdigest()[:12]


class RestorePlanner:
    """Makes plans from the log and the files as they are now. The store must be held."""

    def __init__(self, history: History, store: SnapshotStore, check_cancel: CancelCheck) -> None:
        self._history, self._store, self._check_cancel = history, store, check_cancel
        self._coverage, self._top = history.recorder.coverage, bytes(history.workspace)
        self._listing = lru_cache(256)(store.listing)
        self._differs = lru_cache(None)(self._would_change)
        self._now = lru_cache(None)(self._current_stamp)
        history.workspace.mkdir(parents=True, exist_ok=True)
        # Planning must work on a full disk.
        with contextlib.suppress(OSError, UserError):
            history.end_scan(store, check_cancel)
        with contextlib.suppress(OSError):
            history.recorder.record_results()
        self._lines = _in_order_of_time(history)
        self._marks = {x.number: n for n, x in enumerate(self._lines) if isinstance(x, Mark)}
        self._after = {x.path: x for x in self._lines if isinstance(x, After)}
        self._left = {path: line.stamp for path, line in self._after.items()}
        self._lost_objects = lru_cache(None)(self._has_lost_objects)
        self._copies: dict[tuple[int, int], list[int]] = defaultdict(list)
        """By inode, the lines that have its copy or that found it changed by someone else."""
        self._foreign: set[int] = set()
        left: dict[bytes, Stamp | None] = {}
        for index, line in enumerate(self._lines):
            if isinstance(line, After):
                left[line.path] = line.stamp
            elif isinstance(line, Before):
                if left.pop(line.path, line.stamp) != line.stamp and not line.is_mid_step:
                    self._foreign.add(index)
                if line.stamp and (line.copy or index in self._foreign):
                    self._copies[line.device, line.stamp.inode].append(index)

    def plan(self, options: RestoreOptions) -> Plan:
        snapshot = self._store.snapshot(self._history.session, options.number)
        moved = repository.moved_pins(self._history.workspace, snapshot.pins)
        plan = Plan(snapshot, [], [], [], {}, moved)
        is_logged = options.number in self._marks
        by_listing, lost = options.everything or not is_logged, []
        for step, is_contested in self._logged(snapshot) if is_logged else self._rescued(snapshot):
            self._check_cancel()
            stored = self._stored(snapshot, step.path)
            inside = step.path + b"/"
            leads_there = step.is_folder and any(one.startswith(inside) for one in options.only)
            if not (options.covers(step.path) or (leads_there and not step.now)):
                continue
            if by_listing and isinstance(stored, TreeEntry):
                continue
            if step.wanted and stat.S_ISREG(step.wanted.mode) and not (step.source or step.blob):
                plan.spared[step.path] = NO_COPY
                lost.append(step)
            elif is_contested and not options.everything:
                plan.conflicts.append(step)
            elif step.now and not options.ignored and self._is_ignored(step, stored):
                plan.ignored.append(step)
            else:
                plan.steps.append(step)
        if by_listing:
            self._add_listed(plan, options)
        self._follow_moves(plan, lost)
        for path in options.only:
            if not (os.path.lexists(path) or path in self._left or self._stored(snapshot, path)):
                raise UserError(
                    f"{shown(path)} is neither in snapshot #{options.number} nor in the workspace. "
                    "Nothing was changed."
                )
        return plan._replace(steps=self._feasible(plan))

    def _follow_moves(self, plan: Plan, lost: list[Step]) -> None:
        """What goes back leaves its new place, even an ignored one. What can't go back stays."""
        emptied = {path for step in plan.steps for path in with_parents(step.source)}
        for step in list(plan.ignored):
            if not step.wanted and step.path in emptied:
                plan.steps.append(step)
        taken = {step.path for step in plan.steps}
        plan.ignored[:] = [step for step in plan.ignored if step.path not in taken]
        inodes = {step.wanted.inode for step in lost if step.wanted}
        places = {path for path, left in self._left.items() if left and left.inode in inodes}
        for step in [s for s in plan.steps if s.now and not s.wanted and s.path in places]:
            plan.steps.remove(step)
            plan.spared[step.path] = MOVED_HERE

    def count_saved(self, snapshot: Snapshot) -> int:
        """How many files that a snapshot leaves out were saved before the next one."""
        if snapshot.number not in self._marks:
            return snapshot.rescued
        later = self._lines[self._marks[snapshot.number] + 1 :]
        lines = takewhile(lambda line: not isinstance(line, Mark), later)
        saved = {x.path for x in lines if isinstance(x, Before) and x.copy and not x.is_routine}
        return sum(not isinstance(self._stored(snapshot, path), TreeEntry) for path in saved)

    def _logged(self, snapshot: Snapshot) -> Iterator[tuple[Step, bool]]:
        """Yield the agent's changes since a snapshot, each with whether another's came on top."""
        first: dict[bytes, int] = {}
        left: dict[bytes, Stamp | None] = {}
        contested = set()
        for index in range(self._marks[snapshot.number], len(self._lines)):
            line = self._lines[index]
            if isinstance(line, Before):
                is_unstamped = line.is_found_late and line.stamp and not line.stamp.inode
                is_known = not (line.is_mid_step or is_unstamped)
                if left.pop(line.path, line.stamp) != line.stamp and is_known:
                    contested.add(line.path)
                earlier = self._lines[first.setdefault(line.path, index)]
                if isinstance(earlier, Before) and earlier.is_routine:
                    first[line.path] = index
                    contested.discard(line.path)
            elif isinstance(line, After) and line.path in first:
                left[line.path] = line.stamp
            elif isinstance(line, Superseded):
                first.pop(line.path, None)
        removed = {x.path: x for n in first.values() if isinstance(x := self._lines[n], Before)}
        for path, index in first.items():
            line, now = self._lines[index], self._now(path)
            assert isinstance(line, Before)
            if line.is_routine and (now or not self._lacks_history(snapshot, line, removed)):
                continue
            step = self._step(snapshot, line, index)
            if now and not line.stamp and path.endswith(b"/.git") and stat.S_ISDIR(now.mode):
                yield from self._new_repository(step)
            elif self._differs(step):
                is_agents = (
                    path not in left
                    or self._is_as_left(path)
                    or (step.is_folder and not step.wanted)
                )
                yield step, not is_agents or (path in contested and not split_git_path(path))

    def _step(self, snapshot: Snapshot, line: Before, index: int) -> Step:
        step = Step(line.path, self._now(line.path), line.stamp, line.link_target)
        if not (line.stamp and stat.S_ISREG(line.stamp.mode)):
            return step
        later = self._copies[line.device, line.stamp.inode]
        holder = line if line.copy else None
        if not holder and (at := bisect_right(later, index)) < len(later):
            if later[at] in self._foreign:
                return self._from_listing(snapshot, step)
            holder = self._lines[later[at]]  # type: ignore[assignment]
        copy = bytes(self._history.recorder.log.folder / holder.copy) if holder else b""
        for source in filter(None, (copy, self._by_inode.get(line.stamp.inode))):
            found = lstat_or_none(source)
            # A link that was saved may have been moved back since, and is then the file itself.
            is_whole = source == copy or not holder or self._now(source) == holder.stamp
            if found and found.st_size >= line.stamp.size and is_whole:
                return replace(step, source=source, is_shared=line.is_shared)
        return self._from_listing(snapshot, step)

    def _from_listing(self, snapshot: Snapshot, step: Step) -> Step:
        stored = self._stored(snapshot, step.path)
        return replace(step, blob=stored.id) if isinstance(stored, TreeEntry) else step

    def _is_as_left(self, path: bytes) -> bool:
        """A file that someone else has only touched, or put back, is still the agent's work."""
        now, after = self._now(path), self._after.get(path)
        if after is None or after.stamp == now:
            return True
        is_alike = now and after.stamp and now[:2] == after.stamp[:2]
        return bool(is_alike and after.digest and after.digest == digest_of(path, now))

    @cached_property
    def _by_inode(self) -> dict[int, bytes]:
        """Where the files are now that nobody else has changed since the agent did."""
        paths = {line.path for line in self._lines if isinstance(line, Before)}
        stamps = ((path, self._left.get(path, self._now(path))) for path in sorted(paths))
        return {left.inode: path for path, left in stamps if left and self._is_as_left(path)}

    def _current_stamp(self, path: bytes) -> Stamp | None:
        with contextlib.suppress(PermissionError):
            return stamp_at(path) if self._is_real_folder(os.path.dirname(path)) else None
        return self._left.get(path)

    def _is_real_folder(self, path: bytes) -> bool:
        """What lies behind a link that replaced a folder is some other file."""
        return path == b"/" or bool((now := self._now(path)) and stat.S_ISDIR(now.mode))

    def _would_change(self, step: Step) -> bool:
        now, wanted = step.now, step.wanted
        if not (now and wanted) or now[:2] != wanted[:2]:
            return now != wanted
        with contextlib.suppress(OSError), reachable(step.path):
            if stat.S_ISLNK(now.mode):
                return os.readlink(step.path) != step.source
            if step.blob:
                with open(step.path, "rb") as file:
                    return file.read() != self._store.read(step.blob)
            if step.source:
                filecmp.clear_cache()
                with accessible(step.source):
                    is_same = step.source == step.path or filecmp.cmp(step.source, step.path, False)
                return not is_same
        return now != wanted

    def _lacks_history(self, snapshot: Snapshot, line: Before, first: dict[bytes, Before]) -> bool:
        """Whether git's own removal of this path was part of destroying history."""
        folder, name = split_git_path(line.path) or (line.path, b"")
        head = first.get(folder + b"/HEAD")
        if not os.path.exists(folder + b"/HEAD"):
            # What a merge or a rebase made and removed would say that it is still under way.
            is_old = line.stamp and 0 < line.stamp.mtime_ns < snapshot.time * 1e9
            is_lasting = is_old or name.partition(b"/")[0] in LASTING_GIT_FILES
            return name.startswith(b"objects/") or bool(
                is_lasting and (not head or head.is_routine)
            )
        if name.startswith(b"refs/"):
            return self._lost_objects(folder) and not repository.has_ref(folder, name)
        return name.startswith(b"objects/") and self._lost_objects(folder)

    def _has_lost_objects(self, folder: bytes) -> bool:
        """Whether git has pruned something, and not only packed it."""
        ids, log = [], self._history.recorder.log
        for line in self._lines:
            if isinstance(line, Before) and line.is_routine and line.copy:
                name = line.path.removeprefix(folder + b"/objects/")
                if re.fullmatch(rb"[0-9a-f]{2}/[0-9a-f]{38}", name):
                    ids.append(bytes.fromhex(name.replace(b"/", b"").decode()))
                elif name.startswith(b"pack/") and name.endswith(b".idx"):
                    with contextlib.suppress(OSError, struct.error):
                        ids += packed_ids(log.folder / line.copy)
        return not repository.holds_objects(folder, ids)

    def _new_repository(self, step: Step) -> Iterator[tuple[Step, bool]]:
        """One that the agent cloned goes whole. The workspace's own stays, with its commits."""
        if step.path == self._top + b"/.git":
            return
        ended = max((x.time_ns for x in self._lines if isinstance(x, Settled)), default=0)
        paths = [os.path.join(at, name) for at, a, b in os.walk(step.path) for name in a + b]
        steps = [Step(path, self._now(path), None) for path in paths]
        # `git status` rewrites the index, which holds nobody's work.
        stamps = (one.now for one in steps if one.now and not one.path.endswith(b"/index"))
        if any(stamp.mtime_ns > ended for stamp in stamps):
            yield step, True
        else:
            yield from ((one, False) for one in (step, *steps))

    def _rescued(self, snapshot: Snapshot) -> Iterator[tuple[Step, bool]]:
        """A snapshot with no log keeps what a delete was about to destroy in a folder beside it."""
        rescued = bytes(self._store.rescued(snapshot.session, snapshot.number))
        for folder, folders, files in os.walk(rescued):
            for copy in (os.path.join(folder, name) for name in folders + files):
                path = self._top + copy[len(rescued) :]
                source = os.readlink(copy) if os.path.islink(copy) else copy
                step = Step(path, self._now(path), stamp_at(copy), source)
                if self._differs(step) and not (step.is_folder and step.now):
                    yield step, False

    def _add_listed(self, plan: Plan, options: RestoreOptions) -> None:
        history, then = self._history, bytes.fromhex(plan.snapshot.listing)
        only = [path[len(self._top) + 1 :] for path in options.only]
        history.scan(self._store, self._check_cancel)
        comparison = history.compare(self._store, then, only, self._check_cancel)
        wanted = {change.path: change.new for change in comparison.changes}
        for name, why, entry in comparison.obstacles:
            if why in ("too large", "size cap", "time cap") and not entry.is_folder:
                wanted[name] = entry
            else:
                plan.spared[os.path.join(self._top, name)] = why
        planned = {step.path for step in plan.steps + plan.ignored}
        for name, new in wanted.items():
            if (path := os.path.join(self._top, name)) not in planned:
                plan.steps.append(self._listed_step(path, new))
        for name, why in history.gaps():
            path = os.path.join(self._top, name)
            is_known = name in wanted or path in planned or self._stored(plan.snapshot, path)
            if options.covers(path) and not is_known:
                plan.spared[path] = why

    def _listed_step(self, path: bytes, entry: TreeEntry | None) -> Step:
        step = Step(path, self._now(path), Stamp(entry.mode) if entry else None)
        if entry is None or entry.is_folder:
            return step
        if stat.S_ISLNK(entry.mode):
            return replace(step, source=self._store.read(entry.id))
        return replace(step, blob=entry.id)

    def _stored(self, snapshot: Snapshot, path: bytes) -> TreeEntry | SkipReason | None:
        """Return what a snapshot holds of a path, or why it left that out."""
        if not self._coverage.is_inside(path):
            return None
        return look_up(self._listing, bytes.fromhex(snapshot.listing), path[len(self._top) + 1 :])

    def _is_ignored(self, step: Step, stored: TreeEntry | SkipReason | None) -> bool:
        """Whether it was ignored then or is now, unless the snapshot holds it."""
        if isinstance(stored, TreeEntry) or b"/.git/" in step.path + b"/":
            return False
        # What took the place of a folder must go for the folder to come back.
        if step.now and step.wanted and stat.S_ISDIR(step.wanted.mode) and not step.is_folder:
            return False
        return stored == "ignored" or self._coverage.is_ignored(step.path)

    def _is_cache(self, path: bytes) -> bool:
        """Build output is not among these: it may be the only copy of a paper."""
        return os.path.basename(path) in CACHES and self._coverage.is_disposable(path)

    def _feasible(self, plan: Plan) -> list[Step]:
        """Leave out the folders that someone's files keep, and what has no folder to go in."""
        steps = {step.path: step for step in plan.steps}
        for path in sorted(steps, reverse=True):
            step = steps[path]
            if step.now and stat.S_ISDIR(step.now.mode) and not (step.wanted and step.is_folder):
                names: list[bytes] = []
                with contextlib.suppress(OSError), accessible(path):
                    names = os.listdir(path)
                inside = (os.path.join(path, name) for name in names)
                if not all(p in steps or self._is_cache(p) for p in inside):
                    del steps[path]
                    if step.wanted:
                        plan.spared[path] = IN_THE_WAY
        for path in sorted(steps):
            parent = os.path.dirname(path)
            while parent not in steps and not self._now(parent) and parent != b"/":
                parent = os.path.dirname(parent)
            stamp = steps[parent].wanted if parent in steps else self._now(parent)
            if steps[path].wanted and stamp and not stat.S_ISDIR(stamp.mode):
                del steps[path]
                plan.spared[path] = IN_THE_WAY
        return [steps[path] for path in sorted(steps)]


def _in_order_of_time(history: History) -> list[object]:
    """Move what a comparison found to where the work that it was about began."""
    groups: list[list[object]] = [[]]
    begun = groups[0]
    for line in history.recorder.log.read():
        if isinstance(line, ScanBegun):
            groups += [begun := [], []]
        (begun if isinstance(line, Before) and line.is_found_late else groups[-1]).append(line)
    return [line for group in groups for line in group]


def worth_listing(steps: list[Step]) -> list[Step]:
    """Leave out the folders that only come or go with the files in them."""
    parents = {os.path.dirname(step.path) for step in steps}
    return [s for s in steps if not s.is_folder or s.path not in parents or (s.now and s.wanted)]
