"""Gets a user who has set nothing up to a working model, with their consent."""

from clio_coder.builtin_plugins.common.console import ask, is_interactive, remark
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.models import FindOffers, Offer
from clio_coder.schemas.settings import Settings


async def adopt_a_model(bus: Bus, settings: Settings, *, takes_first: bool) -> None:
    offers = await bus.request(FindOffers(settings))
    if not offers:
        raise UsageError("No model is set up, and none was found. Run: clio-coder configure")
    offer = offers[0] if takes_first else await _choose(offers)
    await bus.request(offer.adoption)
    remark(f"clio-coder run: using {offer.label}. To change that, run: clio-coder configure")


async def _choose(offers: list[Offer]) -> Offer:
    if not is_interactive():
        # Even a server on this machine may be another user's, and it would see the project.
        raise UsageError(
            f"No model is set up. On offer: {'; '.join(offer.label for offer in offers)}. "
            "Add --yes to take the first or --local for the built-in one, or run: "
            "clio-coder configure"
        )
    numbered = {str(number): offer for number, offer in enumerate(offers, 1)}
    remark("No model is set up. You can use:")
    for number, offer in numbered.items():
        remark(f"  {number}. {offer.label}")
    answer = await ask("Which one? Anything else stops here.", "1")
    if answer not in numbered:
        raise UsageError("No model was chosen. To set one up, run: clio-coder configure")
    return numbered[answer]
