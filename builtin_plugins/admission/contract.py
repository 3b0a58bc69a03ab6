"""Admission's own tool and settings."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from clio_coder.schemas.settings import Section
from clio_coder.schemas.tools import Footprint, ToolRequest


class Gateway(ToolRequest):
    """Reach further tools: find by query, describe a capability, or call it with args."""

    name: ClassVar[str] = "gateway"

    op: Literal["find", "describe", "call"]
    query: str = ""
    capability: str = ""
    args: dict[str, Any] = {}

    def footprint(self) -> Footprint:
        return Footprint("read", f"{self.op} {self.capability or self.query}".strip())


class ResultSettings(Section):
    path = "context"

    tool_result_max_bytes: Annotated[int, Meta(ge=1024)] = 65536
    """The most of one tool result that the model gets. The middle of a longer one is cut."""
