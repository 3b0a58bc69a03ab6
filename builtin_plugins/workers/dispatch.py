"""One dispatch of workers, from the `dispatch` tool, `/run` or `/review`."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import pygit2
import trio

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.common.workspace import is_valid_pattern
from clio_coder.builtin_plugins.workers import contract
from clio_coder.builtin_plugins.workers.agents import choose_model, describe_agents, find_agent
from clio_coder.builtin_plugins.workers.worker import Worker, WorkerSpec
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import views
from clio_coder.schemas.agent import Interrupt, RequireTool
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.sandbox import SandboxSettings
from clio_coder.schemas.sessions import Authority
from clio_coder.schemas.views import Response, RunSlashCommand, View
from clio_coder.schemas.worktrees import FindRepository

NOT_FOR_WORKERS = frozenset({"dispatch", "ask_user"})
BAND = "progress"
MAX_GLOBS = 500
REVIEW = (
    'Dispatch this task, word for word, to the agent reviewer: "Review {}. Read the code around '
    'each change too." Then give the user its findings, and change nothing.'
)
TRUNKS = ("main", "master", "origin/HEAD", "develop")


class WorkerGroup:
    def __init__(self, bus: Bus, request: contract.Dispatch) -> None:
        self._bus, self._request, self._parent = bus, request, request.call.session
        self._workers: list[Worker] = []
        self._note = ""

    async def run(self) -> ToolResult:
        request, spec = self._request, await self._make_spec()
        self._workers = [
            Worker(self._bus, spec, task, self._show_progress) for task in request.tasks
        ]
        shares_files = not (spec.in_worktree or spec.authority.read_only)
        if shares_files and len(self._workers) > 1:
            self._note = "With no worktrees, the workers ran one at a time in the workspace."
        try:
            if shares_files or request.mode in ("sequential", "pipeline"):
                await self._run_in_sequence()
            else:
                await self._run_in_parallel()
        finally:
            for worker in self._workers:
                if worker.state == "waiting":
                    worker.state = "not started"
            self._show_progress()
            self._bus.publish(views.ViewCleared(self._parent.id, self._bus.name, BAND))
        for worker in self._workers:
            # Or else the agent could get round a stop for permission by dispatching again.
            if worker.outcome.ending == "halted":
                await self._bus.request(Interrupt(self._parent.id, worker.outcome.error))
        facts = [worker.facts() for worker in self._workers]
        is_error = any(worker.state != "done" for worker in self._workers)
        calls = sum(worker.outcome.calls for worker in self._workers)
        return ToolResult(self._report(), is_error, details={"workers": facts}, calls_within=calls)

    async def _make_spec(self) -> WorkerSpec:
        request, parent, settings = self._request, self._parent, self._parent.settings
        name = request.agent or "coder"
        agent = find_agent(parent, name)
        asked = contract.Profile(request.target, request.model)
        choice = choose_model(settings, name, agent, asked)
        scope = _checked_scope(request.scope, str(parent.workspace))
        authority = Authority(
            read_only=request.read_only or agent.read_only or parent.authority.read_only,
            network=settings.of(SandboxSettings).sandbox_network,
            tools=agent.allowed_tools,
            denied_tools=NOT_FOR_WORKERS | agent.denied_tools,
            scope=(scope,) if scope else (),
            max_calls=settings.of(contract.FleetLimits).tool_calls_per_run,
        )
        in_worktree = not authority.read_only and await self._uses_worktrees()
        return WorkerSpec(
            parent, name, agent.instructions, authority, choice, in_worktree, trio.Lock()
        )

    async def _uses_worktrees(self) -> bool:
        bus, parent, wanted = self._bus, self._parent, self._request.worktree
        if wanted is False:
            return False
        find = FindRepository(parent.settings, parent.workspace)
        repository = await bus.request(find) if bus.serves(FindRepository) else None
        is_possible = bool(repository and repository.head)
        if wanted and not is_possible:
            raise UserError(
                "Nothing ran: a worktree needs a git repository with a commit. Leave out "
                "`worktree`, and the workers take turns in the workspace itself."
            )
        return is_possible

    async def _run_in_parallel(self) -> None:
        limit = self._parent.settings.of(contract.FleetSettings).concurrency
        waiting = iter(self._workers)

        async def work_through() -> None:
            for worker in waiting:
                await trio.lowlevel.checkpoint_if_cancelled()
                await worker.run()

        async with trio.open_nursery() as nursery:
            for _ in self._workers[: contract.AUTO_CONCURRENCY if limit == "auto" else limit]:
                nursery.start_soon(work_through)

    async def _run_in_sequence(self) -> None:
        previous_report = ""
        for worker in self._workers:
            await trio.lowlevel.checkpoint_if_cancelled()
            await worker.run(previous_report)
            if self._request.mode == "pipeline":
                if worker.state != "done":
                    return
                previous_report = f"\n\nThe worker before you reported:\n{worker.report()}"

    def _report(self) -> str:
        reports = [
            f"Worker {number}, {worker.state}: {one_line(worker.task, 60)}\n{worker.report()}"
            for number, worker in enumerate(self._workers, 1)
        ]
        return "\n\n".join(filter(None, map(str.strip, (self._note, *reports))))

    def _show_progress(self) -> None:
        self._request.call.keep_partial(self._report())
        states = Counter(worker.state for worker in self._workers)
        label = "Workers: " + ", ".join(f"{count} {state}" for state, count in states.items())
        ended = states.total() - states["waiting"] - states["working"]
        rows = tuple((one_line(w.task, 60), w.state, w.files) for w in self._workers)
        table, name = views.Table(("Task", "State", "Files"), rows), self._bus.name
        for view in (
            View(name, BAND, views.Meter(ended, states.total(), label), slot="band"),
            View(name, "outcomes", table, "Last dispatch", slot="dashboard"),
        ):
            self._bus.publish(views.ViewShown(self._parent.id, view))


def _checked_scope(globs: tuple[str, ...], workspace: str) -> tuple[str, ...]:
    if len(globs) > MAX_GLOBS:
        raise UserError(f"Nothing ran: `scope` takes at most {MAX_GLOBS} globs. Name folders.")
    scope = tuple(_from_workspace(glob, workspace) for glob in globs)
    for glob in scope:
        if not is_valid_pattern(glob):
            raise UserError(
                f"Nothing ran: {one_line(glob, 80)!r} in `scope` matches no file. "
                "Give globs such as src/**."
            )
    return scope


def _from_workspace(glob: str, workspace: str) -> str:
    """Models often give a whole path, which would match nothing."""
    return f".{glob.removeprefix(workspace)}" if f"{glob}/".startswith(f"{workspace}/") else glob


async def dispatch(bus: Bus, request: contract.Dispatch) -> ToolResult:
    return await WorkerGroup(bus, request).run()


async def run_command(bus: Bus, command: RunSlashCommand) -> Response:
    session, words = command.session, command.arguments.split()
    if len(words) < 2:
        agents = views.Pairs(
            tuple(views.Pair(*agent) for agent in describe_agents(session).items())
        )
        return Response("Usage: /run <agent> <task>", View(bus.name, "agents", agents, "Agents"))
    find_agent(session, words[0])
    # As a turn, it can be stopped and steered, and the judge hears the task in the user's words.
    await bus.request(RequireTool(session.id, "dispatch"))
    return Response(submit=f"Dispatch that task, word for word, to the agent {words[0]}.")


async def review_command(bus: Bus, command: RunSlashCommand) -> Response:
    subject = await trio.to_thread.run_sync(
        _review_subject, command.session.workspace, command.arguments
    )
    await bus.request(RequireTool(command.session.id, "dispatch"))
    return Response(submit=REVIEW.format(subject))


def _review_subject(workspace: Path, name: str) -> str:
    if not (found := pygit2.discover_repository(workspace)):
        raise UserError("There is no git repository here. To have files read: /run reviewer TASK")
    repository = pygit2.Repository(found)
    if not name:
        with suppress(pygit2.GitError):  # It can't read a sparse index.
            if not repository.status():
                raise UserError("Nothing is uncommitted. Name a branch or a commit: /review NAME")
        return "the uncommitted work: `git diff HEAD`, and the new files in `git status`"
    if not (commit := _commit(repository, name)):
        raise UsageError(f"There is no branch or commit {one_line(name, 80)!r}.")
    if name not in list(repository.branches):
        return f"the commit `git show {commit}`"
    head = _commit(repository, "HEAD")
    trunk = next(filter(None, (_commit(repository, trunk) for trunk in TRUNKS)), head)
    # A trunk is named as what to compare with. Any other branch is what to review.
    is_trunk = commit == trunk or name.rpartition("/")[2] in (*TRUNKS, "HEAD")
    base, tip = (commit, head) if is_trunk else (trunk, commit)
    if not (base and tip) or repository.merge_base(base, tip) == tip:
        raise UserError(f"There are no commits to review between {name} and the rest.")
    return f"the branch's changes: `git diff {base}...{tip}`"


def _commit(repository: pygit2.Repository, name: str) -> pygit2.Oid | None:
    try:
        return repository.revparse_single(name).peel(pygit2.Commit).id
    except (KeyError, ValueError, pygit2.GitError):
        return None
