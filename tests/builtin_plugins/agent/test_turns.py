import json
import re

import pytest
import trio

from clio_coder.builtin_plugins.agent import conversation
from clio_coder.schemas.agent import AddNote, Assign, Interrupt, RewindConversation, Steer
from clio_coder.schemas.conversation import UserMessage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Delta, RequestSent
from clio_coder.schemas.sessions import (
    Authority,
    ChangeSession,
    CloseSession,
    GetSessionTotals,
    Notice,
    ReadJournal,
)
from clio_coder.schemas.tools import ToolOutput
from harness import Raw, call, say, together
from harness.steps import sse


def assert_well_formed(model):
    """One leading system message, alternating roles, and each request extends the one before."""
    before = None
    for request in model.requests:
        messages = request.body["messages"]
        roles = "".join(message["role"][0] for message in messages)
        assert re.fullmatch(r"s(u(at+)*a)*u(at+)*", roles), roles
        asked = [c["id"] for message in messages for c in message.get("tool_calls", ())]
        assert asked == [m["tool_call_id"] for m in messages if m["role"] == "tool"]
        if before:
            assert json.dumps(messages).startswith(json.dumps(before["messages"])[:-1])
            assert json.dumps(request.body["tools"]) == json.dumps(before["tools"])
        before = request.body


def cut_short(text):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": "length"}
    return Raw([sse({"choices": [choice]}), "data: [DONE]\n\n"])


async def test_ten_turns_with_a_mode_switch_and_a_new_day_keep_one_prefix(live, model, monkeypatch):
    await live.open(attended=True, overrides={"safety.yoloAccepted": True})
    for number in range(10):
        if number == 3:
            await live.request(ChangeSession(live.session.id, autonomy="yolo"))
        if number == 6:
            monkeypatch.setattr(conversation, "today", lambda: "2099-01-01")
        model.script(call("bash", command=f"echo {number}"), say("Ran it."))
        assert (await live.ask(f"Step {number}.")).ending == "done"
    assert_well_formed(model)
    assert model.requests[-1].text.count("Today is 2099-01-01.") == 1


async def test_roles_still_alternate_after_stops_steering_and_notes(live, model, nursery):
    session = await live.open()

    async def interject(wait_for, *requests):
        await live.until(wait_for, lambda event: event not in earlier)
        for request in requests:
            await live.bus.request(request)

    earlier = list(live.events)
    model.script(say("never seen", delay=60))
    nursery.start_soon(interject, RequestSent, Interrupt(session.id))
    assert (await live.ask("First.")).ending == "interrupted"

    await live.request(AddNote(session.id, "A note between turns."))
    waiting = call("bash", command="echo ready; until [ -e go ]; do sleep 0.02; done")
    model.script(together(waiting, call("bash", command="touch late")), say("Steered."))

    async def steer():
        await interject(
            ToolOutput, Steer(session.id, "Use tabs."), AddNote(session.id, "A hook's note.")
        )
        (live.workspace / "go").touch()

    nursery.start_soon(steer)
    assert (await live.ask("Second.")).text == "Steered."
    assert model.results[-1] == "Not run: the user spoke first."
    assert not await live.request(Steer(session.id, "Too late."))
    assert_well_formed(model)
    last = model.requests[-1].text
    assert all(w in last for w in ("First.", "between turns", "Use tabs.", "A hook's note."))


async def test_a_stopped_reply_is_remembered_as_far_as_the_user_saw_it(live, model, nursery):
    session = await live.open()

    async def stop():
        await live.until(Delta)
        await live.bus.request(Interrupt(session.id))

    model.script(Raw([sse({"choices": [{"delta": {"content": "I will delete"}}]}), 60]), say("OK."))
    nursery.start_soon(stop)
    await live.ask("Tidy up.")
    await live.ask("No, don't.")
    assert "I will delete" in model.requests[-1].text


async def test_a_stop_during_the_second_of_three_calls_gives_each_one_result(live, model, nursery):
    session = await live.open()

    async def stop():
        await live.until(ToolOutput, lambda event: "half" in event.text)
        await live.bus.request(Interrupt(session.id))

    commands = ("echo one", "echo half; sleep 60", "touch third")
    model.script(together(*(call("bash", command=c) for c in commands)), say("Noted."))
    nursery.start_soon(stop)
    assert (await live.ask("Go.")).ending == "interrupted"
    await live.ask("What happened?")
    done, stopped, not_run = model.results
    assert "one" in done
    assert re.search(r"half.*Stopped", stopped, re.DOTALL)
    assert not_run.startswith("Not run")
    assert not (live.workspace / "third").exists()
    assert_well_formed(model)


async def test_an_empty_reply_gets_a_bounded_nudge_and_then_a_failure(live, model):
    model.script(say(""), say("", thinking="Hmm."), say("Here it is."))
    assert (await live.ask("Answer.")).text == "Here it is."
    model.otherwise = say("", thinking="Hmm.")
    outcome = await live.ask("Again.")
    assert (outcome.ending, len(model.requests)) == ("failed", 6)
    assert "gave no answer" in outcome.error
    assert_well_formed(model)


async def test_a_reply_cut_by_the_output_limit_is_continued(live, model):
    model.script(cut_short("One, two, "), say("three."))
    assert (await live.ask("Count.")).text == "One, two, three."


@pytest.mark.parametrize("cycle", [["true"], ["echo a", "echo b"]])
async def test_a_loop_draws_a_warning_and_then_ends_the_turn(live, model, cycle):
    model.script(*(call("bash", command=command) for command in cycle * 10))
    outcome = await live.ask("Go.")
    assert outcome.ending == "failed"
    assert "Stopped a loop" in outcome.error
    assert "You repeated a bash call" in model.results[-1]


async def test_the_same_failing_check_after_each_edit_is_no_loop(live, model):
    for number in range(6):
        model.script(call("bash", command=f"echo {number} > x"), call("bash", command="false"))
    model.script(say("I can't fix it."))
    assert (await live.ask("Go.")).ending == "done"
    assert "You repeated" not in model.requests[-1].text


async def test_the_session_pauses_after_its_calls_without_the_user(live, clio, model):
    clio.set(safety={"limits": {"autonomousToolCalls": 2}})
    model.script(*(call("bash", command=f"touch {n}") for n in "abc"), say("Resumed."))
    assert (await live.ask("Go.")).ending == "call_limit"
    assert sorted(path.name for path in live.workspace.iterdir()) == ["a", "b"]
    assert (await live.ask("Go on.")).text == "Resumed."
    assert_well_formed(model)


async def test_a_child_spends_from_its_parents_budget_and_never_speaks_as_the_user(
    live, clio, model
):
    clio.set(targets=[clio.target(model, pricing={"input": 1_000_000, "output": 0})])
    parent = await live.open(authority=Authority(max_cost_usd=15))
    model.script(say("Ten dollars."), call("bash", command="true"))
    await live.ask("Go.")
    child = await live.open(parent_id=parent.id)
    assert (await live.request(Assign(child.id, "A task."))).ending == "cost_limit"
    assert (await live.request(GetSessionTotals(parent.id))).with_children.cost_usd == 20
    entries = await live.request(ReadJournal(child.id))
    assert [entry.typed for entry in entries if isinstance(entry, UserMessage)] == [None]


async def test_two_sessions_in_two_folders_run_at_once(live, clio, model):
    folders = [clio.home / name for name in ("left", "right")]

    def reply(seen):
        mine, other = ("left", "right") if "Be left." in seen.text else ("right", "left")
        wait = f"touch {mine}; until [ -e ../{other}/{other} ]; do sleep 0.02; done; pwd"
        return say(seen.results[0]) if seen.results else call("bash", command=wait)

    async def work(folder):
        folder.mkdir()
        session = await live.open(folder)
        outcome = await live.request(Assign(session.id, f"Be {folder.name}."))
        assert str(folder) in outcome.text

    model.otherwise = reply
    async with trio.open_nursery() as nursery:
        for folder in folders:
            nursery.start_soon(work, folder)


async def test_a_second_turn_cannot_start_during_the_first(live, model, nursery):
    await live.open()
    model.script(say("Slow.", delay=60))
    nursery.start_soon(live.ask, "First.")
    await live.until(RequestSent)
    with pytest.raises(UserError, match="still at work"):
        await live.ask("Second.")


async def test_a_conversation_that_went_back_stays_back_after_resume(live, model):
    model.otherwise = say("Fine.")
    await live.ask("Keep this.")
    length = (await live.request(GetSessionTotals(live.session.id))).entries
    await live.ask("Forget this.")
    await live.request(RewindConversation(live.session.id, length))
    await live.ask("Next.")
    await live.request(CloseSession(live.session.id))
    await live.open(resume=live.session.id)
    await live.ask("Last.")
    for request in model.requests[2:]:
        assert "Keep this." in request.text
        assert "Forget this." not in request.text


async def test_a_mentioned_file_is_attached_unless_it_is_a_secret(live, clio, model):
    clio.write("my notes.txt", "the quick fox")
    clio.write(".env", "TOKEN=abcdef0123456789")
    model.script(say("Read."))
    await live.ask('See @"my notes.txt", @.env and @nobody.')
    assert "the quick fox" in model.requests[0].text
    assert "abcdef0123456789" not in model.requests[0].text
    entries = await live.request(ReadJournal(live.session.id))
    assert "fox" not in next(entry.typed for entry in entries if isinstance(entry, UserMessage))


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        (["CLIO-CODER.md", "AGENTS.md", "CLAUDE.md"], "CLIO-CODER.md"),
        (["agents.md", "CLAUDE.md"], "agents.md"),
        (["CLAUDE.md"], "CLAUDE.md"),
    ],
)
async def test_the_first_instructions_file_reaches_the_model(live, clio, model, files, wanted):
    for name in files:
        clio.write(name, f"\ufeffRules of {name}\r\nend\r\n")
    clio.write("sub/x", "")
    clio.commit()
    await live.open(clio.workspace / "sub")
    model.script(say("Hi."))
    await live.ask("Hello.")
    assert re.findall(r"\nRules of (\S+)\nend", model.requests[0].text) == [wanted]


async def test_instructions_that_link_out_of_the_project_are_left_out(live, clio, model):
    (clio.home / "diary").write_text("private words")
    (clio.workspace / "AGENTS.md").symlink_to(clio.home / "diary")
    model.script(say("Hi."))
    await live.ask("Hello.")
    assert "private words" not in model.requests[0].text


@pytest.mark.parametrize("name", ["AGENTS.md", "Claude.md"])
async def test_context_init_keeps_what_the_older_instructions_said(live, clio, name):
    clio.write(name, "Use tabs.")
    clio.write("pytest.ini", "")
    await live.command("/context init")
    assert re.search(r"pytest.*Use tabs\.", (clio.workspace / "CLIO-CODER.md").read_text(), re.S)
    with pytest.raises(UserError, match="already exists"):
        await live.command("/context init")


async def test_a_server_that_counts_too_few_tokens_is_suspected_of_cutting(live, model):
    model.script(say("Hi.", tokens=(2048, 5)))
    await live.ask("word " * 10_000)
    assert any("may be cutting" in notice.text for notice in live.seen(Notice))
