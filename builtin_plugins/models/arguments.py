"""Reads the arguments of a call, mending slips of spelling but never making up an ending."""

import re
import warnings
from contextlib import suppress
from typing import Any

import msgspec

CUT_OFF = (
    "The arguments were cut off before their end, so the call did not run. "
    "Split the work into smaller calls."
)
NOT_AN_OBJECT = "The arguments are not one JSON object, so the call did not run. Send it again."
STRING = r'"(?:[^"\\]|\\.)*+"'
PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


def read_arguments(text: str) -> tuple[dict[str, Any], str]:
    """Return the arguments, or nothing and the problem to tell the model."""
    for read in (msgspec.json.decode, _read_loose_json, _read_python):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            # Encoding proves that the value can be journalled and sent back.
            value = msgspec.json.decode(msgspec.json.encode(read(text.strip() or "{}")))
            if isinstance(value, str):
                return read_arguments(value)
            if isinstance(value, dict | None):
                return value or {}, ""
    return {}, CUT_OFF if _is_left_open(text) else NOT_AN_OBJECT


def _read_loose_json(text: str) -> Any:
    import json

    text = re.sub(r"\A```\w*|```\Z", "", text).strip()
    slips = rf"{STRING}|\".*|,(?=\s*[}}\]])|\b[A-Za-z_]\w*+(\s*:)?"
    text = re.sub(slips, _mend, text, flags=re.DOTALL)
    value, end = json.JSONDecoder(strict=False).raw_decode(text)
    # Some servers send the whole arguments once more after their pieces.
    if text[end:].strip("}] \n") and text[end:].strip() != text[:end]:
        raise ValueError("more than one value")
    return value


def _mend(found: re.Match[str]) -> str:
    token = found[0]
    if token.startswith('"'):
        escapes = r'(\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4}))|\\(\'?)'
        return re.sub(escapes, lambda escape: escape[1] or escape[2] or "\\\\", token)
    if found[1]:
        return f'"{token[:-1].strip()}":'
    return "" if token == "," else PYTHON_WORDS.get(token, token)


def _read_python(text: str) -> Any:
    import ast

    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text)


def _is_left_open(text: str) -> bool:
    bare = re.sub(rf'{STRING}|(").*', r"\1", text, flags=re.DOTALL)
    return '"' in bare or sum(map(bare.count, "{[")) > sum(map(bare.count, "}]"))
