"""What reaches an extension's proxy. The kernel blanks the content that it did not declare."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

from clio_coder.schemas.bus import Data, Event, Request
from clio_coder.schemas.sessions import Session

Point = Literal["prompt_submit", "before_tool", "after_tool", "turn_start", "turn_end"]


class Effect(Data, tag_field="kind", rename="camel", forbid_unknown_fields=True):
    """What a hook asks for. `extension_outputs` has the kinds."""


class HookFailed(Data):
    reason: str
    blocks: bool


class RunHook(Request[tuple[Effect, ...] | HookFailed], rename="camel"):
    """Run one extension's hook for a point."""

    directed = True
    point: ClassVar[Point]
    session: Session


class OnPromptSubmit(RunHook):
    point = "prompt_submit"
    content = {"text": "prompt"}

    text: str | None
    origin: str = "operator"


class OnTurnStart(RunHook):
    point = "turn_start"
    content = {"text": "prompt"}

    turn_id: str
    text: str | None


class OnTool(RunHook):
    turn_id: str
    tool: str
    args: Mapping[str, Any] | None
    target: Mapping[str, Any] | None


class OnBeforeTool(OnTool):
    point = "before_tool"
    content = {"args": "tool-args", "target": "tool-args"}


class OnAfterTool(OnTool):
    point = "after_tool"
    content = {"args": "tool-args", "target": "tool-args", "result": "tool-results"}

    outcome: str
    duration_ms: int
    result: str | None


class OnTurnEnd(RunHook):
    point = "turn_end"
    content = {"text": "assistant-text"}

    turn_id: str
    outcome: str
    text: str | None


HOOK_REQUESTS: Mapping[str, type[RunHook]] = {
    kind.point: kind for kind in (OnPromptSubmit, OnTurnStart, OnBeforeTool, OnAfterTool, OnTurnEnd)
}


class Observed(Event):
    """Something happened in a session. `details` never holds what anyone wrote."""

    content = {"prompt": "prompt", "answer": "assistant-text"}

    session: Session
    name: str
    details: Mapping[str, Any]
    prompt: str | None = None
    answer: str | None = None


class ReviewExtensions(Request[str]):
    """Say what each package recorded in a project's `state.json` would be allowed to do."""

    state_file: Path


class KeepApproved(Request[None]):
    """The user has just trusted a project's extensions. Copy them, to outlast a later change."""

    workspace: Path
