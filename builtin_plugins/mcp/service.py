"""Answers the plugin's messages."""

import trio

from clio_coder.builtin_plugins.mcp.offering import Offering
from clio_coder.builtin_plugins.mcp.report import findings, overview
from clio_coder.builtin_plugins.mcp.roster import Roster, find_roster
from clio_coder.builtin_plugins.mcp.servers import from_editor
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.mcp import AddServers
from clio_coder.schemas.sandbox import Confinement, confinement_of
from clio_coder.schemas.sessions import Notice, Session
from clio_coder.schemas.views import Response, RunSlashCommand, View


class Service:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._rosters: dict[str, Roster] = {}
        bus.attach(f"{bus.name}:tools", Offering(self._rosters))
        bus.on_close(self._close)

    async def prepare(self, session: Session) -> None:
        roster = await find_roster(self._bus, confinement_of(session))
        self._rosters[session.id] = roster
        held_back = (
            f"Not using the MCP server {name}: {link.obstacle}"
            for name, link in roster.links.items()
            if link.obstacle
        )
        for text in () if session.parent_id else (*roster.problems, *held_back):
            self._bus.publish(Notice(session.id, text, "warning"))

    async def add(self, request: AddServers) -> None:
        roster = self._roster_of(request.session)
        for server in from_editor(request.servers, request.session.workspace):
            known = roster.links.get(server.id)
            # An entry in the user's own file stands, for it may carry their classes.
            if not (known and known.server.origin == "user"):
                roster.add(server)
                if known:
                    await known.stop()

    async def command(self, request: RunSlashCommand) -> Response:
        session = request.session
        match request.arguments.split():
            case ["reload"]:
                await self._reload(session)
            case ["start", server_id]:
                link = self._roster_of(session).named(server_id)
                await link.stop()
                await link.start()
            case [_, *_]:
                raise UsageError("Use /mcp, /mcp start ID or /mcp reload.")
        body = overview(self._roster_of(session))
        return Response(view=View(self._bus.name, "servers", body, "MCP servers"))

    async def diagnose(self, request: Diagnose) -> list[Finding]:
        place = Confinement(request.settings, request.workspace)
        return findings(await find_roster(self._bus, place))

    def _roster_of(self, session: Session) -> Roster:
        return self._rosters.setdefault(session.id, Roster(self._bus, confinement_of(session)))

    async def _reload(self, session: Session) -> None:
        old, new = self._roster_of(session), await find_roster(self._bus, confinement_of(session))
        for link in old.links.values():
            if link.server.origin == "editor":
                new.add(link.server)
        self._rosters[session.id] = new
        await old.stop()

    async def _close(self) -> None:
        async with trio.open_nursery() as nursery:
            for roster in self._rosters.values():
                nursery.start_soon(roster.stop)
