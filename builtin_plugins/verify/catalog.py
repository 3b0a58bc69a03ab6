"""The format of `verifiers.yaml`, and reading the checks that it declares."""

import os
from pathlib import Path
from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from clio_coder.builtin_plugins.common.fs import is_under, resolved
from clio_coder.builtin_plugins.common.workspace import PROJECT_FOLDER
from clio_coder.schemas.bus import Data
from clio_coder.schemas.checks import Against, Bounds, Check, CheckKind, PinnedInput, Tolerance
from clio_coder.schemas.reader import Document, load_bytes, read_bytes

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

RelativePath = Annotated[str, Meta(min_length=1, max_length=512)]
Argv = Annotated[list[Annotated[str, Meta(max_length=4096)]], Meta(min_length=1, max_length=64)]
Tag = Annotated[str, Meta(pattern="^[a-z0-9][a-z0-9._-]*$", max_length=32)]
Count = Annotated[int, Meta(ge=0)]
Margin = Annotated[float, Meta(ge=0, le=1e300)]
# As in JSON Schema, 2.0 counts as 2.
Version = Annotated[float, Meta(ge=1, le=2, multiple_of=1, extra_json_schema={"enum": [1, 2]})]


class Entry(Data, rename="camel", forbid_unknown_fields=True):
    """A part of the file. Unlike the `Check` that comes of it, it has limits and takes no null."""


class BoundsEntry(Entry):
    relative: Margin | UnsetType = UNSET
    absolute: Margin | UnsetType = UNSET
    ulp: Count | UnsetType = UNSET
    combine: Literal["all", "any"] | UnsetType = UNSET
    non_finite: Literal["fail", "match"] | UnsetType = UNSET


class ToleranceEntry(BoundsEntry):
    keys: dict[str, BoundsEntry] = {}


class BudgetToleranceEntry(Entry):
    relative: Margin


class BudgetEntry(Entry):
    wall_time_ms: Annotated[float, Meta(gt=0, le=1e300)]
    tolerance: BudgetToleranceEntry | UnsetType = UNSET


class SeedEntry(Entry):
    env: Annotated[str, Meta(pattern="^[A-Za-z_][A-Za-z0-9_]*$")]
    value: int | str


class InputEntry(Entry):
    path: RelativePath
    sha256: Annotated[str, Meta(pattern="^[0-9a-fA-F]{64}$")]


class CompareEntry(Entry):
    reference: RelativePath


Input = Annotated[str, Meta(min_length=1)] | InputEntry
Sweep = Annotated[RelativePath, Meta(description="A folder whose every entry is one run.")]
Reference = Annotated[RelativePath, Meta(description="A JSON file of the expected numbers.")]
Baseline = Annotated[RelativePath, Meta(description="A JSON file with wallTimeMs.")]
Probes = Annotated[list[Argv], Meta(description="Commands whose output is only recorded.")]


class CheckEntry(Entry):
    id: Annotated[str, Meta(pattern="^[a-z0-9][a-z0-9._:-]*$", max_length=64)]
    description: Annotated[str, Meta(min_length=1, max_length=512)]
    command: Argv
    cwd: RelativePath
    timeout_ms: Annotated[int, Meta(ge=1, le=900_000)]
    kind: CheckKind = "command"
    tags: Annotated[list[Tag], Meta(max_length=16)] = []
    runs: Sweep | UnsetType = UNSET
    reference: Reference | UnsetType = UNSET
    tolerance: ToleranceEntry | UnsetType = UNSET
    inputs: Annotated[list[Input], Meta(max_length=64)] = []
    seed: SeedEntry | UnsetType = UNSET
    budget: BudgetEntry | UnsetType = UNSET
    baseline: Baseline | UnsetType = UNSET
    compare: Literal["twice"] | CompareEntry | UnsetType = UNSET
    environment: Literal["worktree", "copy"] = "worktree"
    units: dict[str, str] = {}
    shapes: dict[str, list[Count]] = {}
    repeat: Annotated[int, Meta(ge=1, le=5)] = 1
    provenance: Annotated[Probes, Meta(max_length=8)] = []


class CatalogFile(Entry):
    """The format of `.clio-coder/verifiers.yaml`."""

    version: Version
    checks: Annotated[list[CheckEntry], Meta(max_length=128)]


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
    declared = document.convert(CatalogFile, closed=True)
    checks: dict[str, Check] = {}
    for number in range(len(declared.checks)):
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
