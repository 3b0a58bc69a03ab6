"""Text that is safe to show, store and send, and lenient readers of names and headers."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from clio_coder.schemas.reader import Document, FileError, encoding_of, read_bytes

# Control characters but tab and newline, and those that reorder the text around them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_UNQUOTED_VALUE = r"""(?m)^(description|argument-hint):[ \t]+([^\s"'|>].*)"""


def escape_controls(text: str) -> str:
    """Spell out whatever would steer a terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 200) -> str:
    line = escape_controls(" ".join(text.split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def encodable(text: str) -> str:
    """Spell out the lone surrogates that undecodable file names and arguments turn into."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def decoded(data: bytes) -> str:
    """Return the text of a file as editors save it, with plain newlines."""
    return data.decode(encoding_of(data), errors="replace").replace("\r\n", "\n")


def head_and_tail(text: str, limit: int) -> str:
    """Cut the middle out of a text of more than `limit` bytes, and say how much went."""
    data = text.encode(errors="backslashreplace")
    if len(data) <= limit:
        return text
    half = max(limit // 2, 1)
    head, tail = data[:half].decode(errors="ignore"), data[-half:].decode(errors="ignore")
    return f"{head}\n[… {len(data) - 2 * half:,} bytes cut …]\n{tail}"


def cut_diff(diff: str, limit: int) -> str:
    """Keep whole lines from the start, so that each has the number that its hunk gives it."""
    data = diff.encode(errors="backslashreplace")
    if len(data) <= limit:
        return diff
    kept = data[: data.rfind(b"\n", 0, limit) + 1]
    left = counted(len(data[len(kept) :].splitlines()), "more line")
    return f"{kept.decode()}[… {left} not shown]\n"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def timestamp(seconds: float | None = None) -> str:
    """Return a moment, by default this one, in ISO 8601 and UTC."""
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def local_time(stamp: str) -> str:
    return datetime.fromisoformat(stamp).astimezone().strftime("%Y-%m-%d %H:%M")


def parameters_in(name: str) -> int | None:
    """Return the size that a model's name gives, as in `SmolLM3-3B` but not `8x7B` or `A3B`."""
    # A size in millions has three digits; `1M` is the length of a context.
    found = re.search(
        r"(?i)(?<![a-z\d.])(\d+(?:\.\d+)?(?=b)|\d{3}(?:\.\d+)?)([bm])(?![a-z\d])", name
    )
    return round(float(found[1]) * (1e9 if found[2] in "bB" else 1e6)) if found else None


def read_front_matter(head: str, path: Path, first_line: int) -> Document:
    try:
        return read_bytes(head, path, first_line=first_line)
    except FileError:
        # As in `description: Use when: ...` and `argument-hint: [a] [b]`.
        return read_bytes(re.sub(_UNQUOTED_VALUE, _quoted, head), path, first_line=first_line)


def _quoted(line: re.Match[str]) -> str:
    return "{}: '{}'".format(line[1], line[2].rstrip().replace("'", "''"))


def rename_arguments(arguments: Mapping[str, Any], **others: tuple[str, ...]) -> dict[str, Any]:
    """Give each argument its proper name, where exactly one spelling of it was used."""
    result = dict(arguments)
    for name, spellings in others.items():
        used = [spelling for spelling in spellings if spelling in result]
        if name not in result and len(used) == 1:
            result[name] = result.pop(used[0])
    return result
