"""A `grep` pattern, matched line by line within limits of size and time."""

import math
import re
from collections.abc import Iterator

import regex

from clio_coder.builtin_plugins.files.tools import SearchFiles
from clio_coder.schemas.errors import UserError

MATCH_SECONDS = 2.0
MAX_PATTERN_SIZE = 100_000

# With these, a search of many lines at once can miss a line or run far past its end.
_NEEDS_SINGLE_LINES = re.compile(r"(?<!\\)\(\?(?!:|i\))|\\\\\(\?|\\[AZzGKP]|\\[WD][*+{]|[*+?}]\+")
_NEGATED_CLASS = re.compile(r"(?<!\\)\[\^(?![\]-])")
_PLAIN_START = re.compile(r"(?:\^|\\b)?((?:[\w =:,;/<>@#%&'\"-](?![*?{]))*)")


class LinePattern:
    def __init__(self, request: SearchFiles) -> None:
        source = regex.escape(request.pattern) if request.literal else request.pattern
        _check_size(source)
        try:
            flags = regex.MULTILINE | (regex.IGNORECASE if request.ignore_case else 0)
            # No line holds a newline, so this only keeps a match from running on past its line.
            bounded = _NEGATED_CLASS.sub(r"[^\\n", source)
            self._pattern = regex.compile(bounded, flags, cache_pattern=False)
        except (regex.error, RecursionError, ValueError) as error:
            raise UserError(f"Bad regex: {error}. For plain text, set literal: true.") from None
        self._can_skip = not _NEEDS_SINGLE_LINES.search(source)
        self._needed = _needed_text(request)

    def may_match(self, text: str) -> bool:
        """Most files are small and don't match, and this costs far less than a search."""
        return self._needed in text

    def search(self, text: str, start: int = 0) -> regex.Match[str] | None:
        # An honest pattern takes time in proportion to the text, so each MiB earns more.
        seconds = MATCH_SECONDS * (1 + (len(text) >> 20))
        return self._pattern.search(text, start, concurrent=True, timeout=seconds)

    def candidates(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the start and end of each line that may match."""
        start = 0
        while start < len(text):
            if self._can_skip:
                if (found := self.search(text, start)) is None:
                    return
                start = text.rfind("\n", 0, found.start()) + 1
            if start < len(text):
                end = text.index("\n", start)
                yield start, end
                start = end + 1


def _check_size(source: str) -> None:
    # Counted repeats are written out when compiled, which no timeout covers.
    counts = [int(n) for n in re.findall(r"(?<!\\)\{(\d{1,12})", source)]
    nested = [int(n) for n in re.findall(r"[)}]\{(\d{1,12})", source)]
    size = math.prod(max(n, 1) for n in nested) * max([1, *counts])
    if max(size, len(source)) > MAX_PATTERN_SIZE:
        raise UserError("The pattern is too large. Shorten it, or use smaller repeat counts.")


def _needed_text(request: SearchFiles) -> str:
    """Return text that every match holds, which is empty where that is not plain to see."""
    if request.ignore_case:
        return ""
    if request.literal:
        return request.pattern
    # An alternative needs none of it, and a flag can change what it means.
    if "|" in request.pattern or "(?" in request.pattern:
        return ""
    found = _PLAIN_START.match(request.pattern)
    return found[1] if found else ""
