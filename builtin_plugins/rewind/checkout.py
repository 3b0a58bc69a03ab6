"""Compares stored states of a workspace, and the refs of the user's repository."""

import contextlib
import os
import shlex
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pygit2
from pygit2.enums import ReferenceFilter, RepositoryOpenFlag

from clio_coder.builtin_plugins.common.fs import git_root
from clio_coder.builtin_plugins.common.git import common_folder
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.builtin_plugins.rewind.records import Entry, Listing, Pins, Snapshot, Why
from clio_coder.builtin_plugins.rewind.store import SnapshotStore
from clio_coder.schemas.errors import UserError

# The user's own repository. Its refs are pinned and compared, and only `export` writes to it.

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


class Change(NamedTuple):
    """One side may be missing. If both are there, both or neither are folders."""

    path: bytes
    old: Entry | None
    new: Entry | None


class Obstacle(NamedTuple):
    """A path that can't be put back, since what is there now has no copy."""

    path: bytes
    why: Why
    wanted: Entry


class Comparison:
    """`changes` are in an order in which they can be made. Paths are below the workspace.

    What either side left out is never changed: nobody knows what it held, or nobody has a copy.
    """

    def __init__(
        self, store: SnapshotStore, old: bytes, new: bytes, only: Sequence[bytes] = ()
    ) -> None:
        self._store, self._only = store, only
        self.changes: list[Change] = []
        self.obstacles: list[Obstacle] = []
        if old != new:
            self._folder(b"", store.listing(old), store.listing(new))

    def _folder(self, prefix: bytes, old: Listing, new: Listing) -> Why | None:
        """Compare two folders. Return why something of the old one has to stay, if it does."""
        stays = next(iter(old.left_out.values()), None)
        for name in sorted(old.entries.keys() | new.entries.keys()):
            before, after, path = old.entries.get(name), new.entries.get(name), prefix + name
            if before == after or name in new.left_out:
                continue
            if not self._is_wanted(path):
                stays = stays or "ignored"
            elif after and name in old.left_out:
                self.obstacles.append(Obstacle(path, old.left_out[name], after))
            else:
                stays = self._entry(path, before, after) or stays
        return stays

    def _is_wanted(self, path: bytes) -> bool:
        """Whether a path is one of those asked for, lies in one, or leads to one."""
        here = path + b"/"
        return not self._only or any(
            here.startswith(only + b"/") or only.startswith(here) for only in self._only
        )

    def _entry(self, path: bytes, old: Entry | None, new: Entry | None) -> Why | None:
        if old and new and old.is_folder == new.is_folder:
            if old.is_folder and old.id != new.id:
                self._folder(path + b"/", self._store.listing(old.id), self._store.listing(new.id))
            if not old.is_folder or old.mode != new.mode:
                self.changes.append(Change(path, old, new))
            return None
        if old:
            listing = self._store.listing(old.id) if old.is_folder else Listing()
            if stays := self._folder(path + b"/", listing, Listing()):
                self.obstacles += [Obstacle(path, stays, new)] if new else []
                return stays
            self.changes.append(Change(path, old, None))
        if new:
            self.changes.append(Change(path, None, new))
            if new.is_folder:
                self._folder(path + b"/", Listing(), self._store.listing(new.id))
        return None


def paths_of(store: SnapshotStore, path: bytes, entry: Entry) -> Iterator[bytes]:
    """Yield a stored path, and all those below it."""
    yield path
    if entry.is_folder:
        for name, below in store.listing(entry.id).entries.items():
            yield from paths_of(store, path + b"/" + name, below)
