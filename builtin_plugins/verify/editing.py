"""The `verifiers` commands that change the catalog, keeping its comments and layout."""

import difflib
import shlex
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from typer import Argument, Option

from clio_coder.builtin_plugins.common.atomic import write_atomically
from clio_coder.builtin_plugins.common.console import say
from clio_coder.builtin_plugins.common.paths import is_under, resolved
from clio_coder.builtin_plugins.common.rewriting import rewrite, with_comments_in_place
from clio_coder.builtin_plugins.verify import catalog
from clio_coder.builtin_plugins.verify.cli import Id, Yes, open_project
from clio_coder.builtin_plugins.verify.project import Project
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.checks import AddCheck
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.reader import FileError, encoding_of, load_bytes, read_bytes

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


async def author(
    bus: Bus,
    exclude: Annotated[list[str] | None, Option(help="A check to leave out.")] = None,
    yes: Yes = False,
) -> None:
    """Declare the checks that were discovered."""
    project = await open_project(bus)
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
    _save(await open_project(bus), lambda checks: checks.append(_merged(check, fields)), yes)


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
    project = await open_project(bus)
    _save(project, lambda checks: _merged(checks[_place(checks, name)], fields), yes)


async def rename(bus: Bus, name: Id, new_id: str, yes: Yes = False) -> None:
    """Give a check another id."""
    project = await open_project(bus)
    _save(project, lambda checks: _merged(checks[_place(checks, name)], {"id": new_id}), yes)


async def remove(bus: Bus, name: Id, yes: Yes = False) -> None:
    """Take a check out of the catalog."""
    _save(await open_project(bus), lambda checks: checks.pop(_place(checks, name)), yes)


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


def _place(checks: list[Any], name: str) -> int:
    for place, check in enumerate(checks):
        if isinstance(check, dict) and check.get("id") == name:
            return place
    raise UserError(f"{catalog.CATALOG} declares no check {name}. See: clio-coder verifiers")


async def add_from_form(bus: Bus, request: AddCheck) -> None:
    try:
        words = shlex.split(request.command)
    except ValueError:
        raise UsageError("“Command” has a quotation mark that is never closed.") from None
    if not words or {"|", "&&", "||", ";", ">", "<"}.intersection(words):
        raise UsageError("“Command” must be one program with its arguments. Put more in a script.")
    check = {"id": request.name.strip(), "description": shlex.join(words)[:512], "command": words}
    check_in_full = check | {"cwd": ".", "timeoutMs": TIMEOUT_MS}
    project = Project(request.settings, request.workspace)
    _rewrite(project, lambda checks: checks.append(dict(check_in_full)), True)


def _save(project: Project, change: Callable[[list[Any]], object], is_confirmed: bool) -> None:
    say(_rewrite(project, change, is_confirmed))
    path = project.home / catalog.CATALOG
    say(f"Saved {path}." if is_confirmed else "Nothing was written. To save this, add --yes.")


def _rewrite(project: Project, change: Callable[[list[Any]], object], is_confirmed: bool) -> str:
    """Return the change as a diff."""
    path = project.home / catalog.CATALOG
    if not is_under(resolved(path), [project.top]):
        raise UserError(f"{path} is a link out of the project. Edit the file that it leads to.")
    data = load_bytes(path, catalog.MAX_BYTES) if path.exists() else b""
    catalog.read_document(data, project.home)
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

    if catalog.read_document(text, project.home).value is None:
        text = f"{text.rstrip()}\n{EMPTY}".lstrip()
    document = catalog.read_document(text, project.home)
    document.at("checks").convert(list[Any] | None)
    wanted = document.convert(dict[str, Any])
    apply(wanted)
    edited = rewrite(text, apply)
    try:
        catalog.parse(edited, project.home, project.top)
    except FileError as error:
        problem = FileError(catalog.CATALOG, error.problem, key=error.key)
        raise UserError(f"Nothing was written, for the result would not load. {problem}") from None
    tidy = with_comments_in_place(text, edited)
    return tidy if catalog.read_document(tidy, project.home).value == wanted else edited
