"""Edits YAML text through ruamel.yaml, in the style that it was written in."""

import io
import re
from collections.abc import Callable
from difflib import SequenceMatcher
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import RoundTripRepresenter, SafeRepresenter
from ruamel.yaml.util import load_yaml_guess_indent


class _SpellsNull(RoundTripRepresenter):
    yaml_representers = RoundTripRepresenter.yaml_representers | {
        type(None): SafeRepresenter.represent_none
    }


def rewrite(text: str, change: Callable[[Any], None]) -> str:
    editor = YAML()
    editor.preserve_quotes, editor.width = True, 4096
    editor.explicit_start = bool(re.search(r"(?m)^---", text))
    if re.search(r"\bnull\b", text):
        editor.Representer = _SpellsNull
    _, indent, offset = load_yaml_guess_indent(text)
    if offset is None:
        indent, offset = 4, 2
    step = re.search(r"(?m)^\w.*:.*\n( +)\w", text)
    editor.indent(mapping=len(step[1]) if step else 2, sequence=indent, offset=offset)
    tree = editor.load(text)
    change(tree)
    output = io.StringIO()
    editor.dump(tree, output)
    return output.getvalue()


def with_comments_in_place(before: str, after: str) -> str:
    """Mend what comes of ruamel hanging a comment on the value above it, not the key below.

    Removing that value takes the comment along, and adding a key after it strands the comment.
    """
    old, new = before.splitlines(), after.splitlines()
    lines: list[str] = []
    for verb, old_start, old_end, start, end in SequenceMatcher(
        None, old, new, False
    ).get_opcodes():
        place = len(lines)
        if verb == "insert":
            while place and _heads_something_else(lines[place - 1], new[start]):
                place -= 1
        lines[place:place] = new[start:end]
        if verb != "equal":
            lines += _lost_comments(old[old_start:old_end], after)
    return "\n".join(lines) + "\n"


def _heads_something_else(line: str, added: str) -> bool:
    return not line.strip() or (line.lstrip().startswith("#") and _margin(line) < _margin(added))


def _lost_comments(lines: list[str], after: str) -> list[str]:
    comments = [line for line in lines if line.lstrip().startswith("#")]
    lost = [line for line in comments if line.strip() not in after]
    return [line for line in lines if line in lost or not line.strip()]


def _margin(line: str) -> int:
    return len(line) - len(line.lstrip())
