"""The Linux calls that `os` lacks: prctl, seccomp, Landlock and capabilities."""

import ctypes
import os
import stat
import struct

SET_PARENT_DEATH_SIGNAL, SET_DUMPABLE, SET_SECCOMP = 1, 4, 22
SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVS = 36, 38
SET_FILTER, NEW_LISTENER, WAIT_KILLABLE = 1, 8, 32
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1, 2, 4, 8
MAKE_DEVICES, TRUNCATE = 1 << 6 | 1 << 11, 1 << 14
FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE
HANDLED_RIGHTS = (1 << 15) - 1
"""All that ABI 3 has. Later rights stay allowed: GPUs need `ioctl`, and seccomp sees to sockets."""
SCOPE_SOCKETS_AND_SIGNALS, FIRST_WITH_SCOPES = 3, 6
REFER, RESOLVE_UNIX, SCOPE_SOCKETS = 1 << 13, 1 << 16, 1
PATH_BENEATH, SECCOMP_FILTER = 1, 2
CAPABILITY_VERSION, OVERRIDE_FILE_MODES = 0x20080522, 1 << 1

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(item) if isinstance(item, int) else item for item in arguments)
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def prctl(option: int, value: int, pointer: bytes | None = None) -> None:
    call("prctl", option, value, pointer, 0, 0)


def intercept(seccomp: bytes) -> int:
    """Install a filter on this thread and all that it starts, and return its listener."""
    prctl(SET_NO_NEW_PRIVS, 1)
    number = 317 if os.uname().machine == "x86_64" else 277
    program = _filter_program(seccomp)
    try:
        # From Linux 5.19 a signal no longer interrupts a call that we are answering.
        return call("syscall", number, SET_FILTER, NEW_LISTENER | WAIT_KILLABLE, program)
    except OSError:
        return call("syscall", number, SET_FILTER, NEW_LISTENER, program)


def _filter_program(seccomp: bytes) -> bytes:
    """Return a `struct sock_fprog`, which is valid for as long as `seccomp` lives."""
    address = ctypes.cast(ctypes.c_char_p(seccomp), ctypes.c_void_p).value or 0
    return struct.pack("HP", len(seccomp) // 8, address)


def landlock_version() -> int:
    """Return the kernel's Landlock ABI, or raise OSError."""
    return call("syscall", CREATE_RULESET, None, 0, 1)


def shut_out_sockets() -> None:
    """Refuse the Unix sockets that anyone but this thread and its descendants made."""
    attributes = struct.pack("QQQ", RESOLVE_UNIX | REFER, 0, SCOPE_SOCKETS)
    ruleset = call("syscall", CREATE_RULESET, attributes, len(attributes), 0)
    try:
        # Any ruleset forbids moves between folders unless it allows them.
        _allow(ruleset, "/", REFER)
        prctl(SET_NO_NEW_PRIVS, 1)
        call("syscall", RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def confine(readable: list[str], hidden: list[str], writable: list[str], seccomp: bytes) -> None:
    """Confine this thread, and whatever it starts, with Landlock and seccomp."""
    scopes = SCOPE_SOCKETS_AND_SIGNALS if landlock_version() >= FIRST_WITH_SCOPES else 0
    attributes = struct.pack("QQQ", HANDLED_RIGHTS, 0, scopes)
    ruleset = call("syscall", CREATE_RULESET, attributes, len(attributes), 0)
    try:
        for path in readable:
            _allow(ruleset, path, READ_DIR)
            _allow_reading(ruleset, path, hidden)
        for path in writable:
            _allow(ruleset, path, HANDLED_RIGHTS & ~MAKE_DEVICES)
        prctl(SET_NO_NEW_PRIVS, 1)
        call("syscall", RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
    _drop_capabilities()
    prctl(SET_SECCOMP, SECCOMP_FILTER, _filter_program(seccomp))


def _allow_reading(ruleset: int, path: str, hidden: list[str]) -> None:
    """Landlock can only allow, so a secret is hidden by allowing everything beside it."""
    if path in hidden:
        return
    prefix = path.rstrip("/") + "/"
    below = [secret for secret in hidden if secret.startswith(prefix)]
    if not below:
        _allow(ruleset, path, READ_FILE | EXECUTE)
        return
    try:
        names = set(os.listdir(path))
    except OSError:
        names = set()
    for name in names | {secret[len(prefix) :].partition("/")[0] for secret in below}:
        _allow_reading(ruleset, prefix + name, below)


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:
        return
    try:
        mode = os.fstat(target).st_mode
        if not stat.S_ISDIR(mode):
            rights &= FILE_RIGHTS
        if rights and not stat.S_ISLNK(mode):
            call("syscall", ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", rights, target), 0)
    finally:
        os.close(target)


def _drop_capabilities() -> None:
    header, held = struct.pack("Ii", CAPABILITY_VERSION, 0), bytes(24)
    call("capget", header, held)
    kept = struct.unpack("6I", held)[1] & OVERRIDE_FILE_MODES
    call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))
