"""The words for what is wrong, the same whether a type or a JSON Schema found it."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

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
