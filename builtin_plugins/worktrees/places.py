"""Where worktrees go."""

import os
import shutil
from pathlib import Path

from clio_coder.builtin_plugins.common.atomic import write_atomically
from clio_coder.builtin_plugins.common.paths import PROJECT_FOLDER, is_under, resolved, spelled
from clio_coder.builtin_plugins.common.records import unseen_folder
from clio_coder.builtin_plugins.worktrees.records import project_key
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.settings import Settings
from clio_coder.schemas.worktrees import WorktreeSettings

MEMORY = Path("/dev/shm")
ROOM_FOR_AUTO = 2 << 30


def find_root(settings: Settings) -> Path:
    chosen, project = settings.of(WorktreeSettings).root, resolved(settings.project_root)
    has_memory = os.access(MEMORY, os.W_OK)
    if chosen == "tmpfs" and not has_memory:
        raise UserError(f"fleet.worktrees.root is tmpfs, but there is no {MEMORY}. Set it to disk.")
    if chosen == "auto":
        is_roomy = has_memory and shutil.disk_usage(MEMORY).free >= ROOM_FOR_AUTO
        chosen = "tmpfs" if is_roomy else "disk"
    if chosen == "disk":
        return resolved(project / PROJECT_FOLDER) / "worktrees"
    parent = MEMORY if chosen == "tmpfs" else spelled(project, chosen)
    return resolved(parent) / f"clio-coder-{os.getuid()}-{project_key(settings)}"


def make_root(settings: Settings) -> Path:
    root = find_root(settings)
    if root.name == "worktrees":
        return resolved(unseen_folder(settings.project_root, root.name))
    root.mkdir(0o700, parents=True, exist_ok=True)
    if root.is_symlink() or root.stat().st_uid != os.getuid():
        raise UserError(f"{root} is not your own folder. Set fleet.worktrees.root to another.")
    if is_under(root, [resolved(settings.project_root)]):
        write_atomically(root / ".gitignore", b"*\n")
    return root
