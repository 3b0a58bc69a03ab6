"""Which folders a contained program may write, and what stays read-only within them."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from clio_coder.builtin_plugins.common.fs import absolute_path, git_root, is_under, resolved
from clio_coder.builtin_plugins.common.workspace import PROJECT_FOLDER
from clio_coder.builtin_plugins.sandbox.backends import Backend
from clio_coder.builtin_plugins.sandbox.git.repository import (
    Git,
    Repository,
    first_line,
    open_repository,
)
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Confinement, SandboxSettings

SYSTEM_TREES = ("/bin", "/boot", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr")
SHARED_TEMPORARY = (Path("/tmp"), Path("/var/tmp"))
DARWIN_USER_FOLDERS = (65537, 65538)
"""The names by which `confstr` gives the user's temporary folder and cache."""


class Roots(Data):
    writable: tuple[Path, ...]
    protected: tuple[Path, ...]
    """Whether or not they exist."""
    repository: Repository | None
    controls: tuple[Path, ...]
    """The files and hook folders that tell this repository's git what to run, as spelled."""
    excludes: Path
    """The user's own list of what git ignores everywhere."""
    scratch: Path | None
    """A folder for temporary files, where the shared ones can't be writable."""
    sources: tuple[Path, ...]
    """When one of these changes, so may the roots."""
    git_settings: Mapping[str, str]


def is_too_wide(folder: Path) -> bool:
    """Whether it is or holds the home folder."""
    return is_under(resolved(Path.home()), [folder])


def tool_cache(confinement: Confinement) -> Path:
    """On a compute node the home may be read-only, and only the state folder set elsewhere."""
    ours = confinement.settings.directories
    nearest = next(folder for folder in (ours.cache, *ours.cache.parents) if folder.exists())
    return resolved(ours.cache if os.access(nearest, os.W_OK) else ours.state) / "sandbox-cache"


def own_folders(confinement: Confinement) -> list[Path]:
    ours = confinement.settings.directories
    return [resolved(path) for path in (ours.config, ours.data, ours.state, ours.cache)]


def new_scratch(confinement: Confinement) -> Path:
    """Return a folder name of this pool's own, since each pool deletes its folder as it closes."""
    name = f"{os.getpid()}-{os.urandom(6).hex()}"
    return tool_cache(confinement).with_name("sandbox-scratch") / name


def find_roots(
    confinement: Confinement, backend: Backend, git: Git, private: Path, last: Roots | None
) -> Roots:
    """The confinement's workspace is resolved already. Links in it may be a program's work."""
    workspace, home = confinement.workspace, resolved(Path.home())
    repository = _repository(workspace, last)
    values, files = git.settings(repository.top if repository else Path("/"))
    controls = [*files, *_controls(repository, values.get("core.hookspath"))] if repository else []

    ours = own_folders(confinement)
    guarded = [home, *ours]
    is_ours = is_under(workspace, ours) and not confinement.is_worktree
    writable = [p for p in _followed(confinement.also_writable, workspace) if not is_too_wide(p)]
    scratch = None
    if confinement.only_readable is None:
        if confinement.read_only or is_too_wide(workspace) or is_ours:
            guarded += [workspace, *([repository.common] if repository else [])]
        else:
            writable += [workspace, *_git_folders(repository, confinement.is_worktree)]
        # Landlock can't keep anything read-only below a writable folder.
        avoid = guarded if backend.name == "landlock" else []
        shared, scratch = _temporary(confinement, private, avoid)
        writable += [*shared, tool_cache(confinement), *filter(None, [scratch])]
    else:
        guarded.append(workspace / ".git")

    project = resolved(confinement.settings.project_root)
    # Git must write its own config to track a branch, so that one is vetted and not mounted.
    mounted = [path for path in controls if not repository or path != repository.common / "config"]
    guarded += [workspace / PROJECT_FOLDER, project / PROJECT_FOLDER, *mounted, *_installation()]
    guarded += [Path(backend.program)] if backend.program else []
    if repository and confinement.is_worktree:
        guarded += [repository.common / "objects/pack", repository.common / "objects/info"]
    protected = [path for path in map(resolved, guarded) if is_under(path, writable)]
    config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    return Roots(
        tuple(dict.fromkeys(writable)),
        tuple(dict.fromkeys(protected)),
        repository,
        tuple(dict.fromkeys(controls)),
        absolute_path(workspace, values.get("core.excludesfile", str(config / "git/ignore"))),
        scratch,
        (workspace, workspace / ".git", workspace / PROJECT_FOLDER, *dict.fromkeys(controls)),
        values,
    )


def _repository(workspace: Path, last: Roots | None) -> Repository | None:
    """A program can write a `.git` that points anywhere, to have that place made writable."""
    top = git_root(workspace)
    if top is None or is_too_wide(top) or (found := open_repository(top)) is None:
        return None
    points_back = resolved(found.own / first_line(found.own / "gitdir")) == top / ".git"
    is_shared = top != workspace and is_under(top, SHARED_TEMPORARY)
    was_there = last.repository == found if last else not is_shared
    return found if is_under(found.common, [top]) or points_back or was_there else None


def _followed(paths: Iterable[Path], workspace: Path) -> list[Path]:
    """Resolve links, but not out of a folder where a program could have made them."""
    exposed = [workspace, *map(resolved, SHARED_TEMPORARY)]
    return [
        resolved(p) for p in paths if not is_under(p, exposed) or is_under(resolved(p), exposed)
    ]


def _controls(repository: Repository, hooks_path: str | None) -> list[Path]:
    own, common = repository.own, repository.common
    found = [common / "config", common / "hooks", own / "config.worktree"]
    if own != repository.top / ".git" and os.path.isfile(repository.top / ".git"):
        found.append(repository.top / ".git")
    if own != common:
        found += [own / "commondir", own / "gitdir"]
    if hooks_path:
        found.append(absolute_path(repository.top, hooks_path))
    for folder in filter(os.path.isdir, list(found)):
        found += [hook for hook in folder.iterdir() if hook.is_symlink()]
    return found


def _git_folders(repository: Repository | None, is_worktree: bool) -> list[Path]:
    if repository is None:
        return []
    own, common = repository.own, repository.common
    if not is_worktree:
        return [common]
    if own == common:
        return [own] if is_under(own, [repository.top]) else []
    # Our worktrees are detached, so a commit there needs no branch.
    return [own, common / "objects"]


def _temporary(
    confinement: Confinement, private: Path, avoid: list[Path]
) -> tuple[list[Path], Path | None]:
    """Return the shared folders for temporary files, and a private one if any is withheld."""
    workspace = confinement.workspace
    if confinement.is_worktree:
        return [], private
    usual = [resolved(path) for path in SHARED_TEMPORARY]
    if (chosen := Path(os.environ.get("TMPDIR", ""))).is_absolute():
        usual += [path for path in _followed([chosen], workspace) if not is_too_wide(path)]
    if sys.platform == "darwin":
        # `mktemp` and the compilers ask the system for these, whatever TMPDIR says.
        usual += [resolved(Path(os.confstr(number) or "/tmp")) for number in DARWIN_USER_FOLDERS]
    shared = [path for path in usual if not any(is_under(kept, [path]) for kept in avoid)]
    named = confinement.settings.of(SandboxSettings).scratch_roots
    extra = _followed(
        (Path(os.path.normpath(absolute_path(workspace, n))) for n in named), workspace
    )
    for path in extra:
        _check_scratch_root(path, workspace)
    return shared + extra, None if shared == usual else private


def _check_scratch_root(path: Path, workspace: Path) -> None:
    is_system = is_under(path, map(Path, SYSTEM_TREES)) or str(path) in ("/var", "/dev", "/run")
    if is_system or is_too_wide(path) or (path != workspace and is_under(workspace, [path])):
        raise UserError(
            f"safety.scratchRoots has {path}, which is a system folder or holds your home or the "
            "workspace. Nothing ran. Name a narrower folder in settings.yaml."
        )


def _installation() -> list[Path]:
    package = Path(__file__).parents[3]
    # In a development checkout the package's folders are links to the source.
    return [Path(sys.prefix), Path(sys.base_prefix), package, *package.iterdir()]
