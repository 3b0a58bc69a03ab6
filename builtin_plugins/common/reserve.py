"""The free space that snapshots need, which unattended work asks about before it is paid for."""

import shutil

from clio_coder.schemas.errors import UserError
from clio_coder.schemas.rewind import SnapshotLimits, SnapshotSettings, custom_snapshot_root
from clio_coder.schemas.settings import Settings


def require_snapshot_reserve(settings: Settings, remedy: str) -> None:
    """Below the reserve no snapshot is taken, so the model's edits would be blocked."""
    snapshots = settings.sections.get(SnapshotSettings)
    if not isinstance(snapshots, SnapshotSettings) or snapshots.snapshots == "off":
        return
    root = custom_snapshot_root(settings) or settings.directories.state
    nearest = next(folder for folder in (root, *root.parents) if folder.exists())
    reserve_mb = settings.of(SnapshotLimits).reserve_mb
    if shutil.disk_usage(nearest).free < reserve_mb << 20:
        raise UserError(
            f"The disk of {nearest} has less free than safety.snapshotLimits.reserveMb "
            f"({reserve_mb:,}), so the model could not edit files. {remedy}"
        )
