"""A view that has the keys: a cursor over its choices, scrolling, a filter and a detail pane."""

from msgspec.structs import replace

from clio_coder.builtin_plugins.terminal import ink
from clio_coder.builtin_plugins.terminal.ink import ACCENT, MUTED, draw, indented, line
from clio_coder.builtin_plugins.terminal.keys import Key
from clio_coder.builtin_plugins.terminal.nodes import Choice, Drawing
from clio_coder.builtin_plugins.terminal.pages import page_of
from clio_coder.schemas.views import Item, Items, Node, View

MOST_DETAIL_ROWS, MOST_FILTER = 8, 100
FAR = 10**9
SIDEWAYS = {"left": -1, "s-tab": -1, "right": 1, "tab": 1}


class Panel:
    def __init__(self, view: View, width: int, start_at: str | None = None) -> None:
        self.view = view
        self.details: dict[str, Node] = {}
        self.is_waiting = False
        """Whether a choice is being acted on."""
        self._filter, self._width = "", width
        self._room = self._detail_rows = 1
        self._start(start_at)

    def _start(self, key: str | None = None) -> None:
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
            self._filter = wanted[:MOST_FILTER]
            self._start()
        return None

    @property
    def _can_filter(self) -> bool:
        return isinstance(self.view.body, Items) and not self.view.keys

    @property
    def _is_list(self) -> bool:
        return any(not choice.button for choice in self._page.choices)

    def _navigate(self, name: str) -> None:
        count, page = len(self._page.choices), self._room
        steps = {"up": -1, "down": 1, "pageup": -page, "pagedown": page, "home": -FAR, "end": FAR}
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
        below = self._detail(min(height // 3, MOST_DETAIL_ROWS))
        below += ["", *buttons] if buttons else []
        between_rules = height - len(below) - 2
        hints = self._hints(has_buttons=bool(buttons), is_long=length >= between_rules)
        body = self._body(max(between_rules - len(hints), 1))
        place = f"{self._top + 1}–{self._top + len(body)} of {length}" if length > len(body) else ""
        return [
            ink.rule(width, self.view.title, self.view.meta, ACCENT),
            *(body or draw(line(("  Nothing matches.", MUTED)), width)),
            *below,
            ink.rule(width, self._filter and f"Filter: {self._filter}", place, ACCENT),
            *hints,
        ]

    def _body(self, room: int) -> list[str]:
        if self._follows_cursor and (row := self._page.row_of(self._cursor)) is not None:
            self._top = min(max(self._top, row - room + 1), row)
        self._top, self._room = max(min(self._top, self._page.length - room), 0), room
        return self._page.rows(self._top, room, self._cursor)

    def _detail(self, height: int) -> list[str]:
        """It never shrinks, so that the list holds still while details load."""
        if not (self.chosen and self.chosen.has_detail and height > 1):
            return []
        node = self.details.get(self.chosen.key or "")
        rows = ink.clipped(indented(Drawing().node(node)), self._width, height) if node else []
        self._detail_rows = min(max(self._detail_rows, len(rows)), height)
        return [ink.rule(self._width), *rows, *[""] * (self._detail_rows - len(rows))]

    def _hints(self, *, has_buttons: bool, is_long: bool) -> list[str]:
        if self.is_waiting:
            return ink.hints(["Working…"], self._width, ACCENT)
        parts = [
            "↑↓ move" if self._is_list else "",
            "↑↓ scroll" if is_long and not self._is_list else "",
            "←→ buttons" if has_buttons else "",
            "Enter chooses" if self.chosen and self.chosen.action else "",
            "type to filter" if self._can_filter else "",
            "Esc closes",
        ]
        return ink.hints(parts, self._width)


def _matches(item: Item, words: list[str]) -> bool:
    text = f"{item.label} {item.detail}".lower()
    return all(word in text for word in words)
