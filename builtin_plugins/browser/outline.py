"""A page as the model reads it: the accessibility tree, one element a line."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from clio_coder.builtin_plugins.common.text import one_line

Node = str | dict[str, Any]
MOST_CHARACTERS = 12_000
MOST_IN_A_LINE = 2_000
_SHOWN_APART = ("role", "name", "text", "children", "baseURI", "cursor")


def frame_refs(nodes: Sequence[Node]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, dict):
            if node["role"] == "iframe" and "ref" in node:
                yield node["ref"]
            yield from frame_refs(node.get("children", ()))


def lines_of(
    nodes: Sequence[Node],
    closed: Mapping[str, str],
    scrub: Callable[[str, bool], str],
    indent: str = "",
) -> Iterator[str]:
    """`closed` has the site of each frame, by its ref, whose content the agent may not read."""

    def text(value: object, is_typed: bool = False) -> str:
        return one_line(scrub(str(value), is_typed), MOST_IN_A_LINE)

    for node in nodes:
        if isinstance(node, str):
            yield f"{indent}- text: {text(node)}"
            continue
        line = f"{indent}- {node['role']}"
        if "name" in node:
            line += f" {json.dumps(text(node['name']), ensure_ascii=False)}"
        for key, value in node.items():
            if key not in _SHOWN_APART:
                line += f" [{key}]" if value is True else f" [{key}={text(value)}]"
        if site := closed.get(node.get("ref", "")):
            yield f"{line}: (shows {site}, which is not allowed; open that site to ask)"
        else:
            is_typed = node["role"] in ("textbox", "searchbox", "combobox", "spinbutton")
            yield f"{line}: {text(node['text'], is_typed)}" if "text" in node else line
            yield from lines_of(node.get("children", ()), closed, scrub, f"{indent}  ")


def excerpt(lines: Sequence[str], wanted: str, offset: int) -> str:
    if wanted:
        lines = [line.strip() for line in lines if wanted.casefold() in line.casefold()]
    kept, size = [], 0
    for line in lines[offset:]:
        if (size := size + len(line) + 1) > MOST_CHARACTERS:
            break
        kept.append(line)
    if (end := offset + len(kept)) < len(lines):
        kept.append(f"[{len(lines) - end:,} more lines: read with offset={end}, or with `text`.]")
    return "\n".join(kept) or ("(No line has that text.)" if wanted else "(Nothing to read.)")
