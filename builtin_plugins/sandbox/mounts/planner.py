"""Plans a confinement's mounts from the files as they are now, and caches the plan."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Literal

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.fs import git_root, is_under, resolved
from clio_coder.builtin_plugins.common.own_code import import_variables
from clio_coder.builtin_plugins.common.secrets import PRIVATE_FOLDER
from clio_coder.builtin_plugins.common.workspace import custom_snapshot_root, matches_path_list
from clio_coder.builtin_plugins.sandbox.backends import Backend, stand_in_file, store_bytes
from clio_coder.builtin_plugins.sandbox.environment import (
    environment_places,
    prepare_caches,
    project_python,
)
from clio_coder.builtin_plugins.sandbox.git.repository import MAX_BYTES, Git, read_start
from clio_coder.builtin_plugins.sandbox.interception import ChangeFilter
from clio_coder.builtin_plugins.sandbox.mounts.layout import (
    SYSTEM,
    Layout,
    Mask,
    Network,
    choose_masks,
    existing,
    ignore_rules,
    interpreter,
    neighbouring_secrets,
    outermost,
    outside_secrets,
    real_secret_paths,
)
from clio_coder.builtin_plugins.sandbox.mounts.roots import (
    Roots,
    find_roots,
    is_too_wide,
    new_scratch,
    own_folders,
    tool_cache,
)
from clio_coder.builtin_plugins.sandbox.secrets.index import SecretIndex, Stamps
from clio_coder.builtin_plugins.sandbox.secrets.scan import (
    files_at_home,
    read_past_values,
    read_values,
)
from clio_coder.schemas.bus import Data
from clio_coder.schemas.policy import PathList
from clio_coder.schemas.rewind import SnapshotSettings
from clio_coder.schemas.sandbox import Confinement, SandboxSettings

MAX_RULE_MOUNTS = 256
"""Further read-only paths are guarded by interception alone."""


class MountPlan(Data):
    """A layout, with the variables that programs need in it."""

    layout: Layout
    roots: Roots
    env: dict[str, str]
    git_settings: dict[str, str]
    """For any command, even one outside."""


class MountPlanner:
    def __init__(
        self, confinement: Confinement, backend: Backend, index_of: Callable[[Path], SecretIndex]
    ) -> None:
        self.safety = confinement.settings.of(SandboxSettings)
        self.workspace = resolved(confinement.workspace)
        self.confinement, self.backend = replace(confinement, workspace=self.workspace), backend
        self.store = tool_cache(confinement).with_name("sandbox-masks")
        self.git = Git(self.workspace)
        self.indexes = [index_of(root) for root in self._indexed_roots()]
        self._rule_indexes = {
            rule: [
                SecretIndex(root, None, partial(_is_listed, rule.paths))
                for root in self._indexed_roots()
            ]
            for rule in confinement.path_rules
        }
        self._all_indexes = [*self.indexes, *chain.from_iterable(self._rule_indexes.values())]
        self._neighbours: list[Path] | None = None
        self._caches: tuple[dict[str, str], list[tuple[Path, int]]] | None = None
        self._scratch = new_scratch(confinement)
        self._lock = threading.Lock()
        self._roots: tuple[Roots, Stamps] | None = None
        self._plan: tuple[MountPlan, Stamps, list[frozenset[Path]]] | None = None
        self._linked: set[Path] = set()
        self._past_values = cache(partial(read_past_values, self.git))
        self.values: set[str] = set()
        """What the secret files hold. It is known even if no sandbox can be made."""

    @property
    def network(self) -> Network:
        wanted = self.safety.network if self.confinement.network else "off"
        if wanted == "open" and self.confinement.hosts is not None:
            wanted = "allowlist"
        # Landlock filters by port at best, which would let a program bypass the proxy.
        return "off" if wanted == "allowlist" and self.backend.name == "landlock" else wanted

    @property
    def allowlists(self) -> dict[str, tuple[str, ...]]:
        """The lists that must all have a host, each under the name that a refusal gives it."""
        lists = {"safety.networkAllowlist": self.safety.network_allowlist}
        lists = lists if self.safety.network == "allowlist" else {}
        hosts = self.confinement.hosts
        return lists if hosts is None else {"the hosts that it declares": hosts, **lists}

    @property
    def unix_sockets(self) -> Literal["block", "owned", "allow"]:
        wanted = self.safety.sandbox_unix_sockets
        return "block" if wanted == "owned" and not self.backend.tells_sockets_apart else wanted

    @property
    def intercepts(self) -> bool:
        """A worktree is a copy already. Under Landlock, nothing else guards a project's secrets."""
        confinement = self.confinement
        snapshots = confinement.settings.sections.get(SnapshotSettings)
        saves = isinstance(snapshots, SnapshotSettings) and snapshots.snapshots == "auto"
        must_filter = bool(confinement.path_rules) or self.backend.name == "landlock"
        is_wanted = (saves and not confinement.is_worktree) or must_filter
        return self.backend.can_intercept and is_wanted and confinement.may_change_project

    async def roots(self) -> Roots:
        if self._roots and self._roots[1].are_current():
            return self._roots[0]
        return await trio.to_thread.run_sync(self._find_roots, abandon_on_cancel=True)

    async def refresh_indexes(self) -> None:
        for index in self._all_indexes:
            if not index.is_current():
                await trio.to_thread.run_sync(index.refresh, abandon_on_cancel=True)

    async def plan(self) -> MountPlan:
        roots = await self.roots()
        await self.refresh_indexes()
        found = [index.secrets for index in self._all_indexes]
        if self._plan:
            plan, stamps, known = self._plan
            if (
                plan.roots is roots
                and known == found
                and stamps.are_current()
                and self._are_mirrors_current()
            ):
                return plan
        return await trio.to_thread.run_sync(self._make_plan, roots, found, abandon_on_cancel=True)

    async def preview(self) -> Layout:
        """Return the layout that a plan would have, but write nothing."""
        await self.refresh_indexes()
        inside = real_secret_paths(path for index in self.indexes for path in index.secrets)
        outside = outside_secrets(self.confinement.settings)
        return await trio.to_thread.run_sync(self._make_layout, await self.roots(), inside, outside)

    def change_filter(self, plan: MountPlan) -> ChangeFilter | None:
        if not plan.layout.is_intercepted:
            return None
        repository, rules = plan.roots.repository, self.confinement.path_rules
        config = bytes(repository.common / "config") if repository else b""
        has_mounts, undeletable = self.backend.name == "bwrap", self._paths_under_rule("no_delete")
        undeletable = [path for path in undeletable if not is_under(path, [self.workspace])]
        return ChangeFilter(
            plan.layout, rules, undeletable, self.git, config, has_mounts=has_mounts
        )

    @property
    def _project_folders(self) -> list[Path]:
        """Where the project's Python environment may be."""
        return [self.workspace, resolved(self.confinement.settings.project_root)]

    def _paths_under_rule(self, kind: str) -> list[Path]:
        indexes = (
            s for rule, some in self._rule_indexes.items() if rule.kind == kind for s in some
        )
        # On a cluster the data often lies elsewhere, behind a link.
        found = {resolved(path) for index in indexes for path in index.secrets}
        return sorted(p for p in found if p.exists() and not is_under(self.workspace, [p]))

    def _nearby_secrets(self, roots: Roots) -> list[Path]:
        added = [resolved(folder) for folder in self.confinement.also_writable]
        if self._neighbours is None:
            is_wanted = self.confinement.only_readable is None and not is_too_wide(self.workspace)
            self._neighbours = neighbouring_secrets(self.workspace, added) if is_wanted else []
        # One in a temporary folder is some program's work in progress.
        return [
            p for p in self._neighbours if is_under(p, added) or not is_under(p, roots.writable)
        ]

    def _are_mirrors_current(self) -> bool:
        return not self._caches or all(_changed_at(path) == at for path, at in self._caches[1])

    def _indexed_roots(self) -> list[Path]:
        tops = [self.workspace, git_root(self.workspace), self.confinement.settings.project_root]
        roots = outermost(resolved(top) for top in tops if top and not is_too_wide(resolved(top)))
        roots = roots or [self.workspace]
        if self.confinement.only_readable is None:
            return roots
        seen = [*map(resolved, self.confinement.only_readable + self.confinement.also_writable)]
        return [
            root
            for root in roots
            if is_under(root, seen) or any(is_under(path, [root]) for path in seen)
        ]

    def _find_roots(self) -> Roots:
        last = self._roots[0] if self._roots else None
        roots = find_roots(self.confinement, self.backend, self.git, self._scratch, last)
        self._roots = roots, Stamps(roots.sources)
        return roots

    def _make_plan(self, roots: Roots, found: list[frozenset[Path]]) -> MountPlan:
        with self._lock:
            named = {path for secrets in found[: len(self.indexes)] for path in secrets}
            outside = outside_secrets(self.confinement.settings)
            nearby = self._nearby_secrets(roots)
            inside = real_secret_paths(named)
            # Removing a link must not uncover the file that it led to.
            self._linked |= inside - named
            inside |= self._linked
            secrets = (*named, *inside, *outside, *nearby, *files_at_home())
            secrets += tuple(
                place / "pyvenv.cfg" for place in environment_places(self._project_folders)
            )
            # Stamped before they are read, so that a change meanwhile makes a new plan.
            stamps = Stamps((*secrets, *roots.writable, *roots.protected, roots.excludes))
            self.values = read_values([*inside, *nearby]) | self._past_values(frozenset(inside))
            if self.backend.name:
                self._make_folders(roots)
            layout = self._make_layout(roots, inside, outside + nearby)
            plan = MountPlan(
                layout, roots, self._variables(roots, layout), self._git_settings(roots, layout)
            )
            self._plan = plan, stamps, found
            return plan

    def _make_folders(self, roots: Roots) -> None:
        """What is made later can't be covered for a program that runs by then."""
        private = self.confinement.settings.directories.state / PRIVATE_FOLDER
        snapshots = custom_snapshot_root(self.confinement.settings)
        for folder in filter(None, [*own_folders(self.confinement), snapshots]):
            # What we can't make, no program can. Whatever needs the folder says so.
            with contextlib.suppress(OSError):
                folder.mkdir(0o700, parents=True, exist_ok=True)
        for folder in filter(None, [private, tool_cache(self.confinement), roots.scratch]):
            folder.mkdir(0o700, parents=True, exist_ok=True)

    def _make_layout(self, roots: Roots, inside: set[Path], outside: list[Path]) -> Layout:
        # A root that has become a link would make the link's target writable.
        writable = existing(root for root in roots.writable if resolved(root) == root)
        ruled = [path for path in self._paths_under_rule("read_only") if is_under(path, writable)]
        protected = existing([*map(resolved, roots.protected), *ruled[:MAX_RULE_MOUNTS]])
        # TMPDIR, for one, may lie in the user's runtime folder.
        runtime = Path(f"/run/user/{os.getuid()}")
        if any(is_under(root, [runtime]) for root in writable):
            outside = [path for path in outside if path != runtime]
        unhidden, own = [*map(resolved, self.confinement.unhidden)], own_folders(self.confinement)
        chosen = choose_masks(inside, outside, self.git)
        chosen = [m for m in chosen if not is_under(m.path, unhidden) or is_under(m.path, own)]
        closed = outermost(self._paths_under_rule("closed"))
        chosen = [mask for mask in chosen if not is_under(mask.path, closed)]
        chosen += [Mask(path, None if path.is_dir() else b"", is_closed=True) for path in closed]
        readable = None
        if self.confinement.only_readable is not None:
            # The supervisor needs these: its Python, and this plugin's folder.
            ours = Path(sys.base_prefix), interpreter(), Path(__file__).resolve().parents[1]
            readable = existing([*map(Path, SYSTEM), *ours, *self.confinement.only_readable])
            visible = [*map(resolved, readable), *writable]
            chosen = [mask for mask in chosen if is_under(mask.path, visible)]
        covered = (*writable, *protected, *(mask.path for mask in chosen))
        return Layout(
            self.workspace,
            readable,
            writable,
            protected,
            tuple(chosen),
            self.network,
            self.unix_sockets if readable is None else "block",
            tuple(os.stat(path).st_ino for path in existing(covered)),
            self.intercepts,
        )

    def _variables(self, roots: Roots, layout: Layout) -> dict[str, str]:
        if layout.readable is not None:
            return {}
        env: dict[str, str] = {}
        project, top = self._project_folders[1], git_root(self.workspace)
        if self.confinement.is_worktree and top and top != git_root(project):
            env = import_variables(git_root(project) or project, top)
        if self.backend.name is None:
            return env
        if not (self._caches and self._are_mirrors_current()):
            variables, sources = prepare_caches(tool_cache(self.confinement))
            self._caches = variables, [(path, _changed_at(path)) for path in sources]
        env |= self._caches[0] | project_python(self._project_folders)
        if roots.repository and self._has_own_lfs(roots):
            env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = str(roots.repository.common / "objects")
        if roots.scratch:
            env["TMPDIR"] = str(roots.scratch)
        for mask in layout.masks:
            if mask.path == resolved(Path.home() / ".npmrc") and self.backend.name != "bwrap":
                env["NPM_CONFIG_USERCONFIG"] = str(stand_in_file(self.store, mask))
        return env

    def _has_own_lfs(self, roots: Roots) -> bool:
        """git-lfs in a worktree writes a store of its own, and reads the user's as an alternate."""
        repository = roots.repository if self.confinement.is_worktree else None
        return bool(repository and (repository.common / "lfs").is_dir())

    def _git_settings(self, roots: Roots, layout: Layout) -> dict[str, str]:
        found = self._excludes(roots, layout)
        if roots.repository and self._has_own_lfs(roots):
            found["lfs.storage"] = str(roots.repository.own / "lfs")
        return found

    def _excludes(self, roots: Roots, layout: Layout) -> dict[str, str]:
        """`git add -A` must stage neither a stand-in nor, outside, the secret itself."""
        top = roots.repository.top if roots.repository else self.workspace
        if not (rules := ignore_rules(layout.masks, top)) or layout.readable is not None:
            return {}
        users = read_start(roots.excludes, MAX_BYTES)
        return {"core.excludesFile": str(store_bytes(self.store, users + b"\n" + rules))}


def _is_listed(paths: PathList, path: str, is_folder: bool) -> bool:
    if matches_path_list(path, paths, is_folder=is_folder):
        return True
    return not is_folder and matches_path_list(path, paths, is_folder=True) and os.path.isdir(path)


def _changed_at(path: Path) -> int:
    with contextlib.suppress(OSError):
        return path.stat().st_mtime_ns
    return 0
