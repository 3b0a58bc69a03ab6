"""Pauses each change to a file until the file is saved, or else refuses the change.

The kernel pauses the program and notifies a thread of ours: see seccomp_unotify(2). A program could
swap the path after we have read it, so this guards against carelessness and is no boundary.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import select
import struct
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from clio_coder.builtin_plugins.common.fs import is_under, with_all_below
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.common.workspace import matches_path_list
from clio_coder.builtin_plugins.sandbox.git.repository import (
    MAX_BYTES,
    Git,
    guarded_changes,
    read_start,
)
from clio_coder.builtin_plugins.sandbox.mounts.layout import Layout
from clio_coder.builtin_plugins.sandbox.seccomp import Operand, SystemCall, by_number
from clio_coder.schemas.policy import PathRule
from clio_coder.schemas.rewind import ChangeRecorder, FileChange, FileOperation, NotSaved

CONTROL_FILE = re.compile(
    rb"/\.git/((modules|worktrees)/.+/)?(hooks/(?!.*\.sample$).+|commondir|config\.worktree)$"
    rb"|/\.clio-coder/(?!worktrees/|research/|arena/)",
    re.DOTALL,
)
RECEIVE, SEND, SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
WAKE_ON_THIS_CORE = CONTINUE = 1
NOTIFICATION, RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
MAX_NOTES = 5
AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW = -100, 0x100, 0x400
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
PAGE_BYTES, MAX_LINKS = 4096, 40
OWN_NAMES = (b"/proc/self/", b"/proc/thread-self/", b"/dev/fd/")
STREAMS = {b"/dev/stdin": 0, b"/dev/stdout": 1, b"/dev/stderr": 2}
REMEMBER_SECONDS = 0.1
"""How long a folder's real path is trusted, unless the program moves or links something."""


class ChangeFilter:
    """Decides which changes are refused, whether or not the file can be saved."""

    def __init__(
        self,
        layout: Layout,
        rules: tuple[PathRule, ...],
        undeletable: list[Path],
        git: Git,
        config: bytes,
        *,
        has_mounts: bool,
    ) -> None:
        """`config` is the project's git config; `undeletable`, where no-delete links lead."""
        self._undeletable = undeletable
        self.is_for_service = False
        """Whether the program runs all session, so that no comparison follows it."""
        self._rules, self._git, self._config = rules, git, config
        self._roots = [(bytes(root) + b"/", can) for root, can in reversed(layout.access())]
        self._hidden = tuple(bytes(mask.path) + b"/" for mask in layout.masks)
        read_only = tuple(root for root, can in self._roots if not can)
        self._guarded = () if has_mounts else self._hidden + read_only

    def is_writable(self, path: bytes) -> bool:
        path += b"/"
        for root, can_write in self._roots:
            if path.startswith(root):
                return can_write and not path.startswith(self._hidden)
        return False

    def objection(self, change: FileChange) -> str | None:
        if change.operation == "create" and os.path.lexists(change.path):
            return None
        for path in filter(None, (change.path, change.target)):
            why = self._path_objection(change, path) or self._rule_objection(change, path)
            if why:
                return f"{one_line(os.fsdecode(path))} {why}"
        return None

    def _path_objection(self, change: FileChange, path: bytes) -> str | None:
        moves = change.operation in ("move", "swap")
        if ((path + b"/").startswith(self._guarded) and not self.is_writable(path)) or (
            moves and any(root.startswith(path + b"/") for root in self._guarded)
        ):
            return "is read-only in it"
        if self.is_for_service and CONTROL_FILE.search(path):
            return "can make a program run outside it"
        if path != self._config or change.operation in ("touch", "remove"):
            return None
        # Git writes its config beside the old one and renames it, so it can be read first.
        if change.operation != "move" or path != change.target:
            return "may be changed only by git"
        old, new = (read_start(os.fsdecode(one), MAX_BYTES + 1) for one in (path, change.path))
        if (keys := guarded_changes(old, new, self._git)) == set():
            return None
        return f"would get {one_line(', '.join(sorted(keys or ['?'])))}, which can run a program"

    def _rule_objection(self, change: FileChange, path: bytes) -> str | None:
        if not self._rules:
            return None
        is_lost = change.operation in ("remove", "move", "swap") and os.path.lexists(path)
        top = os.fsdecode(path)
        for name in with_all_below(top) if is_lost else (top,):
            is_folder = os.path.isdir(name)
            if is_lost and is_under(Path(name), self._undeletable):
                return "is protected by a rule for the link that leads to it"
            for rule in self._rules:
                is_bound = is_lost or rule.kind != "no_delete"
                if is_bound and matches_path_list(name, rule.paths, is_folder=is_folder):
                    return f"is protected by {rule.source}"
        return None


class Interceptor:
    """Answers one sandbox's notifications. `recorder` is that of the program now running in it."""

    def __init__(self, listener: int, change_filter: ChangeFilter, supervisor: int) -> None:
        self.recorder: ChangeRecorder | None = None
        self.notes: list[str] = []
        self.change_filter, self._is_writable = change_filter, change_filter.is_writable
        self._listener, self._supervisor = listener, supervisor
        self._calls, self._reader = by_number(os.uname().machine), CallReader()
        self._wake, self._waker = os.pipe()
        with contextlib.suppress(OSError):  # Linux 6.6 halves the cost of each stop.
            fcntl.ioctl(listener, SET_FLAGS, WAKE_ON_THIS_CORE)
        threading.Thread(target=self._serve, name="interceptor", daemon=True).start()

    def close(self) -> None:
        os.close(self._waker)

    def open_files(self) -> Iterator[FileChange]:
        """Yield the changes that running programs can make through what they have open."""
        waiting = [self._supervisor]
        for process in waiting:
            with contextlib.suppress(OSError):
                for task in os.listdir(f"/proc/{process}/task"):
                    with open(f"/proc/{process}/task/{task}/children") as children:
                        waiting += map(int, children.read().split())
                for number in os.listdir(f"/proc/{process}/fd"):
                    with contextlib.suppress(OSError):
                        yield from self._open_file(process, int(number))

    def _open_file(self, process: int, number: int) -> Iterator[FileChange]:
        path = os.readlink(b"/proc/%d/fd/%d" % (process, number))
        if self._is_writable(path) and (
            operation := _operation_of_open(_descriptor_flags(process, number))
        ):
            yield FileChange(operation, path, b"", process)

    def _serve(self) -> None:
        waiting = select.poll()
        for descriptor in (self._listener, self._wake):
            waiting.register(descriptor, select.POLLIN)
        try:
            while waiting.poll() == [(self._listener, select.POLLIN)]:
                # The program may be killed between any two of these steps.
                with contextlib.suppress(FileNotFoundError, InterruptedError):
                    notification = fcntl.ioctl(self._listener, RECEIVE, bytes(NOTIFICATION.size))
                    id_, process, _, number, _, _, *arguments = NOTIFICATION.unpack(notification)
                    error = self._answer(self._calls[number], process, arguments)
                    reply = RESPONSE.pack(id_, 0, -error, 0 if error else CONTINUE)
                    fcntl.ioctl(self._listener, SEND, reply)
        finally:
            os.close(self._listener)
            os.close(self._wake)

    def _answer(self, call: SystemCall, process: int, arguments: list[int]) -> int:
        """Return the error to give the program, or 0 to let the call go on."""
        try:
            try:
                change = self._reader.describe(call, process, arguments)
            except OSError:
                return 0
            except Unreadable as error:
                raise NotSaved("a program hid from us which file it was changing") from error
            if change is None:
                return 0
            paths = [change.path, change.target] if change.target else [change.path]
            if change.operation == "link":
                paths = paths[1:]
            if objection := self.change_filter.objection(change):
                raise NotSaved(objection)
            if self.recorder and any(map(self._is_writable, paths)):
                self.recorder.before(change)
        except Exception as error:
            note = (
                str(error) if isinstance(error, NotSaved) else f"it could not be saved: {error!r}"
            )
            if note not in self.notes and len(self.notes) < MAX_NOTES:
                self.notes.append(note)
            return errno.EACCES
        return 0


class Unreadable(Exception):
    """The program has closed its memory to us."""


class CallReader:
    """Reads from a paused program which file its call will change. Only one thread may use it."""

    def __init__(self) -> None:
        self._read_memory = ctypes.CDLL(None, use_errno=True).process_vm_readv
        self._buffer = ctypes.create_string_buffer(PAGE_BYTES)
        self._ours = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), PAGE_BYTES)
        self._theirs = (ctypes.c_size_t * 4)()
        self._real_folders: dict[bytes, bytes] = {}
        self._trusted_until = 0.0

    def check(self) -> None:
        """Raise if a container's filter forbids reading memory in this way."""
        self._read(os.getpid(), ctypes.addressof(self._buffer))

    def describe(self, call: SystemCall, process: int, arguments: list[int]) -> FileChange | None:
        """An OSError, as for a missing folder, means that the call will fail by itself."""
        if (now := time.monotonic()) > self._trusted_until:
            self._real_folders, self._trusted_until = {}, now + REMEMBER_SECONDS
        flags = 0 if call.flags is None else arguments[call.flags]
        follows, operation = call.follows_link, None
        if call.operation == "open" or call.operation == "openat2":
            if call.operation == "openat2":
                flags = int.from_bytes(self._read(process, flags)[:8], "little")
            operation, follows = _operation_of_open(flags), not flags & (os.O_NOFOLLOW | os.O_EXCL)
        elif call.operation == "fcntl":
            operation = (
                "write" if _descriptor_flags(process, _signed(arguments[0])) & os.O_APPEND else None
            )
        else:
            is_swap = call.operation == "move" and flags & RENAME_EXCHANGE
            operation = "swap" if is_swap else call.operation
            follows &= not flags & AT_SYMLINK_NOFOLLOW
            follows |= operation == "link" and bool(flags & AT_SYMLINK_FOLLOW)
        if operation is None:
            return None
        path, target = self._resolve(process, call.operands[0], arguments, follows), b""
        if call.operands[1:]:
            target = self._resolve(process, call.operands[1], arguments, follows_link=False)
            keeps_target = operation == "link" or (operation == "move" and flags & RENAME_NOREPLACE)
            if keeps_target and os.path.lexists(target):
                return None
        if target or call.makes_link or operation == "remove":
            self._real_folders.clear()
        return FileChange(operation, path, target, process)

    def _resolve(
        self, process: int, operand: Operand, arguments: list[int], follows_link: bool
    ) -> bytes:
        """Return an operand's absolute path, with no link before its last name."""
        address = 0 if operand.path is None else arguments[operand.path]
        path = self._read(process, address).partition(b"\0")[0] if address else b""
        if not path.startswith(b"/"):
            folder = AT_FDCWD if operand.folder is None else _signed(arguments[operand.folder])
            start = b"/proc/%d/%b" % (process, b"cwd" if folder == AT_FDCWD else b"fd/%d" % folder)
            try:
                start = os.readlink(start)
            except PermissionError as error:
                raise Unreadable from error
            if not path:
                return start
            path = start + b"/" + path
        for _ in range(MAX_LINKS):
            path = self._in_real_folder(_as_seen_by(process, path))
            if not (follows_link and os.path.islink(path)):
                break
            path = os.path.join(os.path.dirname(path), os.readlink(path))
        return path

    def _in_real_folder(self, path: bytes) -> bytes:
        folder, _, name = path.rstrip(b"/").rpartition(b"/")
        if name in (b".", b".."):
            folder, name = path, b""
        if (real := self._real_folders.get(folder)) is None:
            handle = os.open(folder or b"/", os.O_PATH | os.O_DIRECTORY)
            try:
                real = os.readlink(b"/proc/self/fd/%d" % handle).rstrip(b"/")
            finally:
                os.close(handle)
            if not folder.startswith(b"/proc/"):
                self._real_folders[folder] = real
        return real + b"/" + name if name else real or b"/"

    def _read(self, process: int, address: int) -> bytes:
        """Read a page's worth in two parts, since the next page may not be there."""
        first = PAGE_BYTES - address % PAGE_BYTES
        self._theirs[:] = [address, first, address + first, PAGE_BYTES - first]
        one, two, none = ctypes.c_size_t(1), ctypes.c_size_t(2), ctypes.c_size_t(0)
        if (size := self._read_memory(process, self._ours, one, self._theirs, two, none)) < 0:
            error = OSError(ctypes.get_errno(), "unreadable")
            raise Unreadable if isinstance(error, PermissionError) else error
        return ctypes.string_at(self._buffer, size)


def _operation_of_open(flags: int) -> FileOperation | None:
    access = flags & os.O_ACCMODE
    if flags & (os.O_PATH | os.O_DIRECTORY):
        return None
    if flags & os.O_CREAT and flags & os.O_EXCL:
        return "create"
    if flags & os.O_TRUNC or access == os.O_RDWR:
        return "write"
    if access == os.O_WRONLY:
        return "append" if flags & os.O_APPEND else "write"
    return "create" if flags & os.O_CREAT else None


def _as_seen_by(process: int, path: bytes) -> bytes:
    if path in STREAMS:
        return b"/proc/%d/fd/%d" % (process, STREAMS[path])
    if not path.startswith(OWN_NAMES):
        return path
    rest = path[len(b"/dev/") :] if path.startswith(b"/dev/") else path.split(b"/", 3)[3]
    return b"/proc/%d/%b" % (process, rest)


def _descriptor_flags(process: int, descriptor: int) -> int:
    with open(f"/proc/{process}/fdinfo/{descriptor}", "rb") as about:
        return int(about.read().partition(b"flags:")[2].split()[0], 8)


def _signed(argument: int) -> int:
    return (argument & 0xFFFFFFFF ^ 0x80000000) - 0x80000000
