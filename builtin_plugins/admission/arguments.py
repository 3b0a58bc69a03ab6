"""Makes a tool's request of a model's arguments, mending slips whose meaning is certain."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from clio_coder.builtin_plugins.admission.specs import arguments_type, spec_of
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.tools import Call, Tool, ToolRequest

SPELLED_AS_TEXT = {"integer", "number", "boolean", "array", "object"}


def coerced(value: Any, schema: Any) -> Any:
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
        return [coerced(item, schema.get("items")) for item in items]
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
    return {n: coerced(value, known.get(n)) for n, value in fields.items() if n not in left_out}


def build_request(
    tool: Tool, given: Mapping[str, Any], call: Call
) -> tuple[ToolRequest, dict[str, Any]]:
    """Return the request, and the arguments in it as guards should see them."""
    schema = spec_of(tool).parameters
    arguments = coerced(tool.request.respell(dict(given)), schema)
    make: Any = tool.request
    if tool.spec:
        if problem := _schema_problem(arguments, schema):
            raise _wrong(tool, problem)
        return make(arguments=arguments, call=call), arguments
    try:
        checked = msgspec.convert(arguments, arguments_type(tool.request))
    except msgspec.ValidationError as error:
        raise _wrong(tool, str(error)) from None
    known = {name: value for name, value in arguments.items() if name in schema["properties"]}
    return make(**msgspec.structs.asdict(checked), call=call), known


def ignored_names(tool: Tool, given: Mapping[str, Any], taken: Mapping[str, Any]) -> list[str]:
    """Return the arguments that had a value, and that the tool knows under no spelling."""
    unknown = tool.request.respell(dict(given)).keys() - taken.keys()
    return sorted(name for name in unknown if given.get(name) is not None)


def _schema_problem(arguments: object, schema: Mapping[str, Any]) -> str | None:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    # With a registry of its own, the validator fetches no `$ref` from the network.
    validator = Draft202012Validator(dict(schema), registry=Registry())
    error = best_match(validator.iter_errors(arguments))
    return error and f"{error.message[:300]} - at `{error.json_path}`"


def _wrong(tool: Tool, problem: str) -> UserError:
    shape = msgspec.json.encode(spec_of(tool).parameters).decode()
    return UserError(f"Nothing ran. Wrong arguments for {tool.name}: {problem}. Expected: {shape}")
