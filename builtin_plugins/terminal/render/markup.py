"""Markdown a line at a time, and highlighted code and diffs."""

import re
from functools import cache, lru_cache
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

from pygments.token import Token, is_token_subtype
from pygments.token import _TokenType as Kind
from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from clio_coder.builtin_plugins.common.text import escape_controls
from clio_coder.builtin_plugins.terminal.render import styles
from clio_coder.builtin_plugins.terminal.render.styles import ACCENT, BAD, GOOD, MUTED, styled

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from pygments.lexer import Lexer

TOKEN_STYLES = (
    (Token.Comment, MUTED),
    (Token.Keyword, "magenta"),
    (Token.Operator.Word, "magenta"),
    (Token.String, GOOD),
    (Token.Number, ACCENT),
    (Token.Name.Function, "bold"),
    (Token.Name.Class, "bold"),
    (Token.Name.Builtin, ACCENT),
    (Token.Name.Decorator, ACCENT),
    (Token.Name.Tag, ACCENT),
    (Token.Name.Variable, ACCENT),
    (Token.Generic.Inserted, GOOD),
    (Token.Generic.Deleted, BAD),
)
MULTILINE_TOKENS = (Token.String, Token.Comment.Multiline)
DIFF_STYLES = {"+": GOOD, "-": BAD}
FILE_HEADERS = ("--- ", "+++ ", "diff --git ", "index ", "new file ", "deleted file ")
MAX_HIGHLIGHTED = 50_000
_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,}) *(\S*)")
_HEADING = re.compile(r" {0,3}(#{1,6}) +(.*)")
_ITEM = re.compile(r"( *)([-*+]|\d{1,9}[.)]) +(.*)")
_QUOTE = re.compile(r" *> ?(.*)")
_BREAK = re.compile(r" *([-*_])( *\1){2,} *")
_DIVIDER = re.compile(r"[ |:-]+")
INLINE_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
MAX_PARSED, MAX_LIVE, MAX_LIVE_ROWS = 10_000, 3000, 30


@lru_cache(64)
def _lexer(language: str) -> "Lexer | None":
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        return get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return None


class Highlighter:
    """Highlights code a line at a time, as it streams."""

    def __init__(self, language: str) -> None:
        self._language = language
        self._opener = ""
        """The line that began the string or comment that we are in, if we are in one."""

    def line(self, text: str) -> Text:
        tokens = _tokens(self._opener + text, self._language)
        is_inside = any(is_token_subtype(tokens[-1][0], family) for family in MULTILINE_TOKENS)
        self._opener = (self._opener or f"{text}\n") if is_inside else ""
        return _lines(tokens)[-1]


def highlighted(code: str, language: str) -> list[Text]:
    """Return one Text for each line."""
    return _lines(_tokens(code, language))


def _tokens(code: str, language: str) -> list[tuple[Kind, str]]:
    code = f"{escape_controls(code)}\n"
    lexer = _lexer(language.lower()) if language and len(code) <= MAX_HIGHLIGHTED else None
    tokens = list(lexer.get_tokens(code)) if lexer else []
    # A card must show the exact command, and a lexer may drop what it doesn't expect.
    return tokens if "".join(text for _, text in tokens) == code else [(Token.Text, code)]


def _lines(tokens: list[tuple[Kind, str]]) -> list[Text]:
    lines: list[Text] = [styles.Verbatim()]
    for kind, text in tokens:
        first, *rest = text.split("\n")
        lines[-1].append(first, _style(kind))
        lines += [styles.Verbatim().append(piece, _style(kind)) for piece in rest]
    return lines[:-1]


@cache
def _style(kind: Kind) -> str | None:
    return next((style for family, style in TOKEN_STYLES if is_token_subtype(kind, family)), None)


def diff_lines(diff: str, *, names_files: bool = True) -> list[Text]:
    rows = diff_rows(diff, names_files=names_files)
    return [Text.assemble((number, MUTED), (text, style)) for number, text, style in rows]


def diff_rows(diff: str, *, names_files: bool = True) -> list[tuple[str, str, str]]:
    """Return each line's number, harmless text and style. Numbers replace the hunk headers."""
    rows: list[tuple[str, str, str]] = []
    old = new = old_left = new_left = 0
    for text in escape_controls(diff).removesuffix("\n").split("\n"):
        sign = text[:1]
        if hunk := _HUNK.match(text):
            rows += [("", "     ⋮", MUTED)] if old or new else []
            old, old_left, new, new_left = (int(number or 1) for number in hunk.groups())
        elif (old_left > 0 or new_left > 0) and sign in "+- ":
            rows.append((f"{old if sign == '-' else new:4} ", text, DIFF_STYLES.get(sign, "")))
            if sign != "+":
                old, old_left = old + 1, old_left - 1
            if sign != "-":
                new, new_left = new + 1, new_left - 1
        elif text.startswith(FILE_HEADERS):
            old = new = 0
            if names_files and sign in "+-":
                rows.append(("", text, "bold"))
        elif text.startswith("@@"):
            rows += [("", "⋮", MUTED)] if rows else []
        else:
            rows.append(("", text, DIFF_STYLES.get(sign, MUTED)))
    return rows


class Fence(NamedTuple):
    indent: str
    marks: str
    highlighter: Highlighter


class MarkdownStream:
    """Renders Markdown as it arrives, each line as soon as it is whole."""

    def __init__(self) -> None:
        self._partial_line = ""
        """The line that is not yet whole."""
        self._fence: Fence | None = None
        self._table: list[str] = []

    def feed(self, text: str) -> list[RenderableType]:
        """Return what this text finishes."""
        *whole, self._partial_line = (self._partial_line + text).split("\n")
        return [part for text in whole for part in self._render_line(text.removesuffix("\r"))]

    def close(self) -> list[RenderableType]:
        return (self.feed("\n") if self._partial_line else []) + self._end_table()

    def unfinished(self) -> list[RenderableType]:
        """Return what may still change."""
        parts: list[RenderableType] = [_table(self._table[:MAX_LIVE_ROWS])] if self._table else []
        if tail := self._partial_line[-MAX_LIVE:]:
            parts.append(styled(tail) if self._fence or self._table else _prose(tail))
        return parts

    def _render_line(self, text: str) -> list[RenderableType]:
        if self._fence:
            return [self._render_fenced(text, self._fence)]
        if text.lstrip().startswith("|"):
            self._table.append(text)
            return []
        if found := _FENCE.match(text):
            self._fence = Fence(found[1], found[2], Highlighter(found[3]))
        return [*self._end_table(), styled(text.strip(), MUTED) if found else _prose(text)]

    def _render_fenced(self, text: str, fence: Fence) -> RenderableType:
        bare = text.strip()
        if bare.startswith(fence.marks) and not bare.strip(fence.marks[0]):
            self._fence = None
            return styled(fence.marks, MUTED)
        return fence.highlighter.line(text.removeprefix(fence.indent))

    def _end_table(self) -> list[RenderableType]:
        rows, self._table = self._table, []
        return [_table(rows)] if rows else []


def markdown(text: str) -> list[RenderableType]:
    stream = MarkdownStream()
    return stream.feed(text) + stream.close()


def _prose(text: str) -> RenderableType:
    if heading := _HEADING.match(text):
        return _inline(heading[2], f"bold {ACCENT}" if len(heading[1]) < 3 else "bold")
    if _BREAK.fullmatch(text):
        return styled("───", MUTED)
    if item := _ITEM.match(text):
        mark = "•" if item[2] in "-*+" else item[2]
        return styles.Hanging(styled(f"{item[1]}{mark} ", MUTED), _inline(item[3]))
    if quote := _QUOTE.match(text):
        return styles.Hanging(styled("│ ", MUTED), _inline(quote[1], "italic"), styled("│ ", MUTED))
    if text.startswith(("    ", "\t")):
        return styles.Verbatim(styled(text).plain)
    return styles.Hanging(Text(" " * (len(text) - len(text.lstrip(" ")))), _inline(text.strip()))


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False}).enable("strikethrough")


def _inline(source: str, base: str = "") -> Text:
    if len(source) > MAX_PARSED:
        return styled(source, base)
    text, open_styles, address = Text(), [base], ""
    for token in _parser().parseInline(source)[0].children or ():
        kind, _, edge = token.type.rpartition("_")
        if edge == "open":
            open_styles.append(INLINE_STYLES.get(kind, ""))
            address = str(token.attrs.get("href", address))
        elif edge == "close":
            open_styles.pop()
            # The address is always shown, so a link can't pass for another.
            if kind == "link" and not text.plain.endswith(address):
                text.append_text(styled(f" ({address})", MUTED))
        else:
            style = " ".join([*open_styles, ACCENT if token.type == "code_inline" else ""]).strip()
            text.append_text(styled(token.content, style))
    return text


def _table(lines: list[str]) -> RenderableType:
    if len(lines) < 2 or not _DIVIDER.fullmatch(lines[1]):
        return Group(*map(_inline, lines))
    heads, divider, *rows = (
        [cell.strip() for cell in re.split(r"(?<!\\)\|", text.strip()[1:].removesuffix("|"))]
        for text in lines
    )
    columns = (
        Column(_inline(head), justify="right" if mark[-2:] == "-:" else "left", overflow="fold")
        for head, mark in zip_longest(heads, divider, fillvalue="")
    )
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style=MUTED
    )
    for row in rows:
        table.add_row(*map(_inline, row))
    return table
