"""What git would ignore. The files that say so are the workspace's, and may hold anything."""

import contextlib
import hashlib
import os
import re
import stat
from bisect import bisect_left
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path

import pygit2

from clio_coder.builtin_plugins.common.globs import Globs
from clio_coder.builtin_plugins.common.paths import git_root, resolved
from clio_coder.builtin_plugins.rewind.places import MB

IGNORE_FILE = b".gitignore"
READ_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def read_small(path: bytes | Path) -> bytes:
    """Return a regular file, or the whole lines of its first MB, or nothing."""
    with contextlib.suppress(OSError), open(os.open(path, READ_FLAGS), "rb") as file:
        info = os.fstat(file.fileno())
        if stat.S_ISREG(info.st_mode):
            data = file.read(min(info.st_size, MB))
            return data if info.st_size <= MB else data.rpartition(b"\n")[0]
    return b""


def git_folder(top: Path) -> Path:
    """Return the git directory of a checkout, where `.git` may be a file that names it."""
    pointer = read_small(top / ".git").removeprefix(b"gitdir:").strip()
    return top / (os.fsdecode(pointer).partition("\0")[0] or ".git")


def common_folder(git: Path) -> Path:
    """Return the git directory that a linked worktree's own shares with the others."""
    return git / os.fsdecode(read_small(git / "commondir")).strip().partition("\0")[0]


class Rules:
    """The ignore files that bear on a folder, innermost first. Paths are absolute."""

    def __init__(self, base: bytes, text: bytes, outer: "Rules | None") -> None:
        self._start, self._text, self._outer = len(base.rstrip(b"/")) + 1, text, outer
        self.key: bytes = hashlib.sha256((outer.key if outer else b"") + base + text).digest()[:8]

    def within(self, folder: bytes) -> "Rules":
        text = read_small(folder + b"/" + IGNORE_FILE)
        return Rules(folder, text, self) if text else self

    def ignores(self, path: bytes, is_folder: bool) -> bool:
        below = os.fsdecode(path[self._start :])
        verdict = self._globs.verdict(below, below.rpartition("/")[2], is_folder)
        if verdict is None and self._outer:
            return self._outer.ignores(path, is_folder)
        return bool(verdict)

    @cached_property
    def _globs(self) -> Globs:
        return _compile(self._text)


@lru_cache(maxsize=64)
def _compile(text: bytes) -> Globs:
    lines = text.decode("utf-8-sig", "surrogateescape").split("\n")
    # A second carriage return is part of the name, as in macOS's "Icon\r". Bare, it would be cut.
    return Globs(re.sub("\r$", "[\r]", line.removesuffix("\r")) for line in lines)


def checkout_rules(top: Path) -> Rules:
    """Return the rules that hold at the top of a checkout, before its own `.gitignore`."""
    common = common_folder(git_folder(top))
    # Git follows a link to these two, though not to a `.gitignore`.
    personal = read_small(resolved(top / _excludes_file(common)))
    local = read_small(resolved(common / "info/exclude"))
    return Rules(bytes(top), personal + b"\n" + local.removeprefix(BOM_UTF8), None)


def _excludes_file(common: Path) -> Path:
    """Return `core.excludesFile`. The first config to set it wins, in git's order of rank."""
    xdg = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")
    named = os.environ.get("GIT_CONFIG_GLOBAL")
    users = [Path(named)] if named else [Path.home() / ".gitconfig", xdg / "config"]
    for config in (common / "config", *users):
        with contextlib.suppress(KeyError, OSError, ValueError, pygit2.GitError):
            if config.is_file():
                return Path(os.path.expanduser(pygit2.Config(config)["core.excludesFile"] or ""))
    return xdg / "ignore"


def rules_above(workspace: Path) -> tuple[Path | None, Rules]:
    """Return the checkout that a workspace is part of, and the rules that it inherits from it."""
    nothing = Rules(bytes(workspace), b"", None)
    if (top := git_root(workspace)) is None:
        return None, nothing
    rules, folder = checkout_rules(top), top
    for name in workspace.relative_to(top).parts:
        rules, folder = rules.within(bytes(folder)), folder / name
        if rules.ignores(bytes(folder), is_folder=True):
            # As in a home that is a repository of dotfiles: the workspace is no part of it.
            return None, nothing
    return top, rules


class Tracked:
    """The paths in a checkout's index, which are saved even where a rule ignores them."""

    def __init__(self, top: Path) -> None:
        self._start = len(bytes(top).rstrip(b"/")) + 1
        self._top = top
        self._stamp: object = None
        self._index: pygit2.Index | None = None
        self._answers: dict[bytes, bool] = {}

    def refresh(self) -> None:
        try:
            info = (git_folder(self._top) / "index").stat()
            stamp = (info.st_ctime_ns, info.st_ino) if stat.S_ISREG(info.st_mode) else None
        except OSError:
            stamp = None
        if stamp != self._stamp:
            self._stamp, self._index, self._answers = stamp, None, {}

    def release(self) -> None:
        """Let go of the index, which is large. The answers so far are kept."""
        self._index = None

    def holds(self, path: bytes) -> bool:
        """Whether the path, or any below it, is tracked."""
        if self._stamp is None:
            return False
        if path not in self._answers:
            self._answers[path] = any(self._search(path[self._start :]))
        return self._answers[path]

    def _search(self, name: bytes) -> Iterator[bool]:
        index = self._load()
        for wanted in (name, name + b"/"):
            at = bisect_left(range(len(index)), wanted, key=lambda at: _path_at(index, at))
            yield at < len(index) and (_path_at(index, at) + b"/").startswith(name + b"/")

    def _load(self) -> pygit2.Index:
        if self._index is None:
            try:
                self._index = pygit2.Index(git_folder(self._top) / "index")
            except (pygit2.GitError, OSError, ValueError):
                # libgit2 reads no sparse, split or SHA-256 index.
                self._index = pygit2.Index()
        return self._index


def _path_at(index: pygit2.Index, position: int) -> bytes:
    return os.fsencode(index[position].path)
