"""Reads the values out of secret files, so that they can be redacted wherever they turn up."""

import re
from collections.abc import Iterable
from pathlib import Path

from clio_coder.builtin_plugins.common.text import decoded
from clio_coder.builtin_plugins.sandbox.masks import MOST_MASKS
from clio_coder.builtin_plugins.sandbox.repository import read_start
from clio_coder.builtin_plugins.sandbox.variables import is_distinctive, secrets_in

MOST_BYTES = 1 << 16
IN_HOME = (
    *(".aws/credentials", ".netrc", ".git-credentials", ".npmrc", ".pypirc"),
    *(".config/gh/hosts.yml", ".docker/config.json"),
)
_ASSIGNMENT = r"""(?<![\w.-])([\w.-]{1,80})["']?[ \t]*[=:][ \t]*("[^"\n]*"|'[^'\n]*'|[^\s,]+)"""
_NETRC_PASSWORD = r"\bpassword[ \t]+([^\s=:]\S*)"
_RANDOM = r"(?=.*[0-9])(?=.*[a-z])(?=.*[A-Z])[A-Za-z0-9_+=]{24,}"


def files_at_home() -> list[Path]:
    return [Path.home() / name for name in IN_HOME]


def read_values(in_project: Iterable[Path]) -> set[str]:
    values: set[str] = set()
    for path in [*sorted(in_project)[:MOST_MASKS], *files_at_home()]:
        if path.suffix not in (".dump", ".sql") and (data := read_start(path, MOST_BYTES)):
            values |= values_in_file(decoded(data))
    return values


def values_in_file(text: str) -> set[str]:
    """Return what looks secret in a dotenv, INI, JSON, YAML, netrc or key file."""
    found = {*secrets_in("", text), *re.findall(_NETRC_PASSWORD, text)}
    for name, quoted in re.findall(_ASSIGNMENT, text):
        value = quoted.strip("\"'")
        found.update(secrets_in(name, value))
        if re.fullmatch(_RANDOM, value):
            found.add(value)
    return set(filter(is_distinctive, found))
