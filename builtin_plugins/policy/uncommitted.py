"""The files that `git clean`, `git reset --hard` and their like are about to destroy."""

import os
from pathlib import Path

from clio_coder.builtin_plugins.common.paths import git_root
from clio_coder.builtin_plugins.policy.places import prefix, within


def uncommitted_below(path: str, *, untracked: bool) -> list[str]:
    """Return the untracked files at or below a resolved path, or else the modified ones."""
    top = git_root(Path(path if os.path.isdir(path) else os.path.dirname(path)))
    if top is None or not os.path.lexists(path):
        return []
    import pygit2
    from pygit2.enums import FileStatus

    try:
        statuses = pygit2.Repository(str(top)).status("all" if untracked else "no")
    except (pygit2.GitError, KeyError, OSError, ValueError):
        return []
    modified = FileStatus.INDEX_NEW | FileStatus.INDEX_MODIFIED | FileStatus.WT_MODIFIED
    wanted = FileStatus.WT_NEW if untracked else modified
    # A name that ends in a slash is a nested repository, which git leaves alone.
    names = (name for name, status in statuses.items() if status & wanted and name[-1] != "/")
    return [file for name in names if within(file := os.path.join(top, name), prefix(path))]
