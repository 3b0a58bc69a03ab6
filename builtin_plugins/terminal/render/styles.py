"""Styles, and turning rich's renderables into rows for the screen."""

import io
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass

from rich.cells import cell_len, chop_cells
from rich.color import ColorSystem
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.style import Style
from rich.text import Text

from clio_coder.builtin_plugins.common.text import escape_controls
from clio_coder.builtin_plugins.terminal.screen import ExactRow
from clio_coder.schemas.conversation import Usage

ACCENT, MUTED, GOOD, WARNING, BAD = "cyan", "dim", "green", "yellow", "red"
TONES: dict[str | None, str] = {
    None: "",
    "neutral": "",
    "positive": GOOD,
    "warning": WARNING,
    "error": BAD,
    "muted": MUTED,
    "accent": ACCENT,
    "brand": "magenta",
    "info": "blue",
}
DOT, POINTER, CHOSEN = " · ", "❯ ", f"bold {ACCENT}"
MAX_HINT_ROWS = 3
Row = list[Segment]
_CONSOLE = Console(file=io.StringIO(), markup=False, emoji=False, highlight=False, tab_size=4)


class Verbatim(Text):
    """A line that goes into the scrollback unwrapped, so that it copies as it was written."""


@dataclass
class Hanging:
    """A hanging indent: the margin holds `first`, and below that `rest` or else spaces."""

    first: Text
    body: RenderableType
    rest: Text | None = None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        indent = self.first.cell_len
        if options.max_width < indent + 4:
            yield self.body
            return
        rest = self.rest or Text(" " * indent)
        for number, row in enumerate(lay_out(self.body, options.max_width - indent)):
            yield from (*_segments(rest if number else self.first), *row, Segment.line())


def styled(text: str, style: str | Style = "") -> Text:
    """Return styled text with control characters spelled out. All untrusted text passes here."""
    return Text.assemble((escape_controls(text), style))


def line(*parts: str | tuple[str, str | Style] | Text) -> Text:
    """Return one row, which is cut short where it doesn't fit."""
    joined = Text(no_wrap=True, overflow="ellipsis")
    for part in parts:
        if not isinstance(part, Text):
            text, style = (part, "") if isinstance(part, str) else part
            part = styled(text.replace("\n", " "), style)
        joined.append_text(part)
    return joined


def indented(body: RenderableType) -> Hanging:
    return Hanging(Text("  "), body)


def dotted(*parts: str) -> str:
    return DOT.join(filter(None, parts))


def rule(width: int, title: str = "", meta: str = "", style: str = MUTED) -> str:
    text = line(("── ", style), heading(title, meta), " ") if title or meta else line()
    return draw(text.append("─" * (width - text.cell_len), style), width)[0]


def heading(title: str, meta: str, style: str = "") -> Text:
    gap = "  " if title and meta else ""
    return line((title, f"bold {style}"), gap, (meta, MUTED))


def hints(parts: Iterable[str], width: int, style: str = MUTED) -> list[str]:
    """Return the rows that name the keys. On a narrow screen they break between two keys."""
    rows: list[str] = []
    for part in filter(None, parts):
        if rows and cell_len(joined := rows[-1] + DOT + part) <= width:
            rows[-1] = joined
        else:
            rows.append(f"  {part}")
    return [draw(line((row, style)), width)[0] for row in rows[:MAX_HINT_ROWS]]


def clipped(renderable: RenderableType, width: int, limit: int, remedy: str = "") -> list[str]:
    """Return at most so many rows, of which the last says what is left out."""
    rows = draw(renderable, width)
    if len(rows) > limit:
        more = dotted(f"  … {len(rows) - limit + 1} more lines", remedy)
        rows[limit - 1 :] = draw(line((more, MUTED)), width)
    return rows


def wrapped(text: str, room: int) -> list[str]:
    """Break after spaces where there are any, keeping every character and a cell for the caret."""
    rows = []
    # Some characters take no cell, so a row may hold more of them than it has room for.
    start, limit = 0, 4 * room
    while cell_len(rest := text[start : start + limit]) >= room or len(rest) == limit:
        row = next(filter(None, chop_cells(rest, room)))
        rows.append(row[: row.rfind(" ") + 1] or row)
        start += len(rows[-1])
    return [*rows, rest]


def lay_out(renderable: RenderableType, width: int) -> list[Row]:
    return _CONSOLE.render_lines(renderable, _CONSOLE.options.update_width(width), pad=False)


def draw(renderable: RenderableType, width: int) -> list[str]:
    return [encode(row) for row in lay_out(renderable, width)]


def draw_for_scrollback(renderable: RenderableType, width: int) -> list[str]:
    if isinstance(renderable, Verbatim):
        return [ExactRow(encode(_segments(renderable)))]
    return draw(renderable, width)


def encode(row: Iterable[Segment]) -> str:
    if os.environ.get("NO_COLOR"):
        row = Segment.remove_color(row)
    return "".join(
        style.render(text, color_system=ColorSystem.STANDARD) if style else text
        for text, style, _ in row
    ).rstrip(" ")


def _segments(text: Text) -> Iterable[Segment]:
    return text.render(_CONSOLE)


def short_number(number: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.1f}".removesuffix(".0") + suffix
    return f"{number:.0f}"


def tokens(usage: Usage) -> str:
    counts = (usage.input + usage.cache_write, usage.output, usage.cache_read)
    return dotted("{} in", "{} out", "{} cached").format(*map(short_number, counts))


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def bar(value: float, total: float, width: int = 20, style: str = ACCENT) -> Text:
    filled = math.ceil(width * min(value / total, 1)) if value > 0 and 0 < total < math.inf else 0
    return line(("━" * filled, style), ("─" * (width - filled), MUTED))
