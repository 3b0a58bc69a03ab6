"""Lists of globs with git's rules: a glob with no slash matches a name at any depth."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import regex
from pathspec import GitIgnoreSpec

from clio_coder.schemas.errors import UserError

MATCH_SECONDS = 2.0
MAX_ALTERNATIVES = 256
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
# pathspec marks a match that only comes from a folder above the path with this group.
_BELOW = "ps_d"
_ANY_DEPTH = "^(?:.+/)?"
_STAR = "[^/]*"


class _Rule(NamedTuple):
    pattern: regex.Pattern[str]
    selects: bool
    folders_only: bool
    by_path: bool


class Globs:
    """Judges each path by itself, as a walk does that has already judged the folders above it."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._rules = [rule for rule in map(_rule, lines) if rule][::-1]
        self._may_stall = any(rule.pattern.pattern.count("*") > 3 for rule in self._rules)
        self._any_name = _any_of(rule for rule in self._rules if not rule.by_path)
        self._any_path = _any_of(rule for rule in self._rules if rule.by_path)

    def verdict(self, path: str, name: str, is_folder: bool) -> bool | None:
        """Whether the last glob that matches selects the path or exempts it, if one matches."""
        # Most paths match nothing, which one search settles. A timeout costs a system call, so
        # only globs with many stars get one.
        if self._may_stall or self._any_name.match(name) or self._any_path.match(path):
            seconds = MATCH_SECONDS if self._may_stall else None
            for rule in self._rules:
                found = rule.pattern.match(path if rule.by_path else name, timeout=seconds)
                applies = is_folder or not rule.folders_only
                if found and applies and not found.groupdict().get(_BELOW):
                    return rule.selects
        return None


def _any_of(rules: Iterable[_Rule]) -> re.Pattern[str]:
    """Join rules for `re`, which is several times quicker. Those with a leading star share it."""
    sources = [rule.pattern.pattern.replace(f"(?P<{_BELOW}>", "(?:") for rule in rules]
    starred = [source.removeprefix(_STAR) for source in sources if source.startswith(_STAR)]
    others = [source for source in sources if not source.startswith(_STAR)]
    return re.compile("|".join([f"{_STAR}(?:{'|'.join(starred) or '(?!)'})", *others]))


def chosen_by(glob: str) -> Globs:
    """Read a tool's glob, which may also have `{a,b}`, or begin with `!` to mean all others."""
    is_negated = glob.startswith("!")
    globs = [re.sub(r"^\./", "/", glob.removeprefix("!"))]
    while found := _BRACES.search(globs[0]):
        globs = [
            one.replace(found[0], choice, 1) for one in globs for choice in found[1].split(",")
        ]
        if len(globs) > MAX_ALTERNATIVES:
            raise UserError(f"The glob has over {MAX_ALTERNATIVES} alternatives. Use * instead.")
    return Globs(["*", *(f"!{one}" for one in globs)] if is_negated else globs)


def _rule(line: str) -> _Rule | None:
    line = line if line.endswith("\\ ") else line.rstrip(" ")
    glob = line.removesuffix("/")
    try:
        for parsed in GitIgnoreSpec.from_lines([glob]).patterns:
            if parsed.include is not None and parsed.regex is not None:
                source = parsed.regex.pattern
                pattern = regex.compile(source if "/" in glob else source.removeprefix(_ANY_DEPTH))
                return _Rule(pattern, parsed.include, glob != line, "/" in glob)
    except (ValueError, re.error, regex.error):
        pass  # Git, too, takes a malformed glob to match nothing.
    return None
