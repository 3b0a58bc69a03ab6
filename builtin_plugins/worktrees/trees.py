"""Creates, commits, cleans and removes worktrees."""

import contextlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from clio_coder.builtin_plugins.common.fs import make_writable, remove_tree, resolved
from clio_coder.builtin_plugins.common.text import counted, encodable, one_line, timestamp
from clio_coder.builtin_plugins.common.workspace import literal_pattern
from clio_coder.builtin_plugins.worktrees import content
from clio_coder.builtin_plugins.worktrees.git import (
    NAMES_ONLY,
    Git,
    GitError,
    commit_tree,
    commit_workspace,
    submodules,
    unstaged,
    untracked,
    write_tree,
)
from clio_coder.builtin_plugins.worktrees.records import (
    VERSION,
    WorktreeRecord,
    WorktreeRecords,
    is_name,
    make_root,
)
from clio_coder.schemas import worktrees
from clio_coder.schemas.errors import UserError


def create(
    request: worktrees.CreateWorktree, owner: str, sharing: content.SharingRules
) -> worktrees.Worktree:
    if not is_name(request.name):
        raise UserError(f"{one_line(request.name)!r} can't name a worktree.")
    records = WorktreeRecords(request.settings)
    source = records.require(request.workspace)
    record = _new_record(request, records, source, owner)
    with records.registry_locked():
        is_taken = os.path.lexists(record.path) or os.path.lexists(record.own_folder)
        if is_taken or records.find(record.name):
            raise UserError(f"There is a worktree {record.name} already.")
        # First, so that what a crash leaves can be listed and removed.
        records.save(record)
    try:
        with records.registry_locked():
            source("worktree", "add", "--detach", "--no-checkout", record.path, record.base)
        git = records.git(record)
        git("read-tree", "--reset", "-u", record.base)
        _sync_git_files(records, record, git, record.base)
        record = _fill(records, record, sharing)
        Path(record.workspace).mkdir(parents=True, exist_ok=True)
    except BaseException:
        _delete(records, record)
        raise
    return record.worktree


def commit(request: worktrees.CommitWorktree) -> worktrees.Change:
    records = WorktreeRecords(request.settings)
    record = records.get(request.name)
    git = records.git(record)
    tree, left_out = write_tree(git, lambda path: encodable(path) not in record.added)
    left_out = [path for path in left_out if path.endswith("/")]
    commit = commit_tree(git, tree, record.base, request.message)
    _sync_git_files(records, record, git, commit)
    changed = git.paths("diff-tree", "-r", *NAMES_ONLY, record.base, commit)
    outputs = tuple(sorted(content.outputs(git, record.added, left_out)))
    in_submodules = content.changed_in_submodules(record)
    return worktrees.Change(commit, tree, _names(changed), _names(left_out), outputs, in_submodules)


def clean(request: worktrees.CleanWorktree, sharing: content.SharingRules) -> None:
    records = WorktreeRecords(request.settings)
    record = records.get(request.name)
    git = records.git(record)
    commit = git.require_commit(request.commit) if request.commit else record.settled
    if request.without not in (None, record.without):
        record = structs.replace(record, without=request.without, shared=())
    intact = content.intact_shares(record) if commit == record.settled else []
    try:
        _reset(git, commit, intact)
    except (GitError, PermissionError):
        make_writable(git.top)
        intact = []
        _reset(git, commit, intact)
    _sync_git_files(records, record, git, commit)
    _fill(records, structs.replace(record, settled=commit), sharing, intact)
    Path(record.workspace).mkdir(parents=True, exist_ok=True)


def remove(request: worktrees.RemoveWorktree) -> str:
    records = WorktreeRecords(request.settings)
    if (record := records.find(request.name)) is None:
        return ""
    if not request.recorded and (work := _unsaved(records, record)):
        return f"Kept {record.path}: it has {work}."
    _delete(records, record)
    return ""


def list_all(request: worktrees.ListWorktrees) -> list[worktrees.ListedWorktree]:
    records = WorktreeRecords(request.settings)
    wanted = [record for record in records.all() if record.name.startswith(request.prefix)]
    return [worktrees.ListedWorktree(r.worktree, _unsaved(records, r)) for r in wanted]


def _fill(
    records: WorktreeRecords,
    record: WorktreeRecord,
    sharing: content.SharingRules,
    intact: Sequence[str] = (),
) -> WorktreeRecord:
    if not (origin := record.origin and records.locate(Path(record.origin))):
        return record
    git = records.git(record)
    # Cleaning empties the submodules, with whatever was shared in them.
    nested = tuple(f"{path}/" for path, _ in submodules(git))
    copier = content.ContentCopier(record, sharing, [n for n in intact if not n.startswith(nested)])
    copier.fill(origin, git, record.left_out)
    record = structs.replace(
        record,
        added=copier.added,
        shared=tuple(copier.shared),
        linked=tuple(copier.linked),
        too_large=tuple(copier.too_large),
    )
    records.save(record)
    return record


def _delete(records: WorktreeRecords, record: WorktreeRecord) -> None:
    remove_tree(Path(record.path))
    with records.registry_locked():
        remove_tree(record.own_folder)
        with contextlib.suppress(OSError):
            record.own_folder.parent.rmdir()
    records.forget(record)


def _new_record(
    request: worktrees.CreateWorktree, records: WorktreeRecords, source: Git, owner: str
) -> WorktreeRecord:
    base, left_out = source.require_commit(request.commit), list[str]()
    path = make_root(request.settings) / request.name
    if request.with_uncommitted:
        base, left_out = commit_workspace(source, base)
    common = resolved(source.top / source.line("rev-parse", "--git-common-dir"))
    workspace = path / resolved(request.workspace).relative_to(source.top)
    # A worktree that is made from another gets its ignored files from the user's checkout too.
    parent = records.find(source.top.name)
    origin = parent.origin if parent and parent.path == str(source.top) else str(source.top)
    return WorktreeRecord(
        version=VERSION,
        created_at=timestamp(),
        name=request.name,
        path=str(path),
        workspace=str(workspace),
        common=str(common),
        owner=owner,
        base=base,
        settled=base,
        left_out=_names(left_out),
        origin=origin,
        with_uncommitted=request.with_uncommitted,
        with_ignored=request.with_ignored,
        without=request.without,
    )


def _names(paths: list[str]) -> tuple[str, ...]:
    return tuple(map(encodable, paths))


def _reset(git: Git, commit: str, intact: list[str]) -> None:
    git("read-tree", "--reset", "-u", commit)
    git("clean", "-ffdxq", *(f"--exclude={literal_pattern(name)}" for name in intact))
    # `git clean` passes by what is in submodules, and anything named .git in a tracked folder.
    nested = [git.top / path for path, _ in submodules(git)]
    names = set(map(os.path.dirname, git.paths("ls-files")))
    folders = {folder for name in names for folder in (Path(name), *Path(name).parents)} - {Path()}
    for path in (*nested, *(git.top / folder / ".git" for folder in folders)):
        if os.path.lexists(path) and resolved(path.parent) == path.parent:
            remove_tree(path)
    for folder in nested:
        folder.mkdir(exist_ok=True)


def _sync_git_files(
    records: WorktreeRecords, record: WorktreeRecord, git: Git, commit: str
) -> None:
    """Give the worktree's own HEAD, index and `.git` file the state that we have recorded."""
    assert git.index
    own = record.own_folder
    # Any of these may have become a link, which a plain write would follow.
    for path in (own / "logs", own / "index", own / "HEAD.lock"):
        remove_tree(path)
    pointer, text = git.top / ".git", os.fsencode(f"gitdir: {own}\n")
    if not _has_content(pointer, text):
        remove_tree(pointer)
        with pointer.open("xb") as file:
            file.write(text)
    with git.index.open("rb") as ours, (own / "index").open("xb") as theirs:
        shutil.copyfileobj(ours, theirs)
    shutil.copystat(git.index, own / "index", follow_symlinks=False)
    if git.commit_at("HEAD") != commit:
        git("update-ref", "--no-deref", git.head, commit)
    if record.settled != commit:
        records.save(structs.replace(record, settled=commit))


def _has_content(path: Path, data: bytes) -> bool:
    is_plain = path.is_file() and not path.is_symlink() and path.stat().st_size == len(data)
    return is_plain and path.read_bytes() == data


def _unsaved(records: WorktreeRecords, record: WorktreeRecord) -> str:
    """Say what only this worktree holds."""
    if not os.path.isdir(record.common):
        return "files of a repository that is gone" if os.path.isdir(record.path) else ""
    git, found = records.git(record), []
    try:
        if not git.top.is_dir():
            git = replace(git, top=Path(record.common))
        elif paths := [
            path for path in unstaged(git) if not content.is_unchanged(git.top, path, record.added)
        ]:
            found.append(f"uncommitted work in {counted(len(paths), 'file')}")
        # The task may have asked for such results. A campaign never uses them.
        is_wanted = record.owner in ("workers", "arena") and os.path.isdir(record.path)
        if is_wanted and (ignored := set(content.outputs(git, record.added, untracked(git)))):
            found.append(counted(len(ignored), "ignored path"))
        for commit in dict.fromkeys(filter(None, (git.commit_at("HEAD"), record.settled))):
            if commit != record.base and not git("for-each-ref", "--count=1", "--contains", commit):
                found.append(f"the unmerged commit {commit[:12]}")
    except GitError as error:
        found.append(f"files that can't be examined ({error})")
    return " and ".join(found)
