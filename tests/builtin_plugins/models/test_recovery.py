"""No history is fatal: whatever a server refuses, in whatever words, the conversation goes on."""

import io
import json

import pytest
from PIL import Image as Picture

from clio_coder.builtin_plugins.common.documents import MAX_IMAGE_BYTES, fit_image
from clio_coder.builtin_plugins.models.negotiation import PROBE
from clio_coder.schemas.agent import Prompt
from clio_coder.schemas.conversation import Image, UserMessage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Delta, Retrying
from clio_coder.schemas.sessions import CloseSession, Notice
from harness import Raw, Reply, call, fail, say
from harness.asking import HELLO, generate
from harness.steps import spell, sse

READY = {"choices": [{"delta": {"content": "ready"}, "finish_reason": "stop"}]}


def png(size=(8, 8), colour="red", mode="RGB"):
    Picture.new(mode, size, colour).save(data := io.BytesIO(), "png")
    return data.getvalue()


def roles(seen):
    return " ".join(message["role"] for message in seen.body["messages"])


def refusing(model, objects, status=400):
    """Refuse in unknown words, and otherwise follow the script."""
    answer = model.answer

    def answering(seen):
        if seen.path.endswith("ions") and objects(seen):
            return fail(status, "Nein.")
        is_probe = status == 500 and PROBE.text in seen.text
        return Raw([sse(READY), "data: [DONE]\n\n"]) if is_probe else answer(seen)

    model.answer = answering


def warnings(live):
    return " ".join(notice.text for notice in live.seen(Notice))


@pytest.mark.parametrize("status", [400, 422, 500])
@pytest.mark.parametrize(
    ("objects", "dropped", "is_image_kept"),
    [
        (lambda seen: "base64" in seen.text, "1 image", False),
        (lambda seen: "Hmm." in seen.text, "reasoning", True),
        (lambda seen: "tool user" in roles(seen), "order of roles", True),
        (lambda seen: "tool" in roles(seen), "roles for tools", True),
        (lambda seen: "Hmm." in seen.text or "base64" in seen.text, "images, earlier", False),
    ],
)
async def test_what_a_server_objects_to_is_found_and_named(
    live, clio, model, status, objects, dropped, is_image_kept
):
    (clio.workspace / "a.png").write_bytes(png())
    refusing(model, objects, status)
    model.script(Reply("", [("read", {"path": "a.png"})], thinking="Hmm."), say("A"), say("B"))
    assert [(await live.ask(words)).text for words in ("Look.", "More.")] == ["A", "B"]
    assert dropped in warnings(live).partition("without")[2]
    assert ("base64" in model.requests[-1].text) == is_image_kept
    assert "a.png" in model.requests[-1].text


async def test_a_server_that_takes_few_images_loses_the_older_ones(live, model):
    refusing(model, lambda seen: seen.text.count("base64") > 1)
    model.otherwise = say("A")
    session = await live.open()
    for colour in ("red", "blue"):
        await live.request(
            Prompt(session.id, colour, images=(Image("image/png", png((8, 8), colour)),))
        )
    first, last = (m["content"] for m in model.requests[-1].body["messages"] if m["role"] == "user")
    assert ("left out" in first, "base64" in json.dumps(last)) == (True, True)


@pytest.mark.parametrize("status", [400, 500])
async def test_an_overflow_in_unknown_words_compacts(live, clio, model, status):
    clio.write("long.txt", "A line of words.\n" * 1500)
    refusing(model, lambda seen: len(seen.raw) > 25_000, status)
    model.script(call("read", path="long.txt"))
    model.otherwise = say("Short.")
    outcome = await live.ask("Read.")
    assert (outcome.error, outcome.text) == ("", "Short.")
    assert "was compacted" in model.requests[-1].text
    assert "too long" in warnings(live)


async def test_a_refusal_of_everything_is_reported_and_drops_nothing(live, model):
    model.script(Reply("A", thinking="Hmm."))
    model.otherwise = fail(400, "Nein.")
    await live.ask("One.")
    assert "Nein" in (await live.ask("Two.")).error
    model.script(say("B"))
    await live.ask("Three.")
    assert "Hmm." in model.requests[-1].text
    assert roles(model.requests[-1]).startswith("system")


async def test_a_file_that_is_no_image_is_left_out_and_the_user_told(live, model):
    model.script(say("A"))
    await generate(live, UserMessage("See.", (Image("image/png", b"Only text."),)))
    assert "base64" not in model.requests[0].text
    assert "no PNG" in warnings(live)


@pytest.mark.parametrize(
    ("size", "mode", "colour", "wanted"),
    [
        ((900, 9500), "RGB", "red", (255, 0, 0)),
        ((4000, 10), "RGBA", (0, 0, 0, 0), (255, 255, 255)),
        ((3000, 3000), "I;16", 32768, (128, 128, 128)),
    ],
)
def test_a_large_image_is_scaled_and_keeps_its_look(size, mode, colour, wanted):
    picture = Picture.open(io.BytesIO(fit_image(png(size, colour, mode)).data))
    assert (max(picture.size), picture.getpixel((0, 0))) == (2000, wanted)


def test_a_heavy_image_is_made_light():
    noise = Picture.merge("RGB", [Picture.effect_noise((1500, 1500), 90) for _ in "rgb"])
    noise.save(data := io.BytesIO(), "png", compress_level=0)
    assert len(fit_image(data.getvalue()).data) <= MAX_IMAGE_BYTES < data.tell()


def stopped_by(reason):
    chunks = spell(call("write", path="made.txt", content="x"), "/messages").chunks
    stop = '"stop_reason": "%s"'
    return Raw([c and c.replace(stop % "tool_use", stop % reason) for c in chunks])


@pytest.mark.parametrize(
    "refusal", [stopped_by("refusal"), fail(400, "Filtered.", code="content_filter")]
)
async def test_a_declined_turn_runs_nothing_and_is_never_sent_again(live, clio, model, refusal):
    clio.set(targets=[clio.target(model, wire="anthropic")])
    model.script(say("Hi."), call("ls"), refusal, say("A"), say("B"))
    await live.ask("Hello.")
    assert (await live.ask("Forbidden words.")).stop == "refusal"
    await live.ask("Other words.")
    await live.request(CloseSession(live.session.id))
    await live.open(resume=live.session.id)
    await live.ask("Resumed.")
    assert not (clio.workspace / "made.txt").exists()
    for seen in model.requests[-2:]:
        assert ("Forbidden" in seen.text, "Hello." in seen.text) == (False, True)


async def test_a_reply_that_broke_its_schema_is_asked_for_again(live, clio, model):
    clio.set(targets=[clio.target(model, wire="anthropic")])
    model.script(stopped_by("schema_enforcement_failed"), say("A"))
    reply = await generate(live)
    assert (reply.text, reply.calls) == ("A", [])


@pytest.mark.parametrize("code", ["invalid_prompt", "data_residency_mismatch", "invalid_image"])
async def test_a_lasting_error_inside_a_stream_is_not_retried(live, clio, model, code):
    clio.set(targets=[clio.target(model, wire="responses")])
    error = {"code": code, "message": "No."}
    model.otherwise = Raw([sse({"type": "response.failed", "response": {"error": error}})])
    with pytest.raises(UserError, match="rejected"):
        await generate(live)
    assert len(model.requests) == 1


@pytest.mark.parametrize(("words", "seconds"), [("31s", 31), ("1m30.5s", 90), ("2 minutes", 120)])
async def test_a_wait_that_is_asked_for_in_words_is_heard(live, clio, model, words, seconds):
    clio.set(chat={"retry": {"maxDelayMs": 1000}})
    error = {"code": "rate_limit_exceeded", "message": f"Please try again in {words}."}
    model.script(Raw([sse({"error": error})]))
    with pytest.raises(UserError, match=f"wait of {seconds} s"):
        await generate(live)
    assert not live.seen(Retrying)


async def test_the_halves_of_a_character_are_joined(live, model):
    def halves(spelled):
        return [
            sse({"choices": [{"delta": spelled(half)}]}) for half in ('{"a":"\ud83d', '\ude00"}')
        ]

    texts = halves(lambda half: {"content": half.strip('{"a:}')})
    calls = halves(lambda h: {"tool_calls": [{"function": {"name": "read", "arguments": h}}]})
    model.script(Raw([*texts, *calls, "data: [DONE]\n\n"]))
    reply = await generate(live)
    assert reply.text == "".join(delta.text for delta in live.seen(Delta)) == "😀"
    assert reply.calls[0].arguments == {"a": "😀"}


async def test_a_reasoning_model_behind_any_name_gets_its_own_limit_field(live, model):
    words = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    model.script(fail(400, words), say("A"))
    await generate(live, HELLO, max_tokens=99)
    assert model.requests[1].body["max_completion_tokens"] == 99


async def test_a_server_that_refuses_two_key_headers_gets_one(live, clio, model, monkeypatch):
    monkeypatch.setenv("KEY", "0123456789")
    clio.set(targets=[clio.target(model, wire="anthropic", auth={"apiKeyEnvVar": "KEY"})])
    model.otherwise = lambda s: fail(401, "Not both.") if "authorization" in s.headers else say("A")
    assert [(await generate(live)).text for _ in "12"] == ["A", "A"]
    assert len(model.requests) == 3


async def test_a_model_that_asks_for_another_way_not_to_think_gets_it(live, clio, model):
    clio.set(targets=[clio.target(model, wire="anthropic")])
    model.script(fail(400, "thinking.type: use between_tools"), say("A"))
    await generate(live, choice={"thinking": "off"})
    assert model.requests[1].body["thinking"] == {"type": "between_tools"}
