"""A session's connection to one server, and its cached list of tools."""

import contextlib
import hashlib
import re
from collections.abc import AsyncIterator, Mapping
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

import msgspec
import trio

from clio_coder.builtin_plugins.common.console import require_extra
from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.text import escape_controls, one_line
from clio_coder.builtin_plugins.mcp.declarations import ServerConfig
from clio_coder.builtin_plugins.mcp.trust import Approvals, obstacle, spawn_of
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import root_cause
from clio_coder.schemas.bus import Data
from clio_coder.schemas.conversation import ToolResult, ToolSpec
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Confinement, Process, Redact
from clio_coder.schemas.settings import Directories
from clio_coder.schemas.tools import Footprint, ForeignToolRequest, Tool

if TYPE_CHECKING:
    from clio_coder.builtin_plugins.mcp.client import McpClient

VERSION = 1
MAX_NAME_LENGTH = 64
MAX_TOOLS = 1000
START_SECONDS = 30
CALL_SECONDS = 120
SHUTDOWN_SECONDS = 1
MAX_KEPT_OUTPUT = 16 * 1024
MAX_SHOWN_OUTPUT = 1500


class RemoteTool(Data):
    name: str
    """As the server spells it."""
    description: str
    schema: dict[str, Any]


class CachedTools(Data):
    version: int
    tools: list[RemoteTool]


def local_name(server: ServerConfig, remote: str) -> str:
    """Return a name that providers accept. No two tools of a server get the same one."""
    name = server.prefix + re.sub(r"[^A-Za-z0-9_-]", "_", remote)
    if name == server.prefix + remote and len(name) <= MAX_NAME_LENGTH:
        return name
    suffix = hashlib.sha256(remote.encode(errors="replace")).hexdigest()[:8]
    return f"{name[: MAX_NAME_LENGTH - len(suffix) - 1]}_{suffix}"


def _tool(server: ServerConfig, remote: RemoteTool) -> Tool:
    name = local_name(server, remote.name)
    spec = ToolSpec(name, remote.description, remote.schema)
    footprint = Footprint(server.class_of(remote.name))
    return Tool(name, ForeignToolRequest, on_demand=True, spec=spec, footprint=footprint)


class ToolCache:
    """One server's tools as last listed. An edit of its entry starts a new list."""

    def __init__(self, directories: Directories, server: ServerConfig) -> None:
        launch = server.launch
        home = str(server.base) if server.needs_trust else ""
        identity = [server.id, home, launch.command, launch.args, launch.cwd, launch.env]
        key = hashlib.sha256(ascii([*identity, launch.url, launch.headers]).encode()).hexdigest()
        self._path = directories.cache / "mcp" / f"{server.id}-{key[:16]}.json"

    def read(self) -> list[RemoteTool] | None:
        with contextlib.suppress(OSError, ValueError):
            stored = msgspec.json.decode(self._path.read_bytes(), type=CachedTools)
            if stored.version == VERSION:
                return stored.tools
        return None

    def write(self, tools: list[RemoteTool]) -> None:
        with contextlib.suppress(OSError):
            write_atomically(self._path, msgspec.json.encode(CachedTools(VERSION, tools)))


class SessionExpired(UserError):
    """The server no longer knows our session, as after its restart."""


class Attempt:
    """One start of a connection, in a task of its own so that no caller's cancellation ends it."""

    def __init__(self, *, probes: bool) -> None:
        self.probes = probes
        self.client: McpClient | None = None
        self.scope = trio.CancelScope()
        self.start_is_over, self.ended = trio.Event(), trio.Event()
        self.output = b""
        self.exit_code: int | None = None

    def log(self, data: bytes) -> None:
        self.output = (self.output + data)[-MAX_KEPT_OUTPUT:]


class Connection:
    """One server as a session uses it. It starts when needed, and again after it has ended."""

    def __init__(self, bus: Bus, server: ServerConfig, confinement: Confinement) -> None:
        self._bus, self.server, self.confinement = bus, server, confinement
        self._cache = ToolCache(confinement.settings.directories, server)
        self._attempt: Attempt | None = None
        self.tools: list[RemoteTool] | None = self._cache.read()
        self._offered: tuple[object, dict[str, tuple[str, Tool]]] = None, {}
        self.dropped: list[str] = []
        self.failure = ""

    @property
    def obstacle(self) -> str:
        return obstacle(self.server, self.confinement)

    @property
    def offered(self) -> dict[str, tuple[str, Tool]]:
        """Each tool by our name for it, with the server's. Cached, since every call asks."""
        if self._offered[0] != (self.server, self.tools):
            tools = ((remote.name, _tool(self.server, remote)) for remote in self.tools or ())
            self._offered = (self.server, self.tools), {t.name: (name, t) for name, t in tools}
        return self._offered[1]

    @property
    def is_running(self) -> bool:
        return self._attempt is not None and self._attempt.client is not None

    async def start(self) -> Attempt:
        attempt = await self._finish_starting(probes=True)
        if attempt.client is None and attempt.exit_code is not None and attempt.probes:
            # Servers made with some older SDKs exit at any first message but `initialize`.
            attempt = await self._finish_starting(probes=False)
        if attempt.client is None:
            raise UserError(self.failure or f"The MCP server {self.server.id} was stopped.")
        return attempt

    async def refresh_tools(self) -> None:
        """List the tools again if the server has said that they changed."""
        client = self._attempt.client if self._attempt else None
        if client and client.tools_changed:
            with trio.move_on_after(self._seconds(START_SECONDS)):
                if (tools := await client.list_again()) is not None:
                    await self._save_tools(tools, client.dropped)

    async def stop(self) -> None:
        if attempt := self._attempt:
            attempt.scope.cancel()
            await attempt.ended.wait()

    async def call(self, tool: str, arguments: Mapping[str, Any]) -> ToolResult:
        try:
            return await self._call(tool, arguments)
        except SessionExpired:
            await self.stop()
            return await self._call(tool, arguments)

    async def _call(self, tool: str, arguments: Mapping[str, Any]) -> ToolResult:
        attempt, seconds = await self.start(), self._seconds(CALL_SECONDS)
        with trio.move_on_after(seconds) as waiting, contextlib.suppress(ConnectionError):
            if attempt.client:
                return await attempt.client.call(tool, arguments)
        if waiting.cancelled_caught:
            report = await self._report(attempt, f"gave no answer in {seconds:g} s (timeoutMs).")
        else:
            attempt.scope.relative_deadline = SHUTDOWN_SECONDS
            await attempt.ended.wait()
            report = self.failure or await self._report(attempt, "closed the connection.")
        raise UserError(f"{report}\nThe call may have had its effect.")

    async def _finish_starting(self, *, probes: bool) -> Attempt:
        """Return the attempt that is connected, or else one that has tried and ended."""
        if self._attempt is None or self._attempt.ended.is_set():
            self._attempt, self.failure = Attempt(probes=probes), ""
            self._bus.spawn(partial(self._run, self._attempt))
        attempt = self._attempt
        await attempt.start_is_over.wait()
        if attempt.client is None:
            await attempt.ended.wait()
        return attempt

    async def _save_tools(self, tools: list[RemoteTool], dropped: list[str]) -> None:
        self.tools, self.dropped = tools, dropped
        await trio.to_thread.run_sync(self._cache.write, tools)

    def _seconds(self, default: float) -> float:
        limit = self.server.launch.timeout_ms
        return limit / 1000 if limit else default

    async def _run(self, attempt: Attempt) -> None:
        cause = ""
        try:
            with attempt.scope:
                await self._stay_connected(attempt)
        except* Exception as group:
            error = root_cause(group)
            cause = one_line(str(error) or type(error).__name__, 400)
        finally:
            had_started, attempt.client = attempt.client is not None, None
            try:
                if attempt.exit_code is not None:
                    cause = f"it exited with {attempt.exit_code}."
                if cause:
                    what = "stopped" if had_started else "did not start"
                    self.failure = await self._report(attempt, f"{what}: {cause}")
            finally:
                attempt.start_is_over.set()
                attempt.ended.set()

    async def _stay_connected(self, attempt: Attempt) -> None:
        # The agent may have edited the server's script since the session opened.
        approvals = Approvals(self.confinement.settings)
        self.server = await trio.to_thread.run_sync(approvals.with_trust, self.server)
        if reason := self.obstacle:
            raise UserError(reason)
        await require_extra("mcp", "mcp")
        async with self._transport(attempt) as transport:
            module = await _import("client")
            client: McpClient = module.McpClient(transport, probes=attempt.probes)
            seconds = self._seconds(START_SECONDS)
            with trio.move_on_after(seconds) as starting:
                async with client.connected():
                    tools = await client.list_tools()
                    starting.deadline = float("inf")
                    await self._save_tools(tools, client.dropped)
                    attempt.client = client
                    attempt.start_is_over.set()
                    await trio.sleep_forever()
            raise UserError(f"no answer in {seconds:g} s. If it is slow, raise its timeoutMs.")

    @contextlib.asynccontextmanager
    async def _transport(self, attempt: Attempt) -> AsyncIterator[Any]:
        if self.server.launch.url:
            transports = await _import("transports")
            yield transports.over_http(self.server, self.confinement.settings, attempt.log)
            return
        # The server starts up while we load the SDK.
        process = await self._bus.request(spawn_of(self.server, self.confinement))
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_monitor, process, attempt)
                transports = await _import("transports")
                try:
                    yield transports.over_pipes(process, attempt.log)
                except Exception:
                    # Its output ends a moment before its exit code is known.
                    with trio.move_on_after(SHUTDOWN_SECONDS / 2):
                        attempt.exit_code = await process.wait()
                    raise
        finally:
            await _shut_down(process, attempt)

    async def _report(self, attempt: Attempt, what: str) -> str:
        output = attempt.output.decode(errors="replace").strip()
        redact = partial(Redact, self.confinement.settings, self.confinement.workspace)
        what, output = [await self._bus.request(redact(text)) for text in (what, output)]
        tail = f"\nIts last output:\n{output[-MAX_SHOWN_OUTPUT:]}" if output else ""
        return escape_controls(f"The MCP server {self.server.id} {what}{tail}")


async def _import(module: str) -> ModuleType:
    """Import one of our modules that need the SDK, in a thread, since that is slow."""
    name = f"{__package__}.{module}"
    return await trio.to_thread.run_sync(import_module, name, abandon_on_cancel=True)


async def _monitor(process: Process, attempt: Attempt) -> None:
    """Keep what the server prints on standard error, and end the attempt when it exits."""
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_log_errors, process, attempt)
        attempt.exit_code = await process.wait()
        # Its last reply may still be in the pipe.
        attempt.scope.relative_deadline = SHUTDOWN_SECONDS


async def _log_errors(process: Process, attempt: Attempt) -> None:
    while data := await process.receive_errors():
        attempt.log(data)


async def _shut_down(process: Process, attempt: Attempt) -> None:
    with trio.move_on_after(SHUTDOWN_SECONDS, shield=True):
        await process.close_input()
        await process.wait()
    await process.stop()
    with trio.move_on_after(SHUTDOWN_SECONDS, shield=True):
        await _log_errors(process, attempt)
