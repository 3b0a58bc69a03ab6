"""The base of the SDK's values. Dataclasses would double an extension's time to start."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from typing import dataclass_transform
else:
    dataclass_transform = lambda **_: lambda cls: cls  # noqa: E731  Python 3.10 lacks it.


class Unset(Enum):
    UNSET = "UNSET"

    def __repr__(self) -> str:
        return "UNSET"

    def __bool__(self) -> bool:
        return False


UNSET = Unset.UNSET
"""Leaves a slot as it is, where None clears it."""


@dataclass_transform(frozen_default=True)
class Record:
    """Its annotated attributes are its fields, as in a frozen dataclass."""

    _positional: ClassVar[tuple[str, ...]] = ()
    _named: ClassVar[tuple[str, ...]] = ()
    _tag: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls, *, kw_only: bool = False, **tag: str) -> None:
        own, cls._tag = tuple(cls.__annotations__), tag
        cls._named += own if kw_only else ()
        cls._positional += () if kw_only else own

    def __init__(self, *values: Any, **named: Any) -> None:
        kind, fields = type(self), self._positional + self._named
        given = dict(zip(self._positional, values, strict=False))
        if len(given) < len(values) or given.keys() & named or named.keys() - set(fields):
            raise TypeError(f"{kind.__name__} takes these, once each: {', '.join(fields)}.")
        given |= named
        if missing := [name for name in fields if name not in given and not hasattr(kind, name)]:
            raise TypeError(f"{kind.__name__} needs {', '.join(missing)}.")
        vars(self).update({name: given.get(name, getattr(kind, name, None)) for name in fields})

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A {type(self).__name__} can't be changed. Make a new one.")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and to_json(self) == to_json(other)

    def __hash__(self) -> int:
        return hash(repr(to_json(self)))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


def camel(name: str) -> str:
    return re.sub("_(.)", lambda found: found[1].upper(), name)


def to_json(value: Any) -> Any:
    """Return plain values for what a handler returned, NumPy's and dataclasses included."""
    if isinstance(value, Record):
        kind = type(value)
        given = (pair for pair in vars(value).items() if pair[1] is not getattr(kind, pair[0], ...))
        return kind._tag | {camel(name): to_json(part) for name, part in given}
    if isinstance(value, Enum):
        return to_json(value.value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {to_json(key): to_json(part) for key, part in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [to_json(part) for part in value]
    return _other_to_json(value)


def _other_to_json(value: Any) -> Any:
    if fields := getattr(value, "__dataclass_fields__", getattr(value, "__struct_fields__", None)):
        return {name: to_json(getattr(value, name)) for name in fields}
    if isinstance(value, bytes):
        import base64

        return base64.b64encode(value).decode()
    if convert := getattr(value, "tolist", None) or getattr(value, "isoformat", None):
        return to_json(convert())
    if type(value).__name__ in ("Decimal", "UUID", "PosixPath"):
        return str(value)
    raise TypeError(f"A {type(value).__name__} can't be sent as JSON.")
