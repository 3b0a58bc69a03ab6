"""Speaks MCP to one server through the SDK, whose import takes over a second."""

import base64
import contextlib
import logging
from collections.abc import AsyncIterator, Mapping
from typing import Any

import mcp_types as types
import msgspec
import trio
from jsonschema import Draft202012Validator, SchemaError
from mcp import Client, InputRequiredRoundsExceededError, MCPError
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types import Implementation, ToolListChangedNotification
from pydantic import ValidationError
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from clio_coder import __version__
from clio_coder.builtin_plugins.common.documents import fit_image
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.mcp.connection import MAX_TOOLS, RemoteTool, SessionExpired
from clio_coder.schemas.conversation import Image, ToolResult

MAX_DESCRIPTION = 4000
MAX_SCHEMA_BYTES = 32 * 1024
OUTLINE_KEYS = ("type", "description", "enum", "x-mcp-header")
MAX_IMAGES = 8
MAX_PAGES = 100

# With no handler, the SDK's log would be printed over the terminal, tracebacks and all.
for name in ("mcp", "client"):
    logging.getLogger(name).addHandler(logging.NullHandler())


def _normalized_tool(raw: object) -> dict[str, Any]:
    """Return a listed tool in a form that any model accepts, or raise ValueError with why not."""
    if not (isinstance(raw, dict) and isinstance(raw.get("name"), str) and raw["name"]):
        raise ValueError("a tool with no name")
    name, given = one_line(raw["name"], 80), raw.get("inputSchema") or {}
    if not isinstance(given, dict) or given.get("type", "object") != "object":
        raise ValueError(f"{name}, whose arguments are not an object")
    schema = {key: value for key, value in given.items() if value is not None}
    schema = {"type": "object", "properties": {}} | schema
    schema.pop("$schema", None)
    if len(msgspec.json.encode(schema)) > MAX_SCHEMA_BYTES:
        raise ValueError(f"{name}, whose schema is over {MAX_SCHEMA_BYTES:,} bytes")
    if _schema_problem(schema):
        schema = _outline(schema)
        if problem := _schema_problem(schema):
            raise ValueError(f"{name}, whose schema is invalid: {problem}")
    description = raw.get("description")
    text = description if isinstance(description, str) else ""
    return {"name": raw["name"], "description": text[:MAX_DESCRIPTION], "inputSchema": schema}


def _schema_problem(schema: dict[str, Any]) -> str:
    """Say why admission could not check arguments against a schema, if it could not."""
    try:
        Draft202012Validator.check_schema(schema)
        parts = [DRAFT202012.create_resource(schema)]
        resolver = Registry().resolver_with_root(parts[0])
        for part in parts:
            parts += part.subresources()
            if isinstance(part.contents, dict) and "$ref" in part.contents:
                resolver.lookup(part.contents["$ref"])
    except SchemaError as error:
        return one_line(error.message, 120)
    except (Unresolvable, RecursionError):
        return "a reference leads nowhere, or it nests too deeply"
    return ""


def _outline(schema: dict[str, Any]) -> dict[str, Any]:
    """Keep what means the same in every dialect. The server checks the rest."""
    if not isinstance(schema["properties"], dict):
        return schema
    properties = {
        name: {key: part[key] for key in OUTLINE_KEYS if key in part}
        for name, part in schema["properties"].items()
        if isinstance(part, dict)
    }
    return {"type": "object", "properties": properties, "required": schema.get("required", [])}


def _tool_result(result: types.CallToolResult) -> ToolResult:
    texts: list[str] = []
    images: list[Image] = []
    for block in result.content:
        if len(images) < MAX_IMAGES and (image := _image(block)):
            images.append(image)
            texts.append(f"[Image {len(images)}]")
        else:
            texts.append(_text(block))
    structured = result.structured_content
    # Beside an image, structured content tends to hold that image again, in base64.
    if structured is not None and not images and not _is_repeated(structured, texts):
        texts.append(msgspec.json.encode(structured).decode())
    return ToolResult("\n".join(texts), bool(result.is_error), tuple(images))


def _image(block: types.ContentBlock) -> Image | None:
    if isinstance(block, types.ImageContent):
        with contextlib.suppress(ValueError):
            return fit_image(base64.b64decode(block.data))
    return None


def _text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[Resource {block.name}: {block.uri}]"
    if isinstance(block, types.EmbeddedResource):
        body = getattr(block.resource, "text", "[Left out: binary content.]")
        return f"[Resource {block.resource.uri}]\n{body}"
    return f"[Left out: {block.mime_type} content that can't be shown.]"


def _is_repeated(structured: object, texts: list[str]) -> bool:
    """Servers are told to send structured content as text too, and often wrap text in it."""
    values = list(structured.values()) if isinstance(structured, dict) else []
    if len(values) == 1 and values[0] in texts:
        return True
    for text in texts:
        with contextlib.suppress(ValueError, RecursionError):
            parsed = msgspec.json.decode(text)
            if parsed == structured or [parsed] == values:
                return True
    return False


class McpClient:
    """Lists and calls the tools of one server, over one connection."""

    def __init__(self, transport: Any, *, probes: bool) -> None:
        """Unless it `probes` for the newest protocol, it opens with the older `initialize`."""
        self.tools_changed = False
        """Whether the server has said so since the last listing."""
        self.dropped: list[str] = []
        """The tools of the last listing that can't be used, each with why."""
        self._sdk = Client(
            transport,
            client_info=Implementation(name="clio-coder", version=__version__),
            mode="auto" if probes else "legacy",
            message_handler=self._on_message,
            middleware=[self._normalize_listing],
            validate_tool_results=False,
        )

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with self._sdk, trio.open_nursery() as nursery:
            offered = self._sdk.server_capabilities.tools
            if offered and offered.list_changed:
                nursery.start_soon(self._subscribe)
            yield
            nursery.cancel_scope.cancel()

    async def list_tools(self) -> list[RemoteTool]:
        self.dropped, self.tools_changed = [], False
        if self._sdk.server_capabilities.tools is None:
            return []
        found: dict[str, RemoteTool] = {}
        cursor: str | None = None
        followed: set[str | None] = set()
        # An empty cursor is a cursor too. One that comes round again leads to nothing new.
        while cursor not in followed and len(followed) < MAX_PAGES and len(found) <= MAX_TOOLS:
            followed.add(cursor)
            page = await self._sdk.list_tools(cursor=cursor)
            for tool in page.tools:
                remote = RemoteTool(tool.name, tool.description or "", tool.input_schema)
                found.setdefault(tool.name, remote)
            cursor = page.next_cursor
        if len(found) > MAX_TOOLS or cursor not in followed:
            self.dropped.append(f"all past the first {MAX_TOOLS:,} tools or {MAX_PAGES} pages")
        return list(found.values())[:MAX_TOOLS]

    async def list_again(self) -> list[RemoteTool] | None:
        """Return None if the server won't say."""
        with contextlib.suppress(MCPError, ValidationError):
            return await self.list_tools()
        return None

    async def call(self, name: str, arguments: Mapping[str, Any]) -> ToolResult:
        """Raise ConnectionError if the server has gone, and SessionExpired if nothing ran."""
        try:
            return _tool_result(await self._sdk.call_tool(name, dict(arguments)))
        except SessionNotFoundError:
            raise SessionExpired("Nothing ran: the server keeps forgetting our session.") from None
        except ConnectionClosedError as error:
            raise ConnectionError from error
        except InputRequiredRoundsExceededError:
            return ToolResult("The server kept asking for input, and gave no result.", True)
        except MCPError as error:
            return ToolResult(f"The server refused the call: {error.error.message}", True)
        except ValidationError as error:
            cause = one_line(str(error), 300)
            return ToolResult(f"The call ran, but its result is not valid MCP: {cause}", True)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self.tools_changed = True

    async def _subscribe(self) -> None:
        """From 2026-07-28 on, a server reports changes only to clients that subscribe."""
        with contextlib.suppress(ListenNotSupportedError, SubscriptionLost, MCPError):
            async with self._sdk.listen(tools_list_changed=True) as changes:
                async for _ in changes:
                    self.tools_changed = True

    async def _normalize_listing(self, message: Any, call_next: Any) -> Any:
        """The SDK refuses a whole list for one bad tool, so it sees only the good ones."""
        reply = await call_next(message)
        if message.method != "tools/list" or not isinstance(reply.get("tools"), list):
            return reply
        return reply | {"tools": await trio.to_thread.run_sync(self._usable, reply["tools"])}

    def _usable(self, listed: list[object]) -> list[dict[str, Any]]:
        tools = []
        for raw in listed[: MAX_TOOLS + 1]:
            try:
                tools.append(_normalized_tool(raw))
            except ValueError as error:
                self.dropped.append(str(error))
        return tools
