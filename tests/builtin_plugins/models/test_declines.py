"""Refusals that are not about the form of a conversation: its topic, its bytes, an outage."""

import io
import json

import pytest
from PIL import Image as Picture

from clio_coder.schemas.errors import UserError
from harness import Raw, Reply, call, fail, say
from harness.steps import sse


def png(size=(8, 8), noise=False):
    picture = Picture.effect_noise(size, 90) if noise else Picture.new("RGB", size, "red")
    picture.save(data := io.BytesIO(), "png")
    return data.getvalue()


def refusing(model, objects, how):
    answer, model.all = model.answer, []

    def answering(seen):
        if seen.path.endswith(("ions", "responses", "messages")):
            model.all.append(seen)
            if objects(seen):
                return how(seen) if callable(how) else how
        return answer(seen)

    model.answer = answering


def finish(reason, **delta):
    return Raw([sse({"choices": [{"delta": delta, "finish_reason": reason}]}), "data: [DONE]\n\n"])


DECLINES = {
    "deepseek": fail(
        400, "Content Exists Risk", type="invalid_request_error", code="invalid_request_error"
    ),
    "openrouter": fail(
        403,
        'x requires moderation. Your input was flagged for "violence"',
        code=403,
        metadata={"reasons": ["violence"], "flagged_input": "..."},
    ),
    "gemini-a": finish("content_filter: PROHIBITED_CONTENT"),
    "gemini-b": finish("SAFETY"),
}


@pytest.mark.parametrize("name", DECLINES)
async def test_a_turn_declined_in_any_words_strands_nothing(live, model, name):
    refusing(model, lambda seen: "Forbidden" in seen.text, DECLINES[name])
    model.otherwise = say("Fine.")
    got = [(await live.ask(w)).error for w in ("Hello.", "Forbidden words.", "Say hi.", "Hi?")]
    assert not got[-1], got


async def test_a_refusal_on_the_responses_wire_is_left_out_later(live, clio, model):
    clio.set(targets=[clio.target(model, wire="responses")])
    item = {"type": "message", "content": [{"type": "refusal", "refusal": "I can't."}]}
    model.script(
        Raw(
            [
                sse({"type": "response.refusal.delta", "output_index": 0, "delta": "I can't."}),
                sse({"type": "response.output_item.done", "output_index": 0, "item": item}),
                sse(
                    {
                        "type": "response.completed",
                        "response": {"status": "completed", "output": [item]},
                    }
                ),
            ]
        ),
        say("A"),
    )
    outcome = await live.ask("Forbidden.")
    await live.ask("Other.")
    assert (outcome.ending, outcome.stop, "Forbidden" in model.requests[-1].text) == (
        "failed",
        "refusal",
        False,
    )


async def test_the_judge_does_not_get_a_declined_turn(live, clio, model):
    refusing(model, lambda seen: "Forbidden" in seen.text, finish("content_filter"))
    verdict = say('{"assessment":"a","shouldBlock":false,"reason":"r"}')
    steps = [call("bash", command="touch made", unsandboxed=True), say("Done.")]
    model.otherwise = lambda seen: verdict if "shouldBlock" in seen.text else steps.pop(0)
    assert (await live.ask("Forbidden words.")).stop == "refusal"
    await live.ask("Make the file.")
    judged = [seen for seen in model.all if "shouldBlock" in seen.text]
    assert judged, "no judge"
    assert "Forbidden" not in judged[0].text, model.results


async def test_a_declined_summary_is_not_kept(live, clio, model):
    clio.write("long.txt", "A line of words.\n" * 600 + "NEEDLE\n")
    model.script(
        call("read", path="long.txt"),
        say("Read."),
        say("Ok."),
        finish("stop", refusal="I cannot help with that."),
    )
    model.otherwise = say("Fine.")
    await live.ask("Read.")
    await live.ask("Thanks.")
    with pytest.raises(UserError, match="declined to summarise"):
        await live.command("/compact")
    await live.ask("Next.")
    assert "NEEDLE" in model.requests[-1].text, model.requests[-1].body["messages"][1]["content"][
        :160
    ]


@pytest.mark.parametrize("what", ["image", "overflow"])
async def test_a_refusal_inside_a_stream_needs_no_code(live, clio, model, what):
    clio.write("a.png", png())
    clio.write("long.txt", "A line of words.\n" * 1500)
    words = {
        "image": "Model does not support images. Please use a model that does.",
        "overflow": "prompt too long; exceeded max context length",
    }[what]
    objects = (
        (lambda seen: "base64" in seen.text)
        if what == "image"
        else lambda seen: len(seen.raw) > 25000
    )
    event = Raw(
        [f"event: error\ndata: {json.dumps({'error': {'message': words}, 'message': words})}\n\n"]
    )
    refusing(model, objects, event)
    model.script(call("read", path="a.png" if what == "image" else "long.txt"))
    model.otherwise = say("Fine.")
    got = [(await live.ask(w)).error for w in ("Look.", "Say hi.", "Say hi again.")]
    assert not got[-1], got


async def test_a_refusal_at_any_length_keeps_the_history(live, clio, model):
    """From some point the server refuses the tools (say one MCP schema), at any length."""
    clio.write("long.txt", "A line of words.\n" * 600 + "NEEDLE\n")
    broken = []
    refusing(
        model,
        lambda seen: broken and "tools" in seen.body,
        fail(400, "tools.7.input_schema: JSON schema is invalid"),
    )
    model.script(call("read", path="long.txt"), say("Read."))
    model.otherwise = say("Summary.")
    await live.ask("Read.")
    broken.append(1)
    await live.ask("Next.")
    broken.clear()
    await live.ask("Again.")
    assert "NEEDLE" in model.requests[-1].text


async def test_an_outage_drops_nothing(live, clio, model):
    clio.write("a.png", png())
    model.script(call("read", path="a.png"), say("Seen."), *[fail(500, "Internal error")] * 5)
    model.otherwise = say("Fine.")
    for words in ("Look.", "More.", "And more."):
        await live.ask(words)
    assert "base64" in model.requests[-1].text


@pytest.mark.parametrize(
    "text", ["load model.pt: file not found", "openai said invalid_api_key", "plain"]
)
async def test_an_error_that_quotes_the_conversation_is_not_misread(live, clio, model, text):
    """FastAPI servers (vLLM, SGLang, Mistral) quote the input that they refuse."""

    def echo(seen):
        bad = next(m for m in seen.body["messages"] if "reasoning_content" in m)
        detail = [
            {
                "type": "extra_forbidden",
                "loc": ["body", "messages"],
                "msg": "Extra inputs are not permitted",
                "input": bad,
            }
        ]
        return Raw([json.dumps({"detail": detail})], 422, {"Content-Type": "application/json"})

    refusing(model, lambda seen: "reasoning_content" in seen.raw.decode(), echo)
    model.script(Reply(text, thinking="Hmm."))
    model.otherwise = say("Fine.")
    got = [(await live.ask(w)).error for w in ("One.", "Two.", "Three.")]
    assert not got[-1], got[-1]


@pytest.mark.parametrize("field", ["reasoning_details", "thinking_blocks"])
def test_halves_of_a_character_are_joined_in_sealed_reasoning(clio, model, field):
    def piece(half):
        if field == "reasoning_details":
            return {
                "reasoning": half,
                field: [{"type": "reasoning.text", "text": half, "index": 0}],
            }
        return {"reasoning_content": half, field: [{"type": "thinking", "thinking": half}]}

    chunks = [sse({"choices": [{"delta": piece(h)}]}) for h in ("ok \ud83d", "\ude00")]
    model.script(Raw([*chunks, *finish("stop", content="A").chunks]), say("B"))
    clio("run", "One.")
    clio("run", "--continue", "Two.")
    sent = next(m for m in model.requests[-1].body["messages"] if field in m)[field]
    assert "ok 😀" in json.dumps(sent, ensure_ascii=False), sent


def test_too_many_bytes_cost_only_the_image(clio, model):
    clio.write("shot.png", png((1200, 1200), noise=True))
    refusing(
        model,
        lambda seen: len(seen.raw) > 1 << 20,
        Raw(["<h1>413 Request Entity Too Large</h1>"], 413),
    )
    model.otherwise = say("Fine.")
    first = clio("run", "What is in @shot.png", code=None)
    assert (first.returncode, "image" in first.stderr) == (0, True)


def test_bad_images_on_the_command_line_are_named(clio, model):
    clio.write("tall.png", png((900, 9500)))
    clio.write("fake.png", "just text")
    clio.write("cut.png", png((3000, 50), noise=True)[:300])
    model.otherwise = say("Fine.")
    done = clio("run", "See @tall.png and @fake.png and @cut.png", code=None)
    assert (done.returncode, model.requests[-1].text.count("base64,")) == (0, 1), done.stderr
    assert "cut.png" in done.stderr or "left out" in done.stderr, (
        done.stderr,
        model.requests[-1].text[-400:],
    )
