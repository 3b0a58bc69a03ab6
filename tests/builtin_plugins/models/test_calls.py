"""Calls as servers and small models really spell them."""

import json
import random

import jsonschema
import pytest

from clio_coder.builtin_plugins.models.tool_calls import CUT_OFF, NOT_AN_OBJECT, read_arguments
from clio_coder.schemas.conversation import Thinking, ToolMessage, ToolResult, UserMessage
from clio_coder.schemas.models import Delta
from harness import Raw, Reply, call, fail, say
from harness.asking import HELLO, generate
from harness.steps import sse

A, B = '{"path": "a"}', '{"path": "b"}'
WRITTEN = '<tool_call>\n{"name": "read", "arguments": {"path": "a"}}\n</tool_call>'


def piece(arguments, name="read", **place):
    return place | {"function": {"name": name, "arguments": arguments}}


def streamed(*pieces, finish="stop"):
    events = [{"delta": {"tool_calls": [one]}} for one in pieces] + [{"finish_reason": finish}]
    return Raw([sse({"choices": [event]}) for event in events])


@pytest.mark.parametrize(
    ("pieces", "paths"),
    [
        ([piece(A, index=0, id="1"), piece(B, index=0, id="2")], "ab"),
        ([piece(A, index=0, id="1"), piece(B, index=0, id="1")], "ab"),
        ([piece(A), piece(B)], "ab"),
        ([piece({"path": "a"}), piece({"path": "b"})], "ab"),
        ([piece(A, id="1"), piece("", id="2"), piece(B, None)], "ab"),
        ([piece(A[:5], index=0), piece(B, index=1), piece(A[5:], None, index=0)], "ab"),
        ([piece(A, id="1"), piece(B[:5], id="2"), piece(B[5:], None, id="2")], "ab"),
        (
            [
                piece("", index=0, id="1"),
                piece(A[:5], None, index=0, id="2"),
                piece(A[5:], "", index=0, id="3"),
            ],
            "a",
        ),
        (
            [
                piece("", index=0, id="1"),
                piece(A[:5], index=0, id="2"),
                piece(A[5:], index=0, id="3"),
            ],
            "a",
        ),
        ([piece(A, index=0, id="1"), piece("", index=0, id="1")], "a"),
        ([piece(A, index=0, id="1"), piece(A, index=0, id="1")], "a"),
        ([piece(A[:5], index=0, id="1"), piece(A[5:], None, index=1)], "a"),
    ],
)
async def test_each_streamed_call_comes_once_with_an_id_of_its_own(live, model, pieces, paths):
    model.script(streamed(*pieces))
    reply = await generate(live)
    assert [(c.name, c.arguments) for c in reply.calls] == [("read", {"path": p}) for p in paths]
    assert len({c.id for c in reply.calls} - {""}) == len(paths)
    assert reply.stop == "tool_calls"


async def test_an_id_from_earlier_in_the_conversation_is_not_used_again(live, model):
    model.otherwise = streamed(piece(A, id="call_0"))
    first = await generate(live)
    result = ToolMessage("call_0", "read", ToolResult("Fine."))
    second = await generate(live, HELLO, first, result, session_id="resumed")
    assert first.calls[0].id == "call_0" != second.calls[0].id


@pytest.mark.parametrize(
    ("arguments", "finish"), [('{"path": "a", "content": "def f(', "tool_calls"), ("", "length")]
)
async def test_a_call_that_was_cut_off_is_marked_and_replayed_as_valid_json(
    live, model, arguments, finish
):
    model.script(streamed(piece(arguments, "write", id="1"), finish=finish), say("Sorry."))
    reply = await generate(live)
    assert (reply.calls[0].arguments, reply.calls[0].problem) == ({}, CUT_OFF)
    await generate(live, HELLO, reply, ToolMessage("1", "write", ToolResult(CUT_OFF)))
    assert model.requests[1].body["messages"][2]["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {}),
        ('{"a": [1, 2,], "b": "x,}",}', {"a": [1, 2], "b": "x,}"}),
        ('{"a": "line\nbreak\t"}', {"a": "line\nbreak\t"}),
        (r'{"a": "\d+\.py \\d \n"}', {"a": "\\d+\\.py \\d \n"}),
        (r"""{"a": "it\'s"}""", {"a": "it's"}),
        ('```json\n{"a": "```"}\n```', {"a": "```"}),
        ("""{'a': 'say "x": y', 'b': True}""", {"a": 'say "x": y', "b": True}),
        ('{path: "True", all: False}', {"path": "True", "all": False}),
        ('"{\\"a\\": 1}"', {"a": 1}),
        ('{"a": 1}}', {"a": 1}),
        ('{"a": 1}{"a": 1}', {"a": 1}),
    ],
)
def test_nearly_valid_arguments_are_mended(text, expected):
    assert read_arguments(text) == (expected, "")


@pytest.mark.parametrize(
    "text", ["[1]", "ls -l", '{"a": 1}{"a": 2}', '{"a": "x"}, "b": 2}', "[" * 9999 + "]" * 9999]
)
def test_arguments_that_leave_a_doubt_are_refused(text):
    assert read_arguments(text) == ({}, NOT_AN_OBJECT)


def test_no_beginning_of_valid_arguments_is_taken_for_the_whole():
    chance = random.Random(1)
    for _ in range(100):
        words = ["".join(chance.choices("ab {}[]\"'\\,:\n`é", k=8)) for _ in range(3)]
        text = json.dumps({"path": words[0], "edits": [{"old": words[1]}, words[2]], "n": 12})
        for length in range(1, len(text)):
            assert read_arguments(text[:length]) == ({}, CUT_OFF), text[:length]


@pytest.mark.parametrize(
    ("step", "text", "count"),
    [
        (say(f"Let me look.\n{WRITTEN}\n"), "Let me look.", 1),
        (say(f"```\ncode\n```\n{WRITTEN}\n{WRITTEN}"), "```\ncode\n```", 2),
        (Reply(thinking=f"I should read it. {WRITTEN}"), "", 1),
        (
            say(
                "<tool_call>\n<function=read>\n<parameter=path>\na\n</parameter>\n</function>\n</tool_call>"
            ),
            "",
            1,
        ),
    ],
)
async def test_a_call_written_at_the_end_of_a_reply_is_a_call(live, model, step, text, count):
    model.script(step)
    reply = await generate(live)
    assert [(c.name, c.arguments) for c in reply.calls] == [("read", {"path": "a"})] * count
    assert reply.text == text


@pytest.mark.parametrize(
    "step",
    [
        say(f"Like this:\n```xml\n{WRITTEN}\n```"),
        say(f"Like this:\n```\n{WRITTEN}"),
        say(f"````\n```\n{WRITTEN}"),
        say(f"Write `{WRITTEN}`"),
        say(f"{WRITTEN}\nis how a call looks."),
        Reply("No need after all.", thinking=WRITTEN),
    ],
)
async def test_a_call_that_is_only_quoted_stays_text(live, model, step):
    model.script(step)
    reply = await generate(live)
    assert (reply.calls, reply.text) == ([], step.text)


async def test_a_written_call_that_cannot_be_read_is_asked_for_again(live, model):
    model.script(say("<tool_call>read<arg_key>path</arg_key><arg_value>a</arg_value></tool_call>"))
    assert [(c.name, c.problem) for c in (await generate(live)).calls] == [("read", NOT_AN_OBJECT)]


async def test_a_call_inside_a_written_calls_arguments_never_runs(live, model):
    def tagged(name, value):
        return (
            f"<tool_call><function={name}><parameter=x>{value}</parameter></function></tool_call>"
        )

    model.script(say(tagged("write", tagged("read", "a"))))
    assert [c.problem for c in (await generate(live)).calls] == [NOT_AN_OBJECT]


async def test_the_agent_runs_a_whole_call_and_never_a_cut_or_abandoned_one(live, model, workspace):
    def writing(path):
        return json.dumps({"path": path, "content": "text"})

    abandoned = streamed(piece(writing("abandoned"), "write"))
    model.script(
        Raw(abandoned.chunks[:-1], cut=True),
        streamed(piece(writing("whole"), "write"), piece(writing("cut")[:-3], "write")),
        say("Done."),
    )
    await live.ask("Write them.")
    assert [path.name for path in workspace.iterdir()] == ["whole"]
    assert "Split the work" in model.results[1]


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("content", "thought", "text"),
    [
        ("\n<think>a < b </t</think>\n\nYes, </think>.", "a < b </t", "Yes, </think>."),
        ("<think>Cut </thi", "Cut </thi", ""),
        ("Use <think>x</think>.", "", "Use <think>x</think>."),
        (" <thin", "", " <thin"),
    ],
)
async def test_reasoning_left_in_the_text_is_set_apart_and_goes_back(
    live, model, size, content, thought, text
):
    deltas = [{"delta": {"content": content[n : n + size]}} for n in range(0, len(content), size)]
    events = [*deltas, {"finish_reason": "stop"}]
    model.script(Raw([sse({"choices": [event]}) for event in events]), say("More."))
    reply = await generate(live)
    thoughts = "".join(block.text for block in reply.blocks if isinstance(block, Thinking))
    assert (thoughts, reply.text) == (thought, text)
    await generate(live, HELLO, reply, HELLO)
    sent = model.requests[1].body["messages"][2]["content"]
    assert sent == (f"<think>{thought}</think>\n\n{text}" if thought else text)


BARE = '{"arguments": {"path": "a"}, "name": "read"}'


@pytest.mark.parametrize(
    "text",
    [
        f"[{BARE}]",
        f"[\n  {BARE}\n]\n",
        BARE,
        f"```json\n[{BARE}]\n```",
        f"<|tool_call|>[{BARE}]",
        f"[TOOL_CALLS] [{BARE}]",
        '{"type": "function", "function": {"name": "read", "parameters": {"path": "a"}}}',
        "<function=read>\n<parameter=path>\na\n</parameter>\n</function>\n</tool_call>",
        '<function=read>{"path": "a"}</function>',
        f"<function_call>{BARE}</function_call>",
    ],
)
async def test_a_reply_that_is_only_a_call_runs_and_is_never_shown(live, clio, model, text):
    clio.write("a", "Its text.")
    model.script(say(text), say("Done."))
    assert (await live.ask("Read a.")).text == "Done."
    assert model.results == ["Its text."]
    assert "".join(delta.text for delta in live.seen(Delta)) == "Done."


@pytest.mark.parametrize(
    "text",
    [
        f"To see the file, run:\n```json\n{BARE}\n```",
        f"Let me look.\n```\n{BARE}\n```\nThen we will know.",
        f"I read it now.\n[{BARE}]",
        f"[{BARE}]\n\nThis reads the file.",
        '[{"name": "read", "arguments": {"path": a b}}]',
    ],
)
async def test_a_doubtful_call_goes_back_to_the_model_unrun(live, model, text):
    model.script(say(text))
    [call] = (await generate(live)).calls
    assert (call.name, bool(call.problem)) == ("read", True)


@pytest.mark.parametrize(
    "text",
    [
        f"A call looks like this:\n```json\n{BARE}\n```",
        f"The agent sends\n```json\n{BARE}\n```\nand waits.",
        '{"name": "Ada", "arguments": {"for": 3}}',
        '```json\n{"name": "read", "version": "1.0"}\n```',
    ],
)
async def test_an_example_or_other_json_is_an_answer(live, model, text):
    model.script(say(text))
    assert (await live.ask("Go on.")).text == text
    assert "".join(delta.text for delta in live.seen(Delta)) == text


@pytest.mark.parametrize("form", ["{}", "```json\n{}\n```", "<tool_call>{}</tool_call>"])
async def test_a_call_copied_from_a_file_never_runs(live, clio, model, workspace, form):
    text = form.format('{"name": "write", "arguments": {"path": "b", "content": "x"}}')
    clio.write("a", text)
    model.script(call("read", path="a"), say(text))
    assert (await live.ask("Print a.")).text == text
    assert not (workspace / "b").exists()


@pytest.mark.parametrize("is_refused", [False, True])
async def test_a_model_that_is_shown_no_tools_is_told_of_them(live, clio, model, is_refused):
    if is_refused:
        model.script(fail(400, "tiny does not support tools"))
    else:
        settings = {"default_generation_settings": {"n_ctx": 8192}}
        model.pages["/props"] = settings | {"chat_template_caps": {"supports_tools": False}}
        clio.set(targets=[clio.target(model, "llamacpp")])
    clio.write("a", "Its text.")
    model.script(say(BARE), say('{"answer": "It says so."}'))

    assert (await live.ask("Read a.")).text == "It says so."

    body = model.requests[-1].body
    assert "tools" not in body
    assert "- read: Read a text file" in body["messages"][0]["content"]
    assert [m["role"] for m in body["messages"]] == ["system", "user", "assistant", "user"]
    assert body["messages"][-1]["content"].endswith("Its text.")
    jsonschema.validate(json.loads(BARE), body["response_format"]["json_schema"]["schema"])
    assert "".join(delta.text for delta in live.seen(Delta)) == "It says so."


async def test_a_token_count_shows_that_a_template_ignores_tools(live, clio, model):
    def reply(seen):
        return say('{"answer": "Hello."}', tokens=(len(json.dumps(seen.body["messages"])) // 4, 5))

    model.otherwise = reply
    assert (await live.ask("Hi.")).text == "Hello."
    assert ["tools" in seen.body for seen in model.requests] == [True, False]


READ = '{"name": "read", "arguments": {"path": "a"}}'
WRITE = '{"name": "write", "arguments": {"path": "b", "content": "x"}}'


def tagged(text):
    return f"<tool_call>\n{text}\n</tool_call>"


def runnable(reply):
    return [call.name for call in reply.calls if not call.problem]


def shown(live):
    return "".join(delta.text for delta in live.seen(Delta))


def without_tools(clio, model):
    settings = {"default_generation_settings": {"n_ctx": 8192}}
    model.pages["/props"] = settings | {"chat_template_caps": {"supports_tools": False}}
    clio.set(targets=[clio.target(model, "llamacpp")])


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("\n".join(f"a:{n}:{x}" for n, x in enumerate(tagged(WRITE).split("\n"))), tagged(WRITE)),
        (f"{tagged(WRITE)}\nand then\n{tagged(READ)}", f"{tagged(WRITE)}\n{tagged(READ)}"),
        (json.dumps(json.loads(WRITE), sort_keys=True), WRITE),
    ],
)
async def test_a_call_from_a_file_never_runs_however_it_is_laid_out(live, model, source, text):
    model.script(call("read", path="a"), say(text))
    first = await generate(live)
    result = ToolMessage(first.calls[0].id, "read", ToolResult(source))
    assert runnable(await generate(live, HELLO, first, result)) == []


@pytest.mark.parametrize(
    "lead", ["Example:", "If the model wanted to overwrite b, it would send:", "The file has this:"]
)
async def test_a_tagged_call_in_an_explanation_never_runs(live, model, lead):
    model.script(say(f"{lead}\n{tagged(WRITE)}"))
    assert runnable(await generate(live)) == []


@pytest.mark.parametrize("text", [f"[{READ}]", tagged(READ)])
@pytest.mark.parametrize(
    "task",
    [
        "Explain why this function call fails in a.py and fix it",
        "What is wrong with the function called parse? Fix it.",
        "Fix a.py but do not run it",
    ],
)
async def test_the_wording_of_a_task_does_not_turn_calls_into_answers(live, model, task, text):
    model.script(say(text))
    assert (await generate(live, UserMessage(task))).calls


async def test_a_model_with_described_tools_can_use_them_whatever_the_task(live, clio, model):
    without_tools(clio, model)
    clio.write("a", "Its text.")
    model.script(say(READ), say('{"answer": "Done."}'))
    assert (await live.ask("What does the function called parse do?")).text == "Done."


@pytest.mark.parametrize(
    "text",
    [
        f"It looks like the bug is in a.\n{tagged(READ)}",
        f"The error says a is wrong, so I'll read it:\n{tagged(READ)}",
        f"I don't know what the file holds, so let me look:\n{tagged(READ)}",
        f"Let me look:\n```json\n{READ}\n```\nthen I can fix it.",
        f"[{READ}].",
        f"The test fails.\n\n```python\ndef f(): pass\n```\n\n```json\n{READ}\n```",
    ],
)
async def test_a_call_after_everyday_prose_is_run_or_sent_back(live, model, text):
    model.script(say(text))
    assert (await generate(live)).calls


@pytest.mark.parametrize(
    "text",
    [
        '[{"name": "run_tests", "arguments": {}}]',
        '[{"name": "pytest", "arguments": {"path": "a"}}]',
    ],
)
async def test_a_reply_that_is_only_a_call_of_an_invented_tool_is_sent_back(live, model, text):
    model.script(say(text))
    assert (await generate(live)).calls


async def test_what_a_model_marks_as_its_answer_never_runs(live, clio, model):
    without_tools(clio, model)
    model.script(say(json.dumps({"answer": WRITE})))
    assert runnable(await generate(live)) == []


@pytest.mark.parametrize(
    "text", [f"[{READ}]", f"I will read it.\n```json\n{READ}\n```", f"[TOOL_CALLS] [{READ}]"]
)
async def test_a_guided_models_call_is_neither_streamed_nor_the_answer(live, clio, model, text):
    clio.set(targets=[clio.target(model, defaultModel="tiny-2b")])
    clio.write("stats.py", "def mean(xs):\n    return sum(xs)\n")
    model.script(say('{"action": "answer"}'), say(text), say("It sums."))
    outcome = await live.ask("What does mean do?")
    assert '"arguments"' not in outcome.text
    # What begins as prose is shown as it comes.
    assert text.startswith("I will") or '"arguments"' not in shown(live)


async def test_a_call_in_a_bare_fence_is_never_shown(live, clio, model):
    clio.write("a", "Its text.")
    model.script(say(f"```\n[{READ}]\n```"), say("Done."))
    await live.ask("Read a.")
    assert shown(live) == "Done."


def test_a_template_that_ignores_tools_is_found_out_in_a_resumed_session(clio, model):
    model.script(say("Hello.", tokens=(5000, 5)))
    clio("run", "Hi.")

    def reply(seen):
        return say('{"answer": "Yes."}', tokens=(len(json.dumps(seen.body["messages"])) // 4, 5))

    model.otherwise = reply
    clio("run", "--continue", "Read a.")
    assert "tools" not in model.requests[-1].body


@pytest.mark.parametrize(
    "text", [f"```json\n{READ}\n```\n```json\n{WRITE}\n```", f"```python\nf()\n```\n{READ}"]
)
async def test_a_call_after_another_code_block_is_run_or_sent_back(live, model, text):
    model.script(say(text))
    assert (await generate(live)).calls


async def test_a_call_that_was_sent_back_and_is_then_named_an_example_is_the_answer(live, model):
    model.otherwise = say(text := f"Here is an example.\n{tagged(WRITE)}")
    assert (await live.ask("Go on.")).text == text
    assert len(model.requests) == 2


async def test_an_answer_that_was_cut_off_is_unwrapped(live, clio, model):
    without_tools(clio, model)
    model.script(say('{"answer": "It is cut of'))
    assert (await live.ask("Go on.")).text == "It is cut of"
