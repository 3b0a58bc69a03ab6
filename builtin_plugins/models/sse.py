"""Reads server-sent events from bytes, however they are split."""

import codecs
from typing import Any

import msgspec

MAX_EVENT_BYTES = 64 << 20
DONE = {"type": "[DONE]"}


class EventReader:
    def __init__(self) -> None:
        self._partial = bytearray()
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, chunk: bytes) -> list[Any]:
        """Return the events that this chunk completes, or raise ValueError."""
        is_split_ending = self._after_return and chunk.startswith(b"\n")
        self._after_return = chunk.endswith(b"\r")
        events = []
        for piece in chunk[is_split_ending:].splitlines(keepends=True):
            self._partial += piece
            if piece.endswith((b"\n", b"\r")):
                line = bytes(self._partial).rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)
                self._partial.clear()
                events += self._take(line)
        if len(self._partial) > MAX_EVENT_BYTES:
            raise ValueError("an event is larger than 64 MiB")
        return events

    def finish(self) -> list[Any]:
        """Return a last event that lacks only the blank line after it."""
        try:
            return self.feed(b"\r\r")
        except ValueError:
            return []

    def _take(self, line: bytes) -> list[Any]:
        field, _, value = line.partition(b":")
        if field == b"data":
            self._data.append(value)
        elif field == b"error":  # How older releases of llama.cpp report one.
            return [{"error": decode(value)}]
        elif not line:
            data, self._data = b"\n".join(self._data).strip(), []
            if data:
                return [DONE if data == b"[DONE]" else decode(data)]
        return []


def decode(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:
        import json

        # Servers that work in tokens can cut a character in half, or write NaN.
        return json.loads(data.decode(errors="replace"))
