"""A panel, which is a view that has the keys: its layout, cursor, scrolling and filter."""

from msgspec.structs import replace
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from clio_coder.builtin_plugins.common.text import escape_controls
from clio_coder.builtin_plugins.terminal.keys import Key
from clio_coder.builtin_plugins.terminal.render import nodes, styles
from clio_coder.builtin_plugins.terminal.render.markup import MAX_HIGHLIGHTED, diff_rows
from clio_coder.builtin_plugins.terminal.render.nodes import Choice, NodeRenderer
from clio_coder.builtin_plugins.terminal.render.styles import ACCENT, CHOSEN, MUTED, POINTER, line
from clio_coder.schemas.views import Box, Buttons, Code, Diff, Item, Items, Label, Node, View

MAX_DETAIL_ROWS, MAX_FILTER = 8, 100
ALL_THE_WAY = 10**9
SIDEWAYS = {"left": -1, "s-tab": -1, "right": 1, "tab": 1}


class Page:
    """Nodes, laid out whole. The outermost buttons are kept apart, to stay in sight."""

    def __init__(self, node: Node, width: int) -> None:
        renderer, (body, buttons) = NodeRenderer(has_cursor=True), _without_buttons(node)
        self._rows = styles.lay_out(styles.indented(renderer.node(body)), width)
        self._buttons = (
            styles.lay_out(styles.indented(renderer.node(buttons)), width) if buttons else []
        )
        self._row_of = {_choice_at(part): n for n, row in enumerate(self._rows) for part in row}
        self.choices, self.length = renderer.choices, len(self._rows)

    def row_of(self, cursor: int) -> int | None:
        return self._row_of.get(cursor)

    def rows(self, top: int, count: int, cursor: int) -> list[str]:
        return [self._marked(row, cursor) for row in self._rows[top : top + count]]

    def buttons(self, cursor: int) -> list[str]:
        return [self._marked(row, cursor) for row in self._buttons]

    def _marked(self, row: styles.Row, cursor: int) -> str:
        return styles.encode(
            _as_chosen(part, self.choices[cursor]) if _choice_at(part) == cursor else part
            for part in row
        )


class ListPage:
    """Items to choose from, one to a row, so that only those in sight need laying out."""

    def __init__(self, node: Items, width: int) -> None:
        self._items, self._width = node.items, width
        self.choices = [
            nodes.item_choice(item, node.action, node.has_detail) for item in node.items
        ]
        self.length = len(node.items)
        self._marks = nodes.mark_width(node.items)
        margin = len(POINTER) + self._marks
        sizes = ((margin + cell_len(item.label), item.detail) for item in node.items)
        self._column = nodes.label_width(sizes, width)

    def row_of(self, cursor: int) -> int | None:
        return cursor

    def rows(self, top: int, count: int, cursor: int) -> list[str]:
        rows = []
        for number, item in enumerate(self._items[top : top + count], top):
            pointer, style = (POINTER, CHOSEN) if number == cursor else ("  ", "")
            label = line(pointer, nodes.item_label(item, self._marks))
            label.stylize(style)
            row = nodes.one_row(label, line((item.detail, MUTED)), self._column)
            rows += styles.draw(row, self._width)
        return rows

    def buttons(self, cursor: int) -> list[str]:
        return []


class TextPage:
    """Long output, kept as plain strings, so that only the rows in sight need laying out."""

    def __init__(self, node: Code | Diff | Label, width: int) -> None:
        if isinstance(node, Diff):
            lines = [(number + text, style) for number, text, style in diff_rows(node.text)]
        else:
            lines = [
                (text, "") for text in escape_controls(node.text).removesuffix("\n").split("\n")
            ]
        self._width, room = width, max(width - len(POINTER), 2)
        self._rows = [
            (row, style)
            for text, style in lines
            for row in styles.wrapped(text.expandtabs(4), room)
        ]
        self.choices: list[Choice] = []
        self.length = len(self._rows)

    def row_of(self, cursor: int) -> int | None:
        return None

    def rows(self, top: int, count: int, cursor: int) -> list[str]:
        visible = self._rows[top : top + count]
        return [styles.draw(line("  ", row), self._width)[0] for row in visible]

    def buttons(self, cursor: int) -> list[str]:
        return []


def page_of(node: Node, width: int) -> Page | ListPage | TextPage:
    if isinstance(node, Code | Diff | Label) and len(node.text) > MAX_HIGHLIGHTED:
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


class Panel:
    def __init__(self, view: View, width: int, start_at: str | None = None) -> None:
        self.view = view
        self.details: dict[str, Node] = {}
        self.is_waiting = False
        """Whether a choice is being acted on."""
        self._filter, self._width = "", width
        self._page_rows = self._detail_rows = 1
        self._lay_out(start_at)

    def _lay_out(self, key: str | None = None) -> None:
        self._page = page_of(self._filtered(), self._width)
        choices = self._page.choices
        wanted = [n for n, choice in enumerate(choices) if key and choice.key == key]
        preferred = [n for n, choice in enumerate(choices) if choice.is_preferred]
        self._cursor = [*wanted, *preferred, 0][0]
        self._top, self._follows_cursor = 0, True

    def _filtered(self) -> Node:
        body, wanted = self.view.body, self._filter.lower().split()
        if not (wanted and isinstance(body, Items)):
            return body
        return replace(body, items=tuple(item for item in body.items if _matches(item, wanted)))

    @property
    def chosen(self) -> Choice | None:
        return self._page.choices[self._cursor] if self._page.choices else None

    @property
    def missing_detail(self) -> str | None:
        """The key of the item under the cursor, if its detail is still to be fetched."""
        chosen = self.chosen
        if chosen and chosen.has_detail and chosen.key not in self.details:
            return chosen.key
        return None

    def press(self, key: Key) -> Choice | None:
        """Return the choice that the key makes, if it makes one."""
        buttons = [choice.button for choice in self._page.choices if choice.button]
        for button in (*buttons, *self.view.keys):
            if button.hotkey == key.name:
                return Choice(button.id)
        if key.name == "enter":
            return self.chosen if self.chosen and self.chosen.action else None
        if not (key.text or key.name == "backspace"):
            self._navigate(key.name)
        elif self._can_filter:
            wanted = self._filter + key.text if key.text else self._filter[:-1]
            self._filter = wanted[:MAX_FILTER]
            self._lay_out()
        return None

    @property
    def _can_filter(self) -> bool:
        return isinstance(self.view.body, Items) and not self.view.keys

    @property
    def _is_list(self) -> bool:
        return any(not choice.button for choice in self._page.choices)

    def _navigate(self, name: str) -> None:
        count, page = len(self._page.choices), self._page_rows
        steps = {
            "up": -1,
            "down": 1,
            "pageup": -page,
            "pagedown": page,
            "home": -ALL_THE_WAY,
            "end": ALL_THE_WAY,
        }
        if name in SIDEWAYS and count:
            self._cursor = (self._cursor + SIDEWAYS[name]) % count
            self._follows_cursor = True
        elif name in steps:
            cursor = min(max(self._cursor + steps[name], 0), count - 1)
            # Past the last choice there may still be text to read.
            self._follows_cursor = self._is_list and cursor != self._cursor
            if self._follows_cursor:
                self._cursor = cursor
            else:
                self._top += steps[name]

    def rows(self, width: int, height: int) -> list[str]:
        if width != self._width:
            self._page, self._width = page_of(self._filtered(), width), width
        length, buttons = self._page.length, self._page.buttons(self._cursor)
        below = self._detail(min(height // 3, MAX_DETAIL_ROWS))
        below += ["", *buttons] if buttons else []
        between_rules = height - len(below) - 2
        hints = self._hints(has_buttons=bool(buttons), is_long=length >= between_rules)
        body = self._body(max(between_rules - len(hints), 1))
        place = f"{self._top + 1}–{self._top + len(body)} of {length}" if length > len(body) else ""
        return [
            styles.rule(width, self.view.title, self.view.meta, ACCENT),
            *(body or styles.draw(line(("  Nothing matches.", MUTED)), width)),
            *below,
            styles.rule(width, self._filter and f"Filter: {self._filter}", place, ACCENT),
            *hints,
        ]

    def _body(self, room: int) -> list[str]:
        if self._follows_cursor and (row := self._page.row_of(self._cursor)) is not None:
            self._top = min(max(self._top, row - room + 1), row)
        self._top, self._page_rows = max(min(self._top, self._page.length - room), 0), room
        return self._page.rows(self._top, room, self._cursor)

    def _detail(self, height: int) -> list[str]:
        """Return the detail pane. It never shrinks, so the list holds still while details load."""
        if not (self.chosen and self.chosen.has_detail and height > 1):
            return []
        node = self.details.get(self.chosen.key or "")
        rows = (
            styles.clipped(styles.indented(NodeRenderer().node(node)), self._width, height)
            if node
            else []
        )
        self._detail_rows = min(max(self._detail_rows, len(rows)), height)
        return [styles.rule(self._width), *rows, *[""] * (self._detail_rows - len(rows))]

    def _hints(self, *, has_buttons: bool, is_long: bool) -> list[str]:
        if self.is_waiting:
            return styles.hints(["Working…"], self._width, ACCENT)
        parts = [
            "↑↓ move" if self._is_list else "",
            "↑↓ scroll" if is_long and not self._is_list else "",
            "←→ buttons" if has_buttons else "",
            "Enter chooses" if self.chosen and self.chosen.action else "",
            "type to filter" if self._can_filter else "",
            "Esc closes",
        ]
        return styles.hints(parts, self._width)


def _matches(item: Item, terms: list[str]) -> bool:
    text = f"{item.label} {item.detail}".lower()
    return all(term in text for term in terms)
