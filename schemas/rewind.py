"""Saving files before they change: the settings, and what the sandbox tells the one who saves."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Protocol

from msgspec import Meta

from clio_coder.schemas.bus import Request
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.settings import Section

Amount = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]


class SnapshotSettings(Section):
    path = "safety"
    guarded = True
    tightens = {"snapshots": ("off", "auto")}

    snapshots: Literal["auto", "off"] = "auto"
    """With `off` no snapshot is taken, and each delete goes to the judge."""
    snapshot_dir: Annotated[str, Meta(pattern="^(/|~/|~$)")] | None = None
    """A folder for the snapshots. By default they are in the state folder."""


class SnapshotLimits(Section):
    """Sizes are in units of 2**20 bytes."""

    path = "safety.snapshotLimits"
    guarded = True

    file_mb: Positive = 16
    """A file of more MB than this is left out of snapshots."""
    total_mb: Positive = 1024
    """The most MB of files in one snapshot. The deepest are left out first."""
    seconds: Annotated[float, Meta(gt=0)] = 120
    """The time for one walk of the workspace."""
    rescue_mb: Amount = 1024
    """The most MB that are copied to save files from one command."""
    store_mb: Positive = 2048
    """The most MB of one workspace's snapshots, and of its saved files."""
    reserve_mb: Amount = 256
    """A snapshot fails, and a command is stopped, rather than leave fewer MB than this free."""
    keep: Annotated[int, Meta(ge=2)] = 50
    """How many snapshots a session keeps: its first and its newest."""
    days: Positive = 14
    """How many days an idle session's snapshots stay."""


FileOperation = Literal["create", "write", "append", "touch", "remove", "move", "swap", "link"]
"""`create` leaves an existing file alone, and `touch` changes only a mode or a time."""


class FileChange(NamedTuple):
    operation: FileOperation
    path: bytes
    """Absolute, with no link before its last name."""
    target: bytes = b""
    """The second path of a move, swap or link."""
    process: int = 0


class NotSaved(Exception):
    """A change must not be made, since it could not be undone."""

    @property
    def reason(self) -> str:
        """The message without the file's name."""
        cause = self.__cause__ or self
        return str(cause.strerror if isinstance(cause, OSError) else cause)


class ChangeRecorder(Protocol):
    def before(self, change: FileChange) -> None:
        """Called in a thread, while the program waits. Raises NotSaved."""

    def close(self) -> None: ...


class RecordChanges(Request[ChangeRecorder | None]):
    """A contained program is about to start for this session."""

    session_id: str
    open_files: Callable[[], Iterable[FileChange]]


class CopyTurnStart(Request[bool]):
    """Fill an empty folder with the workspace as it was before this turn, if that is known."""

    session: Session
    folder: Path
