"""Retries, silences, and the one line for each failure."""

import json
import socket
import threading

import pytest
import trio

from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import ContextOverflow, Delta, RequestSent, Retrying, Waiting
from harness import Raw, Reply, fail, say
from harness.asking import WIRES, generate
from harness.steps import spell, sse

PATHS = {"chat": "/completions", "responses": "/responses", "anthropic": "/messages"}
ERROR_EVENTS = {
    "chat": {"error": {"message": "Overloaded", "code": 502}},
    "responses": {"type": "response.failed", "response": {"error": {"message": "Overloaded"}}},
    "anthropic": {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
}


def unfinished(wire):
    """Return the events of a reply with a whole call, up to where the server would say so."""
    events = spell(Reply("Half", [("write", {"path": "a"})]), PATHS[wire]).chunks
    return [event for event in events if event][: -1 if wire == "responses" else -2]


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("ending", ["cut", "closed", "error", "garbage", "stall"])
async def test_a_reply_that_breaks_off_is_void_and_asked_for_again(live, clio, model, wire, ending):
    stall = {"streamStallMs": 300} if ending == "stall" else {}
    clio.set(targets=[clio.target(model, wire=wire)], chat={"retry": stall})
    last = {"error": sse(ERROR_EVENTS[wire]), "garbage": "data: {]\n\n", "stall": 600}
    model.script(Raw([*unfinished(wire), last.get(ending)], cut=ending == "cut"))
    model.otherwise = say("Whole")
    reply = await generate(live)
    assert (reply.text, reply.calls) == ("Whole", [])
    shown = [e.text if isinstance(e, Delta) else e.attempt for e in live.seen(Delta | Retrying)]
    assert (shown[:2], shown[-1]) == (["Half", 1], "Whole")
    assert model.requests[0].raw == model.requests[1].raw


async def test_retries_back_off_and_come_to_an_end(live, model):
    model.otherwise = fail(503, "Busy.")
    with pytest.raises(UserError, match=r"scripted failed \(HTTP 503: Busy\). \(Tried 4 times"):
        await generate(live)
    assert [event.delay_seconds for event in live.seen(Retrying)] == [0.01, 0.02, 0.04]


@pytest.mark.parametrize(
    ("refusal", "delay"),
    [
        ({"headers": {"Retry-After": "0.2"}}, 0.2),
        ({"headers": {"retry-after-ms": "150", "Retry-After": "1"}}, 0.15),
        ({"headers": {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}}, 0),
        ({"headers": {"Retry-After": "soon"}}, 0.01),
        ({"details": [{"retryDelay": "0.05s"}]}, 0.05),
    ],
)
async def test_the_server_says_how_long_to_wait(live, model, refusal, delay):
    model.script(fail(429, **refusal), say("Now."))
    assert (await generate(live)).text == "Now."
    assert [event.delay_seconds for event in live.seen(Retrying)] == [delay]


@pytest.mark.parametrize(
    ("step", "line"),
    [
        (fail(429, "Daily limit.", {"Retry-After": "86400"}), "Daily limit.*wait of 86,400 s"),
        (fail(429, "Quota.", code="insufficient_quota"), "out of credit"),
        (fail(401, "Bad key sk-0123456789."), r"Bad key \[key\]\). Check the key in \$KEY"),
        (fail(400, "API key not valid."), "refused access"),
        (fail(404, "The model `x` does not exist."), "no model 'scripted'.*clio-coder models"),
        (fail(404, "model: x", type="not_found_error"), "no model 'scripted'"),
        (fail(400, "Provider error", metadata={"raw": "Bad image"}), "HTTP 400: Bad image"),
        (fail(400, "[{'msg': 'Bad name', 'input': {'stream_options': {}}}]"), "Bad name"),
        (fail(404, "Not Found"), "does not serve the chat API at http://127.0.0.1"),
        (fail(308, "", {"Location": "https://new.invalid/"}), "moved to https://new.invalid/"),
        (fail(400, "Odd\n\x1b[2J request"), r"rejected the request \(HTTP 400: Odd \\x1b"),
        (Raw(["<html>Sign in</html>"], headers={"Content-Type": "text/html"}), "a web page"),
    ],
)
async def test_what_a_retry_cannot_mend_stops_at_once_with_one_line(
    live, clio, model, monkeypatch, step, line
):
    monkeypatch.setenv("KEY", "sk-0123456789")
    clio.set(targets=[clio.target(model, auth={"apiKeyEnvVar": "KEY"})])
    model.script(step)
    with pytest.raises(UserError, match=line) as caught:
        await generate(live)
    assert str(caught.value).isprintable()
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("limit", "line", "cause"),
    [
        ("exchange.MAX_STREAM_BYTES", sse({"choices": [{"delta": {"content": "On"}}]}), "passed"),
        ("exchange.MAX_EVENT_BYTES", "data: more\n", "an event is larger than"),
        ("exchange.MAX_EVENT_BYTES", "more", "an event is larger than"),
    ],
)
async def test_a_stream_without_end_is_cut_off(live, model, monkeypatch, limit, line, cause):
    monkeypatch.setattr(f"clio_coder.builtin_plugins.models.{limit}", 1000)
    model.otherwise = Raw([line * 300, 600])
    with pytest.raises(UserError, match=f"{cause} 1,000 bytes"):
        await generate(live)


async def test_a_list_of_models_past_the_limit_is_refused(live, clio, model, monkeypatch):
    monkeypatch.setattr("clio_coder.builtin_plugins.models.catalog.MAX_PAGE_BYTES", 10)
    clio.set(targets=[clio.target(model, defaultModel=None)])
    with pytest.raises(UserError, match="sent over 10 bytes"):
        await generate(live)


@pytest.mark.parametrize("name", ["chosen", None])
async def test_a_dead_endpoint_is_named_at_once(live, clio, model, name):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unheard.getsockname()[1]}"
        clio.set(targets=[clio.target(model, url=place, defaultModel=name)])
        with pytest.raises(UserError, match=f"{place}: connection refused. Check that it is run"):
            await generate(live)
    assert not live.seen(Retrying | RequestSent)


@pytest.mark.parametrize(
    ("status", "error", "window"),
    [
        (
            400,
            "This model's maximum context length is 8192 tokens. However, you requested 9000",
            8192,
        ),
        (400, {"message": "Your input is large.", "code": "context_length_exceeded"}, None),
        (400, "prompt is too long: 213462 tokens > 200000 maximum", 200_000),
        (
            400,
            "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000",
            200_000,
        ),
        (
            400,
            "The input token count (9000) exceeds the maximum number of tokens allowed (8192)",
            8192,
        ),
        (400, {"message": "Too big", "type": "exceed_context_size_error", "n_ctx": 4096}, 4096),
        (500, "Context size has been exceeded.", None),
        (
            400,
            "The input (5000 tokens) is longer than the model's context length (4096 tokens).",
            4096,
        ),
        (400, "The model is loaded with context length of only 4096 tokens", 4096),
        (
            400,
            "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
            32768,
        ),
        (400, "Please reduce the length of the messages or completion.", None),
        (400, "prompt token count of 70000 exceeds the limit of 64000", 64_000),
        (400, "You passed 5000 input tokens. The model's context length is only 4096 tokens", 4096),
        (400, "Cannot truncate prompt with n_keep (15028) >= n_ctx (7424)", 7424),
        (413, "Request Entity Too Large", None),
        (200, "Your input exceeds the context window of this model.", None),
    ],
)
async def test_each_providers_overflow_is_known_for_one(live, model, status, error, window):
    body = {"error": error}
    model.script(Raw([sse(body) if status == 200 else json.dumps(body)], status))
    with pytest.raises(ContextOverflow) as caught:
        await generate(live)
    assert caught.value.window == window


async def test_a_long_prefill_is_waited_for_and_cancelling_hangs_up(live, clio, model):
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    url = f"127.0.0.1:{listeners[0].socket.getsockname()[1]}"
    target = clio.target(model, runtime="deepseek", url=url)
    clio.set(targets=[target], chat={"retry": {"streamStallMs": 100}})
    async with listeners[0], trio.open_nursery() as nursery:
        nursery.start_soon(generate, live)
        server = await listeners[0].accept()
        opening = sse({"choices": [{"delta": {"role": "assistant", "content": ""}}]})
        await server.send_all(f"HTTP/1.1 200 OK\r\n\r\n{opening}".encode())
        await live.until(Waiting)
        nursery.cancel_scope.cancel()
    async with server:
        assert b"".join([chunk async for chunk in server]).count(b"POST ") == 1
    assert not live.seen(Retrying)


@pytest.mark.parametrize("ping", ["", ": still here\n\n", sse({"type": "ping"})])
async def test_a_limit_on_the_first_token_holds_whatever_the_pings(live, clio, model, ping):
    clio.set(chat={"retry": {"firstTokenStallMs": 200, "enabled": False}})
    model.script(Raw([ping, 0.05] * 10_000))
    with pytest.raises(UserError, match=r"scripted sent nothing for 0\.2 s"):
        await generate(live)


async def test_no_more_requests_run_at_once_than_the_target_allows(live, clio, model):
    clio.set(targets=[clio.target(model, maxConcurrentRequests=2)])
    release = threading.Event()
    model.otherwise = lambda _: release.wait(60) and say("A")
    async with trio.open_nursery() as nursery:
        for name in "abcd":
            nursery.start_soon(lambda name=name: generate(live, session_id=name))
        await live.until(Waiting)
        held = len(model.requests)
        release.set()
    assert (held, len(model.requests)) == (2, 4)
