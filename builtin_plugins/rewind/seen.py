"""What a walk remembers of each folder, so that the next one can pass over what is unchanged."""

import contextlib
from pathlib import Path

from msgspec import DecodeError, Raw, Struct, msgpack

from clio_coder.builtin_plugins.common.atomic import write_atomically
from clio_coder.builtin_plugins.rewind.records import Entry, Why


class Contents(Struct, array_like=True, gc=False):
    """The names in a folder. They stand for as long as its stamp and its rules do."""

    stamp: int
    rules: bytes
    is_checkout: bool
    has_rules: bool
    files: bytes
    """Joined by slashes, which takes a third of the memory of a list."""
    folders: list[bytes]
    left_out: dict[bytes, Why]


class Seen(Struct, array_like=True, gc=False):
    """What the last walk made of a folder."""

    contents: Contents
    files: bytes
    stamps: bytes
    """One for each of `files`, which unlike `contents.files` has those saved though ignored."""
    folders: dict[bytes, Entry]
    left_out: dict[bytes, Why]
    count: int = 0
    size: int = 0
    listing: bytes = b""
    tree: bytes = b""


class Cache(Struct):
    """A walk's result on disk, which spares the next process from reading every file."""

    listing: bytes
    """The workspace's. Retention keeps all that it leads to."""
    folders: Raw


def save_cache(path: Path, listing: bytes, folders: dict[bytes, Seen]) -> None:
    write_atomically(path, msgpack.encode(Cache(listing, Raw(msgpack.encode(folders)))))


def read_cache(path: Path) -> Cache | None:
    with contextlib.suppress(FileNotFoundError, DecodeError):
        return msgpack.decode(path.read_bytes(), type=Cache)
    return None


def cached_folders(path: Path) -> dict[bytes, Seen]:
    if cache := read_cache(path):
        with contextlib.suppress(DecodeError):
            return msgpack.decode(cache.folders, type=dict[bytes, Seen])
    return {}
