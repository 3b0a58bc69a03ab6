"""The copies of files that lie beside an undo log, and the caps on their size."""

import contextlib
import fcntl
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from clio_coder.builtin_plugins.rewind.records import MB, accessible, shown
from clio_coder.builtin_plugins.rewind.snapshots.scan import SETTLE_NS
from clio_coder.builtin_plugins.rewind.undo.log import Before, UndoLog
from clio_coder.schemas.rewind import NotSaved, SnapshotLimits

FICLONE = 0x40049409
LINKED, ORIGINAL, INTERMEDIATE = "linked-", "original-", "intermediate-"
"""How a copy's name starts. Only versions that the agent itself wrote make way for newer ones."""
MAX_NAMED = 5


class Copies:
    """One session's copies. All sessions of a workspace share one cap."""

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

    def detach_links(self) -> None:
        """Turn into copies the links whose files were not removed after all."""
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
