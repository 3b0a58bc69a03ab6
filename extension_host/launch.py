"""Starts an extension in a sandbox, from a private copy of its verified files."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from pathlib import Path

from clio_coder.extension_host.interpreters import (
    SYSTEM_PATH,
    Interpreter,
    compile_sdk,
    find_node,
    find_python,
    program_folders,
    python,
    python_argv,
)
from clio_coder.extension_host.package import Package
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extension_manifest import ExtensionManifest, Runtime
from clio_coder.schemas.reader.tree import write_tree
from clio_coder.schemas.sandbox import Confinement, DescribeSandbox, Process, Spawn
from clio_coder.schemas.settings import Directories

NODE_FOLDER = Path(__file__).resolve().with_name("node")
ABANDONED_AFTER_SECONDS = 60
MAX_MEMORY_KIB = 2 << 20
FIXED_VARIABLES = {"LANG": "C.UTF-8", "OPENBLAS_NUM_THREADS": "1"}
"""On a node with many cores, a buffer for each would pass the limit on memory."""
# The channel moves to descriptors 3 and 4, where nothing that the code prints or reads can get.
_WRAPPER = f'ulimit -d {MAX_MEMORY_KIB} 2>/dev/null; exec "$@" 3<&0 4>&1 0</dev/null 1>&2'


class PrivateCopy:
    """A package's verified files in our cache, which no contained program can write."""

    def __init__(self, package: Package, cache: Path) -> None:
        runs = cache / "extension-runs"
        runs.mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(dir=runs)).resolve()
        self.package = self.folder / "package"
        self.node_sdk = self.folder / "node_modules/@iowarp/clio-coder"
        self._lock: int | None = _lock(self.folder)
        try:
            write_tree(package.nodes, self.package)
            runtime = package.manifest.runtime
            if runtime and not runtime.is_python:
                shutil.copytree(NODE_FOLDER, self.node_sdk)
                (self.folder / "package.json").write_text('{"type": "module"}')
            elif package.manifest.capabilities.tools:
                # Node must not take the module type from some folder above our cache.
                (self.folder / "package.json").write_text("{}")
        except BaseException:
            self.remove()
            raise

    def remove(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None
            shutil.rmtree(self.folder, ignore_errors=True)
            _remove_abandoned(self.folder.parent)


def _lock(folder: Path) -> int:
    handle = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    # Some cluster file systems have no locks. Then no abandoned copy is removed either.
    with contextlib.suppress(OSError):
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return handle


def _remove_abandoned(runs: Path) -> None:
    """Remove the copies of processes that were killed."""
    for folder in runs.iterdir():
        with contextlib.suppress(OSError), open(folder / "lock", "r+b") as lock:
            if time.time() - folder.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)


class Grants(Data):
    """What a process can get at. Sessions with the same grants share a process."""

    reads: tuple[Path, ...]
    writes: tuple[Path, ...]
    network: bool


def data_folder(directories: Directories, extension_id: str) -> Path:
    return directories.state / "extensions" / extension_id


def grants_for(package: Package, confinement: Confinement, store: Path) -> Grants:
    assert package.manifest.runtime
    permissions, workspace = package.manifest.runtime.permissions, confinement.workspace
    named = {"workspace": workspace, "home": Path.home()}
    reads = [named.get(root) or workspace / root for root in permissions.fs.read]
    inside = [workspace / root for root in permissions.fs.write if root != "store"]
    inside = [workspace] if package.writes_workspace else inside
    own = [store] if "store" in permissions.fs.write else []
    network = bool(permissions.net) and confinement.network
    if confinement.read_only:
        return Grants((*reads, *inside), tuple(own), network)
    return Grants(tuple(reads), (*inside, *own), network)


async def launch(
    bus: Bus,
    manifest: ExtensionManifest,
    copy: PrivateCopy,
    confinement: Confinement,
    grants: Grants,
    environment: Path | None,
    *,
    must_contain: bool,
) -> Process:
    runtime = manifest.runtime
    assert runtime
    reads = [root for root in grants.reads if root.exists()]
    compile_sdk()
    if runtime.is_python:
        interpreter = await find_python(bus, confinement, manifest, environment)
        argv = python_argv("clio_coder.sdk.bootstrap", interpreter)
    else:
        interpreter = await find_node(bus, confinement, needs_types=runtime.needs_types)
        argv = await _node_argv(bus, interpreter, runtime, confinement, grants, copy)
    path = [interpreter.program.parent] if interpreter.is_users else []
    readable = [*interpreter.folders, *python().folders, copy.folder, *reads]
    if runtime.permissions.exec and not must_contain:
        bins, needed = program_folders(confinement, has_secrets=bool(runtime.secrets))
        path, readable = path + bins, readable + needed
    passed = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS") if grants.network else ()
    env = {name: os.environ[name] for name in passed if name in os.environ}
    readable += map(Path, env.values())
    if interpreter.is_users and (libraries := os.environ.get("LD_LIBRARY_PATH")):
        env["LD_LIBRARY_PATH"] = libraries
    env |= {"PATH": ":".join([*map(str, path), SYSTEM_PATH]), "HOME": str(Path.home())}
    hosts, workspace = runtime.permissions.net, confinement.workspace
    sandbox = Confinement(
        confinement.settings,
        workspace,
        network=grants.network,
        is_worktree=confinement.is_worktree,
        also_writable=grants.writes,
        only_readable=tuple(dict.fromkeys(readable)),
        hosts=hosts if isinstance(hosts, tuple) else None,
        session_id=confinement.session_id,
    )
    spawn = Spawn(
        sandbox,
        ("/bin/sh", "-c", _WRAPPER, "sh", *argv),
        cwd=workspace if workspace in (*reads, *grants.writes) else copy.package,
        env=FIXED_VARIABLES | env,
        must_contain=must_contain,
        with_input=True,
        errors_apart=True,
        is_service=True,
    )
    return await bus.request(spawn)


def create_granted_folders(
    grants: Grants, confinement: Confinement, runtime: Runtime
) -> list[Path]:
    """Make the missing folders, which can't be granted otherwise. Return them, deepest first."""
    folders, top = runtime.permissions.fs, confinement.workspace.resolve()
    reads = [r for r in folders.read if r not in ("workspace", "home") and not r.startswith("/")]
    # A link in a cloned project must not turn an approved folder into some other one.
    for root in (*reads, *(root for root in folders.write if root != "store")):
        if os.path.realpath(top / root) != str(top / root):
            raise UserError(f"Its folder {root} is a link here, and only a real folder will do.")
    made = {p for root in grants.writes for p in (root, *root.parents) if not p.exists()}
    for folder in grants.writes:
        folder.mkdir(parents=True, exist_ok=True)
    return sorted((p for p in made if p.is_relative_to(confinement.workspace)), reverse=True)


async def _node_argv(
    bus: Bus,
    node: Interpreter,
    runtime: Runtime,
    confinement: Confinement,
    grants: Grants,
    copy: PrivateCopy,
) -> tuple[str, ...]:
    """Node's own permission model refuses fsync and more, so it is only the fallback."""
    from clio_coder.sdk.lockdown import MACHINES

    program, runner = (str(node.program), "--no-warnings"), str(copy.node_sdk / "runner.mjs")
    backend = (await bus.request(DescribeSandbox(confinement))).backend
    if backend not in ("bwrap", "landlock") or os.uname().machine not in MACHINES:
        return (*program, *_node_flags(node, runtime, grants, copy.folder), runner)
    lockdown = () if runtime.permissions.exec else python_argv("clio_coder.sdk.lockdown")
    return (*lockdown, *program, runner)


def _node_flags(node: Interpreter, runtime: Runtime, grants: Grants, copy: Path) -> list[str]:
    is_stable = node.version >= (23, 5) or (22, 13) <= node.version < (23, 0)
    return [
        "--permission" if is_stable else "--experimental-permission",
        *_path_flags(node, "--allow-fs-read", (copy, *grants.reads, *grants.writes)),
        *_path_flags(node, "--allow-fs-write", grants.writes),
        *(["--allow-child-process"] if runtime.permissions.exec else []),
        *(["--allow-net"] if grants.network and node.version >= (25, 0) else []),
    ]


def _path_flags(node: Interpreter, flag: str, roots: tuple[Path, ...]) -> list[str]:
    # Given a folder and one inside it, an early Node 20 allows only the inner one.
    paths = [str(root) for root in dict.fromkeys(roots) if set(root.parents).isdisjoint(roots)]
    if paths and node.version < (20, 7):  # Until then, Node heeds only the last such flag.
        paths = [",".join(paths)]
    return [f"{flag}={path}" for path in paths]
