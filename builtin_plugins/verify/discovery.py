"""Finds the checks that a project's own files suggest. Nothing is run to find them."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from itertools import islice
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
OTHER_CHECKS = {
    "Cargo.toml": ("cargo-test", "The Rust tests", ("cargo", "test")),
    "go.mod": ("go-test", "The Go tests", ("go", "test", "./...")),
    "pom.xml": ("maven-test", "The Java tests", ("mvn", "--quiet", "test")),
    "test/runtests.jl": (
        "julia-test",
        "The Julia tests",
        ("julia", "--project", "test/runtests.jl"),
    ),
    "tests/testthat.R": ("r-test", "The R tests", ("Rscript", "-e", "testthat::test_local()")),
}
"""By the file that shows the project to be of that kind."""
TEST_SCRIPTS = [
    f"{place}{name}.sh"
    for place in ("", "tests/", "test/", "scripts/")
    for name in ("test", "tests", "run_tests", "run-tests", "runtests")
] + ["tests/run.sh", "test/run.sh"]
# A discovered check runs unasked, so a script that may ship, rewrite or never end is not one.
_CHECKS = re.compile(r"(tests?|lint|check|typecheck|build|bench|ci)([:._-][a-z0-9._:-]{1,40})?")
_UNSAFE = re.compile("deploy|publish|release|push|upload|install|fix|write|update|watch|serve")
_TARGETS = re.compile(r"(?m)^([\w. -]+)::?(?![:=])")
Suggestions = Iterator[tuple[str, str, tuple[str, ...]]]
"""Each check's id, description and command."""


def discover(folder: Path) -> list[Check]:
    found = [*_package_scripts(folder), *_python(folder), *_make(folder), *_others(folder)]
    if not any("test" in id_ for id_, _, _ in found):
        scripts = [name for name in TEST_SCRIPTS if (folder / name).is_file()][:1]
        found += [("shell-test", f"The script {name}", ("bash", name)) for name in scripts]
    return [Check(id_, description, argv, ".", TIMEOUT_MS) for id_, description, argv in found]


def _text(path: Path) -> str:
    try:
        return decoded(load_bytes(path))
    except (FileNotFoundError, FileError):
        return ""


def _is_check(name: str) -> bool:
    return bool(_CHECKS.fullmatch(name)) and not _UNSAFE.search(name)


def _package_scripts(folder: Path) -> Suggestions:
    try:
        scripts = dict(json.loads(_text(folder / "package.json"))["scripts"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return
    manager = next((tool for lock, tool in LOCK_FILES.items() if (folder / lock).exists()), "npm")
    for name, script in scripts.items():
        if _is_check(str(name)):
            yield name, f"package.json: {one_line(str(script), 100)}", (manager, "run", name)


def _python(folder: Path) -> Suggestions:
    patterns = ("test_*.py", "*_test.py", "test*/test_*.py", "test*/*_test.py", "*/*/test_*.py")
    found = (path for pattern in patterns for path in folder.glob(pattern))
    tests = list(islice((p for p in found if p.relative_to(folder).parts[0][0] != "."), 20))
    is_set_up = any(section in _text(folder / name) for name, section in PYTEST_SECTIONS.items())
    is_set_up |= any((folder / name).exists() for name in ("pytest.ini", "conftest.py"))
    if not (is_set_up or tests):
        return
    own = [f"{name}/bin/python" for name in (".venv", "venv")]
    usual = "python" if shutil.which("python") else "python3"
    python = next((path for path in own if os.path.exists(folder / path)), usual)
    program = folder / python if python in own else Path(shutil.which(python) or python)
    texts = [_text(path) for path in tests]
    is_unittest = any("unittest" in t for t in texts) and not any("pytest" in t for t in texts)
    if is_set_up or not is_unittest or program.with_name("pytest").exists():
        yield "python-pytest", "The Python tests", (python, "-m", "pytest")
        return
    test_folder = tests[0].parent
    is_found_from_top = test_folder == folder or (test_folder / "__init__.py").exists()
    start = () if is_found_from_top else ("-s", str(test_folder.relative_to(folder)))
    pattern = () if tests[0].name.startswith("test") else ("-p", "*_test.py")
    command = (python, "-m", "unittest", "discover", *start, *pattern)
    yield "python-unittest", "The Python tests", command


def _make(folder: Path) -> Suggestions:
    text = next(filter(None, (_text(folder / name) for name in MAKEFILES)), "")
    for target in dict.fromkeys(" ".join(_TARGETS.findall(text)).split()):
        if _is_check(target):
            yield f"make-{target}", f"The Makefile's {target} target", ("make", target)


def _others(folder: Path) -> Suggestions:
    for marker, (id_, description, command) in OTHER_CHECKS.items():
        if (folder / marker).is_file():
            yield id_, description, command
    node_tests = ("*.test.*js", "test/*.test.*js", "tests/*.test.*js")
    if not (folder / "package.json").exists() and any(any(folder.glob(p)) for p in node_tests):
        yield "node-test", "The JavaScript tests", ("node", "--test")
