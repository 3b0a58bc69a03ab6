"""Refuses the intercepted changes that no mount can: those to files that don't exist yet, say."""

import os
import re
from pathlib import Path

from clio_coder.builtin_plugins.common.paths import is_under, with_all_below
from clio_coder.builtin_plugins.common.scope import is_on_list
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.sandbox.git_config import MAX_BYTES, guarded_changes
from clio_coder.builtin_plugins.sandbox.layout import Layout
from clio_coder.builtin_plugins.sandbox.repository import Git, read_start
from clio_coder.schemas.policy import PathRule
from clio_coder.schemas.rewind import FileChange

CONTROL_FILE = re.compile(
    rb"/\.git/((modules|worktrees)/.+/)?(hooks/(?!.*\.sample$).+|commondir|config\.worktree)$"
    rb"|/\.clio-coder/(?!worktrees/|research/|arena/)",
    re.DOTALL,
)


class Vetting:
    def __init__(
        self,
        layout: Layout,
        rules: tuple[PathRule, ...],
        kept: list[Path],
        git: Git,
        config: bytes,
        *,
        has_mounts: bool,
    ) -> None:
        """`config` is the project's git config, and `kept` where links of no-delete paths lead."""
        self._kept = kept
        self.is_for_service = False
        """Whether the program runs all session, so that no comparison follows it."""
        self._rules, self._git, self._config = rules, git, config
        self._roots = [(bytes(root) + b"/", can) for root, can in reversed(layout.access())]
        self._hidden = tuple(bytes(mask.path) + b"/" for mask in layout.masks)
        read_only = tuple(root for root, can in self._roots if not can)
        self._guarded = () if has_mounts else self._hidden + read_only

    def is_writable(self, path: bytes) -> bool:
        path += b"/"
        for root, can_write in self._roots:
            if path.startswith(root):
                return can_write and not path.startswith(self._hidden)
        return False

    def objection(self, change: FileChange) -> str | None:
        if change.operation == "create" and os.path.lexists(change.path):
            return None
        for path in filter(None, (change.path, change.target)):
            why = self._about_path(change, path) or self._about_rules(change, path)
            if why:
                return f"{one_line(os.fsdecode(path))} {why}"
        return None

    def _about_path(self, change: FileChange, path: bytes) -> str | None:
        moves = change.operation in ("move", "swap")
        if ((path + b"/").startswith(self._guarded) and not self.is_writable(path)) or (
            moves and any(kept.startswith(path + b"/") for kept in self._guarded)
        ):
            return "is read-only in it"
        if self.is_for_service and CONTROL_FILE.search(path):
            return "can make a program run outside it"
        if path != self._config or change.operation in ("touch", "remove"):
            return None
        # Git writes its config beside the old one and renames it, so it can be read first.
        if change.operation != "move" or path != change.target:
            return "may be changed only by git"
        old, new = (read_start(os.fsdecode(one), MAX_BYTES + 1) for one in (path, change.path))
        if (keys := guarded_changes(old, new, self._git)) == set():
            return None
        return f"would get {one_line(', '.join(sorted(keys or ['?'])))}, which can run a program"

    def _about_rules(self, change: FileChange, path: bytes) -> str | None:
        if not self._rules:
            return None
        is_lost = change.operation in ("remove", "move", "swap") and os.path.lexists(path)
        top = os.fsdecode(path)
        for name in with_all_below(top) if is_lost else (top,):
            is_folder = os.path.isdir(name)
            if is_lost and is_under(Path(name), self._kept):
                return "is protected by a rule for the link that leads to it"
            for rule in self._rules:
                is_bound = is_lost or rule.kind != "no_delete"
                if is_bound and is_on_list(name, rule.paths, is_folder=is_folder):
                    return f"is protected by {rule.source}"
        return None
