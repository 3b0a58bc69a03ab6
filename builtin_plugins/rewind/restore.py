"""Listing, previewing and restoring snapshots. All of this blocks, so it runs in threads."""

import contextlib
import os
import shlex
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pygit2
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.ignore import READ_FLAGS
from clio_coder.builtin_plugins.common.notebooks import for_diff
from clio_coder.builtin_plugins.common.paths import open_to_read
from clio_coder.builtin_plugins.rewind import turns
from clio_coder.builtin_plugins.rewind.coverage import is_secret
from clio_coder.builtin_plugins.rewind.history import History
from clio_coder.builtin_plugins.rewind.places import MB
from clio_coder.builtin_plugins.rewind.plan import Plan, Planner, Step, Wish, worth_listing
from clio_coder.builtin_plugins.rewind.records import Listing, Occasion, Restoring, Snapshot
from clio_coder.builtin_plugins.rewind.store import Pulse, Store
from clio_coder.builtin_plugins.rewind.writing import Writer
from clio_coder.schemas.errors import UserError

DIFF_CHARACTERS = 200_000
LARGEST_DIFFED = 1 << 20


class PlanChanged(UserError):
    """The files are no longer as the preview showed them."""


class Preview(NamedTuple):
    plan: Plan
    diff: str
    unkept: list[Step]
    """What would be deleted with no copy kept, since the disk is nearly full."""


class Restored(NamedTuple):
    plan: Plan
    undo: Snapshot | None
    """None if there was nothing to change, or nothing but `unkept`."""
    unkept: list[Step]


class Overview(NamedTuple):
    snapshots: list[tuple[Snapshot, int]]
    """Newest first, each with how many files a restore would change."""
    cut_short: Restoring | None


def overview(history: History, pulse: Pulse) -> Overview:
    with history.open(pulse) as store:
        snapshots = store.snapshots(history.session)[::-1]
        planner = Planner(history, store, pulse)
        counts = [len(worth_listing(planner.plan(Wish(s.number)).steps)) for s in snapshots]
        snapshots = [replace(one, rescued=planner.count_saved(one)) for one in snapshots]
        return Overview(list(zip(snapshots, counts, strict=True)), store.restoring)


def preview(history: History, wish: Wish, pulse: Pulse) -> Preview:
    with history.open(pulse) as store:
        plan = Planner(history, store, pulse).plan(wish)
        return Preview(plan, _diff(history, store, plan.steps), _unkept(history, plan))


def since_first(history: History, pulse: Pulse) -> Preview | None:
    """Return the session's changes, with the diff running forward, if it has a snapshot."""
    with history.open(pulse) as store:
        if not (numbers := store.numbers(history.session)):
            return None
        plan = Planner(history, store, pulse).plan(Wish(numbers[0]))
        plan = plan._replace(steps=plan.steps + [step for step in plan.ignored if step.wanted])
        return Preview(plan, _diff(history, store, plan.steps, is_forward=True), [])


def restore(history: History, wish: Wish, previewed: str | None, pulse: Pulse) -> Restored:
    """`previewed` is the digest of the plan that the user agreed to, if they saw one."""
    with history.open(pulse) as store:
        turns.require_none(store.folder)
        plan = Planner(history, store, pulse).plan(wish)
        if previewed not in (None, plan.digest):
            raise PlanChanged("Files changed after that preview, so nothing was restored.")
        if not plan.steps:
            _settle(store, history.session, wish)
            return Restored(plan, None, [])
        for step in (unkept := _unkept(history, plan)):
            os.unlink(step.path)
        history.scan(store, pulse, is_quick=True, is_urgent=True)
        undo = history.commit(store, Occasion(f"before rewinding to #{wish.number}"))
        record = store.restoring = Restoring(
            history.session, wish.number, undo.number, wish.options
        )
        writer = Writer(store, history.recorder, history.limits.file_mb * MB, pulse)
        try:
            with history.recorder.copies.without_caps():
                writer.apply(plan.steps)
        except OSError as error:
            cause = f"Could not restore {os.fsdecode(error.filename or '')}: {error.strerror}."
            raise UserError(f"{cause} {advice(record)}") from error
        finally:
            with contextlib.suppress(OSError):
                history.recorder.settle()
        store.restoring = None
        done = [step for step in plan.steps if step.path not in writer.unsaved]
        return Restored(
            plan._replace(steps=done, spared=plan.spared | writer.unsaved), undo, unkept
        )


def copy_of_turn_start(history: History, number: int, folder: Path, pulse: Pulse) -> bool:
    """Fill a folder with a snapshot's files, and with links to what git ignores."""

    def fill(listing: Listing, below: Path) -> None:
        for name, why in listing.left_out.items():
            if why != "git" and name != b"__pycache__":
                place = below / os.fsdecode(name)
                (folder / place).symlink_to(history.workspace / place)
        for name, entry in listing.entries.items():
            pulse()
            path = folder / below / os.fsdecode(name)
            if entry.is_folder:
                path.mkdir()
                fill(store.listing(entry.id), below / path.name)
            elif stat.S_ISLNK(entry.mode):
                os.symlink(store.read(entry.id), path)
            else:
                path.write_bytes(store.read(entry.id))
                path.chmod(stat.S_IMODE(entry.mode))

    with history.open(pulse) as store:
        snapshot = store.snapshot(history.session, number)
        if any(gap.why.endswith("cap") for gap in snapshot.gaps):
            return False
        fill(store.listing(bytes.fromhex(snapshot.listing)), Path())
        return True


def advice(record: Restoring) -> str:
    command = ("clio-coder", "rewind", "restore", "--session", record.session)
    finish = shlex.join((*command, str(record.target), *record.options))
    kinds = (option for option in record.options if option in ("--ignored", "--all"))
    undo = shlex.join((*command, str(record.undo), *kinds))
    return (
        f"The rewind to #{record.target} was cut short, and nothing is lost.\n"
        f"To finish it: {finish}\nTo undo it: {undo}"
    )


def _unkept(history: History, plan: Plan) -> list[Step]:
    """Keeping a large file for the undo would defeat a restore that is meant to free its room."""
    if shutil.disk_usage(history.workspace).free >= history.limits.reserve_mb * MB:
        return []
    needed = {step.source for step in plan.steps}
    new = (step for step in plan.steps if not step.wanted and step.path not in needed)
    left = history.recorder.left
    return [s for s in new if s.now and s.now.size > MB and left.get(s.path) == s.now]


def _settle(store: Store, session: str, wish: Wish) -> None:
    """Forget a restore that was cut short, if the workspace is at one of its two ends."""
    record = store.restoring
    if record and record.session == session and wish.number in (record.target, record.undo):
        store.restoring = None


def _diff(
    history: History, store: Store, steps: Sequence[Step], *, is_forward: bool = False
) -> str:
    text = ""
    for step in steps:
        if len(text) > DIFF_CHARACTERS:
            return text[:DIFF_CHARACTERS].rpartition("\n")[0] + "\n[The diff is cut here.]\n"
        if not (step.is_folder or b"/.git/" in step.path or is_secret(step.path)):
            with contextlib.suppress(OSError):
                text += _patch(store, step, history.name_of(step.path), is_forward)
    return text


def _patch(store: Store, step: Step, name: str, is_forward: bool) -> str:
    now, wanted = step.now, step.wanted
    if max(stamp.size for stamp in (now, wanted) if stamp) > LARGEST_DIFFED:
        return f"{name} is too large to show.\n"
    old = new = None
    if now and stat.S_ISLNK(now.mode):
        old = os.readlink(step.path)
    elif now and stat.S_ISREG(now.mode):
        old = _read(step.path, now.size)
    if wanted and stat.S_ISLNK(wanted.mode):
        new = step.source
    elif wanted and stat.S_ISREG(wanted.mode):
        new = store.read(step.blob) if step.blob else _read(step.source, wanted.size)
    if old == new:
        return ""
    cells = [side and for_diff(name, side) for side in (old, new)]
    old, new = cells if cells[0] != cells[1] else (old, new)
    sides = (new, old) if is_forward else (old, new)
    patch = pygit2.Patch.create_from(*sides, old_as_path=name, new_as_path=name)
    return patch.data.decode(errors="backslashreplace")


def _read(path: bytes, size: int) -> bytes:
    with open_to_read(path, READ_FLAGS) as file:
        return file.read(size)
