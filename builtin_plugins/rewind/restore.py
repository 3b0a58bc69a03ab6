"""Lists, previews and restores snapshots. All of this blocks, so it runs in a thread."""

import contextlib
import os
import shlex
import shutil
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pygit2
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.documents import for_diff
from clio_coder.builtin_plugins.common.fs import open_to_read
from clio_coder.builtin_plugins.common.git import IGNORE_FILE, READ_FLAGS
from clio_coder.builtin_plugins.rewind.history import History
from clio_coder.builtin_plugins.rewind.plan import (
    Plan,
    RestoreOptions,
    RestorePlanner,
    Step,
    worth_listing,
)
from clio_coder.builtin_plugins.rewind.records import (
    MB,
    CancelCheck,
    Listing,
    Occasion,
    Restoring,
    Snapshot,
    Stamp,
    accessible,
    lstat_or_none,
)
from clio_coder.builtin_plugins.rewind.snapshots.store import SnapshotStore
from clio_coder.builtin_plugins.rewind.undo.copies import LINKED, clone
from clio_coder.builtin_plugins.rewind.undo.coverage import is_secret
from clio_coder.builtin_plugins.rewind.undo.recorder import Recorder
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.rewind import FileChange, FileOperation, NotSaved

DRAFT = b".clio-restoring"
DIFF_CHARACTERS = 200_000
LARGEST_DIFFED = 1 << 20


class PlanWriter:
    """Carries out a plan. Each step is saved first like any other change, so it can be undone."""

    def __init__(
        self, store: SnapshotStore, recorder: Recorder, large: int, check_cancel: CancelCheck
    ) -> None:
        """A saved file of more than `large` bytes is moved back, since a copy might not fit."""
        self._store, self._recorder, self._large = store, recorder, large
        self._check_cancel = check_cancel
        self._set_aside: dict[bytes, bytes] = {}
        self._uses: Counter[bytes] = Counter()
        self.unsaved: dict[bytes, str] = {}
        """Steps that were not taken, because what they would replace could not be saved."""

    def apply(self, steps: Sequence[Step]) -> None:
        folders = {s.path: s.wanted for s in steps if s.wanted and stat.S_ISDIR(s.wanted.mode)}
        for step in steps:
            if step.now and stat.S_ISDIR(step.now.mode):
                self._save_before("touch", step.path)
                os.chmod(step.path, stat.S_IMODE(step.now.mode) | stat.S_IRWXU)
        files = [step for step in steps if step.wanted and stat.S_ISREG(step.wanted.mode)]
        self._uses.update(step.source for step in files if step.source != step.path)
        self._move_sources_aside(steps)
        # Removals go first: they make room, and where letter case is ignored `a` is also a new `A`.
        # Ignore files go last, so that finishing a killed restore spares what this one would have.
        for step in reversed(steps):
            if step.now and (not step.wanted or _is_folder(step.now) != _is_folder(step.wanted)):
                self._remove(step.path)
        for step in sorted(steps, key=lambda step: step.path.endswith(b"/" + IGNORE_FILE)):
            if step.wanted:
                self._put(step, step.wanted)
        for path in self._set_aside.values():
            self._remove(path)
        # Innermost first, since a folder's mode may shut us out of it.
        for path in sorted(folders.keys() - self.unsaved.keys(), reverse=True):
            os.chmod(path, stat.S_IMODE(folders[path].mode))

    def _save_before(self, operation: FileOperation, path: bytes, target: bytes = b"") -> None:
        self._check_cancel()
        self._recorder.before(FileChange(operation, path, target))

    def _move_sources_aside(self, steps: Sequence[Step]) -> None:
        """A file that was only moved is its own copy, and its present place may be needed."""
        changing = {step.path for step in steps}
        for source in sorted(changing & self._uses.keys()):
            folder = os.path.dirname(source)
            while folder in changing:
                folder = os.path.dirname(folder)
            suffix = os.urandom(6).hex().encode()
            aside = self._set_aside[source] = b"%b/%b-%b" % (folder, DRAFT, suffix)
            self._save_before("move", source, aside)
            with _writable(folder), _writable(os.path.dirname(source)):
                os.rename(source, aside)

    def _remove(self, path: bytes) -> None:
        if not (info := lstat_or_none(path)):
            return
        with self._saving(path), _writable(os.path.dirname(path)):
            self._save_before("remove", path)
            if not stat.S_ISDIR(info.st_mode):
                os.unlink(path)
            elif not any(kept.startswith(path + b"/") for kept in self.unsaved):
                # What is left in it is caches.
                shutil.rmtree(path)

    def _put(self, step: Step, wanted: Stamp) -> None:
        path, folder, now = step.path, os.path.dirname(step.path), lstat_or_none(step.path)
        if os.path.realpath(folder) != folder:
            raise OSError(0, "a link has taken the place of its folder", path)
        self._make_folder(folder)
        with self._saving(path), _writable(folder):
            if stat.S_ISDIR(wanted.mode):
                self._make_folder(path)
            elif now and step.source == path and now.st_size == wanted.size:
                self._save_before("touch", path)
                os.chmod(path, stat.S_IMODE(wanted.mode))
            elif now and step.is_shared and now.st_ino == wanted.inode:
                # Its other names were changed with it.
                self._save_before("write", path)
                with accessible(path, os.W_OK), open(path, "wb") as file:
                    self._fill(file, step, wanted)
                os.chmod(path, stat.S_IMODE(wanted.mode))
            else:
                self._save_before("remove" if now else "create", path)
                self._replace(step, wanted, os.path.join(folder, DRAFT))

    def _replace(self, step: Step, wanted: Stamp, draft: bytes) -> None:
        source = self._set_aside.get(step.source, step.source)
        self._uses[step.source] -= 1
        if self._may_move(step, wanted, source):
            with contextlib.suppress(OSError):
                os.rename(source, step.path)
                os.chmod(step.path, stat.S_IMODE(wanted.mode))
                return
        try:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)
            if stat.S_ISLNK(wanted.mode):
                os.symlink(step.source, draft)
            elif stat.S_ISFIFO(wanted.mode):
                os.mkfifo(draft)
            else:
                with open(draft, "xb") as file:
                    self._fill(file, step, wanted)
            if not stat.S_ISLNK(wanted.mode):
                os.chmod(draft, stat.S_IMODE(wanted.mode))
            os.replace(draft, step.path)
        except BaseException as error:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)
            if isinstance(error, OSError):
                error.filename = step.path
            raise

    def _may_move(self, step: Step, wanted: Stamp, source: bytes) -> bool:
        info = lstat_or_none(source) if source and stat.S_ISREG(wanted.mode) else None
        if not info or info.st_size != wanted.size or info.st_nlink > 1 or self._uses[step.source]:
            return False
        is_link = os.path.basename(source).startswith(LINKED.encode())
        return step.source in self._set_aside or (is_link and wanted.size > self._large)

    def _fill(self, file: BinaryIO, step: Step, wanted: Stamp) -> None:
        if step.blob:
            file.write(self._store.read(step.blob))
            return
        source = self._set_aside.get(step.source, step.source)
        with accessible(source), open(source, "rb") as original:
            if not clone(original, file):
                while file.tell() < wanted.size and (chunk := original.read(MB)):
                    self._check_cancel()
                    file.write(chunk)
        file.truncate(wanted.size)

    def _make_folder(self, path: bytes) -> None:
        if not os.path.isdir(path):
            self._make_folder(os.path.dirname(path))
            self._save_before("create", path)
            with _writable(os.path.dirname(path)):
                os.mkdir(path)

    @contextlib.contextmanager
    def _saving(self, path: bytes) -> Iterator[None]:
        try:
            yield
        except NotSaved as error:
            self.unsaved[path] = error.reason


def _is_folder(stamp: Stamp | None) -> bool:
    return bool(stamp and stat.S_ISDIR(stamp.mode))


def _writable(folder: bytes) -> contextlib.AbstractContextManager[None]:
    return accessible(folder, os.W_OK | os.X_OK)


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


def overview(history: History, check_cancel: CancelCheck) -> Overview:
    with history.open(check_cancel) as store:
        snapshots = store.snapshots(history.session)[::-1]
        planner = RestorePlanner(history, store, check_cancel)
        counts = [
            len(worth_listing(planner.plan(RestoreOptions(s.number)).steps)) for s in snapshots
        ]
        snapshots = [replace(one, rescued=planner.count_saved(one)) for one in snapshots]
        return Overview(list(zip(snapshots, counts, strict=True)), store.restoring)


def preview(history: History, options: RestoreOptions, check_cancel: CancelCheck) -> Preview:
    with history.open(check_cancel) as store:
        plan = RestorePlanner(history, store, check_cancel).plan(options)
        return Preview(plan, _diff(history, store, plan.steps), _too_large_to_keep(history, plan))


def since_first(history: History, check_cancel: CancelCheck) -> Preview | None:
    """Return the session's changes, with the diff running forward, if it has a snapshot."""
    with history.open(check_cancel) as store:
        if not (numbers := store.numbers(history.session)):
            return None
        plan = RestorePlanner(history, store, check_cancel).plan(RestoreOptions(numbers[0]))
        plan = plan._replace(steps=plan.steps + [step for step in plan.ignored if step.wanted])
        return Preview(plan, _diff(history, store, plan.steps, is_forward=True), [])


def restore(
    history: History, options: RestoreOptions, previewed: str | None, check_cancel: CancelCheck
) -> Restored:
    """`previewed` is the digest of the plan that the user agreed to, if they saw one."""
    with history.open(check_cancel) as store:
        store.require_no_turn()
        plan = RestorePlanner(history, store, check_cancel).plan(options)
        if previewed not in (None, plan.digest):
            raise PlanChanged("Files changed after that preview, so nothing was restored.")
        if not plan.steps:
            _forget_cut_short(store, history.session, options.number)
            return Restored(plan, None, [])
        for step in (unkept := _too_large_to_keep(history, plan)):
            os.unlink(step.path)
        history.scan(store, check_cancel, is_quick=True, is_urgent=True)
        undo = history.commit(store, Occasion(f"before rewinding to #{options.number}"))
        record = store.restoring = Restoring(
            history.session, options.number, undo.number, options.arguments
        )
        writer = PlanWriter(store, history.recorder, history.limits.file_mb * MB, check_cancel)
        try:
            with history.recorder.copies.without_caps():
                writer.apply(plan.steps)
        except OSError as error:
            cause = f"Could not restore {os.fsdecode(error.filename or '')}: {error.strerror}."
            raise UserError(f"{cause} {advice(record)}") from error
        finally:
            with contextlib.suppress(OSError):
                history.recorder.record_results()
        store.restoring = None
        done = [step for step in plan.steps if step.path not in writer.unsaved]
        return Restored(
            plan._replace(steps=done, spared=plan.spared | writer.unsaved), undo, unkept
        )


def copy_of_turn_start(
    history: History, number: int, folder: Path, check_cancel: CancelCheck
) -> bool:
    """Fill a folder with a snapshot's files, and with links to what git ignores."""

    def fill(listing: Listing, below: Path) -> None:
        for name, why in listing.left_out.items():
            if why != "git" and name != b"__pycache__":
                place = below / os.fsdecode(name)
                (folder / place).symlink_to(history.workspace / place)
        for name, entry in listing.entries.items():
            check_cancel()
            path = folder / below / os.fsdecode(name)
            if entry.is_folder:
                path.mkdir()
                fill(store.listing(entry.id), below / path.name)
            elif stat.S_ISLNK(entry.mode):
                os.symlink(store.read(entry.id), path)
            else:
                path.write_bytes(store.read(entry.id))
                path.chmod(stat.S_IMODE(entry.mode))

    with history.open(check_cancel) as store:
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


def _too_large_to_keep(history: History, plan: Plan) -> list[Step]:
    """Keeping a large file for the undo would defeat a restore that is meant to free its room."""
    if shutil.disk_usage(history.workspace).free >= history.limits.reserve_mb * MB:
        return []
    needed = {step.source for step in plan.steps}
    new = (step for step in plan.steps if not step.wanted and step.path not in needed)
    left = history.recorder.left
    return [s for s in new if s.now and s.now.size > MB and left.get(s.path) == s.now]


def _forget_cut_short(store: SnapshotStore, session: str, number: int) -> None:
    """Forget a restore that was cut short, if the workspace is at one of its two ends."""
    record = store.restoring
    if record and record.session == session and number in (record.target, record.undo):
        store.restoring = None


def _diff(
    history: History, store: SnapshotStore, steps: Sequence[Step], *, is_forward: bool = False
) -> str:
    text = ""
    for step in steps:
        if len(text) > DIFF_CHARACTERS:
            return text[:DIFF_CHARACTERS].rpartition("\n")[0] + "\n[The diff is cut here.]\n"
        if not (step.is_folder or b"/.git/" in step.path or is_secret(step.path)):
            with contextlib.suppress(OSError):
                text += _patch(store, step, history.name_of(step.path), is_forward)
    return text


def _patch(store: SnapshotStore, step: Step, name: str, is_forward: bool) -> str:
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
    readable = [side and for_diff(name, side) for side in (old, new)]
    old, new = readable if readable[0] != readable[1] else (old, new)
    sides = (new, old) if is_forward else (old, new)
    patch = pygit2.Patch.create_from(*sides, old_as_path=name, new_as_path=name)
    return patch.data.decode(errors="backslashreplace")


def _read(path: bytes, size: int) -> bytes:
    with open_to_read(path, READ_FLAGS) as file:
        return file.read(size)
