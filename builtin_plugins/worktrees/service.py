"""Answers each request in a thread, where no cancellation can leave git's work half done."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import trio

from clio_coder.builtin_plugins.common.paths import resolved
from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.worktrees import changes, trees
from clio_coder.builtin_plugins.worktrees.places import find_root
from clio_coder.builtin_plugins.worktrees.records import Records
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import worktrees
from clio_coder.schemas.bus import Request
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.policy import FindProjectClosedPaths, PathList
from clio_coder.schemas.settings import Settings

Reply = TypeVar("Reply")
ROW = "worktree root"


def serve(bus: Bus) -> None:
    def handle(kind: type[Request[Reply]], work: Callable[[Any], Reply]) -> None:
        bus.handle(kind, lambda request: trio.to_thread.run_sync(work, request))

    async def withheld(settings: Settings) -> list[PathList]:
        root, globs = settings.project_root, settings.of(worktrees.WorktreeSettings).leave_out
        lists = [PathList((str(resolved(root)),), globs)]
        if bus.serves(FindProjectClosedPaths):
            lists.append(await bus.request(FindProjectClosedPaths(root)))
        return lists

    async def create(request: worktrees.CreateWorktree) -> worktrees.Worktree:
        owner, lists = bus.sender, await withheld(request.settings)
        return await trio.to_thread.run_sync(trees.create, request, owner, lists)

    async def clean(request: worktrees.CleanWorktree) -> None:
        await trio.to_thread.run_sync(trees.clean, request, await withheld(request.settings))

    async def remove(request: worktrees.RemoveWorktree) -> str:
        with trio.CancelScope(shield=True):
            return await trio.to_thread.run_sync(trees.remove, request)
        raise AssertionError("Nothing cancels that scope.")

    bus.handle(worktrees.CreateWorktree, create)
    bus.handle(worktrees.RemoveWorktree, remove)
    handle(worktrees.CommitWorktree, trees.commit)
    bus.handle(worktrees.CleanWorktree, clean)
    handle(worktrees.SearchCommit, changes.search)
    handle(worktrees.ListWorktrees, trees.list_all)
    handle(worktrees.FindRepository, changes.find_repository)
    handle(worktrees.DiffCommits, changes.diff)
    handle(worktrees.ApplyPatch, changes.apply)
    handle(worktrees.ReadRef, changes.read_ref)
    handle(worktrees.MoveRef, changes.move_ref)
    handle(Diagnose, diagnose)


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
