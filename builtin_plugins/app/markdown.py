"""Markdown as a tree of known tags, so that the window never parses text as HTML."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from clio_coder.builtin_plugins.app.highlight import highlighted

Piece = str | dict[str, Any]

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_WEB = re.compile(r"https?://", re.IGNORECASE)
_BARE_ADDRESS = re.compile(r"""(https?://[^\s<>"]*[^\s<>"'.,:;!?)\]])""")


def markdown_tree(text: str) -> list[Piece]:
    tokens = _PARSER.parse(text)
    if _depth(tokens) >= _PARSER.options["maxNesting"] - 1:
        # The parser drops blocks from that depth on, and deep emphasis would overflow our stack.
        return [_code(text)]
    return list(_pieces(SyntaxTreeNode(tokens).children, is_in_link=False))


def _depth(tokens: Iterable[Token]) -> int:
    return max((token.level + _depth(token.children or ()) for token in tokens), default=0)


def _pieces(nodes: Iterable[SyntaxTreeNode], *, is_in_link: bool) -> Iterator[Piece]:
    for node in nodes:
        match node.type:
            case "text":
                yield from [node.content] if is_in_link else _with_links(node.content)
            case "softbreak":
                yield "\n"
            case "code_inline":
                yield {"tag": "code", "children": [node.content]}
            case "fence" | "code_block":
                yield _code(node.content, node.info.strip())
            case "link" | "image":
                yield from _link(node)
            case _:
                children = _pieces(node.children, is_in_link=is_in_link)
                if node.type == "inline" or node.hidden:
                    yield from children
                else:
                    yield {"tag": node.tag, "children": list(children), **_layout(node)}


def _layout(node: SyntaxTreeNode) -> dict[str, object]:
    """Return the number that a list starts at, or the side that a table's column keeps to."""
    if "style" in node.attrs:
        return {"align": str(node.attrs["style"]).removeprefix("text-align:")}
    return {"start": node.attrs["start"]} if "start" in node.attrs else {}


def _code(text: str, language: str = "") -> Piece:
    children = [
        {"tag": "span", "kind": kind, "children": [run]} if kind else run
        for kind, run in highlighted(text.rstrip("\n") + "\n", language.lower())
    ]
    return {"tag": "pre", "language": language, "children": children}


def _link(node: SyntaxTreeNode) -> list[Piece]:
    """An image is a link too: loading it unasked would tell its host what the address holds."""
    address = str(node.attrs.get("href") or node.attrs.get("src") or "")
    label = list(_pieces(node.children, is_in_link=True)) or [address]
    return [{"tag": "a", "href": address, "children": label}] if _WEB.match(address) else label


def _with_links(text: str) -> Iterator[Piece]:
    for place, part in enumerate(_BARE_ADDRESS.split(text)):
        if part:
            yield {"tag": "a", "href": part, "children": [part]} if place % 2 else part
