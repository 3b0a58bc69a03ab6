"""Stops a campaign on a full disk, before an attempt is paid for in vain or blamed for it."""

import os
import shutil
import tempfile
from pathlib import Path

import trio

from clio_coder.builtin_plugins.research.site import Site
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.rewind import SnapshotLimits, SnapshotSettings, custom_snapshot_root

PROBE_BYTES = 4 << 20
REMEDY = "Free some space, then resume."


async def require_room(site: Site) -> None:
    directories = site.settings.directories
    for folder in (site.store.folder, directories.state, directories.cache):
        await trio.to_thread.run_sync(_try_writing, folder)


def require_snapshot_reserve(site: Site) -> None:
    """Below the reserve no snapshot is taken, so an attempt's edits would be blocked."""
    settings = site.settings
    snapshots = settings.sections.get(SnapshotSettings)
    if not isinstance(snapshots, SnapshotSettings) or snapshots.snapshots == "off":
        return
    root = custom_snapshot_root(settings) or settings.directories.state
    nearest = next(folder for folder in (root, *root.parents) if folder.exists())
    reserve_mb = settings.of(SnapshotLimits).reserve_mb
    if shutil.disk_usage(nearest).free < reserve_mb << 20:
        raise UserError(
            f"The disk of {nearest} has less free than safety.snapshotLimits.reserveMb "
            f"({reserve_mb:,}), so attempts could not edit files. {REMEDY}"
        )


def _try_writing(folder: Path) -> None:
    """Only a real write meets a quota, and only random bytes get past compression."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(os.urandom(PROBE_BYTES))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise UserError(f"{error.strerror}: {folder}. {REMEDY}") from None
