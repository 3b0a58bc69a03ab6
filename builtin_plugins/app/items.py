"""The things that a conversation shows, as the window gets them."""

import json
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from clio_coder.builtin_plugins.common.text import cut_diff, head_and_tail, one_line
from clio_coder.schemas.bus import Data
from clio_coder.schemas.conversation import Image, ToolCall, ToolMessage
from clio_coder.schemas.tools import ToolStarted
from clio_coder.schemas.views import Markdown, View

MOST_SHOWN_BYTES = 40_000
TELLING_ARGUMENTS = ("command", "path", "url", "pattern", "query", "tasks", "action")


class Item(Data, tag_field="kind"):
    pass


class Said(Item, tag="user"):
    text: str
    images: tuple[Image, ...] = ()
    state: str = "sent"
    """Or `waiting` until it is in the journal, or `unsent` if it never got there."""


class Answered(Item, tag="answer"):
    body: Markdown
    thinking: str = ""


class Remark(Item, tag="notice"):
    text: str
    level: str = "info"


class Card(Item, tag="card"):
    view: View


class Called(Item, tag="call"):
    name: str
    summary: str
    arguments: str
    status: str = "waiting"
    """Then `running`, and at last `failed`, `denied` or the status of its `ToolMessage`."""
    output: str = ""
    diff: str = ""
    lines: list[int] | None = None
    """How many the whole diff adds and removes."""
    images: tuple[Image, ...] = ()
    seconds: float = 0
    broke: str = ""

    @classmethod
    def of(cls, call: ToolCall, summary: str = "") -> "Called":
        arguments = json.dumps(dict(call.arguments), indent=2, ensure_ascii=False)
        summary = one_line(summary or _summary(call.arguments), 400)
        return cls(call.name, summary, head_and_tail(arguments, MOST_SHOWN_BYTES))

    @classmethod
    def started(cls, event: ToolStarted) -> "Called":
        summary = event.footprint.summary if event.footprint else ""
        return replace(cls.of(event.call, summary), status="running")

    def ended(self, message: ToolMessage) -> "Called":
        result = message.result
        status, output = _outcome(message)
        return replace(
            self,
            name=message.name,
            status=status,
            output=head_and_tail(output, MOST_SHOWN_BYTES),
            diff=cut_diff(str(result.details.get("diff") or ""), MOST_SHOWN_BYTES),
            lines=result.details.get("diff_lines"),
            broke=str(result.details.get("broke") or ""),
            images=result.images,
            seconds=message.seconds,
        )


def _outcome(message: ToolMessage) -> tuple[str, str]:
    """A refusal's text goes on to instruct the model, so the user gets its reason alone."""
    result = message.result
    if result.details.get("denied"):
        return "denied", "You denied this call."
    if message.status == "blocked" and (reason := result.details.get("reason")):
        return "blocked", f"{reason}\nRule: {message.rule}"
    failed = message.status == "done" and result.is_error
    return "failed" if failed else message.status, result.text


def _summary(arguments: Mapping[str, Any]) -> str:
    """The journal keeps no footprint, so a call from an earlier run is named by an argument."""
    found = next((arguments[name] for name in TELLING_ARGUMENTS if name in arguments), "")
    return "; ".join(map(str, found)) if isinstance(found, list) else str(found)
