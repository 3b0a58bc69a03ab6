"""The numbers that a check prints, and whether they agree within a tolerance."""

import json
import math
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from clio_coder.builtin_plugins.common.text import decoded, one_line
from clio_coder.schemas.checks import Bounds, Check, Payload, Tolerance

MAX_KEYS = 4096
MAX_ELEMENTS = 1_000_000
MAX_BYTES = 32 << 20
MAX_LEVELS = 16
MAX_DIMENSIONS = 8
Value = float | tuple[float, ...]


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
    for key, leaf, units in _leaves(value, "", MAX_LEVELS if nested else 0):
        if key in values:
            raise PayloadError(f"has the key {one_line(key, 80)} twice")
        numbers, metrics.shapes[key] = _flatten(key, leaf, MAX_DIMENSIONS if nested else 1)
        values[key] = tuple(numbers) if isinstance(leaf, list) else leaf
        if units is not None:
            metrics.units[key] = units
        elements += len(numbers)
        if len(values) > MAX_KEYS or elements > MAX_ELEMENTS:
            raise PayloadError(f"has over {MAX_KEYS:,} keys or {MAX_ELEMENTS:,} numbers")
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


def _flatten(key: str, leaf: Any, max_dimensions: int) -> tuple[list[float], tuple[int, ...]]:
    items, shape = [leaf], list[int]()
    while items and len(shape) < max_dimensions and all(isinstance(i, list) for i in items):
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


def differences(actual: Metrics, expected: Metrics, tolerance: Tolerance) -> Iterator[str]:
    """Yield one line for each key that fails."""
    if not expected.values:
        yield "there are no numbers to compare"
    for key, wanted in expected.values.items():
        if key not in actual.values:
            yield f"{key} is missing"
        elif actual.shapes[key] != expected.shapes[key]:
            yield f"{key} is {_shape(actual.shapes[key])}, not {_shape(expected.shapes[key])}"
        elif (units := actual.units.get(key)) != expected.units.get(key, units):
            yield f"{key} is in {units or 'no units'}, not {expected.units[key]}"
        elif problem := _compare(actual.values[key], wanted, _bounds_for(key, tolerance)):
            yield key + problem
    yield from (f"{key} was not expected" for key in actual.values if key not in expected.values)
    yield from (
        f"{k} has a tolerance but no value" for k in tolerance.keys.keys() - expected.values
    )


def unit_and_shape_errors(actual: Metrics, check: Check) -> Iterator[str]:
    """Yield where the output departs from the units and shapes that the check declares."""
    for key, units in check.units.items():
        if actual.units.get(key) != units:
            yield f"{key} is in {actual.units.get(key, 'no units')}, not {units}"
    for key, shape in check.shapes.items():
        if actual.shapes.get(key) != shape:
            found = _shape(actual.shapes[key]) if key in actual.shapes else "missing"
            yield f"{key} is {found}, not {_shape(shape)}"


def agrees(actual: float, expected: float, bounds: Bounds) -> bool:
    if not (math.isfinite(actual) and math.isfinite(expected)):
        return bounds.non_finite == "match" and actual == expected
    gap, met = abs(actual - expected), []
    if bounds.relative is not None:
        met.append(gap / abs(expected) <= bounds.relative if expected else gap == 0)
    if bounds.absolute is not None:
        met.append(gap <= bounds.absolute)
    if bounds.ulp is not None:
        met.append(abs(_rank(actual) - _rank(expected)) <= bounds.ulp)
    return any(met) if bounds.combine == "any" else all(met)


def _bounds_for(key: str, tolerance: Tolerance) -> Bounds:
    own = tolerance.keys.get(key, tolerance)
    combine, non_finite = own.combine or tolerance.combine, own.non_finite or tolerance.non_finite
    return Bounds(own.relative, own.absolute, own.ulp, combine, non_finite)


def _compare(actual: Value, expected: Value, bounds: Bounds) -> str:
    pairs = list(zip(_numbers(actual), _numbers(expected), strict=True))
    if not pairs:
        return " is empty"
    wrong = [index for index, pair in enumerate(pairs) if not agrees(*pair, bounds)]
    if not wrong:
        return ""
    found, wanted = pairs[wrong[0]]
    problem = f" is {found!r}, expected {wanted!r}"
    if isinstance(expected, tuple):
        return f"[{wrong[0]}]{problem} ({len(wrong):,} of {len(pairs):,} differ)"
    return problem


def _numbers(value: Value) -> tuple[float, ...]:
    return value if isinstance(value, tuple) else (value,)


def _rank(number: float) -> int:
    """Number the floats in their order, so that neighbours differ by one and both zeros are 0."""
    (bits,) = struct.unpack("<q", struct.pack("<d", abs(number)))
    return int(-bits if number < 0 else bits)


def _shape(shape: tuple[int, ...]) -> str:
    return f"an array of {'×'.join(map(str, shape))}" if shape else "one number"
