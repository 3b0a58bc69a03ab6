"""The entries of a campaign's journal, the state that they add up to, and when it must stop."""

import math
from datetime import datetime
from typing import Any

from msgspec import field, structs

from clio_coder.builtin_plugins.common.text import counted, timestamp
from clio_coder.builtin_plugins.research.reporting import formatting
from clio_coder.builtin_plugins.research.stats import has_won
from clio_coder.schemas.bus import Data
from clio_coder.schemas.research import (
    ArchiveReason,
    Calibration,
    Campaign,
    Cost,
    Grade,
    Iteration,
    Review,
    Spend,
    Stop,
    StopReason,
)


class BaseEntry(Data, tag_field="type", rename="camel", kw_only=True):
    at: str = field(default_factory=timestamp)


class Opened(BaseEntry, tag="opened"):
    pass


class Resumed(BaseEntry, tag="resumed"):
    pass


class Calibrated(BaseEntry, tag="aa"):
    samples: str
    digest: str
    grade: Grade
    noisy: bool
    allowed: bool
    warnings: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()


class Stopped(BaseEntry, tag="stopped"):
    reason: StopReason
    detail: str
    best: str
    is_final: bool = False


class AttemptEntry(BaseEntry):
    iteration: int


class Started(AttemptEntry, tag="iteration-started"):
    parent: str
    worktree: str


class AgentFinished(AttemptEntry, tag="agent-finished"):
    exit_code: int
    summary: str
    cost: Cost


class Committed(AttemptEntry, tag="committed"):
    commit: str
    tree: str
    changed: tuple[str, ...]


class Rebased(Committed, tag="rebased"):
    parent: str


class Measured(AttemptEntry, tag="measured"):
    samples: str
    digest: str


class Graded(AttemptEntry, tag="graded"):
    grade: Grade
    confirmation: Grade | None
    gates: tuple[str, ...]
    """Those that passed, which is all of them."""


class Ratcheted(AttemptEntry, tag="ratcheted"):
    old: str = field(name="from")
    new: str = field(name="to")


class Reviewed(AttemptEntry, tag="reviewed"):
    review: Review


class Archived(AttemptEntry, tag="archived"):
    reason: ArchiveReason
    detail: str


Entry = (
    Opened | Resumed | Calibrated | Stopped | Started | AgentFinished | Committed | Rebased
    | Measured | Graded | Ratcheted | Reviewed | Archived
)  # fmt: skip


class CampaignState:
    """A campaign as its journal tells it. Nothing else holds state, so a resume is just a read."""

    def __init__(self, campaign: Campaign) -> None:
        self.campaign, self.best = campaign, campaign.base
        self.calibration: Calibrated | None = None
        self.stop: Stop | None = None
        self.iterations: dict[int, Iteration] = {}
        self.exit_codes: dict[int, int] = {}
        self.measured: dict[int, Measured] = {}
        self._seconds = 0.0
        self._last: datetime | None = None

    def add(self, entry: Entry) -> None:
        now = datetime.fromisoformat(entry.at)
        if self._last and not isinstance(entry, Resumed):
            self._seconds += max((now - self._last).total_seconds(), 0)
        self._last = now
        match entry:
            case Resumed():
                self.stop = None
            case Calibrated():
                self.calibration = entry
            case Stopped():
                self.stop = Stop(entry.reason, entry.detail, entry.is_final)
            case Started(iteration=number):
                self.iterations[number] = Iteration(number, entry.parent, entry.worktree)
            case AttemptEntry(iteration=number):
                known = self.iterations[number]
                self.iterations[number] = structs.replace(known, **self._changes(entry))

    def _changes(self, step: AttemptEntry) -> dict[str, Any]:
        match step:
            case AgentFinished():
                self.exit_codes[step.iteration] = step.exit_code
                return {"state": "measuring", "summary": step.summary, "cost": step.cost}
            case Committed():
                self.measured.pop(step.iteration, None)
                moved = {"parent": step.parent} if isinstance(step, Rebased) else {}
                commit = {"commit": step.commit, "tree": step.tree, "changed": step.changed}
                return {**commit, **moved, "grade": None, "confirmation": None}
            case Measured():
                self.measured[step.iteration] = step
            case Graded():
                return {"grade": step.grade, "confirmation": step.confirmation}
            case Ratcheted():
                self.best = step.new
                return {"state": "kept"}
            case Reviewed():
                return {"review": step.review}
            case Archived():
                return {"state": "archived", "reason": step.reason, "detail": step.detail}
        return {}

    def in_state(self, *states: str) -> list[Iteration]:
        return [one for one in self.iterations.values() if one.state in states]

    @property
    def unfinished(self) -> list[Iteration]:
        return self.in_state("attempting", "measuring")

    @property
    def winners(self) -> list[Iteration]:
        """The attempts that won both rounds, and are not on the branch yet."""
        return list(filter(has_won, self.unfinished))

    @property
    def aa(self) -> Calibration | None:
        found = self.calibration
        return Calibration(found.grade, found.noisy, found.allowed) if found else None

    @property
    def spend(self) -> Spend:
        costs = [one.cost for one in self.iterations.values() if one.cost]
        reviews = [one.review.cost for one in self.iterations.values() if one.review]
        known = round(sum(cost.usd or 0 for cost in costs + reviews), 9)
        unpriced = sum(cost.kind == "unknown" for cost in costs)
        total = None if unpriced else known
        return Spend(len(self.iterations), self._seconds / 60, total, known, unpriced)

    @property
    def seconds_left(self) -> float:
        limit = self.campaign.budget.max_wall_minutes or math.inf
        return max(limit - self.spend.wall_minutes, 0) * 60

    @property
    def is_over(self) -> bool:
        """Whether it has stopped with nothing left for a resume to do."""
        return bool(self.stop and not self.unfinished and self.reason_to_stop())

    def out_of_time(self) -> Stop:
        minutes = self.campaign.budget.max_wall_minutes
        return Stop("max-wall-minutes", f"Its {minutes:g} minutes are up.")

    def reason_to_stop(self) -> Stop | None:
        budget, spend, aa = self.campaign.budget, self.spend, self.aa
        if aa and aa.noisy and not aa.allowed:
            return Stop(
                "noisy",
                f"The base differs from itself by {formatting.change(aa.grade)}. Use a quieter "
                "machine, a longer benchmark or a larger minimum improvement, or allow a noisy "
                "measurement.",
            )
        if budget.max_cost_usd is not None:
            if spend.unpriced_runs and not budget.allow_unpriced:
                return Stop(
                    "budget-unenforceable",
                    "An attempt had no price, so the cost limit can't be kept. Give the target a "
                    "`pricing` in settings.yaml, or allow an unpriced model.",
                )
            if spend.known_cost_usd >= budget.max_cost_usd:
                spent = f"Spent ${spend.known_cost_usd:.2f} of ${budget.max_cost_usd:.2f}."
                return Stop("max-cost-usd", spent)
        if self.seconds_left <= 0:
            return self.out_of_time()
        if spend.iterations >= budget.max_iterations:
            return Stop("max-iterations", f"Made {counted(spend.iterations, 'attempt')}.")
        return None
