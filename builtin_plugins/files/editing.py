"""Replacements in a text, which leave every other character and line ending as it was."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise

from clio_coder.builtin_plugins.files.content import is_unicode, legible
from clio_coder.builtin_plugins.files.matching import Change, locate, shared_start
from clio_coder.builtin_plugins.files.tools import Replacement
from clio_coder.schemas.errors import UserError

MAX_EDITS = 500
OTHER_ENCODING = "The file is not UTF-8, and this change could damage its other characters."
CONVERT = "Edit only its ASCII parts, or convert it with iconv first."


def edited(text: str, edits: Sequence[Replacement]) -> str:
    """Apply all the edits, each found in the original text, or raise why one can't be."""
    if len(edits) > MAX_EDITS:
        raise UserError(f"A call may have {MAX_EDITS} edits. Split them, or use write.")
    if not edits:
        raise UserError("edits is empty. Give at least one {oldText, newText}.")
    plain = _with_lf(text)
    changes = []
    for number, edit in enumerate(edits, 1):
        try:
            old, new = _with_lf(edit.old_text), _with_lf(edit.new_text)
            places = re.finditer(re.escape(old), plain) if edit.replace_all and old else ()
            changes += [Change(*at.span(), new) for at in places] or [locate(plain, old, new)]
        except UserError as error:
            raise UserError(f"Edit {number}: {error}" if len(edits) > 1 else str(error)) from None
    changes.sort()
    if any(earlier.end > later.start for earlier, later in pairwise(changes)):
        raise UserError("Two edits overlap. Join them into one.")
    if not is_unicode(text):
        for change in changes:
            _check_spares_other_bytes(plain, change)
    return _applied(text, changes)


def rewritten(text: str, content: str) -> str:
    """Return a file's new content with the line endings that most of its lines had."""
    if not is_unicode(text):
        stand_ins = {legible(byte) for byte in set(re.findall("[\udc80-\udcff]", text))}
        if not content.isascii() or any(stand_in in content for stand_in in stand_ins):
            raise UserError(f"{OTHER_ENCODING} {CONVERT}")
    content = content.removeprefix("\ufeff") if text else content
    is_crlf = text.count("\r\n") * 2 > text.count("\n")
    return _with_lf(content).replace("\n", "\r\n") if is_crlf else content


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n")


def _check_spares_other_bytes(plain: str, change: Change) -> None:
    old = plain[change.start : change.end]
    first_changed = change.start + shared_start(old, change.text)
    # In GBK and Shift JIS, what looks like a letter after a high byte is half of a character.
    splits_character = re.match("[^\0-\x7f][@-~]", plain[max(first_changed - 1, 0) :][:2])
    if splits_character or any(not c.isascii() and c not in old for c in change.text):
        raise UserError(f"{OTHER_ENCODING} {CONVERT}")


def _applied(text: str, changes: list[Change]) -> str:
    # Where each CRLF stands once the earlier ones have lost their CR.
    crlfs = [found.start() - index for index, found in enumerate(re.finditer("\r\n", text))]
    pieces, done = [], 0
    for change in changes:
        start, end = (at + bisect_left(crlfs, at) for at in (change.start, change.end))
        new = _with_endings(text[start:end], change.text, _ending_at(text, end))
        pieces += [text[done:start], new]
        done = end
    return "".join([*pieces, text[done:]])


def _ending_at(text: str, position: int) -> str:
    """Return the ending of the line at a position or, if it has none, of the one before."""
    at = text.find("\n", position)
    at = text.rfind("\n") if at < 0 else at
    return "\r\n" if at > 0 and text[at - 1] == "\r" else "\n"


def _with_endings(old: str, new: str, last_ending: str) -> str:
    """Give each new line the ending of the line that it replaces or follows."""
    endings = [*re.findall("\r?\n", old), last_ending]
    if len(set(endings)) == 1:
        return new.replace("\n", last_ending)
    lines = new.split("\n")
    pieces = []
    for _, i1, i2, j1, j2 in SequenceMatcher(None, _with_lf(old).split("\n"), lines).get_opcodes():
        for step, line in enumerate(lines[j1:j2]):
            pieces += [line, endings[min(i1 + step, max(i2 - 1, 0))]]
    return "".join(pieces[:-1])
