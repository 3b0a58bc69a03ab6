"""Tells, in as few system calls as it can, whether some paths are still what they were."""

import os
import stat
import time
from collections.abc import Iterable
from pathlib import Path

COARSEST_CLOCK_NS = 2_000_000_000
LOCAL_FILE_SYSTEMS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay"}
FEW_NAMES = 3
"""Looking up this many costs no more than a `stat` of their folder."""
_MOUNTS = Path("/proc/self/mountinfo")


class Stamps:
    """What some paths are now. For a folder, that leaves out what it holds."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._present: dict[bytes, object] = {}
        missing: dict[bytes, set[bytes]] = {}
        for path in map(os.fsencode, paths):
            if gap := _first_missing(path):
                missing.setdefault(os.path.dirname(gap), set()).add(gap)
            else:
                self._present[path] = _stamp(path)
        self._missing = [Missing(folder, gaps) for folder, gaps in missing.items()]

    def hold(self) -> bool:
        for path, stamp in self._present.items():
            if _stamp(path) != stamp:
                return False
        return all(missing.still_is() for missing in self._missing)


class Missing:
    """Entries that one folder lacks. None can appear while the folder's time stands still."""

    def __init__(self, folder: bytes, gaps: set[bytes]) -> None:
        self._folder, self._gaps = folder, gaps
        self._goes_by_time = len(gaps) > FEW_NAMES and os.path.exists(_MOUNTS)
        self._remote = remote_devices() if self._goes_by_time else set()
        self._checked_at: object = None
        self._exists = _is_there if _is_there(folder) else os.path.lexists

    def still_is(self) -> bool:
        version = self._version() if self._goes_by_time else None
        if version is None or version != self._checked_at:
            if any(map(self._exists, self._gaps)):
                return False
            self._checked_at = version
        return True

    def _version(self) -> object:
        try:
            status = os.stat(self._folder)
        except OSError:
            return None
        if status.st_dev in self._remote or not is_settled(status):
            return None
        return status.st_dev, status.st_ino, status.st_ctime_ns


def is_settled(status: os.stat_result) -> bool:
    """A second change within the same tick of the clock would leave the time as it is."""
    return time.time_ns() - status.st_ctime_ns > COARSEST_CLOCK_NS


def remote_devices() -> set[int]:
    """Return the devices on which a change may show late or raise no event, as on NFS."""
    devices = set()
    for line in _MOUNTS.read_text(errors="replace").splitlines():
        if line.partition(" - ")[2].partition(" ")[0] not in LOCAL_FILE_SYSTEMS:
            devices.add(os.makedev(*map(int, line.split()[2].split(":"))))
    return devices


def _first_missing(path: bytes) -> bytes | None:
    """Return the outermost part of a path that isn't there, unless a dangling link is why."""
    gap = None
    while not os.path.lexists(path) and path != gap:
        gap, path = path, os.path.dirname(path)
    return gap if gap and os.path.exists(path) else None


def _is_there(path: bytes) -> bool:
    """Far cheaper than a failed `lstat`, but always False where `faccessat2` is refused."""
    return os.access(path, os.F_OK, follow_symlinks=False)


def _stamp(path: bytes) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    if stat.S_ISDIR(status.st_mode):
        return status.st_ino
    return status.st_ino, status.st_size, status.st_ctime_ns
