"""The object on which an author registers handlers."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from clio_coder.sdk.context import Context
from clio_coder.sdk.events import Action, Answers, Observation, ToolCall, Turn
from clio_coder.sdk.outputs import Display, Effect, NextStep, Output, ToolOutput

Given = TypeVar("Given")
Answer = TypeVar("Answer")
Handler = Callable[[Given, Context], Answer | Awaitable[Answer]]
Decorator = Callable[[Handler[Given, Answer]], Handler[Given, Answer]]
Effects = Effect | Display | Sequence[Effect | Display] | None

LIMITS = {"action": 64, "interview": 16, "dispose": 8}
_ID = re.compile(r"[a-z][a-z0-9_.-]{0,63}")


class Extension:
    """Make one, named `extension`, and decorate a function for all that the manifest declares.

    A handler may be async. Calls can overlap, each on its own thread.
    """

    def __init__(self) -> None:
        self.handlers: dict[tuple[str, str], Callable[..., Any]] = {}
        self.is_started = False

    def command(self, name: str) -> Decorator[str, Output | str]:
        """Answer `/ext:<id>:<name>`. The handler gets the text after it."""
        return self._register("command", name)

    def on(self, event: str) -> Decorator[Observation, Output | None]:
        """Hear of an event, without holding anything up."""
        return self._register("event", event)

    def tool(self, name: str) -> Decorator[dict[str, Any], ToolOutput | str]:
        """Answer the model's calls. The arguments already match the manifest's schema."""
        return self._register("tool", name)

    def action(self, action_id: str) -> Decorator[Action, Output | str]:
        """Answer a button, a row or a workspace key."""
        return self._register("action", action_id)

    def interview(self, interview_id: str) -> Decorator[Answers, NextStep | Output | str]:
        """Answer each step of an interview with the next one, or with its outcome."""
        return self._register("interview", interview_id)

    def before_tool(self, handler: Handler[ToolCall, Effects]) -> Handler[ToolCall, Effects]:
        """Refuse, rewrite or annotate a call before it runs."""
        return self._register("hook", "before_tool")(handler)

    def after_tool(self, handler: Handler[ToolCall, Effects]) -> Handler[ToolCall, Effects]:
        """Act on a call that has run."""
        return self._register("hook", "after_tool")(handler)

    def prompt_submit(self, handler: Handler[Turn, Effects]) -> Handler[Turn, Effects]:
        """Refuse or rewrite the user's message."""
        return self._register("hook", "prompt_submit")(handler)

    def turn_start(self, handler: Handler[Turn, Effects]) -> Handler[Turn, Effects]:
        """Give the model notes as a turn starts."""
        return self._register("hook", "turn_start")(handler)

    def turn_end(self, handler: Handler[Turn, Effects]) -> Handler[Turn, Effects]:
        """Check the answer, and perhaps send the model back to work."""
        return self._register("hook", "turn_end")(handler)

    def on_dispose(self, handler: Callable[[str], object]) -> Callable[[str], object]:
        """Run before the process is stopped, with the reason."""
        self._add("dispose", f"d{len(self.names('dispose'))}", handler)
        return handler

    def names(self, kind: str) -> list[str]:
        return [name for found, name in self.handlers if found == kind]

    def _register(self, kind: str, name: str) -> Decorator[Any, Any]:
        if not isinstance(name, str) or not _ID.fullmatch(name):
            raise ValueError(
                f'The {kind} needs a lower-case name in brackets, such as ("my_name").'
            )
        return lambda handler: self._add(kind, name, handler)

    def _add(self, kind: str, name: str, handler: Callable[..., Any]) -> Callable[..., Any]:
        if self.is_started:
            raise RuntimeError(f"The {kind} {name} comes too late. Register it on import.")
        if (kind, name) in self.handlers:
            raise ValueError(f"The {kind} {name} is registered twice.")
        if len(self.names(kind)) == LIMITS.get(kind):
            raise ValueError(f"An extension has at most {LIMITS[kind]} {kind} handlers.")
        self.handlers[kind, name] = handler
        return handler
