"""The user's own repository. Its refs are recorded and compared; only `export` writes to it."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pygit2
from pygit2.enums import ReferenceFilter, RepositoryOpenFlag

from clio_coder.builtin_plugins.common.fs import git_root
from clio_coder.builtin_plugins.common.git import common_folder
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.builtin_plugins.rewind.records import Pins, Snapshot
from clio_coder.builtin_plugins.rewind.snapshots.store import SnapshotStore
from clio_coder.schemas.errors import UserError

MAX_BRANCHES = 64
STASH = "refs/stash"
GIT_ERRORS = (pygit2.GitError, KeyError, ValueError, OSError)


@contextlib.contextmanager
def _repository(workspace: Path) -> Iterator[pygit2.Repository]:
    if (top := git_root(workspace)) is None:
        raise pygit2.GitError("it is not in a git repository")
    repository = pygit2.Repository(str(top), RepositoryOpenFlag.NO_SEARCH)
    try:
        yield repository
    finally:
        repository.free()


def read_pins(workspace: Path) -> Pins | None:
    """Return None outside a repository, and in one that libgit2 can't read."""
    with contextlib.suppress(*GIT_ERRORS), _repository(workspace) as repository:
        target = repository.references["HEAD"].target
        branch = encodable(target) if isinstance(target, str) else None
        refs = list(islice(repository.references.iterator(ReferenceFilter.BRANCHES), MAX_BRANCHES))
        refs += filter(None, (repository.references.get(name) for name in (branch, STASH) if name))
        head = None if repository.head_is_unborn else str(repository.head.target)
        return Pins(head, branch, {encodable(r.name): str(r.resolve().target) for r in refs})
    return None


def moved_pins(workspace: Path, then: Pins | None) -> list[str]:
    """Say which pinned refs have moved, each with the command that puts it back."""
    if then is None:
        return []
    if (now := read_pins(workspace)) is None:
        was = f" HEAD was at {then.head}." if then.head else ""
        return [f"The git repository is gone or unreadable.{was}"]
    lines = []
    with contextlib.suppress(*GIT_ERRORS), _repository(workspace) as repository:
        for name, commit in then.refs.items():
            ref = repository.references.get(name)
            if name == STASH:
                if not (ref and any(str(entry.oid_new) == commit for entry in ref.log())):
                    lines.append(_moved("The latest stash is gone", "stash", "store", commit))
            elif ref is None or str(ref.resolve().target) != commit:
                what = f"Branch {name.removeprefix('refs/heads/')} {'moved' if ref else 'is gone'}"
                lines.append(_moved(what, "update-ref", name, commit))
    if then.branch and now.branch != then.branch:
        lines.append(_moved("HEAD left its branch", "symbolic-ref", "HEAD", then.branch))
    elif then.head and not then.branch and (now.branch or now.head != then.head):
        lines.append(_moved("HEAD moved", "update-ref", "--no-deref", "HEAD", then.head))
    return lines


def _moved(what: str, *arguments: str) -> str:
    return f"{what}. To put it back: git {shlex.join(arguments)}"


def export(store: SnapshotStore, workspace: Path, snapshot: Snapshot) -> None:
    commit = store.git.references[snapshot.ref].peel(pygit2.Commit).id
    try:
        with _repository(workspace) as repository:
            common = common_folder(Path(repository.path))
            if commit not in repository:
                (common / "objects/pack").mkdir(exist_ok=True)
                builder = pygit2.PackBuilder(store.git)
                builder.add_recur(commit)
                builder.write(common / "objects/pack")
            repository.references.create(snapshot.ref, commit, force=True)
    except GIT_ERRORS as error:
        raise UserError(
            f"Could not export #{snapshot.number} to {workspace}: {error}. "
            f"The snapshot is still {snapshot.ref} in {store.git.path}"
        ) from error


def holds_objects(git_folder: bytes, ids: list[bytes]) -> bool:
    with contextlib.suppress(*GIT_ERRORS):
        objects = pygit2.Repository(os.fsdecode(git_folder), RepositoryOpenFlag.NO_SEARCH).odb
        return all(pygit2.Oid(id_) in objects for id_ in ids)
    return True


def has_ref(git_folder: bytes, name: bytes) -> bool:
    with contextlib.suppress(*GIT_ERRORS):
        repository = pygit2.Repository(os.fsdecode(git_folder), RepositoryOpenFlag.NO_SEARCH)
        return os.fsdecode(name) in repository.references
    return True
