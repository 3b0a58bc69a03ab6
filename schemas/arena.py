"""Blind matches between models. Until its vote, no reply or event says who is who in a match."""

from pathlib import Path
from typing import Literal

from clio_coder.schemas.bus import Data, Event, Request
from clio_coder.schemas.conversation import Usage

MatchStatus = Literal["running", "complete", "failed"]


class JsonOutput(Data, rename="camel"):
    """Encodes as what `--json` prints."""


class Vote(JsonOutput):
    choice: str
    """A label, `tie` or `both-bad`."""
    note: str
    voted_at: str
    replaced: bool
    """Whether it replaced an earlier vote, and so was cast with the names known."""


class Identity(JsonOutput):
    target: str
    model: str
    seconds: float
    usage: Usage
    session_id: str


class CheckSummary(JsonOutput):
    id: str
    passed: bool
    problem: str
    touched: tuple[str, ...]
    """The check's own files that the contender changed."""


class Entry(JsonOutput):
    """What one contender made."""

    label: str
    status: str
    """`running`, or how its turn ended: `done`, `timeout`, `failed`, `cost_limit` and so on."""
    answer: str
    error: str
    diff: str
    files: int
    added: int
    removed: int
    calls: int
    check: CheckSummary | None
    identity: Identity | None
    """None until the vote."""
    outputs: tuple[str, ...] = ()
    """Files that it made and that no diff holds, such as ignored results."""
    can_apply: bool = False


class MatchSummary(JsonOutput):
    id: str
    created_at: str
    status: MatchStatus
    prompt: str
    suite: str | None
    contenders: int
    vote: Vote | None
    state: str
    """The status in words, which tell a stopped match from a failed one."""
    can_vote: bool


class Match(MatchSummary):
    isolation: Literal["worktree", "read-only"]
    entries: tuple[Entry, ...]
    """In the order of their labels."""
    notes: tuple[str, ...]
    finished: int
    """How many contenders have ended."""


class Standing(JsonOutput):
    contender: str
    """As `target/model`."""
    matches: int
    wins: int
    losses: int
    ties: int
    both_bad: int
    elo: int | None
    interval: tuple[int, int] | None
    """The middle 95% of its Elo over resampled votes."""


class Standings(JsonOutput):
    votes: int
    replaced_votes: int
    rows: tuple[Standing, ...]
    """The best first."""
    left_out: tuple[str, ...] = ()
    """Why each match that can't be read is missing from these."""


class ListMatches(Request[list[MatchSummary]]):
    """The newest first."""

    workspace: Path
    suite: str | None = None


class ShowMatch(Request[Match]):
    workspace: Path
    id: str
    reveal: bool = False
    """Refuse unless the match has a vote. After one, identities are always shown."""


class RunMatch(Request[Match]):
    """Reply when the match is over. If cancelled, it keeps what each contender made so far."""

    workspace: Path
    prompt: str
    contenders: tuple[str, ...]
    """Two to four, each `target/model`."""
    check: str | None = None
    suite: str | None = None
    seed: int | None = None
    timeout_seconds: float = 600
    max_cost_usd: float | None = None
    """For each contender."""
    read_only: bool = False
    autonomy: Literal["default", "yolo"] = "default"


class MatchProgress(Event):
    """Sent as a match begins and ends, and as each contender finishes, without saying which."""

    workspace: Path
    id: str
    status: MatchStatus
    finished: int
    contenders: int


class MatchLeftOut(Event):
    """A list went on without a match that can't be read."""

    problem: str


class CastVote(Request[Match]):
    workspace: Path
    id: str
    choice: str
    note: str = ""
    replace: bool = False


class GetStandings(Request[Standings]):
    workspace: Path
    suite: str | None = None


class ApplyEntry(Request[tuple[str, ...]]):
    """Put a contender's change into the workspace, all or nothing, and return the paths."""

    workspace: Path
    id: str
    label: str
