"""Git worktrees for work on the side."""

from typing import TYPE_CHECKING

from clio_coder.schemas import worktrees
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Command, Envelope, Manifest
from clio_coder.schemas.policy import FindProjectClosedPaths
from clio_coder.schemas.settings import LoadSettings, Section

if TYPE_CHECKING:
    from clio_coder.kernel.bus import Bus


@hookimpl
def manifest() -> Manifest:
    envelope = Envelope(
        sends=(LoadSettings, worktrees.ListWorktrees, worktrees.RemoveWorktree),
        sends_if_served=(FindProjectClosedPaths,),
        handles=(
            *(worktrees.FindRepository, worktrees.DiffCommits, worktrees.ApplyPatch),
            *(worktrees.ReadRef, worktrees.MoveRef, worktrees.CreateWorktree),
            *(worktrees.CommitWorktree, worktrees.CleanWorktree, worktrees.RemoveWorktree),
            *(worktrees.ListWorktrees, worktrees.SearchCommit, Diagnose),
        ),
    )
    return Manifest("Git worktrees for work on the side", envelope)


@hookimpl
def settings_sections() -> list[type[Section]]:
    return [worktrees.WorktreeSettings]


@hookimpl
def commands() -> list[Command]:
    return [
        Command("worktrees", "cli:list_worktrees", "List or remove the worktrees that were kept"),
        Command("worktrees list", "cli:list_worktrees", "List them, with the work that each holds"),
        Command("worktrees remove", "cli:remove", "Remove one"),
    ]


@hookimpl
def connect(bus: "Bus") -> None:
    from clio_coder.builtin_plugins.worktrees.service import serve

    serve(bus)
