"""Matches and standings as plain text."""

from collections.abc import Iterator
from textwrap import indent

from clio_coder.builtin_plugins.arena.rating import LEAST_VOTES
from clio_coder.builtin_plugins.common.conversation import dollars
from clio_coder.builtin_plugins.common.text import counted, local_time, one_line
from clio_coder.schemas.arena import Entry, Match, MatchSummary, Standing, Standings, Vote


def match_text(match: Match) -> str:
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
        yield identity_text(entry)
    if check := entry.check:
        yield f"Check {check.id} " + ("passed." if check.passed else f"failed: {check.problem}.")
        if check.touched:
            yield f"It changed the check's own files: {one_line(', '.join(check.touched))}"
    if entry.outputs:
        yield f"Ignored files that it made: {one_line(', '.join(entry.outputs), 600)}"
    if entry.error:
        yield f"Error: {one_line(entry.error, 1000)}"
    for text in filter(None, (entry.answer, entry.diff)):
        yield f"\n{_quoted(text)}"


def identity_text(entry: Entry) -> str:
    who = entry.identity
    assert who
    spent = f"{who.seconds:.1f} s · {counted(who.usage.total, 'token')} · cost {dollars(who.usage)}"
    return f"{entry.label} is {who.target}/{who.model} · {spent}"


def vote_text(vote: Vote) -> str:
    return vote.choice + (" (changed after the reveal)" if vote.replaced else "")


def _next_step(match: Match) -> str:
    if match.vote:
        return f"Your vote: {vote_text(match.vote)}. {one_line(match.vote.note, 1000)}".strip()
    if not match.can_vote:
        return ""
    choices = "|".join([*(entry.label for entry in match.entries), "tie", "both-bad"])
    return f"To vote, and learn who is who: clio-coder arena vote {match.id} {choices}"


def match_row(match: MatchSummary) -> tuple[str, ...]:
    begun, vote = local_time(match.created_at), vote_text(match.vote) if match.vote else "none"
    return match.id, begun, match.state, match.suite or "", vote, one_line(match.prompt, 60)


def standing_row(row: Standing) -> tuple[object, ...]:
    counts = row.contender, row.matches, row.wins, row.losses, row.ties, row.both_bad
    if row.elo is None or row.interval is None:
        return (*counts, "", "")
    return (*counts, row.elo, f"{row.interval[0]} to {row.interval[1]}")


def standings_note(standings: Standings) -> str:
    parts = [f"{counted(standings.votes, 'vote')}."]
    if standings.replaced_votes:
        parts.append(f"{standings.replaced_votes} changed after the reveal.")
    if standings.votes < LEAST_VOTES:
        parts.append(f"Elo is shown from {LEAST_VOTES} votes.")
    return " ".join(parts)
