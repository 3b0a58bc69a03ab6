"""A workspace's private git store, and adding objects to it."""

import contextlib
import errno
import hashlib
import os
import shutil
import stat
import struct
import time
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec
import pygit2
from msgspec.structs import replace
from pygit2 import OdbBackendLoose, OdbBackendPack, Oid
from pygit2.enums import FileMode, ObjectType, RepositoryOpenFlag

from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.locks import try_lock
from clio_coder.builtin_plugins.rewind.records import MB, Listing, Restoring, Snapshot
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import NewerFormat, UserError

# Adds objects to a git store. libgit2 only reads here. It holds the interpreter's lock while it
# compresses, which would stall the screen, and on a full disk it reports a commit as made that it
# could not write. A file for each object would use up an inode quota, so anything sizeable goes
# into a pack: see gitformat-pack(5).

PACK_BYTES = 8 * MB
PACK_OBJECTS = 20_000
LOOSE_BYTES = MB // 4
LOOSE_OBJECTS = 50
INDEX_HEADER = b"\xfftOc\0\0\0\2"
FANOUT = struct.Struct(">256I")
ID_BYTES = 20
_WORDS = {kind: kind.name.lower().encode() for kind in ObjectType}
VERSION = 1
REFS = "git/refs/clio-coder/snapshots"
CACHE, LOGS = "cache", "undo"
REMEDIES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), " Free some space, or set safety.snapshotDir."),
    **dict.fromkeys((errno.ENOLCK, errno.ENOSYS), " Set safety.snapshotDir to a disk with locks."),
}
Pulse = Callable[[], None]
"""Called often during long work. It raises once nobody waits for that work."""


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


# One workspace's private git store. Sessions and processes take turns at it.


class Header(Data):
    version: int
    generation: str = ""
    """Changes before objects are removed, which ends what any process remembers of them."""
    tidied: float = 0


def store_folder(root: Path, workspace: Path) -> Path:
    return root / "stores" / hashlib.sha256(os.fsencode(workspace)).hexdigest()[:24]


@contextlib.contextmanager
def opened(folder: Path, pulse: Pulse) -> Iterator["SnapshotStore"]:
    """Hold a store, making it if need be. Whatever goes wrong meanwhile becomes a UserError."""
    try:
        with locked(folder, pulse):
            store = SnapshotStore(folder)
            try:
                yield store
            finally:
                store.git.free()
    except OSError as error:
        place = os.fsdecode(error.filename or folder)
        remedy = REMEDIES.get(error.errno or 0, "")
        raise UserError(f"Could not use {place}: {error.strerror or error}.{remedy}") from error
    except (pygit2.GitError, msgspec.DecodeError) as error:
        raise _damaged(folder, str(error)) from error


@contextlib.contextmanager
def locked(folder: Path, pulse: Pulse) -> Iterator[None]:
    while True:
        for level in (folder.parents[2], folder.parents[1], folder.parent, folder):
            level.mkdir(0o700, parents=True, exist_ok=True)
        with (folder / "lock").open("ab") as lock:
            # Retention may have removed the store since we opened its lock.
            if try_lock(lock) and os.fstat(lock.fileno()).st_nlink:
                os.utime(lock.fileno())
                yield
                return
        pulse()
        time.sleep(0.02)


def _damaged(folder: Path, cause: str) -> UserError:
    return UserError(
        f"The snapshot store is damaged ({cause}). To start a new one, move {folder} away."
    )


class SnapshotStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.objects = folder / "git/objects"
        self._refs = folder / REFS
        if not (folder / "store.json").exists():
            self._create()
        self.header = msgspec.json.decode((folder / "store.json").read_bytes(), type=Header)
        if self.header.version > VERSION:
            raise NewerFormat(f"the snapshots in {folder}")
        self._clear_drafts()
        self.git = pygit2.Repository(str(folder / "git"), RepositoryOpenFlag.NO_SEARCH)

    def _create(self) -> None:
        if not self._refs.exists():
            shutil.rmtree(self.folder / "git", ignore_errors=True)
            pygit2.init_repository(self.folder / "git", bare=True).free()
        self.header = Header(VERSION)
        self.begin_generation()

    def _clear_drafts(self) -> None:
        """Remove what a killed writer left."""
        for folder in (self.folder, self.objects, self.objects / "pack"):
            names = set(os.listdir(folder))
            for name in names:
                lacks_index = name.endswith(".pack") and f"{name[:-5]}.idx" not in names
                if lacks_index or name.startswith((".clio-", "tmp_")):
                    (folder / name).unlink()

    def begin_generation(self) -> None:
        self.header = replace(self.header, generation=os.urandom(8).hex(), tidied=time.time())
        write_atomically(self.folder / "store.json", msgspec.json.encode(self.header))

    def read(self, id_: bytes) -> bytes:
        try:
            data: bytes = self.git.odb.read(pygit2.Oid(id_))[1]
        except (KeyError, ValueError) as error:
            raise _damaged(self.folder, f"object {id_.hex()} is missing") from error
        return data

    def listing(self, id_: bytes) -> Listing:
        return msgspec.msgpack.decode(self.read(id_), type=Listing)

    def sessions(self) -> list[str]:
        return _names(self._refs)

    def numbers(self, session: str) -> list[int]:
        return sorted(int(name) for name in _names(self._refs / session) if name.isdecimal())

    def snapshot(self, session: str, number: int) -> Snapshot:
        if not (self._refs / session / str(number)).exists():
            numbers = self.numbers(session)
            hint = f"Its newest is #{numbers[-1]}." if numbers else "It has none yet."
            raise UserError(f"Session {session} has no snapshot #{number}. {hint}")
        ref = f"refs/clio-coder/snapshots/{session}/{number}"
        try:
            message = self.git.references[ref].peel(pygit2.Commit).message
        except (KeyError, ValueError) as error:
            raise _damaged(self.folder, f"{ref} leads nowhere") from error
        return msgspec.json.decode(message.partition("\n\n")[2], type=Snapshot)

    def snapshots(self, session: str) -> list[Snapshot]:
        return [self.snapshot(session, number) for number in self.numbers(session)]

    def commit(self, snapshot: Snapshot, tree: bytes) -> None:
        signature = f"clio-coder <clio-coder@localhost> {int(snapshot.time)} +0000"
        text = (
            f"tree {tree.hex()}\nauthor {signature}\ncommitter {signature}\n\n"
            f"Snapshot #{snapshot.number}: {snapshot.occasion.reason}\n\n"
            f"{msgspec.json.encode(snapshot).decode()}\n"
        )
        commit = write_loose(self.objects, ObjectType.COMMIT, text.encode())
        ref = self._refs / snapshot.session / str(snapshot.number)
        write_unsynced(self.objects, ref, f"{commit.hex()}\n".encode())

    def drop(self, session: str, number: int) -> None:
        (self._refs / session / str(number)).unlink()
        shutil.rmtree(self.rescued(session, number), ignore_errors=True)
        for folder in (self._refs / session, self.rescued(session, number).parent):
            with contextlib.suppress(OSError):
                folder.rmdir()
        if not self.numbers(session):
            self.forget_log(session)

    def forget_log(self, session: str) -> None:
        shutil.rmtree(self.folder / LOGS / session, ignore_errors=True)

    def rescued(self, session: str, number: int) -> Path:
        return self.folder / "rescued" / session / str(number)

    @property
    def restoring(self) -> Restoring | None:
        """The restore that was cut short, if one was."""
        path = self.folder / "restoring.json"
        return msgspec.json.decode(path.read_bytes(), type=Restoring) if path.exists() else None

    @restoring.setter
    def restoring(self, record: Restoring | None) -> None:
        path = self.folder / "restoring.json"
        if record:
            write_atomically(path, msgspec.json.encode(record))
        else:
            path.unlink(missing_ok=True)


def _names(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []
