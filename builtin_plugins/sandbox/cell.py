"""A supervisor in its sandbox, kept ready so that a command costs little more than its start."""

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
from clio_coder.builtin_plugins.sandbox import bubblewrap, resident, seatbelt, seccomp
from clio_coder.builtin_plugins.sandbox.backends import Backend, landlock_rules
from clio_coder.builtin_plugins.sandbox.interception import Interceptor
from clio_coder.builtin_plugins.sandbox.layout import Layout, interpreter
from clio_coder.builtin_plugins.sandbox.resident import supervisor
from clio_coder.builtin_plugins.sandbox.vetting import Vetting
from clio_coder.schemas.errors import UserError

START_SECONDS = 120
BOOT = "import sys; sys.path.append(sys.argv[1]); from resident.supervisor import main; main()"
# Importing the supervisor also caches its bytecode, which it can't do from inside a sandbox.
_PACKAGE_FOLDER = str(Path(supervisor.__file__).resolve().parents[1])


def _supervisor_command(layout: Layout | None) -> list[str]:
    # It lacks most of our variables, but must turn paths into the same bytes as we do.
    utf8 = ["-X", "utf8"] if sys.getfilesystemencoding() == "utf-8" else []
    argv = [str(interpreter()), "-I", "-S", *utf8, "-c", BOOT, _PACKAGE_FOLDER]
    if layout:
        argv += ["--proxy"] * (layout.network == "allowlist")
        argv += ["--own-sockets"] * (layout.unix_sockets == "owned" and sys.platform == "linux")
    if layout and layout.is_intercepted:
        argv.append(f"--intercept={seccomp.build_interception().hex()}")
    return argv


class Cell:
    """With no layout it contains nothing, but still ends whatever a program leaves running."""

    def __init__(
        self, backend: Backend, layout: Layout | None, store: Path, vetting: Vetting | None = None
    ) -> None:
        self.layout = layout
        self.listener: socket.socket | None = None
        """Where programs reach the proxy, if the layout has an allowlist."""
        self.interceptor: Interceptor | None = None
        self.serving = trio.CancelScope()
        self._kind = backend.name if layout else None
        self._rules = landlock_rules(layout) if layout and self._kind == "landlock" else None
        self._port, self._vetting = 0, vetting
        argv = _supervisor_command(layout)
        self._line, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as opened:
            passed = []
            if layout and self._kind == "bwrap":
                passed.append(bubblewrap.open_filter(layout))
                opened.callback(os.close, passed[0])
                argv = bubblewrap.command(backend.program, layout, store, passed[0]) + argv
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
        self._line.setblocking(False)

    async def wait_until_ready(self) -> None:
        # Its session may close the cell, and with it the line and the pipe, at any point here.
        closed = contextlib.suppress(OSError, ValueError, trio.ClosedResourceError)
        with trio.move_on_after(START_SECONDS), closed:
            await trio.lowlevel.wait_readable(self._line)
            reply, descriptors, _, _ = socket.recv_fds(self._line, resident.REPLY.size, 2)
            if reply:
                self._port = resident.REPLY.unpack(reply)[1]
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                if self._vetting:
                    self.interceptor = Interceptor(
                        descriptors.pop(), self._vetting, self._process.pid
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
        """Start a program, or return False if this cell is no longer fit to."""
        words, env = list(argv), dict(env)
        if self.layout and self._kind == "seatbelt":
            words = seatbelt.command(self.layout, self._port) + words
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
        if kind == resident.FAILED:
            raise UserError(f"Could not start {argv[0]} in {cwd}: {os.strerror(number)}.")
        if kind is None:
            # The program may have run, so it must not be tried again.
            raise UserError(f"The sandbox was killed as {argv[0]} started.")
        return kind == resident.STARTED

    async def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):
            await self._send(b"", ())

    async def receive(self) -> tuple[int | None, int, bool]:
        """Return the supervisor's next reply, of no kind if it is gone."""
        if self._line.fileno() < 0:
            return None, 0, False
        try:
            await trio.lowlevel.wait_readable(self._line)
            return resident.REPLY.unpack(self._line.recv(resident.REPLY.size))
        except (OSError, ValueError, struct.error, trio.ClosedResourceError):
            return None, 0, False

    def close(self) -> None:
        """Hang up, upon which the supervisor ends its programs and then itself."""
        self.serving.cancel()
        if self.interceptor:
            self.interceptor.close()
        self.interceptor = None
        if self._line.fileno() >= 0:
            trio.lowlevel.notify_closing(self._line)
            self._line.close()
        if self._kind == "bwrap":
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
        data = resident.LENGTH.pack(len(request)) + request
        sent = socket.send_fds(self._line, [data], streams) if streams else self._line.send(data)
        while sent < len(data):
            await trio.lowlevel.wait_writable(self._line)
            sent += self._line.send(data[sent:])
