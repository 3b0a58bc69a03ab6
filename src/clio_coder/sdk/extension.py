"""An extension's handlers: registering them, and calling them in a sandbox and in a test alike."""

import re
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, TypeVar

from clio_coder.sdk import inputs
from clio_coder.sdk.inputs import Action, Answers, Context, Frame, Observation, ToolCall, Turn
from clio_coder.sdk.outputs import Display, Effect, HookResult, NextStep, Output, ToolOutput
from clio_coder.sdk.record import to_json

Input = TypeVar("Input")
Answer = TypeVar("Answer")
Handler = Callable[[Input, Context], Answer | Awaitable[Answer]]
Decorator = Callable[[Handler[Input, Answer]], Handler[Input, Answer]]
Effects = Effect | Display | Sequence[Effect | Display] | None

LIMITS = {"action": 64, "interview": 16, "dispose": 8}
_ID = re.compile(r"[a-z][a-z0-9_.-]{0,63}")
REGISTERED_KINDS = ("command", "event", "hook", "tool", "action", "interview")
_INPUT_TYPES: Mapping[str, type[inputs.Given]] = {
    "event": Observation,
    "action": Action,
    "interview": Answers,
    "hook": Turn,
}
MODULE_NAME = "clio_extension"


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


def load(root: Path, entrypoint: str) -> Extension:
    path = root / entrypoint
    spec = spec_from_file_location(MODULE_NAME, path)
    assert spec
    assert spec.loader
    module = sys.modules[MODULE_NAME] = module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    spec.loader.exec_module(module)
    extension = getattr(module, "extension", None)
    if not isinstance(extension, Extension):
        raise LookupError(f"{entrypoint} needs the line `extension = Extension()`.")
    extension.is_started = True
    return extension


def registration(extension: Extension) -> dict[str, list[str]]:
    return {kind: extension.names(kind) for kind in REGISTERED_KINDS}


def dispatch(extension: Extension, call: Frame, context: Context) -> object:
    """Run the handler for a call, and return its answer."""
    kind, name, given = call["kind"], call["name"], call["input"]
    if kind == "dispose":
        for name in extension.names("dispose"):
            _awaited(extension.handlers["dispose", name](given), context)
        return None
    if (handler := extension.handlers.get((kind, name))) is None:
        raise LookupError(f"No {kind} {name} is registered.")
    if shape := ToolCall if kind == "hook" and name.endswith("_tool") else _INPUT_TYPES.get(kind):
        given = inputs.read_given(shape, given)
    answer = _awaited(handler(given, context), context)
    if isinstance(answer, str) and kind != "hook":
        return ToolOutput(answer) if kind == "tool" else Output(answer)
    return _hook_result(answer) if kind == "hook" else answer


def answer_json(kind: str, answer: object) -> Any:
    is_done = kind == "interview" and isinstance(answer, Output)
    return {"done": True, **to_json(answer)} if is_done else to_json(answer)


def _hook_result(answer: Any) -> object:
    if answer is None or isinstance(answer, dict | HookResult):
        return answer
    parts = answer if isinstance(answer, list | tuple) else [answer]
    effects = tuple(part for part in parts if not isinstance(part, Display))
    return HookResult(effects, next((part for part in parts if isinstance(part, Display)), None))


def _awaited(answer: Any, context: Context) -> Any:
    if not isinstance(answer, Awaitable):
        return answer
    import asyncio

    async def until_cancelled() -> Any:
        task = asyncio.ensure_future(answer)
        while not task.done() and not context.cancelled.is_set():
            await asyncio.wait([task], timeout=0.05)
        task.cancel()
        return await task

    return asyncio.run(until_cancelled())


def describe(error: BaseException, root: Path) -> str:
    """Log the traceback, and return one line with the error and the author's line that raised."""
    import traceback

    traceback.print_exception(error)
    places = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
    message = str(error)
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
        message = error.msg
    own = [(Path(file), line) for file, line in places if Path(file).is_relative_to(root)]
    where = f"{own[-1][0].relative_to(root)}:{own[-1][1]}: " if own else ""
    return f"{where}{type(error).__name__}: {message}".encode(errors="backslashreplace").decode()
