"""What handlers return. A test checks that these match the host's schemas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from clio_coder.sdk.record import UNSET, Record, Unset
from clio_coder.sdk.views import Node, Option, Tone

PlainTone = Literal["neutral", "positive", "warning", "error"]


class Effect(Record):
    """What a hook asks for."""


class BlockTool(Effect, kind="block_tool"):
    """Refuse the call. The model and the user are told the reason."""

    reason: str


class BlockPrompt(Effect, kind="block_prompt"):
    """Refuse the user's message."""

    reason: str


class RewriteToolInput(Effect, kind="rewrite_tool_input"):
    """Replace the arguments. The changed call is admitted from the start."""

    args: dict[str, Any]
    reason: str


class RewritePrompt(Effect, kind="rewrite_prompt"):
    """Replace the user's message. They are told the reason."""

    text: str
    reason: str


class AnnotateToolResult(Effect, kind="annotate_tool_result"):
    """Add a note to the call's result."""

    message: str
    severity: Literal["info", "warn"] = "info"


class InjectReminder(Effect, kind="inject_reminder"):
    """Give the model a note."""

    message: str
    severity: Literal["info", "advisory", "warn"] = "info"
    audience: Literal["model"] = "model"


class NotifyOperator(Effect, kind="notify_operator"):
    """Tell the user. The same message under the same key is not repeated."""

    message: str
    key: str


class ProtectPath(Effect, kind="protect_path"):
    """Let no tool, command or script change anything there, for the rest of the session."""

    path: str
    reason: str


class RequireTool(Effect, kind="require_tool"):
    """Have the model call this tool next."""

    tool_name: str


class LockTools(Effect, kind="lock_tools"):
    """Refuse all later calls of this turn."""


class RequestContinuation(Effect, kind="request_continuation"):
    """Send the model back to work with this message. The user sees `note`."""

    message: str
    note: str | None = None


class PinContext(Effect, kind="pin_context"):
    """Tell the model now, and again after each compaction. Empty text takes the pin away."""

    text: str


class Status(Record):
    text: str
    tone: PlainTone | None = None


class Toast(Record):
    text: str
    tone: PlainTone | None = None


class Panel(Record):
    title: str
    view: Node
    meta: str = ""


class Island(Record):
    key: str
    title: str
    view: Node
    meta: str = ""
    tone: Tone | None = None


class Move(Record):
    """Enter the workspace with this id, or leave the present one."""

    enter: str | None = None
    leave: bool = False


class Compose(Record):
    """Put text into the composer, or send it."""

    fill: str | None = None
    submit: str | None = None


class Query(Record):
    id: str
    label: str
    kind: Literal["single", "multi", "text"]
    options: Sequence[Option] = ()
    help: str = ""
    initial: str | Sequence[str] = ()
    checkpoint: str = ""


class InterviewStep(Record):
    key: str
    questions: Sequence[Query]
    title: str = ""
    intro: str | Node | None = None


class Interview(Record):
    id: str
    title: str
    step: InterviewStep
    total: int | None = None


class NextStep(Record):
    step: InterviewStep
    total: int | None = None


class Display(Record, kw_only=True):
    """Changes to the extension's slots. None clears one, and one left out stays as it is."""

    status: Status | Unset | None = UNSET
    toast: Toast | None = None
    band: Node | Unset | None = UNSET
    card: Node | None = None
    dock: Node | Unset | None = UNSET
    panel: Panel | None = None
    regions: dict[Literal["header", "board", "rail", "footer"], Node | None] | Unset | None = UNSET
    islands: Sequence[Island] | Unset | None = UNSET


class Output(Display):
    """The answer to a command, an action or an observation. The model doesn't see it."""

    text: str
    workspace: Move | None = None
    prompt: Compose | None = None
    interview: Interview | None = None


class HookResult(Record):
    effects: Sequence[Effect] = ()
    ui: Display | None = None


class ToolOutput(Record):
    """The model gets `text`, and then `data` as JSON. With an interview it gets the outcome."""

    text: str
    data: Any = None
    is_error: bool = False
    card: Node | None = None
    interview: Interview | None = None
    summary: str = ""
    pipeline_done: bool = False
