"""Opens the path that admission approved, and no other.

A contained command can swap a link after the rules have looked at a path. So a path is resolved
once more, that result is checked, and it is opened a name at a time without following any link.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from clio_coder.builtin_plugins.common.fs import display_path, is_under, resolved
from clio_coder.builtin_plugins.common.secrets import is_secret
from clio_coder.builtin_plugins.common.workspace import is_in_scope
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Containment
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.tools import Call

MAX_COMPARED = 5000
NO_LINKS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
# O_PATH passes through a folder that may be entered but not listed, as on shared machines.
_PASSING = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


class MissingPath(UserError):
    """A path that doesn't exist, for which the tool goes on to suggest another."""


def nearest_spelling(path: Path) -> Path | None:
    """Mend each name on the way that is only a slip away from one that exists."""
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
        raise UserError(
            f"{display_path(path, session.workspace)} leads to a secret, so it stays closed."
        )
    return target


def writable_target(path: Path, call: Call, containment: Containment) -> Path:
    session = call.session
    target = readable_target(path, session)
    refusal = f"Did not write {display_path(path, session.workspace)}: it leads to {target}"
    if not _is_within_scope(target, session):
        raise UserError(f"{refusal}, which is outside this run's scope.")
    is_inside = is_under(target, containment.writable)
    if session.autonomy == "unconfined" and call.unsandboxed:
        return target
    if is_inside and not is_under(target, containment.protected):
        return target
    if not call.unsandboxed:
        raise UserError(f"{refusal}, which this session may not write.")
    # The approval was for the place that the link led to then, which may be another by now.
    if is_under(path, containment.writable) and target != Path(os.path.normpath(path)):
        raise UserError(f"{refusal} through a link. Give that path itself.")
    return target


def _is_within_scope(target: Path, session: Session) -> bool:
    if not (scope := session.authority.scope):
        return True
    workspace = session.workspace
    return is_under(target, [workspace]) and is_in_scope(display_path(target, workspace), scope)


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
