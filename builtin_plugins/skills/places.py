"""The folders that content is kept in."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from clio_coder.builtin_plugins.common.paths import PROJECT_FOLDER, SHARED_FOLDERS
from clio_coder.builtin_plugins.common.project_files import nearest
from clio_coder.schemas.settings import Settings

Kind = Literal["skill", "prompt", "playbook"]
KINDS: tuple[Kind, ...] = ("skill", "prompt", "playbook")
SHARED: dict[str, Kind] = {
    f"{folder}/{name}": kind
    for folder in SHARED_FOLDERS
    for name, kind in (("skills", KINDS[0]), ("commands", KINDS[1]), ("prompts", KINDS[1]))
}


class Place(NamedTuple):
    kind: Kind
    path: Path
    origin: str
    fence: Path | None = None
    """For content that others wrote: the folder that no link may lead out of."""
    package: str = ""


def loose_places(settings: Settings, workspace: Path) -> list[Place]:
    """Return the user's folders and then the project's, so that a clone can't take a name."""
    root, config = settings.project_root, settings.directories.config
    own = [Place(kind, config / f"{kind}s", "user") for kind in KINDS]
    own += [Place(kind, Path.home() / name, "user") for name, kind in SHARED.items()]
    names = {f"{PROJECT_FOLDER}/{kind}s": kind for kind in KINDS} | SHARED
    projects = [(kind, nearest(name, root, workspace)) for name, kind in names.items()]
    return [
        *(place for place in own if os.path.exists(place.path)),
        *(Place(kind, path, "project", root) for kind, path in projects if path),
    ]
