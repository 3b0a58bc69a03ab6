"""Works out what going back to a snapshot would change, and changes it."""

import errno
import os
import shlex
import stat
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import pygit2

from clio_coder.builtin_plugins.rewind import rescue, turns, writing
from clio_coder.builtin_plugins.rewind.checkout import moved_pins
from clio_coder.builtin_plugins.rewind.compare import Change, Comparison, paths_of, worth_listing
from clio_coder.builtin_plugins.rewind.history import History
from clio_coder.builtin_plugins.rewind.records import (
    Entry,
    Listing,
    Occasion,
    Restoring,
    Snapshot,
    shown,
)
from clio_coder.builtin_plugins.rewind.store import Pulse, Store
from clio_coder.schemas.errors import UserError

DIFF_CHARACTERS = 200_000
LARGEST_DIFFED = 1 << 20


class Wish(NamedTuple):
    number: int
    only: tuple[bytes, ...] = ()
    """Paths below the workspace, or none for all of it."""
    ignored: bool = False
    """Whether to bring back the rescued files too."""

    @property
    def options(self) -> tuple[str, ...]:
        paths = ("--", *map(shown, self.only)) if self.only else ()
        return ("--ignored", *paths) if self.ignored else paths


class Plan(NamedTuple):
    snapshot: Snapshot
    changes: list[Change]
    rescued: list[bytes]
    """The rescued files that the workspace lacks, or has otherwise."""
    spared: dict[bytes, str]
    """What stays as it is now because no copy of it could be kept, and why."""
    moved: list[str]


class Restored(NamedTuple):
    plan: Plan
    undo: Snapshot | None
    """None if there was nothing to change."""
    on_offer: list[bytes]
    """The rescued files that were not asked for."""


class Overview(NamedTuple):
    snapshots: list[tuple[Snapshot, int]]
    """Newest first, each with how many files differ now."""
    cut_short: Restoring | None


def overview(history: History, pulse: Pulse) -> Overview:
    with history.open(pulse) as store:
        snapshots = store.snapshots(history.session)[::-1]
        now = _scan(history, store, pulse) if snapshots else b""
        counts = {}
        for listing in {snapshot.listing for snapshot in snapshots}:
            comparison = _compare(history, store, now, bytes.fromhex(listing), (), pulse)
            counts[listing] = len(worth_listing(comparison.changes))
        return Overview([(s, counts[s.listing]) for s in snapshots], store.restoring)


def make_plan(history: History, wish: Wish, pulse: Pulse) -> Plan:
    with history.open(pulse) as store:
        return _plan(history, store, wish, pulse)


def preview(history: History, wish: Wish, pulse: Pulse) -> tuple[Plan, str]:
    """Return the plan of a restore, and its diff."""
    with history.open(pulse) as store:
        plan = _plan(history, store, wish, pulse)
        return plan, _diff(store, plan.changes)


def since_first(history: History, pulse: Pulse) -> tuple[list[Change], str] | None:
    """Return what changed since the session's first snapshot and the diff, if it has one."""
    with history.open(pulse) as store:
        if not (numbers := store.numbers(history.session)):
            return None
        first = bytes.fromhex(store.snapshot(history.session, numbers[0]).listing)
        back = _compare(history, store, _scan(history, store, pulse), first, (), pulse)
        changes = [Change(path, new, old) for path, old, new in back.changes]
        return changes, _diff(store, changes)


def restore(history: History, wish: Wish, pulse: Pulse) -> Restored:
    with history.open(pulse) as store:
        turns.require_none(store.folder)
        plan = _plan(history, store, wish, pulse)
        on_offer = [] if wish.ignored else plan.rescued
        if on_offer:
            plan = plan._replace(rescued=[])
        if not (plan.changes or plan.rescued):
            _settle(store, history.session, wish)
            return Restored(plan, None, on_offer)
        # Whatever is about to go is in the scan behind the plan, or is rescued here.
        occasion = Occasion(f"before rewinding to #{wish.number}")
        undo, lost, _ = history.commit(store, occasion, plan.rescued, may_link=True, pulse=pulse)
        record = Restoring(history.session, wish.number, undo.number, wish.options)
        store.restoring = record
        try:
            writing.apply(store, history.workspace, plan.changes, pulse)
            spared = plan.spared | lost | _bring_back(history, store, plan, lost, pulse)
        except OSError as error:
            cause = f"Could not restore {error.filename}: {error.strerror}."
            raise UserError(f"{cause} {advice(record)}") from error
        store.restoring = None
        rescued = [path for path in plan.rescued if path not in spared]
        return Restored(plan._replace(rescued=rescued, spared=spared), undo, on_offer)


def advice(record: Restoring) -> str:
    command = ("clio-coder", "rewind", "restore", "--session", record.session)
    finish = shlex.join((*command, str(record.target), *record.options))
    ignored = ("--ignored",) if "--ignored" in record.options else ()
    undo = shlex.join((*command, str(record.undo), *ignored))
    return (
        f"The rewind to #{record.target} was cut short, and nothing is lost.\n"
        f"To finish it: {finish}\nTo undo it: {undo}"
    )


def _settle(store: Store, session: str, wish: Wish) -> None:
    """Forget a restore that was cut short, if the workspace is at one of its two ends."""
    record = store.restoring
    if record and record.session == session and wish.number in (record.target, record.undo):
        store.restoring = None


def _bring_back(
    history: History, store: Store, plan: Plan, lost: dict[bytes, str], pulse: Pulse
) -> dict[bytes, str]:
    """Return the rescued files that something else stands in the way of."""
    shelter, blocked = store.rescued(history.session, plan.snapshot.number), {}
    for path in plan.rescued:
        pulse()
        try:
            if path not in lost:
                rescue.bring_back(shelter, history.workspace, path)
        except OSError as error:
            if error.errno not in (errno.ENOTDIR, errno.EISDIR, errno.ELOOP):
                raise
            blocked[path] = "a link, file or folder is in its way"
    return blocked


def _scan(history: History, store: Store, pulse: Pulse) -> bytes:
    history.workspace.mkdir(parents=True, exist_ok=True)
    return history.scan(store, pulse)


def _compare(
    history: History, store: Store, now: bytes, then: bytes, only: Sequence[bytes], pulse: Pulse
) -> Comparison:
    """Compare, taking in the files that the snapshot holds but a newer rule ignores."""
    comparison = Comparison(store, now, then, only)
    hidden = {
        os.path.join(bytes(history.workspace), path)
        for obstacle in comparison.obstacles
        if obstacle.why == "ignored"
        for path in paths_of(store, obstacle.path, obstacle.wanted)
    }
    if not hidden:
        return comparison
    return Comparison(store, history.scan(store, pulse, hidden), then, only)


def _plan(history: History, store: Store, wish: Wish, pulse: Pulse) -> Plan:
    snapshot = store.snapshot(history.session, wish.number)
    then, shelter = bytes.fromhex(snapshot.listing), store.rescued(history.session, wish.number)
    listing_of = lru_cache(64)(store.listing)
    for path in wish.only:
        places = (history.workspace / os.fsdecode(path), shelter / os.fsdecode(path))
        if not (any(map(os.path.lexists, places)) or _knows(listing_of, then, path)):
            raise UserError(
                f"{shown(path)} is neither in snapshot #{wish.number} nor in the workspace. "
                "Nothing was changed."
            )
    comparison = _compare(history, store, _scan(history, store, pulse), then, wish.only, pulse)
    wanted = tuple(path + b"/" for path in wish.only) or b""
    rescued = [
        path
        for path in rescue.sheltered(shelter)
        if (path + b"/").startswith(wanted) and not rescue.is_back(shelter, history.workspace, path)
    ]
    spared = {obstacle.path: str(obstacle.why) for obstacle in comparison.obstacles}
    for path, why in history.gaps():
        if (path + b"/").startswith(wanted) and not _knows(listing_of, then, path):
            spared[path] = why
    moved = moved_pins(history.workspace, snapshot.pins)
    return Plan(snapshot, comparison.changes, rescued, spared, moved)


def _knows(listing_of: Callable[[bytes], Listing], top: bytes, path: bytes) -> bool:
    """Whether a snapshot holds a path, or left it out."""
    entry: Entry | None = Entry(stat.S_IFDIR, top)
    for name in path.split(b"/"):
        if not (entry and entry.is_folder):
            return False
        listing = listing_of(entry.id)
        if name in listing.left_out:
            return True
        entry = listing.entries.get(name)
    return entry is not None


def _diff(store: Store, changes: Sequence[Change]) -> str:
    text = ""
    for change in changes:
        if len(text) > DIFF_CHARACTERS:
            return text[:DIFF_CHARACTERS].rpartition("\n")[0] + "\n[The diff is cut here.]\n"
        if not change.is_folder:
            text += _patch(store, change)
    return text


def _patch(store: Store, change: Change) -> str:
    if change.old and change.new and change.old.id == change.new.id:
        return ""
    name = shown(change.path)
    old, new = (store.read(entry.id) if entry else None for entry in (change.old, change.new))
    if max(len(old or b""), len(new or b"")) > LARGEST_DIFFED:
        return f"{name} is too large to show.\n"
    patch = pygit2.Patch.create_from(old, new, old_as_path=name, new_as_path=name)
    return patch.data.decode(errors="backslashreplace")
