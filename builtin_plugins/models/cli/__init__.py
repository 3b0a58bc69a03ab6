"""The commands `configure`, `targets`, `models` and `auth`, and what they share."""

from pathlib import Path

from clio_coder.kernel.bus import Bus
from clio_coder.schemas.settings import FindDirectories, LoadSettings, Settings


async def settings_here(bus: Bus) -> Settings:
    return await bus.request(LoadSettings(Path.cwd()))


async def own_settings(bus: Bus) -> Settings:
    """Return the user's settings without any project's, since those are what commands change."""
    config = (await bus.request(FindDirectories())).config
    return await bus.request(LoadSettings(config, project_root=config))
