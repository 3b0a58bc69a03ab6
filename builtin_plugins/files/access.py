"""Opens what admission approved, and replaces a file keeping its mode, owner and links.

A contained command can swap a link after the rules have looked at a path. So a path is resolved
once more, that result is checked, and it is opened a name at a time without following any link.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from clio_coder.builtin_plugins.common.fs import is_in_scope, is_under, resolved, shown
from clio_coder.builtin_plugins.common.secrets import is_secret
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Containment
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.tools import Call

MAX_COMPARED = 5000
NO_LINKS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
# O_PATH passes through a folder that may be entered but not listed, as on shared machines.
_PASSING = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
KEPT_COPY = ".before-edit"
_STEM_CHARACTERS = 50
# Someone else's file, a closed folder or a mount point can still be written in place.
_CANNOT_REPLACE = (errno.EPERM, errno.EACCES, errno.EBUSY, errno.EINVAL, errno.EROFS)


class MissingPath(UserError):
    pass


def nearest_spelling(path: Path) -> Path | None:
    """Mend each name on the way that is only a slip away from one that exists."""
    from difflib import get_close_matches

    found = Path("/")
    for name in path.parts[1:]:
        if not os.path.lexists(found / name):
            names: dict[str, str] = {}
            with contextlib.suppress(OSError), os.scandir(found) as entries:
                names = {entry.name.lower(): entry.name for entry in islice(entries, MAX_COMPARED)}
            if not (near := get_close_matches(name.lower(), names, 1, 0.75)):
                return None
            name = names[near[0]]
        found /= name
    return found if found.exists() else None


def readable_target(path: Path, session: Session) -> Path:
    target = resolved(path)
    is_process_state = target.parts[1:2] == ("proc",) and target.name in ("environ", "mem")
    is_git_config = target.parts[-2:] == (".git", "config")
    if is_process_state or is_git_config or is_secret(target, session.settings.directories):
        raise UserError(f"{shown(path, session.workspace)} leads to a secret, so it stays closed.")
    return target


def writable_target(path: Path, call: Call, containment: Containment) -> Path:
    session = call.session
    target = readable_target(path, session)
    refusal = f"Did not write {shown(path, session.workspace)}: it leads to {target}"
    if not _is_within_scope(target, session):
        raise UserError(f"{refusal}, which is outside this run's scope.")
    is_inside = is_under(target, containment.writable)
    if session.autonomy == "unconfined" and call.unsandboxed:
        return target
    if is_inside and not is_under(target, containment.protected):
        return target
    if not call.unsandboxed:
        raise UserError(f"{refusal}, which this session may not write.")
    # Leave was given for the place that the link led to then, which may be another by now.
    if is_under(path, containment.writable) and target != Path(os.path.normpath(path)):
        raise UserError(f"{refusal} through a link. Give that path itself.")
    return target


def _is_within_scope(target: Path, session: Session) -> bool:
    if not (scope := session.authority.scope):
        return True
    workspace = session.workspace
    return is_under(target, [workspace]) and is_in_scope(shown(target, workspace), scope)


@contextlib.contextmanager
def folder_handle(folder: Path, *, create: bool = False) -> Iterator[int]:
    """Hold a resolved folder open, so that names in it can't come to mean another place."""
    handle = os.open("/", _PASSING)
    try:
        for name in folder.parts[1:]:
            try:
                inner = os.open(name, _PASSING, dir_fd=handle)
            except FileNotFoundError:
                if not create:
                    raise
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=handle)
                inner = os.open(name, _PASSING, dir_fd=handle)
            os.close(handle)
            handle = inner
        yield handle
    finally:
        os.close(handle)


def open_file(folder: int, name: str, *, to_write: bool = False) -> BinaryIO:
    """Open a regular file. Anything else may block, or act on being opened, and is refused."""
    _require_regular(os.stat(name or ".", dir_fd=folder, follow_symlinks=False))
    handle = os.open(name, NO_LINKS | (os.O_RDWR if to_write else os.O_RDONLY), dir_fd=folder)
    try:
        _require_regular(os.fstat(handle))
    except OSError:
        os.close(handle)
        raise
    return open(handle, "rb")


def _require_regular(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, "It is a folder; ls lists it")
    if stat.S_ISLNK(status.st_mode):
        raise OSError(errno.ELOOP, "It is a link that loops, or was swapped just now")
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "It is a pipe, socket or device, not a regular file")


@contextlib.contextmanager
def explained(verb: str, name: str) -> Iterator[None]:
    """Turn the system's errors into one message that names the path as the model gave it."""
    try:
        yield
    except FileNotFoundError:
        raise MissingPath(f"Could not {verb} {name}: it does not exist.") from None
    except OSError as error:
        remedy = " Free some space." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        raise UserError(f"Could not {verb} {name}. {error.strerror}.{remedy}") from None


class Original(NamedTuple):
    handle: int
    status: os.stat_result
    """From before `data` was read."""
    data: bytes


def save(folder: int, name: str, data: bytes, original: Original | None) -> None:
    """Unlike `write_atomically`, this works in a folder that is held open, and follows no link."""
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
