"""Git worktrees for work on the side. The user's branch, index and `git status` never change.

Paths in replies are relative to the top of the working tree. Failures are `UserError`s.
"""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from clio_coder.schemas.bus import Data, Request
from clio_coder.schemas.settings import Section, Settings


class WorktreeSettings(Section):
    path = "fleet.worktrees"

    root: Annotated[str, Meta(min_length=1)] = "disk"
    """Where worktrees go: `disk` (`.clio-coder/worktrees`), `tmpfs`, `auto` or a folder."""
    leave_out: tuple[str, ...] = ()
    """Ignored files that worktrees don't get, written as in `.gitignore`."""


class Repository(Data):
    top: Path
    head: str | None
    """None before the first commit."""
    uncommitted: tuple[str, ...]


class FindRepository(Request[Repository | None]):
    """Reply None if the workspace is in no repository."""

    settings: Settings
    workspace: Path


class Worktree(Data):
    """Always on a detached HEAD. Open a session in it with `OpenSession(tree.workspace,
    project_root=settings.project_root, is_worktree=True, listed=False)`."""

    name: str
    path: Path
    workspace: Path
    """The folder in it that stands where the caller's workspace stood in the repository."""
    base: str
    """The commit that it began at."""
    owner: str
    """The plugin that made it."""
    left_out: tuple[str, ...] = ()
    """Untracked files that were not carried over, being secret or too large."""
    shared: tuple[str, ...] = ()
    """The user's ignored files and folders that it has."""
    linked: tuple[str, ...] = ()
    """What is a read-only link among those, being too large to copy."""


class CreateWorktree(Request[Worktree]):
    settings: Settings
    workspace: Path
    name: str
    """Letters, digits, `.`, `_` and `-`. A name in use is refused."""
    commit: str = "HEAD"
    with_uncommitted: bool = False
    """Begin at a new commit, on no branch, of the workspace as it is now."""
    with_ignored: bool = True
    """Add the user's ignored data and environments."""
    without: tuple[str, ...] = ()
    """Ignored data to leave out, written as in `.gitignore`."""


class Change(Data):
    """All that differs from a worktree's base, as one commit on top of it."""

    commit: str
    """The base itself, if nothing changed."""
    tree: str
    changed: tuple[str, ...]
    """A rename is both its paths."""
    left_out: tuple[str, ...] = ()
    """Repositories that were made inside the worktree, which no commit can hold."""
    outputs: tuple[str, ...] = ()
    """Other files that were made or changed and are in no commit: ignored, or in a submodule."""
    in_submodules: tuple[str, ...] = ()
    """The files of submodules that were changed or deleted. Without them the change is partial."""


class CommitWorktree(Request[Change]):
    """Commit all that isn't ignored, and put the worktree's HEAD there."""

    settings: Settings
    name: str
    message: str


class CleanWorktree(Request[None]):
    """Make the files exactly a commit's: edits go, and whatever was made, ignored or not."""

    settings: Settings
    name: str
    commit: str | None = None
    """By default that of the last `CommitWorktree` or `CleanWorktree`, else the base."""
    without: tuple[str, ...] | None = None
    """As in `CreateWorktree`, from now on."""


class FileChange(Data):
    path: str
    added: int
    removed: int
    """Lines. Both are 0 for a binary file."""


class Patch(Data):
    data: bytes
    """As `git apply` reads it, binary files included."""
    text: str
    """To read: binary files are only named."""
    files: tuple[FileChange, ...]


class DiffCommits(Request[Patch]):
    """Works after the worktree is gone too, while git still has both commits."""

    settings: Settings
    workspace: Path
    old: str
    new: str


class ApplyPatch(Request[tuple[str, ...]]):
    """Change the workspace's files, not its index, and return their paths. Unless all of the
    patch applies cleanly, touch nothing and raise. Only a failed write can leave a part of it."""

    settings: Settings
    workspace: Path
    data: bytes


class SearchCommit(Request[list[str]]):
    """List a commit's text files that match a POSIX extended pattern, or all its files."""

    settings: Settings
    workspace: Path
    commit: str
    pattern: str = ""
    paths: tuple[str, ...] = ()
    """Look only in these."""


class ReadRef(Request[str | None]):
    """Return the commit that a ref or other revision names, if any."""

    settings: Settings
    workspace: Path
    ref: str


class MoveRef(Request[bool]):
    """Compare and swap. Reply False if the ref is not at `old`, or is checked out somewhere."""

    settings: Settings
    workspace: Path
    ref: str
    """In full, below `refs/heads/clio/` or `refs/clio-coder/`."""
    new: str | None
    """None deletes it."""
    old: str | None
    """None if it must not exist yet."""


class RemoveWorktree(Request[str]):
    """Remove it, even under cancellation, and reply "". One with uncommitted work, or a commit
    that no ref holds, is kept: the reply says why. An unknown name is no error."""

    settings: Settings
    name: str
    recorded: bool = False
    """Its work is saved elsewhere or not wanted, so remove it whatever it holds."""


class ListedWorktree(Data):
    worktree: Worktree
    unsaved: str
    """What removing it would lose, or nothing."""


class ListWorktrees(Request[list[ListedWorktree]]):
    """List the project's worktrees that we made, the oldest first."""

    settings: Settings
    prefix: str = ""
