"""Reads the values out of secret files, so that they can be redacted wherever they turn up."""

import re
from collections.abc import Sequence
from pathlib import Path

from clio_coder.builtin_plugins.common.secrets import is_plain_setting
from clio_coder.builtin_plugins.common.text import decoded
from clio_coder.builtin_plugins.sandbox.masks import MOST_MASKS, by_repository
from clio_coder.builtin_plugins.sandbox.repository import Git, read_start
from clio_coder.builtin_plugins.sandbox.variables import is_distinctive, secrets_in

MOST_BYTES = 1 << 16
IN_HOME = (
    *(".aws/credentials", ".netrc", ".git-credentials", ".npmrc", ".pypirc"),
    *(".config/gh/hosts.yml", ".docker/config.json", ".kaggle/kaggle.json"),
    *(".cdsapirc", ".cache/huggingface/token"),
)
_ASSIGNMENT = r"""(?<![\w.-])([\w.-]{1,80})["']?[ \t]*[=:][ \t]*("[^"\n]*"|'[^'\n]*'|[^\s,]+)"""
MAX_COMMITS = 2000
_LIST_ITEM = r"""[\[,\n]\s*["']([^\s"']{12,})["'](?=\s*[,\]])"""
_DOTENV_LINE = r"(?m)^\W?(?:export )?(\w+) *= *(.*?)(?: +#.*)?$"
_NETRC_PASSWORD = r"\bpassword[ \t]+([^\s=:]\S*)"
_RANDOM = r"(?=.*[0-9])(?=.*[a-z])(?=.*[A-Z])[A-Za-z0-9_+=]{24,}"


def files_at_home() -> list[Path]:
    return [Path.home() / name for name in IN_HOME]


def read_values(paths: Sequence[Path]) -> set[str]:
    values: set[str] = set()
    for path in [*paths[:MOST_MASKS], *files_at_home()]:
        if path.suffix not in (".dump", ".sql") and (data := read_start(path, MOST_BYTES)):
            values |= values_in_file(decoded(data))
    return values


def read_past_values(git: Git, files: frozenset[Path]) -> set[str]:
    """Git's history is readable, and holds what they were, even if it tracks them no more."""
    values: set[str] = set()
    for top, paths in by_repository(files).items():
        commits = git(top, "rev-list", "--all", "-n", str(MAX_COMMITS)) or b""
        options = ("--stdin", "--root", "--no-ext-diff", "--no-textconv", "-p", "-U0", "--")
        history = git(top, "diff-tree", *options, *map(str, paths), input=commits) or b""
        lines = re.findall(r"(?m)^[+-](?!\+\+|--)(.*)", decoded(history[: MOST_BYTES * 16]))
        values |= values_in_file("\n".join(lines))
    return values


def values_in_file(text: str) -> set[str]:
    """Return what looks secret in a dotenv, INI, JSON, YAML, netrc or key file."""
    found = {*secrets_in("", text), *re.findall(_NETRC_PASSWORD, text)}
    for name, quoted in re.findall(_ASSIGNMENT, text):
        value = quoted.strip("\"'")
        found.update(secrets_in(name, value))
        if re.fullmatch(_RANDOM, value):
            found.add(value)
    for name, line in re.findall(_DOTENV_LINE, text):
        value = line.strip().strip("\"'")
        found.update(secrets_in(name, value))
        # Whatever its name, a long jumble in a secret file is no plain setting.
        pieces = (
            re.split(r"[,\s]+", value) if "://" not in value else re.split(r"[/?&=]", value)[3:]
        )
        found.update(p for p in pieces if len(p) >= 16 and "@" not in p and not is_plain_setting(p))
    found.update(item for item in re.findall(_LIST_ITEM, text) if not is_plain_setting(item))
    return set(filter(is_distinctive, found))
