"""Looks at a path's state, even where a program has set a mode that shuts its owner out."""

import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from clio_coder.builtin_plugins.common.paths import open_to_read

MAX_DIGESTED_BYTES = 1 << 20


class Stamp(NamedTuple):
    """What tells one state of a path from another. A folder's contents are no part of it."""

    mode: int
    size: int = 0
    mtime_ns: int = 0
    inode: int = 0

    @classmethod
    def of(cls, info: os.stat_result) -> "Stamp":
        if stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
            return cls(info.st_mode, info.st_size, info.st_mtime_ns, info.st_ino)
        return cls(info.st_mode)


def look_at(path: bytes) -> os.stat_result | None:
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
    info = look_at(path)
    return info and Stamp.of(info)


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
