"""The `write` and `edit` tools: check that the file is as it was read, then change it whole."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pygit2

from clio_coder.builtin_plugins.common.documents import for_diff, is_notebook, read_cells
from clio_coder.builtin_plugins.common.fs import shown
from clio_coder.builtin_plugins.common.text import counted, cut_diff, encodable
from clio_coder.builtin_plugins.files.access import (
    Original,
    explained,
    folder_handle,
    open_file,
    save,
)
from clio_coder.builtin_plugins.files.contract import Change, EditCell, WriteFile
from clio_coder.builtin_plugins.files.editing import edited, rewritten
from clio_coder.builtin_plugins.files.reading import (
    MAX_LOADED_BYTES,
    Encoding,
    encoding_of,
    is_unicode,
    legible,
    stamp_of_bytes,
)
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError

MAX_DIFF_BYTES = 200_000


class Changed(NamedTuple):
    result: ToolResult
    stamp: str
    old: str
    new: str


def change(request: Change, target: Path, seen: str | None) -> Changed:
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
                _check_holds_no_news(original, request.call.session.began_at)
            old, new, encoding = _texts(request, original.data if original else b"")
            _check_keeps_secrets(old, new)
        except UserError as error:
            raise UserError(f"Did not change {request.path}. {error}") from None
        data = encoding.encode(new)
        if original and data == original.data:
            result = ToolResult(f"{request.path} already has this content.")
            return Changed(result, stamp_of_bytes(data), old, new)
        diff, added, removed = _diff(old, new, shown(target, request.call.session.workspace))
        save(folder, target.name, data, original)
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


def _check_holds_no_news(original: Original, began_at: float) -> None:
    """The model may have seen the file through the shell, before the user saved it."""
    if original.data and original.status.st_mtime > began_at:
        raise UserError(
            "It was saved during this conversation, and you have not read it. Read it first."
        )


def _texts(request: Change, before: bytes) -> tuple[str, str, Encoding]:
    """Return the file's text as it is and as it should be, and what it is written in."""
    if (encoding := encoding_of(before)) is None:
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
    if (cells := (for_diff(name, before), for_diff(name, after)))[0] != cells[1]:
        before, after = cells
    patch = pygit2.Patch.create_from(before, after, flag=pygit2.enums.DiffOption.FORCE_TEXT)
    _, added, removed = patch.line_stats
    _, at, hunks = patch.data.decode().partition("\n@@")
    diff = encodable(f"--- a/{name}\n+++ b/{name}") + at + hunks if at else ""
    return cut_diff(diff, MAX_DIFF_BYTES), added, removed
