"""All the servers of one workspace, and the tools that they make."""

import trio

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.mcp.link import Link
from clio_coder.builtin_plugins.mcp.listing import RemoteTool, local_name
from clio_coder.builtin_plugins.mcp.servers import Server, read_sources
from clio_coder.builtin_plugins.mcp.sources import Source, find_sources
from clio_coder.builtin_plugins.mcp.trust import Approvals
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.conversation import ToolSpec
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.sandbox import Confinement
from clio_coder.schemas.tools import Footprint, ForeignToolRequest, Tool


class Roster:
    def __init__(self, bus: Bus, place: Confinement) -> None:
        self._bus, self._place = bus, place
        self.links: dict[str, Link] = {}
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

    def add(self, server: Server) -> None:
        self.links[server.id] = Link(self._bus, server, self._place)

    def named(self, server_id: str) -> Link:
        if server_id not in self.links:
            known = f"Declared: {', '.join(self.links) or 'none'}."
            parts = [f"There is no MCP server {one_line(server_id, 80)!r}. {known}", *self.problems]
            raise UsageError("\n".join(parts))
        return self.links[server_id]

    def usable(self) -> list[Link]:
        return [link for link in self.links.values() if not link.obstacle]

    def owner(self, tool: str) -> Link | None:
        links = self.links.values()
        return next((link for link in links if tool.startswith(link.server.prefix)), None)

    def tools_of(self, link: Link) -> dict[str, tuple[str, Tool]]:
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


async def find_roster(bus: Bus, place: Confinement) -> Roster:
    roster = Roster(bus, place)
    sources = await find_sources(bus, place.settings, place.workspace)
    await trio.to_thread.run_sync(roster.read, sources)
    return roster


def _tool(server: Server, remote: RemoteTool) -> Tool:
    name = local_name(server, remote.name)
    spec = ToolSpec(name, remote.description, remote.schema)
    footprint = Footprint(server.class_of(remote.name))
    return Tool(name, ForeignToolRequest, on_demand=True, spec=spec, footprint=footprint)
