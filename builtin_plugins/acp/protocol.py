"""The protocol's parameters and pickers, and our entries as its session updates."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, get_args
from urllib.parse import unquote, urlsplit

import trio
from msgspec import Meta
from msgspec.structs import replace

from clio_coder.builtin_plugins.acp.rpc import Json
from clio_coder.builtin_plugins.common.fs import spelled
from clio_coder.builtin_plugins.common.text import decoded, encodable, one_line
from clio_coder.kernel.bus import Bus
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
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.models import ListModels, ResolveRoute
from clio_coder.schemas.sessions import ChangeSession, Session, ThinkingLevel
from clio_coder.schemas.tools import Footprint
from clio_coder.schemas.views import SlashCommand, Step

# What an editor sends, and what we make of it. Fields that we have no use for are passed over.

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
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
MODES = [
    {"id": "default", "name": "Default", "description": "Asks about what the judge can't settle"},
    {"id": "yolo", "name": "Yolo", "description": "Never asks"},
    {"id": "plan", "name": "Plan", "description": "Looks and proposes, and changes nothing"},
    {"id": "ask", "name": "Ask", "description": "Asks before each edit"},
]
LISTING_SECONDS = 3
LEVELS: tuple[ThinkingLevel, ...] = get_args(ThinkingLevel)


class Params(Data, rename="camel"):
    pass


class Initialize(Params):
    protocol_version: int
    client_capabilities: dict[str, Any] = {}


class Authenticate(Params):
    method_id: str


class Named(Params):
    name: str
    value: str


class Server(Params):
    name: str
    type: str = "stdio"
    command: str = ""
    args: tuple[str, ...] = ()
    env: tuple[Named, ...] = ()
    url: str = ""
    headers: tuple[Named, ...] = ()

    def entry(self) -> dict[str, Any]:
        """Return it as the common `mcpServers` JSON has it."""
        if self.type == "stdio":
            env = {variable.name: variable.value for variable in self.env}
            return {"command": self.command, "args": list(self.args), "env": env}
        headers = {header.name: header.value for header in self.headers}
        return {"type": self.type, "url": self.url, "headers": headers}


class NewSession(Params):
    cwd: str
    mcp_servers: tuple[Server, ...] = ()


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


class Link(Block, tag="resource_link"):
    uri: str


class Contents(Params):
    uri: str
    text: str | None = None
    blob: bytes = b""
    mime_type: str | None = None


class Embedded(Block, tag="resource"):
    resource: Contents


class Ask(InSession):
    prompt: tuple[TextBlock | ImageBlock | Link | Embedded, ...]


def folder(cwd: str) -> Path:
    if not cwd.startswith("/") or "\0" in cwd:
        raise UsageError(f"cwd must be an absolute path, which {one_line(cwd)!r} is not.")
    # The protocol is UTF-8, whatever our locale is.
    return Path(os.fsdecode(cwd.encode()))


def prompt_of(request: Ask) -> Prompt:
    """Only text blocks count as the user's words, since the judge takes those for their will."""
    typed, attached, images = [], [], []
    for block in request.prompt:
        match block:
            case TextBlock(text):
                typed.append(text)
            case ImageBlock(data, kind):
                images.append(_image(kind, data))
            case Link(uri):
                attached.append(f"The user points to {_place(uri)}")
            case Embedded(Contents(text=None, blob=data, mime_type=kind)) if kind in IMAGE_TYPES:
                images.append(_image(kind, data))
            case Embedded(contents):
                attached.append(f'<file path="{_place(contents.uri)}">\n{_text(contents)}\n</file>')
    words = "\n".join(typed).strip()
    if not (words or attached or images):
        raise UsageError("The prompt is empty.")
    return Prompt(request.session_id, words, "\n\n".join(attached), tuple(images))


def _image(kind: str | None, data: bytes) -> Image:
    if kind is None or kind not in IMAGE_TYPES:
        raise UsageError(f"An image must be one of {', '.join(IMAGE_TYPES)}, not {kind}.")
    return Image(kind, data)


def _text(contents: Contents) -> str:
    text = decoded(contents.blob) if contents.text is None else contents.text
    return "(A binary file. Its bytes are left out.)" if "\0" in text else text


def _place(uri: str) -> str:
    if not uri.startswith(("file:///", "file://localhost/")):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")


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


def mode_of(session: Session) -> str:
    if session.mode != "work":
        return session.mode
    return "default" if session.autonomy == "default" else "yolo"


class Pickers:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._models: list[str] | None = None

    async def describe(self, session: Session) -> list[Json]:
        modes = {mode["id"]: mode["name"] for mode in MODES}
        pickers = [_picker("mode", "Mode", "mode", mode_of(session), modes)]
        with suppress(UserError):
            passive = ResolveRoute(session.settings, session.choice, passive=True)
            route = await self._bus.request(passive)
            if self._models is None:
                listed = await self._bus.request(ListModels(session.settings, offline=True))
                with trio.move_on_after(LISTING_SECONDS):
                    listed = await self._bus.request(ListModels(session.settings))
                self._models = [f"{info.target}/{info.model}" for info in listed]
            names = {name: name.rstrip("/") for name in (route.name, *self._models)}
            levels: dict[str, str] = {level: level for level in LEVELS}
            pickers += [
                _picker("model", "Model", "model", route.name, names),
                _picker("thinking", "Thinking", "thought_level", route.choice.thinking, levels),
            ]
        return pickers

    async def choose(self, session: Session, picker: str, value: str) -> Session:
        offered = {p["id"]: p["options"] for p in await self.describe(session)}.get(picker, [])
        if value not in [option["value"] for option in offered]:
            raise UsageError(f"{value!r} is no choice of {picker!r}.")
        if picker == "model":
            target, _, model = value.partition("/")
            choice = replace(session.choice, target=target, model=model or None)
        else:
            choice = replace(session.choice, thinking=LEVELS[LEVELS.index(value)])
        return await self._bus.request(ChangeSession(session.id, choice))


def _picker(
    key: str, name: str, category: str, current: str | None, names: Mapping[str, str]
) -> Json:
    options = [{"value": value, "name": label} for value, label in names.items()]
    about = {"id": key, "name": name, "category": category, "type": "select"}
    return about | {"currentValue": current, "options": options}
