"""The JSON of the app's API: requests, replies, and Markdown and code as trees of known tags."""

import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import Any, TypeVar

import msgspec
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode
from pygments.lexers import get_all_lexers, get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, String, _TokenType, is_token_subtype
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from clio_coder.builtin_plugins.common.text import escape_controls
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe, root_cause
from clio_coder.schemas import bus as messages
from clio_coder.schemas.errors import BadValue, UsageError, UserError

MAX_HIGHLIGHTED = 10_000
_LANGUAGES = {alias for _, aliases, _, _ in get_all_lexers(plugins=False) for alias in aliases}
_KINDS = {
    Comment: "comment",
    Keyword: "keyword",
    String: "string",
    Number: "number",
    Name.Function: "name",
    Name.Class: "name",
    Name.Tag: "name",
}
Element = str | dict[str, Any]
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_WEB = re.compile(r"https?://", re.IGNORECASE)
_BARE_ADDRESS = re.compile(r"""(https?://[^\s<>"]*[^\s<>"'.,:;!?)\]])""")
Value = TypeVar("Value")
MAX_BODY_MB = 16
SENT_BACK = ("id", "key", "keys", "fill")
"""Fields that return to us as they are, and so aren't made fit to show."""


# An answer is sent anew as it grows, with the same blocks in it each time.
@lru_cache(maxsize=64)
def _highlighted(code: str, language: str) -> tuple[tuple[str, str], ...]:
    """Return pairs of a kind and a text. Long code, or that of no known language, is one."""
    plain = (("", code),)
    if language not in _LANGUAGES or len(code) > MAX_HIGHLIGHTED:
        return plain
    lexer = get_lexer_by_name(language, stripnl=False)
    runs = groupby(lexer.get_tokens(code), lambda token: _kind(token[0]))
    coloured = tuple((kind, "".join(text for _, text in run)) for kind, run in runs)
    # Some lexers tidy what they read, and the window must show the very code.
    return coloured if "".join(text for _, text in coloured) == code else plain


def _kind(token: _TokenType) -> str:
    return next((kind for family, kind in _KINDS.items() if is_token_subtype(token, family)), "")


def markdown_tree(text: str) -> list[Element]:
    tokens = _PARSER.parse(text)
    if _depth(tokens) >= _PARSER.options["maxNesting"] - 1:
        # The parser drops blocks from that depth on, and deep emphasis would overflow our stack.
        return [_code(text)]
    return list(_elements(SyntaxTreeNode(tokens).children, is_in_link=False))


def _depth(tokens: Iterable[Token]) -> int:
    return max((token.level + _depth(token.children or ()) for token in tokens), default=0)


def _elements(nodes: Iterable[SyntaxTreeNode], *, is_in_link: bool) -> Iterator[Element]:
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
                children = _elements(node.children, is_in_link=is_in_link)
                if node.type == "inline" or node.hidden:
                    yield from children
                else:
                    yield {"tag": node.tag, "children": list(children), **_layout(node)}


def _layout(node: SyntaxTreeNode) -> dict[str, object]:
    """Return the number that a list starts at, or the side that a table's column keeps to."""
    if "style" in node.attrs:
        return {"align": str(node.attrs["style"]).removeprefix("text-align:")}
    return {"start": node.attrs["start"]} if "start" in node.attrs else {}


def _code(text: str, language: str = "") -> Element:
    children = [
        {"tag": "span", "kind": kind, "children": [run]} if kind else run
        for kind, run in _highlighted(text.rstrip("\n") + "\n", language.lower())
    ]
    return {"tag": "pre", "language": language, "children": children}


def _link(node: SyntaxTreeNode) -> list[Element]:
    """An image is a link too: loading it unasked would tell its host what the address holds."""
    address = str(node.attrs.get("href") or node.attrs.get("src") or "")
    label = list(_elements(node.children, is_in_link=True)) or [address]
    return [{"tag": "a", "href": address, "children": label}] if _WEB.match(address) else label


def _with_links(text: str) -> Iterator[Element]:
    for place, part in enumerate(_BARE_ADDRESS.split(text)):
        if part:
            yield {"tag": "a", "href": part, "children": [part]} if place % 2 else part


def encode(value: object) -> str:
    return msgspec.json.encode(_showable(msgspec.to_builtins(value, enc_hook=str))).decode()


def _showable(value: Any) -> Any:
    """Spell out characters that would disguise text, and turn Markdown nodes into trees."""
    if isinstance(value, str):
        return escape_controls(value)
    if isinstance(value, list | tuple):
        return [_showable(one) for one in value]
    if not isinstance(value, dict):
        return value
    if value.get("t") == "markdown" and isinstance(value.get("text"), str):
        tree = _showable(markdown_tree(value["text"]))
        return {"t": "markdown", "tone": value.get("tone"), "tree": tree}
    return {key: one if key in SENT_BACK else _showable(one) for key, one in value.items()}


def explain(failure: Exception) -> str:
    cause = root_cause(failure)
    return cause.in_form if isinstance(cause, BadValue) else describe(failure)


def endpoint(method: str, path: str, handler: Callable[[Request], Awaitable[object]]) -> Route:
    """A route below `/api` that answers with the handler's value, or with `{"error": ...}`."""

    async def respond(request: Request) -> Response:
        try:
            status, body = 200, encode(await handler(request))
        except Exception as failure:
            status = 400 if isinstance(root_cause(failure), UserError) else 500
            body = encode({"error": explain(failure)})
        return Response(body, status, media_type="application/json")

    return Route(f"/api{path}", respond, methods=[method])


async def read_body(request: Request, kind: type[Value], **fixed: object) -> Value:
    """Make a value of the body's fields and the path's, with those that the caller fixes."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_MB * 2**20:
            raise UsageError(f"That is over {MAX_BODY_MB} MB, so nothing was done. Send less.")
    try:
        fields = msgspec.json.decode(body or b"{}", type=dict[str, Any])
        return msgspec.convert(fields | request.path_params | fixed, kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"Nothing was done, as the request is faulty: {error}") from None


async def request_optional(bus: Bus, request: messages.Request[Value]) -> Value:
    """Send a request to a plugin that an installation may lack."""
    if not bus.serves(type(request)):
        topic = type(request).__module__.rpartition(".")[2]
        raise UserError(f"This installation has no {topic} plugin.")
    return await bus.request(request)
