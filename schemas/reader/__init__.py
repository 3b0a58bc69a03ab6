"""The one reader of files that users write: YAML 1.2, and so JSON too.

    document = read_file(path)                      # or read_bytes(data, name)
    hooks = document.at("hooks").convert(list[Hook])
    raise document.at("hooks", 2, "cwd").error("must lie inside the workspace")

Every failure is a `FileError` that reads `file:line: key: problem`.
"""

import codecs
import errno
import os
import stat
from pathlib import Path

from clio_coder.schemas.reader.document import Document, FileError, KeyPath, dotted

__all__ = [
    "Document",
    "FileError",
    "KeyPath",
    "dotted",
    "encoding_of",
    "load_bytes",
    "read_bytes",
    "read_file",
]

MAX_BYTES = 1024 * 1024


def read_file(path: Path, *, max_bytes: int = MAX_BYTES, aliases: bool = True) -> Document:
    """Parse a file. A missing one raises `FileNotFoundError`, which is often no error."""
    return read_bytes(load_bytes(path, max_bytes), path, max_bytes=max_bytes, aliases=aliases)


def read_bytes(
    data: bytes | str,
    source: Path | str,
    *,
    max_bytes: int = MAX_BYTES,
    aliases: bool = True,
    first_line: int = 1,
) -> Document:
    """Parse what came from `source`, where it began at `first_line`. Empty, its value is None."""
    from clio_coder.schemas.reader.parsing import parse

    if isinstance(data, str):
        data = data.encode(errors="backslashreplace")
    _check_size(data, source, max_bytes)
    return parse(data, str(source), aliases, first_line)


def load_bytes(path: Path, max_bytes: int = MAX_BYTES) -> bytes:
    """Return a file's bytes, never waiting on a pipe or reading a device without end."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as f:
            if not stat.S_ISREG(os.fstat(f.fileno()).st_mode):
                raise FileError(str(path), "is not a regular file")
            data = f.read(max_bytes + 1)
    except OSError as error:
        if error.errno == errno.ENOENT:
            raise
        raise FileError(str(path), f"can't be read: {error.strerror}") from None
    _check_size(data, path, max_bytes)
    return data


def encoding_of(data: bytes) -> str:
    """Return the encoding that the parser takes these bytes in, for rewriting them."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"


def _check_size(data: bytes, source: Path | str, max_bytes: int) -> None:
    if len(data) > max_bytes:
        raise FileError(str(source), f"is larger than the limit of {max_bytes:,} bytes")
