"""A parsed file, or a part of one, that knows the line of each key."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, overload

import msgspec

from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader.problems import KeyPath, unknown_keys

__all__ = ["Document", "FileError", "KeyPath", "dotted"]

Value = TypeVar("Value")


def dotted(key: KeyPath) -> str:
    """Spell a key as in `targets[0].url`."""
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in key).removeprefix(".")


class FileError(UserError):
    """What is wrong with a user's file, and where."""

    def __init__(self, source: str, problem: str, line: int | None = None, key: KeyPath = ()):
        self.source, self.problem, self.line, self.key = source, problem, line, key
        parts = (source if line is None else f"{source}:{line}", dotted(key), problem)
        super().__init__(": ".join(filter(None, parts)) + ("" if problem[-1:] in ".?" else "."))


class Document(Data):
    source: str
    value: Any
    """Plain dicts, lists and scalars. Keys are always strings."""
    lines: Mapping[KeyPath, int] = {}
    key: KeyPath = ()
    """Where this part lies in the whole file."""

    def at(self, *key: str | int) -> "Document":
        """Return the part under a key. If there is none, its value is None."""
        value = self.value
        for step in key:
            if isinstance(value, list) and isinstance(step, int):
                value = value[step] if step < len(value) else None
            else:
                value = value.get(step) if isinstance(value, dict) else None
        return Document(self.source, value, self.lines, (*self.key, *key))

    @property
    def line(self) -> int | None:
        """The line of this key, or of the nearest one above it that the file has."""
        above = (self.key[:length] for length in range(len(self.key), -1, -1))
        return next((self.lines[key] for key in above if key in self.lines), None)

    def error(self, problem: str) -> FileError:
        """Return an error of the caller's own, placed at this key."""
        return FileError(self.source, problem, self.line, self.key)

    @overload
    def convert(self, kind: type[Value], *, closed: bool = False) -> Value: ...
    @overload
    def convert(self, kind: Any, *, closed: bool = False) -> Any: ...
    def convert(self, kind: Any, *, closed: bool = False) -> Any:
        """Return the value as a msgspec type. With `closed`, every struct refuses unknown keys."""
        if closed:
            for part, known in self.unknown_keys(kind):
                raise part.error(part.describe_unknown(known))
        try:
            return msgspec.convert(self.value, kind)
        except msgspec.ValidationError as error:
            from clio_coder.schemas.reader.problems import find_problem

            key, problem = find_problem(kind, self.value, error)
            raise self.at(*key).error(problem) from None

    def unknown_keys(self, kind: Any) -> Iterator[tuple["Document", tuple[str, ...]]]:
        """Yield each part, at any depth, that `kind` has no field for, and the keys legal there."""
        for key, known in unknown_keys(kind, self.value):
            yield self.at(*key), known

    def describe_unknown(self, known: tuple[str, ...]) -> str:
        from clio_coder.schemas.reader.problems import unknown_key

        return unknown_key(str(self.key[-1]), known)
