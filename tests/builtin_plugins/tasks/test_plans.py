import pytest
import trio

from clio_coder.builtin_plugins.tasks.plans import steps_in
from clio_coder.schemas.agent import Prompt, RecallContext
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import (
    Authority,
    ChangeSession,
    CloseSession,
    GetSession,
    OpenSession,
)
from clio_coder.schemas.views import AnswerQuestion, QuestionAsked, ViewShown
from harness import call, say

PLAN = "I would do this:\n\n1. Write **a.txt**\n2. Check it\n\n```sh\n3. no step\n```"
WRITE = call("write", path="a.txt", content="A")


async def plan(live, model):
    await live.open(attended=True)
    await live.command("/plan")
    model.script(say(PLAN))
    await live.ask("Make a.txt")
    return live.seen(ViewShown)[-1].view


async def steps(live):
    return [step.label for step in (await live.command("/tasks")).view.body.items]


async def test_no_tool_or_program_changes_a_file_while_planning(live, clio, model):
    clio.write("w.py", "open('c.txt', 'w')")
    await live.command("/plan")
    model.script(WRITE, call("bash", command="touch b.txt"), call("bash", command="python w.py"))
    model.script(call("bash", command="python w.py", unsandboxed=True), say(PLAN))
    await live.ask("Make files")
    assert [path.name for path in clio.workspace.iterdir()] == ["w.py"]
    assert "Plan mode is on" in model.requests[0].text
    assert "Read-only file system" in model.results[2]


async def test_an_approved_plan_is_the_checklist_and_outlasts_compaction(live, clio, model):
    response = await live.act(await plan(live, model), "approve")
    assert await steps(live) == ["Write a.txt", "Check it"]
    model.script(WRITE, say("Half done."), say("Later."), say("Summary."), say("On."), say("On."))
    await live.request(Prompt(live.session.id, "", response.submit))
    assert (clio.workspace / "a.txt").exists()
    assert "Plan mode is off" in model.requests[1].text
    await live.command("/compact")
    await live.ask("Go on")
    assert "The plan that the user approved:\nI would do this" in model.requests[-1].text


async def test_an_edited_plan_replaces_the_models(live, model):
    filled = (await live.act(await plan(live, model), "edit")).fill
    await live.command(filled.replace("Check it", "Print it").replace("\n", " ", 1))
    assert await steps(live) == ["Write a.txt", "Print it"]


async def test_a_rejected_plan_leaves_the_mode_on_also_after_a_resume(live, model):
    await live.act(await plan(live, model), "reject")
    await live.request(CloseSession(live.session.id))
    session = await live.open(resume=live.session.id, attended=True)
    assert (session.mode, session.authority.read_only) == ("plan", True)


async def test_the_mode_is_told_again_after_a_compaction(live, model):
    await plan(live, model)
    model.script(say("Summary."), say(PLAN))
    await live.command("/compact")
    await live.ask("Think again")
    assert "Plan mode is on" in model.requests[-1].text


async def test_leaving_plan_mode_never_lifts_a_read_only_run(live):
    await live.open(authority=Authority(read_only=True))
    await live.command("/plan")
    await live.command("/plan off")
    assert (await live.current()).authority.read_only


async def test_nothing_can_be_approved_without_a_plan(live):
    with pytest.raises(UserError, match="No plan is waiting"):
        await live.command("/plan approve")


@pytest.mark.parametrize(
    "step",
    [
        WRITE,
        call("bash", command="python -c \"open('a.txt', 'w')\""),
        call("bash", command="ls > a.txt"),
    ],
)
@pytest.mark.parametrize("is_allowed", [True, False])
async def test_ask_mode_asks_before_any_change(live, clio, model, step, is_allowed):
    await live.open(attended=True)
    await live.request(ChangeSession(live.session.id, mode="ask"))
    model.script(call("bash", command="ls"), step, say("Done."))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(live.ask, "Go")
        asked = await live.until(QuestionAsked)
        field = asked.question.fields[0]
        chosen = field.options[0 if is_allowed else -1].value
        await live.request(AnswerQuestion(asked.question_id, {field.id: (chosen,)}))
    assert (clio.workspace / "a.txt").exists() == is_allowed
    assert len(live.seen(QuestionAsked)) == 1


@pytest.mark.parametrize(
    "text",
    [
        "**Step 1:** A\n\n**Step 2:** B",
        "**1. A**\n- detail\n**2. B**\n- detail",
        "### Step 1: A\n1. detail\n### Step 2: B",
        "## 1. Findings\nSlow.\n## 2. Plan\n1. A\n2. B\n## 3. Risks\n1. None",
        "Problems:\n1. X\n2. Y\n\nMy plan:\n1. A\n2. B\n\nQuestions:\n1. Drop it?",
        "Plan:\n- A\n- B\n\nRisks:\n- C",
    ],
)
def test_the_steps_are_found_in_any_usual_form(text):
    assert steps_in(text) == ["A", "B"]


async def test_neither_a_later_answer_nor_a_remark_is_taken_for_the_plan(live, model):
    await plan(live, model)
    model.script(say("Yes, it is safe."))
    await live.ask("Is it safe?")
    await live.command("/plan approve but be quick")
    assert await steps(live) == ["Write a.txt", "Check it"]


async def test_a_finished_plan_is_not_recalled(live, model):
    await live.act(await plan(live, model), "approve")
    await live.call("tasks", steps=[])
    await live.call("tasks", steps=["Other work"])
    recalled = "".join(await live.bus.poll(RecallContext(live.session)))
    assert ("Other work" in recalled, "a.txt" in recalled) == (True, False)


async def test_planning_holds_for_added_folders_and_running_workers(live, clio):
    (extra := clio.home / "extra").mkdir()
    parent = await live.open(attended=True)
    await live.request(ChangeSession(parent.id, added_folders=(extra,)))
    child = await live.request(OpenSession(clio.workspace, parent_id=parent.id))
    await live.command("/plan")
    await live.call("bash", command=f'python -c \'open("{extra}/a", "w")\'')
    assert not list(extra.iterdir())
    assert (await live.request(GetSession(child.id))).authority.read_only
