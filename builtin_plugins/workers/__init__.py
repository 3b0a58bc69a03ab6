"""Workers: child sessions that take tasks off the agent, each in its own sandbox and worktree."""

from functools import partial

from clio_coder.builtin_plugins.workers import declared
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import worktrees
from clio_coder.schemas.agent import Assign, Interrupt, PromptSection, RequireTool, Tell
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Envelope, Manifest
from clio_coder.schemas.rewind import RecordChanges
from clio_coder.schemas.sessions import CloseSession, GetSession, Notice, OpenSession, Session
from clio_coder.schemas.settings import Section
from clio_coder.schemas.tools import AdmitCall, Tool, VetCall
from clio_coder.schemas.views import Response, RunSlashCommand, SlashCommand, ViewCleared, ViewShown


@hookimpl
def manifest() -> Manifest:
    envelope = Envelope(
        sends=(
            *(OpenSession, GetSession, CloseSession, Assign, Tell, RequireTool, Interrupt),
            *(VetCall, RecordChanges, Notice, ViewShown, ViewCleared),
        ),
        sends_if_served=(
            *(worktrees.FindRepository, worktrees.CreateWorktree, worktrees.CommitWorktree),
            *(worktrees.DiffCommits, worktrees.ApplyPatch, worktrees.RemoveWorktree),
        ),
        handles=(declared.Dispatch, RunSlashCommand),
        guards=((AdmitCall, "hooks"),),
    )
    return Manifest("Gives tasks to workers, and merges what they make", envelope)


@hookimpl
def tools(session: Session) -> list[Tool]:
    return [Tool("dispatch", declared.Dispatch)]


@hookimpl
def slash_commands(session: Session) -> list[SlashCommand]:
    commands = [
        SlashCommand("run", "Give a task to a worker", "<agent> <task>"),
        SlashCommand("review", "Have changes reviewed", "[branch | commit]", yields=True),
    ]
    return commands if _may_dispatch(session) else []


@hookimpl
def prompt_sections(session: Session) -> list[PromptSection]:
    from clio_coder.builtin_plugins.common.project_files import has_any_folder

    if not (_may_dispatch(session) and has_any_folder(session, "agents")):
        return []
    from clio_coder.builtin_plugins.workers.agents import introduce

    return [PromptSection("agents", introduce(session))]


@hookimpl
def settings_sections() -> list[type[Section]]:
    return [
        *(declared.FleetSettings, declared.DefaultRoute),
        *(declared.FleetLimits, declared.FleetPermissions),
    ]


@hookimpl
def connect(bus: Bus) -> None:
    # The guard wakes us in every session that calls a tool, and most of them never dispatch.
    from clio_coder.builtin_plugins.workers.guard import admit

    async def dispatch(request: declared.Dispatch) -> ToolResult:
        from clio_coder.builtin_plugins.workers.crew import Crew

        return await Crew(bus, request).run()

    async def run(command: RunSlashCommand) -> Response:
        from clio_coder.builtin_plugins.workers.slash import answer

        return await answer(bus, command)

    bus.guard(AdmitCall, "hooks", partial(admit, bus))
    bus.handle(declared.Dispatch, dispatch)
    bus.handle(RunSlashCommand, run)


def _may_dispatch(session: Session) -> bool:
    allowed, denied = session.authority.tools, session.authority.denied_tools
    return "dispatch" not in denied and (allowed is None or "dispatch" in allowed)
