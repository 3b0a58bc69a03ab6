"""Gets one whole reply from a model, with retries, and prices it."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.http import Unreachable
from clio_coder.builtin_plugins.models.contract import Chat, Pricing, Retry
from clio_coder.builtin_plugins.models.draft import Draft
from clio_coder.builtin_plugins.models.endpoints import Endpoint, Endpoints, target_named
from clio_coder.builtin_plugins.models.exchange import Exchange
from clio_coder.builtin_plugins.models.failures import (
    AccessRefused,
    Declined,
    Rejected,
    ToolsRefused,
    Transient,
    Unexplained,
    not_answering,
    require_key,
)
from clio_coder.builtin_plugins.models.negotiation import Negotiation, Refusals
from clio_coder.builtin_plugins.models.routes import Routes
from clio_coder.builtin_plugins.models.transcript import Transcript
from clio_coder.builtin_plugins.models.wires import ProviderApi
from clio_coder.builtin_plugins.models.wires.anthropic import Messages
from clio_coder.builtin_plugins.models.wires.chat import ChatCompletions
from clio_coder.builtin_plugins.models.wires.responses import Responses
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.conversation import AssistantMessage, Usage, UserMessage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Generate, Retrying, Wire
from clio_coder.schemas.providers import Json
from clio_coder.schemas.sessions import Notice, SessionClosed

BYTES_PER_TOKEN, MAX_BYTES_PER_TOKEN = 4, 6
MIN_PROMPT_BYTES = 500
"""A shorter prompt's count of tokens can't show whether the model saw the tools."""
ONE_HEADER = ("x-api-key",)
APIS: dict[Wire, Callable[[Endpoint], ProviderApi]] = {
    "chat": ChatCompletions,
    "responses": Responses,
    "anthropic": Messages,
}


async def generate(bus: Bus, request: Generate) -> AssistantMessage:
    request = await bus.instance(Routes).with_vision_known(request)
    return await bus.instance(Generator).generate(request)


class Generator:
    """Sends requests, and keeps each session's encoded messages and each model's refusals."""

    def __init__(self, bus: Bus) -> None:
        self._bus, self._endpoints = bus, bus.instance(Endpoints)
        self._transcripts: dict[str, Transcript] = {}
        self._limiters: dict[str, trio.CapacityLimiter] = {}
        self._refusals: dict[tuple[str, str], Refusals] = defaultdict(Refusals)
        self._reached: set[str] = set()
        self._probed: set[tuple[str, str]] = set()
        """The models whose first reply to a request with tools has come."""
        self.warnings: dict[str, set[str]] = defaultdict(set)
        """By session, the warnings that it has had."""

    async def generate(self, request: Generate) -> AssistantMessage:
        route = request.route
        target = target_named(request.settings, route.target)
        endpoint = await self._endpoints.open(request.settings, target, route.model)
        require_key(endpoint)
        refusals = self._refusals[endpoint.url, route.model]
        if refusals.key_headers:
            provider = endpoint.provider._replace(key_headers=refusals.key_headers)
            endpoint = endpoint._replace(provider=provider)
        request, api = _with_usable_tools(request, endpoint), APIS[endpoint.wire](endpoint)
        transcript = self._transcript(api, refusals.adjust(request))
        send, warn = partial(self._send, api), partial(self._warn_once, request)
        try:
            draft = await Negotiation(api, request, transcript, refusals, send, warn).reply()
        except ToolsRefused:
            if not (request.route.knows_tools and refusals.takes_tools):
                raise
            refusals.takes_tools = False
            return await self.generate(request)
        except Declined as error:
            warn(f"{route.target} stopped the request ({error}).")
            return AssistantMessage((), "refusal", route.name)
        reply = draft.message(transcript.call_ids)
        usage = draft.usage or _estimate(transcript.size, draft)
        is_first = len(request.messages) == 1 or (endpoint.url, route.model) not in self._probed
        if request.tools:
            self._probed.add((endpoint.url, route.model))
        if is_first and not reply.calls and refusals.takes_tools and _saw_no_tools(request, usage):
            refusals.takes_tools = False
            if request.session_id:
                why = f"{route.name} is not shown its tools, so the prompt describes them."
                self._bus.publish(Retrying(request.session_id, why, 1, 0))
            return await self.generate(request)
        if endpoint.provider.cuts_prompts and _seems_shortened(request, usage):
            warn(
                f"{route.target} seems to be dropping part of the conversation to fit "
                f"{route.context_window:,} tokens. Load the model with a larger context."
            )
        cost = await cost_of(endpoint, route.model, usage)
        return replace(reply, model=route.name, usage=replace(usage, cost_usd=cost, api_calls=1))

    async def forget(self, event: SessionClosed) -> None:
        self._transcripts.pop(event.session_id, None)
        self.warnings.pop(event.session_id, None)

    def _transcript(self, api: ProviderApi, request: Generate) -> Transcript:
        transcript = Transcript(api, request.route)
        if request.session_id is None:
            return transcript
        kept = self._transcripts.get(request.session_id)
        if kept and kept.encoding_key == transcript.encoding_key:
            return kept
        self._transcripts[request.session_id] = transcript
        return transcript

    async def _send(self, api: ProviderApi, request: Generate, body: Json, retries: bool) -> Draft:
        """Send the same bytes until a reply is whole, or the tries are used up."""
        data = msgspec.json.encode(body)
        retry, failures = request.settings.of(Chat).retry, 0
        while True:
            try:
                return await self._try_with_fresh_key(api, request, data)
            except Transient as error:
                if not retries:
                    raise
                failures += 1
                delay = _delay(retry, error, failures)
                if request.session_id:
                    self._bus.publish(Retrying(request.session_id, str(error), failures, delay))
                await trio.sleep(delay)

    async def _try_with_fresh_key(self, api: ProviderApi, request: Generate, body: bytes) -> Draft:
        """If the key is refused, renew it, and then send it in one header only."""
        for was_renewed in (False, True):
            try:
                draft = await self._try(api, request, body)
                break
            except (AccessRefused, Rejected) as error:
                if isinstance(error, Rejected) and "x-api-key" not in error.body.lower():
                    raise
                refused = fresh = api.endpoint
                if not was_renewed:
                    fresh = await self._endpoints.authorized(
                        request.settings, refused, was_refused=True
                    )
                if fresh.headers == refused.headers and fresh.key.secret:
                    fresh = _with_one_header(fresh)
                if fresh.headers == refused.headers:
                    raise
                api.endpoint = fresh
        else:
            draft = await self._try(api, request, body)
        endpoint = api.endpoint
        if endpoint.provider.key_headers == ONE_HEADER:
            self._refusals[endpoint.url, request.route.model].key_headers = ONE_HEADER
        return draft

    async def _try(self, api: ProviderApi, request: Generate, body: bytes) -> Draft:
        endpoint, target = api.endpoint, api.endpoint.target
        limiter = self._limiters.setdefault(target.id, trio.CapacityLimiter(math.inf))
        limiter.total_tokens = target.max_concurrent_requests or math.inf
        try:
            async with limiter:
                exchange, client = Exchange(self._bus, api, request), self._endpoints.client
                return await exchange.run(client, body, lambda: self._on_sent(endpoint))
        except Unreachable as error:
            if endpoint.built_in:
                api.endpoint = await self._endpoints.open(
                    request.settings, target, request.route.model, restart=True
                )
                raise Transient("The built-in model's server had stopped.") from None
            # One that never answered is more likely mistyped or off than restarting.
            kind = Transient if endpoint.url in self._reached else UserError
            raise kind(not_answering(endpoint, error)) from None

    def _on_sent(self, endpoint: Endpoint) -> None:
        if endpoint.url not in self._reached and needs_price_list(endpoint):
            self._bus.spawn(
                lambda: trio.to_thread.run_sync(load_price_list, abandon_on_cancel=True)
            )
        self._reached.add(endpoint.url)

    def _warn_once(self, request: Generate, text: str) -> None:
        if request.session_id and text not in self.warnings[request.session_id]:
            self.warnings[request.session_id].add(text)
            self._bus.publish(Notice(request.session_id, text, "warning"))


def _with_usable_tools(request: Generate, endpoint: Endpoint) -> Generate:
    if not endpoint.target.capabilities.tools:
        return replace(request, tools=(), require_tool=None)
    if request.require_tool and endpoint.provider.kind == "local":
        # Local servers can require a call, but not say which.
        only = tuple(tool for tool in request.tools if tool.name == request.require_tool)
        return replace(request, tools=only)
    return request


def _with_one_header(endpoint: Endpoint) -> Endpoint:
    """Gateways differ in which header they read, and Bedrock refuses both together."""
    if len(endpoint.key_headers) < 2:
        return endpoint
    return endpoint._replace(provider=endpoint.provider._replace(key_headers=ONE_HEADER))


def _saw_no_tools(request: Generate, usage: Usage) -> bool:
    """A template that ignores tools shows in a count that covers only the rest of the prompt."""
    if not (request.tools and request.route.knows_tools and usage.measured):
        return False
    said = (m.text for m in request.messages if isinstance(m, UserMessage | AssistantMessage))
    words = len(request.system) + sum(map(len, said))
    tools = len(msgspec.json.encode(request.tools))
    most_bytes_read = (usage.total - usage.output) * MAX_BYTES_PER_TOKEN
    return MIN_PROMPT_BYTES < words < most_bytes_read < words + tools * 0.8


def _seems_shortened(request: Generate, usage: Usage) -> bool:
    """Some servers silently cut a long prompt down to the window, or to about half of it."""
    if not usage.measured:
        return False
    replies = (m for m in reversed(request.messages) if isinstance(m, AssistantMessage))
    before = next(replies, AssistantMessage(()))
    is_comparable = before.model == request.route.name and before.usage.measured
    earlier = before.usage.total - before.usage.output if is_comparable else 0
    read, window = usage.total - usage.output, request.route.context_window
    return read >= window * 0.99 or window * 0.45 < read < earlier * 0.75


def _delay(retry: Retry, error: Transient, failures: int) -> float:
    """Return how long to wait before the next try, or raise why there is none."""
    longest = retry.max_delay_ms / 1000
    if error.retry_after is not None and error.retry_after > longest:
        raise UserError(
            f"{error} It asks for a wait of {error.retry_after:,.0f} s, which is more than "
            "chat.retry.maxDelayMs allows. Try later, or use another target."
        ) from None
    if not retry.enabled or failures > retry.max_retries:
        # Local servers answer 500 to an image or an order of roles that they can't take.
        kind = Unexplained if error.status == 500 and retry.enabled else UserError
        raise kind(f"{error} (Tried {failures} times.)" if failures > 1 else str(error))
    backoff = min(retry.base_delay_ms / 1000 * 2.0 ** min(failures - 1, 30), longest)
    return backoff if error.retry_after is None else error.retry_after


def _estimate(size: int, draft: Draft) -> Usage:
    written = sum(len(part.text) for part in draft.parts.values())
    return Usage(size // BYTES_PER_TOKEN, written // BYTES_PER_TOKEN, measured=False)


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
    """The import takes longer than all of our start-up, so it is done while a model is at work."""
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
