"""Reads the front matter of a skill, a prompt or an agent, as leniently as other agents do."""

import re
from pathlib import Path

from clio_coder.schemas.reader import Document, FileError, read_bytes

BARE_TEXT = r"""(?m)^(description|argument-hint):[ \t]+([^\s"'|>].*)"""


def read_front_matter(head: str, path: Path, first_line: int) -> Document:
    try:
        return read_bytes(head, path, first_line=first_line)
    except FileError:
        # As in `description: Use when: ...` and `argument-hint: [a] [b]`.
        return read_bytes(re.sub(BARE_TEXT, _quoted, head), path, first_line=first_line)


def _quoted(line: re.Match[str]) -> str:
    return "{}: '{}'".format(line[1], line[2].rstrip().replace("'", "''"))
