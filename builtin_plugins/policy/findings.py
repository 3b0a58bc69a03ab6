"""What the rules come to find about a call."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from clio_coder.builtin_plugins.policy.steps import Step
from clio_coder.schemas.tools import Segment

EDIT_CONFIRM = "edit-confirm"


class Blocked(Exception):
    """Ends routing with a refusal that no confirmation lifts."""

    def __init__(self, rule: str, reason: str) -> None:
        self.rule, self.reason = rule, reason


class Concern(NamedTuple):
    """Why a call needs leave."""

    rule: str
    reason: str
    step: Step | None = None
    leaves: bool = False
    """Whether it can only be done outside the sandbox."""
    of: Literal["judge", "user"] = "judge"


@dataclass
class Findings:
    concerns: list[Concern] = field(default_factory=list)
    unsandboxed: bool = False
    destructive: bool = False
    is_lone_delete: bool = False
    is_named_by_user: bool = False
    """Whether the allow lists cover all of the command that is not harmless."""
    deletes: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    segments: tuple[Segment, ...] = ()
    notes: list[str] = field(default_factory=list)
