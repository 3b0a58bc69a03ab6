"""Git's plumbing, run so that nothing in a repository can make it start a program.

We run the command, since libgit2 makes no detached worktree and reads no sparse index.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from clio_coder.builtin_plugins.common.fs import git_root
from clio_coder.builtin_plugins.common.process import find_program
from clio_coder.builtin_plugins.common.secrets import FOLDER_NAMES, is_secret_file
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.schemas.errors import UserError

GIT_SECONDS = 900
SETTINGS = (
    *("core.hooksPath=/dev/null", "core.fsmonitor=", "submodule.recurse=false"),
    *("core.splitIndex=false", "core.untrackedCache=false", "core.sparseCheckout=false"),
    *("core.ignoreStat=false", "core.trustctime=true", "core.checkStat=default"),
    *("core.safecrlf=false", "core.quotePath=false", "apply.ignoreWhitespace=no"),
    # Relative paths would mark the repository as one that git before 2.48 must refuse.
    "worktree.useRelativePaths=false",
)
DISABLING_KEYS = {
    "filter": ("clean=", "smudge=", "process=", "required=false"),
    # Since git 2.54 the config can define hooks, which `core.hooksPath` does not stop.
    "hook": ("enabled=false",),
}
"""For each section of the config whose subsections name programs, the keys that turn one off."""
VARIABLES = {
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "LC_ALL": "C",
    **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "clio-coder"),
    **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "clio-coder@localhost"),
}
KEPT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH")
MAX_UNTRACKED_BYTES = 64 << 20
NAMES_ONLY = ("--name-only", "--no-renames", "--ignore-submodules=dirty")


class GitError(UserError):
    """A git command failed."""

    def __init__(self, command: str, cause: str) -> None:
        super().__init__(f"git {command} failed: {cause}")
        self.cause = cause


@dataclass(frozen=True)
class Git:
    """One working tree. Every place is named outright, so git never follows a `.git` file."""

    program: str
    top: Path
    folder: Path | None = None
    index: Path | None = None
    head: str = "HEAD"

    def __call__(self, *arguments: str, input: bytes = b"") -> bytes:
        return self._run((*SETTINGS, *self._disabling_settings), arguments, input)

    def line(self, *arguments: str, input: bytes = b"") -> str:
        return os.fsdecode(self(*arguments, input=input)).removesuffix("\n")

    def paths(self, command: str, *arguments: str) -> list[str]:
        return os.fsdecode(self(command, "-z", *arguments)).split("\0")[:-1]

    def feed(self, paths: Iterable[str], *arguments: str) -> None:
        if names := b"".join(os.fsencode(path) + b"\0" for path in paths):
            self(*arguments, "-z", "--stdin", input=names)

    def commit_at(self, revision: str) -> str | None:
        if revision.startswith("-") or "\0" in revision:
            return None
        name = self.head if revision == "HEAD" else revision
        try:
            return self.line("rev-parse", "--verify", "-q", f"{name}^{{commit}}")
        except GitError:
            return None

    def require_commit(self, revision: str) -> str:
        if commit := self.commit_at(revision):
            return commit
        if revision == "HEAD":
            raise UserError(f"{self.top} has no commit yet. Commit your files, then try again.")
        raise UserError(f"{self.top} has no commit {one_line(revision)}.")

    @cached_property
    def _disabling_settings(self) -> list[str]:
        keys = os.fsdecode(self._run((), ("config", "--list", "--name-only", "-z"), b""))
        settings = []
        for name in sorted({key.rpartition(".")[0] for key in keys.split("\0")}):
            section, dot, _ = name.partition(".")
            if dot and section in DISABLING_KEYS:
                if "=" in name:
                    raise UserError(
                        f"Git's {one_line(name)} can't be switched off. Rename it without =."
                    )
                settings += [f"{name}.{switch}" for switch in DISABLING_KEYS[section]]
        return settings + (self._lfs_filter() if "filter.lfs." in keys and self.folder else [])

    def _lfs_filter(self) -> list[str]:
        common, store = (
            os.fsdecode(self._run((), question, b"")).removesuffix("\n")
            for question in (
                ("rev-parse", "--git-common-dir"),
                ("config", "--default", "lfs", "lfs.storage"),
            )
        )
        script = Path(__file__).with_name("lfs_filter.py")
        command = shlex.join(map(str, (sys.executable, "-IS", script, self.top / common / store)))
        return [f"filter.lfs.process={command}", "filter.lfs.required=true"]

    def _run(self, settings: Iterable[str], arguments: tuple[str, ...], input: bytes) -> bytes:
        env = {
            k: v for k, v in os.environ.items() if k in KEPT_VARIABLES or not k.startswith("GIT_")
        }
        if self.folder:
            env |= {"GIT_DIR": str(self.folder), "GIT_WORK_TREE": str(self.top)}
        if self.index:
            env["GIT_INDEX_FILE"] = str(self.index)
        options = [word for setting in settings for word in ("-c", setting)]
        try:
            # In a session of its own, Ctrl-C can't stop it halfway through a write.
            done = subprocess.run(
                [self.program, *options, *arguments],
                input=input,
                cwd=self.top,
                env=env | VARIABLES,
                capture_output=True,
                timeout=GIT_SECONDS,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            raise GitError(arguments[0], f"it took over {GIT_SECONDS} s in {self.top}.") from None
        if done.returncode:
            raise GitError(arguments[0], one_line(done.stderr.decode(errors="replace"), 600))
        return done.stdout


def find_git(project_root: Path) -> str:
    if program := find_program("git", project_root):
        return program
    raise UserError("Worktrees need git, which is not on PATH. Install it.")


def users_checkout(project_root: Path, workspace: Path) -> Git | None:
    if (top := git_root(workspace)) is None:
        return None
    program = find_git(project_root)
    folder = Path(Git(program, top).line("rev-parse", "--absolute-git-dir"))
    return Git(program, top, folder, folder / "index")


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


def write_tree(git: Git, should_add: Callable[[str], bool]) -> tuple[str, list[str]]:
    """Bring the index up to date. Return its tree, and the untracked paths that were left out."""
    # Not by `git add`, which runs git in each nested repository.
    deleted = git.paths("diff-files", *NAMES_ONLY, "--diff-filter=D")
    git.feed(deleted, "update-index", "--force-remove")
    new = {path: not path.endswith("/") and should_add(path) for path in untracked(git)}
    changed = [*git.paths("diff-files", *NAMES_ONLY), *filter(new.get, new)]
    git.feed(dict.fromkeys(changed), "update-index", "--add", "--remove", "--replace")
    return git.line("write-tree"), [path for path, is_added in new.items() if not is_added]


def commit_tree(git: Git, tree: str, parent: str, message: str) -> str:
    if tree == git.line("rev-parse", f"{parent}^{{tree}}"):
        return parent
    text = message.replace("\0", "").strip().encode(errors="replace") + b"\n"
    return git.line("commit-tree", "--no-gpg-sign", "-p", parent, tree, input=text)


def commit_workspace(git: Git, parent: str) -> tuple[str, list[str]]:
    """Commit a workspace through a copy of its index."""

    def should_add(path: str) -> bool:
        if is_secret_file(git.top / path) or FOLDER_NAMES.intersection(path.split("/")):
            return False
        # Someone may be at work in the folder, and git passes over a file that has gone.
        with contextlib.suppress(FileNotFoundError):
            return os.lstat(git.top / path).st_size <= MAX_UNTRACKED_BYTES
        return True

    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "index")
        if git.index and git.index.exists():
            # Its time tells git which files may have changed in the moment that it was written.
            shutil.copy2(git.index, copy)
        tree, left_out = write_tree(replace(git, index=copy), should_add)
    return commit_tree(git, tree, parent, "Uncommitted work"), left_out
