"""The Python and the Node that run extensions, and the folders that each needs to read."""

import os
import shutil
import sys
import sysconfig
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path

import msgspec

import clio_coder
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Confinement, RunToEnd, Spawn
from clio_coder.schemas.toolchain import installed_program

OLDEST_NODE = (20, 0)
OLDEST_NODE_FOR_TYPES = (22, 18)
NODES_WITHOUT_TYPES = frozenset((23, minor) for minor in range(6))
_PROBE = "JSON.stringify([process.execPath, process.versions.node.split('.', 2).map(Number)])"

_START = (
    "import sys; sys.path.insert(0, {root!a}); import clio_coder; del sys.path[0]; "
    "sys.path += {more!a}; import {module}; sys.exit({module}.main())"
)


class Interpreter(Data):
    program: Path
    folders: tuple[Path, ...]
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
    module: str, interpreter: Interpreter | None = None, lent: tuple[str, ...] = ()
) -> tuple[str, ...]:
    """Return the command that calls a module's `main`, whatever the variables and folder hold."""
    interpreter = interpreter or python()
    more, site = (lent, ()) if interpreter.is_users else (import_roots(), ("-S",))
    code = _START.format(root=import_roots()[0], more=more, module=module)
    return (str(interpreter.program), "-I", *site, "-B", "-u", "-X", "utf8", "-c", code)


def _users_node(project: Path) -> str | None:
    """Search PATH outside the project, where the agent could plant a Node to answer for a guard."""
    folders = [Path(folder) for folder in os.get_exec_path() if os.path.isabs(folder)]
    if not Path.home().resolve().is_relative_to(top := project.resolve()):
        folders = [folder for folder in folders if not folder.resolve().is_relative_to(top)]
    return shutil.which("node", path=os.pathsep.join(map(str, folders)))


async def find_node(bus: Bus, place: Confinement, *, needs_types: bool) -> Interpreter:
    oldest = OLDEST_NODE_FOR_TYPES if needs_types else OLDEST_NODE
    ours = installed_program(place.settings.directories, "node", "node")
    found = "there is none"
    for program in filter(
        None, (shutil.which(str(ours)), _users_node(place.settings.project_root))
    ):
        spawn = Spawn(place, (program, "-p", _PROBE), Path("/"), env={"NODE_OPTIONS": ""})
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
