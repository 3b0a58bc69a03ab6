"""Labels with their details in a second column. A table would take too long for 500 rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from clio_coder.builtin_plugins.terminal.ink import TONES, indented, line
from clio_coder.schemas.views import Item

GAP = 2


@dataclass
class Listing:
    rows: Sequence[tuple[Text, Text]]
    is_cut: bool
    """Whether each keeps to one row. What can't be opened must be readable in full."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = options.max_width
        column = label_room(((label.cell_len, detail.plain) for label, detail in self.rows), width)
        for label, detail in self.rows:
            own_column = column if self.is_cut else max(column, label.cell_len)
            row = one_row(label, detail, own_column)
            if self.is_cut or row.cell_len <= width:
                yield row
                continue
            # In a new Text, since these two would be cut short rather than wrapped.
            yield Text().append_text(label)
            if detail:
                yield indented(Text().append_text(detail))


def label_room(rows: Iterable[tuple[int, str]], width: int) -> int:
    """Given each label's width and its detail, return how wide the labels' column is."""
    widest = detail_room = 0
    for label, detail in rows:
        widest = max(widest, label)
        detail_room = max(detail_room, cell_len(detail) + GAP if detail else 0)
    return min(widest, max(width - detail_room, width * 3 // 5))


def mark_room(items: Iterable[Item]) -> int:
    return max((cell_len(item.mark) + 1 for item in items if item.mark), default=0)


def item_label(item: Item, mark_room: int) -> Text:
    padding = " " * (mark_room - cell_len(item.mark))
    return line((item.mark + padding + item.label, TONES[item.tone]))


def one_row(label: Text, detail: Text, column: int) -> Text:
    if not detail:
        return line(label)
    label = label.copy()
    label.truncate(column, overflow="ellipsis", pad=True)
    return line(label, " " * GAP, detail)
