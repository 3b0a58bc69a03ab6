"""What handlers are given: an event, and then a `Context`.

A field of an event is None where the manifest's `access` doesn't cover it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from clio_coder.sdk.record import Record, camel, to_json

Frame = dict[str, Any]
UseTable = Callable[[Frame], Any]


class Given(Record):
    """The base of the events."""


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


class TableError(Exception):
    """The table is undeclared or full, or the handler has already returned."""


class Store:
    """JSON values by key. Each write raises the key's version by one."""

    def __init__(self, name: Literal["state", "store"], call_id: int, use: UseTable) -> None:
        self._name, self._call_id, self._use = name, call_id, use

    def get(self, key: str, default: Any = None) -> Any:
        return self._do("get", key).get("value", default)

    def get_versioned(self, key: str) -> tuple[Any, int]:
        """Return the value and its version, which is 0 for a missing key."""
        found = self._do("get", key)
        return found.get("value"), found["version"]

    def set(self, key: str, value: Any, *, if_version: int | None = None) -> bool:
        """Return whether it was written, which it is not if the key has left `if_version`."""
        return bool(self._do("set", key, value, if_version)["ok"])

    def delete(self, key: str) -> None:
        self._do("delete", key)

    def keys(self) -> list[str]:
        return list(self._do("keys"))

    def _do(self, op: Any, key: str = "", value: Any = None, version: int | None = None) -> Any:
        about = {"t": "table", "id": 0, "call": self._call_id, "table": self._name}
        return self._use(
            about | {"op": op, "key": key, "value": to_json(value), "ifVersion": version}
        )


class Context:
    """The second argument of every handler."""

    def __init__(self, call: Frame, options: Mapping[str, Any], use: UseTable) -> None:
        self._snapshot = call["snapshot"]
        self.options: Mapping[str, Any] = options
        """The manifest's `config`, secrets too, with the values that the user gave."""
        self.state: Store = Store("state", call["id"], use)
        """Belongs to the session, and to its workers."""
        self.store: Store = Store("store", call["id"], use)
        """Lasts from one session to the next."""
        self.cancelled: threading.Event = threading.Event()
        """Set when nobody waits for the answer any more. Return soon, or the process restarts."""

    @property
    def workspace(self) -> Path:
        """The folder that the session works in. Reading it takes a permission."""
        return Path(self._snapshot["workspace"])

    @property
    def files(self) -> Path:
        """The extension's own folder, given `store` under `permissions.fs.write`."""
        return Path(self._snapshot["storeDir"])

    @property
    def session_id(self) -> str | None:
        found: str | None = self._snapshot["sessionId"]
        return found

    @property
    def plugin(self) -> Mapping[str, Any] | None:
        """The `id` and `prompts` of the package under `plugin` in the manifest, if it loads."""
        found: Mapping[str, Any] | None = self._snapshot.get("plugin")
        return found

    @property
    def is_interactive(self) -> bool:
        return bool(self._snapshot["mode"] == "interactive")

    @property
    def active_workspace(self) -> str | None:
        """The id of this extension's workspace that the user is in."""
        found: str | None = self._snapshot["activeWorkspace"]
        return found
