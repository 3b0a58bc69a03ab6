"""A campaign's numbers, verdicts and status in words."""

import math
import re

from clio_coder.builtin_plugins.common.text import counted
from clio_coder.schemas.research import Campaign, Grade, Iteration, Spend, Status

ALL_VERIFIED = "Every verdict follows from the saved samples."
OVERRIDE_FLAGS = {"noisy": "--allow-noisy", "budget-unenforceable": "--allow-unpriced"}
MAX_LISTED = 40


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


def percent(fraction: float, sign: str = "") -> str:
    places = max(1, 1 - math.floor(math.log10(abs(fraction * 100) or 1)))
    if -1 < fraction < -0.999:  # Rounded to -100.0%, it would say that nothing is left.
        places = -math.floor(math.log10((1 + fraction) * 100))
    return f"{fraction:{sign}.{min(places, 10)}%}"


def listed(paths: tuple[str, ...]) -> str:
    more = f" and {len(paths) - MAX_LISTED:,} more" if len(paths) > MAX_LISTED else ""
    return ", ".join(paths[:MAX_LISTED]) + more


def interval(grade: Grade) -> str:
    return f"{percent(grade.ci.low, '+')} to {percent(grade.ci.high, '+')}" if grade.ci else ""


def change(grade: Grade) -> str:
    if grade.delta is None:
        return "an undefined share of a base of 0"
    return percent(grade.delta, "+") + (f" ({interval(grade)})" if grade.ci else "")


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
    if status.stop and (flag := OVERRIDE_FLAGS.get(status.stop.reason)):
        return f"To go on in spite of that, start again with {flag}."
    return f"git diff {status.campaign.base[:12]} {status.best[:12]}" if status.ratchets else ""
