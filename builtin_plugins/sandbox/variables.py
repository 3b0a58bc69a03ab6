"""Which variables hold secrets, in the environment or in a file, and what those secrets are.

This runs before the first model request, so the usual variable compiles no regular expression.
"""

import os
import re
from collections.abc import Collection, Iterator

SHORTEST_SECRET = 8
_KEY_LINE = r"[A-Za-z0-9+/]{40,}={0,2}"
_URL_PASSWORD = r"://[^/\s:@]*:([^/\s@]+)@"

# These are looked for in a name that has an underscore added at each end.
_PARTS = (
    *("TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "ASKPASS", "CREDENTIAL", "COOKIE"),
    *("CONNECTION_STRING", "API_KEY", "ACCESS_KEY", "PRIVATE_KEY", "SESSION_KEY", "_AUTH_"),
)
_ENDS = ("KEY_", "KEYS_", "PASS_", "PWD_", "_PAT_")

_STARTS = ("AWS_", "PYPI_", "TWINE_", "VAULT_")
_SECRET = ("KUBECONFIG", "NETRC")
_HARMLESS = frozenset(
    {"PWD", "OLDPWD", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE", "TOKENIZERS_PARALLELISM"}
)


def has_secret_name(name: str) -> bool:
    name = name.upper()
    if name in _HARMLESS:
        return False
    if name in _SECRET or name.startswith(_STARTS):
        return True
    padded = f"_{name}_"
    return padded.endswith(_ENDS) or any(part in padded for part in _PARTS)


def secrets_in(name: str, value: str) -> Iterator[str]:
    yield from _url_passwords(value)
    if has_secret_name(name) and not _is_plain_url(value):
        yield value
    if _holds_private_key(value):
        yield from re.findall(_KEY_LINE, value)


def is_distinctive(value: str) -> bool:
    """Redacting a word such as `postgres`, or a file's name, would garble ordinary output."""
    is_word = len(value) < 16 and (value.isalpha() or value.isdigit())
    is_path = value.startswith(("/", "./", "~/")) and os.path.exists(os.path.expanduser(value))
    return len(value) >= SHORTEST_SECRET and not (is_word or is_path or value.startswith("${"))


def without_secrets(keys: Collection[str], passed: Collection[str]) -> dict[str, str]:
    """Return the user's variables, less secret ones and those that hold one of `keys`."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in passed or not (_is_secret(name, value) or value in keys)
    }


def _is_secret(name: str, value: str) -> bool:
    return has_secret_name(name) or _holds_private_key(value) or bool(_url_passwords(value))


def _url_passwords(value: str) -> list[str]:
    return re.findall(_URL_PASSWORD, value) if "://" in value and "@" in value else []


def _is_plain_url(value: str) -> bool:
    return value.startswith(("http://", "https://")) and "@" not in value and "?" not in value


def _holds_private_key(value: str) -> bool:
    return "PRIVATE KEY-----" in value
