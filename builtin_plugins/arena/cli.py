"""The `arena` commands."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from clio_coder.builtin_plugins.arena import wording
from clio_coder.builtin_plugins.common.console import remark, say, say_json, say_table
from clio_coder.builtin_plugins.common.paths import resolved
from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import arena

Folder = Annotated[Path, Option("--cwd", help="The project's folder.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Suite = Annotated[str | None, Option(help="A name that groups matches.")]
Id = Annotated[str, Argument(metavar="MATCH", help="A match's id, or a unique start of it.")]


async def run(
    bus: Bus,
    prompt: Annotated[list[str] | None, Argument(help="The task, after --.")] = None,
    contender: Annotated[list[str] | None, Option(help="target/model; give two to four.")] = None,
    check: Annotated[str | None, Option(help="A check to run on each one's work.")] = None,
    seconds: Annotated[float, Option("--timeout", help="Seconds for each contender.")] = 600,
    max_cost_usd: Annotated[float | None, Option(help="The most that each may spend.")] = None,
    suite: Suite = None,
    seed: Annotated[int | None, Option(help="Fixes the shuffle of the labels.")] = None,
    read_only: Annotated[bool, Option("--read-only", help="Contenders only answer.")] = False,
    autonomy: Annotated[Literal["default", "yolo"], Option(help="yolo is contained.")] = "default",
    cwd: Folder = Path(),
    as_json: Json = False,
) -> int:
    """Give one prompt to each contender, in a worktree of its own, and show the results blind."""
    bus.listen(arena.MatchProgress, _report)
    request = arena.RunMatch(
        resolved(cwd),
        " ".join(prompt or ()),
        tuple(contender or ()),
        check=check,
        suite=suite,
        seed=seed,
        timeout_seconds=seconds,
        max_cost_usd=max_cost_usd,
        read_only=read_only,
        autonomy=autonomy,
    )
    match = await bus.request(request)
    await bus.caught_up()
    _show(match, as_json)
    return 0 if match.status == "complete" else 1


async def _report(progress: arena.MatchProgress) -> None:
    if progress.status == "failed":
        remark(
            f"The match did not complete. What it made is in: clio-coder arena show {progress.id}"
        )
    elif progress.status == "running":
        remark(f"Match {progress.id}: {progress.finished} of {progress.contenders} have finished.")


async def _warn(event: arena.MatchLeftOut) -> None:
    remark(f"Left out: {event.problem}")


def _show(match: arena.Match, as_json: bool) -> None:
    if as_json:
        say_json(match)
    else:
        say(wording.match_text(match))


async def show(
    bus: Bus,
    match: Id,
    reveal: Annotated[bool, Option("--reveal", help="Fail unless names can be shown.")] = False,
    cwd: Folder = Path(),
    as_json: Json = False,
) -> None:
    """Show each contender's answer, diff and check. Names, time and cost come after a vote."""
    _show(await bus.request(arena.ShowMatch(resolved(cwd), match, reveal)), as_json)


async def list_matches(
    bus: Bus, suite: Suite = None, cwd: Folder = Path(), as_json: Json = False
) -> None:
    """List this project's matches, the newest first."""
    bus.listen(arena.MatchLeftOut, _warn)
    matches = await bus.request(arena.ListMatches(resolved(cwd), suite))
    await bus.caught_up()
    if as_json:
        say_json(matches)
    elif matches:
        head = ("MATCH", "BEGUN", "STATUS", "SUITE", "VOTE", "PROMPT")
        say_table([head, *map(wording.match_row, matches)])
    else:
        say("There are no matches yet. See: clio-coder arena run --help")


async def vote(
    bus: Bus,
    match: Id,
    choice: Annotated[str, Argument(help="A label, tie or both-bad.")],
    note: Annotated[str, Option(help="Why.")] = "",
    replace: Annotated[bool, Option("--replace", help="Change a vote; it is marked.")] = False,
    cwd: Folder = Path(),
    as_json: Json = False,
) -> None:
    """Record your choice, and reveal who was who."""
    voted = await bus.request(arena.CastVote(resolved(cwd), match, choice, note, replace))
    assert voted.vote
    if as_json:
        say_json(voted)
    else:
        say(f"Your vote: {wording.vote_text(voted.vote)}.")
        say("\n".join(map(wording.identity_text, voted.entries)))


async def apply(
    bus: Bus,
    match: Id,
    label: Annotated[str, Argument(help="A, B, C or D.")],
    cwd: Folder = Path(),
    as_json: Json = False,
) -> None:
    """Put a contender's change into your files, if all of it fits. Nothing is staged."""
    paths = await bus.request(arena.ApplyEntry(resolved(cwd), match, label))
    if as_json:
        say_json({"applied": paths})
    else:
        say("\n  ".join([f"Changed {counted(len(paths), 'file')}:", *map(one_line, paths)]))


async def standings(
    bus: Bus, suite: Suite = None, cwd: Folder = Path(), as_json: Json = False
) -> None:
    """Count your votes for each contender, with Elo and its interval from five votes."""
    found = await bus.request(arena.GetStandings(resolved(cwd), suite))
    for problem in found.left_out:
        remark(f"Left out: {problem}")
    if as_json:
        say_json(found)
        return
    if found.rows:
        head = ("CONTENDER", "MATCHES", "WINS", "LOSSES", "TIES", "BOTH BAD", "ELO", "95% INTERVAL")
        say_table([head, *map(wording.standing_row, found.rows)])
    say(wording.standings_note(found))
