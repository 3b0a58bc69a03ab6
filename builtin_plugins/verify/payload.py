"""The numbers that a check prints, or that a reference file holds."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from clio_coder.builtin_plugins.common.text import decoded, one_line
from clio_coder.schemas.checks import Payload

MOST_KEYS = 4096
MOST_ELEMENTS = 1_000_000
MOST_BYTES = 32 << 20
MOST_LEVELS = 16
MOST_DIMENSIONS = 8


class PayloadError(ValueError):
    """Completes the sentence "The output …"."""


class Metrics(NamedTuple):
    values: Payload
    units: dict[str, str]
    shapes: dict[str, tuple[int, ...]]


def from_output(data: bytes, *, nested: bool = False) -> Metrics:
    return metrics_of(json_in(data)[1], nested=nested)


def json_in(output: bytes) -> tuple[str, Any]:
    """Return the text and value of all the output, or else of its first `{` to its last `}`."""
    text = decoded(output)
    try:
        return text, load_json(text)
    except PayloadError:
        inner = text[max(text.find("{"), 0) : text.rfind("}") + 1]
        if not inner.startswith("{"):
            raise PayloadError("holds no JSON object") from None
        return inner, load_json(inner)


def load_json(text: str) -> Any:
    try:
        return json.loads(
            text, parse_int=float, parse_constant=_refuse_constant, object_pairs_hook=_object
        )
    except json.JSONDecodeError as error:
        found = one_line(text[error.pos : error.pos + 30].partition("\n")[0])
        place = f"line {error.lineno}, before `{found}`" if found else f"line {error.lineno}"
        raise PayloadError(f"is not valid JSON at {place}: {error.msg}") from None
    except RecursionError:
        raise PayloadError("is nested too deeply") from None


def metrics_of(value: Any, *, nested: bool) -> Metrics:
    """With `nested`, objects give dotted keys, and arrays and `{value, units}` may hold arrays."""
    if not isinstance(value, dict):
        raise PayloadError(f"is {_kind(value)}, not a JSON object")
    values: dict[str, float | tuple[float, ...]] = {}
    metrics, elements = Metrics(values, {}, {}), 0
    for key, leaf, units in _leaves(value, "", MOST_LEVELS if nested else 0):
        if key in values:
            raise PayloadError(f"has the key {one_line(key, 80)} twice")
        numbers, metrics.shapes[key] = _flatten(key, leaf, MOST_DIMENSIONS if nested else 1)
        values[key] = tuple(numbers) if isinstance(leaf, list) else leaf
        if units is not None:
            metrics.units[key] = units
        elements += len(numbers)
        if len(values) > MOST_KEYS or elements > MOST_ELEMENTS:
            raise PayloadError(f"has over {MOST_KEYS:,} keys or {MOST_ELEMENTS:,} numbers")
    return metrics


def _leaves(tree: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any, str | None]]:
    for name, value in tree.items():
        key = prefix + name.encode(errors="backslashreplace").decode()
        if not (depth and isinstance(value, dict) and value):
            yield key, value, None
        elif value.keys() == {"value", "units"} and isinstance(value["units"], str):
            yield key, value["value"], value["units"]
        else:
            yield from _leaves(value, f"{key}.", depth - 1)


def _flatten(key: str, leaf: Any, most_dimensions: int) -> tuple[list[float], tuple[int, ...]]:
    items, shape = [leaf], list[int]()
    while items and len(shape) < most_dimensions and all(isinstance(i, list) for i in items):
        if len({len(item) for item in items}) > 1:
            raise PayloadError(f"has rows of unequal length under {one_line(key, 80)}")
        shape.append(len(items[0]))
        items = [inner for item in items for inner in item]
    for item in items:
        if not isinstance(item, float):
            raise PayloadError(f"has {_kind(item)} under {one_line(key, 80)}, not a number")
    return items, tuple(shape)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise PayloadError(f"has the key {one_line(key, 80)} twice")
        found[key] = value
    return found


def _refuse_constant(word: str) -> NoReturn:
    raise PayloadError(f"has {word}, which JSON doesn't allow")


def _kind(value: object) -> str:
    kinds = {str: "text", list: "an array", dict: "an object", float: "a number"}
    return kinds.get(type(value)) or json.dumps(value)
