"""Paths, path patterns, a project's own folders, and atomic writes."""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from clio_coder.schemas.errors import UserError
from clio_coder.schemas.policy import PathList
from clio_coder.schemas.rewind import SnapshotLimits, SnapshotSettings, custom_snapshot_root
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.settings import Settings

PROJECT_FOLDER = ".clio-coder"
SHARED_FOLDERS = (".agents", ".claude")
"""Where other agents keep skills, commands and agents, in a project or a home."""
if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


def spelled(base: Path, name: str) -> Path:
    """Return the absolute path that a name stands for in `base`, with its links unresolved."""
    return base / os.path.expanduser(name)


def resolved(path: Path) -> Path:
    """Follow every link, even a dangling one."""
    return Path(os.path.realpath(path))


def is_under(path: Path, roots: Iterable[Path]) -> bool:
    text = f"{path}/"
    return any(text.startswith(f"{root}".rstrip("/") + "/") for root in roots)


def shown(path: Path, base: Path) -> str:
    """Return the path as a person in `base` would write it."""
    return str(path.relative_to(base) if is_under(path, [base]) else path)


def git_root(folder: Path) -> Path | None:
    return next((top for top in (folder, *folder.parents) if os.path.lexists(top / ".git")), None)


def open_to_read(path: Path | str | bytes, flags: int) -> BinaryIO:
    """Unlike `open(os.open(...))`, this leaves no descriptor behind when the path is a folder."""
    return open(path, "rb", opener=lambda name, usual: os.open(name, usual | flags))


def with_all_below(path: str) -> Iterator[str]:
    """Yield a path and everything in it, following no link."""
    yield path
    if not os.path.islink(path):
        for folder, folders, files in os.walk(path):
            yield from (os.path.join(folder, name) for name in folders + files)


def name_for(path: Path) -> str:
    """Return a file name that stands for this path."""
    from hashlib import sha256

    return sha256(bytes(resolved(path))).hexdigest()[:32]


def portable(source: Path, project: Path) -> str | None:
    """Return what a project's files may say of a package's source: no path of the author's."""
    return (
        shown(resolved(source), resolved(project))
        if is_under(resolved(source), [resolved(project)])
        else None
    )


def is_environment(folder: Path) -> bool:
    is_marked = any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return is_marked or folder.name == "node_modules"


def write_atomically(path: Path, data: bytes, mode: int | None = None) -> None:
    """Replace the file that `path` leads to. It keeps its mode unless one is given."""
    if path.exists() and not path.is_file():
        # A device or pipe, such as /dev/null, is written to and must never be replaced.
        path.write_bytes(data)
        return
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    if mode is None:
        with contextlib.suppress(FileNotFoundError):
            mode = path.stat().st_mode & 0o7777
    draft = path.with_name(f".clio-{os.urandom(6).hex()}.tmp")
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(draft, flags, 0o666 if mode is None else 0o600), "wb") as file:
            file.write(data)
            file.flush()
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
        draft.replace(path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError):
            error.filename = str(path)
        raise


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


def is_in_scope(relative: str, scope: Sequence[Sequence[str]]) -> bool:
    """Whether a path below the workspace matches in each list of `Authority.scope`.

    These globs start at the workspace: `*.py` is not `src/a.py`, but `**/*.py` and `src` are.
    """
    anchored = (tuple(f"/{_tidy(glob).lstrip('/')}" for glob in globs) for globs in scope)
    return all(_spec(globs).match_file(relative) for globs in anchored)


def is_on_list(path: str, listed: PathList, *, is_folder: bool) -> bool:
    """Whether an absolute path matches, counted from the nearest top above it."""
    above = [top for top in listed.tops if path.startswith(f"{top}/")]
    if not (above and listed.globs):
        return False
    relative = path.removeprefix(f"{max(above, key=len)}/")
    return _spec(listed.globs).match_file(f"{relative}/" if is_folder else relative)


def is_well_formed(pattern: str) -> bool:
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


def literal_pattern(relative: str) -> str:
    """Return the line of a `.gitignore` that matches this one path."""
    return "/" + re.sub(r"([\\*?\[ ])", r"\\\1", relative)
