"""One llama-server: on loopback, behind a key, and gone when we are."""

import os
import secrets
import socket
import tempfile
from contextlib import aclosing, suppress
from pathlib import Path

import msgspec
import trio

from clio_coder.builtin_plugins.common.http import Client, HttpError
from clio_coder.builtin_plugins.common.tether import end_tethered, start_tethered
from clio_coder.builtin_plugins.local_model.plan import Plan
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import LocalServer

LOOPBACK = "127.0.0.1"
LOAD_SECONDS = 900
POLL_SECONDS = 0.05
TAIL_LINES, TAIL_BYTES = 8, 4096
PROPERTIES_BYTES = 1 << 20


class Server:
    address: LocalServer

    def __init__(self, program: Path, name: str, private: Path) -> None:
        self._program, self._name, self._private = program, name, private
        private.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._log = tempfile.TemporaryFile(dir=private)  # noqa: SIM115
        self._process: trio.Process | None = None

    async def start(self, plan: Plan) -> None:
        """Return once the model is loaded."""
        key, port = secrets.token_urlsafe(32), _free_port()
        url = f"http://{LOOPBACK}:{port}"
        try:
            # Other users can read argv, and contained commands can reach the port.
            with tempfile.TemporaryDirectory(prefix="llama-", dir=self._private) as folder:
                await self._launch(plan, Path(folder), key, port)
                window = await self._loaded_window(url, key)
        except BaseException:
            await self.stop()
            raise
        self.address = LocalServer(url, key, self._name, window, plan.reply_tokens)

    async def stop(self) -> None:
        if self._process:
            await end_tethered(self._process)
        self._log.close()

    def failure(self) -> str | None:
        """Say how the server ended, if it has."""
        if self._process is None or (code := self._process.poll()) is None:
            return None
        how = "was killed, perhaps for lack of memory" if code == -9 else f"ended with code {code}"
        return f"{self._program} {how}. {self._tail()}"

    async def _launch(self, plan: Plan, folder: Path, key: str, port: int) -> None:
        (folder / "key").write_text(key)
        command = [str(self._program), *plan.options, "--host", LOOPBACK, "--port", str(port)]
        command += ["--api-key-file", f"{folder}/key", "--jinja", "--offline", "--no-webui"]
        if plan.template:
            (folder / "chat.jinja").write_text(plan.template)
            command += ["--chat-template-file", f"{folder}/chat.jinja"]
        # LLAMA_ variables are options too, meant for some other server of the user's.
        variables = {name: v for name, v in os.environ.items() if not name.startswith("LLAMA_")}
        self._process = await start_tethered(
            command, stdout=self._log, stderr=self._log, env=variables
        )

    async def _loaded_window(self, url: str, key: str) -> int:
        with trio.move_on_after(LOAD_SECONDS):
            while not (failure := self.failure()):
                if window := await _ask_window(f"{url}/props", key):
                    return window
                await trio.sleep(POLL_SECONDS)
            raise UserError(
                f"Could not load {self._name}: {failure}\nTry a smaller model or "
                "localModel.contextWindow, or a new llama.cpp: "
                "clio-coder tools install llama.cpp --force"
            )
        raise UserError(f"{self._name} did not load in {LOAD_SECONDS} seconds. {self._tail()}")

    def _tail(self) -> str:
        start = max(os.fstat(self._log.fileno()).st_size - TAIL_BYTES, 0)
        end = os.pread(self._log.fileno(), TAIL_BYTES, start).decode(errors="replace")
        lines = end.splitlines()[-TAIL_LINES:]
        return "\n  ".join(["Its log ends:", *lines]) if lines else "Its log is empty."


async def _ask_window(url: str, key: str) -> int | None:
    """Return the context size, or None while the server is not ready to say."""
    headers = {"Authorization": f"Bearer {key}"}
    with suppress(HttpError):
        async with aclosing(Client()) as client, client.request("GET", url, headers) as reply:
            if reply.status == 200:
                properties = msgspec.json.decode(await reply.read(PROPERTIES_BYTES))
                return int(properties["default_generation_settings"]["n_ctx"])
    return None


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])
