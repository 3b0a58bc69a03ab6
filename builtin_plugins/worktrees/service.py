"""Answers each request in a thread, where no cancellation can leave git's work half done."""

import os

import trio

from clio_coder.builtin_plugins.common.paths import resolved
from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.worktrees import trees
from clio_coder.builtin_plugins.worktrees.places import find_root
from clio_coder.builtin_plugins.worktrees.records import Records
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import worktrees
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.policy import FindProjectClosedPaths, PathList
from clio_coder.schemas.settings import Settings

ROW = "worktree root"


async def _withheld(bus: Bus, settings: Settings) -> list[PathList]:
    root, globs = settings.project_root, settings.of(worktrees.WorktreeSettings).leave_out
    lists = [PathList((str(resolved(root)),), globs)]
    if bus.serves(FindProjectClosedPaths):
        lists.append(await bus.request(FindProjectClosedPaths(root)))
    return lists


async def create(bus: Bus, request: worktrees.CreateWorktree) -> worktrees.Worktree:
    owner, withheld = bus.sender, await _withheld(bus, request.settings)
    return await trio.to_thread.run_sync(trees.create, request, owner, withheld)


async def clean(bus: Bus, request: worktrees.CleanWorktree) -> None:
    await trio.to_thread.run_sync(trees.clean, request, await _withheld(bus, request.settings))


async def remove(bus: Bus, request: worktrees.RemoveWorktree) -> str:
    with trio.CancelScope(shield=True):
        return await trio.to_thread.run_sync(trees.remove, request)
    raise AssertionError("Nothing cancels that scope.")


def diagnose(request: Diagnose) -> list[Finding]:
    try:
        root, kept = find_root(request.settings), Records(request.settings).all()
    except UserError as error:
        return [Finding("FAIL", ROW, str(error))]
    if not os.access(next(filter(os.path.exists, (root, *root.parents))), os.W_OK):
        return [Finding("WARN", ROW, f"{root} can't be written. Set fleet.worktrees.root.")]
    if kept:
        detail = f"{root}; {counted(len(kept), 'worktree')} kept. See: clio-coder worktrees"
        return [Finding("INFO", ROW, detail)]
    return [Finding("OK", ROW, str(root), dull=True)]
