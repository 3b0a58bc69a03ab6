"""The settings of cards and yolo, and the tool that asks the user."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from clio_coder.schemas.bus import Data
from clio_coder.schemas.settings import Section
from clio_coder.schemas.tools import Footprint, ToolRequest


class ApprovalSettings(Section):
    path = "safety"
    guarded = True

    unattended_after_seconds: Annotated[float, Meta(ge=0)] = 300
    """After this long a card is denied and a question takes its recommended option. 0 waits."""
    yolo_confinement: Literal["contained", "unconfined"] = "contained"
    """Whether yolo keeps the sandbox and the judge, or runs commands as you and unasked."""
    yolo_accepted: bool = False
    """Whether you have accepted contained yolo. Its card sets this."""
    yolo_unconfined_accepted: bool = False
    """Whether you have accepted unconfined yolo. Its card sets this."""


class Choice(Data):
    label: str
    description: str = ""


class Query(Data):
    question: str
    header: str = ""
    options: tuple[Choice, ...] = ()
    multi_select: bool = False


class AskUserTool(ToolRequest):
    """Ask the user what you can't find out. Put the recommended option first."""

    questions: Annotated[tuple[Query, ...], Meta(min_length=1, max_length=4)]

    @classmethod
    def respell(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        if "questions" not in arguments and "question" in arguments:
            arguments = {"questions": [arguments]}
        if not isinstance(questions := arguments.get("questions"), list):
            return arguments
        return arguments | {"questions": [_respelled(query) for query in questions]}

    def footprint(self) -> Footprint:
        return Footprint("read", self.questions[0].question)


def _respelled(query: Any) -> Any:
    """Accept a bare string for a question or an option."""
    if isinstance(query, str):
        return {"question": query}
    if isinstance(query, dict) and isinstance(options := query.get("options"), list):
        return query | {"options": [{"label": o} if isinstance(o, str) else o for o in options]}
    return query
