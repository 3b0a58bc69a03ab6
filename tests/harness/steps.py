"""The steps of a model's script, and how each wire spells them."""

import itertools
import json
from dataclasses import dataclass, field

_ids = itertools.count(1)


@dataclass
class Reply:
    """A whole, well-formed reply, on whichever wire the request came."""

    text: str = ""
    calls: list = field(default_factory=list)
    thinking: str = ""
    tokens: tuple = (10, 10)
    delay: float = 0
    """Seconds before the first byte."""
    pace: float = 0
    """Seconds between events. With a pace, text comes a word at a time."""


@dataclass
class Raw:
    """Exactly these chunks. A number among them is a pause; `cut` drops the connection after."""

    chunks: list
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: bool = False


def say(text, **options):
    return Reply(text, **options)


def call(tool, /, **arguments):
    return Reply(calls=[(tool, arguments)])


def together(*replies):
    """Several calls in one reply."""
    return Reply(calls=[one for reply in replies for one in reply.calls])


def fail(status, message="scripted failure", headers=None, **error):
    body = json.dumps({"error": {"message": message, **error}})
    return Raw([body], status, {"Content-Type": "application/json", **(headers or {})})


def sse(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def spell(reply, path):
    wire = {"completions": _chat, "responses": _responses, "messages": _anthropic}
    calls = [(f"call_{next(_ids)}", name, json.dumps(given)) for name, given in reply.calls]
    words = reply.text.split(" ") if reply.pace else [reply.text]
    pieces = [word + " " for word in words[:-1]] + words[-1:] if reply.text else []
    chunks = [reply.delay]
    for event in wire.get(path.rpartition("/")[2], _anthropic)(reply, pieces, calls):
        chunks += [event if isinstance(event, str) else sse(event), reply.pace]
    return Raw(chunks[:-1])


def _chat(reply, pieces, calls):
    deltas = [{"reasoning_content": reply.thinking}] if reply.thinking else []
    deltas += [{"content": piece} for piece in pieces]
    for index, (id_, name, arguments) in enumerate(calls):
        function = {"name": name, "arguments": arguments}
        deltas.append({"tool_calls": [{"index": index, "id": id_, "function": function}]})
    for delta in deltas:
        yield {"choices": [{"index": 0, "delta": delta}]}
    end = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}
    usage = dict(zip(("prompt_tokens", "completion_tokens"), reply.tokens, strict=True))
    yield {"choices": [end], "usage": usage}
    yield "data: [DONE]\n\n"


def _responses(reply, pieces, calls):
    items = []
    if reply.thinking:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        items.append({"type": "reasoning", "summary": summary, "encrypted_content": "sealed"})
    if reply.text:
        content = [{"type": "output_text", "text": reply.text}]
        items.append({"type": "message", "role": "assistant", "content": content})
    items += [
        {"type": "function_call", "call_id": id_, "name": name, "arguments": arguments}
        for id_, name, arguments in calls
    ]
    yield {"type": "response.created", "response": {"status": "in_progress", "output": []}}
    for index, item in enumerate(items):
        item["id"] = f"item_{next(_ids)}"
        place = {"output_index": index, "item_id": item["id"], "content_index": 0}
        begun = item | {"content": []} if item["type"] == "message" else item
        yield {"type": "response.output_item.added", "output_index": index, "item": begun}
        for piece in pieces if item["type"] == "message" else ():
            yield {"type": "response.output_text.delta", "delta": piece, **place}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    usage = dict(zip(("input_tokens", "output_tokens"), reply.tokens, strict=True))
    response = {"status": "completed", "output": items, "usage": usage}
    yield {"type": "response.completed", "response": response}


def _anthropic(reply, pieces, calls):
    blocks = []
    if reply.thinking:
        thought = {"type": "thinking_delta", "thinking": reply.thinking}
        signature = {"type": "signature_delta", "signature": "sealed"}
        blocks.append(({"type": "thinking", "thinking": ""}, [thought, signature]))
    if reply.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for id_, name, arguments in calls:
        start = {"type": "tool_use", "id": id_, "name": name, "input": {}}
        blocks.append((start, [{"type": "input_json_delta", "partial_json": arguments}]))
    yield {"type": "message_start", "message": {"usage": {"input_tokens": reply.tokens[0]}}}
    for index, (start, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    end = {"stop_reason": "tool_use" if calls else "end_turn"}
    yield {"type": "message_delta", "delta": end, "usage": {"output_tokens": reply.tokens[1]}}
    yield {"type": "message_stop"}
