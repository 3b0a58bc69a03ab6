"""A campaign's loop: rounds of attempts, each evaluated once all of its attempts have ended."""

import contextlib
from collections.abc import Iterator

import trio

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.common.workspace import require_snapshot_reserve
from clio_coder.builtin_plugins.research import journal, stats
from clio_coder.builtin_plugins.research.campaign import attempt, measuring
from clio_coder.builtin_plugins.research.campaign.attempt import AttemptOrder, AttemptResult
from clio_coder.builtin_plugins.research.campaign.evaluation import Evaluator
from clio_coder.builtin_plugins.research.campaign.slurm import SlurmExecutor
from clio_coder.builtin_plugins.research.reporting import formatting
from clio_coder.builtin_plugins.research.store import (
    DISK_FULL_ADVICE,
    REBASE_STEP,
    CampaignContext,
    attempt_step,
)
from clio_coder.kernel.failures import describe
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.research import Cost, Iteration, Samples, Stop

FAILURES_IN_A_ROW = 5
STOP_POLL_SECONDS = 0.5
CUT_SHORT = "The campaign ended during the attempt."


class CampaignRunner:
    """Runs a campaign from where its journal ends until it stops. The caller holds the lock."""

    def __init__(self, context: CampaignContext) -> None:
        self._context, self._campaign = context, context.campaign
        self._state = context.store.state
        is_on_slurm = context.campaign.executor == "slurm"
        self._executor = SlurmExecutor(context) if is_on_slurm else measuring.Executor(context)
        self._evaluator = Evaluator(context, self._executor)
        self._work = trio.CancelScope()
        self._stop = Stop("stopped", "It was asked to stop.")
        self.ended = trio.Event()
        """Set by the caller, once it has released the lock."""

    def stop(self) -> None:
        self._work.cancel()

    async def run(self) -> None:
        try:
            with self._recording_errors():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._stop_when_due)
                    with self._work:
                        await self._run_until_stop()
                    nursery.cancel_scope.cancel()
        finally:
            with trio.CancelScope(shield=True):
                for step in (self._cancel_attempts, self._close_attempts, self._remove_worktrees):
                    with self._recording_errors():
                        await step()
            with self._recording_errors():
                stop, best = self._stop, self._state.best
                entry = journal.Stopped(stop.reason, stop.detail, best, stop.is_final)
                self._context.store.record(entry)
            self._context.announce(f"Ended ({self._stop.reason}). {self._stop.detail}")

    @contextlib.contextmanager
    def _recording_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._stop.reason != "error":
                self._stop = Stop("error", describe(error))

    async def _stop_when_due(self) -> None:
        with trio.move_on_after(self._state.seconds_left):
            while not self._context.store.stop_request.exists():  # noqa: ASYNC110
                await trio.sleep(STOP_POLL_SECONDS)
        if not self._context.store.stop_request.exists():
            self._stop = self._state.out_of_time()
        self.stop()

    async def _run_until_stop(self) -> None:
        try:
            self._stop = await self._run_rounds()
        except UserError:
            # Git and the checks seldom say that a full disk is why they failed.
            await self._context.require_disk_space()
            raise

    async def _run_rounds(self) -> Stop:
        state, earlier = self._state, len(self._state.in_state("archived", "kept"))
        if state.calibration is None and (failure := await self._calibrate()):
            await self._context.require_disk_space()
            advice = "A campaign keeps its checks and its commit, so mend that and start a new one."
            if "Read-only" in failure:
                advice += (
                    " If it writes a large ignored file, list that in fleet.worktrees.leaveOut."
                )
            return Stop("error", f"The base can't be measured. {failure} {advice}", is_final=True)
        for one in state.in_state("attempting"):
            # The user may have removed the empty worktree of an attempt that never began.
            has_begun = self._context.step_file(attempt_step(one.iteration), "session").exists()
            if not has_begun and not await trio.Path(one.worktree).is_dir():
                await self._start(one.iteration, one.parent)
        while True:
            await self._attempt_all([one.iteration for one in state.in_state("attempting")])
            await self._evaluator.evaluate_all()
            if stop := state.reason_to_stop():
                return stop
            # A model that is down would use up the night's attempts in a minute.
            last = list(state.iterations.values())[earlier:][-FAILURES_IN_A_ROW:]
            if sum(one.reason == "agent-failed" for one in last) == FAILURES_IN_A_ROW:
                return Stop("error", f"{len(last)} attempts in a row failed: {last[-1].detail}")
            await self._start_round()

    async def _calibrate(self) -> str:
        """Return why the base can't be measured, if so."""
        context, campaign, base = self._context, self._campaign, self._campaign.base
        if await context.read_ref(campaign.ref) is None:
            await context.move_ref(campaign.ref, base, None)
        result = await self._executor.measure(measuring.MeasureOrder(0, base, base))
        if result.failure:
            return result.detail
        samples = Samples("aa", campaign.objective.metric, base, base, result.pairs)
        grade, _ = stats.grades_of(samples, campaign, 0)
        saved, is_noisy = context.store.save_samples(samples), stats.is_noisy(grade)
        warnings = []
        if grade.base_median == 0:
            warnings.append("A gain is a fraction of the base, so none can be shown from 0.")
        if result.shared:
            warnings.append(
                f"Checks get these ignored files of yours: {formatting.listed(result.shared)}. "
                "If one is an old result, list it in fleet.worktrees.leaveOut and start again."
            )
        if result.detail:
            warnings.append(f"Nothing is kept until an attempt mends this. {result.detail}")
        entry = journal.Calibrated(
            *saved, grade, is_noisy, campaign.allow_noisy, tuple(warnings), result.outputs
        )
        context.store.record(entry)
        value = f"{campaign.objective.metric} is {formatting.numbers(grade.base_median)[0]}"
        context.announce(f"{value}. Against itself: {formatting.change(grade)}.")
        for warning in warnings:
            context.announce(f"Warning: {warning}")
        return ""

    async def _start_round(self) -> None:
        first, best = len(self._state.iterations) + 1, self._state.best
        last = min(first + self._campaign.parallel - 1, self._campaign.budget.max_iterations)
        for number in range(first, last + 1):
            await self._start(number, best)

    async def _start(self, number: int, parent: str) -> None:
        tree = await self._context.fresh_worktree(attempt_step(number), parent)
        self._context.store.record(journal.Started(number, parent, str(tree.path)))

    async def _attempt_all(self, numbers: list[int]) -> None:
        if not numbers:
            return
        await self._context.require_disk_space()
        require_snapshot_reserve(self._context.settings, DISK_FULL_ADVICE)
        status = self._context.store.status(with_samples=False)
        cap, spent = self._campaign.budget.max_cost_usd, status.spend.known_cost_usd
        cap_each = None if cap is None else max(cap - spent, 0) / len(numbers)
        async with trio.open_nursery() as nursery:
            for number in numbers:
                one = self._state.iterations[number]
                task = attempt.task_for(status, number, numbers)
                order = AttemptOrder(number, one.worktree, task, cap_each)
                nursery.start_soon(self._attempt, one, order)

    async def _attempt(self, one: Iteration, order: AttemptOrder) -> None:
        is_under_way = await self._executor.is_under_way(order.step)
        if not is_under_way and await self._recover(one, CUT_SHORT):
            return
        self._context.announce("The agent is at work.", one.iteration)
        try:
            self._finish(one, await self._executor.attempt(order))
        except measuring.StepLost as lost:
            if not await self._recover(one, str(lost)):
                self._finish(one, AttemptResult(attempt.FAILED, str(lost), Cost("free", 0.0)))

    async def _recover(self, one: Iteration, why: str) -> bool:
        """Record what an attempt that no longer runs did and spent, if it ever began."""
        if result := await attempt.recover(self._context, one.iteration, one.worktree, why):
            self._finish(one, result)
        return result is not None

    def _finish(self, one: Iteration, result: AttemptResult) -> None:
        entry = journal.AgentFinished(one.iteration, result.exit_code, result.summary, result.cost)
        self._context.store.record(entry)
        if result.exit_code == 0:
            self._context.announce(f"Tried: {one_line(result.summary)}", one.iteration)

    async def _cancel_attempts(self) -> None:
        await self._executor.cancel()
        for one in self._state.in_state("attempting"):
            await self._recover(one, CUT_SHORT)

    async def _close_attempts(self) -> None:
        """Leave open what a resume could still evaluate, unless the time has run out."""
        if self._stop.reason != "error":
            await self._evaluator.keep_best_winner()
        await self._evaluator.review_kept("The campaign ended first.")
        for one in self._state.unfinished:
            if self._stop.reason == "max-wall-minutes":
                await self._evaluator.abandon(one, "The campaign's time ran out.")
            elif self._state.exit_codes.get(one.iteration) == attempt.INTERRUPTED:
                await self._evaluator.abandon(one, one.summary)

    async def _remove_worktrees(self) -> None:
        """Remove the worktrees that a kill left, where their work is in a commit or is none."""
        iterations = self._state.iterations
        never_started = len(iterations) + 1
        steps = [*measuring.SIDES, REBASE_STEP, attempt_step(never_started)]
        if not self._campaign.keep:
            steps += [attempt_step(number) for number, one in iterations.items() if one.commit]
        for step in steps:
            await self._context.discard_worktree(step)
