"""Writes git objects, loose or in packs.

libgit2 only reads here. It holds the interpreter's lock while it compresses, which would stall the
screen, and on a full disk it reports a commit as made that it could not write. A file for each
object would use up an inode quota, so anything sizeable goes into a pack: see gitformat-pack(5).
"""

import hashlib
import shutil
import stat
import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterable
from pathlib import Path

from pygit2 import OdbBackendLoose, OdbBackendPack, Oid
from pygit2.enums import FileMode, ObjectType

from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.rewind.records import MB
from clio_coder.schemas.errors import UserError

PACK_BYTES = 8 * MB
PACK_OBJECTS = 20_000
LOOSE_BYTES = MB // 4
LOOSE_OBJECTS = 50
INDEX_HEADER = b"\xfftOc\0\0\0\2"
FANOUT = struct.Struct(">256I")
ID_BYTES = 20
_WORDS = {kind: kind.name.lower().encode() for kind in ObjectType}


def object_id(kind: ObjectType, data: bytes) -> bytes:
    digest = hashlib.sha1(_loose_header(kind, data), usedforsecurity=False)
    digest.update(data)
    return digest.digest()


def _loose_header(kind: ObjectType, data: bytes) -> bytes:
    return b"%s %d\0" % (_WORDS[kind], len(data))


def write_loose(objects: Path, kind: ObjectType, data: bytes) -> bytes:
    id_ = object_id(kind, data)
    path = objects / id_[:1].hex() / id_[1:].hex()
    write_unsynced(objects, path, zlib.compress(_loose_header(kind, data) + data, 1))
    return id_


def write_unsynced(objects: Path, path: Path, data: bytes) -> None:
    """Write a file of the store whole or not at all. The next to open the store clears drafts."""
    draft = objects / "tmp_draft"
    draft.write_bytes(data)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.replace(path)


def encode_tree(entries: Iterable[tuple[bytes, int, bytes]]) -> bytes:
    """Spell a git tree of (name, `st_mode`, id)."""
    ordered = sorted(entries, key=lambda e: e[0] + b"/" if stat.S_ISDIR(e[1]) else e[0])
    return b"".join(b"%o %s\0%s" % (_git_mode(mode), name, id_) for name, mode, id_ in ordered)


def _git_mode(mode: int) -> int:
    if not stat.S_ISREG(mode):
        return stat.S_IFMT(mode)
    return FileMode.BLOB_EXECUTABLE if mode & stat.S_IXUSR else FileMode.BLOB


class ObjectWriter:
    """Collects objects. None is sure to be on disk before `flush`."""

    def __init__(self, objects: Path, reserve: int) -> None:
        self._folder, self._reserve = objects, reserve
        # Asked directly, since a repository lists all packs anew whenever an object is missing.
        self._packed = OdbBackendPack(self._folder)
        self._loose = OdbBackendLoose(self._folder, -1, False)
        self._waiting: dict[bytes, tuple[ObjectType, bytes]] = {}
        self._waiting_bytes = 0
        self.written = 0

    def add(self, kind: ObjectType, data: bytes, *, again: bool = False) -> bytes:
        """Return the object's id. It is written if the store lacks it, or `again`."""
        id_ = object_id(kind, data)
        oid = Oid(id_)
        if again or not (self._packed.exists(oid) or self._loose.exists(oid)):
            self._waiting[id_] = kind, data
            self._waiting_bytes += len(data)
            if self._waiting_bytes > PACK_BYTES or len(self._waiting) >= PACK_OBJECTS:
                self.flush()
        return id_

    def flush(self, *, packed: bool = False) -> None:
        if not self._waiting:
            return
        if shutil.disk_usage(self._folder).free - self._waiting_bytes < self._reserve:
            raise UserError(
                f"The disk of {self._folder.parents[2]} would have less than "
                f"{self._reserve // MB:,} MB free. Free some space, or set safety.snapshotDir "
                "or safety.snapshotLimits.reserveMb."
            )
        if packed or len(self._waiting) > LOOSE_OBJECTS or self._waiting_bytes > LOOSE_BYTES:
            _write_pack(self._folder / "pack", self._waiting)
            self._packed.refresh()
        else:
            for kind, data in self._waiting.values():
                write_loose(self._folder, kind, data)
        self.written += self._waiting_bytes
        self._waiting, self._waiting_bytes = {}, 0


def _write_pack(folder: Path, objects: dict[bytes, tuple[ObjectType, bytes]]) -> None:
    ids = sorted(objects)
    pack = bytearray(b"PACK" + struct.pack(">II", 2, len(ids)))
    checks, offsets = [], []
    for id_ in ids:
        kind, data = objects.pop(id_)
        record = _packed_header(kind, len(data)) + zlib.compress(data, 1)
        checks.append(zlib.crc32(record))
        offsets.append(len(pack))
        pack += record
    checksum = hashlib.sha1(pack, usedforsecurity=False).digest()
    pack += checksum
    fanout = FANOUT.pack(*(bisect_right(ids, byte, key=lambda i: i[0]) for byte in range(256)))
    numbers = struct.pack(f">{2 * len(ids)}I", *checks, *offsets)
    index = b"".join([INDEX_HEADER, fanout, *ids, numbers, checksum])
    index += hashlib.sha1(index, usedforsecurity=False).digest()
    # A pack counts from the moment that its index exists.
    write_atomically(folder / f"pack-{checksum.hex()}.pack", bytes(pack))
    write_atomically(folder / f"pack-{checksum.hex()}.idx", index)


def _packed_header(kind: ObjectType, size: int) -> bytes:
    header = bytearray([kind << 4 | size & 0x0F])
    size >>= 4
    while size:
        header[-1] |= 0x80
        header.append(size & 0x7F)
        size >>= 7
    return bytes(header)


def packed_ids(index: Path) -> list[bytes]:
    data = index.read_bytes()
    start = len(INDEX_HEADER) + FANOUT.size
    end = start + ID_BYTES * FANOUT.unpack_from(data, len(INDEX_HEADER))[-1]
    return [data[at : at + ID_BYTES] for at in range(start, end, ID_BYTES)]
