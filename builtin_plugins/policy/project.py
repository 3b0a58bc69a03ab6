"""A project's own rules, read from the approved `.clio-coder/safety.yaml`."""

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal

import trio
from msgspec import UNSET, Meta, UnsetType

from clio_coder.builtin_plugins.common.workspace import is_valid_pattern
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
_IGNORED_KEYS = ("disableDefaultPathPolicy", "informationFlow")
_IGNORED_COMMAND_KEYS = ("timeoutMs", "maxOutputBytes", "env", "shellOperators")
_IGNORED = Meta(description="Has no effect.")

Text = Annotated[str, Meta(min_length=1)]
RelativePath = Annotated[str, Meta(pattern=r"^(?![/~!])(?!(.*/)?\.\.(/|$))[^\\\n]+$")]
Paths = Annotated[tuple[RelativePath, ...], Meta(max_length=1000)]
# Floats, since 1.0 and 1e3 count as whole numbers here. The extra schemas word the messages.
Version = Annotated[float, Meta(ge=VERSION, le=VERSION, extra_json_schema={"const": VERSION})]
_WHOLE = {"anyOf": [{"type": "integer", "minimum": 1}]}
Count = Annotated[float, Meta(ge=1, multiple_of=1, extra_json_schema=_WHOLE)]


class CommandEnv(Data, forbid_unknown_fields=True):
    mode: Literal["none", "allowlist"] = "none"
    allow: tuple[Text, ...] = ()


class ProjectCommand(Data, rename="camel", forbid_unknown_fields=True):
    id: Text
    command: Text
    action_class: Literal[
        "read", "write", "execute", "dispatch", "system_modify", "git_destructive", "unknown"
    ]
    cwd: RelativePath | UnsetType = UNSET
    require_confirmation: bool = False
    shell_operators: Annotated[Literal["deny", "allow"], _IGNORED] = "deny"
    timeout_ms: Annotated[Count, _IGNORED] | UnsetType = UNSET
    max_output_bytes: Annotated[Count, _IGNORED] | UnsetType = UNSET
    env: Annotated[CommandEnv, _IGNORED] | UnsetType = UNSET
    rationale: str = ""
    owner: str = ""
    comment: str = ""


class SafetyFile(Data, rename="camel", forbid_unknown_fields=True):
    """The format of `.clio-coder/safety.yaml`. Paths lie within the project."""

    version: Version
    zero_access_paths: Annotated[Paths, Meta(description="No call may name these.")] = ()
    read_only_paths: Annotated[Paths, Meta(description="No writes and no deletes.")] = ()
    no_write_paths: Annotated[Paths, Meta(description="No writes and no deletes.")] = ()
    no_delete_paths: Annotated[Paths, Meta(description="No deletes and no moves.")] = ()
    commands: Annotated[tuple[ProjectCommand, ...], Meta(max_length=1000)] = ()
    tasks: Annotated[tuple[ProjectCommand, ...], Meta(max_length=1000)] = ()
    disable_default_path_policy: Annotated[bool, _IGNORED] = False
    information_flow: Annotated[Any, _IGNORED] = None


class ProjectRules(Data):
    """The rules in force. With no approved file there are none."""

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
        tops = [self.file.parent.parent]
        if session and session.is_worktree:
            tops.append(session.workspace)
        spellings = {*map(str, tops), *map(os.path.realpath, tops)}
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
        return [
            PathRule(RULE_KINDS[name], rules.listed(name, session), f"the project's {name}")
            for name in rules.paths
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
        document = read_bytes(data, str(file))
        declared = _converted(document)
    except UserError as error:
        problem = (
            f"{error}\nOnly reads run until it is mended, approved with "
            "`clio-coder config trust safety`, and a new session is started."
        )
        return ProjectRules(file, problem=problem, warning=problem)
    given = document.value
    entries = [*given.get("commands", ()), *given.get("tasks", ())]
    ignored = [key for key in _IGNORED_KEYS if key in given]
    ignored += [key for key in _IGNORED_COMMAND_KEYS if any(key in entry for entry in entries)]
    return ProjectRules(
        file,
        {name: tuple(given[name]) for name in RULE_KINDS if given.get(name)},
        declared.commands + declared.tasks,
        warning=f"{file}: these keys have no effect: {', '.join(ignored)}." if ignored else "",
    )


def _converted(document: Document) -> SafetyFile:
    version = document.at("version")
    if isinstance(version.value, int) and version.value > VERSION:
        raise version.error(f"this is for a newer clio-coder. Upgrade, or use version {VERSION}")
    # Patterns come first, as `convert` would explain a wrong one with a regular expression.
    for listed in map(document.at, RULE_KINDS):
        for index, pattern in enumerate(listed.value if isinstance(listed.value, list) else ()):
            if isinstance(pattern, str) and (problem := _problem_of(pattern)):
                raise listed.at(index).error(f"{pattern!r} {problem}")
    return document.convert(SafetyFile, closed=True)


def _problem_of(pattern: str) -> str | None:
    if pattern.startswith(("/", "~")) or ".." in pattern.split("/"):
        return "must lie within the project. For a name at its top alone, write ./name"
    if "\\" in pattern:
        return "has a backslash. Use forward slashes"
    if pattern.startswith("!"):
        return "is an exception, and these lists have none"
    if not is_valid_pattern(pattern):
        return "can match nothing. Check its square brackets"
    return None
