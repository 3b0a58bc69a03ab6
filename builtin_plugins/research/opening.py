"""From a plan to a campaign on disk, and whether a stored one may go on."""

import math
import os
import re
import time
from collections.abc import Iterator
from functools import partial
from itertools import chain, filterfalse, islice
from pathlib import Path

from msgspec.structs import asdict, replace

from clio_coder import __version__
from clio_coder.builtin_plugins.common.paths import PROJECT_FOLDER
from clio_coder.builtin_plugins.common.records import unseen_folder
from clio_coder.builtin_plugins.common.scope import is_in_scope, is_well_formed
from clio_coder.builtin_plugins.common.text import counted, one_line, timestamp
from clio_coder.builtin_plugins.research.budget import reason_to_stop
from clio_coder.builtin_plugins.research.cluster import require_slurm
from clio_coder.builtin_plugins.research.grading import RESAMPLES, is_win
from clio_coder.builtin_plugins.research.protection import find_protected
from clio_coder.builtin_plugins.research.site import Site
from clio_coder.builtin_plugins.research.store import VERSION, Store, save
from clio_coder.builtin_plugins.research.wording import listed
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.checks import Check, FreezeCheck, FrozenCheck
from clio_coder.schemas.errors import BadValue, UsageError, UserError
from clio_coder.schemas.models import ResolveRoute
from clio_coder.schemas.research import Campaign, Plan
from clio_coder.schemas.sandbox import Confinement, DescribeSandbox
from clio_coder.schemas.sessions import CloseSession, ModelChoice, OpenSession
from clio_coder.schemas.settings import Settings
from clio_coder.schemas.worktrees import FindRepository, Repository, SearchCommit

MOST_TRIALS, MOST_PARALLEL, MOST_GLOBS = 1000, 64, 1000


def checked(plan: Plan) -> Plan:
    """Return the plan with each gate once, and the braces of its scope spelled out."""
    objective, budget = plan.objective, plan.budget
    if not objective.metric:
        raise BadValue("--metric", "Metric", "needs the name of a key")
    if budget.max_iterations < 1:
        raise BadValue("--max-iterations", "Number of attempts", "must be 1 or more")
    if not 2 <= objective.trials <= MOST_TRIALS:
        raise BadValue("--trials", "Trials", f"must be from 2 to {MOST_TRIALS}")
    if not 1 <= plan.parallel <= MOST_PARALLEL:
        raise UsageError(f"--parallel must be from 1 to {MOST_PARALLEL}.")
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
    scope = list(islice(chain.from_iterable(map(_without_braces, plan.scope)), MOST_GLOBS + 1))
    if len(scope) > MOST_GLOBS:
        raise BadValue("--scope", "Files that may change", f"has over {MOST_GLOBS:,} globs")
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
    return bool(glob.strip()) and is_well_formed(glob) and not matches_nothing


async def create(bus: Bus, settings: Settings, workspace: Path, plan: Plan) -> Site:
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
    folder = unseen_folder(settings.project_root, "research") / id_
    protected = {PROJECT_FOLDER, *(path for one in checks.values() for path in one.protected)}
    search = partial(SearchCommit, settings, repository.top, repository.head)
    named = (PROJECT_FOLDER, *checks[plan.objective.check].protected)
    protected |= await find_protected(lambda *query: bus.request(search(*query)), plan, named)
    warnings = await _warnings(bus, settings, plan, repository, await bus.request(search()))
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
    site = Site(bus, settings, Store(folder))
    for warning in warnings:
        site.tell(f"Warning: {warning}")
    site.tell(f"Protected from attempts: {listed(campaign.protected)}.")
    return site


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
        opening = OpenSession(settings.project_root, autonomy="yolo", listed=False)
        await bus.request(CloseSession((await bus.request(opening)).id))
    if plan.executor == "slurm":
        await require_slurm(settings)
    return replace(plan, agent=replace(agent, target=route.target, model=route.model))


async def check_resumable(site: Site) -> None:
    campaign, ledger = site.campaign, site.store.ledger
    refusal = f"Did not resume {campaign.id}"
    if ledger.stop and not ledger.unfinished and (stop := reason_to_stop(campaign, ledger)):
        raise UserError(f"{refusal}: it is over ({stop.reason}). Start a new campaign.")
    repository = await site.bus.request(FindRepository(site.settings, site.settings.project_root))
    if repository and repository.top != site.top:
        raise UserError(f"{refusal}: it belongs to {site.top}. Move the project back there.")
    site.store.checks()  # Raises if they were altered.
    # A kill can come between moving the branch and writing that down.
    winners = [one.commit for one in ledger.unfinished if is_win(one.grade, one.confirmation)]
    tip = await site.read_ref(campaign.ref)
    is_unborn = tip is None and ledger.calibration is None
    if not is_unborn and tip not in (ledger.best, *winners):
        raise UserError(
            f"{refusal}: its branch has moved. To put it back: "
            f"git update-ref {campaign.ref} {ledger.best}"
        )
    await _with_model(site.bus, site.settings, campaign)
