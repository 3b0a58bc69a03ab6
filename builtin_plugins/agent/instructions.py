"""The files in which a user and a project tell agents how to work."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clio_coder.builtin_plugins.agent.declared import NO_INSTRUCTIONS
from clio_coder.builtin_plugins.common.paths import is_under, resolved, shown, spelled
from clio_coder.builtin_plugins.common.text import decoded, encodable
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.conversation import ToolCall
from clio_coder.schemas.policy import FindClosedPaths
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.sessions import Session

NAMES = ("CLIO-CODER.md", "AGENTS.md", "CLAUDE.md")
MAX_BYTES = 64 * 1024
MAX_FILES = 32
LEAD = "Instructions from "
FOREIGN_FOLDERS = frozenset({"node_modules", "site-packages", ".git"})
IMPORT = r"(?s)```.*?```|`[^`\n]*`|(?<!\S)@(\S*[^\s.,;:!?)])"


class Instructions(NamedTuple):
    path: Path
    name: str
    text: str

    @property
    def section(self) -> str:
        return f"{LEAD}{self.name}:\n{self.text}"


async def standing_instructions(bus: Bus, session: Session) -> list[Instructions]:
    """Return the user's own, then those of each folder from the project's root to this one."""
    top = session.workspace if session.is_worktree else session.project_root
    above = [folder for folder in session.workspace.parents if is_under(folder, [top])]
    folders = [session.settings.directories.config, *reversed(above), session.workspace]
    return await _load(bus, session, folders)


async def instructions_near(
    bus: Bus, session: Session, names: Iterable[str], visited: set[Path]
) -> list[Instructions]:
    """Return those of the subfolders that lead to these paths, and mark them as visited."""
    folders: list[Path] = []
    for name in names:
        if not os.path.lexists(
            spelled(session.workspace, name.partition("/")[0].replace("\0", "") or "/")
        ):
            continue
        path = resolved(spelled(session.workspace, name.replace("\0", "")))
        below = [p for p in (path, *path.parents) if is_under(p.parent, [session.workspace])]
        if FOREIGN_FOLDERS.isdisjoint(folder.name for folder in below):
            folders += [p for p in reversed(below) if p not in visited and os.path.isdir(p)]
            visited.update(folders)
    return await _load(bus, session, folders)


def paths_named_in(call: ToolCall) -> list[str]:
    inner = call.arguments.get("args")
    given = inner if isinstance(inner, dict) else call.arguments
    named = (value for key, value in given.items() if re.search("(?i)path|file|dir|cwd", key))
    words = re.findall(r"(?<![\w./-])[\w./][\w./-]*", str(given.get("command", ""))[:1000])
    return [name for name in named if isinstance(name, str)] + words[1:MAX_FILES]


def candidates_in(folder: Path) -> list[Path]:
    with suppress(OSError):
        present = {name.lower(): folder / name for name in sorted(os.listdir(folder), reverse=True)}
        return [present[name.lower()] for name in NAMES if name.lower() in present]
    return []


def read_instructions(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    text = decoded(data[:MAX_BYTES]).strip()
    return f"{text}\n[Cut at {MAX_BYTES:,} bytes.]" if data[MAX_BYTES:] else text


async def _load(bus: Bus, session: Session, folders: Iterable[Path]) -> list[Instructions]:
    loaded: dict[Path, Instructions] = {}
    for folder in () if NO_INSTRUCTIONS.names[0] in bus.flags else folders:
        is_personal = folder == session.settings.directories.config
        # A cloned project must not be able to put any file of the user's in the prompt.
        fence = [Path("/")] if is_personal else [session.workspace, session.project_root]
        usable = (path for path in candidates_in(folder) if _may_send(path, fence, session))
        waiting = list(usable)[:1]
        while waiting and len(loaded) < MAX_FILES:
            if (real := resolved(path := waiting.pop(0))) in loaded:
                continue
            if "\0" in (text := read_instructions(path)):
                continue
            text = await bus.request(
                Redact(session.settings, session.workspace, encodable(text), by_shape=True)
            )
            loaded[real] = Instructions(path, shown(path, session.workspace), text)
            named = [one for one in _imports(path, text) if _may_send(one, fence, session, True)]
            waiting[:0] = await _without_closed(bus, session, named) if named else ()
    return list(loaded.values())


def _imports(path: Path, text: str) -> Iterator[Path]:
    names = re.findall(IMPORT, text) if "@" in text else ()
    return (spelled(path.parent, name) for name in names if name and "\0" not in name)


def _may_send(path: Path, fence: list[Path], session: Session, is_import: bool = False) -> bool:
    if is_import or os.path.islink(path):
        from clio_coder.builtin_plugins.common.secrets import is_secret

        real = resolved(path)
        is_private = ".git" in real.parts or is_secret(path, session.settings.directories)
        if is_private or not is_under(real, fence):
            return False
    return os.path.isfile(path) and os.access(path, os.R_OK)


async def _without_closed(bus: Bus, session: Session, paths: list[Path]) -> list[Path]:
    from clio_coder.builtin_plugins.common.scope import is_on_list

    if not bus.serves(FindClosedPaths):
        return paths
    closed = await bus.request(FindClosedPaths(session))
    return [path for path in paths if not is_on_list(str(resolved(path)), closed, is_folder=False)]
