"""Our entries and views as the protocol's session updates."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from clio_coder.builtin_plugins.acp.rpc import Json
from clio_coder.builtin_plugins.common.paths import spelled
from clio_coder.builtin_plugins.common.text import encodable, one_line
from clio_coder.schemas.conversation import (
    AssistantMessage,
    Entry,
    Image,
    Text,
    Thinking,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from clio_coder.schemas.tools import Footprint
from clio_coder.schemas.views import SlashCommand, Step

KINDS = {
    **dict.fromkeys(("read", "ls"), "read"),
    **dict.fromkeys(("write", "edit", "notebook"), "edit"),
    **dict.fromkeys(("grep", "find"), "search"),
    **dict.fromkeys(("bash", "verify"), "execute"),
    **dict.fromkeys(("web_fetch", "browser"), "fetch"),
    "tasks": "think",
}
SPEAKERS = {
    "user": "user_message_chunk",
    "text": "agent_message_chunk",
    "thinking": "agent_thought_chunk",
}
PLAN_STATES = {"done": "completed", "active": "in_progress"}


def block(part: str | Image) -> Json:
    if isinstance(part, Image):
        return {"type": "image", "mimeType": part.media_type, "data": part.data}
    return {"type": "text", "text": encodable(part)}


def chunk(speaker: str, part: str | Image) -> Json:
    return {"sessionUpdate": SPEAKERS[speaker], "content": block(part)}


def aside(text: str) -> Json:
    """Words of our own, set apart from the model's."""
    return chunk("text", f"\n\n{fenced(text)}\n\n")


def fenced(text: str) -> str:
    """Editors draw text as Markdown, in which output could hide words or load images."""
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence}\n{text}\n{fence}"


def shown(text: str) -> Json:
    return {"type": "content", "content": block(fenced(text))}


def call_started(call: ToolCall, footprint: Footprint | None, workspace: Path) -> Json:
    first = next((value for value in call.arguments.values() if isinstance(value, str)), "")
    path = _path(call, workspace)
    return {
        "sessionUpdate": "tool_call",
        "toolCallId": call.id,
        "title": one_line(f"{call.name} {footprint.summary if footprint else first}"),
        "kind": KINDS.get(call.name, "other"),
        "status": "pending",
        "locations": [{"path": path}] if path else [],
        "rawInput": call.arguments,
        "content": _diffs(footprint.diff, path) if footprint else [],
    }


def call_changed(call_id: str, **fields: object) -> Json:
    return {"sessionUpdate": "tool_call_update", "toolCallId": call_id, **fields}


def call_ended(call: ToolCall, message: ToolMessage, workspace: Path) -> Json:
    result = message.result
    images = [{"type": "content", "content": block(image)} for image in result.images]
    diffs = _diffs(str(result.details.get("diff", "")), _path(call, workspace))
    status = "failed" if result.is_error else "completed"
    return call_changed(call.id, status=status, content=diffs or [shown(result.text), *images])


def plan(steps: Iterable[Step]) -> Json:
    entries = [
        {"content": s.label, "priority": "medium", "status": PLAN_STATES.get(s.state, "pending")}
        for s in steps
    ]
    return {"sessionUpdate": "plan", "entries": entries}


def commands(offered: Iterable[SlashCommand]) -> Json:
    listed = [
        {"name": c.name, "description": c.summary, "input": {"hint": c.hint} if c.hint else None}
        for c in offered
    ]
    return {"sessionUpdate": "available_commands_update", "availableCommands": listed}


def replay(entries: Iterable[Entry], workspace: Path) -> Iterator[Json]:
    calls: dict[str, ToolCall] = {}
    for entry in entries:
        match entry:
            case UserMessage():
                yield chunk("user", entry.typed or entry.text)
                yield from (chunk("user", image) for image in entry.images)
            case AssistantMessage():
                calls |= {call.id: call for call in entry.calls}
                for part in entry.blocks:
                    if isinstance(part, Text | Thinking):
                        yield chunk("text" if isinstance(part, Text) else "thinking", part.text)
            case ToolMessage() if call := calls.pop(entry.call_id, None):
                yield call_started(call, None, workspace)
                yield call_ended(call, entry, workspace)


def _path(call: ToolCall, workspace: Path) -> str | None:
    name = call.arguments.get("path")
    is_file_tool = KINDS.get(call.name) in ("read", "edit", "search")
    if is_file_tool and isinstance(name, str) and name and "\0" not in name:
        return encodable(str(spelled(workspace, name)))
    return None


def _diffs(unified: str, path: str | None) -> list[Json]:
    """Return the two sides of each hunk, which is all of a file that the journal holds."""
    hunks = [hunk.split("\n") for hunk in re.split(r"(?m)^@@.*\n", unified)[1:]] if path else []
    return [
        {"type": "diff", "path": path, "oldText": _side(h, "-") or None, "newText": _side(h, "+")}
        for h in hunks
    ]


def _side(lines: list[str], sign: str) -> str:
    return encodable("".join(f"{line[1:]}\n" for line in lines if line.startswith((" ", sign))))
