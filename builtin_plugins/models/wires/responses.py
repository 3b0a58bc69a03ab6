"""OpenAI's Responses API, used without storing anything at the provider."""

from collections.abc import Callable, Hashable
from functools import partial

import msgspec

from clio_coder.builtin_plugins.models.draft import Draft, Prose
from clio_coder.builtin_plugins.models.failures import ErrorEvent
from clio_coder.builtin_plugins.models.tool_calls import json_text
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
    Text,
    Thinking,
    ToolMessage,
    ToolResult,
    Usage,
    UserMessage,
)
from clio_coder.schemas.models import Generate
from clio_coder.schemas.providers import Json

CALL_ID = ".{1,64}"
EFFORTS = {"off": "none"}
DELTAS: dict[str, Prose] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_text.delta": "thinking",
    "response.reasoning_summary_text.delta": "thinking",
}


class Responses(ProviderApi):
    path = "/responses"

    def system_messages(self, system: str) -> list[Json]:
        # `instructions` would go after the input, where it is never cached.
        return [{"type": "message", "role": "developer", "content": system}] if system else []

    def user_turn(
        self, results: list[ToolMessage], user_messages: list[UserMessage], *, alternates: bool
    ) -> list[Json]:
        items: list[Json] = [
            {
                "type": "function_call_output",
                "call_id": valid_call_id(message.call_id, CALL_ID),
                "output": _output(message.result),
            }
            for message in results
        ]
        if content := [part for message in user_messages for part in _content(message)]:
            items.append({"type": "message", "role": "user", "content": content})
        return items

    def model_turn(self, reply: AssistantMessage) -> list[Json]:
        items: list[Json] = []
        for block in reply.blocks:
            if isinstance(block, Thinking):
                items += [block.echo["item"]] if "item" in block.echo else []
            elif isinstance(block, Text):
                items.append(_assistant_message(block.text) | dict(block.echo))
            else:
                call = {"name": block.name, "arguments": json_text(block.arguments)}
                if namespace := self.provider.tool_namespace:
                    call["namespace"] = namespace
                call_id = valid_call_id(block.id, CALL_ID)
                items.append({"type": "function_call", "call_id": call_id, **call})
        # Reasoning that nothing follows is refused.
        if not items or items[-1]["type"] == "reasoning":
            items.append(_assistant_message(EMPTY_TEXT))
        return items

    def body(self, request: Generate, messages: msgspec.Raw, max_tokens: int | None) -> Json:
        choice = request.route.choice
        tools = [
            {"type": "function", **msgspec.structs.asdict(tool), "strict": False}
            for tool in request.tools
        ]
        body: Json = {
            "model": request.route.model,
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": request.session_id,
            "max_output_tokens": max_tokens and max(max_tokens, 16),
            **sampling(choice),
            "tools": tools or None,
            "input": messages,
        }
        if level := choice.thinking:
            body["reasoning"] = {"effort": effort_for(level, EFFORTS, request.route.efforts)}
            if level != "off":
                body["reasoning"]["summary"] = "auto"
        if tools and (namespace := self.provider.tool_namespace):
            about = "The tools of the coding agent."
            body["tools"] = [
                {"type": "namespace", "name": namespace, "description": about, "tools": tools}
            ]
        if request.require_tool:
            named = {"type": "function", "name": request.require_tool}
            body["tool_choice"] = "required" if len(tools) == 1 else named
        if request.answer_schema:
            schema = {"name": "answer", "schema": request.answer_schema, "strict": False}
            body["text"] = {"format": {"type": "json_schema", **schema}}
        return body

    def reader(self, draft: Draft) -> Callable[[Json], None]:
        return partial(_read, draft)


def _content(source: UserMessage | ToolResult) -> list[Json]:
    images = [{"type": "input_image", "image_url": data_url(image)} for image in source.images]
    return [{"type": "input_text", "text": source.text or EMPTY_TEXT}, *images]


def _output(result: ToolResult) -> str | list[Json]:
    return _content(result) if result.images else result.text


def _assistant_message(text: str) -> Json:
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content}


def _read(draft: Draft, event: Json) -> None:
    kind = event.get("type", "")
    # llama.cpp gives no index, and some gateways give an item a new id in each event.
    key = event.get("output_index", event.get("item_id") or (event.get("item") or {}).get("id"))
    if kind in DELTAS:
        draft.write(key, DELTAS[kind], event["delta"])
    elif kind == "response.reasoning_summary_part.added" and event.get("summary_index"):
        draft.write(key, "thinking", "\n\n")
    elif kind in ("response.completed", "response.incomplete"):
        _read_whole(draft, event["response"])
    elif kind == "response.output_item.done":
        _read_item(draft, key, event["item"])
    elif kind == "response.failed":
        raise ErrorEvent(event["response"].get("error") or "the response failed")
    elif kind == "error" or event.get("error"):
        raise ErrorEvent(event.get("error") or event)
    elif event.get("object") == "response":
        _read_whole(draft, event)


def _read_item(draft: Draft, key: Hashable, item: Json) -> None:
    if item["type"] == "function_call":
        call = draft.part((key, item.get("call_id")), "call")
        call.id, call.name, call.pieces = item.get("call_id") or "", item["name"], []
        call.add_arguments(item.get("arguments"))
    elif item["type"] == "message":
        if key not in draft.parts:
            pieces = (part.get("text") or part.get("refusal") or "" for part in item["content"])
            draft.write(key, "text", "".join(pieces))
        if item.get("phase") and key in draft.parts:
            # It tells a remark on the way from the answer, and the model does worse without it.
            draft.parts[key].echo["phase"] = item["phase"]
    elif item["type"] == "reasoning":
        if key not in draft.parts:
            parts = item.get("summary") or item.get("content") or ()
            draft.write(key, "thinking", "\n\n".join(part["text"] for part in parts))
        if item.get("encrypted_content") or item.get("content"):
            kept = {name: value for name, value in item.items() if name != "status"}
            draft.part(key, "thinking").echo["item"] = kept


def _read_whole(draft: Draft, response: Json) -> None:
    streamed = {part.id for part in draft.parts.values()}
    for index, item in enumerate(response.get("output") or ()):
        if not streamed or (item["type"] == "function_call" and item["call_id"] not in streamed):
            _read_item(draft, index, item)
    draft.stop = "length" if response.get("status") == "incomplete" else "end"
    parts = (part for item in response.get("output") or () for part in item.get("content") or ())
    is_filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
    if is_filtered or any(part.get("type") == "refusal" for part in parts):
        draft.stop = "refusal"
    draft.is_over = True
    if usage := response.get("usage"):
        read = token_count(usage, "input_tokens_details", "cached_tokens")
        written = token_count(usage, "input_tokens_details", "cache_write_tokens")
        draft.usage = Usage(
            input=max(token_count(usage, "input_tokens") - read - written, 0),
            output=token_count(usage, "output_tokens"),
            cache_read=read,
            cache_write=written,
            reasoning=token_count(usage, "output_tokens_details", "reasoning_tokens"),
        )
