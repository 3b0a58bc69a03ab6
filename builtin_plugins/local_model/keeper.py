"""The process that owns one llama-server, for as long as any clio-coder uses it.

Each user holds a shared lock on `users`, which the kernel drops however that user ends. The keeper
waits for the lock to be free, saves the prompt that the server has read, and ends with the server.
"""

import os
import secrets
import socket
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import trio

from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.locks import wait_for_lock
from clio_coder.builtin_plugins.common.process import start_child, stop_child
from clio_coder.schemas.bus import Data

LOOPBACK = "127.0.0.1"
POLL_SECONDS = 0.05
REQUEST_SECONDS = 30
MAX_SAVED_BYTES = 512 << 20
USERS, RUNNING, ADDRESS, KEY, LOG = "users", "running", "address.json", "key", "log"
"""The files in a server's folder."""


class Order(Data):
    folder: str
    command: tuple[str, ...]
    saved_prompt: str
    """A file name, in the folder above."""
    bytes_per_token: int


class Address(Data):
    url: str
    key: str
    context_window: int
    knows_tools: bool
    parameters: int | None


class Keeper:
    def __init__(self, order: Order) -> None:
        self._order, self._folder = order, Path(order.folder)
        self._key, self._port = secrets.token_urlsafe(32), _free_port()
        self._url = f"http://{LOOPBACK}:{self._port}"

    async def run(self) -> None:
        # Other users can read argv, and contained commands can reach the port.
        write_atomically(self._folder / KEY, self._key.encode(), 0o600)
        command = [*self._order.command, "--host", LOOPBACK, "--port", str(self._port)]
        command += ["--api-key-file", str(self._folder / KEY)]
        command += ["--slot-save-path", f"{self._folder.parent}/"]
        # LLAMA_ variables are options too, meant for some other server of the user's.
        variables = {name: v for name, v in os.environ.items() if not name.startswith("LLAMA_")}
        server = await start_child(command, env=variables)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._announce)
                nursery.start_soon(self._leave_when_unused, nursery.cancel_scope)
                code = await server.wait()
                killed = "was killed, perhaps for lack of memory"
                print(f"{command[0]} {killed if code == -9 else f'ended with code {code}'}.")
                nursery.cancel_scope.cancel()
        finally:
            for name in (ADDRESS, KEY):
                (self._folder / name).unlink(missing_ok=True)
            await stop_child(server)

    async def _announce(self) -> None:
        while not (properties := await self._ask("/props")):  # noqa: ASYNC110
            await trio.sleep(POLL_SECONDS)
        if (self._folder.parent / self._order.saved_prompt).exists():
            await self._ask("/slots/0?action=restore", {"filename": self._order.saved_prompt})
        address = Address(
            self._url,
            self._key,
            properties["default_generation_settings"]["n_ctx"],
            properties.get("chat_template_caps", {}).get("supports_tools", True),
            (await self._ask("/v1/models"))["data"][0]["meta"].get("n_params"),
        )
        write_atomically(self._folder / ADDRESS, msgspec.json.encode(address), 0o600)

    async def _leave_when_unused(self, scope: trio.CancelScope) -> None:
        # Held until we end, so a newcomer waits and then starts a keeper of its own.
        self._users = (self._folder / USERS).open("r+b")
        await trio.to_thread.run_sync(wait_for_lock, self._users, abandon_on_cancel=True)
        with suppress(OSError):
            await self._save_prompt()
        scope.cancel()

    async def _save_prompt(self) -> None:
        """Keep one file in all, since homes have quotas."""
        [slot] = await self._ask("/slots") or [{}]
        # Older builds don't tell the length, so the file's size is checked too.
        if not 0 < slot.get("n_prompt_tokens", 1) * self._order.bytes_per_token <= MAX_SAVED_BYTES:
            return
        draft = self._folder.with_suffix(".draft")
        try:
            saved = await self._ask("/slots/0?action=save", {"filename": draft.name})
            if saved and saved["n_saved"] and draft.stat().st_size <= MAX_SAVED_BYTES:
                for old in self._folder.parent.glob("*.prompt"):
                    old.unlink(missing_ok=True)
                draft.rename(draft.with_name(self._order.saved_prompt))
        finally:
            draft.unlink(missing_ok=True)

    async def _ask(self, path: str, body: object = None) -> Any:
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
    trio.run(Keeper(msgspec.json.decode(sys.argv[1], type=Order)).run)
