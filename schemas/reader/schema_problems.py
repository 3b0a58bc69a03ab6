"""Puts what jsonschema finds into our words, each at the key that is at fault."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators

from clio_coder.schemas.reader import problems
from clio_coder.schemas.reader.problems import KeyPath

_OF_ONE_VALUE = re.compile(r"type|enum|const|pattern|(exclusive)?m(in|ax)\w+", re.IGNORECASE)


def find_problems(schema: Mapping[str, Any], value: Any) -> list[tuple[KeyPath, str]]:
    validator = validators.validator_for(schema, Draft202012Validator)(schema)
    found = (problem for error in validator.iter_errors(value) for problem in _explain(error))
    return list(dict.fromkeys(found))


def _explain(error: Any) -> Iterator[tuple[KeyPath, str]]:
    key, schema, value = tuple(error.absolute_path), error.schema, error.instance
    if error.context:
        yield from _explain_options(error)
    elif "propertyNames" in error.absolute_schema_path:
        yield (*key, value), f"as a key, {problems.mismatch(schema, value)}"
    elif error.validator == "additionalProperties":
        known, patterns = list(schema.get("properties", ())), schema.get("patternProperties", ())
        for name in value:
            if name not in known and not any(re.search(pattern, name) for pattern in patterns):
                yield (*key, name), problems.unknown_key(name, known)
    elif error.validator == "required":
        for name in error.validator_value:
            if name not in value:
                yield (*key, name), problems.MISSING
    elif error.validator == "uniqueItems":
        yield key, "an item is listed twice"
    elif _OF_ONE_VALUE.fullmatch(error.validator or ""):
        yield key, problems.mismatch(schema, value)
    else:
        yield key, "isn't allowed here" if error.validator in (None, "not") else error.message[:300]


def _explain_options(error: Any) -> Iterator[tuple[KeyPath, str]]:
    """Explain an `anyOf` or `oneOf` by the option that the user most likely meant."""
    options: dict[int, list[ValidationError]] = {}
    for inner in error.context:
        options.setdefault(inner.relative_schema_path[0], []).append(inner)
    meant = [errors for errors in options.values() if not any(map(_is_other_kind, errors))]
    if meant:
        for inner in min(meant, key=lambda errors: (any(map(_is_wrong_tag, errors)), len(errors))):
            yield from _explain(inner)
    else:
        allowed = [next(filter(_is_other_kind, errors)).schema for errors in options.values()]
        yield tuple(error.absolute_path), problems.mismatch({"anyOf": allowed}, error.instance)


def _is_other_kind(error: Any) -> bool:
    return not error.relative_path and error.validator in ("type", "enum", "const")


def _is_wrong_tag(error: Any) -> bool:
    return len(error.relative_path) == 1 and error.validator in ("enum", "const")
