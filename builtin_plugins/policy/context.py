"""The context of one call, and what the rules find about it."""

import os
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from clio_coder.builtin_plugins.common.fs import display_path
from clio_coder.builtin_plugins.common.secrets import fixed_secrets, own_secrets
from clio_coder.builtin_plugins.common.workspace import custom_snapshot_root
from clio_coder.builtin_plugins.policy.project import ProjectRules
from clio_coder.builtin_plugins.policy.shell.steps import Step
from clio_coder.schemas.bus import Ask, Refuse
from clio_coder.schemas.sandbox import Containment, SandboxSettings
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.settings import Directories
from clio_coder.schemas.tools import Segment

_VARIABLES = (
    *("USER", "TMPDIR", "CLIO_CODER_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *(f"CLIO_CODER_{role}_DIR" for role in ("CONFIG", "DATA", "STATE", "CACHE")),
)
EDIT_CONFIRM = "edit-confirm"


class UserFolders(NamedTuple):
    """The user's folders that rules are about, each as it is spelled and as its links lead."""

    secrets: tuple[str, ...]
    own_secrets: tuple[str, ...]
    own: tuple[str, ...]
    variables: dict[str, str]
    """The variables by which a command may name one of them."""


@lru_cache(maxsize=16)
def user_folders_of(home: str, directories: Directories, snapshots: Path | None) -> UserFolders:
    own = directories.config, directories.data, directories.state, directories.cache
    variables = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    return UserFolders(
        _spellings(*fixed_secrets(directories)),
        _spellings(*own_secrets(directories), snapshots),
        _spellings(*own, snapshots),
        variables | {"HOME": home},
    )


def _spellings(*folders: Path | None) -> tuple[str, ...]:
    known = [folder for folder in folders if folder]
    return tuple({*map(prefix, known), *(prefix(os.path.realpath(folder)) for folder in known)})


def prefix(folder: str | Path) -> str:
    return f"{folder}".rstrip("/") + "/"


def within(path: str, prefixes: str | tuple[str, ...]) -> bool:
    return f"{path}/".startswith(prefixes)


def depth(path: str, prefixes: tuple[str, ...]) -> int:
    """Return the length of the longest prefix that holds a path, or 0."""
    below = f"{path}/"
    return max([len(each) for each in prefixes if below.startswith(each)], default=0)


class Blocked(Exception):
    """Ends routing with a refusal that no confirmation lifts."""

    def __init__(self, rule: str, reason: str) -> None:
        self.rule, self.reason = rule, reason


class Concern(NamedTuple):
    """Why a call needs approval."""

    rule: str
    reason: str
    step: Step | None = None
    leaves_sandbox: bool = False
    """Whether it can only be done outside the sandbox."""
    decider: Literal["judge", "user"] = "judge"


@dataclass
class Findings:
    """What the rules make of a call: whether it is refused, what it needs, and how it runs."""

    refusal: Refuse | None = None
    concerns: list[Concern] = field(default_factory=list)
    unsandboxed: bool = False
    destructive: bool = False
    is_lone_delete: bool = False
    is_named_by_user: bool = False
    """Whether the allow lists cover all of the command that is not harmless."""
    deletes: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    segments: tuple[Segment, ...] = ()
    notes: list[str] = field(default_factory=list)

    @property
    def leaving(self) -> list[Concern]:
        return [concern for concern in self.concerns if concern.leaves_sandbox]

    @property
    def asks(self) -> tuple[Ask, ...]:
        """One for each rule and step, though a wildcard may raise a concern for every file."""
        first: dict[object, Ask] = {}
        for rule, reason, step, _, decider in self.concerns:
            first.setdefault((rule, step, decider), Ask(rule, reason, decider))
        return tuple(dict.fromkeys(first.values()))


@dataclass
class CallContext:
    """All that the rules may know beyond the call itself. It lasts for one call."""

    session: Session
    sandbox: Containment
    rules: ProjectRules = field(default_factory=ProjectRules)
    may_run_tests: bool = False
    """Whether the user has let this session run the project's tests with no sandbox."""
    by_user: bool = False
    """Whether the user typed the command."""
    branch: str | None = None
    """The branch that an earlier step of the command switched to."""
    _real_folders: dict[str, str] = field(default_factory=dict, init=False)

    @cached_property
    def home(self) -> str:
        return os.path.expanduser("~")

    @cached_property
    def workspace(self) -> str:
        return self._real_folder(str(self.session.workspace))

    @cached_property
    def user_folders(self) -> UserFolders:
        settings = self.session.settings
        return user_folders_of(self.home, settings.directories, custom_snapshot_root(settings))

    @cached_property
    def safety(self) -> SandboxSettings:
        return self.session.settings.of(SandboxSettings)

    @cached_property
    def writable(self) -> tuple[str, ...]:
        return tuple(map(prefix, self.sandbox.writable))

    @cached_property
    def protected(self) -> tuple[str, ...]:
        return tuple(map(prefix, self.sandbox.protected))

    @property
    def sandbox_restriction(self) -> tuple[str, str] | None:
        """The rule that keeps every command of this session in the sandbox, and why."""
        if self.session.authority.read_only:
            return "read-only-run", "this run is read-only"
        if not self.session.authority.network:
            return "no-network", "this run may not use the network"
        if self.session.is_worktree:
            return "write-root", "this run stays in its worktree"
        return None

    @property
    def is_unconfined(self) -> bool:
        """Whether commands run as the user. A child or a restricted run stays contained."""
        is_free = self.session.parent_id is None and self.sandbox_restriction is None
        return self.session.autonomy == "unconfined" and is_free and not self.is_sandbox_required

    @property
    def is_sandbox_required(self) -> bool:
        return self.safety.sandbox == "required"

    def in_workspace(self, path: str) -> bool:
        return within(path, prefix(self.workspace))

    def shown(self, path: str) -> str:
        return display_path(Path(path), Path(self.workspace))

    def is_writable(self, path: str) -> bool:
        """Whether the nearest root above a resolved path is a writable one."""
        return depth(path, self.writable) > depth(path, self.protected)

    def entry(self, path: str) -> str:
        """Return the entry that deleting a path removes: a link itself, not its target."""
        folder, name = os.path.split(path)
        if name in ("", ".", ".."):
            return os.path.realpath(path)
        return prefix(self._real_folder(folder)) + name

    def real(self, path: str) -> str:
        """Follow every link in an absolute path."""
        entry = self.entry(path)
        return os.path.realpath(entry) if os.path.islink(entry) else entry

    def spellings(self, path: str) -> set[str]:
        """Return an absolute path as it is spelled and as its links lead."""
        return {os.path.normpath(path), self.real(path)}

    def _real_folder(self, folder: str) -> str:
        # The paths of one call mostly share their folders, and each level costs a system call.
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return self._real_folders[folder]
