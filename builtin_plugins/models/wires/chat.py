"""OpenAI's chat completions, with the variations of the servers that we know."""

import re
from collections.abc import Callable

import msgspec

from clio_coder.builtin_plugins.models.draft import (
    INLINE,
    THINK_CLOSE,
    THINK_OPEN,
    Draft,
    Part,
    ThinkTagSplitter,
    whole_characters,
)
from clio_coder.builtin_plugins.models.exchange import DONE
from clio_coder.builtin_plugins.models.failures import ErrorEvent
from clio_coder.builtin_plugins.models.tool_calls import json_text, read_arguments
from clio_coder.builtin_plugins.models.wires import (
    EMPTY_TEXT,
    ProviderApi,
    data_url,
    effort_for,
    sampling,
    token_count,
    valid_call_id,
)
from clio_coder.schemas.conversation import (
    AssistantMessage,
    Thinking,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
)
from clio_coder.schemas.models import Generate
from clio_coder.schemas.providers import Json

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
FILTERED = r"(?i)content_filter|safety|prohibited|blocklist|refusal|sensitive|spii"
EFFORTS = {"off": "none", "minimal": "low", "xhigh": "high", "max": "high"}
"""Most servers know only low, medium and high."""
SIGNED_FIELDS = ("reasoning_details", "thinking_blocks")


class _Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._text = ThinkTagSplitter(draft)
        self._calls: list[Part] = []
        self._latest: dict[int | None, Part] = {}
        """By the index that the server gave."""

    def read(self, event: Json) -> None:
        draft = self._draft
        if event is DONE:
            draft.stop, draft.is_over = draft.stop or "end", True
        if error := event.get("error"):
            raise ErrorEvent(error)
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            draft.usage = _usage(usage)
        for choice in (event.get("choices") or ())[:1]:
            self._read_delta(choice.get("delta") or choice.get("message") or {})
            reason = choice.get("finish_reason")
            if reason in ("error", "abort", "insufficient_system_resource"):
                raise ErrorEvent(choice.get("error") or f"the reply ended with {reason!r}")
            if reason and ("refusal" in draft.parts or re.match(FILTERED, reason)):
                draft.stop = "refusal"
            elif reason:
                draft.stop = "length" if reason in ("length", "model_length") else "end"
        if draft.stop:
            self._text.flush()

    def _read_delta(self, delta: Json) -> None:
        self._read_reasoning(delta)
        self._read_content(delta.get("content") or "")
        self._draft.write("refusal", "text", delta.get("refusal"))
        for fragment in delta.get("tool_calls") or ():
            self._text.flush()
            self._read_call(fragment)

    def _read_reasoning(self, delta: Json) -> None:
        draft = self._draft
        if field := next((name for name in REASONING_FIELDS if delta.get(name)), None):
            draft.write("thinking", "thinking", delta[field])
            draft.parts["thinking"].echo["field"] = field
        for detail in delta.get("reasoning_details") or ():
            if not field:
                draft.write("thinking", "thinking", detail.get("text") or detail.get("summary"))
            echo = draft.part("thinking", "thinking").echo
            _add_detail(echo.setdefault("reasoning_details", []), detail)
        for block in delta.get("thinking_blocks") or ():
            echo = draft.part("thinking", "thinking").echo
            _add_block(echo.setdefault("thinking_blocks", []), block)

    def _read_content(self, content: str | list[Json]) -> None:
        if not isinstance(content, list):
            self._text.write(content)
            return
        for part in content:  # Mistral's reasoning models send a list.
            for piece in part.get("thinking", ()):
                self._draft.write("thinking", "thinking", piece.get("text"))
            if "thinking" in part:
                echo = self._draft.part("thinking", "thinking").echo
                chunk = echo.setdefault("chunk", {"type": "thinking"})
                chunk |= {"signature": part["signature"]} if part.get("signature") else {}
            self._text.write(part.get("text", ""))

    def _read_call(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        id_, name = str(fragment.get("id") or ""), function.get("name") or ""
        index, arguments = fragment.get("index"), function.get("arguments")
        call = self._latest.get(index)
        if index is None or not name:
            call = next((c for c in reversed(self._calls) if id_ and c.id == id_), call)
        if call is None and self._calls and not name and not id_:
            call = self._calls[-1]
        if call is None or _starts_another(call, id_, name, arguments):
            call = self._draft.part(len(self._calls), "call")
            self._calls.append(call)
        self._latest[index] = call
        call.id, call.name = call.id or id_, call.name or str(name)
        call.add_arguments(arguments)
        if extra := fragment.get("extra_content"):
            call.echo["extra_content"] = extra


def _starts_another(call: Part, id_: str, name: str, arguments: object) -> bool:
    """Indexes and ids can't be trusted, so go by whether the call so far is whole."""
    if not (name and call.name):
        return False
    if name != call.name:
        return True
    is_continued = isinstance(arguments, str) and arguments and arguments.lstrip()[:1] != "{"
    is_repeated = id_ and id_ == call.id and arguments in (None, "", call.text)
    if is_continued or is_repeated:
        return False
    _, problem = read_arguments(call.text)
    is_whole = call.text.strip() and not problem
    return bool(is_whole and (id_ or arguments))


def _add_detail(details: list[Json], piece: Json) -> None:
    """Join the pieces of OpenRouter's reasoning as its unstreamed reply would hold them."""
    kind = piece.get("type")
    field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(str(kind))
    last = details[-1] if details else {}
    if field and (last.get("type"), last.get("index")) == (kind, piece.get("index")):
        joined = (last.get(field) or "") + (piece.get(field) or "")
        last |= {name: value for name, value in piece.items() if value}
        last[field] = whole_characters(joined)
    else:
        details.append(dict(piece))


def _add_block(blocks: list[Json], piece: Json) -> None:
    """Join the pieces of a thinking block that LiteLLM passes on. Its signature ends it."""
    if piece.get("type") == "redacted_thinking":
        blocks.append({"type": piece["type"], "data": piece["data"]})
        return
    if not blocks or blocks[-1].get("signature") != "":
        blocks.append({"type": "thinking", "thinking": "", "signature": ""})
    text, signature = piece.get("thinking") or "", piece.get("signature") or ""
    # Some releases repeat the whole text beside the signature.
    if not (signature and text == blocks[-1]["thinking"]):
        blocks[-1]["thinking"] = whole_characters(blocks[-1]["thinking"] + text)
    blocks[-1]["signature"] = signature


def _usage(usage: Json) -> Usage:
    read = token_count(usage, "prompt_tokens_details", "cached_tokens")
    read = read or token_count(usage, "prompt_cache_hit_tokens")
    written = token_count(usage, "prompt_tokens_details", "cache_write_tokens")
    written = written or token_count(usage, "cache_creation_input_tokens")
    prompt, total = token_count(usage, "prompt_tokens"), token_count(usage, "total_tokens")
    return Usage(
        input=max(prompt - read - written, 0),
        # Gemini counts its reasoning in the total alone.
        output=max(token_count(usage, "completion_tokens"), total - prompt),
        cache_read=read,
        cache_write=written,
        reasoning=token_count(usage, "completion_tokens_details", "reasoning_tokens"),
        cost_usd=_reported_cost(usage),
    )


def _reported_cost(usage: Json) -> float | None:
    costs = [usage.get("cost")]
    if usage.get("is_byok"):  # With the user's own provider key, OpenRouter's cost is only its fee.
        costs.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    known = [float(cost) for cost in costs if isinstance(cost, int | float)]
    return sum(known) if len(known) == len(costs) else None


class ChatCompletions(ProviderApi):
    path = "/chat/completions"

    def system_messages(self, system: str) -> list[Json]:
        return [{"role": "system", "content": system}] if system else []

    def user_turn(
        self, results: list[ToolMessage], user_messages: list[UserMessage], *, alternates: bool
    ) -> list[Json]:
        messages: list[Json] = [
            {"role": "tool", "tool_call_id": self._id(m.call_id), "content": m.result.text}
            for m in results
        ]
        # A tool's message can't hold an image, so images follow in the user's name.
        shown = [
            UserMessage(f"The image from {m.name}:", m.result.images)
            for m in results
            if m.result.images
        ]
        if from_user := shown + user_messages:
            if results and (alternates or self.provider.replies_to_results):
                messages.append({"role": "assistant", "content": EMPTY_TEXT})
            messages.append({"role": "user", "content": _content(from_user)})
        return messages

    def model_turn(self, reply: AssistantMessage) -> list[Json]:
        calls = [self._call(call) for call in reply.calls]
        content = reply.text or ("" if calls else EMPTY_TEXT)
        message: Json = {"role": "assistant", "content": content, **self.provider.reply_fields}
        for thought in (block for block in reply.blocks if isinstance(block, Thinking)):
            if field := thought.echo.get("field"):
                message[field] = thought.text
            message |= {key: thought.echo[key] for key in SIGNED_FIELDS if thought.echo.get(key)}
            if chunk := thought.echo.get("chunk"):
                thinking = chunk | {"thinking": [{"type": "text", "text": thought.text}]}
                text = {"type": "text", "text": reply.text}
                message["content"] = [thinking, text] if reply.text else [thinking]
            if thought.echo.get(INLINE):
                message["content"] = f"{THINK_OPEN}{thought.text}{THINK_CLOSE}\n\n{reply.text}"
        return [message | {"tool_calls": calls} if calls else message]

    def body(self, request: Generate, messages: msgspec.Raw, max_tokens: int | None) -> Json:
        choice, provider = request.route.choice, self.provider
        tools = [{"type": "function", "function": tool} for tool in request.tools]
        body: Json = {
            "model": request.route.model,
            "stream": True,
            "stream_options": {"include_usage": True},
            provider.limit_field: max_tokens,
            **sampling(choice),
            "stop": request.stop or None,
            "tools": tools or None,
            "messages": messages,
        }
        if level := choice.thinking:
            effort = effort_for(level, provider.efforts or EFFORTS, request.route.efforts)
            body |= provider.thinking(effort)
        if name := request.require_tool:
            named = {"type": "function", "function": {"name": name}}
            body["tool_choice"] = "required" if len(tools) == 1 else named
        if request.answer_schema and provider.takes_schemas:
            schema = {"name": "answer", "schema": request.answer_schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif request.answer_schema:
            body["response_format"] = {"type": "json_object"}
        if request.session_id:
            body |= provider.cache_fields(request.session_id)
        return body

    def reader(self, draft: Draft) -> Callable[[Json], None]:
        return _Reader(draft).read

    def _call(self, call: ToolCall) -> Json:
        function = {"name": call.name, "arguments": json_text(call.arguments)}
        encoded = {"id": self._id(call.id), "type": "function", "function": function}
        return encoded | self.provider.call_fields | dict(call.echo)

    def _id(self, call_id: str) -> str:
        return valid_call_id(call_id, self.provider.call_id)


def _content(messages: list[UserMessage]) -> str | list[Json]:
    if not any(message.images for message in messages):
        return "\n\n".join(message.text for message in messages) or EMPTY_TEXT
    parts: list[Json] = []
    for message in messages:
        parts.append({"type": "text", "text": message.text or EMPTY_TEXT})
        parts += [{"type": "image_url", "image_url": {"url": data_url(i)}} for i in message.images]
    return parts
