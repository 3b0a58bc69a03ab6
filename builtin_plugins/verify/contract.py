"""The arguments of the `verify` tool."""

from typing import Annotated

from msgspec import Meta

from clio_coder.schemas.tools import Footprint, ToolRequest


class Verify(ToolRequest):
    """Run one of the project's checks (tests, lint, benchmarks)."""

    check: Annotated[str, Meta(description="Omit to list them")] = ""
    args: tuple[str, ...] = ()
    unsandboxed: bool = False

    def footprint(self) -> Footprint:
        from clio_coder.builtin_plugins.verify.running import footprint_of

        return footprint_of(self)
