"""Paths as tools and rules see them."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

PROJECT_FOLDER = ".clio-coder"
SHARED_FOLDERS = (".agents", ".claude")
"""Where other agents keep skills, commands and agents, in a project or a home."""


def spelled(base: Path, name: str) -> Path:
    """Return the absolute path that a name stands for in `base`, with its links unresolved."""
    return base / os.path.expanduser(name)


def resolved(path: Path) -> Path:
    """Follow every link, even a dangling one."""
    return Path(os.path.realpath(path))


def is_under(path: Path, roots: Iterable[Path]) -> bool:
    text = f"{path}/"
    return any(text.startswith(f"{root}".rstrip("/") + "/") for root in roots)


def shown(path: Path, base: Path) -> str:
    """Return the path as a person in `base` would write it."""
    return str(path.relative_to(base) if is_under(path, [base]) else path)


def git_root(folder: Path) -> Path | None:
    return next((top for top in (folder, *folder.parents) if os.path.lexists(top / ".git")), None)


def open_to_read(path: Path | str | bytes, flags: int) -> BinaryIO:
    """Unlike `open(os.open(...))`, this leaves no descriptor behind when the path is a folder."""
    return open(path, "rb", opener=lambda name, usual: os.open(name, usual | flags))


def with_all_below(path: str) -> Iterator[str]:
    """Yield a path and everything in it, following no link."""
    yield path
    if not os.path.islink(path):
        for folder, folders, files in os.walk(path):
            yield from (os.path.join(folder, name) for name in folders + files)


def name_for(path: Path) -> str:
    """Return a file name that stands for this path."""
    from hashlib import sha256

    return sha256(bytes(resolved(path))).hexdigest()[:32]


def portable(source: Path, project: Path) -> str | None:
    """Return what a project's files may say of a package's source: no path of the author's."""
    return (
        shown(resolved(source), resolved(project))
        if is_under(resolved(source), [resolved(project)])
        else None
    )


def is_environment(folder: Path) -> bool:
    is_marked = any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return is_marked or folder.name == "node_modules"
