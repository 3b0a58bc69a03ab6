"""Turns a view's nodes into rich's renderables, and collects the choices that they offer."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import NamedTuple

from rich import box
from rich.cells import cell_len
from rich.columns import Columns
from rich.console import Console, ConsoleOptions, Group, JustifyMethod, RenderableType, RenderResult
from rich.measure import Measurement
from rich.padding import Padding
from rich.panel import Panel
from rich.rule import Rule
from rich.style import Style
from rich.table import Column, Table
from rich.text import Text

from clio_coder.builtin_plugins.terminal.render import styles
from clio_coder.builtin_plugins.terminal.render.markup import diff_lines, highlighted, markdown
from clio_coder.builtin_plugins.terminal.render.styles import MUTED, TONES, line, styled
from clio_coder.schemas import views
from clio_coder.schemas.views import Item

STEPS = {
    "done": ("✓", styles.GOOD),
    "active": ("▸", f"bold {styles.ACCENT}"),
    "todo": ("○", MUTED),
    "blocked": ("✗", styles.BAD),
}
ALIGNMENTS: dict[str, JustifyMethod] = {"center": "center", "right": "right"}
SPARKS = "▁▂▃▄▅▆▇█"
GAP = 2
NARROWEST_COLUMN = 16
CURRENT = "●"
"""The mark of the item that is in use, where the cursor starts."""


def _leaf(node: views.Node) -> RenderableType:
    """Draw a node that offers no choice."""
    tone = TONES[node.tone]
    match node:
        case views.Label():
            return _label(node)
        case views.Markdown():
            return Group(*markdown(node.text))
        case views.Code():
            return Group(*highlighted(node.text.removesuffix("\n"), node.language))
        case views.Diff():
            return Group(*diff_lines(node.text))
        case views.Badge():
            return line((f" {node.text} ", f"reverse {tone}"))
        case views.Art():
            return Group(*(line((text, tone)) for text in node.lines))
    return _figure(node)


def _figure(node: views.Node) -> RenderableType:
    tone = TONES[node.tone]
    match node:
        case views.Pairs():
            grid = Table.grid(Column(overflow="fold"), Column(overflow="fold"), padding=(0, 2))
            for pair in node.items:
                value = styled(pair.value, TONES[pair.tone] or tone)
                grid.add_row(styled(pair.label, MUTED), value)
            return grid
        case views.Steps():
            return Group(*map(_step, node.items))
        case views.Meter():
            label = node.label or f"{node.value:g} of {node.max:g}"
            bar = styles.bar(node.value, node.max, style=tone or styles.ACCENT)
            return Text.assemble(bar, styled(f" {label}"))
        case views.Spark():
            return line((_sparks(node.values), tone or styles.ACCENT))
        case views.Divider():
            return Rule(style=tone or MUTED)
        case views.Spacer():
            return Group(*[Text()] * node.size)
    return Text()


def _label(node: views.Label) -> Text:
    names = (TONES[node.tone], "bold" if node.bold else "", "dim" if node.dim else "")
    style = " ".join(filter(None, names))
    text = line((node.text, style)) if node.wrap == "truncate" else styled(node.text, style)
    text.justify = ALIGNMENTS.get(node.align)
    return text


def _sparks(values: Iterable[float]) -> str:
    # Halved, so that the span of any two floats is finite.
    halves = [value / 2 for value in values if math.isfinite(value)] or [0]
    low, span = min(halves), max(halves) - min(halves) or 1
    return "".join(SPARKS[round((half - low) / span * (len(SPARKS) - 1))] for half in halves)


def _step(step: views.Step) -> RenderableType:
    mark, style = STEPS[step.state]
    label = styled(step.label, TONES[step.tone] or (MUTED if step.state == "done" else ""))
    return styles.Hanging(styled(f"{mark} ", style), label)


def _table_cell(cell: str | views.Cell) -> Text:
    if isinstance(cell, str):
        return styled(cell)
    if cell.value is None:
        return styled(cell.text, TONES[cell.tone])
    bar = styles.bar(cell.value, cell.max or 0, 10, TONES[cell.tone] or styles.ACCENT)
    return line(bar, f" {cell.text}".rstrip())


@dataclass
class _TwoColumns:
    """Labels with their details in a second column. A table would take too long for 500 rows."""

    rows: Sequence[tuple[Text, Text]]
    is_cut: bool
    """Whether each keeps to one row. What can't be opened must be readable in full."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = options.max_width
        column = label_width(((label.cell_len, detail.plain) for label, detail in self.rows), width)
        for label, detail in self.rows:
            own_column = column if self.is_cut else max(column, label.cell_len)
            row = one_row(label, detail, own_column)
            if self.is_cut or row.cell_len <= width:
                yield row
                continue
            # In a new Text, since these two would be cut short rather than wrapped.
            yield Text().append_text(label)
            if detail:
                yield styles.indented(Text().append_text(detail))


def label_width(rows: Iterable[tuple[int, str]], width: int) -> int:
    """Given each label's width and its detail, return how wide the labels' column is."""
    widest = detail_room = 0
    for label, detail in rows:
        widest = max(widest, label)
        detail_room = max(detail_room, cell_len(detail) + GAP if detail else 0)
    return min(widest, max(width - detail_room, width * 3 // 5))


def mark_width(items: Iterable[Item]) -> int:
    return max((cell_len(item.mark) + 1 for item in items if item.mark), default=0)


def item_label(item: Item, mark_width: int) -> Text:
    padding = " " * (mark_width - cell_len(item.mark))
    return line((item.mark + padding + item.label, TONES[item.tone]))


def one_row(label: Text, detail: Text, column: int) -> Text:
    if not detail:
        return line(label)
    label = label.copy()
    label.truncate(column, overflow="ellipsis", pad=True)
    return line(label, " " * GAP, detail)


class Choice(NamedTuple):
    """Something in a view that the cursor can be on."""

    action: str | None
    key: str | None = None
    has_detail: bool = False
    is_preferred: bool = False
    button: views.Button | None = None


@dataclass
class _ResponsiveTable:
    """A table, or where its columns would be too narrow to read, each of its rows as a block."""

    table: Table
    blocks: Group

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = options.max_width
        if width >= NARROWEST_COLUMN * len(self.table.columns):
            yield self.table
            return
        needed = Measurement.get(console, options.update_width(width + 1), self.table).maximum
        yield self.table if needed <= width else self.blocks

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement.get(console, options, self.table)


class NodeRenderer:
    """Draws nodes and collects their choices. A choice's text carries its number as metadata."""

    def __init__(self, *, has_cursor: bool = False) -> None:
        self.choices: list[Choice] = []
        self._has_cursor = has_cursor

    def node(self, node: views.Node) -> RenderableType:
        match node:
            case views.Box():
                return self._box(node)
            case views.Table():
                return self._table(node)
            case views.Items():
                items = [("", item) for item in node.items]
                return self._items(items, node.action, has_detail=node.has_detail)
            case views.Tree():
                return self._items(list(_branches(node.nodes)), node.action, has_detail=False)
            case views.Board():
                return self._board(node)
            case views.Buttons():
                return Columns(list(map(self._button, node.items)), padding=(0, 1))
        return _leaf(node)

    def _add_choice(self, choice: Choice, text: Text) -> Text:
        if choice.action is None and not choice.has_detail:
            return text
        self.choices.append(choice)
        number = len(self.choices) - 1
        text.stylize(Style(meta={"choice": number}))
        if choice.button or not self._has_cursor:
            return text
        return line(("  ", Style(meta={"choice": number, "pointer": True})), text)

    def _box(self, node: views.Box) -> RenderableType:
        body = self._row(node) if node.dir == "row" and node.children else self._column(node)
        title = styles.heading(node.title, node.meta, TONES[node.tone])
        if node.border == "none":
            return Padding(Group(title, body) if title else body, (0, node.pad), expand=False)
        return Panel(
            body,
            box.ROUNDED if node.border == "round" else box.SQUARE,
            title=title or None,
            title_align="left",
            border_style=TONES[node.tone] or MUTED,
            padding=(0, max(node.pad, 1)),
            width=node.width,
        )

    def _row(self, node: views.Box) -> RenderableType:
        grid = Table.grid(*map(_column_for, node.children), padding=(0, max(node.gap, 1)))
        grid.expand = any(column.ratio for column in grid.columns)
        grid.add_row(*map(self.node, node.children))
        return grid

    def _column(self, node: views.Box) -> RenderableType:
        parts: list[RenderableType] = []
        for child in node.children:
            if parts:
                parts += [Text()] * node.gap
            parts.append(self.node(child))
        return Group(*parts)

    def _table(self, node: views.Table) -> RenderableType:
        table, blocks = Table.grid(padding=(0, 2)), Group()
        for number, name in enumerate(node.columns):
            margin = "  " if self._has_cursor and node.action and not number else ""
            table.add_column(styled(margin + name, MUTED), overflow="fold")
        table.show_header = any(node.columns)
        for number, row in enumerate(node.rows):
            key = node.keys[number] if number < len(node.keys) else str(number)
            first, *rest = map(_table_cell, row or ("",))
            first = self._add_choice(Choice(node.action, key), first)
            table.add_row(first, *rest)
            blocks.renderables.extend([first, *_labelled_cells(node.columns[1:], rest)])
        return _ResponsiveTable(table, blocks)

    def _items(
        self, items: Sequence[tuple[str, views.Item]], action: str | None, *, has_detail: bool
    ) -> RenderableType:
        marks = mark_width(item for _, item in items)
        rows = []
        for prefix, item in items:
            label = line((prefix, MUTED), item_label(item, marks))
            label = self._add_choice(item_choice(item, action, has_detail), label)
            rows.append((label, line((item.detail, MUTED))))
        return _TwoColumns(rows, is_cut=bool(action))

    def _board(self, node: views.Board) -> RenderableType:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style=MUTED)
        stacks = []
        for column in node.columns:
            title = line((column.title, TONES[column.tone]), (f" {len(column.cards)}", MUTED))
            table.add_column(title, ratio=1, overflow="fold")
            stacks.append(Group(*(self._card(card, node.action) for card in column.cards)))
        table.expand = bool(stacks)
        table.add_row(*stacks)
        return table

    def _card(self, card: views.BoardCard, action: str | None) -> RenderableType:
        title = self._add_choice(Choice(action, card.key), line((card.title, TONES[card.tone])))
        badges = Text(" ").join(line("[", _table_cell(badge), "]") for badge in card.badges)
        below = filter(None, (styled(card.detail, MUTED), badges))
        return Group(title, *map(styles.indented, below))

    def _button(self, button: views.Button) -> Text:
        hotkey = f" ({button.hotkey})" if button.hotkey and self._has_cursor else ""
        text = line((f"[ {button.label}{hotkey} ]", TONES[button.tone]))
        return self._add_choice(Choice(button.id, is_preferred=button.primary, button=button), text)


def item_choice(item: views.Item, action: str | None, has_detail: bool) -> Choice:
    return Choice(action, item.key, has_detail, is_preferred=item.mark == CURRENT)


def _column_for(node: views.Node) -> Column:
    """In a row, a node takes its own width, the room that it needs, or a share of the rest."""
    if isinstance(node, views.Box) and (node.grow > 0 or node.width):
        share = math.ceil(min(node.grow, 100)) if node.grow > 0 else None
        return Column(width=node.width or None, ratio=share, overflow="fold")
    is_small = isinstance(node, views.Label | views.Badge | views.Spark | views.Meter | views.Art)
    return Column(ratio=None if is_small else 1, overflow="fold")


def _labelled_cells(names: Sequence[str], cells: Sequence[Text]) -> Iterator[RenderableType]:
    for name, cell in zip(chain(names, repeat("")), cells, strict=False):
        if cell:
            yield styles.indented(Text.assemble(styled(name and f"{name}: ", MUTED), cell))


def _branches(
    items: Sequence[views.Item], prefix: str | None = None
) -> Iterator[tuple[str, views.Item]]:
    for number, item in enumerate(items, 1):
        fork, trunk = ("└ ", "  ") if number == len(items) else ("├ ", "│ ")
        yield ("" if prefix is None else prefix + fork), item
        yield from _branches(item.children, "" if prefix is None else prefix + trunk)


def choices_in(view: views.View) -> list[Choice]:
    renderer = NodeRenderer()
    renderer.node(view.body)
    return renderer.choices


def titled(view: views.View) -> RenderableType:
    """Draw a view that doesn't have the keys."""
    body = NodeRenderer().node(view.body)
    return Group(styles.heading(view.title, view.meta), body) if view.title else body
