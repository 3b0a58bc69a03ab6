"""One conversation with a server. Importing this loads the SDK, which takes over a second."""

import contextlib
import logging
from collections.abc import AsyncIterator, Mapping
from typing import Any

import trio
from mcp import Client, InputRequiredRoundsExceededError, MCPError
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types import Implementation, ToolListChangedNotification
from pydantic import ValidationError

from clio_coder import __version__
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.mcp.link import Forgotten
from clio_coder.builtin_plugins.mcp.listing import MOST_TOOLS, RemoteTool
from clio_coder.builtin_plugins.mcp.mending import mended
from clio_coder.builtin_plugins.mcp.results import result_of
from clio_coder.builtin_plugins.mcp.transports import over_http, over_pipes
from clio_coder.schemas.conversation import ToolResult

__all__ = ["Peer", "over_http", "over_pipes"]

MOST_PAGES = 100

# With no handler, the SDK's log would be printed over the terminal, tracebacks and all.
for name in ("mcp", "client"):
    logging.getLogger(name).addHandler(logging.NullHandler())


class Peer:
    def __init__(self, transport: Any, *, probes: bool) -> None:
        """Unless it `probes` for the newest protocol, it opens with the older `initialize`."""
        self.tools_changed = False
        """Whether the server has said so since the last listing."""
        self.dropped: list[str] = []
        """The tools of the last listing that can't be used, each with why."""
        self._client = Client(
            transport,
            client_info=Implementation(name="clio-coder", version=__version__),
            mode="auto" if probes else "legacy",
            message_handler=self._hear,
            middleware=[self._mend_listing],
            validate_tool_results=False,
        )

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with self._client, trio.open_nursery() as nursery:
            offered = self._client.server_capabilities.tools
            if offered and offered.list_changed:
                nursery.start_soon(self._subscribe)
            yield
            nursery.cancel_scope.cancel()

    async def list_tools(self) -> list[RemoteTool]:
        self.dropped, self.tools_changed = [], False
        if self._client.server_capabilities.tools is None:
            return []
        found: dict[str, RemoteTool] = {}
        cursor: str | None = None
        followed: set[str | None] = set()
        # An empty cursor is a cursor too. One that comes round again leads to nothing new.
        while cursor not in followed and len(followed) < MOST_PAGES and len(found) <= MOST_TOOLS:
            followed.add(cursor)
            page = await self._client.list_tools(cursor=cursor)
            for tool in page.tools:
                remote = RemoteTool(tool.name, tool.description or "", tool.input_schema)
                found.setdefault(tool.name, remote)
            cursor = page.next_cursor
        if len(found) > MOST_TOOLS or cursor not in followed:
            self.dropped.append(f"all past the first {MOST_TOOLS:,} tools or {MOST_PAGES} pages")
        return list(found.values())[:MOST_TOOLS]

    async def list_again(self) -> list[RemoteTool] | None:
        """Return None if the server won't say."""
        with contextlib.suppress(MCPError, ValidationError):
            return await self.list_tools()
        return None

    async def call(self, name: str, arguments: Mapping[str, Any]) -> ToolResult:
        """Raise ConnectionError if the server has gone, and Forgotten if the call never ran."""
        try:
            return result_of(await self._client.call_tool(name, dict(arguments)))
        except SessionNotFoundError:
            raise Forgotten("Nothing ran: the server keeps forgetting our session.") from None
        except ConnectionClosedError as error:
            raise ConnectionError from error
        except InputRequiredRoundsExceededError:
            return ToolResult("The server kept asking for input, and gave no result.", True)
        except MCPError as error:
            return ToolResult(f"The server refused the call: {error.error.message}", True)
        except ValidationError as error:
            cause = one_line(str(error), 300)
            return ToolResult(f"The call ran, but its result is not valid MCP: {cause}", True)

    async def _hear(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self.tools_changed = True

    async def _subscribe(self) -> None:
        """From 2026-07-28 on, a server tells of changes only to those who ask."""
        with contextlib.suppress(ListenNotSupportedError, SubscriptionLost, MCPError):
            async with self._client.listen(tools_list_changed=True) as changes:
                async for _ in changes:
                    self.tools_changed = True

    async def _mend_listing(self, message: Any, call_next: Any) -> Any:
        """The SDK refuses a whole list for one bad tool, so it sees only the good ones."""
        reply = await call_next(message)
        if message.method != "tools/list" or not isinstance(reply.get("tools"), list):
            return reply
        return reply | {"tools": await trio.to_thread.run_sync(self._usable, reply["tools"])}

    def _usable(self, listed: list[object]) -> list[dict[str, Any]]:
        tools = []
        for raw in listed[: MOST_TOOLS + 1]:
            try:
                tools.append(mended(raw))
            except ValueError as error:
                self.dropped.append(str(error))
        return [
            {"name": tool.name, "description": tool.description, "inputSchema": tool.schema}
            for tool in tools
        ]
