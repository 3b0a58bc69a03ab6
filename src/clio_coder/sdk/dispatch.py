"""Loads an author's module and calls its handlers, in a sandbox and in a test alike."""

import sys
from collections.abc import Awaitable, Mapping
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from clio_coder.sdk import events
from clio_coder.sdk.context import Context, Frame
from clio_coder.sdk.extension import Extension
from clio_coder.sdk.outputs import Display, HookResult, Output, ToolOutput
from clio_coder.sdk.record import to_json

REGISTERED_KINDS = ("command", "event", "hook", "tool", "action", "interview")
_INPUT_TYPES: Mapping[str, type[events.Given]] = {
    "event": events.Observation,
    "action": events.Action,
    "interview": events.Answers,
    "hook": events.Turn,
}
MODULE_NAME = "clio_extension"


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
    if (
        shape := events.ToolCall
        if kind == "hook" and name.endswith("_tool")
        else _INPUT_TYPES.get(kind)
    ):
        given = events.read_given(shape, given)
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
