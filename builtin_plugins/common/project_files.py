"""Finds a project's own files."""

import os
from pathlib import Path

from clio_coder.builtin_plugins.common.paths import (
    PROJECT_FOLDER,
    SHARED_FOLDERS,
    git_root,
    resolved,
)
from clio_coder.schemas.sessions import Session


def nearest(name: str, root: Path, workspace: Path) -> Path | None:
    """Return `name` from the nearest folder that has it, from the workspace up to the root."""
    found = (folder / name for folder in _upwards(workspace, root))
    return next(filter(os.path.lexists, found), None)


def has_any_folder(session: Session, *names: str) -> bool:
    """Whether the user or the project keeps one of these, for us or for other agents."""
    own = (session.settings.directories.config, *(Path.home() / top for top in SHARED_FOLDERS))
    return any(os.path.lexists(top / name) for top in own for name in names) or any(
        nearest(f"{top}/{name}", session.project_root, session.workspace)
        for top in (PROJECT_FOLDER, *SHARED_FOLDERS)
        for name in names
    )


def _upwards(start: Path, root: Path) -> list[Path]:
    if start == root:
        return [root]
    start, top = resolved(start), resolved(root)
    # A worktree may lie inside its project, and its copies of the files don't count.
    if not start.is_relative_to(top) or git_root(start) != git_root(top):
        return [root]
    below = start.relative_to(top)
    return [root / folder for folder in (below, *below.parents)]
