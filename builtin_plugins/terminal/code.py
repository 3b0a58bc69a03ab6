"""Highlighted code and diffs."""

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from pygments.token import Token, is_token_subtype
from pygments.token import _TokenType as Kind
from rich.text import Text

from clio_coder.builtin_plugins.common.text import harmless
from clio_coder.builtin_plugins.terminal.ink import ACCENT, BAD, GOOD, MUTED, Verbatim

if TYPE_CHECKING:
    from pygments.lexer import Lexer

STYLES = (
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
SPANNING = (Token.String, Token.Comment.Multiline)
SIGNS = {"+": GOOD, "-": BAD}
MOST_HIGHLIGHTED = 50_000
_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")


@lru_cache(64)
def _lexer(language: str) -> "Lexer | None":
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        return get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return None


class Highlighter:
    """Takes code a line at a time, as it streams."""

    def __init__(self, language: str) -> None:
        self._language = language
        self._opener = ""
        """The line that began the string or comment that we are in, if we are in one."""

    def line(self, text: str) -> Text:
        tokens = _tokens(self._opener + text, self._language)
        is_inside = any(is_token_subtype(tokens[-1][0], family) for family in SPANNING)
        self._opener = (self._opener or f"{text}\n") if is_inside else ""
        return _lines(tokens)[-1]


def highlighted(code: str, language: str) -> list[Text]:
    """Return one Text for each line."""
    return _lines(_tokens(code, language))


def _tokens(code: str, language: str) -> list[tuple[Kind, str]]:
    code = f"{harmless(code)}\n"
    lexer = _lexer(language.lower()) if language and len(code) <= MOST_HIGHLIGHTED else None
    tokens = list(lexer.get_tokens(code)) if lexer else []
    # A card must show the exact command, and a lexer may drop what it doesn't expect.
    return tokens if "".join(text for _, text in tokens) == code else [(Token.Text, code)]


def _lines(tokens: list[tuple[Kind, str]]) -> list[Text]:
    lines: list[Text] = [Verbatim()]
    for kind, text in tokens:
        first, *rest = text.split("\n")
        lines[-1].append(first, _style(kind))
        lines += [Verbatim().append(piece, _style(kind)) for piece in rest]
    return lines[:-1]


@cache
def _style(kind: Kind) -> str | None:
    return next((style for family, style in STYLES if is_token_subtype(kind, family)), None)


def diff_lines(diff: str, *, names_files: bool = True) -> list[Text]:
    rows = diff_rows(diff, names_files=names_files)
    return [Text.assemble((number, MUTED), (text, style)) for number, text, style in rows]


def diff_rows(diff: str, *, names_files: bool = True) -> list[tuple[str, str, str]]:
    """Return each line's number, harmless text and style. Numbers replace the hunk headers."""
    rows: list[tuple[str, str, str]] = []
    old = new = old_left = new_left = 0
    for text in harmless(diff).removesuffix("\n").split("\n"):
        sign = text[:1]
        if hunk := _HUNK.match(text):
            rows += [("", "     ⋮", MUTED)] if old or new else []
            old, old_left, new, new_left = (int(number or 1) for number in hunk.groups())
        elif (old_left > 0 or new_left > 0) and sign in "+- ":
            rows.append((f"{old if sign == '-' else new:4} ", text, SIGNS.get(sign, "")))
            old, old_left = old + (sign != "+"), old_left - (sign != "+")
            new, new_left = new + (sign != "-"), new_left - (sign != "-")
        elif text.startswith(
            ("--- ", "+++ ", "diff --git ", "index ", "new file ", "deleted file ")
        ):
            old = new = 0
            if names_files and sign in "+-":
                rows.append(("", text, "bold"))
        elif text.startswith("@@"):
            rows += [("", "⋮", MUTED)] if rows else []
        else:
            rows.append(("", text, SIGNS.get(sign, MUTED)))
    return rows
