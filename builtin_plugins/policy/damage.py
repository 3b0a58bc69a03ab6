"""Weighs the changes that a step makes to files."""

import os
import re
from contextlib import suppress

from clio_coder.builtin_plugins.policy import paths
from clio_coder.builtin_plugins.policy.changes import Change, changes_of
from clio_coder.builtin_plugins.policy.findings import Concern, Findings
from clio_coder.builtin_plugins.policy.scene import Scene
from clio_coder.builtin_plugins.policy.steps import Step, join
from clio_coder.builtin_plugins.policy.uncommitted import uncommitted_below
from clio_coder.builtin_plugins.policy.words import UNKNOWN, Glob

_RECURSIVE = re.compile(r"(?<!\S)(--r|-(?!-)\S*[rR])")


def weigh_changes(step: Step, scene: Scene, who: str, found: Findings) -> None:
    for change in changes_of(step):
        folder = step.cwd if change.is_redirection else step.folder
        known = change.word.partition(UNKNOWN)[0]
        if known != change.word:
            # The folder in which the unknown name lies is still known.
            found.destructive |= change.kind != "write"
            change = Change("write", f"{known}_" if known.rpartition("/")[0] else "")
        if change.kind != "write" and not os.path.isdir(folder or ""):
            found.destructive = True
            found.deletes += _in_workspace_instead(change, scene)
        path = join(folder, change.word)
        if path is None:
            found.destructive |= change.kind != "write"
        elif path.startswith(("/dev/tcp/", "/dev/udp/")):
            found.concerns.append(Concern("network-write", f"{who} sends data to a server.", step))
        else:
            _weigh(change, path, step, scene, who, found)


def _in_workspace_instead(change: Change, scene: Scene) -> list[str]:
    """After a `cd` that fails or that we can't follow, a delete may well hit the workspace."""
    if change.kind != "delete" or not (path := join(scene.workspace, change.word)):
        return []
    path = scene.entry(path)
    is_part = scene.in_workspace(path) and path != scene.workspace
    return [path] if is_part and os.path.lexists(path) else []


def _weigh(change: Change, path: str, step: Step, scene: Scene, who: str, found: Findings) -> None:
    removes = change.kind in ("delete", "move")
    is_tree = removes and (step.program != "rm" or _RECURSIVE.search(step.line) is not None)
    targets = [path]
    if isinstance(change.word, Glob):
        folder, name = os.path.split(path.rstrip("/"))
        if removes and not name.strip("*") and not scene.is_writable(scene.real(folder)):
            paths.check_delete(scene.real(folder), scene, who, is_tree=is_tree)
        targets = paths.matches(path) or targets
    for target in targets:
        if step.program == "mkdir" and os.path.isdir(target):
            continue
        real = _reached(target, scene, removes=removes)
        found.changes.append(real)
        if removes:
            is_folder = is_tree and not os.path.isfile(real)
            paths.check_delete(real, scene, who, is_tree=is_folder)
        if concern := paths.check_write(real, scene, who, step):
            found.concerns.append(concern)
        if scene.in_workspace(real):
            _note_loss(change, real, scene, who, found)


def _reached(path: str, scene: Scene, *, removes: bool) -> str:
    if paths.is_stream(path):
        return path
    return scene.entry(path) if removes else scene.real(path)


def _note_loss(change: Change, path: str, scene: Scene, who: str, found: Findings) -> None:
    if change.kind == "sweep":
        doomed = paths.named_below(path, change.names) if change.names else [path]
        for each in doomed:
            if each == path:
                paths.check_project_delete(each, scene, who)
            else:
                paths.check_delete(each, scene, who, is_tree=True)
        found.deletes += doomed
    elif change.kind == "clean":
        for each in uncommitted_below(path, untracked=True):
            paths.check_project_delete(each, scene, who)
            found.deletes.append(each)
    elif change.kind in ("discard", "reset"):
        below = scene.workspace if change.kind == "reset" else path
        found.deletes += uncommitted_below(below, untracked=False)
    elif change.kind == "delete" or (change.kind == "overwrite" and _has_content(path)):
        found.deletes.append(path)
    elif change.kind != "move":
        return
    found.destructive = True


def _has_content(path: str) -> bool:
    with suppress(OSError):
        return os.path.isfile(path) and os.path.getsize(path) > 0
    return False
