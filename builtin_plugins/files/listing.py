"""The `find` and `ls` tools, and the walk of folders that `grep` shares."""

import contextlib
import heapq
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import trio

from clio_coder.builtin_plugins.common.fs import resolved
from clio_coder.builtin_plugins.common.git import IgnoreScope, parse_glob
from clio_coder.builtin_plugins.common.secrets import fixed_secrets, is_secret_file, is_secret_name
from clio_coder.builtin_plugins.common.text import counted, escape_controls
from clio_coder.builtin_plugins.common.workspace import matches_path_list
from clio_coder.builtin_plugins.files.access import NO_LINKS, explained, folder_handle
from clio_coder.builtin_plugins.files.contract import FindFiles, ListFolder, ReadLimits
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.policy import PathList
from clio_coder.schemas.sessions import Session

WALK_SECONDS = 30.0
CANCEL_SECONDS = 0.02
MAX_DEPTH = 100


class Entry(NamedTuple):
    folder: int
    """Open until the walk goes on."""
    name: str
    path: str
    kind: int
    """`stat.S_IFREG`, `stat.S_IFDIR`, or 0 for a link or anything else."""

    @property
    def is_folder(self) -> bool:
        return self.kind == stat.S_IFDIR


class Walk:
    """Yields what lies below a path, but no secret, closed or ignored entry. It follows no link."""

    def __init__(
        self, start: Path, session: Session, closed: PathList, *, include_ignored: bool = False
    ) -> None:
        self._start, self._workspace = start, session.workspace
        self._include_ignored, self._closed_by_project = include_ignored, closed
        places = fixed_secrets(session.settings.directories)
        self._closed = {str(form) for place in places for form in (place, resolved(place))}
        self._closed |= {"/proc", "/sys", "/dev"}
        self._deadline = time.monotonic() + WALK_SECONDS
        self._next_check = 0.0
        self._is_late = False
        self.ignored = self.unreadable = 0

    def __iter__(self) -> Iterator[Entry]:
        name = self._start.name or "."
        with folder_handle(self._start.parent) as parent:
            mode = os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode
            if stat.S_ISDIR(mode):
                ignores = (
                    None if self._include_ignored else IgnoreScope.at(self._start, self._workspace)
                )
                yield from self._below(parent, name, str(self._start), ignores, 0)
            else:
                kind = stat.S_IFREG if stat.S_ISREG(mode) else 0
                yield Entry(parent, name, str(self._start), kind)

    def may_go_on(self) -> bool:
        if (now := time.monotonic()) > self._next_check:
            trio.from_thread.check_cancelled()
            self._next_check, self._is_late = now + CANCEL_SECONDS, now > self._deadline
        return not self._is_late

    def notes(self) -> list[str]:
        """Say what the walk could not cover."""
        notes = []
        if self._is_late:
            notes.append(f"Stopped after {WALK_SECONDS:g} s. Give a narrower path.")
        if self.unreadable:
            notes.append(f"Could not open {counted(self.unreadable, 'path')}.")
        return notes

    def _below(
        self, parent: int, name: str, path: str, ignores: IgnoreScope | None, depth: int
    ) -> Iterator[Entry]:
        folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | NO_LINKS, dir_fd=parent)
        try:
            with os.scandir(folder) as listing:
                kinds = {entry.name: _kind(entry) for entry in listing}
            prefix = path.rstrip("/") + "/"
            for child in sorted(kinds):
                if not self.may_go_on():
                    return
                found = Entry(folder, child, prefix + child, kinds[child])
                if self._skips(found, ignores):
                    continue
                yield found
                if found.is_folder:
                    yield from self._into(found, ignores, depth + 1)
        finally:
            os.close(folder)

    def _into(self, found: Entry, ignores: IgnoreScope | None, depth: int) -> Iterator[Entry]:
        if depth > MAX_DEPTH:
            self.unreadable += 1
            return
        try:
            inner = ignores.enter(found.path) if ignores else None
            yield from self._below(found.folder, found.name, found.path, inner, depth)
        except TimeoutError:
            raise
        except OSError:
            self.unreadable += 1

    def _skips(self, found: Entry, ignores: IgnoreScope | None) -> bool:
        name, path, is_folder = found.name, found.path, found.is_folder
        if name == ".git" or path.endswith("/.git/config") or path in self._closed:
            return True
        if is_secret_name(name) and is_secret_file(path):
            return True
        closed = self._closed_by_project
        if closed.globs and matches_path_list(path, closed, is_folder=is_folder):
            return True
        is_ignored = ignores is not None and ignores.ignores(path, is_folder)
        self.ignored += is_ignored
        return is_ignored


def _kind(entry: os.DirEntry[str]) -> int:
    if entry.is_file(follow_symlinks=False):
        return stat.S_IFREG
    return stat.S_IFDIR if entry.is_dir(follow_symlinks=False) else 0


def capped(rows: Iterable[str], limit: int, session: Session) -> tuple[list[str], list[str]]:
    """Take as many rows as fit, and return them with a note if there were more."""
    if limit < 1:
        raise UserError("limit must be at least 1.")
    budget = session.settings.of(ReadLimits).read_bytes_per_call
    taken: list[str] = []
    for row in rows:
        budget -= len(row.encode()) + 1
        if len(taken) == limit or (taken and budget < 0):
            remedy = "Narrow the search" + (" or raise limit." if len(taken) == limit else ".")
            return taken, [f"There are more than these {len(taken)}. {remedy}"]
        taken.append(row)
    return taken, []


def result_of(rows: list[str], notes: list[str]) -> ToolResult:
    return ToolResult("\n".join([*rows, *(f"[{note}]" for note in notes)]))


def label(path: str, session: Session) -> str:
    """Return a path as the model should give it back, on one line."""
    return escape_controls(path.removeprefix(f"{session.workspace}/")).replace("\n", "\\n")


def glob_filter(glob: str, start: Path, session: Session) -> Callable[[Entry], bool]:
    """A glob with a slash may begin at the searched folder or at the workspace."""
    globs = parse_glob(glob.replace(f"{session.workspace}/", "./", 1))
    first = f"{start}".rstrip("/") + "/"
    bases = [first] if glob.startswith("!") else list({first, f"{session.workspace}/"})

    def is_chosen(found: Entry) -> bool:
        paths = (found.path.removeprefix(base) for base in bases)
        return any(globs.verdict(path, found.name, found.is_folder) for path in paths)

    return is_chosen


@contextlib.contextmanager
def search_errors(name: str) -> Iterator[None]:
    with explained("search", name or "."):
        try:
            yield
        except (TimeoutError, MemoryError):
            raise UserError(
                "A pattern or glob takes too long to match. Simplify it: avoid nested repeats."
            ) from None


def find(request: FindFiles, start: Path, closed: PathList) -> ToolResult:
    session = request.call.session
    walk = Walk(start, session, closed)
    with search_errors(request.path):
        matches: Iterable[Entry] = filter(glob_filter(request.pattern or "*", start, session), walk)
        if request.order == "mtime":
            matches = heapq.nsmallest(request.limit + 1, matches, key=_age)
        paths = (label(_with_slash(found.path, found.is_folder), session) for found in matches)
        rows, notes = capped(paths, request.limit, session)
    if not rows and walk.ignored:
        notes.append(f"Skipped {counted(walk.ignored, 'ignored path')}. Name one to search in it.")
    return result_of(rows or ["No files match."], notes + walk.notes())


def _age(found: Entry) -> tuple[int, str]:
    try:
        changed = os.stat(found.name, dir_fd=found.folder, follow_symlinks=False).st_mtime_ns
    except OSError:
        changed = 0
    return -changed, found.path


def _with_slash(name: str, is_folder: bool) -> str:
    return f"{name}/" if is_folder else name


def ls(request: ListFolder, target: Path) -> ToolResult:
    session = request.call.session
    with explained("list", request.path or "."), folder_handle(target) as held:
        folder = os.open(".", os.O_RDONLY | NO_LINKS, dir_fd=held)
        try:
            names = os.listdir(folder)
            first = heapq.nsmallest(request.limit + 1, names)
            described = (label(_described(name, folder), session) for name in first)
            rows, more = capped(described, request.limit, session)
        finally:
            os.close(folder)
    notes = [f"{len(rows):,} of {len(names):,} shown. Raise limit or use find."] if more else []
    return result_of(rows or ["The folder is empty."], notes)


def _described(name: str, folder: int) -> str:
    try:
        mode = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
        if stat.S_ISLNK(mode):
            return f"{name} -> {os.readlink(name, dir_fd=folder)}"
    except OSError:
        return name
    return _with_slash(name, stat.S_ISDIR(mode))
