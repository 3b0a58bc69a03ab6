"""A session's connection to one server, and its cached list of tools."""

import contextlib
import hashlib
import re
from collections.abc import AsyncIterator, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import trio

from clio_coder.builtin_plugins.common.console import require_extra
from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.text import harmless, one_line
from clio_coder.builtin_plugins.mcp.declarations import ServerConfig
from clio_coder.builtin_plugins.mcp.trust import Approvals, obstacle, spawn_of
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Confinement, Process, Redact
from clio_coder.schemas.settings import Directories

VERSION = 1
LONGEST_NAME = 64
MAX_TOOLS = 1000
if TYPE_CHECKING:
    from clio_coder.builtin_plugins.mcp.client import Peer
START_SECONDS = 30
CALL_SECONDS = 120
GOODBYE_SECONDS = 1
KEPT_OUTPUT = 16 * 1024
SHOWN_OUTPUT = 1500


class RemoteTool(Data):
    name: str
    """As the server spells it."""
    description: str
    schema: dict[str, Any]


class Stored(Data):
    version: int
    tools: list[RemoteTool]


def local_name(server: ServerConfig, remote: str) -> str:
    """Return a name that providers accept. No two tools of a server get the same one."""
    name = server.prefix + re.sub(r"[^A-Za-z0-9_-]", "_", remote)
    if name == server.prefix + remote and len(name) <= LONGEST_NAME:
        return name
    mark = hashlib.sha256(remote.encode(errors="replace")).hexdigest()[:8]
    return f"{name[: LONGEST_NAME - len(mark) - 1]}_{mark}"


class ListCache:
    """One server's tools as last listed. An edit of its entry starts a new list."""

    def __init__(self, directories: Directories, server: ServerConfig) -> None:
        launch = server.launch
        home = str(server.base) if server.needs_trust else ""
        identity = [server.id, home, launch.command, launch.args, launch.cwd, launch.env]
        key = hashlib.sha256(ascii([*identity, launch.url, launch.headers]).encode()).hexdigest()
        self._path: Path = directories.cache / "mcp" / f"{server.id}-{key[:16]}.json"

    def read(self) -> list[RemoteTool] | None:
        with contextlib.suppress(OSError, ValueError):
            stored = msgspec.json.decode(self._path.read_bytes(), type=Stored)
            if stored.version == VERSION:
                return stored.tools
        return None

    def write(self, tools: list[RemoteTool]) -> None:
        with contextlib.suppress(OSError):
            write_atomically(self._path, msgspec.json.encode(Stored(VERSION, tools)))


class Forgotten(UserError):
    """The server no longer knows our session, as after its restart."""


class Run:
    """One life of a connection, in a task of its own so that no caller's cancellation ends it."""

    def __init__(self, *, probes: bool) -> None:
        self.probes = probes
        self.peer: Peer | None = None
        self.scope = trio.CancelScope()
        self.settled, self.ended = trio.Event(), trio.Event()
        self.output = b""
        self.exit_code: int | None = None

    def overhear(self, data: bytes) -> None:
        self.output = (self.output + data)[-KEPT_OUTPUT:]


class Connection:
    def __init__(self, bus: Bus, server: ServerConfig, place: Confinement) -> None:
        self._bus, self.server, self.place = bus, server, place
        self._cache = ListCache(place.settings.directories, server)
        self._run: Run | None = None
        self.tools: list[RemoteTool] | None = self._cache.read()
        self.dropped: list[str] = []
        self.failure = ""

    @property
    def obstacle(self) -> str:
        return obstacle(self.server, self.place)

    @property
    def is_running(self) -> bool:
        return self._run is not None and self._run.peer is not None

    async def start(self) -> Run:
        run = await self._settled_run(probes=True)
        if run.peer is None and run.exit_code is not None and run.probes:
            # Servers made with some older SDKs exit at any first message but `initialize`.
            run = await self._settled_run(probes=False)
        if run.peer is None:
            raise UserError(self.failure or f"The MCP server {self.server.id} was stopped.")
        return run

    async def catch_up(self) -> None:
        """List the tools again if the server has said that they changed."""
        peer = self._run.peer if self._run else None
        if peer and peer.tools_changed:
            with trio.move_on_after(self._seconds(START_SECONDS)):
                if (tools := await peer.list_again()) is not None:
                    await self._keep(tools, peer.dropped)

    async def stop(self) -> None:
        if run := self._run:
            run.scope.cancel()
            await run.ended.wait()

    async def call(self, tool: str, arguments: Mapping[str, Any]) -> ToolResult:
        try:
            return await self._call(tool, arguments)
        except Forgotten:
            await self.stop()
            return await self._call(tool, arguments)

    async def _call(self, tool: str, arguments: Mapping[str, Any]) -> ToolResult:
        run, seconds = await self.start(), self._seconds(CALL_SECONDS)
        with trio.move_on_after(seconds) as waiting, contextlib.suppress(ConnectionError):
            if run.peer:
                return await run.peer.call(tool, arguments)
        if waiting.cancelled_caught:
            report = await self._report(run, f"gave no answer in {seconds:g} s (timeoutMs).")
        else:
            run.scope.relative_deadline = GOODBYE_SECONDS
            await run.ended.wait()
            report = self.failure or await self._report(run, "closed the connection.")
        raise UserError(f"{report}\nThe call may have had its effect.")

    async def _settled_run(self, *, probes: bool) -> Run:
        """Return the run that is connected, or else one that has tried and ended."""
        if self._run is None or self._run.ended.is_set():
            self._run, self.failure = Run(probes=probes), ""
            self._bus.spawn(partial(self._live, self._run))
        run = self._run
        await run.settled.wait()
        if run.peer is None:
            await run.ended.wait()
        return run

    async def _keep(self, tools: list[RemoteTool], dropped: list[str]) -> None:
        self.tools, self.dropped = tools, dropped
        await trio.to_thread.run_sync(self._cache.write, tools)

    def _seconds(self, default: float) -> float:
        limit = self.server.launch.timeout_ms
        return limit / 1000 if limit else default

    async def _live(self, run: Run) -> None:
        cause = ""
        try:
            with run.scope:
                await self._converse(run)
        except* Exception as group:
            cause = _cause(group)
        finally:
            had_started, run.peer = run.peer is not None, None
            try:
                if cause or run.exit_code is not None:
                    ending = cause if run.exit_code is None else f"it exited with {run.exit_code}."
                    what = "stopped" if had_started else "did not start"
                    self.failure = await self._report(run, f"{what}: {ending}")
            finally:
                run.settled.set()
                run.ended.set()

    async def _converse(self, run: Run) -> None:
        # The agent may have edited the server's script since the session opened.
        approvals = Approvals(self.place.settings)
        self.server = await trio.to_thread.run_sync(approvals.judged, self.server)
        if reason := self.obstacle:
            raise UserError(reason)
        await require_extra("mcp", "mcp")
        async with self._transport(run) as transport:
            from clio_coder.builtin_plugins.mcp.client import Peer

            peer, seconds = Peer(transport, probes=run.probes), self._seconds(START_SECONDS)
            with trio.move_on_after(seconds) as starting:
                async with peer.connected():
                    tools = await peer.list_tools()
                    starting.deadline = float("inf")
                    await self._keep(tools, peer.dropped)
                    run.peer = peer
                    run.settled.set()
                    await trio.sleep_forever()
            raise UserError(f"no answer in {seconds:g} s. If it is slow, raise its timeoutMs.")

    @contextlib.asynccontextmanager
    async def _transport(self, run: Run) -> AsyncIterator[Any]:
        load = partial(import_module, f"{__package__}.client")
        if self.server.launch.url:
            sdk = await trio.to_thread.run_sync(load, abandon_on_cancel=True)
            yield sdk.over_http(self.server, self.place.settings, run.overhear)
            return
        # The server starts up while we load the SDK.
        process = await self._bus.request(spawn_of(self.server, self.place))
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_watch, process, run)
                sdk = await trio.to_thread.run_sync(load, abandon_on_cancel=True)
                try:
                    yield sdk.over_pipes(process, run.overhear)
                except Exception:
                    # Its output ends a moment before its exit code is known.
                    with trio.move_on_after(GOODBYE_SECONDS / 2):
                        run.exit_code = await process.wait()
                    raise
        finally:
            await _end(process, run)

    async def _report(self, run: Run, what: str) -> str:
        output = run.output.decode(errors="replace").strip()
        redact = partial(Redact, self.place.settings, self.place.workspace)
        what, output = [await self._bus.request(redact(text)) for text in (what, output)]
        tail = f"\nIts last output:\n{output[-SHOWN_OUTPUT:]}" if output else ""
        return harmless(f"The MCP server {self.server.id} {what}{tail}")


async def _watch(process: Process, run: Run) -> None:
    """Keep what the server prints on standard error, and end the run when it exits."""
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_overhear_errors, process, run)
        run.exit_code = await process.wait()
        # Its last reply may still be in the pipe.
        run.scope.relative_deadline = GOODBYE_SECONDS


async def _overhear_errors(process: Process, run: Run) -> None:
    while data := await process.receive_errors():
        run.overhear(data)


async def _end(process: Process, run: Run) -> None:
    with trio.move_on_after(GOODBYE_SECONDS, shield=True):
        await process.close_input()
        await process.wait()
    await process.stop()
    with trio.move_on_after(GOODBYE_SECONDS, shield=True):
        await _overhear_errors(process, run)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return one_line(str(error) or type(error).__name__, 400)
