"""A reply as it grows: its text, its reasoning and the arguments of its calls."""

import os
from collections.abc import Callable, Hashable
from typing import Any, Literal

from msgspec.structs import replace

from clio_coder.builtin_plugins.models.tool_calls import (
    CUT_OFF,
    answer_in,
    json_text,
    read_arguments,
    split_written_calls,
)
from clio_coder.schemas.conversation import AssistantMessage, Text, Thinking, ToolCall, Usage
from clio_coder.schemas.models import Generate

Block = Text | Thinking | ToolCall
Prose = Literal["text", "thinking"]
Stop = Literal["end", "length", "refusal"]
CALL_STARTS = (
    *("{", "[{", "[\n", "[TOOL_", "<tool", "<func", "<|"),
    *("```json", "```tool", "```xml", "```\n"),
)
THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
INLINE = "inline"
"""The key of the part for reasoning in those tags, and its `echo` mark, so it goes back in them."""


def whole_characters(text: str) -> str:
    """Join surrogate pairs, which a stream may split. A first half at the end is kept as it is."""
    end = len(text) - 1 if _ends_in_half(text) else len(text)
    return text[:end].encode("utf-16", "surrogatepass").decode("utf-16", "replace") + text[end:]


def _ends_in_half(text: str) -> bool:
    return "\ud800" <= text[-1:] <= "\udbff"


class Part:
    """One block of a reply as it grows: text, reasoning or a call."""

    def __init__(self, kind: Prose | Literal["call"], index: int) -> None:
        self.kind, self.index = kind, index
        self.id = self.name = ""
        self.pieces: list[str] = []
        self.echo: dict[str, Any] = {}
        self.is_shown = False
        self._half = ""

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def add(self, text: str) -> str:
        """Return what was added."""
        text, self._half = whole_characters(self._half + text), ""
        if _ends_in_half(text):
            text, self._half = text[:-1], text[-1]
        self.pieces.append(text)
        return text

    def add_arguments(self, given: object) -> None:
        if isinstance(given, str):
            self.add(given)
        elif given:
            self.pieces.append(json_text(given))


class Draft:
    """A reply that is still arriving. A wire's reader fills it in."""

    def __init__(self, request: Generate, show: Callable[[Prose, int, str], None]) -> None:
        self._request, self._show = request, show
        self._has_tools_in_prompt = bool(request.tools) and not request.route.knows_tools
        self._finds_calls = bool(request.tools) or request.finds_calls
        self.parts: dict[Hashable, Part] = {}
        """By whatever tells them apart on the wire."""
        self.stop: Stop | None = None
        """None until the server has said that the reply is whole."""
        self.usage: Usage | None = None
        self.is_over = False
        """Whether the stream's last event has come."""

    def part(self, key: Hashable, kind: Prose | Literal["call"]) -> Part:
        if key not in self.parts:
            self.parts[key] = Part(kind, len(self.parts))
        return self.parts[key]

    def write(self, key: Hashable, kind: Prose, text: str | None) -> None:
        if text:
            part = self.part(key, kind)
            text = part.add(text)
            if part.is_shown:
                self._show(kind, part.index, text)
            elif kind == "thinking" or not self._may_be_a_call(part):
                part.is_shown = True
                self._show(kind, part.index, part.text)

    def _may_be_a_call(self, part: Part) -> bool:
        """What may be a call is held back until it is whole, as a terminal can't unprint it."""
        start = "".join(part.pieces[:20]).lstrip()
        is_like = any(start[: len(mark)] == mark[: len(start)] for mark in CALL_STARTS)
        return self._has_tools_in_prompt or (self._finds_calls and is_like)

    def message(self, taken_ids: set[str]) -> AssistantMessage:
        blocks = [self._block(part) for part in self.parts.values()]
        if self.stop == "refusal":
            said = tuple(block for block in blocks if not isinstance(block, ToolCall))
            return AssistantMessage(said, "refusal")
        is_settled = any(
            part.kind == "call" or self._answer_in(part) is not None for part in self.parts.values()
        )
        if self._finds_calls and not is_settled:
            blocks = _with_written_calls(blocks, self._request)
        for part, block in zip(self.parts.values(), blocks, strict=False):
            if isinstance(block, Text) and not part.is_shown:
                self._show("text", part.index, block.text)
        blocks = [_with_unique_id(b, taken_ids) if isinstance(b, ToolCall) else b for b in blocks]
        if any(isinstance(block, ToolCall) for block in blocks):
            return AssistantMessage(tuple(blocks), "tool_calls")
        return AssistantMessage(tuple(blocks), self.stop or "end")

    def _answer_in(self, part: Part) -> str | None:
        return answer_in(part.text) if part.kind == "text" and self._has_tools_in_prompt else None

    def _block(self, part: Part) -> Block:
        if (answer := self._answer_in(part)) is not None:
            return Text(answer)
        if part.kind == "text":
            return Text(part.text, part.echo)
        if part.kind == "thinking":
            return Thinking(part.text, part.echo)
        arguments, problem = read_arguments(part.text)
        if self.stop != "end" and not part.text.strip() and part.index == len(self.parts) - 1:
            problem = CUT_OFF
        return ToolCall(part.id, part.name, arguments, problem, part.echo)


def _with_written_calls(blocks: list[Block], request: Generate) -> list[Block]:
    written = [block for block in blocks if not isinstance(block, ToolCall) and block.text.strip()]
    if not written:
        return blocks
    last = written[-1]
    if not any(bracket in last.text for bracket in "{<["):
        return blocks
    rest, calls = split_written_calls(last.text, request)
    if calls and isinstance(last, Text):  # Reasoning may be signed, so it stays as it is.
        blocks = [Text(rest) if b is last else b for b in blocks if rest or b is not last]
    return [*blocks, *calls]


def _with_unique_id(call: ToolCall, taken: set[str]) -> ToolCall:
    """Give the call a name, and an id that no other in the conversation has."""
    # Nine letters and digits is the one form that every provider accepts.
    id_ = call.id if call.id and call.id not in taken else f"c{os.urandom(4).hex()}"
    taken.add(id_)
    return replace(call, id=id_, name=call.name or "unnamed")


class ThinkTagSplitter:
    """Splits streamed text into `<think>` reasoning and answer, holding back a partial tag."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._held = draft, ""
        self._state = self._at_start

    def write(self, text: str) -> None:
        text, self._held = self._held + text, ""
        self._state(text)

    def flush(self) -> None:
        text, self._held = self._held, ""
        (self._write_thinking if self._state == self._inside else self._write_text)(text)

    def _at_start(self, text: str) -> None:
        start = text.lstrip()
        if start.startswith(THINK_OPEN):
            self._state = self._inside
            self._state(start.removeprefix(THINK_OPEN))
        elif THINK_OPEN.startswith(start):
            self._held = text
        else:
            self._state = self._write_text
            self._state(text)

    def _inside(self, text: str) -> None:
        thought, closed, rest = text.partition(THINK_CLOSE)
        if closed:
            self._write_thinking(thought)
            self._state = self._after
            self._state(rest)
            return
        before, bracket, tail = text.rpartition("<")
        may_close = bracket and THINK_CLOSE.startswith(bracket + tail)
        self._held = bracket + tail if may_close else ""
        self._write_thinking(before if may_close else text)

    def _after(self, text: str) -> None:
        if text := text.lstrip():
            self._state = self._write_text
            self._state(text)

    def _write_thinking(self, text: str) -> None:
        if text:
            self._draft.write(INLINE, "thinking", text)
            self._draft.parts[INLINE].echo[INLINE] = True

    def _write_text(self, text: str) -> None:
        self._draft.write("text", "text", text)
