"""Checks that a project's own files suggest. Nothing is run to find them."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from clio_coder.builtin_plugins.common.text import decoded, one_line
from clio_coder.schemas.checks import Check
from clio_coder.schemas.reader import FileError, load_bytes

TIMEOUT_MS = 600_000
MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
LOCK_FILES = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
PYTEST_SECTIONS = {
    "pyproject.toml": "[tool.pytest",
    "setup.cfg": "[tool:pytest]",
    "tox.ini": "[pytest]",
}
# A discovered check runs unasked, so a script that may ship, rewrite or never end is not one.
_CHECKS = re.compile(r"(tests?|lint|check|typecheck|build|bench|ci)([:._-][a-z0-9._:-]{1,40})?")
_ACTS = re.compile("deploy|publish|release|push|upload|install|fix|write|update|watch|serve")
_TARGETS = re.compile(r"(?m)^([\w. -]+)::?(?![:=])")
Found = Iterator[tuple[str, str, tuple[str, ...]]]
"""Each check's id, description and command."""


def discover(folder: Path) -> list[Check]:
    found = (*_package_scripts(folder), *_pytest(folder), *_make(folder), *_others(folder))
    return [Check(id_, description, argv, ".", TIMEOUT_MS) for id_, description, argv in found]


def _text(path: Path) -> str:
    try:
        return decoded(load_bytes(path))
    except (FileNotFoundError, FileError):
        return ""


def _is_check(name: str) -> bool:
    return bool(_CHECKS.fullmatch(name)) and not _ACTS.search(name)


def _package_scripts(folder: Path) -> Found:
    try:
        scripts = dict(json.loads(_text(folder / "package.json"))["scripts"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return
    manager = next((tool for lock, tool in LOCK_FILES.items() if (folder / lock).exists()), "npm")
    for name, script in scripts.items():
        if _is_check(str(name)):
            yield name, f"package.json: {one_line(str(script), 100)}", (manager, "run", name)


def _pytest(folder: Path) -> Found:
    patterns = ("pytest.ini", "conftest.py", "test_*.py", "test*/test_*.py", "test*/*/test_*.py")
    is_set_up = any(section in _text(folder / name) for name, section in PYTEST_SECTIONS.items())
    if is_set_up or any(next(folder.glob(pattern), None) for pattern in patterns):
        own = [f"{name}/bin/python" for name in (".venv", "venv")]
        usual = "python" if shutil.which("python") else "python3"
        python = next((path for path in own if os.path.exists(folder / path)), usual)
        yield "python-pytest", "The Python tests", (python, "-m", "pytest")


def _make(folder: Path) -> Found:
    text = next(filter(None, (_text(folder / name) for name in MAKEFILES)), "")
    for target in dict.fromkeys(" ".join(_TARGETS.findall(text)).split()):
        if _is_check(target):
            yield f"make-{target}", f"The Makefile's {target} target", ("make", target)


def _others(folder: Path) -> Found:
    if (folder / "Cargo.toml").is_file():
        yield "cargo-test", "The Rust tests", ("cargo", "test")
    if (folder / "go.mod").is_file():
        yield "go-test", "The Go tests", ("go", "test", "./...")
