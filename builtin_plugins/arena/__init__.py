"""Blind matches between models."""

from clio_coder.builtin_plugins.common.plugin import Plugin
from clio_coder.schemas import arena, sessions, worktrees
from clio_coder.schemas.agent import Assign
from clio_coder.schemas.checks import FindOutputs, FreezeCheck, RunCheck
from clio_coder.schemas.models import ResolveRoute
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.settings import LoadSettings

PLUGIN = Plugin(
    __name__,
    {
        arena.RunMatch: "service:Arena.run",
        arena.ListMatches: "service:Arena.list_matches",
        arena.ShowMatch: "service:Arena.show",
        arena.CastVote: "service:Arena.vote",
        arena.GetStandings: "service:Arena.standings",
        arena.ApplyEntry: "service:Arena.apply",
        Command("arena", "Compare models blind, on your own task"): "cli:list_matches",
        Command("arena run", "Give one prompt to two to four models"): "cli:run",
        Command("arena list", "List the matches"): "cli:list_matches",
        Command("arena show", "Show what each contender made"): "cli:show",
        Command("arena vote", "Choose the best, and learn who was who"): "cli:vote",
        Command("arena apply", "Put a contender's change into your files"): "cli:apply",
        Command("arena standings", "Count the votes"): "cli:standings",
    },
    sends=(
        *(arena.RunMatch, arena.ListMatches, arena.ShowMatch, arena.CastVote),
        *(arena.GetStandings, arena.ApplyEntry, arena.MatchProgress, arena.MatchLeftOut),
        *(LoadSettings, ResolveRoute, FreezeCheck, RunCheck, FindOutputs),
        *(sessions.OpenSession, sessions.CloseSession, sessions.ReadJournal, Assign),
        *(sessions.GetSessionTotals, sessions.ExportSession, worktrees.FindRepository),
        *(worktrees.CreateWorktree, worktrees.CommitWorktree, worktrees.CleanWorktree),
        *(worktrees.RemoveWorktree, worktrees.DiffCommits, worktrees.ApplyPatch),
    ),
    wired_by_commands=(arena.MatchProgress, arena.MatchLeftOut),
)
