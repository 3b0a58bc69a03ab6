"""The state of each open session. Its first prompt waits for this, so it imports little."""

import contextlib
from typing import TYPE_CHECKING, BinaryIO

import trio

from clio_coder.builtin_plugins.rewind.records import Gap, in_thread, pending_notes_file
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import AddNote, PrepareForPrompt, TurnEnded
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import GetSession, GetSessionTotals, Session

if TYPE_CHECKING:
    from clio_coder.builtin_plugins.rewind.history import History


class SessionState:
    def __init__(self, session: Session, owner: "SessionState | None") -> None:
        self.session = session
        self.owner = owner or self
        """Whose snapshots it adds to: an ancestor in the same workspace, or else itself."""
        self.running_turn: str | None = None
        self.covered_turn: str | None = None
        self.turn_start: int | None = None
        """How long the journal was before the latest turn."""
        self.message = ""
        self.first_snapshot: int | None = None
        """Of the latest turn."""
        self.command = self.refused_command = ""
        """The latest command, and the latest that was stopped from changing a file."""
        self.is_waived = False
        """Whether the latest command, if it runs, has approval to change what can't be saved."""
        self.turn_lock: BinaryIO | None = None
        """Holds off restores, from a turn's first change to its end."""
        self.is_warm = False
        self.gaps_reported: tuple[Gap, ...] = ()
        self.snapshot_lock = trio.Lock()
        self.background = trio.CancelScope()
        self._history: History | None = None
        self._loading = trio.Lock()

    async def history(self) -> "History":
        if self.owner is not self:
            return await self.owner.history()
        async with self._loading:
            if self._history is None or self._history.settings is not self.session.settings:
                self._history = await trio.to_thread.run_sync(
                    _load_history, self.session, abandon_on_cancel=True
                )
            return self._history

    @property
    def loaded_history(self) -> "History | None":
        return self.owner._history

    def release(self) -> None:
        if self.turn_lock:
            self.turn_lock.close()
        self.turn_lock = None


class SessionStates:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self.by_id: dict[str, SessionState] = {}

    async def state_for(self, session: Session) -> SessionState:
        if session.id not in self.by_id:
            owner = None
            if session.parent_id:
                parent_session = await self._bus.request(GetSession(session.parent_id))
                parent = await self.state_for(parent_session)
                if parent.session.workspace == session.workspace:
                    owner = parent.owner
            self.by_id.setdefault(session.id, SessionState(session, owner))
        return self.by_id[session.id]

    async def begin_turn(self, prompt: PrepareForPrompt) -> None:
        session = prompt.session
        length = (await self._bus.request(GetSessionTotals(session.id))).entries
        if prompt.starts_turn:
            state = await self.state_for(session)
            state.session, state.running_turn, state.turn_start = session, prompt.turn_id, length
            state.message, state.first_snapshot = prompt.text if prompt.from_user else "", None
        # A session with an empty journal has no snapshot that could have been restored.
        if length:
            with contextlib.suppress(OSError):
                await self._deliver_notes(session)

    async def _deliver_notes(self, session: Session) -> None:
        """Tell the model of the restores that were made from the command line."""
        file = pending_notes_file(session.settings, session.id)
        if file.exists():
            await self._bus.request(AddNote(session.id, file.read_text("utf-8", "replace").strip()))
            file.unlink()

    async def end_turn(self, event: TurnEnded) -> None:
        state = self.by_id.get(event.session_id)
        if state and state.running_turn == event.turn_id:
            state.running_turn = None
            state.release()
            if (history := state.loaded_history) and history.recorder.scan_begun:
                with contextlib.suppress(UserError):
                    await in_thread(history.record_results, True)


def _load_history(session: Session) -> "History":
    """Runs in a thread, since importing pygit2 would stall the screen."""
    from clio_coder.builtin_plugins.rewind.history import History

    project = session.project_root if session.is_worktree else None
    history = History(session.settings, session.workspace, session.id, project)
    history.recorder.record_results()
    return history
