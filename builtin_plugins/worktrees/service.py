"""The handlers for worktrees, diffs, patches and refs, and the `worktrees` commands."""

import os
from pathlib import Path
from typing import Annotated

import trio
from typer import Option

from clio_coder.builtin_plugins.common.console import AsJson, say, say_json, say_table
from clio_coder.builtin_plugins.common.fs import resolved
from clio_coder.builtin_plugins.common.text import counted, encodable, one_line
from clio_coder.builtin_plugins.common.workspace import PROJECT_FOLDER
from clio_coder.builtin_plugins.worktrees import trees
from clio_coder.builtin_plugins.worktrees.content import SharingRules
from clio_coder.builtin_plugins.worktrees.git import NAMES_ONLY, GitError, unstaged
from clio_coder.builtin_plugins.worktrees.records import WorktreeRecords, find_root
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import worktrees
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.policy import FindProjectClosedPaths, PathList
from clio_coder.schemas.sandbox import Confinement, DescribeSandbox
from clio_coder.schemas.settings import LoadSettings, Settings

DOCTOR_ROW = "worktree root"
OUR_REFS = ("refs/heads/clio/", "refs/clio-coder/")
PLAIN_DIFF = ("-r", "--no-renames", "--no-ext-diff", "--no-textconv", "--no-color")


async def _sharing_rules(bus: Bus, settings: Settings) -> SharingRules:
    root, globs = settings.project_root, settings.of(worktrees.WorktreeSettings).leave_out
    lists = [PathList((str(resolved(root)),), globs)]
    if bus.serves(FindProjectClosedPaths):
        lists.append(await bus.request(FindProjectClosedPaths(root)))
    sandbox = await bus.request(DescribeSandbox(Confinement(settings, root)))
    return SharingRules(lists, can_link=sandbox.backend is not None)


async def create(bus: Bus, request: worktrees.CreateWorktree) -> worktrees.Worktree:
    owner, sharing = bus.sender, await _sharing_rules(bus, request.settings)
    return await trio.to_thread.run_sync(trees.create, request, owner, sharing)


async def clean(bus: Bus, request: worktrees.CleanWorktree) -> None:
    await trio.to_thread.run_sync(trees.clean, request, await _sharing_rules(bus, request.settings))


async def remove(bus: Bus, request: worktrees.RemoveWorktree) -> str:
    with trio.CancelScope(shield=True):
        return await trio.to_thread.run_sync(trees.remove, request)
    raise AssertionError("Nothing cancels that scope.")


def diagnose(request: Diagnose) -> list[Finding]:
    try:
        root, kept = find_root(request.settings), WorktreeRecords(request.settings).all()
    except UserError as error:
        return [Finding("FAIL", DOCTOR_ROW, str(error))]
    if not os.access(next(filter(os.path.exists, (root, *root.parents))), os.W_OK):
        return [Finding("WARN", DOCTOR_ROW, f"{root} can't be written. Set fleet.worktrees.root.")]
    if kept:
        detail = f"{root}; {counted(len(kept), 'worktree')} kept. See: clio-coder worktrees"
        return [Finding("INFO", DOCTOR_ROW, detail)]
    return [Finding("OK", DOCTOR_ROW, str(root), dull=True)]


def find_repository(request: worktrees.FindRepository) -> worktrees.Repository | None:
    if (git := WorktreeRecords(request.settings).locate(request.workspace)) is None:
        return None
    head = git.commit_at("HEAD")
    if head:
        staged = git.paths("diff-index", "--cached", *NAMES_ONLY, head, "--")
    else:
        staged = git.paths("ls-files")
    uncommitted = sorted({*staged, *unstaged(git)})
    return worktrees.Repository(git.top, head, tuple(map(encodable, uncommitted)))


def diff(request: worktrees.DiffCommits) -> worktrees.Patch:
    git = WorktreeRecords(request.settings).require(request.workspace)
    pair = (*PLAIN_DIFF, git.require_commit(request.old), git.require_commit(request.new), "--")
    return worktrees.Patch(
        git("diff-tree", "-p", "--binary", *pair),
        git("diff-tree", "-p", *pair).decode(errors="replace"),
        _parse_numstat(git("diff-tree", "--numstat", "-z", *pair)),
    )


def search(request: worktrees.SearchCommit) -> list[str]:
    git = WorktreeRecords(request.settings).require(request.workspace)
    commit, paths = git.require_commit(request.commit), (f":(literal){p}" for p in request.paths)
    if not request.pattern:
        return list(map(encodable, git.paths("ls-tree", "-r", "--name-only", commit)))
    try:
        found = git.paths("grep", "-lIE", "--no-color", "-e", request.pattern, commit, "--", *paths)
    except GitError as error:
        if error.cause:
            raise
        return []  # It fails without a word when nothing matches.
    return [encodable(name.removeprefix(f"{commit}:")) for name in found]


def _parse_numstat(numstat: bytes) -> tuple[worktrees.FileChange, ...]:
    rows = [row.split("\t", 2) for row in os.fsdecode(numstat).split("\0")[:-1]]
    return tuple(
        worktrees.FileChange(encodable(path), *(int(n) if n != "-" else 0 for n in counts))
        for *counts, path in rows
    )


def apply(request: worktrees.ApplyPatch) -> tuple[str, ...]:
    if not request.data.strip():
        return ()
    git = WorktreeRecords(request.settings).require(request.workspace)
    try:
        files = _parse_numstat(git("apply", "--numstat", "-z", input=request.data))
        paths = tuple(dict.fromkeys(file.path for file in files))
        for path in paths:
            _check_writable(git.top, path)
        git("apply", "--check", "--whitespace=nowarn", input=request.data)
    except GitError as error:
        cause = error.cause.replace("error: ", "")
        raise UserError(f"Nothing was changed: the patch does not apply ({cause}).") from None
    try:
        git("apply", "--whitespace=nowarn", input=request.data)
    except GitError as error:
        # Git removes the old files before it writes the new ones, which a full disk can stop.
        raise UserError(
            f"The patch may be applied in part ({error.cause}). Check {one_line(', '.join(paths))}."
        ) from None
    return paths


def _check_writable(top: Path, path: str) -> None:
    if PROJECT_FOLDER in path.lower().split("/"):
        raise UserError(f"Nothing was changed: the patch alters {path}, which is yours to edit.")
    folder = next(parent for parent in (top / path).parents if os.path.isdir(parent))
    if not os.access(folder, os.W_OK):
        raise UserError(f"Nothing was changed: {folder} is read-only.")


def read_ref(request: worktrees.ReadRef) -> str | None:
    return WorktreeRecords(request.settings).require(request.workspace).commit_at(request.ref)


def move_ref(request: worktrees.MoveRef) -> bool:
    ref = request.ref
    if not ref.startswith(OUR_REFS):
        raise UserError(f"{one_line(ref)} is not below {' or '.join(OUR_REFS)}, so it stays.")
    records = WorktreeRecords(request.settings)
    git = records.require(request.workspace)
    with records.registry_locked():
        checkouts = git.line("worktree", "list", "--porcelain").split("\n")
    # Moving a branch from under a checkout would change that checkout's `git status`.
    if f"branch {ref}" in checkouts:
        return False
    if git.commit_at(ref) != request.old:
        return False
    move = (ref, git.require_commit(request.new)) if request.new else ("-d", ref)
    try:
        git("update-ref", "--no-deref", *move, request.old or "")
    except GitError:
        if git.commit_at(ref) == request.old:
            raise
        return False
    return True


async def list_kept(bus: Bus, as_json: AsJson = False) -> None:
    """List the worktrees that workers, campaigns and matches have in this project."""
    settings = await bus.request(LoadSettings(Path.cwd()))
    listed = await bus.request(worktrees.ListWorktrees(settings))
    if as_json:
        say_json(listed)
    elif listed:
        rows = [(one.worktree.name, one.unsaved or "none", one.worktree.path) for one in listed]
        say_table([("NAME", "UNSAVED WORK", "PATH"), *rows])
    else:
        say("This project has no worktrees of ours.")


async def remove_kept(
    bus: Bus,
    name: str,
    force: Annotated[bool, Option("--force", help="Discard its unsaved work.")] = False,
) -> None:
    """Remove a worktree, unless it holds uncommitted work or an unmerged commit."""
    settings = await bus.request(LoadSettings(Path.cwd()))
    if WorktreeRecords(settings).find(name) is None:
        raise UserError(f"There is no worktree {name}. See: clio-coder worktrees")
    if reason := await bus.request(worktrees.RemoveWorktree(settings, name, recorded=force)):
        raise UserError(f"{reason} To discard that, add --force.")
    say(f"Removed {name}.")
