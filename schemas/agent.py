"""Turns: what starts, steers and ends one."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from clio_coder.schemas.bus import Data, Gate, Request
from clio_coder.schemas.conversation import (
    AssistantMessage,
    Image,
    ModelMessage,
    ToolMessage,
    Usage,
)
from clio_coder.schemas.models import Generate, Route
from clio_coder.schemas.sessions import Session, SessionEvent

Ending = Literal[
    "done", "interrupted", "failed", "checks_failed", "cost_limit", "call_limit", "halted"
]


class TurnOutcome(Data):
    ending: Ending
    text: str = ""
    """The model's answer."""
    error: str = ""
    """Why it is not done."""
    usage: Usage = Usage()
    calls: int = 0
    seconds: float = 0.0
    stop: Literal["refusal", "length"] | None = None
    """What the model's reply stopped at, if that is why the turn failed."""


class Unfinished(Data):
    """How a turn ended that is not done. Stored in a `Fact`, so only ever add optional fields."""

    ending: Ending
    error: str = ""

    @property
    def text(self) -> str:
        return self.error or "Stopped."


class Prompt(Request[TurnOutcome]):
    """Run a turn on the user's words. Only front ends may send it."""

    session_id: str
    typed: str
    """`@file` in it attaches that file."""
    attached: str = ""
    """Text that comes with the words but isn't the user's own, such as piped input."""
    images: tuple[Image, ...] = ()
    must_pass: str = ""
    """A command of the user's. The turn is done only once it passes."""


class Steer(Request[bool]):
    """Add the user's words to the running turn, or reply False if there is none."""

    session_id: str
    typed: str


class Withdraw(Request[bool]):
    """Take back words that were added by `Steer`, or reply False if the model has them."""

    session_id: str
    typed: str


class Assign(Request[TurnOutcome]):
    """Run a turn on a task that isn't in the user's words, as for a worker."""

    session_id: str
    task: str


class Interrupt(Request[None]):
    """Stop the running turn, if any. With a reason it ends as halted, else as interrupted."""

    session_id: str
    reason: str = ""


class AddNote(Request[None]):
    """Give the model a note with its next request."""

    session_id: str
    text: str


class Wake(Request[None]):
    """As `AddNote`. If it is urgent and the user is there, the model acts on it without waiting."""

    session_id: str
    text: str
    is_urgent: bool = True


class RecallContext(Request[str]):
    """Return what the model must still know after a compaction, or nothing."""

    directed = True
    session: Session


class RequireTool(Request[None]):
    """Make the model's next reply a call to this tool."""

    session_id: str
    name: str


class RewindConversation(Request[None]):
    """Go back to when the journal had `length` entries."""

    session_id: str
    length: int


class Compact(Request[None]):
    session_id: str
    focus: str = ""


class ContextUse(Data):
    window: int
    used: int
    parts: dict[str, int]
    """Estimated tokens by what they hold."""
    instructions: Path | None
    """The nearest file of project instructions."""
    loaded: tuple[Path, ...] = ()
    """Every file of instructions in use."""
    sections: tuple[str, ...] = ()
    """What plugins have added to the system prompt."""


class MeasureContext(Request[ContextUse]):
    session_id: str
    passive: bool = False
    """Contact no server and start none. The window is then 0."""


class PromptSection(Data):
    name: str
    text: str


class PrepareForPrompt(Request[None]):
    """A message is about to be checked and sent. Unlike an event, this makes it wait."""

    directed = True
    session: Session
    turn_id: str
    text: str
    from_user: bool
    starts_turn: bool


class SubmitPrompt(Gate):
    """May this text go to the model? Guards may revise it, and add notes."""

    stages = ("hooks",)

    session: Session
    turn_id: str
    text: str
    from_user: bool
    starts_turn: bool = True
    notes: tuple[str, ...] = ()


class FinishTurn(Gate):
    """May the turn end with this answer? A soft refusal's reason goes to the model, which goes
    on, up to three times a turn. A hard one is only reported."""

    stages = ("hooks", "unfinished")

    session: Session
    turn_id: str
    text: str


class NeedsGuidance(Request[bool]):
    """Is this model too weak to choose its own steps?"""

    session: Session
    route: Route
    bad_replies: int
    """How many of its replies in a row, in this turn, held nothing but malformed calls."""


class GuidedAnswer(Data):
    text: str
    has_failed: bool = False
    """The checks that the work was for still fail."""


class GuideModel(Request[GuidedAnswer]):
    """Do the turn's work by asking the model narrow questions, in place of the agent's loop."""

    session: Session
    route: Route
    messages: Sequence[ModelMessage]
    task: str
    instructions: str
    """The project's."""
    must_pass: str
    generate: Callable[[Generate], Awaitable[AssistantMessage]]
    call_tool: Callable[[str, Mapping[str, Any], bool], Awaitable[ToolMessage]]
    """With the flag, the call can change no file. Both count against the turn's limits, and raise
    to end the work."""


class TurnWanted(SessionEvent):
    """The front end should start a turn with this text attached, once no other runs."""

    text: str


class TurnStarted(SessionEvent):
    turn_id: str


class TurnEnded(SessionEvent):
    turn_id: str
    outcome: TurnOutcome


class Compacting(SessionEvent):
    state: Literal["started", "done", "failed"]
