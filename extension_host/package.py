"""An extension package in memory: its files, its manifest, and the envelope to approve."""

from pathlib import Path
from typing import Any

import msgspec

from clio_coder.extension_host.manifest_rules import check_manifest, tick_ms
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


class Package(Data):
    folder: Path
    nodes: tuple[TreeNode, ...]
    manifest: ExtensionManifest
    warnings: tuple[str, ...] = ()
    is_subfolder_only: bool = False
    """Whether `workspace` under `fs.write` was approved as the name of a subfolder."""

    @property
    def writes_workspace(self) -> bool:
        runtime = self.manifest.runtime
        writes = runtime.permissions.fs.write if runtime else ()
        return "workspace" in writes and not self.is_subfolder_only

    @property
    def libraries(self) -> tuple[str, ...]:
        return self.manifest.runtime.requires if self.manifest.runtime else ()

    def file(self, path: str) -> bytes | None:
        return next((n.payload for n in self.nodes if n.kind == "file" and n.path == path), None)

    @property
    def envelope(self) -> dict[str, Any]:
        runtime = self.manifest.runtime
        if not (runtime and runtime.api == 2):
            return {}
        envelope = _envelope(runtime, self.manifest.plugin)
        return envelope | {"writesWorkspace": True} if self.writes_workspace else envelope


def has_manifest(folder: Path) -> bool:
    return any((folder / name).exists() for name in FILE_NAMES)


def read_source(folder: Path) -> Package:
    """Read an author's folder, leaving out what their tools left in it."""
    if folder.is_dir() and not has_manifest(folder):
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
    if manifest.runtime:
        warnings += _no_effect_warnings(manifest.runtime, document.at("runtime"))
    if manifest.runtime and manifest.runtime.api == 1:
        runtime = msgspec.structs.replace(manifest.runtime, permissions=API_1_PERMISSIONS)
        manifest = msgspec.structs.replace(manifest, runtime=runtime)
    return Package(folder, nodes, manifest, warnings)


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


def _no_effect_warnings(runtime: Runtime, at: Document) -> tuple[str, ...]:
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
            _without_none(on=hook.on, timeoutMs=hook.timeout_ms, tools=hook.tools)
            | {"onTimeout": hook.on_timeout or "pass", "onError": hook.on_error or "pass"}
            for hook in runtime.hooks
        ],
        "tools": [{"name": t.name, "actionClass": t.action_class} for t in runtime.tools],
        "ui": runtime.ui,
        "workspaces": [
            _without_none(id=w.id, regions=w.regions, board=w.board, keys=w.keys)
            for w in runtime.workspaces
        ],
        "access": runtime.access,
        "permissions": runtime.permissions,
    }
    in_use = _without_none(
        tickMs=tick_ms(runtime),
        state=runtime.state if runtime.state.session or runtime.state.store else None,
        services=runtime.services if runtime.services.embedding else None,
        takesOver=[f"{plugin}:{c.name}" for c in runtime.commands if c.replaces] or None,
        promote=runtime.promote or None,
        secrets=runtime.secrets or None,
    )
    return msgspec.json.decode(msgspec.json.encode(always | in_use), type=dict[str, Any])


def _without_none(**values: object) -> dict[str, object]:
    return {key: value for key, value in values.items() if value is not None}
