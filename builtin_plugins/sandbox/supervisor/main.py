"""Runs one program at a time for the socket on standard input, and exits when that closes.

In bubblewrap it is process 1, which ignores signals from within, and it can't be traced or read.
After each program it checks that nothing was changed in it, or left in the sandbox.
"""

# The supervisor loads this package by itself, under another name.
# ruff: noqa: TID251

import _signal as signal  # type: ignore[import-not-found]
import _socket
import _thread
import errno
import marshal
import os
import select
import struct
import sys
import time

from . import EXITED, FAILED, LENGTH, READY, REPLY, STALE, STARTED, STOPPED, linux

STREAMS = struct.Struct("3i")
FINISH_SECONDS = 0.2
TERMINATE_SECONDS = 1.0
KEPT_IN_FILES = (
    *("/proc/self/limits", "/proc/self/oom_score_adj", "/proc/self/coredump_filter"),
    *("/proc/sysvipc/shm", "/proc/sysvipc/sem", "/proc/sysvipc/msg"),
)
KEPT_IN_FOLDERS = ("/dev/shm", "/dev/mqueue")
IOPRIO_GET = 252 if os.uname().machine == "x86_64" else 31
LandlockRules = tuple[list[str], list[str], list[str], bytes]
"""The arguments of `linux.confine`."""


def _start_program(
    streams: tuple[int, ...],
    argv: list[str],
    cwd: str,
    env: dict[str, str],
    rules: LandlockRules | None,
) -> int:
    """Return the id of the new process, which is under Landlock if there are rules for it."""
    os.chdir(cwd)
    try:
        return _spawn_confined(streams, argv, env, rules) if rules else _spawn(streams, argv, env)
    finally:
        os.chdir("/")


def _spawn(streams: tuple[int, ...], argv: list[str], env: dict[str, str]) -> int:
    return os.posix_spawn(
        _find_program(argv[0], env.get("PATH", os.defpath)),
        argv,
        env,
        file_actions=[(os.POSIX_SPAWN_DUP2, source, n) for n, source in enumerate(streams)],
        setpgroup=0,
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
    )


def _find_program(program: str, search_path: str) -> str:
    """Return where the program is or, if nowhere, a path whose failure to start will say so."""
    if "/" in program:
        return program
    for folder in search_path.split(os.pathsep):
        path = f"{folder or '.'}/{program}"
        if os.access(path, os.X_OK) and os.path.isfile(path):
            break
    return path


def _spawn_confined(
    streams: tuple[int, ...], argv: list[str], env: dict[str, str], rules: LandlockRules
) -> int:
    """Landlock binds one thread, so a short-lived thread leaves us out of the program's reach."""
    outcome: list[int | Exception] = [OSError(errno.EINVAL, "")]
    done = _thread.allocate_lock()

    def run() -> None:
        try:
            linux.confine(*rules)
            outcome[0] = _spawn(streams, argv, env)
        except Exception as error:
            outcome[0] = error
        finally:
            done.release()

    done.acquire()
    _thread.start_new_thread(run, ())
    done.acquire()
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


class ProcessTree:
    """One program and all that it starts. On Linux, orphans among them come to us."""

    def __init__(self, leader: int) -> None:
        self._leader = leader
        self.exit_code: int | None = None

    def reap(self) -> bool:
        """Collect those that have ended, and return whether any live on."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._leader:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self.exit_code = code if code >= 0 else 128 - code
        except ChildProcessError:
            return sys.platform != "linux" and _send_signal(-self._leader, 0)
        return True

    def end(self) -> int:
        """End them all, and return how many had to be signalled."""
        # The `tee` of `make > >(tee log)` outlives its shell by a moment.
        if self.exit_code is not None and self._gone_within(FINISH_SECONDS):
            return 0
        count = self._signal(signal.SIGTERM)
        seconds = TERMINATE_SECONDS
        while not self._gone_within(seconds):
            if not self._signal(signal.SIGKILL) and self.exit_code is not None:
                break
            seconds = 0.02
        return count

    def _gone_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.reap():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        return True

    def _signal(self, number: int) -> int:
        pids = _descendants() if sys.platform == "linux" else [-self._leader]
        if os.getpid() == 1:
            # One call reaches the whole namespace, so no chain of forks can outrun it.
            _send_signal(-1, number)
            return max(len(pids), 1)
        return sum(_send_signal(pid, number) for pid in pids)


def _send_signal(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except OSError:
        return False
    return True


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        children.setdefault(parent, []).append(int(name))
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, [])
    return found[1:]


class LeftoverCheck:
    """Detects what a program has left in a bubblewrap sandbox, which is then not used again."""

    def __init__(self) -> None:
        self._files = [os.open(path, os.O_RDONLY) for path in KEPT_IN_FILES if os.path.exists(path)]
        self._mounts = select.poll()
        self._mounts.register(os.open("/proc/self/mounts", os.O_RDONLY), select.POLLPRI)
        self._at_start = self._read()

    def is_clean(self) -> bool:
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
            linux.call("syscall", IOPRIO_GET, 1, 0),
        )


class Supervisor:
    def __init__(self) -> None:
        self._connection = _socket.socket(fileno=0)
        self._leftovers = LeftoverCheck() if os.getpid() == 1 else None
        if self._leftovers:
            # So that killing bubblewrap ends the sandbox, whatever state we are in.
            linux.prctl(linux.SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        if sys.platform == "linux":
            linux.prctl(linux.SET_DUMPABLE, 0)
            linux.prctl(linux.SET_CHILD_SUBREAPER, 1)
        self._child_ended, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def serve(self, options: dict[str, str]) -> None:
        self._announce_ready(options)
        while True:
            request, streams = self._receive()
            if not request:
                continue
            if self._leftovers and self._leftovers.mounts_changed():
                self._reply(STALE)
                return
            try:
                leader = _start_program(streams, *marshal.loads(request))
            except (OSError, ValueError) as error:
                self._reply(FAILED, getattr(error, "errno", None) or errno.EINVAL)
                return
            finally:
                for stream in streams:
                    os.close(stream)
            self._supervise(ProcessTree(leader))
            # Nobody waits for this check, so a failure is reported in answer to the next request.
            if self._leftovers and not self._leftovers.is_clean():
                self._reply(STALE)
                return

    def _announce_ready(self, options: dict[str, str]) -> None:
        """Send the proxy's socket and the interception's listener, if they are asked for."""
        descriptors, port = [], 0
        if "--proxy" in options:
            # The socket belongs to this network namespace, wherever it is then served from.
            listener = _socket.socket()
            listener.bind(("127.0.0.1", 0))
            listener.listen(128)
            port = listener.getsockname()[1]
            descriptors.append(listener.detach())
        if "--own-sockets" in options:
            linux.shut_out_sockets()
        if "--intercept" in options:
            descriptors.append(linux.intercept(bytes.fromhex(options["--intercept"])))
        packed = struct.pack(f"{len(descriptors)}i", *descriptors)
        rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)] if descriptors else []
        self._connection.sendmsg([REPLY.pack(READY, port, True)], rights)
        for descriptor in descriptors:
            os.close(descriptor)

    def _supervise(self, tree: ProcessTree) -> None:
        try:
            self._reply(STARTED)
            is_exit_reported = False
            while 0 not in select.select([0, self._child_ended], [], [])[0]:
                os.read(self._child_ended, 4096)
                alive = tree.reap()
                if tree.exit_code is not None and not is_exit_reported:
                    is_exit_reported = True
                    self._reply(EXITED, tree.exit_code, is_idle=not alive)
                    if not alive:
                        return
            self._receive()
        except BaseException:
            # The end of process 1 is the end of them all.
            if os.getpid() != 1:
                tree.end()
            raise
        count = tree.end()
        if not is_exit_reported:
            self._reply(EXITED, tree.exit_code or 0)
        self._reply(STOPPED, count, is_idle=not tree.reap())

    def _receive(self) -> tuple[bytes, tuple[int, ...]]:
        room = _socket.CMSG_SPACE(STREAMS.size)
        header, rights, _, _ = self._connection.recvmsg(LENGTH.size, room)
        if len(header) < LENGTH.size:
            raise EOFError
        streams = STREAMS.unpack(rights[0][2]) if rights else ()
        for stream in streams:
            os.set_inheritable(stream, False)
        request, (length,) = b"", LENGTH.unpack(header)
        while len(request) < length:
            if not (part := self._connection.recv(length - len(request))):
                raise EOFError
            request += part
        return request, streams

    def _reply(self, kind: int, number: int = 0, is_idle: bool = False) -> None:
        self._connection.sendall(REPLY.pack(kind, number, is_idle))


def main() -> None:
    try:
        Supervisor().serve(dict(word.partition("=")[::2] for word in sys.argv))
    except (EOFError, ConnectionError):
        os._exit(0)
