"""Matching paths against patterns written as in `.gitignore`."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from clio_coder.schemas.policy import PathList

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


def is_in_scope(relative: str, scope: Sequence[Sequence[str]]) -> bool:
    """Whether a path below the workspace matches in each list of `Authority.scope`.

    These globs start at the workspace: `*.py` is not `src/a.py`, but `**/*.py` and `src` are.
    """
    anchored = (tuple(f"/{_tidy(glob).lstrip('/')}" for glob in globs) for globs in scope)
    return all(_spec(globs).match_file(relative) for globs in anchored)


def is_on_list(path: str, listed: PathList, *, is_folder: bool) -> bool:
    """Whether an absolute path matches, counted from the nearest top above it."""
    above = [top for top in listed.tops if path.startswith(f"{top}/")]
    if not (above and listed.globs):
        return False
    relative = path.removeprefix(f"{max(above, key=len)}/")
    return _spec(listed.globs).match_file(f"{relative}/" if is_folder else relative)


def is_well_formed(pattern: str) -> bool:
    """Git takes a pattern such as `a[` to match nothing, which would protect nothing either."""
    try:
        return any(parsed.include for parsed in _spec((pattern,)).patterns)
    except (ValueError, re.error):
        return False


@lru_cache(maxsize=64)
def _spec(patterns: tuple[str, ...]) -> "GitIgnoreSpec":
    """Return a test for relative paths. The path of a folder ends with a slash."""
    from pathspec import GitIgnoreSpec

    # Unescaped, a leading # would make a comment of a name.
    lines = [_tidy(pattern).replace("#", r"\#") for pattern in patterns]
    return GitIgnoreSpec.from_lines(lines)


def _tidy(pattern: str) -> str:
    if pattern in (".", "./"):
        return "**"
    return pattern[1:] if pattern.startswith("./") else pattern
