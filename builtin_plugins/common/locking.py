"""Turns at changing a file, among processes that may share it over NFS."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, SoftFileLock, Timeout

from clio_coder.builtin_plugins.common.paths import name_for
from clio_coder.schemas.errors import UserError

WAIT_SECONDS = 60


@contextmanager
def locked(path: Path, state: Path | None = None) -> Iterator[None]:
    """The lock lies beside the file, or for a project's file in the `state` folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    stem = state / "locks" / name_for(path) if state else path.with_name(f".{path.name}")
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
    try:
        stack.enter_context(FileLock(f"{stem}.lock", timeout=WAIT_SECONDS))
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        # An NFS mount with no lock service still creates a file exclusively.
        stack.enter_context(SoftFileLock(f"{stem}.held", timeout=WAIT_SECONDS))
