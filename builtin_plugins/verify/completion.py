"""Before a turn ends, reruns the checks that its task asked for or that its edits may break."""

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.text import head_and_tail, one_line
from clio_coder.builtin_plugins.verify import intent
from clio_coder.builtin_plugins.verify.project import Project
from clio_coder.builtin_plugins.verify.workspace import CheckWorkspace, scratch_folder
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.checks import (
    Check,
    CheckCall,
    CheckWork,
    FailedCheck,
    FindGoal,
    Goal,
    ListChecks,
)
from clio_coder.schemas.conversation import AssistantMessage, Entry, ToolCall, ToolMessage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.rewind import CopyTurnStart
from clio_coder.schemas.sandbox import Confinement
from clio_coder.schemas.sessions import Notice, ReadJournal, Session
from clio_coder.schemas.tools import CallTool

MAX_TASK_CHARACTERS = 4000
MAX_OUTPUT_BYTES = 4000
MAX_RERUN_SECONDS = 120
"""A slower check is not run again unless the task is about it."""
VERIFY_TIMEOUT_MS = 3_600_000
A_FILE = r"(?!\./)\S+\.\w{1,3}(::\S+)?"
LANGUAGE_TESTS = r"test|python-\w+|(cargo|go|maven|julia|r|node)-test"
READING_TOOLS = frozenset({"read", "ls", "find", "grep", "web_fetch", "tasks", "ask_user", "jobs"})


@dataclass
class CheckHistory:
    """One check's runs in a turn."""

    call: CheckCall
    results: list[ToolMessage] = field(default_factory=list)
    """Those whose exit code was the check's own. Behind a pipe it is some other program's."""
    seconds: float = 0
    failed_before_changes: bool = False
    is_stale: bool = True

    @property
    def has_passed(self) -> bool:
        return any(not message.result.is_error for message in self.results)

    @property
    def has_failed_first(self) -> bool:
        return any(message.result.is_error for message in self.results[:1])


async def find_goal(bus: Bus, request: FindGoal) -> Goal:
    task, session = request.task[:MAX_TASK_CHARACTERS], request.session
    # The bare name of a test's file is no command.
    commands = (c for c in re.findall(r"`([^`\n]+)`", task) if not re.fullmatch(A_FILE, c))
    quoted = filter(None, map(intent.check_in, commands))
    checks = tuple(_bash_call(command) for command in quoted)
    if request.must_pass:
        checks = (_bash_call(request.must_pass, timeout_ms=VERIFY_TIMEOUT_MS),)
    elif not checks:
        try:
            known = await bus.request(ListChecks(session.settings, session.workspace))
        except UserError:
            known = []
        chosen = _meant([check for check in known if check.kind != "perf-budget"], task.lower())
        checks = tuple(CheckCall(check.id, "verify", {"check": check.id}) for check in chosen)
    is_goal = intent.asks_for_passing_checks(task)
    return Goal(
        is_passing_checks=is_goal or bool(request.must_pass),
        is_only_checks=is_goal and intent.is_only_about_checks(task),
        is_question=intent.is_question(task) and not request.must_pass,
        wants_change=intent.wants_change(task),
        wants_failing_test=intent.asks_for_failing_test(task),
        may_change_tests=intent.may_change_tests(task),
        may_change_docs=intent.may_change_docs(task),
        checks=checks,
    )


def _meant(known: list[Check], task: str) -> list[Check]:
    """Return the checks that the task names, or else the tests in each language."""
    words = set(re.findall(r"[\w-]+", task))
    names = words - {"check", "test", "tests"}
    if named := [
        check
        for check in known
        if names & {check.id, check.id.removeprefix("make-")}
        or re.search(rf"\b{re.escape(' '.join(check.command))}(?![\w:-])", task)
    ]:
        return named
    tests = [check for check in known if "test" in check.id]
    # A project's own catalog and its Makefile mostly run what the others would.
    chosen = tests[:1]
    if chosen and re.fullmatch(LANGUAGE_TESTS, chosen[0].id):
        chosen = [check for check in tests if re.fullmatch(LANGUAGE_TESTS, check.id)]
    if words & {"ci", "checks"}:
        chosen += [c for c in known if re.fullmatch(r"(make-)?(lint|check|typecheck)", c.id)]
    return chosen or [check for check in known if "bench" not in check.id][:1]


async def check_work(bus: Bus, request: CheckWork) -> FailedCheck | None:
    session, task = request.session, request.task[:MAX_TASK_CHARACTERS]
    if request.must_pass:
        call = _bash_call(request.must_pass, timeout_ms=VERIFY_TIMEOUT_MS)
        return _failure(call, await _run(bus, request, call), "fails")
    if session.authority.read_only or intent.asks_for_failing_test(task):
        return None
    ran, has_changed = _checks_run(await bus.request(ReadJournal(session.id, request.start)))
    if intent.asks_for_passing_checks(task):
        for check in await _deciding(bus, request, task, ran):
            latest = await _current_result(bus, request, check)
            if failed := _failure(check.call, latest, "still fails"):
                return failed
    for check in ran.values() if has_changed else ():
        if check.failed_before_changes and not check.has_passed:
            continue
        if check.is_stale and check.seconds > MAX_RERUN_SECONDS:
            text = f"{check.call.label} is slow, and has not run since the last change."
            bus.publish(Notice(session.id, text, "warning"))
            continue
        latest = await _current_result(bus, request, check)
        failed = _failure(check.call, latest, "passed before these changes, and now fails")
        if failed and (check.has_passed or await _passed_before(bus, session, check)):
            return failed
    return None


async def _deciding(
    bus: Bus, request: CheckWork, task: str, ran: dict[str, CheckHistory]
) -> list[CheckHistory]:
    """Return the checks that must pass. One that never did may be the model's own slip."""
    wanted = (await find_goal(bus, FindGoal(request.session, task))).checks
    once_failed = [check for check in ran.values() if check.has_failed_first]
    for check in once_failed[-1:]:
        await _current_result(bus, request, check)
    is_about_one_test = intent.names_one_test(task)
    is_shown_fixed = any(
        check.has_passed and (is_about_one_test or not intent.names_one_test(check.call.label))
        for check in once_failed
    )
    if wanted and not is_shown_fixed:
        return [ran.get(call.label, CheckHistory(call)) for call in wanted]
    if not ran:
        text = "No check was found to run, so the result is unchecked. Name one in backticks."
        bus.publish(Notice(request.session.id, text, "warning"))
    return list(ran.values())[-1:]


def _checks_run(entries: list[Entry]) -> tuple[dict[str, CheckHistory], bool]:
    """Return the checks by label, the last run last, and whether anything may have changed."""
    calls = {call.id: call for e in entries if isinstance(e, AssistantMessage) for call in e.calls}
    ran: dict[str, CheckHistory] = {}
    has_changed = False
    for message in entries:
        if not isinstance(message, ToolMessage) or message.status != "done":
            continue
        if message.name in READING_TOOLS or not (call := calls.get(message.call_id)):
            continue
        check = _as_check(message, call.arguments)
        is_alone = check and (
            check.tool == "verify" or check.label == _bare_command(call.arguments)
        )
        if not is_alone and not (message.name in ("edit", "write") and message.result.is_error):
            has_changed = True
            for earlier in ran.values():
                earlier.is_stale = True
        if check:
            history = ran.pop(check.label, CheckHistory(check))
            ran[check.label], history.seconds = history, message.seconds
            if is_alone or _bare_command(call.arguments).endswith(check.label.rpartition("&& ")[2]):
                history.results.append(message)
                history.is_stale = False
                history.failed_before_changes |= message.result.is_error and not has_changed
    return ran, has_changed


def _as_check(message: ToolMessage, arguments: Mapping[str, Any]) -> CheckCall | None:
    if message.name == "verify" and "passed" in message.result.details:
        label = " ".join(map(str, [arguments.get("check"), *(arguments.get("args") or ())]))
        return CheckCall(label, "verify", arguments)
    # With 126 and 127 the shell found nothing to run.
    if message.name == "bash" and message.result.details.get("exit_code", 127) not in (126, 127):
        command = intent.check_in(str(arguments.get("command")))
        return CheckCall(command, "bash", {**arguments, "command": command}) if command else None
    return None


def _bare_command(arguments: Mapping[str, Any]) -> str:
    return str(arguments.get("command")).strip().removesuffix("2>&1").strip()


def _bash_call(command: str, **options: object) -> CheckCall:
    return CheckCall(command, "bash", {"command": command, **options})


async def _passed_before(bus: Bus, session: Session, history: CheckHistory) -> bool:
    """Run a check that has only been seen to fail on a copy of the files as the turn found them."""
    if history.seconds > MAX_RERUN_SECONDS or not bus.serves(CopyTurnStart):
        return False
    with contextlib.suppress(UserError, OSError), trio.move_on_after(MAX_RERUN_SECONDS):
        project = Project.for_session(session)
        check, base = _check_and_base(project, history.call)
        async with scratch_folder(session.settings) as top:
            copy = top / os.path.relpath(session.workspace, project.top)
            copy.mkdir(parents=True, exist_ok=True)
            if check.kind == "command" and await bus.request(CopyTurnStart(session, copy)):
                network = session.authority.network
                confinement = Confinement(session.settings, top, network=network, is_worktree=True)
                before = CheckWorkspace(bus, confinement, top, os.path.relpath(base, project.top))
                return (await before.run(check, check.command)).exit_code == 0
    return False


def _check_and_base(project: Project, call: CheckCall) -> tuple[Check, Path]:
    """Return the check that a call ran, and the folder where its paths start."""
    arguments, workspace = call.arguments, project.workspace
    if call.tool == "verify":
        found = project.find(str(arguments.get("check")))
        argv = (*found.command, *arguments.get("args", ()))
        return replace(found, command=argv), project.base_in_tree
    command = str(arguments["command"]).replace(str(workspace), ".")
    cwd = os.path.relpath(workspace / arguments.get("cwd", ""), workspace)
    return Check(call.label, "", ("bash", "-c", command), cwd, MAX_RERUN_SECONDS * 1000), workspace


async def _current_result(bus: Bus, request: CheckWork, check: CheckHistory) -> ToolMessage:
    if check.is_stale:
        check.results.append(await _run(bus, request, check.call))
        check.is_stale = False
    return check.results[-1]


async def _run(bus: Bus, request: CheckWork, check: CheckCall) -> ToolMessage:
    """The call is ours, so the model's list of tools doesn't bind it."""
    session = replace(request.session, authority=replace(request.session.authority, tools=None))
    call = ToolCall(f"c{os.urandom(4).hex()}", check.tool, check.arguments)
    return await bus.request(CallTool(session, call, request.turn_id, bool(request.must_pass)))


def _failure(check: CheckCall, message: ToolMessage, how: str) -> FailedCheck | None:
    if not message.result.is_error:
        return None
    how = how if message.status == "done" else "could not be run"
    output = head_and_tail(message.result.text, MAX_OUTPUT_BYTES)
    return FailedCheck(f"The check `{one_line(check.label, 200)}` {how}.", output)
