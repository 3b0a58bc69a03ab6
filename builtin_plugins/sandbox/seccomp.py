"""The seccomp filter as classic BPF, and reading which file a paused call will change."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
import time
from typing import Literal, NamedTuple

from clio_coder.schemas.rewind import FileChange, FileOperation

IO_URING_SETUP = 425
"""A ring can open sockets without a system call that we would see."""
X32_CALLS = 0x40000000
AF_VSOCK = 40
LOAD, AND, IF_EQUAL, IF_AT_LEAST, IF_ANY, RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
NUMBER, ARCH, FIRST_ARGUMENT, SECOND_ARGUMENT, THIRD_ARGUMENT = 0, 4, 16, 24, 32
ALLOW, REFUSE, KILL, NOTIFY = 0x7FFF0000, 0x00050000 | errno.EPERM, 0x80000000, 0x7FC00000
AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW = -100, 0x100, 0x400
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
PAGE_BYTES, MAX_LINKS = 4096, 40
OWN_NAMES = (b"/proc/self/", b"/proc/thread-self/", b"/dev/fd/")
STREAMS = {b"/dev/stdin": 0, b"/dev/stdout": 1, b"/dev/stderr": 2}
REMEMBER_SECONDS = 0.1
"""How long a folder's real path is trusted, unless the program moves or links something."""


class Operand(NamedTuple):
    """The positions of a path and of the descriptor that it starts from. Either may be missing."""

    folder: int | None
    path: int | None


class SystemCall(NamedTuple):
    x86_64: int
    aarch64: int | None
    operation: FileOperation | Literal["open", "openat2", "fcntl"]
    operands: tuple[Operand, ...]
    flags: int | None = None
    follows_link: bool = False
    makes_link: bool = False


PATH, AT, DESCRIPTOR = Operand(None, 0), Operand(0, 1), Operand(0, None)
CHANGING_CALLS = {
    "open": SystemCall(2, None, "open", (PATH,), 1, follows_link=True),
    "openat": SystemCall(257, 56, "open", (AT,), 2, follows_link=True),
    "openat2": SystemCall(437, 437, "openat2", (AT,), 2, follows_link=True),
    "creat": SystemCall(85, None, "write", (PATH,), follows_link=True),
    "truncate": SystemCall(76, 45, "write", (PATH,), follows_link=True),
    # These three can reach the old bytes of a file that was opened only to append.
    "ftruncate": SystemCall(77, 46, "write", (DESCRIPTOR,)),
    "fallocate": SystemCall(285, 47, "write", (DESCRIPTOR,)),
    "fcntl": SystemCall(72, 25, "fcntl", (DESCRIPTOR,)),
    "unlink": SystemCall(87, None, "remove", (PATH,)),
    "unlinkat": SystemCall(263, 35, "remove", (AT,)),
    "rmdir": SystemCall(84, None, "remove", (PATH,)),
    "rename": SystemCall(82, None, "move", (PATH, Operand(None, 1))),
    "renameat": SystemCall(264, 38, "move", (AT, Operand(2, 3))),
    "renameat2": SystemCall(316, 276, "move", (AT, Operand(2, 3)), 4),
    "link": SystemCall(86, None, "link", (PATH, Operand(None, 1))),
    "linkat": SystemCall(265, 37, "link", (AT, Operand(2, 3)), 4),
    "mkdir": SystemCall(83, None, "create", (PATH,)),
    "mkdirat": SystemCall(258, 34, "create", (AT,)),
    "mknod": SystemCall(133, None, "create", (PATH,)),
    "mknodat": SystemCall(259, 33, "create", (AT,)),
    "symlink": SystemCall(88, None, "create", (Operand(None, 1),), makes_link=True),
    "symlinkat": SystemCall(266, 36, "create", (Operand(1, 2),), makes_link=True),
    "chmod": SystemCall(90, None, "touch", (PATH,), follows_link=True),
    "fchmod": SystemCall(91, 52, "touch", (DESCRIPTOR,)),
    "fchmodat": SystemCall(268, 53, "touch", (AT,), follows_link=True),
    "fchmodat2": SystemCall(452, 452, "touch", (AT,), 3, follows_link=True),
    "utime": SystemCall(132, None, "touch", (PATH,), follows_link=True),
    "utimes": SystemCall(235, None, "touch", (PATH,), follows_link=True),
    "futimesat": SystemCall(261, None, "touch", (AT,), follows_link=True),
    "utimensat": SystemCall(280, 88, "touch", (AT,), 3, follows_link=True),
}


def by_number(machine: str) -> dict[int, SystemCall]:
    numbered = ((getattr(call, machine), call) for call in CHANGING_CALLS.values())
    return {number: call for number, call in numbered if number is not None}


class Numbers(NamedTuple):
    audit_arch: int
    socket: int
    socketpair: int
    keyring: tuple[int, int, int]


MACHINES = {
    "x86_64": Numbers(0xC000003E, 41, 53, (248, 249, 250)),
    "aarch64": Numbers(0xC00000B7, 198, 199, (217, 218, 219)),
}


def build(*, unix_sockets: bool, other_sockets: bool = True, machine: str = "") -> bytes:
    numbers = MACHINES[machine or os.uname().machine]
    program = [_step(LOAD, ARCH), _step(IF_EQUAL, numbers.audit_arch, 1, 0), _step(RETURN, KILL)]
    program += [_step(LOAD, NUMBER), _step(IF_AT_LEAST, X32_CALLS, 0, 1), _step(RETURN, REFUSE)]
    for number in (*numbers.keyring, IO_URING_SETUP):
        program += _when(number, _step(RETURN, REFUSE))
    program += _when(
        numbers.socket,
        _step(LOAD, FIRST_ARGUMENT),
        *_when(socket.AF_UNIX, _step(RETURN, ALLOW if unix_sockets else REFUSE)),
        *_when(AF_VSOCK, _step(RETURN, REFUSE)),
        _step(RETURN, ALLOW if other_sockets else REFUSE),
    )
    if not unix_sockets:
        # One end of a datagram pair (SOCK_RAW makes one too) can still send to any path.
        program += _when(
            numbers.socketpair,
            _step(LOAD, SECOND_ARGUMENT),
            _step(AND, 0xE),
            *_when(socket.SOCK_DGRAM, _step(RETURN, REFUSE)),
        )
    return b"".join([*program, _step(RETURN, ALLOW)])


def build_interception(machine: str = "") -> bytes:
    """Return the filter that stops each change to a file. Opening one to read costs nothing."""
    machine = machine or os.uname().machine
    arch = MACHINES[machine].audit_arch
    program = [
        _step(LOAD, ARCH),
        _step(IF_EQUAL, arch, 1, 0),
        _step(RETURN, KILL),
        _step(LOAD, NUMBER),
    ]
    allow, notify = _step(RETURN, ALLOW), _step(RETURN, NOTIFY)
    for number, call in by_number(machine).items():
        steps = [notify]
        if call.operation == "open" and call.flags:
            writing = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
            steps = [
                _step(LOAD, FIRST_ARGUMENT + 8 * call.flags),
                _step(IF_ANY, writing, 0, 1),
                notify,
                allow,
            ]
        elif call.operation == "fcntl":
            keeps = _step(IF_ANY, os.O_APPEND | os.O_NONBLOCK, 0, 1)
            clears_append = _when(fcntl.F_SETFL, _step(LOAD, THIRD_ARGUMENT), keeps, allow, notify)
            steps = [_step(LOAD, SECOND_ARGUMENT), *clears_append, allow]
        program += _when(number, *steps)
    return b"".join([*program, allow])


def _when(value: int, *steps: bytes) -> list[bytes]:
    return [_step(IF_EQUAL, value, 0, len(steps)), *steps]


def _step(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("<HBBI", operation, skip_if_true, skip_if_false, value)


class Unreadable(Exception):
    """The program has closed its memory to us."""


class CallReader:
    """For one thread."""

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
            operation, follows = opening(flags), not flags & (os.O_NOFOLLOW | os.O_EXCL)
        elif call.operation == "fcntl":
            operation = "write" if flags_of(process, _signed(arguments[0])) & os.O_APPEND else None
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


def opening(flags: int) -> FileOperation | None:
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


def flags_of(process: int, descriptor: int) -> int:
    with open(f"/proc/{process}/fdinfo/{descriptor}", "rb") as about:
        return int(about.read().partition(b"flags:")[2].split()[0], 8)


def _signed(argument: int) -> int:
    return (argument & 0xFFFFFFFF ^ 0x80000000) - 0x80000000
