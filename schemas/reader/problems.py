"""Finds the key at which a value fails its type, and says what is wrong."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cache
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec
from msgspec.structs import FieldInfo

KeyPath = tuple[str | int, ...]
_TYPES = {
    "object": "a mapping of keys",
    "array": "a list",
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "null": "null",
}
_BOUNDS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "minLength": "of length at least {}",
    "maxLength": "of length at most {}",
    "pattern": "matching {}",
    "minItems": "of length at least {}",
    "maxItems": "of length at most {}",
    "minProperties": "of length at least {}",
    "maxProperties": "of length at most {}",
}
MISSING = "this key is required. Add it"
UNQUOTE = " Write it without quotes."


def is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


@cache
def fields_of(struct: type[msgspec.Struct]) -> Mapping[str, FieldInfo]:
    """Return a struct's fields by the names that they have in a file."""
    return {field.encode_name: field for field in msgspec.structs.fields(struct)}


def members(kind: Any) -> list[Any]:
    """Return the types that `kind` allows, without their constraints."""
    if get_origin(kind) is Annotated:
        return members(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [member for option in get_args(kind) for member in members(option)]
    return [kind]


def struct_for(kind: Any, value: object) -> Any:
    """Return the struct of `kind` that a mapping is meant to be, or None."""
    if not isinstance(value, dict):
        return None
    structs = [member for member in members(kind) if is_struct(member)]
    if len(structs) == 1:
        return structs[0]
    configs = ((struct, struct.__struct_config__) for struct in structs)
    return next((s for s, config in configs if value.get(config.tag_field) == config.tag), None)


def keys_of(struct: Any) -> tuple[str, ...]:
    tag_field = struct.__struct_config__.tag_field
    return (*struct.__struct_encode_fields__, *([tag_field] if tag_field else []))


def children(kind: Any, value: object) -> list[tuple[str | int, Any, object]]:
    """Return the key, type and value of each part of `value` that `kind` has a type for."""
    if isinstance(value, dict) and (struct := struct_for(kind, value)):
        fields = fields_of(struct)
        return [(name, fields[name].type, item) for name, item in value.items() if name in fields]
    for member in members(kind):
        origin, inner = get_origin(member), get_args(member)
        if not (isinstance(origin, type) and inner):
            continue
        if isinstance(value, dict) and issubclass(origin, Mapping):
            return [(name, inner[1], item) for name, item in value.items()]
        if isinstance(value, list) and not issubclass(origin, Mapping):
            kinds = inner if origin is tuple and ... not in inner else inner[:1] * len(value)
            return list(zip(range(len(value)), kinds, value, strict=False))
    return []


def unknown_keys(kind: Any, value: Any) -> Iterator[tuple[KeyPath, tuple[str, ...]]]:
    if not isinstance(value, dict | list):
        return
    if struct := struct_for(kind, value):
        known = keys_of(struct)
        yield from (((name,), known) for name in value if name not in known)
    for step, inner_kind, item in children(kind, value):
        for key, known in unknown_keys(inner_kind, item):
            yield (step, *key), known


def suggestion(word: str, choices: Iterable[object], likeness: float = 0.6) -> str:
    """Return " Did you mean …?" for the nearest choice, or nothing if none is near."""
    spellings = {str(choice).lower(): choice for choice in choices}
    near = get_close_matches(word[:100].lower(), spellings, n=1, cutoff=likeness)
    return f" Did you mean {spellings[near[0]]}?" if near else ""


def unknown_key(name: str, known: Sequence[str]) -> str:
    listed = f" The keys here are {', '.join(known)}." if known else ""
    return "unknown key." + (suggestion(name, known) or listed)


def expected(schema: Mapping[str, Any]) -> str:
    """Say what a JSON Schema allows, leaving out what lies inside lists and mappings."""
    if choices := _choices(schema):
        return ("one of " if len(choices) > 1 else "") + ", ".join(map(_spelled, choices))
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(dict.fromkeys(map(expected, options)))
    types = schema.get("type", "object" if "$ref" in schema else [])
    names = " or ".join(_TYPES[name] for name in ([types] if isinstance(types, str) else types))
    bounds = " and ".join(
        text.format(schema[key]) for key, text in _BOUNDS.items() if key in schema
    )
    return (names or "a value") + (f" ({bounds})" if bounds else "")


def mismatch(schema: Mapping[str, Any], value: object) -> str:
    choices = [c for option in (schema, *schema.get("anyOf", ())) for c in _choices(option)]
    if choices and isinstance(value, str):
        is_quoted = any(_spelled(choice) == value for choice in choices)
        hint = UNQUOTE if is_quoted else suggestion(value, choices)
        return f"expected {expected(schema)}, found {value[:40]!r}.{hint}"
    if isinstance(value, str) and not re.search(schema.get("pattern", ""), value):
        return f"expected {expected(schema)}, and this doesn't match."
    return f"expected {expected(schema)}, found {_found(value)}.{_on_quotes(schema, value)}"


def _on_quotes(schema: Mapping[str, Any], value: object) -> str:
    types = [option.get("type") for option in (schema, *schema.get("anyOf", ()))]
    if "string" in types:
        return " Put it in quotes." if isinstance(value, int | float) else ""
    is_quoted = isinstance(value, str) and re.fullmatch(r"-?[0-9.]+|true|false", value)
    wants_bare = any(name in types for name in ("integer", "number", "boolean"))
    return UNQUOTE if is_quoted and wants_bare else ""


def _choices(schema: Mapping[str, Any]) -> list[object]:
    return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))


def _spelled(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _found(value: object) -> str:
    # Free text is never quoted back: it may be a secret under the wrong key.
    if isinstance(value, str):
        return "text" if value else "empty text"
    if isinstance(value, list):
        return f"a list of {len(value)}"
    return (
        "a mapping" if isinstance(value, dict) else "nothing" if value is None else _spelled(value)
    )


def find_problem(kind: Any, value: Any, error: msgspec.ValidationError) -> tuple[KeyPath, str]:
    """Find the key at which a value fails its type. msgspec's own path omits mapping keys."""
    struct = struct_for(kind, value)
    for step, inner_kind, item in children(kind, value):
        try:
            msgspec.convert(item, inner_kind)
        except msgspec.ValidationError as inner_error:
            key, problem = find_problem(inner_kind, item, inner_error)
            return (step, *key), problem
    if struct:
        return _problem_with_keys(struct, value) or ((), str(error))
    configs = [member.__struct_config__ for member in members(kind) if is_struct(member)]
    if configs and isinstance(value, dict):
        tags = {"enum": [config.tag for config in configs]}
        return (configs[0].tag_field,), mismatch(tags, value.get(configs[0].tag_field))
    if "`key`" in str(error):
        return (), f"one of its keys is wrong: {str(error).partition(' - at ')[0]}"
    schema = msgspec.json.schema(kind)
    name = schema.get("$ref", "").rpartition("/")[2]
    return (), mismatch(schema["$defs"][name] if name else schema, value)


def _problem_with_keys(struct: Any, value: dict[str, object]) -> tuple[KeyPath, str] | None:
    known = keys_of(struct)
    strays = [name for name in value if name not in known]
    if strays and struct.__struct_config__.forbid_unknown_fields:
        return (strays[0],), unknown_key(strays[0], known)
    for name, field in fields_of(struct).items():
        if field.required and name not in value:
            for stray in strays:
                if suggestion(stray, [name]):
                    return (stray,), unknown_key(stray, [name])
            return (name,), MISSING
    return None


def json_schema_problem(arguments: object, schema: Mapping[str, Any]) -> str | None:
    """Check the input of a tool that is declared by a JSON Schema."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    # With a registry of its own, the validator fetches no `$ref` from the network.
    validator = Draft202012Validator(dict(schema), registry=Registry())
    error = best_match(validator.iter_errors(arguments))
    return error and f"{error.message[:300]} - at `{error.json_path}`"
