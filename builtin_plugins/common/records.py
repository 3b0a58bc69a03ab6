"""Making our own folders inside a user's project, and removing whatever was left in one."""

import contextlib
import os
import shutil
import stat
from pathlib import Path

from clio_coder.builtin_plugins.common.atomic import write_atomically
from clio_coder.builtin_plugins.common.paths import PROJECT_FOLDER
from clio_coder.schemas.errors import UserError


def unseen_folder(project_root: Path, name: str) -> Path:
    """Make `.clio-coder/NAME`, such that `git status` and `git add -A` pass it by."""
    folder = project_root / PROJECT_FOLDER / name
    ignore = folder / ".gitignore"
    # A cloned project could have brought a link that leads our writes elsewhere.
    for path in (folder, ignore):
        if path.is_symlink():
            raise UserError(f"{path} is a link, so nothing was written there. Remove the link.")
    if not ignore.exists():
        write_atomically(ignore, b"*\n")
    return folder


def remove_tree(path: Path) -> None:
    """Remove whatever is at the path, read-only folders too, following no link."""
    if not os.path.lexists(path):
        return
    if path.is_symlink() or not path.is_dir():
        path.unlink()
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        open_up(path)
        shutil.rmtree(path)


def open_up(folder: Path) -> None:
    """Let the owner list and change a folder and all the folders below it."""
    with contextlib.suppress(OSError):
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                open_up(Path(entry.path))
