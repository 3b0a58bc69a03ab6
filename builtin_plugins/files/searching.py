"""The `grep` tool, and matching a pattern within limits of size and time."""

import math
import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

import regex

from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.files import listing
from clio_coder.builtin_plugins.files.access import NO_LINKS
from clio_coder.builtin_plugins.files.contract import SearchFiles
from clio_coder.builtin_plugins.files.reading import MAX_LOADED_BYTES, exact_encoding
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.policy import PathList

MATCH_SECONDS = 2.0
MAX_PATTERN_SIZE = 100_000

# With these, a search of many lines at once can miss a line or run far past its end.
_NEEDS_SINGLE_LINES = re.compile(r"(?<!\\)\(\?(?!:|i\))|\\\\\(\?|\\[AZzGKP]|\\[WD][*+{]|[*+?}]\+")
_NEGATED_CLASS = re.compile(r"(?<!\\)\[\^(?![\]-])")
_PLAIN_START = re.compile(r"(?:\^|\\b)?((?:[\w =:,;/<>@#%&'\"-](?![*?{]))*)")
MAX_CONTEXT = 20
SHOWN_WIDTH = 300
FIRST_BLOCK_BYTES = 1 << 16
BLOCK_BYTES = 4 << 20
MAX_LINE_BYTES = 128 << 20


class LinePattern:
    """A pattern that matches within one line, and within a time limit."""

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
        # An ordinary pattern takes time in proportion to the text, so the limit grows with it.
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


class Search:
    """One call of `grep`."""

    def __init__(self, request: SearchFiles, start: Path, closed: PathList) -> None:
        session, glob = request.call.session, request.glob
        self._request, self._session = request, session
        self._pattern = LinePattern(request)
        self._walk = listing.Walk(start, session, closed, include_ignored=request.include_ignored)
        self._is_chosen = listing.glob_filter(glob, start, session) if glob else None
        self._context = min(max(request.context, 0), MAX_CONTEXT)
        self._cut_lines = 0

    def run(self) -> ToolResult:
        rows, notes = listing.capped(self._rows(), self._request.limit, self._session)
        if not rows and (ignored := self._walk.ignored):
            notes.append(f"Skipped {counted(ignored, 'ignored path')}; see include_ignored.")
        if self._cut_lines:
            lines = counted(self._cut_lines, "line")
            notes.append(f"Searched only the first {MAX_LINE_BYTES >> 20} MB of {lines}. Use bash.")
        return listing.result_of(rows or ["No matches."], notes + self._walk.notes())

    def _rows(self) -> Iterator[str]:
        for found in self._walk:
            if found.kind != stat.S_IFREG or (self._is_chosen and not self._is_chosen(found)):
                continue
            try:
                handle = os.open(found.name, os.O_RDONLY | NO_LINKS, dir_fd=found.folder)
                try:
                    yield from self._rows_of(found, self._blocks(handle))
                finally:
                    os.close(handle)
            except TimeoutError:
                raise
            except OSError:
                self._walk.unreadable += 1

    def _rows_of(self, found: listing.Entry, blocks: Iterable[str]) -> Iterator[str]:
        mode = self._request.mode
        lines_before = count = 0
        for block in blocks:
            hits = self._hits(block) if self._pattern.may_match(block) else {}
            if hits and mode == "content":
                name = listing.label(found.path, self._session)
                yield from self._excerpts(name, block, lines_before, hits)
            count += len(hits)
            if count and mode == "files":
                break
            lines_before += block.count("\n")
        if count and mode != "content":
            name = listing.label(found.path, self._session)
            yield f"{name}:{count}" if mode == "count" else name

    def _blocks(self, handle: int) -> Iterable[str]:
        """Return a text file in runs of whole lines, each line ending in LF."""
        head = os.read(handle, FIRST_BLOCK_BYTES)
        encoding = exact_encoding(head)
        if encoding is None or not (data := head.removeprefix(encoding.mark)):
            return ()
        if len(head) < FIRST_BLOCK_BYTES:
            return (_lines(data, encoding.codec),)
        if not encoding.is_wide:
            return self._large_blocks(handle, data)
        if os.fstat(handle).st_size > MAX_LOADED_BYTES:
            self._walk.unreadable += 1
            return ()
        return (_lines(data + os.read(handle, MAX_LOADED_BYTES), encoding.codec),)

    def _large_blocks(self, handle: int, data: bytes) -> Iterator[str]:
        while self._walk.may_go_on():
            data += (more := os.read(handle, BLOCK_BYTES))
            if len(more) < BLOCK_BYTES:
                break
            if cut := data.rfind(b"\n") + 1:
                yield _lines(data[:cut], "utf-8")
                data = data[cut:]
            elif len(data) > MAX_LINE_BYTES:
                self._cut_lines += 1
                yield _lines(data, "utf-8")
                data = self._after_line(handle)
        if data:
            yield _lines(data, "utf-8")

    def _after_line(self, handle: int) -> bytes:
        while self._walk.may_go_on() and (more := os.read(handle, BLOCK_BYTES)):
            if b"\n" in more:
                return more.partition(b"\n")[2]
        return b""

    def _hits(self, block: str) -> dict[int, int]:
        """Return the column of the first match, by index of the line."""
        hits: dict[int, int] = {}
        index = counted_to = 0
        enough = {"files": 1, "content": self._request.limit + 1}.get(self._request.mode)
        for start, end in self._pattern.candidates(block):
            if len(hits) == enough or not self._walk.may_go_on():
                break
            if found := self._pattern.search(block[start:end]):
                index, counted_to = index + block.count("\n", counted_to, start), start
                hits[index] = found.start()
        return hits

    def _excerpts(self, name: str, block: str, before: int, hits: dict[int, int]) -> Iterator[str]:
        """Yield each matching line with those around it that no other excerpt shows."""
        lines = block[:-1].split("\n")
        shown_to = 0
        for index, following in zip(hits, [*list(hits)[1:], len(lines)], strict=True):
            first = max(index - self._context, shown_to)
            shown_to = min(index + self._context + 1, following)
            rows = []
            for at in range(first, shown_to):
                mark, text = ":" if at == index else "-", _clipped(lines[at], hits.get(at, 0))
                rows.append(f"{name}{mark}{before + at + 1}{mark}{text}")
            yield "\n".join(rows)


def grep(request: SearchFiles, start: Path, closed: PathList) -> ToolResult:
    with listing.search_errors(request.path):
        return Search(request, start, closed).run()


def _lines(data: bytes, codec: str) -> str:
    text = data.decode(codec, "backslashreplace")
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    return text if text.endswith("\n") else text + "\n"


def _clipped(line: str, column: int) -> str:
    if len(line) <= SHOWN_WIDTH:
        return line
    start = max(column - SHOWN_WIDTH // 3, 0)
    end = start + SHOWN_WIDTH
    return f"{'…' if start else ''}{line[start:end]}{'…' if end < len(line) else ''}"
