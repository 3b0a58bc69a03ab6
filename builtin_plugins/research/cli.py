"""The `research` commands."""

import signal
from pathlib import Path
from typing import Annotated, Literal

import trio
from typer import Argument, Option

from clio_coder.builtin_plugins.common.console import AsJson, remark, say, say_json, say_table
from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.text import encodable, one_line
from clio_coder.builtin_plugins.research.reporting import formatting
from clio_coder.builtin_plugins.research.reporting.report import html_page, list_row, text_plot
from clio_coder.builtin_plugins.research.store import NO_CAMPAIGNS
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import research

EXIT_CODES = {
    "max-iterations": 0,
    "max-wall-minutes": 0,
    "max-cost-usd": 0,
    "stopped": 128 + signal.SIGINT,
}
Latest = Annotated[str | None, Argument(metavar="[ID]", help="By default the latest campaign.")]


async def start(
    bus: Bus,
    check: Annotated[str, Option(help="The check that prints the number.")],
    metric: Annotated[str, Option(help="The number's key in the JSON that it prints.")],
    direction: Annotated[Literal["min", "max"], Option(help="Which way is better.")],
    max_iterations: Annotated[int, Option(help="Stop after so many attempts.")],
    gate: Annotated[list[str] | None, Option(help="A check that must pass. Repeatable.")] = None,
    scope: Annotated[list[str] | None, Option(help="A glob that may change. Repeatable.")] = None,
    goal: Annotated[str, Option(help="What to tell each attempt.")] = "",
    max_wall_minutes: Annotated[float | None, Option(help="Stop after so long.")] = None,
    max_cost_usd: Annotated[float | None, Option(help="Stop at this cost.")] = None,
    allow_unpriced: Annotated[
        bool, Option("--allow-unpriced", help="Go on under a cost cap when a cost is unknown.")
    ] = False,
    min_improvement: Annotated[float, Option(help="The least gain to keep, as a fraction.")] = 0.05,
    trials: Annotated[int, Option(help="Pairs of trials before the first look.")] = 5,
    allow_noisy: Annotated[
        bool, Option("--allow-noisy", help="Go on even if the base differs from itself.")
    ] = False,
    parallel: Annotated[int, Option(help="Attempts to run at once.")] = 1,
    executor: Annotated[Literal["local", "slurm"], Option(help="Where steps run.")] = "local",
    target: Annotated[str | None, Option(help="The target to use.")] = None,
    model: Annotated[str | None, Option(help="A model, or target/model.")] = None,
    autonomy: Annotated[Literal["default", "yolo"], Option(help="Always contained.")] = "default",
    keep: Annotated[bool, Option("--keep", help="Keep the attempts' worktrees.")] = False,
    as_json: AsJson = False,
) -> int:
    """Run the agent again and again to move one number, and put the real gains on a branch."""
    plan = research.Plan(
        research.Objective(check, encodable(metric), direction, min_improvement, trials),
        research.Budget(max_iterations, max_wall_minutes, max_cost_usd, allow_unpriced),
        gates=tuple(gate or ()),
        scope=tuple(map(encodable, scope or ())),
        agent=research.AgentChoice(encodable(goal), target, model, autonomy),
        allow_noisy=allow_noisy,
        keep=keep,
        parallel=parallel,
        executor=executor,
    )
    return await _follow(bus, research.StartCampaign(Path.cwd(), plan), as_json)


async def resume(bus: Bus, id: str, as_json: AsJson = False) -> int:
    """Go on from a campaign's journal, with the same plan and what is left of its budget."""
    return await _follow(bus, research.ResumeCampaign(Path.cwd(), id), as_json)


async def _follow(
    bus: Bus, request: research.StartCampaign | research.ResumeCampaign, as_json: bool
) -> int:
    bus.listen(research.CampaignProgress, _show_progress)
    found = await bus.request(request)
    try:
        found = await bus.request(research.WaitForCampaign(request.workspace, found.id))
    finally:
        with trio.CancelScope(shield=True):
            if found.state == "running":
                found = await bus.request(research.StopCampaign(request.workspace, found.id))
            await bus.caught_up()
        try:
            _show(found, as_json)
        except OSError:
            # After SIGHUP there is no terminal to write to.
            if not bus.stop_signal:
                raise
    return EXIT_CODES.get(found.stop.reason, 1) if found.stop else 1


async def _show_progress(event: research.CampaignProgress) -> None:
    remark(f"[{event.iteration}] {event.text}" if event.iteration else event.text)


async def stop(bus: Bus, id: Latest = None, as_json: AsJson = False) -> None:
    """Stop a campaign, and its Slurm jobs. It can be resumed."""
    bus.listen(research.CampaignProgress, _show_progress)
    _show(await bus.request(research.StopCampaign(Path.cwd(), id)), as_json)


async def status(bus: Bus, id: Latest = None, as_json: AsJson = False) -> None:
    """Show where a campaign stands, and what came of each attempt."""
    _show(await bus.request(research.GetCampaign(Path.cwd(), id)), as_json)


async def report(
    bus: Bus,
    id: Latest = None,
    html: Annotated[Path | None, Option(help="Also write the report to this file.")] = None,
    as_json: AsJson = False,
) -> int:
    """Compute every verdict again from the saved samples. Exits 1 if one differs."""
    found = await bus.request(research.ReportCampaign(Path.cwd(), id))
    if html:
        write_atomically(html, html_page(found).encode())
        remark(f"Wrote {html}")
    if as_json:
        say_json(found)
    else:
        _show(found.status, as_json=False)
        say()
        findings = [f"MISMATCH  {problem}" for problem in found.problems] or [
            formatting.ALL_VERIFIED
        ]
        say("\n".join([*found.notes, *findings]))
    return 1 if found.problems else 0


async def list_campaigns(bus: Bus, as_json: AsJson = False) -> None:
    """List the project's research campaigns, the newest first."""
    bus.listen(research.CampaignProgress, _show_progress)
    found = await bus.request(research.ListCampaigns(Path.cwd()))
    await bus.caught_up()
    if as_json:
        say_json(found)
    elif found:
        say_table(map(list_row, found))
    else:
        say(NO_CAMPAIGNS)


def _show(found: research.Status, as_json: bool) -> None:
    if as_json:
        say_json(found)
        return
    say_table([("Campaign", found.id), *formatting.facts(found)])
    if lines := text_plot(found):
        say("\n".join(["", *lines]))
    for one in found.iterations:
        say(f"\n{one.iteration:>3}  {formatting.verdict(one)}  {formatting.why(one)}".rstrip())
        if one.summary and one.summary not in one.detail:
            say(f"     {one_line(one.summary)}")
        if one.review:
            say(f"     {formatting.review(one)}")
