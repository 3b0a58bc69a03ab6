"""A folder's git directories, and which of git's settings can run a program."""

import contextlib
import os
import re
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from clio_coder.builtin_plugins.common.fs import absolute_path, open_to_read, resolved
from clio_coder.builtin_plugins.common.process import find_program
from clio_coder.schemas.bus import Data

GIT_SECONDS = 30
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


class Repository(Data):
    top: Path
    own: Path
    """The git directory of this working tree."""
    common: Path
    """The one that it shares with its linked worktrees."""


def open_repository(top: Path) -> Repository | None:
    own = resolved(top / ".git")
    if os.path.isfile(own):
        own = resolved(top / first_line(own).removeprefix("gitdir: "))
    is_linked = own.parent.name == "worktrees" and os.path.exists(own / "commondir")
    common = own.parent.parent if is_linked else own
    is_repository = os.path.isfile(own / "HEAD") and os.path.isfile(common / "HEAD")
    return Repository(top, own, common) if is_repository else None


def first_line(path: Path) -> str:
    return os.fsdecode(read_start(path, 4096)).partition("\n")[0].strip().replace("\0", "")


def read_start(path: Path | str, limit: int) -> bytes:
    """Return nothing for what can't be read, and never wait, as for a pipe put in its place."""
    with contextlib.suppress(OSError), open_to_read(path, os.O_NONBLOCK) as file:
        return file.read(min(limit, os.fstat(file.fileno()).st_size))
    return b""


class Git:
    """Runs git's plumbing outside the sandbox, so that no repository's settings start a program."""

    def __init__(self, workspace: Path) -> None:
        self._program = find_program("git", workspace)

    def __call__(self, folder: Path, *arguments: str, input: bytes = b"") -> bytes | None:
        if self._program is None:
            return None
        argv = [self._program, "-C", str(folder), "-c", "core.fsmonitor=false", *arguments]
        env = os.environ | {"GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0"}
        try:
            done = subprocess.run(
                argv, input=input, env=env, capture_output=True, timeout=GIT_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired):
            return None
        return done.stdout if done.returncode == 0 else None

    def settings(self, top: Path) -> tuple[Mapping[str, str], list[Path]]:
        """Return the settings in force, and every file that they come or would come from."""
        listed = self(top, "config", "--list", "--show-origin", "-z") or b""
        fields = os.fsdecode(listed).split("\0")
        values, files = {}, []
        for origin, entry in zip(fields[::2], fields[1::2], strict=False):
            key, _, value = entry.partition("\n")
            values[key] = value
            if origin.startswith("file:"):
                files.append(source := top / origin.removeprefix("file:"))
                if key.startswith("include") and key.endswith(".path"):
                    files.append(absolute_path(source.parent, value))
        return values, list(dict.fromkeys(files))

    def staged(self, top: Path, paths: Sequence[Path]) -> dict[Path, bytes]:
        """Return what the index holds for those of the files that it tracks."""
        paths = [path for path in paths if "\n" not in str(path)]
        names = b"".join(b":0:%s\n" % os.fsencode(path.relative_to(top)) for path in paths)
        output = self(top, "cat-file", "--batch=%(objectsize)", input=names) or b""
        found, start = {}, 0
        for path in paths:
            end = output.find(b"\n", start)
            size, start = output[start:end], end + 1
            if size.isdigit():
                found[path] = output[start : start + int(size)]
                start += int(size) + 1
        return found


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
    if old is None:
        return {key for key in keys if not FREE_IN_A_NEW_REPOSITORY.fullmatch(key)}
    return keys


def _is_guarded(key: str, value: str) -> bool:
    if re.fullmatch(r"submodule\..*\.(url|path|update)", key, re.DOTALL):
        return value.startswith(("!", "-")) or "::" in value
    if re.fullmatch(r"branch\..*\.remote", key, re.DOTALL):
        return not re.fullmatch(r"[\w.-]+", value) or value == ".."
    return GUARDED.fullmatch(key) is not None
