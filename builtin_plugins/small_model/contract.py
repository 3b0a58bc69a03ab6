"""The settings of the guided loop, and the rule for which models get it."""

from typing import Annotated, Literal

from msgspec import Meta

from clio_coder.builtin_plugins.common.text import parameters_in
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import NeedsGuidance
from clio_coder.schemas.settings import Section

SMALL_BELOW = 4e9
MAX_BAD_REPLIES = 3


class SmallModel(Section):
    path = "smallModel"

    guide: Literal["auto", "on", "off"] = "auto"
    """Whether we choose the model's steps. `auto` does for a model of under 4B weights, and for
    the rest of a turn in which three replies in a row hold only malformed calls."""
    attempts: Annotated[int, Meta(ge=1, le=100)] = 16
    """How many changes it may try against a failing check."""
    shows_check: bool = True
    """Whether it is shown the failing check's output and its test."""
    shows_files: bool = True
    """Whether it is shown the likeliest files before it asks."""
    diagnoses: bool = True
    """Whether it says what is wrong before it writes the change."""


async def needs_guidance(bus: Bus, request: NeedsGuidance) -> bool:
    if (mode := request.session.settings.of(SmallModel).guide) != "auto":
        return mode == "on"
    size = request.route.parameters or parameters_in(request.route.model)
    return bool(size and size < SMALL_BELOW) or request.bad_replies >= MAX_BAD_REPLIES
