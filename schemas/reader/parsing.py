"""Builds values from libyaml's events.

PyYAML's own loaders follow YAML 1.1, take duplicate keys, forget lines and recurse without limit.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import yaml

from clio_coder.schemas.reader.document import Document, FileError, KeyPath

MAX_DEPTH = 64
MAX_VALUES = 100_000
MAX_CHARACTERS = 16 * 1024 * 1024
"""Both count an alias as all that it stands for."""

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_ESCAPES = rb"\\\\|(\\ud[89ab]\w\w\\ud[c-f]\w\w)"
_STAR = "Put text that starts with * in quotes"
_CORE_TAG = "tag:yaml.org,2002:"
_WORDS = {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
} | {"": None, "~": None}
_NUMBERS: tuple[tuple[str, Callable[[str], float]], ...] = (
    (r"[-+]?[0-9]{1,300}", int),
    (r"0o[0-7]{1,300}|0x[0-9a-fA-F]{1,300}", lambda text: int(text, 0)),
    (r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?", float),
    (r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)", lambda text: float(text.replace(".", ""))),
)


def parse(data: bytes, source: str, aliases: bool, first_line: int) -> Document:
    try:
        return _Builder(yaml.parse(data, _LOADER), source, aliases, first_line).document()
    except yaml.MarkedYAMLError as error:
        if "Unicode character escape" in str(error.problem) and _is_json(data):
            joined = re.sub(_ESCAPES, _join_pair, data, flags=re.IGNORECASE)
            if joined != data:
                return parse(joined, source, aliases, first_line)
        raise _syntax_error(error, source, first_line) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + first_line
        raise FileError(source, f"{error.reason}. Save the file as UTF-8 text", line) from None


def _is_json(data: bytes) -> bool:
    try:
        msgspec.json.decode(data)
    except (ValueError, RecursionError):
        return False
    return True


def _join_pair(found: re.Match[bytes]) -> bytes:
    """JSON writes an emoji as a pair of escapes, and libyaml takes it only as one."""
    return b"\\U%08x" % ord(msgspec.json.decode(b'"%s"' % found[1])) if found[1] else found[0]


def _syntax_error(error: yaml.MarkedYAMLError, source: str, first_line: int) -> FileError:
    # The text of the line stays out of the message, for it may hold a key.
    is_json = source.lower().endswith(".json")
    problem = f"not valid {'JSON' if is_json else 'YAML'}: {error.problem}"
    if error.context and error.context_mark:
        problem += f" ({error.context}, from line {error.context_mark.line + first_line})"
    if is_json:
        problem += ". Check the quotes, commas and brackets"
    elif "cannot start any token" in problem:
        problem += ". Indent with spaces, not tabs, and quote a value that starts with @, ` or %"
    elif "scanning an alias" in problem:
        problem += f". {_STAR}"
    elif "mapping values" in problem:
        problem += ". Check the indentation, and quote a value that holds ': '"
    mark = error.problem_mark
    return FileError(source, problem, mark.line + first_line if mark else None)


def _plain(text: str) -> object:
    """Resolve an unquoted scalar by the core schema of YAML 1.2."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] in "0123456789+-.":
        for pattern, number in _NUMBERS:
            if re.fullmatch(pattern, text):
                return number(text)
    return text


class _Builder:
    def __init__(self, events: Iterator[Any], source: str, aliases: bool, first_line: int) -> None:
        self._events, self._source = events, source
        self._allows_aliases, self._first_line = aliases, first_line
        self._lines: dict[KeyPath, int] = {}
        self._anchors: dict[str, object] = {}
        self._values = self._characters = 0

    def document(self) -> Document:
        value = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                if not self._lines:
                    self._lines[()] = self._line(event)
                    value = self._build(event, ())
                elif self._build(event, ()) is not None:
                    raise self._error(event, (), "a second document starts here. Remove the ---")
        return Document(self._source, value, self._lines)

    def _build(self, event: Any, key: KeyPath) -> object:
        if isinstance(event, yaml.AliasEvent):
            return self._follow(event, key)
        self._count(event, key, getattr(event, "value", ""))
        tag = (event.tag or "").replace(_CORE_TAG, "!!")
        if tag not in ("", "!", "!!str", "!!int", "!!float", "!!bool", "!!null", "!!map", "!!seq"):
            raise self._error(event, key, f"the tag {tag} isn't supported. Quote it, if it is text")
        value: object
        if isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(key)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(key)
        else:
            is_text = tag in ("!", "!!str") or (event.style and not tag)
            value = event.value if is_text else _plain(event.value)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _mapping(self, key: KeyPath) -> dict[str, object]:
        mapping: dict[str, object] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, key, "a key must be plain text")
            inner = (*key, event.value)
            if event.value in mapping:
                raise self._error(event, inner, f"already set on line {self._lines[inner]}")
            self._lines[inner] = self._line(event)
            mapping[event.value] = self._build(next(self._events), inner)
        return mapping

    def _sequence(self, key: KeyPath) -> list[object]:
        items: list[object] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            inner = (*key, len(items))
            self._lines[inner] = self._line(event)
            items.append(self._build(event, inner))
        return items

    def _follow(self, event: Any, key: KeyPath) -> object:
        if not self._allows_aliases or event.anchor not in self._anchors:
            cause = "names no earlier anchor" if self._allows_aliases else "isn't allowed here"
            problem = f"the alias *{event.anchor} {cause}. Write the value out. {_STAR}"
            raise self._error(event, key, problem)
        return self._copy(self._anchors[event.anchor], event, key)

    def _copy(self, value: object, event: Any, key: KeyPath) -> object:
        self._count(event, key, f"{key[-1:]}{value if isinstance(value, str) else ''}")
        if isinstance(value, dict):
            return {name: self._copy(item, event, (*key, name)) for name, item in value.items()}
        if isinstance(value, list):
            return [self._copy(item, event, (*key, index)) for index, item in enumerate(value)]
        return value

    def _count(self, event: Any, key: KeyPath, text: str) -> None:
        self._values += 1
        self._characters += len(text)
        if len(key) > MAX_DEPTH:
            raise self._error(event, (), f"nested deeper than the limit of {MAX_DEPTH} levels")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
            raise self._error(event, (), f"holds more than the limit of {limit}, counting aliases")

    def _line(self, event: Any) -> int:
        return int(event.start_mark.line) + self._first_line

    def _error(self, event: Any, key: KeyPath, problem: str) -> FileError:
        return FileError(self._source, problem, self._line(event), key)
