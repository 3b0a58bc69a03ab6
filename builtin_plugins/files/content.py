"""A file's bytes as text and back again, with nothing lost on the way."""

import codecs
import hashlib
import os
from typing import BinaryIO, NamedTuple

from clio_coder.schemas.errors import UserError

MAX_LOADED_BYTES = 16 << 20
"""A larger file is only ever streamed."""
HEAD_BYTES = 8192

# The UTF-32 mark begins with the UTF-16 one, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_ANY_MARK = tuple(mark for mark, _ in _MARKS)


class Encoding(NamedTuple):
    mark: bytes = b""
    codec: str = "utf-8"

    @property
    def is_wide(self) -> bool:
        return self.codec != "utf-8"

    def decode(self, data: bytes) -> str:
        """Bytes that aren't UTF-8 become lone surrogates, which `encode` turns back."""
        try:
            return data[len(self.mark) :].decode(self.codec, self._errors)
        except UnicodeDecodeError:
            raise UserError(f"The file is marked as {self.codec} but is not valid.") from None

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.codec, self._errors)

    @property
    def _errors(self) -> str:
        return "strict" if self.is_wide else "surrogateescape"


_UNMARKED = Encoding()


def encoding_of(data: bytes) -> Encoding | None:
    """Return what a file that begins so is written in, or None if it is binary."""
    encoding = _UNMARKED
    if data.startswith(_ANY_MARK):
        encoding = next(Encoding(mark, codec) for mark, codec in _MARKS if data.startswith(mark))
    return encoding if data.find(0, 0, HEAD_BYTES) < 0 or encoding.is_wide else None


def is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def legible(text: str) -> str:
    """Spell the bytes that aren't UTF-8 as `\\xe9`."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def stamp_of_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def stamp_of(file: BinaryIO) -> str:
    """Return a value that changes when the content does, and leave the file at its start."""
    status = os.fstat(file.fileno())
    if status.st_size > MAX_LOADED_BYTES:
        return f"{status.st_size}@{status.st_mtime_ns}"
    stamp = stamp_of_bytes(file.read(status.st_size))
    file.seek(0)
    return stamp
