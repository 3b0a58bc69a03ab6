"""One worker, from its worktree to its report, and the merge of its changes."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.fs import is_under, open_to_read, resolved
from clio_coder.builtin_plugins.common.text import counted, head_and_tail, one_line
from clio_coder.builtin_plugins.common.workspace import is_in_scope
from clio_coder.builtin_plugins.workers.contract import FleetLimits
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe
from clio_coder.schemas import sessions, worktrees
from clio_coder.schemas.agent import AddNote, Assign, TurnOutcome
from clio_coder.schemas.conversation import ToolCall
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.rewind import ChangeRecorder, FileChange, NotSaved, RecordChanges
from clio_coder.schemas.sessions import Authority, ModelChoice, Session
from clio_coder.schemas.tools import VetCall
from clio_coder.schemas.worktrees import ApplyPatch, Change, CreateWorktree, DiffCommits, Worktree

MAX_FILES = 500
MAX_FILE_BYTES = 8 << 20
BYTECODE = "/__pycache__/"
"""Where git doesn't ignore it, any two workers that ran the tests would conflict over it."""
State = Literal["waiting", "working", "done", "failed", "stopped", "not merged", "not started"]
MAX_ANSWER_BYTES = 8000
ROLE = (
    "You are a worker: do the one task that follows. Nobody can answer questions. Your last "
    "message is all that the main agent sees, so say there what you did and found."
)
IN_WORKTREE = (
    "Your folder is a copy of {}. Where the task names a path in there, use your copy. Add to "
    "PYTHONPATH, never replace it. Your changes are merged, unless they touch a submodule. Ignored "
    "files that you make are kept."
)


class WorkerSpec(NamedTuple):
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
    """One task in a child session. However it ends, its work is merged or kept."""

    def __init__(
        self, bus: Bus, spec: WorkerSpec, task: str, on_change: Callable[[], None]
    ) -> None:
        self._bus, self._spec, self._on_change = bus, spec, on_change
        self._settings = spec.parent.settings
        self._tree: Worktree | None = None
        self._change: Change | None = None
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

    async def run(self, previous_report: str = "") -> None:
        self._set_state("working")
        ending: State = "stopped"
        try:
            await self._run_session(previous_report)
            ending = "done" if await self._merge_changes() else "not merged"
        except Exception as error:
            ending, self.problem = "failed", describe(error)
        finally:
            with trio.CancelScope(shield=True):
                await self._clean_up(is_merged=ending == "done")
            self._set_state(ending)

    def _set_state(self, state: State) -> None:
        self.state = state
        self._on_change()

    async def _run_session(self, previous_report: str) -> None:
        bus, spec = self._bus, self._spec
        seconds = self._settings.of(FleetLimits).internal_run_timeout_ms / 1000
        self.session = session = await self._open()
        try:
            place = IN_WORKTREE.format(spec.parent.workspace) if self._tree else ""
            notes = (ROLE, place, *_caveats(self._tree), spec.instructions)
            await bus.request(AddNote(session.id, "\n".join(filter(None, notes))))
            with trio.move_on_after(seconds) as deadline:
                self.outcome = await bus.request(Assign(session.id, self.task + previous_report))
        finally:
            with trio.CancelScope(shield=True):
                await bus.request(sessions.CloseSession(session.id))
        if deadline.cancelled_caught:
            raise UserError(f"It ran out of its {seconds:g} s (fleet.limits.internalRunTimeoutMs).")
        if self.outcome.ending != "done":
            raise UserError(self.outcome.error or "It was interrupted.")

    async def _open(self) -> Session:
        spec, parent = self._spec, self._spec.parent
        if spec.in_worktree:
            name = f"worker-{os.urandom(4).hex()}"
            create = CreateWorktree(self._settings, parent.workspace, name, with_uncommitted=True)
            async with spec.workspace_lock:
                self._tree = await self._bus.request(create)
        opening = sessions.OpenSession(
            self._tree.workspace if self._tree else parent.workspace,
            parent_id=parent.id,
            is_worktree=spec.in_worktree,
            authority=spec.authority,
            choice=spec.choice,
            agent=spec.agent,
        )
        return await self._bus.request(opening)

    async def _commit(self, tree: Worktree) -> Change:
        if self._change is None:
            commit = worktrees.CommitWorktree(self._settings, tree.name, one_line(self.task, 72))
            change = await self._bus.request(commit)
            changed = tuple(path for path in change.changed if BYTECODE not in f"/{path}")
            self._change = replace(change, changed=changed)
        return self._change

    async def _merge_changes(self) -> bool:
        """Merge what it changed in its worktree, and return whether that went through."""
        if not (self._tree and self.session):
            return True
        change = await self._commit(self._tree)
        if change.changed or change.left_out or change.in_submodules:
            try:
                async with self._spec.workspace_lock:
                    await _merge(self._bus, self.session, self._tree, change)
            except UserError as error:
                self.problem = str(error)
                return False
        self.files = f"Merged {_listed(change.changed)}." if change.changed else "Nothing to merge."
        return True

    async def _clean_up(self, *, is_merged: bool) -> None:
        if (tree := self._tree) is None:
            return
        try:
            # With no session, nobody has worked in it.
            kept = await self._describe_kept(tree, is_merged=is_merged) if self.session else ""
            if not kept:
                remove = worktrees.RemoveWorktree(self._settings, tree.name, recorded=True)
                await self._bus.request(remove)
                return
        except Exception as error:
            kept = f"Its worktree stays at {tree.path}: {describe(error)}"
        self.files = f"{self.files} {kept}".strip()
        notice = f"Worker “{one_line(self.task, 40)}”: {self.files}"
        self._bus.publish(sessions.Notice(self._spec.parent.id, notice, "warning"))

    async def _describe_kept(self, tree: Worktree, *, is_merged: bool) -> str:
        """Say what only the worktree holds, if anything."""
        change, sentences = await self._commit(tree), []
        if change.outputs:
            left = _listed(change.outputs)
            sentences.append(
                f"What git ignores or a submodule holds, {left}, is kept in {tree.path}."
            )
        if not is_merged and (paths := change.changed + change.left_out):
            sentences.append(f"Its work on {_listed(paths)} is kept in {tree.path}.")
            sentences.append(f"To see it: git show {change.commit[:12]}")
        return " ".join(sentences)


def _caveats(tree: Worktree | None) -> Iterator[str]:
    if tree and tree.linked:
        yield f"Read-only links, so use `find -L` and `grep -R`: {_listed(tree.linked)}."
    if tree and tree.left_out:
        yield f"Missing from the copy, being secret or too large: {_listed(tree.left_out)}."


def _listed(paths: Sequence[str]) -> str:
    return f"{counted(len(paths), 'file')} ({one_line(', '.join(paths), 600)})"


async def _merge(bus: Bus, worker: Session, tree: Worktree, change: Change) -> None:
    """Take a snapshot and apply all of the change, or apply none of it and raise why.

    A command can change any file in its worktree, unseen by the rules and hooks for file tools.
    So each file goes through admission as the call that would have made it in the parent.
    """
    if change.left_out:
        raise UserError(f"It made a repository, {change.left_out[0]}, which no patch can hold.")
    if change.in_submodules:
        raise UserError(f"It changed {change.in_submodules[0]} in a submodule, so none is merged.")
    if len(change.changed) > MAX_FILES:
        raise UserError(f"It changed more than the {MAX_FILES} files that one merge may have.")
    names = [_checked_name(worker, tree, path) for path in change.changed]
    parent = await bus.request(sessions.GetSession(worker.parent_id or ""))
    settings = parent.settings
    # Which tools the model is offered says nothing of which paths it may change.
    writer = replace(parent, authority=replace(parent.authority, tools=None))
    patch = await bus.request(DiffCommits(settings, parent.workspace, tree.base, change.commit))
    # The last call takes the snapshot, and it is one that overwrites if any does.
    names.sort(key=lambda name: os.path.lexists(parent.workspace / name))
    for name in names:
        calls = await trio.to_thread.run_sync(list, _calls_for(tree.workspace, name))
        for call in calls:
            is_last = name == names[-1] and call is calls[-1]
            if refusal := await bus.request(VetCall(writer, call, is_covered=not is_last)):
                raise UserError(f"{name} is blocked by rule {refusal.rule}: {refusal.reason}")
    files = re.split(rb"(?m)^(?=diff --git )", patch.data)
    data = b"".join(file for file in files if BYTECODE.encode() not in file.partition(b"\n")[0])
    recorder = await bus.request(RecordChanges(parent.id, list))
    try:
        if recorder:
            await trio.to_thread.run_sync(_snapshot, recorder, resolved(parent.workspace), names)
        await bus.request(ApplyPatch(settings, parent.workspace, data))
    finally:
        if recorder:
            recorder.close()


def _snapshot(recorder: ChangeRecorder, workspace: Path, names: list[str]) -> None:
    for name in names:
        path = resolved((workspace / name).parent) / Path(name).name
        missing = [folder for folder in path.parents if not folder.exists()]
        try:
            for changed in (*missing, path):
                recorder.before(FileChange("write", bytes(changed)))
        except NotSaved as error:
            raise UserError(f"{error.__cause__ or error}.") from None


def _checked_name(worker: Session, tree: Worktree, path: str) -> str:
    """Return a path of the repository as the workspace names it."""
    if not is_under(tree.path / path, [tree.workspace]):
        raise UserError(f"{path} lies outside the workspace.")
    name = str((tree.path / path).relative_to(tree.workspace))
    if not is_in_scope(name, worker.authority.scope):
        raise UserError(f"{name} lies outside its scope.")
    return name


def _calls_for(workspace: Path, name: str) -> Iterator[ToolCall]:
    path, call_id = workspace / name, f"merge_{os.urandom(4).hex()}"
    # Left bare, a name that begins with ~ would be taken for a home.
    spelled = f"./{name}" if name.startswith("~") else name
    is_there = resolved(path.parent) == path.parent and (path.is_symlink() or path.is_file())
    content = _content(path, name) if is_there else ""
    yield ToolCall(call_id, "write", {"path": spelled, "content": content})
    if not is_there:
        yield ToolCall(f"{call_id}_rm", "bash", {"command": shlex.join(["rm", "--", f"./{name}"])})


def _content(path: Path, name: str) -> str:
    if path.is_symlink():
        return ascii(os.readlink(path))
    with open_to_read(path, os.O_NOFOLLOW | os.O_NONBLOCK) as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise UserError(f"{name} is larger than the {MAX_FILE_BYTES >> 20} MiB that a merge takes.")
    return data.decode(errors="replace")
