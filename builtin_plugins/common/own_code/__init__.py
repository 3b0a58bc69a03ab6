"""Has Python in a worktree import that worktree's code. This folder goes on its PYTHONPATH."""

import os
from pathlib import Path

FOLDER = Path(__file__).parent


def import_variables(project: Path, copy: Path) -> dict[str, str]:
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(FOLDER), os.getenv("PYTHONPATH")])),
        "CLIO_CODER_CHECK_PROJECT": str(project),
        "CLIO_CODER_CHECK_COPY": str(copy),
        # Else `uv run` would install the copy into an environment that the user named.
        "UV_PROJECT_ENVIRONMENT": ".venv",
    }
    return variables | ({"UV_NO_SYNC": "1"} if (copy / ".venv/lib").is_symlink() else {})
