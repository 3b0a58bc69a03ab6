"""Decides what stands in for each secret file, so that git and dotenv loaders carry on."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from clio_coder.builtin_plugins.common.paths import git_root, is_under, resolved
from clio_coder.builtin_plugins.common.secrets import FOLDER_NAMES, fixed_secrets
from clio_coder.builtin_plugins.sandbox.layout import Mask, outermost
from clio_coder.builtin_plugins.sandbox.repository import Git, read_start
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.rewind import custom_snapshot_root
from clio_coder.schemas.settings import Settings

MOST_MASKS = 512
MOST_BYTES = 1 << 20


def outside_secrets(settings: Settings) -> list[Path]:
    user = os.getuid()
    places = [f"/run/user/{user}", "/run/docker.sock", "/run/podman", f"/tmp/krb5cc_{user}"]
    named = ("SSH_AUTH_SOCK", "KRB5CCNAME", "GOOGLE_APPLICATION_CREDENTIALS", "KUBECONFIG", "NETRC")
    places += [os.environ.get(name, "").removeprefix("FILE:") for name in named]
    found = [Path(place) for place in places if place.startswith("/") and place != os.devnull]
    return [
        *fixed_secrets(settings.directories),
        *found,
        *filter(None, [custom_snapshot_root(settings)]),
    ]


def targets(secrets: Iterable[Path]) -> set[Path]:
    """Return where the secrets really are. A link to a folder, as to a virtualenv, is none."""
    found = set()
    for path in secrets:
        is_link_to_folder = os.path.islink(path) and os.path.isdir(path)
        if path.name in FOLDER_NAMES or not is_link_to_folder:
            found.add(resolved(path))
    return found


def choose_masks(inside: set[Path], outside: Iterable[Path], git: Git) -> list[Mask]:
    """A tracked file shows what git's index has, which a program can get from git anyway."""
    files = {path for path in inside if os.path.isfile(path)}
    by_repository: dict[Path | None, list[Path]] = {}
    for path in sorted(files):
        by_repository.setdefault(git_root(path.parent), []).append(path)
    staged: dict[Path, bytes] = {}
    for top, paths in by_repository.items():
        staged |= git.staged(top, paths) if top else {}
    public = {path for path in files if _is_public(path, staged.get(path))}
    hidden = [*(inside - public), *map(resolved, filter(_may_exist, outside))]
    paths = outermost(filter(None, map(_reachable, hidden)))
    return [Mask(path, None if path.is_dir() else staged.get(path, b"")) for path in paths]


def check_count(masks: tuple[Mask, ...], workspace: Path) -> None:
    if len(masks) > MOST_MASKS:
        raise UserError(
            f"Nothing ran: the sandbox can hide {MOST_MASKS} secret files, and {workspace} has "
            f"more, such as {masks[len(masks) // 2].path}. Move some away, or work in a subfolder."
        )


def ignore_rules(masks: Iterable[Mask], top: Path) -> bytes:
    """Return gitignore lines that keep `git add -A` from staging the stand-ins."""
    names = [str(mask.path.relative_to(top)) for mask in masks if is_under(mask.path, [top])]
    escaped = (re.sub(r"([\\*?\[ ])", r"\\\1", name).replace("\n", "?") for name in names)
    return b"".join(b"/%s\n" % os.fsencode(name) for name in escaped)


def _is_public(path: Path, staged: bytes | None) -> bool:
    if staged is None and path.suffix.lower() != ".pem":
        return False
    content = read_start(path, max(MOST_BYTES, len(staged or b"") + 1))
    is_certificate = b"-----BEGIN" in content and b"PRIVATE" not in content
    return content == staged or (
        is_certificate and path.suffix.lower() == ".pem" and len(content) < MOST_BYTES
    )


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
