"""Decides when a snapshot is taken, and when a session's snapshots go.

This loads on the event loop, so what needs pygit2 is imported only after `SessionState.history`.
"""

import contextlib
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from clio_coder.builtin_plugins.common.fs import is_under, resolved
from clio_coder.builtin_plugins.common.secrets import is_secret_file
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.rewind.records import (
    Occasion,
    Snapshot,
    in_thread,
    pending_notes_file,
    snapshot_root,
)
from clio_coder.builtin_plugins.rewind.sessions import SessionState, SessionStates
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Ask
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import FirstRequestSent
from clio_coder.schemas.rewind import (
    ChangeRecorder,
    CopyTurnStart,
    FileChange,
    NotSaved,
    RecordChanges,
    SnapshotLimits,
    SnapshotSettings,
)
from clio_coder.schemas.sandbox import DescribeSandbox, confinement_of
from clio_coder.schemas.sessions import GetSession, Notice, Session, SessionClosed, SessionDeleted
from clio_coder.schemas.settings import FindDirectories, LoadSettings
from clio_coder.schemas.tools import AdmitCall, CallFinished

if TYPE_CHECKING:
    from clio_coder.builtin_plugins.rewind.history import History

TIME_CAPS_TO_WAIT = 4
"""How many times the time cap to wait: for a walk ahead of ours, ours, a rescue, and to spare."""
SHORTEST_WAIT_SECONDS = 60
DISCARD_SECONDS = 2
CHEAP_SCAN_SECONDS = 0.1
"""A slower comparison waits for the turn's end, in place of following each call."""


class ProgramRecorder:
    """Passes one contained program's changes to its session's recorder."""

    def __init__(self, state: SessionState, history: "History", request: RecordChanges) -> None:
        self._state, self._recorder, self._open_files = state, history.recorder, request.open_files
        self._command, self._is_waived, state.is_waived = state.command, state.is_waived, False
        self._recorder.copies.copied = 0
        self._recorder.running.append(self._open_files)

    def before(self, change: FileChange) -> None:
        try:
            self._recorder.before(change)
        except NotSaved as error:
            if is_secret_file(os.fsdecode(change.target or change.path)):
                raise
            if not self._is_waived:
                self._state.refused_command = self._command
                advice = "To ask for approval to go on with no copy, run the same command again"
                raise NotSaved(f"{error}. {advice}") from error

    def close(self) -> None:
        self._recorder.running.remove(self._open_files)
        if self._is_waived:
            self._state.refused_command = ""


class SnapshotGuard:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._states = bus, bus.instance(SessionStates)

    async def warm(self, event: FirstRequestSent) -> None:
        """Walk the workspace while the model answers its first request."""
        state = self._states.by_id.get(event.session_id)
        if state and state.owner is state and not state.is_warm:
            state.is_warm = True
            session = state.session
            # Contained commands can't write in a home, so copying one would nearly always be waste.
            is_home = is_under(resolved(Path.home()), [session.workspace])
            if _is_on(session) and not (session.authority.read_only or is_home):
                self._bus.spawn(partial(self._warm, state))

    async def admit(self, gate: AdmitCall) -> Ask | None:
        if gate.asks or (gate.footprint.action == "read" and not gate.destructive):
            return None
        if not _is_on(gate.session):
            return _ask(gate, "Snapshots are off (safety.snapshots).") if gate.destructive else None
        state = await self._states.state_for(gate.session)
        is_intercepted = await self._is_intercepted(gate)
        if gate.footprint.command is not None:
            state.command = gate.footprint.command
        state.is_waived = (
            bool(state.refused_command) and gate.footprint.command == state.refused_command
        )
        if state.is_waived:
            return _ask(gate, "It changes files that can't be saved first.", is_destructive=True)
        if is_intercepted and not _is_needed(gate, state):
            return None
        time_cap = gate.session.settings.of(SnapshotLimits).seconds
        seconds = max(TIME_CAPS_TO_WAIT * time_cap, SHORTEST_WAIT_SECONDS)
        try:
            with trio.fail_after(seconds):
                # Of several calls at once, one takes the turn's snapshot and the rest wait for it.
                async with state.snapshot_lock:
                    return await self._prepare(gate, state, is_intercepted)
        except trio.TooSlowError:
            return _ask(gate, f"No snapshot could be taken in {seconds:g} s.")
        except UserError as error:
            return _ask(gate, f"No snapshot could be taken. {error}")

    async def _is_intercepted(self, gate: AdmitCall) -> bool:
        is_contained = gate.footprint.command is not None and not gate.unsandboxed
        return is_contained and await self._intercepts(gate.session)

    async def _intercepts(self, session: Session) -> bool:
        return (await self._bus.request(DescribeSandbox(confinement_of(session)))).intercepts

    async def _prepare(
        self, gate: AdmitCall, state: SessionState, is_intercepted: bool
    ) -> Ask | None:
        history, footprint = await state.history(), gate.footprint
        from clio_coder.builtin_plugins.rewind import wording

        names_its_files = footprint.command is None and bool(footprint.writes)
        is_quick = is_intercepted or (names_its_files and await self._intercepts(gate.session))
        snapshot = await self._snapshot(gate, state, is_quick) if _is_needed(gate, state) else None
        history.recorder.copies.copied, lost = 0, []
        if names_its_files:
            lost = await trio.to_thread.run_sync(_save_targets, history, footprint.writes)
        elif not (is_intercepted or gate.session.authority.read_only):
            at_risk = [*gate.deletes, *map(resolved, footprint.writes)] if gate.destructive else []
            lost = await in_thread(history.begin_scan, at_risk, gate.is_lone_delete, bool(snapshot))
            if snapshot and snapshot.gaps and snapshot.gaps != state.owner.gaps_reported:
                state.owner.gaps_reported = snapshot.gaps
                self._bus.publish(Notice(state.owner.session.id, wording.gaps(snapshot), "warning"))
            is_cut = snapshot and any(gap.why.endswith("cap") for gap in snapshot.gaps)
            if snapshot and is_cut and gate.destructive and not at_risk:
                return _ask(
                    gate, f"It may destroy files that have no copy. {wording.gaps(snapshot)}"
                )
        return _ask(gate, f"{wording.named(list(map(str, lost)))}.", True) if lost else None

    async def _snapshot(self, gate: AdmitCall, state: SessionState, is_quick: bool) -> Snapshot:
        history, owner = await state.history(), state.owner
        reason = "before a destructive step" if gate.destructive else "before a turn's first change"
        call = one_line(f"{gate.call.name} {gate.footprint.summary}")
        turn = (owner.turn_start, owner.message) if gate.turn_id else (None, "")
        if state.running_turn and not state.turn_lock:
            state.turn_lock = await in_thread(history.lock_turn)
        snapshot = await in_thread(history.take, Occasion(reason, call, *turn), is_quick)
        state.covered_turn = gate.turn_id or None
        state.first_snapshot = state.first_snapshot or snapshot.number
        if history.needs_housekeeping:
            self._bus.spawn(partial(_do_housekeeping, history))
        return snapshot

    async def record(self, request: RecordChanges) -> ChangeRecorder | None:
        session = await self._bus.request(GetSession(request.session_id))
        state = await self._states.state_for(session)
        return ProgramRecorder(state, await state.history(), request) if _is_on(session) else None

    async def finish_call(self, call: CallFinished) -> None:
        """Note how a call left its files, after which any change to them is someone else's."""
        state = self._states.by_id.get(call.session_id)
        if not (state and (history := state.loaded_history)):
            return
        recorder = history.recorder
        ends_scan = bool(recorder.scan_begun) and history.scan_seconds < CHEAP_SCAN_SECONDS
        if recorder.has_few_pending and not ends_scan:
            history.record_results(False, lambda: None)
        else:
            with contextlib.suppress(UserError):
                may_have_written = call.footprint.action != "read"
                await in_thread(history.record_results, ends_scan and may_have_written)
        while recorder.copies.notices:
            self._bus.publish(
                Notice(state.owner.session.id, recorder.copies.notices.pop(), "warning")
            )

    async def copy_turn_start(self, request: CopyTurnStart) -> bool:
        state = await self._states.state_for(request.session)
        if state.first_snapshot is None:
            return False
        history = await state.history()
        from clio_coder.builtin_plugins.rewind.restore import copy_of_turn_start

        return await in_thread(copy_of_turn_start, history, state.first_snapshot, request.folder)

    async def _warm(self, state: SessionState) -> None:
        # A fault here shows itself when a snapshot is needed.
        with state.background, contextlib.suppress(UserError):
            history = await state.history()
            from clio_coder.builtin_plugins.rewind.snapshots.retention import warn_of_expiry

            for text in await trio.to_thread.run_sync(warn_of_expiry, history.root, history.limits):
                self._bus.publish(Notice(state.session.id, text, "warning"))
            await in_thread(history.warm, await self._intercepts(state.session))

    async def forget(self, event: SessionClosed) -> None:
        if state := self._states.by_id.pop(event.session_id, None):
            state.background.cancel()
            state.release()
            if state.loaded_history and state.session.is_worktree:
                with contextlib.suppress(UserError), trio.move_on_after(DISCARD_SECONDS):
                    await in_thread((await state.history()).discard)

    async def erase(self, event: SessionDeleted) -> None:
        from clio_coder.builtin_plugins.rewind.snapshots.retention import erase_session

        # Only the user's own settings say where snapshots are, so no project's are read.
        own = (await self._bus.request(FindDirectories())).config
        settings = await self._bus.request(LoadSettings(own, project_root=own))
        pending_notes_file(settings, event.session_id).unlink(missing_ok=True)
        await in_thread(erase_session, snapshot_root(settings), event.session_id)


def _is_on(session: Session) -> bool:
    return session.settings.of(SnapshotSettings).snapshots == "auto"


def _is_needed(gate: AdmitCall, state: SessionState) -> bool:
    is_covered = gate.turn_id == state.covered_turn or gate.session.authority.read_only
    return (gate.destructive or not is_covered) and not gate.is_covered


def _ask(gate: AdmitCall, cause: str, is_destructive: bool = False) -> Ask:
    rule = "delete-without-snapshot" if is_destructive or gate.destructive else "snapshot-required"
    return Ask(rule, f"{cause} This step could not be undone.", of="judge")


def _save_targets(history: "History", targets: tuple[Path, ...]) -> list[NotSaved]:
    lost = []
    for target in map(resolved, targets):
        missing = [folder for folder in target.parents if not folder.exists()]
        try:
            for path in (*missing, target):
                history.recorder.before(FileChange("write", bytes(path)))
        except NotSaved as error:
            lost.append(error)
    return lost


async def _do_housekeeping(history: "History") -> None:
    with contextlib.suppress(UserError):
        await in_thread(history.do_housekeeping)
