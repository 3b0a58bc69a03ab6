"""Highlighted code and diffs."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from pygments.token import Token, is_token_subtype
from rich.text import Text

from clio_coder.builtin_plugins.common.text import harmless
from clio_coder.builtin_plugins.terminal.ink import ACCENT, BAD, GOOD, MUTED, Verbatim, line, words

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


def highlighted(code: str, language: str) -> list[Text]:
    """Return one Text for each line."""
    code = harmless(code)
    lexer = _lexer(language.lower()) if language and len(code) <= MOST_HIGHLIGHTED else None
    tokens = list(lexer.get_tokens(f"{code}\n")) if lexer else []
    # A card must show the exact command, and a lexer may drop what it doesn't expect.
    if "".join(text for _, text in tokens) != f"{code}\n":
        return [Verbatim(text) for text in code.split("\n")]
    lines: list[Text] = [Verbatim()]
    for token, text in tokens:
        style = next((style for kind, style in STYLES if is_token_subtype(token, kind)), None)
        for number, piece in enumerate(text.split("\n")):
            lines += [Verbatim()] if number else []
            lines[-1].append(piece, style)
    return lines[:-1]


def diff_lines(diff: str, *, names_files: bool = True) -> list[Text]:
    """Return a unified diff with line numbers in place of its hunk headers."""
    lines: list[Text] = []
    old = new = old_left = new_left = 0
    for text in harmless(diff).removesuffix("\n").split("\n"):
        sign = text[:1]
        if hunk := _HUNK.match(text):
            lines += [line(("     ⋮", MUTED))] if old or new else []
            old, old_left, new, new_left = (int(number or 1) for number in hunk.groups())
        elif (old_left > 0 or new_left > 0) and sign in "+- ":
            number = words(f"{old if sign == '-' else new:4} ", MUTED)
            lines.append(number + words(text, {"+": GOOD, "-": BAD}.get(sign, "")))
            old, old_left = old + (sign != "+"), old_left - (sign != "+")
            new, new_left = new + (sign != "-"), new_left - (sign != "-")
        elif text.startswith(("--- ", "+++ ", "diff --git ", "index ")):
            old = new = 0
            if names_files and sign in "+-":
                lines.append(words(text, "bold"))
        elif text.startswith("@@"):
            lines += [line(("⋮", MUTED))] if lines else []
        else:
            lines.append(words(text, {"+": GOOD, "-": BAD}.get(sign, MUTED)))
    return lines
