"""The MCP message handlers: a workspace's servers, their tools and their state."""

from importlib.util import find_spec

import trio

from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.mcp.connection import Connection
from clio_coder.builtin_plugins.mcp.contract import PART_ENVELOPE, Source, find_sources
from clio_coder.builtin_plugins.mcp.declarations import ServerConfig, from_editor, read_sources
from clio_coder.builtin_plugins.mcp.trust import Approvals
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.addons import AddServers
from clio_coder.schemas.agent import PromptSection
from clio_coder.schemas.bus import Data
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Manifest
from clio_coder.schemas.sandbox import Confinement, confinement_of
from clio_coder.schemas.sessions import Notice, Session, SessionClosed
from clio_coder.schemas.tools import DiscoverTools, ForeignToolRequest, Tool
from clio_coder.schemas.views import Box, Label, Node, Response, RunSlashCommand, Table, View

MAX_IN_NOTICE = 5
COLUMNS = ("server", "from", "transport", "class", "tools", "state")
MAX_SHOWN = 20
NONE_DECLARED = "No MCP server is declared. Add one to mcp.yaml in the config folder."


class ServerSet:
    """The servers of one workspace, each with its connection."""

    def __init__(self, bus: Bus, confinement: Confinement) -> None:
        self._bus, self._confinement = bus, confinement
        self.connections: dict[str, Connection] = {}
        self.problems: list[str] = []

    def read(self, sources: list[Source]) -> None:
        """Blocks, as it reads the declarations and every project file that they name."""
        servers, self.problems = read_sources(sources, self._confinement.workspace)
        approvals = Approvals(self._confinement.settings)
        for server in servers.values():
            try:
                self.add(approvals.with_trust(server))
            except UserError as error:
                self.problems.append(str(error))

    def add(self, server: ServerConfig) -> None:
        self.connections[server.id] = Connection(self._bus, server, self._confinement)

    def named(self, server_id: str) -> Connection:
        if server_id not in self.connections:
            known = f"Declared: {', '.join(self.connections) or 'none'}."
            parts = [f"There is no MCP server {one_line(server_id, 80)!r}. {known}", *self.problems]
            raise UsageError("\n".join(parts))
        return self.connections[server_id]

    def usable(self) -> list[Connection]:
        return [connection for connection in self.connections.values() if not connection.obstacle]

    def obstacles(self) -> list[str]:
        return [f"{c.server.id}: {c.obstacle}" for c in self.connections.values() if c.obstacle]

    def owner(self, tool: str) -> Connection | None:
        owners = (c for c in self.connections.values() if tool.startswith(c.server.prefix))
        return next(owners, None)

    async def stop(self) -> None:
        async with trio.open_nursery() as nursery:
            for connection in self.connections.values():
                nursery.start_soon(connection.stop)


async def find_server_set(bus: Bus, confinement: Confinement) -> ServerSet:
    server_set = ServerSet(bus, confinement)
    sources = await find_sources(bus, confinement.settings, confinement.workspace)
    await trio.to_thread.run_sync(server_set.read, sources)
    return server_set


class ServerTools:
    """The part of the plugin that offers and calls the tools of each session's servers."""

    _bus: Bus

    def __init__(self, server_sets: dict[str, ServerSet]) -> None:
        self._server_sets = server_sets

    @hookimpl
    def manifest(self) -> Manifest:
        return Manifest("The tools of MCP servers", PART_ENVELOPE)

    @hookimpl
    def connect(self, bus: Bus) -> None:
        self._bus = bus
        bus.handle(ForeignToolRequest, self._call)
        bus.handle(DiscoverTools, self._discover)
        bus.listen(SessionClosed, self._forget)

    @hookimpl
    def tools(self, session: Session) -> list[Tool]:
        return [tool for c in self._usable(session) for _, tool in c.offered.values()]

    @hookimpl
    def prompt_sections(self, session: Session) -> list[PromptSection]:
        if names := ", ".join(connection.server.id for connection in self._usable(session)):
            return [PromptSection("mcp", f"MCP servers, whose tools gateway finds: {names}.")]
        return []

    def _usable(self, session: Session) -> list[Connection]:
        server_set = self._server_sets.get(session.id)
        return server_set.usable() if server_set else []

    async def _forget(self, event: SessionClosed) -> None:
        if server_set := self._server_sets.pop(event.session_id, None):
            self._bus.spawn(server_set.stop)

    async def _discover(self, request: DiscoverTools) -> None:
        session = request.session
        if not (server_set := self._server_sets.get(session.id)):
            return
        if connection := server_set.owner(request.query):
            await self._make_ready(session, connection)
            return
        # A server that has failed is not waited for again until something names it.
        async with trio.open_nursery() as nursery:
            for connection in server_set.usable():
                if connection.is_running or (connection.tools is None and not connection.failure):
                    nursery.start_soon(self._try_to_make_ready, session, connection)

    async def _make_ready(self, session: Session, connection: Connection) -> None:
        if connection.is_running:
            await connection.refresh_tools()
            return
        await connection.start()
        if dropped := connection.dropped:
            named, rest = "; ".join(dropped[:MAX_IN_NOTICE]), dropped[MAX_IN_NOTICE:]
            more = f"; and {len(rest)} more" if rest else ""
            text = f"MCP server {connection.server.id}: left out {named}{more}."
            self._bus.publish(Notice(session.id, text, "warning"))

    async def _try_to_make_ready(self, session: Session, connection: Connection) -> None:
        try:
            await self._make_ready(session, connection)
        except UserError as error:
            self._bus.publish(Notice(session.id, str(error), "warning"))

    async def _call(self, request: ForeignToolRequest) -> ToolResult:
        session, name = request.call.session, request.call.name
        server_set = self._server_sets.get(session.id)
        if server_set and (connection := server_set.owner(name)):
            await self._make_ready(session, connection)
            if found := connection.offered.get(name):
                return await connection.call(found[0], request.arguments)
        raise UserError(f"Nothing ran: the server no longer has {name}. Find its tools again.")


class ServerRow(Data, rename="camel"):
    """A server as `/mcp` and `mcp list` show it."""

    id: str
    origin: str
    source: str
    transport: str
    action_class: str
    trust: str
    tools: int | None
    state: str

    def cells(self) -> tuple[str, ...]:
        tools = "?" if self.tools is None else str(self.tools)
        return self.id, self.origin, self.transport, self.action_class, tools, self.state


def row_of(connection: Connection) -> ServerRow:
    server = connection.server
    idle = "failed" if connection.failure else "starts when needed"
    return ServerRow(
        server.id,
        server.origin,
        server.source,
        "http" if server.launch.url else "stdio",
        server.launch.action_class or "unknown",
        server.trust,
        None if connection.tools is None else len(connection.tools),
        connection.obstacle or ("running" if connection.is_running else idle),
    )


def overview(server_set: ServerSet) -> Node:
    connections = server_set.connections.values()
    rows = tuple(row_of(connection).cells() for connection in connections)
    problems = [*server_set.problems, *(c.failure for c in connections if c.failure)]
    for connection in connections:
        dropped = connection.dropped[:MAX_SHOWN]
        problems += [f"{connection.server.id}: left out {tool}." for tool in dropped]
    table = Table(COLUMNS, rows) if rows else Label(NONE_DECLARED)
    return Box((table, *(Label(text, tone="warning") for text in problems)))


async def diagnose(bus: Bus, request: Diagnose) -> list[Finding]:
    server_set = await find_server_set(bus, Confinement(request.settings, request.workspace))
    found = [Finding("WARN", "mcp", one_line(problem, 500)) for problem in server_set.problems]
    found += [Finding("WARN", "mcp", line) for line in server_set.obstacles()]
    if server_set.connections and not find_spec("mcp"):
        found.append(Finding("WARN", "mcp", 'The SDK is missing. To add it: pip install ".[mcp]"'))
    if usable := [connection.server.id for connection in server_set.usable()]:
        detail = f"{counted(len(usable), 'server')}, not started: {', '.join(usable)}"
        found.append(Finding("OK", "mcp", detail))
    return found or [Finding("INFO", "mcp", "no server is declared", dull=True)]


class McpService:
    """Keeps each session's servers, and answers `/mcp`."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._server_sets: dict[str, ServerSet] = {}
        bus.attach(f"{bus.name}:tools", ServerTools(self._server_sets))
        bus.on_close(self._close)

    async def prepare(self, session: Session) -> None:
        server_set = await find_server_set(self._bus, confinement_of(session))
        self._server_sets[session.id] = server_set
        if not session.parent_id:
            unusable = (f"Not using the MCP server {line}" for line in server_set.obstacles())
            for text in (*server_set.problems, *unusable):
                self._bus.publish(Notice(session.id, text, "warning"))

    async def add(self, request: AddServers) -> None:
        server_set = self._server_set_of(request.session)
        for server in from_editor(request.servers, request.session.workspace):
            known = server_set.connections.get(server.id)
            # An entry in the user's own file wins, since it may carry their classes.
            if not (known and known.server.origin == "user"):
                server_set.add(server)
                if known:
                    await known.stop()

    async def command(self, request: RunSlashCommand) -> Response:
        session = request.session
        match request.arguments.split():
            case ["reload"]:
                await self._reload(session)
            case ["start", server_id]:
                connection = self._server_set_of(session).named(server_id)
                await connection.stop()
                await connection.start()
            case [_, *_]:
                raise UsageError("Use /mcp, /mcp start ID or /mcp reload.")
        body = overview(self._server_set_of(session))
        return Response(view=View(self._bus.name, "servers", body, "MCP servers"))

    def _server_set_of(self, session: Session) -> ServerSet:
        empty = ServerSet(self._bus, confinement_of(session))
        return self._server_sets.setdefault(session.id, empty)

    async def _reload(self, session: Session) -> None:
        old = self._server_set_of(session)
        new = await find_server_set(self._bus, confinement_of(session))
        for connection in old.connections.values():
            if connection.server.origin == "editor":
                new.add(connection.server)
        self._server_sets[session.id] = new
        await old.stop()

    async def _close(self) -> None:
        async with trio.open_nursery() as nursery:
            for server_set in self._server_sets.values():
                nursery.start_soon(server_set.stop)
