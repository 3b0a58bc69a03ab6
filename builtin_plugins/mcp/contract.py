"""Where servers are declared. The rest of the plugin loads only where there are any."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from clio_coder.builtin_plugins.common.workspace import find_upwards
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import sessions
from clio_coder.schemas.addons import ContentPackage, ListPackages
from clio_coder.schemas.plugins import Envelope
from clio_coder.schemas.settings import Settings
from clio_coder.schemas.tools import DiscoverTools, ForeignToolRequest

Origin = Literal["user", "editor", "project", "plugin"]
USER_FILES = ("mcp.yaml", "mcp.json")
PROJECT_FILES = (".clio-coder/mcp.yaml", ".mcp.json")
PART_ENVELOPE = Envelope(
    sends=(sessions.Notice,),
    handles=(ForeignToolRequest, DiscoverTools),
    listens=(sessions.SessionClosed,),
)
"""The envelope of the part that is attached once a session has any server."""


class Source(NamedTuple):
    origin: Origin
    path: Path
    package: ContentPackage | None = None


async def find_sources(bus: Bus, settings: Settings, workspace: Path) -> list[Source]:
    """Return the user's files, then the project's, then those of plugin packages."""
    found = [Source("user", settings.directories.config / name) for name in USER_FILES]
    for name in PROJECT_FILES:
        if path := find_upwards(name, settings.project_root, workspace):
            found.append(Source("project", path))
    if bus.serves(ListPackages):
        for package in await bus.request(ListPackages(settings, workspace)):
            found.append(Source("plugin", package.folder / "mcp.json", package))
    return [source for source in found if os.path.lexists(source.path)]


async def prepare(bus: Bus, request: sessions.PrepareSession) -> None:
    session = request.session
    if session.authority.network and await find_sources(bus, session.settings, session.workspace):
        from clio_coder.builtin_plugins.mcp.service import McpService

        await bus.instance(McpService).prepare(session)
