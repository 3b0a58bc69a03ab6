"""Turns a plan into a stored campaign, with the files that attempts must leave alone."""

import math
import os
import re
import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import partial
from itertools import chain, filterfalse, islice
from pathlib import Path, PurePosixPath

from msgspec.structs import asdict, replace

from clio_coder import __version__
from clio_coder.builtin_plugins.common.fs import is_under
from clio_coder.builtin_plugins.common.text import counted, one_line, timestamp
from clio_coder.builtin_plugins.common.workspace import (
    PROJECT_FOLDER,
    ignored_folder,
    is_in_scope,
    is_valid_pattern,
    overlaps,
)
from clio_coder.builtin_plugins.research.campaign.slurm import require_slurm
from clio_coder.builtin_plugins.research.reporting.formatting import listed
from clio_coder.builtin_plugins.research.stats import RESAMPLES
from clio_coder.builtin_plugins.research.store import VERSION, CampaignContext, CampaignStore, save
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.checks import Check, FreezeCheck, FrozenCheck
from clio_coder.schemas.errors import BadValue, UsageError, UserError
from clio_coder.schemas.models import ResolveRoute
from clio_coder.schemas.research import Campaign, Plan
from clio_coder.schemas.sandbox import Confinement, DescribeSandbox
from clio_coder.schemas.sessions import CloseSession, ModelChoice, OpenSession
from clio_coder.schemas.settings import Settings
from clio_coder.schemas.worktrees import FindRepository, Repository, SearchCommit

Search = Callable[[str, tuple[str, ...]], Awaitable[list[str]]]
SOURCE = re.compile(
    r"(?i)\.(pyx?|r|jl|m|sh|bash|awk|pl|rb|lua|[cm]?[jt]s|c|cc|cpp|cxx|cu|h|hpp|f\d*|rs|go|java|kt)$"
)
TEST = re.compile(
    r"(?i)(.*?/)??(tests?|testing|specs?|__tests__)(?=/)"
    r"|(.*/)?(conftest\.py|test[-_][^/]*|[^/]*[-_.](test|spec)s?\.\w+|tests?\.\w+)$"
)
SCORER = re.compile(
    r"(?i)(scor(es?|er|ing)|metrics?|eval|evaluat(e|ion)|bench(mark)?|measure|timing)"
    r"([-_]?(utils?|lib|helpers?|tools?))?"
)
PRINTS = r"print|echo|puts|cout|console\.log|stdout|cat\(|write\("
PRINTS_JSON = r"print\(json\.dumps|json\.dump\(.*stdout|log\(JSON\.stringify"
SHADOWED = ("json", "time", "timeit", "statistics")
AUTO_IMPORTED = ("conftest.py", "sitecustomize.py", "usercustomize.py")
MAX_TRIALS, MAX_PARALLEL, MAX_GLOBS = 1000, 64, 1000


async def find_protected(search: Search, plan: Plan, named: Collection[str]) -> set[str]:
    """Return what reports the metric, and the tests. A scope that names one exactly frees it."""
    files = await search("", ())
    found = await _metric_sources(search, plan, named, [f for f in files if SOURCE.search(f)])
    if plan.gates:
        found.update(match[0] for match in map(TEST.match, files) if match)
    freed = {glob.removeprefix("./").removesuffix("/**").rstrip("/") for glob in plan.scope}
    return found - freed


async def _metric_sources(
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


def protected_changes(campaign: Campaign, changed: tuple[str, ...]) -> list[str]:
    """Return the changed paths that are protected, or lie in or above one that is."""
    # A package or a compiled module of the same name would be imported in a module's place.
    modules = [path.removesuffix(".py") for path in campaign.protected if path.endswith(".py")]
    modules += [str(PurePosixPath(path).with_name(name)) for path in modules for name in SHADOWED]
    shadows = tuple(module + ending for module in modules for ending in (".", "/__init__."))
    return [
        path
        for path in changed
        if PROJECT_FOLDER in path.lower().split("/")
        or (PurePosixPath(path).name in AUTO_IMPORTED and path not in campaign.scope)
        or (path.startswith(shadows) and path.endswith((".py", ".pyc", ".so")))
        or overlaps(path, campaign.protected)
    ]


def validated(plan: Plan) -> Plan:
    """Return the plan with each gate once, and the braces of its scope spelled out."""
    objective, budget = plan.objective, plan.budget
    if not objective.metric:
        raise BadValue("--metric", "Metric", "needs the name of a key")
    if budget.max_iterations < 1:
        raise BadValue("--max-iterations", "Number of attempts", "must be 1 or more")
    if not 2 <= objective.trials <= MAX_TRIALS:
        raise BadValue("--trials", "Trials", f"must be from 2 to {MAX_TRIALS}")
    if not 1 <= plan.parallel <= MAX_PARALLEL:
        raise UsageError(f"--parallel must be from 1 to {MAX_PARALLEL}.")
    if not 0 < objective.min_improvement < (1 if objective.direction == "min" else math.inf):
        raise BadValue(
            "--min-improvement",
            "Minimum improvement (%)",
            "is a fraction above 0, and below 1 with --direction min; 0.05 is 5%",
            "must be above 0%, and below 100% where lower is better",
        )
    for flag, field, cap in (
        ("--max-wall-minutes", "Time limit (minutes)", budget.max_wall_minutes),
        ("--max-cost-usd", "Cost limit ($)", budget.max_cost_usd),
    ):
        if cap is not None and not 0 < cap < math.inf:
            raise BadValue(flag, field, "must be above 0")
    scope = list(islice(chain.from_iterable(map(_without_braces, plan.scope)), MAX_GLOBS + 1))
    if len(scope) > MAX_GLOBS:
        raise BadValue("--scope", "Files that may change", f"has over {MAX_GLOBS:,} globs")
    for glob in filterfalse(_is_glob, scope):
        rule = "must be a glob from the top of the repository, such as src/**"
        raise BadValue("--scope", "Files that may change", f"has {one_line(glob)!r}, which {rule}")
    return replace(plan, scope=tuple(dict.fromkeys(scope)), gates=tuple(dict.fromkeys(plan.gates)))


def _without_braces(glob: str) -> Iterator[str]:
    waiting = [glob]
    while waiting:
        glob = waiting.pop()
        if group := re.search(r"\{([^{},]*,[^{}]*)\}", glob):
            before, after = glob[: group.start()], glob[group.end() :]
            waiting += (before + choice + after for choice in reversed(group[1].split(",")))
        else:
            yield glob


def _is_glob(glob: str) -> bool:
    # Well formed, but they would match nothing: absolute, negated or upwards.
    matches_nothing = re.search(r"^[/!]|(^|/)\.\.(/|$)", glob)
    return bool(glob.strip()) and is_valid_pattern(glob) and not matches_nothing


async def create(bus: Bus, settings: Settings, workspace: Path, plan: Plan) -> CampaignContext:
    repository = await bus.request(FindRepository(settings, workspace))
    if repository is None or repository.head is None:
        raise UserError("Research starts from a git commit. Run git init, and commit your files.")
    checks = {
        id_: await bus.request(FreezeCheck(settings, workspace, id_))
        for id_ in (plan.objective.check, *plan.gates)
    }
    if checks[plan.objective.check].check.kind == "reproduce":
        raise UserError(f"{plan.objective.check} is a reproduce check, which can only be a gate.")
    plan = await _with_model(bus, settings, plan)
    id_ = f"r{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(2).hex()}"
    folder = ignored_folder(settings.project_root, "research") / id_
    protected = {PROJECT_FOLDER, *(path for one in checks.values() for path in one.protected)}
    search = partial(SearchCommit, settings, repository.top, repository.head)
    named = (PROJECT_FOLDER, *checks[plan.objective.check].protected)
    protected |= await find_protected(lambda *query: bus.request(search(*query)), plan, named)
    files = await bus.request(search())
    warnings = await _warnings(bus, settings, plan, repository, files)
    if plan.scope and not any(
        is_in_scope(f, [plan.scope]) and not is_under(Path(f), map(Path, protected)) for f in files
    ):
        warnings += ("No file in the scope may change. To free a protected one, name it exactly.",)
    campaign = Campaign(
        **asdict(plan),
        version=VERSION,
        id=id_,
        created_at=timestamp(),
        project=str(repository.top),
        base=repository.head,
        ref=f"refs/heads/clio/research/{id_}",
        protected=tuple(sorted(p for p in protected if not p.startswith(f"{PROJECT_FOLDER}/"))),
        checks=tuple(map(_from_the_top, checks.values())),
        check_digest=save(folder / "checks.json", checks),
        seed=int.from_bytes(os.urandom(3)),
        resamples=RESAMPLES,
        clio_version=__version__,
        warnings=warnings,
    )
    save(folder / "campaign.json", campaign)
    context = CampaignContext(bus, settings, CampaignStore(folder))
    for warning in warnings:
        context.announce(f"Warning: {warning}")
    context.announce(f"Protected from attempts: {listed(campaign.protected)}.")
    return context


def _from_the_top(frozen: FrozenCheck) -> Check:
    """Attempts work at the top of the repository, wherever the catalog is."""
    return replace(frozen.check, cwd=os.path.normpath(Path(frozen.folder, frozen.check.cwd)))


async def _warnings(
    bus: Bus, settings: Settings, plan: Plan, repository: Repository, files: list[str]
) -> tuple[str, ...]:
    found = []
    if uncommitted := repository.uncommitted:
        found.append(
            f"The campaign starts from your last commit, without your work on "
            f"{counted(len(uncommitted), 'file')}: {one_line(', '.join(uncommitted))}"
        )
    found += (
        f"The scope {one_line(glob)} matches no tracked file. A glob starts at the top of the "
        "repository."
        for glob in plan.scope
        if not any(is_in_scope(path, [[glob]]) for path in files)
    )
    sandbox = await bus.request(DescribeSandbox(Confinement(settings, repository.top)))
    if sandbox.backend is None and not sandbox.refuses:
        found.append(f"Checks run the attempts' code with no sandbox. {sandbox.problem}")
    return tuple(found)


async def _with_model(bus: Bus, settings: Settings, plan: Plan) -> Plan:
    """Fail now, not after the A/A, and pin the model so that a resume has the same one."""
    agent = plan.agent
    choice = ModelChoice(agent.target, agent.model)
    route = await bus.request(ResolveRoute(settings, choice, passive=True))
    if agent.autonomy == "yolo":
        probe = OpenSession(settings.project_root, autonomy="yolo", listed=False)
        await bus.request(CloseSession((await bus.request(probe)).id))
    if plan.executor == "slurm":
        await require_slurm(settings)
    return replace(plan, agent=replace(agent, target=route.target, model=route.model))


async def check_resumable(context: CampaignContext) -> None:
    campaign, state, settings = context.campaign, context.store.state, context.settings
    refusal = f"Did not resume {campaign.id}"
    if state.is_over and (stop := state.reason_to_stop()):
        raise UserError(f"{refusal}: it is over ({stop.reason}). Start a new campaign.")
    repository = await context.bus.request(FindRepository(settings, settings.project_root))
    if repository and repository.top != context.top:
        raise UserError(f"{refusal}: it belongs to {context.top}. Move the project back there.")
    context.store.checks()  # Raises if they were altered.
    # A kill can come between moving the branch and writing that down.
    winners = [one.commit for one in state.winners]
    tip = await context.read_ref(campaign.ref)
    has_no_branch_yet = tip is None and state.calibration is None
    if not has_no_branch_yet and tip not in (state.best, *winners):
        raise UserError(
            f"{refusal}: its branch has moved. To put it back: "
            f"git update-ref {campaign.ref} {state.best}"
        )
    await _with_model(context.bus, settings, campaign)
