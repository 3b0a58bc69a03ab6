"""What a reply cost."""

from typing import Any

import trio

from clio_coder.builtin_plugins.models.endpoints import Endpoint
from clio_coder.builtin_plugins.models.sections import Pricing
from clio_coder.schemas.conversation import Usage


def needs_price_list(endpoint: Endpoint) -> bool:
    return bool(endpoint.provider.price_list) and not endpoint.target.pricing


async def cost_of(endpoint: Endpoint, model: str, usage: Usage) -> float | None:
    """Return US dollars, or None if that is unknown."""
    pricing = endpoint.target.pricing
    if pricing == "free" or (pricing is None and endpoint.provider.kind == "local"):
        return 0.0
    if not usage.measured:
        return None
    if isinstance(pricing, Pricing):
        read = pricing.input if pricing.cache_read is None else pricing.cache_read
        written = pricing.input if pricing.cache_write is None else pricing.cache_write
        cached = usage.cache_read * read + usage.cache_write * written
        return (usage.input * pricing.input + usage.output * pricing.output + cached) / 1e6
    if usage.cost_usd is None and needs_price_list(endpoint):
        return await trio.to_thread.run_sync(
            _listed_cost, endpoint.provider.price_list, model, usage, abandon_on_cancel=True
        )
    return usage.cost_usd


def load_price_list() -> Any:
    """This takes longer than all of our start-up, so it is done while a model is at work."""
    import genai_prices

    return genai_prices


def _listed_cost(provider: str, model: str, usage: Usage) -> float | None:
    prices = load_price_list()
    tokens = prices.Usage(
        input_tokens=usage.total - usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        output_tokens=usage.output,
    )
    try:
        return float(prices.calc_price(tokens, model, provider_id=provider).total_price)
    except (LookupError, ValueError):
        return None
