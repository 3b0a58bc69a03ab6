"""Where things are kept, and the units of their limits."""

from pathlib import Path

from clio_coder.builtin_plugins.common.secrets import PRIVATE_FOLDER
from clio_coder.schemas.rewind import custom_snapshot_root
from clio_coder.schemas.settings import Settings

MB = 1 << 20
DAY_SECONDS = 86_400
DEEPEST = 200
"""How many folders deep a snapshot goes. Comparing and removing trees take a frame for each."""
UNTOLD = "untold"


def snapshot_root(settings: Settings) -> Path:
    default = settings.directories.state / PRIVATE_FOLDER / "snapshots"
    return custom_snapshot_root(settings) or default
