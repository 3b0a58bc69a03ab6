import pytest
import trio

from clio_coder.builtin_plugins.common.console import response_text
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import CloseSession, OpenSession
from clio_coder.schemas.tools import ListTools
from clio_coder.schemas.views import (
    Answer,
    AnswerQuestion,
    AskUser,
    Field,
    Option,
    Question,
    QuestionAsked,
    QuestionSettled,
)
from harness.judging import answering, open_question

UNITS = (Option("k", "Kelvin"), Option("c", "Celsius"))
QUESTION = Question("question", "Units", (Field("unit", "Which unit?", options=UNITS),))
APPROVAL = Question("approval", "Open the site?", QUESTION.fields)
KELVIN, CELSIUS = {"unit": ("k",)}, {"unit": ("c",)}


async def test_the_first_answer_wins(live):
    session = await live.open(attended=True)
    async with answering(live, CELSIUS):
        answer = await live.request(AskUser(session, QUESTION))
    late = AnswerQuestion(live.seen(QuestionAsked)[0].question_id, KELVIN)
    assert await live.request(late) is False
    assert [answer] == [done.answer for done in live.seen(QuestionSettled)]
    assert answer == Answer("user", CELSIUS)


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        ({"unit": ("f",)}, "must be among: k, c"),
        ({"unit": ("k", "c")}, "must be one value"),
        ({"colour": ("k",)}, "no field"),
    ],
)
async def test_an_answer_that_does_not_fit_leaves_the_question_open(live, values, problem):
    session = await live.open(attended=True)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(live.request, AskUser(session, QUESTION))
        asked = await open_question(live)
        with pytest.raises(UserError, match=problem):
            await live.request(AnswerQuestion(asked.question_id, values))
        assert await live.request(AnswerQuestion(asked.question_id, KELVIN))


@pytest.mark.parametrize(
    ("opening", "question", "expected"),
    [
        ({}, QUESTION, Answer("nobody", KELVIN)),
        ({}, APPROVAL, Answer("nobody")),
        ({"attended": True}, QUESTION, Answer("timeout", KELVIN)),
        ({"attended": True}, APPROVAL, Answer("timeout")),
        ({"attended": True, "autonomy": "yolo"}, QUESTION, Answer("autonomy", KELVIN)),
        ({"attended": True, "autonomy": "yolo"}, APPROVAL, Answer("autonomy")),
    ],
)
async def test_without_the_user_a_question_takes_its_first_option_and_an_approval_is_denied(
    clio, live, opening, question, expected
):
    clio.set(safety={"unattendedAfterSeconds": 0.01, "yoloAccepted": True})
    session = await live.open(**opening)
    assert await live.request(AskUser(session, question)) == expected
    assert bool(live.seen(QuestionAsked)) == (expected.by == "timeout")
    assert "1 decided without you" in (await live.command("/decisions")).view.meta


async def test_a_workers_question_reaches_the_user_and_their_log(live):
    parent = await live.open(attended=True)
    child = await live.request(OpenSession(live.workspace, parent_id=parent.id))
    async with answering(live, CELSIUS):
        await live.request(AskUser(child, QUESTION))
    assert [asked.session_id for asked in live.seen(QuestionAsked)] == [parent.id]
    listed = response_text(await live.command("/decisions"))
    assert "Answered by you: Which unit?  Celsius" in listed


async def test_a_stopped_question_leaves_the_screen(live):
    session = await live.open(attended=True)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(live.request, AskUser(session, APPROVAL))
        asked = await open_question(live)
        nursery.cancel_scope.cancel()
    assert (await live.until(QuestionSettled)).answer == Answer("nobody")
    assert await live.request(AnswerQuestion(asked.question_id, KELVIN)) is False


async def test_closing_a_session_ends_its_questions(live):
    session = await live.open(attended=True)

    async def ask():
        with pytest.raises(UserError, match="is not open"):
            await live.request(AskUser(session, APPROVAL))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(ask)
        await open_question(live)
        await live.request(CloseSession(session.id))
    assert (await live.until(QuestionSettled)).answer == Answer("nobody")


async def test_decisions_outlast_the_session(live):
    session = await live.open()
    assert "Nothing has been decided" in (await live.command("/decisions")).text
    await live.request(AskUser(session, APPROVAL))
    await live.request(CloseSession(session.id))
    await live.open(resume=session.id)
    listed = response_text(await live.command("/decisions"))
    assert "Refused as nobody was there: Open the site?" in listed


async def test_the_agent_can_ask_only_when_someone_attends(live):
    for attended in (False, True):
        toolset = await live.request(ListTools(await live.open(attended=attended)))
        assert ("ask_user" in [spec.name for spec in toolset.direct]) == attended


async def test_the_agent_gets_choices_and_free_text_back(live):
    await live.open(attended=True)
    questions = [
        {"question": "Which probes?", "options": ["A", {"label": "B"}], "multi_select": True},
        "What is the run called?",
    ]
    async with answering(live, {"1": ("B", "a third"), "2": ("dawn",)}, {}):
        answered = await live.call("ask_user", questions=questions)
        dismissed = await live.call("ask_user", question="Go on?", options=["Yes", "No"])
    assert answered.result.text == (
        "The user answered:\nWhich probes? → B, a third\nWhat is the run called? → dawn"
    )
    assert "gave no answer" in dismissed.result.text
