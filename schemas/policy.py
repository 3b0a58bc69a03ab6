"""What other plugins need to know of a project's rules."""

from pathlib import Path
from typing import Literal

from clio_coder.schemas.bus import Data, Request
from clio_coder.schemas.sessions import Session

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
