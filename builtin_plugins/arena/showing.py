"""The one way from a stored match to what anyone sees of it."""

import re
from collections.abc import Callable

from msgspec.structs import asdict, replace

from clio_coder.builtin_plugins.arena.masking import masker
from clio_coder.builtin_plugins.arena.store import STOPPED, Contender, MatchFile, Store, VoteFile
from clio_coder.builtin_plugins.common.text import cut_diff
from clio_coder.schemas.arena import Entry, Identity, Match, MatchSummary, Vote

SHOWN_DIFF_BYTES = 400_000
# A provider's wording, status code or address says who it is, even with the names masked.
HIDDEN_ERROR = "The cause is hidden until you vote."
_BINARY = re.compile(rb"^GIT binary patch\n(?:(?!diff --git ).*\n)*+", re.MULTILINE)


def summary_of(match: MatchFile, vote: VoteFile | None) -> MatchSummary:
    cast = Vote(vote.choice, vote.note or "", vote.voted_at, vote.replaced) if vote else None
    return MatchSummary(
        *(match.id, match.created_at, match.status, match.prompt, match.suite, len(match.order)),
        vote=cast,
        state="stopped" if match.status == "failed" and STOPPED in match.notes else match.status,
        can_vote=match.status == "complete",
    )


def mask_for(match: MatchFile, vote: VoteFile | None) -> Callable[[str], str]:
    return str if vote else masker((one.target, one.model) for one in match.contenders)


def shown(store: Store, match: MatchFile) -> Match:
    vote = store.vote(match)
    mask, entries = mask_for(match, vote), []
    for label, contender in match.labelled.items():
        if match.status == "running":
            # Who finishes first is a clue.
            entries.append(_entry(label, Contender("", "", 0), b"", mask))
            continue
        entry = _entry(label, contender, store.diff(match, contender), mask)
        facts = contender.facts
        # Applied before a vote, a diff would show the names that are masked here.
        is_decided = bool(vote) or match.status == "failed"
        entry = replace(entry, can_apply=is_decided and bool(entry.diff or entry.outputs))
        if vote:
            who = contender.target, contender.model, facts.seconds, facts.usage, facts.session_id
            entry = replace(entry, identity=Identity(*who))
        elif entry.error and match.status == "complete":
            entry = replace(entry, error=HIDDEN_ERROR)
        entries.append(entry)
    notes = tuple(map(mask, match.notes))
    summary = asdict(summary_of(match, vote))
    finished = sum(one.status != "running" for one in match.contenders)
    return Match(
        **summary, isolation=match.isolation, entries=tuple(entries), notes=notes, finished=finished
    )


def _entry(label: str, contender: Contender, patch: bytes, mask: Callable[[str], str]) -> Entry:
    facts = contender.facts
    diff = _BINARY.sub(b"Binary file\n", patch).decode(errors="replace")
    if check := facts.check:
        touched = tuple(map(mask, check.touched))
        check = replace(check, problem=mask(check.problem), touched=touched)
    return Entry(
        label=label,
        status=contender.status,
        answer=mask(facts.answer),
        error=mask(facts.error),
        diff=mask(cut_diff(diff, SHOWN_DIFF_BYTES)),
        files=facts.files,
        added=facts.added,
        removed=facts.removed,
        calls=facts.calls,
        check=check,
        identity=None,
        outputs=tuple(map(mask, facts.outputs)),
    )
