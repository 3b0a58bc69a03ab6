"""Redacts a program's output as it comes."""

from collections.abc import Iterable

from clio_coder.builtin_plugins.sandbox.redaction import MARK

_EVERY_BYTE = bytes(range(256))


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
