"""Learns from a server's refusals which options a model takes, and asks again."""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.models.draft import Draft
from clio_coder.builtin_plugins.models.failures import (
    Declined,
    Rejected,
    TooManyBytes,
    Transient,
    Unexplained,
    error_mentions,
)
from clio_coder.builtin_plugins.models.routes import output_cap
from clio_coder.builtin_plugins.models.tool_calls import with_tools_described
from clio_coder.builtin_plugins.models.transcript import Transcript, images_in
from clio_coder.builtin_plugins.models.wires import SAMPLING, ProviderApi
from clio_coder.schemas.conversation import ModelMessage, UserMessage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import ContextOverflow, Generate
from clio_coder.schemas.providers import Json

ROOM_TO_THINK = 2000
THINKING_FIELDS = {
    "reasoning_effort": "reasoning.effort|support thinking|thinking.(budget|level|mode)",
    "reasoning": r"reasoning\.(effort|summary)|reasoning (is mandatory|summaries)|support thinking",
    "thinking": r"thinking\.(type|enabled|adaptive)|support(ed)? (\w+ )?thinking|thinking is not",
}
OPTIONAL_FIELDS = {
    **{name: name for name in (*SAMPLING, "stream_options", "prompt_cache_key", "cache_control")},
    "chat_template_kwargs": "chat_template_kwargs",
    "tool_choice": "tool.choice",
    "stop": r"\bstop\b",
    "response_format": "response.format|json.schema",
    "text": r"text\.format",
    "include": "encrypted content is not supported|.include.",
    "output_config": "output_config|effort",
    **THINKING_FIELDS,
}
"""What a request can do without, each with the words in which a server refuses it."""
OUTPUT_LIMIT = r"max_\w*tokens\b.{0,60}?(?:\d > |at most |less than or equal to .?)(\d+)"
STALE_REASONING = "invalid .signature. in .thinking|invalid_encrypted_content|thought.signature"
"""Signed reasoning may be valid only with the key and the history that it was made with."""
EFFORT_FIELDS = ("reasoning", "reasoning_effort")
SHORT_BYTES = 4000
"""Messages that are shorter than this together can't be too long for any server."""
PROBE = UserMessage("Reply with the word ready.")
Send = Callable[[Generate, Json, bool], Awaitable[Draft]]
"""Sends a body, and again after a passing failure if the flag is set."""


class Refusals:
    """What one model at one address has refused so far."""

    def __init__(self) -> None:
        # Each with its value, since a model that refuses one thinking level may take another.
        self._fields: list[tuple[str, object]] = []
        self._renamed: dict[str, str] = {}
        self._must_think = False
        self._thinking_types: tuple[str, ...] = ()
        self._efforts: tuple[str, ...] = ()
        self._max_tokens = 0
        self.takes_tools = True
        self.key_headers: tuple[str, ...] = ()
        """The one place for the key, if the server refused it in two."""

    def adjust(self, request: Generate) -> Generate:
        """Return the request within the limits that have been learned."""
        route = request.route if self.takes_tools else replace(request.route, knows_tools=False)
        route = replace(route, thinking_types=self._thinking_types or route.thinking_types)
        most = self._max_tokens or route.max_output_tokens
        route = replace(route, efforts=self._efforts or route.efforts, max_output_tokens=most)
        types, limit = set(route.thinking_types), request.max_tokens
        limit = limit and min(limit, self._max_tokens or limit)
        always_thinks = self._must_think or (types and not types & {"disabled", "between_tools"})
        if always_thinks and route.choice.thinking == "off":
            # With no level at all, a model that can't stop thinking would think hard.
            route = replace(route, choice=replace(route.choice, thinking="low"))
            limit = limit and min(limit + ROOM_TO_THINK, route.max_output_tokens)
        return replace(request, route=route, max_tokens=limit)

    def without_refused(self, body: Json) -> Json:
        return {
            self._renamed.get(name, name): value
            for name, value in body.items()
            if value is not None and (name, value) not in self._fields
        }

    def learn(self, error_body: str, request: Generate, sent: Json) -> set[str]:
        """Return the optional fields that a refusal is about, if any."""
        mentions = partial(error_mentions, error_body)
        if "max_tokens" in sent and mentions("use .{0,2}max_completion_tokens"):
            self._renamed["max_tokens"] = "max_completion_tokens"
            return {"max_tokens"}
        if (most := re.search(OUTPUT_LIMIT, error_body)) and not self._max_tokens:
            self._max_tokens = int(most[1])
            return {"max_tokens"}
        listed = re.findall(r"'(\w+)'", error_body.partition("Supported values are")[2])
        if "low" in listed and mentions("effort") and not self._efforts:
            self._efforts = tuple(listed)
            return {"effort"}
        asked = sent.get("thinking", {}).get("type")
        offered = [kind for kind in ("adaptive", "between_tools") if mentions(kind)]
        if asked in ("disabled", "enabled") and offered and not self._thinking_types:
            may_disable = ["disabled"] if asked == "enabled" else []
            self._thinking_types = ("adaptive", *offered, *may_disable)
            return {"thinking"}
        optional = sent.keys() & OPTIONAL_FIELDS.keys()
        names = {name for name in optional if mentions(OPTIONAL_FIELDS[name])}
        if request.route.choice.thinking == "off" and names & THINKING_FIELDS.keys():
            self._must_think = True
        else:
            self._fields += [(name, sent[name]) for name in names]
        return names


class Negotiation:
    """One request, sent again with less until the server accepts it."""

    def __init__(
        self,
        api: ProviderApi,
        request: Generate,
        transcript: Transcript,
        refusals: Refusals,
        send: Send,
        warn: Callable[[str], None],
    ) -> None:
        self._api, self._request, self._transcript = api, request, transcript
        self._refusals, self._send, self._warn = refusals, send, warn

    async def reply(self) -> Draft:
        transcript, messages = self._transcript, self._request.messages
        while True:
            request = self._refusals.adjust(self._request)
            body = await self._body(request, transcript)
            try:
                return await self._send(request, body, True)
            except Rejected as error:
                if error_mentions(error.body, STALE_REASONING):
                    transcript.omit(transcript.omissions._replace(reasoning_before=len(messages)))
                    if await self._body(request, transcript) != body:
                        continue
                if not (fields := self._refusals.learn(error.body, request, body)):
                    return await self._without_parts(request, body, error)
                is_off = self._request.route.choice.thinking == "off"
                for field in fields & {*SAMPLING, *(() if is_off else EFFORT_FIELDS)}:
                    self._warn(f"{request.route.name} takes no {field}, so it is left out.")
            except TooManyBytes as error:
                images = {image for message in messages for image in images_in(message)}
                if not (sent := images - transcript.omissions.images):
                    raise
                largest = max(sent, key=lambda image: len(image.data))
                left_out = transcript.omissions.images | {largest}
                transcript.omit(transcript.omissions._replace(images=left_out))
                self._warn(f"{error} It goes on without its largest image.")
            except Unexplained as error:
                if not await self._accepts(replace(request, system="", tools=()), (PROBE,)):
                    raise  # The server is down, whatever it is sent.
                with suppress(Transient):
                    return await self._send(request, body, False)
                return await self._without_parts(request, body, error)

    async def _without_parts(self, request: Generate, refused: Json, error: UserError) -> Draft:
        """Find what the server objects to by trying without it, since its words are unknown."""
        transcript, messages = self._transcript, request.messages
        size = len(refused.get("messages") or refused["input"])
        is_long = size > SHORT_BYTES + len(request.system)
        has_history = len(messages) > 1 or any(map(images_in, messages))
        is_about_roles = "system" in str(error).lower() or "role" in str(error).lower()
        before, tried, is_rejected = transcript.omissions, [refused], isinstance(error, Rejected)
        options = list(transcript.alternatives(messages)) if has_history or is_about_roles else []
        try:
            for what, omissions in options:
                transcript.omit(omissions)
                if (body := await self._body(request, transcript)) in tried:
                    continue
                tried.append(body)
                with suppress(Rejected, Unexplained, Transient):
                    draft = await self._send(request, body, is_rejected)
                    self._warn(f"{error} It goes on without {what}.")
                    before = omissions
                    return draft
        finally:
            if transcript.omissions != before:
                transcript.omit(before)
        last = messages[-1]
        if is_rejected and len(messages) > 1 and isinstance(last, UserMessage) and not last.images:
            # With as many tokens in place of the user's words, it can't be a matter of length.
            reworded = (*messages[:-1], UserMessage(PROBE.text + " 0" * len(last.text)))
            if len(last.text) < SHORT_BYTES and await self._accepts(request, reworded):
                raise Declined(str(error).rstrip("."))
        if not (is_long and await self._accepts(request, (PROBE,))):
            raise error
        self._warn(f"{error} It takes less, so the conversation is taken to be too long.")
        raise ContextOverflow(str(error))

    async def _accepts(self, request: Generate, messages: Sequence[ModelMessage]) -> bool:
        probe = replace(request, messages=messages, session_id=None)
        transcript = Transcript(self._api, request.route)
        transcript.omit(self._transcript.omissions)
        with suppress(UserError):
            await self._send(probe, await self._body(probe, transcript), False)
            return True
        return False

    async def _body(self, request: Generate, transcript: Transcript) -> Json:
        if request.tools and not request.route.knows_tools:
            request = with_tools_described(request)
        encode = partial(transcript.encode, request.system, request.messages)
        may_scale_images = transcript.has_new_images(request.messages)
        messages = await trio.to_thread.run_sync(encode) if may_scale_images else encode()
        while transcript.notices:
            self._warn(transcript.notices.pop())
        if transcript.omissions.has_plain_roles:
            request = replace(request, system="")
        provider = self._api.provider
        is_capped = output_cap(request.settings, self._api.endpoint)
        limit = request.max_tokens or (request.route.max_output_tokens if is_capped else None)
        body = provider.extra_fields | self._api.body(request, messages, limit)
        unsupported = provider.unsupported + (("model",) if provider.model_path else ())
        supported = {name: value for name, value in body.items() if name not in unsupported}
        return self._refusals.without_refused(supported)
