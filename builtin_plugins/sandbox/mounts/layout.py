"""What a sandbox looks like from inside, and what stands in for each secret file."""

import contextlib
import os
import sys
from collections.abc import Iterable
from glob import glob
from itertools import islice
from pathlib import Path
from typing import Literal

from clio_coder.builtin_plugins.common.fs import git_root, is_under, resolved
from clio_coder.builtin_plugins.common.secrets import (
    FOLDER_NAMES,
    LOOKED_AT_BYTES,
    fixed_secrets,
    is_secret_file,
    is_secret_name,
    without_secret_lines,
)
from clio_coder.builtin_plugins.common.workspace import custom_snapshot_root, literal_pattern
from clio_coder.builtin_plugins.sandbox.git.repository import Git, read_start
from clio_coder.builtin_plugins.sandbox.secrets.index import SKIPPED
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.settings import Settings

Network = Literal["open", "allowlist", "off"]

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/sys/devices/system/cpu"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/etc/passwd", "/etc/group"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/ca-certificates"),
    *("/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/pki/ca-trust", "/etc/crypto-policies"),
    *("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf"),
    *("/System", "/Library/Frameworks", "/Library/Developer", "/opt/homebrew", "/var/db/timezone"),
)
"""What code that is not the user's may always read."""
ACCELERATORS = ("nvidia*", "dri", "kfd", "dxg", "accel", "infiniband")
MAX_MASKS = 512
MAX_NEIGHBOURS, MAX_NEIGHBOUR_FOLDERS = 128, 1000


class Mask(Data):
    """A secret file or folder that is hidden."""

    path: Path
    stand_in: bytes | None = b""
    """What the file seems to hold. None for a folder, which seems empty."""
    is_closed: bool = False
    """Whether the project's rules hide it, so that reading it should fail outright."""


class Layout(Data):
    """All that defines a sandbox. Of two nested roots, the deeper one counts."""

    workspace: Path
    readable: tuple[Path, ...] | None
    """None is everything."""
    writable: tuple[Path, ...]
    protected: tuple[Path, ...]
    masks: tuple[Mask, ...] = ()
    network: Network = "open"
    unix_sockets: Literal["block", "owned", "allow"] = "block"
    inodes: tuple[int, ...] = ()
    """A mount follows a folder that is moved away, and then no longer covers the path."""
    is_intercepted: bool = False

    def access(self) -> list[tuple[Path, bool]]:
        """Return each root and whether it is writable, outermost first."""
        roots = dict.fromkeys(self.writable, True) | dict.fromkeys(self.protected, False)
        return sorted(roots.items(), key=lambda root: root[0].parts)

    def can_write(self, path: Path) -> bool:
        above = [writable for root, writable in self.access() if is_under(path, [root])]
        return bool(above) and above[-1]

    def pinned(self) -> set[Path]:
        """Return the folders that could be renamed to put something else at a root's path."""
        parents = {parent for path in self.protected + self.writable for parent in path.parents}
        return {parent for parent in parents if self.can_write(parent)} - set(self.writable)


def accelerators() -> list[str]:
    return [path for pattern in ACCELERATORS for path in glob(f"/dev/{pattern}")]


def interpreter() -> Path:
    """Return the Python behind our virtual environment, if we are in one."""
    return resolved(Path(getattr(sys, "_base_executable", sys.executable)))


def outermost(paths: Iterable[Path]) -> list[Path]:
    kept: list[Path] = []
    for path in sorted(set(paths), key=lambda path: path.parts):
        if not is_under(path, kept[-1:]):
            kept.append(path)
    return kept


def existing(paths: Iterable[Path]) -> tuple[Path, ...]:
    return tuple(path for path in dict.fromkeys(paths) if os.path.exists(path))


def outside_secrets(settings: Settings) -> list[Path]:
    user = os.getuid()
    places = [f"/run/user/{user}", "/run/docker.sock", "/run/podman", f"/tmp/krb5cc_{user}"]
    named = ("SSH_AUTH_SOCK", "KRB5CCNAME", "GOOGLE_APPLICATION_CREDENTIALS", "KUBECONFIG", "NETRC")
    places += [os.environ.get(name, "").removeprefix("FILE:") for name in named]
    found = [Path(place) for place in places if place.startswith("/") and place != os.devnull]
    return [
        *fixed_secrets(settings.directories),
        *found,
        *filter(is_secret_file, map(Path.home().joinpath, (".npmrc", ".Renviron"))),
        *filter(None, [custom_snapshot_root(settings)]),
    ]


def real_secret_paths(secrets: Iterable[Path]) -> set[Path]:
    """Return where the secrets really are. A link to a folder, as to a virtualenv, is none."""
    found = set()
    for path in secrets:
        is_link_to_folder = os.path.islink(path) and os.path.isdir(path)
        is_harmless = is_secret_name(path.name) and not is_secret_file(path)
        if (path.name in FOLDER_NAMES or not is_link_to_folder) and not is_harmless:
            found.add(resolved(path))
    return found


def neighbouring_secrets(workspace: Path, added: Iterable[Path]) -> list[Path]:
    """Return the secret files of added folders and other projects that a short look finds."""
    found: dict[Path, None] = {}
    starts = [[(folder, 6)] for folder in added]
    for waiting in (*starts, [(workspace.parent, 2), (resolved(Path.home()), 6)]):
        for folder, depth in islice(waiting, MAX_NEIGHBOUR_FOLDERS):
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                for entry in islice(entries, MAX_NEIGHBOUR_FOLDERS):
                    name = entry.name
                    if entry.is_dir(follow_symlinks=False):
                        is_hidden = name[0] == "." and name != ".streamlit"
                        if depth and not (
                            is_hidden or name in SKIPPED or entry.path == str(workspace)
                        ):
                            waiting.append((Path(entry.path), depth - 1))
                    elif _is_settings_file(entry):
                        found[Path(entry.path)] = None
    return [path for path in found if not is_under(path, [workspace])][:MAX_NEIGHBOURS]


def _is_settings_file(entry: os.DirEntry[str]) -> bool:
    """Keys, certificates and dumps elsewhere may be what a program is there to read."""
    is_named = is_secret_name(entry.name) and not entry.name.endswith(
        (".pem", ".key", ".dump", ".sql")
    )
    return is_named and entry.is_file(follow_symlinks=False) and is_secret_file(entry.path)


def by_repository(files: Iterable[Path]) -> dict[Path, list[Path]]:
    groups: dict[Path, list[Path]] = {}
    for path in sorted(files):
        if os.path.isfile(path) and (top := git_root(path.parent)):
            groups.setdefault(top, []).append(path)
    return groups


def choose_masks(inside: set[Path], outside: Iterable[Path], git: Git) -> list[Mask]:
    """A tracked file shows what git's index has, which a program can get from git anyway."""
    staged: dict[Path, bytes] = {}
    for top, paths in by_repository(inside).items():
        staged |= git.staged(top, paths)
    public = {path for path, data in staged.items() if read_start(path, len(data) + 1) == data}
    hidden = [*(inside - public), *map(resolved, filter(_may_exist, outside))]
    paths = outermost(filter(None, map(_reachable, hidden)))
    return [
        Mask(path, None if path.is_dir() else staged.get(path, _plain_settings(path)))
        for path in paths
    ]


def _plain_settings(path: Path) -> bytes:
    return without_secret_lines(path.name, read_start(path, LOOKED_AT_BYTES))


def check_count(masks: tuple[Mask, ...], workspace: Path) -> None:
    if len(masks) > MAX_MASKS:
        raise UserError(
            f"Nothing ran: the sandbox can hide {MAX_MASKS} secret files, and {workspace} has "
            f"more, such as {masks[len(masks) // 2].path}. Move some away, or work in a subfolder."
        )


def ignore_rules(masks: Iterable[Mask], top: Path) -> bytes:
    """Return gitignore lines that keep `git add -A` from staging the stand-ins."""
    names = [str(mask.path.relative_to(top)) for mask in masks if is_under(mask.path, [top])]
    escaped = (literal_pattern(name).replace("\n", "?") for name in names)
    return b"".join(b"%s\n" % os.fsencode(name) for name in escaped)


def _may_exist(path: Path) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _reachable(path: Path) -> Path | None:
    """Return the path if it exists, or the locked folder above it that its owner could unlock."""
    for place in (path, *path.parents):
        try:
            owner = os.stat(place).st_uid
        except PermissionError:
            continue
        except OSError:
            return None
        return place if place == path or owner == os.getuid() else None
    return None
