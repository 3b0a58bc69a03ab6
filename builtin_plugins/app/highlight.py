"""Code as runs of text, each with the kind that gives it its colour in the window."""

from functools import lru_cache
from itertools import groupby

from pygments.lexers import get_all_lexers, get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, String, _TokenType, is_token_subtype

MOST_CHARACTERS = 10_000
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


# An answer is sent anew as it grows, with the same blocks in it each time.
@lru_cache(maxsize=64)
def highlighted(code: str, language: str) -> tuple[tuple[str, str], ...]:
    """Return pairs of a kind and a text. Long code, or that of no known language, is one."""
    plain = (("", code),)
    if language not in _LANGUAGES or len(code) > MOST_CHARACTERS:
        return plain
    lexer = get_lexer_by_name(language, stripnl=False)
    runs = groupby(lexer.get_tokens(code), lambda token: _kind(token[0]))
    coloured = tuple((kind, "".join(text for _, text in run)) for kind, run in runs)
    # Some lexers tidy what they read, and the window must show the very code.
    return coloured if "".join(text for _, text in coloured) == code else plain


def _kind(token: _TokenType) -> str:
    return next((kind for family, kind in _KINDS.items() if is_token_subtype(token, family)), "")
