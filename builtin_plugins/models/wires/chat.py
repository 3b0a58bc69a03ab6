"""OpenAI's chat completions, which nearly every server speaks in its own accent."""

from collections.abc import Callable

import msgspec

from clio_coder.builtin_plugins.models.draft import Draft
from clio_coder.builtin_plugins.models.inline_reasoning import CLOSE, INLINE, OPEN
from clio_coder.builtin_plugins.models.wires import (
    NO_WORDS,
    Json,
    Speech,
    conforming,
    data_url,
    effort_for,
    json_text,
)
from clio_coder.builtin_plugins.models.wires.chat_reader import Reader
from clio_coder.schemas.conversation import (
    AssistantMessage,
    Thinking,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from clio_coder.schemas.models import Generate

EFFORTS = {"off": "none", "minimal": "low", "xhigh": "high", "max": "high"}
"""Most servers know only low, medium and high."""
SEALED = ("reasoning_details", "thinking_blocks")


class ChatCompletions(Speech):
    path = "/chat/completions"

    def opening(self, system: str) -> list[Json]:
        return [{"role": "system", "content": system}] if system else []

    def user_turn(
        self, results: list[ToolMessage], said: list[UserMessage], *, alternates: bool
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
        if spoken := shown + said:
            if results and (alternates or self.provider.replies_to_results):
                messages.append({"role": "assistant", "content": NO_WORDS})
            messages.append({"role": "user", "content": _content(spoken)})
        return messages

    def model_turn(self, reply: AssistantMessage) -> list[Json]:
        calls = [self._call(call) for call in reply.calls]
        message: Json = {"role": "assistant", "content": reply.text or ("" if calls else NO_WORDS)}
        message |= self.provider.reply_fields
        for thought in (block for block in reply.blocks if isinstance(block, Thinking)):
            if field := thought.echo.get("field"):
                message[field] = thought.text
            message |= {name: thought.echo[name] for name in SEALED if thought.echo.get(name)}
            if chunk := thought.echo.get("chunk"):
                chunks = [chunk | {"thinking": [{"type": "text", "text": thought.text}]}]
                message["content"] = chunks + [{"type": "text", "text": reply.text}] * bool(
                    reply.text
                )
            if thought.echo.get(INLINE):
                message["content"] = f"{OPEN}{thought.text}{CLOSE}\n\n{reply.text}"
        return [message | {"tool_calls": calls} if calls else message]

    def body(self, request: Generate, messages: msgspec.Raw, max_tokens: int | None) -> Json:
        choice, provider = request.route.choice, self.provider
        tools = [{"type": "function", "function": tool} for tool in request.tools]
        body: Json = {
            "model": request.route.model,
            "stream": True,
            "stream_options": {"include_usage": True},
            provider.limit_field: max_tokens,
            "temperature": choice.temperature,
            "top_p": choice.top_p,
            "top_k": choice.top_k,
            "min_p": choice.min_p,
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
        return Reader(draft).read

    def _call(self, call: ToolCall) -> Json:
        function = {"name": call.name, "arguments": json_text(call.arguments)}
        spelled = {"id": self._id(call.id), "type": "function", "function": function}
        return spelled | self.provider.call_fields | dict(call.echo)

    def _id(self, call_id: str) -> str:
        return conforming(call_id, self.provider.call_id)


def _content(messages: list[UserMessage]) -> str | list[Json]:
    if not any(message.images for message in messages):
        return "\n\n".join(message.text for message in messages) or NO_WORDS
    parts: list[Json] = []
    for message in messages:
        parts.append({"type": "text", "text": message.text or NO_WORDS})
        parts += [{"type": "image_url", "image_url": {"url": data_url(i)}} for i in message.images]
    return parts


SPEECH = ChatCompletions
