"""Decides when a snapshot is taken, and when a session's snapshots go.

This loads on the event loop, so what needs pygit2 is imported only after `Watch.history`.
"""

import contextlib
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from clio_coder.builtin_plugins.common.paths import is_under, resolved
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.rewind import untold
from clio_coder.builtin_plugins.rewind.places import snapshot_root
from clio_coder.builtin_plugins.rewind.threads import in_thread
from clio_coder.builtin_plugins.rewind.watches import Watch, Watches
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Ask
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import FirstRequestSent
from clio_coder.schemas.rewind import SnapshotLimits, SnapshotSettings
from clio_coder.schemas.sessions import Notice, Session, SessionClosed, SessionDeleted
from clio_coder.schemas.settings import FindDirectories, LoadSettings
from clio_coder.schemas.tools import AdmitCall

if TYPE_CHECKING:
    from clio_coder.builtin_plugins.rewind.history import History

PATIENCE = 4
"""How many times the time cap to wait: for a walk ahead of ours, ours, a rescue, and to spare."""
SHORTEST_WAIT_SECONDS = 60
DISCARD_SECONDS = 2


class Guard:
    def __init__(self, bus: Bus, watches: Watches) -> None:
        self._bus, self._watches = bus, watches

    async def warm(self, event: FirstRequestSent) -> None:
        """Walk the workspace while the model answers its first request."""
        watch = self._watches.by_id.get(event.session_id)
        if watch and watch.owner is watch and not watch.is_warm:
            watch.is_warm = True
            session = watch.session
            # Contained commands can't write in a home, so copying one would nearly always be waste.
            is_home = is_under(resolved(Path.home()), [session.workspace])
            if _is_on(session) and not (session.authority.read_only or is_home):
                self._bus.spawn(partial(_warm, watch))

    async def admit(self, gate: AdmitCall) -> Ask | None:
        is_read = gate.footprint.action == "read" and not gate.destructive
        if gate.asks or gate.is_covered or is_read:
            return None
        if not _is_on(gate.session):
            return _ask(gate, "Snapshots are off (safety.snapshots).") if gate.destructive else None
        watch = await self._watches.of(gate.session)
        if not _is_needed(gate, watch):
            return None
        time_cap = gate.session.settings.of(SnapshotLimits).seconds
        seconds = max(PATIENCE * time_cap, SHORTEST_WAIT_SECONDS)
        try:
            with trio.fail_after(seconds):
                # Of several calls at once, one takes the turn's snapshot and the rest wait for it.
                async with watch.taking:
                    return await self._take(gate, watch) if _is_needed(gate, watch) else None
        except trio.TooSlowError:
            return _ask(gate, f"No snapshot could be taken in {seconds:g} s.")
        except UserError as error:
            return _ask(gate, f"No snapshot could be taken. {error}")

    async def _take(self, gate: AdmitCall, watch: Watch) -> Ask | None:
        history, owner = await watch.history(), watch.owner
        from clio_coder.builtin_plugins.rewind import wording
        from clio_coder.builtin_plugins.rewind.records import Occasion

        reason = "before a destructive step" if gate.destructive else "before a turn's first change"
        call = one_line(f"{gate.call.name} {gate.footprint.summary}")
        occasion = Occasion(reason, call, owner.turn_start if gate.turn_id else None)
        overwritten = map(resolved, gate.footprint.writes if gate.destructive else ())
        doomed = [*gate.deletes, *overwritten]
        if watch.running_turn and not watch.claim:
            watch.claim = await in_thread(history.claim_turn)
        taken = await in_thread(history.take, occasion, doomed, gate.is_lone_delete)
        watch.covered_turn = gate.turn_id or None
        if history.needs_housekeeping:
            self._bus.spawn(partial(_keep_house, history))
        if taken.snapshot.gaps and taken.snapshot.gaps != owner.gaps_told:
            owner.gaps_told = taken.snapshot.gaps
            self._bus.publish(Notice(owner.session.id, wording.gaps(taken.snapshot), "warning"))
        danger = wording.danger(taken, bool(doomed)) if gate.destructive else None
        return Ask("delete-without-snapshot", danger, of="judge") if danger else None

    async def forget(self, event: SessionClosed) -> None:
        if watch := self._watches.by_id.pop(event.session_id, None):
            watch.background.cancel()
            watch.release()
            if watch.has_history and watch.session.is_worktree:
                with contextlib.suppress(UserError), trio.move_on_after(DISCARD_SECONDS):
                    await in_thread((await watch.history()).discard)

    async def erase(self, event: SessionDeleted) -> None:
        from clio_coder.builtin_plugins.rewind.retention import erase_session

        # Only the user's own settings say where snapshots are, so no project's are read.
        own = (await self._bus.request(FindDirectories())).config
        settings = await self._bus.request(LoadSettings(own, project_root=own))
        untold.forget(settings, event.session_id)
        await in_thread(erase_session, snapshot_root(settings), event.session_id)


def _is_on(session: Session) -> bool:
    return session.settings.of(SnapshotSettings).snapshots == "auto"


def _is_needed(gate: AdmitCall, watch: Watch) -> bool:
    is_covered = gate.turn_id == watch.covered_turn or gate.session.authority.read_only
    return gate.destructive or not is_covered


def _ask(gate: AdmitCall, cause: str) -> Ask:
    rule = "delete-without-snapshot" if gate.destructive else "snapshot-required"
    return Ask(rule, f"{cause} This step could not be undone.", of="judge")


async def _warm(watch: Watch) -> None:
    # A fault here shows itself when a snapshot is needed.
    with watch.background, contextlib.suppress(UserError):
        await in_thread((await watch.history()).warm)


async def _keep_house(history: "History") -> None:
    with contextlib.suppress(UserError):
        await in_thread(history.keep_house)
