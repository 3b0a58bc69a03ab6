"""A sandbox kept ready with its supervisor, and a program that runs in it."""

import contextlib
import marshal
import os
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

import trio

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.sandbox import backends, resident, seccomp
from clio_coder.builtin_plugins.sandbox.backends import Backend, landlock_rules
from clio_coder.builtin_plugins.sandbox.disk_guard import DiskGuard
from clio_coder.builtin_plugins.sandbox.interception import ChangeFilter, Interceptor
from clio_coder.builtin_plugins.sandbox.layout import Layout, interpreter
from clio_coder.builtin_plugins.sandbox.redaction import StreamScrubber
from clio_coder.builtin_plugins.sandbox.resident import supervisor
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Completed, RunToEnd, Spawn

START_SECONDS = 120
BOOT = "import sys; sys.path.append(sys.argv[1]); from resident.supervisor import main; main()"
# Importing the supervisor also caches its bytecode, which it can't do from inside a sandbox.
_PACKAGE_FOLDER = str(Path(supervisor.__file__).resolve().parents[1])
CHUNK = 1 << 16
LARGEST_PIPE = 1 << 20
STOP_SECONDS = 4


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


class SandboxProcess:
    """With no layout it contains nothing, but still ends whatever a program leaves running."""

    def __init__(
        self,
        backend: Backend,
        layout: Layout | None,
        store: Path,
        vetting: ChangeFilter | None = None,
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
        self._line.setblocking(False)

    async def wait_until_ready(self) -> None:
        # Its session may close the sandbox, and with it the line and the pipe, at any point here.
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
        """Start a program, or return False if this sandbox is no longer fit to."""
        words, env = list(argv), dict(env)
        if self.layout and self._kind == "seatbelt":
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


class Output:
    """Our end of a pipe. What it held when it was closed can still be received."""

    def __init__(self, secrets: Sequence[str]) -> None:
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        self._scrubber = StreamScrubber(secrets) if secrets else None
        self._rest: bytes | None = None

    async def receive(self) -> bytes:
        while True:
            chunk = await self._read()
            if self._scrubber is None:
                return chunk
            if (safe := self._scrubber.feed(chunk)) or not chunk:
                return safe

    async def _read(self) -> bytes:
        while self._rest is None:
            with contextlib.suppress(BlockingIOError, trio.ClosedResourceError):
                await trio.lowlevel.wait_readable(self._reader)
                if self._rest is None:
                    return os.read(self._reader, CHUNK)
        rest, self._rest = self._rest, b""
        return rest

    def close(self) -> None:
        self._rest = b""
        with contextlib.suppress(BlockingIOError):
            while len(self._rest) < LARGEST_PIPE and (chunk := os.read(self._reader, CHUNK)):
                self._rest += chunk
        trio.lowlevel.notify_closing(self._reader)
        os.close(self._reader)


class Streams:
    """A program's standard input, output and error."""

    def __init__(self, request: Spawn, secrets: Sequence[str]) -> None:
        self.input: trio.lowlevel.FdStream | None = None
        if request.with_input:
            reader, writer = os.pipe()
            self.input = trio.lowlevel.FdStream(writer)
        else:
            reader = os.open(os.devnull, os.O_RDONLY)
        self.output = Output(secrets)
        self.errors = Output(secrets) if request.errors_apart else None
        self.theirs = (reader, self.output.writer, (self.errors or self.output).writer)

    def close_theirs(self) -> None:
        for descriptor in set(self.theirs):
            os.close(descriptor)

    def close(self) -> None:
        for stream in (self.input, self.output, self.errors):
            if stream:
                stream.close()


class Running:
    def __init__(
        self,
        sandbox: SandboxProcess,
        streams: Streams,
        began: float,
        on_stopped: Callable[[bool], Awaitable[None]],
        disks: DiskGuard,
        on_full_disk: Callable[[Path], None],
    ) -> None:
        """`on_stopped` is told whether the sandbox can be used again."""
        self.contained = sandbox.layout is not None
        self.began = began
        """From before the program was asked for: on a busy machine we hear late that it runs."""
        self._sandbox, self._streams, self._on_stopped = sandbox, streams, on_stopped
        self._disks, self._on_full_disk = disks, on_full_disk
        self._listening, self._stopping = trio.Lock(), trio.Lock()
        self._exit_code: int | None = None
        self._ended: int | None = None
        self._is_reusable = self._is_stopped = False

    async def send(self, data: bytes) -> None:
        if self._streams.input is None:
            raise trio.ClosedResourceError("The program was started with no input.")
        await self._streams.input.send_all(data)

    async def close_input(self) -> None:
        if self._streams.input:
            self._streams.input.close()

    async def receive(self) -> bytes:
        return await self._streams.output.receive()

    async def receive_errors(self) -> bytes:
        return await self._streams.errors.receive() if self._streams.errors else b""

    async def wait(self) -> int:
        async with self._listening:
            while self._exit_code is None:
                with trio.move_on_after(self._disks.pause) as pause:
                    await self._hear()
                if pause.cancelled_caught and (folder := self._disks.filling()):
                    self._on_full_disk(folder)
                    await self._sandbox.ask_to_stop()
                    while self._ended is None:
                        await self._hear()
            return self._exit_code

    async def stop(self) -> int:
        with trio.CancelScope(shield=True):
            async with self._stopping:
                if not self._is_stopped:
                    self._is_stopped = True
                    if self._ended is None:
                        await self._end_all()
                    self._streams.close()
                    await self._on_stopped(self._is_reusable)
        return self._ended or 0

    async def _end_all(self) -> None:
        await self._sandbox.ask_to_stop()
        with trio.move_on_after(STOP_SECONDS):
            async with self._listening:
                while self._ended is None:
                    await self._hear()

    async def _hear(self) -> None:
        kind, number, self._is_reusable = await self._sandbox.receive()
        if kind == resident.EXITED:
            self._exit_code = number
            self._ended = 0 if self._is_reusable else None
        else:
            self._ended = number
            if self._exit_code is None:
                self._exit_code = 128 + signal.SIGKILL


async def collect(process: Running, request: RunToEnd) -> Completed:
    exit_code = None
    stdout, stderr = bytearray(), bytearray()
    limit = request.max_output_bytes
    waiting = trio.move_on_after(request.timeout_seconds)

    async def gather(receive: Callable[[], Awaitable[bytes]], kept: bytearray) -> None:
        while len(stdout) + len(stderr) <= limit and (chunk := await receive()):
            kept += chunk
        if len(stdout) + len(stderr) > limit:
            waiting.cancel()

    async def feed() -> None:
        with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await process.send(request.input)
            await process.close_input()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(gather, process.receive, stdout)
        nursery.start_soon(gather, process.receive_errors, stderr)
        nursery.start_soon(feed)
        try:
            with waiting:
                exit_code = await process.wait()
            seconds = trio.current_time() - process.began
        finally:
            await process.stop()
    overflowed = len(stdout) + len(stderr) > limit
    exit_code = None if overflowed else exit_code
    return Completed(exit_code, bytes(stdout[:limit]), bytes(stderr[:limit]), seconds, overflowed)
