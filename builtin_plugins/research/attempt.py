"""One run of the agent in a worktree. What it leaves on disk keeps it from being paid for twice."""

from pathlib import Path

import trio

from clio_coder.builtin_plugins.common.text import head_and_tail
from clio_coder.builtin_plugins.research.site import Site, attempt_step
from clio_coder.builtin_plugins.research.store import load, save
from clio_coder.schemas.agent import Assign
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.research import Cost
from clio_coder.schemas.sessions import (
    Authority,
    CloseSession,
    ModelChoice,
    OpenSession,
    Tally,
    TallySession,
)

FAILED, INTERRUPTED = 1, 130
LONGEST_SUMMARY = 2000


class AttemptOrder(Data, tag="attempt"):
    iteration: int
    worktree: str
    task: str
    max_cost_usd: float | None

    @property
    def step(self) -> str:
        return attempt_step(self.iteration)


class AttemptResult(Data):
    exit_code: int
    summary: str
    cost: Cost


async def run_attempt(site: Site, order: AttemptOrder) -> AttemptResult:
    agent = site.campaign.agent
    opening = OpenSession(
        Path(order.worktree),
        project_root=site.settings.project_root,
        is_worktree=True,
        autonomy=agent.autonomy,
        authority=Authority(denied_tools=frozenset({"dispatch"}), max_cost_usd=order.max_cost_usd),
        choice=ModelChoice(agent.target, agent.model),
        overrides=site.overrides,
        listed=False,
    )
    session = await site.bus.request(opening)
    code, summary = INTERRUPTED, "It was stopped midway."
    try:
        save(site.step_file(order.step, "session"), session.id)
        outcome = await site.bus.request(Assign(session.id, order.task))
        code, summary = (0, outcome.text) if outcome.ending == "done" else (FAILED, outcome.error)
    except UserError as error:
        code, summary = FAILED, str(error)
    finally:
        with trio.CancelScope(shield=True):
            cost = await _close(site, session.id, is_cut_short=code == INTERRUPTED)
            result = AttemptResult(code, head_and_tail(summary, LONGEST_SUMMARY), cost)
            save(site.step_file(order.step, "result"), result)
    return result


async def recover(site: Site, iteration: int, worktree: str, why: str) -> AttemptResult | None:
    """Return what came of an attempt that no longer runs, or None if it never began."""
    step = attempt_step(iteration)
    if (path := site.step_file(step, "result")).exists():
        return load(path, AttemptResult)
    if not (path := site.step_file(step, "session")).exists():
        return None
    root = site.settings.project_root
    try:
        opening = OpenSession(Path(worktree), load(path, str), project_root=root, is_worktree=True)
        cost = await _close(site, (await site.bus.request(opening)).id, is_cut_short=True)
    except UserError:
        cost = Cost("unknown")
    return AttemptResult(INTERRUPTED, why, cost)


async def _close(site: Site, session_id: str, *, is_cut_short: bool) -> Cost:
    tally = await site.bus.request(TallySession(session_id))
    await site.bus.request(CloseSession(session_id))
    return _cost_of(tally, is_cut_short=is_cut_short)


def _cost_of(tally: Tally, *, is_cut_short: bool) -> Cost:
    usage = tally.with_children
    if usage.api_calls and usage.cost_usd is None:
        return Cost("unknown", tally.known_cost_usd or None)
    if is_cut_short:
        # No provider reports the cost of a request that was cut off.
        return Cost("estimated", tally.known_cost_usd)
    return Cost("measured", usage.cost_usd) if usage.cost_usd else Cost("free", 0.0)
