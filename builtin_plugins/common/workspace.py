"""What bears on a session's workspace: its own folders, path patterns, and room for snapshots."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from clio_coder.builtin_plugins.common.fs import (
    display_path,
    git_root,
    is_under,
    resolved,
    write_atomically,
)
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.policy import PathList
from clio_coder.schemas.rewind import SnapshotLimits, SnapshotSettings
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.settings import Settings

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

PROJECT_FOLDER = ".clio-coder"
SHARED_FOLDERS = (".agents", ".claude")
"""Where other agents keep skills, commands and agents, in a project or a home."""


def project_relative(source: Path, project: Path) -> str | None:
    """Return what a project's files may say of a package's source: no path of the author's."""
    source, project = resolved(source), resolved(project)
    return display_path(source, project) if is_under(source, [project]) else None


def is_environment(folder: Path) -> bool:
    is_marked = any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return is_marked or folder.name == "node_modules"


def require_snapshot_reserve(settings: Settings, remedy: str) -> None:
    """Below the reserve no snapshot is taken, so the model's edits would be blocked."""
    snapshots = settings.sections.get(SnapshotSettings)
    if not isinstance(snapshots, SnapshotSettings) or snapshots.snapshots == "off":
        return
    root = custom_snapshot_root(settings) or settings.directories.state
    existing = next(folder for folder in (root, *root.parents) if folder.exists())
    reserve_mb = settings.of(SnapshotLimits).reserve_mb
    if shutil.disk_usage(existing).free < reserve_mb << 20:
        raise UserError(
            f"The disk of {existing} has less free than safety.snapshotLimits.reserveMb "
            f"({reserve_mb:,}), so the model could not edit files. {remedy}"
        )


def is_in_scope(relative: str, scope: Sequence[Sequence[str]]) -> bool:
    """Whether a path below the workspace matches in each list of `Authority.scope`.

    These globs start at the workspace: `*.py` is not `src/a.py`, but `**/*.py` and `src` are.
    """
    anchored = (tuple(f"/{_tidy(glob).lstrip('/')}" for glob in globs) for globs in scope)
    return all(_spec(globs).match_file(relative) for globs in anchored)


def matches_path_list(path: str, listed: PathList, *, is_folder: bool) -> bool:
    """Whether an absolute path matches, counted from the nearest top above it."""
    above = [top for top in listed.tops if path.startswith(f"{top}/")]
    if not (above and listed.globs):
        return False
    relative = path.removeprefix(f"{max(above, key=len)}/")
    return _spec(listed.globs).match_file(f"{relative}/" if is_folder else relative)


def is_valid_pattern(pattern: str) -> bool:
    """Git takes a pattern such as `a[` to match nothing, which would protect nothing either."""
    try:
        return any(parsed.include for parsed in _spec((pattern,)).patterns)
    except (ValueError, re.error):
        return False


@lru_cache(maxsize=64)
def _spec(patterns: tuple[str, ...]) -> "GitIgnoreSpec":
    """Return a test for relative paths. The path of a folder ends with a slash."""
    from pathspec import GitIgnoreSpec

    # Unescaped, a leading # would make a comment of a name.
    lines = [_tidy(pattern).replace("#", r"\#") for pattern in patterns]
    return GitIgnoreSpec.from_lines(lines)


def _tidy(pattern: str) -> str:
    if pattern in (".", "./"):
        return "**"
    return pattern[1:] if pattern.startswith("./") else pattern


def find_upwards(name: str, root: Path, workspace: Path) -> Path | None:
    """Return `name` from the nearest folder that has it, from the workspace up to the root."""
    found = (folder / name for folder in _upwards(workspace, root))
    return next(filter(os.path.lexists, found), None)


def has_any_folder(session: Session, *names: str) -> bool:
    """Whether the user or the project keeps one of these, for us or for other agents."""
    own = (session.settings.directories.config, *(Path.home() / top for top in SHARED_FOLDERS))
    return any(os.path.lexists(top / name) for top in own for name in names) or any(
        find_upwards(f"{top}/{name}", session.project_root, session.workspace)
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


def ignored_folder(project_root: Path, name: str) -> Path:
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


def literal_pattern(relative: str) -> str:
    """Return the line of a `.gitignore` that matches this one path."""
    return "/" + re.sub(r"([\\*?\[ ])", r"\\\1", relative)


def custom_snapshot_root(settings: Settings) -> Path | None:
    """Return the folder below `safety.snapshotDir` that no tool may read or write, if it is set."""
    section = settings.sections.get(SnapshotSettings)
    if isinstance(section, SnapshotSettings) and section.snapshot_dir:
        return Path(os.path.realpath(os.path.expanduser(section.snapshot_dir)), "clio-snapshots")
    return None


def overlaps(path: str, others: Iterable[str]) -> bool:
    """Whether a relative path is one of the others, or lies in or above one."""
    return any(f"{path}/".startswith(f"{one}/") or one.startswith(f"{path}/") for one in others)
