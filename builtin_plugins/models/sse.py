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
        self._data_bytes = 0
        self._after_return = False

    def feed(self, chunk: bytes) -> list[Any]:
        """Return the events that this chunk completes, or raise ValueError."""
        # A CRLF may be split between two chunks.
        fresh = chunk.removeprefix(b"\n") if self._after_return else chunk
        self._after_return = chunk.endswith(b"\r")
        events = []
        for piece in fresh.splitlines(keepends=True):
            self._partial += piece
            if piece.endswith((b"\n", b"\r")):
                line = bytes(self._partial).rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)
                self._partial.clear()
                events += self._take(line)
        if len(self._partial) + self._data_bytes > MAX_EVENT_BYTES:
            raise ValueError(f"an event is larger than {MAX_EVENT_BYTES:,} bytes")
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
            self._data_bytes += len(line)
        elif field == b"error":  # How older releases of llama.cpp report one.
            return [{"error": decode(value)}]
        elif not line:
            data = b"\n".join(self._data).strip()
            self._data, self._data_bytes = [], 0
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
