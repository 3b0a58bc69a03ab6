"""The views that stay on the screen: status, toasts, bands, docks and a workspace's regions."""

from typing import NamedTuple

import trio
from rich.console import RenderableType
from rich.panel import Panel
from rich.table import Table

from clio_coder.builtin_plugins.common.view_text import node_text
from clio_coder.builtin_plugins.terminal import ink
from clio_coder.builtin_plugins.terminal.ink import MUTED, draw, line
from clio_coder.builtin_plugins.terminal.nodes import Drawing, choices_in, titled
from clio_coder.schemas.views import Slot, View

TOAST_SECONDS, MOST_TOASTS = 5, 3
ISLAND_WIDTH, ISLAND_ROWS, FOOTER_ROWS = 36, 8, 2
REMEDY = "Ctrl+G opens it"
ABOVE: dict[Slot, int] = {"header": 4, "board": 10, "dock": 10, "band": 7, "rail": 6, "toast": 2}
"""From top to bottom, with the most rows that one view gets."""
SEEN: tuple[Slot, ...] = ("island", *ABOVE, "status", "footer")


class _Drawn(NamedTuple):
    width: int
    above: list[str]
    below: list[str]


class Slots:
    def __init__(self) -> None:
        self._views: dict[tuple[str, str], View] = {}
        self._expiry: dict[tuple[str, str], float] = {}
        self._drawn: _Drawn | None = None

    def show(self, view: View) -> None:
        self._views[view.owner, view.id] = view
        if view.slot == "toast":
            self._expiry[view.owner, view.id] = trio.current_time() + TOAST_SECONDS
            for name in list(self._expiry)[:-MOST_TOASTS]:
                self.clear(*name)
        self._drawn = None

    def clear(self, owner: str, view_id: str) -> None:
        self._views.pop((owner, view_id), None)
        self._expiry.pop((owner, view_id), None)
        self._drawn = None

    def dismiss(self) -> None:
        for view in self.within("toast", "band", "dock"):
            self.clear(view.owner, view.id)

    def within(self, *slots: Slot) -> list[View]:
        return [view for view in self._views.values() if view.slot in slots or not slots]

    @property
    def will_change(self) -> bool:
        return bool(self._expiry)

    def above(self, width: int) -> list[str]:
        for name, moment in list(self._expiry.items()):
            if moment < trio.current_time():
                self.clear(*name)
        return self._at(width).above

    def below(self, width: int) -> list[str]:
        return self._at(width).below

    def _at(self, width: int) -> _Drawn:
        if not self._drawn or self._drawn.width != width:
            self._drawn = _Drawn(width, self._draw_above(width), self._draw_below(width))
        return self._drawn

    def _draw_above(self, width: int) -> list[str]:
        rows = self._islands(width)
        for slot, most in ABOVE.items():
            rows += self._stacked(slot, width, most)
        if any(view.keys or choices_in(view) for view in self.within(*SEEN)):
            rows += draw(line(("  Ctrl+G ", ink.ACCENT), ("to act on this", MUTED)), width)
        return rows

    def _draw_below(self, width: int) -> list[str]:
        bodies = [view.body for view in self.within("status")]
        parts = [line((node_text(body), ink.TONES[body.tone])) for body in bodies]
        status = ink.words(ink.DOT, MUTED).join(parts)
        rows = draw(line("  ", status), width) if status else []
        return rows + self._stacked("footer", width, FOOTER_ROWS)

    def _stacked(self, slot: Slot, width: int, most: int) -> list[str]:
        drawn = (ink.indented(titled(view)) for view in self.within(slot))
        return [row for one in drawn for row in ink.clipped(one, width, most, REMEDY)]

    def _islands(self, width: int) -> list[str]:
        islands, across = list(map(_island, self.within("island"))), max(width // ISLAND_WIDTH, 1)
        rows: list[str] = []
        for start in range(0, len(islands), across):
            grid = Table.grid(expand=True, padding=(0, 1))
            for _ in islands[start : start + across]:
                grid.add_column(ratio=1)
            grid.add_row(*islands[start : start + across])
            rows += ink.clipped(grid, width, ISLAND_ROWS, REMEDY)
        return rows


def _island(view: View) -> RenderableType:
    title = ink.heading(view.title, view.meta)
    border = ink.TONES[view.body.tone] or MUTED
    body = Drawing().node(view.body)
    return Panel(body, title=title or None, title_align="left", border_style=border)
