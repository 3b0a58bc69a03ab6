"""The records that the store holds, the state of a path, and where things are kept.

A change to a record that older code would misread needs a new `store.VERSION`.
"""

import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar, TypeVarTuple

import trio
from msgspec import Struct

from clio_coder.builtin_plugins.common.fs import open_to_read
from clio_coder.builtin_plugins.common.secrets import PRIVATE_FOLDER
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.builtin_plugins.common.workspace import custom_snapshot_root
from clio_coder.schemas.bus import Data
from clio_coder.schemas.settings import Settings

SkipReason = Literal[
    "ignored", "secret", "git", "ours", "special", "unreadable", "too large", "size cap", "time cap"
]
"""Why something is left out of a snapshot."""
GAP_REASONS: tuple[SkipReason, ...] = ("unreadable", "too large", "size cap", "time cap")
"""The reasons that a user wouldn't expect, and so is told of."""
MAX_DIGESTED_BYTES = 1 << 20
MB = 1 << 20
DAY_SECONDS = 86_400
MAX_DEPTH = 200
"""How many folders deep a snapshot goes. Comparing and removing trees take a frame for each."""
PENDING_NOTES = "untold"
"""The folder of what each session's model has yet to be told of restores."""
CancelCheck = Callable[[], None]
"""Called often during long work. It raises once nobody waits for that work."""
Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


def shown(path: bytes) -> str:
    """Return a path as text, which is how records and messages hold it."""
    return encodable(os.fsdecode(path))


def with_parents(path: bytes) -> Iterator[bytes]:
    """Yield a path and each folder above it, short of the root."""
    while path:
        yield path
        path = path.rpartition(b"/")[0]


class TreeEntry(Struct, frozen=True, array_like=True, gc=False):
    mode: int
    """All of `st_mode`."""
    id: bytes
    """The blob of a file's bytes, of a link's target, or of a folder's `Listing`."""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


class Listing(Data):
    """A folder, with what its git tree can't say: exact modes, empty folders and what is missing.

    Names are bytes, as they are to the operating system.
    """

    tree: bytes = b""
    entries: dict[bytes, TreeEntry] = {}
    left_out: dict[bytes, SkipReason] = {}


class Pins(Data):
    """Where the user's refs pointed."""

    head: str | None
    branch: str | None
    refs: dict[str, str]


class Gap(Data):
    """A path that a snapshot should hold, but doesn't."""

    path: str
    why: SkipReason


class Occasion(Data):
    """Why a snapshot was taken."""

    reason: str
    call: str = ""
    """The call that it preceded."""
    journal_length: int | None = None
    """How long the journal was before the message that began the turn."""
    message: str = ""
    """The user's words that began the turn."""


class Snapshot(Data):
    """The body of a snapshot's commit message."""

    session: str
    number: int
    time: float
    workspace: str
    occasion: Occasion
    listing: str
    files: int
    pins: Pins | None
    gaps: tuple[Gap, ...]
    """The first few of the `gap_count` gaps."""
    gap_count: int
    rescued: int = 0
    """How many files lie in the folder that a snapshot with no undo log has beside it."""
    rescued_bytes: int = 0

    @property
    def ref(self) -> str:
        return f"refs/clio-coder/snapshots/{self.session}/{self.number}"


class Restoring(Data):
    """Marks a restore as under way, from its first write to its last."""

    session: str
    target: int
    undo: int
    options: tuple[str, ...]


def look_up(
    read: Callable[[bytes], Listing], top: bytes, path: bytes
) -> TreeEntry | SkipReason | None:
    """Return what the listing `top` holds of a relative path, or why it left that out."""
    entry: TreeEntry | None = TreeEntry(stat.S_IFDIR, top)
    for name in path.split(b"/"):
        if not (entry and entry.is_folder):
            return None
        listing = read(entry.id)
        if name in listing.left_out:
            return listing.left_out[name]
        entry = listing.entries.get(name)
    return entry


class Stamp(NamedTuple):
    """What tells one state of a path from another. A folder's contents are no part of it."""

    mode: int
    size: int = 0
    mtime_ns: int = 0
    inode: int = 0

    @classmethod
    def from_stat(cls, info: os.stat_result) -> "Stamp":
        if stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
            return cls(info.st_mode, info.st_size, info.st_mtime_ns, info.st_ino)
        return cls(info.st_mode)


def lstat_or_none(path: bytes) -> os.stat_result | None:
    try:
        try:
            return os.lstat(path)
        except PermissionError:
            with reachable(path):
                return os.lstat(path)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
        return None


def stamp_at(path: bytes) -> Stamp | None:
    info = lstat_or_none(path)
    return info and Stamp.from_stat(info)


@contextlib.contextmanager
def accessible(path: bytes, access: int = os.R_OK) -> Iterator[None]:
    """Lift for a moment the modes that keep the owner from using a path in this way."""
    if os.access(path, access):
        yield
        return
    with reachable(path):
        mode = stat.S_IMODE(os.stat(path).st_mode)
        os.chmod(path, mode | access << 6)
        try:
            yield
        finally:
            os.chmod(path, mode)


def reachable(path: bytes) -> contextlib.AbstractContextManager[None]:
    return accessible(os.path.dirname(path), os.X_OK)


def digest_of(path: bytes, stamp: Stamp | None) -> bytes:
    """Return nothing for what is no small file."""
    if not (stamp and stat.S_ISREG(stamp.mode) and stamp.size <= MAX_DIGESTED_BYTES):
        return b""
    try:
        with open_to_read(path, os.O_NOFOLLOW | os.O_NONBLOCK) as file:
            return hashlib.sha256(file.read(MAX_DIGESTED_BYTES)).digest()[:16]
    except OSError:
        return b""


def snapshot_root(settings: Settings) -> Path:
    default = settings.directories.state / PRIVATE_FOLDER / "snapshots"
    return custom_snapshot_root(settings) or default


def pending_notes_file(settings: Settings, session_id: str) -> Path:
    return snapshot_root(settings) / PENDING_NOTES / session_id


async def in_thread(
    work: Callable[[*Arguments, CancelCheck], Result], *arguments: *Arguments
) -> Result:
    """Run `work` with a `CancelCheck` as its last argument. Cancelling returns at once."""
    return await trio.to_thread.run_sync(
        lambda: work(*arguments, trio.from_thread.check_cancelled), abandon_on_cancel=True
    )
