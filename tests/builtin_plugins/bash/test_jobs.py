import pytest
import trio

from clio_coder.builtin_plugins.common.console import response_text
from clio_coder.schemas.agent import TurnWanted
from clio_coder.schemas.sessions import Notice, WarnOfClosing
from clio_coder.schemas.views import ViewShown
from harness import call, say

WAITS = "echo begun; until test -e go; do sleep 0.05; done; echo over; exit 3"


@pytest.mark.parametrize("attended", [True, False])
async def test_a_job_that_ends_is_shown_and_wakes_an_attended_agent(live, clio, attended):
    await live.open(attended=attended)
    await live.call("bash", command=WAITS, background=True)
    clio.write("go", "")
    await live.until(Notice, lambda notice: "Job 1 ended with exit code 3" in notice.text)
    await live.command("/jobs")
    assert len(live.seen(TurnWanted)) == attended


async def test_a_job_that_ends_during_the_answer_is_heard_in_that_turn(live, clio, model):
    await live.open(attended=True)

    def answer(seen):
        if "Job 1 ended" in seen.text:
            return say("It failed.")
        clio.write("go", "")
        trio.from_thread.run(live.until, Notice, trio_token=token)
        return say("It runs.")

    token, model.otherwise = trio.lowlevel.current_trio_token(), answer
    model.script(call("bash", command=WAITS, background=True))
    assert (await live.ask("Start it")).text == "It failed."


async def test_the_user_lists_follows_and_stops_jobs(live):
    await live.call("bash", command=WAITS, background=True)
    assert "running" in response_text(await live.command("/jobs"))
    await live.command("/jobs follow 1")
    await live.until(ViewShown, lambda e: e.view.slot == "dock" and "begun" in e.view.body.text)
    assert "1 job would be stopped" in "".join(await live.bus.poll(WarnOfClosing(live.session)))
    assert (await live.command("/jobs stop 1")).text == "Job 1 stopped."
    assert not any(await live.bus.poll(WarnOfClosing(live.session)))


async def test_a_job_outlives_no_session_without_the_user(live):
    assert (await live.call("bash", command=WAITS, keep=True)).rule == "job-outlives-session"
