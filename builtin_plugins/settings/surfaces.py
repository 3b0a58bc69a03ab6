"""The project files that need the user's trust, and where they are found."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from clio_coder.builtin_plugins.common.paths import PROJECT_FOLDER
from clio_coder.builtin_plugins.common.project_files import nearest
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader import load_bytes
from clio_coder.schemas.settings import Surface

FILES: Mapping[Surface, tuple[str, ...]] = {
    "settings": ("settings.yaml", "settings.local.yaml"),
    "hooks": ("hooks.yaml", "hooks.local.yaml"),
    "safety": ("safety.yaml",),
    "extensions": ("extensions/state.json",),
    "plugins": ("plugins/state.json",),
}
CLAUDE_FILES = (".claude/settings.json", ".claude/settings.local.json")


def find_files(root: Path, surface: Surface, workspace: Path | None) -> tuple[Path, ...]:
    """Return each file of a surface from the nearest folder that has it, up to the root."""
    found = (
        nearest(f"{PROJECT_FOLDER}/{name}", root, workspace or root) for name in FILES[surface]
    )
    shared = (
        nearest(name, root, workspace or root) for name in CLAUDE_FILES * (surface == "hooks")
    )
    return (*filter(None, found), *(path for path in shared if path and _has_hooks(path)))


def is_claudes(path: Path) -> bool:
    return path.parent.name == ".claude"


def approved_part(path: Path) -> bytes:
    """Claude Code keeps adding permissions to its files, of which only the hooks concern us."""
    data = load_bytes(path)
    with suppress(ValueError, AttributeError, RecursionError):
        if is_claudes(path):
            found = json.loads(data)
            kept = {key: found[key] for key in ("hooks", "disableAllHooks") if found.get(key)}
            return json.dumps(kept, indent=2, ensure_ascii=False).encode()
    return data


def _has_hooks(path: Path) -> bool:
    with suppress(UserError, OSError):
        return b'"hooks"' in approved_part(path)
    return False
