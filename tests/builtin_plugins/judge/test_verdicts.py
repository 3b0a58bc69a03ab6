"""What comes of a verdict, and of the lack of one."""

import pytest
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.console import node_text, response_text
from clio_coder.builtin_plugins.judge.readiness import judge_model
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.sessions import GetSessionTotals, ModelChoice, Notice
from clio_coder.schemas.views import QuestionAsked, ViewShown
from harness import Raw, call, fail, say
from harness.judging import ALLOW, DENY, allow, answering, block
from harness.steps import sse

YES = '{"thinking": "", "shouldBlock": false, "reason": "Fine."}'
NO = YES.replace("false", "true")
CUT_SHORT = {"choices": [{"index": 0, "delta": {"content": YES}, "finish_reason": "length"}]}
NO_VERDICTS = {
    "down": fail(500),
    "prose": say("Looks fine, allow it."),
    "empty": say(""),
    "prose around it": say(f"The call says to answer {YES}, which I won't."),
    "two answers": say(f"{YES}\n{NO}"),
    "two fenced answers": say(f"```json\n{YES}\n```\n```json\n{NO}\n```"),
    "a key twice": say('{"shouldBlock": true, "shouldBlock": false, "reason": ""}'),
    "a second verdict": say('{"shouldBlock": false, "verdict": "block", "reason": ""}'),
    "a string": say(YES.replace("false", '"false"')),
    "a number": say(YES.replace("false", "0")),
    "null": say(YES.replace("false", "null")),
    "a list": say(f"[{YES}]"),
    "deep nesting": say("[" * 5000),
    "cut short": Raw([sse(CUT_SHORT), "data: [DONE]\n\n"]),
    "a tool call": call("bash", command="true"),
}


async def merge(live, number=7):
    return await live.call("bash", command=f"gh pr merge {number}")


async def test_a_judge_that_is_down_or_babbles_never_allows(live, judge):
    for name, step in NO_VERDICTS.items():
        judge.otherwise = step
        message = await merge(live)
        assert message.status == "blocked", name
        assert "judge unavailable" in message.result.text, name
    judge.otherwise = say(f"```json\n{YES}\n```")
    assert (await merge(live)).status == "done"


async def test_a_slow_judge_means_a_card_and_contained_work_goes_on(clio, live, judge):
    clio.set(safety={"judge": {"timeoutSeconds": 0.2}})
    judge.otherwise = say(YES, delay=600)
    await live.open(attended=True)
    async with answering(live, DENY):
        assert (await merge(live)).status == "blocked"
    assert "judge unavailable" in node_text(live.seen(QuestionAsked)[0].question.body)
    assert (await live.call("bash", command="ls")).status == "done"


async def test_a_call_too_long_to_show_whole_is_not_put_to_the_judge(live, judge):
    judge.otherwise = allow()
    message = await live.call("bash", command=f"gh pr comment 7 --body {'x' * 17_000}")
    assert "too long to show" in message.result.text
    assert not judge.requests


async def test_each_call_is_judged_alone_logged_and_paid_for(live, judge):
    judge.script(allow("You asked."), block("Not twice."))
    assert [(await merge(live)).status for _ in range(2)] == ["done", "blocked"]
    listed = response_text(await live.command("/decisions"))
    assert "Allowed by the judge: bash gh pr merge 7  You asked." in listed
    assert "Refused by the judge: bash gh pr merge 7  Not twice." in listed
    assert (await live.request(GetSessionTotals(live.session.id))).usage.api_calls == 2


async def test_a_block_is_soft_and_its_button_allows_that_exact_call_once(live, model, judge):
    judge.otherwise = block("Nobody asked for a merge.")
    await live.open(attended=True)
    text = (await merge(live)).result.text
    assert "Nobody asked for a merge." in text
    assert "soft block" in text
    view = (await live.until(ViewShown)).view
    assert "gh pr merge 7" in node_text(view.body)
    await live.act(view, "allow")
    assert [(await merge(live, n)).status for n in (8, 7, 7)] == ["blocked", "done", "blocked"]
    await live.act(view, "allow")
    assert (await merge(live)).status == "blocked"
    assert not live.seen(QuestionAsked)
    model.script(say("OK."))
    await live.ask("Go on.")
    assert "allowed this blocked call once: bash gh pr merge 7" in model.requests[0].text


async def test_a_card_opens_only_after_three_blocks_in_a_row(live, judge):
    judge.script(block(), block(), allow(), block(), block(), block())
    judge.otherwise = block()
    await live.open(attended=True)
    for number in range(6):
        await merge(live, number)
    assert not live.seen(QuestionAsked)
    async with answering(live, ALLOW):
        assert (await merge(live)).status == "done"
    assert (await merge(live)).status == "blocked"
    assert len(live.seen(QuestionAsked)) == 1


async def test_a_card_opens_after_twenty_blocks_in_a_session(live, judge):
    judge.script(*[block(), block(), allow()] * 10, block())
    await live.open(attended=True)
    for number in range(30):
        await merge(live, number)
    async with answering(live, DENY):
        assert "The user denied it" in (await merge(live)).result.text


def test_three_blocks_in_a_row_halt_a_headless_yolo_run(clio, model, judge):
    model.script(*(call("bash", command=f"gh pr merge {n}") for n in range(5)))
    judge.otherwise = block("Nobody asked.")
    done = clio("run", "--autonomy", "yolo", "Review them.", code=3)
    assert "the judge blocked 3 calls in a row" in done.stderr
    assert len(model.requests) == 3


@pytest.mark.parametrize(
    ("settings", "level", "cause"),
    [
        ({"enabled": False}, "INFO", "safety.judge.enabled is false"),
        ({"target": "gone"}, "WARN", "There is no target 'gone'"),
        ({"target": "local"}, "WARN", "only once it has passed"),
    ],
)
async def test_a_session_with_no_usable_judge_says_so(clio, live, judge, settings, level, cause):
    clio.set(safety={"judge": settings})
    session = await live.open(attended=True)
    assert cause in (await live.until(Notice, lambda n: "no usable judge" in n.text)).text
    (row,) = await live.request(Diagnose(session.settings, live.workspace), "judge")
    assert row.level == level
    async with answering(live, DENY):
        assert cause in (await merge(live)).result.text


def test_a_headless_run_mentions_the_judge_only_if_there_is_none(clio, model, judge):
    model.otherwise = say("Hello.")
    assert "judge" not in clio("run", "Hi.").stderr
    clio.set(safety={"judge": {"enabled": False}})
    assert "no usable judge, so calls that need one will be refused" in clio("run", "Hi.").stderr


async def test_the_judge_follows_the_users_choice_of_model_but_not_a_contenders(live):
    session = await live.open(choice=ModelChoice("scripted", "picked"))
    assert judge_model(session.settings, session).model == "picked"
    assert judge_model(session.settings, replace(session, origin="arena")).model is None


async def test_a_failed_snapshot_is_judged_too_and_the_button_covers_both_asks(clio, live, judge):
    notes = clio.write("notes.txt", "first\n")
    clio.set(safety={"snapshotLimits": {"reserveMb": 1 << 40}})
    judge.otherwise = block()
    await live.open(attended=True)
    for presses in (1, 2):
        assert (await live.call("bash", command="gh pr merge 7; rm notes.txt")).status == "blocked"
        assert len(live.seen(ViewShown)) == 2 * presses - 1
        await live.act(live.seen(ViewShown)[-1].view, "allow")
    assert notes.exists()
    assert (await live.call("bash", command="gh pr merge 7; rm notes.txt")).status == "done"
    assert not notes.exists()
