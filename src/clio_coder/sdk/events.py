"""What handlers are given. A field is None where the manifest's `access` doesn't cover it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from clio_coder.sdk.record import Record, camel


class Given(Record):
    """The base of what handlers are given."""


class Target(Given):
    """The file that a file tool's `path` leads to, with links followed."""

    path: str
    workspace_path: str | None = None
    """The same from the workspace, or None if it lies outside."""

    def is_under(self, folder: str) -> bool:
        """Whether it is this file or folder of the workspace, or lies in it.

        Letter case doesn't count, since on some disks it makes no difference.
        """
        if self.workspace_path is None:
            return False
        parts = [part for part in folder.casefold().split("/") if part not in ("", ".")]
        return self.workspace_path.casefold().split("/")[: len(parts)] == parts


class ToolCall(Given):
    """For `before_tool` and `after_tool`. The last three fields come only after."""

    tool: str
    turn_id: str = ""
    args: dict[str, Any] | None = None
    target: Target | None = None
    outcome: Literal["ok", "error"] | None = None
    duration_ms: int | None = None
    result: str | None = None


class Turn(Given):
    """For `prompt_submit`, `turn_start` and `turn_end`, where `text` is the model's answer."""

    turn_id: str = ""
    text: str | None = None
    outcome: Literal["completed", "aborted", "error"] | None = None


class Usage(Given):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float | None = None
    model: str | None = None
    target: str | None = None


class Observation(Given):
    """Something that happened. Which fields are set depends on `event`."""

    event: str
    reason: str | None = None
    turn_id: str | None = None
    text: str | None = None
    outcome: str | None = None
    usage: Usage | None = None
    tool: str | None = None
    duration_ms: int | None = None
    decision: str | None = None
    run_id: str | None = None
    agent_id: str | None = None
    cost_usd: float | None = None
    paths: tuple[str, ...] = ()
    interval_ms: int | None = None
    workspace: str | None = None


class Action(Given):
    """The user pressed a button or a key, or chose the row with this `key`."""

    id: str
    key: str | None = None
    source: str = "panel"


class Answers(Given):
    """The user finished or cancelled one step of an interview."""

    id: str
    step: str
    answers: dict[str, str | list[str]] = {}
    nav: Literal["next", "cancel"] = "next"
    reason: str | None = None


AnyGiven = TypeVar("AnyGiven", bound=Given)


def read_given(kind: type[AnyGiven], data: Mapping[str, Any]) -> AnyGiven:
    fields = {name: data[camel(name)] for name in kind._positional if camel(name) in data}
    for name, inner in (("target", Target), ("usage", Usage)):
        if isinstance(fields.get(name), dict):
            fields[name] = read_given(inner, fields[name])
    if "paths" in fields:
        fields["paths"] = tuple(fields["paths"])
    return kind(**fields)
