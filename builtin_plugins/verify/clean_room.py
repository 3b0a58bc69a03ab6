"""A throw-away copy of the workspace, for a result that must not depend on leftovers."""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import trio
from msgspec import structs

from clio_coder.builtin_plugins.common.paths import (
    PROJECT_FOLDER,
    is_environment,
    is_under,
    resolved,
)
from clio_coder.builtin_plugins.common.secrets import is_secret_file
from clio_coder.builtin_plugins.verify.bench import Bench, scratch_folder
from clio_coder.builtin_plugins.verify.catalog import inputs_of
from clio_coder.schemas.checks import Check
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.worktrees import CreateWorktree, RemoveWorktree

MOST_COPIED = 2 << 30


@asynccontextmanager
async def clean_room(bench: Bench, check: Check) -> AsyncIterator[Bench]:
    settings = bench.confinement.settings
    if check.environment == "copy":
        async with scratch_folder(settings) as scratch:
            await trio.to_thread.run_sync(_copy, bench.top, scratch / "copy")
            yield _moved_in(bench, check, scratch / "copy")
        return
    name = f"check-{os.urandom(4).hex()}"
    try:
        creation = CreateWorktree(
            settings, bench.top, name, with_uncommitted=True, with_ignored=False
        )
        tree = await bench.bus.request(creation)
        yield _moved_in(bench, check, tree.path)
    finally:
        await bench.bus.request(RemoveWorktree(settings, name, recorded=True))


def input_path(bench: Bench, name: str) -> Path:
    """Ignored data is not in a worktree, so there the project's own is meant."""
    own = bench.home / name
    return own if os.path.lexists(own) else bench.origin / bench.folder / name


def _moved_in(bench: Bench, check: Check, top: Path) -> Bench:
    confinement = structs.replace(
        bench.confinement, workspace=top, is_worktree=True, read_only=False
    )
    room = replace(bench, confinement=confinement, top=top, is_fresh=True)
    link_inputs(bench, room, check)
    return room


def link_inputs(source: Bench, room: Bench, check: Check) -> None:
    for name in inputs_of(check):
        link = room.home / name
        if not os.path.lexists(link) and is_under(resolved(link), [room.top]):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(input_path(source, name))


def _is_copied(path: Path) -> bool:
    if path.name in (".git", PROJECT_FOLDER, "__pycache__") or is_secret_file(path):
        return False
    return not is_environment(path) and (path.is_file() or path.is_dir() or path.is_symlink())


def _copy(source: Path, target: Path) -> None:
    bytes_left = MOST_COPIED

    def left_out(folder: str, names: list[str]) -> list[str]:
        paths = (Path(folder, name) for name in names)
        return [path.name for path in paths if path == target or not _is_copied(path)]

    def copy_file(old: str, new: str) -> None:
        nonlocal bytes_left
        bytes_left -= os.lstat(old).st_size
        if bytes_left < 0:
            raise UserError(
                f"it would copy over {MOST_COPIED >> 30} GiB. Use environment: worktree"
            )
        shutil.copy2(old, new, follow_symlinks=False)

    shutil.copytree(source, target, symlinks=True, ignore=left_out, copy_function=copy_file)
