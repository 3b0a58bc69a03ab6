import json

import pytest

from clio_coder.schemas.sessions import Authority
from clio_coder.schemas.views import ViewShown
from harness import Reply, call, fail, say
from harness.extensions import install
from harness.workers import cast

SHOWING = """
import json
from clio_coder.sdk.record import camel
def show(event, ctx):
    fields = {camel(name): value for name, value in vars(event).items()}
    return Output("", card=views.Label(json.dumps(fields, default=vars)))
"""


def listen(clio, *events):
    code = SHOWING + "".join(f"extension.on({name!r})(show)\n" for name in events)
    install(clio, code, events=events, ui=["card"])


async def heard(live, name):
    shown = await live.until(
        ViewShown, lambda shown: shown.view.owner == "ext:lab" and name in shown.view.body.text
    )
    return json.loads(shown.view.body.text)


@pytest.mark.parametrize(
    ("steps", "event", "reason"),
    [
        ([], "dispatch_completed", None),
        ([fail(400)], "dispatch_failed", "failed"),
        ([Reply("Late.", delay=600)], "dispatch_failed", "interrupted"),
    ],
)
async def test_a_worker_is_heard_to_start_and_to_end(clio, live, model, steps, event, reason):
    listen(clio, "dispatch_started", "dispatch_completed", "dispatch_failed")
    clio.write("notes.txt", "x")
    clio.commit()
    if reason == "interrupted":
        clio.set(fleet={"limits": {"internalRunTimeoutMs": 1000}})
    cast(model, Count=steps)
    await live.call("dispatch", tasks=["Count"])
    started, ended = await heard(live, "dispatch_started"), await heard(live, event)
    assert (ended["runId"], ended["reason"]) == (started["runId"], reason)
    assert bool(ended["usage"]) == (reason is None)


async def test_a_compaction_is_heard_to_end(clio, live, model):
    listen(clio, "compaction_end")
    model.script(say("One."), say("A summary."))
    await live.ask("Go.")
    await live.command("/compact")
    assert (await heard(live, "compaction_end"))["outcome"] == "ok"


async def test_a_budget_alert_has_what_the_whole_session_cost(clio, live, model):
    listen(clio, "budget_alert")
    clio.set(targets=[clio.target(model, pricing={"input": 1_000_000, "output": 0})])
    await live.open(authority=Authority(max_cost_usd=15))
    model.script(say("Ten dollars."), call("ls"))
    await live.ask("Go.")
    assert (await live.ask("Again.")).ending == "cost_limit"
    assert (await heard(live, "budget_alert"))["costUsd"] == 20
