"""Tells the git settings that can run a program, or redirect a push, from those that are free."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from clio_coder.builtin_plugins.sandbox.repository import Git

MAX_BYTES = 1 << 20
GUARDED = re.compile(
    r"(alias|include|includeif|filter|pager|credential|url|protocol|hook|sendemail|https?|gpg|safe"
    r"|lfs\.(customtransfer|extension)|man|browser|web|instaweb|guitool|imap|trailer|trace2|tar"
    r"|uploadpack|maintenance)\..*"
    r"|.*\.\w*(command|cmd|program|helper|hook|path|editor|pager|proxy|tool|driver|textconv"
    r"|askpass|fsmonitor|uploadpack|receivepack|vcs|templatedir|external|difffilter|signingkey"
    r"|transferagent|pushdefault|pushremote|mirror|url)"
    r"|core\.worktree|remote\..*\.push",
    re.DOTALL,
)
FREE_IN_A_NEW_REPOSITORY = re.compile(r"remote\..*\.url|core\.worktree", re.DOTALL)


def guarded_changes(
    old: bytes | None, new: bytes, git: Git, is_free: Callable[[str, str], bool] = lambda *_: False
) -> set[str] | None:
    """Return the guarded keys that `new` sets anew, or None if git can't read it."""
    arguments = ("config", "--file", "-", "--no-includes", "--list", "-z")
    listed = git(Path("/"), *arguments, input=new) if len(new) <= MAX_BYTES else None
    if listed is None:
        return None
    known = (old and git(Path("/"), *arguments, input=old)) or b""
    entries = set(listed.split(b"\0")) - set(known.split(b"\0"))
    settings = (os.fsdecode(entry).partition("\n")[::2] for entry in entries)
    # A renamed branch takes its settings along.
    had = {re.sub(r"(?s)^branch\..*?\.(\w+\n)", r"\1", e) for e in os.fsdecode(known).split("\0")}
    keys = {
        key
        for key, value in settings
        if _is_guarded(key, value)
        and not (key.startswith("branch.") and f"{key.rpartition('.')[2]}\n{value}" in had)
        and not is_free(key, value)
    }
    return (
        keys if old is not None else {k for k in keys if not FREE_IN_A_NEW_REPOSITORY.fullmatch(k)}
    )


def _is_guarded(key: str, value: str) -> bool:
    if re.fullmatch(r"submodule\..*\.(url|path|update)", key, re.DOTALL):
        return value.startswith(("!", "-")) or "::" in value
    if re.fullmatch(r"branch\..*\.remote", key, re.DOTALL):
        return not re.fullmatch(r"[\w.-]+", value) or value == ".."
    return GUARDED.fullmatch(key) is not None
