"""What plugins show and ask. They never draw: each front end renders these once, for all.

All text here is untrusted, and a front end shows it as text.
"""

from typing import Literal

from clio_coder.schemas.bus import Data, Request
from clio_coder.schemas.sessions import Session, SessionEvent

Tone = Literal["neutral", "positive", "warning", "error", "muted", "accent", "brand", "info"]


class Part(Data, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    tone: Tone | None = None


class BaseNode(Part, tag_field="t"):
    """Nodes encode as the JSON that extensions write."""


class Box(BaseNode, tag="box"):
    children: tuple["Node", ...]
    dir: Literal["row", "col"] = "col"
    gap: int = 0
    pad: int = 0
    border: Literal["none", "single", "round"] = "none"
    title: str = ""
    meta: str = ""
    grow: float | bool = 0
    width: int | None = None


class Label(BaseNode, tag="text"):
    text: str
    bold: bool = False
    dim: bool = False
    wrap: Literal["wrap", "truncate"] = "wrap"
    align: str = "left"


class Markdown(BaseNode, tag="markdown"):
    text: str


class Code(BaseNode, tag="code"):
    text: str
    language: str = ""


class Diff(BaseNode, tag="diff"):
    text: str
    """A unified diff."""


class Badge(BaseNode, tag="badge"):
    text: str


class Pair(Part):
    label: str
    value: str


class Pairs(BaseNode, tag="kv"):
    items: tuple[Pair, ...]


class Step(Part):
    label: str
    state: Literal["done", "active", "todo", "blocked"]


class Steps(BaseNode, tag="steps"):
    items: tuple[Step, ...]


class Cell(Part):
    """Toned text, or a bar filled to `value` of `max`."""

    text: str = ""
    value: float | None = None
    max: float | None = None


class Table(BaseNode, tag="table"):
    columns: tuple[str, ...]
    rows: tuple[tuple[str | Cell, ...], ...]
    keys: tuple[str, ...] = ()
    action: str | None = None


class Item(Part):
    key: str
    label: str
    detail: str = ""
    mark: str = ""
    children: tuple["Item", ...] = ()


class Items(BaseNode, tag="list"):
    items: tuple[Item, ...]
    action: str | None = None
    """Sent in `Act`, with the item's key, when the user chooses one."""
    has_detail: bool = False
    """Whether `FetchDetail` has more on the item under the cursor."""


class Tree(BaseNode, tag="tree"):
    nodes: tuple[Item, ...]
    action: str | None = None


class BoardCard(Part):
    key: str
    title: str
    detail: str = ""
    badges: tuple[str | Cell, ...] = ()


class BoardColumn(Part):
    title: str
    cards: tuple[BoardCard, ...]


class Board(BaseNode, tag="board"):
    columns: tuple[BoardColumn, ...]
    action: str | None = None


class Meter(BaseNode, tag="progress"):
    value: float
    max: float
    label: str = ""


class Spark(BaseNode, tag="spark"):
    values: tuple[float, ...]


class Art(BaseNode, tag="art"):
    lines: tuple[str, ...]


class Button(Part):
    id: str
    label: str
    hotkey: str | None = None
    primary: bool = False


class Buttons(BaseNode, tag="actions"):
    items: tuple[Button, ...]


class Divider(BaseNode, tag="divider"):
    pass


class Spacer(BaseNode, tag="spacer"):
    size: int = 1


Node = (
    Box | Label | Markdown | Code | Diff | Badge | Pairs | Steps | Table | Items | Tree | Board
    | Meter | Spark | Art | Buttons | Divider | Spacer
)  # fmt: skip

Slot = Literal[
    "card", "panel", "status", "toast", "band", "dock", "dashboard",
    "header", "board", "island", "rail", "footer",
]  # fmt: skip
"""A card joins the conversation, and a panel takes the keys until it closes. Status, band, dock
and dashboard stay until replaced. The last five are the regions of an extension's workspace."""


class View(Data):
    owner: str
    """The plugin that `Act` and `FetchDetail` go to."""
    id: str
    body: Node
    title: str = ""
    meta: str = ""
    slot: Slot = "card"
    revision: int = 0
    keys: tuple[Button, ...] = ()
    """Actions that a workspace binds to the key menu."""


class Response(Data):
    """What comes of a slash command or an action. After an action, no panel closes the open one."""

    text: str = ""
    view: View | None = None
    fill: str | None = None
    """Text for the composer."""
    submit: str | None = None
    """Text to send as attached to the command that the user typed."""
    switch_to: str | None = None
    """The id of a stored session for the front end to open instead, or "" for a new one."""
    copy: str | None = None
    """Text for the user's clipboard."""
    typed: str = ""
    """The command that a button stands for, if it submits."""


class SlashCommand(Data):
    name: str
    """Without the slash. The longest name that matches wins, as `reload extensions` does."""
    summary: str
    hint: str = ""
    yields: bool = False
    """Whether a prompt or an extension may take its name, which is one that users often give."""


class RunSlashCommand(Request[Response]):
    directed = True
    session: Session
    name: str
    arguments: str = ""


class Act(Request[Response]):
    """The user chose an item or a button of a view."""

    directed = True
    session: Session
    view_id: str
    action: str
    key: str | None = None
    revision: int = 0


class FetchDetail(Request[Node]):
    directed = True
    session: Session
    view_id: str
    key: str


class ViewShown(SessionEvent):
    """Show a view unasked, in place of any with the same owner and id."""

    view: View


class ViewCleared(SessionEvent):
    owner: str
    view_id: str


class Option(Data):
    value: str
    label: str
    detail: str = ""


class Field(Data):
    id: str
    label: str
    kind: Literal["single", "multi", "text"] = "single"
    options: tuple[Option, ...] = ()
    """The recommended one comes first."""
    help: str = ""
    initial: tuple[str, ...] = ()
    allows_other: bool = False


class Question(Data):
    """A form. An approval has one field, whose first option allows and whose last denies."""

    kind: Literal["approval", "question"]
    title: str
    fields: tuple[Field, ...]
    body: Node | None = None
    call_id: str | None = None


class Answer(Data):
    by: Literal["user", "timeout", "nobody", "autonomy"]
    values: dict[str, tuple[str, ...]] = {}
    """By field id. Empty if the user dismissed the question, or an approval went unanswered."""


class AskUser(Request[Answer]):
    """Put a question to whoever attends the session, or its nearest attended ancestor."""

    session: Session
    question: Question


class QuestionAsked(SessionEvent):
    question_id: str
    question: Question
    seconds: float | None = None
    """How long until it is decided without the user."""


class AnswerQuestion(Request[bool]):
    """The first answer wins, and a later one is told False. Only front ends may send it."""

    question_id: str
    values: dict[str, tuple[str, ...]]


class QuestionSettled(SessionEvent):
    question_id: str
    answer: Answer
