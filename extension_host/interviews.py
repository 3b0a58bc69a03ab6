"""Takes the user through an extension's interview, one question form for each step."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from clio_coder.extension_host.results import Result
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extension_outputs import Interview, InterviewStep, NextStep, Output
from clio_coder.schemas.views import Answer, Field, Markdown, Question

MAX_STEPS = 32


class Interviewed(NamedTuple):
    output: Output
    answers: dict[str, Any]
    """By step, and then by question."""
    cancelled_by: str | None = None


async def conduct(
    interview: Interview,
    name: str,
    ask: Callable[[Question], Awaitable[Answer]],
    tell: Callable[[dict[str, Any]], Awaitable[Result]],
) -> Interviewed:
    step, answers = interview.step, dict[str, Any]()
    for _ in range(MAX_STEPS):
        answer = await ask(_question(f"{name}: {step.title or interview.title}", step))
        given = {"id": interview.id, "step": step.key, **_outcome(step, answer)}
        result = await tell(given)
        if given["nav"] == "cancel":
            output = (
                result if isinstance(result, Output) else Output("The interview was cancelled.")
            )
            return Interviewed(output, answers, given["reason"])
        answers[step.key] = given["answers"]
        if isinstance(result, Output):
            return Interviewed(result, answers)
        assert isinstance(result, NextStep)
        step = result.step
    raise UserError(f"Its interview did not end within {MAX_STEPS} steps.")


def _question(title: str, step: InterviewStep) -> Question:
    fields = tuple(
        Field(q.id, q.label, q.kind, q.options, q.help, _as_tuple(q.initial))
        for q in step.questions
    )
    intro = Markdown(step.intro) if isinstance(step.intro, str) else step.intro
    return Question("question", title, fields, intro)


def _as_tuple(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value


def _outcome(step: InterviewStep, answer: Answer) -> dict[str, Any]:
    if answer.by != "user" or not answer.values:
        reason = {"user": "operator", "timeout": "timeout"}.get(answer.by, "headless")
        return {"answers": {}, "nav": "cancel", "reason": reason}
    chosen = {query: answer.values.get(query.id, ()) for query in step.questions}
    answers = {
        q.id: found if q.kind == "multi" else "".join(found[:1]) for q, found in chosen.items()
    }
    return {"answers": answers, "nav": "next"}
