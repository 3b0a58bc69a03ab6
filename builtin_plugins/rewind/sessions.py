"""What is kept of each open session, and keeping restores and turns apart."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import trio

from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.locks import try_lock, wait_for_lock
from clio_coder.builtin_plugins.rewind.records import UNTOLD, snapshot_root
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import PrepareForPrompt, Tell, TurnEnded
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import GetSession, Session, TallySession
from clio_coder.schemas.settings import Settings

# What is kept of each open session. Its first prompt waits for this, so it imports little.

if TYPE_CHECKING:
    from clio_coder.builtin_plugins.rewind.history import History
    from clio_coder.builtin_plugins.rewind.records import Gap

LOCK = "turns"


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
        self.claim: BinaryIO | None = None
        """Holds off restores, from a turn's first change to its end."""
        self.is_warm = False
        self.gaps_told: tuple[Gap, ...] = ()
        self.taking = trio.Lock()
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
    def loaded(self) -> "History | None":
        return self.owner._history

    def release(self) -> None:
        if self.claim:
            self.claim.close()
        self.claim = None


class SessionStates:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self.by_id: dict[str, SessionState] = {}

    async def of(self, session: Session) -> SessionState:
        if session.id not in self.by_id:
            owner = None
            if session.parent_id:
                parent = await self.of(await self._bus.request(GetSession(session.parent_id)))
                if parent.session.workspace == session.workspace:
                    owner = parent.owner
            self.by_id.setdefault(session.id, SessionState(session, owner))
        return self.by_id[session.id]

    async def begin_turn(self, prompt: PrepareForPrompt) -> None:
        session = prompt.session
        length = (await self._bus.request(TallySession(session.id))).entries
        if prompt.starts_turn:
            watch = await self.of(session)
            watch.session, watch.running_turn, watch.turn_start = session, prompt.turn_id, length
            watch.message, watch.first_snapshot = prompt.text if prompt.from_user else "", None
        # A session with an empty journal has no snapshot that could have been restored.
        if length:
            with contextlib.suppress(OSError):
                await tell(self._bus, session)

    async def end_turn(self, event: TurnEnded) -> None:
        watch = self.by_id.get(event.session_id)
        if watch and watch.running_turn == event.turn_id:
            watch.running_turn = None
            watch.release()
            if (history := watch.loaded) and history.recorder.scan_begun:
                from clio_coder.builtin_plugins.rewind.records import in_thread

                with contextlib.suppress(UserError):
                    await in_thread(history.settle, True)


def _load_history(session: Session) -> "History":
    """Runs in a thread, since importing pygit2 would stall the screen."""
    from clio_coder.builtin_plugins.rewind.history import History

    project = session.project_root if session.is_worktree else None
    history = History(session.settings, session.workspace, session.id, project)
    history.recorder.settle()
    return history


# Keeps a restore and a turn, in whichever processes, from writing over each other. A turn shares a
# lock from its first change to its end. The system frees it if the process dies.


def claim(folder: Path) -> BinaryIO:
    """Mark a turn as running until the result is closed. The caller holds the store."""
    lock = (folder / LOCK).open("a+b")
    wait_for_lock(lock, shared=True)
    return lock


def require_none(folder: Path) -> None:
    """The caller holds the store, so no turn can make its first change meanwhile."""
    with (folder / LOCK).open("ab") as lock:
        if not try_lock(lock):
            raise UserError(
                "A turn is running in this workspace, so nothing was changed. "
                "Stop it, or wait for its end."
            )


def _file(settings: Settings, session_id: str) -> Path:
    return snapshot_root(settings) / UNTOLD / session_id


def add(settings: Settings, session_id: str, words: str) -> None:
    file = _file(settings, session_id)
    earlier = file.read_bytes() if file.exists() else b""
    write_atomically(file, earlier + f"{words}\n".encode())


def forget(settings: Settings, session_id: str) -> None:
    _file(settings, session_id).unlink(missing_ok=True)


async def tell(bus: Bus, session: Session) -> None:
    file = _file(session.settings, session.id)
    if file.exists():
        await bus.request(Tell(session.id, file.read_text("utf-8", "replace").strip()))
        file.unlink()
