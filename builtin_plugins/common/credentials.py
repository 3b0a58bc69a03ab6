"""The keys that the user has stored, in `credentials.yaml`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import to_builtins

from clio_coder.builtin_plugins.common.atomic import write_atomically
from clio_coder.builtin_plugins.common.text import decoded, timestamp
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import NewerFormat
from clio_coder.schemas.reader import FileError, load_bytes, read_bytes
from clio_coder.schemas.settings import Directories

VERSION = 2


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
        from clio_coder.builtin_plugins.common.locking import locked
        from clio_coder.builtin_plugins.common.rewriting import rewrite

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
