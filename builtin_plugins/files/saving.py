"""Puts new bytes in a file's place, keeping its mode, owner, attributes and other names.

Unlike `common.atomic`, this works in a folder that is held open and never follows a link.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

KEPT_COPY = ".before-edit"
_STEM_CHARACTERS = 50
# Someone else's file, a closed folder or a mount point can still be written in place.
_CANNOT_REPLACE = (errno.EPERM, errno.EACCES, errno.EBUSY, errno.EINVAL, errno.EROFS)


class Original(NamedTuple):
    handle: int
    status: os.stat_result
    """From before `data` was read."""
    data: bytes


def save(folder: int, name: str, data: bytes, original: Original | None) -> None:
    if original is None:
        return _replace(folder, name, data, None)
    if original.status.st_nlink == 1:
        try:
            return _replace(folder, name, data, original)
        except OSError as error:
            if error.errno not in _CANNOT_REPLACE:
                raise
    return _write_in_place(folder, name, data, original)


def _replace(folder: int, name: str, data: bytes, original: Original | None) -> None:
    draft = f".clio-{os.urandom(6).hex()}.tmp"
    with _new_file(folder, draft, 0o600 if original else 0o666) as handle:
        _write_at(handle, data, 0)
        if original:
            _copy_metadata(original, handle)
        os.fsync(handle)
        _check_untouched(folder, name, original)
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


def _write_in_place(folder: int, name: str, data: bytes, original: Original) -> None:
    """No one step does this, so a copy stands beside the file for as long as it may be mixed."""
    copy = _keep_copy(folder, name, original.data)
    try:
        _check_untouched(folder, name, original)
    except OSError:
        _drop_copy(folder, copy)
        raise
    try:
        _overwrite(original.handle, data, len(original.data))
    except OSError:
        _put_back(original, copy)
        _drop_copy(folder, copy)
        raise
    _drop_copy(folder, copy)


def _keep_copy(folder: int, name: str, data: bytes) -> str | None:
    """Return the copy's name, or None if the folder takes no new files."""
    copy = f"{name[:_STEM_CHARACTERS]}.{os.urandom(3).hex()}{KEPT_COPY}"
    try:
        with _new_file(folder, copy, 0o600) as handle:
            _write_at(handle, data, 0)
            os.fsync(handle)
    except OSError as error:
        if error.errno in _CANNOT_REPLACE:
            return None
        raise
    return copy


def _drop_copy(folder: int, copy: str | None) -> None:
    if copy:
        with contextlib.suppress(OSError):
            os.unlink(copy, dir_fd=folder)


def _overwrite(handle: int, data: bytes, old_size: int) -> None:
    # Growing first makes most full disks fail before any old byte is gone.
    _write_at(handle, data[old_size:], old_size)
    _write_at(handle, data[:old_size], 0)
    os.ftruncate(handle, len(data))
    os.fsync(handle)


def _put_back(original: Original, copy: str | None) -> None:
    try:
        os.ftruncate(original.handle, len(original.data))
        _write_at(original.handle, original.data, 0)
    except OSError as error:
        remedy = f"What it held is beside it, in {copy}" if copy else "Tell the user"
        raise OSError(error.errno, f"{error.strerror}, and it may be damaged. {remedy}") from None


@contextlib.contextmanager
def _new_file(folder: int, name: str, mode: int) -> Iterator[int]:
    """Make a file that is removed again if writing it fails."""
    handle = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
    try:
        yield handle
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(name, dir_fd=folder)
        raise
    finally:
        os.close(handle)


def _copy_metadata(original: Original, handle: int) -> None:
    status, drafted = original.status, os.fstat(handle)
    if (status.st_uid, status.st_gid) != (drafted.st_uid, drafted.st_gid):
        os.fchown(handle, status.st_uid, status.st_gid)
    os.fchmod(handle, stat.S_IMODE(status.st_mode))
    # Access control lists are among these. Not every system or file system has them.
    with contextlib.suppress(OSError, AttributeError):
        for attribute in os.listxattr(original.handle):
            with contextlib.suppress(OSError):
                os.setxattr(handle, attribute, os.getxattr(original.handle, attribute))


def _check_untouched(folder: int, name: str, original: Original | None) -> None:
    """Look once more at the last moment, since an editor may have saved while we worked."""
    try:
        now = _version(os.stat(name, dir_fd=folder, follow_symlinks=False))
    except FileNotFoundError:
        now = None
    if now != (_version(original.status) if original else None):
        raise OSError(errno.ESTALE, "Another program changed it just now. Read it again")


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _write_at(handle: int, data: bytes, offset: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(handle, memoryview(data)[done:], offset + done)
