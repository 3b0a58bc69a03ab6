"""Paths, atomic writes, and removing trees."""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO


def absolute_path(base: Path, name: str) -> Path:
    """Return the absolute path that a name stands for in `base`, with its links unresolved."""
    return base / os.path.expanduser(name)


def resolved(path: Path) -> Path:
    """Follow every link, even a dangling one."""
    return Path(os.path.realpath(path))


def is_under(path: Path, roots: Iterable[Path]) -> bool:
    text = f"{path}/"
    return any(text.startswith(f"{root}".rstrip("/") + "/") for root in roots)


def display_path(path: Path, base: Path) -> str:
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


def path_digest(path: Path) -> str:
    """Return a file name that stands for this path."""
    from hashlib import sha256

    return sha256(bytes(resolved(path))).hexdigest()[:32]


def write_atomically(path: Path, data: bytes, mode: int | None = None) -> None:
    """Replace the file that `path` leads to. It keeps its mode unless one is given."""
    if path.exists() and not path.is_file():
        # A device or pipe, such as /dev/null, is written to and must never be replaced.
        path.write_bytes(data)
        return
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    if mode is None:
        with contextlib.suppress(FileNotFoundError):
            mode = path.stat().st_mode & 0o7777
    draft = path.with_name(f".clio-{os.urandom(6).hex()}.tmp")
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(draft, flags, 0o666 if mode is None else 0o600), "wb") as file:
            file.write(data)
            file.flush()
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
        draft.replace(path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError):
            error.filename = str(path)
        raise


def remove_tree(path: Path) -> None:
    """Remove whatever is at the path, read-only folders too, following no link."""
    if not os.path.lexists(path):
        return
    if path.is_symlink() or not path.is_dir():
        path.unlink()
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        make_writable(path)
        shutil.rmtree(path)


def make_writable(folder: Path) -> None:
    """Let the owner list and change a folder and all the folders below it."""
    with contextlib.suppress(OSError):
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                make_writable(Path(entry.path))
