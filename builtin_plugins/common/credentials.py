"""The store of the user's keys, and their part of an OAuth sign-in."""

import os
import sys
import webbrowser
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import trio
from msgspec import to_builtins

from clio_coder.builtin_plugins.common.console import remark
from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.text import decoded, timestamp
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import NewerFormat, UserError
from clio_coder.schemas.reader import FileError, load_bytes, read_bytes
from clio_coder.schemas.settings import Directories

VERSION = 2

SIGN_IN_SECONDS = 600
MAX_ADDRESS_BYTES = 16384
PAGE = b"HTTP/1.1 %b\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n%b"


class Redirect:
    """Listens on loopback for the browser's return."""

    def __init__(self, listeners: list[trio.SocketListener]) -> None:
        self._listeners = listeners
        self.origin = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}"

    async def follow(self, address: str, state: str) -> str:
        """Send the user to the address, and return the one that their browser came back to."""
        remark(
            f"Sign in at this address:\n\n{address}\n\nIf your browser is on another computer, it "
            "ends at a page that fails to load. Paste that page's address here."
        )
        if sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & set(os.environ):
            trio.lowlevel.start_thread_soon(lambda: webbrowser.open(address), lambda _: None)
        found: list[str] = []

        def accept(returned: str) -> bool:
            with suppress(ValueError):
                if parse_qs(urlsplit(returned).query).get("state") == [state]:
                    found.append(returned)
                    return True
            return False

        async def answer(stream: trio.SocketStream) -> None:
            with suppress(trio.BrokenResourceError), trio.move_on_after(10):
                request = bytes(await stream.receive_some(MAX_ADDRESS_BYTES)).decode("latin-1")
                if accept(self.origin + [*request.split(), "", ""][1]):
                    await stream.send_all(PAGE % (b"200 OK", b"You can go back to clio-coder."))
                else:
                    await stream.send_all(PAGE % (b"400 Bad Request", b"This is another sign-in."))
            if found:
                nursery.cancel_scope.cancel()

        async def read_pasted() -> None:
            with suppress(OSError, ValueError):  # The input may be no terminal or pipe.
                while not found:
                    await trio.lowlevel.wait_readable(0)
                    if not (line := os.read(0, MAX_ADDRESS_BYTES).decode("latin-1")):
                        return
                    if line.strip() and not accept(line.strip()):
                        remark("That is not this sign-in's last address. Paste the whole of it.")
                nursery.cancel_scope.cancel()

        with trio.move_on_after(SIGN_IN_SECONDS):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(trio.serve_listeners, answer, self._listeners)
                nursery.start_soon(read_pasted)
        if not found:
            raise UserError(f"Nobody signed in within {SIGN_IN_SECONDS // 60} minutes. Try again.")
        return found[0]


@asynccontextmanager
async def loopback_redirect() -> AsyncIterator[Redirect]:
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with listeners[0]:
        yield Redirect(listeners)


class Credential(Data, rename="camel", omit_defaults=True):
    key: str = ""
    access: str = ""
    refresh: str = ""
    expires: float = 0
    """When `access` does, in milliseconds since 1970."""
    issuer: str = ""
    client_id: str = ""
    account: str = ""
    """The issuer's id for the person who signed in."""

    @property
    def secret(self) -> str:
        return (self.key or self.access).strip()


class _File(Data):
    version: int = VERSION
    entries: Mapping[str, Credential] | None = None


class CredentialStore:
    def __init__(self, directories: Directories) -> None:
        self.path = directories.config / "credentials.yaml"
        self._cached: tuple[bytes, Mapping[str, Credential]] = (b"", {})

    def read(self) -> Mapping[str, Credential]:
        try:
            data = load_bytes(self.path)
        except FileNotFoundError:
            return {}
        if data != self._cached[0]:
            self._cached = data, _parse(self.path, data)
        return self._cached[1]

    def put(self, name: str, key: str | Credential | None) -> None:
        """Store a key or a sign-in, or with None remove it. Comments stay."""
        from clio_coder.builtin_plugins.common.locks import locked
        from clio_coder.builtin_plugins.common.yaml_editing import rewrite

        def change(document: dict[str, Any]) -> None:
            document.setdefault("version", VERSION)
            entries = document["entries"] = document.get("entries") or {}
            if key is None:
                entries.pop(name, None)
            elif isinstance(key, Credential):
                entries[name] = {"type": "oauth", **to_builtins(key), "updatedAt": timestamp()}
            else:
                entries[name] = {"type": "api_key", "key": key, "updatedAt": timestamp()}

        with locked(self.path):
            self.read()  # A file that we can't read must not be rewritten.
            text = decoded(load_bytes(self.path)) if self.path.exists() else ""
            if read_bytes(text, self.path).value is None:
                # ruamel keeps no comments of a file that holds nothing else.
                comments = [line for line in text.splitlines() if line.lstrip().startswith("#")]
                text = "\n".join([*comments, f"version: {VERSION}\n"])
            write_atomically(self.path, rewrite(text, change).encode(), 0o600)


def _parse(path: Path, data: bytes) -> Mapping[str, Credential]:
    try:
        document = read_bytes(data, path)
        version = document.at("version").value
        if isinstance(version, int) and version > VERSION:
            raise NewerFormat(path)
        return (document.convert(_File | None) or _File()).entries or {}
    except FileError as error:
        # The reader's own words may quote a value, which here is a key.
        problem = (
            "not valid YAML of the form {version: 2, entries: {NAME: {key: TEXT}}}, indented with "
            "plain spaces. Mend it, or delete it"
        )
        raise FileError(str(path), problem, error.line) from None
