"""The files that an attempt must leave alone, beyond those that its checks name."""

import re
from collections.abc import Awaitable, Callable, Collection
from pathlib import PurePosixPath

from clio_coder.builtin_plugins.common.paths import PROJECT_FOLDER
from clio_coder.schemas.research import Campaign, Plan

Search = Callable[[str, tuple[str, ...]], Awaitable[list[str]]]
SOURCE = re.compile(
    r"(?i)\.(pyx?|r|jl|m|sh|bash|awk|pl|rb|lua|[cm]?[jt]s|c|cc|cpp|cxx|cu|h|hpp|f\d*|rs|go|java|kt)$"
)
TEST = re.compile(
    r"(?i)(.*?/)??(tests?|testing|specs?|__tests__)(?=/)"
    r"|(.*/)?(conftest\.py|test[-_][^/]*|[^/]*[-_.](test|spec)s?\.\w+|tests?\.\w+)$"
)
SCORER = re.compile(r"(?i)scor(es?|er|ing)|metrics?|evaluat(e|ion)|bench(mark)?|measure|timing")
PRINTS = r"print|echo|puts|cout|console\.log|stdout|cat\(|write\("
PRINTS_JSON = r"print\(json\.dumps|json\.dump\(.*stdout|log\(JSON\.stringify"
LOADED_UNASKED = ("conftest.py", "sitecustomize.py", "usercustomize.py")


async def find_protected(search: Search, plan: Plan, named: Collection[str]) -> set[str]:
    """Return what reports the metric, and the tests. A scope that names one exactly frees it."""
    files = await search("", ())
    found = await _reporters(search, plan, named, [f for f in files if SOURCE.search(f)])
    if plan.gates:
        found.update(match[0] for match in map(TEST.match, files) if match)
    freed = {glob.removeprefix("./").removesuffix("/**").rstrip("/") for glob in plan.scope}
    return found - freed


async def _reporters(
    search: Search, plan: Plan, named: Collection[str], sources: list[str]
) -> set[str]:
    key = _literal(plan.objective.metric.rpartition("/")[2])
    quoted = rf"""["']{key}\\?["']"""
    as_key = rf"{quoted}(\]?[ ]*=[^=]|[ ]*:)|(dict|list)\((.*[ ,])?{key}[ ]*=|[{{][ ]*{key}:"
    printing = set(await search(PRINTS, ())).intersection(await search(quoted, ()))
    found = printing.union(await search(as_key, ())).intersection(sources)
    found = {path for path in found if not TEST.match(path)}
    # These don't spell the metric, so they count only if the benchmark leads to them.
    suspects = set(await search(PRINTS_JSON, ())).intersection(sources)
    suspects.update(path for path in sources if SCORER.fullmatch(PurePosixPath(path).stem))
    while reached := {
        path
        for path in suspects - found
        if await search(_word(PurePosixPath(path).stem), (*named, *found))
    }:
        found |= reached
    return found


def _literal(text: str) -> str:
    return re.sub(r"[][\\.*+?(){}|^$]", r"\\\g<0>", text)


def _word(text: str) -> str:
    return rf"(^|[^[:alnum:]_]){_literal(text)}([^[:alnum:]_]|$)"


def touched(campaign: Campaign, changed: tuple[str, ...]) -> list[str]:
    """Return the changed paths that are protected, or lie in or above one that is."""
    kept = [f"{path}/" for path in campaign.protected]
    return [
        path
        for path in changed
        if PROJECT_FOLDER in path.lower().split("/")
        or (PurePosixPath(path).name in LOADED_UNASKED and path not in campaign.scope)
        or any(f"{path}/".startswith(one) or one.startswith(f"{path}/") for one in kept)
    ]
