"""Anthropic's Messages API."""

from collections.abc import Callable

import msgspec

from clio_coder.builtin_plugins.models.draft import Draft, Stop
from clio_coder.builtin_plugins.models.failures import ErrorEvent
from clio_coder.builtin_plugins.models.wires import (
    EMPTY_TEXT,
    ProviderApi,
    effort_for,
    sampling,
    token_count,
    valid_call_id,
)
from clio_coder.schemas.conversation import (
    AssistantMessage,
    Text,
    ToolCall,
    ToolMessage,
    ToolResult,
    Usage,
    UserMessage,
)
from clio_coder.schemas.models import Generate, Route
from clio_coder.schemas.providers import Json
from clio_coder.schemas.sessions import ThinkingLevel

CALL_ID = "[A-Za-z0-9_-]+"
CACHED = {"type": "ephemeral"}
BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576}
STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}


class Messages(ProviderApi):
    path = "/messages"

    def user_turn(
        self, results: list[ToolMessage], user_messages: list[UserMessage], *, alternates: bool
    ) -> list[Json]:
        content: list[Json] = [
            {
                "type": "tool_result",
                "tool_use_id": valid_call_id(message.call_id, CALL_ID),
                "content": _content(message.result),
                "is_error": message.result.is_error,
            }
            for message in results
        ]
        content += [part for message in user_messages for part in _content(message)]
        return [{"role": "user", "content": content}]

    def model_turn(self, reply: AssistantMessage) -> list[Json]:
        content: list[Json] = []
        for block in reply.blocks:
            if isinstance(block, Text):
                if block.text.strip():
                    content.append(_text(block.text))
            elif isinstance(block, ToolCall):
                call = {"name": block.name, "input": block.arguments}
                content.append({"type": "tool_use", "id": valid_call_id(block.id, CALL_ID), **call})
            elif "redacted" in block.echo:
                content.append({"type": "redacted_thinking", "data": block.echo["redacted"]})
            elif (
                signature := block.echo.get("signature", "")
            ) or not self.provider.needs_signatures:
                content.append({"type": "thinking", "thinking": block.text, "signature": signature})
        if not content or "thinking" in content[-1]["type"]:
            content.append(_text(EMPTY_TEXT))
        return [{"role": "assistant", "content": content}]

    def body(self, request: Generate, messages: msgspec.Raw, max_tokens: int | None) -> Json:
        route, choice = request.route, request.route.choice
        max_tokens = max_tokens or route.max_output_tokens
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
        system = [_text(request.system) | {"cache_control": CACHED}]
        body: Json = {
            "model": route.model,
            "stream": True,
            "max_tokens": max_tokens,
            # Said once for the whole request, the mark doesn't move, and no earlier byte changes.
            "cache_control": CACHED if request.session_id else None,
            **sampling(choice),
            "tools": tools or None,
            "system": system if request.system else None,
            "messages": messages,
        }
        if request.require_tool:  # The API refuses this together with thinking.
            named = {"type": "tool", "name": request.require_tool}
            body["tool_choice"] = {"type": "any"} if len(tools) == 1 else named
        elif choice.thinking:
            body |= _thinking(route, choice.thinking, max_tokens)
        if request.answer_schema:
            schema = {"format": {"type": "json_schema", "schema": request.answer_schema}}
            body["output_config"] = body.get("output_config", {}) | schema
        return body

    def reader(self, draft: Draft) -> Callable[[Json], None]:
        return _Reader(draft).read


def _text(text: str) -> Json:
    return {"type": "text", "text": text if text.strip() else EMPTY_TEXT}


def _content(source: UserMessage | ToolResult) -> list[Json]:
    # msgspec writes bytes as base64.
    sources = (
        {"type": "base64", "media_type": i.media_type, "data": i.data} for i in source.images
    )
    return [_text(source.text), *({"type": "image", "source": image} for image in sources)]


def _thinking(route: Route, level: ThinkingLevel, max_tokens: int) -> Json:
    types = route.thinking_types or ("disabled", "enabled")
    if level == "off":
        return {"thinking": {"type": "disabled" if "disabled" in types else "between_tools"}}
    if "adaptive" in types:
        effort = effort_for(level, {"minimal": "low"}, route.efforts)
        thinking = {"type": "adaptive", "display": "summarized"}
        return {"thinking": thinking, "output_config": {"effort": effort}}
    if "enabled" not in types:
        return {}
    budget = min(BUDGETS.get(level, max_tokens), max_tokens * 7 // 8)
    return {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget >= 1024 else {}


class _Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._usage: Json = {}

    def read(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._read_delta(event["index"], event["delta"])
        elif kind == "content_block_start":
            self._read_block(event["index"], event["content_block"])
        elif kind in ("message_start", "message"):
            message = event.get("message", event)
            for index, block in enumerate(message.get("content") or ()):
                self._read_block(index, block)
            self._read_usage_and_stop(message.get("usage"), message.get("stop_reason"))
        elif kind == "message_delta":
            self._read_usage_and_stop(event.get("usage"), event["delta"].get("stop_reason"))
        elif kind == "message_stop":
            self._draft.stop, self._draft.is_over = self._draft.stop or "end", True
        elif error := event.get("error"):
            raise ErrorEvent(error)

    def _read_block(self, index: int, block: Json) -> None:
        draft = self._draft
        if block["type"] == "tool_use":
            call = draft.part(index, "call")
            call.id, call.name = block.get("id") or "", block["name"]
            call.add_arguments(block.get("input"))
        elif block["type"] == "redacted_thinking":
            draft.part(index, "thinking").echo["redacted"] = block["data"]
        elif block["type"] in ("text", "thinking"):
            self._read_delta(index, block)

    def _read_delta(self, index: int, delta: Json) -> None:
        draft = self._draft
        draft.write(index, "text", delta.get("text"))
        draft.write(index, "thinking", delta.get("thinking"))
        if signature := delta.get("signature"):
            draft.part(index, "thinking").echo["signature"] = signature
        if index in draft.parts:  # The provider's own tools have no part.
            draft.parts[index].add_arguments(delta.get("partial_json"))

    def _read_usage_and_stop(self, usage: Json | None, reason: str | None) -> None:
        if reason == "schema_enforcement_failed":
            raise ErrorEvent("the reply did not match its schema")
        if reason:
            self._draft.stop = STOPS.get(reason, "end")
        if usage:
            self._usage |= {name: value for name, value in usage.items() if value is not None}
            self._draft.usage = Usage(
                input=token_count(self._usage, "input_tokens"),
                output=token_count(self._usage, "output_tokens"),
                cache_read=token_count(self._usage, "cache_read_input_tokens"),
                cache_write=token_count(self._usage, "cache_creation_input_tokens"),
                reasoning=token_count(self._usage, "output_tokens_details", "thinking_tokens"),
            )
