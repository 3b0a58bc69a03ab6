"""The `verifiers` commands, which read, run and change the catalog."""

import difflib
import json
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import Argument, Option

from clio_coder.builtin_plugins.common.console import AsJson, remark, say, say_json, say_table
from clio_coder.builtin_plugins.common.fs import is_under, resolved, write_atomically
from clio_coder.builtin_plugins.common.text import counted, timestamp
from clio_coder.builtin_plugins.common.yaml_editing import rewrite, with_comments_in_place
from clio_coder.builtin_plugins.verify import catalog, discovery
from clio_coder.builtin_plugins.verify.metrics import PayloadError, json_in, metrics_of
from clio_coder.builtin_plugins.verify.project import Project
from clio_coder.builtin_plugins.verify.running import run_frozen, verdict
from clio_coder.builtin_plugins.verify.workspace import CheckWorkspace
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.checks import AddCheck, Check
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.reader import FileError, encoding_of, load_bytes, read_bytes
from clio_coder.schemas.sandbox import Confinement
from clio_coder.schemas.settings import LoadSettings

Yes = Annotated[bool, Option("--yes", help="Write the change. Without it, only show it.")]
Id = Annotated[str, Argument(metavar="ID", help="The check.")]
TIMEOUT_MS = 120_000
EMPTY = f"version: {catalog.VERSION}\nchecks:\n"
Words = Annotated[list[str] | None, Argument(metavar="[-- COMMAND…]", help="The command's words.")]
Command = Annotated[str | None, Option("--command", help="The command, as a JSON array.")]
Description = Annotated[str | None, Option(help="One line on what it checks.")]
Folder = Annotated[str | None, Option("--cwd", help="Where it runs.")]
Timeout = Annotated[int | None, Option("--timeout-ms", help="When it is stopped.")]
Kind = Annotated[str | None, Option(help="command, numeric-compare, perf-budget or reproduce.")]
Tags = Annotated[str | None, Option(help="Names between commas.")]
More = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=YAML", help="Any other key. An empty value removes it."),
]


async def _open_project(bus: Bus) -> Project:
    return Project(await bus.request(LoadSettings(Path.cwd())), Path.cwd())


async def inspect(bus: Bus, as_json: AsJson = False) -> None:
    """List the checks that `verify`, campaigns and matches can run."""
    project = await _open_project(bus)
    _show({"declared": project.declared, "discovered": project.discovered}, as_json)


async def discover(bus: Bus, as_json: AsJson = False) -> None:
    """List the checks that package.json, pytest, make, Cargo and Go files suggest."""
    _show({"discovered": discovery.discover((await _open_project(bus)).base)}, as_json)


def _show(checks: dict[str, list[Check]], as_json: bool) -> None:
    rows = [
        (check.id, source, check.kind, shlex.join(check.command), check.description)
        for source, found in checks.items()
        for check in found
    ]
    if as_json:
        say_json({"version": 1, **checks})
    elif rows:
        say_table([("ID", "SOURCE", "KIND", "COMMAND", "DESCRIPTION"), *rows])
    else:
        say("No check was found. To declare one, see: clio-coder verifiers add --help")


async def validate(bus: Bus, as_json: AsJson = False) -> None:
    """Check verifiers.yaml and the references and baselines that it names. Nothing runs."""
    project = await _open_project(bus)
    path = project.base / catalog.CATALOG
    if not path.exists():
        raise UserError(f"There is no {path}. To begin one, run: clio-coder verifiers author")
    digests = {check.id: project.freeze(check).digest for check in project.declared}
    if as_json:
        say_json({"version": 1, "path": path, "digests": digests})
    else:
        say(f"{path} is valid, with {counted(len(digests), 'check')}.")


def _workspace(bus: Bus, project: Project) -> CheckWorkspace:
    folder = str(project.base.relative_to(project.top))
    return CheckWorkspace(bus, Confinement(project.settings, project.top), project.top, folder)


async def dry_run(bus: Bus, name: Id, as_json: AsJson = False) -> int:
    """Run one check in the sandbox, as the agent would. Exit with 1 if it fails."""
    project = await _open_project(bus)
    result = await run_frozen(_workspace(bus, project), project.freeze(project.find(name)))
    if as_json:
        say_json(result)
    else:
        say("\n".join(filter(None, (result.output, verdict(result)))))
    return 0 if result.passed else 1


async def baseline(bus: Bus, name: Id, yes: Yes = False) -> None:
    """Run a check, and record its wall time as its baseline or its numbers as its reference."""
    project = await _open_project(bus)
    check = project.find(name)
    target = catalog.reference_of(check) or check.baseline
    if check.runs:
        raise UserError(f"{name} is a sweep. Name one of its runs, as in {name}/RUN.")
    if target is None:
        raise UserError(f"{name} names no `baseline` or `reference` file to record.")
    path = resolved(project.base / target)
    if not is_under(path, [project.top]) or ".git" in path.relative_to(project.top).parts:
        raise UserError(f"{target} leads to {path}, which is not among the project's files.")
    done = await _workspace(bus, project).run(check, check.command)
    if done.exit_code != 0:
        remark((done.stdout + done.stderr)[-4000:].decode(errors="replace"))
        raise UserError(f"{name} failed or ran out of time, so nothing was recorded.")
    record = (
        _baseline_text(check, done.seconds)
        if check.baseline
        else _reference_text(check, done.stdout)
    )
    if yes:
        write_atomically(path, f"{record}\n".encode())
        say(f"Recorded {target}.")
    else:
        say(f"{record}\nNothing was written. To save this as {target}, add --yes.")


def _baseline_text(check: Check, seconds: float) -> str:
    record = {"version": 1, "check": check.id, "recordedAt": timestamp()}
    return json.dumps(record | {"wallTimeMs": round(seconds * 1000, 3)}, indent=2)


def _reference_text(check: Check, output: bytes) -> str:
    try:
        text, value = json_in(output)
        metrics_of(value, nested=check.kind == "reproduce")
    except PayloadError as error:
        raise UserError(f"Nothing was recorded: the output of {check.id} {error}.") from None
    return msgspec.json.format(text)


async def author(
    bus: Bus,
    exclude: Annotated[list[str] | None, Option(help="A check to leave out.")] = None,
    yes: Yes = False,
) -> None:
    """Declare the checks that were discovered."""
    project = await _open_project(bus)
    new = [check for check in project.discovered if check.id not in (exclude or ())]
    if not new:
        raise UserError("No undeclared check was found. See: clio-coder verifiers add --help")
    entries = msgspec.json.decode(msgspec.json.encode(new))  # With lists in place of tuples.
    _save(project, lambda checks: checks.extend(entries), yes)


async def add(
    bus: Bus,
    name: Id,
    words: Words = None,
    command: Command = None,
    description: Description = None,
    cwd: Folder = ".",
    timeout_ms: Timeout = TIMEOUT_MS,
    kind: Kind = None,
    tags: Tags = None,
    more: More = None,
    yes: Yes = False,
) -> None:
    """Declare a check, as in: verifiers add bench --yes -- python bench.py"""
    fields = _fields(words, command, description, cwd, timeout_ms, kind, tags, more)
    if not isinstance(fields.get("command"), list):
        raise UsageError(f"Give the command after --, as in: verifiers add {name} -- make test")
    check = {"id": name, "description": shlex.join(map(str, fields["command"]))[:512]}
    _save(await _open_project(bus), lambda checks: checks.append(_merged(check, fields)), yes)


async def edit(
    bus: Bus,
    name: Id,
    words: Words = None,
    command: Command = None,
    description: Description = None,
    cwd: Folder = None,
    timeout_ms: Timeout = None,
    kind: Kind = None,
    tags: Tags = None,
    more: More = None,
    yes: Yes = False,
) -> None:
    """Change the given keys of a check."""
    fields = _fields(words, command, description, cwd, timeout_ms, kind, tags, more)
    if not fields:
        raise UsageError("Name something to change. See: clio-coder verifiers edit --help")
    project = await _open_project(bus)
    _save(project, lambda checks: _merged(checks[_index_of(checks, name)], fields), yes)


async def rename(bus: Bus, name: Id, new_id: str, yes: Yes = False) -> None:
    """Give a check another id."""
    project = await _open_project(bus)
    _save(project, lambda checks: _merged(checks[_index_of(checks, name)], {"id": new_id}), yes)


async def remove(bus: Bus, name: Id, yes: Yes = False) -> None:
    """Take a check out of the catalog."""
    _save(await _open_project(bus), lambda checks: checks.pop(_index_of(checks, name)), yes)


def _fields(
    words: list[str] | None,
    command: str | None,
    description: str | None,
    cwd: str | None,
    timeout_ms: int | None,
    kind: str | None,
    tags: str | None,
    more: list[str] | None,
) -> dict[str, Any]:
    given = {
        "description": description,
        "kind": kind,
        "command": words or (command and read_bytes(command, "--command").value),
        "cwd": cwd,
        "timeoutMs": timeout_ms,
        "tags": None if tags is None else tags.replace(",", " ").split(),
    }
    fields = {key: value for key, value in given.items() if value is not None}
    for pair in more or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise UsageError("--set takes KEY=YAML, as in: --set 'tolerance={relative: 1e-9}'")
        fields[key] = read_bytes(value, f"--set {key}").value
    return fields


def _merged(check: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    for key, value in fields.items():
        if value is None:
            check.pop(key, None)
        else:
            check[key] = value
    return check


def _index_of(checks: list[Any], name: str) -> int:
    for index, check in enumerate(checks):
        if isinstance(check, dict) and check.get("id") == name:
            return index
    raise UserError(f"{catalog.CATALOG} declares no check {name}. See: clio-coder verifiers")


async def add_from_form(bus: Bus, request: AddCheck) -> None:
    try:
        words = shlex.split(request.command)
    except ValueError:
        raise UsageError("“Command” has a quotation mark that is never closed.") from None
    if not words or {"|", "&&", "||", ";", ">", "<"}.intersection(words):
        raise UsageError("“Command” must be one program with its arguments. Put more in a script.")
    check = {"id": request.name.strip(), "description": shlex.join(words)[:512], "command": words}
    defaults = {"cwd": ".", "timeoutMs": TIMEOUT_MS}
    project = Project(request.settings, request.workspace)
    _rewrite(project, lambda checks: checks.append({**check, **defaults}), is_confirmed=True)


def _save(project: Project, change: Callable[[list[Any]], object], is_confirmed: bool) -> None:
    say(_rewrite(project, change, is_confirmed))
    path = project.base / catalog.CATALOG
    say(f"Saved {path}." if is_confirmed else "Nothing was written. To save this, add --yes.")


def _rewrite(project: Project, change: Callable[[list[Any]], object], is_confirmed: bool) -> str:
    """Return the change as a diff."""
    path = project.base / catalog.CATALOG
    if not is_under(resolved(path), [project.top]):
        raise UserError(f"{path} is a link out of the project. Edit the file that it leads to.")
    data = load_bytes(path, catalog.MAX_BYTES) if path.exists() else b""
    catalog.read_document(data, project.base)
    original = data.decode(encoding_of(data))
    before = original.replace("\r\n", "\n")
    after = _edited(before, project, change)
    lines = before.splitlines(), after.splitlines()
    if is_confirmed:
        newline = "\r\n" if "\r\n" in original else "\n"
        write_atomically(path, after.replace("\n", newline).encode(encoding_of(data)))
    return "\n".join(difflib.unified_diff(*lines, catalog.CATALOG, catalog.CATALOG, lineterm=""))


def _edited(text: str, project: Project, change: Callable[[list[Any]], object]) -> str:
    def apply(tree: Any) -> None:
        tree["checks"] = tree.get("checks") or []
        change(tree["checks"])
        keys = {key for check in tree["checks"] if isinstance(check, dict) for key in check}
        if tree.get("version") == 1 and keys - catalog.COMMON_KEYS:
            tree["version"] = catalog.VERSION

    if catalog.read_document(text, project.base).value is None:
        text = f"{text.rstrip()}\n{EMPTY}".lstrip()
    document = catalog.read_document(text, project.base)
    document.at("checks").convert(list[Any] | None)
    wanted = document.convert(dict[str, Any])
    apply(wanted)
    edited = rewrite(text, apply)
    try:
        catalog.parse(edited, project.base, project.top)
    except FileError as error:
        problem = FileError(catalog.CATALOG, error.problem, key=error.key)
        raise UserError(f"Nothing was written, for the result would not load. {problem}") from None
    tidy = with_comments_in_place(text, edited)
    return tidy if catalog.read_document(tidy, project.base).value == wanted else edited
