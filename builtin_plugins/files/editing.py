"""Finds the place that an edit means, and replaces it without touching the rest."""

import heapq
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher, get_close_matches
from itertools import pairwise
from os.path import commonprefix
from typing import NamedTuple

from clio_coder.builtin_plugins.files.contract import Replacement
from clio_coder.builtin_plugins.files.reading import is_unicode, legible
from clio_coder.schemas.errors import UserError

# One character for one, so that positions stay the same.
_TYPOGRAPHY = str.maketrans("‘’‚“”„‐‑‒–—−\u00a0\u2009\u202f", "'''\"\"\"------   ")
MAX_POSITIONS = 6
MAX_SCANNED_LINES = 20_000
MAX_COMPARED_LINES = 50
SHOWN_WIDTH = 200
MAX_EDITS = 500
OTHER_ENCODING = "The file is not UTF-8, and this change could damage its other characters."
CONVERT = "Edit only its ASCII parts, or convert it with iconv first."


class Change(NamedTuple):
    """A span of the old text, and what replaces it."""

    start: int
    end: int
    text: str


def locate(text: str, old: str, new: str) -> Change:
    """Return the change that replaces `old`. All three have LF line endings."""
    if not old:
        if text:
            raise UserError("oldText is empty. Quote the lines beside the place, or use write.")
        return Change(0, 0, new)
    if not text:
        raise UserError("The file is empty. Use write.")
    if (start := _only_position(text, old)) is not None:
        return Change(start, start + len(old), new)
    if (
        start := _only_position(text.translate(_TYPOGRAPHY), old.translate(_TYPOGRAPHY))
    ) is not None:
        end = start + len(old)
        merged = _merged(old.split("\n"), text[start:end].split("\n"), new.split("\n"), str)
        return Change(start, end, "\n".join(merged))
    lines = text.split("\n")
    if old.strip() and (change := _by_lines(lines, old, new)):
        return change
    raise UserError(f"oldText is not in the file. {_nearest(lines, old)}")


def _prefix_length(one: str, other: str) -> int:
    return len(commonprefix([one, other]))  # noqa: RUF071 (these are texts, not paths)


def _only_position(text: str, part: str) -> int | None:
    positions: list[int] = []
    at = -1
    while len(positions) < MAX_POSITIONS and (at := text.find(part, at + 1)) >= 0:
        positions.append(at)
    if len(positions) > 1:
        numbers = ", ".join(str(text.count("\n", 0, at) + 1) for at in positions)
        more = ", …" if len(positions) == MAX_POSITIONS else ""
        raise UserError(
            f"oldText occurs more than once (lines {numbers}{more}). Quote more lines around it, "
            "or set replaceAll."
        )
    return positions[0] if positions else None


def _folded(lines: list[str]) -> str:
    return "".join(f"\n{' '.join(line.split())}" for line in lines).translate(_TYPOGRAPHY) + "\n"


def _by_lines(lines: list[str], old: str, new: str) -> Change | None:
    """Match whole lines whatever their white space, and indent the new ones as the file does."""
    old_lines = old.removesuffix("\n").split("\n")
    new_lines = (new.removesuffix("\n") if old.endswith("\n") else new).split("\n")
    folded = _folded(lines)
    if (at := _only_position(folded, _folded(old_lines))) is None:
        return None
    first = folded.count("\n", 0, at)
    actual = lines[first : first + len(old_lines)]
    pairs = {(_indent(a), _indent(b)) for a, b in zip(old_lines, actual, strict=True) if a.strip()}
    known = dict(pairs)
    if not len(pairs) == len(known) == len(set(known.values())):
        # The quote nests its lines in another way than the file, so its meaning is unclear.
        return None
    indent = _indenter(
        known, _indent_step(new_lines) or _indent_step(old_lines), _indent_step(lines)
    )
    start = sum(map(len, lines[:first])) + first
    end = start + len("\n".join(actual))
    if old.endswith("\n") and not new:
        has_newline = first + len(actual) < len(lines)
        return Change(start, end + 1 if has_newline else end, "")
    return Change(start, end, "\n".join(_merged(old_lines, actual, new_lines, indent)))


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _indent_step(lines: list[str]) -> str:
    """Return what these lines most often add to go one level deeper, if they ever do."""
    indents = [_indent(line) for line in lines if line.strip()]
    steps = Counter(b[len(a) :] for a, b in pairwise(indents) if b != a and b.startswith(a))
    return steps.most_common(1)[0][0] if steps else ""


def _indenter(known: dict[str, str], quoted_step: str, file_step: str) -> Callable[[str], str]:
    """Return what turns an indent of the quote's style into the file's."""
    file_step = file_step or ("\t" if "\t" in "".join(known.values()) else "    ")
    quoted_step = quoted_step or ("\t" if "\t" in "".join(known) else "    ")
    is_only_shifted = len({len(actual) - len(quoted) for quoted, actual in known.items()}) == 1
    if is_only_shifted and "\t" not in file_step + quoted_step:
        file_step = quoted_step = " "

    def convert(indent: str) -> str:
        base = min(known, key=lambda quoted: abs(len(quoted) - len(indent)))
        levels, rest = divmod(len(indent) - len(base), len(quoted_step))
        kept = known[base][: max(len(known[base]) + levels * len(file_step), 0)]
        return kept + file_step * levels + " " * rest

    return convert


def _merged(
    old: list[str], actual: list[str], new: list[str], indent: Callable[[str], str]
) -> list[str]:
    """Return the new lines, taking from the file whatever the edit did not mean to change."""
    merged = []
    for tag, i1, i2, j1, j2 in SequenceMatcher(None, old, new).get_opcodes():
        if tag == "equal":
            merged += actual[i1:i2]
            continue
        for at, line in enumerate(new[j1:j2], i1):
            body = line.lstrip(" \t")
            if at < i2:
                body = _merged_line(old[at].lstrip(" \t"), actual[at].lstrip(" \t"), body)
            merged.append(indent(_indent(line)) + body if body else line)
    return merged


def _merged_line(old: str, actual: str, new: str) -> str:
    if old.translate(_TYPOGRAPHY) != actual.translate(_TYPOGRAPHY):
        return new
    head = _prefix_length(old, new)
    tail = _prefix_length(old[head:][::-1], new[head:][::-1])
    return actual[:head] + new[head : len(new) - tail] + actual[len(actual) - tail :]


def _nearest(lines: list[str], old: str) -> str:
    quoted = [line.strip()[:SHOWN_WIDTH] for line in old.split("\n")]
    longest = max(quoted, key=len)
    candidates = [line.strip()[:SHOWN_WIDTH] for line in lines]
    closest = longest if longest in candidates else _closest(longest, candidates)
    if closest is None:
        return "Nothing in it is close. Read the file again."
    first = max(candidates.index(closest) - min(quoted.index(longest), 10) - 1, 0)
    nearby = lines[first : first + min(len(quoted), 20) + 2]
    listing = "\n".join(legible(line[:SHOWN_WIDTH]) for line in nearby)
    return f"The nearest lines, from line {first + 1}:\n{listing}"


def _closest(wanted: str, lines: list[str]) -> str | None:
    # difflib takes a millisecond or two for each long line, so it sees only the likeliest.
    pieces = [wanted[at : at + 4] for at in range(0, len(wanted), 4)]
    likeliest = heapq.nlargest(
        MAX_COMPARED_LINES,
        dict.fromkeys(lines[:MAX_SCANNED_LINES]),
        key=lambda line: sum(piece in line for piece in pieces),
    )
    return next(iter(get_close_matches(wanted, likeliest, 1, 0.5)), None)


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
            positions = re.finditer(re.escape(old), plain) if edit.replace_all and old else ()
            changes += [Change(*at.span(), new) for at in positions] or [locate(plain, old, new)]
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
        escapes = {legible(byte) for byte in set(re.findall("[\udc80-\udcff]", text))}
        if not content.isascii() or any(escape in content for escape in escapes):
            raise UserError(f"{OTHER_ENCODING} {CONVERT}")
    content = content.removeprefix("\ufeff") if text else content
    is_crlf = text.count("\r\n") * 2 > text.count("\n")
    return _with_lf(content).replace("\n", "\r\n") if is_crlf else content


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n")


def _check_spares_other_bytes(plain: str, change: Change) -> None:
    old = plain[change.start : change.end]
    first_changed = change.start + _prefix_length(old, change.text)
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
