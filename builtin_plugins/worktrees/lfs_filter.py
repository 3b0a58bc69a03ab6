"""A git filter that turns Git LFS pointers into content and back, through the local store alone.

It stands in for git-lfs, which would download, and run programs that a repository names.
Git starts it, and speaks the "long running filter process" protocol of gitattributes(5).
"""

import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

SPEC = b"version https://git-lfs.github.com/spec/v1\n"
POINTER = re.compile(re.escape(SPEC) + rb"oid sha256:([0-9a-f]{64})\nsize \d+\n")
PACKET_BYTES = 65516


def receive() -> Iterator[bytes]:
    while size := int(sys.stdin.buffer.read(4) or b"0", 16):
        yield sys.stdin.buffer.read(size - 4)


def send(packets: Iterable[bytes]) -> None:
    for packet in filter(None, packets):
        sys.stdout.buffer.write(b"%04x%s" % (len(packet) + 4, packet))
    sys.stdout.buffer.write(b"0000")
    sys.stdout.buffer.flush()


def object_path(store: Path, oid: str) -> Path:
    return store / "objects" / oid[:2] / oid[2:4] / oid


def smudge(store: Path, packets: list[bytes]) -> Iterator[bytes]:
    """What was never fetched stays a pointer, as it is in the user's own checkout."""
    pointer = POINTER.fullmatch(packets[0]) if len(packets) == 1 else None
    if not (pointer and (path := object_path(store, pointer[1].decode())).is_file()):
        yield from packets
        return
    with path.open("rb") as file:
        yield from iter(lambda: file.read(PACKET_BYTES), b"")


def clean(store: Path, packets: Iterator[bytes]) -> list[bytes]:
    first = next(packets, b"")
    if not first:
        return []
    if first.startswith(SPEC) and len(first) < 1024:
        return [first, *packets]
    digest = hashlib.sha256()
    (store / "tmp").mkdir(parents=True, exist_ok=True)
    # Not in tmp, which contained commands can write.
    with tempfile.TemporaryDirectory(dir=store) as folder:
        with open(Path(folder, "object"), "wb") as file:
            for packet in chain([first], packets):
                digest.update(packet)
                file.write(packet)
            size = file.tell()
        if not (path := object_path(store, digest.hexdigest())).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            os.replace(file.name, path)
    return [SPEC + f"oid sha256:{digest.hexdigest()}\nsize {size}\n".encode()]


def main(store: Path) -> None:
    list(receive())
    send([b"git-filter-server\n", b"version=2\n"])
    list(receive())
    send([b"capability=clean\n", b"capability=smudge\n"])
    while request := list(receive()):
        is_clean = b"command=clean\n" in request
        content = clean(store, receive()) if is_clean else smudge(store, list(receive()))
        send([b"status=success\n"])
        send(content)
        send([])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
