"""A session's undo log, the copies of files beside it, and which paths need saving.

The log says what each path held before the agent changed it, and how it was left. It is JSON lines,
only ever appended to. Paths are absolute bytes.
"""

import contextlib
import fcntl
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.git import IgnoreScope
from clio_coder.builtin_plugins.common.secrets import is_secret_file
from clio_coder.builtin_plugins.rewind.records import MB, Stamp, accessible, shown
from clio_coder.builtin_plugins.rewind.scan import SETTLE_NS
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import NewerFormat
from clio_coder.schemas.rewind import NotSaved, SnapshotLimits

VERSION = 1
LOG = "log.jsonl"
_encode = msgspec.json.Encoder().encode_lines
CACHES = frozenset(
    b"node_modules __pycache__ .venv .tox .nox .mypy_cache .pytest_cache .ruff_cache "
    b".gradle .next .nuxt .turbo .parcel-cache".split()
)
BUILD_FOLDERS = frozenset(b"build _build dist target htmlcov CMakeFiles .eggs venv".split())
BUILD_ENDINGS = (b".pyc", b".o", b".a", b".so", b".class", b".egg-info", b".coverage")
TARGET_MAKERS = (b"Cargo.toml", b"pom.xml", b"build.sbt", b"project.clj", b"dbt_project.yml")
SHARED_TEMPORARY = ("/tmp", "/var/tmp")
GIT_FOLDER = re.compile(
    rb"(.*?/\.git(?:/modules/.+?(?=/(?:objects|refs|logs|HEAD)\b))?)/(.*)", re.S
)
FICLONE = 0x40049409
LINKED, ORIGINAL, INTERMEDIATE = "linked-", "original-", "intermediate-"
"""How a copy's name starts. Only versions that the agent itself wrote make way for newer ones."""
MAX_NAMED = 5


class Line(Data, omit_defaults=True, tag_field="type", gc=False):
    pass


class Header(Line, tag="header"):
    version: int


class Before(Line, tag="before"):
    """A file with no `copy` was only moved, linked, touched or appended to. Its bytes are the
    start of the next copy with its inode, or else of the file that has that inode now."""

    path: bytes
    stamp: Stamp | None = None
    device: int = 0
    copy: str = ""
    link_target: bytes = b""
    is_shared: bool = False
    """The file had other names too."""
    is_routine: bool = False
    """Git itself removed it, from its own folder."""
    is_mid_step: bool = False
    """The agent had changed it since its last `After`."""
    is_found_late: bool = False
    """A comparison found the change, which happened at some time since `ScanBegun`."""


class After(Line, tag="after"):
    path: bytes
    stamp: Stamp | None = None
    digest: bytes = b""
    """Of a small file's bytes, by which it is known after it has been put back or checked out."""


class Superseded(Line, tag="superseded"):
    """Git has since replaced this file of its own, to which the agent had done no harm."""

    path: bytes


class Mark(Line, tag="mark"):
    """A snapshot was taken."""

    number: int


class Settled(Line, tag="settled"):
    """When the agent's work so far had ended."""

    time_ns: int


class ScanBegun(Line, tag="scan_begun"):
    """Work began that nothing intercepts, so its changes are found by comparing with a listing."""

    listing: bytes


class ScanEnded(Line, tag="scan_ended"):
    pass


AnyLine = Header | Before | After | Superseded | Mark | Settled | ScanBegun | ScanEnded
_decode = msgspec.json.Decoder(AnyLine).decode


class UndoLog:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path = os.fspath(folder / LOG)
        self._is_begun = False

    def append(self, *lines: AnyLine) -> None:
        data = _encode(lines)
        if not (self._is_begun and os.path.exists(self._path)):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            # The line break ends a line that a kill or a full disk cut short.
            data = b"\n%b\n%b" % (msgspec.json.encode(Header(VERSION)), data)
        self._is_begun = False
        file = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            while data:
                data = data[os.write(file, data) :]
        finally:
            os.close(file)
        self._is_begun = True

    def read(self) -> Iterator[AnyLine]:
        with (
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
            open(self._path, "rb") as file,
        ):
            for text in file:
                with contextlib.suppress(msgspec.DecodeError):
                    line = _decode(text)
                    if isinstance(line, Header) and line.version > VERSION:
                        raise NewerFormat(self._path)
                    yield line


class Coverage:
    """Which paths are worth saving. Tools make their caches and build output again."""

    def __init__(self, workspace: Path, ours: list[Path]) -> None:
        self.workspace, self._inside = workspace, bytes(workspace).rstrip(b"/") + b"/"
        self._ours = tuple(bytes(path) + b"/" for path in ours)
        temporary = (*SHARED_TEMPORARY, os.environ.get("TMPDIR") or "/tmp")
        self._temporary = tuple(os.fsencode(os.path.realpath(path)) + b"/" for path in temporary)
        self._scope = lru_cache(4096)(self._enter)

    def forget_rules(self) -> None:
        self._scope.cache_clear()

    def is_inside(self, path: bytes) -> bool:
        return path.startswith(self._inside)

    def is_temporary(self, path: bytes) -> bool:
        return path.startswith(self._temporary) and not (path + b"/").startswith(self._inside)

    def is_disposable(self, path: bytes) -> bool:
        if not self.is_inside(path):
            return path.startswith(self._ours) or not CACHES.isdisjoint(path.split(b"/"))
        names = path[len(self._inside) :].split(b"/")
        if b".git" in names[:-1] and CACHES.isdisjoint(names):
            return False
        if not CACHES.isdisjoint(names):
            tracked = self._scope(self._inside[:-1]).tracked
            return not (tracked and tracked.holds(path))
        for depth, name in enumerate(names):
            if name in BUILD_FOLDERS or name.endswith(BUILD_ENDINGS):
                folder = self._inside + b"".join(part + b"/" for part in names[:depth])
                # A `build` that git doesn't ignore holds sources, and one in `results` results.
                if depth and self.is_ignored(folder[:-1]):
                    return False
                if self.is_ignored(path) and (name != b"target" or _has_build_file(folder)):
                    return True
        return False

    def is_ignored(self, path: bytes) -> bool:
        if not self.is_inside(path):
            return False
        is_folder = os.path.isdir(path) or not os.path.lexists(path)
        return self._scope(os.path.dirname(path)).ignores(os.fsdecode(path), is_folder)

    def _enter(self, folder: bytes) -> IgnoreScope:
        if not self.is_inside(folder):
            return IgnoreScope.at(self.workspace, self.workspace)
        return self._scope(os.path.dirname(folder)).enter(os.fsdecode(folder))


def _has_build_file(folder: bytes) -> bool:
    return any(os.path.exists(folder + name) for name in TARGET_MAKERS)


def is_secret(path: bytes) -> bool:
    return is_secret_file(os.fsdecode(path))


def split_git_path(path: bytes) -> tuple[bytes, bytes] | None:
    """Return the git folder that a path lies in, and the path below it."""
    found = GIT_FOLDER.fullmatch(path) if b"/.git/" in path else None
    return (found[1], found[2]) if found else None


class Copies:
    def __init__(self, folder: Path, limits: SnapshotLimits) -> None:
        self._folder, self._limits = folder, limits
        self.notices: list[str] = []
        self.copied = 0
        """Bytes, for the current command."""
        self._used: int | None = None
        self._linked: dict[tuple[int, int], str] = {}
        self._unchanged: dict[tuple[int, int, int], str] = {}

    @property
    def has_links(self) -> bool:
        """Whether `settle` has anything to look at."""
        return bool(self._linked)

    def keep(self, path: bytes, info: os.stat_result, *, may_link: bool, is_own: bool) -> str:
        """Return the name of a copy. A link will do for a file that is about to lose its name."""
        key, version = (info.st_dev, info.st_ino), (info.st_dev, info.st_ino, info.st_ctime_ns)
        if may_link and key in self._linked and info.st_nlink == 2:
            return self._linked[key]
        if (name := self._unchanged.get(version)) and (self._folder / name).exists():
            return name
        name = os.urandom(8).hex()
        if may_link and info.st_nlink == 1:
            with contextlib.suppress(OSError):
                os.link(path, f"{self._folder}/{LINKED}{name}", follow_symlinks=False)
                self._linked[key] = LINKED + name
                return LINKED + name
        name = (INTERMEDIATE if is_own else ORIGINAL) + name
        is_settled = info.st_ctime_ns < time.time_ns() - SETTLE_NS
        if is_settled and not is_own:
            # A database that is only read is opened for writing too, so sessions share its copy.
            name = ORIGINAL + "-".join(f"{number:x}" for number in version)
            for earlier in self._folder.parent.iterdir() if info.st_size > MB // 16 else ():
                with contextlib.suppress(OSError):
                    os.link(earlier / name, self._folder / name)
        if not (self._folder / name).exists():
            self._copy(path, info, self._folder / "draft")
            (self._folder / "draft").replace(self._folder / name)
        if is_settled:
            self._unchanged[version] = name
        return name

    @contextlib.contextmanager
    def without_caps(self) -> Iterator[None]:
        """For a rewind, which only the disk itself may stop."""
        limits = self._limits
        self._limits = replace(limits, rescue_mb=sys.maxsize, store_mb=sys.maxsize, reserve_mb=0)
        try:
            yield
        finally:
            self._limits = limits

    def settle(self) -> None:
        for name in list(self._linked.values()):
            with contextlib.suppress(FileNotFoundError):
                if (info := (self._folder / name).lstat()).st_nlink > 1:
                    try:
                        self.detach(info)
                    except (NotSaved, OSError):
                        (self._folder / name).unlink()
        self._linked.clear()

    def detach(self, info: os.stat_result) -> None:
        """A file whose removal failed shares its bytes with our link, and may yet be written."""
        if (key := (info.st_dev, info.st_ino)) not in self._linked:
            return
        link = self._folder / self._linked[key]
        self._copy(bytes(link), info, self._folder / "draft")
        (self._folder / "draft").replace(link)
        del self._linked[key]

    def _copy(self, path: bytes, info: os.stat_result, copy: Path) -> None:
        try:
            with accessible(path), open(path, "rb") as original, copy.open("wb") as file:
                if not clone(original, file):
                    self._make_room(info.st_size)
                    shutil.copyfileobj(original, file, MB)
        except BaseException:
            copy.unlink(missing_ok=True)
            raise

    def _make_room(self, size: int) -> None:
        limits, setting = self._limits, "safety.snapshotLimits"
        if self.copied + size > limits.rescue_mb * MB:
            raise NotSaved(f"one command may copy {limits.rescue_mb:,} MB ({setting}.rescueMb)")
        if shutil.disk_usage(self._folder).free - size < limits.reserve_mb * MB:
            raise NotSaved(f"the disk of {self._folder.parents[3]} is too full for a copy")
        if self._used is None or self._used + size > limits.store_mb * MB:
            self._used = self._evict(limits.store_mb * MB - size)
        if self._used + size > limits.store_mb * MB:
            raise NotSaved(f"the saved files fill {limits.store_mb:,} MB ({setting}.storeMb)")
        self.copied += size
        self._used += size

    def _evict(self, allowed: int) -> int:
        """Return the bytes that all sessions' copies take, after making room if that is enough."""
        copies = {path: path.lstat() for path in counted_copies(self._folder.parent)}
        used = sum({info.st_ino: info.st_size for info in copies.values()}.values())
        spare = [path for path in copies if path.name.startswith(INTERMEDIATE)]
        if used - sum(copies[path].st_size for path in spare) > allowed:
            return used
        dropped = []
        for path in sorted(spare, key=lambda path: copies[path].st_mtime_ns):
            if used > allowed:
                path.unlink()
                used -= copies[path].st_size
                dropped.append(path)
        if dropped:
            names = {path.name for path in dropped}
            lines = (line for at in {p.parent for p in dropped} for line in UndoLog(at).read())
            paths = {shown(x.path) for x in lines if isinstance(x, Before) and x.copy in names}
            self.notices.append(
                "To stay within safety.snapshotLimits.storeMb, versions that the agent wrote and "
                f"later replaced were dropped, of {', '.join(sorted(paths)[:MAX_NAMED])}."
            )
        return used


def counted_copies(logs: Path) -> Iterator[Path]:
    """A link takes no room that the file did not take before."""
    return (path for kind in (ORIGINAL, INTERMEDIATE) for path in logs.glob(f"*/{kind}*"))


def clone(original: BinaryIO, file: BinaryIO) -> bool:
    """Share the file's blocks, where the file system can."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.ioctl(file, FICLONE, original.fileno())
            return True
    return False
