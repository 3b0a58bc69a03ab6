"""A session's tools: their schemas, checking a call's arguments, and finding one by `gateway`."""

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from clio_coder.builtin_plugins.admission.contract import Gateway
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import hooks
from clio_coder.schemas.conversation import ToolCall, ToolResult, ToolSpec
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader.problems import json_schema_problem
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.tools import Call, DiscoverTools, ListTools, Tool, ToolRequest, Toolset

SPELLED_AS_TEXT = {"integer", "number", "boolean", "array", "object"}
MAX_FOUND = 20
_DROPPED_IF_EMPTY = ("default", "required")


def spec_of(tool: Tool) -> ToolSpec:
    return tool.spec or ToolSpec(tool.name, *_declared(tool.request))


@cache
def _arguments_type(request: type[ToolRequest]) -> type[msgspec.Struct]:
    """Return a struct of the fields that the model fills in."""
    field: Any = msgspec.field
    fields = [
        (
            f.name,
            f.type,
            field(default=f.default, default_factory=f.default_factory, name=f.encode_name),
        )
        for f in msgspec.structs.fields(request)
        if f.name not in ToolRequest.__struct_fields__
    ]
    return msgspec.defstruct(request.__name__, fields, kw_only=True)


@cache
def _declared(request: type[ToolRequest]) -> tuple[str, dict[str, Any]]:
    (schema,), definitions = msgspec.json.schema_components(
        [_arguments_type(request)], ref_template="{name}"
    )
    return " ".join(inspect.cleandoc(request.__doc__ or "").split()), _simplified(
        schema, definitions
    )


def _simplified(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Inline references and drop null choices, which the grammars of local servers trip on."""
    schema = dict(schema)
    choices = [choice for choice in schema.pop("anyOf", ()) if choice != {"type": "null"}]
    if len(choices) == 1:
        return _simplified(choices[0] | schema, definitions)
    if reference := schema.pop("$ref", None):
        body = {key: value for key, value in definitions[reference].items() if key != "description"}
        return _simplified(body | schema, definitions)
    if choices:
        schema["anyOf"] = [_simplified(choice, definitions) for choice in choices]
    if "properties" in schema:
        schema["properties"] = {
            k: _simplified(v, definitions) for k, v in schema["properties"].items()
        }
    if isinstance(schema.get("items"), dict):
        schema["items"] = _simplified(schema["items"], definitions)
    if "enum" in schema and all(isinstance(value, str) for value in schema["enum"]):
        schema["type"] = "string"
    schema.pop("title", None)
    return {key: value for key, value in schema.items() if value or key not in _DROPPED_IF_EMPTY}


def _coerced(value: Any, schema: Any) -> Any:
    """Read `"20"` as 20, `"[1]"` as a list and so on, where the schema wants that."""
    kind = schema.get("type") if isinstance(schema, Mapping) else None
    if not isinstance(kind, str):
        return value
    if isinstance(value, str) and kind in SPELLED_AS_TEXT:
        with suppress(msgspec.DecodeError, RecursionError):
            value = msgspec.json.decode(value.lower() if kind == "boolean" else value)
    if kind == "integer" and isinstance(value, float) and value.is_integer():
        return int(value)
    if kind == "array" and value is not None:
        items = value if isinstance(value, list | tuple) else [value]
        return [_coerced(item, schema.get("items")) for item in items]
    if kind == "object" and isinstance(value, Mapping):
        return _coerced_fields(value, schema)
    return value


def _coerced_fields(fields: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    known = schema.get("properties", {})
    # Models send null for an option that they mean to leave out.
    left_out = {
        name
        for name, value in fields.items()
        if value is None
        and isinstance(known.get(name), Mapping)
        and isinstance(known[name].get("type"), str)
        and name not in schema.get("required", ())
    }
    return {n: _coerced(value, known.get(n)) for n, value in fields.items() if n not in left_out}


def build_request(
    tool: Tool, given: Mapping[str, Any], call: Call
) -> tuple[ToolRequest, dict[str, Any]]:
    """Return the request, and the arguments in it as guards should see them."""
    schema = spec_of(tool).parameters
    arguments = _coerced(tool.request.respell(dict(given)), schema)
    make: Any = tool.request
    if tool.spec:
        if problem := json_schema_problem(arguments, schema):
            raise _wrong_arguments(tool, problem)
        return make(arguments=arguments, call=call), arguments
    try:
        checked = msgspec.convert(arguments, _arguments_type(tool.request))
    except msgspec.ValidationError as error:
        raise _wrong_arguments(tool, str(error)) from None
    known = {name: value for name, value in arguments.items() if name in schema["properties"]}
    return make(**msgspec.structs.asdict(checked), call=call), known


def ignored_names(tool: Tool, given: Mapping[str, Any], taken: Mapping[str, Any]) -> list[str]:
    """Return the arguments that had a value, and that the tool knows under no spelling."""
    unknown = tool.request.respell(dict(given)).keys() - taken.keys()
    return sorted(name for name in unknown if given.get(name) is not None)


def _wrong_arguments(tool: Tool, problem: str) -> UserError:
    shape = msgspec.json.encode(spec_of(tool).parameters).decode()
    return UserError(f"Nothing ran. Wrong arguments for {tool.name}: {problem}. Expected: {shape}")


def unwrapped(call: ToolCall) -> ToolCall:
    """Return the call that a `gateway` call stands for, so that no guard can be sidestepped."""
    capability = call.arguments.get("capability")
    is_wrapper = call.name == Gateway.name and call.arguments.get("op", "call") == "call"
    if not (is_wrapper and isinstance(capability, str)):
        return call
    inner = _coerced(call.arguments.get("args") or {}, {"type": "object"})
    if not isinstance(inner, Mapping):
        return replace(call, problem="`args` must be an object of the tool's arguments.")
    return replace(call, name=capability, arguments=inner)


class Offered(NamedTuple):
    plugin: str
    tool: Tool


def may_call(session: Session, name: str) -> bool:
    allowed, denied = session.authority.tools, session.authority.denied_tools
    return name not in denied and (allowed is None or name in allowed)


class Catalog:
    """Looks up the tools that plugins offer to a session."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    def _offered(self, session: Session) -> dict[str, Offered]:
        offered: dict[str, Offered] = {}
        for plugin, tool in self._bus.gather(hooks.tools, session=session):
            # Built-ins come first, so nothing can take the name of one.
            offered.setdefault(tool.name, Offered(plugin, tool))
        return offered

    def _usable(self, session: Session) -> list[Tool]:
        return [tool for _, tool in self._offered(session).values() if may_call(session, tool.name)]

    async def toolset(self, request: ListTools) -> Toolset:
        usable = self._usable(request.session)
        has_gateway = any(tool.request is Gateway for tool in usable)
        later = [tool.name for tool in usable if tool.on_demand and has_gateway]
        direct = [spec_of(tool) for tool in usable if tool.name not in later]
        return Toolset(
            tuple(sorted(direct, key=lambda spec: spec.name == Gateway.name)),
            tuple(later),
            {tool.name: tool.gist for tool in usable if tool.gist},
            frozenset(tool.name for tool in usable if tool.is_concurrent),
        )

    async def find(self, session: Session, name: str) -> Offered:
        if found := self._offered(session).get(name):
            return found
        await self._bus.poll(DiscoverTools(session, name))
        if found := self._offered(session).get(name):
            return found
        names = one_line(", ".join(tool.name for tool in self._usable(session)), 1000)
        raise UserError(
            f"There is no tool {one_line(name, 80)!r}. The tools are: {names or 'none'}."
        )

    async def gateway(self, request: Gateway) -> ToolResult:
        """Find or describe a tool. A call never gets here, as it is unwrapped first."""
        session = request.call.session
        if request.op == "find":
            return ToolResult(await self._search(session, request.query or request.capability))
        if request.op == "call" or not request.capability:
            raise UserError("Name the tool in `capability`.")
        offered = await self.find(session, request.capability)
        return ToolResult(msgspec.json.encode(spec_of(offered.tool)).decode())

    async def _search(self, session: Session, query: str) -> str:
        await self._bus.poll(DiscoverTools(session, query))
        found = [spec_of(tool) for tool in self._usable(session) if tool.request is not Gateway]
        if words := re.findall(r"[^\W_]+", query.lower()):
            found = [spec for spec in found if _relevance(spec, words)]
            found.sort(key=lambda spec: -_relevance(spec, words))
        lines = [_signature(spec) for spec in found[:MAX_FOUND]]
        if len(found) > MAX_FOUND:
            lines.append(f"… and {len(found) - MAX_FOUND} more. Narrow the query.")
        return "\n".join(lines) or "No tool matches. An empty query lists them all."


def _relevance(spec: ToolSpec, words: list[str]) -> int:
    name, description = spec.name.lower(), spec.description.lower()
    return sum(2 * (word in name) + (word in description) for word in words)


def _signature(spec: ToolSpec) -> str:
    parameters = ", ".join(spec.parameters.get("properties", ()))
    return f"{spec.name}({parameters}): {one_line(spec.description)}"
