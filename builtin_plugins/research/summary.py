"""The figures, states and words that every front end shows of a campaign."""

import math
import re
from collections.abc import Sequence
from typing import Literal

from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.research import grading
from clio_coder.builtin_plugins.research.journal import CampaignState
from clio_coder.schemas.research import (
    Budget,
    Calibration,
    Campaign,
    Grade,
    Iteration,
    Point,
    Row,
    Spend,
    Status,
    Stop,
    Summary,
)

HOLDS = "Every verdict follows from the saved samples."
WAIVERS = {"noisy": "--allow-noisy", "budget-unenforceable": "--allow-unpriced"}
MAX_LISTED = 40
State = Literal["running", "finished", "failed", "stopped", "interrupted"]


def branch(campaign: Campaign) -> str:
    return campaign.ref.removeprefix("refs/heads/")


def numbers(*values: float) -> list[str]:
    """Spell values with as many digits as it takes to tell how they differ."""
    largest, spread = max(map(abs, values)), max(values) / 2 - min(values) / 2
    digits = min(max(4, math.ceil(math.log10(largest / spread)) + 1), 15) if spread else 4
    if any(value and not abs(value) >= 1e-9 for value in values) or (
        largest and not 1e-4 <= largest < 1e12
    ):
        return [re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.{digits}g}") for value in values]
    most = max(digits - 1 - math.floor(math.log10(largest or 1)), 0)
    # The smaller ones keep four digits too, and none ends in zeros that no other needs.
    rounded = [round(v, max(most, 3 - math.floor(math.log10(abs(v) or 1)))) for v in values]
    places = next((n for n in range(15) if all(round(v, n) == v for v in rounded)), 15)
    return [f"{value + 0.0:,.{places}f}" for value in rounded]


def share(fraction: float, sign: str = "") -> str:
    places = max(1, 1 - math.floor(math.log10(abs(fraction * 100) or 1)))
    if -1 < fraction < -0.999:  # Rounded to -100.0%, it would say that nothing is left.
        places = -math.floor(math.log10((1 + fraction) * 100))
    return f"{fraction:{sign}.{min(places, 10)}%}"


def listed(paths: tuple[str, ...]) -> str:
    more = f" and {len(paths) - MAX_LISTED:,} more" if len(paths) > MAX_LISTED else ""
    return ", ".join(paths[:MAX_LISTED]) + more


def interval(grade: Grade) -> str:
    return f"{share(grade.ci.low, '+')} to {share(grade.ci.high, '+')}" if grade.ci else ""


def change(grade: Grade) -> str:
    if grade.delta is None:
        return "an undefined share of a base of 0"
    return share(grade.delta, "+") + (f" ({interval(grade)})" if grade.ci else "")


def medians(grade: Grade) -> str:
    return " to ".join(numbers(grade.base_median, grade.candidate_median))


def evidence(one: Iteration) -> str:
    """A winner's first round was picked for being good, so its fresh round is the one to quote."""
    if (grade := one.confirmation or one.grade) is None:
        return ""
    when = " on fresh trials" if one.confirmation else ""
    return f"{grade.verdict.capitalize()}{when}: {medians(grade)}, {change(grade)}."


def review(one: Iteration) -> str:
    if one.review is None:
        return ""
    head = {
        True: "The judge finds that it changes how the number is measured",
        False: "The judge finds no change to how the number is measured",
        None: "The judge did not read it",
    }[one.review.alters_measurement]
    return f"{head}: {one.review.reason}"


def verdict(one: Iteration) -> str:
    return one.reason or one.state


def why(one: Iteration) -> str:
    return one.detail or evidence(one)


def describe_outcome(one: Iteration) -> str:
    head = "Kept." if one.state == "kept" else f"Dropped ({one.reason})."
    return f"{head} {why(one)}"


def state(status: Status) -> str:
    word = status.summary.state
    return f"{word} ({status.stop.reason})" if status.stop and word != "stopped" else word


def spent(spend: Spend) -> str:
    money = f"${spend.known_cost_usd:.2f}"
    if spend.unpriced_runs:
        unknown = f"cost unknown for {counted(spend.unpriced_runs, 'attempt')}"
        money = f"{money} and {unknown}" if spend.known_cost_usd else unknown
    return f"{spend.wall_minutes:.1f} min, {money}"


def facts(status: Status) -> list[tuple[str, str]]:
    summary, aa = status.summary, status.aa
    rows = {
        "State": f"{state(status)}. {status.stop.detail}" if status.stop else status.state,
        **summary.plan,
        "Result": summary.headline,
        "A/A": f"{change(aa.grade)}{', noisy' if aa.noisy else ''}" if aa else "",
        "Spent": spent(status.spend),
        "Branch": f"{branch(status.campaign)} at {status.best[:12]}",
        "Next": next_step(status),
    }
    shown = [(label, value) for label, value in rows.items() if value]
    return shown + [("Warning", text) for text in summary.warnings]


def next_step(status: Status) -> str:
    if status.summary.can_resume:
        return f"clio-coder research resume {status.id}"
    if status.stop and (flag := WAIVERS.get(status.stop.reason)):
        return f"To go on in spite of that, start again with {flag}."
    return f"git diff {status.campaign.base[:12]} {status.best[:12]}" if status.ratchets else ""


def reason_to_stop(campaign: Campaign, ledger: CampaignState) -> Stop | None:
    budget, spend, aa = campaign.budget, ledger.spend, ledger.aa
    if aa and aa.noisy and not aa.allowed:
        return Stop(
            "noisy",
            f"The base differs from itself by {change(aa.grade)}. Use a quieter machine, a "
            "longer benchmark or a larger minimum improvement, or allow a noisy measurement.",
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
    if seconds_left(budget, spend) <= 0:
        return out_of_time(budget)
    if spend.iterations >= budget.max_iterations:
        return Stop("max-iterations", f"Made {counted(spend.iterations, 'attempt')}.")
    return None


def out_of_time(budget: Budget) -> Stop:
    return Stop("max-wall-minutes", f"Its {budget.max_wall_minutes:g} minutes are up.")


def seconds_left(budget: Budget, spend: Spend) -> float:
    return max((budget.max_wall_minutes or math.inf) - spend.wall_minutes, 0) * 60


def share_of_money(budget: Budget, spend: Spend, attempts: int) -> float | None:
    if budget.max_cost_usd is None:
        return None
    return max(budget.max_cost_usd - spend.known_cost_usd, 0) / attempts


def summarize(
    campaign: Campaign,
    ledger: CampaignState,
    aa: Calibration | None,
    iterations: Sequence[Iteration],
    *,
    is_running: bool,
) -> Summary:
    values = _values(campaign, aa, iterations)
    base, best = values.get(campaign.base), values.get(ledger.best)
    kept, change = len(ledger.having("kept")), None
    first = last = "unknown"
    if base is not None and best is not None:
        first, last = numbers(base, best)
        change = grading.relative_change(base, best) if kept else None
    gain = share(change, "+") if change is not None else ""
    moved = f"from {first} to {last}" + (gain and f" ({gain})") if kept else f"still {first}"
    stop, spend = ledger.stop, ledger.spend
    is_over = stop and not ledger.unfinished and reason_to_stop(campaign, ledger)
    points = _points(campaign, values, aa, iterations)
    doubted = (
        one for one in iterations if one.review and one.review.alters_measurement is not False
    )
    return Summary(
        state=_state(ledger, is_running),
        can_resume=not (is_running or is_over or (stop and stop.is_final)),
        headline=f"{campaign.objective.metric} {moved}; "
        f"kept {kept} of {counted(len(iterations), 'attempt')}",
        base=base,
        best=best,
        change=change,
        tiles={
            "Baseline": first,
            "Best": last,
            "Change": gain or "none",
            "Attempts": f"{len(iterations)} of {campaign.budget.max_iterations}",
            "Time": f"{spend.wall_minutes:.1f} min",
            "Cost": "unknown" if spend.cost_usd is None else f"${spend.cost_usd:.2f}",
        },
        plan=_plan(campaign),
        warnings=(
            *campaign.warnings,
            *(ledger.calibration.warnings if ledger.calibration else ()),
            *(f"Attempt {one.iteration} was kept. {review(one)}" for one in doubted),
        ),
        rows=tuple(map(_row, iterations)),
        points=tuple(points),
        ticks=_ticks(points) if points else (),
    )


def _state(ledger: CampaignState, is_running: bool) -> State:
    if ledger.stop is None:
        return "running" if is_running else "interrupted"
    if ledger.stop.reason == "stopped":
        return "stopped"
    return "finished" if ledger.stop.reason.startswith("max-") else "failed"


def _values(
    campaign: Campaign, aa: Calibration | None, iterations: Sequence[Iteration]
) -> dict[str, float]:
    """Return the value of the base and of each kept commit.

    A machine drifts between rounds, so only the two sides of one round can be compared. The first
    gain's fresh round gives the base, and each later gain is applied to the value before it.
    """
    gains = {one.parent: one for one in iterations if one.state == "kept"}
    commit = campaign.base
    values = {commit: aa.grade.base_median} if aa else {}
    while (one := gains.pop(commit, None)) and one.confirmation and one.commit:
        grade = one.confirmation
        if commit == campaign.base:
            values[commit] = grade.base_median
        values[one.commit] = _carried(grade.candidate_median, grade, values[commit])
        commit = one.commit
    return values


def _carried(value: float, grade: Grade, parent: float) -> float:
    """Return what a value of a round would be, had that round's base measured as `parent`."""
    if parent == grade.base_median:
        return value
    is_scalable = grade.base_median and parent / grade.base_median > 0
    found = (
        value * (parent / grade.base_median) if is_scalable else value - grade.base_median + parent
    )
    return found if math.isfinite(found) else value


def _points(
    campaign: Campaign,
    values: dict[str, float],
    aa: Calibration | None,
    iterations: Sequence[Iteration],
) -> list[Point]:
    if aa is None:
        return []
    base = best = values[campaign.base]
    pairs = aa.samples.pairs if aa.samples else ()
    trials = tuple(_carried(pair.base, aa.grade, base) for pair in pairs)
    label = numbers(base, *values.values())[0]
    points = [Point(0, base, True, base, trials, f"Baseline: {label}")]
    better = min if campaign.objective.direction == "min" else max
    for one in iterations:
        if (grade := one.confirmation or one.grade) is None:
            points.append(Point(one.iteration, None, False, best))
            continue
        parent, is_kept = values.get(one.parent, best), one.state == "kept"
        value = _carried(grade.candidate_median, grade, parent)
        best = better(best, value) if is_kept else best
        pairs = (one.samples.confirmation or one.samples.pairs) if one.samples else ()
        trials = tuple(_carried(pair.candidate, grade, parent) for pair in pairs)
        label = f"Attempt {one.iteration}: {numbers(value, base)[0]}"
        points.append(Point(one.iteration, value, is_kept, best, trials, label))
    return points


def _ticks(points: list[Point]) -> tuple[tuple[float, str], ...]:
    """Return round values that span the plot. A disaster must not flatten the gains."""
    kept = [point.best for point in points]
    found = [*kept, *(v for point in points for v in (point.value, *point.trials) if v is not None)]
    room = max(max(kept) - min(kept), abs(kept[0]) / 2) or 1
    low, high = max(min(found), min(kept) - room), min(max(found), max(kept) + room)
    rough = max(high / 4 - low / 4, abs(high) * 1e-13) if low < high else abs(high) / 8
    unit = 10.0 ** math.floor(math.log10(max(rough, 1e-300) if rough else 1))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(low / step - 0.05)
    places = range(max(first, 0) if low >= 0 else first, math.ceil(high / step + 0.05) + 1)
    levels = [level for place in places if math.isfinite(level := float(f"{place * step:.15g}"))]
    return tuple(zip(levels, numbers(*levels), strict=True))


def _row(one: Iteration) -> Row:
    figures = "", "", ""
    if grade := one.confirmation or one.grade:
        change = "" if grade.delta is None else share(grade.delta, "+")
        figures = medians(grade), change, interval(grade)
    return Row(one.iteration, verdict(one), *figures, review(one))


def _plan(campaign: Campaign) -> dict[str, str]:
    objective, limits, agent = campaign.objective, campaign.budget, campaign.agent
    verb = "lower" if objective.direction == "min" else "raise"
    least = share(objective.min_improvement)
    caps = (
        counted(limits.max_iterations, "attempt"),
        limits.max_wall_minutes and f"{limits.max_wall_minutes:g} minutes",
        limits.max_cost_usd and f"${limits.max_cost_usd:g}",
    )
    rows = {
        "Aim": f"{verb} {objective.metric} of {objective.check} by {least} a step",
        "Goal": agent.goal,
        "Trials": f"{counted(objective.trials, 'pair')} before the first look",
        "Gates": ", ".join(campaign.gates) or "none",
        "Scope": ", ".join(campaign.scope) or "all that isn't protected",
        "Protected": listed(campaign.protected),
        "Limits": ", ".join(str(cap) for cap in caps if cap),
        "Model": f"{agent.target}/{agent.model}",
    }
    return {label: text for label, text in rows.items() if text}
