"""Which paths the undo log saves: not caches, build output or secrets."""

import os
import re
from functools import lru_cache
from pathlib import Path

from clio_coder.builtin_plugins.common.git import IgnoreScope
from clio_coder.builtin_plugins.common.secrets import is_secret_file

CACHES = frozenset(
    b"node_modules __pycache__ .venv .tox .nox .mypy_cache .pytest_cache .ruff_cache "
    b".gradle .next .nuxt .turbo .parcel-cache".split()
)
BUILD_FOLDERS = frozenset(b"build _build dist target htmlcov CMakeFiles .eggs venv".split())
BUILD_ENDINGS = (b".pyc", b".o", b".a", b".so", b".class", b".egg-info", b".coverage")
TARGET_MAKERS = (b"Cargo.toml", b"pom.xml", b"build.sbt", b"project.clj", b"dbt_project.yml")
SHARED_TEMPORARY = ("/tmp", "/var/tmp")
GIT_FOLDER = re.compile(
    rb"(.*?/\.git(?:/modules/.+?(?=/(?:objects|refs|logs|HEAD)\b))?)/(.*)", re.S
)


class Coverage:
    """Which paths are worth saving. Tools make their caches and build output again."""

    def __init__(self, workspace: Path, ours: list[Path]) -> None:
        self.workspace, self._inside = workspace, bytes(workspace).rstrip(b"/") + b"/"
        self._ours = tuple(bytes(path) + b"/" for path in ours)
        temporary = (*SHARED_TEMPORARY, os.environ.get("TMPDIR") or "/tmp")
        self._temporary = tuple(os.fsencode(os.path.realpath(path)) + b"/" for path in temporary)
        self._scope = lru_cache(4096)(self._enter)

    def forget_rules(self) -> None:
        self._scope.cache_clear()

    def is_inside(self, path: bytes) -> bool:
        return path.startswith(self._inside)

    def is_temporary(self, path: bytes) -> bool:
        return path.startswith(self._temporary) and not (path + b"/").startswith(self._inside)

    def is_disposable(self, path: bytes) -> bool:
        if not self.is_inside(path):
            return path.startswith(self._ours) or not CACHES.isdisjoint(path.split(b"/"))
        names = path[len(self._inside) :].split(b"/")
        if b".git" in names[:-1] and CACHES.isdisjoint(names):
            return False
        if not CACHES.isdisjoint(names):
            tracked = self._scope(self._inside[:-1]).tracked
            return not (tracked and tracked.holds(path))
        for depth, name in enumerate(names):
            if name in BUILD_FOLDERS or name.endswith(BUILD_ENDINGS):
                folder = self._inside + b"".join(part + b"/" for part in names[:depth])
                # A `build` that git doesn't ignore holds sources, and one in `results` results.
                if depth and self.is_ignored(folder[:-1]):
                    return False
                if self.is_ignored(path) and (name != b"target" or _has_build_file(folder)):
                    return True
        return False

    def is_ignored(self, path: bytes) -> bool:
        if not self.is_inside(path):
            return False
        is_folder = os.path.isdir(path) or not os.path.lexists(path)
        return self._scope(os.path.dirname(path)).ignores(os.fsdecode(path), is_folder)

    def _enter(self, folder: bytes) -> IgnoreScope:
        if not self.is_inside(folder):
            return IgnoreScope.at(self.workspace, self.workspace)
        return self._scope(os.path.dirname(folder)).enter(os.fsdecode(folder))


def _has_build_file(folder: bytes) -> bool:
    return any(os.path.exists(folder + name) for name in TARGET_MAKERS)


def is_secret(path: bytes) -> bool:
    return is_secret_file(os.fsdecode(path))


def split_git_path(path: bytes) -> tuple[bytes, bytes] | None:
    """Return the git folder that a path lies in, and the path below it."""
    found = GIT_FOLDER.fullmatch(path) if b"/.git/" in path else None
    return (found[1], found[2]) if found else None
