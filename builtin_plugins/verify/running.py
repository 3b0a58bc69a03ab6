"""Runs a frozen check and judges it, for the `verify` tool, campaigns and matches."""

import hashlib
import os
import re
import shlex
from contextlib import nullcontext
from typing import Any

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.secrets import is_secret
from clio_coder.builtin_plugins.common.text import head_and_tail, one_line
from clio_coder.builtin_plugins.common.workspace import is_environment, literal_pattern
from clio_coder.builtin_plugins.verify import catalog, metrics
from clio_coder.builtin_plugins.verify.contract import Verify
from clio_coder.builtin_plugins.verify.metrics import MAX_BYTES, Metrics, PayloadError, from_output
from clio_coder.builtin_plugins.verify.project import (
    Project,
    digest_of,
    read_baseline,
    read_reference,
    top_of,
)
from clio_coder.builtin_plugins.verify.workspace import (
    CheckWorkspace,
    clean_copy,
    input_path,
    link_inputs,
)
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.checks import (
    Check,
    CheckResult,
    FindOutputs,
    FreezeCheck,
    FrozenCheck,
    ListChecks,
    PinnedInput,
    RunCheck,
    Tolerance,
)
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Completed, Confinement, ExplainCommandEffects, confinement_of
from clio_coder.schemas.tools import Footprint
from clio_coder.schemas.worktrees import (
    CleanWorktree,
    CommitWorktree,
    CreateWorktree,
    RemoveWorktree,
)

LIKELY_OUTPUTS = (
    *("results/", "result/", "out/", "output/", "outputs/", "runs/", "logs/", "cache/"),
    *("wandb/", "mlruns/", "lightning_logs/", "*.log"),
)
MAX_OUTPUTS = 2000
OUTPUT_BYTES = 12_000
MAX_DIFFERENCES = 8


async def run_frozen(workspace: CheckWorkspace, frozen: FrozenCheck) -> CheckResult:
    if not frozen.runs:
        return await CheckRun(workspace, frozen, frozen.check).judge()
    results = [await CheckRun(workspace, frozen, run).judge() for run in frozen.runs]
    return _sweep_result(frozen.check, results)


def _sweep_result(sweep: Check, results: list[CheckResult]) -> CheckResult:
    failed = [result for result in results if not result.passed]
    problems = [f"{one.id}: {one.problem}" for one in failed[:MAX_DIFFERENCES]]
    unread = next((one for one in results if one.payload is None), None)
    payload = {
        f"{one.id.partition('/')[2]}/{key}": value
        for one in results
        for key, value in (one.payload or {}).items()
    }
    problem = f"{len(failed)} of {len(results)} runs failed. {'; '.join(problems)}"
    return CheckResult(
        id=sweep.id,
        passed=not failed,
        problem=problem if failed else "",
        exit_code=next((one.exit_code for one in results if one.exit_code != 0), 0),
        seconds=sum(one.seconds for one in results),
        output=(failed or results)[0].output,
        payload=None if unread else payload,
        payload_problem=f"{unread.id}: {unread.payload_problem}" if unread else "",
        details={"runs": {one.id: one.passed for one in results}},
    )


class CheckRun:
    """Runs and judges one check. Its private methods fail it by raising `UserError`."""

    def __init__(self, workspace: CheckWorkspace, frozen: FrozenCheck, check: Check) -> None:
        self._workspace, self._files, self._check = workspace, frozen.files, check
        self._last = Completed(None, b"", b"", 0.0)
        self._metrics: Metrics | None = None
        self._payload_problem = ""
        self._details: dict[str, Any] = {}

    async def judge(self) -> CheckResult:
        check, problem = self._check, ""
        try:
            if check.kind in ("numeric-compare", "reproduce"):
                await self._compare()
            else:
                await self._run(self._workspace)
            if check.kind == "perf-budget":
                self._check_budget()
        except (UserError, OSError) as error:
            problem = str(error).rstrip(".")
        last, payload = self._last, self._metrics and self._metrics.values
        if check.kind == "perf-budget" and last.exit_code == 0:
            payload = {"wall_ms": last.seconds * 1000, **(payload or {})}
        streams = (data.decode(errors="replace").rstrip() for data in (last.stdout, last.stderr))
        return CheckResult(
            id=check.id,
            passed=not problem,
            problem=problem,
            exit_code=last.exit_code,
            seconds=last.seconds,
            output=head_and_tail("\n".join(filter(None, streams)), OUTPUT_BYTES),
            payload=payload,
            payload_problem=(self._payload_problem or problem) if payload is None else "",
            details=self._details,
        )

    async def _run(self, workspace: CheckWorkspace) -> None:
        check = self._check
        self._metrics, self._payload_problem = None, ""
        self._last = done = await workspace.run(check, check.command)
        if done.overflowed:
            raise UserError(f"it printed over {MAX_BYTES >> 20} MiB")
        if done.exit_code is None:
            raise UserError(f"it was stopped at its timeoutMs of {check.timeout_ms:,}")
        if done.exit_code:
            raise UserError(f"exit code {done.exit_code}")
        try:
            self._metrics = await trio.to_thread.run_sync(
                lambda: from_output(done.stdout, nested=check.kind == "reproduce")
            )
        except PayloadError as error:
            self._payload_problem = f"its output {error}"

    def _check_budget(self) -> None:
        check = self._check
        if check.budget:
            bound, slack = check.budget.wall_time_ms, check.budget.tolerance
        else:
            bound, slack = read_baseline(self._files[check.baseline or ""]), check.tolerance
        limit = bound * (1 + slack.relative) if slack and slack.relative else bound
        took = self._last.seconds * 1000
        self._details |= {"wallTimeMs": took, "limitMs": limit}
        if not took <= limit:
            raise UserError(f"it took {took:,.0f} ms, over its limit of {limit:,.0f} ms")

    async def _compare(self) -> None:
        check, reference = self._check, catalog.reference_of(self._check)
        expected = read_reference(self._files[reference], check) if reference else None
        hashes = await trio.to_thread.run_sync(self._hash_inputs, self._workspace)
        for one in check.inputs:
            if isinstance(one, PinnedInput) and hashes[one.path] != one.sha256.lower():
                raise UserError(f"the sha256 of {one.path} is {hashes[one.path]}, not the declared")
        self._details["inputs"] = hashes
        if self._workspace.is_copy and self._workspace.is_fresh:
            link_inputs(self._workspace, self._workspace, check)
        await self._record_provenance()
        for number in range(max(check.repeat or 1, 1 if reference else 2)):
            actual = await self._measure(hashes)
            expected = expected or actual
            await trio.to_thread.run_sync(self._check_metrics, actual, expected, number)

    async def _measure(self, hashes: dict[str, str]) -> Metrics:
        is_clean = self._check.kind == "reproduce"
        usual = nullcontext(self._workspace)
        async with clean_copy(self._workspace, self._check) if is_clean else usual as workspace:
            await self._run(workspace)
            after = await trio.to_thread.run_sync(self._hash_inputs, workspace)
        if changed := [name for name in hashes if after[name] != hashes[name]]:
            raise UserError(f"it changed its input {changed[0]}")
        if self._metrics is None:
            raise UserError(self._payload_problem)
        return self._metrics

    def _check_metrics(self, actual: Metrics, expected: Metrics, number: int) -> None:
        check = self._check
        found = [
            *metrics.unit_and_shape_errors(actual, check),
            *metrics.differences(actual, expected, check.tolerance or Tolerance()),
        ]
        if not found:
            return
        shown = [one_line(line) for line in found[:MAX_DIFFERENCES]]
        if left_out := len(found) - len(shown):
            shown.append(f"and {left_out} more")
        where = f"in run {number + 1}, " if number else ""
        raise UserError(where + "; ".join(shown))

    def _hash_inputs(self, workspace: CheckWorkspace) -> dict[str, str]:
        hashes = {}
        for name in catalog.inputs_of(self._check):
            path = input_path(workspace, name)
            if not path.is_file() or is_secret(path, workspace.confinement.settings.directories):
                raise UserError(f"its input {name} is missing, secret or not a file")
            with path.open("rb") as file:
                hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
        return hashes

    async def _record_provenance(self) -> None:
        for argv in self._check.provenance:
            done = await self._workspace.run(self._check, argv)
            text = head_and_tail((done.stdout + done.stderr).decode(errors="replace"), 2000)
            probe = {"command": list(argv), "exitCode": done.exit_code, "output": text.strip()}
            self._details.setdefault("provenance", []).append(probe)


def list_checks(request: ListChecks) -> list[Check]:
    project = Project(request.settings, request.workspace)
    return project.declared + project.discovered


def freeze(request: FreezeCheck) -> FrozenCheck:
    project = Project(request.settings, request.workspace)
    return project.freeze(project.find(request.id))


async def run_check(bus: Bus, request: RunCheck) -> CheckResult:
    frozen = request.check
    if digest_of(frozen) != frozen.digest:
        raise UserError(f"The saved check {frozen.check.id} was altered, so it did not run.")
    top = top_of(request.settings, request.workspace, request.is_worktree)
    confinement = Confinement(request.settings, top, is_worktree=request.is_worktree)
    workspace = CheckWorkspace(bus, confinement, top, frozen.folder, is_fresh=True)
    return await run_frozen(workspace, frozen)


async def find_outputs(bus: Bus, request: FindOutputs) -> tuple[str, ...]:
    settings, name = request.settings, f"outputs-{os.urandom(4).hex()}"
    words = (word for one in request.checks for word in one.check.command)
    named = {part for word in words for part in re.split(r"[/=\s]", word)}
    found = tuple(glob for glob in LIKELY_OUTPUTS if glob.rstrip("/") not in named)
    try:
        tree = await bus.request(
            CreateWorktree(settings, request.workspace, name, request.commit, without=found)
        )
        if all(is_environment(tree.path / path) for path in tree.shared):
            return found
        # With no data, a check shows what it would make. One that needs the data runs again.
        for is_bare in (True, False):
            await bus.request(CleanWorktree(settings, name, None, ("*",) if is_bare else found))
            runs = [RunCheck(settings, tree.workspace, check) for check in request.checks]
            results = [await run_check(bus, run) for run in runs]
            made = await bus.request(CommitWorktree(settings, name, "Outputs"))
            await bus.request(CleanWorktree(settings, name, tree.base))
            found += tuple(map(literal_pattern, made.outputs[:MAX_OUTPUTS]))
            if all(result.passed for result in results):
                break
        return found
    finally:
        await bus.request(RemoveWorktree(settings, name, recorded=True))


async def verify(bus: Bus, request: Verify) -> ToolResult:
    project = Project.for_session(request.call.session)
    if not request.check:
        return ToolResult(await trio.to_thread.run_sync(_listing, project))
    frozen = await trio.to_thread.run_sync(lambda: project.freeze(_chosen(request, project)))
    confinement, unsandboxed = confinement_of(request.call.session), request.call.unsandboxed
    tree = CheckWorkspace(bus, confinement, project.top, frozen.folder, unsandboxed=unsandboxed)
    result = await run_frozen(tree, frozen)
    review = ExplainCommandEffects(confinement, result.exit_code, result.output)
    note = "" if unsandboxed else await bus.request(review)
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
    project = Project.for_session(request.call.session)
    check = _chosen(request, project)
    commands = [*check.provenance, *(one.command for one in project.runs(check) or [check])]
    return Footprint(
        "execute",
        f"{check.id}: {shlex.join(check.command)}",
        command="; ".join(map(shlex.join, commands)),
        cwd=project.base_in_tree / check.cwd,
        unsandboxed=request.unsandboxed,
        approved=not request.args,
        runs_project_code=True,
    )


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
    return "\n".join(lines) or f"No check was found, and {catalog.CATALOG} declares none. Use bash."
