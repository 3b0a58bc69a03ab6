"""Streams recorded from real providers, read by us and by each provider's own SDK."""

import json
import random
import re

import anthropic
import httpx2
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from clio_coder.builtin_plugins.models.contract import Target
from clio_coder.builtin_plugins.models.draft import Draft
from clio_coder.builtin_plugins.models.endpoints import Endpoint
from clio_coder.builtin_plugins.models.exchange import EventReader
from clio_coder.builtin_plugins.models.failures import ErrorEvent
from clio_coder.builtin_plugins.models.generate import APIS
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Generate
from clio_coder.schemas.providers import Provider
from harness import Raw, shared_file
from harness.asking import generate

STREAMS = sorted(shared_file("data/streams").glob("*/*.sse"))
every_stream = pytest.mark.parametrize("path", STREAMS, ids=lambda p: f"{p.parent.name}/{p.stem}")
FAILED = "the stream reports an error"


def client_replaying(kind, data):
    headers = {"content-type": "text/event-stream"}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=headers, content=data))
    return kind(api_key="unused", http_client=httpx2.Client(transport=transport))


def chat_sdk(data):
    client, state = client_replaying(openai.OpenAI, data), ChatCompletionStreamState()
    usage = None
    for chunk in client.chat.completions.create(model="m", messages=[], stream=True):
        usage = chunk.usage or usage
        state.handle_chunk(chunk)
    message = state.current_completion_snapshot.choices[0].message
    # One provider repeats the name in each fragment, and the SDK joins those into no tool's name.
    functions = [call.function for call in message.tool_calls or ()]
    calls = [(re.sub(r"^(.+)\1$", r"\1", f.name), f.arguments) for f in functions]
    cached = usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens
    return message.content or "", calls, (usage.prompt_tokens, cached or 0, usage.completion_tokens)


def responses_sdk(data):
    events = client_replaying(openai.OpenAI, data).responses.create(
        model="m", input="", stream=True
    )
    response = list(events)[-1].response
    calls = [(i.name, i.arguments) for i in response.output if i.type == "function_call"]
    usage = response.usage
    tokens = (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens)
    return response.output_text, calls, tokens


def anthropic_sdk(data):
    client = client_replaying(anthropic.Anthropic, data)
    with client.beta.messages.stream(model="m", messages=[], max_tokens=1) as stream:
        message = stream.get_final_message()
    text = "".join(block.text for block in message.content if block.type == "text")
    calls = [(b.name, json.dumps(b.input)) for b in message.content if b.type == "tool_use"]
    usage = message.usage
    read = usage.cache_read_input_tokens or 0
    prompt = usage.input_tokens + read + (usage.cache_creation_input_tokens or 0)
    return text, calls, (prompt, read, usage.output_tokens)


def as_the_sdk_reads(path):
    read = {"chat": chat_sdk, "responses": responses_sdk, "anthropic": anthropic_sdk}
    try:
        text, calls, tokens = read[path.parent.name](path.read_bytes())
    except openai.APIError:
        return FAILED
    return text, [(name, json.loads(given or "{}")) for name, given in calls], tokens


def summary(reply, usage):
    calls = [(call.name, call.arguments) for call in reply.calls]
    return reply.text, calls, (usage.total - usage.output, usage.cache_read, usage.output)


def as_we_read(wire, chunks):
    draft, events = Draft(Generate(None, None, "", ()), lambda *_: None), EventReader()
    endpoint = Endpoint(Target("t", "vllm", wire=wire), Provider("vllm", "local", None), "")
    read = APIS[wire](endpoint).reader(draft)
    try:
        for event in [e for chunk in chunks for e in events.feed(chunk)] + events.finish():
            read(event)
    except ErrorEvent:
        return FAILED
    assert draft.stop
    return summary(draft.message(set()), draft.usage)


def split(data, seed, longest):
    chance, start = random.Random(seed), 0
    while start < len(data):
        yield data[start : (start := start + chance.randint(1, longest))]


@every_stream
async def test_a_recorded_stream_reads_as_in_the_sdk_however_it_is_split(live, clio, model, path):
    wire, data, expected = path.parent.name, path.read_bytes(), as_the_sdk_reads(path)
    for seed, longest in enumerate((1 if len(data) < 20_000 else 30, 300, len(data))):
        assert as_we_read(wire, split(data, seed, longest)) == expected
    for ending in (b"\r\n", b"\r"):
        respelled = b"\xef\xbb\xbf" + ending.join(data.splitlines())
        assert as_we_read(wire, split(respelled, 0, 60)) == expected

    clio.set(targets=[clio.target(model, wire=wire)], chat={"retry": {"enabled": False}})
    model.script(Raw(list(split(data, 0, 2000))))
    if expected is FAILED:
        with pytest.raises(UserError, match="scripted failed"):
            await generate(live)
    else:
        reply = await generate(live)
        assert summary(reply, reply.usage) == expected
