"""Which variables hold secrets, in the environment or in a file, and what those secrets are.

This runs before the first model request, so the usual variable compiles no regular expression.
"""

import os
import re
from collections.abc import Collection, Iterator

from clio_coder.builtin_plugins.common.secrets import is_harmless_value, is_secret_setting

SHORTEST_SECRET = 8
_KEY_LINE = r"[A-Za-z0-9+/]{40,}={0,2}"
_URL_PASSWORD = r"://[^/\s:@]*:([^/\s@]+)@"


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
