"""The protocol's messages: what an editor sends, and our entries as session updates."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote, urlsplit

from msgspec import Meta

from clio_coder.builtin_plugins.acp.rpc import Json
from clio_coder.builtin_plugins.common.fs import absolute_path
from clio_coder.builtin_plugins.common.text import decoded, encodable, one_line
from clio_coder.schemas.agent import Prompt
from clio_coder.schemas.bus import Data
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
from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.tools import Footprint
from clio_coder.schemas.views import SlashCommand, Step

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
TOOL_KINDS = {
    **dict.fromkeys(("read", "ls"), "read"),
    **dict.fromkeys(("write", "edit", "notebook"), "edit"),
    **dict.fromkeys(("grep", "find"), "search"),
    **dict.fromkeys(("bash", "verify"), "execute"),
    **dict.fromkeys(("web_fetch", "browser"), "fetch"),
    "tasks": "think",
}
CHUNK_KINDS = {
    "user": "user_message_chunk",
    "text": "agent_message_chunk",
    "thinking": "agent_thought_chunk",
}
PLAN_STATES = {"done": "completed", "active": "in_progress"}
MODES = [
    {"id": "default", "name": "Default", "description": "Asks about what the judge can't settle"},
    {"id": "yolo", "name": "Yolo", "description": "Never asks"},
    {"id": "plan", "name": "Plan", "description": "Looks and proposes, and changes nothing"},
    {"id": "ask", "name": "Ask", "description": "Asks before each edit"},
]


class Params(Data, rename="camel"):
    """What an editor sends. Fields that we have no use for are ignored."""


class Initialize(Params):
    protocol_version: int
    client_capabilities: dict[str, Any] = {}


class Authenticate(Params):
    method_id: str


class NameValue(Params):
    name: str
    value: str


class McpServer(Params):
    name: str
    type: str = "stdio"
    command: str = ""
    args: tuple[str, ...] = ()
    env: tuple[NameValue, ...] = ()
    url: str = ""
    headers: tuple[NameValue, ...] = ()

    def entry(self) -> dict[str, Any]:
        """Return it as the common `mcpServers` JSON has it."""
        if self.type == "stdio":
            env = {variable.name: variable.value for variable in self.env}
            return {"command": self.command, "args": list(self.args), "env": env}
        headers = {header.name: header.value for header in self.headers}
        return {"type": self.type, "url": self.url, "headers": headers}


class NewSession(Params):
    cwd: str
    mcp_servers: tuple[McpServer, ...] = ()


class LoadSession(NewSession, kw_only=True):
    session_id: str


class ListSessions(Params):
    cwd: str | None = None
    cursor: Annotated[str, Meta(pattern=r"\A[0-9]{1,9}\Z")] | None = None
    """How many were listed before."""


class InSession(Params):
    session_id: str


class SetMode(InSession):
    mode_id: Literal["default", "yolo", "plan", "ask"]


class SetOption(InSession):
    config_id: str
    value: str


class Block(Params, tag_field="type"):
    pass


class TextBlock(Block, tag="text"):
    text: str


class ImageBlock(Block, tag="image"):
    data: bytes
    mime_type: str


class LinkBlock(Block, tag="resource_link"):
    uri: str


class Resource(Params):
    uri: str
    text: str | None = None
    blob: bytes = b""
    mime_type: str | None = None


class ResourceBlock(Block, tag="resource"):
    resource: Resource


class SendPrompt(InSession):
    prompt: tuple[TextBlock | ImageBlock | LinkBlock | ResourceBlock, ...]


def folder(cwd: str) -> Path:
    if not cwd.startswith("/") or "\0" in cwd:
        raise UsageError(f"cwd must be an absolute path, which {one_line(cwd)!r} is not.")
    # The protocol is UTF-8, whatever our locale is.
    return Path(os.fsdecode(cwd.encode()))


def prompt_of(request: SendPrompt) -> Prompt:
    """Only text blocks count as the user's words, since the judge reads those as their request."""
    typed, attached, images = [], [], []
    for block in request.prompt:
        match block:
            case TextBlock(text):
                typed.append(text)
            case ImageBlock(data, kind):
                images.append(_image(kind, data))
            case LinkBlock(uri):
                attached.append(f"The user points to {_location(uri)}")
            case ResourceBlock(Resource(text=None, blob=data, mime_type=kind)) if (
                kind in IMAGE_TYPES
            ):
                images.append(_image(kind, data))
            case ResourceBlock(file):
                attached.append(f'<file path="{_location(file.uri)}">\n{_text(file)}\n</file>')
    words = "\n".join(typed).strip()
    if not (words or attached or images):
        raise UsageError("The prompt is empty.")
    return Prompt(request.session_id, words, "\n\n".join(attached), tuple(images))


def _image(kind: str | None, data: bytes) -> Image:
    if kind is None or kind not in IMAGE_TYPES:
        raise UsageError(f"An image must be one of {', '.join(IMAGE_TYPES)}, not {kind}.")
    return Image(kind, data)


def _text(contents: Resource) -> str:
    text = decoded(contents.blob) if contents.text is None else contents.text
    return "(A binary file. Its bytes are left out.)" if "\0" in text else text


def _location(uri: str) -> str:
    if not uri.startswith(("file:///", "file://localhost/")):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")


def block(part: str | Image) -> Json:
    if isinstance(part, Image):
        return {"type": "image", "mimeType": part.media_type, "data": part.data}
    return {"type": "text", "text": encodable(part)}


def chunk(kind: str, part: str | Image) -> Json:
    return {"sessionUpdate": CHUNK_KINDS[kind], "content": block(part)}


def notice(text: str) -> Json:
    """Return a message of our own, set apart from the model's text."""
    return chunk("text", f"\n\n{_fenced(text)}\n\n")


def _fenced(text: str) -> str:
    """Editors draw text as Markdown, in which output could hide words or load images."""
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence}\n{text}\n{fence}"


def tool_content(text: str) -> Json:
    return {"type": "content", "content": block(_fenced(text))}


def call_started(call: ToolCall, footprint: Footprint | None, workspace: Path) -> Json:
    first = next((value for value in call.arguments.values() if isinstance(value, str)), "")
    path = _path(call, workspace)
    return {
        "sessionUpdate": "tool_call",
        "toolCallId": call.id,
        "title": one_line(f"{call.name} {footprint.summary if footprint else first}"),
        "kind": TOOL_KINDS.get(call.name, "other"),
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
    content = diffs or [tool_content(result.text), *images]
    return call_changed(call.id, status=status, content=content)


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
    is_file_tool = TOOL_KINDS.get(call.name) in ("read", "edit", "search")
    if is_file_tool and isinstance(name, str) and name and "\0" not in name:
        return encodable(str(absolute_path(workspace, name)))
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


def mode_of(session: Session) -> str:
    if session.mode != "work":
        return session.mode
    return "default" if session.autonomy == "default" else "yolo"
