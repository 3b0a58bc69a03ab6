import threading

import pytest

from clio_coder.schemas.agent import AddNote, Compacting, MeasureContext
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import CloseSession, Notice
from harness import call, fail, say

WINDOW = 8000
RULE = "Leave `data/` alone, whatever happens."


def overflow():
    message = "request exceeds the available context size, try increasing it"
    return fail(400, message, type="exceed_context_size_error")


def small_server(model, steps, summary="Counted things."):
    """Act as a server whose tokens are three bytes long, and which refuses what doesn't fit."""
    steps = iter(steps)

    def reply(seen):
        tokens = len(seen.text) // 3
        if tokens + (0 if "tools" in seen.body else seen.body["max_tokens"]) > WINDOW:
            return overflow()
        step = next(steps) if "tools" in seen.body else say(summary)
        step.tokens = (tokens, 10)
        return step

    model.otherwise = reply


@pytest.fixture(autouse=True)
def small_window(clio, model):
    clio.set(targets=[clio.target(model, capabilities={"contextWindow": WINDOW})])


def compactions(live):
    return sum(event.state == "done" for event in live.seen(Compacting))


async def test_the_users_words_survive_compactions_and_a_resume(live, model):
    counting = [call("bash", command=f"seq {n}000 {n}999") for n in range(1, 10)]
    small_server(model, [say("I will."), *counting, say("Counted."), say("Yes.")])
    await live.ask(RULE)
    assert (await live.ask("Count to ten thousand.")).text == "Counted."
    assert compactions(live) >= 2
    await live.request(CloseSession(live.session.id))
    await live.open(resume=live.session.id)
    await live.ask("Still there?")
    for words in (RULE, "Count to ten thousand.", "Counted things."):
        assert model.requests[-1].text.count(words) == 1
    roles = [message["role"] for message in model.requests[-1].body["messages"]]
    assert roles[:3] == ["system", "user", "assistant"]
    assert roles[-2:] == ["assistant", "user"]


async def test_a_result_larger_than_the_window_is_cut_and_the_summary_request_fits(
    live, clio, model
):
    clio.write("big.txt", "".join(f"line {n} of a long file, and more\n" for n in range(1400)))
    small_server(model, [call("read", path="big.txt"), say("Read it.")])
    assert (await live.ask("Read big.txt.")).text == "Read it."
    assert len(model.requests) == 3
    assert "line 0 of" in model.results[0]


async def test_an_overflow_error_compacts_and_goes_on(live, model):
    model.script(say("One."), overflow(), say("A summary."), say("Two."))
    await live.ask("First.")
    assert (await live.ask("Second.")).text == "Two."
    assert "A summary." in model.requests[-1].text


async def test_two_compactions_that_do_not_help_end_in_a_clear_stop(live, model):
    model.otherwise = lambda seen: overflow() if "tools" in seen.body else say("A summary.")
    outcome = await live.ask("Go.")
    assert (outcome.ending, compactions(live)) == ("failed", 2)
    assert "doesn't fit the context" in outcome.error


@pytest.mark.parametrize("summary", [say(" "), fail(400)])
async def test_an_empty_or_failed_summary_leaves_the_history_intact(live, model, summary):
    model.script(say("The first answer."), summary, say("Fine."))
    await live.ask(RULE)
    with pytest.raises(UserError):
        await live.command("/compact")
    await live.ask("Next.")
    assert "The first answer." in model.requests[-1].text


async def test_compact_frees_context_and_context_shows_it(live, model):
    model.script(say("long " * 2000), say("Short."))
    await live.ask("Talk.")
    before = await live.request(MeasureContext(live.session.id))
    assert (before.window, before.parts["Replies"] > 2000) == (WINDOW, True)
    await live.command("/compact")
    meter = (await live.command("/context")).view.body.children[0]
    assert meter.value < before.used - 2000


async def test_a_window_too_small_for_our_prompt_draws_a_warning(live, clio, model):
    clio.set(targets=[clio.target(model, capabilities={"contextWindow": 512})])
    model.script(say("Hi."))
    await live.ask("Hello.")
    assert any("has a context of 512" in notice.text for notice in live.seen(Notice))


async def test_a_note_that_comes_during_a_compaction_is_kept(live, model, nursery):
    told = threading.Event()

    async def tell():
        await live.until(Compacting)
        await live.bus.request(AddNote(live.session.id, "Job 1 ended."))
        told.set()

    model.script(say("One."), lambda _: told.wait(60) and say("A summary."), say("Two."))
    await live.ask("First.")
    nursery.start_soon(tell)
    await live.command("/compact")
    await live.ask("Second.")
    assert model.requests[-1].text.count("Job 1 ended.") == 1


async def test_a_message_that_has_to_be_cut_draws_a_warning(live, model):
    small_server(model, [say("Read it.")])
    assert (await live.ask("word " * WINDOW)).text == "Read it."
    assert any("the longest were cut" in notice.text for notice in live.seen(Notice))
