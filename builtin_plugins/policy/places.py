"""Folders as prefixes of text, which is the quickest way to ask what lies in them."""

import os
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from clio_coder.builtin_plugins.common.secrets import fixed_secrets, own_secrets
from clio_coder.schemas.settings import Directories

_VARIABLES = (
    *("USER", "TMPDIR", "CLIO_CODER_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *(f"CLIO_CODER_{role}_DIR" for role in ("CONFIG", "DATA", "STATE", "CACHE")),
)


class Places(NamedTuple):
    """The user's folders that rules are about, each as it is spelled and as its links lead."""

    secrets: tuple[str, ...]
    own_secrets: tuple[str, ...]
    own: tuple[str, ...]
    variables: dict[str, str]
    """The variables by which a command may name one of them."""


@lru_cache(maxsize=16)
def places_of(home: str, directories: Directories, snapshots: Path | None) -> Places:
    own = directories.config, directories.data, directories.state, directories.cache
    variables = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    return Places(
        _both_forms(*fixed_secrets(directories)),
        _both_forms(*own_secrets(directories), snapshots),
        _both_forms(*own, snapshots),
        variables | {"HOME": home},
    )


def _both_forms(*folders: Path | None) -> tuple[str, ...]:
    known = [folder for folder in folders if folder]
    return tuple({*map(prefix, known), *(prefix(os.path.realpath(folder)) for folder in known)})


def prefix(folder: str | Path) -> str:
    return f"{folder}".rstrip("/") + "/"


def within(path: str, prefixes: str | tuple[str, ...]) -> bool:
    return f"{path}/".startswith(prefixes)


def depth(path: str, prefixes: tuple[str, ...]) -> int:
    """Return the length of the longest prefix that holds a path, or 0."""
    below = f"{path}/"
    return max([len(each) for each in prefixes if below.startswith(each)], default=0)
