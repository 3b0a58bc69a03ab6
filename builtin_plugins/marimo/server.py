"""One contained marimo server: running code in its kernel, and reading the output."""

import json
import os
import re
import secrets
import socket
import subprocess
import sys
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.fs import remove_tree
from clio_coder.builtin_plugins.common.http import Client, HttpError
from clio_coder.builtin_plugins.common.text import encodable, one_line
from clio_coder.builtin_plugins.marimo import launcher
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.browser import SERVER_HOST, HideServer, ShowServer
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Process, SandboxSettings, Spawn, confinement_of
from clio_coder.schemas.sessions import Session

BYTES_AT_EACH_END = 8_000
MAX_EVENT_MB = 32
START_SECONDS, SAVE_POLLS = 120, 20
REPORT = launcher.REPORT + rb"(\w+)\n"
KEPT_BYTES = 2000
KEPT_CHUNKS = 100
USED_MODULES = "marimo._cli.cli, marimo._server.start, marimo._code_mode"


class Payload(Data):
    data: object = ""


class KernelEvent(Payload):
    """Something printed, or the end of the run with the value of its last expression."""

    success: bool | None = None
    output: Payload | None = None

    @property
    def text(self) -> str:
        return str((self.output or self).data)


async def read_events(chunks: AsyncIterable[bytes]) -> AsyncIterator[KernelEvent]:
    """marimo sends each event as one line of JSON."""
    line = bytearray()
    async for chunk in chunks:
        for piece in chunk.splitlines(keepends=True):
            line += piece
            if len(line) > MAX_EVENT_MB * 2**20:
                raise UserError(f"The code gave over {MAX_EVENT_MB} MB at once. Print less.")
            if piece.endswith(b"\n"):
                if line.startswith(b"data:"):
                    yield _decoded(line.removeprefix(b"data:"))
                line.clear()


def _decoded(data: bytearray) -> KernelEvent:
    try:
        # Not msgspec's decoder, which refuses the lone surrogates that Python can print.
        return msgspec.convert(json.loads(data), KernelEvent)
    except (ValueError, RecursionError) as error:
        raise UserError(f"marimo's answer can't be read: {error}") from None


class Output:
    """The start and the end of what code prints, in bounded memory."""

    def __init__(self) -> None:
        self._head = self._tail = b""
        self._size = 0

    def add(self, text: str) -> None:
        data, room = encodable(text).encode(), BYTES_AT_EACH_END - len(self._head)
        self._size += len(data)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-BYTES_AT_EACH_END:]

    @property
    def text(self) -> str:
        cut = self._size - len(self._head) - len(self._tail)
        middle = f"\n[… {cut:,} bytes cut …]\n".encode() if cut else b""
        return (self._head + middle + self._tail).decode(errors="ignore")


class MarimoServer:
    def __init__(self, bus: Bus, session: Session, notebook: Path) -> None:
        self._bus, self._session, self.notebook = bus, session, notebook
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self._url = f"http://127.0.0.1:{self._port}"
        self._state = session.folder / "marimo" / str(self._port)
        self._token = secrets.token_urlsafe(32)
        self._login = {"Authorization": f"Bearer {self._token}"}
        self._client = Client()
        self._process: Process | None = None
        self._printed: deque[bytes] = deque(maxlen=KEPT_CHUNKS)
        self._reported_digest = b""
        self.has_ended = False

    async def start(self) -> None:
        argv = (
            # With -P, a marimo.py in the workspace can't stand in for marimo.
            *(sys.executable, "-P", launcher.__file__, str(self.notebook)),
            *("--headless", "--host", "127.0.0.1", "--port", str(self._port)),
            *("--allow-origins", f"http://{SERVER_HOST.format(port=self._port)}:{self._port}"),
            *("--token-password-file", "-", "--skip-update-check", "--no-sandbox"),
        )
        state = _fresh_state(self._state)
        await _compile_marimo(state)
        confinement = replace(
            confinement_of(self._session), also_writable=(state, *self._session.added_folders)
        )
        variables = {"XDG_STATE_HOME": str(state)}
        spawn = Spawn(
            confinement,
            argv,
            self._session.workspace,
            variables,
            must_contain=self._session.settings.of(SandboxSettings).sandbox != "off",
            with_input=True,
        )
        process = self._process = await self._bus.request(spawn)
        self._bus.spawn(partial(self._read_output, process))
        # On the command line, any user of this computer could read it.
        await process.send(self._token.encode())
        await process.close_input()
        await self._wait_for(lambda kernels: kernels is not None)

    async def stop(self) -> None:
        if self._process:
            await self._process.stop()
        remove_tree(self._state)
        await self._client.aclose()
        await self._bus.request(HideServer(self._url))

    async def is_current(self) -> bool:
        """Whether the file still holds what marimo last read or wrote."""
        # marimo saves in the background, and reports a moment after.
        for _ in range(SAVE_POLLS):
            if launcher.digest_of(self.notebook) == self._reported_digest:
                return True
            await trio.sleep(0.05)
        return False

    async def show(self) -> tuple[str, str]:
        """Return the ids of the notebook's page and of its kernel, which starts with the page."""
        page = await self._bus.request(ShowServer(self._session, f"{self._url}/", self._login))
        if page.problem:
            raise UserError(f"The notebook did not open. {page.problem.text}")
        return page.id, next(iter(await self._wait_for(bool)))

    async def execute(self, kernel: str, code: str, on_output: Callable[[str], None]) -> bool:
        """Return whether the code succeeded. Cancelling this interrupts the kernel."""
        headers = self._login | {"Marimo-Session-Id": kernel, "Content-Type": "application/json"}
        body = json.dumps({"code": code}).encode()
        address = f"{self._url}/api/kernel/execute"
        async with self._client.request("POST", address, headers, body) as response:
            if response.status != 200:
                said = one_line((await response.read(KEPT_BYTES)).decode(errors="replace"))
                raise UserError(f"marimo refused the code (HTTP {response.status}): {said}")
            succeeded = False
            async for event in read_events(response):
                succeeded = event.success is True
                on_output(event.text)
        return succeeded

    async def _read_output(self, process: Process) -> None:
        with suppress(trio.ClosedResourceError):
            while chunk := await process.receive():
                self._reported_digest = [self._reported_digest, *re.findall(REPORT, chunk)][-1]
                self._printed.append(re.sub(REPORT, b"", chunk))
        self.has_ended = True

    async def _kernels(self) -> Any:
        with suppress(HttpError, ValueError):
            async with self._client.request("GET", f"{self._url}/api/sessions", self._login) as got:
                return json.loads(await got.read(1 << 20)) if got.status == 200 else None
        return None

    async def _wait_for(self, is_ready: Callable[[Any], bool]) -> Any:
        with trio.move_on_after(START_SECONDS):
            while not self.has_ended:
                if is_ready(kernels := await self._kernels()):
                    return kernels
                await trio.sleep(0.1)
        lines = b"".join(self._printed).decode(errors="replace").splitlines()
        said = " ".join(line for line in lines if not line.startswith("[W "))[-KEPT_BYTES:]
        cause = one_line(said, KEPT_BYTES) or f"it gave no answer in {START_SECONDS} s"
        raise UserError(f"marimo did not start on {self.notebook.name}: {cause}")


def _fresh_state(state: Path) -> Path:
    """marimo saves no notebook unless it can also write its state, and home is read-only."""
    remove_tree(state)  # An earlier kernel may have left links in it.
    (state / "marimo").mkdir(parents=True)
    # In a folder of this name marimo would leave a token with which any command could run code
    # in the kernel. With a file in the way, it only warns.
    (state / "marimo/hosts-v1").touch()
    return state


async def _compile_marimo(scratch: Path) -> None:
    """uv installs no bytecode and the sandbox can save none, which would double every start."""
    spec = find_spec("marimo")
    if not (spec and spec.origin and spec.cached) or os.path.exists(spec.cached):
        return
    if os.access(Path(spec.origin).parent, os.W_OK):
        await trio.run_process(
            [sys.executable, "-I", "-c", f"import {USED_MODULES}"],
            cwd=scratch,
            env={"HOME": str(scratch)},  # Importing it starts a log.
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            check=False,
        )
