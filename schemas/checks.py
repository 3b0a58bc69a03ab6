"""Checks: what `verifiers.yaml` declares, and running one that an attempt cannot alter.

Paths are relative to the top of the repository. All but the requests can be stored as JSON.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from clio_coder.schemas.bus import Data, Request
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.settings import Settings

CheckKind = Literal["command", "numeric-compare", "perf-budget", "reproduce"]
Payload = Mapping[str, float | tuple[float, ...]]


class Stored(Data, rename="camel", omit_defaults=True):
    """Spelled as in `verifiers.yaml`."""


class Bounds(Stored):
    relative: float | None = None
    absolute: float | None = None
    ulp: int | None = None
    combine: Literal["all", "any"] | None = None
    non_finite: Literal["fail", "match"] | None = None


class Tolerance(Bounds):
    keys: Mapping[str, Bounds] = {}


class Budget(Stored):
    wall_time_ms: float
    tolerance: Bounds | None = None


class Seed(Stored):
    env: str
    value: int | str


class PinnedInput(Stored):
    path: str
    sha256: str


class Against(Stored):
    reference: str


class Check(Stored):
    id: str
    description: str
    command: tuple[str, ...]
    cwd: str
    timeout_ms: int
    kind: CheckKind = "command"
    tags: tuple[str, ...] = ()
    reference: str | None = None
    tolerance: Tolerance | None = None
    inputs: tuple[str | PinnedInput, ...] = ()
    seed: Seed | None = None
    budget: Budget | None = None
    baseline: str | None = None
    compare: Literal["twice"] | Against | None = None
    environment: Literal["worktree", "copy"] = "worktree"
    units: Mapping[str, str] = {}
    shapes: Mapping[str, tuple[int, ...]] = {}
    repeat: int | None = None
    provenance: tuple[tuple[str, ...], ...] = ()
    runs: str | None = None


class FrozenCheck(Stored):
    check: Check
    files: Mapping[str, bytes]
    """The reference and baseline files as they were. A run reads these, not the workspace's."""
    protected: tuple[str, ...]
    """Files and folders that an attempt must leave alone: the catalog, each existing path in the
    command, references, baselines and inputs, and whatever the links among them lead to."""
    digest: str
    folder: str = "."
    """Where the catalog's `.clio-coder` lies. The paths in `check` and `files` start there."""
    runs: tuple[Check, ...] = ()
    """Of a whole sweep. It passes if all of them do, and its payload's keys are `run/key`."""


class CheckResult(Stored):
    id: str
    passed: bool
    problem: str
    """Why it did not pass."""
    exit_code: int | None
    """None if it did not run, ran out of time or printed too much."""
    seconds: float
    """The wall time of the command's last run."""
    output: str = ""
    """Both streams, redacted and cut to a size that a model can read."""
    payload: Payload | None = None
    """What a command that exited with 0 printed, whatever the kind and even if it didn't pass.
    A perf-budget check's has `wall_ms`. A number is infinite only if spelled like 1e999."""
    payload_problem: str = ""
    """Why there is no payload."""
    details: Mapping[str, Any] = {}


class ListChecks(Request[list[Check]]):
    """List the declared checks, then the discovered ones."""

    settings: Settings
    workspace: Path


class AddCheck(Request[None]):
    """Declare a check. Only front ends may send it."""

    settings: Settings
    workspace: Path
    name: str
    command: str
    """Its words, quoted as for a shell."""


class FreezeCheck(Request[FrozenCheck]):
    """Raise `UserError` for an unknown id, a faulty catalog or a reference that can't be read."""

    settings: Settings
    workspace: Path
    id: str


class RunCheck(Request[CheckResult]):
    """Run contained, with a fresh temporary folder and caches, on the workspace's own code.

    Files that the command leaves in the workspace stay: send `CleanWorktree` between trials.
    """

    settings: Settings
    """The project's, not the worktree's."""
    workspace: Path
    check: FrozenCheck
    is_worktree: bool = True


class FindOutputs(Request[tuple[str, ...]]):
    """Return patterns for the user's ignored files that look like results, or that checks write.

    A worktree in which the checks judge a change must lack them: they would stand in for its own.
    """

    settings: Settings
    workspace: Path
    commit: str
    checks: tuple[FrozenCheck, ...]


class CheckCall(Data):
    """How to run one check as a tool call."""

    label: str
    tool: str
    arguments: Mapping[str, Any]


class Goal(Data):
    is_passing_checks: bool = False
    """Whether the task's words ask for checks to pass."""
    is_only_checks: bool = False
    """Whether they ask for nothing else."""
    is_question: bool = False
    wants_change: bool = False
    wants_failing_test: bool = False
    may_change_tests: bool = False
    may_change_docs: bool = False
    checks: tuple[CheckCall, ...] = ()
    """Those that the task is about, or else the project's tests."""


class FindGoal(Request[Goal]):
    session: Session
    task: str
    must_pass: str = ""


class FailedCheck(Data):
    summary: str
    """One sentence, for the user."""
    output: str


class CheckWork(Request[FailedCheck | None]):
    """The model has answered: does a check fail that the task was for, or that its edits broke?"""

    session: Session
    turn_id: str
    task: str
    must_pass: str
    start: int
    """Where the turn began in the journal."""


class ReviewEdit(Request[str]):
    """Say what a change of a file has broken, or nothing."""

    session: Session
    path: Path
    old: str
    new: str
