"""The entries of a campaign's journal, and the state that they add up to."""

from datetime import datetime
from typing import Any

from msgspec import field, structs

from clio_coder.builtin_plugins.common.text import timestamp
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


class Line(Data, tag_field="type", rename="camel", kw_only=True):
    at: str = field(default_factory=timestamp)


class Opened(Line, tag="opened"):
    pass


class Resumed(Line, tag="resumed"):
    pass


class Calibrated(Line, tag="aa"):
    samples: str
    digest: str
    grade: Grade
    noisy: bool
    allowed: bool
    warnings: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()


class Stopped(Line, tag="stopped"):
    reason: StopReason
    detail: str
    best: str
    is_final: bool = False


class Step(Line):
    iteration: int


class Started(Step, tag="iteration-started"):
    parent: str
    worktree: str


class AgentFinished(Step, tag="agent-finished"):
    exit_code: int
    summary: str
    cost: Cost


class Committed(Step, tag="committed"):
    commit: str
    tree: str
    changed: tuple[str, ...]


class Rebased(Committed, tag="rebased"):
    parent: str


class Measured(Step, tag="measured"):
    samples: str
    digest: str


class Graded(Step, tag="graded"):
    grade: Grade
    confirmation: Grade | None
    gates: tuple[str, ...]
    """Those that passed, which is all of them."""


class Ratcheted(Step, tag="ratcheted"):
    old: str = field(name="from")
    new: str = field(name="to")


class Reviewed(Step, tag="reviewed"):
    review: Review


class Archived(Step, tag="archived"):
    reason: ArchiveReason
    detail: str


Entry = (
    Opened | Resumed | Calibrated | Stopped | Started | AgentFinished | Committed | Rebased
    | Measured | Graded | Ratcheted | Reviewed | Archived
)  # fmt: skip


class CampaignState:
    """A campaign as its journal tells it. Nothing else holds state, so a resume is just a read."""

    def __init__(self, campaign: Campaign) -> None:
        self.best = campaign.base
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
            case Step(iteration=number):
                known = self.iterations[number]
                self.iterations[number] = structs.replace(known, **self._changes(entry))

    def _changes(self, step: Step) -> dict[str, Any]:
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

    def having(self, *states: str) -> list[Iteration]:
        return [one for one in self.iterations.values() if one.state in states]

    @property
    def unfinished(self) -> list[Iteration]:
        return self.having("attempting", "measuring")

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
