"""The `verify` tool, and the requests through which campaigns and matches run checks."""

import shlex

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.verify.bench import Bench
from clio_coder.builtin_plugins.verify.catalog import CATALOG
from clio_coder.builtin_plugins.verify.declared import Verify
from clio_coder.builtin_plugins.verify.project import Project, digest_of, top_of
from clio_coder.builtin_plugins.verify.running import run_frozen
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.checks import (
    Check,
    CheckResult,
    FreezeCheck,
    FrozenCheck,
    ListChecks,
    RunCheck,
)
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Confinement, ReviewAftermath, confinement_of
from clio_coder.schemas.tools import Footprint


class Checks:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def list_checks(self, request: ListChecks) -> list[Check]:
        project = Project(request.settings, request.workspace)
        return await trio.to_thread.run_sync(lambda: project.declared + project.discovered)

    async def freeze(self, request: FreezeCheck) -> FrozenCheck:
        project = Project(request.settings, request.workspace)
        return await trio.to_thread.run_sync(lambda: project.freeze(project.find(request.id)))

    async def run(self, request: RunCheck) -> CheckResult:
        frozen = request.check
        if digest_of(frozen) != frozen.digest:
            raise UserError(f"The saved check {frozen.check.id} was altered, so it did not run.")
        top = top_of(request.settings, request.workspace, request.is_worktree)
        confinement = Confinement(request.settings, top, is_worktree=request.is_worktree)
        bench = Bench(self._bus, confinement, top, frozen.folder, is_fresh=True)
        return await run_frozen(bench, frozen)

    async def verify(self, request: Verify) -> ToolResult:
        project = _project_of(request)
        if not request.check:
            return ToolResult(await trio.to_thread.run_sync(_listing, project))
        frozen = await trio.to_thread.run_sync(lambda: project.freeze(_chosen(request, project)))
        confinement, unsandboxed = confinement_of(request.call.session), request.call.unsandboxed
        bench = Bench(self._bus, confinement, project.top, frozen.folder, unsandboxed=unsandboxed)
        result = await run_frozen(bench, frozen)
        review = ReviewAftermath(confinement, result.exit_code, result.output)
        note = "" if unsandboxed else await self._bus.request(review)
        lines = (result.output, note and f"[{note}]", verdict(result))
        details = {**result.details, "exit_code": result.exit_code, "passed": result.passed}
        return ToolResult("\n".join(filter(None, lines)), not result.passed, details=details)


def verdict(result: CheckResult) -> str:
    if result.passed:
        return f"{result.id} passed in {result.seconds:.2f} s."
    return f"{result.id} failed: {result.problem}."


def footprint_of(request: Verify) -> Footprint:
    if not request.check:
        return Footprint("read", "list")
    project = _project_of(request)
    check = _chosen(request, project)
    commands = [*check.provenance, *(one.command for one in project.runs(check) or [check])]
    return Footprint(
        "execute",
        f"{check.id}: {shlex.join(check.command)}",
        command="; ".join(map(shlex.join, commands)),
        cwd=project.folder / check.cwd,
        unsandboxed=request.unsandboxed,
        approved=not request.args,
    )


def _project_of(request: Verify) -> Project:
    session = request.call.session
    return Project(session.settings, session.workspace, session.is_worktree)


def _chosen(request: Verify, project: Project) -> Check:
    check = project.find(request.check)
    if not request.args:
        return check
    if check not in project.discovered:
        raise UserError(f"{check.id} runs as it is declared. Leave out args.")
    separator = ("--",) if check.command[0] == "npm" and request.args[0] != "--" else ()
    return replace(check, command=(*check.command, *separator, *request.args))


def _listing(project: Project) -> str:
    lines = [
        f"{check.id}{'[/RUN]' if check.runs else ''}: {one_line(check.description)}"
        f" ({one_line(shlex.join(check.command))})"
        for check in project.declared + project.discovered
    ]
    return "\n".join(lines) or f"No check was found, and {CATALOG} declares none. Use bash."
