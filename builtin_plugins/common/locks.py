"""Locks between processes.

To keep others out, use `locked` or `exclusively`, which are filelock's. The rest use `flock` for
what that lacks: locks that are shared, inherited by a child, or looked at without being taken.
"""

import errno
import fcntl
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any

from clio_coder.builtin_plugins.common.fs import path_digest
from clio_coder.schemas.errors import UserError

WAIT_SECONDS = 60


def try_lock(file: IO[Any], *, shared: bool = False) -> bool:
    """Lock an open file until it is closed, unless another process stands in the way."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def wait_for_lock(file: IO[Any], *, shared: bool = False) -> None:
    fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)


def is_held(path: Path) -> bool:
    """Writes nothing, and shares the lock, so that two readers don't take each other for work."""
    try:
        with path.open("rb") as file:
            return not try_lock(file, shared=True)
    except FileNotFoundError:
        return False


@contextmanager
def holding(path: Path) -> Iterator[None]:
    """Mark work as running, for `is_held`. Raises BlockingIOError if it already is."""
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            yield
        finally:
            # Closing is not enough: a child that another thread has just forked shares the lock.
            fcntl.flock(file, fcntl.LOCK_UN)


def exclusively(path: Path, seconds: float) -> AbstractContextManager[object]:
    """Take a lock, on any file system, or raise TimeoutError. With -1 it waits for ever."""
    from filelock import FileLock, SoftFileLock

    try:
        return FileLock(path, thread_local=False).acquire(seconds)
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        # An NFS mount with no lock service still creates a file exclusively.
        return SoftFileLock(path.with_suffix(".held"), thread_local=False).acquire(seconds)


@contextmanager
def locked(path: Path, state: Path | None = None) -> Iterator[None]:
    """Guard a short change to a file. The lock lies beside it, or else in the `state` folder."""
    from filelock import Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    stem = state / "locks" / path_digest(path) if state else path.with_name(f".{path.name}")
    try:
        lock = exclusively(Path(f"{stem}.lock"), WAIT_SECONDS)
    except Timeout as error:
        raise UserError(
            f"Did not change {path}: {error.lock_file} has been held for "
            f"{WAIT_SECONDS} s. If no other clio-coder is running, delete that file."
        ) from None
    with lock:
        yield
