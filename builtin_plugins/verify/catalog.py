"""A project's checks: those in `verifiers.yaml`, and those that its files suggest."""

import json
import math
import os
import re
import shutil
from collections.abc import Iterator
from importlib.resources import files
from itertools import islice
from pathlib import Path

from clio_coder.builtin_plugins.common.fs import PROJECT_FOLDER, is_under, resolved
from clio_coder.builtin_plugins.common.text import decoded, one_line
from clio_coder.schemas.checks import Against, Bounds, Check, PinnedInput, Tolerance
from clio_coder.schemas.reader import Document, FileError, load_bytes, read_bytes

CATALOG = f"{PROJECT_FOLDER}/verifiers.yaml"
VERSION = 2
MAX_BYTES = 256 << 10
SHELLS = frozenset(
    {"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish", "cmd", "powershell", "pwsh"}
)
COMMON_KEYS = frozenset({"id", "description", "command", "cwd", "timeoutMs", "tags"})
NUMERIC_KEYS = frozenset({"tolerance", "inputs", "seed", "repeat", "provenance"})
KEYS_OF_KIND = {
    "command": frozenset({"runs"}),
    "numeric-compare": NUMERIC_KEYS | {"reference", "runs"},
    "perf-budget": frozenset({"budget", "baseline", "tolerance"}),
    "reproduce": NUMERIC_KEYS | {"compare", "environment", "units", "shapes"},
}
NEEDED_BY_KIND = {
    "numeric-compare": ("reference", "tolerance"),
    "reproduce": ("inputs", "compare", "tolerance"),
}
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
"""By the file that gives each away."""
# A discovered check runs unasked, so a script that may ship, rewrite or never end is not one.
_CHECKS = re.compile(r"(tests?|lint|check|typecheck|build|bench|ci)([:._-][a-z0-9._:-]{1,40})?")
_ACTS = re.compile("deploy|publish|release|push|upload|install|fix|write|update|watch|serve")
_TARGETS = re.compile(r"(?m)^([\w. -]+)::?(?![:=])")
Found = Iterator[tuple[str, str, tuple[str, ...]]]
"""Each check's id, description and command."""


def find_folder(workspace: Path, top: Path) -> Path:
    """Return the nearest folder that has a catalog, or else the workspace."""
    upwards = [folder for folder in (workspace, *workspace.parents) if is_under(folder, [top])]
    return next((folder for folder in upwards if os.path.lexists(folder / CATALOG)), workspace)


def load(folder: Path, top: Path) -> list[Check]:
    try:
        return parse(load_bytes(folder / CATALOG, MAX_BYTES), folder, top)
    except FileNotFoundError:
        return []


def read_document(data: bytes | str, folder: Path) -> Document:
    return read_bytes(data, folder / CATALOG, max_bytes=MAX_BYTES, aliases=False)


def parse(data: bytes | str, folder: Path, top: Path) -> list[Check]:
    document = read_document(data, folder)
    if document.value is None:
        raise document.error(f"is empty. Begin it with `version: {VERSION}` and `checks: []`")
    version = document.at("version")
    if isinstance(version.value, int) and version.value > VERSION:
        raise version.error(f"this clio-coder reads up to version {VERSION}. Upgrade it")
    schema = files("clio_coder.schemas") / "json/verifiers.schema.json"
    document.validate(json.loads(schema.read_bytes()))
    checks: dict[str, Check] = {}
    for number in range(len(document.at("checks").value)):
        part = document.at("checks", number)
        check = part.convert(Check)
        if check.id in checks or check.id == "frontend":
            raise part.at("id").error("is used twice" if check.id in checks else "is reserved")
        _check_keys(part, check, version.value)
        _check_commands(part, check)
        _check_tolerance(part, check)
        _check_paths(part, check, folder, top)
        checks[check.id] = check
    return list(checks.values())


def reference_of(check: Check) -> str | None:
    return check.compare.reference if isinstance(check.compare, Against) else check.reference


def inputs_of(check: Check) -> list[str]:
    return [one.path if isinstance(one, PinnedInput) else one for one in check.inputs]


def _check_keys(part: Document, check: Check, version: int) -> None:
    for key in (key for key in part.value if key not in COMMON_KEYS):
        if version == 1:
            raise part.at(key).error(f"needs `version: {VERSION}` at the top of the file")
        if key != "kind" and key not in KEYS_OF_KIND[check.kind]:
            kinds = " or ".join(kind for kind, keys in KEYS_OF_KIND.items() if key in keys)
            raise part.at(key).error(f"belongs to kind {kinds}, but this check's is {check.kind}")
    for key in NEEDED_BY_KIND.get(check.kind, ()):
        if key not in part.value:
            raise part.at(key).error(f"is required for kind {check.kind}")
    if check.kind == "perf-budget" and bool(check.budget) == bool(check.baseline):
        raise part.error("needs either `budget` or `baseline`")
    if "\n" in check.description.strip():
        raise part.at("description").error("must be one line")
    for number, one in enumerate(check.inputs):
        if isinstance(one, PinnedInput) != (check.kind == "reproduce"):
            form = "{path: …, sha256: …}" if check.kind == "reproduce" else "a path"
            raise part.at("inputs", number).error(f"must be {form} for kind {check.kind}")


def _check_commands(part: Document, check: Check) -> None:
    probes = [(part.at("provenance", n), argv) for n, argv in enumerate(check.provenance)]
    for place, argv in [(part.at("command"), check.command), *probes]:
        if not argv[0] or any("\0" in word for word in argv):
            raise place.error("must name a program, and hold no NUL character")
        if os.path.basename(argv[0]).lower().removesuffix(".exe") in SHELLS:
            raise place.error("can't start a shell. Put the lines in an executable script")
        if len(argv[0].split()) > 1 and not os.path.isabs(argv[0]):
            raise place.error("must list each word apart, as in [python, bench.py]")


def _check_tolerance(part: Document, check: Check) -> None:
    if (tolerance := check.tolerance) is None:
        return
    if check.budget:
        raise part.at("tolerance").error("goes inside `budget`")
    if check.baseline and tolerance != Tolerance(relative=tolerance.relative or 0):
        raise part.at("tolerance").error("takes only `relative` for a baseline")
    places: list[tuple[Document, Bounds]] = [(part.at("tolerance"), tolerance)]
    places += [(part.at("tolerance", "keys", key), one) for key, one in tolerance.keys.items()]
    for place, bounds in places:
        if (bounds.relative, bounds.absolute, bounds.ulp) == (None, None, None):
            raise place.error("needs at least one of relative, absolute and ulp")
        if math.isnan(bounds.relative or 0) or math.isnan(bounds.absolute or 0):
            raise place.error("can't be NaN")


def _check_paths(part: Document, check: Check, folder: Path, top: Path) -> None:
    named = [("cwd", check.cwd), ("runs", check.runs), ("baseline", check.baseline)]
    named.append(("compare" if check.compare else "reference", reference_of(check)))
    named += [("inputs", path) for path in inputs_of(check)]
    for key, path in named:
        if path is None:
            continue
        if "\0" in path or os.path.isabs(path):
            raise part.at(key).error("must be a path relative to the project")
        # Data may be linked in from elsewhere. A command's folder may not.
        place = resolved(folder / path) if key == "cwd" else Path(os.path.normpath(folder / path))
        if not is_under(place, [top]):
            raise part.at(key).error(f"must lie inside {top}")
        if key in ("cwd", "runs") and not os.path.isdir(place):
            raise part.at(key).error(f"there is no folder {path}")


# Checks that a project's own files suggest. Nothing is run to find them.


def discover(folder: Path) -> list[Check]:
    found = (*_package_scripts(folder), *_python(folder), *_make(folder), *_others(folder))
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


def _python(folder: Path) -> Found:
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
    home = tests[0].parent
    is_found_from_top = home == folder or (home / "__init__.py").exists()
    start = () if is_found_from_top else ("-s", str(home.relative_to(folder)))
    pattern = () if tests[0].name.startswith("test") else ("-p", "*_test.py")
    command = (python, "-m", "unittest", "discover", *start, *pattern)
    yield "python-unittest", "The Python tests", command


def _make(folder: Path) -> Found:
    text = next(filter(None, (_text(folder / name) for name in MAKEFILES)), "")
    for target in dict.fromkeys(" ".join(_TARGETS.findall(text)).split()):
        if _is_check(target):
            yield f"make-{target}", f"The Makefile's {target} target", ("make", target)


def _others(folder: Path) -> Found:
    for marker, (id_, description, command) in OTHER_CHECKS.items():
        if (folder / marker).is_file():
            yield id_, description, command
    node_tests = ("*.test.*js", "test/*.test.*js", "tests/*.test.*js")
    if not (folder / "package.json").exists() and any(any(folder.glob(p)) for p in node_tests):
        yield "node-test", "The JavaScript tests", ("node", "--test")
