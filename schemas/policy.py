"""A project's rules as other plugins need them, and what was decided or granted about a call."""

from pathlib import Path
from typing import Literal

from clio_coder.schemas.bus import Data, Request
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.tools import AdmitCall

Decider = Literal["user", "judge", "timeout", "nobody", "autonomy"]
Ruling = Literal["allowed", "refused", "answered", "dismissed"]

PROJECT_CONFIRM = "project-confirm"
"""The rule that asks for a project's `requireConfirmation`. No level of autonomy waives it."""


class PathList(Data):
    """Patterns as in `.gitignore`, which hold below each copy of a project."""

    tops: tuple[str, ...] = ()
    globs: tuple[str, ...] = ()


class FindClosedPaths(Request[PathList]):
    """Return the approved `zeroAccessPaths` of a session, for whatever walks folders."""

    session: Session


class FindProjectClosedPaths(Request[PathList]):
    """The same for work that has no session yet."""

    project_root: Path


class PathRule(Data):
    kind: Literal["closed", "read_only", "no_delete"]
    paths: PathList
    source: str
    """Who asks for it, as a refusal names them."""


class ListPathRules(Request[list[PathRule]]):
    """Return the rules about paths that bind a session's programs."""

    directed = True
    session: Session


class Decision(Data, omit_defaults=True):
    """Stored as the data of a `Fact`, so only ever add optional fields."""

    at: str
    session_id: str
    """The session that it was about, which may be a worker's."""
    by: Decider
    outcome: Ruling
    subject: str
    detail: str = ""
    """The reason, or the answer."""
    fingerprint: str = ""
    """The same for every repeat of one exact call. Empty for a question."""


class IsGranted(Request[bool]):
    """Has the user allowed this call for the session or the project?"""

    gate: AdmitCall


class AddGrant(Request[None]):
    gate: AdmitCall
    scope: Literal["session", "project"]
