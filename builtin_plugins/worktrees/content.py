"""What a worktree holds beside its commit: submodules, ignored data, and what was made in it."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from clio_coder.builtin_plugins.common.paths import (
    PROJECT_FOLDER,
    is_environment,
    is_under,
    resolved,
)
from clio_coder.builtin_plugins.common.scope import is_on_list
from clio_coder.builtin_plugins.common.secrets import FOLDER_NAMES, is_secret_file
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.builtin_plugins.worktrees import staging
from clio_coder.builtin_plugins.worktrees.git import Git, users_checkout
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.policy import PathList
from clio_coder.schemas.reader.tree import BY_PRODUCTS

Stamps = dict[str, tuple[int, int]]
"""The size and time of files, by their paths from the top of the worktree."""

LARGEST_COPY, MOST_COPIED, MOST_ENTRIES = 8 << 20, 64 << 20, 2000
CACHES = BY_PRODUCTS | {".coverage", ".hypothesis", ".cache", ".tox", ".nox"}
BUILD_FOLDERS = {"build", "_build", "dist", "target", "CMakeFiles"}
COMPILED = (".pyc", ".o", ".a", ".so", ".dylib", ".mod", ".class")
PROGRAM_MARKS = (b"\x7fELF", b"\xcf\xfa\xed\xfe")


class Filler:
    """Fills one worktree from the user's checkout."""

    def __init__(self, top: Path, withheld: list[PathList] | None, is_current: bool) -> None:
        """With no `withheld`, nothing ignored is added. `is_current` takes uncommitted work."""
        self._top, self._withheld, self._is_current = top, withheld, is_current
        self._bytes_left = MOST_COPIED
        self.added: Stamps = {}

    def fill(self, origin: Git, tree: Git) -> None:
        for name, commit in staging.submodules(tree):
            if os.path.lexists(origin.top / name / ".git"):
                self._check_out(origin.top / name, tree.top / name, commit)
        if self._withheld is not None:
            for name in staging.ignored(origin):
                if not any(map(_is_never_shared, Path(name).parts[:-1])):
                    self._share(origin.top / name, tree.top / name)

    def _check_out(self, source: Path, target: Path, commit: str) -> None:
        origin = users_checkout(source, source)
        if not (origin and origin.commit_at(commit)):
            raise UserError(f"{source} lacks the commit {commit[:12]}. Run git submodule update.")
        if self._is_current:
            commit, _ = staging.commit_as_it_is(origin, commit)
        with tempfile.TemporaryDirectory() as scratch:
            tree = replace(origin, top=target, index=Path(scratch, "index"))
            tree("read-tree", "--reset", "-u", commit)
            for name in tree.paths("ls-files"):
                self._note(target / name)
            self.fill(origin, tree)

    def _share(self, source: Path, target: Path, *, is_installed: bool = False) -> None:
        """Copy what is small, so that a program can write its output again. Link the rest."""
        if resolved(target.parent) != target.parent or self._is_withheld(source, is_installed):
            return
        is_folder = source.is_dir() and not source.is_symlink()
        if os.path.lexists(target) and not (is_folder and target.is_dir()):
            return
        if any(parent.is_file() for parent in target.parents):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        if is_folder and not target.exists() and len(os.listdir(source)) > MOST_ENTRIES:
            self._link(target, source)
        elif is_folder:
            self._share_folder(source, target, is_installed or is_environment(source))
        elif source.is_symlink():
            text = os.readlink(source)
            stays_inside = is_under(Path(os.path.normpath(target.parent / text)), [self._top])
            self._link(target, Path(text) if stays_inside else source)
        elif (size := source.stat().st_size) <= min(LARGEST_COPY, self._bytes_left):
            self._bytes_left -= size
            shutil.copy2(source, target)
            self._note(target)
        else:
            self._link(target, source)

    def _share_folder(self, source: Path, target: Path, is_installed: bool) -> None:
        target.mkdir(exist_ok=True)
        for child in sorted(source.iterdir()):
            is_folder = child.is_dir() and not child.is_symlink()
            # npm's scopes hold links to the project's own packages.
            is_whole = is_folder and (child.name[0] != "@" if is_installed else _is_crowded(child))
            if not is_whole:
                self._share(child, target / child.name, is_installed=is_installed)
            elif not (os.path.lexists(target / child.name) or self._is_withheld(child, True)):
                self._link(target / child.name, child)

    def _is_withheld(self, path: Path, is_installed: bool) -> bool:
        is_folder = path.is_dir()
        if any(is_on_list(str(path), one, is_folder=is_folder) for one in self._withheld or ()):
            return True
        if not os.access(path, os.R_OK) or is_under(self._top, [path]) or is_secret_file(path):
            return True
        if is_folder and is_environment(path):
            return False
        if is_folder:
            is_build = path.name in BUILD_FOLDERS
            is_cache = (path / "CACHEDIR.TAG").exists()
            return is_cache or (_is_never_shared(path.name) and not (is_installed and is_build))
        # The user's own build would be measured and tested in place of the worktree's code.
        return not path.is_file() or path.name in CACHES or (not is_installed and _is_built(path))

    def _link(self, link: Path, target: Path) -> None:
        link.symlink_to(target)
        self._note(link)

    def _note(self, path: Path) -> None:
        self.added[encodable(str(path.relative_to(self._top)))] = stamp(path)


def _is_never_shared(folder: str) -> bool:
    return folder in (CACHES | BUILD_FOLDERS | FOLDER_NAMES | {PROJECT_FOLDER}) - {".venv"}


def _is_built(path: Path) -> bool:
    with path.open("rb") as file:
        return path.name.endswith(COMPILED) or file.read(4) in PROGRAM_MARKS


def _is_crowded(folder: Path) -> bool:
    return any(islice(folder.rglob("*"), MOST_ENTRIES, None))


def stamp(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_size, status.st_mtime_ns


def is_as_added(top: Path, name: str, added: Stamps) -> bool:
    known = added.get(encodable(name))
    return bool(known and os.path.lexists(top / name) and stamp(top / name) == known)


def outputs(git: Git, added: Stamps, repositories: list[str]) -> Iterator[str]:
    """Yield the files that were made or changed in a worktree, and that its index lacks."""
    tracked = set(git.paths("ls-files"))
    for name in _files(git.top):
        is_known = name in tracked or is_as_added(git.top, name, added)
        if not (is_known or name.startswith(tuple(repositories))):
            yield name


def _files(top: Path) -> Iterator[str]:
    """List all but caches. Git can't be asked, for it doesn't look into submodules."""
    errors: list[OSError] = []
    for folder, folders, files in os.walk(top, onerror=errors.append):
        if folder != str(top) and ("CACHEDIR.TAG" in files or is_environment(Path(folder))):
            folders.clear()
            continue
        folders[:] = filter(_is_work, folders)
        yield from (os.path.relpath(Path(folder, name), top) for name in filter(_is_work, files))
    # A folder that can't be read may hold anything, so it counts as a file.
    yield from (os.path.relpath(error.filename, top) for error in errors)


def _is_work(name: str) -> bool:
    return name not in CACHES and not name.endswith((".pyc", ".o", ".egg-info"))
