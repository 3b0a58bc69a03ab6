"""Fetches a package from a git repository, with the user's own git and credentials."""

import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.paths import is_under, resolved
from clio_coder.builtin_plugins.common.programs import find_program
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.extensions.checking import read_checked
from clio_coder.extension_host.package import Package
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UsageError, UserError

ADDRESS = r"(git\+)?(https?|ssh|git|file)://\S|\w[\w.-]*@\w[\w.-]*:"
GIT_SECONDS, MAX_COMMITS = 600, 20
# The same bytes, and so the same digest, on every machine. None of the repository's code runs.
SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.autocrlf=false",
    "core.eol=lf",
    "core.fsmonitor=false",
)


class GitSource(Data, omit_defaults=True):
    url: str
    ref: str = ""
    subdir: str = ""
    commit: str = ""


class Fetched(NamedTuple):
    package: Package
    source: GitSource
    commits: list[str]
    """Those since the source's earlier commit that touch the package."""


def is_address(text: str) -> bool:
    return re.match(ADDRESS, text) is not None


async def fetch(source: GitSource) -> Fetched:
    if not is_address(source.url) or source.ref.startswith("-"):
        raise UsageError(
            f"{one_line(source.url)} {one_line(source.ref)} is no git address and ref."
        )
    # A password in the address is used, but neither shown nor recorded.
    url = re.sub(r"^(https?://)[^/]*@", r"\1", source.url.removeprefix("git+"))
    with tempfile.TemporaryDirectory() as name:
        clone = resolved(Path(name))
        cloning = ("clone", "--quiet", "--no-checkout", "--filter=blob:none", "--")
        done = await _git(clone, *cloning, source.url.removeprefix("git+"), ".")
        if done.returncode:
            cause = one_line(done.stderr.decode(errors="replace").replace(source.url, url), 400)
            raise UserError(f"Could not fetch {url}. {cause}")
        commit = await _commit_at(clone, source.ref)
        if not commit or (await _git(clone, "checkout", "--quiet", "--detach", commit)).returncode:
            raise UserError(f"{url} has no branch, tag or commit {source.ref or 'at all'}.")
        folder = clone / source.subdir.strip("/")
        if not (is_under(resolved(folder), [clone]) and folder.is_dir()):
            raise UserError(f"{url} has no folder {source.subdir} at {commit[:12]}.")
        try:
            package = read_checked(folder)
        except UserError as error:
            hint = "" if source.subdir else " If it is in a subfolder, name that with --subdir."
            raise UserError(
                str(error).replace(str(clone), url) + hint * ("has no clio" in str(error))
            ) from None
        commits = []
        if re.fullmatch("[0-9a-f]+", source.commit):
            span = f"{source.commit}..{commit}"
            log = await _git(folder, "log", f"-{MAX_COMMITS}", "--format=%h %s", span, "--", ".")
            commits = log.stdout.decode(errors="replace").splitlines()
    return Fetched(package, replace(source, url=url, commit=commit), commits)


async def _commit_at(clone: Path, ref: str) -> str:
    for name in (f"origin/{ref}", ref) if ref else ("HEAD",):
        done = await _git(clone, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
        if not done.returncode:
            return done.stdout.decode().strip()
    return ""


async def _git(folder: Path, *words: str) -> subprocess.CompletedProcess[bytes]:
    if not (git := find_program("git", Path.cwd())):
        raise UserError("Installing from an address needs git, and there is none on PATH.")
    command = [git, *(part for setting in SETTINGS for part in ("-c", setting)), *words]
    env = {
        k: v
        for k, v in os.environ.items()
        if k not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    with trio.move_on_after(GIT_SECONDS):
        return await trio.run_process(
            command, cwd=folder, env=env, capture_stdout=True, capture_stderr=True, check=False
        )
    raise UserError(f"git did not finish in {GIT_SECONDS} s. Nothing changed.")
