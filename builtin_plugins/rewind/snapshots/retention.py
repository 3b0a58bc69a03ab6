"""Bounds the room that snapshots take."""

import contextlib
import filecmp
import os
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

import pygit2
from pygit2.enums import ObjectType

from clio_coder.builtin_plugins.common.fs import git_root
from clio_coder.builtin_plugins.rewind.records import (
    DAY_SECONDS,
    MB,
    PENDING_NOTES,
    CancelCheck,
    Snapshot,
    shown,
)
from clio_coder.builtin_plugins.rewind.snapshots.objects import ObjectWriter, packed_ids
from clio_coder.builtin_plugins.rewind.snapshots.store import (
    CACHE,
    LOGS,
    REFS,
    SnapshotStore,
    locked,
    opened,
)
from clio_coder.builtin_plugins.rewind.undo.log import LOG, Before, UndoLog
from clio_coder.schemas.rewind import SnapshotLimits

GRACE_DAYS = 7
WARNED = "warned"


def thin(store: SnapshotStore, session: str, keep: int) -> None:
    """Keep a session's newest snapshots, and its first, which is what `/diff` starts from."""
    later = store.numbers(session)[1:]
    _drop(store, [(session, number) for number in later[: -(keep - 1)]])


def _drop(store: SnapshotStore, snapshots: list[tuple[str, int]]) -> None:
    """Drop these, except the two that an interrupted restore needs in order to finish or undo."""
    for session, number in snapshots:
        begun = store.restoring
        if not (begun and begun.session == session and number in (begun.target, begun.undo)):
            store.drop(session, number)


def _all_snapshots(store: SnapshotStore) -> list[Snapshot]:
    found = [snapshot for session in store.sessions() for snapshot in store.snapshots(session)]
    return sorted(found, key=lambda snapshot: snapshot.time)


def room_taken(store: SnapshotStore) -> int:
    objects = sum(path.stat().st_size for path in store.objects.glob("*/*"))
    return objects + sum(snapshot.rescued_bytes for snapshot in _all_snapshots(store))


def warn_of_expiry(root: Path, limits: SnapshotLimits) -> list[str]:
    """Name the lost files whose only copies will soon go, and start their days of grace."""
    notices = []
    for log in root.glob(f"stores/*/{LOGS}/*/{LOG}"):
        with contextlib.suppress(OSError):
            if _age(log) < limits.days or (log.parent / WARNED).exists():
                continue
            if paths := _only_copies(log.parent):
                more = f" and {len(paths) - 3:,} more" if len(paths) > 3 else ""
                notices.append(
                    f"In {GRACE_DAYS} days the only copies of {', '.join(paths[:3])}{more} expire. "
                    f"In that project, see: clio-coder rewind list --session {log.parent.name}"
                )
                (log.parent / WARNED).touch()
    return notices


def _only_copies(folder: Path) -> list[str]:
    """Return the files that a session deleted or overwrote, of which only its log has a copy."""
    first: dict[bytes, Before] = {}
    for line in UndoLog(folder).read():
        if isinstance(line, Before):
            first.setdefault(line.path, line)
    changed = (x for x in first.values() if x.copy and not x.is_routine)
    return [shown(x.path) for x in changed if not _is_elsewhere(folder / x.copy, x.path)]


def _is_elsewhere(copy: Path, path: bytes) -> bool:
    """Whether the same bytes are back in their place, or in the project's repository."""
    file = Path(os.fsdecode(path))
    with contextlib.suppress(OSError):
        if filecmp.cmp(copy, file, shallow=False):
            return True
    top = git_root(file.parent)
    with contextlib.suppress(OSError, pygit2.GitError):
        if top and copy.exists():
            return pygit2.hashfile(str(copy)) in pygit2.Repository(top).odb
    return not copy.exists()


def _may_expire(folder: Path) -> bool:
    warned = folder / WARNED
    return _age(warned) > GRACE_DAYS if warned.exists() else not _only_copies(folder)


def _age(path: Path) -> float:
    return (time.time() - path.stat().st_mtime) / DAY_SECONDS


def prune(
    store: SnapshotStore,
    limits: SnapshotLimits,
    also_live: Iterable[bytes],
    check_cancel: CancelCheck,
) -> None:
    """Drop the snapshots of idle sessions, then the oldest while the store is over its cap."""
    snapshots = _all_snapshots(store)
    last_used = {snapshot.session: snapshot.time for snapshot in snapshots}
    expiry = time.time() - limits.days * DAY_SECONDS
    idle = {
        s for s, at in last_used.items() if at < expiry and _may_expire(store.folder / LOGS / s)
    }
    _drop(store, [(s.session, s.number) for s in snapshots if s.session in idle])
    _collect_garbage(store, also_live, check_cancel)
    older = [(s.session, s.number) for s in _all_snapshots(store)[:-1] if not _is_needed(store, s)]
    while older and room_taken(store) > limits.store_mb * MB:
        share = len(older) // 4 + 1
        _drop(store, older[:share])
        del older[:share]
        _collect_garbage(store, also_live, check_cancel)


def _is_needed(store: SnapshotStore, snapshot: Snapshot) -> bool:
    """Without a session's first snapshot, the files that its undo log saved can't be restored."""
    is_first = snapshot.number == store.numbers(snapshot.session)[0]
    guards_log = is_first and not _may_expire(store.folder / LOGS / snapshot.session)
    return guards_log or snapshot.rescued > 0


def _live_objects(
    store: SnapshotStore, also_live: Iterable[bytes], check_cancel: CancelCheck
) -> set[bytes]:
    snapshots = _all_snapshots(store)
    live = {store.git.references[s.ref].peel(pygit2.Commit).id.raw for s in snapshots}
    waiting = [*also_live, *(bytes.fromhex(snapshot.listing) for snapshot in snapshots)]
    listings = set()
    while waiting:
        check_cancel()
        if (id_ := waiting.pop()) not in listings:
            listings.add(id_)
            listing = store.listing(id_)
            live.update([listing.tree], (entry.id for entry in listing.entries.values()))
            waiting += [entry.id for entry in listing.entries.values() if entry.is_folder]
    return live | listings


def _collect_garbage(
    store: SnapshotStore, also_live: Iterable[bytes], check_cancel: CancelCheck
) -> None:
    """Remove the objects that no snapshot needs, nor any of the listings in `also_live`."""
    live = _live_objects(store, also_live, check_cancel)
    store.begin_generation()
    for path in store.objects.glob("[0-9a-f][0-9a-f]/*"):
        if bytes.fromhex(path.parent.name + path.name) not in live:
            path.unlink()
    for index in sorted(store.objects.glob("pack/*.idx")):
        ids = packed_ids(index)
        if not live.issuperset(ids):
            writer = ObjectWriter(store.objects, reserve=0)
            for id_ in live.intersection(ids):
                check_cancel()
                kind, data = store.git.odb.read(pygit2.Oid(id_))
                writer.add(ObjectType(kind), data, again=True)
            # Loose objects would be skipped as already stored, and then lost with the old pack.
            writer.flush(packed=True)
            index.unlink()
            index.with_suffix(".pack").unlink()
    # `rescued` holds files set aside before a delete. A kill can leave some with no snapshot.
    for rescued in list(store.folder.glob("rescued/*/*")):
        if int(rescued.name) not in store.numbers(rescued.parent.name):
            shutil.rmtree(rescued, ignore_errors=True)


def erase_session(root: Path, session: str, check_cancel: CancelCheck) -> None:
    """Remove a session's snapshots, and every file that only they hold."""
    for folder in root.glob("stores/*"):
        if (folder / REFS / session).exists():
            with opened(folder, check_cancel) as store:
                if store.restoring and store.restoring.session == session:
                    store.restoring = None
                _drop(store, [(session, number) for number in store.numbers(session)])
                # The cache keeps the files of the last walk, which may be this session's.
                (folder / CACHE).unlink(missing_ok=True)
                _collect_garbage(store, (), check_cancel)


def remove_idle(root: Path, limits: SnapshotLimits) -> None:
    """Remove the stores that nobody has opened for as long as snapshots are kept."""

    def give_up() -> None:
        raise BlockingIOError

    def is_idle(path: Path) -> bool:
        return path.stat().st_mtime < time.time() - limits.days * DAY_SECONDS

    for note in root.glob(f"{PENDING_NOTES}/*"):
        with contextlib.suppress(OSError):
            if is_idle(note):
                note.unlink()
    for lock in list(root.glob("stores/*/lock")):
        with contextlib.suppress(OSError):
            if is_idle(lock) and all(map(_may_expire, lock.parent.glob(f"{LOGS}/*"))):
                with locked(lock.parent, give_up):
                    # In one step, so that a kill can't leave half a store in use.
                    shutil.rmtree(root / "removing", ignore_errors=True)
                    lock.parent.rename(root / "removing")
    shutil.rmtree(root / "removing", ignore_errors=True)
