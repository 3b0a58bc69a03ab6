"""`clio-coder rewind`, and the snapshots row of `doctor`."""

import os
import shutil
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Option

from clio_coder.builtin_plugins.common.console import (
    AsJson,
    confirm,
    is_interactive,
    remark,
    say,
    say_json,
    say_table,
)
from clio_coder.builtin_plugins.common.fs import is_under, resolved, write_atomically
from clio_coder.builtin_plugins.common.text import counted, timestamp
from clio_coder.builtin_plugins.rewind import restore as restoring
from clio_coder.builtin_plugins.rewind import wording
from clio_coder.builtin_plugins.rewind.history import History
from clio_coder.builtin_plugins.rewind.plan import RestoreOptions
from clio_coder.builtin_plugins.rewind.records import (
    MB,
    CancelCheck,
    Snapshot,
    in_thread,
    pending_notes_file,
    shown,
)
from clio_coder.builtin_plugins.rewind.restore import PlanChanged, Preview
from clio_coder.builtin_plugins.rewind.snapshots import repository
from clio_coder.builtin_plugins.rewind.snapshots.retention import room_taken
from clio_coder.builtin_plugins.rewind.snapshots.store import LOGS
from clio_coder.builtin_plugins.rewind.undo.copies import counted_copies
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.rewind import SnapshotSettings
from clio_coder.schemas.sandbox import Confinement, DescribeSandbox
from clio_coder.schemas.settings import LoadSettings

Number = Annotated[str, Argument(help="The snapshot's number, as `rewind list` shows it.")]
Paths = Annotated[list[Path] | None, Argument(help="Only these files and folders.")]
Ignored = Annotated[bool, Option("--ignored", help="Also change the ignored files that exist.")]
Everything = Annotated[bool, Option("--all", help="Also undo changes that are not the agent's.")]
FLAG_HINTS = ("--ignored", "--all")
SessionId = Annotated[
    str,
    Option(
        "--session",
        help="A session's id, or its start. By default the last to take a snapshot here.",
    ),
]
ROW = "snapshots"
BY_SNAPSHOTS_ALONE = (
    "changes can't be intercepted here, so ignored and large files are saved only from file tools "
    "and from deletes that a command spells out"
)


async def list_snapshots(
    bus: Bus,
    session: SessionId = "",
    as_json: AsJson = False,
) -> None:
    """List the snapshots of this workspace's latest session, newest first."""
    history = await _find(bus, session)
    snapshots, cut_short = await in_thread(restoring.overview, history) if history else ([], None)
    if cut_short:
        remark(restoring.advice(cut_short))
    if as_json:
        say_json([_as_json(snapshot, files) for snapshot, files in snapshots])
    elif not snapshots:
        say(wording.NONE_YET)
    else:
        say_table(
            (f"#{s.number}", wording.when(s), wording.difference(files), wording.occasion(s))
            for s, files in snapshots
        )


async def preview(
    bus: Bus,
    number: Number,
    paths: Paths = None,
    ignored: Ignored = False,
    everything: Everything = False,
    session: SessionId = "",
) -> None:
    """Show what restoring a snapshot would change. Nothing in the workspace is written."""
    history = await _require(bus, session)
    options = _restore_options(history, number, paths, ignored, everything)
    _describe(previewed := await in_thread(restoring.preview, history, options), options)
    if previewed.diff:
        say("\n" + previewed.diff.removesuffix("\n"))


async def restore(
    bus: Bus,
    number: Number,
    paths: Paths = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Don't ask first.")] = False,
    ignored: Ignored = False,
    everything: Everything = False,
    session: SessionId = "",
) -> None:
    """Undo the agent's changes since a snapshot. One more is taken first, to undo this."""
    history = await _require(bus, session)
    options = _restore_options(history, number, paths, ignored, everything)
    while True:
        digest = None if yes else await _ask_first(history, options)
        try:
            restored = await in_thread(restoring.restore, history, options, digest)
            break
        except PlanChanged as change:
            remark(f"{change} This is the new plan.")
    chosen = f" --session {history.session}" if session else ""
    say(wording.outcome(restored, f"clio-coder rewind restore{chosen}", FLAG_HINTS))
    if restored.undo:
        notes = pending_notes_file(history.settings, history.session)
        earlier = notes.read_bytes() if notes.exists() else b""
        write_atomically(notes, earlier + f"{wording.for_the_model(restored.plan)}\n".encode())


async def export(bus: Bus, number: Number, session: SessionId = "") -> None:
    """Copy a snapshot's ref and objects into the project's repository, for git to work on."""
    history, wanted = await _require(bus, session), wording.read_number(number)

    def copy(check_cancel: CancelCheck) -> str:
        with history.open(check_cancel) as store:
            snapshot = store.snapshot(history.session, wanted)
            repository.export(store, history.workspace, snapshot)
            if snapshot.gaps:
                remark(wording.gaps(snapshot))
            return snapshot.ref

    say(await in_thread(copy))


async def _find(bus: Bus, session: str) -> History | None:
    """Return the history of the nearest folder that has one, from the current one upward."""
    here = Path.cwd()
    settings = await bus.request(LoadSettings(here))
    # Not past the project's top, or a rewind could reach far more than the user has in mind.
    for folder in (f for f in (here, *here.parents) if is_under(f, [settings.project_root])):
        history = History(settings, folder, "")
        if history.folder.exists() and (found := await in_thread(_latest, history, session)):
            return History(settings, folder, found)
    if session:
        raise UserError(f"No session that starts with {session!r} has snapshots of {here}.")
    return None


def _latest(history: History, start: str, check_cancel: CancelCheck) -> str | None:
    with history.open(check_cancel) as store:
        newest = [
            store.snapshot(session, numbers[-1])
            for session in store.sessions()
            if session.startswith(start) and (numbers := store.numbers(session))
        ]
    ours = [s for s in newest if s.workspace == shown(bytes(history.workspace))]
    if start and len(ours) > 1:
        raise UsageError(f"{start!r} could be any of: {', '.join(s.session for s in ours)}.")
    return max(ours, key=lambda snapshot: snapshot.time).session if ours else None


async def _require(bus: Bus, session: str) -> History:
    if history := await _find(bus, session):
        return history
    raise UserError(f"There are no snapshots of {Path.cwd()}. Run this where the session ran.")


def _restore_options(
    history: History, number: str, paths: list[Path] | None, ignored: bool, everything: bool
) -> RestoreOptions:
    only = []
    for path in paths or ():
        place = Path(os.path.abspath(path))
        if not is_under(place, [history.workspace]):
            place = resolved(place.parent) / place.name
        if not is_under(place, [history.workspace]) and bytes(place) not in history.recorder.left:
            raise UsageError(f"{path} is outside the workspace {history.workspace}.")
        only.append(bytes(place))
    is_whole = bytes(history.workspace) in only
    return RestoreOptions(
        wording.read_number(number), () if is_whole else tuple(only), ignored, everything
    )


async def _ask_first(history: History, options: RestoreOptions) -> str:
    """Return the digest of the plan that the user agreed to."""
    previewed = await in_thread(restoring.preview, history, options)
    if previewed.plan.steps:
        _describe(previewed, options)
        if not is_interactive():
            raise UsageError("Nothing was changed. To restore without a terminal, add --yes.")
        if not await confirm("Restore?"):
            raise UserError("Nothing was changed.")
    return previewed.plan.digest


def _describe(previewed: Preview, options: RestoreOptions) -> None:
    say(wording.title(previewed.plan.snapshot))
    say_table(wording.rows(previewed.plan, wording.BACKWARD))
    lines = [] if previewed.plan.steps else [wording.nothing_to_do(previewed.plan)]
    lines += wording.cautions(previewed.plan, previewed.unkept, FLAG_HINTS)
    if not options.everything:
        lines.append(wording.UNTOUCHED)
    say("\n".join(lines))


def _as_json(snapshot: Snapshot, files: int) -> dict[str, object]:
    return {
        "number": snapshot.number,
        "session": snapshot.session,
        "ref": snapshot.ref,
        "time": timestamp(snapshot.time),
        "reason": snapshot.occasion.reason,
        "call": snapshot.occasion.call,
        "files": snapshot.files,
        "differing": files,
        "rescued": snapshot.rescued,
        "leftOut": snapshot.gaps,
        "leftOutCount": snapshot.gap_count,
        "pins": snapshot.pins,
    }


async def diagnose(bus: Bus, request: Diagnose) -> list[Finding]:
    finding = await in_thread(_examine, request)
    if finding.level != "OK":
        return [finding]
    sandbox = await bus.request(DescribeSandbox(Confinement(request.settings, request.workspace)))
    if sandbox.intercepts:
        return [replace(finding, detail=f"each file is saved before it changes; {finding.detail}")]
    return [Finding("INFO", ROW, f"{BY_SNAPSHOTS_ALONE}; {finding.detail}")]


def _examine(request: Diagnose, check_cancel: CancelCheck) -> Finding:
    if request.settings.of(SnapshotSettings).snapshots == "off":
        return Finding("WARN", ROW, "off (safety.snapshots), so nothing can be rewound")
    history = History(request.settings, request.workspace, "")
    root, remedy = history.root, "or set safety.snapshotDir"
    nearest = next(folder for folder in (root, *root.parents) if os.path.exists(folder))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return Finding("FAIL", ROW, f"{nearest} is not a writable folder. Make it one, {remedy}")
    free = shutil.disk_usage(nearest).free // MB
    if free < history.limits.reserve_mb:
        detail = f"{free:,} MB free at {root} is below the reserve. Free some space, {remedy}"
        return Finding("FAIL", ROW, detail)
    count = size = 0
    if history.folder.exists():
        try:
            with history.open(check_cancel) as store:
                if store.restoring:
                    return Finding("WARN", ROW, restoring.advice(store.restoring))
                count = sum(len(store.numbers(session)) for session in store.sessions())
                copies = counted_copies(store.folder / LOGS)
                size = room_taken(store) + sum(path.stat().st_size for path in copies)
        except UserError as error:
            return Finding("FAIL", ROW, str(error))
    held = f"{counted(count, 'snapshot')} of this workspace ({size / MB:,.1f} MB)"
    return Finding("OK", ROW, f"{held} in {root}; {free:,} MB free")
