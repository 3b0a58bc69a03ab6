"""A card: a question or an approval on the screen, one field at a time."""

from collections.abc import Callable
from itertools import takewhile

import trio
from msgspec.structs import replace
from rich.cells import cell_len
from rich.console import RenderableType

from clio_coder.builtin_plugins.terminal.keys import Key
from clio_coder.builtin_plugins.terminal.render import styles
from clio_coder.builtin_plugins.terminal.render.nodes import NodeRenderer
from clio_coder.builtin_plugins.terminal.render.styles import MUTED, WARNING, draw, line, styled
from clio_coder.builtin_plugins.terminal.screen import ExactRow, Frame
from clio_coder.builtin_plugins.terminal.widgets.editor import Editor
from clio_coder.schemas.views import Box, Field, Label, Node, Question

Values = dict[str, tuple[str, ...]]


class Card:
    def __init__(
        self, question: Question, reply: Callable[[Values], None], seconds: float | None = None
    ) -> None:
        self.question = question
        self.is_shown = False
        self.is_focused = False
        """Whether it has the keys even though there is a draft."""
        self._deadline = trio.current_time() + seconds if seconds else None
        self._reply = reply
        self._values: Values = {}
        self._top = 0
        self._page = 1
        self._call: list[str] = []
        self._reasons: list[str] = []
        self._width = 0
        """The width that the call and its reasons are laid out for."""
        self._go_to(0)

    def _go_to(self, number: int) -> None:
        self._number = number
        self._field = field = (self.question.fields or [Field("", "")])[number]
        values = [option.value for option in field.options]
        self._ticked = set(field.initial) if field.kind == "multi" else set()
        self._cursor = next((values.index(one) for one in field.initial if one in values), 0)
        self._can_write = field.kind == "text" or field.allows_other
        self._other = Editor("".join(field.initial[:1]) if field.kind == "text" else "")

    @property
    def _is_approval(self) -> bool:
        return self.question.kind == "approval"

    @property
    def is_writing(self) -> bool:
        return self._can_write and self._cursor == len(self._field.options)

    def dismiss(self) -> None:
        """Skip a question, or deny an approval by its last option."""
        options = self._field.options
        self._reply({self._field.id: (options[-1].value,)} if self._is_approval and options else {})

    def scroll(self, pages: int) -> None:
        self._top += pages * self._page

    def press(self, key: Key) -> bool:
        """Return whether the key was for the card. No letter or digit ever answers it."""
        options, count = self._field.options, len(self._field.options) + self._can_write
        numbers = [] if self._is_approval else [str(n + 1) for n in range(len(options))]
        if key.name == "enter":
            self._confirm()
        elif key.name in ("up", "down"):
            self._cursor = (self._cursor + (1 if key.name == "down" else -1)) % max(count, 1)
        elif key.name == "s-tab" and self._number:
            self._go_to(self._number - 1)
        elif self.is_writing:
            self._other.press(key)
        elif key.name in numbers:
            self._cursor = numbers.index(key.name)
        elif key.name == " " and self._field.kind == "multi" and options:
            self._ticked ^= {options[self._cursor].value}
        elif key.text and self._can_write:
            self._cursor = len(options)
            self._other.press(key)
        else:
            return False
        return True

    def _confirm(self) -> None:
        field, written = self._field, self._other.text.strip()
        chosen = [option.value for option in field.options[self._cursor : self._cursor + 1]]
        if field.kind == "multi" and self._ticked:
            chosen = [option.value for option in field.options if option.value in self._ticked]
        if written and (self.is_writing or field.kind == "multi"):
            chosen.append(written)
        if self.is_writing and field.options and not chosen:
            return
        if self.question.fields:
            self._values[field.id] = tuple(chosen)
        if self._number + 1 < len(self.question.fields):
            self._go_to(self._number + 1)
        else:
            self._reply(self._values)

    def frame(self, width: int, height: int, *, has_keys: bool) -> Frame:
        hints = styles.hints(self._hints(has_keys), width, MUTED if has_keys else WARNING)
        form = self._form(width, max(height - len(hints) - 3, 2), has_keys)
        body = self._body(width, height - len(hints) - len(form.rows) - 2)
        count = len(self.question.fields)
        position = f"{self._number + 1} of {count}" if count > 1 else ""
        meta = styles.dotted(position, self._countdown())
        style = WARNING if self._is_approval else styles.ACCENT
        above = [styles.rule(width, self.question.title, meta, style)]
        if body:
            above += [*body, ""]
        return Frame([*form.rows, *hints], form.caret).beneath(above)

    def _body(self, width: int, height: int) -> list[str]:
        if self._width != width:
            call, why = _split(self.question.body)
            self._call, self._reasons, self._width = _rows(call, width), _rows(why, width), width
        rows, reasons = self._call, self._reasons
        if len(rows) + len(reasons) <= height:
            return rows + reasons
        if len(reasons) > height - 4:
            rows, reasons = rows + reasons, []
        self._page = room = max(height - len(reasons) - 1, 1)
        self._top = top = max(min(self._top, len(rows) - room), 0)
        place = f"  Lines {top + 1}–{top + room} of {len(rows)} · PgDn, PgUp scroll"
        return [*rows[top : top + room], *draw(line((place, f"bold {WARNING}")), width), *reasons]

    def _heading(self, width: int) -> list[str]:
        field, title = self._field, self.question.title
        texts = [
            # The rule above has the title, but cuts a long one short.
            styled(title if cell_len(f"── {title} ") > width else "", "bold"),
            styled(field.label if field.label != title else "", "bold"),
            styled(field.help, MUTED),
        ]
        return [row for text in texts if text for row in draw(styles.indented(text), width)]

    def _form(self, width: int, height: int, has_keys: bool) -> Frame:
        field, rows = self._field, self._heading(width)
        start = 0
        for number in range(len(field.options)):
            start = len(rows) if number == self._cursor else start
            rows += draw(self._option(number, has_keys), width)
        caret = None
        if self.is_writing:
            written = self._other.frame(width, 3, "Type your answer")
            start, caret = len(rows), written.caret
            rows += written.rows
        elif self._can_write:
            rows += draw(line((f"  {self._other.text or 'Or type another answer'}", MUTED)), width)
        top = max(min(start - height // 2, len(rows) - height), 0)
        return Frame(rows[top : top + height], caret and (caret[0] + start - top, caret[1]))

    def _option(self, number: int, has_keys: bool) -> RenderableType:
        option = self._field.options[number]
        mark = "" if self._is_approval else f"{number + 1}. "
        if self._field.kind == "multi":
            mark += "[x] " if option.value in self._ticked else "[ ] "
        pointer, style = (styles.POINTER, styles.CHOSEN) if number == self._cursor else ("  ", "")
        style = style if has_keys else MUTED
        label = styled(option.label, style)
        label += styled(f"  {option.detail}".rstrip(), MUTED)
        return styles.Hanging(styled(pointer + mark, style), label)

    def _countdown(self) -> str:
        if self._deadline is None:
            return ""
        left = styles.duration(max(self._deadline - trio.current_time(), 0))
        return f"denied in {left}" if self._is_approval else f"decided in {left}"

    def _hints(self, has_keys: bool) -> list[str]:
        leaving = "Esc denies" if self._is_approval else "Esc skips"
        if not has_keys:
            return ["Your draft is kept", "clear it or press Alt+A to answer", leaving]
        return [
            "↑↓ move" if self._field.options else "",
            "Space ticks" if self._field.kind == "multi" else "",
            "Enter confirms",
            "Shift+Tab goes back" if self._number else "",
            leaving,
            "Alt+X stops the turn" if self.question.call_id else "",
        ]


def _rows(node: Node | None, width: int) -> list[str]:
    return (
        list(map(ExactRow, draw(styles.indented(NodeRenderer().node(node)), width))) if node else []
    )


def _split(body: Node | None) -> tuple[Node | None, Node | None]:
    """Part the closing labels, which say why, from the call or diff that may need scrolling."""
    if not isinstance(body, Box) or body.dir == "row":
        return body, None
    labels = list(takewhile(lambda child: isinstance(child, Label), reversed(body.children)))
    cut = len(body.children) - len(labels)
    return replace(body, children=body.children[:cut]), Box(body.children[cut:])
