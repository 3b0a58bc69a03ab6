"""The body of a panel, laid out for one width: any nodes, or a list or text of any length."""

from msgspec.structs import replace
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from clio_coder.builtin_plugins.common.text import harmless
from clio_coder.builtin_plugins.terminal import ink
from clio_coder.builtin_plugins.terminal.code import MOST_HIGHLIGHTED, diff_rows
from clio_coder.builtin_plugins.terminal.ink import CHOSEN, MUTED, POINTER, Row, indented, line
from clio_coder.builtin_plugins.terminal.listing import item_label, label_room, mark_room, one_row
from clio_coder.builtin_plugins.terminal.nodes import Choice, Drawing, item_choice
from clio_coder.schemas.views import Box, Buttons, Code, Diff, Items, Label, Node


class Page:
    """Nodes, laid out whole. The outermost buttons are kept apart, to stay in sight."""

    def __init__(self, node: Node, width: int) -> None:
        drawing, (body, buttons) = Drawing(has_cursor=True), _without_buttons(node)
        self._rows = ink.lay_out(indented(drawing.node(body)), width)
        self._buttons = ink.lay_out(indented(drawing.node(buttons)), width) if buttons else []
        self._row_of = {_choice_at(part): n for n, row in enumerate(self._rows) for part in row}
        self.choices, self.length = drawing.choices, len(self._rows)

    def row_of(self, cursor: int) -> int | None:
        return self._row_of.get(cursor)

    def rows(self, top: int, count: int, cursor: int) -> list[str]:
        return [self._marked(row, cursor) for row in self._rows[top : top + count]]

    def buttons(self, cursor: int) -> list[str]:
        return [self._marked(row, cursor) for row in self._buttons]

    def _marked(self, row: Row, cursor: int) -> str:
        return ink.encode(
            _as_chosen(part, self.choices[cursor]) if _choice_at(part) == cursor else part
            for part in row
        )


class ListPage:
    """Items to choose from, one to a row, so that only those in sight need laying out."""

    def __init__(self, node: Items, width: int) -> None:
        self._items, self._width = node.items, width
        self.choices = [item_choice(item, node.action, node.has_detail) for item in node.items]
        self.length = len(node.items)
        self._marks = mark_room(node.items)
        margin = len(POINTER) + self._marks
        sizes = ((margin + cell_len(item.label), item.detail) for item in node.items)
        self._column = label_room(sizes, width)

    def row_of(self, cursor: int) -> int | None:
        return cursor

    def rows(self, top: int, count: int, cursor: int) -> list[str]:
        rows = []
        for number, item in enumerate(self._items[top : top + count], top):
            label = line(POINTER if number == cursor else "  ", item_label(item, self._marks))
            label.stylize(CHOSEN if number == cursor else "")
            rows += ink.draw(one_row(label, line((item.detail, MUTED)), self._column), self._width)
        return rows

    def buttons(self, cursor: int) -> list[str]:
        return []


class TextPage:
    """Long output, kept as plain strings, so that only the rows in sight need laying out."""

    def __init__(self, node: Code | Diff | Label, width: int) -> None:
        if isinstance(node, Diff):
            lines = [(number + text, style) for number, text, style in diff_rows(node.text)]
        else:
            lines = [(text, "") for text in harmless(node.text).removesuffix("\n").split("\n")]
        self._width, room = width, max(width - len(POINTER), 2)
        self._rows = [
            (row, style) for text, style in lines for row in ink.wrapped(text.expandtabs(4), room)
        ]
        self.choices: list[Choice] = []
        self.length = len(self._rows)

    def row_of(self, cursor: int) -> int | None:
        return None

    def rows(self, top: int, count: int, cursor: int) -> list[str]:
        return [ink.draw(line("  ", row), self._width)[0] for row in self._rows[top : top + count]]

    def buttons(self, cursor: int) -> list[str]:
        return []


def page_of(node: Node, width: int) -> Page | ListPage | TextPage:
    if isinstance(node, Code | Diff | Label) and len(node.text) > MOST_HIGHLIGHTED:
        return TextPage(node, width)
    return ListPage(node, width) if isinstance(node, Items) and node.action else Page(node, width)


def _choice_at(part: Segment) -> int:
    return int(part.style.meta.get("choice", -1)) if part.style else -1


def _as_chosen(part: Segment, choice: Choice) -> Segment:
    assert part.style
    text = POINTER[: len(part.text)] if part.style.meta.get("pointer") else part.text
    return Segment(text, part.style + Style.parse(f"reverse {CHOSEN}" if choice.button else CHOSEN))


def _without_buttons(body: Node) -> tuple[Node, Buttons | None]:
    if not isinstance(body, Box) or body.dir == "row":
        return body, None
    buttons = [b for child in body.children if isinstance(child, Buttons) for b in child.items]
    rest = tuple(child for child in body.children if not isinstance(child, Buttons))
    return replace(body, children=rest), Buttons(tuple(buttons)) if buttons else None
