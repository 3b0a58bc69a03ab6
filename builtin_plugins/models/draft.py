"""A reply as it grows: its text, its reasoning and the arguments of its calls."""

import os
import re
import warnings
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from clio_coder.schemas.conversation import AssistantMessage, Text, Thinking, ToolCall, Usage
from clio_coder.schemas.models import Generate

CUT_OFF = (
    "The arguments were cut off before their end, so the call did not run. "
    "Split the work into smaller calls."
)
NOT_AN_OBJECT = "The arguments are not one JSON object, so the call did not run. Send it again."
STRING = r'"(?:[^"\\]|\\.)*+"'
PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
Block = Text | Thinking | ToolCall
Prose = Literal["text", "thinking"]
Stop = Literal["end", "length", "refusal"]
CALL_STARTS = ("{", "[{", "[\n", "[TOOL_", "<tool", "<func", "<|", "```json", "```tool", "```xml")
OPEN, CLOSE = "<think>", "</think>"
INLINE = "inline"
"""The draft's part for such reasoning, and the mark by which it goes back as it came."""


def read_arguments(text: str) -> tuple[dict[str, Any], str]:
    """Return the arguments, or nothing and the problem to tell the model."""
    for read in (msgspec.json.decode, _read_loose_json, _read_python):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            # Encoding proves that the value can be journalled and sent back.
            value = msgspec.json.decode(msgspec.json.encode(read(text.strip() or "{}")))
            if isinstance(value, str):
                return read_arguments(value)
            if isinstance(value, dict | None):
                return value or {}, ""
    return {}, CUT_OFF if _is_left_open(text) else NOT_AN_OBJECT


def _read_loose_json(text: str) -> Any:
    import json

    text = re.sub(r"\A```\w*|```\Z", "", text).strip()
    slips = rf"{STRING}|\".*|,(?=\s*[}}\]])|\b[A-Za-z_]\w*+(\s*:)?"
    text = re.sub(slips, _mend, text, flags=re.DOTALL)
    value, end = json.JSONDecoder(strict=False).raw_decode(text)
    # Some servers send the whole arguments once more after their pieces.
    if text[end:].strip("}] \n") and text[end:].strip() != text[:end]:
        raise ValueError("more than one value")
    return value


def _mend(found: re.Match[str]) -> str:
    token = found[0]
    if token.startswith('"'):
        escapes = r'(\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4}))|\\(\'?)'
        return re.sub(escapes, lambda escape: escape[1] or escape[2] or "\\\\", token)
    if found[1]:
        return f'"{token[:-1].strip()}":'
    return "" if token == "," else PYTHON_WORDS.get(token, token)


def _read_python(text: str) -> Any:
    import ast

    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text)


def _is_left_open(text: str) -> bool:
    bare = re.sub(rf'{STRING}|(").*', r"\1", text, flags=re.DOTALL)
    return '"' in bare or sum(map(bare.count, "{[")) > sum(map(bare.count, "}]"))


def whole_characters(text: str) -> str:
    """JSON spells some characters in halves, which may come apart. A last half waits."""
    end = len(text) - ("\ud800" <= text[-1:] <= "\udbff")
    return text[:end].encode("utf-16", "surrogatepass").decode("utf-16", "replace") + text[end:]


class Part:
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
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        self.pieces.append(text)
        return text

    def add_arguments(self, given: object) -> None:
        if isinstance(given, str):
            self.add(given)
        elif given:
            self.pieces.append(msgspec.json.encode(given).decode())


class Draft:
    """A wire's reader fills this in."""

    def __init__(self, request: Generate, show: Callable[[Prose, int, str], None]) -> None:
        self._request, self._show = request, show
        self._is_prompted = bool(request.tools) and not request.route.knows_tools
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
        """Such text is held back until it is whole, since a terminal can't take it back."""
        start = "".join(part.pieces[:20]).lstrip()
        is_like = any(start[: len(mark)] == mark[: len(start)] for mark in CALL_STARTS)
        return self._is_prompted or (bool(self._request.tools) and is_like)

    def message(self, taken_ids: set[str]) -> AssistantMessage:
        blocks = [self._block(part) for part in self.parts.values()]
        if self.stop == "refusal":
            said = tuple(block for block in blocks if not isinstance(block, ToolCall))
            return AssistantMessage(said, "refusal")
        if self._request.tools and not any(isinstance(block, ToolCall) for block in blocks):
            blocks = _with_written_calls(blocks, self._request)
        for part, block in zip(self.parts.values(), blocks, strict=False):
            if isinstance(block, Text) and not part.is_shown:
                self._show("text", part.index, block.text)
        blocks = [_identified(b, taken_ids) if isinstance(b, ToolCall) else b for b in blocks]
        if any(isinstance(block, ToolCall) for block in blocks):
            return AssistantMessage(tuple(blocks), "tool_calls")
        return AssistantMessage(tuple(blocks), self.stop or "end")

    def _block(self, part: Part) -> Block:
        if part.kind == "text" and self._is_prompted:
            from clio_coder.builtin_plugins.models.text_calls import answer_in

            return Text(answer_in(part.text))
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
    from clio_coder.builtin_plugins.models.text_calls import split_written_calls

    names = {tool.name for tool in request.tools}
    rest, calls = split_written_calls(last.text, names, request.messages)
    if calls and isinstance(last, Text):  # Reasoning may be signed, so it stays as it is.
        blocks = [Text(rest) if b is last else b for b in blocks if rest or b is not last]
    return [*blocks, *calls]


def _identified(call: ToolCall, taken: set[str]) -> ToolCall:
    """Give the call a name, and an id that no other in the conversation has."""
    # Nine letters and digits is the one form that every provider accepts.
    id_ = call.id if call.id and call.id not in taken else f"c{os.urandom(4).hex()}"
    taken.add(id_)
    return replace(call, id=id_, name=call.name or "unnamed")


class TextSorter:
    """Writes a reply's text to a draft, holding back only what may be part of a tag."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._held = draft, ""
        self._step = self._at_start

    def write(self, text: str) -> None:
        text, self._held = self._held + text, ""
        self._step(text)

    def flush(self) -> None:
        text, self._held = self._held, ""
        (self._think if self._step == self._inside else self._say)(text)

    def _at_start(self, text: str) -> None:
        start = text.lstrip()
        if start.startswith(OPEN):
            self._step = self._inside
            self._step(start.removeprefix(OPEN))
        elif OPEN.startswith(start):
            self._held = text
        else:
            self._step = self._say
            self._step(text)

    def _inside(self, text: str) -> None:
        thought, closed, rest = text.partition(CLOSE)
        if closed:
            self._think(thought)
            self._step = self._after
            self._step(rest)
            return
        before, bracket, tail = text.rpartition("<")
        may_close = bracket and CLOSE.startswith(bracket + tail)
        self._held = bracket + tail if may_close else ""
        self._think(before if may_close else text)

    def _after(self, text: str) -> None:
        if text := text.lstrip():
            self._step = self._say
            self._step(text)

    def _think(self, text: str) -> None:
        if text:
            self._draft.write(INLINE, "thinking", text)
            self._draft.parts[INLINE].echo[INLINE] = True

    def _say(self, text: str) -> None:
        self._draft.write("text", "text", text)
