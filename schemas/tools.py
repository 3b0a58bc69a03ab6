"""Tools, and the one path that every call takes."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from msgspec.structs import replace

from clio_coder.schemas.bus import Data, Event, Gate, Refuse, Request
from clio_coder.schemas.conversation import ToolCall, ToolMessage, ToolResult, ToolSpec
from clio_coder.schemas.sessions import Session, SessionEvent

Action = Literal["read", "write", "execute", "dispatch", "destructive", "unknown"]


class Footprint(Data):
    """What a call would touch, in the terms that rules are written in."""

    action: Action
    summary: str = ""
    """What to show beside the tool's name, such as a path or a command."""
    reads: tuple[Path, ...] = ()
    writes: tuple[Path, ...] = ()
    """Paths are absolute but as spelled, since a rule may be about the link or about its target."""
    urls: tuple[str, ...] = ()
    command: str | None = None
    """Shell text. A tool that runs an argv quotes it."""
    cwd: Path | None = None
    unsandboxed: bool = False
    approved: bool = False
    """The user approved this very tool or check beforehand, so contained it needs no more."""
    needs_user: tuple[str, str] | None = None
    """A rule and a reason, if only the user may allow the call."""
    diff: str = ""
    """The change that a card should show."""
    can_split: bool = False
    """Whether the tool can run its command as `Call.segments`."""
    runs_project_code: bool = False
    """Whether it runs code that the agent can edit, so that `approved` holds only in a sandbox."""
    is_edit: bool = False
    """Whether it keeps all of a file but what it quotes. Any other write may replace the whole."""


class Push(Data):
    folder: Path
    arguments: tuple[str, ...]


class Segment(Data):
    """One member of a list of commands, which runs in a shell of its own."""

    command: str
    operator: str
    """What joins it to the one before: `&&`, `||` or `;`."""
    cwd: Path
    unsandboxed: bool
    pushes: tuple[Push, ...] = ()
    """To be checked for secrets just before it runs."""


class Call(Data):
    """The circumstances of one call, as its tool gets them."""

    id: str
    name: str
    session: Session
    keep_partial: Callable[[str], None]
    """Say what the call has made so far. If it is cancelled, the last such text is its result."""
    unsandboxed: bool = False
    """Whether admission let it out of the sandbox. A tool never decides that itself."""
    segments: tuple[Segment, ...] = ()
    """If there are any, these run in place of the command."""


class ToolRequest(Request[ToolResult], kw_only=True):
    """Runs a tool. A subclass's fields are the tool's arguments and its docstring the description.

    Only admission sends one. A UserError from the handler becomes an error result.
    """

    directed = True
    call: Call

    @classmethod
    def respell(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """Put other spellings of the arguments into the declared one, before any check."""
        return arguments

    def footprint(self) -> Footprint:
        return Footprint("unknown")


class ForeignToolRequest(ToolRequest):
    """Runs a tool that is declared by a JSON Schema. `call.name` says which."""

    arguments: Mapping[str, Any]


class Tool(Data):
    name: str
    request: type[ToolRequest]
    on_demand: bool = False
    """Whether it is left out of requests, and found through `gateway`."""
    spec: ToolSpec | None = None
    """For a ForeignToolRequest: its description and schema."""
    footprint: Footprint | None = None
    """For a ForeignToolRequest: what any call to it touches."""
    gist: str = ""
    """A few words to go with its name, if it is on demand."""
    is_concurrent: bool = False
    """Whether it only reads, so that several calls in one reply may run together."""


class DiscoverTools(Request[None]):
    """The model is looking for a tool: start whatever it takes for your `tools` hook to know."""

    directed = True
    session: Session
    query: str


class Toolset(Data):
    direct: tuple[ToolSpec, ...]
    on_demand: tuple[str, ...]
    gists: Mapping[str, str] = {}
    concurrent: frozenset[str] = frozenset()


class ListTools(Request[Toolset]):
    session: Session


class CallTool(Request[ToolMessage]):
    """Admit and run a call. Its result is journalled, even if the sender is cancelled meanwhile."""

    session: Session
    call: ToolCall
    turn_id: str = ""
    by_user: bool = False
    """The user typed this very command, so it needs nobody's approval. Blocks still hold."""
    record_after: Callable[[], Awaitable[None]] | None = None
    """Keeps the results of calls that run together in the order of the calls."""


class VetCall(Request[Refuse | None]):
    """Take a call through admission, snapshot included, but neither run nor journal it.

    It stands for a change that the sender makes another way, as by a merge.
    """

    session: Session
    call: ToolCall
    is_covered: bool = False
    """It is one part of a step, and another part takes the snapshot."""


class AdmitCall(Gate):
    """May this call run? The last stages come twice, for what a failed snapshot must ask."""

    stages = ("rules", "hooks", "judge", "user", "snapshot", "judge", "user")
    deciders = ("judge", "user")
    required = ("rules", "judge", "user", "snapshot")

    session: Session
    turn_id: str
    call: ToolCall
    """With `gateway` unwrapped and the arguments checked. To change it, revise with restart."""
    footprint: Footprint
    unsandboxed: bool = False
    """Set by the rules: if admitted, the call runs outside the sandbox."""
    destructive: bool = False
    """Set by the rules: it deletes or overwrites, and so needs a snapshot of its own."""
    deletes: tuple[Path, ...] = ()
    """Set by the rules: what a recognised delete is about to remove."""
    changes: tuple[Path, ...] = ()
    """Set by the rules: what a command writes, moves or removes, as far as its words tell."""
    is_lone_delete: bool = False
    """Set by the rules: the command is one literal delete and nothing else."""
    notes: tuple[str, ...] = ()
    """To be added to the result."""
    segments: tuple[Segment, ...] = ()
    by_user: bool = False
    is_covered: bool = False


class CallAdmitted(Request[None]):
    """A call has all the approvals that it needed. It runs once each handler has returned."""

    directed = True
    session_id: str
    call_id: str


class CallFinished(Request[None]):
    """A call has run. Its result goes on once each handler has returned."""

    directed = True
    session_id: str
    footprint: Footprint


class ReviewResult(Gate):
    """May the model see this result? Guards revise it."""

    stages = ("redact", "hooks")
    required = ("redact",)

    session: Session
    turn_id: str
    call: ToolCall
    footprint: Footprint
    result: ToolResult
    seconds: float


class ToolStarted(SessionEvent):
    """A call entered admission. It ends with its `ToolMessage` being `Recorded`."""

    call: ToolCall
    footprint: Footprint | None
    via_gateway: bool = False


LIVE_OUTPUT_CHARACTERS = 32_000
"""How much of a running call's latest output reaches a front end without a gap."""


class ToolOutput(SessionEvent):
    """What a running call prints, redacted."""

    call_id: str
    text: str

    def merge(self, later: Event) -> Self | None:
        if isinstance(later, ToolOutput) and replace(later, text=self.text) == self:
            return replace(self, text=(self.text + later.text)[-LIVE_OUTPUT_CHARACTERS:])
        return None
