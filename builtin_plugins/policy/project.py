"""A project's own rules, read from the approved `.clio-coder/safety.yaml`."""

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import msgspec
import trio

from clio_coder.builtin_plugins.common.fs import is_well_formed
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import FirstRequestSent
from clio_coder.schemas.policy import (
    FindClosedPaths,
    FindProjectClosedPaths,
    ListPathRules,
    PathList,
    PathRule,
)
from clio_coder.schemas.reader import Document, read_bytes
from clio_coder.schemas.sessions import Notice, PrepareSession, Session, SessionClosed
from clio_coder.schemas.settings import CheckTrust

RULE_KINDS: dict[str, Literal["closed", "read_only", "no_delete"]] = {
    "zeroAccessPaths": "closed",
    "readOnlyPaths": "read_only",
    "noWritePaths": "read_only",
    "noDeletePaths": "no_delete",
}
VERSION = 1
PATH_LISTS = ("zeroAccessPaths", "readOnlyPaths", "noWritePaths", "noDeletePaths")
_IGNORED_KEYS = ("disableDefaultPathPolicy", "informationFlow")
_IGNORED_COMMAND_KEYS = ("timeoutMs", "maxOutputBytes", "env", "shellOperators")


class ProjectCommand(Data, rename="camel"):
    id: str
    command: str
    cwd: str | None = None
    require_confirmation: bool = False


class ProjectRules(Data):
    file: Path | None = None
    paths: Mapping[str, tuple[str, ...]] = {}
    """Patterns by the name of their list."""
    commands: tuple[ProjectCommand, ...] = ()
    problem: str = ""
    """Why an approved file can't be used."""
    warning: str = ""

    def listed(self, name: str, session: Session | None) -> PathList:
        if self.file is None or name not in self.paths:
            return PathList()
        # A worktree is a second copy of the project, and the same rules cover it.
        tops = [
            self.file.parent.parent,
            *([session.workspace] * session.is_worktree if session else ()),
        ]
        spellings = {form for top in tops for form in (str(top), os.path.realpath(top))}
        return PathList(tuple(spellings), self.paths[name])


class SessionRules:
    """Keeps for each session the rules that were approved when it opened."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._rules: dict[str, ProjectRules] = {}

    async def rules_of(self, session: Session) -> ProjectRules:
        if session.id not in self._rules:
            # A child takes its parent's rules, so that editing the file frees no worker.
            rules = self._rules.get(session.parent_id or "")
            rules = rules or await load_rules(self._bus, session.project_root, session.workspace)
            self._rules[session.id] = rules
        return self._rules[session.id]

    async def prepare(self, request: PrepareSession) -> None:
        session = request.session
        rules = await self.rules_of(session)
        if rules.warning and session.parent_id is None:
            self._bus.publish(Notice(session.id, rules.warning, "warning"))

    async def forget(self, event: SessionClosed) -> None:
        self._rules.pop(event.session_id, None)

    async def project_closed_paths(self, request: FindProjectClosedPaths) -> PathList:
        root = request.project_root
        # An open session keeps its rules when the file is edited.
        known = [*self._rules.values(), await load_rules(self._bus, root, root)]
        lists = [rules.listed("zeroAccessPaths", None) for rules in known]
        globs = (glob for one in lists if str(root) in one.tops for glob in one.globs)
        return PathList((str(root), os.path.realpath(root)), tuple(globs))

    async def closed_paths(self, request: FindClosedPaths) -> PathList:
        rules = await self.rules_of(request.session)
        return rules.listed("zeroAccessPaths", request.session)

    async def path_rules(self, request: ListPathRules) -> list[PathRule]:
        rules, session = await self.rules_of(request.session), request.session
        lists = (name for name in rules.paths if name in RULE_KINDS and rules.paths[name])
        return [
            PathRule(RULE_KINDS[n], rules.listed(n, session), f"the project's {n}") for n in lists
        ]

    async def diagnose(self, request: Diagnose) -> list[Finding]:
        rules = await load_rules(self._bus, request.settings.project_root, request.workspace)
        if rules.warning:
            return [Finding("FAIL" if rules.problem else "WARN", "safety rules", rules.warning)]
        return [Finding("OK", "safety rules", f"{rules.file or 'built-in only'}", dull=True)]


async def load_rules(bus: Bus, project_root: Path, workspace: Path) -> ProjectRules:
    trust = await bus.request(CheckTrust(project_root, "safety", workspace))
    if trust.verdict == "absent":
        return ProjectRules()
    if trust.verdict != "trusted":
        state = "changed since you approved it" if trust.verdict == "changed" else "is not approved"
        remedy = "To review it, run: clio-coder config trust safety"
        return ProjectRules(warning=f"{trust.paths[0]} {state}, so its rules are off. {remedy}")

    return read_rules(*next(iter(trust.approved.items())))


async def warm_up(bus: Bus, event: FirstRequestSent) -> None:
    """Load the shell parser and the rules while the model answers its first request."""
    if (module := f"{__package__}.routing") not in sys.modules:
        await trio.to_thread.run_sync(import_module, module)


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
