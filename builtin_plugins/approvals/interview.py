"""The `ask_user` tool."""

from clio_coder.builtin_plugins.approvals.declared import AskUserTool, Query
from clio_coder.builtin_plugins.approvals.desk import Desk
from clio_coder.builtin_plugins.approvals.forms import answer_text
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.views import AskUser, Field, Option, Question


async def interview(bus: Bus, request: AskUserTool) -> ToolResult:
    desk = bus.instance(Desk)
    fields = tuple(_field(str(n), query) for n, query in enumerate(request.questions, 1))
    title = " · ".join(filter(None, (query.header for query in request.questions)))
    question = Question("question", title or "A question", fields, call_id=request.call.id)
    answer = await desk.ask(AskUser(request.call.session, question))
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
    return Field(
        name,
        query.question,
        "multi" if query.multi_select else "single",
        options,
        allows_other=True,
    )
