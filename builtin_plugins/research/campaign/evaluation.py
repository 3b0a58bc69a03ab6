"""Takes a finished attempt to its verdict: commits it, has it measured, and keeps or drops it."""

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.common.workspace import is_in_scope
from clio_coder.builtin_plugins.research import journal, stats
from clio_coder.builtin_plugins.research.campaign import measuring, planning
from clio_coder.builtin_plugins.research.campaign.attempt import INTERRUPTED, measurement
from clio_coder.builtin_plugins.research.reporting import formatting
from clio_coder.builtin_plugins.research.store import (
    REBASE_STEP,
    CampaignContext,
    attempt_ref,
    attempt_step,
)
from clio_coder.schemas import worktrees
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.research import ArchiveReason, Cost, Iteration, Review, ReviewGain, Samples
from clio_coder.schemas.sessions import ModelChoice


class Evaluator:
    """Each step starts from the journal and ends in an entry, so a resume repeats none."""

    def __init__(self, context: CampaignContext, executor: measuring.Executor) -> None:
        self._context, self._executor = context, executor
        self._campaign, self._state = context.campaign, context.store.state
        self._record = context.store.record

    async def evaluate_all(self) -> None:
        """Evaluate every finished attempt. The largest gain of a round goes on the branch first."""
        while waiting := self._state.in_state("measuring"):
            if undecided := [one for one in waiting if not stats.has_won(one)]:
                await self._advance(undecided[0])
            elif not await self.keep_best_winner():
                await self._rebase(max(waiting, key=self._gain))
        cap, spent = self._campaign.budget.max_cost_usd, self._state.spend.known_cost_usd
        await self.review_kept("The cost limit was reached." if cap and spent >= cap else "")

    async def review_kept(self, why_not: str) -> None:
        """Have the judge read each kept diff, or else record why it didn't."""
        for one in self._state.in_state("kept"):
            if one.review is None and self._context.bus.serves(ReviewGain):
                await self._review(one, why_not)

    async def _review(self, one: Iteration, why_not: str) -> None:
        context, campaign = self._context, self._campaign
        choice = ModelChoice(campaign.agent.target, campaign.agent.model)
        diff = (await context.diff(one)).text
        request = ReviewGain(context.settings, choice, measurement(campaign), diff, why_not)
        if found := await context.bus.request(request):
            alters, reason, usage = found
            cost = Cost("unknown" if usage.cost_usd is None else "measured", usage.cost_usd)
            self._record(journal.Reviewed(one.iteration, Review(alters, reason, cost)))
            reviewed = self._state.iterations[one.iteration]
            context.announce(formatting.review(reviewed), one.iteration)

    async def _advance(self, one: Iteration) -> None:
        number = one.iteration
        if self._state.exit_codes[number] == INTERRUPTED:
            await self.abandon(one, one.summary)
        elif one.commit is None:
            await self._collect(one)
        elif rejection := self._rejection(one):
            self._archive(one, *rejection)
        elif number not in self._state.measured:
            outputs = self._state.calibration.outputs if self._state.calibration else ()
            order = measuring.MeasureOrder(number, one.parent, one.commit, outputs)
            await self._measure(one, order)
        elif one.grade is None:
            samples = self._context.store.samples(self._state.measured[number])
            grades = stats.grades_of(samples, self._campaign, number)
            self._record(journal.Graded(number, *grades, self._campaign.gates))
        else:
            self._archive(one, "not-improved", formatting.evidence(one))

    async def _collect(self, one: Iteration) -> None:
        step = attempt_step(one.iteration)
        try:
            change = await self._commit(one, step)
        except UserError as error:
            await self._context.require_disk_space()
            # A resume would fail here too, so one attempt would end the campaign for good.
            await self.abandon(one, f"Its work could not be committed: {error}")
            return
        self._record(journal.Committed(one.iteration, change.commit, change.tree, change.changed))
        if change.in_submodules:
            names = one_line(", ".join(change.in_submodules))
            self._archive(one, "protected", f"It changed a submodule: {names}.")
        if not self._campaign.keep:
            await self._context.discard_worktree(step)

    async def _commit(self, one: Iteration, step: str) -> worktrees.Change:
        context, ref = self._context, attempt_ref(self._campaign, one.iteration)
        subject = one_line(one.summary, 72) or f"Attempt {one.iteration}"
        body = one.summary if one.summary.strip() != subject else ""
        origin = f"Attempt {one.iteration} of research campaign {self._campaign.id}."
        message = "\n\n".join(filter(None, (subject, body, origin)))
        request = worktrees.CommitWorktree(context.settings, context.name(step), message)
        change = await context.bus.request(request)
        old = await context.read_ref(ref)
        if change.changed and not await context.move_ref(ref, change.commit, old):
            raise UserError(f"Something else is moving {ref}.")
        return change

    def _rejection(self, one: Iteration) -> tuple[ArchiveReason, str] | None:
        """Return why an attempt is dropped without being measured, if it is."""
        if self._state.exit_codes[one.iteration]:
            return "agent-failed", one_line(one.summary, 600)
        if not one.changed:
            return "no-op", "It changed no file."
        self._context.store.checks()  # Raises if they were altered.
        if touched := planning.protected_changes(self._campaign, one.changed):
            return "protected", f"It changed {one_line(', '.join(sorted(touched)))}."
        scope = [self._campaign.scope] if self._campaign.scope else []
        if outside := [path for path in one.changed if not is_in_scope(path, scope)]:
            return "out-of-scope", f"It changed {one_line(', '.join(outside))}."
        # Measuring the same files again would only give luck another try.
        for other in self._state.iterations.values():
            was_measured = other.grade or other.reason == "gate-failed"
            if was_measured and other.tree == one.tree and other.iteration != one.iteration:
                return "duplicate", f"Attempt {other.iteration} had the same files."
        return None

    async def _measure(self, one: Iteration, order: measuring.MeasureOrder) -> None:
        try:
            result = await self._executor.measure(order)
        except measuring.StepLost as lost:
            result = measuring.MeasureResult(failure="measure-failed", detail=str(lost))
        if result.failure == "base-failed":
            raise UserError(f"The base can no longer be measured. {result.detail}")
        if result.failure:
            await self._context.require_disk_space()
            self._archive(one, result.failure, result.detail)
            return
        number, metric = one.iteration, self._campaign.objective.metric
        samples = Samples(
            number, metric, order.base, order.candidate, result.pairs, result.confirmation
        )
        self._record(journal.Measured(number, *self._context.store.save_samples(samples)))

    async def keep_best_winner(self) -> bool:
        """Move the branch to a change that won against its tip, and say if there was one."""
        context, ref, best = self._context, self._campaign.ref, self._state.best
        winners = [one for one in self._state.winners if one.parent == best]
        if not winners:
            return False
        # A kill can come between moving the branch and writing that down.
        tip = await context.read_ref(ref)
        one = max(winners, key=lambda winner: (winner.commit == tip, self._gain(winner)))
        assert one.commit
        if tip == one.commit or await context.move_ref(ref, one.commit, best):
            self._record(journal.Ratcheted(one.iteration, best, one.commit))
            self._announce_outcome(one)
            return True
        branch = formatting.branch(self._campaign)
        if await context.read_ref(ref) == best:
            raise UserError(
                f"Attempt {one.iteration} won, but {branch} is checked out and so can't move. "
                "Switch to another branch, then resume."
            )
        self._archive(one, "ratchet-lost", f"It won, but something else moved {branch}.")
        raise UserError(f"Something else moved {branch}, so the campaign left it alone.")

    async def _rebase(self, one: Iteration) -> None:
        """Gains don't always add up, so a second winner starts over on top of the first."""
        context, best = self._context, self._state.best
        patch = await context.diff(one)
        tree = await context.fresh_worktree(REBASE_STEP, best)
        try:
            await context.bus.request(worktrees.ApplyPatch(context.settings, tree.path, patch.data))
        except UserError:
            await context.require_disk_space()
            self._archive(one, "ratchet-lost", "It won, but conflicts with a larger gain.")
        else:
            new = await self._commit(one, REBASE_STEP)
            self._record(journal.Rebased(one.iteration, new.commit, new.tree, new.changed, best))
            context.announce("Rebased on the round's winner, to be measured again.", one.iteration)
        finally:
            await context.discard_worktree(REBASE_STEP)

    async def abandon(self, one: Iteration, why: str) -> None:
        """Archive an attempt that was cut short. Its worktree stays if it holds any work."""
        name = self._context.name(attempt_step(one.iteration))
        removal = worktrees.RemoveWorktree(self._context.settings, name)
        kept = "" if self._campaign.keep else await self._context.bus.request(removal)
        self._archive(one, "interrupted", f"{why} {kept}".strip())

    def _archive(self, one: Iteration, reason: ArchiveReason, detail: str) -> None:
        self._record(journal.Archived(one.iteration, reason, detail))
        self._announce_outcome(one)

    def _announce_outcome(self, one: Iteration) -> None:
        decided = self._state.iterations[one.iteration]
        self._context.announce(formatting.describe_outcome(decided), one.iteration)

    def _gain(self, one: Iteration) -> float:
        change = one.confirmation.delta if one.confirmation else None
        return stats.gain(change or 0, self._campaign.objective)
