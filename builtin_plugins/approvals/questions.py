"""Questions to the user: approval cards, the `ask_user` tool, and waiting for answers."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.approvals.contract import ApprovalSettings, AskUserTool, Query
from clio_coder.builtin_plugins.common.conversation import (
    call_nodes,
    log_decision,
    needs_no_approval,
    reasons_of,
    root_of,
)
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Grant, Refuse, Verdict
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.policy import PROJECT_CONFIRM, AddGrant, Ruling
from clio_coder.schemas.sessions import Session, SessionClosed
from clio_coder.schemas.tools import AdmitCall
from clio_coder.schemas.views import (
    Answer,
    AnswerQuestion,
    AskUser,
    Box,
    Field,
    Label,
    Node,
    Option,
    Question,
    QuestionAsked,
    QuestionSettled,
)

SCOPES: tuple[Literal["session", "project"], ...] = ("session", "project")
REFUSAL_REASONS = {
    "user": "The user denied it.",
    "timeout": "The user didn't answer in time.",
    "nobody": "Nobody is here to approve it.",
    "autonomy": "Under yolo nobody is asked, so it is refused.",
}


def approval(
    title: str,
    body: Sequence[Node],
    yes: str,
    no: str,
    call_id: str | None = None,
    more: Sequence[Option] = (),
) -> Question:
    choice = Field("decision", title, options=(Option("allow", yes), *more, Option("deny", no)))
    return Question("approval", title, (choice,), Box(tuple(body)), call_id)


def is_approved(question: Question, answer: Answer) -> bool:
    """Whether an option other than the last, which denies, was chosen."""
    choice = question.fields[0]
    allowing = [(option.value,) for option in choice.options[:-1]]
    return answer.values.get(choice.id) in allowing


def recommended(question: Question) -> dict[str, tuple[str, ...]]:
    values = {
        field.id: field.initial or tuple(option.value for option in field.options[:1])
        for field in question.fields
    }
    return {name: chosen for name, chosen in values.items() if chosen}


def answer_text(field: Field, answer: Answer) -> str:
    labels = {option.value: option.label for option in field.options}
    chosen = answer.values.get(field.id, ())
    return ", ".join(labels.get(value, value) for value in chosen) or "(no answer)"


def check_values(question: Question, values: Mapping[str, Sequence[str]]) -> None:
    """Raise unless the values fit the form. A field may be left out."""
    fields = {field.id: field for field in question.fields}
    for name, chosen in values.items():
        if problem := _problem(fields.get(name), chosen):
            raise UserError(f"The answer to {name!r} {problem}. The question is still open.")


def _problem(field: Field | None, chosen: Sequence[str]) -> str | None:
    if field is None:
        return "is for no field of this question"
    if field.kind != "multi" and len(chosen) > 1:
        return "must be one value"
    offered = [option.value for option in field.options]
    if field.kind != "text" and not field.allows_other and not set(chosen) <= set(offered):
        return f"must be among: {', '.join(offered)}"
    return None


@dataclass
class OpenQuestion:
    session_id: str
    question: Question
    answer: Answer | None = None
    answered: trio.Event = field(default_factory=trio.Event)


class QuestionQueue:
    """The questions that wait for an answer. The first answer to each wins."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._pending: dict[str, OpenQuestion] = {}

    async def ask(self, request: AskUser) -> Answer:
        """Get the answer, and log it."""
        session, question = request.session, request.question
        answer = await self.resolve(session, question)
        await log_decision(self._bus, session, answer.by, *_summary(question, answer))
        return answer

    async def resolve(self, session: Session, question: Question) -> Answer:
        """Get the answer from whoever decides at the session's level of autonomy."""
        if needs_no_approval(session):
            return Answer("autonomy", recommended(question))
        if session.autonomy != "default":
            return Answer("autonomy", _unanswered(question))
        root = await root_of(self._bus, session)
        if not root.attended:
            return Answer("nobody", _unanswered(question))
        return await self.show(root, question)

    async def show(self, session: Session, question: Question) -> Answer:
        """Show the question and wait. The session need not be open yet."""
        seconds = session.settings.of(ApprovalSettings).unattended_after_seconds or None
        question_id = os.urandom(8).hex()
        pending = self._pending[question_id] = OpenQuestion(session.id, question)
        try:
            self._bus.publish(QuestionAsked(session.id, question_id, question, seconds))
            with trio.move_on_after(seconds or math.inf):
                await pending.answered.wait()
            self._close(question_id, Answer("timeout", _unanswered(question)))
        finally:
            self._close(question_id, Answer("nobody"))
        assert pending.answer
        return pending.answer

    async def answer(self, request: AnswerQuestion) -> bool:
        if (pending := self._pending.get(request.question_id)) is None:
            return False
        check_values(pending.question, request.values)
        self._close(request.question_id, Answer("user", request.values))
        return True

    async def withdraw(self, event: SessionClosed) -> None:
        for question_id, pending in list(self._pending.items()):
            if pending.session_id == event.session_id:
                self._close(question_id, Answer("nobody"))

    def _close(self, question_id: str, answer: Answer) -> None:
        if pending := self._pending.pop(question_id, None):
            pending.answer = answer
            pending.answered.set()
            self._bus.publish(QuestionSettled(pending.session_id, question_id, answer))


def _unanswered(question: Question) -> dict[str, tuple[str, ...]]:
    return {} if question.kind == "approval" else recommended(question)


def _summary(question: Question, answer: Answer) -> tuple[Ruling, str, str]:
    if question.kind == "approval":
        return "allowed" if is_approved(question, answer) else "refused", question.title, ""
    subject = " ".join(asked.label for asked in question.fields) or question.title
    said = "; ".join(answer_text(asked, answer) for asked in question.fields)
    return "answered" if answer.values else "dismissed", subject, said


async def admit(bus: Bus, gate: AdmitCall) -> Verdict:
    if gate.by_user:
        return Grant("The user typed it.")
    question, session = _card(gate), gate.session
    if session.autonomy == "unconfined" and any(ask.rule == PROJECT_CONFIRM for ask in gate.asks):
        session = replace(session, autonomy="yolo")
    answer = await bus.instance(QuestionQueue).resolve(session, question)
    reasons = " ".join(reasons_of(gate))
    if is_approved(question, answer):
        await log_decision(bus, gate.session, answer.by, "allowed", gate, reasons)
        for scope in SCOPES:
            if answer.values.get("decision") == (scope,):
                own = tuple(ask for ask in gate.asks if not ask.rule.startswith("judge-"))
                await bus.request(AddGrant(replace(gate, asks=own), scope))
        return Grant()
    await log_decision(bus, gate.session, answer.by, "refused", gate, reasons)
    why = f"{reasons} {REFUSAL_REASONS[answer.by]}"
    return Refuse(gate.asks[0].rule, why, hard=False, by_user=answer.by == "user")


def _card(gate: AdmitCall) -> Question:
    rules = ", ".join(dict.fromkeys(ask.rule for ask in gate.asks))
    body = [
        *call_nodes(gate),
        *(Label(reason, tone="warning") for reason in reasons_of(gate)),
        Label(f"Rule: {rules}", dim=True),
    ]
    # What only the user may allow is asked each time.
    can_be_granted = all(ask.of == "judge" or ask.rule.startswith("judge-") for ask in gate.asks)
    more = [Option(scope, f"Allow for this {scope}") for scope in SCOPES if can_be_granted]
    return approval(f"Allow {gate.call.name}?", body, "Allow once", "Deny", gate.call.id, more)


async def ask_user(bus: Bus, request: AskUserTool) -> ToolResult:
    fields = tuple(_field(str(n), query) for n, query in enumerate(request.questions, 1))
    title = " · ".join(filter(None, (query.header for query in request.questions)))
    question = Question("question", title or "A question", fields, call_id=request.call.id)
    answer = await bus.instance(QuestionQueue).ask(AskUser(request.call.session, question))
    if not answer.values:
        return ToolResult(
            "The user gave no answer. Use your own judgement, and say what you chose."
        )
    lead = (
        "The user answered:"
        if answer.by == "user"
        else "The user didn't answer, so these are your recommended options, not their consent:"
    )
    lines = [f"{field.label} → {answer_text(field, answer)}" for field in fields]
    return ToolResult("\n".join([lead, *lines]))


def _field(name: str, query: Query) -> Field:
    if not query.options:
        return Field(name, query.question, "text")
    options = tuple(
        Option(choice.label, choice.label, choice.description) for choice in query.options
    )
    kind: Literal["multi", "single"] = "multi" if query.multi_select else "single"
    return Field(name, query.question, kind, options, allows_other=True)
