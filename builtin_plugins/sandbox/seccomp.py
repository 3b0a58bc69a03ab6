"""The seccomp filters, assembled as classic BPF, and the system calls that change a file."""

import errno
import fcntl
import os
import socket
import struct
from typing import Literal, NamedTuple

from clio_coder.schemas.rewind import FileOperation

IO_URING_SETUP = 425
"""A ring can open sockets without a system call that we would see."""
X32_CALLS = 0x40000000
AF_VSOCK = 40
LOAD, AND, IF_EQUAL, IF_AT_LEAST, IF_ANY, RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
NUMBER, ARCH, FIRST_ARGUMENT, SECOND_ARGUMENT, THIRD_ARGUMENT = 0, 4, 16, 24, 32
ALLOW, REFUSE, KILL, NOTIFY = 0x7FFF0000, 0x00050000 | errno.EPERM, 0x80000000, 0x7FC00000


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
    program = _prologue(numbers)
    program += [_step(IF_AT_LEAST, X32_CALLS, 0, 1), _step(RETURN, REFUSE)]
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


def build_interception() -> bytes:
    """Return the filter that stops each change to a file. Opening one to read costs nothing."""
    machine = os.uname().machine
    program = _prologue(MACHINES[machine])
    allow, notify = _step(RETURN, ALLOW), _step(RETURN, NOTIFY)
    for number, call in by_number(machine).items():
        steps = [notify]
        if call.operation == "open" and call.flags:
            writing = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
            load_flags = _step(LOAD, FIRST_ARGUMENT + 8 * call.flags)
            steps = [load_flags, _step(IF_ANY, writing, 0, 1), notify, allow]
        elif call.operation == "fcntl":
            keeps = _step(IF_ANY, os.O_APPEND | os.O_NONBLOCK, 0, 1)
            clears_append = _when(fcntl.F_SETFL, _step(LOAD, THIRD_ARGUMENT), keeps, allow, notify)
            steps = [_step(LOAD, SECOND_ARGUMENT), *clears_append, allow]
        program += _when(number, *steps)
    return b"".join([*program, allow])


def _prologue(numbers: Numbers) -> list[bytes]:
    """Kill a call of another architecture, whose numbers differ. Then load the call's number."""
    check = [_step(LOAD, ARCH), _step(IF_EQUAL, numbers.audit_arch, 1, 0), _step(RETURN, KILL)]
    return [*check, _step(LOAD, NUMBER)]


def _when(value: int, *steps: bytes) -> list[bytes]:
    return [_step(IF_EQUAL, value, 0, len(steps)), *steps]


def _step(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("<HBBI", operation, skip_if_true, skip_if_false, value)
