"""The entries of a conversation, as the journal stores them. Only ever add optional fields."""

from collections.abc import Mapping
from typing import Any, Literal

from clio_coder.schemas.bus import Data


class Tagged(Data, tag_field="type", omit_defaults=True):
    """A stored value that says which kind it is."""


class Text(Tagged, tag="text"):
    text: str
    echo: Mapping[str, Any] = {}


class Image(Tagged, tag="image"):
    media_type: str
    data: bytes


class Thinking(Tagged, tag="thinking"):
    text: str
    echo: Mapping[str, Any] = {}
    """Signatures and the like, which go back unchanged to the model that made them."""


class ToolCall(Tagged, tag="tool_call"):
    id: str
    name: str
    arguments: Mapping[str, Any]
    problem: str = ""
    """Why the model's arguments couldn't be read. Such a call never runs; the model is told."""
    echo: Mapping[str, Any] = {}


class Usage(Data, omit_defaults=True):
    """`input` leaves out cached tokens, and `output` includes reasoning. No cost is unknown."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    cost_usd: float | None = None
    api_calls: int = 0
    measured: bool = True

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    def __add__(self, other: "Usage") -> "Usage":
        costs = [usage.cost_usd for usage in (self, other) if usage.api_calls]
        known = [cost for cost in costs if cost is not None]
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.reasoning + other.reasoning,
            sum(known) if known and known == costs else None,
            self.api_calls + other.api_calls,
            self.measured and other.measured,
        )


class ToolResult(Data, omit_defaults=True):
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()
    details: Mapping[str, Any] = {}
    """JSON for front ends alone, such as `exit_code` or a unified `diff`."""
    calls_within: int = 0
    """The tool calls that others made to do this one, as workers do. Ceilings count them."""


class UserMessage(Tagged, tag="user"):
    text: str
    images: tuple[Image, ...] = ()
    typed: str | None = None
    """The user's own words, before any file, hook or parent session added to them. Nothing else
    in a conversation speaks for the user."""


class AssistantMessage(Tagged, tag="assistant"):
    blocks: tuple[Text | Thinking | ToolCall, ...]
    stop: Literal["end", "tool_calls", "length", "refusal", "interrupted"] = "end"
    model: str = ""
    """Who wrote it, as `target/model`. Empty where we filled a gap between two user messages."""
    usage: Usage = Usage()

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.blocks if isinstance(block, Text))

    @property
    def calls(self) -> list[ToolCall]:
        return [block for block in self.blocks if isinstance(block, ToolCall)]


class ToolMessage(Tagged, tag="tool"):
    call_id: str
    name: str
    result: ToolResult
    status: Literal["done", "blocked", "stopped", "not_run", "unknown"] = "done"
    rule: str = ""
    """The rule that blocked the call."""
    seconds: float = 0.0


ModelMessage = UserMessage | AssistantMessage | ToolMessage


class Note(Tagged, tag="note"):
    """Something that we, not the user, tell the model."""

    text: str


class ToolSpec(Data):
    name: str
    description: str
    parameters: Mapping[str, Any]


class Preamble(Tagged, tag="preamble"):
    """What every request begins with from here on, so that a resumed session hits the cache."""

    system: str
    tools: tuple[ToolSpec, ...]
    on_demand: tuple[str, ...] = ()
    """The other tools that the model has been told of."""


class CallStarted(Tagged, tag="call_started"):
    """The call was admitted and is about to run, so after a crash its outcome is unknown."""

    call_id: str


class Compacted(Tagged, tag="compacted"):
    """From here on the model sees `messages` in place of everything before."""

    messages: tuple[ModelMessage, ...]
    usage: Usage = Usage()


class Fact(Tagged, tag="fact"):
    """A plugin's own record, which the model doesn't see."""

    plugin: str
    kind: str
    data: Mapping[str, Any]


class Rewound(Tagged, tag="rewound"):
    """The conversation went back to its first `length` entries. Facts and spend stand."""

    length: int


Entry = ModelMessage | Note | Preamble | CallStarted | Compacted | Fact | Rewound
