"""What an extension's code is given, and the checks of what it registers and returns."""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import UNSET, Struct

from clio_coder.extension_host.channel import Kind
from clio_coder.schemas import views
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extension_manifest import Runtime
from clio_coder.schemas.extension_outputs import (
    EFFECTS_AT,
    Display,
    HookResult,
    Interview,
    NextStep,
    Output,
    RewritePrompt,
    RewriteToolInput,
    ToolOutput,
)
from clio_coder.schemas.extensions import Effect, RunHook

MAX_DEPTH = 6
MAX_NODES = 400
MAX_TREE_ITEMS = 200
MAX_LABEL = 120
MAX_TEXT = 2000
LABEL_FIELDS = frozenset({"label", "title", "meta", "columns", "mark", "hotkey"})
MAX_LENGTHS: dict[tuple[type, str], int] = {
    (views.Markdown, "text"): 8000,
    (views.Code, "text"): 8000,
    (views.Diff, "text"): 8000,
    (views.Badge, "text"): MAX_LABEL,
    (views.Pairs, "items"): 32,
    (views.Steps, "items"): 12,
    (views.Table, "columns"): 8,
    (views.Table, "rows"): 100,
    (views.Items, "items"): 100,
    (views.Board, "columns"): 8,
    (views.BoardColumn, "cards"): 60,
    (views.Spark, "values"): 64,
    (views.Art, "lines"): 12,
    (views.Buttons, "items"): 6,
}
MAX_NUMBERS = {"size": 4, "gap": 8, "pad": 8, "width": 1000}
MAX_RESULT_BYTES = 256 << 10
NEEDS_ACCESS = {RewriteToolInput: "tool-args", RewritePrompt: "prompt"}
Shape = TypeVar("Shape")
Result = Output | HookResult | ToolOutput | NextStep | None


def start_input(runtime: Runtime, package: Path) -> dict[str, Any]:
    """Return what a process is told first, before any of the package's code loads."""
    return {
        "root": str(package),
        "entrypoint": runtime.entrypoint,
        "api": runtime.api,
        "exec": runtime.permissions.exec,
        "options": {
            option.key: "" if option.default is None else option.default
            for option in runtime.config
        },
    }


def hook_event(request: RunHook) -> dict[str, Any]:
    """Return the event as a hook gets it. What the kernel blanked is left out altogether."""
    names = zip(request.__struct_fields__, request.__struct_encode_fields__, strict=True)
    fields = {key: getattr(request, name) for name, key in names if name != "session"}
    return {"point": request.point} | {k: v for k, v in fields.items() if v is not None}


def file_target(path: Path, real_workspace: Path) -> dict[str, Any]:
    real = Path(os.path.realpath(path))
    inside = str(real.relative_to(real_workspace)) if real.is_relative_to(real_workspace) else None
    return {"arg": "path", "path": str(real), "resolved": True, "workspacePath": inside}


def check_view(view: views.Node) -> None:
    parts = list(_parts(view, 0))
    if sum(isinstance(part, views.BaseNode) for part in parts) > MAX_NODES:
        raise UserError(f"Its view has more than {MAX_NODES} nodes.")
    for part in parts:
        if isinstance(part, views.Tree) and len(list(_parts(part, 0))) > MAX_TREE_ITEMS + 1:
            raise UserError(f"Its view has a tree of more than {MAX_TREE_ITEMS} items.")
        for name in part.__struct_fields__:
            _check_field(part, name)


def _parts(value: object, depth: int) -> Iterator[Struct]:
    if isinstance(value, tuple):
        for item in value:
            yield from _parts(item, depth)
    elif isinstance(value, Struct):
        # A tree's items may nest as deep again as the boxes around it.
        depth += 1 if isinstance(value, views.BaseNode | views.Item) else 0
        if depth > MAX_DEPTH * (1 if isinstance(value, views.BaseNode) else 2):
            raise UserError(f"Its view is more than {MAX_DEPTH} levels deep.")
        yield value
        for name in value.__struct_fields__:
            yield from _parts(getattr(value, name), depth)


def _check_field(part: Struct, name: str) -> None:
    value, where = getattr(part, name), f"{type(part).__name__}.{name}"
    longest = MAX_LABEL if name in LABEL_FIELDS else MAX_TEXT
    if isinstance(value, str | tuple):
        limit = MAX_LENGTHS.get((type(part), name), longest)
        if len(value) > limit:
            raise UserError(f"In its view, {where} is longer than {limit:,}.")
    if isinstance(value, tuple) and any(len(text) > longest for text in _texts(value)):
        raise UserError(f"In its view, a text in {where} is longer than {longest:,}.")
    if name in MAX_NUMBERS and value is not None and not 0 <= value <= MAX_NUMBERS[name]:
        raise UserError(f"In its view, {where} is not between 0 and {MAX_NUMBERS[name]}.")


def _texts(value: tuple[object, ...]) -> Iterator[str]:
    for item in value:
        if isinstance(item, str):
            yield item
        elif isinstance(item, tuple):
            yield from _texts(item)


class Registration(Data):
    """The names of the handlers that the code registered, by kind."""

    command: frozenset[str] = frozenset()
    event: frozenset[str] = frozenset()
    hook: frozenset[str] = frozenset()
    tool: frozenset[str] = frozenset()
    action: frozenset[str] = frozenset()
    interview: frozenset[str] = frozenset()


def check_registration(runtime: Runtime, value: object) -> None:
    registered = _convert(value, Registration)
    declared = {
        "command": {command.name for command in runtime.commands},
        "event": set(runtime.event_names),
        "hook": {hook.on for hook in runtime.hooks},
        "tool": {tool.name for tool in runtime.tools},
    }
    problems = []
    for kind, names in declared.items():
        found = getattr(registered, kind)
        undeclared, unregistered = sorted(found - names), sorted(names - found)
        problems += [f"the {kind} {name} is registered but not declared" for name in undeclared]
        problems += [f"the {kind} {name} is declared but not registered" for name in unregistered]
    bound = {key.action for workspace in runtime.workspaces for key in workspace.keys or ()}
    problems += [f"a key's action {n} is not registered" for n in sorted(bound - registered.action)]
    if problems:
        raise UserError(f"Its code and its manifest disagree: {'; '.join(problems)}.")


def check_result(runtime: Runtime, kind: Kind, name: str, value: Any) -> Result:
    """Return a handler's answer as its type, or say what is wrong with it."""
    if kind == "hook":
        return _check_hook(runtime, name, value)
    if len(msgspec.json.encode(value)) > MAX_RESULT_BYTES:
        raise UserError(f"Its answer is over the limit of {MAX_RESULT_BYTES:,} bytes.")
    if kind == "tool":
        result = _convert(value, ToolOutput)
        _check_display(runtime, Display(card=result.card))
        _check_interview(runtime, result.interview)
        return result
    if kind == "event" and value is None:
        return None
    if kind == "interview":
        if not (isinstance(value, dict) and value.get("done") is True):
            return _convert(value, NextStep)
        value = {key: part for key, part in value.items() if key != "done"}
    output = _convert(value, Output)
    _check_display(runtime, output)
    if kind == "event" and (output.workspace or output.prompt or output.interview):
        raise UserError("Only a command or an action may set workspace, prompt or interview.")
    _check_interview(runtime, output.interview)
    entered = output.workspace and output.workspace.enter
    if entered and entered not in (workspace.id for workspace in runtime.workspaces):
        raise UserError(f"It entered the workspace {entered}, which is not in its manifest.")
    return output


def check_effect(effect: Effect, point: str, access: Collection[str] | None) -> None:
    kind = effect.__struct_config__.tag
    if not isinstance(effect, EFFECTS_AT[point]):
        allowed = ", ".join(str(e.__struct_config__.tag) for e in EFFECTS_AT[point])
        raise UserError(f"The effect {kind} is not allowed at {point}, which takes: {allowed}.")
    needed = NEEDS_ACCESS.get(type(effect))
    if needed and access is not None and needed not in access:
        raise UserError(f"The effect {kind} needs `access: [{needed}]` in the manifest.")


def _convert(value: object, shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(value, shape)
    except (msgspec.ValidationError, RecursionError) as error:
        raise UserError(f"Its answer is not a valid {shape.__name__}: {error}.") from None


def _check_hook(runtime: Runtime, point: str, value: object) -> HookResult:
    if value is None:
        return HookResult()
    result = _convert(value, HookResult)
    for effect in result.effects:
        check_effect(effect, point, runtime.access)
    if result.ui:
        _check_display(runtime, result.ui)
    return result


def _check_display(runtime: Runtime, display: Display) -> None:
    for slot in ("status", "toast", "band", "card", "dock", "panel"):
        if getattr(display, slot) not in (None, UNSET) and slot not in runtime.ui:
            raise UserError(f"It filled the slot {slot}, which is not under `ui` in its manifest.")
    filled: list[str] = [*(display.regions or ()), *(["islands"] if display.islands else [])]
    for region in filled:
        if not any(region in workspace.regions for workspace in runtime.workspaces):
            raise UserError(f"It filled the region {region}, which none of its workspaces has.")
    for view in _views(display):
        check_view(view)


def _views(display: Display) -> Iterator[views.Node]:
    regions: Mapping[Any, views.Node | None] = display.regions or {}
    yield from filter(None, (display.band, display.card, display.dock, *regions.values()))
    yield from (framed.view for framed in (display.panel, *(display.islands or ())) if framed)


def _check_interview(runtime: Runtime, interview: Interview | None) -> None:
    if interview and "interview" not in runtime.ui:
        raise UserError("It began an interview, which is not under `ui` in its manifest.")
