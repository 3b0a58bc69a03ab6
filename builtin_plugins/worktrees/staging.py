"""From files to commits. Not by `git add`, which runs git in each nested repository."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from clio_coder.builtin_plugins.common.secrets import FOLDER_NAMES, is_secret_file
from clio_coder.builtin_plugins.worktrees.git import Git

LARGEST_UNTRACKED = 64 << 20
NAMES_ONLY = ("--name-only", "--no-renames", "--ignore-submodules=dirty")


def untracked(git: Git) -> list[str]:
    """A nested repository is one path that ends with a slash."""
    return git.paths("ls-files", "--others", "--exclude-standard")


def ignored(git: Git) -> list[str]:
    whole_folders = ("--directory", "--no-empty-directory")
    return git.paths("ls-files", "--others", "--ignored", "--exclude-standard", *whole_folders)


def submodules(git: Git) -> list[tuple[str, str]]:
    """Return the path and commit of each."""
    entries = (entry.split("\t", 1) for entry in git.paths("ls-files", "--stage"))
    return [(path, head.split()[1]) for head, path in entries if head.startswith("160000")]


def unstaged(git: Git) -> list[str]:
    # `ls-files` takes what a sparse checkout leaves out for deleted, and `diff-files` takes a
    # touched file for changed.
    modified = set(git.paths("ls-files", "--modified"))
    touched = git.paths("diff-files", *NAMES_ONLY)
    return sorted(modified.intersection(touched).union(untracked(git)))


def write_tree(git: Git, takes: Callable[[str], bool] = lambda _: True) -> tuple[str, list[str]]:
    """Bring the index up to date. Return its tree, and the untracked paths that were left out."""
    deleted = git.paths("diff-files", *NAMES_ONLY, "--diff-filter=D")
    git.feed(deleted, "update-index", "--force-remove")
    new = {path: not path.endswith("/") and takes(path) for path in untracked(git)}
    changed = [*git.paths("diff-files", *NAMES_ONLY), *filter(new.get, new)]
    git.feed(dict.fromkeys(changed), "update-index", "--add", "--remove", "--replace")
    return git.line("write-tree"), [path for path, is_taken in new.items() if not is_taken]


def commit_tree(git: Git, tree: str, parent: str, message: str) -> str:
    if tree == git.line("rev-parse", f"{parent}^{{tree}}"):
        return parent
    text = message.replace("\0", "").strip().encode(errors="replace") + b"\n"
    return git.line("commit-tree", "--no-gpg-sign", "-p", parent, tree, input=text)


def commit_as_it_is(git: Git, parent: str) -> tuple[str, list[str]]:
    """Commit a workspace through a copy of its index."""

    def takes(path: str) -> bool:
        if is_secret_file(git.top / path) or FOLDER_NAMES.intersection(path.split("/")):
            return False
        # Someone may be at work in the folder, and git passes over a file that has gone.
        with contextlib.suppress(FileNotFoundError):
            return os.lstat(git.top / path).st_size <= LARGEST_UNTRACKED
        return True

    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "index")
        if git.index and git.index.exists():
            # Its time tells git which files may have changed in the moment that it was written.
            shutil.copy2(git.index, copy)
        tree, left_out = write_tree(replace(git, index=copy), takes)
    return commit_tree(git, tree, parent, "Uncommitted work"), left_out
