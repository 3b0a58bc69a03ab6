"""What an extension's handlers return. The host checks each answer against these."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from clio_coder.schemas.bus import Data
from clio_coder.schemas.extensions import Effect
from clio_coder.schemas.views import Node, Option, Tone

Words = Annotated[str, Meta(min_length=1, max_length=2000)]
Title = Annotated[str, Meta(max_length=120)]
PlainTone = Literal["neutral", "positive", "warning", "error"]


class BlockTool(Effect, tag="block_tool"):
    """Refuse the call. The model and the user are told the reason."""

    reason: Words


class BlockPrompt(Effect, tag="block_prompt"):
    """Refuse the user's message."""

    reason: Words


class RewriteToolInput(Effect, tag="rewrite_tool_input"):
    """Replace the arguments. The changed call is admitted from the start."""

    args: dict[str, Any]
    reason: Words


class RewritePrompt(Effect, tag="rewrite_prompt"):
    """Replace the user's message. They are told the reason."""

    text: Annotated[str, Meta(min_length=1, max_length=8000)]
    reason: Words


class AnnotateToolResult(Effect, tag="annotate_tool_result"):
    """Add a note to the call's result."""

    message: Words
    severity: Literal["info", "warn"] = "info"


class InjectReminder(Effect, tag="inject_reminder"):
    """Give the model a note."""

    message: Words
    severity: Literal["info", "advisory", "warn"] = "info"
    audience: Literal["model"] = "model"


class NotifyOperator(Effect, tag="notify_operator"):
    """Tell the user. The same message under the same key is not repeated."""

    message: Words
    key: Annotated[str, Meta(min_length=1, max_length=80)]


class ProtectPath(Effect, tag="protect_path"):
    """Let no tool, command or script change anything there, for the rest of the session."""

    path: Words
    reason: Words


class RequireTool(Effect, tag="require_tool"):
    """Have the model call this tool next."""

    tool_name: Words


class LockTools(Effect, tag="lock_tools"):
    """Refuse all later calls of this turn."""


class RequestContinuation(Effect, tag="request_continuation"):
    """Send the model back to work with this message. The user sees `note`."""

    message: Words
    note: Words | None = None


class PinContext(Effect, tag="pin_context"):
    """Tell the model now, and again after each compaction. Empty text takes the pin away."""

    text: Annotated[str, Meta(max_length=8192)]


AnyEffect = (
    BlockTool | BlockPrompt | RewriteToolInput | RewritePrompt | AnnotateToolResult
    | InjectReminder | NotifyOperator | ProtectPath | RequireTool | LockTools
    | RequestContinuation | PinContext
)  # fmt: skip

_AROUND_TOOLS = (AnnotateToolResult, ProtectPath, RequireTool, LockTools)
EFFECTS_AT: dict[str, tuple[type[Effect], ...]] = {
    "prompt_submit": (RewritePrompt, BlockPrompt, NotifyOperator, PinContext),
    "before_tool": (BlockTool, RewriteToolInput, *_AROUND_TOOLS),
    "after_tool": (*_AROUND_TOOLS, PinContext),
    "turn_start": (InjectReminder, RequireTool, LockTools, NotifyOperator, PinContext),
    "turn_end": (InjectReminder, RequestContinuation, NotifyOperator),
}


class Closed(Data, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    pass


class Status(Closed):
    text: Annotated[str, Meta(max_length=160)]
    tone: PlainTone | None = None


class Toast(Closed):
    text: Annotated[str, Meta(max_length=200)]
    tone: PlainTone | None = None


class Panel(Closed):
    title: Title
    view: Node
    meta: Title = ""


class Island(Closed):
    key: Title
    title: Title
    view: Node
    meta: Title = ""
    tone: Tone | None = None


class Move(Closed):
    """Enter the workspace with this id, or leave the present one."""

    enter: str | None = None
    leave: bool = False


class Compose(Closed):
    """Put text into the composer, or send it."""

    fill: Annotated[str, Meta(max_length=32_768)] | None = None
    submit: Annotated[str, Meta(max_length=32_768)] | None = None


class Query(Closed):
    id: Title
    label: Words
    kind: Literal["single", "multi", "text"]
    options: Annotated[tuple[Option, ...], Meta(max_length=12)] = ()
    help: str = ""
    initial: str | tuple[str, ...] = ()
    checkpoint: str = ""


class InterviewStep(Closed):
    key: Title
    questions: Annotated[tuple[Query, ...], Meta(min_length=1, max_length=4)]
    title: Title = ""
    intro: str | Node | None = None


class Interview(Closed):
    id: str
    title: Title
    step: InterviewStep
    total: int | None = None


class NextStep(Closed):
    step: InterviewStep
    total: int | None = None


class Display(Closed, kw_only=True):
    """Changes to the extension's slots. None clears one, and one left out stays as it is."""

    status: Status | UnsetType | None = UNSET
    toast: Toast | None = None
    band: Node | UnsetType | None = UNSET
    card: Node | None = None
    dock: Node | UnsetType | None = UNSET
    panel: Panel | None = None
    regions: dict[Literal["header", "board", "rail", "footer"], Node | None] | UnsetType | None = (
        UNSET
    )
    islands: Annotated[tuple[Island, ...], Meta(max_length=4)] | UnsetType | None = UNSET


class Output(Display):
    """The answer to a command, an action or an observation. The model doesn't see it."""

    text: Annotated[str, Meta(max_length=32_768)]
    workspace: Move | None = None
    prompt: Compose | None = None
    interview: Interview | None = None


class HookResult(Closed):
    effects: Annotated[tuple[AnyEffect, ...], Meta(max_length=8)] = ()
    ui: Display | None = None


class ToolOutput(Closed):
    """The model gets `text`, and then `data` as JSON. With an interview it gets the outcome."""

    text: str
    data: Any = None
    is_error: bool = False
    card: Node | None = None
    interview: Interview | None = None
    summary: str = ""
    pipeline_done: bool = False
