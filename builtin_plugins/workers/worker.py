"""One worker, from its worktree to its report. However it ends, its work is merged or kept."""

import os
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import trio

from clio_coder.builtin_plugins.common.text import counted, head_and_tail, one_line
from clio_coder.builtin_plugins.workers.declared import FleetLimits
from clio_coder.builtin_plugins.workers.merging import merge, without_bytecode
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe
from clio_coder.schemas import worktrees
from clio_coder.schemas.agent import Assign, Tell, TurnOutcome
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import (
    Authority,
    CloseSession,
    ModelChoice,
    Notice,
    OpenSession,
    Session,
)

State = Literal["waiting", "working", "done", "failed", "stopped", "not merged", "not started"]
MAX_ANSWER_BYTES = 8000
ROLE = (
    "You are a worker: do the one task that follows. Nobody can answer questions. Your last "
    "message is all that the main agent sees, so say there what you did and found."
)
IN_WORKTREE = (
    "Your folder is a copy of {}. Where the task names a path in there, use your copy. Large "
    "ignored data is linked, read-only. Your changes are merged, but not ignored files or those "
    "in submodules, which are kept."
)


class Terms(NamedTuple):
    """What the workers of one dispatch have in common."""

    parent: Session
    agent: str
    instructions: str
    authority: Authority
    choice: ModelChoice
    in_worktree: bool
    workspace_lock: trio.Lock
    """Held to copy the parent's workspace or change it, so that no copy has half of a merge."""


class Worker:
    def __init__(self, bus: Bus, terms: Terms, task: str, changed: Callable[[], None]) -> None:
        self._bus, self._terms, self._changed = bus, terms, changed
        self._settings = terms.parent.settings
        self._tree: worktrees.Worktree | None = None
        self._change: worktrees.Change | None = None
        self.task = task
        self.state: State = "waiting"
        self.session: Session | None = None
        self.problem = ""
        self.outcome = TurnOutcome("interrupted")
        self.files = ""
        """What became of the files that it changed."""

    def report(self) -> str:
        parts = (self.problem, self.files, head_and_tail(self.outcome.text, MAX_ANSWER_BYTES))
        return "\n".join(filter(None, parts))

    def facts(self) -> dict[str, object]:
        session_id = self.session.id if self.session else None
        return {"task": self.task, "state": self.state, "session": session_id}

    async def run(self, handed_on: str = "") -> None:
        self._enter("working")
        ending: State = "stopped"
        try:
            await self._work(handed_on)
            ending = "done" if await self._bring_home() else "not merged"
        except Exception as error:
            ending, self.problem = "failed", describe(error)
        finally:
            with trio.CancelScope(shield=True):
                await self._put_away(is_merged=ending == "done")
            self._enter(ending)

    def _enter(self, state: State) -> None:
        self.state = state
        self._changed()

    async def _work(self, handed_on: str) -> None:
        bus, terms = self._bus, self._terms
        seconds = self._settings.of(FleetLimits).internal_run_timeout_ms / 1000
        self.session = session = await self._open()
        try:
            place = IN_WORKTREE.format(terms.parent.workspace) if self._tree else ""
            notes = (ROLE, place, terms.instructions)
            await bus.request(Tell(session.id, "\n".join(filter(None, notes))))
            with trio.move_on_after(seconds) as clock:
                self.outcome = await bus.request(Assign(session.id, self.task + handed_on))
        finally:
            with trio.CancelScope(shield=True):
                await bus.request(CloseSession(session.id))
        if clock.cancelled_caught:
            raise UserError(f"It ran out of its {seconds:g} s (fleet.limits.internalRunTimeoutMs).")
        if self.outcome.ending != "done":
            raise UserError(self.outcome.error or "It was interrupted.")

    async def _open(self) -> Session:
        terms, parent = self._terms, self._terms.parent
        if terms.in_worktree:
            name = f"worker-{os.urandom(4).hex()}"
            async with terms.workspace_lock:
                self._tree = await self._bus.request(
                    worktrees.CreateWorktree(
                        self._settings, parent.workspace, name, with_uncommitted=True
                    )
                )
        opening = OpenSession(
            self._tree.workspace if self._tree else parent.workspace,
            parent_id=parent.id,
            is_worktree=terms.in_worktree,
            authority=terms.authority,
            choice=terms.choice,
            agent=terms.agent,
        )
        return await self._bus.request(opening)

    async def _commit(self, tree: worktrees.Worktree) -> worktrees.Change:
        if self._change is None:
            commit = worktrees.CommitWorktree(self._settings, tree.name, one_line(self.task, 72))
            self._change = without_bytecode(await self._bus.request(commit))
        return self._change

    async def _bring_home(self) -> bool:
        if not (self._tree and self.session):
            return True
        change = await self._commit(self._tree)
        if change.changed or change.left_out:
            try:
                async with self._terms.workspace_lock:
                    await merge(self._bus, self.session, self._tree, change)
            except UserError as error:
                self.problem = str(error)
                return False
        self.files = f"Merged {_listed(change.changed)}." if change.changed else "Nothing to merge."
        return True

    async def _put_away(self, *, is_merged: bool) -> None:
        if (tree := self._tree) is None:
            return
        try:
            # With no session, nobody has worked in it.
            kept = await self._describe_kept(tree, is_merged=is_merged) if self.session else ""
            if not kept:
                await self._bus.request(
                    worktrees.RemoveWorktree(self._settings, tree.name, recorded=True)
                )
                return
        except Exception as error:
            kept = f"Its worktree stays at {tree.path}: {describe(error)}"
        self.files = f"{self.files} {kept}".strip()
        notice = f"Worker “{one_line(self.task, 40)}”: {self.files}"
        self._bus.publish(Notice(self._terms.parent.id, notice, "warning"))

    async def _describe_kept(self, tree: worktrees.Worktree, *, is_merged: bool) -> str:
        """Say what only the worktree holds, if anything."""
        change, said = await self._commit(tree), []
        if change.outputs:
            left = _listed(change.outputs)
            said.append(f"What git ignores or a submodule holds, {left}, is kept in {tree.path}.")
        if not is_merged and (paths := change.changed + change.left_out):
            said.append(f"Its work on {_listed(paths)} is kept in {tree.path}.")
            said.append(f"To see it: git show {change.commit[:12]}")
        return " ".join(said)


def _listed(paths: Sequence[str]) -> str:
    return f"{counted(len(paths), 'file')} ({one_line(', '.join(paths), 600)})"
