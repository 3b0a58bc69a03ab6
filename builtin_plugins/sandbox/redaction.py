"""Knows secret values, and takes them out of text."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from clio_coder.builtin_plugins.sandbox.variables import SHORTEST_SECRET, is_distinctive, secrets_in
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.models import ListKeys
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.settings import Settings

MARK = "[redacted:known]"
MOST_REMEMBERED_SETTINGS = 64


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
            if len(self._keys) > MOST_REMEMBERED_SETTINGS:
                self._keys.clear()
            # Holding the settings keeps their id from being reused.
            known = self._keys[id(settings)] = (settings, stamp, keys)
        return known[2]

    async def redact(self, request: Redact) -> str:
        await self.keys(request.settings)
        text: str = scrub(request.text, self.values)
        if request.by_shape:
            from clio_coder.builtin_plugins.sandbox.secret_shapes import without_shapes

            return without_shapes(text)
        return text


def _changed_at(path: str) -> int | None:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return None
