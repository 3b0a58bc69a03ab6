"""Targets, and asking a model for its next message."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from msgspec.structs import replace

from clio_coder.schemas.bus import Data, Event, Request
from clio_coder.schemas.conversation import AssistantMessage, ModelMessage, ToolSpec
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import ModelChoice, SessionEvent
from clio_coder.schemas.settings import Settings

Wire = Literal["chat", "responses", "anthropic"]
BUILT_IN_RUNTIME = "builtin"
"""The runtime of a target that our own local server serves."""


class Route(Data):
    """A model at a target, ready to be asked."""

    target: str
    model: str
    runtime: str
    context_window: int
    """What the server has loaded, where it tells; else the model's own."""
    max_output_tokens: int
    vision: bool = False
    choice: ModelChoice = ModelChoice()
    is_assumed: bool = False
    """The server has yet to tell its limits, so resolve again before the next request."""
    knows_tools: bool = True
    """Whether the server shows the model its tools. If not, the prompt describes them."""
    parameters: int | None = None
    """How many weights the model has, where its server tells."""
    thinking_types: tuple[str, ...] = ()
    """Those that the Messages wire may ask for, where known."""
    efforts: tuple[str, ...] = ()
    """The thinking levels that the model takes, where its server tells."""

    @property
    def name(self) -> str:
        return f"{self.target}/{self.model}"


class ResolveRoute(Request[Route]):
    """Raises UsageError for an unknown target, and NoModel if there is none at all."""

    settings: Settings
    choice: ModelChoice = ModelChoice()
    passive: bool = False
    """Only name the route: start no server and contact nothing. Its limits are then unknown."""
    request_tokens: int | None = None
    """About how large the coming request is. One that fits any server waits for no limits."""


class NoModel(UserError):
    """No target is configured."""


class ContextOverflow(UserError):
    """The server refused a request as too long."""

    def __init__(self, message: str, window: int | None = None) -> None:
        super().__init__(message)
        self.window = window


class ReplyStopped(UserError):
    """The model gave no whole answer: it declined, or kept hitting its output limit."""

    def __init__(self, message: str, stop: Literal["refusal", "length"]) -> None:
        super().__init__(message)
        self.stop = stop


class Generate(Request[AssistantMessage]):
    """Ask the model, retrying as the settings say. Raises ContextOverflow or another UserError."""

    settings: Settings
    route: Route
    system: str
    messages: Sequence[ModelMessage]
    """They alternate: user, then assistant, then that assistant's results or the user again."""
    tools: tuple[ToolSpec, ...] = ()
    session_id: str | None = None
    """The conversation that this continues: deltas are published for it, and the encoding of
    each message object is kept until it closes. None for a question on the side."""
    max_tokens: int | None = None
    require_tool: str | None = None
    answer_schema: Mapping[str, Any] | None = None
    """A JSON Schema for the reply's text, enforced where the server can."""
    stop: tuple[str, ...] = ()
    """Texts at which the reply may end early, without them. Not every server obeys."""
    finds_calls: bool = False
    """Whether a call written as text is set apart from the reply even with no tools on offer."""


class ModelInfo(Data):
    target: str
    model: str
    context_window: int | None = None


class ListModels(Request[list[ModelInfo]]):
    settings: Settings
    offline: bool = False


class Offer(Data):
    """A way to a working model that needs nothing more from the user than a yes."""

    label: str
    target: Mapping[str, Any]
    """An item of `targets`."""


class FindOffers(Request[list[Offer]]):
    """Look for keys in the environment and servers on this machine. The built-in model is last."""

    settings: Settings


class AdoptOffer(Request[None]):
    """Make it the user's model."""

    offer: Offer


class ListKeys(Request[list[str]]):
    """Return every key that we hold or that a target names, so that it can be redacted."""

    settings: Settings


class LocalServer(Data):
    url: str
    key: str
    model: str
    context_window: int
    knows_tools: bool = True
    parameters: int | None = None


class StartLocalModel(Request[LocalServer]):
    """Install, download and start what the built-in model needs. It stops with its last user."""

    settings: Settings
    model: str | None = None
    """A GGUF file, a folder or a hub name. None chooses for this machine."""


class Progress(Event):
    """A long step outside any session, such as a download."""

    label: str
    done: int | None = None
    total: int | None = None

    def merge(self, later: Event) -> Self | None:
        return later if isinstance(later, type(self)) and later.label == self.label else None


class RequestSent(SessionEvent):
    """The model is at work."""


class FirstRequestSent(RequestSent):
    """The request ends with the user's words, as a turn's first does. Warm up on this one."""


class Delta(SessionEvent):
    kind: Literal["text", "thinking"]
    index: int
    """The block of the message that grows."""
    text: str

    def merge(self, later: Event) -> Self | None:
        if isinstance(later, Delta) and replace(later, text=self.text) == self:
            return replace(self, text=self.text + later.text)
        return None


class Waiting(SessionEvent):
    """The server has sent nothing for this long."""

    seconds: float


class Retrying(SessionEvent):
    """The try failed. The deltas that it sent are void."""

    cause: str
    attempt: int
    delay_seconds: float
