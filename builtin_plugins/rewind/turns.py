"""Keeps a restore and a turn, in whichever processes, from writing over each other.

A turn shares a lock from its first change to its end. The system frees it if the process dies.
"""

import fcntl
from pathlib import Path
from typing import BinaryIO

from clio_coder.schemas.errors import UserError

LOCK = "turns"


def claim(folder: Path) -> BinaryIO:
    """Mark a turn as running until the result is closed. The caller holds the store."""
    lock = (folder / LOCK).open("a+b")
    fcntl.flock(lock, fcntl.LOCK_SH)
    return lock


def require_none(folder: Path) -> None:
    """The caller holds the store, so no turn can make its first change meanwhile."""
    try:
        with (folder / LOCK).open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UserError(
            "A turn is running in this workspace, so nothing was changed. "
            "Stop it, or wait for its end."
        ) from None
