"""A project's checks, and freezing one together with the files that it is judged by."""

import difflib
import hashlib
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.fs import git_root, is_under, resolved
from clio_coder.builtin_plugins.common.secrets import is_secret
from clio_coder.builtin_plugins.common.text import decoded, encodable, one_line
from clio_coder.builtin_plugins.common.workspace import PROJECT_FOLDER
from clio_coder.builtin_plugins.verify import catalog, metrics
from clio_coder.builtin_plugins.verify.discovery import MAKEFILES, discover
from clio_coder.schemas.checks import Check, FrozenCheck
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader import FileError, load_bytes
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.settings import Settings

# What a program reads its instructions from, though its command line doesn't name it.
IMPLIED_FILES = {
    "make": MAKEFILES,
    "pytest": ("conftest.py", "pytest.ini", ".pytest.ini", "tox.ini", "tests", "test"),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
}
MAX_LINKS = 40
MAX_RUNS = 256
MAX_FROZEN_BYTES = 128 << 20


def protected_paths(checks: Iterable[Check], base: Path, top: Path) -> tuple[str, ...]:
    named = {base / catalog.CATALOG}
    for check in checks:
        files = (catalog.reference_of(check), check.baseline, check.runs, *catalog.inputs_of(check))
        named.update(base / name for name in files if name)
        named.update(_in_command(check.command, resolved(base / check.cwd)))
    paths = {
        step for path in named for step in _links_and_target(path) if is_under(step, [top])
    } - {top}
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
        yield from (cwd / name for name in IMPLIED_FILES.get(os.path.basename(word), ()))
        if os.path.basename(word) == "pytest":
            yield from (*cwd.glob("test_*.py"), *cwd.glob("*_test.py"))


def _links_and_target(path: Path) -> Iterator[Path]:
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
    """The checks of a workspace. They are the project's own, even where they run in a worktree."""

    settings: Settings
    workspace: Path
    is_worktree: bool = False

    @classmethod
    def for_session(cls, session: Session) -> Self:
        return cls(session.settings, session.workspace, session.is_worktree)

    @cached_property
    def top(self) -> Path:
        return top_of(self.settings, self.workspace, self.is_worktree)

    @cached_property
    def origin(self) -> Path:
        """The top of the user's own tree, of which `top` may be a worktree."""
        return resolved(self.settings.project_root) if self.is_worktree else self.top

    @cached_property
    def base(self) -> Path:
        """The folder that holds the catalog's `.clio-coder`, where the checks' paths start."""
        below = resolved(self.workspace).relative_to(self.top)
        return catalog.find_folder(self.origin / below, self.origin)

    @cached_property
    def base_in_tree(self) -> Path:
        """The same folder below `top`."""
        return self.top / self.base.relative_to(self.origin)

    @cached_property
    def declared(self) -> list[Check]:
        return catalog.load(self.base, self.origin)

    @cached_property
    def discovered(self) -> list[Check]:
        taken = {check.id for check in self.declared}
        found = {c.id: c for folder in (self.base_in_tree, self.base) for c in discover(folder)}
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
        names = sorted(name for name in os.listdir(self.base / sweep.runs) if name[0] != ".")
        if not 0 < len(names) <= MAX_RUNS:
            raise UserError(f"{sweep.runs} must hold 1 to {MAX_RUNS} runs, but has {len(names)}.")
        return [self._one_run(sweep, os.path.join(sweep.runs, name)) for name in names]

    def _one_run(self, sweep: Check, path: str) -> Check:
        reference = sweep.reference
        if reference and os.path.isfile(self.base / path / reference):
            reference = os.path.normpath(os.path.join(path, reference))
        argument = os.path.relpath(self.base / path, self.base / sweep.cwd)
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
        protected = protected_paths((check, *runs), self.base, self.origin)
        folder = str(self.base.relative_to(self.origin))
        frozen = FrozenCheck(check, files, protected, "", folder, runs)
        return replace(frozen, digest=digest_of(frozen))

    def _read_checked(self, check: Check, name: str) -> bytes:
        path = self.base / name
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
