"""Offers each session the tools of its servers, and runs the calls that admission lets through."""

import trio

from clio_coder.builtin_plugins.mcp.contract import WITH_SERVERS
from clio_coder.builtin_plugins.mcp.link import Link
from clio_coder.builtin_plugins.mcp.roster import Roster
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import PromptSection
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Manifest
from clio_coder.schemas.sessions import Notice, Session, SessionClosed
from clio_coder.schemas.tools import DiscoverTools, ForeignToolRequest, Tool

MOST_TOLD = 5


class Offering:
    _bus: Bus

    def __init__(self, rosters: dict[str, Roster]) -> None:
        self._rosters = rosters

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
        if roster := self._rosters.get(session.id):
            return [tool for link in roster.usable() for _, tool in roster.tools_of(link).values()]
        return []

    @hookimpl
    def prompt_sections(self, session: Session) -> list[PromptSection]:
        roster = self._rosters.get(session.id)
        if names := ", ".join(link.server.id for link in (roster.usable() if roster else ())):
            return [PromptSection("mcp", f"MCP servers, whose tools gateway finds: {names}.")]
        return []

    async def _forget(self, event: SessionClosed) -> None:
        if roster := self._rosters.pop(event.session_id, None):
            self._bus.spawn(roster.stop)

    async def _discover(self, request: DiscoverTools) -> None:
        session = request.session
        if not (roster := self._rosters.get(session.id)):
            return
        if link := roster.owner(request.query):
            await self._make_ready(session, link)
            return
        # A server that has failed is not waited for again until something names it.
        async with trio.open_nursery() as nursery:
            for link in roster.usable():
                if link.is_running or (link.tools is None and not link.failure):
                    nursery.start_soon(self._try_to_make_ready, session, link)

    async def _make_ready(self, session: Session, link: Link) -> None:
        if link.is_running:
            await link.catch_up()
            return
        await link.start()
        if dropped := link.dropped:
            more = f"; and {len(dropped) - MOST_TOLD} more" if dropped[MOST_TOLD:] else ""
            text = f"MCP server {link.server.id}: left out {'; '.join(dropped[:MOST_TOLD])}{more}."
            self._bus.publish(Notice(session.id, text, "warning"))

    async def _try_to_make_ready(self, session: Session, link: Link) -> None:
        try:
            await self._make_ready(session, link)
        except UserError as error:
            self._bus.publish(Notice(session.id, str(error), "warning"))

    async def _call(self, request: ForeignToolRequest) -> ToolResult:
        session, name = request.call.session, request.call.name
        roster = self._rosters.get(session.id)
        if roster and (link := roster.owner(name)):
            await self._make_ready(session, link)
            if found := roster.tools_of(link).get(name):
                return await link.call(found[0], request.arguments)
        raise UserError(f"Nothing ran: the server no longer has {name}. Find its tools again.")
