"""A worktree's life: made, committed, cleaned and removed."""

import contextlib
import os
import shutil
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from clio_coder.builtin_plugins.common.paths import resolved
from clio_coder.builtin_plugins.common.records import open_up, remove_tree
from clio_coder.builtin_plugins.common.text import counted, encodable, one_line, timestamp
from clio_coder.builtin_plugins.worktrees import content, staging
from clio_coder.builtin_plugins.worktrees.git import Git, GitError
from clio_coder.builtin_plugins.worktrees.places import make_root
from clio_coder.builtin_plugins.worktrees.records import VERSION, Record, Records, is_name
from clio_coder.schemas import worktrees
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.policy import PathList


def create(
    request: worktrees.CreateWorktree, owner: str, withheld: list[PathList]
) -> worktrees.Worktree:
    if not is_name(request.name):
        raise UserError(f"{one_line(request.name)!r} can't name a worktree.")
    records = Records(request.settings)
    source = records.need(request.workspace)
    record = _plan(request, source, owner)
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
        _settle(records, record, git, record.base)
        _fill(records, record, withheld)
        Path(record.workspace).mkdir(parents=True, exist_ok=True)
    except BaseException:
        _delete(records, record)
        raise
    return record.worktree


def commit(request: worktrees.CommitWorktree) -> worktrees.Change:
    records = Records(request.settings)
    record = records.get(request.name)
    git = records.git(record)
    tree, left_out = staging.write_tree(git, lambda path: encodable(path) not in record.added)
    left_out = [path for path in left_out if path.endswith("/")]
    commit = staging.commit_tree(git, tree, record.base, request.message)
    _settle(records, record, git, commit)
    changed = git.paths("diff-tree", "-r", *staging.NAMES_ONLY, record.base, commit)
    outputs = tuple(sorted(content.outputs(git, record.added, left_out)))
    return worktrees.Change(commit, tree, _names(changed), _names(left_out), outputs)


def clean(request: worktrees.CleanWorktree, withheld: list[PathList]) -> None:
    records = Records(request.settings)
    record = records.get(request.name)
    git = records.git(record)
    commit = git.need_commit(request.commit) if request.commit else record.settled
    try:
        _reset(git, commit)
    except (GitError, PermissionError):
        open_up(git.top)
        _reset(git, commit)
    _settle(records, record, git, commit)
    _fill(records, records.get(record.name), withheld)
    Path(record.workspace).mkdir(parents=True, exist_ok=True)


def remove(request: worktrees.RemoveWorktree) -> str:
    records = Records(request.settings)
    if (record := records.find(request.name)) is None:
        return ""
    if not request.recorded and (work := _unsaved(records, record)):
        return f"Kept {record.path}: it has {work}."
    _delete(records, record)
    return ""


def list_all(request: worktrees.ListWorktrees) -> list[worktrees.ListedWorktree]:
    records = Records(request.settings)
    wanted = [record for record in records.all() if record.name.startswith(request.prefix)]
    return [worktrees.ListedWorktree(r.worktree, _unsaved(records, r)) for r in wanted]


def _fill(records: Records, record: Record, withheld: list[PathList]) -> None:
    if origin := record.origin and records.locate(Path(record.origin)):
        chosen = withheld if record.with_ignored else None
        filler = content.Filler(Path(record.path), chosen, record.with_uncommitted)
        filler.fill(origin, records.git(record))
        if filler.added != record.added:
            records.save(structs.replace(record, added=filler.added))


def _delete(records: Records, record: Record) -> None:
    remove_tree(Path(record.path))
    with records.registry_locked():
        remove_tree(record.own_folder)
        with contextlib.suppress(OSError):
            record.own_folder.parent.rmdir()
    records.forget(record)


def _plan(request: worktrees.CreateWorktree, source: Git, owner: str) -> Record:
    base, left_out = source.need_commit(request.commit), list[str]()
    path = make_root(request.settings) / request.name
    if request.with_uncommitted:
        base, left_out = staging.commit_as_it_is(source, base)
    common = resolved(source.top / source.line("rev-parse", "--git-common-dir"))
    workspace = path / resolved(request.workspace).relative_to(source.top)
    return Record(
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
        origin=above.origin if (above := _record_at(request, source.top)) else str(source.top),
        with_uncommitted=request.with_uncommitted,
        with_ignored=request.with_ignored,
    )


def _record_at(request: worktrees.CreateWorktree, top: Path) -> Record | None:
    record = Records(request.settings).find(top.name)
    return record if record and record.path == str(top) else None


def _names(paths: list[str]) -> tuple[str, ...]:
    return tuple(map(encodable, paths))


def _reset(git: Git, commit: str) -> None:
    git("read-tree", "--reset", "-u", commit)
    git("clean", "-ffdxq")
    # `git clean` passes by what is in submodules, and anything named .git in a tracked folder.
    submodules = [git.top / path for path, _ in staging.submodules(git)]
    names = set(map(os.path.dirname, git.paths("ls-files")))
    folders = {folder for name in names for folder in (Path(name), *Path(name).parents)} - {Path()}
    for path in (*submodules, *(git.top / folder / ".git" for folder in folders)):
        if os.path.lexists(path) and resolved(path.parent) == path.parent:
            remove_tree(path)
    for folder in submodules:
        folder.mkdir(exist_ok=True)


def _settle(records: Records, record: Record, git: Git, commit: str) -> None:
    """Make git, as it is run inside the worktree, agree with us."""
    assert git.index
    own = record.own_folder
    # Any of these may have become a link, which a plain write would follow.
    for path in (own / "logs", own / "index", own / "HEAD.lock"):
        remove_tree(path)
    pointer, text = git.top / ".git", os.fsencode(f"gitdir: {own}\n")
    if not _holds(pointer, text):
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


def _holds(path: Path, data: bytes) -> bool:
    is_plain = path.is_file() and not path.is_symlink() and path.stat().st_size == len(data)
    return is_plain and path.read_bytes() == data


def _unsaved(records: Records, record: Record) -> str:
    """Say what only this worktree holds."""
    if not os.path.isdir(record.common):
        return "files of a repository that is gone" if os.path.isdir(record.path) else ""
    git, found = records.git(record), []
    try:
        if not git.top.is_dir():
            git = replace(git, top=Path(record.common))
        elif paths := [
            path
            for path in staging.unstaged(git)
            if not content.is_as_added(git.top, path, record.added)
        ]:
            found.append(f"uncommitted work in {counted(len(paths), 'file')}")
        # The task may have asked for such results. A campaign never uses them.
        if record.owner in ("workers", "arena") and os.path.isdir(record.path):
            untracked = staging.untracked(git)
            if ignored := set(content.outputs(git, record.added, untracked)):
                found.append(counted(len(ignored), "ignored path"))
        for commit in dict.fromkeys(filter(None, (git.commit_at("HEAD"), record.settled))):
            if commit != record.base and not git("for-each-ref", "--count=1", "--contains", commit):
                found.append(f"the unmerged commit {commit[:12]}")
    except GitError as error:
        found.append(f"files that can't be examined ({error})")
    return " and ".join(found)
