"""The agent's settings and flag."""

from typing import Annotated

from msgspec import Meta

from clio_coder.schemas.plugins import Flag
from clio_coder.schemas.settings import Section

Count = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0)]

NO_INSTRUCTIONS = Flag(("--no-context-files", "-nc"), "Leave out the project's instructions.")


class CompactionSettings(Section):
    path = "context.compaction"

    auto: bool = True
    """Whether to compact near the limit, and when the server says that a request is too long."""
    threshold: Annotated[float, Meta(gt=0, le=1)] = 0.8
    """The share of the context window at which to compact."""
    max_tokens: Annotated[int, Meta(gt=0)] = 400_000
    """Compact at this size, however large the window."""
    model: str | None = None
    """The model that summarises, as `model` or `target/model`. By default the session's own."""


class LimitSettings(Section):
    path = "safety.limits"
    guarded = True
    tightens = {
        "session_cost_usd": "lower",
        "chat_tool_calls_per_turn": "lower",
        "autonomous_tool_calls": "lower",
        "autonomous_minutes": "lower",
        "autonomous_tokens": "lower",
    }

    session_cost_usd: Amount = 5
    """The most that a session and its workers may spend, where prices are known. 0 is no limit."""
    chat_tool_calls_per_turn: Count = 0
    """The most tool calls in one turn. 0 is no limit."""
    autonomous_tool_calls: Count = 600
    """Pause after this many calls since the user last spoke. 0 is no limit."""
    autonomous_minutes: Amount = 0
    """Pause after this many minutes since the user last spoke. 0 is no limit."""
    autonomous_tokens: Count = 0
    """Pause after this many uncached tokens since the user last spoke. 0 is no limit."""
