"""Bounds the room that snapshots take."""

import contextlib
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

import pygit2
from pygit2.enums import ObjectType

from clio_coder.builtin_plugins.rewind.objects import ObjectWriter, packed_ids
from clio_coder.builtin_plugins.rewind.places import DAY_SECONDS, MB, UNTOLD
from clio_coder.builtin_plugins.rewind.records import Snapshot
from clio_coder.builtin_plugins.rewind.store import CACHE, REFS, Pulse, Store, locked, opened
from clio_coder.schemas.rewind import SnapshotLimits


def thin(store: Store, session: str, keep: int) -> None:
    """Keep a session's newest snapshots, and its first, which is what `/diff` starts from."""
    numbers = store.numbers(session)
    _drop(store, [(session, number) for number in numbers[1 : 1 - keep]])


def _drop(store: Store, snapshots: list[tuple[str, int]]) -> None:
    """Drop all of these but the two ends of a restore that was cut short."""
    for session, number in snapshots:
        cut = store.restoring
        if not (cut and cut.session == session and number in (cut.target, cut.undo)):
            store.drop(session, number)


def _all_snapshots(store: Store) -> list[Snapshot]:
    found = [snapshot for session in store.sessions() for snapshot in store.snapshots(session)]
    return sorted(found, key=lambda snapshot: snapshot.time)


def room_taken(store: Store) -> int:
    objects = sum(path.stat().st_size for path in store.objects.glob("*/*"))
    return objects + sum(snapshot.rescued_bytes for snapshot in _all_snapshots(store))


def tidy(store: Store, limits: SnapshotLimits, also_live: Iterable[bytes], pulse: Pulse) -> None:
    """Drop the snapshots of idle sessions, then the oldest while the store is over its cap."""
    snapshots = _all_snapshots(store)
    last_used = {snapshot.session: snapshot.time for snapshot in snapshots}
    expiry = time.time() - limits.days * DAY_SECONDS
    _drop(store, [(s.session, s.number) for s in snapshots if last_used[s.session] < expiry])
    _sweep(store, also_live, pulse)
    older = [(snapshot.session, snapshot.number) for snapshot in _all_snapshots(store)[:-1]]
    while older and room_taken(store) > limits.store_mb * MB:
        share = len(older) // 4 + 1
        _drop(store, older[:share])
        del older[:share]
        _sweep(store, also_live, pulse)


def _live_objects(store: Store, also_live: Iterable[bytes], pulse: Pulse) -> set[bytes]:
    snapshots = _all_snapshots(store)
    live = {store.git.references[s.ref].peel(pygit2.Commit).id.raw for s in snapshots}
    waiting = [*also_live, *(bytes.fromhex(snapshot.listing) for snapshot in snapshots)]
    listings = set()
    while waiting:
        pulse()
        if (id_ := waiting.pop()) not in listings:
            listings.add(id_)
            listing = store.listing(id_)
            live.update([listing.tree], (entry.id for entry in listing.entries.values()))
            waiting += [entry.id for entry in listing.entries.values() if entry.is_folder]
    return live | listings


def _sweep(store: Store, also_live: Iterable[bytes], pulse: Pulse) -> None:
    """Remove the objects that no snapshot needs, nor any of the listings in `also_live`."""
    live = _live_objects(store, also_live, pulse)
    store.begin_generation()
    for path in store.objects.glob("[0-9a-f][0-9a-f]/*"):
        if bytes.fromhex(path.parent.name + path.name) not in live:
            path.unlink()
    for index in sorted(store.objects.glob("pack/*.idx")):
        ids = packed_ids(index)
        if not live.issuperset(ids):
            writer = ObjectWriter(store.objects, reserve=0)
            for id_ in live.intersection(ids):
                pulse()
                kind, data = store.git.odb.read(pygit2.Oid(id_))
                writer.add(ObjectType(kind), data, again=True)
            # Only a pack is sure to be written when the store already has the objects.
            writer.flush(packed=True)
            index.unlink()
            index.with_suffix(".pack").unlink()
    # Rescues of steps that were killed before their snapshot was committed.
    for shelter in list(store.folder.glob("rescued/*/*")):
        if int(shelter.name) not in store.numbers(shelter.parent.name):
            shutil.rmtree(shelter, ignore_errors=True)


def erase_session(root: Path, session: str, pulse: Pulse) -> None:
    """Remove a session's snapshots, and every file that only they hold."""
    for folder in root.glob("stores/*"):
        if (folder / REFS / session).exists():
            with opened(folder, pulse) as store:
                if store.restoring and store.restoring.session == session:
                    store.restoring = None
                _drop(store, [(session, number) for number in store.numbers(session)])
                # The cache keeps the files of the last walk, which may be this session's.
                (folder / CACHE).unlink(missing_ok=True)
                _sweep(store, (), pulse)


def remove_idle(root: Path, limits: SnapshotLimits) -> None:
    """Remove the stores that nobody has opened for as long as snapshots are kept."""

    def give_up() -> None:
        raise BlockingIOError

    def is_idle(path: Path) -> bool:
        return path.stat().st_mtime < time.time() - limits.days * DAY_SECONDS

    for note in root.glob(f"{UNTOLD}/*"):
        with contextlib.suppress(OSError):
            if is_idle(note):
                note.unlink()
    for lock in list(root.glob("stores/*/lock")):
        with contextlib.suppress(OSError):
            if is_idle(lock):
                with locked(lock.parent, give_up):
                    # In one step, so that a kill can't leave half a store in use.
                    shutil.rmtree(root / "removing", ignore_errors=True)
                    lock.parent.rename(root / "removing")
    shutil.rmtree(root / "removing", ignore_errors=True)
