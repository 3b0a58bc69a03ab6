"""Reads tool calls: their arguments, and calls that a model wrote out as text.

A written call in a template's tags, or one that is the whole reply, is meant to run. One that is
plainly an example or a quotation stays text. One that may be either never runs: it goes back to
the model, which can then say. A model whose server shows it no tools has them described in its
prompt.
"""

import ast
import json
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from clio_coder.schemas.conversation import (
    AssistantMessage,
    ModelMessage,
    Text,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from clio_coder.schemas.models import Generate

CUT_OFF = (
    "The arguments were cut off before their end, so the call did not run. "
    "Split the work into smaller calls."
)
NOT_AN_OBJECT = "The arguments are not one JSON object, so the call did not run. Send it again."
STRING = r'"(?:[^"\\]|\\.)*+"'
PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
WRITTEN_AS_TEXT = (
    "This call was written inside your answer, so it did not run. To run it, send it alone, as a "
    "tool call. If it is only an example, say so before it."
)
COPIED = "This call is in a text that you read, so it did not run. If you only quote it, say so."
UNREAD = "This call is in a form that can't be read. Send it as a tool call."
CLOSING_TAG = re.compile(r"</(tool_call|function_call|tool_use|function)>\Z")
_OPENING = r"(?:<\|?(?:tool_call|function_call|tools|python_tag)\|?>|\[TOOL_CALLS\]|functools|\s)*"
_CLOSING = r"(?:</?\|?\w*\|?>?(?=[\s`]|\Z)|\s)*"
OPENERS = re.compile(rf"{_OPENING}((?:```+|~~~+)[\w-]*|`)?{_OPENING}\Z")
CLOSERS = re.compile(rf"{_CLOSING}(?:```+|~~~+|`)?{_CLOSING}")
OTHER_FORMS = re.compile(
    r"""(?:<function_calls>\s*)?(?:<function=|<invoke name="|\[TOOL_CALLS\]|^\[(?=\w+\(\w+=))"""
    r"(\w+)(?s:.*</(?:function|tool_call|function_calls)>|.*)",
    re.MULTILINE,
)
EXAMPLE = (
    r"(?i)\b(for example|an example|e\.g|like (this|so)|looks? like|(format|syntax) is|written as"
    r"|says|reads|contains:|quoted?|never|don't|do not)(?!\w)"
)
SHOW_ME = (
    r"(?is)\b(how|what|show|example|explain)\b[^.?!]*\btool.calls?\b"
    r"|\b(example|format|json)\b[^.?!]*\bfunction.calls?\b|\bfunction.calls? looks? like"
    r"|^(?=.*\b(call|json)\b).*\b(don't|do not|without) (run|execut)\w* (it|anything)"
)
INTENT = r"(?i)\b(I('ll| will| need to| am going to)|let me|let's|we('ll| will| need to))\b"
Meaning = Literal["call", "example", "unsure"]
MAX_STARTS = 20
"""How many brackets are tried as the start of a call."""
INSTRUCTIONS = """\
Reply with one JSON object. To use a tool: {"name": TOOL, "arguments": {...}}. You then get its \
result. To answer the user at last: {"answer": TEXT}. The tools:"""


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
    text = re.sub(r"\A```\w*|```\Z", "", text).strip()
    mistakes = rf"{STRING}|\".*|,(?=\s*[}}\]])|\b[A-Za-z_]\w*+(\s*:)?"
    text = re.sub(mistakes, _mend, text, flags=re.DOTALL)
    value, end = json.JSONDecoder(strict=False).raw_decode(text)
    # Some servers send the whole arguments once more after their pieces.
    if text[end:].strip("}] \n") and text[end:].strip() != text[:end]:
        raise ValueError("more than one value")
    return value


def _mend(found: re.Match[str]) -> str:
    """Correct a bad escape, a bare key, a trailing comma or a Python constant."""
    token = found[0]
    if token.startswith('"'):
        escapes = r'(\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4}))|\\(\'?)'
        return re.sub(escapes, lambda escape: escape[1] or escape[2] or "\\\\", token)
    if found[1]:
        return f'"{token[:-1].strip()}":'
    return "" if token == "," else PYTHON_WORDS.get(token, token)


def _read_python(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text)


def _is_left_open(text: str) -> bool:
    bare = re.sub(rf'{STRING}|(").*', r"\1", text, flags=re.DOTALL)
    return '"' in bare or sum(map(bare.count, "{[")) > sum(map(bare.count, "}]"))


def split_written_calls(text: str, request: Generate) -> tuple[str, list[ToolCall]]:
    """Return the text without its calls, and those calls, which have no ids yet."""
    history = request.messages
    asked = next((m.text for m in reversed(history) if isinstance(m, UserMessage)), "")
    last = history[-1].result.text if isinstance(history[-1], ToolMessage) else ""
    was_sent_back = WRITTEN_AS_TEXT in last or COPIED in last
    rest, calls = _split_tagged(text)
    written = text[len(rest) :]
    if calls:
        meaning = _meaning(rest, "", was_sent_back=was_sent_back)
        if meaning == "example" or re.match(r"\s*\n\n {4}", written):
            return text, []
        calls = _sent_back(calls, WRITTEN_AS_TEXT) if meaning == "unsure" else calls
    else:
        tools = {tool.name for tool in request.tools}
        rest, written, calls = _split_untagged(text, tools, asked, was_sent_back=was_sent_back)
    if not calls or re.search(SHOW_ME, asked):
        return text, []
    sources = [
        message.result.text if isinstance(message, ToolMessage) else message.text
        for message in history
        if isinstance(message, ToolMessage | UserMessage)
    ]
    squeezed = "".join(written.split())
    if any(squeezed in "".join(source.split()) for source in sources):
        return text, []
    if any(_is_copied(call, source) for call in calls for source in sources):
        return (text, []) if was_sent_back else (rest, _sent_back(calls, COPIED))
    return rest, calls


def _sent_back(calls: list[ToolCall], problem: str) -> list[ToolCall]:
    return [replace(call, problem=problem) for call in calls]


def _split_tagged(text: str) -> tuple[str, list[ToolCall]]:
    calls: list[ToolCall] = []
    while closing := CLOSING_TAG.search(text.rstrip()[-20:]):
        body = text.rstrip().removesuffix(closing[0])
        before, opened, inside = body.rpartition(f"<{closing[1]}>")
        if not opened or (closing[0] in inside and "<function=" in inside.split(closing[0])[-1]):
            # Servers that look for the opening tag miss a call whose model left it out.
            before, opened, inside = body.rpartition("<function=")
            inside = opened + inside
            if before.count("<parameter=") > before.count("</parameter>"):
                inside += closing[0]
        if not opened or _ends_in_a_quote(before):
            break
        calls[:0] = _read_tagged(inside.strip())
        text = before.rstrip().removesuffix("<tool_call>").rstrip()
    return text, calls


def _split_untagged(
    text: str, tools: Collection[str], asked: str, *, was_sent_back: bool
) -> tuple[str, str, list[ToolCall]]:
    for start, end, calls in _candidates(text):
        if not calls:
            continue
        written, before = text[start:end], _before_openers(text, start)
        after = CLOSERS.sub("", text[end:], count=1)
        if (tag := text.find("<", len(before), start + 1)) >= 0 and _ends_in_a_quote(text[:tag]):
            continue
        is_alone = not (before or after.strip("."))
        # With no name that we know, only its place tells a call from the JSON that was asked for.
        may_be_invented = (
            (is_alone or re.search(INTENT, _lead(before)))
            and re.search(r'"(arguments|parameters)"', written)
            and not re.search(r"(?i)json|schema", asked)
        )
        if not all(
            _is_like(c.name, tools) or (may_be_invented and c.name.islower()) for c in calls
        ):
            continue
        if is_alone:
            return "", written, calls
        meaning = _meaning(before, after, was_sent_back=was_sent_back)
        if meaning != "example" and not _ends_in_a_quote(before):
            return before, written, _sent_back(calls, WRITTEN_AS_TEXT)
    return text, "", []


def _before_openers(text: str, start: int) -> str:
    """Return the prose ahead of a call. A fence there may also end another block."""
    opening = OPENERS.search(text, max(start - 80, 0), start)
    if opening and opening[1] and not _ends_in_a_quote(text[: opening.end(1)]):
        is_inline = not text[: opening.start(1)].endswith("\n")
        return text[: opening.start() if is_inline else opening.end(1)].strip()
    return text[: opening.start() if opening else start].strip()


def _candidates(text: str) -> Iterator[tuple[int, int, list[ToolCall]]]:
    end = 0
    for opening in islice(re.finditer(r"""[\[{][\s{]*["']""", text), MAX_STARTS):
        if opening.start() >= end:
            end = _end_of_brackets(text, opening.start())
            yield opening.start(), end, _read_json(text[opening.start() : end])
    if found := OTHER_FORMS.search(text):
        yield *found.span(), _split_tagged(found[0])[1] or [ToolCall("", found[1], {}, UNREAD)]


def _end_of_brackets(text: str, start: int) -> int:
    depth = 0
    for token in re.compile(r'"(?:\\.|[^"\\])*+"|[\[\]{}]').finditer(text, start):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if not depth:
            return token.end()
    return len(text)


def _is_like(name: str, tools: Collection[str]) -> bool:
    """A near miss such as `read_file` is a call too, and gets the tool's name in return."""
    return name in tools or any(word in tools for word in re.split(r"[\W_]", name.lower()))


def _lead(before: str) -> str:
    return re.split(r"[.!?]\s+(?=[A-Z])|\n", before)[-1]


def _meaning(before: str, after: str, *, was_sent_back: bool) -> Meaning:
    """Judge a call by the sentence that leads to it, and by whether that goes on after it."""
    lead = _lead(before)
    is_presented, is_intended = re.search(EXAMPLE, lead), re.search(INTENT, lead)
    is_in_doubt = is_presented or re.search(r"(?i)\b(example|would)\b", before)
    if is_in_doubt and was_sent_back:
        return "example"
    goes_on = after[:1].islower() or after[:1] in (",", ".", ")")
    if not is_intended and (goes_on or (is_presented and not lead.endswith((".", "!")))):
        return "example"
    return "unsure" if is_in_doubt or (lead.endswith(":") and not is_intended) else "call"


def _is_copied(call: ToolCall, source: str) -> bool:
    """Whether a file or a page holds this call, in whatever layout."""
    arguments = json_text(call.arguments)
    words, reach = set(re.findall(r"(?a)\w+", re.sub(r"\\.", " ", arguments))), 3 * len(arguments)
    naming = r"""(?:(?:name|tool)\\?["']\s*:\s*\\?["']|function=|name=\\?")"""
    places = re.finditer(rf"{naming}{re.escape(call.name)}\b", source)
    near = (source[max(at.start() - reach - 80, 0) : at.end() + reach + 80] for at in places)
    return any(all(word in text for word in words) for text in near)


def _ends_in_a_quote(text: str) -> bool:
    fence = ""
    for mark, rest in re.findall(r"^[ \t]*(`{3,}|~{3,})(.*)", text, re.MULTILINE):
        if not fence:
            fence = mark
        elif mark.startswith(fence) and not rest.strip():
            fence = ""
    line = re.sub(r"^\s*`{3,}", "", text.rpartition("\n")[2])
    return bool(fence) or line.count("`") % 2 == 1 or line.lstrip().startswith(">")


def _read_tagged(inside: str) -> list[ToolCall]:
    if CLOSING_TAG.search(inside.removesuffix("</function>")) or "</tool_call>" in inside:
        # What looked like the call is text inside another call's arguments.
        return [ToolCall("", "", {}, NOT_AN_OBJECT)]
    if tagged := re.fullmatch(r"<function=([\w.-]+)>(.*?)(?:</function>)?", inside, re.DOTALL):
        if tagged[2].lstrip().startswith("{"):
            return [ToolCall("", tagged[1], *read_arguments(tagged[2]))]
        pairs = re.findall(r"<parameter=([^>]+)>\n?(.*?)\n?</parameter>", tagged[2], re.DOTALL)
        is_whole = len(pairs) == tagged[2].count("<parameter=")
        return [ToolCall("", tagged[1], dict(pairs), "" if is_whole else NOT_AN_OBJECT)]
    named = re.match(r"""(?:\{\s*["']name["']\s*:\s*["'])?([\w.-]+)""", inside)
    problem = read_arguments(inside)[1] or NOT_AN_OBJECT
    unread = ToolCall("", named[1] if named else "", {}, problem)
    return _read_json(inside, is_tagged=True) or [unread]


def _read_json(text: str, *, is_tagged: bool = False) -> list[ToolCall]:
    """Read a call or a list of them. One that is broken but names its tool has a problem."""
    wrapped, problem = read_arguments(f'{{"calls": {text}}}')
    if problem:
        named = re.search(r'"name"\s*:\s*"([\w.-]+)"', text)
        is_call = named and re.match(r'[\[{\s]+"(name|arguments)"', text) and '"arguments"' in text
        return [ToolCall("", named[1], {}, problem)] if named and is_call else []
    value, calls = wrapped.get("calls"), []
    if isinstance(value, dict):
        value = value.get("tool_calls", [value])
    for item in value if isinstance(value, list) else ():
        call = item.get("function", item) if isinstance(item, dict) else None
        if not isinstance(call, dict):
            return []
        if not isinstance(name := call.get("name", call.get("tool")), str):
            return []
        keys = [key for key in ("arguments", "parameters", "input", "args") if key in call]
        if not (keys or is_tagged) or "description" in call:
            return []
        given = json_text(call[keys[0]] if keys else None)
        calls.append(ToolCall("", name, *read_arguments(given)))
    return calls


def with_tools_described(request: Generate) -> Generate:
    lines = (f"- {t.name}: {t.description} {json_text(t.parameters)}" for t in request.tools)
    replies = [
        object_schema(name={"const": tool.name}, arguments=tool.parameters)
        for tool in request.tools
        if request.require_tool in (None, tool.name)
    ]
    if not request.require_tool:
        replies.append(object_schema(answer={"type": "string"}))
    system = "\n".join([request.system, "", INSTRUCTIONS, *lines])
    schema = {"anyOf": replies}
    return replace(request, system=system, tools=(), require_tool=None, answer_schema=schema)


def as_plain_text(message: ModelMessage) -> ModelMessage:
    """Turn calls and results into text, for a chat template that would drop them."""
    if isinstance(message, ToolMessage):
        result = message.result
        return UserMessage(f"The result of {message.name}:\n{result.text}", result.images)
    if isinstance(message, AssistantMessage) and message.calls:
        calls = (
            json_text({"name": call.name, "arguments": call.arguments}) for call in message.calls
        )
        return replace(message, blocks=(Text("\n".join(calls)),))
    return message


def answer_in(text: str) -> str | None:
    """Unwrap an answer, even a cut one. A server that enforces no schema may send it bare."""
    answer = (read_arguments(text)[0] or read_arguments(f'{text}"}}')[0]).get("answer")
    return answer if isinstance(answer, str) else None


def object_schema(**properties: object) -> dict[str, Any]:
    """Return the JSON Schema of an object with exactly these properties."""
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def json_text(value: object) -> str:
    return msgspec.json.encode(value).decode()
