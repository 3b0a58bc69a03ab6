"""Gets what the tests need and this machine lacks. To add a need, add a line to NEEDS.

What needs no root goes into `.tools/`, with a link in `.tools/bin`, which is first on PATH.
"""

import os
import shutil
import subprocess
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import trio

from clio_coder.builtin_plugins.local_model.store import CATALOGUE, ModelStore
from clio_coder.builtin_plugins.toolchain.conda import CondaJob, make_prefix
from clio_coder.builtin_plugins.toolchain.packages import RECIPES, offered
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Progress

TOOLS = Path(__file__).resolve().parents[1] / ".tools"


class Need(NamedTuple):
    name: str
    is_met: Callable[[], object]
    meet: Callable[[], None]


def show(progress: Progress) -> None:
    if progress.total is None:
        print(progress.label, flush=True)


def link(path: Path, target: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def from_conda(program: str, specs: tuple[str, ...], *check: str) -> Need:
    """A program that is on PATH and, if there is a `check`, succeeds with those arguments."""

    def is_met() -> bool:
        found = shutil.which(program)
        return bool(found and not (check and run(found, *check).returncode))

    def meet() -> None:
        job = CondaJob(str(TOOLS / program / "bin" / program), specs, str(TOOLS / "cache"))
        link(TOOLS / "bin" / program, make_prefix(job, show))

    return Need(program, is_met, meet)


def small_model() -> Need:
    path = TOOLS / "small.gguf"

    def meet() -> None:
        link(path, str(trio.run(ModelStore(TOOLS / "models").get, CATALOGUE[-2].name, show)))

    return Need("a small model", path.exists, meet)


def from_npm(program: str, package: str) -> Need:
    def meet() -> None:
        folder = TOOLS / program
        # Of a node that we fetched, only the program itself is on PATH.
        npm = shutil.which("npm") or str((TOOLS / "bin/node").resolve().with_name("npm"))
        done = run(npm, "install", "--ignore-scripts", "--prefix", str(folder), package)
        if done.returncode:
            raise UserError(done.stderr.strip())
        link(TOOLS / "bin" / program, str(folder / "node_modules/.bin" / program))

    return Need(program, partial(shutil.which, program), meet)


def from_apt(program: str, *packages: str) -> Need:
    def meet() -> None:
        if os.geteuid() or not shutil.which("apt-get"):
            raise UserError(f"Only root can install it: apt-get install {' '.join(packages)}")
        update_apt()
        install_without_starting(packages)

    search = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    return Need(program, partial(shutil.which, program, path=search), meet)


def run(*command: str) -> subprocess.CompletedProcess[str]:
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    return subprocess.run(
        command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


@cache
def update_apt() -> None:
    run("apt-get", "update")


def install_without_starting(packages: tuple[str, ...]) -> None:
    # Debian starts a package's services unless this script exits with 101.
    policy = Path("/usr/sbin/policy-rc.d")
    is_ours = not policy.exists()
    if is_ours:
        policy.write_text("#!/bin/sh\nexit 101\n")
        policy.chmod(0o755)
    try:
        done = run("apt-get", "install", "--yes", "--no-install-recommends", *packages)
    finally:
        if is_ours:
            policy.unlink()
    if done.returncode:
        raise UserError(done.stderr.strip())


NEEDS = [
    *([from_conda("bwrap", RECIPES["bubblewrap"].specs)] if "bubblewrap" in offered() else []),
    from_conda("node", RECIPES["node"].specs, "-e", "process.exit(+!process.features.typescript)"),
    from_npm("mcp-server-filesystem", "@modelcontextprotocol/server-filesystem@2026.8.31"),
    from_conda("python3.10", ("python=3.10",), "-V"),
    from_conda("python3.14", ("python=3.14",), "-V"),
    from_conda("python3.15", ("python=3.15",), "-V"),
    from_conda("tmux", ("tmux",)),
    from_conda("zsh", ("zsh",)),
    from_conda("fish", ("fish",)),
    from_conda("llama-server", RECIPES["llama.cpp"].specs),
    small_model(),
    from_apt("chromium", "chromium"),
    from_apt("git-lfs", "git-lfs"),
    from_apt("slurmctld", "slurmctld", "slurmd", "slurm-client", "munge"),
]

if __name__ == "__main__":
    for need in NEEDS:
        if not need.is_met():
            print(f"The tests need {need.name}.", flush=True)
            try:
                need.meet()
            except (UserError, OSError) as error:
                fate = "fail" if os.environ.get("CI") else "be skipped"
                print(f"{error}\nThe tests that need {need.name} will {fate}.", flush=True)
