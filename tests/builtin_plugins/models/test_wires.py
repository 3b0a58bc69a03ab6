"""What each wire sends and reads back."""

import json

import msgspec
import pytest

from clio_coder.builtin_plugins.models.transcript import Transcript
from clio_coder.schemas.conversation import (
    AssistantMessage,
    Image,
    Text,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
)
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Delta, FirstRequestSent, RequestSent
from clio_coder.schemas.sessions import Notice
from harness import Raw, Reply, call, fail, say
from harness.asking import HELLO, WIRES, generate
from harness.steps import sse

PICTURE = Image("image/png", b"GIF89apixels")
every_wire = pytest.mark.parametrize("wire", WIRES, indirect=True)


@pytest.fixture
def wire(request, clio, model):
    clio.set(targets=[clio.target(model, wire=request.param)])
    return request.param


def answered(reply, **result):
    return [ToolMessage(c.id, c.name, ToolResult("Fine.", **result)) for c in reply.calls]


def turns(seen):
    return seen.body.get("messages") or seen.body["input"]


@every_wire
async def test_a_reply_streams_and_arrives_whole(live, model, wire):
    calls = [("read", {"path": "é"}), ("read", {"path": "b"})]
    model.script(Reply("On it now.", calls, thinking="Hm.", tokens=(12, 7), pace=0.001))
    reply = await generate(live)
    assert [type(block).__name__ for block in reply.blocks[:2]] == ["Thinking", "Text"]
    assert [(c.name, c.arguments) for c in reply.calls] == calls
    assert (reply.text, reply.stop, reply.model) == (
        "On it now.",
        "tool_calls",
        "scripted/scripted",
    )
    assert (reply.usage.input, reply.usage.output, reply.usage.api_calls) == (12, 7, 1)
    for index, text in enumerate(["Hm.", "On it now."]):
        assert "".join(d.text for d in live.seen(Delta) if d.index == index) == text
    assert isinstance(live.events[0], RequestSent)


async def test_each_turns_first_request_is_told_from_the_rest(live, model):
    model.script(call("ls"), say("A"), say("B"))
    await live.ask("One.")
    await live.ask("Two.")
    kinds = [type(event) for event in live.seen(RequestSent)]
    assert kinds == [FirstRequestSent, RequestSent, FirstRequestSent]


@every_wire
async def test_a_question_on_the_side_shows_nothing(live, model, wire):
    model.script(say("Yes."))
    assert (await generate(live, session_id=None)).text == "Yes."
    assert live.events == []


@every_wire
async def test_each_request_begins_with_the_last_and_no_message_is_encoded_twice(
    live, model, wire, monkeypatch
):
    encoded, to_wire = [], Transcript._to_wire
    monkeypatch.setattr(
        Transcript, "_to_wire", lambda t, turn: encoded.extend(turn) or to_wire(t, turn)
    )
    history = [HELLO]
    for number in range(5):
        model.script(Reply("", [("read", {"n": number})], thinking="Hm."))
        reply = await generate(live, *history)
        history += [reply, *answered(reply)]
    assert encoded == history[:-2]
    for earlier, later in zip(model.requests, model.requests[1:], strict=False):
        assert later.raw.startswith(earlier.raw[: earlier.raw.rindex(b"]")])


@every_wire
async def test_a_history_that_was_cut_back_is_sent_as_it_now_stands(live, model, wire):
    model.otherwise = say("Yes.")
    reply = AssistantMessage((Text("Hi."),))
    await generate(live, HELLO, reply, UserMessage("Apples."))
    await generate(live, HELLO, reply, UserMessage("Pears."))
    await generate(live, UserMessage("Summary."))
    words = ("Hello.", "Apples.", "Pears.", "Summary.")
    assert [[w for w in words if w in seen.text] for seen in model.requests[1:]] == [
        ["Hello.", "Pears."],
        ["Summary."],
    ]


@every_wire
async def test_reasoning_goes_back_to_its_own_model_alone_even_after_a_resume(live, model, wire):
    model.script(Reply("", [("read", {})], thinking="Private."), say("A"), say("B"))
    reply = await generate(live)
    stored = msgspec.json.decode(msgspec.json.encode(reply), type=AssistantMessage)
    history = (HELLO, stored, *answered(reply))
    await generate(live, *history, session_id="resumed")
    await generate(live, *history, session_id="resumed", choice={"model": "another"})
    own, foreign = (seen.text for seen in model.requests[1:])
    assert "Private." in own
    assert ("sealed" in own) == (wire != "chat")
    assert "Private." not in foreign
    assert "sealed" not in foreign
    assert foreign.count(reply.calls[0].id) == 2


@pytest.mark.parametrize("wire", ["responses"], indirect=True)
async def test_a_messages_phase_goes_back_to_its_own_model(live, model, wire):
    item = {"type": "message", "phase": "commentary", "content": [{"text": "Looking."}]}
    model.script(Raw([sse({"type": "response.completed", "response": {"output": [item]}})]))
    model.otherwise = say("A")
    history = (HELLO, await generate(live), HELLO)
    await generate(live, *history)
    await generate(live, *history, choice={"model": "another"})
    assert [turns(seen)[2].get("phase") for seen in model.requests[1:]] == ["commentary", None]


async def test_the_signatures_of_gemini_and_openrouter_go_back_whole(live, model):
    extra = {"google": {"thought_signature": "signed"}}
    detail = {"type": "reasoning.text", "index": 0}
    deltas = [
        {"reasoning": "a", "reasoning_details": [detail | {"text": "a"}]},
        {"reasoning": "b", "reasoning_details": [detail | {"text": "b", "signature": "s"}]},
        {"tool_calls": [{"id": "1", "function": {"name": "read"}, "extra_content": extra}]},
    ]
    chunks = [sse({"choices": [{"delta": delta}]}) for delta in deltas]
    model.script(Raw([*chunks, "data: [DONE]\n\n"]), say("A"))
    reply = await generate(live)
    await generate(live, HELLO, reply, *answered(reply))
    sent = model.requests[1].body["messages"][2]
    assert sent["reasoning_details"] == [detail | {"text": "ab", "signature": "s"}]
    assert sent["tool_calls"][0]["extra_content"] == extra


@every_wire
@pytest.mark.parametrize("vision", [True, False])
async def test_images_reach_a_model_that_can_see(live, clio, model, wire, vision):
    clio.set(targets=[clio.target(model, wire=wire, capabilities={"vision": vision})])
    reply = AssistantMessage((ToolCall("a", "read", {}), ToolCall("b", "read", {})))
    model.script(say("Seen."))
    await generate(
        live, UserMessage("See.", (PICTURE,)), reply, *answered(reply, images=(PICTURE,))
    )
    seen = model.requests[0]
    assert (seen.text.count("cGl4ZWxz"), seen.text.count("left out")) == (
        3 * vision,
        3 - 3 * vision,
    )
    if wire != "responses" and vision:
        roles = {"chat": "system user assistant tool tool user", "anthropic": "user assistant user"}
        assert [turn["role"] for turn in turns(seen)] == roles[wire].split()


@pytest.mark.parametrize(
    ("wire", "expected"),
    [
        ("chat", {"reasoning_effort": "high", "max_tokens": 20_000}),
        ("responses", {"reasoning": {"effort": "high", "summary": "auto"}, "store": False}),
        ("anthropic", {"thinking": {"type": "enabled", "budget_tokens": 16384}}),
    ],
    indirect=["wire"],
)
async def test_the_thinking_level_and_sampling_are_sent(live, model, wire, expected):
    model.script(say("A"))
    sampling = {"temperature": 0.0, "top_p": 0.9, "top_k": 5, "min_p": 0.1}
    await generate(live, choice={"thinking": "high", **sampling}, max_tokens=20_000)
    assert model.requests[0].body.items() >= (expected | sampling).items()


async def test_each_claude_model_is_asked_to_think_in_its_own_way(live, clio, model):
    clio.set(targets=[clio.target(model, runtime="anthropic-compat")])
    model.otherwise = say("A")
    kinds = {
        "claude-3-7-sonnet-latest": "enabled",
        "claude-sonnet-4-20250514": "enabled",
        "claude-haiku-4-5": "enabled",
        "claude-opus-4-1-20250805": "enabled",
        "claude-sonnet-4-6": "adaptive",
        "claude-opus-5": "adaptive",
    }
    for name in kinds:
        await generate(live, choice={"model": name})
    assert {s.body["model"]: s.body["thinking"]["type"] for s in model.requests} == kinds
    assert model.requests[0].body["cache_control"] == {"type": "ephemeral"}


@every_wire
async def test_a_tool_or_a_schema_can_be_required(live, model, wire):
    model.script(call("write"), say("{}"))
    schema = {"type": "object", "title": "Verdict"}
    await generate(live, require_tool="write")
    await generate(live, tools=(), answer_schema=schema)
    forced, shaped = (seen.body for seen in model.requests)
    assert '"name": "write"' in json.dumps(forced["tool_choice"])
    assert "thinking" not in forced
    field = {"chat": "response_format", "responses": "text", "anthropic": "output_config"}[wire]
    assert json.dumps(schema) in json.dumps(shaped[field])
    assert "tools" not in shaped


@every_wire
async def test_one_refused_thinking_level_does_not_rule_out_another(live, model, wire):
    model.script(fail(400, '"tiny" does not support thinking'), say("A"), say("B"))
    for level in ("max", "medium"):
        await generate(live, choice={"thinking": level})
    field = {"chat": "reasoning_effort", "responses": "reasoning", "anthropic": "thinking"}[wire]
    assert [field in seen.body for seen in model.requests] == [True, False, True]


@pytest.mark.parametrize(
    ("wire", "refusal", "field"),
    [
        ("chat", "Budget 0 is invalid. It only works in thinking mode.", "reasoning_effort"),
        ("responses", "Unsupported value 'none' for reasoning.effort", "reasoning"),
        ("anthropic", "No thinking.type.disabled. Use output_config.effort", "output_config"),
    ],
    indirect=["wire"],
)
async def test_a_model_that_cannot_stop_thinking_thinks_little(live, model, wire, refusal, field):
    model.script(fail(400, refusal), say("{}"), say("{}"))
    choice, schema = {"model": "claude-opus-5", "thinking": "off"}, {"title": "Verdict"}
    for _ in range(2):
        await generate(live, choice=choice, answer_schema=schema)
    for seen in model.requests[1:]:
        assert '"low"' in json.dumps(seen.body[field])
        assert "Verdict" in seen.text


@pytest.mark.parametrize(
    ("wire", "refusal"),
    [
        ("chat", fail(400, "Corrupted thought signature.")),
        ("responses", fail(400, "It could not be verified.", code="invalid_encrypted_content")),
        ("anthropic", fail(400, "Invalid `signature` in `thinking` block. Or set thinking.type")),
    ],
    indirect=["wire"],
)
async def test_reasoning_that_is_no_longer_valid_is_left_out_and_later_reasoning_kept(
    live, model, wire, refusal
):
    thought = {word: Reply("", [("read", {})], thinking=word) for word in ("Older.", "Newer.")}
    model.script(thought["Older."], refusal, thought["Newer."], say("A"))
    history = [HELLO]
    for _ in range(3):
        reply = await generate(live, *history)
        history += [reply, *answered(reply)]
    sent = [[word for word in thought if word in seen.text] for seen in model.requests]
    assert sent == [[], ["Older."], [], ["Newer."]]


async def test_a_refusal_of_reasoning_that_was_never_sent_ends_the_request(live, model):
    model.otherwise = fail(400, "Corrupted thought signature.")
    with pytest.raises(UserError, match="Corrupted"):
        await generate(live)


async def test_an_option_that_the_model_refuses_is_left_out_from_then_on(live, model):
    refusals = ('"tiny" does not support thinking', "Unsupported parameter: 'temperature'")
    model.script(*(fail(400, text) for text in refusals), say("A"), say("B"))
    for _ in range(2):
        await generate(live, choice={"temperature": 0.5})
    options = {"reasoning_effort", "temperature"}
    assert [len(options & seen.body.keys()) for seen in model.requests] == [2, 1, 0, 0]
    assert ["temperature" in notice.text for notice in live.seen(Notice)] == [False, True]


@pytest.mark.parametrize("wire", ["anthropic"], indirect=True)
async def test_another_providers_call_id_is_respelled_on_both_sides(live, model, wire):
    reply = AssistantMessage((ToolCall("functions.read:0", "read", {}),))
    model.script(say("A"))
    await generate(live, HELLO, reply, *answered(reply))
    used, result = (turn["content"][0] for turn in turns(model.requests[0])[1:])
    assert used["id"] == result["tool_use_id"]
    assert used["id"].isalnum()


async def test_a_server_that_does_not_stream_is_understood(live, model):
    whole = {"choices": [{"message": {"content": "All at once."}, "finish_reason": "stop"}]}
    model.script(Raw([json.dumps(whole)], headers={"Content-Type": "application/json"}))
    reply = await generate(live)
    assert (reply.text, reply.usage.measured) == ("All at once.", False)
    assert reply.usage.input > 0


@pytest.mark.parametrize(
    ("target", "name", "cost"),
    [
        ({"runtime": "openai-compat"}, "gpt-4o", None),
        ({"runtime": "litellm"}, "gpt-4o", None),
        ({"runtime": "vllm"}, "any", 0),
        ({"pricing": "free"}, "any", 0),
        ({"pricing": {"input": 2, "output": 10, "cacheRead": 1}}, "any", 0.0026),
        ({"runtime": "openai", "wire": "chat"}, "gpt-4o", 0.003),
        ({"runtime": "openai", "wire": "chat"}, "unheard-of", None),
    ],
)
async def test_cost_is_priced_free_or_unknown(live, clio, model, target, name, cost):
    clio.set(targets=[clio.target(model, **target)])
    cached = {"cached_tokens": 400}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": cached}
    model.script(Raw([sse({"choices": [{"finish_reason": "stop"}], "usage": usage})]))
    spent = (await generate(live, choice={"model": name})).usage
    assert (spent.input, spent.cache_read, spent.cost_usd) == (600, 400, pytest.approx(cost))


@pytest.mark.parametrize(
    ("more", "cost"),
    [
        ({}, 0.25),
        ({"is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"is_byok": True}, None),
    ],
)
async def test_a_gateways_fee_is_not_taken_for_the_whole_cost(live, model, more, cost):
    usage = {"prompt_tokens": 10, "cost": 0.25, **more}
    model.script(Raw([sse({"choices": [{"finish_reason": "stop"}], "usage": usage})]))
    assert (await generate(live)).usage.cost_usd == cost
