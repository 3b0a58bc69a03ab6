"""Where servers are declared. The rest of the plugin loads only where there are any."""

import os

from clio_coder.builtin_plugins.common.fs import nearest
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import sessions
from clio_coder.schemas.library import ListPackages
from clio_coder.schemas.plugins import Envelope
from clio_coder.schemas.tools import DiscoverTools, ForeignToolRequest

USER_FILES = ("mcp.yaml", "mcp.json")
PROJECT_FILES = (".clio-coder/mcp.yaml", ".mcp.json")
WITH_SERVERS = Envelope(
    sends=(sessions.Notice,),
    handles=(ForeignToolRequest, DiscoverTools),
    listens=(sessions.SessionClosed,),
)
"""Of the part that is attached once a session has any server."""


async def prepare(bus: Bus, request: sessions.PrepareSession) -> None:
    if request.session.authority.network and await _may_have_servers(bus, request.session):
        from clio_coder.builtin_plugins.mcp.service import McpService

        await bus.instance(McpService).prepare(request.session)


async def _may_have_servers(bus: Bus, session: sessions.Session) -> bool:
    config, workspace = session.settings.directories.config, session.workspace
    if any(os.path.lexists(config / name) for name in USER_FILES):
        return True
    if any(nearest(name, session.project_root, workspace) for name in PROJECT_FILES):
        return True
    if not bus.serves(ListPackages):
        return False
    packages = await bus.request(ListPackages(session.settings, workspace))
    return any(os.path.lexists(package.folder / "mcp.json") for package in packages)
