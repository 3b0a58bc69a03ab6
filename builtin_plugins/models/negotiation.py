"""Learns from a server's refusals which options a model takes, and asks again."""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import msgspec
import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.models.draft import Draft
from clio_coder.builtin_plugins.models.failures import (
    Declined,
    Rejected,
    TooManyBytes,
    Transient,
    Unexplained,
    complains,
)
from clio_coder.builtin_plugins.models.routes import output_cap
from clio_coder.builtin_plugins.models.transcript import Transcript, images_in
from clio_coder.builtin_plugins.models.wires import Json, ProviderApi
from clio_coder.schemas.conversation import Image, ModelMessage, UserMessage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import ContextOverflow, Generate

ROOM_TO_THINK = 2000
SAMPLING = ("temperature", "top_p", "top_k", "min_p")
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
EFFORT_FIELDS = ("reasoning", "reasoning_effort")
SHORT_BYTES = 4000
"""Messages that are shorter than this together can't be too long for any server."""
PROBE = UserMessage("Reply with the word ready.")
Send = Callable[[Generate, bytes, bool], Awaitable[Draft]]
"""Sends a body, and again after a passing failure if the flag is set."""


class Refusals:
    """What one model at one address has refused so far."""

    def __init__(self) -> None:
        # With its value, for a model that refuses one thinking level may take another.
        self._fields: list[tuple[str, object]] = []
        self._renamed: dict[str, str] = {}
        self._must_think = False
        self._thinking_types: tuple[str, ...] = ()
        self._efforts: tuple[str, ...] = ()
        self._max_tokens = 0
        self.takes_tools = True
        self.key_headers: tuple[str, ...] = ()
        """The one place for the key, if the server refused it in two."""

    def fitted(self, request: Generate) -> Generate:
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

    def left_out_of(self, body: Json) -> Json:
        return {
            self._renamed.get(name, name): value
            for name, value in body.items()
            if value is not None and (name, value) not in self._fields
        }

    def learn(self, said: str, request: Generate, sent: Json) -> set[str]:
        """Return the optional fields that a refusal is about, if any."""
        if "max_tokens" in sent and complains(said, "use .{0,2}max_completion_tokens"):
            self._renamed["max_tokens"] = "max_completion_tokens"
            return {"max_tokens"}
        if (most := re.search(OUTPUT_LIMIT, said)) and not self._max_tokens:
            self._max_tokens = int(most[1])
            return {"max_tokens"}
        listed = re.findall(r"'(\w+)'", said.partition("Supported values are")[2])
        if "low" in listed and complains(said, "effort") and not self._efforts:
            self._efforts = tuple(listed)
            return {"effort"}
        asked = sent.get("thinking", {}).get("type")
        offered = [kind for kind in ("adaptive", "between_tools") if complains(said, kind)]
        if asked in ("disabled", "enabled") and offered and not self._thinking_types:
            self._thinking_types = ("adaptive", *offered, *["disabled"] * (asked == "enabled"))
            return {"thinking"}
        optional = sent.keys() & OPTIONAL_FIELDS.keys()
        names = {name for name in optional if complains(said, OPTIONAL_FIELDS[name])}
        if request.route.choice.thinking == "off" and names & THINKING_FIELDS.keys():
            self._must_think = True
        else:
            self._fields += [(name, sent[name]) for name in names]
        return names


def is_about_stale_reasoning(said: str) -> bool:
    """Sealed reasoning may hold only for the key, and the very history, that it was made with."""
    return complains(said, STALE_REASONING)


class Negotiation:
    def __init__(
        self,
        provider_api: ProviderApi,
        request: Generate,
        transcript: Transcript,
        refusals: Refusals,
        send: Send,
        tell: Callable[[str], None],
    ) -> None:
        self._provider_api, self._request, self._transcript = provider_api, request, transcript
        self._refusals, self._send, self._tell = refusals, send, tell

    async def reply(self) -> Draft:
        transcript, messages = self._transcript, self._request.messages
        while True:
            request = self._refusals.fitted(self._request)
            body = await self._body(request, transcript)
            try:
                return await self._send(request, msgspec.json.encode(body), True)
            except Rejected as error:
                if is_about_stale_reasoning(error.said):
                    transcript.omit(transcript.omissions._replace(reasoning_before=len(messages)))
                    if await self._body(request, transcript) != body:
                        continue
                if not (fields := self._refusals.learn(error.said, request, body)):
                    return await self._without_parts(request, body, error)
                is_off = self._request.route.choice.thinking == "off"
                for field in fields & {*SAMPLING, *(() if is_off else EFFORT_FIELDS)}:
                    self._tell(f"{request.route.name} takes no {field}, so it is left out.")
            except TooManyBytes as error:
                shown = (set(images_in(m)) - transcript.omissions.images for m in messages)
                if not (largest := max(set[Image]().union(*shown), key=_size, default=None)):
                    raise
                left_out = transcript.omissions.images | {largest}
                transcript.omit(transcript.omissions._replace(images=left_out))
                self._tell(f"{error} It goes on without its largest image.")
            except Unexplained as error:
                if not await self._takes(replace(request, system="", tools=()), (PROBE,)):
                    raise  # The server is down, whatever it is sent.
                with suppress(Transient):
                    return await self._send(request, msgspec.json.encode(body), False)
                return await self._without_parts(request, body, error)

    async def _without_parts(self, request: Generate, refused: Json, error: UserError) -> Draft:
        """Find what the server objects to by trying without it, since its words are unknown."""
        transcript, messages = self._transcript, request.messages
        is_long = len(refused.get("messages") or refused["input"]) > SHORT_BYTES + len(
            request.system
        )
        has_history = len(messages) > 1 or any(map(images_in, messages))
        is_about_roles = "system" in str(error).lower() or "role" in str(error).lower()
        before, tried, is_rejected = transcript.omissions, [refused], isinstance(error, Rejected)
        try:
            options = (
                list(transcript.alternatives(messages)) if has_history or is_about_roles else []
            )
            for what, omissions in options:
                transcript.omit(omissions)
                if (body := await self._body(request, transcript)) in tried:
                    continue
                tried.append(body)
                with suppress(Rejected, Unexplained, Transient):
                    draft = await self._send(request, msgspec.json.encode(body), is_rejected)
                    self._tell(f"{error} It goes on without {what}.")
                    before = omissions
                    return draft
        finally:
            if transcript.omissions != before:
                transcript.omit(before)
        last = messages[-1]
        if is_rejected and len(messages) > 1 and isinstance(last, UserMessage) and not last.images:
            # With as many tokens in place of the user's words, it can't be a matter of length.
            other = UserMessage(PROBE.text + " 0" * len(last.text))
            if len(last.text) < SHORT_BYTES and await self._takes(request, (*messages[:-1], other)):
                raise Declined(str(error).rstrip("."))
        if not (is_long and await self._takes(request, (PROBE,))):
            raise error
        self._tell(f"{error} It takes less, so the conversation is taken to be too long.")
        raise ContextOverflow(str(error))

    async def _takes(self, request: Generate, messages: Sequence[ModelMessage]) -> bool:
        probe = replace(request, messages=messages, session_id=None)
        transcript = Transcript(self._provider_api, request.route)
        transcript.omit(self._transcript.omissions)
        with suppress(UserError):
            await self._send(probe, msgspec.json.encode(await self._body(probe, transcript)), False)
            return True
        return False

    async def _body(self, request: Generate, transcript: Transcript) -> Json:
        if request.tools and not request.route.knows_tools:
            from clio_coder.builtin_plugins.models.text_calls import with_tools_described

            request = with_tools_described(request)
        if transcript.has_new_images(request.messages):
            messages = await trio.to_thread.run_sync(
                transcript.encode, request.system, request.messages
            )
        else:
            messages = transcript.encode(request.system, request.messages)
        while transcript.notices:
            self._tell(transcript.notices.pop())
        if transcript.omissions.has_plain_roles:
            request = replace(request, system="")
        provider = self._provider_api.provider
        is_capped = output_cap(request.settings, self._provider_api.endpoint)
        limit = request.max_tokens or (request.route.max_output_tokens if is_capped else None)
        body = provider.extra_fields | self._provider_api.body(request, messages, limit)
        unsupported = (*provider.unsupported, *["model"] * bool(provider.model_path))
        return self._refusals.left_out_of({k: v for k, v in body.items() if k not in unsupported})


def _size(image: Image) -> int:
    return len(image.data)
