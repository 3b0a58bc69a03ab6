"""Git's rules for globs and ignored files, shared by searches, snapshots and completion.

A path is ignored if a `.gitignore`, the checkout's `info/exclude` or the user's global ignore file
says so, and git doesn't track it. Outside a checkout only `.gitignore` files count. These files are
the workspace's, and may hold anything.
"""

import contextlib
import hashlib
import os
import re
import stat
from bisect import bisect_left
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import pygit2
import regex
from pathspec import GitIgnoreSpec

from clio_coder.builtin_plugins.common.fs import git_root, open_to_read, resolved
from clio_coder.builtin_plugins.common.text import decoded
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader import encoding_of

MATCH_SECONDS = 2.0
MAX_ALTERNATIVES = 256
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
# pathspec marks a match that only comes from a folder above the path with this group.
_BELOW = "ps_d"
_ANY_DEPTH = "^(?:.+/)?"
_STAR = "[^/]*"
MB = 1 << 20
IGNORE_FILE = b".gitignore"
READ_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


class _Rule(NamedTuple):
    pattern: regex.Pattern[str]
    selects: bool
    folders_only: bool
    by_path: bool


class Globs:
    """Judges each path by itself, as a walk does that has already judged the folders above it."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._rules = [rule for rule in map(_rule, lines) if rule][::-1]
        self._may_stall = any(rule.pattern.pattern.count("*") > 3 for rule in self._rules)
        self._any_name = _any_of(rule for rule in self._rules if not rule.by_path)
        self._any_path = _any_of(rule for rule in self._rules if rule.by_path)

    def verdict(self, path: str, name: str, is_folder: bool) -> bool | None:
        """Whether the last glob that matches selects the path or exempts it, if one matches."""
        # Most paths match nothing, which one search settles. A timeout costs a system call, so
        # only globs with many stars get one.
        if self._may_stall or self._any_name.match(name) or self._any_path.match(path):
            seconds = MATCH_SECONDS if self._may_stall else None
            for rule in self._rules:
                found = rule.pattern.match(path if rule.by_path else name, timeout=seconds)
                applies = is_folder or not rule.folders_only
                if found and applies and not found.groupdict().get(_BELOW):
                    return rule.selects
        return None


def _any_of(rules: Iterable[_Rule]) -> re.Pattern[str]:
    """Join rules for `re`, which is several times quicker. Those with a leading star share it."""
    sources = [rule.pattern.pattern.replace(f"(?P<{_BELOW}>", "(?:") for rule in rules]
    starred = [source.removeprefix(_STAR) for source in sources if source.startswith(_STAR)]
    others = [source for source in sources if not source.startswith(_STAR)]
    return re.compile("|".join([f"{_STAR}(?:{'|'.join(starred) or '(?!)'})", *others]))


def parse_glob(glob: str) -> Globs:
    """Read a tool's glob, which may also have `{a,b}`, or begin with `!` to mean all others."""
    is_negated = glob.startswith("!")
    globs = [re.sub(r"^\./", "/", glob.removeprefix("!"))]
    while found := _BRACES.search(globs[0]):
        globs = [
            one.replace(found[0], choice, 1) for one in globs for choice in found[1].split(",")
        ]
        if len(globs) > MAX_ALTERNATIVES:
            raise UserError(f"The glob has over {MAX_ALTERNATIVES} alternatives. Use * instead.")
    return Globs(["*", *(f"!{one}" for one in globs)] if is_negated else globs)


def _rule(line: str) -> _Rule | None:
    line = line if line.endswith("\\ ") else line.rstrip(" ")
    glob = line.removesuffix("/")
    try:
        for parsed in GitIgnoreSpec.from_lines([glob]).patterns:
            if parsed.include is not None and parsed.regex is not None:
                source = parsed.regex.pattern
                pattern = regex.compile(source if "/" in glob else source.removeprefix(_ANY_DEPTH))
                return _Rule(pattern, parsed.include, glob != line, "/" in glob)
    except (ValueError, re.error, regex.error):
        pass  # Git, too, takes a malformed glob to match nothing.
    return None


def read_small(path: bytes | Path) -> bytes:
    """Return a regular file, or the whole lines of its first MB, or nothing."""
    with contextlib.suppress(OSError), open_to_read(path, READ_FLAGS) as file:
        info = os.fstat(file.fileno())
        if stat.S_ISREG(info.st_mode):
            data = file.read(min(info.st_size, MB))
            return data if info.st_size <= MB else data.rpartition(b"\n")[0]
    return b""


def _read_rules(path: bytes | Path) -> bytes:
    """Return an ignore file as UTF-8. PowerShell's `>` writes UTF-16."""
    data = read_small(path)
    return decoded(data).encode() if encoding_of(data) == "utf-16" else data.removeprefix(BOM_UTF8)


def git_folder(top: Path) -> Path:
    """Return the git directory of a checkout, where `.git` may be a file that names it."""
    pointer = read_small(top / ".git").removeprefix(b"gitdir:").strip()
    return top / (os.fsdecode(pointer).partition("\0")[0] or ".git")


def common_folder(git: Path) -> Path:
    """Return the git directory that a linked worktree's own shares with the others."""
    return git / os.fsdecode(read_small(git / "commondir")).strip().partition("\0")[0]


class IgnoreRules:
    """The ignore files that bear on a folder, innermost first. Paths are absolute."""

    def __init__(self, base: bytes, text: bytes, outer: "IgnoreRules | None") -> None:
        self._start, self._text, self._outer = len(base.rstrip(b"/")) + 1, text, outer
        self.key: bytes = hashlib.sha256((outer.key if outer else b"") + base + text).digest()[:8]

    def within(self, folder: bytes) -> "IgnoreRules":
        text = _read_rules(folder + b"/" + IGNORE_FILE)
        return IgnoreRules(folder, text, self) if text else self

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
    lines = text.decode("utf-8", "surrogateescape").split("\n")
    # A second carriage return is part of the name, as in macOS's "Icon\r". Bare, it would be cut.
    return Globs(re.sub("\r$", "[\r]", line.removesuffix("\r")) for line in lines)


def checkout_rules(top: Path) -> IgnoreRules:
    """Return the rules that hold at the top of a checkout, before its own `.gitignore`."""
    common = common_folder(git_folder(top))
    # Git follows a link to these two, though not to a `.gitignore`.
    personal = _read_rules(resolved(top / _excludes_file(common)))
    local = _read_rules(resolved(common / "info/exclude"))
    return IgnoreRules(bytes(top), personal + b"\n" + local, None)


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


def rules_above(workspace: Path) -> tuple[Path | None, IgnoreRules]:
    """Return the checkout that a workspace is part of, and the rules that it inherits from it."""
    nothing = IgnoreRules(bytes(workspace), b"", None)
    if (top := git_root(workspace)) is None:
        return None, nothing
    rules, folder = checkout_rules(top), top
    for name in workspace.relative_to(top).parts:
        rules, folder = rules.within(bytes(folder)), folder / name
        if rules.ignores(bytes(folder), is_folder=True):
            # As in a home that is a repository of dotfiles: the workspace is no part of it.
            return None, nothing
    return top, rules


class TrackedPaths:
    """The paths in a checkout's index, which no rule makes ignored."""

    def __init__(self, top: Path) -> None:
        self._start = len(bytes(top).rstrip(b"/")) + 1
        self._top = top
        self._stamp: object = None
        self._index: pygit2.Index | None = None
        self._answers: dict[bytes, bool] = {}
        self.refresh()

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


class IgnoreScope(NamedTuple):
    """What is ignored among the entries of one folder. A walk carries it down with `enter`."""

    rules: IgnoreRules | None
    """None inside an ignored folder, where only tracked paths count."""
    tracked: TrackedPaths | None

    @classmethod
    def at(cls, folder: Path, workspace: Path) -> "IgnoreScope":
        """Begin a walk. A folder that was asked for by name is walked even if it is ignored."""
        base = workspace if folder.is_relative_to(workspace) else folder
        top, rules = rules_above(base)
        scope = cls(rules, TrackedPaths(top) if top else None)._with_files_of(bytes(base))
        for name in folder.relative_to(base).parts:
            base /= name
            if scope.enter(str(base)).rules is None:
                scope = cls(IgnoreRules(bytes(base), b"", None), scope.tracked)
            scope = scope._with_files_of(bytes(base))
        return scope

    def ignores(self, path: str, is_folder: bool) -> bool:
        raw = os.fsencode(path)
        is_matched = self.rules is None or self.rules.ignores(raw, is_folder)
        return is_matched and not (self.tracked and self.tracked.holds(raw))

    def enter(self, folder: str) -> "IgnoreScope":
        raw = os.fsencode(folder)
        if self.rules is None or self.rules.ignores(raw, is_folder=True):
            return IgnoreScope(None, self.tracked)
        return self._with_files_of(raw)

    def _with_files_of(self, folder: bytes) -> "IgnoreScope":
        assert self.rules
        if os.path.lexists(folder + b"/.git"):
            top = Path(os.fsdecode(folder))
            return IgnoreScope(checkout_rules(top).within(folder), TrackedPaths(top))
        return IgnoreScope(self.rules.within(folder), self.tracked)


def is_ignored(path: Path, workspace: Path) -> bool:
    """Whether a path in the workspace is ignored, by itself or with a folder above it."""
    if path == workspace or not path.is_relative_to(workspace):
        return False
    scope, folder = IgnoreScope.at(workspace, workspace), workspace
    for name in path.parent.relative_to(workspace).parts:
        folder /= name
        scope = scope.enter(str(folder))
    return scope.ignores(str(path), path.is_dir() and not path.is_symlink())


def unignored_files(workspace: Path) -> Iterator[str]:
    """Yield the relative paths of the workspace's files, the shallowest first."""
    folders = deque([("", IgnoreScope.at(workspace, workspace))])
    while folders:
        prefix, scope = folders.popleft()
        with contextlib.suppress(OSError), os.scandir(workspace / prefix) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                if entry.name == ".git" or scope.ignores(entry.path, is_folder):
                    continue
                if is_folder:
                    folders.append((f"{prefix}{entry.name}/", scope.enter(entry.path)))
                else:
                    yield prefix + entry.name
