"""The task that an attempt is given."""

import shlex

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.research import wording
from clio_coder.schemas.research import Campaign, Iteration, Status

RECENT = 20
ANGLES = (
    "a better algorithm",
    "doing less work, or doing it once",
    "data structures and memory",
    "parameters and constants",
    "libraries and built-ins",
    "the inner loop",
)


def task_for(status: Status, iteration: int, peers: list[int]) -> str:
    campaign, objective = status.campaign, status.campaign.objective
    lines = [
        f"This is attempt {iteration} of a research campaign. {measurement(campaign)}",
        f"The goal: {campaign.agent.goal}" if campaign.agent.goal else "",
        f"It is now {status.summary.tiles['Best']}. Your change is kept only if "
        f"repeated trials show a gain of at least {wording.share(objective.min_improvement)}.",
        *(f"The gate {_check(campaign, gate)} must pass." for gate in campaign.gates),
        f"Change only files that match: {', '.join(campaign.scope)}" if campaign.scope else "",
        f"A change to any of these is dropped unmeasured: {wording.listed(campaign.protected)}",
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
    check = _check(campaign, objective.check)
    return f"{verb} `{objective.metric}` in the JSON that the check {check} prints."


def _check(campaign: Campaign, id_: str) -> str:
    check = next(check for check in campaign.checks if check.id == id_)
    place = "" if check.cwd == "." else f", in {check.cwd}"
    return f"{id_} (`{shlex.join(check.command)}`{place})"


def _history(status: Status) -> list[str]:
    done = [one for one in status.iterations if one.state in ("kept", "archived")]
    shown = [one for one in done[:-RECENT] if one.state == "kept"] + done[-RECENT:]
    heading = "\nEarlier attempts, in their own words. Only the kept ones are in your files:"
    return [heading, *map(_line, shown)] if shown else []


def _line(one: Iteration) -> str:
    files = f" [{one_line(', '.join(one.changed), 120)}]" if one.changed else ""
    return f"{one.iteration}. {one_line(one.summary, 300)}{files} -> {wording.outcome(one)}"
