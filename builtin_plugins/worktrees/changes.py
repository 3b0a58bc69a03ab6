"""Reading a repository, and the two ways in which work comes back to it: a patch and a ref."""

import os
from pathlib import Path

from clio_coder.builtin_plugins.common.paths import PROJECT_FOLDER
from clio_coder.builtin_plugins.common.text import encodable, one_line
from clio_coder.builtin_plugins.worktrees import staging
from clio_coder.builtin_plugins.worktrees.git import GitError
from clio_coder.builtin_plugins.worktrees.records import Records
from clio_coder.schemas import worktrees
from clio_coder.schemas.errors import UserError

OUR_REFS = ("refs/heads/clio/", "refs/clio-coder/")
PLAIN_DIFF = ("-r", "--no-renames", "--no-ext-diff", "--no-textconv", "--no-color")


def find_repository(request: worktrees.FindRepository) -> worktrees.Repository | None:
    if (git := Records(request.settings).locate(request.workspace)) is None:
        return None
    head = git.commit_at("HEAD")
    if head:
        staged = git.paths("diff-index", "--cached", *staging.NAMES_ONLY, head, "--")
    else:
        staged = git.paths("ls-files")
    uncommitted = sorted({*staged, *staging.unstaged(git)})
    return worktrees.Repository(git.top, head, tuple(map(encodable, uncommitted)))


def diff(request: worktrees.DiffCommits) -> worktrees.Patch:
    git = Records(request.settings).need(request.workspace)
    pair = (*PLAIN_DIFF, git.need_commit(request.old), git.need_commit(request.new), "--")
    return worktrees.Patch(
        git("diff-tree", "-p", "--binary", *pair),
        git("diff-tree", "-p", *pair).decode(errors="replace"),
        _files(git("diff-tree", "--numstat", "-z", *pair)),
    )


def search(request: worktrees.SearchCommit) -> list[str]:
    git = Records(request.settings).need(request.workspace)
    commit, paths = git.need_commit(request.commit), (f":(literal){p}" for p in request.paths)
    if not request.pattern:
        return list(map(encodable, git.paths("ls-tree", "-r", "--name-only", commit)))
    try:
        found = git.paths("grep", "-lIE", "--no-color", "-e", request.pattern, commit, "--", *paths)
    except GitError as error:
        if error.cause:
            raise
        return []  # It fails without a word when nothing matches.
    return [encodable(name.removeprefix(f"{commit}:")) for name in found]


def _files(numstat: bytes) -> tuple[worktrees.FileChange, ...]:
    rows = [row.split("\t", 2) for row in os.fsdecode(numstat).split("\0")[:-1]]
    return tuple(
        worktrees.FileChange(encodable(path), *(int(n) if n != "-" else 0 for n in counts))
        for *counts, path in rows
    )


def apply(request: worktrees.ApplyPatch) -> tuple[str, ...]:
    if not request.data.strip():
        return ()
    git = Records(request.settings).need(request.workspace)
    try:
        files = _files(git("apply", "--numstat", "-z", input=request.data))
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
    return Records(request.settings).need(request.workspace).commit_at(request.ref)


def move_ref(request: worktrees.MoveRef) -> bool:
    ref = request.ref
    if not ref.startswith(OUR_REFS):
        raise UserError(f"{one_line(ref)} is not below {' or '.join(OUR_REFS)}, so it stays.")
    records = Records(request.settings)
    git = records.need(request.workspace)
    with records.registry_locked():
        checkouts = git.line("worktree", "list", "--porcelain").split("\n")
    # Moving a branch from under a checkout would change that checkout's `git status`.
    if f"branch {ref}" in checkouts:
        return False
    if git.commit_at(ref) != request.old:
        return False
    move = (ref, git.need_commit(request.new)) if request.new else ("-d", ref)
    try:
        git("update-ref", "--no-deref", *move, request.old or "")
    except GitError:
        if git.commit_at(ref) == request.old:
            raise
        return False
    return True
