"""`plugin.json`, and the folders that it names."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from msgspec import Meta, field

from clio_coder.builtin_plugins.skills.places import KINDS, Place
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader import read_file

NAMESPACE = "ai.iowarp.clio"
Name = Annotated[str, Meta(pattern=r"^[a-z0-9]([a-z0-9._-]*[a-z0-9])?$", max_length=64)]
Version = Annotated[str, Meta(pattern=r"^\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$")]


class Ours(Data, rename="camel"):
    manifest_version: Literal[1] = 1
    resources: dict[str, str | list[str]] = {}
    """Folders of the package, under `skills`, `prompts` and `playbooks`."""


class Extensions(Data):
    ours: Ours = field(default=Ours(), name=NAMESPACE)


class PluginManifest(Data):
    name: Name
    version: Version
    description: str = ""
    extensions: Extensions = Extensions()

    @property
    def unused_resources(self) -> list[str]:
        return sorted(self.extensions.ours.resources.keys() - {f"{kind}s" for kind in KINDS})


def read_manifest(folder: Path) -> tuple[PluginManifest, list[Place]]:
    try:
        document = read_file(folder / "plugin.json")
    except FileNotFoundError:
        is_extension = (folder / "clio-coder-extension.yaml").exists()
        hint = " It is an extension: use clio-coder extensions install." if is_extension else ""
        raise UserError(f"{folder} has no plugin.json, so it is no plugin package.{hint}") from None
    manifest = document.convert(PluginManifest)
    places = []
    for kind in KINDS:
        key = f"{kind}s"
        named = manifest.extensions.ours.resources.get(key, [])
        paths = [PurePosixPath(name) for name in ([named] if isinstance(named, str) else named)]
        for path in paths:
            if path.is_absolute() or ".." in path.parts or not (folder / path).exists():
                at = document.at("extensions", NAMESPACE, "resources", key)
                raise at.error(f"{path} is not a folder inside the package")
        places += [
            Place(kind, folder / path, f"plugin {manifest.name}", folder, manifest.name)
            for path in dict.fromkeys([*paths, PurePosixPath(key)])
        ]
    return manifest, places
