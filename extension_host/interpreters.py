"""Finds the Python, Node, libraries and programs that an extension runs with. It installs none."""

import os
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path

import msgspec
from msgspec.structs import replace

import clio_coder
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extension_manifest import ExtensionManifest
from clio_coder.schemas.sandbox import Confinement, RunToEnd, Spawn
from clio_coder.schemas.toolchain import installed_program

OLDEST_NODE = (20, 0)
OLDEST_NODE_FOR_TYPES = (22, 18)
NODES_WITHOUT_TYPES = frozenset((23, minor) for minor in range(6))
_NODE_PROBE = "JSON.stringify([process.execPath, process.versions.node.split('.', 2).map(Number)])"

_START = (
    "import sys; sys.path.insert(0, {root!a}); import clio_coder; del sys.path[0]; "
    "sys.path += {more!a}; import {module}; sys.exit({module}.main())"
)
OLDEST_PYTHON = (3, 10)
PROBE_SECONDS = 60
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_PYTHON_PROBE = """
import importlib.metadata as m, json, sys
def version(name):
    try: return m.version(name)
    except m.PackageNotFoundError: return None
folders = [sys.prefix, sys.base_prefix, *sys.path]
versions = {name: version(name) for name in sys.argv[1:]}
print(json.dumps(dict(version=sys.version_info[:2], folders=folders, versions=versions)))
"""


class Interpreter(Data):
    program: Path
    folders: tuple[Path, ...]
    """What it must be able to read."""
    version: tuple[int, int]
    is_users: bool = False


@cache
def import_roots() -> tuple[str, ...]:
    """Return where this package and its dependencies are imported from."""
    modules = (clio_coder, msgspec)
    return tuple(dict.fromkeys(str(Path(m.__path__[0]).parent.resolve()) for m in modules))


@cache
def python() -> Interpreter:
    """Return the interpreter behind our own, with no virtual environment around it."""
    program = Path(os.path.realpath(getattr(sys, "_base_executable", sys.executable)))
    # In a checkout, the parts of our package are links that lead out of its folder.
    parts = [Path(clio_coder.__path__[0], name).resolve() for name in ("extension_host", "schemas")]
    library = Path(sysconfig.get_path("stdlib")).resolve()
    folders = (program, library.parent, *map(Path, import_roots()), *parts)
    if framework := sysconfig.get_config_var("PYTHONFRAMEWORKPREFIX"):
        folders += (Path(framework).resolve(),)
    return Interpreter(program, folders, sys.version_info[:2])


@cache
def compile_sdk() -> None:
    """Leave the bytecode that some installers don't, for a contained process can't write it."""
    for source in Path(clio_coder.__path__[0], "sdk").glob("*.py"):
        SourceFileLoader(source.stem, str(source)).get_code(source.stem)


def python_argv(
    module: str, interpreter: Interpreter | None = None, extra_paths: tuple[str, ...] = ()
) -> tuple[str, ...]:
    """Return the command that calls a module's `main`, whatever the variables and folder hold."""
    interpreter = interpreter or python()
    more, site = (extra_paths, ()) if interpreter.is_users else (import_roots(), ("-S",))
    code = _START.format(root=import_roots()[0], more=more, module=module)
    return (str(interpreter.program), "-I", *site, "-B", "-u", "-X", "utf8", "-c", code)


def _users_node(project: Path) -> str | None:
    """Search PATH outside the project, where the agent could plant a Node to answer for a guard."""
    folders = [Path(folder) for folder in os.get_exec_path() if os.path.isabs(folder)]
    outside = [str(folder) for folder in folders if not _is_in_project(folder / "node", project)]
    return shutil.which("node", path=os.pathsep.join(outside))


async def find_node(bus: Bus, confinement: Confinement, *, needs_types: bool) -> Interpreter:
    oldest = OLDEST_NODE_FOR_TYPES if needs_types else OLDEST_NODE
    ours = installed_program(confinement.settings.directories, "node", "node")
    found = "there is none"
    candidates = shutil.which(str(ours)), _users_node(confinement.settings.project_root)
    for program in filter(None, candidates):
        argv = (program, "-p", _NODE_PROBE)
        spawn = Spawn(confinement, argv, Path("/"), env={"NODE_OPTIONS": ""})
        done = await bus.request(RunToEnd(spawn, timeout_seconds=30))
        try:
            path, version = msgspec.json.decode(done.stdout, type=tuple[str, tuple[int, int]])
        except msgspec.DecodeError:
            found = f"{program} doesn't start"
            continue
        if version >= oldest and not (needs_types and version in NODES_WITHOUT_TYPES):
            node = Path(path)
            libraries = node.parent.with_name("lib")
            return Interpreter(node, (node, libraries) if libraries.is_dir() else (node,), version)
        found = f"{program} is {version[0]}.{version[1]}"
    raise UserError(
        f"It needs Node {oldest[0]}.{oldest[1]} or later, and {found}. "
        "To get one: clio-coder tools install node"
    )


class PythonInfo(Data):
    version: tuple[int, int]
    folders: list[str]
    versions: dict[str, str | None]


def python_in(environment: Path) -> Path:
    """Return an environment's program. A link is not followed, since its location counts."""
    program = environment / "bin/python" if environment.is_dir() else environment
    if not (program.is_file() and os.access(program, os.X_OK)):
        raise UserError(f"{environment} is no Python environment. Name its folder, or its python.")
    return Path(os.path.abspath(program))


async def find_python(
    bus: Bus, confinement: Confinement, manifest: ExtensionManifest, environment: Path | None
) -> Interpreter:
    """Return the Python that the user named, or ours, once it is seen to have what is required."""
    runtime = manifest.runtime
    if not (environment or (runtime and runtime.requires)):
        return python()
    from packaging.requirements import Requirement

    program = python_in(environment) if environment else Path(sys.executable)
    is_guard = runtime and any(hook.on == "before_tool" for hook in runtime.hooks)
    is_sensitive = is_guard or (runtime and runtime.secrets)
    if environment and is_sensitive and _is_in_project(program, confinement.settings.project_root):
        raise UserError(
            f"It has a secret or a guard, and the agent could put code in {environment}. Name one "
            f"outside the project: clio-coder extensions config {manifest.id} --python PATH"
        )
    wanted = list(map(Requirement, runtime.requires if runtime else ()))
    argv = (str(program), "-I", "-c", _PYTHON_PROBE, *(requirement.name for requirement in wanted))
    spawn = Spawn(replace(confinement, read_only=True, network=False), argv, Path("/"))
    done = await bus.request(RunToEnd(spawn, PROBE_SECONDS))
    found = None
    with suppress(msgspec.DecodeError):
        found = msgspec.json.decode(done.stdout.strip().rpartition(b"\n")[2], type=PythonInfo)
    if not found or found.version < OLDEST_PYTHON:
        raise UserError(
            f"{program} is no Python 3.10 or later that starts. Name another with --python."
        )
    version = ".".join(map(str, found.version))
    missing = [
        str(requirement)
        for requirement in wanted
        if not requirement.marker or requirement.marker.evaluate({"python_version": version})
        if not (installed := found.versions[requirement.name])
        or not requirement.specifier.contains(installed, prereleases=True)
    ]
    if missing:
        raise UserError(_how_to_add(manifest.id, missing, program if environment else None))
    if not environment:
        return python()
    libraries = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    needed = [*map(Path, found.folders + libraries), program.parent, *_links_from(program)]
    folders = (*_safe_to_expose(needed), *python().folders)
    return Interpreter(program, folders, found.version, is_users=True)


def _how_to_add(extension_id: str, missing: list[str], program: Path | None) -> str:
    names = ", ".join(missing)
    if program is None:
        return (
            f"It needs {names}. Name a Python environment for it: "
            f"clio-coder extensions config {extension_id} --python PATH"
        )
    prefix, command = program.parent.parent, [str(program), "-m", "pip", "install"]
    if not any(prefix.glob("lib/python*/site-packages/pip")) and (prefix / "pyvenv.cfg").exists():
        command = ["uv", "pip", "install", "--python", str(program)]
    return f"It needs {names}, which {program} lacks. To add that: {shlex.join(command + missing)}"


def program_folders(
    confinement: Confinement, *, has_secrets: bool
) -> tuple[list[Path], list[Path]]:
    """Return where to look for the user's programs, and what those must read in order to run."""
    tops = (confinement.workspace.resolve(), confinement.settings.project_root.resolve())
    active = (os.environ.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX"))
    prefixes = [Path(prefix) for prefix in active if prefix]
    # A link in a cloned project must not make some other folder readable.
    own = (top / name for top in tops for name in (".venv", "venv", "node_modules"))
    prefixes += [prefix for prefix in own if prefix.is_dir() and not prefix.is_symlink()]
    if has_secrets:
        prefixes = [p for p in prefixes if not any(_is_in_project(p, top) for top in tops)]
    local = Path.home() / ".local"
    bins = [p / (".bin" if p.name == "node_modules" else "bin") for p in (*prefixes, local)]
    readable = [*prefixes, local / "bin", local / "lib"]
    # pipx and uv link each tool from an environment of its own.
    for tool in (path.resolve() for path in local.glob("bin/*") if path.is_symlink()):
        readable += [tool.parent.parent if (tool.parent.parent / "pyvenv.cfg").exists() else tool]
    for prefix in list(readable):
        bases = (Path(link).parent.parent for link in _links_from(prefix / "bin/python"))
        readable += [base for base in bases if any(base.glob("lib/python*/os.py"))]
    return [folder for folder in bins if folder.is_dir()], _safe_to_expose(readable)


def _links_from(path: Path) -> Iterator[Path]:
    """Yield each step of a chain of links, all of which the sandbox must show."""
    for _ in range(8):
        if path.is_symlink():
            yield (path := Path(os.path.normpath(path.parent / os.readlink(path))))


def _safe_to_expose(paths: Iterable[Path]) -> list[Path]:
    """Keep the paths that exist, but none that would expose the whole home folder."""
    home = Path.home().resolve()
    found = (path for path in dict.fromkeys(paths) if path.is_absolute() and path.exists())
    return [path for path in found if not home.is_relative_to(path.resolve())]


def _is_in_project(path: Path, folder: Path) -> bool:
    """A folder that holds the home folder is read-only to the agent, and so doesn't count."""
    top, home = folder.resolve(), Path.home().resolve()
    return path.parent.resolve().is_relative_to(top) and not home.is_relative_to(top)
