"""The `arena` commands, and matches and standings as text."""

from collections.abc import Iterator
from pathlib import Path
from textwrap import indent
from typing import Annotated, Literal

from typer import Argument, Option

from clio_coder.builtin_plugins.arena.ratings import MIN_VOTES
from clio_coder.builtin_plugins.common.console import AsJson, remark, say, say_json, say_table
from clio_coder.builtin_plugins.common.conversation import dollars
from clio_coder.builtin_plugins.common.fs import resolved
from clio_coder.builtin_plugins.common.text import counted, local_time, one_line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import arena
from clio_coder.schemas.arena import Entry, Match, MatchSummary, Standing, Standings, Vote

Folder = Annotated[Path, Option("--cwd", help="The project's folder.")]
Suite = Annotated[str | None, Option(help="A name that groups matches.")]
Id = Annotated[str, Argument(metavar="MATCH", help="A match's id, or a unique start of it.")]


def _match_text(match: Match) -> str:
    head = "\n".join([f"Match {match.id} · {match.state}", _quoted(match.prompt), *match.notes])
    entries = ("\n".join(_entry_lines(entry)) for entry in match.entries)
    return "\n\n".join(filter(None, [head, *entries, _next_step(match)]))


def _quoted(text: str) -> str:
    # Set off, so that an answer can't pass for our own lines, such as a check's result.
    return indent(text.rstrip("\n"), "  ", lambda _: True)


def _entry_lines(entry: Entry) -> Iterator[str]:
    changes = f"{counted(entry.files, 'file')} +{entry.added} -{entry.removed}"
    facts = [entry.label, entry.status.replace("_", " "), changes, counted(entry.calls, "call")]
    yield f"== {' · '.join(facts)}"
    if entry.identity:
        yield _identity_text(entry)
    if check := entry.check:
        yield f"Check {check.id} " + ("passed." if check.passed else f"failed: {check.problem}.")
        if check.touched:
            yield f"It changed the check's own files: {one_line(', '.join(check.touched))}"
    if entry.outputs:
        yield f"Files that no diff holds: {one_line(', '.join(entry.outputs), 600)}"
    if entry.error:
        yield f"Error: {one_line(entry.error, 1000)}"
    for text in filter(None, (entry.answer, entry.diff)):
        yield f"\n{_quoted(text)}"


def _identity_text(entry: Entry) -> str:
    who = entry.identity
    assert who
    spent = f"{who.seconds:.1f} s · {counted(who.usage.total, 'token')} · cost {dollars(who.usage)}"
    return f"{entry.label} is {who.target}/{who.model} · {spent}"


def _vote_text(vote: Vote) -> str:
    return vote.choice + (" (changed after the reveal)" if vote.replaced else "")


def _next_step(match: Match) -> str:
    if match.vote:
        return f"Your vote: {_vote_text(match.vote)}. {one_line(match.vote.note, 1000)}".strip()
    if not match.can_vote:
        return ""
    choices = "|".join([*(entry.label for entry in match.entries), "tie", "both-bad"])
    return f"To vote, and learn who is who: clio-coder arena vote {match.id} {choices}"


def _match_row(match: MatchSummary) -> tuple[str, ...]:
    begun, vote = local_time(match.created_at), _vote_text(match.vote) if match.vote else "none"
    return match.id, begun, match.state, match.suite or "", vote, one_line(match.prompt, 60)


def _standing_row(row: Standing) -> tuple[object, ...]:
    counts = row.contender, row.matches, row.wins, row.losses, row.ties, row.both_bad
    if row.elo is None or row.interval is None:
        return (*counts, "", "")
    return (*counts, row.elo, f"{row.interval[0]} to {row.interval[1]}")


def _standings_note(standings: Standings) -> str:
    parts = [f"{counted(standings.votes, 'vote')}."]
    if standings.replaced_votes:
        parts.append(f"{standings.replaced_votes} changed after the reveal.")
    if standings.votes < MIN_VOTES:
        parts.append(f"Elo is shown from {MIN_VOTES} votes.")
    return " ".join(parts)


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
    as_json: AsJson = False,
) -> int:
    """Give one prompt to each contender, in a worktree of its own, and show the results blind."""
    bus.listen(arena.MatchProgress, _show_progress)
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


async def _show_progress(progress: arena.MatchProgress) -> None:
    if progress.status == "failed":
        remark(
            f"The match did not complete. What it made is in: clio-coder arena show {progress.id}"
        )
    elif progress.status == "running":
        remark(f"Match {progress.id}: {progress.finished} of {progress.contenders} have finished.")


async def _warn(event: arena.MatchLeftOut) -> None:
    remark(f"Left out: {event.problem}")


def _show(match: Match, as_json: bool) -> None:
    if as_json:
        say_json(match)
    else:
        say(_match_text(match))


async def show(
    bus: Bus,
    match: Id,
    reveal: Annotated[bool, Option("--reveal", help="Fail unless names can be shown.")] = False,
    cwd: Folder = Path(),
    as_json: AsJson = False,
) -> None:
    """Show each contender's answer, diff and check. Names, time and cost come after a vote."""
    _show(await bus.request(arena.ShowMatch(resolved(cwd), match, reveal)), as_json)


async def list_matches(
    bus: Bus, suite: Suite = None, cwd: Folder = Path(), as_json: AsJson = False
) -> None:
    """List this project's matches, the newest first."""
    bus.listen(arena.MatchLeftOut, _warn)
    matches = await bus.request(arena.ListMatches(resolved(cwd), suite))
    await bus.caught_up()
    if as_json:
        say_json(matches)
    elif matches:
        head = ("MATCH", "BEGUN", "STATUS", "SUITE", "VOTE", "PROMPT")
        say_table([head, *map(_match_row, matches)])
    else:
        say("There are no matches yet. See: clio-coder arena run --help")


async def vote(
    bus: Bus,
    match: Id,
    choice: Annotated[str, Argument(help="A label, tie or both-bad.")],
    note: Annotated[str, Option(help="Why.")] = "",
    replace: Annotated[bool, Option("--replace", help="Change a vote; it is marked.")] = False,
    cwd: Folder = Path(),
    as_json: AsJson = False,
) -> None:
    """Record your choice, and reveal who was who."""
    voted = await bus.request(arena.CastVote(resolved(cwd), match, choice, note, replace))
    assert voted.vote
    if as_json:
        say_json(voted)
    else:
        say(f"Your vote: {_vote_text(voted.vote)}.")
        say("\n".join(map(_identity_text, voted.entries)))


async def apply(
    bus: Bus,
    match: Id,
    label: Annotated[str, Argument(help="A, B, C or D.")],
    cwd: Folder = Path(),
    as_json: AsJson = False,
) -> None:
    """Put a contender's change into your files, if all of it fits. Nothing is staged."""
    bus.listen(arena.MatchLeftOut, _warn)
    paths = await bus.request(arena.ApplyEntry(resolved(cwd), match, label))
    await bus.caught_up()
    if as_json:
        say_json({"applied": paths})
    else:
        say("\n  ".join([f"Changed {counted(len(paths), 'file')}:", *map(one_line, paths)]))


async def standings(
    bus: Bus, suite: Suite = None, cwd: Folder = Path(), as_json: AsJson = False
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
        say_table([head, *map(_standing_row, found.rows)])
    say(_standings_note(found))
