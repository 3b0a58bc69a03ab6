"""The `find` and `ls` tools, and the capped list of lines that `grep` also answers with."""

import contextlib
import heapq
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from clio_coder.builtin_plugins.common.globs import chosen_by
from clio_coder.builtin_plugins.common.text import counted, harmless
from clio_coder.builtin_plugins.files.access import NO_LINKS, explained, folder_handle
from clio_coder.builtin_plugins.files.tools import FindFiles, ListFolder, ReadLimits
from clio_coder.builtin_plugins.files.walking import Found, Walk
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.policy import PathList
from clio_coder.schemas.sessions import Session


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
    return harmless(path.removeprefix(f"{session.workspace}/")).replace("\n", "\\n")


def chooser(glob: str, start: Path, session: Session) -> Callable[[Found], bool]:
    """A glob with a slash may begin at the searched folder or at the workspace."""
    globs = chosen_by(glob.replace(f"{session.workspace}/", "./", 1))
    first = f"{start}".rstrip("/") + "/"
    bases = [first] if glob.startswith("!") else list({first, f"{session.workspace}/"})

    def is_chosen(found: Found) -> bool:
        for base in bases:
            if globs.verdict(found.path.removeprefix(base), found.name, found.kind == stat.S_IFDIR):
                return True
        return False

    return is_chosen


@contextlib.contextmanager
def searching(name: str) -> Iterator[None]:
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
    with searching(request.path):
        matches: Iterable[Found] = filter(chooser(request.pattern or "*", start, session), walk)
        if request.order == "mtime":
            matches = heapq.nsmallest(request.limit + 1, matches, key=_age)
        paths = (
            label(_with_slash(found.path, found.kind == stat.S_IFDIR), session) for found in matches
        )
        rows, notes = capped(paths, request.limit, session)
    if not rows and walk.ignored:
        notes.append(f"Skipped {counted(walk.ignored, 'ignored path')}. Name one to search in it.")
    return result_of(rows or ["No files match."], notes + walk.notes())


def _age(found: Found) -> tuple[int, str]:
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
