"""The MCP message handlers: a workspace's servers, their tools and their state."""

from importlib.util import find_spec

import trio

from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.mcp.connection import Connection, RemoteTool, local_name
from clio_coder.builtin_plugins.mcp.contract import WITH_SERVERS
from clio_coder.builtin_plugins.mcp.declarations import (
    ServerConfig,
    Source,
    find_sources,
    from_editor,
    read_sources,
)
from clio_coder.builtin_plugins.mcp.trust import Approvals
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import PromptSection
from clio_coder.schemas.bus import Data
from clio_coder.schemas.conversation import ToolResult, ToolSpec
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.mcp import AddServers
from clio_coder.schemas.plugins import Manifest
from clio_coder.schemas.sandbox import Confinement, confinement_of
from clio_coder.schemas.sessions import Notice, Session, SessionClosed
from clio_coder.schemas.tools import DiscoverTools, Footprint, ForeignToolRequest, Tool
from clio_coder.schemas.views import Box, Label, Node, Response, RunSlashCommand, Table, View

MAX_TOLD = 5
COLUMNS = ("server", "from", "transport", "class", "tools", "state")
MAX_SHOWN = 20
NONE_DECLARED = "No MCP server is declared. Add one to mcp.yaml in the config folder."


class ServerSet:
    def __init__(self, bus: Bus, place: Confinement) -> None:
        self._bus, self._place = bus, place
        self.links: dict[str, Connection] = {}
        self.problems: list[str] = []
        self._made: dict[str, tuple[object, dict[str, tuple[str, Tool]]]] = {}

    def read(self, sources: list[Source]) -> None:
        """Blocks, as it reads the declarations and every project file that they name."""
        servers, self.problems = read_sources(sources, self._place.workspace)
        approvals = Approvals(self._place.settings)
        for server in servers.values():
            try:
                self.add(approvals.judged(server))
            except UserError as error:
                self.problems.append(str(error))

    def add(self, server: ServerConfig) -> None:
        self.links[server.id] = Connection(self._bus, server, self._place)

    def named(self, server_id: str) -> Connection:
        if server_id not in self.links:
            known = f"Declared: {', '.join(self.links) or 'none'}."
            parts = [f"There is no MCP server {one_line(server_id, 80)!r}. {known}", *self.problems]
            raise UsageError("\n".join(parts))
        return self.links[server_id]

    def usable(self) -> list[Connection]:
        return [link for link in self.links.values() if not link.obstacle]

    def owner(self, tool: str) -> Connection | None:
        links = self.links.values()
        return next((link for link in links if tool.startswith(link.server.prefix)), None)

    def tools_of(self, link: Connection) -> dict[str, tuple[str, Tool]]:
        """Return each tool by our name for it, with the server's. Every call asks for these."""
        server, made = link.server, self._made.get(link.server.id)
        if made is None or made[0] != (server, link.tools):
            tools = ((remote.name, _tool(server, remote)) for remote in link.tools or ())
            by_name = {tool.name: (name, tool) for name, tool in tools}
            made = self._made[server.id] = (server, link.tools), by_name
        return made[1]

    async def stop(self) -> None:
        async with trio.open_nursery() as nursery:
            for link in self.links.values():
                nursery.start_soon(link.stop)


async def find_server_set(bus: Bus, place: Confinement) -> ServerSet:
    server_set = ServerSet(bus, place)
    sources = await find_sources(bus, place.settings, place.workspace)
    await trio.to_thread.run_sync(server_set.read, sources)
    return server_set


def _tool(server: ServerConfig, remote: RemoteTool) -> Tool:
    name = local_name(server, remote.name)
    spec = ToolSpec(name, remote.description, remote.schema)
    footprint = Footprint(server.class_of(remote.name))
    return Tool(name, ForeignToolRequest, on_demand=True, spec=spec, footprint=footprint)


class Offering:
    _bus: Bus

    def __init__(self, server_sets: dict[str, ServerSet]) -> None:
        self._server_sets = server_sets

    @hookimpl
    def manifest(self) -> Manifest:
        return Manifest("The tools of MCP servers", WITH_SERVERS)

    @hookimpl
    def connect(self, bus: Bus) -> None:
        self._bus = bus
        bus.handle(ForeignToolRequest, self._call)
        bus.handle(DiscoverTools, self._discover)
        bus.listen(SessionClosed, self._forget)

    @hookimpl
    def tools(self, session: Session) -> list[Tool]:
        if server_set := self._server_sets.get(session.id):
            return [
                tool
                for link in server_set.usable()
                for _, tool in server_set.tools_of(link).values()
            ]
        return []

    @hookimpl
    def prompt_sections(self, session: Session) -> list[PromptSection]:
        server_set = self._server_sets.get(session.id)
        if names := ", ".join(
            link.server.id for link in (server_set.usable() if server_set else ())
        ):
            return [PromptSection("mcp", f"MCP servers, whose tools gateway finds: {names}.")]
        return []

    async def _forget(self, event: SessionClosed) -> None:
        if server_set := self._server_sets.pop(event.session_id, None):
            self._bus.spawn(server_set.stop)

    async def _discover(self, request: DiscoverTools) -> None:
        session = request.session
        if not (server_set := self._server_sets.get(session.id)):
            return
        if link := server_set.owner(request.query):
            await self._make_ready(session, link)
            return
        # A server that has failed is not waited for again until something names it.
        async with trio.open_nursery() as nursery:
            for link in server_set.usable():
                if link.is_running or (link.tools is None and not link.failure):
                    nursery.start_soon(self._try_to_make_ready, session, link)

    async def _make_ready(self, session: Session, link: Connection) -> None:
        if link.is_running:
            await link.catch_up()
            return
        await link.start()
        if dropped := link.dropped:
            more = f"; and {len(dropped) - MAX_TOLD} more" if dropped[MAX_TOLD:] else ""
            text = f"MCP server {link.server.id}: left out {'; '.join(dropped[:MAX_TOLD])}{more}."
            self._bus.publish(Notice(session.id, text, "warning"))

    async def _try_to_make_ready(self, session: Session, link: Connection) -> None:
        try:
            await self._make_ready(session, link)
        except UserError as error:
            self._bus.publish(Notice(session.id, str(error), "warning"))

    async def _call(self, request: ForeignToolRequest) -> ToolResult:
        session, name = request.call.session, request.call.name
        server_set = self._server_sets.get(session.id)
        if server_set and (link := server_set.owner(name)):
            await self._make_ready(session, link)
            if found := server_set.tools_of(link).get(name):
                return await link.call(found[0], request.arguments)
        raise UserError(f"Nothing ran: the server no longer has {name}. Find its tools again.")


class Row(Data, rename="camel"):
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


def row_of(link: Connection) -> Row:
    server = link.server
    at_rest = "failed" if link.failure else "starts when needed"
    return Row(
        server.id,
        server.origin,
        server.source,
        "http" if server.launch.url else "stdio",
        server.launch.action_class or "unknown",
        server.trust,
        None if link.tools is None else len(link.tools),
        link.obstacle or ("running" if link.is_running else at_rest),
    )


def overview(server_set: ServerSet) -> Node:
    links = server_set.links.values()
    rows = tuple(row_of(link).cells() for link in links)
    troubles = [*server_set.problems, *(link.failure for link in links if link.failure)]
    troubles += [
        f"{link.server.id}: left out {tool}." for link in links for tool in link.dropped[:MAX_SHOWN]
    ]
    table = Table(COLUMNS, rows) if rows else Label(NONE_DECLARED)
    return Box((table, *(Label(text, tone="warning") for text in troubles)))


def findings(server_set: ServerSet) -> list[Finding]:
    found = [Finding("WARN", "mcp", one_line(problem, 500)) for problem in server_set.problems]
    found += [
        Finding("WARN", "mcp", f"{name}: {link.obstacle}")
        for name, link in server_set.links.items()
        if link.obstacle
    ]
    if server_set.links and not find_spec("mcp"):
        found.append(Finding("WARN", "mcp", 'The SDK is missing. To add it: pip install ".[mcp]"'))
    if usable := [link.server.id for link in server_set.usable()]:
        detail = f"{counted(len(usable), 'server')}, not started: {', '.join(usable)}"
        found.append(Finding("OK", "mcp", detail))
    return found or [Finding("INFO", "mcp", "no server is declared", dull=True)]


class McpService:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._server_sets: dict[str, ServerSet] = {}
        bus.attach(f"{bus.name}:tools", Offering(self._server_sets))
        bus.on_close(self._close)

    async def prepare(self, session: Session) -> None:
        server_set = await find_server_set(self._bus, confinement_of(session))
        self._server_sets[session.id] = server_set
        held_back = (
            f"Not using the MCP server {name}: {link.obstacle}"
            for name, link in server_set.links.items()
            if link.obstacle
        )
        for text in () if session.parent_id else (*server_set.problems, *held_back):
            self._bus.publish(Notice(session.id, text, "warning"))

    async def add(self, request: AddServers) -> None:
        server_set = self._server_set_of(request.session)
        for server in from_editor(request.servers, request.session.workspace):
            known = server_set.links.get(server.id)
            # An entry in the user's own file stands, for it may carry their classes.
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
                link = self._server_set_of(session).named(server_id)
                await link.stop()
                await link.start()
            case [_, *_]:
                raise UsageError("Use /mcp, /mcp start ID or /mcp reload.")
        body = overview(self._server_set_of(session))
        return Response(view=View(self._bus.name, "servers", body, "MCP servers"))

    async def diagnose(self, request: Diagnose) -> list[Finding]:
        place = Confinement(request.settings, request.workspace)
        return findings(await find_server_set(self._bus, place))

    def _server_set_of(self, session: Session) -> ServerSet:
        return self._server_sets.setdefault(
            session.id, ServerSet(self._bus, confinement_of(session))
        )

    async def _reload(self, session: Session) -> None:
        old, new = (
            self._server_set_of(session),
            await find_server_set(self._bus, confinement_of(session)),
        )
        for link in old.links.values():
            if link.server.origin == "editor":
                new.add(link.server)
        self._server_sets[session.id] = new
        await old.stop()

    async def _close(self) -> None:
        async with trio.open_nursery() as nursery:
            for server_set in self._server_sets.values():
                nursery.start_soon(server_set.stop)
