"""Research campaigns: attempts to move one measured number, and the evidence for each verdict.

A request's `workspace` is any folder of the project. Failures are `UserError`s.
"""

from pathlib import Path
from typing import Literal

from clio_coder.schemas.bus import Data, Event, Request
from clio_coder.schemas.checks import Check
from clio_coder.schemas.conversation import Usage
from clio_coder.schemas.sessions import ModelChoice
from clio_coder.schemas.settings import Settings

Classification = Literal["improved", "regressed", "unchanged", "inconclusive"]
ArchiveReason = Literal[
    "agent-failed", "no-op", "duplicate", "out-of-scope", "protected",
    "measure-failed", "gate-failed", "not-improved", "ratchet-lost", "interrupted",
]  # fmt: skip
StopReason = Literal[
    "max-iterations", "max-wall-minutes", "max-cost-usd",
    "noisy", "budget-unenforceable", "error", "stopped",
]  # fmt: skip


class Stored(Data, rename="camel"):
    """Spelled as in a campaign's files and in `--json`."""


class Objective(Stored):
    check: str
    metric: str
    direction: Literal["min", "max"]
    min_improvement: float = 0.05
    trials: int = 5


class Budget(Stored):
    max_iterations: int
    max_wall_minutes: float | None = None
    max_cost_usd: float | None = None
    allow_unpriced: bool = False


class AgentChoice(Stored):
    goal: str = ""
    target: str | None = None
    model: str | None = None
    autonomy: Literal["default", "yolo"] = "default"


class Plan(Stored):
    """What the user asks for."""

    objective: Objective
    budget: Budget
    gates: tuple[str, ...] = ()
    scope: tuple[str, ...] = ()
    """Globs from the top of the repository. With none, all that isn't protected may change."""
    agent: AgentChoice = AgentChoice()
    allow_noisy: bool = False
    keep: bool = False
    """Whether the attempts' worktrees stay."""
    parallel: int = 1
    executor: Literal["local", "slurm"] = "local"


class Campaign(Plan, kw_only=True):
    """The plan, and all that was fixed at the start."""

    version: int
    id: str
    created_at: str
    project: str
    base: str
    ref: str
    protected: tuple[str, ...]
    checks: tuple[Check, ...]
    check_digest: str
    seed: int
    resamples: int
    clio_version: str
    warnings: tuple[str, ...] = ()
    """What the user was told at the start."""


class Pair(Stored):
    base: float
    candidate: float


class Samples(Stored):
    iteration: int | Literal["aa"]
    metric: str
    base_commit: str
    candidate_commit: str
    pairs: tuple[Pair, ...]
    confirmation: tuple[Pair, ...] = ()
    """The fresh round that a winner of `pairs` has to win too."""


class Interval(Stored):
    low: float
    high: float


class Grade(Stored):
    verdict: Classification
    classification: Classification
    """What the medians alone say."""
    base_median: float
    candidate_median: float
    delta: float | None
    """The candidate's change as a fraction of the base. None if only the base is 0."""
    ci: Interval | None
    seed: int
    resamples: int


class Cost(Stored):
    kind: Literal["measured", "estimated", "free", "unknown"]
    usd: float | None = None
    """Where the kind is unknown, this is the part that has a price, if any has."""


class Review(Stored):
    """What the judge found in a winning diff."""

    alters_measurement: bool | None
    """None if it gave no verdict."""
    reason: str
    cost: Cost


class Iteration(Stored):
    iteration: int
    parent: str
    worktree: str
    state: Literal["attempting", "measuring", "kept", "archived"] = "attempting"
    summary: str = ""
    """The agent's own account."""
    cost: Cost | None = None
    commit: str | None = None
    tree: str | None = None
    changed: tuple[str, ...] = ()
    samples: Samples | None = None
    grade: Grade | None = None
    confirmation: Grade | None = None
    reason: ArchiveReason | None = None
    detail: str = ""
    review: Review | None = None


class Calibration(Stored):
    """The base, measured against itself."""

    grade: Grade
    noisy: bool
    allowed: bool
    samples: Samples | None = None


class Stop(Stored):
    reason: StopReason
    detail: str = ""
    is_final: bool = False
    """Whether it failed in a way that resuming can't mend."""


class Spend(Stored):
    iterations: int
    wall_minutes: float
    cost_usd: float | None
    """None if any attempt's cost is unknown."""
    known_cost_usd: float
    unpriced_runs: int


class Point(Stored):
    """An attempt on the plot: its paired change, applied to the value of its parent."""

    iteration: int
    value: float | None
    is_kept: bool
    best: float
    trials: tuple[float, ...] = ()
    label: str = ""


class Row(Stored):
    """An attempt in words. The figures are those of its fresh round, if it had one."""

    iteration: int
    verdict: str
    medians: str
    change: str
    interval: str
    review: str


class Summary(Stored):
    """Every figure and state that is shown of a campaign, worked out once for all front ends."""

    state: Literal["running", "finished", "failed", "stopped", "interrupted"]
    can_resume: bool
    headline: str
    base: float | None
    best: float | None
    change: float | None
    tiles: dict[str, str]
    plan: dict[str, str]
    warnings: tuple[str, ...]
    rows: tuple[Row, ...]
    points: tuple[Point, ...]
    ticks: tuple[tuple[float, str], ...]


class Status(Stored):
    id: str
    state: Literal["running", "stopped", "interrupted"]
    """Interrupted: its process ended without a word, as by a kill or a power cut."""
    stop: Stop | None
    best: str
    """The commit that the campaign's branch should be at."""
    ratchets: int
    spend: Spend
    aa: Calibration | None
    iterations: tuple[Iteration, ...]
    campaign: Campaign
    summary: Summary


class Report(Stored):
    status: Status
    problems: tuple[str, ...]
    """Where the saved samples don't bear the journal out."""
    notes: tuple[str, ...] = ()


class ListCampaigns(Request[list[Status]]):
    """List the project's campaigns without their samples, the newest first."""

    workspace: Path


class GetCampaign(Request[Status]):
    """Return a campaign, by default the latest, with its samples."""

    workspace: Path
    id: str | None = None


class ReportCampaign(Request[Report]):
    """Compute every verdict again from the saved samples."""

    workspace: Path
    id: str | None = None


class DiffAttempt(Request[str]):
    workspace: Path
    id: str
    iteration: int


class ReviewGain(Request[tuple[bool | None, str, Usage] | None]):
    """Have the judge read a diff for changes to how a number is measured.

    Reply with its verdict, reason and spend, or None where there is no judge.
    """

    settings: Settings
    choice: ModelChoice
    """The attempts' model, which judges unless the judge has its own."""
    measurement: str
    diff: str
    why_not: str = ""
    """If given, ask nothing, and reply with this in place of a verdict."""


class StartCampaign(Request[Status]):
    """Reply once it has begun. It runs in the background until it stops or this process ends."""

    workspace: Path
    plan: Plan


class ResumeCampaign(Request[Status]):
    workspace: Path
    id: str


class WaitForCampaign(Request[Status]):
    """Reply once it no longer runs."""

    workspace: Path
    id: str


class StopCampaign(Request[Status]):
    """Stop it, whichever process runs it, and reply once it has stopped."""

    workspace: Path
    id: str | None = None


class CampaignProgress(Event):
    """One step of a campaign that this process runs. `GetCampaign` has the whole picture."""

    id: str
    text: str
    iteration: int | None = None
