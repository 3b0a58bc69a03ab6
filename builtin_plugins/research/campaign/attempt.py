"""One run of the agent in a worktree, and the task that it is given."""

import shlex
from pathlib import Path

import trio

from clio_coder.builtin_plugins.common.text import head_and_tail, one_line
from clio_coder.builtin_plugins.research.reporting.formatting import (
    describe_outcome,
    listed,
    percent,
)
from clio_coder.builtin_plugins.research.store import CampaignContext, attempt_step, load, save
from clio_coder.schemas.agent import Assign
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.research import Campaign, Cost, Iteration, Status
from clio_coder.schemas.sessions import (
    Authority,
    CloseSession,
    GetSessionTotals,
    ModelChoice,
    OpenSession,
    SessionTotals,
)

FAILED, INTERRUPTED = 1, 130
MAX_SUMMARY_BYTES = 2000
RECENT_ATTEMPTS = 20
ANGLES = (
    "a better algorithm",
    "doing less work, or doing it once",
    "data structures and memory",
    "parameters and constants",
    "libraries and built-ins",
    "the inner loop",
)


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


async def run_attempt(context: CampaignContext, order: AttemptOrder) -> AttemptResult:
    """Its session and result are saved, so that a resume never pays for it twice."""
    agent = context.campaign.agent
    request = OpenSession(
        Path(order.worktree),
        project_root=context.settings.project_root,
        is_worktree=True,
        autonomy=agent.autonomy,
        authority=Authority(denied_tools=frozenset({"dispatch"}), max_cost_usd=order.max_cost_usd),
        choice=ModelChoice(agent.target, agent.model),
        overrides=context.overrides,
        listed=False,
    )
    session = await context.bus.request(request)
    code, summary = INTERRUPTED, "It was stopped midway."
    try:
        save(context.step_file(order.step, "session"), session.id)
        outcome = await context.bus.request(Assign(session.id, order.task))
        code, summary = (0, outcome.text) if outcome.ending == "done" else (FAILED, outcome.error)
    except UserError as error:
        code, summary = FAILED, str(error)
    finally:
        with trio.CancelScope(shield=True):
            cost = await _close(context, session.id, is_cut_short=code == INTERRUPTED)
            result = AttemptResult(code, head_and_tail(summary, MAX_SUMMARY_BYTES), cost)
            save(context.step_file(order.step, "result"), result)
    return result


async def recover(
    context: CampaignContext, iteration: int, worktree: str, why: str
) -> AttemptResult | None:
    """Return what came of an attempt that no longer runs, or None if it never began."""
    step = attempt_step(iteration)
    if (path := context.step_file(step, "result")).exists():
        return load(path, AttemptResult)
    if not (path := context.step_file(step, "session")).exists():
        return None
    root = context.settings.project_root
    try:
        request = OpenSession(Path(worktree), load(path, str), project_root=root, is_worktree=True)
        cost = await _close(context, (await context.bus.request(request)).id, is_cut_short=True)
    except UserError:
        cost = Cost("unknown")
    return AttemptResult(INTERRUPTED, why, cost)


async def _close(context: CampaignContext, session_id: str, *, is_cut_short: bool) -> Cost:
    tally = await context.bus.request(GetSessionTotals(session_id))
    await context.bus.request(CloseSession(session_id))
    return _cost_of(tally, is_cut_short=is_cut_short)


def _cost_of(tally: SessionTotals, *, is_cut_short: bool) -> Cost:
    usage = tally.with_children
    if usage.api_calls and usage.cost_usd is None:
        return Cost("unknown", tally.known_cost_usd or None)
    if is_cut_short:
        # No provider reports the cost of a request that was cut off.
        return Cost("estimated", tally.known_cost_usd)
    return Cost("measured", usage.cost_usd) if usage.cost_usd else Cost("free", 0.0)


def task_for(status: Status, iteration: int, peers: list[int]) -> str:
    campaign, objective = status.campaign, status.campaign.objective
    lines = [
        f"This is attempt {iteration} of a research campaign. {measurement(campaign)}",
        f"The goal: {campaign.agent.goal}" if campaign.agent.goal else "",
        f"It is now {status.summary.tiles['Best']}. Your change is kept only if "
        f"repeated trials show a gain of at least {percent(objective.min_improvement)}.",
        *(f"The gate {_describe_check(campaign, gate)} must pass." for gate in campaign.gates),
        f"Change only files that match: {', '.join(campaign.scope)}" if campaign.scope else "",
        f"A change to any of these is dropped unmeasured: {listed(campaign.protected)}",
        "Try one idea, by editing the files here. Improve the work itself, not how it is measured. "
        "Every file that you leave counts as part of the change, unless git ignores it, so remove "
        "your scratch files. End with a sentence or two on what you changed and why.",
    ]
    if len(peers) > 1:
        angle = ANGLES[(iteration - 1) % len(ANGLES)]
        lines.append(f"{len(peers)} attempts run at once. So that yours differs, look at {angle}.")
    return "\n".join(filter(None, [*lines, *_history(status)]))


def measurement(campaign: Campaign) -> str:
    objective = campaign.objective
    verb = "Lower" if objective.direction == "min" else "Raise"
    check = _describe_check(campaign, objective.check)
    return f"{verb} `{objective.metric}` in the JSON that the check {check} prints."


def _describe_check(campaign: Campaign, id_: str) -> str:
    check = next(check for check in campaign.checks if check.id == id_)
    place = "" if check.cwd == "." else f", in {check.cwd}"
    return f"{id_} (`{shlex.join(check.command)}`{place})"


def _history(status: Status) -> list[str]:
    done = [one for one in status.iterations if one.state in ("kept", "archived")]
    shown = [one for one in done[:-RECENT_ATTEMPTS] if one.state == "kept"] + done[
        -RECENT_ATTEMPTS:
    ]
    heading = "\nEarlier attempts, in their own words. Only the kept ones are in your files:"
    return [heading, *map(_history_line, shown)] if shown else []


def _history_line(one: Iteration) -> str:
    files = f" [{one_line(', '.join(one.changed), 120)}]" if one.changed else ""
    return f"{one.iteration}. {one_line(one.summary, 300)}{files} -> {describe_outcome(one)}"
