"""Which files declare servers."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from clio_coder.builtin_plugins.common.project_files import nearest
from clio_coder.builtin_plugins.mcp.contract import PROJECT_FILES, USER_FILES
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.library import ContentPackage, ListPackages
from clio_coder.schemas.settings import Settings

Origin = Literal["user", "editor", "project", "plugin"]


class Source(NamedTuple):
    origin: Origin
    path: Path
    package: ContentPackage | None = None


async def find_sources(bus: Bus, settings: Settings, workspace: Path) -> list[Source]:
    """Return the user's files, then the project's, then those of plugin packages."""
    found = [Source("user", settings.directories.config / name) for name in USER_FILES]
    for name in PROJECT_FILES:
        if path := nearest(name, settings.project_root, workspace):
            found.append(Source("project", path))
    if bus.serves(ListPackages):
        for package in await bus.request(ListPackages(settings, workspace)):
            found.append(Source("plugin", package.folder / "mcp.json", package))
    return [source for source in found if os.path.lexists(source.path)]
