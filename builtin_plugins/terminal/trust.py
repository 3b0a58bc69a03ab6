"""The offer to review a project's own configuration, for as long as any of it is untrusted."""

from typing import get_args

from clio_coder.builtin_plugins.terminal.display import Display, Offer
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.settings import CheckTrust, Surface
from clio_coder.schemas.views import Button, Buttons, View

TRUST = "trust"
"""The id of the offer's view, and of its action."""


async def offer_review(bus: Bus, display: Display, session: Session) -> None:
    if await _has_untrusted_files(bus, session):
        view = View(bus.name, TRUST, Buttons((Button(TRUST, "Review"),)))
        display.offer = Offer(view, "Review project files (/trust)")


async def withdraw_review(bus: Bus, display: Display, session: Session) -> None:
    """Take the offer away if nothing is left to review."""
    if display.is_offering(bus.name, TRUST) and not await _has_untrusted_files(bus, session):
        display.clear(bus.name, TRUST)


async def _has_untrusted_files(bus: Bus, session: Session) -> bool:
    for surface in get_args(Surface):
        trust = await bus.request(CheckTrust(session.project_root, surface, session.workspace))
        if trust.verdict in ("untrusted", "changed"):
            return True
    return False
