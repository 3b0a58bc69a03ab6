"""A sandbox that is kept ready for programs, and our connection to its supervisor."""

import contextlib
import marshal
import os
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import trio

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.sandbox import backends, seccomp, supervisor
from clio_coder.builtin_plugins.sandbox.backends import Backend
from clio_coder.builtin_plugins.sandbox.interception import ChangeFilter, Interceptor
from clio_coder.builtin_plugins.sandbox.mounts.layout import Layout, interpreter
from clio_coder.builtin_plugins.sandbox.supervisor import main as supervisor_main
from clio_coder.schemas.errors import UserError

START_SECONDS = 120
BOOT = "import sys; sys.path.append(sys.argv[1]); from supervisor.main import main; main()"
# Importing the supervisor also caches its bytecode, which it can't do from inside a sandbox.
_PACKAGE_FOLDER = str(Path(supervisor_main.__file__).resolve().parents[1])


def _supervisor_command(layout: Layout | None) -> list[str]:
    # It lacks most of our variables, but must turn paths into the same bytes as we do.
    utf8 = ["-X", "utf8"] if sys.getfilesystemencoding() == "utf-8" else []
    argv = [str(interpreter()), "-I", "-S", *utf8, "-c", BOOT, _PACKAGE_FOLDER]
    if layout and layout.network == "allowlist":
        argv.append("--proxy")
    if layout and layout.unix_sockets == "owned" and sys.platform == "linux":
        argv.append("--own-sockets")
    if layout and layout.is_intercepted:
        argv.append(f"--intercept={seccomp.build_interception().hex()}")
    return argv


class SandboxProcess:
    """One supervisor. With no layout it contains nothing, but still ends what a program leaves."""

    def __init__(
        self,
        backend: Backend,
        layout: Layout | None,
        store: Path,
        change_filter: ChangeFilter | None = None,
    ) -> None:
        self.layout = layout
        self.listener: socket.socket | None = None
        """Where programs reach the proxy, if the layout has an allowlist."""
        self.interceptor: Interceptor | None = None
        self.serving = trio.CancelScope()
        self._backend_name = backend.name if layout else None
        self._rules = (
            backends.landlock_rules(layout) if layout and self._backend_name == "landlock" else None
        )
        self._port, self._change_filter = 0, change_filter
        argv = _supervisor_command(layout)
        self._connection, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as opened:
            passed = []
            if layout and self._backend_name == "bwrap":
                passed.append(backends.open_filter(layout))
                opened.callback(os.close, passed[0])
                argv = backends.bubblewrap_command(backend.program, layout, store, passed[0]) + argv
            self._process = subprocess.Popen(
                argv,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                env={n: v for n, v in os.environ.items() if n in ("LD_LIBRARY_PATH", "LANG")},
                pass_fds=passed,
                start_new_session=True,
            )
        self._connection.setblocking(False)

    async def wait_until_ready(self) -> None:
        # Its session may close the sandbox, and with it the socket and the pipe, at any point.
        closed = contextlib.suppress(OSError, ValueError, trio.ClosedResourceError)
        with trio.move_on_after(START_SECONDS), closed:
            await trio.lowlevel.wait_readable(self._connection)
            reply, descriptors, _, _ = socket.recv_fds(self._connection, supervisor.REPLY.size, 2)
            if reply:
                self._port = supervisor.REPLY.unpack(reply)[1]
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                if self._change_filter:
                    self.interceptor = Interceptor(
                        descriptors.pop(), self._change_filter, self._process.pid
                    )
                if descriptors:
                    self.listener = socket.socket(fileno=descriptors[0])
                return
        # One that starts late has missed the kill, and ends only if we have hung up.
        self.close()
        self._kill()
        errors = b""
        with closed:
            _, errors = await trio.to_thread.run_sync(self._process.communicate)
        cause = one_line(errors.decode(errors="replace")[-300:], 300) or "it gave no answer"
        raise UserError(f"Nothing ran: the sandbox did not start ({cause}). See: clio-coder doctor")

    async def start(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], streams: Sequence[int]
    ) -> bool:
        """Start a program, or return False if this sandbox is no longer fit to."""
        words, env = list(argv), dict(env)
        if self.layout and self._backend_name == "seatbelt":
            words = backends.seatbelt_command(self.layout, self._port) + words
        if self._port:
            for name in ("http_proxy", "https_proxy", "all_proxy"):
                env[name] = env[name.upper()] = f"http://127.0.0.1:{self._port}"
            is_foreign = self.layout and self.layout.readable is not None
            env["no_proxy"] = env["NO_PROXY"] = "" if is_foreign else "localhost,127.0.0.1,::1"
            env["NODE_USE_ENV_PROXY"] = "1"
        try:
            await self._send(marshal.dumps((words, str(cwd), env, self._rules)), streams)
        except ConnectionError:
            return False
        kind, number, _ = await self.receive()
        if kind == supervisor.FAILED:
            raise UserError(f"Could not start {argv[0]} in {cwd}: {os.strerror(number)}.")
        if kind is None:
            # The program may have run, so it must not be tried again.
            raise UserError(f"The sandbox was killed as {argv[0]} started.")
        return kind == supervisor.STARTED

    async def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):
            await self._send(b"", ())

    async def receive(self) -> tuple[int | None, int, bool]:
        """Return the supervisor's next reply, of no kind if it is gone."""
        if self._connection.fileno() < 0:
            return None, 0, False
        try:
            await trio.lowlevel.wait_readable(self._connection)
            return supervisor.REPLY.unpack(self._connection.recv(supervisor.REPLY.size))
        except (OSError, ValueError, struct.error, trio.ClosedResourceError):
            return None, 0, False

    def close(self) -> None:
        """Hang up, upon which the supervisor ends its programs and then itself."""
        self.serving.cancel()
        if self.interceptor:
            self.interceptor.close()
        self.interceptor = None
        if self._connection.fileno() >= 0:
            trio.lowlevel.notify_closing(self._connection)
            self._connection.close()
        if self._backend_name == "bwrap":
            self._kill()

    def _kill(self) -> None:
        # The whole group: killed in its first moments, bubblewrap leaves a child waiting for it.
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    async def wait_until_gone(self) -> None:
        while self._process.poll() is None:  # noqa: ASYNC110
            await trio.sleep(0.002)
        if self._process.stderr:
            self._process.stderr.close()

    async def _send(self, request: bytes, streams: Sequence[int]) -> None:
        data = supervisor.LENGTH.pack(len(request)) + request
        sent = (
            socket.send_fds(self._connection, [data], streams)
            if streams
            else self._connection.send(data)
        )
        while sent < len(data):
            await trio.lowlevel.wait_writable(self._connection)
            sent += self._connection.send(data[sent:])
