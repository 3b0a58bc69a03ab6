"""The file that a call is about, as a hook is told of it."""

import os
from pathlib import Path
from typing import Any


def file_target(path: Path, real_workspace: Path) -> dict[str, Any]:
    # Strings, as every guarded call comes through here and pathlib takes several times as long.
    real, top = os.path.realpath(path), os.path.join(real_workspace, "")
    is_inside = f"{real}/".startswith(top)
    inside = (real[len(top) :] or ".") if is_inside else None
    return {"arg": "path", "path": real, "resolved": True, "workspacePath": inside}
