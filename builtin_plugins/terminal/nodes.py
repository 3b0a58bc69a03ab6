"""A view's nodes as something that rich can lay out, and the choices that they offer."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import NamedTuple

from rich import box
from rich.columns import Columns
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.measure import Measurement
from rich.padding import Padding
from rich.panel import Panel
from rich.style import Style
from rich.table import Column, Table
from rich.text import Text

from clio_coder.builtin_plugins.terminal import ink
from clio_coder.builtin_plugins.terminal.ink import MUTED, TONES, line, words
from clio_coder.builtin_plugins.terminal.leaves import leaf, table_cell
from clio_coder.builtin_plugins.terminal.listing import Listing, item_label, mark_room
from clio_coder.schemas import views

NARROWEST_COLUMN = 16
CURRENT = "●"
"""The mark of the item that is in use, where the cursor starts."""


class Choice(NamedTuple):
    """Something in a view that the cursor can be on."""

    action: str | None
    key: str | None = None
    has_detail: bool = False
    is_preferred: bool = False
    button: views.Button | None = None


@dataclass
class _Adaptive:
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


class Drawing:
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
        return leaf(node)

    def _offer(self, choice: Choice, text: Text) -> Text:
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
        title = ink.heading(node.title, node.meta, TONES[node.tone])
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
            parts += [Text()] * node.gap if parts else []
            parts.append(self.node(child))
        return Group(*parts)

    def _table(self, node: views.Table) -> RenderableType:
        table, blocks = Table.grid(padding=(0, 2)), Group()
        for number, name in enumerate(node.columns):
            margin = "  " if self._has_cursor and node.action and not number else ""
            table.add_column(words(margin + name, MUTED), overflow="fold")
        table.show_header = any(node.columns)
        for number, row in enumerate(node.rows):
            key = node.keys[number] if number < len(node.keys) else str(number)
            first, *rest = map(table_cell, row or ("",))
            first = self._offer(Choice(node.action, key), first)
            table.add_row(first, *rest)
            blocks.renderables.extend([first, *_named(node.columns[1:], rest)])
        return _Adaptive(table, blocks)

    def _items(
        self, items: Sequence[tuple[str, views.Item]], action: str | None, *, has_detail: bool
    ) -> RenderableType:
        marks = mark_room(item for _, item in items)
        rows = []
        for stem, item in items:
            label = line((stem, MUTED), item_label(item, marks))
            label = self._offer(item_choice(item, action, has_detail), label)
            rows.append((label, line((item.detail, MUTED))))
        return Listing(rows, is_cut=bool(action))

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
        title = self._offer(Choice(action, card.key), line((card.title, TONES[card.tone])))
        badges = Text(" ").join(line("[", table_cell(badge), "]") for badge in card.badges)
        below = filter(None, (words(card.detail, MUTED), badges))
        return Group(title, *map(ink.indented, below))

    def _button(self, button: views.Button) -> Text:
        hotkey = f" ({button.hotkey})" if button.hotkey and self._has_cursor else ""
        text = line((f"[ {button.label}{hotkey} ]", TONES[button.tone]))
        return self._offer(Choice(button.id, is_preferred=button.primary, button=button), text)


def item_choice(item: views.Item, action: str | None, has_detail: bool) -> Choice:
    return Choice(action, item.key, has_detail, is_preferred=item.mark == CURRENT)


def _column_for(node: views.Node) -> Column:
    """In a row, a node takes its own width, the room that it needs, or a share of the rest."""
    if isinstance(node, views.Box) and (node.grow > 0 or node.width):
        share = math.ceil(min(node.grow, 100)) if node.grow > 0 else None
        return Column(width=node.width or None, ratio=share, overflow="fold")
    is_small = isinstance(node, views.Label | views.Badge | views.Spark | views.Meter | views.Art)
    return Column(ratio=None if is_small else 1, overflow="fold")


def _named(names: Sequence[str], cells: Sequence[Text]) -> Iterator[RenderableType]:
    for name, cell in zip(chain(names, repeat("")), cells, strict=False):
        if cell:
            yield ink.indented(Text.assemble(words(name and f"{name}: ", MUTED), cell))


def _branches(
    items: Sequence[views.Item], stem: str | None = None
) -> Iterator[tuple[str, views.Item]]:
    for number, item in enumerate(items, 1):
        fork, trunk = ("└ ", "  ") if number == len(items) else ("├ ", "│ ")
        yield ("" if stem is None else stem + fork), item
        yield from _branches(item.children, "" if stem is None else stem + trunk)


def choices_in(view: views.View) -> list[Choice]:
    drawing = Drawing()
    drawing.node(view.body)
    return drawing.choices


def titled(view: views.View) -> RenderableType:
    """Draw a view that doesn't have the keys."""
    body = Drawing().node(view.body)
    return Group(ink.heading(view.title, view.meta), body) if view.title else body
