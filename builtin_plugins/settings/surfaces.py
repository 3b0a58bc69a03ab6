"""The project files that need the user's trust, and where they are found."""

from collections.abc import Mapping
from pathlib import Path

from clio_coder.builtin_plugins.common.paths import PROJECT_FOLDER
from clio_coder.builtin_plugins.common.project_files import nearest
from clio_coder.schemas.settings import Surface

FILES: Mapping[Surface, tuple[str, ...]] = {
    "settings": ("settings.yaml", "settings.local.yaml"),
    "hooks": ("hooks.yaml", "hooks.local.yaml"),
    "safety": ("safety.yaml",),
    "extensions": ("extensions/state.json",),
    "plugins": ("plugins/state.json",),
}


def find_files(root: Path, surface: Surface, workspace: Path | None) -> tuple[Path, ...]:
    """Return each file of a surface from the nearest folder that has it, up to the root."""
    found = (
        nearest(f"{PROJECT_FOLDER}/{name}", root, workspace or root) for name in FILES[surface]
    )
    return tuple(path for path in found if path)
