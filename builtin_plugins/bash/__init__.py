"""Runs shell commands."""

from functools import cache
from typing import TYPE_CHECKING

from clio_coder.builtin_plugins.bash.requests import Bash, Jobs
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import sessions, views
from clio_coder.schemas.agent import Wake
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Command, Envelope, Manifest
from clio_coder.schemas.sandbox import FindUnpushedSecrets, ReviewAftermath, Spawn
from clio_coder.schemas.tools import CallTool, Tool, ToolOutput

if TYPE_CHECKING:
    from clio_coder.builtin_plugins.bash.jobs import JobTable


@hookimpl
def manifest() -> Manifest:
    envelope = Envelope(
        sends=(
            *(Spawn, ReviewAftermath, FindUnpushedSecrets, ToolOutput, sessions.Notice),
            *(views.ViewShown, views.ViewCleared),
            *(sessions.OpenSession, sessions.ChangeSession, sessions.CloseSession, CallTool),
        ),
        sends_if_served=(Wake,),
        handles=(
            *(Bash, Jobs, views.RunSlashCommand, views.Act),
            *(sessions.PrepareSession, sessions.WarnOfClosing),
        ),
        overhears=(sessions.SessionClosed,),
    )
    return Manifest("Runs shell commands", envelope)


@hookimpl
def tools(session: sessions.Session) -> list[Tool]:
    return [Tool("bash", Bash), Tool("jobs", Jobs, on_demand=True, gist="background commands")]


@hookimpl
def slash_commands() -> list[views.SlashCommand]:
    hint = "[follow N | stop N]"
    return [views.SlashCommand("jobs", "List, follow and stop jobs", hint, yields=True)]


@hookimpl
def commands() -> list[Command]:
    return [
        Command("job", "kept:run", "Run a job that outlives its conversation (for our own use)")
    ]


@hookimpl
def connect(bus: Bus) -> None:
    @cache
    def jobs() -> "JobTable":
        from clio_coder.builtin_plugins.bash.jobs import JobTable

        return JobTable(bus)

    async def run(request: Bash) -> ToolResult:
        from clio_coder.builtin_plugins.bash.command import run_in_foreground

        if request.call.session.origin == bus.name:
            from clio_coder.builtin_plugins.bash.kept import run_and_log

            return await run_and_log(bus, request)
        return await (jobs().start(request) if request.is_job else run_in_foreground(bus, request))

    async def prepare(request: sessions.PrepareSession) -> None:
        if (request.session.folder / "jobs").exists():
            await jobs().adopt(request.session)

    async def forget(event: sessions.SessionClosed) -> None:
        if jobs.cache_info().currsize:
            await jobs().forget(event)

    bus.handle(Bash, run)
    bus.handle(sessions.PrepareSession, prepare)
    bus.handle(Jobs, lambda request: jobs().manage(request))
    bus.handle(views.RunSlashCommand, lambda request: jobs().command(request))
    bus.handle(views.Act, lambda request: jobs().act(request))
    bus.handle(sessions.WarnOfClosing, lambda request: jobs().warn(request))
    bus.listen(sessions.SessionClosed, forget)
