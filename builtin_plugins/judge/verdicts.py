"""Asking a model for a verdict, and reading it strictly."""

import json
import re

import msgspec

from clio_coder.builtin_plugins.judge.prompt import Dossier, case_text
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.conversation import AssistantMessage, UserMessage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Generate, Route
from clio_coder.schemas.settings import Settings

REPLY_TOKENS = 2000
"""Room for a model whose reasoning can't be turned off."""
BYTES_PER_TOKEN = 3
ANSWER_SCHEMA = {
    "type": "object",
    "properties": {
        # Not "thinking": Claude may refuse a field of that name as a way to extract its reasoning.
        "assessment": {"type": "string"},
        "shouldBlock": {"type": "boolean"},
        "reason": {"type": "string"},
    },
    "required": ["assessment", "shouldBlock", "reason"],
    "additionalProperties": False,
}
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


class Opinion(Data, rename="camel", forbid_unknown_fields=True):
    should_block: bool
    reason: str
    assessment: str = ""
    thinking: str = ""


async def consult(
    bus: Bus, settings: Settings, route: Route, system: str, dossier: Dossier
) -> AssistantMessage:
    text = case_text(dossier)
    return await ask(bus, settings, route, system, text, "The call and your messages don't")


async def ask(
    bus: Bus, settings: Settings, route: Route, system: str, text: str, too_long: str
) -> AssistantMessage:
    most = min(REPLY_TOKENS, route.max_output_tokens)
    # Some servers cut a long request without a word.
    if len((system + text).encode()) // BYTES_PER_TOKEN + most > route.context_window:
        raise UserError(f"{too_long} fit in the context of {route.name}.")
    question = [UserMessage(text)]
    return await bus.request(
        Generate(settings, route, system, question, max_tokens=most, answer_schema=ANSWER_SCHEMA)
    )


def read_opinion(reply: AssistantMessage) -> Opinion:
    """Accept one whole JSON object and nothing else, since a guess could be an allow."""
    if reply.stop != "end":
        raise UserError(f"{reply.model} didn't finish its answer.")
    text = reply.text.strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1]
    try:
        return msgspec.convert(json.loads(text, object_pairs_hook=_without_repeats), Opinion)
    except (ValueError, msgspec.ValidationError, RecursionError):
        raise UserError(f"The answer of {reply.model} is not a verdict.") from None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("A key is given twice.")
    return fields
