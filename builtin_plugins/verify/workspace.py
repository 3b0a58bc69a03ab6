"""Where a check's command runs, and the copies and caches that keep its runs independent."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import trio
from msgspec import structs

from clio_coder.builtin_plugins.common.fs import is_under, remove_tree, resolved
from clio_coder.builtin_plugins.common.own_code import FOLDER, import_variables
from clio_coder.builtin_plugins.common.secrets import is_secret_file
from clio_coder.builtin_plugins.common.workspace import PROJECT_FOLDER, is_environment
from clio_coder.builtin_plugins.verify.catalog import inputs_of
from clio_coder.builtin_plugins.verify.metrics import MAX_BYTES
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.checks import Check
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Completed, Confinement, RunToEnd, Spawn
from clio_coder.schemas.settings import Settings
from clio_coder.schemas.worktrees import CreateWorktree, RemoveWorktree

CACHES = (
    *("XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"),
    *("CUDA_CACHE_PATH", "CCACHE_DIR", "GOCACHE", "CARGO_TARGET_DIR"),
)
ABANDONED_SECONDS = 24 * 3600
# Python with an option that makes it pass PYTHONPATH or sitecustomize by.
_ISOLATED_PYTHON = re.compile(r"(^|[/ ])(python|pypy)[\d.]* (-\w+ )*?-[bBdiOqsuv]*[IES]")
MAX_COPIED = 2 << 30


@dataclass(frozen=True)
class CheckWorkspace:
    """A tree in which checks run, with its sandbox."""

    bus: Bus
    confinement: Confinement
    top: Path
    """The tree that the command runs in."""
    folder: str
    """The catalog's folder, below that."""
    is_fresh: bool = False
    """Whether each run gets a temporary folder and caches of its own."""
    unsandboxed: bool = False

    @property
    def base(self) -> Path:
        return self.top / self.folder

    @property
    def origin(self) -> Path:
        return resolved(self.confinement.settings.project_root)

    @property
    def is_copy(self) -> bool:
        return self.confinement.is_worktree and self.top != self.origin

    async def run(self, check: Check, argv: tuple[str, ...]) -> Completed:
        cwd = resolved(self.base / check.cwd)
        if not (is_under(cwd, [self.top]) and cwd.is_dir()):
            raise UserError(f"its folder {check.cwd} is missing here")
        env = {"PAGER": "cat", "GIT_TERMINAL_PROMPT": "0", "TERM": "dumb", "NO_COLOR": "1"}
        if self.is_copy:
            argv, env = self._for_copy(argv, check), env | import_variables(self.origin, self.top)
        if check.seed:
            env[check.seed.env] = str(check.seed.value)
        spawn = Spawn(self.confinement, argv, cwd, env, self.unsandboxed, redacted=True)
        if not self.is_fresh:
            return await self._run(spawn, check)
        if self.is_copy:
            await trio.to_thread.run_sync(_drop_bytecode, self.top)
        async with scratch_folder(self.confinement.settings) as scratch:
            confinement = structs.replace(self.confinement, also_writable=(scratch,))
            env |= _fresh_variables(scratch)
            return await self._run(structs.replace(spawn, confinement=confinement, env=env), check)

    async def _run(self, spawn: Spawn, check: Check) -> Completed:
        return await self.bus.request(RunToEnd(spawn, check.timeout_ms / 1000, MAX_BYTES))

    def _for_copy(self, argv: tuple[str, ...], check: Check) -> tuple[str, ...]:
        if _ISOLATED_PYTHON.search(" ".join(argv)):
            raise UserError(
                "with -I, -E or -S, Python could import the project's code in place of this "
                "copy's. Take that option out of the command"
            )
        words = [self._moved(word) for word in argv]
        program = self.origin / self.folder / check.cwd / argv[0]
        if "/" in argv[0] and self._is_installed(program):
            words[0] = os.path.normpath(program)
        return tuple(words)

    def _moved(self, word: str) -> str:
        """Point an absolute path into the project at the copy, also after `--flag=`."""
        if word.startswith("PYTHONPATH="):
            return word.replace("=", f"={FOLDER}{os.pathsep}", 1)
        flag, equals, path = word.rpartition("=")
        if not is_under(Path(path), [self.origin]) or self._is_installed(Path(path)):
            return word
        moved = self.top / Path(path).relative_to(self.origin)
        # Ignored data has no counterpart. What an attempt deleted must not come from the project.
        is_new_output = moved.parent.exists() and not os.path.exists(path)
        if not (os.path.lexists(moved) or is_new_output) and _is_ignored(self.origin, Path(path)):
            return word
        return f"{flag}{equals}{moved}"

    def _is_installed(self, path: Path) -> bool:
        """Whether it lies in one of the project's environments, which no worktree has."""
        inside = [f for f in path.parents if is_under(f, [self.origin]) and f != self.origin]
        return os.path.exists(path) and any(map(is_environment, inside))


def _is_ignored(project: Path, path: Path) -> bool:
    import pygit2

    try:
        repository = pygit2.Repository(str(project))
        name = path.relative_to(resolved(Path(repository.workdir)))
        return repository.path_is_ignored(f"{name}/" if path.is_dir() else str(name))
    except (pygit2.GitError, ValueError):
        return False


@asynccontextmanager
async def scratch_folder(settings: Settings) -> AsyncIterator[Path]:
    parent = resolved(settings.directories.cache) / "checks"
    parent.mkdir(0o700, parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=parent, prefix=""))
    try:
        yield folder
    finally:
        with trio.CancelScope(shield=True), suppress(OSError):
            await trio.to_thread.run_sync(remove_tree, folder)
            await trio.to_thread.run_sync(_remove_abandoned, parent)


def _remove_abandoned(parent: Path) -> None:
    """A kill leaves its scratch folder behind, which may hold a copy of the project."""
    for folder in parent.iterdir():
        if time.time() - folder.lstat().st_mtime > ABANDONED_SECONDS:
            remove_tree(folder)


def _fresh_variables(scratch: Path) -> dict[str, str]:
    folders = {name: str(scratch / name.lower()) for name in CACHES}
    folders |= dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(scratch))
    # An empty PYTHONPYCACHEPREFIX would have every run compile every library too, and time that.
    return folders | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPYCACHEPREFIX": ""}


def _drop_bytecode(top: Path) -> None:
    for folder, below, _ in os.walk(top):
        if "__pycache__" in below:
            shutil.rmtree(Path(folder, "__pycache__"), ignore_errors=True)
        below[:] = [name for name in below if not is_environment(Path(folder, name))]


@asynccontextmanager
async def clean_copy(workspace: CheckWorkspace, check: Check) -> AsyncIterator[CheckWorkspace]:
    settings = workspace.confinement.settings
    if check.environment == "copy":
        async with scratch_folder(settings) as scratch:
            await trio.to_thread.run_sync(_copy, workspace.top, scratch / "copy")
            yield _workspace_at(workspace, check, scratch / "copy")
        return
    name = f"check-{os.urandom(4).hex()}"
    try:
        creation = CreateWorktree(
            settings, workspace.top, name, with_uncommitted=True, with_ignored=False
        )
        tree = await workspace.bus.request(creation)
        yield _workspace_at(workspace, check, tree.path)
    finally:
        await workspace.bus.request(RemoveWorktree(settings, name, recorded=True))


def input_path(workspace: CheckWorkspace, name: str) -> Path:
    """Ignored data is not in a worktree, so there the project's own is meant."""
    own = workspace.base / name
    return own if os.path.lexists(own) else workspace.origin / workspace.folder / name


def _workspace_at(workspace: CheckWorkspace, check: Check, top: Path) -> CheckWorkspace:
    confinement = structs.replace(
        workspace.confinement, workspace=top, is_worktree=True, read_only=False
    )
    copy = replace(workspace, confinement=confinement, top=top, is_fresh=True)
    link_inputs(workspace, copy, check)
    return copy


def link_inputs(source: CheckWorkspace, copy: CheckWorkspace, check: Check) -> None:
    for name in inputs_of(check):
        link = copy.base / name
        if not os.path.lexists(link) and is_under(resolved(link), [copy.top]):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(input_path(source, name))


def _is_copied(path: Path) -> bool:
    if path.name in (".git", PROJECT_FOLDER, "__pycache__") or is_secret_file(path):
        return False
    return not is_environment(path) and (path.is_file() or path.is_dir() or path.is_symlink())


def _copy(source: Path, target: Path) -> None:
    bytes_left = MAX_COPIED

    def left_out(folder: str, names: list[str]) -> list[str]:
        paths = (Path(folder, name) for name in names)
        return [path.name for path in paths if path == target or not _is_copied(path)]

    def copy_file(old: str, new: str) -> None:
        nonlocal bytes_left
        bytes_left -= os.lstat(old).st_size
        if bytes_left < 0:
            raise UserError(f"it would copy over {MAX_COPIED >> 30} GiB. Use environment: worktree")
        shutil.copy2(old, new, follow_symlinks=False)

    shutil.copytree(source, target, symlinks=True, ignore=left_out, copy_function=copy_file)
