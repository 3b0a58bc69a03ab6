"""A campaign's summary: the figures, states and plot that every front end shows."""

import math
from collections.abc import Sequence
from typing import Literal

from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.research import stats
from clio_coder.builtin_plugins.research.journal import CampaignState
from clio_coder.builtin_plugins.research.reporting import formatting
from clio_coder.schemas.research import Calibration, Campaign, Grade, Iteration, Point, Row, Summary

RunState = Literal["running", "finished", "failed", "stopped", "interrupted"]


def summarize(
    state: CampaignState, aa: Calibration | None, iterations: Sequence[Iteration], is_running: bool
) -> Summary:
    campaign = state.campaign
    values = _values(campaign, aa, iterations)
    base, best = values.get(campaign.base), values.get(state.best)
    kept, change = len(state.in_state("kept")), None
    first = last = "unknown"
    if base is not None and best is not None:
        first, last = formatting.numbers(base, best)
        change = stats.relative_change(base, best) if kept else None
    gain = formatting.percent(change, "+") if change is not None else ""
    moved = f"from {first} to {last}" if kept else f"still {first}"
    if gain:
        moved += f" ({gain})"
    stop, spend = state.stop, state.spend
    points = _points(campaign, values, aa, iterations)
    doubted = (
        one for one in iterations if one.review and one.review.alters_measurement is not False
    )
    return Summary(
        state=_run_state(state, is_running),
        can_resume=not (is_running or state.is_over or (stop and stop.is_final)),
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
            *(state.calibration.warnings if state.calibration else ()),
            *(f"Attempt {one.iteration} was kept. {formatting.review(one)}" for one in doubted),
        ),
        rows=tuple(map(_row, iterations)),
        points=tuple(points),
        ticks=_ticks(points) if points else (),
    )


def _run_state(state: CampaignState, is_running: bool) -> RunState:
    if state.stop is None:
        return "running" if is_running else "interrupted"
    if state.stop.reason == "stopped":
        return "stopped"
    return "finished" if state.stop.reason.startswith("max-") else "failed"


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
        values[one.commit] = _rescaled(grade.candidate_median, grade, values[commit])
        commit = one.commit
    return values


def _rescaled(value: float, grade: Grade, parent: float) -> float:
    """Return what a value of a round would be, had that round's base measured as `parent`."""
    if parent == grade.base_median:
        return value
    scale = parent / grade.base_median if grade.base_median else 0
    found = value * scale if scale > 0 else value - grade.base_median + parent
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
    trials = tuple(_rescaled(pair.base, aa.grade, base) for pair in pairs)
    label = formatting.numbers(base, *values.values())[0]
    points = [Point(0, base, True, base, trials, f"Baseline: {label}")]
    better = min if campaign.objective.direction == "min" else max
    for one in iterations:
        if (grade := one.confirmation or one.grade) is None:
            points.append(Point(one.iteration, None, False, best))
            continue
        parent, is_kept = values.get(one.parent, best), one.state == "kept"
        value = _rescaled(grade.candidate_median, grade, parent)
        best = better(best, value) if is_kept else best
        pairs = (one.samples.confirmation or one.samples.pairs) if one.samples else ()
        trials = tuple(_rescaled(pair.candidate, grade, parent) for pair in pairs)
        label = f"Attempt {one.iteration}: {formatting.numbers(value, base)[0]}"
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
    return tuple(zip(levels, formatting.numbers(*levels), strict=True))


def _row(one: Iteration) -> Row:
    figures = "", "", ""
    if grade := one.confirmation or one.grade:
        change = "" if grade.delta is None else formatting.percent(grade.delta, "+")
        figures = formatting.medians(grade), change, formatting.interval(grade)
    return Row(one.iteration, formatting.verdict(one), *figures, formatting.review(one))


def _plan(campaign: Campaign) -> dict[str, str]:
    objective, limits, agent = campaign.objective, campaign.budget, campaign.agent
    verb = "lower" if objective.direction == "min" else "raise"
    least = formatting.percent(objective.min_improvement)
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
        "Protected": formatting.listed(campaign.protected),
        "Limits": ", ".join(str(cap) for cap in caps if cap),
        "Model": f"{agent.target}/{agent.model}",
    }
    return {label: text for label, text in rows.items() if text}
