"""Stops a campaign on a full disk, before an attempt is paid for in vain or blamed for it."""

import os
import tempfile
from pathlib import Path

import trio

from clio_coder.builtin_plugins.research.site import Site
from clio_coder.schemas.errors import UserError

PROBE_BYTES = 4 << 20
REMEDY = "Free some space, then resume."


async def require_room(site: Site) -> None:
    directories = site.settings.directories
    for folder in (site.store.folder, directories.state, directories.cache):
        await trio.to_thread.run_sync(_try_writing, folder)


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
