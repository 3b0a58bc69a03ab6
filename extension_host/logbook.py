"""What an extension prints, kept in a file without its secrets."""

import json
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus

MAX_BYTES, MAX_LINE_BYTES, KEPT_CHARACTERS = 1 << 20, 1 << 16, 1 << 16
MARK = "[redacted:known]"


def spellings(secrets: Iterable[str]) -> list[str]:
    """Return each secret also as JSON, Python and an address write it, the longest first."""
    forms = (
        form
        for secret in filter(None, secrets)
        for form in (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], *_quoted(secret))
    )
    return sorted(set(forms), key=len, reverse=True)


def _quoted(secret: str) -> tuple[str, ...]:
    return quote(secret), quote(secret, safe=""), quote_plus(secret)


def without(secrets: Collection[str], value: Any) -> Any:
    """Return a JSON value with the secrets taken out."""
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, MARK)
    elif secrets and isinstance(value, dict):
        return {without(secrets, key): without(secrets, part) for key, part in value.items()}
    elif secrets and isinstance(value, list):
        return [without(secrets, part) for part in value]
    return value


class Logbook:
    """Past its size the file moves to `log.1`, in place of the one before."""

    def __init__(self, path: Path | None, clean: Callable[[str], str]) -> None:
        self._path, self._clean, self._pending = path, clean, b""
        self.text = ""
        """The last of what this run printed."""

    def add(self, data: bytes) -> None:
        """Only whole lines are written, so that no secret is cut in two. Nothing ends the last."""
        lines, _, self._pending = (self._pending + (data or b"\n")).rpartition(b"\n")
        self._pending = self._pending[:MAX_LINE_BYTES]
        if not lines:
            return
        text = self._clean(lines.decode(errors="replace")) + "\n"
        self.text = (self.text + text)[-KEPT_CHARACTERS:]
        if self._path:
            with suppress(OSError):
                self._write(self._path, text)

    def _write(self, path: Path, text: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(text.encode(errors="replace"))
            if file.tell() > MAX_BYTES:
                path.replace(path.with_suffix(".1"))
