"""Workers: child sessions that take tasks off the agent, each in its own sandbox and worktree."""

from clio_coder.builtin_plugins.common.plugin import Guard, Plugin, When
from clio_coder.builtin_plugins.workers import contract
from clio_coder.builtin_plugins.workers.contract import may_dispatch
from clio_coder.schemas import worktrees
from clio_coder.schemas.agent import AddNote, Assign, Interrupt, RequireTool
from clio_coder.schemas.rewind import RecordChanges
from clio_coder.schemas.sessions import CloseSession, GetSession, Notice, OpenSession
from clio_coder.schemas.tools import AdmitCall, Tool, VetCall
from clio_coder.schemas.views import SlashCommand, ViewCleared, ViewShown

RUN = SlashCommand("run", "Give a task to a worker", "<agent> <task>")
REVIEW = SlashCommand("review", "Have changes reviewed", "[branch | commit]", yields=True)

PLUGIN = Plugin(
    __name__,
    {
        When(may_dispatch, RUN): "dispatch:run_command",
        When(may_dispatch, REVIEW): "dispatch:review_command",
        Tool("dispatch", contract.Dispatch): "dispatch:dispatch",
        Guard(AdmitCall, "hooks"): "guard:admit",
    },
    sends=(
        *(OpenSession, GetSession, CloseSession, Assign, AddNote, RequireTool, Interrupt),
        *(VetCall, RecordChanges, Notice, ViewShown, ViewCleared),
    ),
    sends_if_served=(
        *(worktrees.FindRepository, worktrees.CreateWorktree, worktrees.CommitWorktree),
        *(worktrees.DiffCommits, worktrees.ApplyPatch, worktrees.RemoveWorktree),
    ),
    settings=[
        *(contract.FleetSettings, contract.DefaultRoute),
        *(contract.FleetLimits, contract.FleetPermissions),
    ],
    prompt_sections=contract.prompt_sections_for,
)
