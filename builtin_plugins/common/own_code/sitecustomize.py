"""Makes Python import a worktree's code, where `pip install -e` points at the project.

It runs in the user's interpreter, of any version from 3.7, and imports only what that has loaded.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

PROJECT = os.environ.get("CLIO_CODER_CHECK_PROJECT", "")
COPY = os.environ.get("CLIO_CODER_CHECK_COPY", "")


def is_under(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


def counterpart(path: str) -> str | None:
    """Return where the copy has a path of the project. Environments within it are not its code."""
    real = os.path.realpath(path)
    if not is_under(real, PROJECT) or any(is_under(real, folder) for folder in KEPT):
        return None
    below = real[len(PROJECT) :]
    return None if "site-packages" in below.split(os.sep) else COPY + below


class Redirect:
    """For editable installs that add an import hook, and not a folder to `sys.path`."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        later = [one for one in sys.meta_path if hasattr(one, "find_spec")]
        specs = (one.find_spec(name, path, target) for one in later[later.index(cls) + 1 :])
        spec = next(filter(None, specs), None)
        moved = counterpart(spec.origin) if spec and spec.has_location and spec.origin else None
        if moved is None:
            return spec
        if not os.path.exists(moved):
            raise ImportError(f"{name} is in {PROJECT} but not in the copy under test.", name=name)
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, moved)


if __name__ == "sitecustomize" and PROJECT and COPY:
    prefixes = map(os.path.realpath, (sys.prefix, sys.base_prefix))
    KEPT = [COPY, *(prefix for prefix in prefixes if not is_under(PROJECT, prefix))]
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [counterpart(entry) or entry for entry in sys.path if entry != here]
    sys.meta_path.insert(0, Redirect)
    # This module stands in front of the environment's own of the same name.
    ours = sys.modules.pop(__name__)
    try:
        __import__("sitecustomize")
    except ModuleNotFoundError:
        sys.modules["sitecustomize"] = ours
