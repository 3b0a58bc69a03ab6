"""Reads the approved bytes of `.clio-coder/safety.yaml`."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from clio_coder.builtin_plugins.common.scope import is_well_formed
from clio_coder.builtin_plugins.policy.project import ProjectCommand, ProjectRules
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader import Document, read_bytes

VERSION = 1
PATH_LISTS = ("zeroAccessPaths", "readOnlyPaths", "noWritePaths", "noDeletePaths")
_IGNORED_KEYS = ("disableDefaultPathPolicy", "informationFlow")
_IGNORED_COMMAND_KEYS = ("timeoutMs", "maxOutputBytes", "env", "shellOperators")


def read_rules(file: Path, data: bytes) -> ProjectRules:
    try:
        given = _checked(read_bytes(data, str(file)))
    except UserError as error:
        problem = (
            f"{error}\nOnly reads run until it is mended, approved with "
            "`clio-coder config trust safety`, and a new session is started."
        )
        return ProjectRules(file, problem=problem, warning=problem)
    entries = [*given.get("commands", ()), *given.get("tasks", ())]
    ignored = [key for key in _IGNORED_KEYS if key in given]
    ignored += [key for key in _IGNORED_COMMAND_KEYS if any(key in entry for entry in entries)]
    return ProjectRules(
        file,
        {name: tuple(given[name]) for name in PATH_LISTS if given.get(name)},
        msgspec.convert(entries, tuple[ProjectCommand, ...]),
        warning=f"{file}: these keys have no effect: {', '.join(ignored)}." if ignored else "",
    )


def _checked(document: Document) -> Any:
    version = document.at("version")
    if isinstance(version.value, int) and version.value > VERSION:
        raise version.error(f"this is for a newer clio-coder. Upgrade, or use version {VERSION}")
    # The schema would explain a wrong path with its regular expression.
    for name in PATH_LISTS:
        _check_patterns(document.at(name))
    schema = (files("clio_coder.schemas") / "json/safety.schema.json").read_bytes()
    document.validate(msgspec.json.decode(schema))
    return document.value


def _check_patterns(listed: Document) -> None:
    if isinstance(listed.value, list):
        for index, pattern in enumerate(listed.value):
            if isinstance(pattern, str) and (problem := _problem_of(pattern)):
                raise listed.at(index).error(f"{pattern!r} {problem}")


def _problem_of(pattern: str) -> str | None:
    if pattern.startswith(("/", "~")) or ".." in pattern.split("/"):
        return "must lie within the project. For a name at its top alone, write ./name"
    if "\\" in pattern:
        return "has a backslash. Use forward slashes"
    if pattern.startswith("!"):
        return "is an exception, and these lists have none"
    if not is_well_formed(pattern):
        return "can match nothing. Check its square brackets"
    return None
