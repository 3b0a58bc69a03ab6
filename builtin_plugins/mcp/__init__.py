"""Tools from MCP servers."""

import os
from functools import cache
from typing import TYPE_CHECKING

from clio_coder.kernel.bus import Bus
from clio_coder.schemas import sessions, settings
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.library import ListPackages
from clio_coder.schemas.mcp import AddServers
from clio_coder.schemas.plugins import Command, Envelope, Manifest
from clio_coder.schemas.sandbox import Redact, Spawn
from clio_coder.schemas.tools import DiscoverTools, ForeignToolRequest
from clio_coder.schemas.views import RunSlashCommand, SlashCommand

if TYPE_CHECKING:
    from clio_coder.builtin_plugins.mcp.service import Service

USER_FILES = ("mcp.yaml", "mcp.json")
PROJECT_FILES = (".clio-coder/mcp.yaml", ".mcp.json")
WITH_SERVERS = Envelope(
    sends=(sessions.Notice,),
    handles=(ForeignToolRequest, DiscoverTools),
    listens=(sessions.SessionClosed,),
)
"""Of the part that is attached once a session has any server."""


@hookimpl
def manifest() -> Manifest:
    envelope = Envelope(
        sends=(settings.LoadSettings, Spawn, Redact, sessions.Notice),
        sends_if_served=(ListPackages,),
        handles=(sessions.PrepareSession, AddServers, RunSlashCommand, Diagnose),
        hosts=WITH_SERVERS,
    )
    return Manifest("Tools from MCP servers", envelope)


@hookimpl
def connect(bus: Bus) -> None:
    @cache
    def service() -> "Service":
        from clio_coder.builtin_plugins.mcp.service import Service

        return Service(bus)

    async def prepare(request: sessions.PrepareSession) -> None:
        if request.session.authority.network and await _may_have_servers(bus, request.session):
            await service().prepare(request.session)

    bus.handle(sessions.PrepareSession, prepare)
    bus.handle(AddServers, lambda request: service().add(request))
    bus.handle(RunSlashCommand, lambda request: service().command(request))
    bus.handle(Diagnose, lambda request: service().diagnose(request))


async def _may_have_servers(bus: Bus, session: sessions.Session) -> bool:
    """If not, none of our code loads."""
    from clio_coder.builtin_plugins.common.project_files import nearest

    config, workspace = session.settings.directories.config, session.workspace
    if any(os.path.lexists(config / name) for name in USER_FILES):
        return True
    if any(nearest(name, session.project_root, workspace) for name in PROJECT_FILES):
        return True
    if not bus.serves(ListPackages):
        return False
    packages = await bus.request(ListPackages(session.settings, workspace))
    return any(os.path.lexists(package.folder / "mcp.json") for package in packages)


@hookimpl
def commands() -> list[Command]:
    return [
        Command("mcp", "cli:list_servers", "List, test and trust MCP servers."),
        Command("mcp list", "cli:list_servers", "List the servers, starting none."),
        Command("mcp test", "cli:try_server", "Start a server and list its tools."),
        Command("mcp trust", "cli:trust", "Approve a server of this project or of a plugin."),
        Command("mcp login", "cli:login", "Sign in to an HTTP server."),
        Command("mcp logout", "cli:logout", "Delete that sign-in."),
        Command("mcp untrust", "cli:untrust", "Withdraw that approval."),
    ]


@hookimpl
def slash_commands() -> list[SlashCommand]:
    return [SlashCommand("mcp", "Show the MCP servers", "[start ID|reload]")]
