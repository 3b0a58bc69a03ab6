"""The nodes of bands, cards and panels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from clio_coder.sdk.record import Record

Tone = Literal["neutral", "positive", "warning", "error", "muted", "accent", "brand", "info"]


class Part(Record, kw_only=True):
    tone: Tone | None = None


class Box(Part, t="box"):
    children: Sequence[Node]
    dir: Literal["row", "col"] = "col"
    gap: int = 0
    pad: int = 0
    border: Literal["none", "single", "round"] = "none"
    title: str = ""
    meta: str = ""
    grow: float | bool = 0
    width: int | None = None


class Label(Part, t="text"):
    text: str
    bold: bool = False
    dim: bool = False
    wrap: Literal["wrap", "truncate"] = "wrap"
    align: str = "left"


class Markdown(Part, t="markdown"):
    text: str


class Code(Part, t="code"):
    text: str
    language: str = ""


class Diff(Part, t="diff"):
    text: str
    """A unified diff."""


class Badge(Part, t="badge"):
    text: str


class Pair(Part):
    label: str
    value: str


class Pairs(Part, t="kv"):
    items: Sequence[Pair]


class Step(Part):
    label: str
    state: Literal["done", "active", "todo", "blocked"]


class Steps(Part, t="steps"):
    items: Sequence[Step]


class Cell(Part):
    """Toned text, or a bar filled to `value` of `max`."""

    text: str = ""
    value: float | None = None
    max: float | None = None


class Table(Part, t="table"):
    columns: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    keys: Sequence[str] = ()
    action: str | None = None


class Item(Part):
    key: str
    label: str
    detail: str = ""
    mark: str = ""
    children: Sequence[Item] = ()


class Items(Part, t="list"):
    items: Sequence[Item]
    action: str | None = None
    """Sent as an `Action`, with the item's key, when the user chooses one."""


class Tree(Part, t="tree"):
    nodes: Sequence[Item]
    action: str | None = None


class BoardCard(Part):
    key: str
    title: str
    detail: str = ""
    badges: Sequence[str | Cell] = ()


class BoardColumn(Part):
    title: str
    cards: Sequence[BoardCard]


class Board(Part, t="board"):
    columns: Sequence[BoardColumn]
    action: str | None = None


class Meter(Part, t="progress"):
    value: float
    max: float
    label: str = ""


class Spark(Part, t="spark"):
    values: Sequence[float]


class Art(Part, t="art"):
    lines: Sequence[str]


class Button(Part):
    id: str
    label: str
    hotkey: str | None = None
    primary: bool = False


class Buttons(Part, t="actions"):
    items: Sequence[Button]


class Divider(Part, t="divider"):
    pass


class Spacer(Part, t="spacer"):
    size: int = 1


class Option(Record):
    value: str
    label: str
    detail: str = ""


Node = (
    Box | Label | Markdown | Code | Diff | Badge | Pairs | Steps | Table | Items | Tree | Board
    | Meter | Spark | Art | Buttons | Divider | Spacer
)  # fmt: skip
