"""`/run` and `/review`: the user picks the agent and the task."""

from contextlib import suppress
from pathlib import Path

import pygit2
import trio

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.workers.agents import describe_agents, find_agent
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import RequireTool
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.views import Pair, Pairs, Response, RunSlashCommand, View

REVIEW = (
    'Dispatch this task, word for word, to the agent reviewer: "Review {}. Read the code around '
    'each change too." Then give the user its findings, and change nothing.'
)
TRUNKS = ("main", "master", "origin/HEAD", "develop")


async def answer(bus: Bus, command: RunSlashCommand) -> Response:
    session, words = command.session, command.arguments.split()
    if command.name == "review":
        subject = await trio.to_thread.run_sync(_subject, session.workspace, command.arguments)
        await bus.request(RequireTool(session.id, "dispatch"))
        return Response(submit=REVIEW.format(subject))
    if len(words) < 2:
        agents = Pairs(tuple(Pair(*agent) for agent in describe_agents(session).items()))
        return Response("Usage: /run <agent> <task>", View(bus.name, "agents", agents, "Agents"))
    find_agent(session, words[0])
    # As a turn, it can be stopped and steered, and the judge hears the task in the user's words.
    await bus.request(RequireTool(command.session.id, "dispatch"))
    return Response(submit=f"Dispatch that task, word for word, to the agent {words[0]}.")


def _subject(workspace: Path, name: str) -> str:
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
    base, tip = (
        (commit, head)
        if commit == trunk or name.rpartition("/")[2] in (*TRUNKS, "HEAD")
        else (trunk, commit)
    )
    if not (base and tip) or repository.merge_base(base, tip) == tip:
        raise UserError(f"There are no commits to review between {name} and the rest.")
    return f"the branch's changes: `git diff {base}...{tip}`"


def _commit(repository: pygit2.Repository, name: str) -> pygit2.Oid | None:
    try:
        return repository.revparse_single(name).peel(pygit2.Commit).id
    except (KeyError, ValueError, pygit2.GitError):
        return None
