"""Git worktrees for work on the side."""

from clio_coder.builtin_plugins.common.plugin import Plugin
from clio_coder.schemas import worktrees
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.policy import FindProjectClosedPaths
from clio_coder.schemas.sandbox import DescribeSandbox
from clio_coder.schemas.settings import LoadSettings

PLUGIN = Plugin(
    __name__,
    {
        worktrees.CreateWorktree: "service:create",
        worktrees.CleanWorktree: "service:clean",
        worktrees.RemoveWorktree: "service:remove",
        Diagnose: "service:diagnose",
        worktrees.CommitWorktree: "trees:commit",
        worktrees.ListWorktrees: "trees:list_all",
        worktrees.FindRepository: "service:find_repository",
        worktrees.DiffCommits: "service:diff",
        worktrees.SearchCommit: "service:search",
        worktrees.ApplyPatch: "service:apply",
        worktrees.ReadRef: "service:read_ref",
        worktrees.MoveRef: "service:move_ref",
        Command("worktrees", "List or remove the worktrees that were kept"): "service:list_kept",
        Command("worktrees list", "List them, with the work that each holds"): "service:list_kept",
        Command("worktrees remove", "Remove one"): "service:remove_kept",
    },
    sends=(LoadSettings, DescribeSandbox, worktrees.ListWorktrees, worktrees.RemoveWorktree),
    sends_if_served=(FindProjectClosedPaths,),
    settings=[worktrees.WorktreeSettings],
)
