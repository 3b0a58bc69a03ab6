"""HTML as text to read: headings, lists, links, code and tables, without the page's furniture."""

import re
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import urljoin

import trio

UNSEEN = frozenset({"script", "style", "template", "svg", "nav", "iframe", "select", "noscript"})
# Only an element whose end tag can't be left out may hide what follows it.
CONTAINERS = frozenset({"div", "span", "section", "aside", "ul", "a", "button", "footer"})
BLOCKS = CONTAINERS - {"span", "a", "button", "ul"} | {
    *("p", "article", "main", "header", "table", "blockquote", "figure", "form", "hr", "dl"),
    *("details", "title", "h1", "h2", "h3", "h4", "h5", "h6"),
}
LINES = frozenset({"br", "dt", "dd", "summary", "caption"})
MARKS = {"code": "`", "strong": "**", "b": "**"}
FEED_CHARACTERS = 1 << 18
MAX_INDENT = 8


class _Writer(HTMLParser):
    def __init__(self, address: str) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._address = address
        self._owed = ""
        """Line breaks and a marker, written only if text follows."""
        self._hidden: list[str] = []
        """The element that is being skipped, and those of its kind that are open inside it."""
        self._lists: list[int | None] = []
        """For each open list its last number, or None if it has bullets."""
        self._link: tuple[int, str] | None = None
        """The open link's first piece, and its target."""
        self._in_pre = self._in_row = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = dict(attrs)
        is_hidden = "hidden" in given or given.get("role") == "navigation"
        if self._hidden:
            if tag == self._hidden[0]:
                self._hidden.append(tag)
        elif tag in UNSEEN or (is_hidden and tag in CONTAINERS):
            self._hidden = [tag]
        elif self._in_pre:
            if tag == "br":
                self.pieces.append("\n")
        else:
            self._open_block(tag)
            self._open_inline(tag, given)

    def handle_endtag(self, tag: str) -> None:
        if self._hidden:
            if tag == self._hidden[0]:
                self._hidden.pop()
        elif self._in_pre:
            if tag == "pre":
                self._in_pre, self._owed = False, "\n\n"
                self.pieces.append("```" if self.pieces[-1].endswith("\n") else "\n```")
        elif tag in ("ul", "ol"):
            del self._lists[-1:]
            self._owed = "\n" if self._lists else "\n\n"
        elif tag in ("tr", "table"):
            self._in_row, self._owed = False, "\n" if tag == "tr" else "\n\n"
        elif tag == "a" and self._link:
            self._close_link(*self._link)
        elif tag in MARKS:
            self.pieces.append(MARKS[tag])
        elif tag in BLOCKS:
            self._break("\n\n")

    def handle_data(self, data: str) -> None:
        if self._in_pre and not self._hidden:
            self.pieces.append(data)
        elif not self._hidden:
            self._write(re.sub(r"\s+", " ", data))

    def _open_block(self, tag: str) -> None:
        if tag == "pre":
            self._owed = "\n\n"
            self._write("```\n")
            self._in_pre = True
        elif tag in ("ul", "ol"):
            self._lists.append(0 if tag == "ol" else None)
        elif tag == "li":
            self._owed = "\n" + "  " * min(len(self._lists) - 1, MAX_INDENT) + self._bullet()
        elif tag == "tr":
            self._in_row, self._owed = True, "\n"
        elif tag in ("td", "th"):
            self._write("| " if self._owed else " | ")
        elif re.fullmatch("h[1-6]", tag):
            self._owed = f"\n\n{'#' * int(tag[1])} "
        elif tag in BLOCKS or tag in LINES:
            self._break("\n" if tag in LINES else "\n\n")

    def _open_inline(self, tag: str, given: dict[str, str | None]) -> None:
        if tag in MARKS:
            self._write(MARKS[tag])
        elif tag == "img" and (description := given.get("alt")):
            self.handle_data(f"[image: {description}]")
        elif tag == "a" and (target := given.get("href")) and not target.startswith("#"):
            with suppress(ValueError):
                self._link = len(self.pieces), urljoin(self._address, target.strip())

    def _close_link(self, first: int, target: str) -> None:
        self._link = None
        worded = (at for at in range(first, len(self.pieces)) if self.pieces[at].strip("\n #-"))
        if target.startswith(("http:", "https:")) and (at := next(worded, None)) is not None:
            self.pieces[at] = f"[{self.pieces[at]}"
            self.pieces.append(f"]({target})")

    def _bullet(self) -> str:
        if not self._lists or (number := self._lists[-1]) is None:
            return "- "
        self._lists[-1] = number + 1
        return f"{number + 1}. "

    def _break(self, gap: str) -> None:
        if self._in_row:
            self._write(" ")
        elif not self._owed.strip():
            self._owed = max(self._owed, gap)

    def _write(self, text: str) -> None:
        if self._owed or not self.pieces or self.pieces[-1].endswith(" "):
            text = text.lstrip(" ")
        if text:
            self.pieces += [self._owed, text] if self._owed else [text]
            self._owed = ""


def markdown_of(html: str, address: str) -> str:
    """Call it in a trio thread, so that a long page can be cancelled."""
    writer = _Writer(address)
    # The parser asserts on some malformed declarations; what came before them is still of use.
    with suppress(AssertionError):
        for start in range(0, len(html), FEED_CHARACTERS):
            trio.from_thread.check_cancelled()
            writer.feed(html[start : start + FEED_CHARACTERS])
        # Closing takes quadratic time on a run of unfinished tags, so a tag flushes instead.
        writer.feed("<br>")
    return "\n".join(line.rstrip() for line in "".join(writer.pieces).strip().split("\n"))
