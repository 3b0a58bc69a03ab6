"""Takes away the process's power to start programs, for good, before an author's code loads.

It assembles its own filter, since the SDK runs where the sandbox's code is not installed.
"""

import ctypes
import os
import resource
import struct
import sys
from typing import NamedTuple

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _REFUSE, _NO_SUCH_CALL = 0x7FFF0000, 0x00050001, 0x00050026
_X32_CALLS, _CLONE3, _CLONE_THREAD = 0x40000000, 435, 0x10000
_SET_NO_NEW_PRIVS, _SET_SECCOMP, _MODE_FILTER = 38, 22, 2


class Syscalls(NamedTuple):
    architecture: int
    clone: int
    refused: tuple[int, ...]
    """execve, execveat, ptrace and process_vm_writev, then fork and vfork where they exist."""


MACHINES = {
    "x86_64": Syscalls(0xC000003E, 56, (59, 322, 101, 311, 57, 58)),
    "aarch64": Syscalls(0xC00000B7, 220, (221, 281, 117, 271)),
    "ppc64le": Syscalls(0xC0000015, 120, (11, 362, 26, 352, 2, 189)),
}


def main() -> None:
    """Execute the program in our arguments, which can then start no other process."""
    forbid_programs(allow_execve=True)
    os.execv(sys.argv[1], sys.argv[1:])


def forbid_programs(*, allow_execve: bool = False) -> None:
    machine = MACHINES.get(os.uname().machine) if sys.platform == "linux" else None
    if machine is None:
        resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))
        return
    steps = _filter(machine._replace(refused=machine.refused[1:]) if allow_execve else machine)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    if prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(
        _SET_SECCOMP, _MODE_FILTER, ctypes.addressof(program), 0, 0
    ):
        cause = os.strerror(ctypes.get_errno())
        raise OSError(f"This system can't hold it to `exec: false`: seccomp says {cause}.")


def _filter(machine: Syscalls) -> list[tuple[int, int, int, int]]:
    def answer(test: int, value: int, verdict: int) -> list[tuple[int, int, int, int]]:
        return [(test, 0, 1, value), (_RETURN, 0, 0, verdict)]

    return [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 1, 0, machine.architecture),
        (_RETURN, 0, 0, _REFUSE),
        (_LOAD, 0, 0, _NUMBER),
        *answer(_IF_AT_LEAST, _X32_CALLS, _REFUSE),
        *(step for number in machine.refused for step in answer(_IF_EQUAL, number, _REFUSE)),
        # A filter can't see clone3's flags. Told that there is none, libc falls back on clone.
        *answer(_IF_EQUAL, _CLONE3, _NO_SUCH_CALL),
        (_IF_EQUAL, 1, 0, machine.clone),
        (_RETURN, 0, 0, _ALLOW),
        (_LOAD, 0, 0, _FIRST_ARGUMENT),
        *answer(_IF_ANY_BIT, _CLONE_THREAD, _ALLOW),
        (_RETURN, 0, 0, _REFUSE),
    ]
