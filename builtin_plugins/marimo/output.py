"""What the kernel prints: reading it from the server's stream, and keeping both its ends."""

import json
from collections.abc import AsyncIterable, AsyncIterator

import msgspec

from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError

BYTES_AT_EACH_END = 8_000
MOST_EVENT_MB = 32


class Shown(Data):
    data: object = ""


class KernelEvent(Shown):
    """Something printed, or the end of the run with the value of its last expression."""

    success: bool | None = None
    output: Shown | None = None

    @property
    def text(self) -> str:
        return str((self.output or self).data)


async def read_events(chunks: AsyncIterable[bytes]) -> AsyncIterator[KernelEvent]:
    """marimo sends each event as one line of JSON."""
    line = bytearray()
    async for chunk in chunks:
        for piece in chunk.splitlines(keepends=True):
            line += piece
            if len(line) > MOST_EVENT_MB * 2**20:
                raise UserError(f"The code gave over {MOST_EVENT_MB} MB at once. Print less.")
            if piece.endswith(b"\n"):
                if line.startswith(b"data:"):
                    yield _decoded(line.removeprefix(b"data:"))
                line.clear()


def _decoded(data: bytearray) -> KernelEvent:
    try:
        # Not msgspec's decoder, which refuses the lone surrogates that Python can print.
        return msgspec.convert(json.loads(data), KernelEvent)
    except (ValueError, RecursionError) as error:
        raise UserError(f"marimo's answer can't be read: {error}") from None


class Output:
    def __init__(self) -> None:
        self._head = self._tail = b""
        self._size = 0

    def add(self, text: str) -> None:
        data, room = encodable(text).encode(), BYTES_AT_EACH_END - len(self._head)
        self._size += len(data)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-BYTES_AT_EACH_END:]

    @property
    def text(self) -> str:
        cut = self._size - len(self._head) - len(self._tail)
        middle = f"\n[… {cut:,} bytes cut …]\n".encode() if cut else b""
        return (self._head + middle + self._tail).decode(errors="ignore")
