"""One llama-server for all the clio-coder processes that use the same model.

Each user holds a shared lock on `users`, which the kernel drops however that user ends. The first
starts this module as a supervisor process, which runs the server. It waits for that lock to be
free, saves the prompt that the server has read, and ends with the server.
"""

import hashlib
import os
import secrets
import socket
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import trio

from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.locks import try_lock, wait_for_lock
from clio_coder.builtin_plugins.common.process import Report, start_child, stop_child
from clio_coder.builtin_plugins.local_model.server_options import ServerOptions
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Progress

LOOPBACK = "127.0.0.1"
POLL_SECONDS = 0.05
REQUEST_SECONDS = 30
LOAD_SECONDS = 900
TAIL_LINES, TAIL_BYTES = 8, 4096
MAX_SAVED_BYTES = 512 << 20
USERS, RUNNING, ADDRESS, KEY, LOG = "users", "running", "address.json", "key", "log"
"""The files in a server's folder."""


class SupervisorJob(Data):
    folder: str
    command: tuple[str, ...]
    saved_prompt: str
    """A file name, in the folder above."""
    bytes_per_token: int


class Address(Data):
    """Where a loaded server listens, and what it says of its model."""

    url: str
    key: str
    context_window: int
    knows_tools: bool
    parameters: int | None


class SharedServer:
    """One process's use of the server. It joins a running one, or starts it."""

    def __init__(self, program: Path, options: ServerOptions, private: Path) -> None:
        command = (str(program), *options.arguments)
        contents = [(p, p.stat().st_size, p.stat().st_mtime_ns) for p in (program, options.model)]
        # The nodes of a cluster share the state folder.
        self._folder = private / "llama" / _digest(socket.gethostname(), command, contents)
        private.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._folder.mkdir(parents=True, exist_ok=True)
        saved = f"{_digest(contents)}.prompt"
        self._job = SupervisorJob(str(self._folder), command, saved, options.bytes_per_token)
        self._users = (self._folder / USERS).open("a+b")
        self._address: Address | None = None

    async def connect(self, name: str, report: Report) -> Address:
        """Return the address once the model is loaded, starting a supervisor if there is none."""
        has_started = False
        with trio.move_on_after(LOAD_SECONDS):
            while not self._join():  # noqa: ASYNC110
                await trio.sleep(POLL_SECONDS)
            while True:
                with (self._folder / RUNNING).open("a+b") as running:
                    if try_lock(running):
                        if has_started:
                            raise UserError(self._could_not_load(name))
                        if self._address:
                            report(Progress(f"The server of {name} ended. {self._log_tail()}"))
                        report(Progress(f"Loading {name}."))
                        await self._start_supervisor(running.fileno())
                        has_started = True
                if (address := self._read_address()) and await _is_listening(address):
                    self._address = address
                    return address
                await trio.sleep(POLL_SECONDS)
        raise UserError(f"{name} did not load in {LOAD_SECONDS} seconds. {self._log_tail()}")

    def _join(self) -> bool:
        try:
            return try_lock(self._users, shared=True)
        except OSError as error:
            raise UserError(
                f"Could not lock a file in {self._folder}: {error.strerror}. The built-in model "
                "needs a state folder on a disk with locks, so set CLIO_CODER_STATE_DIR to one."
            ) from error

    def leave(self) -> None:
        self._users.close()

    async def _start_supervisor(self, lock: int) -> None:
        """It inherits the lock, and is no child of ours, since it may outlive us."""
        (self._folder / ADDRESS).unlink(missing_ok=True)
        job = msgspec.json.encode(self._job).decode()
        python = [sys.executable, "-P", "-m", __name__, job]
        with (self._folder / LOG).open("wb") as log:
            await trio.run_process(
                ["/bin/sh", "-c", '"$@" &', "supervisor", *python],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                pass_fds=[lock],
                start_new_session=True,
            )

    def _read_address(self) -> Address | None:
        with suppress(FileNotFoundError):
            data = (self._folder / ADDRESS).read_bytes()
            return msgspec.json.decode(data, type=Address)
        return None

    def _could_not_load(self, name: str) -> str:
        return (
            f"Could not load {name}. {self._log_tail()}\nTry a smaller model or "
            "localModel.contextWindow, or a new llama.cpp: "
            "clio-coder tools install llama.cpp --force"
        )

    def _log_tail(self) -> str:
        with (self._folder / LOG).open("rb") as log:
            log.seek(max(os.fstat(log.fileno()).st_size - TAIL_BYTES, 0))
            lines = log.read().decode(errors="replace").splitlines()[-TAIL_LINES:]
        return "\n  ".join(["Its log ends:", *lines]) if lines else "Its log is empty."


async def _is_listening(address: Address) -> bool:
    """A server that has just died leaves its address for a moment."""
    with suppress(OSError):
        port = int(address.url.rpartition(":")[2])
        await (await trio.open_tcp_stream(LOOPBACK, port)).aclose()
        return True
    return False


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


class Supervisor:
    """The process that owns the server, for as long as any clio-coder uses it."""

    def __init__(self, job: SupervisorJob) -> None:
        self._job, self._folder = job, Path(job.folder)
        self._key, self._port = secrets.token_urlsafe(32), _free_port()
        self._url = f"http://{LOOPBACK}:{self._port}"

    async def run(self) -> None:
        # Other users can read argv, and contained commands can reach the port.
        write_atomically(self._folder / KEY, self._key.encode(), 0o600)
        command = [*self._job.command, "--host", LOOPBACK, "--port", str(self._port)]
        command += ["--api-key-file", str(self._folder / KEY)]
        command += ["--slot-save-path", f"{self._folder.parent}/"]
        # LLAMA_ variables are options too, meant for some other server of the user's.
        variables = {name: v for name, v in os.environ.items() if not name.startswith("LLAMA_")}
        server = await start_child(command, env=variables)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write_address)
                nursery.start_soon(self._stop_when_unused, nursery.cancel_scope)
                code = await server.wait()
                killed = "was killed, perhaps for lack of memory"
                print(f"{command[0]} {killed if code == -9 else f'ended with code {code}'}.")
                nursery.cancel_scope.cancel()
        finally:
            for name in (ADDRESS, KEY):
                (self._folder / name).unlink(missing_ok=True)
            await stop_child(server)

    async def _write_address(self) -> None:
        while not (properties := await self._request("/props")):  # noqa: ASYNC110
            await trio.sleep(POLL_SECONDS)
        if (self._folder.parent / self._job.saved_prompt).exists():
            await self._request("/slots/0?action=restore", {"filename": self._job.saved_prompt})
        address = Address(
            self._url,
            self._key,
            properties["default_generation_settings"]["n_ctx"],
            properties.get("chat_template_caps", {}).get("supports_tools", True),
            (await self._request("/v1/models"))["data"][0]["meta"].get("n_params"),
        )
        write_atomically(self._folder / ADDRESS, msgspec.json.encode(address), 0o600)

    async def _stop_when_unused(self, scope: trio.CancelScope) -> None:
        # Held until we end, so a newcomer waits and then starts a supervisor of its own.
        self._users = (self._folder / USERS).open("r+b")
        await trio.to_thread.run_sync(wait_for_lock, self._users, abandon_on_cancel=True)
        with suppress(OSError):
            await self._save_prompt()
        scope.cancel()

    async def _save_prompt(self) -> None:
        """Keep one file in all, since homes have quotas."""
        [slot] = await self._request("/slots") or [{}]
        # Older builds don't tell the length, so the file's size is checked too.
        if not 0 < slot.get("n_prompt_tokens", 1) * self._job.bytes_per_token <= MAX_SAVED_BYTES:
            return
        draft = self._folder.with_suffix(".draft")
        try:
            saved = await self._request("/slots/0?action=save", {"filename": draft.name})
            if saved and saved["n_saved"] and draft.stat().st_size <= MAX_SAVED_BYTES:
                for old in self._folder.parent.glob("*.prompt"):
                    old.unlink(missing_ok=True)
                draft.rename(draft.with_name(self._job.saved_prompt))
        finally:
            draft.unlink(missing_ok=True)

    async def _request(self, path: str, body: object = None) -> Any:
        """Return the server's JSON, or None if it refuses or is not ready."""
        data = msgspec.json.encode(body) if body else None
        headers = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"}
        request = urllib.request.Request(self._url + path, data, headers)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def send() -> Any:
            with suppress(OSError), direct.open(request, timeout=REQUEST_SECONDS) as reply:
                return msgspec.json.decode(reply.read())
            return None

        return await trio.to_thread.run_sync(send, abandon_on_cancel=True)


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


if __name__ == "__main__":
    trio.run(Supervisor(msgspec.json.decode(sys.argv[1], type=SupervisorJob)).run)
