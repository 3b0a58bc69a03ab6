"""What an editor sends, and what we make of it. Fields that we have no use for are passed over."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote, urlsplit

from msgspec import Meta

from clio_coder.builtin_plugins.common.text import decoded, one_line
from clio_coder.schemas.agent import Prompt
from clio_coder.schemas.bus import Data
from clio_coder.schemas.conversation import Image
from clio_coder.schemas.errors import UsageError

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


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
