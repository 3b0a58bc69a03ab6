"""Everything that can be refused before a match costs anything."""

import math
import random

from clio_coder.builtin_plugins.arena.store import VERSION, Contender, MatchFile, new_id
from clio_coder.builtin_plugins.common.reserve import require_snapshot_reserve
from clio_coder.builtin_plugins.common.text import counted, encodable, one_line, timestamp
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.arena import RunMatch
from clio_coder.schemas.errors import BadValue, UsageError
from clio_coder.schemas.models import ResolveRoute
from clio_coder.schemas.sessions import ModelChoice
from clio_coder.schemas.settings import Settings
from clio_coder.schemas.worktrees import FindRepository

SEEDS = 1 << 32


async def plan(bus: Bus, settings: Settings, request: RunMatch) -> MatchFile:
    _check(request)
    contenders = []
    for index, name in enumerate(request.contenders):
        target, _, model = encodable(name).partition("/")
        if not (target and model):
            raise UsageError(f"The contender {one_line(name)} must be spelled target/model.")
        await bus.request(ResolveRoute(settings, ModelChoice(target, model), passive=True))
        contenders.append(Contender(target, model, index))
    base, notes = await _baseline(bus, settings, request)
    if request.check and base is None:
        rule = "needs worktrees: a repository with a commit, and no"
        field = "Check to run afterwards"
        raise BadValue("--check", field, f"{rule} --read-only", f"{rule} “Answers only”")
    if base:
        require_snapshot_reserve(settings, "Free some space, or run a read-only match.")
    seed = random.SystemRandom().randrange(SEEDS) if request.seed is None else request.seed
    return MatchFile(
        schema_version=VERSION,
        id=new_id(),
        created_at=timestamp(),
        status="running",
        prompt=encodable(request.prompt),
        seed=seed,
        order=tuple(random.Random(seed).sample(range(len(contenders)), len(contenders))),
        contenders=tuple(contenders),
        isolation="worktree" if base else "read-only",
        suite=request.suite and encodable(request.suite),
        baseline_sha=base,
        check=request.check,
        notes=notes,
    )


def _check(request: RunMatch) -> None:
    names = request.contenders
    if not 2 <= len(names) <= 4:
        rule = "must be given for two to four contenders, each as target/model"
        raise BadValue("--contender", "Contenders", rule, "must be two to four")
    if twice := next((name for name in names if names.count(name) > 1), None):
        rule = f"names {one_line(twice)} twice, and a model can't play itself"
        raise BadValue("--contender", "Contenders", rule)
    if not request.prompt.strip():
        rule = 'is missing. End the command with: -- "the task"'
        raise BadValue("The prompt", "Task", rule, "must not be empty")
    if not 0 < request.timeout_seconds < math.inf:
        rule = "must be a positive number of seconds"
        raise BadValue("--timeout", "Time limit (minutes)", rule, "must be above 0")
    if not 0 <= (request.max_cost_usd or 0) < math.inf:
        raise BadValue("--max-cost-usd", "Cost limit for each ($)", "must be a number, 0 or more")
    if not 0 <= (request.seed or 0) < SEEDS:
        raise UsageError(f"--seed must lie between 0 and {SEEDS - 1}.")


async def _baseline(
    bus: Bus, settings: Settings, request: RunMatch
) -> tuple[str | None, tuple[str, ...]]:
    if request.read_only:
        return None, ()
    repository = await bus.request(FindRepository(settings, request.workspace))
    if repository is None or repository.head is None:
        return None, ("This folder has no git commit, so the contenders could only read.",)
    if repository.uncommitted:
        files = counted(len(repository.uncommitted), "file")
        return repository.head, (f"The match began at HEAD, without your changes to {files}.",)
    return repository.head, ()
