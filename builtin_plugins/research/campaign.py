"""A campaign's loop: rounds of attempts, each judged once all of its attempts have ended."""

import contextlib
from collections.abc import Iterator

import trio

from clio_coder.builtin_plugins.common.fs import require_snapshot_reserve
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.research import grading, journal, summary
from clio_coder.builtin_plugins.research.attempt import (
    FAILED,
    INTERRUPTED,
    AttemptOrder,
    AttemptResult,
    recover,
    task_for,
)
from clio_coder.builtin_plugins.research.judging import Judging
from clio_coder.builtin_plugins.research.measuring import SIDES, Executor, MeasureOrder, StepLost
from clio_coder.builtin_plugins.research.slurm import SlurmExecutor
from clio_coder.builtin_plugins.research.store import (
    REBASE_STEP,
    REMEDY,
    CampaignContext,
    attempt_step,
    require_room,
)
from clio_coder.kernel.failures import describe
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.research import Cost, Iteration, Samples, Stop

FAILURES_IN_A_ROW = 5
STOP_POLL_SECONDS = 0.5
CUT_SHORT = "The campaign ended during the attempt."


class Run:
    """One process's stretch of a campaign. Its caller holds the lock."""

    def __init__(self, context: CampaignContext) -> None:
        self._context, self._campaign, self._ledger = (
            context,
            context.campaign,
            context.store.ledger,
        )
        is_on_slurm = context.campaign.executor == "slurm"
        self._executor = SlurmExecutor(context) if is_on_slurm else Executor(context)
        self._judging = Judging(context, self._executor)
        self._work = trio.CancelScope()
        self._stop = Stop("stopped", "It was asked to stop.")

    def stop(self) -> None:
        self._work.cancel()

    async def run(self) -> None:
        try:
            with self._noting_errors():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._watch)
                    with self._work:
                        self._stop = await self._climb_while_there_is_room()
                    nursery.cancel_scope.cancel()
        finally:
            with trio.CancelScope(shield=True):
                for step in (self._end_attempts, self._close_the_books, self._tidy):
                    with self._noting_errors():
                        await step()
            with self._noting_errors():
                stop = self._stop
                stopped = journal.Stopped(
                    stop.reason, stop.detail, self._ledger.best, stop.is_final
                )
                self._context.store.record(stopped)
            self._context.tell(f"Ended ({self._stop.reason}). {self._stop.detail}")

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._stop.reason != "error":
                self._stop = Stop("error", describe(error))

    async def _watch(self) -> None:
        with trio.move_on_after(summary.seconds_left(self._campaign.budget, self._ledger.spend)):
            while not self._context.store.stop_request.exists():  # noqa: ASYNC110
                await trio.sleep(STOP_POLL_SECONDS)
        if not self._context.store.stop_request.exists():
            self._stop = summary.out_of_time(self._campaign.budget)
        self.stop()

    async def _climb_while_there_is_room(self) -> Stop:
        try:
            return await self._climb()
        except UserError:
            # Git and the checks seldom say that a full disk is why they failed.
            await require_room(self._context)
            raise

    async def _climb(self) -> Stop:
        ledger, earlier = self._ledger, len(self._ledger.having("archived", "kept"))
        if ledger.calibration is None and (failure := await self._calibrate()):
            await require_room(self._context)
            advice = "A campaign keeps its checks and its commit, so mend that and start a new one."
            if "Read-only" in failure:
                advice += (
                    " If it writes a large ignored file, list that in fleet.worktrees.leaveOut."
                )
            return Stop("error", f"The base can't be measured. {failure} {advice}", is_final=True)
        for one in ledger.having("attempting"):
            # One that a stop caught waiting has an empty worktree, which invites removal.
            has_begun = self._context.step_file(attempt_step(one.iteration), "session").exists()
            if not has_begun and not await trio.Path(one.worktree).is_dir():
                await self._start(one.iteration, one.parent)
        while True:
            await self._attempt_all([one.iteration for one in ledger.having("attempting")])
            await self._judging.settle()
            if stop := summary.reason_to_stop(self._campaign, ledger):
                return stop
            # A model that is down would use up the night's attempts in a minute.
            last = list(ledger.iterations.values())[earlier:][-FAILURES_IN_A_ROW:]
            if sum(one.reason == "agent-failed" for one in last) == FAILURES_IN_A_ROW:
                return Stop("error", f"{len(last)} attempts in a row failed: {last[-1].detail}")
            await self._start_round()

    async def _calibrate(self) -> str:
        """Return why the base can't be measured, if so."""
        context, campaign, base = self._context, self._campaign, self._campaign.base
        if await context.read_ref(campaign.ref) is None:
            await context.move_ref(campaign.ref, base, None)
        result = await self._executor.measure(MeasureOrder(0, base, base))
        if result.failure:
            return result.detail
        samples = Samples("aa", campaign.objective.metric, base, base, result.pairs)
        grade, _ = grading.grades_of(samples, campaign, 0)
        saved, is_noisy = context.store.save_samples(samples), grading.is_noisy(grade)
        warnings = []
        if grade.base_median == 0:
            warnings.append("A gain is a fraction of the base, so none can be shown from 0.")
        if result.shared:
            warnings.append(
                f"Checks get these ignored files of yours: {summary.listed(result.shared)}. If one "
                "is an old result, list it in fleet.worktrees.leaveOut and start again."
            )
        if result.detail:
            warnings.append(f"Nothing is kept until an attempt mends this. {result.detail}")
        entry = journal.Calibrated(
            *saved, grade, is_noisy, campaign.allow_noisy, tuple(warnings), result.outputs
        )
        context.store.record(entry)
        value = f"{campaign.objective.metric} is {summary.numbers(grade.base_median)[0]}"
        context.tell(f"{value}. Against itself: {summary.change(grade)}.")
        for warning in warnings:
            context.tell(f"Warning: {warning}")
        return ""

    async def _start_round(self) -> None:
        first, best = len(self._ledger.iterations) + 1, self._ledger.best
        last = min(first + self._campaign.parallel - 1, self._campaign.budget.max_iterations)
        for number in range(first, last + 1):
            await self._start(number, best)

    async def _start(self, number: int, parent: str) -> None:
        tree = await self._context.fresh_worktree(attempt_step(number), parent)
        self._context.store.record(journal.Started(number, parent, str(tree.path)))

    async def _attempt_all(self, numbers: list[int]) -> None:
        if not numbers:
            return
        await require_room(self._context)
        require_snapshot_reserve(self._context.settings, REMEDY)
        status = self._context.store.status(with_samples=False)
        money = summary.share_of_money(self._campaign.budget, status.spend, len(numbers))
        async with trio.open_nursery() as nursery:
            for number in numbers:
                one = self._ledger.iterations[number]
                order = AttemptOrder(number, one.worktree, task_for(status, number, numbers), money)
                nursery.start_soon(self._attempt, one, order)

    async def _attempt(self, one: Iteration, order: AttemptOrder) -> None:
        is_under_way = await self._executor.is_under_way(order.step)
        if not is_under_way and await self._salvage(one, CUT_SHORT):
            return
        self._context.tell("The agent is at work.", one.iteration)
        try:
            self._finish(one, await self._executor.attempt(order))
        except StepLost as lost:
            if not await self._salvage(one, str(lost)):
                self._finish(one, AttemptResult(FAILED, str(lost), Cost("free", 0.0)))

    async def _salvage(self, one: Iteration, why: str) -> bool:
        """Record what an attempt that no longer runs did and spent, if it ever began."""
        if result := await recover(self._context, one.iteration, one.worktree, why):
            self._finish(one, result)
        return result is not None

    def _finish(self, one: Iteration, result: AttemptResult) -> None:
        entry = journal.AgentFinished(one.iteration, result.exit_code, result.summary, result.cost)
        self._context.store.record(entry)
        if result.exit_code == 0:
            self._context.tell(f"Tried: {one_line(result.summary)}", one.iteration)

    async def _end_attempts(self) -> None:
        await self._executor.cancel()
        for one in self._ledger.having("attempting"):
            await self._salvage(one, CUT_SHORT)

    async def _close_the_books(self) -> None:
        """What a resume could still judge stays open, unless the time for that is gone."""
        if self._stop.reason != "error":
            await self._judging.keep_best_winner()
        await self._judging.review_kept("The campaign ended first.")
        for one in self._ledger.unfinished:
            if self._stop.reason == "max-wall-minutes":
                await self._judging.abandon(one, "The campaign's time ran out.")
            elif self._ledger.exit_codes.get(one.iteration) == INTERRUPTED:
                await self._judging.abandon(one, one.summary)

    async def _tidy(self) -> None:
        """Remove the worktrees that a kill left, where their work is in a commit or is none."""
        iterations = self._ledger.iterations
        never_started = len(iterations) + 1
        steps = [*SIDES, REBASE_STEP, attempt_step(never_started)]
        if not self._campaign.keep:
            steps += [attempt_step(number) for number, one in iterations.items() if one.commit]
        for step in steps:
            await self._context.discard_worktree(step)
