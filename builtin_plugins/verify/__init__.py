"""Runs the project's checks."""

from clio_coder.builtin_plugins.common.plugin import Plugin
from clio_coder.builtin_plugins.verify.contract import Verify
from clio_coder.schemas.checks import (
    AddCheck,
    CheckWork,
    FindGoal,
    FindOutputs,
    FreezeCheck,
    ListChecks,
    RunCheck,
)
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.rewind import CopyTurnStart
from clio_coder.schemas.sandbox import ExplainCommandEffects, RunToEnd
from clio_coder.schemas.sessions import Notice, ReadJournal
from clio_coder.schemas.settings import LoadSettings
from clio_coder.schemas.tools import CallTool, Tool
from clio_coder.schemas.worktrees import (
    CleanWorktree,
    CommitWorktree,
    CreateWorktree,
    RemoveWorktree,
)

PLUGIN = Plugin(
    __name__,
    {
        Tool("verify", Verify): "running:verify",
        ListChecks: "running:list_checks",
        FreezeCheck: "running:freeze",
        RunCheck: "running:run_check",
        FindOutputs: "running:find_outputs",
        AddCheck: "cli:add_from_form",
        FindGoal: "completion:find_goal",
        CheckWork: "completion:check_work",
        Command("verifiers", "Declare and run the project's checks"): "cli:inspect",
        Command("verifiers inspect", "List the declared and discovered checks"): "cli:inspect",
        Command("verifiers discover", "List the checks that the project suggests"): "cli:discover",
        Command("verifiers validate", "Check the catalog and the files it names"): "cli:validate",
        Command("verifiers dry-run", "Run one check, with no model"): "cli:dry_run",
        Command("verifiers baseline", "Record a check's baseline or reference"): "cli:baseline",
        Command("verifiers author", "Declare the discovered checks"): "cli:author",
        Command("verifiers add", "Declare a check"): "cli:add",
        Command("verifiers edit", "Change a check"): "cli:edit",
        Command("verifiers rename", "Give a check another id"): "cli:rename",
        Command("verifiers remove", "Remove a check"): "cli:remove",
    },
    sends=(
        *(RunToEnd, ExplainCommandEffects, LoadSettings, CreateWorktree, RemoveWorktree),
        *(CommitWorktree, CleanWorktree),
        *(ListChecks, CallTool, ReadJournal, Notice),
    ),
    sends_if_served=(CopyTurnStart,),
)
