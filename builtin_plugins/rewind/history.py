"""One session's snapshots of one workspace. All of this blocks, so it runs in threads."""

import contextlib
import os
import stat
import time
from collections import deque
from collections.abc import Iterator, Sequence, Set
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.fs import is_under, resolved
from clio_coder.builtin_plugins.common.git import TrackedPaths
from clio_coder.builtin_plugins.common.secrets import fixed_secrets
from clio_coder.builtin_plugins.common.workspace import PROJECT_FOLDER
from clio_coder.builtin_plugins.rewind.records import (
    DAY_SECONDS,
    GAP_REASONS,
    MB,
    CancelCheck,
    Gap,
    Occasion,
    SkipReason,
    Snapshot,
    Stamp,
    look_up,
    shown,
    snapshot_root,
    stamp_at,
    with_parents,
)
from clio_coder.builtin_plugins.rewind.snapshots import retention
from clio_coder.builtin_plugins.rewind.snapshots.repository import read_pins
from clio_coder.builtin_plugins.rewind.snapshots.scan import (
    Scan,
    SeenFolder,
    cached_folders,
    read_cache,
    save_cache,
)
from clio_coder.builtin_plugins.rewind.snapshots.store import (
    CACHE,
    LOGS,
    Comparison,
    SnapshotStore,
    opened,
    paths_of,
    store_folder,
)
from clio_coder.builtin_plugins.rewind.undo.copies import ORIGINAL
from clio_coder.builtin_plugins.rewind.undo.coverage import Coverage
from clio_coder.builtin_plugins.rewind.undo.log import Before, ScanBegun
from clio_coder.builtin_plugins.rewind.undo.recorder import Recorder
from clio_coder.schemas.rewind import FileOperation, NotSaved, SnapshotLimits
from clio_coder.schemas.settings import Settings

GAPS_NAMED = 20
MAX_IGNORED_FOLLOWED = 5000
FILES_WORTH_CACHING = 200
KEPT_OF_A_WORKTREE = 5
QUICK_SECONDS, HURRIED_SECONDS = 1.5, 0.05
"""The time for a walk where each change is intercepted anyway, and after two that ran late."""
RUNTIME_FOLDERS = ("worktrees", "research", "arena")


class History:
    """Takes a session's snapshots, and finds by comparison the changes that nothing intercepted."""

    def __init__(
        self, settings: Settings, workspace: Path, session: str, project: Path | None = None
    ) -> None:
        """A throw-away worktree names its `project`, whose store has nearly all its files."""
        self.workspace, self.session = resolved(workspace), session
        self.settings, self.limits = settings, settings.of(SnapshotLimits)
        self.root = snapshot_root(settings)
        self.folder = store_folder(self.root, resolved(project or workspace))
        self._is_throwaway = project is not None
        self._excluded = _excluded_paths(settings, self.workspace)
        self._known: dict[bytes, SeenFolder] = {}
        self._checkouts: dict[Path, TrackedPaths] = {}
        self._generation: str | None = None
        self._unsaved_reads = self._bytes_since_pruning = 0
        self._late_scans = 0
        self._stamps_at_scan: dict[bytes, Stamp | None] = {}
        self._ignored_at_scan: dict[bytes, Stamp] = {}
        self.scan_seconds = 0.0

    @cached_property
    def recorder(self) -> Recorder:
        ours = [resolved(path) for path in msgspec.structs.astuple(self.settings.directories)]
        coverage = Coverage(self.workspace, ours)
        return Recorder(self.folder / LOGS / self.session, coverage, self.limits)

    def name_of(self, path: bytes) -> str:
        return shown(path.removeprefix(bytes(self.workspace) + b"/"))

    def open(self, check_cancel: CancelCheck) -> contextlib.AbstractContextManager[SnapshotStore]:
        """Take the store. This also keeps two threads from using this object at once."""
        return opened(self.folder, check_cancel)

    def scan(
        self,
        store: SnapshotStore,
        check_cancel: CancelCheck,
        forced: Set[bytes] = frozenset(),
        *,
        is_quick: bool = False,
        is_urgent: bool = False,
    ) -> bytes:
        """Store the workspace as it is now, and return the id of its listing."""
        if self._generation != store.header.generation:
            self._known = {} if self._is_throwaway else cached_folders(self.folder / CACHE)
            self._generation = store.header.generation
        limits = replace(self.limits, reserve_mb=0) if is_urgent else self.limits
        began = time.monotonic()
        if is_quick:
            seconds = HURRIED_SECONDS if self._late_scans > 1 else QUICK_SECONDS
            limits = replace(limits, seconds=min(limits.seconds, seconds))
        scan = Scan(
            store, limits, check_cancel, self._known, self._checkouts, self._excluded, forced
        )
        self._known = scan.run(self.workspace)
        self.scan_seconds = time.monotonic() - began
        self._late_scans = self._late_scans + 1 if is_quick and scan.reader.is_late else 0
        self._unsaved_reads += scan.reader.files_read
        self._bytes_since_pruning += scan.writer.written
        return self._top_folder.listing

    @property
    def _top_folder(self) -> SeenFolder:
        return self._known[bytes(self.workspace)]

    def lock_turn(self, check_cancel: CancelCheck) -> BinaryIO | None:
        """Hold off restores until the result is closed. A worktree is no part of its project."""
        if self._is_throwaway:
            return None
        with self.open(check_cancel) as store:
            return store.lock_turn()

    def take(self, occasion: Occasion, is_quick: bool, check_cancel: CancelCheck) -> Snapshot:
        with self.open(check_cancel) as store:
            self.scan(store, check_cancel, is_quick=is_quick and not self.recorder.scan_begun)
            self._log_differences(store, check_cancel)
            snapshot = self.commit(store, occasion)
            keep = KEPT_OF_A_WORKTREE if self._is_throwaway else self.limits.keep
            retention.thin(store, self.session, keep)
            return snapshot

    def commit(self, store: SnapshotStore, occasion: Occasion) -> Snapshot:
        """Make a snapshot of the latest scan."""
        number, gaps = max(store.numbers(self.session), default=0) + 1, self.gaps()
        snapshot = Snapshot(
            session=self.session,
            number=number,
            time=time.time(),
            workspace=shown(bytes(self.workspace)),
            occasion=occasion,
            listing=self._top_folder.listing.hex(),
            files=sum(seen.count for seen in self._known.values()),
            pins=read_pins(self.workspace),
            gaps=tuple(Gap(shown(path), why) for path, why in gaps[:GAPS_NAMED]),
            gap_count=len(gaps),
        )
        self.recorder.mark(number)
        store.commit(snapshot, self._top_folder.tree)
        return snapshot

    def begin_scan(
        self, at_risk: Sequence[Path], may_link: bool, is_fresh: bool, check_cancel: CancelCheck
    ) -> list[NotSaved]:
        """Get ready for work that nothing intercepts. Return what it would destroy for good."""
        recorder = self.recorder
        with self.open(check_cancel) as store:
            if not recorder.scan_begun:
                if not is_fresh:
                    self.scan(store, check_cancel)
                recorder.record_results()
                self._stamps_at_scan = {path: stamp_at(path) for path in recorder.left}
                self._ignored_at_scan = self._ignored_files()
                recorder.log.append(ScanBegun(self._top_folder.listing))
                recorder.scan_begun = self._top_folder.listing
            operation: FileOperation = "remove" if may_link else "write"
            unsaved = list(self._unsaved(at_risk))
            return [error for path in unsaved for error in recorder.before_tree(path, operation)]

    def end_scan(self, store: SnapshotStore, check_cancel: CancelCheck) -> None:
        if self.recorder.scan_begun:
            self.workspace.mkdir(parents=True, exist_ok=True)
            self.scan(store, check_cancel, is_urgent=True)
            self._log_differences(store, check_cancel)

    def record_results(self, ends_scan: bool, check_cancel: CancelCheck) -> None:
        with self.open(check_cancel) if ends_scan else contextlib.nullcontext() as store:
            if store:
                self.end_scan(store, check_cancel)
        with contextlib.suppress(OSError):  # A path with no `After` counts as the agent's.
            self.recorder.record_results()

    def compare(
        self, store: SnapshotStore, then: bytes, only: Sequence[bytes], check_cancel: CancelCheck
    ) -> Comparison:
        """Compare the latest scan with a listing, taking in what only a newer rule ignores."""
        comparison = Comparison(store, self._top_folder.listing, then, only)
        hidden = {
            os.path.join(bytes(self.workspace), path)
            for obstacle in comparison.obstacles
            if obstacle.why == "ignored"
            for path in paths_of(store, obstacle.path, obstacle.wanted)
        }
        if not hidden:
            return comparison
        return Comparison(store, self.scan(store, check_cancel, hidden), then, only)

    def _log_differences(self, store: SnapshotStore, check_cancel: CancelCheck) -> None:
        """Log as the agent's work whatever differs from the listing that a scan began with."""
        if not (begun := self.recorder.scan_begun):
            return
        if not store.numbers(self.session):  # Retention took them, and the listing too.
            self.recorder.scan_begun = None
            return
        comparison = self.compare(store, begun, (), check_cancel)
        entries = {name: entry for name, _, entry in (*comparison.changes, *comparison.obstacles)}
        for name, why in self.gaps():
            if why == "too large" and look_up(store.listing, begun, name) is None:
                entries[name] = None
        lines, device = [], self.workspace.stat().st_dev
        for name, entry in entries.items():
            path, copy, data = os.path.join(bytes(self.workspace), name), "", b""
            stamp = Stamp(entry.mode) if entry else None
            if entry and not entry.is_folder:
                data = store.read(entry.id)
                stamp = self._stamps_at_scan.get(path) or Stamp(entry.mode, len(data))
            if entry and stat.S_ISREG(entry.mode):
                copy, data = ORIGINAL + entry.id.hex(), b""
                (self.recorder.log.folder / copy).write_bytes(store.read(entry.id))
            if not self.recorder.coverage.is_disposable(path):
                lines.append(Before(path, stamp, device, copy, data, is_found_late=True))
        moved = self._follow_vanished(lines, device)
        self.recorder.found_late(lines, moved)

    def _follow_vanished(self, lines: list[Before], device: int) -> dict[tuple[int, int], bytes]:
        """Add lines for the ignored files that have gone. Return where the moved ones are now."""
        vanished = {
            path: stamp
            for path, stamp in self._ignored_at_scan.items()
            if not (os.path.lexists(path) or self.recorder.has_saved(path))
        }
        self._ignored_at_scan, moved = {}, {}
        if vanished:
            # Nothing has a copy of these, but those that were only moved can be moved back.
            places = {stamp: path for path, stamp in self._ignored_files().items()}
            found = {line.path for line in lines}
            places |= {now: path for path in found if (now := stamp_at(path))}
            for path, stamp in vanished.items():
                if place := places.get(stamp):
                    moved[device, stamp.inode] = place
                    if place not in found:
                        lines.append(Before(place, is_found_late=True))
                known = stamp if place else stamp._replace(inode=-1)
                lines.append(Before(path, known, device, is_found_late=True))
        return moved

    def _ignored_files(self) -> dict[bytes, Stamp]:
        """Return the first of the files that the latest scan left out, the shallowest first."""
        top, found = bytes(self.workspace), {}
        waiting = deque(os.path.join(top, path) for path, why in self._left_out() if why != "git")
        for _ in range(MAX_IGNORED_FOLLOWED):
            if not waiting:
                break
            with contextlib.suppress(OSError):
                stamp = stamp_at(path := waiting.popleft())
                if not stamp or self.recorder.coverage.is_disposable(path):
                    continue
                if stat.S_ISDIR(stamp.mode) and path not in self._excluded:
                    waiting += (os.path.join(path, name) for name in os.listdir(path))
                elif stat.S_ISREG(stamp.mode):
                    found[path] = stamp
        return found

    def gaps(self) -> list[tuple[bytes, SkipReason]]:
        """Return what the latest scan should have stored, but could not."""
        return sorted((path, why) for path, why in self._left_out() if why in GAP_REASONS)

    def _left_out(self) -> Iterator[tuple[bytes, SkipReason]]:
        start = len(bytes(self.workspace).rstrip(b"/")) + 1
        for folder, seen in self._known.items():
            for name, why in seen.left_out.items():
                yield os.path.join(folder, name)[start:], why

    def _unsaved(self, at_risk: Sequence[Path]) -> Iterator[bytes]:
        """Yield the parts of these paths that the latest scan left out."""
        top = bytes(self.workspace)
        # Deleting a link leaves its target alone.
        places = {resolved(path.parent) / path.name for path in at_risk if path.name != ".."}
        places |= {resolved(path) for path in at_risk if not path.is_symlink()}
        if any(is_under(self.workspace, [place]) for place in places):
            yield from (os.path.join(top, path) for path, _ in self._left_out() if path != b".git")
            return
        inside = {
            bytes(place.relative_to(self.workspace))
            for place in places
            if is_under(place, [self.workspace])
        }
        left_out = {path for path, _ in self._left_out()} if inside else set()
        for some, others in ((left_out, inside), (inside, left_out)):
            covered = (path for path in some if not others.isdisjoint(with_parents(path)))
            yield from (os.path.join(top, path) for path in covered)
        yield from filter(self.recorder.coverage.is_temporary, map(bytes, places))

    def warm(self, is_quick: bool, check_cancel: CancelCheck) -> None:
        """Do the slow part of the first snapshot ahead of time."""
        retention.remove_idle(self.root, self.limits)
        self.do_housekeeping(check_cancel)
        with self.open(check_cancel) as store:
            self.scan(store, check_cancel, is_quick=is_quick)
        self.do_housekeeping(check_cancel)

    @property
    def _has_grown(self) -> bool:
        return self._bytes_since_pruning > self.limits.store_mb * MB / 8

    @property
    def needs_housekeeping(self) -> bool:
        return self._has_grown or self._unsaved_reads >= FILES_WORTH_CACHING

    def do_housekeeping(self, check_cancel: CancelCheck) -> None:
        """Save the cache and enforce retention, if either is due."""
        with self.open(check_cancel) as store:
            is_due = time.time() - store.header.tidied > DAY_SECONDS
            if self._has_grown:
                self._bytes_since_pruning = 0
                is_due = is_due or retention.room_taken(store) > self.limits.store_mb * MB
            is_current = self._generation == store.header.generation
            if is_current and (is_due or self._unsaved_reads >= FILES_WORTH_CACHING):
                self._save_cache()
            if is_due:
                cache = read_cache(self.folder / CACHE)
                live = filter(None, (cache.listing if cache else None, self.recorder.scan_begun))
                retention.prune(store, self.limits, list(live), check_cancel)

    def discard(self, check_cancel: CancelCheck) -> None:
        with self.open(check_cancel) as store:
            for number in store.numbers(self.session):
                store.drop(self.session, number)

    def _save_cache(self) -> None:
        if self._known and not self._is_throwaway:
            save_cache(self.folder / CACHE, self._top_folder.listing, self._known)
        self._unsaved_reads = 0


def _excluded_paths(settings: Settings, workspace: Path) -> dict[bytes, SkipReason]:
    """Return the places that no snapshot may hold, whatever the ignore rules say."""
    ours = [
        *msgspec.structs.astuple(settings.directories),
        snapshot_root(settings),
        *(workspace / PROJECT_FOLDER / name for name in RUNTIME_FOLDERS),
    ]
    kinds: list[tuple[list[Path], SkipReason]] = [
        (ours, "ours"),
        (fixed_secrets(settings.directories), "secret"),
    ]
    return {
        bytes(form): why
        for paths, why in kinds
        for path in paths
        for form in (path, resolved(path))
        if is_under(form, [workspace])
    }
