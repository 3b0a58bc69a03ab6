"""What a worktree holds beside its commit: submodules, ignored data, and what was made in it."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from clio_coder.builtin_plugins.common.fs import is_under, resolved
from clio_coder.builtin_plugins.common.secrets import FOLDER_NAMES, is_secret_file
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.builtin_plugins.common.workspace import (
    PROJECT_FOLDER,
    is_environment,
    matches_path_list,
)
from clio_coder.builtin_plugins.worktrees.git import (
    Git,
    commit_workspace,
    ignored,
    submodules,
    users_checkout,
)
from clio_coder.builtin_plugins.worktrees.records import WorktreeRecord
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.policy import PathList
from clio_coder.schemas.reader.tree import BY_PRODUCTS

Stamps = dict[str, tuple[int, int]]
"""The size and time of change of files, by their paths from the top of the worktree."""

SMALL_FILE, LARGEST_COPY, MAX_COPIED, MAX_ENTRIES = 1 << 20, 64 << 20, 256 << 20, 10_000
MAX_INTACT = 200
CACHES = BY_PRODUCTS | {".coverage", ".hypothesis", ".cache", ".tox", ".nox"}
NEVER_SHARED = (CACHES | FOLDER_NAMES | {PROJECT_FOLDER, "CMakeFiles"}) - {".venv"}
BUILD_FOLDERS = {"build", "_build", "dist"}
COMPILED = (".pyc", ".o", ".a", ".so", ".dylib", ".mod", ".class")
EXECUTABLE_MAGIC = (b"\x7fELF", b"\xcf\xfa\xed\xfe")


class SharingRules(NamedTuple):
    """Which of the user's ignored files a worktree may have."""

    withheld: list[PathList]
    can_link: bool
    """Only a sandbox keeps a program from writing through a link."""


class ContentCopier:
    """Fills one worktree from the user's checkout."""

    def __init__(
        self, record: WorktreeRecord, sharing: SharingRules, intact: Sequence[str]
    ) -> None:
        """`intact` names the ignored paths that are still there from the last time."""
        self._record, self._top, self._sharing = record, Path(record.path), sharing
        self._bytes_left = MAX_COPIED
        self.shared = list(intact)
        self.added = {n: at for n, at in record.added.items() if _is_under_any(n, self.shared)}
        self.linked = [name for name in record.linked if _is_under_any(name, self.shared)]
        self.too_large = [name for name in record.too_large if _is_under_any(name, self.shared)]

    def fill(self, origin: Git, tree: Git, more: Sequence[str] = ()) -> None:
        for name, commit in submodules(tree):
            if os.path.lexists(origin.top / name / ".git"):
                self._check_out(origin.top / name, tree.top / name, commit)
        tops = (str(origin.top),)
        lists = [*self._sharing.withheld, PathList(tops, self._record.without)]
        for name in (*ignored(origin), *more) if self._record.with_ignored else ():
            source, target = origin.top / name, tree.top / name
            is_wanted = NEVER_SHARED.isdisjoint(Path(name).parts) and not _is_build_output(source)
            if is_wanted and self._name(target) not in self.shared and self._make_parents(target):
                before = len(self.added)
                is_installed = is_environment(source)
                self._share(source, target, lists[:-1] if is_installed else lists, is_installed)
                if len(self.added) > before:
                    self.shared.append(self._name(target))

    def _check_out(self, source: Path, target: Path, commit: str) -> None:
        origin = users_checkout(source, source)
        if not (origin and origin.commit_at(commit)):
            raise UserError(f"{source} lacks the commit {commit[:12]}. Run git submodule update.")
        if self._record.with_uncommitted:
            commit, _ = commit_workspace(origin, commit)
        with tempfile.TemporaryDirectory() as scratch:
            tree = replace(origin, top=target, index=Path(scratch, "index"))
            tree("read-tree", "--reset", "-u", commit)
            for name in tree.paths("ls-files"):
                if not (target / name).is_dir():
                    self._record_added(target / name)
            self.fill(origin, tree)

    def _make_parents(self, target: Path) -> bool:
        if resolved(target.parent) != target.parent or any(map(Path.is_file, target.parents)):
            return False
        target.parent.mkdir(parents=True, exist_ok=True)
        return True

    def _share(self, source: Path, target: Path, lists: list[PathList], is_installed: bool) -> None:
        """Copy what we can, for `find` and `grep -r` pass links by. Link the rest."""
        is_folder = source.is_dir() and not source.is_symlink()
        if os.path.lexists(target) and not (is_folder and target.is_dir()):
            return
        if target.is_symlink() or self._is_withheld(source, lists, is_installed):
            return
        if source.is_symlink():
            text = os.readlink(source)
            if is_under(Path(os.path.normpath(target.parent / text)), [self._top]):
                target.symlink_to(text)
                self._record_added(target)
            else:
                self._link(target, source, is_installed)
        elif not is_folder:
            self._share_file(source, target, is_installed)
        elif is_installed or is_environment(source):
            self._share_folder(source, target, lists, is_installed=True)
        elif target.exists() or not _has_too_many_entries(source):
            self._share_folder(source, target, lists, is_installed=False)
        else:
            self._link(target, source, is_installed=False)

    def _share_file(self, source: Path, target: Path, is_installed: bool) -> None:
        size = source.stat().st_size
        if size > max(SMALL_FILE, min(LARGEST_COPY, self._bytes_left)):
            self._link(target, source, is_installed)
            return
        self._bytes_left -= size
        shutil.copy2(source, target)
        self._record_added(target)

    def _share_folder(
        self, source: Path, target: Path, lists: list[PathList], is_installed: bool
    ) -> None:
        target.mkdir(exist_ok=True)
        for child in sorted(source.iterdir()):
            # npm's scopes hold links to the project's own packages.
            is_library = child.is_dir() and not child.is_symlink() and child.name[0] != "@"
            if not (is_installed and is_library):
                self._share(child, target / child.name, lists, is_installed)
            elif not (os.path.lexists(target / child.name) or child.name in NEVER_SHARED):
                self._link(target / child.name, child, is_installed)

    def _is_withheld(self, path: Path, lists: list[PathList], is_installed: bool) -> bool:
        is_folder = path.is_dir()
        if any(matches_path_list(str(path), one, is_folder=is_folder) for one in lists):
            return True
        if not os.access(path, os.R_OK) or path.name in NEVER_SHARED or is_secret_file(path):
            return True
        if is_folder:
            is_cache = (path / "CACHEDIR.TAG").exists() and not is_environment(path)
            return is_cache or is_under(self._top, [path])
        return not path.is_file() or (not is_installed and _is_program(path))

    def _link(self, link: Path, target: Path, is_installed: bool) -> None:
        if not (is_installed or self._sharing.can_link):
            self.too_large.append(self._name(link))
            return
        link.symlink_to(target)
        if not is_installed:
            self.linked.append(self._name(link))
        self._record_added(link)

    def _name(self, path: Path) -> str:
        return encodable(str(path).removeprefix(f"{self._top}/"))

    def _record_added(self, path: Path) -> None:
        self.added[self._name(path)] = _stamp(path)


def _is_build_output(path: Path) -> bool:
    """The user's own build would be measured and tested in place of the worktree's code."""
    if not path.is_dir():
        return path.name.endswith(COMPILED)
    return path.name in BUILD_FOLDERS or (path.name == "target" and (path / "classes").exists())


def _is_program(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in EXECUTABLE_MAGIC


def _has_too_many_entries(folder: Path) -> bool:
    return any(islice(folder.rglob("*"), MAX_ENTRIES, None))


def _is_under_any(name: str, roots: Sequence[str]) -> bool:
    return any(name == root or name.startswith(f"{root}/") for root in roots)


def _stamp(path: Path) -> tuple[int, int]:
    """No program can set the time of change back."""
    status = path.lstat()
    return status.st_size, status.st_ctime_ns


def is_unchanged(top: Path, name: str, added: Stamps) -> bool:
    known = added.get(encodable(name))
    return bool(known and os.path.lexists(top / name) and _stamp(top / name) == known)


def intact_shares(record: WorktreeRecord) -> list[str]:
    """Return the ignored paths that hold just what we put there, which a cleaning can spare."""
    top, found = Path(record.path), []
    for root in record.shared[:MAX_INTACT]:
        now = {root} if root in record.added else _all_below(top, root)
        expected = {name for name in record.added if _is_under_any(name, [root])}
        if now == expected and all(is_unchanged(top, name, record.added) for name in now):
            found.append(root)
    return found


def _all_below(top: Path, root: str) -> set[str]:
    found: set[str] = set()
    for folder, folders, files in os.walk(top / root):
        links = [name for name in folders if os.path.islink(f"{folder}/{name}")]
        found.update(f"{folder}/{name}".removeprefix(f"{top}/") for name in files + links)
    return found


def changed_in_submodules(record: WorktreeRecord) -> tuple[str, ...]:
    top, shared = Path(record.path), set(record.shared)
    own = (n for n in record.added if shared.isdisjoint([n, *map(str, Path(n).parents)]))
    return tuple(name for name in own if not is_unchanged(top, name, record.added))


def outputs(git: Git, added: Stamps, repositories: list[str]) -> Iterator[str]:
    """Yield the files that were made or changed in a worktree, and that its index lacks."""
    tracked = set(git.paths("ls-files"))
    for name in _files(git.top):
        is_known = name in tracked or is_unchanged(git.top, name, added)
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
