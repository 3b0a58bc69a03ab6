"""Checks and runs one match, from its worktrees to its saved diffs."""

import math
import os
import random
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.arena.store import (
    STOPPED,
    VERSION,
    Contender,
    MatchFile,
    MatchStore,
)
from clio_coder.builtin_plugins.common.text import counted, encodable, one_line, timestamp
from clio_coder.builtin_plugins.common.workspace import overlaps, require_snapshot_reserve
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe
from clio_coder.schemas import sessions, worktrees
from clio_coder.schemas.agent import Assign
from clio_coder.schemas.arena import CheckSummary, MatchProgress, RunMatch
from clio_coder.schemas.checks import FindOutputs, FrozenCheck, RunCheck
from clio_coder.schemas.conversation import AssistantMessage, ToolMessage
from clio_coder.schemas.errors import BadValue, UsageError, UserError
from clio_coder.schemas.models import ResolveRoute
from clio_coder.schemas.settings import Settings

MAX_LISTED_FILES = 200
SEEDS = 1 << 32


@dataclass
class Participant:
    """A contender while its match runs."""

    label: str
    contender: Contender
    tree: worktrees.Worktree | None = None
    session: sessions.Session | None = None
    change: worktrees.Change | None = None
    """Set once its diff is saved."""

    def record(self, **facts: Any) -> None:
        self.contender = replace(self.contender, facts=replace(self.contender.facts, **facts))

    def end(self, status: str, error: str) -> None:
        self.contender = replace(self.contender, status=status)
        self.record(error=self.without_paths(error))

    def without_paths(self, text: str) -> str:
        return encodable(text.replace(str(self.tree.path), ".") if self.tree else text)


class MatchRunner:
    def __init__(
        self,
        bus: Bus,
        settings: Settings,
        request: RunMatch,
        match: MatchFile,
        check: FrozenCheck | None,
    ) -> None:
        self._bus, self._settings, self._request, self._check = bus, settings, request, check
        self._store, self._match = MatchStore(settings.project_root), match
        self._participants = [Participant(label, one) for label, one in match.labelled.items()]
        self._notes = list(match.notes)
        self._finished = 0
        self._old_outputs: tuple[str, ...] | None = None
        self._output_notes: dict[str, str] = {}

    async def run(self) -> MatchFile:
        with ExitStack() as held:
            try:
                for participant in self._participants:
                    await self._prepare(participant)
                held.enter_context(self._store.run_lock(self._match.id))
                self._save()
            except BaseException:
                await self._clean_up()
                raise
            ran_to_end = False
            try:
                async with trio.open_nursery() as nursery:
                    for participant in self._participants:
                        nursery.start_soon(self._run_contender, participant)
                # One at a time, and with no contender at work, so that none is timed under load.
                for participant in self._participants:
                    await self._run_check(participant)
                ran_to_end = True
            finally:
                await self._clean_up()
                self._conclude(ran_to_end)
        return self._match

    async def _prepare(self, participant: Participant) -> None:
        request, base, contender = self._request, self._match.baseline_sha, participant.contender
        if base:
            name = f"arena-{self._match.id}-{participant.label}"
            creation = worktrees.CreateWorktree(self._settings, request.workspace, name, base)
            participant.tree = await self._bus.request(creation)
        authority = sessions.Authority(
            read_only=not base,
            denied_tools=frozenset({"dispatch"}),
            max_cost_usd=request.max_cost_usd,
        )
        open_session = sessions.OpenSession(
            participant.tree.workspace if participant.tree else request.workspace,
            project_root=self._settings.project_root,
            is_worktree=bool(base),
            autonomy=request.autonomy,
            authority=authority,
            choice=sessions.ModelChoice(contender.target, contender.model),
            listed=False,
        )
        participant.session = await self._bus.request(open_session)
        participant.record(session_id=participant.session.id)

    async def _run_contender(self, participant: Participant) -> None:
        assert participant.session
        session_id = participant.session.id
        started, seconds = trio.current_time(), self._request.timeout_seconds
        ending = "interrupted", ""
        try:
            with trio.move_on_after(seconds) as limit:
                outcome = await self._bus.request(Assign(session_id, self._match.prompt))
                ending = outcome.ending, outcome.error
            if limit.cancelled_caught:
                ending = "timeout", ""
        except Exception as error:
            ending = "failed", describe(error)
        finally:
            participant.end(*ending)
            participant.record(seconds=trio.current_time() - started)
            with trio.CancelScope(shield=True):
                await self._collect(participant, session_id)

    async def _collect(self, participant: Participant, session_id: str) -> None:
        bus = self._bus
        try:
            entries = await bus.request(sessions.ReadJournal(session_id))
            said = [one.text for one in entries if isinstance(one, AssistantMessage) and one.model]
            participant.record(
                answer=participant.without_paths(next(filter(None, reversed(said)), "")),
                calls=sum(isinstance(one, ToolMessage) for one in entries),
                usage=(await bus.request(sessions.GetSessionTotals(session_id))).with_children,
            )
            journal = await bus.request(sessions.ExportSession(session_id, "jsonl"))
            await bus.request(sessions.CloseSession(session_id))
            if participant.tree:
                await self._save_diff(participant, participant.tree)
            self._store.save_part(self._match, participant.contender, "ndjson", journal.encode())
            self._finished += 1
            self._save()
        except (UserError, OSError) as error:
            participant.end("failed", f"Its work could not be saved: {describe(error)}")

    async def _save_diff(self, participant: Participant, tree: worktrees.Worktree) -> None:
        bus, settings = self._bus, self._settings
        change = await bus.request(worktrees.CommitWorktree(settings, tree.name, tree.name))
        diff = worktrees.DiffCommits(settings, self._request.workspace, tree.base, change.commit)
        patch = await bus.request(diff)
        self._store.save_part(self._match, participant.contender, "diff", patch.data)
        participant.record(in_submodules=change.in_submodules[:MAX_LISTED_FILES])
        if change.outputs:
            arguments = self._match, participant.label, tree.path, change.outputs
            folder = await trio.to_thread.run_sync(self._store.keep_outputs, *arguments)
            participant.record(outputs=tuple(map(encodable, change.outputs[:MAX_LISTED_FILES])))
            self._output_notes[participant.label] = (
                f"{participant.label} made "
                f"{counted(len(change.outputs), 'file')} that no diff holds, "
                f"kept in {encodable(str(folder))}. Applying it adds those that you lack."
            )
        participant.change = change
        participant.record(
            files=len(patch.files),
            added=sum(file.added for file in patch.files),
            removed=sum(file.removed for file in patch.files),
        )

    async def _run_check(self, participant: Participant) -> None:
        check, tree, change = self._check, participant.tree, participant.change
        if not (check and tree and change):
            return
        try:
            if not change.left_out:
                old_results = await self._old_results(check, tree)
                cleaning = worktrees.CleanWorktree(self._settings, tree.name, without=old_results)
                await self._bus.request(cleaning)
            result = await self._bus.request(RunCheck(self._settings, tree.workspace, check))
            passed, problem = result.passed, participant.without_paths(result.problem)
        except (UserError, OSError) as error:
            passed, problem = False, participant.without_paths(describe(error))
        touched = tuple(path for path in change.changed if overlaps(path, check.protected))
        participant.record(check=CheckSummary(check.check.id, passed, problem, touched))

    async def _old_results(self, check: FrozenCheck, tree: worktrees.Worktree) -> tuple[str, ...]:
        if self._old_outputs is None:
            search = FindOutputs(self._settings, self._request.workspace, tree.base, (check,))
            self._old_outputs = await self._bus.request(search) if tree.shared else ()
        return self._old_outputs

    async def _clean_up(self) -> None:
        for participant in self._participants:
            if participant.session:
                with trio.CancelScope(shield=True):
                    await self._bus.request(sessions.CloseSession(participant.session.id))
            if participant.tree:
                is_saved = participant.change is not None and not participant.change.left_out
                removal = worktrees.RemoveWorktree(self._settings, participant.tree.name, is_saved)
                try:
                    self._notes += filter(None, [await self._bus.request(removal)])
                except (UserError, OSError) as error:
                    cause = describe(error)
                    self._notes.append(f"The worktree of {participant.label} stays: {cause}")

    def _conclude(self, ran_to_end: bool) -> None:
        self._notes += (note for _, note in sorted(self._output_notes.items()))
        if not ran_to_end:
            self._notes.append(STOPPED)
        has_entry = any(one.contender.status != "failed" for one in self._participants)
        status = "complete" if ran_to_end and has_entry else "failed"
        self._match = replace(self._match, status=status)
        try:
            self._save()
        except OSError as error:
            # The answers and check results are nowhere else, so the caller must still get them.
            note = f"The result could not be saved, so keep this output. {describe(error)}"
            self._match = replace(self._match, status="failed", notes=(*self._notes, note))

    def _save(self) -> None:
        contenders = sorted((p.contender for p in self._participants), key=lambda one: one.index)
        self._match = replace(self._match, contenders=tuple(contenders), notes=tuple(self._notes))
        match = self._match
        self._store.save(match)
        counts = self._finished, len(contenders)
        self._bus.publish(MatchProgress(self._request.workspace, match.id, match.status, *counts))


async def plan(bus: Bus, settings: Settings, request: RunMatch) -> MatchFile:
    _validate(request)
    contenders = []
    for index, name in enumerate(request.contenders):
        target, _, model = encodable(name).partition("/")
        if not (target and model):
            raise UsageError(f"The contender {one_line(name)} must be spelled target/model.")
        choice = sessions.ModelChoice(target, model)
        await bus.request(ResolveRoute(settings, choice, passive=True))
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
        id=f"m{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}",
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


def _validate(request: RunMatch) -> None:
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
    repository = await bus.request(worktrees.FindRepository(settings, request.workspace))
    if repository is None or repository.head is None:
        return None, ("This folder has no git commit, so the contenders could only read.",)
    if repository.uncommitted:
        files = counted(len(repository.uncommitted), "file")
        return repository.head, (f"The match began at HEAD, without your changes to {files}.",)
    return repository.head, ()
