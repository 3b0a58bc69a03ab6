"""Undoes what a contained program did to the files that make git, or us, run something later.

Mounts can't cover a file that doesn't exist yet, and Landlock covers none. Nothing is deleted: what
the program wrote is renamed, since it may have been the user who wrote it just then.
"""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import trio

from clio_coder.builtin_plugins.common.fs import display_path, is_under, resolved, write_atomically
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.common.workspace import PROJECT_FOLDER
from clio_coder.builtin_plugins.sandbox.git.repository import (
    MAX_BYTES,
    Git,
    first_line,
    guarded_changes,
    open_repository,
    read_start,
)
from clio_coder.builtin_plugins.sandbox.mounts.planner import MountPlan, MountPlanner

SET_ASIDE = ".set-aside"
OUR_RUNTIME_FILES = ("worktrees", "research", "arena", ".gitignore")


class FileState(NamedTuple):
    inode: int
    mode: int
    content: bytes


FileStates = dict[str, FileState | None]


def control_paths(top: Path) -> list[str]:
    """Return the control files and hook folders of a repository, whether or not they exist."""
    places = [top / ".git"] if os.path.islink(top / ".git") or os.path.isfile(top / ".git") else []
    if repository := open_repository(top):
        own, common = repository.own, repository.common
        places += [common / "config", common / "hooks", common / "commondir"]
        places += [own / "config.worktree", own / "commondir", common / "worktrees"]
    return list(map(str, places))


def read_states(places: Iterable[str]) -> FileStates:
    states: FileStates = {}
    for place in places:
        states[place] = state = _read_state(place)
        if state and not stat.S_ISREG(state.mode):
            states.update((path, _read_state(path)) for path in _inside(place))
    return states


def _inside(folder: str) -> Iterator[str]:
    kind = os.path.basename(folder)
    try:
        names = [] if kind == ".git" else os.listdir(folder)
    except OSError:
        return
    for name in names:
        if kind == "worktrees":
            yield from (f"{folder}/{name}/commondir", f"{folder}/{name}/config.worktree")
        elif not name.endswith((".sample", SET_ASIDE)) and name not in OUR_RUNTIME_FILES:
            yield f"{folder}/{name}"


def _read_state(path: str) -> FileState | None:
    if not os.access(path, os.F_OK, follow_symlinks=False):
        return None
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return FileState(status.st_ino, status.st_mode, os.fsencode(os.readlink(path)))
    except OSError:
        return None
    content = read_start(path, MAX_BYTES + 1) if stat.S_ISREG(status.st_mode) else b""
    return FileState(status.st_ino, status.st_mode, content)


def undo_changes(
    before: FileStates,
    after: FileStates,
    can_write: Callable[[Path], bool],
    workspace: Path,
    git: Git,
) -> list[Path]:
    """Put back what differs, and return the paths that this took."""
    moved = set(before.values())
    undone = []
    for name in sorted(before.keys() | after.keys()):
        old, path = before.get(name), Path(name)
        # Look again, because putting back a link changes what lies below it.
        if old == after.get(name) or old == (new := _read_state(name)):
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
    path: Path, old: FileState | None, new: FileState | None, workspace: Path, git: Git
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
        if not is_under(tree.parent, [workspace]):
            return False
        return {".git", PROJECT_FOLDER}.isdisjoint(tree.relative_to(workspace).parts)
    is_address = key.startswith("remote.") and key.endswith(".url")
    return is_address and "::" not in value and not value.startswith("-")


def _undo(path: Path, old: FileState | None, new: FileState | None, git: Git) -> None:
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
    elif len(old.content) <= MAX_BYTES:
        write_atomically(path, old.content, stat.S_IMODE(old.mode))


def _keep_harmless_keys(path: Path, new: FileState, git: Git) -> None:
    """A new repository needs its config, so only what could run a program is left out."""
    if keys := guarded_changes(None, new.content, git):
        write_atomically(path, new.content)
        for key in keys:
            if git(Path("/"), "config", "--file", str(path), "--unset-all", key) is None:
                path.unlink(missing_ok=True)


class GitFileMonitor:
    """Compares the control files before and after each program."""

    def __init__(self, planner: MountPlanner) -> None:
        self._planner = planner
        self._running, self._has_tried_lfs = 0, False
        self._before: FileStates = {}
        self._places: tuple[object, list[str]] = (None, [])
        self._lock = trio.Lock()
        self._notes: list[str] = []

    def begin(self, plan: MountPlan) -> None:
        if not self._running:
            self.accept(plan)
        self._running += 1

    def accept(self, plan: MountPlan) -> None:
        """Treat the files as they are now as the user's own."""
        self._before = read_states(self._monitored_paths(plan))

    async def end(self, plan: MountPlan) -> None:
        async with self._lock:
            try:
                await self._compare(plan)
                await self._add_lfs_hooks(plan)
            finally:
                self._running -= 1

    async def compare_now(self, plan: MountPlan) -> None:
        """Before git runs outside, undo what a job that is still running has done."""
        if self._running:
            async with self._lock:
                await self._compare(plan)

    def take_notes(self) -> list[str]:
        notes, self._notes = self._notes, []
        return notes

    async def _compare(self, plan: MountPlan) -> None:
        planner, before = self._planner, self._before
        await planner.refresh_indexes()
        after = read_states(dict.fromkeys([*self._monitored_paths(plan), *before]))
        if after == before:
            return
        can_write = partial(self._can_write, plan)
        try:
            undone = await trio.to_thread.run_sync(
                undo_changes, before, after, can_write, planner.workspace, planner.git
            )
        except OSError as error:
            self._notes.append(
                f"Git's control files changed and could not be put back ({error}). "
                "Tell the user to check them before running git."
            )
            return
        self.accept(plan)
        if undone:
            names = ", ".join(
                one_line(display_path(path, planner.workspace)) for path in undone[:10]
            )
            self._notes.append(
                f"The sandbox undid changes to {names}: such files can run programs outside it. "
                f"What was written is kept as *{SET_ASIDE}. Tell the user."
            )

    async def _add_lfs_hooks(self, plan: MountPlan) -> None:
        """Git LFS can't add them from inside, and without them a push lacks its files."""
        repository = plan.roots.repository
        if self._has_tried_lfs or not (
            repository and os.access(f"{repository.common}/lfs/objects", os.F_OK)
        ):
            return
        self._has_tried_lfs = True
        hooks = repository.common / "hooks"
        if "core.hookspath" not in plan.roots.git_settings and not (hooks / "pre-push").exists():
            update = ("-c", f"core.hooksPath={hooks}", "lfs", "update")
            await trio.to_thread.run_sync(self._planner.git, repository.top, *update)
            self.accept(plan)

    def _can_write(self, plan: MountPlan, path: Path) -> bool:
        if self._planner.backend.name == "landlock":
            return is_under(path, plan.layout.writable)
        return plan.layout.can_write(path)

    def _monitored_paths(self, plan: MountPlan) -> list[str]:
        planner = self._planner
        tops = [index.repositories for index in planner.indexes]
        main = plan.roots.repository.top if plan.roots.repository else None
        if self._places[0] is not plan:
            places = [str(planner.workspace / PROJECT_FOLDER), *map(str, plan.roots.controls)]
            places += control_paths(main) if main else []
            exposed = [p for p in dict.fromkeys(places) if self._is_exposed(plan, p)]
            self._places = plan, exposed
        # A program can move a nested repository's files, so they are looked up each time.
        others = {top for found in tops for top in found if top != main}
        return self._places[1] + [place for top in sorted(others) for place in control_paths(top)]

    def _is_exposed(self, plan: MountPlan, place: str) -> bool:
        path = Path(place)
        return self._can_write(plan, path.parent.resolve() / path.name)
