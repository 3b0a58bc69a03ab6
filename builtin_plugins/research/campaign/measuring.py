"""Measures one change against its base: its gates, then rounds of paired trials."""

import contextlib
import math
from typing import Literal

from msgspec.structs import replace

from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.research import stats
from clio_coder.builtin_plugins.research.campaign.attempt import (
    AttemptOrder,
    AttemptResult,
    run_attempt,
)
from clio_coder.builtin_plugins.research.store import CampaignContext
from clio_coder.schemas.bus import Data
from clio_coder.schemas.checks import CheckResult, FindOutputs, RunCheck
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.research import Pair
from clio_coder.schemas.worktrees import CleanWorktree, Worktree

Failure = Literal["measure-failed", "gate-failed", "base-failed"]
BASE_RETRIES = 2
# Of equal length, since even the length of a path can shift a timing.
SIDES = ("a", "b")


class MeasureOrder(Data, tag="measure"):
    iteration: int
    """0 measures the base against itself."""
    base: str
    candidate: str
    outputs: tuple[str, ...] = ()
    """The user's ignored files that the worktrees must lack. The first measurement finds them."""

    @property
    def step(self) -> str:
        return f"measure-{self.iteration:04}-{self.candidate[:8]}"


class MeasureResult(Data):
    pairs: tuple[Pair, ...] = ()
    confirmation: tuple[Pair, ...] = ()
    failure: Failure | None = None
    detail: str = ""
    """Why it failed. For the base: the gates that it fails itself."""
    outputs: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()


class MeasureFailed(Exception):
    """Ends a measurement early."""

    def __init__(self, reason: Failure, detail: str) -> None:
        self.result = MeasureResult(failure=reason, detail=one_line(detail, 600))


async def measure(context: CampaignContext, order: MeasureOrder) -> MeasureResult:
    try:
        if not order.iteration:
            checks = tuple(context.store.checks().values())
            search = FindOutputs(context.settings, context.top, order.base, checks)
            order = replace(order, outputs=await context.bus.request(search))
        base = await context.fresh_worktree(SIDES[0], order.base, order.outputs)
        candidate = await context.fresh_worktree(SIDES[1], order.candidate, order.outputs)
        trials = Trials(context, order, base, candidate)
        return await (trials.compare() if order.iteration else trials.calibrate())
    except MeasureFailed as failed:
        return failed.result
    finally:
        for side in SIDES:
            await context.discard_worktree(side)


class Trials:
    """Runs the checks of one measurement in its two worktrees."""

    def __init__(
        self, context: CampaignContext, order: MeasureOrder, base: Worktree, candidate: Worktree
    ) -> None:
        self._context, self._order, self._base, self._candidate = context, order, base, candidate
        self._objective, self._checks = context.campaign.objective, context.store.checks()
        self._seed = context.campaign.seed + order.iteration
        self._used: set[str] = set()

    async def calibrate(self) -> MeasureResult:
        pairs = await self._round(stats.CALIBRATION, "Measuring the base against itself")
        failures = [await self._try_gate(gate) for gate in self._context.campaign.gates]
        detail, outputs = one_line(" ".join(failures), 600), self._order.outputs
        return MeasureResult(pairs, detail=detail, outputs=outputs, shared=self._base.shared)

    async def compare(self) -> MeasureResult:
        for gate in self._context.campaign.gates:
            if failure := await self._try_gate(gate):
                raise MeasureFailed("gate-failed", failure)
        pairs = await self._round(stats.SCREENING, "Measuring")
        if not stats.is_win(stats.grade(pairs, self._objective, self._seed, stats.SCREENING)):
            return MeasureResult(pairs)
        return MeasureResult(pairs, await self._round(stats.CONFIRMATION, "Confirming afresh"))

    async def _try_gate(self, gate: str) -> str:
        result = await self._run(gate, self._candidate)
        return "" if result.passed else f"The gate {gate} failed: {_failure_text(result)}"

    async def _round(self, kind: stats.Round, doing: str) -> tuple[Pair, ...]:
        pairs: list[Pair] = []
        while wanted := stats.pairs_wanted(pairs, self._objective, self._seed, kind):
            more = f"{wanted} more pairs, to be sure" if pairs else counted(wanted, "pair")
            self._context.announce(f"{doing}: {more}.", self._order.iteration)
            for _ in range(wanted):
                # Whatever favours the first or the second run of a pair favours each side in turn.
                sides = [self._base, self._candidate]
                if len(pairs) % 2:
                    sides.reverse()
                values = {tree: await self._trial(tree) for tree in sides}
                pairs.append(Pair(values[self._base], values[self._candidate]))
        return tuple(pairs)

    async def _trial(self, tree: Worktree) -> float:
        is_calibration = not self._order.iteration
        if tree is self._candidate and not is_calibration:
            return await self._read(tree, is_change=True)
        # The base has run before, so its failure says nothing against the change.
        for _ in range(0 if is_calibration else BASE_RETRIES):
            with contextlib.suppress(MeasureFailed):
                return await self._read(tree, is_change=False)
        try:
            return await self._read(tree, is_change=False)
        except MeasureFailed as failed:
            raise MeasureFailed("base-failed", failed.result.detail) from None

    async def _read(self, tree: Worktree, *, is_change: bool) -> float:
        check, metric = self._objective.check, self._objective.metric
        where = f"{check} on the {'change' if is_change else 'base'}"
        result = await self._run(check, tree)
        if result.exit_code != 0:
            raise MeasureFailed("measure-failed", f"{where}: {_failure_text(result)}")
        if result.payload is None:
            raise MeasureFailed("measure-failed", f"{where}: {result.payload_problem}.")
        if (value := result.payload.get(metric)) is None:
            keys = ", ".join(result.payload) or "nothing"
            raise MeasureFailed("measure-failed", f"{where} printed no {metric}, only {keys}.")
        if isinstance(value, tuple) or not math.isfinite(value):
            raise MeasureFailed("measure-failed", f"{where}: {metric} is not one finite number.")
        if is_change and not result.passed and self._checks[check].check.kind == "numeric-compare":
            raise MeasureFailed("gate-failed", f"{where}: {result.problem}.")
        return value

    async def _run(self, check: str, tree: Worktree) -> CheckResult:
        bus, settings = self._context.bus, self._context.settings
        if tree.name in self._used:
            await bus.request(CleanWorktree(settings, tree.name))
        self._used.add(tree.name)
        return await bus.request(RunCheck(settings, tree.workspace, self._checks[check]))


def _failure_text(result: CheckResult) -> str:
    last = result.output.strip().rpartition("\n")[2] if result.exit_code else ""
    return f"{result.problem}." + (f" Its last line: {one_line(last)}" if last else "")


class StepLost(UserError):
    """A step ended elsewhere, and left no result."""


class Executor:
    """Runs a campaign's steps in our own process. `SlurmExecutor` runs them as jobs."""

    def __init__(self, context: CampaignContext) -> None:
        self._context = context

    async def attempt(self, order: AttemptOrder) -> AttemptResult:
        return await run_attempt(self._context, order)

    async def measure(self, order: MeasureOrder) -> MeasureResult:
        return await measure(self._context, order)

    async def is_under_way(self, step: str) -> bool:
        """Whether a step outlived the process that began it."""
        return False

    async def cancel(self) -> None:
        """End the steps that cancelling our own tasks doesn't."""
