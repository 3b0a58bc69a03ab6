"""Freezes a check together with the files that it judges by."""

import difflib
import hashlib
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import msgspec
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.fs import PROJECT_FOLDER, git_root, is_under, resolved
from clio_coder.builtin_plugins.common.secrets import is_secret
from clio_coder.builtin_plugins.common.text import decoded, encodable, one_line
from clio_coder.builtin_plugins.verify import catalog, metrics
from clio_coder.builtin_plugins.verify.discovery import MAKEFILES, discover
from clio_coder.schemas.checks import Check, FrozenCheck
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader import FileError, load_bytes
from clio_coder.schemas.settings import Settings

# What a program reads its orders from, though its command line doesn't name it.
IMPLIED = {
    "make": MAKEFILES,
    "pytest": ("conftest.py", "pytest.ini", ".pytest.ini", "tox.ini", "tests", "test"),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
}
MAX_LINKS = 40
MAX_RUNS = 256
MAX_FROZEN_BYTES = 128 << 20


def protected_paths(checks: Iterable[Check], home: Path, top: Path) -> tuple[str, ...]:
    named = {home / catalog.CATALOG}
    for check in checks:
        files = (catalog.reference_of(check), check.baseline, check.runs, *catalog.inputs_of(check))
        named.update(home / name for name in files if name)
        named.update(_in_command(check.command, resolved(home / check.cwd)))
    paths = {step for path in named for step in _way_to(path) if is_under(step, [top])} - {top}
    return tuple(sorted(encodable(str(path.relative_to(top))) for path in paths))


def _in_command(argv: tuple[str, ...], cwd: Path) -> Iterator[Path]:
    words = [*argv, *(word.partition("=")[2] for word in argv), *(w.split("::")[0] for w in argv)]
    for module in (name.replace(".", "/") for flag, name in pairwise(argv) if flag == "-m"):
        words += [f"{module}.py", f"{module}/__main__.py"]
    for path in (cwd / word for word in words if word):
        # As in `pytest .`, which would leave nothing that may be changed.
        if os.path.lexists(path) and not is_under(cwd, [resolved(path)]):
            yield path
    for word in argv:
        yield from (cwd / name for name in IMPLIED.get(os.path.basename(word), ()))
        if os.path.basename(word) == "pytest":
            yield from (*cwd.glob("test_*.py"), *cwd.glob("*_test.py"))


def _way_to(path: Path) -> Iterator[Path]:
    """Yield each link that is followed on the way to a file, and then the file."""
    here, steps, links = Path("/"), list(path.parts), 0
    while steps and links < MAX_LINKS:
        here = Path(os.path.normpath(here / steps.pop(0)))
        if os.path.islink(here):
            yield here
            steps[:0], here, links = Path(os.readlink(here)).parts, here.parent, links + 1
    yield here


def top_of(settings: Settings, workspace: Path, is_worktree: bool) -> Path:
    """Return the top of the tree that a check would run in."""
    root, workspace = resolved(settings.project_root), resolved(workspace)
    top = git_root(workspace) or (root if is_under(workspace, [root]) else workspace)
    if is_worktree and top == root and is_under(workspace, [root / PROJECT_FOLDER]):
        raise UserError(f"{workspace} is no longer a worktree, so no check can run there.")
    return top


@dataclass
class Project:
    """The checks are always the user's own, even where they run in a worktree."""

    settings: Settings
    workspace: Path
    is_worktree: bool = False

    @cached_property
    def top(self) -> Path:
        return top_of(self.settings, self.workspace, self.is_worktree)

    @cached_property
    def origin(self) -> Path:
        return resolved(self.settings.project_root) if self.is_worktree else self.top

    @cached_property
    def home(self) -> Path:
        """The folder of the catalog's `.clio-coder`."""
        below = resolved(self.workspace).relative_to(self.top)
        return catalog.find_folder(self.origin / below, self.origin)

    @cached_property
    def folder(self) -> Path:
        """What stands for `home` in the workspace's own tree."""
        return self.top / self.home.relative_to(self.origin)

    @cached_property
    def declared(self) -> list[Check]:
        return catalog.load(self.home, self.origin)

    @cached_property
    def discovered(self) -> list[Check]:
        taken = {check.id for check in self.declared}
        found = {c.id: c for folder in (self.folder, self.home) for c in discover(folder)}
        return [check for check in found.values() if check.id not in taken]

    def find(self, name: str) -> Check:
        id_, slash, run = name.partition("/")
        known = {check.id: check for check in self.declared}
        if id_ not in known:
            known |= {check.id: check for check in self.discovered}
        if slash and id_ in known and known[id_].runs:
            known = {one.id: one for one in self.runs(known[id_])}
        if name in known:
            return known[name]
        near = difflib.get_close_matches(name, known, n=8, cutoff=0)
        hint = f"There are: {', '.join(near)}." if near else f"Declare it in {catalog.CATALOG}."
        raise UserError(f"There is no {'run' if run else 'check'} {one_line(name)}. {hint}")

    def runs(self, sweep: Check) -> list[Check]:
        if sweep.runs is None:
            return []
        names = sorted(name for name in os.listdir(self.home / sweep.runs) if name[0] != ".")
        if not 0 < len(names) <= MAX_RUNS:
            raise UserError(f"{sweep.runs} must hold 1 to {MAX_RUNS} runs, but has {len(names)}.")
        return [self._one_run(sweep, os.path.join(sweep.runs, name)) for name in names]

    def _one_run(self, sweep: Check, path: str) -> Check:
        reference = sweep.reference
        if reference and os.path.isfile(self.home / path / reference):
            reference = os.path.normpath(os.path.join(path, reference))
        argument = os.path.relpath(self.home / path, self.home / sweep.cwd)
        command = (*sweep.command, f"./{argument}" if argument[0] == "-" else argument)
        id_ = f"{sweep.id}/{os.path.basename(path)}"
        return replace(sweep, id=id_, command=command, reference=reference, runs=None)

    def freeze(self, check: Check) -> FrozenCheck:
        runs = tuple(self.runs(check))
        files: dict[str, bytes] = {}
        for one in runs or (check,):
            if (name := catalog.reference_of(one) or one.baseline) and name not in files:
                files[name] = self._read_checked(one, name)
            if sum(map(len, files.values())) > MAX_FROZEN_BYTES:
                limit = f"{MAX_FROZEN_BYTES >> 20} MiB"
                raise UserError(f"The references of {check.id} pass {limit}. Split the sweep.")
        protected = protected_paths((check, *runs), self.home, self.origin)
        folder = str(self.home.relative_to(self.origin))
        frozen = FrozenCheck(check, files, protected, "", folder, runs)
        return replace(frozen, digest=digest_of(frozen))

    def _read_checked(self, check: Check, name: str) -> bytes:
        path = self.home / name
        if is_secret(path, self.settings.directories):
            raise FileError(str(path), "is a secret file, which no check may read")
        try:
            data = load_bytes(path, metrics.MAX_BYTES)
            if check.baseline:
                read_baseline(data)
            else:
                read_reference(data, check)
        except FileNotFoundError:
            remedy = f"Write it, or record it with: clio-coder verifiers baseline {check.id} --yes"
            raise FileError(str(path), f"does not exist. {remedy}") from None
        except metrics.PayloadError as error:
            raise FileError(str(path), str(error)) from None
        return data


def digest_of(frozen: FrozenCheck) -> str:
    data = msgspec.json.encode(replace(frozen, digest=""), order="deterministic")
    return hashlib.sha256(data).hexdigest()


def read_reference(data: bytes, check: Check) -> metrics.Metrics:
    return metrics.metrics_of(metrics.load_json(decoded(data)), nested=check.kind == "reproduce")


def read_baseline(data: bytes) -> float:
    value = metrics.load_json(decoded(data))
    milliseconds = value.get("wallTimeMs") if isinstance(value, dict) else None
    if not (isinstance(milliseconds, float) and 0 < milliseconds < math.inf):
        raise metrics.PayloadError("must be a JSON object with a positive number as wallTimeMs")
    return milliseconds
