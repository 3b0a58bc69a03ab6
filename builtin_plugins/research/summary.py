"""Works out the figures and states that every front end shows of a campaign."""

import math
from collections.abc import Sequence
from typing import Literal

from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.research import budget, grading, wording
from clio_coder.builtin_plugins.research.journal import Ledger
from clio_coder.schemas.research import (
    Calibration,
    Campaign,
    Grade,
    Iteration,
    Point,
    Row,
    Summary,
)

State = Literal["running", "finished", "failed", "stopped", "interrupted"]


def summarize(
    campaign: Campaign,
    ledger: Ledger,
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
        first, last = wording.numbers(base, best)
        change = grading.relative_change(base, best) if kept else None
    gain = wording.share(change, "+") if change is not None else ""
    moved = f"from {first} to {last}" + (gain and f" ({gain})") if kept else f"still {first}"
    stop, spend = ledger.stop, ledger.spend
    is_over = stop and not ledger.unfinished and budget.reason_to_stop(campaign, ledger)
    points = _points(campaign, values, aa, iterations)
    doubted = (one for one in iterations if one.review and one.review.alters_measurement)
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
            *(f"Attempt {one.iteration} was kept. {wording.review(one)}" for one in doubted),
        ),
        rows=tuple(map(_row, iterations)),
        points=tuple(points),
        ticks=_ticks(points) if points else (),
    )


def _state(ledger: Ledger, is_running: bool) -> State:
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
    label = wording.numbers(base, *values.values())[0]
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
        label = f"Attempt {one.iteration}: {wording.numbers(value, base)[0]}"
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
    places = range(math.floor(low / step - 0.05), math.ceil(high / step + 0.05) + 1)
    levels = [level for place in places if math.isfinite(level := float(f"{place * step:.15g}"))]
    return tuple(zip(levels, wording.numbers(*levels), strict=True))


def _row(one: Iteration) -> Row:
    figures = "", "", ""
    if grade := one.confirmation or one.grade:
        change = "" if grade.delta is None else wording.share(grade.delta, "+")
        figures = wording.medians(grade), change, wording.interval(grade)
    return Row(one.iteration, wording.verdict(one), *figures, wording.review(one))


def _plan(campaign: Campaign) -> dict[str, str]:
    objective, limits, agent = campaign.objective, campaign.budget, campaign.agent
    verb = "lower" if objective.direction == "min" else "raise"
    least = wording.share(objective.min_improvement)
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
        "Protected": wording.listed(campaign.protected),
        "Limits": ", ".join(str(cap) for cap in caps if cap),
        "Model": f"{agent.target}/{agent.model}",
    }
    return {label: text for label, text in rows.items() if text}
