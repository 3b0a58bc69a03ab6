"""Finds what a program has left in a bubblewrap sandbox, which is then not used again."""

# The supervisor loads this package by itself, under another name.
# ruff: noqa: TID251

import os
import select

from . import libc

KEPT_IN_FILES = (
    *("/proc/self/limits", "/proc/self/oom_score_adj", "/proc/self/coredump_filter"),
    *("/proc/sysvipc/shm", "/proc/sysvipc/sem", "/proc/sysvipc/msg"),
)
KEPT_IN_FOLDERS = ("/dev/shm", "/dev/mqueue")
IOPRIO_GET = 252 if os.uname().machine == "x86_64" else 31


class Traces:
    """Whatever one program could leave for the next in a namespace that they share."""

    def __init__(self) -> None:
        self._files = [os.open(path, os.O_RDONLY) for path in KEPT_IN_FILES if os.path.exists(path)]
        self._mounts = select.poll()
        self._mounts.register(os.open("/proc/self/mounts", os.O_RDONLY), select.POLLPRI)
        self._at_start = self._read()

    def are_absent(self) -> bool:
        try:
            return self._read() == self._at_start
        except OSError:
            return False

    def mounts_changed(self) -> bool:
        """The kernel drops a mask when the file under it is replaced from outside."""
        return bool(self._mounts.poll(0))

    def _read(self) -> object:
        return (
            [os.pread(file, 4096, 0) for file in self._files],
            [(os.listdir(path), os.stat(path).st_mode) for path in KEPT_IN_FOLDERS],
            (os.getpriority(os.PRIO_PROCESS, 0), os.sched_getscheduler(0), os.sched_getaffinity(0)),
            libc.call("syscall", IOPRIO_GET, 1, 0),
        )
