"""A campaign in words, the same for the user, the report and the next attempt."""

from clio_coder.builtin_plugins.common.text import counted
from clio_coder.schemas.research import Campaign, Grade, Iteration, Spend, Status

HOLDS = "Every verdict follows from the saved samples."


def branch(campaign: Campaign) -> str:
    return campaign.ref.removeprefix("refs/heads/")


def number(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def change(grade: Grade) -> str:
    if grade.delta is None:
        return "an undefined share of a base of 0"
    interval = f" ({grade.ci.low:+.1%} to {grade.ci.high:+.1%})" if grade.ci else ""
    return f"{grade.delta:+.1%}{interval}"


def evidence(one: Iteration) -> str:
    """A winner's first round was picked for being good, so its fresh round is the one to quote."""
    if (grade := one.confirmation or one.grade) is None:
        return ""
    medians = f"{number(grade.base_median)} to {number(grade.candidate_median)}"
    when = " on fresh trials" if one.confirmation else ""
    return f"{grade.verdict.capitalize()}{when}: {medians}, {change(grade)}."


def verdict(one: Iteration) -> str:
    return one.reason or one.state


def why(one: Iteration) -> str:
    return one.detail or evidence(one)


def outcome(one: Iteration) -> str:
    head = "Kept." if one.state == "kept" else f"Dropped ({one.reason})."
    return f"{head} {why(one)}"


def base_value(status: Status) -> float | None:
    return status.aa.grade.base_median if status.aa else None


def best_value(status: Status) -> float | None:
    for one in status.iterations:
        if one.state == "kept" and one.commit == status.best and one.confirmation:
            return one.confirmation.candidate_median
    return base_value(status)


def state(status: Status) -> str:
    return f"stopped ({status.stop.reason})" if status.stop else status.state


def result(status: Status) -> str:
    metric, base = status.campaign.objective.metric, number(base_value(status))
    moved = f"from {base} to {number(best_value(status))}" if status.ratchets else f"still {base}"
    return (
        f"{metric} {moved}; kept {status.ratchets} of {counted(len(status.iterations), 'attempt')}"
    )


def spent(spend: Spend) -> str:
    money = f"${spend.known_cost_usd:.2f}"
    if spend.unpriced_runs:
        unknown = f"cost unknown for {counted(spend.unpriced_runs, 'attempt')}"
        money = f"{money} and {unknown}" if spend.known_cost_usd else unknown
    return f"{spend.wall_minutes:.1f} min, {money}"


def facts(status: Status) -> list[tuple[str, str]]:
    campaign, objective, aa = status.campaign, status.campaign.objective, status.aa
    verb = "lower" if objective.direction == "min" else "raise"
    aim = (
        f"{verb} {objective.metric} of {objective.check} by {objective.min_improvement:.1%} a step"
    )
    rows = {
        "State": f"{state(status)}. {status.stop.detail}" if status.stop else status.state,
        "Aim": aim,
        "Goal": campaign.agent.goal,
        "Gates": ", ".join(campaign.gates) or "none",
        "Result": result(status),
        "A/A": f"{change(aa.grade)}{', noisy' if aa.noisy else ''}" if aa else "",
        "Spent": spent(status.spend),
        "Branch": f"{branch(campaign)} at {status.best[:12]}",
        "Next": next_step(status),
    }
    return [(label, value) for label, value in rows.items() if value]


def next_step(status: Status) -> str:
    reason = status.stop.reason if status.stop else status.state
    if reason in ("interrupted", "stopped", "error"):
        return f"clio-coder research resume {status.id}"
    return f"git diff {status.campaign.base[:12]} {status.best[:12]}" if status.ratchets else ""
