"""The tools that change a file: check that it is as it was read, then replace it whole.

The file keeps its mode, owner and hard links.
"""

import contextlib
import errno
import glob
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pygit2

from clio_coder.builtin_plugins.common.documents import for_diff, is_notebook, read_cells
from clio_coder.builtin_plugins.common.fs import display_path
from clio_coder.builtin_plugins.common.text import counted, cut_diff, encodable
from clio_coder.builtin_plugins.files.access import explained, folder_handle, open_file
from clio_coder.builtin_plugins.files.contract import ChangeRequest, EditCell, WriteFile
from clio_coder.builtin_plugins.files.editing import edited, rewritten
from clio_coder.builtin_plugins.files.reading import (
    MAX_LOADED_BYTES,
    Encoding,
    exact_encoding,
    is_unicode,
    legible,
    stamp_of_bytes,
)
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError

MAX_DIFF_BYTES = 200_000
KEPT_COPY = ".before-edit"
_STEM_CHARACTERS = 50
_FILE_CLOCK_LAG_SECONDS = 0.02
# Someone else's file, a closed folder or a mount point can still be written in place.
_CANNOT_REPLACE = (errno.EPERM, errno.EACCES, errno.EBUSY, errno.EINVAL, errno.EROFS)


class Original(NamedTuple):
    """An open file, as it was before the change."""

    handle: int
    status: os.stat_result
    """From before `data` was read."""
    data: bytes


class Changed(NamedTuple):
    result: ToolResult
    stamp: str
    old: str
    new: str


def change(request: ChangeRequest, target: Path, seen: str | None) -> Changed:
    """`seen` is the file's stamp when last read, if it was."""
    is_write = isinstance(request, WriteFile)
    may_be_new = is_write or (isinstance(request, EditCell) and request.action == "add")
    if request.path.endswith("/"):
        raise UserError(f"{request.path} names a folder. Give the path of a file.")
    with (
        explained("change", request.path),
        folder_handle(target.parent, create=may_be_new) as folder,
        _opened(folder, target.name, may_be_new=may_be_new) as original,
    ):
        try:
            if original:
                _check_changeable(original, seen)
            if original and is_write and seen is None:
                _check_not_saved_unseen(original, request.call.session.began_at)
            old, new, encoding = _texts(request, original.data if original else b"")
            _check_keeps_secrets(old, new)
        except UserError as error:
            raise UserError(f"Did not change {request.path}. {error}") from None
        data = encoding.encode(new)
        if original and data == original.data:
            result = ToolResult(f"{request.path} already has this content.")
            return Changed(result, stamp_of_bytes(data), old, new)
        diff, added, removed = _diff(old, new, display_path(target, request.call.session.workspace))
        _outlast_bytecode(target)
        _save(folder, target.name, data, original)
    verb = "Wrote" if is_write else "Edited"
    text = f"{verb if original else 'Created'} {request.path} (+{added} -{removed} lines)."
    result = ToolResult(text, details={"diff": diff, "diff_lines": [added, removed]})
    return Changed(result, stamp_of_bytes(data), old, new)


@contextlib.contextmanager
def _opened(folder: int, name: str, *, may_be_new: bool) -> Iterator[Original | None]:
    try:
        file = open_file(folder, name, to_write=True)
    except FileNotFoundError:
        if not may_be_new:
            raise
        yield None
        return
    with file:
        status = os.fstat(file.fileno())
        yield Original(file.fileno(), status, file.read(min(status.st_size, MAX_LOADED_BYTES)))


def _check_changeable(original: Original, seen: str | None) -> None:
    if not original.status.st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH):
        raise UserError("It is read-only. If it should be changed, chmod it first.")
    if original.status.st_size > MAX_LOADED_BYTES:
        raise UserError(f"It has more than {counted(MAX_LOADED_BYTES, 'byte')}. Use bash.")
    if seen is not None and stamp_of_bytes(original.data) != seen:
        raise UserError("It changed since you read it. Read it again, and keep those changes.")


def _check_not_saved_unseen(original: Original, began_at: float) -> None:
    """The model may have seen the file through the shell, before the user saved it."""
    if original.data and original.status.st_mtime > began_at:
        raise UserError(
            "It was saved during this conversation, and you have not read it. Read it first."
        )


def _texts(request: ChangeRequest, before: bytes) -> tuple[str, str, Encoding]:
    """Return the file's text as it is and as it should be, and what it is written in."""
    if (encoding := exact_encoding(before)) is None:
        raise UserError("It is a binary file. Change or remove it with bash.")
    old = encoding.decode(before)
    has_cells = is_notebook(request.path) and read_cells(old.encode(errors="replace")) is not None
    if isinstance(request, WriteFile):
        _check_is_unicode(request.text)
        if is_notebook(request.path) and (
            read_cells(request.text.encode()) is None or '"nbformat"' not in request.text
        ):
            raise UserError("That is no valid notebook. Build it by cells, with `notebook`.")
        return old, rewritten(old, request.text), encoding
    if isinstance(request, EditCell):
        from clio_coder.builtin_plugins.files.notebooks import with_cell

        _check_is_unicode(request.source)
        if not is_notebook(request.path):
            raise UserError("A notebook's name ends in .ipynb.")
        return old, rewritten(old, with_cell(old, request)), encoding
    for edit in request.edits:
        _check_is_unicode(edit.new_text)
    if has_cells:
        from clio_coder.builtin_plugins.files.notebooks import with_edits

        return old, rewritten(old, with_edits(old, request.edits)), encoding
    return old, edited(old, request.edits), encoding


def _check_keeps_secrets(old: str, new: str) -> None:
    marks = ("[redacted:known]", "[redacted:shape]")
    if old and any(mark in new and mark not in old for mark in marks):
        raise UserError(
            "The new text holds a [redacted] mark, where the file has a secret that you were not "
            "shown. Use edit on the text around it."
        )


def _check_is_unicode(text: str) -> None:
    if not is_unicode(text):
        raise UserError("The new text holds half of a surrogate pair. Send the whole character.")


def _diff(old: str, new: str, name: str) -> tuple[str, int, int]:
    """Return a unified diff, and how many lines it adds and removes."""
    before, after = legible(old).encode(), legible(new).encode()
    old_cells, new_cells = for_diff(name, before), for_diff(name, after)
    if old_cells != new_cells:
        before, after = old_cells, new_cells
    patch = pygit2.Patch.create_from(before, after, flag=pygit2.enums.DiffOption.FORCE_TEXT)
    _, added, removed = patch.line_stats
    _, at, hunks = patch.data.decode().partition("\n@@")
    diff = encodable(f"--- a/{name}\n+++ b/{name}") + at + hunks if at else ""
    return cut_diff(diff, MAX_DIFF_BYTES), added, removed


def _outlast_bytecode(target: Path) -> None:
    """Wait for the next second if Python compiled the file in this one.

    It knows a source by its size and the whole second of its last change, so a check would go on
    running the old code after `min` became `max`.
    """
    now = time.time() - _FILE_CLOCK_LAG_SECONDS
    caches = (target.parent / "__pycache__").glob(f"{glob.escape(target.stem)}.*.pyc")
    with contextlib.suppress(OSError):
        if target.suffix == ".py" and any(cache.stat().st_mtime >= int(now) for cache in caches):
            time.sleep(1 - now % 1)


def _save(folder: int, name: str, data: bytes, original: Original | None) -> None:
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
        _restore(original, copy)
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


def _restore(original: Original, copy: str | None) -> None:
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
