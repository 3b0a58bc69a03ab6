"""Finds secret values in variables, and takes them out of text and streams.

This runs before the first model request, so the usual variable compiles no regular expression.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from clio_coder.builtin_plugins.common.secrets import is_harmless_value, is_secret_setting
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.models import ListKeys
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.settings import Settings

SHORTEST_SECRET = 8
_KEY_LINE = r"[A-Za-z0-9+/]{40,}={0,2}"
_URL_PASSWORD = r"://[^/\s:@]*:([^/\s@]+)@"
MARK = "[redacted:known]"
MAX_REMEMBERED_SETTINGS = 64
_EVERY_BYTE = bytes(range(256))


def secrets_in(name: str, value: str) -> Iterator[str]:
    yield from _url_passwords(value)
    if is_secret_setting(name, value) and not _is_plain_url(value):
        yield value
        yield from re.split(r"[,\s]+", value) if "," in value or " " in value else ()
    if _holds_private_key(value):
        yield from re.findall(_KEY_LINE, value)


def is_distinctive(value: str) -> bool:
    """Redacting a word such as `postgres`, or a file's name, would garble ordinary output."""
    is_word = (len(value) < 12 and value.isalpha()) or (len(value) < 16 and value.isdigit())
    is_path = value.startswith(("/", "./", "~/")) and os.path.exists(os.path.expanduser(value))
    return len(value) >= SHORTEST_SECRET and not (is_word or is_path or value.startswith("${"))


def without_secrets(keys: Collection[str], passed: Collection[str]) -> dict[str, str]:
    """Return the user's variables, less secret ones and those that hold one of `keys`."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in passed or not (is_secret_variable(name, value) or value in keys)
    }


def is_secret_variable(name: str, value: str) -> bool:
    return (
        is_secret_setting(name, value) or _holds_private_key(value) or bool(_url_passwords(value))
    )


def _url_passwords(value: str) -> list[str]:
    return re.findall(_URL_PASSWORD, value) if "://" in value and "@" in value else []


def _is_plain_url(value: str) -> bool:
    return value.startswith(("http://", "https://")) and is_harmless_value(value)


def _holds_private_key(value: str) -> bool:
    return "PRIVATE KEY-----" in value


def scrub(value: Any, secrets: Sequence[str]) -> Any:
    """Return a text, or any JSON value, without the secrets."""
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, MARK)
    elif isinstance(value, Mapping):
        return {key: scrub(item, secrets) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        return type(value)(scrub(item, secrets) for item in value)
    return value


class KnownSecrets:
    """The values of secret variables, of the targets' keys, and of secret files seen so far."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._keys: dict[int, tuple[Settings, object, list[str]]] = {}
        self.values: tuple[str, ...] = ()
        found = (value for item in os.environ.items() for value in secrets_in(*item))
        self.learn(filter(is_distinctive, found))

    def learn(self, values: Iterable[str]) -> None:
        if new := set(values).difference(self.values):
            # Longest first, so that a secret which contains another goes whole.
            self.values = tuple(sorted([*self.values, *new], key=len, reverse=True))

    async def keys(self, settings: Settings) -> list[str]:
        """Return the keys of the targets, which are then among the values too."""
        stamp = _changed_at(f"{settings.directories.config}/credentials.yaml")
        known = self._keys.get(id(settings))
        if known is None or known[1] != stamp:
            listed = await self._bus.request(ListKeys(settings))
            keys = [key for key in listed if len(key) >= SHORTEST_SECRET]
            self.learn(keys)
            if len(self._keys) > MAX_REMEMBERED_SETTINGS:
                self._keys.clear()
            # Holding the settings keeps their id from being reused.
            known = self._keys[id(settings)] = (settings, stamp, keys)
        return known[2]

    async def redact(self, request: Redact) -> str:
        await self.keys(request.settings)
        text: str = scrub(request.text, self.values)
        if request.by_shape:
            from clio_coder.builtin_plugins.sandbox.secrets.scan import without_shapes

            return without_shapes(text)
        return text


def _changed_at(path: str) -> int | None:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return None


class StreamScrubber:
    """Redacts bytes as they come, holding back only an end that may be the start of a secret."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = [secret.encode(errors="surrogateescape") for secret in secrets]
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        """Return what is safe to pass on. An empty chunk ends the stream."""
        data = self._held + chunk
        cut = self._safe_length(data) if chunk else len(data)
        data, self._held = data[:cut], data[cut:]
        # Most output lacks some character of a secret, and one pass finds that out for them all.
        absent = _EVERY_BYTE.translate(None, data)
        for secret in self._secrets:
            if secret.translate(None, absent) == secret:
                data = data.replace(secret, MARK.encode())
        return data

    def _safe_length(self, data: bytes) -> int:
        """Cut before an end that begins a secret, and then before a secret across that cut."""
        cut = len(data)
        for secret in self._secrets:
            start = data.find(secret[:1], max(len(data) - len(secret) + 1, 0), cut)
            while start >= 0 and not secret.startswith(data[start:]):
                start = data.find(secret[:1], start + 1, cut)
            cut = start if start >= 0 else cut
        for secret in self._secrets:
            across = data.find(secret, max(cut - len(secret) + 1, 0), cut + len(secret) - 1)
            cut = across if across >= 0 else cut
        return cut
