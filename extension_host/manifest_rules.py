"""What a manifest's values mean, and its rules that span several keys or need the files."""

import posixpath
import re
from collections.abc import Collection, Iterable
from contextlib import suppress

import msgspec

from clio_coder.schemas.extension_manifest import (
    ID_PATTERN,
    ExtensionManifest,
    HookEntry,
    Option,
    Runtime,
    Tick,
    ToolEntry,
)
from clio_coder.schemas.reader import Document

ENTRY_SUFFIXES = (".py", ".ts", ".mts", ".mjs")
MAX_TOOL_NAME = 64
MAX_PROMOTED_BYTES = 2048
MAX_SCHEMA_DEPTH = 12
TICK_MILLISECONDS = range(5000, 3_600_001)
SCHEMA_KEYWORDS = (
    *("type", "description", "properties", "required", "additionalProperties", "items", "enum"),
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
)
API_1 = {"events": ("session_open", "turn_end"), "ui": ("status", "panel")}
_WILDCARD = re.compile(r"[^*]+|mcp_\*|mcp_[^*]+__\*")


def covers_tool(tools: tuple[str, ...] | None, tool: str) -> bool:
    """Whether a hook's `tools` include this one."""
    return tools is None or any(
        tool.startswith(name[:-1]) if name.endswith("*") else tool == name for name in tools
    )


def failure_blocks(hook: HookEntry, *, is_late: bool) -> bool:
    """Whether a timeout or an error of the hook refuses what it was asked about."""
    policy = hook.on_timeout if is_late else hook.on_error
    return policy == "block" or (policy is None and hook.on == "before_tool")


def tick_ms(runtime: Runtime) -> int | None:
    return next((_milliseconds(e.tick) for e in runtime.events if isinstance(e, Tick)), None)


def _milliseconds(tick: int | str) -> int:
    if isinstance(tick, int):
        return tick
    digits = tick.rstrip("ms\n")
    return int(digits) * {"ms": 1, "s": 1000, "m": 60_000}[tick[len(digits) :].strip()]


def check_manifest(manifest: ExtensionManifest, at: Document, files: Collection[str]) -> None:
    _need(re.fullmatch(ID_PATTERN, manifest.id), at.at("id"), "must be one line")
    runtime = manifest.runtime
    names = [tool.name for tool in manifest.all_tools]
    if names:
        is_plain = "." not in manifest.id and "__" not in manifest.id
        _need(is_plain, at.at("id"), "an extension with tools can't have . or __ in its id")
    for index, name in enumerate(names):
        full = manifest.tool_name(name)
        _need(name not in names[:index], at, f"two tools are named {name}")
        _need(len(full) <= MAX_TOOL_NAME, at, f"the name {full} is over {MAX_TOOL_NAME} characters")
    for index in range(len(manifest.capabilities.tools)):
        here = at.at("capabilities", "tools", index)
        _check_file(here.at("entrypoint"), files)
        _check_object_schema(here.at("inputSchema"))
        _check_plain_schema(here.at("inputSchema"), 1)
    if runtime:
        _check_runtime(runtime, at.at("runtime"), files)
        for index, command in enumerate(runtime.commands):
            here = at.at("runtime", "commands", index, "replaces")
            _need(manifest.plugin or not command.replaces, here, "needs the top-level key plugin")


def _need(condition: object, at: Document, problem: str) -> None:
    if not condition:
        raise at.error(problem)


def _check_runtime(runtime: Runtime, at: Document, files: Collection[str]) -> None:
    _check_entrypoint(runtime, at.at("entrypoint"), files)
    if runtime.api == 1:
        _check_api_1(at)
    for key, names in (
        ("commands", [command.name for command in runtime.commands]),
        ("events", runtime.event_names),
        ("workspaces", [workspace.id for workspace in runtime.workspaces]),
        ("config", [option.key for option in runtime.config]),
        *((key, getattr(runtime, key)) for key in ("ui", "access", "watch", "promote")),
    ):
        _check_unique(names, at.at(key))
    _check_events(runtime, at)
    _check_hooks(runtime, at.at("hooks"))
    _check_folders(runtime, at.at("permissions", "fs"))
    for index, tool in enumerate(runtime.tools):
        _check_tool(runtime, tool, at.at("tools", index))
    for index, name in enumerate(runtime.promote):
        is_known = name in (tool.name for tool in runtime.tools)
        _need(is_known, at.at("promote", index), "is not one of runtime.tools")
    for index, workspace in enumerate(runtime.workspaces):
        here = at.at("workspaces", index)
        _check_unique(workspace.regions, here.at("regions"))
        _check_unique([key.key for key in workspace.keys or ()], here.at("keys"))
        if workspace.skin:
            _need(workspace.skin.endswith(".json"), here.at("skin"), "must end in .json")
            _check_file(here.at("skin"), files)
    _check_config(runtime, at.at("config"))
    for index in range(len(runtime.requires)):
        problem = "is for Python. Bundle a Node package's modules"
        _need(runtime.is_python, at.at("requires"), problem)
        _check_requirement(at.at("requires", index))


def option_problem(option: Option, value: object) -> str:
    found = {str: "string", bool: "boolean", int: "number", float: "number"}.get(type(value))
    if found != option.type:
        return f"must be a {option.type}"
    is_offered = not option.options or value in option.options
    return "" if is_offered else f"is not in options: {', '.join(option.options)}"


def _check_config(runtime: Runtime, at: Document) -> None:
    for index, option in enumerate(runtime.config):
        here = at.at(index, "default")
        if option.type == "secret":
            _need(option.default in (None, ""), here, 'a secret has none, or "" if it is optional')
        elif problem := option_problem(option, option.default):
            raise here.error(problem)


def _check_requirement(at: Document) -> None:
    from packaging.requirements import Requirement

    with suppress(ValueError):  # Also that of a marker which can't be evaluated.
        requirement = Requirement(at.value)
        if requirement.marker:
            requirement.marker.evaluate()
        if requirement.url is None:
            return
    raise at.error("must be a name with any versions, such as h5py>=3")


def _check_unique(names: Iterable[str], at: Document) -> None:
    seen = set()
    for index, name in enumerate(names):
        _need(name not in seen, at.at(index), f"{name} is listed twice")
        seen.add(name)


def _check_relative(at: Document) -> None:
    path = at.value
    is_odd = path.startswith("~") or "\\" in path or "\0" in path
    _need(
        not is_odd and {"", ".."}.isdisjoint(path.split("/")),
        at,
        "must be a relative path such as data/raw, with no .., ~, backslash or slash at either end",
    )


def _check_file(at: Document, files: Collection[str]) -> None:
    _check_relative(at)
    _need(posixpath.normpath(at.value) in files, at, f"the package has no plain file {at.value}")


def _check_entrypoint(runtime: Runtime, at: Document, files: Collection[str]) -> None:
    suffixes = ENTRY_SUFFIXES if runtime.api == 2 else (".mjs",)
    _need(runtime.entrypoint.endswith(suffixes), at, f"must end in {', '.join(suffixes)}")
    python = next((path for path in files if posixpath.basename(path) == "extension.py"), None)
    if python and not runtime.is_python and posixpath.normpath(runtime.entrypoint) not in files:
        raise at.error(
            f"the package has no {runtime.entrypoint}, but it has {python}. Name that here, or "
            "start again with: clio-coder extensions init <id> --language typescript"
        )
    _check_file(at, files)


def _check_api_1(at: Document) -> None:
    for key in at.value:
        _need(key in ("api", "entrypoint", "commands", *API_1), at.at(key), "needs api: 2")
    for key, allowed in API_1.items():
        for index, name in enumerate(at.at(key).value or ()):
            _need(name in allowed, at.at(key, index), "needs api: 2")


def _check_events(runtime: Runtime, at: Document) -> None:
    for index, event in enumerate(runtime.events):
        here = at.at("events", index)
        if isinstance(event, Tick):
            _need(_milliseconds(event.tick) in TICK_MILLISECONDS, here, "a tick is from 5s to 60m")
        elif event.startswith("workspace_"):
            _need(runtime.workspaces, here, "needs an entry under workspaces")
    is_paired = bool(runtime.watch) == ("fs_changed" in runtime.events)
    _need(is_paired, at.at("watch"), "watch and the event fs_changed need each other")
    for index in range(len(runtime.watch)):
        _check_relative(at.at("watch", index))


def _check_hooks(runtime: Runtime, at: Document) -> None:
    for index, hook in enumerate(runtime.hooks):
        here = at.at(index, "tools")
        _need(not hook.tools or hook.on.endswith("_tool"), here, f"{hook.on} is not about a tool")
        for position, name in enumerate(hook.tools or ()):
            problem = "the only wildcards are mcp_* and mcp_<server>__*"
            _need(_WILDCARD.fullmatch(name), here.at(position), problem)


def _check_folders(runtime: Runtime, at: Document) -> None:
    folders = runtime.permissions.fs
    for index, root in enumerate(folders.read):
        if not root.startswith("/") or "\0" in root:
            _check_relative(at.at("read", index))
    for index, root in enumerate(folders.write):
        here = at.at("write", index)
        _check_relative(here)
        first = posixpath.normpath(root).split("/")[0].lower()
        is_allowed = first not in (".", ".clio-coder", ".git")
        _need(is_allowed, here, "name store, workspace or a subfolder")


def _check_tool(runtime: Runtime, tool: ToolEntry, at: Document) -> None:
    _check_object_schema(at.at("inputSchema"))
    writes = any(root != "store" for root in runtime.permissions.fs.write)
    starts_programs, here = runtime.permissions.exec, at.at("actionClass")
    if tool.action_class == "read":
        problem = "can't be read while the extension starts programs or writes in the workspace"
        _need(not writes and not starts_programs, here, problem)
    if tool.action_class == "write":
        problem = "write needs a workspace folder under permissions.fs.write, and no exec"
        _need(writes and not starts_programs, here, problem)
    size = len(msgspec.json.encode([tool.name, tool.description, tool.input_schema]))
    is_small = tool.name not in runtime.promote or size <= MAX_PROMOTED_BYTES
    _need(is_small, at, f"a promoted tool is at most {MAX_PROMOTED_BYTES} bytes")


def _check_object_schema(at: Document) -> None:
    _need(at.at("type").value == "object", at.at("type"), "must be object")


def _check_plain_schema(at: Document, depth: int) -> None:
    """A command tool's schema keeps to the keywords that every provider accepts."""
    schema = at.value
    _need(isinstance(schema, dict), at, "expected a JSON Schema")
    _need(depth <= MAX_SCHEMA_DEPTH, at, f"nested deeper than {MAX_SCHEMA_DEPTH} levels")
    for key in schema:
        if key not in SCHEMA_KEYWORDS:
            raise at.at(key).error(at.at(key).describe_unknown(SCHEMA_KEYWORDS))
    if schema.get("type") == "object":
        is_closed = schema.get("additionalProperties") is False
        problem = "an object needs properties and additionalProperties: false"
        _need(is_closed and isinstance(schema.get("properties"), dict), at, problem)
        for name in schema["properties"]:
            _check_plain_schema(at.at("properties", name), depth + 1)
    if schema.get("type") == "array":
        _check_plain_schema(at.at("items"), depth + 1)
