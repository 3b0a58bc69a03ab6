"""Finding the outside programs that we run with no sandbox."""

import os
import shutil
from pathlib import Path

from clio_coder.builtin_plugins.common.paths import is_under, resolved


def find_program(name: str, workspace: Path) -> str | None:
    """Search PATH, but not inside the project, where a contained command could plant a program."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        program = shutil.which(name, path=folder)
        if program and not _is_in_project(Path(folder), workspace):
            return program
    return None


def _is_in_project(folder: Path, workspace: Path) -> bool:
    """A workspace that holds the home folder is read-only, and so no project."""
    is_home = is_under(resolved(Path.home()), [workspace])
    return not is_home and is_under(resolved(folder), [workspace])
