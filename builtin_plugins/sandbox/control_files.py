"""Undoes what a contained program did to the files that make git, or us, run something later.

Mounts can't cover a file that doesn't exist yet, and Landlock covers none. Nothing is deleted:
what the program wrote is renamed, since it may have been the user who wrote it just then.
"""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from clio_coder.builtin_plugins.common.atomic import write_atomically
from clio_coder.builtin_plugins.common.paths import PROJECT_FOLDER, is_under, resolved
from clio_coder.builtin_plugins.sandbox.git_config import guarded_changes
from clio_coder.builtin_plugins.sandbox.repository import (
    Git,
    first_line,
    open_repository,
    read_start,
)

SET_ASIDE = ".set-aside"
MOST_BYTES = 1 << 20
OUR_RECORDS = ("worktrees", "research", "arena", ".gitignore")


class Saved(NamedTuple):
    inode: int
    mode: int
    content: bytes


Picture = dict[str, Saved | None]


def places_in(top: Path) -> list[str]:
    """Return the control files and hook folders of a repository, whether or not they exist."""
    places = [top / ".git"] if os.path.islink(top / ".git") or os.path.isfile(top / ".git") else []
    if repository := open_repository(top):
        own, common = repository.own, repository.common
        places += [common / "config", common / "hooks", common / "commondir"]
        places += [own / "config.worktree", own / "commondir", common / "worktrees"]
    return list(map(str, places))


def take_picture(places: Iterable[str]) -> Picture:
    picture: Picture = {}
    for place in places:
        picture[place] = saved = _save(place)
        if saved and not stat.S_ISREG(saved.mode):
            picture.update((path, _save(path)) for path in _inside(place))
    return picture


def _inside(folder: str) -> Iterator[str]:
    kind = os.path.basename(folder)
    try:
        names = [] if kind == ".git" else os.listdir(folder)
    except OSError:
        return
    for name in names:
        if kind == "worktrees":
            yield from (f"{folder}/{name}/commondir", f"{folder}/{name}/config.worktree")
        elif not name.endswith((".sample", SET_ASIDE)) and name not in OUR_RECORDS:
            yield f"{folder}/{name}"


def _save(path: str) -> Saved | None:
    if not os.access(path, os.F_OK, follow_symlinks=False):
        return None
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return Saved(status.st_ino, status.st_mode, os.fsencode(os.readlink(path)))
    except OSError:
        return None
    content = read_start(path, MOST_BYTES + 1) if stat.S_ISREG(status.st_mode) else b""
    return Saved(status.st_ino, status.st_mode, content)


def undo_changes(
    before: Picture, after: Picture, can_write: Callable[[Path], bool], workspace: Path, git: Git
) -> list[Path]:
    """Put back what differs, and return the paths that this took."""
    moved = set(before.values())
    undone = []
    for name in sorted(before.keys() | after.keys()):
        old, path = before.get(name), Path(name)
        # Look again, because putting back a link changes what lies below it.
        if old == after.get(name) or old == (new := _save(name)):
            continue
        if old is None and new in moved:
            continue
        if not can_write(resolved(path.parent) / path.name) or not os.path.isdir(path.parent):
            continue
        if not _is_harmless(path, old, new, workspace, git):
            _undo(path, old, new, git)
            undone.append(path)
    return undone


def _is_harmless(
    path: Path, old: Saved | None, new: Saved | None, workspace: Path, git: Git
) -> bool:
    if new is None:
        return old is None or stat.S_ISDIR(old.mode) or path.parent.parent.name == "worktrees"
    if old and (old.mode, old.content) == (new.mode, new.content):
        return True
    if stat.S_ISDIR(new.mode):
        return old is None and path.parent.name != PROJECT_FOLDER
    if path.name == ".git":
        # That of the workspace decides which folders are writable.
        return path.parent != workspace
    if path.name == "commondir":
        target = resolved(path.parent / first_line(path))
        return stat.S_ISREG(new.mode) and target / "worktrees" == resolved(path.parent).parent
    if path.name in ("config", "config.worktree") and stat.S_ISREG(new.mode):
        is_free = partial(_is_free_in_a_nested_repository, path.parent, workspace)
        return guarded_changes(old.content if old else None, new.content, git, is_free) == set()
    return False


def _is_free_in_a_nested_repository(folder: Path, workspace: Path, key: str, value: str) -> bool:
    """Git sets these as it moves a submodule or gives it another address."""
    if not is_under(folder, [workspace]) or folder == workspace / ".git":
        return False
    if key == "core.worktree":
        tree = resolved(folder / value)
        return is_under(tree.parent, [workspace]) and not {".git", PROJECT_FOLDER} & set(
            tree.relative_to(workspace).parts
        )
    is_address = key.startswith("remote.") and key.endswith(".url")
    return is_address and "::" not in value and not value.startswith("-")


def _undo(path: Path, old: Saved | None, new: Saved | None, git: Git) -> None:
    if not os.access(path.parent, os.W_OK):
        path.parent.chmod(path.parent.stat().st_mode | stat.S_IRWXU)
    if new:
        aside = path.with_name(path.name + SET_ASIDE)
        if os.path.lexists(aside):
            aside = path.with_name(f"{path.name}.{os.urandom(4).hex()}{SET_ASIDE}")
        path.rename(aside)
    if old is None:
        if new and path.name == "config" and stat.S_ISREG(new.mode):
            _keep_harmless_keys(path, new, git)
    elif stat.S_ISLNK(old.mode):
        path.symlink_to(os.fsdecode(old.content))
    elif stat.S_ISDIR(old.mode):
        path.mkdir()
    elif len(old.content) <= MOST_BYTES:
        write_atomically(path, old.content, stat.S_IMODE(old.mode))


def _keep_harmless_keys(path: Path, new: Saved, git: Git) -> None:
    """A new repository needs its config, so only what could run a program is left out."""
    if keys := guarded_changes(None, new.content, git):
        write_atomically(path, new.content)
        for key in keys:
            if git(Path("/"), "config", "--file", str(path), "--unset-all", key) is None:
                path.unlink(missing_ok=True)
