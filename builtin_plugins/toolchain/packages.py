"""The outside programs that we can install, their state here, and the `tools` commands."""

import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Literal

import trio
from typer import Argument, Option

from clio_coder.builtin_plugins.common.console import (
    AsJson,
    remark,
    require_extra,
    say,
    say_json,
    say_table,
)
from clio_coder.builtin_plugins.common.process import (
    Report,
    find_program,
    has_gpu,
    run_in_subprocess,
)
from clio_coder.builtin_plugins.toolchain import conda, llama_build
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Progress
from clio_coder.schemas.settings import Directories, FindDirectories
from clio_coder.schemas.toolchain import FindInstalled, InstallPackage, Package, installed_program

VERSION_SECONDS = 20


class Recipe(Data):
    """How to install one program."""

    program: str
    purpose: str
    specs: tuple[str, ...]
    """Conda specs, best first. The first that this machine can run is installed."""
    oldest: tuple[int, ...] = ()
    linux_only: bool = False


RECIPES: dict[Package, Recipe] = {
    "bubblewrap": Recipe("bwrap", "the shell sandbox", ("bubblewrap",), linux_only=True),
    # CUDA builds depend on an NVIDIA driver and Metal (mps) builds exist only for Macs, so the
    # solver passes over them elsewhere.
    "llama.cpp": Recipe(
        "llama-server",
        "the built-in local model",
        tuple(f"llama.cpp >=9000 {build}*" for build in ("cuda", "mps", "cpu")),
    ),
    "node": Recipe("node", "TypeScript extensions", ("nodejs 24.*", "nodejs >=22.18"), (22, 18)),
}


class PackageState(Data):
    package: Package
    state: Literal["installed", "system", "old", "broken", "missing"]
    version: str | None = None
    path: Path | None = None


def offered() -> list[Package]:
    is_linux = sys.platform == "linux"
    return [name for name, recipe in RECIPES.items() if is_linux or not recipe.linux_only]


def _is_compiled_here(package: Package) -> bool:
    is_x86_linux = sys.platform == "linux" and platform.machine() == "x86_64"
    return package == "llama.cpp" and is_x86_linux and not has_gpu()


def find_installed(directories: Directories, package: Package) -> Path | None:
    if _is_compiled_here(package):
        return llama_build.find_build(_builds_folder(directories))
    program = installed_program(directories, package, RECIPES[package].program)
    return program if program.exists() else None


def _builds_folder(directories: Directories) -> Path:
    return directories.data / "tools/llama.cpp-cpu"


async def install(
    directories: Directories, package: Package, report: Report, *, force: bool = False
) -> Path:
    if package not in offered():
        raise UserError(f"{package} runs only on Linux. Nothing was installed.")
    if not force and (program := find_installed(directories, package)):
        return program
    await require_extra("tools", "rattler")
    cache, recipe = str(directories.cache / "conda"), RECIPES[package]
    if _is_compiled_here(package):
        build = llama_build.BuildJob(str(_builds_folder(directories)), cache, force)
        return Path(await run_in_subprocess(llama_build.__name__, build, report))
    program = installed_program(directories, package, recipe.program)
    job = conda.CondaJob(str(program), recipe.specs, cache, force)
    return Path(await run_in_subprocess(conda.__name__, job, report))


async def examine(directories: Directories, package: Package, workspace: Path) -> PackageState:
    """Find our copy of the package, or else the system's, and see that it runs."""
    ours = find_installed(directories, package)
    found = ours or find_program(RECIPES[package].program, workspace)
    if not found:
        return PackageState(package, "missing")
    path = Path(found)
    if not (version := await _version_of(path)):
        return PackageState(package, "broken", path=path)
    if tuple(map(int, version.split("."))) < RECIPES[package].oldest:
        return PackageState(package, "old", version, path)
    return PackageState(package, "installed" if path == ours else "system", version, path)


async def _version_of(program: Path) -> str | None:
    try:
        with trio.fail_after(VERSION_SECONDS):
            answer = await trio.run_process(
                [program, "--version"], capture_stdout=True, stderr=subprocess.STDOUT
            )
    except (OSError, subprocess.CalledProcessError, trio.TooSlowError):
        return None
    # conda-forge's llama.cpp calls itself version 1, whichever build it is.
    if program.name == RECIPES["llama.cpp"].program:
        for record in program.resolve().parents[1].glob("conda-meta/llama.cpp-*.json"):
            return record.name.split("-")[1]
    found = re.search(rb"^(?:v|version: |bubblewrap )(\d+(?:\.\d+)*)", answer.stdout, re.MULTILINE)
    return found[1].decode() if found else None


async def handle_find(bus: Bus, request: FindInstalled) -> Path | None:
    return find_installed(request.directories, request.package)


async def handle_install(bus: Bus, request: InstallPackage) -> Path:
    return await install(request.directories, request.package, bus.publish)


async def diagnose(bus: Bus, request: Diagnose) -> list[Finding]:
    directories, workspace = request.settings.directories, request.workspace
    return [_finding(await examine(directories, name, workspace)) for name in offered()]


def _finding(found: PackageState) -> Finding:
    name, recipe = f"tool {found.package}", RECIPES[found.package]
    remedy = f"For {recipe.purpose}, run: clio-coder tools install {found.package}"
    place = f"{found.version} at {found.path}"
    match found.state:
        case "missing":
            return Finding("INFO", name, f"Not found. {remedy}", dull=True)
        case "old":
            oldest = ".".join(map(str, recipe.oldest))
            return Finding("INFO", name, f"{place} is older than {oldest}. {remedy}")
        case "broken":
            return Finding("WARN", name, f"{found.path} does not run. {remedy} --force")
        case _:
            return Finding("OK", name, place, dull=True)


async def install_command(
    bus: Bus,
    package: Annotated[Package, Argument(help="What to install.")],
    force: Annotated[bool, Option("--force", help="Replace our copy with a new one.")] = False,
) -> None:
    """Install a program into our data folder. It needs no root."""
    directories = await bus.request(FindDirectories())
    shown = ""

    def show_progress(progress: Progress) -> None:
        nonlocal shown
        line = progress.label
        if progress.total:
            line += f": {(progress.done or 0) * 4 // progress.total * 25}%"
        if line != shown:
            remark(shown := line)

    program = await install(directories, package, show_progress, force=force)
    say(f"{package} is installed: {program}")


async def list_command(bus: Bus, as_json: AsJson = False) -> None:
    """Show each program that we can install, and the copy of it that we would use."""
    directories = await bus.request(FindDirectories())
    states = [await examine(directories, name, Path.cwd()) for name in offered()]
    if as_json:
        say_json({"version": 1, "tools": states})
    else:
        rows = [(s.package, s.state, s.version or "-", s.path or "-") for s in states]
        say_table([("tool", "state", "version", "path"), *rows])
