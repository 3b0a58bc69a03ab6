"""A package as it was read, and watching files for changes."""

import contextlib
import glob
import itertools
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import trio

from clio_coder.extension_host.manifest_rules import check_manifest
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extension_manifest import (
    FILE_NAMES,
    ExtensionManifest,
    Folders,
    Permissions,
    Runtime,
)
from clio_coder.schemas.plugins import TreeNode
from clio_coder.schemas.reader import Document, read_bytes
from clio_coder.schemas.reader.tree import BY_PRODUCTS, read_tree

CONTENT_KEYS = ("resources", "skills", "prompts", "agents", "fleets")
API_1_PERMISSIONS = Permissions(Folders(read=("workspace",)))
"""An api 1 manifest has no way to ask for anything."""
QUIET_SECONDS = 0.5
MAX_FILES = 10_000
MAX_REPORTED = 64
REST_PER_LOOK = 20
"""We rest this many times as long as a look took, so a big tree costs a twentieth of a core."""
Stamps = dict[str, tuple[int, int, int]]


class Package(Data):
    folder: Path
    nodes: tuple[TreeNode, ...]
    manifest: ExtensionManifest
    warnings: tuple[str, ...] = ()
    is_narrow: bool = False
    """Whether `workspace` under `fs.write` was approved as the name of a subfolder."""

    @property
    def writes_workspace(self) -> bool:
        runtime = self.manifest.runtime
        return bool(runtime and "workspace" in runtime.permissions.fs.write and not self.is_narrow)

    def file(self, path: str) -> bytes | None:
        return next((n.payload for n in self.nodes if n.kind == "file" and n.path == path), None)

    @property
    def envelope(self) -> dict[str, Any]:
        runtime = self.manifest.runtime
        if not (runtime and runtime.api == 2):
            return {}
        return _envelope(runtime, self.manifest.plugin) | _given(
            writesWorkspace=self.writes_workspace or None
        )


def read_source(folder: Path) -> Package:
    """Read an author's folder, leaving out what their tools left in it."""
    if folder.is_dir() and not any((folder / name).exists() for name in FILE_NAMES):
        raise _no_manifest(folder)
    nodes = read_tree(folder, BY_PRODUCTS)
    # Git keeps no empty folder, so a clone of a package with one would have another digest.
    filled = {str(top) for n in nodes if n.kind != "directory" for top in Path(n.path).parents}
    kept = (n for n in nodes if n.kind != "directory" or (n.path or ".") in filled)
    return parse_package(folder, tuple(kept))


def parse_package(folder: Path, nodes: tuple[TreeNode, ...]) -> Package:
    files = {node.path: node.payload for node in nodes if node.kind == "file"}
    name = next((name for name in FILE_NAMES if name in files), None)
    if name is None:
        raise _no_manifest(folder)
    if "plugin.json" in files:
        raise UserError(
            f"{folder} has a plugin.json. An extension is code and a plugin is content: "
            "make them two packages."
        )
    document = read_bytes(files[name], folder / name)
    warnings = _drop_ignorable(document)
    manifest = document.convert(ExtensionManifest)
    check_manifest(manifest, document, files)
    warnings += _inert(manifest.runtime, document.at("runtime")) if manifest.runtime else ()
    if manifest.runtime and manifest.runtime.api == 1:
        runtime = msgspec.structs.replace(manifest.runtime, permissions=API_1_PERMISSIONS)
        manifest = msgspec.structs.replace(manifest, runtime=runtime)
    return Package(folder, nodes, manifest, warnings)


def start_input(runtime: Runtime, package: Path) -> dict[str, Any]:
    """Return what a process is told first, before any of the package's code loads."""
    return {
        "root": str(package),
        "entrypoint": runtime.entrypoint,
        "api": runtime.api,
        "exec": runtime.permissions.exec,
        "options": {
            option.key: "" if option.default is None else option.default
            for option in runtime.config
        },
    }


def _no_manifest(folder: Path) -> UserError:
    return UserError(
        f"{folder} has no {FILE_NAMES[0]}. To start a package: clio-coder extensions init <id>"
    )


def _drop_ignorable(document: Document) -> tuple[str, ...]:
    ignorable = document.at("ignorable").value
    warnings = []
    for part, known in list(document.unknown_keys(ExtensionManifest)):
        if part.key[0] in CONTENT_KEYS:
            raise part.error("this is content, which belongs in a plugin package")
        path = ".".join(step for step in part.key if isinstance(step, str))
        if not (isinstance(ignorable, list) and path in ignorable):
            raise part.error(part.describe_unknown(known))
        warnings.append(str(part.error("ignored, since this version doesn't know it")))
        del document.at(*part.key[:-1]).value[part.key[-1]]
    return tuple(warnings)


def _inert(runtime: Runtime, at: Document) -> tuple[str, ...]:
    """Warn of the keys that the format has and that do nothing here."""
    parts = [at.at("services", "embedding")] if runtime.services.embedding else []
    for index, workspace in enumerate(runtime.workspaces):
        given = (key for key in ("skin", "board") if getattr(workspace, key))
        parts += [at.at("workspaces", index, key) for key in given]
    return tuple(str(part.error("accepted, but has no effect in this version")) for part in parts)


def _envelope(runtime: Runtime, plugin: str | None) -> dict[str, Any]:
    """Return what the user approves, in the one shape that its digest is defined on."""
    always = {
        "commands": [command.name for command in runtime.commands],
        "events": [name for name in runtime.event_names if name != "tick"],
        "watch": runtime.watch,
        "hooks": [
            _given(on=hook.on, timeoutMs=hook.timeout_ms, tools=hook.tools)
            | {"onTimeout": hook.on_timeout or "pass", "onError": hook.on_error or "pass"}
            for hook in runtime.hooks
        ],
        "tools": [{"name": t.name, "actionClass": t.action_class} for t in runtime.tools],
        "ui": runtime.ui,
        "workspaces": [
            _given(id=w.id, regions=w.regions, board=w.board, keys=w.keys)
            for w in runtime.workspaces
        ],
        "access": runtime.access,
        "permissions": runtime.permissions,
    }
    in_use = _given(
        tickMs=runtime.tick_ms,
        state=runtime.state if runtime.state.session or runtime.state.store else None,
        services=runtime.services if runtime.services.embedding else None,
        takesOver=[f"{plugin}:{c.name}" for c in runtime.commands if c.replaces] or None,
        promote=runtime.promote or None,
        secrets=runtime.secrets or None,
    )
    return msgspec.json.decode(msgspec.json.encode(always | in_use), type=dict[str, Any])


def _given(**values: object) -> dict[str, object]:
    return {key: value for key, value in values.items() if value is not None}


async def watch(
    workspace: Path, patterns: Sequence[str], report: Callable[[list[str]], Awaitable[None]]
) -> None:
    async def look() -> tuple[Stamps, float]:
        return await trio.to_thread.run_sync(_look, workspace, patterns, abandon_on_cancel=True)

    before, seconds = await look()
    unreported: set[str] = set()
    while True:
        await trio.sleep(max(QUIET_SECONDS, REST_PER_LOOK * seconds))
        after, seconds = await look()
        changed = {path for path, _ in before.items() ^ after.items()}
        # A file that never stops changing is reported too, on every second look.
        is_due = bool(unreported) and changed <= unreported
        unreported |= changed
        if is_due or len(unreported) >= MAX_REPORTED:
            await report(sorted(unreported)[:MAX_REPORTED])
            unreported = set()
        before = after


def _look(workspace: Path, patterns: Sequence[str]) -> tuple[Stamps, float]:
    started, stamps, top = time.thread_time(), {}, workspace.resolve()
    found = (p for pattern in patterns for p in glob.iglob(pattern, root_dir=top, recursive=True))
    for path in itertools.islice(found, MAX_FILES):
        with contextlib.suppress(OSError, RuntimeError):
            # Names from beyond a link are none of the extension's business.
            real = (top / path).resolve()
            if path.isprintable() and real.is_relative_to(top) and real.is_file():
                state = real.stat()
                stamps[path] = state.st_mtime_ns, state.st_size, state.st_ino
    return stamps, time.thread_time() - started
