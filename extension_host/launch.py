"""Turns a manifest's permissions into a sandboxed process."""

import os
from pathlib import Path

from clio_coder.extension_host.interpreters import (
    Interpreter,
    compile_sdk,
    find_node,
    python,
    python_argv,
)
from clio_coder.extension_host.private_copy import PrivateCopy
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extension_manifest import Runtime
from clio_coder.schemas.sandbox import Confinement, Process, Spawn
from clio_coder.schemas.settings import Directories

MAX_MEMORY_KIB = 2 << 20
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
# The channel moves to descriptors 3 and 4, where nothing that the code prints or reads can get.
_WRAPPER = f'ulimit -d {MAX_MEMORY_KIB} 2>/dev/null; exec "$@" 3<&0 4>&1 0</dev/null 1>&2'


class Reach(Data):
    """What a process can get at. Sessions with the same reach share a process."""

    reads: tuple[Path, ...]
    writes: tuple[Path, ...]
    network: bool


def data_folder(directories: Directories, extension_id: str) -> Path:
    return directories.state / "extensions" / extension_id


def reach_of(runtime: Runtime, place: Confinement, store: Path) -> Reach:
    folders, workspace = runtime.permissions.fs, place.workspace
    named = {"workspace": workspace, "home": Path.home()}
    reads = [named.get(root) or workspace / root for root in folders.read]
    inside = [workspace / root for root in folders.write if root != "store"]
    own = [store] if "store" in folders.write else []
    network = runtime.permissions.net and place.network
    if place.read_only:
        return Reach((*reads, *inside), tuple(own), network)
    return Reach(tuple(reads), (*inside, *own), network)


async def launch(
    bus: Bus,
    runtime: Runtime,
    copy: PrivateCopy,
    place: Confinement,
    reach: Reach,
    *,
    must_contain: bool,
) -> Process:
    _refuse_linked_roots(runtime, place.workspace)
    for root in reach.writes:
        root.mkdir(parents=True, exist_ok=True)
    reads = tuple(root for root in reach.reads if root.exists())
    if runtime.is_python:
        compile_sdk()
        interpreter, argv = python(), python_argv("clio_coder.extension_host.sdk.bootstrap")
    else:
        interpreter = await find_node(bus, place, needs_types=runtime.needs_types)
        flags = _node_flags(interpreter, runtime, reach, copy.folder)
        argv = (str(interpreter.program), *flags, str(copy.node_kit / "runner.mjs"))
    confinement = Confinement(
        place.settings,
        place.workspace,
        network=reach.network,
        is_worktree=place.is_worktree,
        also_writable=reach.writes,
        only_readable=(*interpreter.folders, copy.folder, *reads),
    )
    spawn = Spawn(
        confinement,
        ("/bin/sh", "-c", _WRAPPER, "sh", *argv),
        cwd=place.workspace if place.workspace in reads else copy.package,
        env={"PATH": SYSTEM_PATH, "HOME": str(Path.home()), "LANG": "C.UTF-8"},
        must_contain=must_contain,
        with_input=True,
        errors_apart=True,
    )
    return await bus.request(spawn)


def _refuse_linked_roots(runtime: Runtime, workspace: Path) -> None:
    """A link in a cloned project must not turn an approved folder into some other one."""
    folders = runtime.permissions.fs
    reads = [r for r in folders.read if r not in ("workspace", "home") and not r.startswith("/")]
    top = workspace.resolve()
    for root in (*reads, *(root for root in folders.write if root != "store")):
        if os.path.realpath(top / root) != str(top / root):
            raise UserError(f"Its folder {root} is a link here, and only a real folder will do.")


def _node_flags(node: Interpreter, runtime: Runtime, reach: Reach, copy: Path) -> list[str]:
    is_stable = node.version >= (23, 5) or (22, 13) <= node.version < (23, 0)
    return [
        "--permission" if is_stable else "--experimental-permission",
        "--no-warnings",
        *_allowing(node, "--allow-fs-read", (copy, *reach.reads, *reach.writes)),
        *_allowing(node, "--allow-fs-write", reach.writes),
        *(["--allow-child-process"] if runtime.permissions.exec else []),
        *(["--allow-net"] if reach.network and node.version >= (25, 0) else []),
    ]


def _allowing(node: Interpreter, flag: str, roots: tuple[Path, ...]) -> list[str]:
    # Given a folder and one inside it, an early Node 20 allows only the inner one.
    paths = [str(root) for root in dict.fromkeys(roots) if set(root.parents).isdisjoint(roots)]
    if paths and node.version < (20, 7):  # Until then, Node heeds only the last such flag.
        paths = [",".join(paths)]
    return [f"{flag}={path}" for path in paths]
