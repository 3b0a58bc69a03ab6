"""Locks between processes. The system frees each when its holder ends, however that is."""

import errno
import fcntl
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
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
def holding(path: Path, before_waiting: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold a lock file. If it is held, wait, or with no `before_waiting` raise BlockingIOError."""
    with path.open("ab") as file:
        if not try_lock(file):
            if not before_waiting:
                raise BlockingIOError(errno.EAGAIN, "It is locked", str(path))
            before_waiting()
            wait_for_lock(file)
        try:
            yield
        finally:
            # Closing is not enough: a child that another thread has just forked shares the lock.
            fcntl.flock(file, fcntl.LOCK_UN)


@contextmanager
def locked(path: Path, state: Path | None = None) -> Iterator[None]:
    """Guard a short change to a file. The lock lies beside it, or else in the `state` folder."""
    from filelock import Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    stem = state / "locks" / path_digest(path) if state else path.with_name(f".{path.name}")
    with ExitStack() as stack:
        try:
            _acquire(stack, stem)
        except Timeout as error:
            raise UserError(
                f"Did not change {path}: {error.lock_file} has been held for {WAIT_SECONDS} s. "
                "If no other clio-coder is running, delete that file."
            ) from None
        yield


def _acquire(stack: ExitStack, stem: Path) -> None:
    from filelock import FileLock, SoftFileLock

    try:
        stack.enter_context(FileLock(f"{stem}.lock", timeout=WAIT_SECONDS))
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        # An NFS mount with no lock service still creates a file exclusively.
        stack.enter_context(SoftFileLock(f"{stem}.held", timeout=WAIT_SECONDS))
