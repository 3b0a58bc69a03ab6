"""Decides whether a command runs in the sandbox, and splits a list if only some steps may leave."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace
from tree_sitter import Node

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.policy import paths, step_checks
from clio_coder.builtin_plugins.policy.catalog.harmless import INSPECTS, TESTS
from clio_coder.builtin_plugins.policy.changes import changes_of
from clio_coder.builtin_plugins.policy.context import (
    EDIT_CONFIRM,
    Blocked,
    CallContext,
    Concern,
    Findings,
)
from clio_coder.builtin_plugins.policy.shell.parser import TooComplex, parse, syntax_tree
from clio_coder.builtin_plugins.policy.shell.steps import Parsed, Step
from clio_coder.schemas.tools import Footprint, Push, Segment

SETS_SHELL_STATE = (
    *("export", "set", "unset", "declare", "typeset", "readonly", "read"),
    *("source", ".", "eval", "exec", "exit", "return", "pushd", "popd"),
    *("alias", "trap", "umask", "ulimit", "shopt"),
    *("conda", "mamba", "micromamba", "nvm", "spack"),
)
"""What these do would be lost between one segment's shell and the next."""
MOVES_HEAD = (
    *("commit", "merge", "rebase", "cherry-pick", "am", "revert", "pull"),
    *("switch", "checkout", "reset"),
)
SET_UP = ("module", "ml")
"""These run only the site's own code, so they may go along with the step that needs them."""
TEST_CONSENT = "session-code-consent"
STAYS_IN_SANDBOX = (
    "safety.sandbox is required, so the command stays in the sandbox. An outward command leaves "
    "it only if it stands alone, is spelled out and has only common options."
)


def route_command(footprint: Footprint, context: CallContext) -> Findings:
    text, cwd = footprint.command or "", str(footprint.cwd or context.workspace)
    sandbox = context.sandbox
    try:
        parsed = parse(text, cwd, context.user_folders.variables)
    except TooComplex as error:
        reason = f"The command can't be checked: {error}. Split it, or write it to a file."
        raise Blocked("command-too-complex", reason) from None
    if cwd != context.workspace:
        for spelling in context.spellings(cwd):
            paths.check_access(spelling, context, paths.SECRET_IN_COMMAND, "The command's folder")
    found = step_checks.examine(parsed, context)
    if footprint.approved and sandbox.backend:
        found.concerns.clear()
    if found.concerns and context.session.authority.read_only:
        raise Blocked("read-only-run", f"{found.concerns[0].reason} This run is read-only.")
    found.unsandboxed = _runs_unsandboxed(footprint, parsed, context, found)
    is_masked = bool(sandbox.backend) and sandbox.guards_inside_roots and not found.unsandboxed
    found.concerns += step_checks.check_secrets(parsed, context, is_masked=is_masked)
    if sandbox.refuses:
        raise Blocked("sandbox-required", f"safety.sandbox is required. {sandbox.problem}")
    _split(footprint, parsed, context, found)
    _drop_allowed_concerns(parsed, context, found)
    if sandbox.backend is None:
        is_declared = footprint.approved or step_checks.is_declared(text, cwd, context)
        _ask_without_sandbox(parsed, text, context, found, is_declared=is_declared)
    elif found.unsandboxed:
        _ask_to_leave(footprint, found)
    found.concerns += step_checks.confirmations(parsed, text, context)
    asks_first = context.session.mode == "ask" and not footprint.approved
    if asks_first and not _is_inspection(parsed, context):
        reason = "The command may change files, and you chose to be asked first."
        found.concerns.append(Concern(EDIT_CONFIRM, reason, decider="user"))
    found.is_lone_delete = bool(found.deletes) and _is_lone_delete(parsed)
    return found


def _runs_unsandboxed(
    footprint: Footprint, parsed: Parsed, context: CallContext, found: Findings
) -> bool:
    if context.is_unconfined:
        return True
    if not (found.leaving or footprint.unsandboxed):
        return False
    if context.sandbox_restriction:
        rule, why = context.sandbox_restriction
        cause = found.leaving[0].reason if found.leaving else "The call asks for `unsandboxed`."
        raise Blocked(rule, f"{cause} That means leaving the sandbox, but {why}.")
    if not context.is_sandbox_required:
        return True
    if footprint.unsandboxed:
        raise Blocked(
            "sandbox-required", "safety.sandbox is required, so `unsandboxed` is refused."
        )
    if step_checks.may_leave_required_sandbox(parsed, context):
        return True
    found.notes.append(STAYS_IN_SANDBOX)
    return False


def _split(footprint: Footprint, parsed: Parsed, context: CallContext, found: Findings) -> None:
    """Keep in the sandbox what has no reason to leave it, and have each push checked first."""
    text, cwd = footprint.command or "", str(footprint.cwd or context.workspace)
    leaving = {concern.step.source for concern in found.leaving if concern.step}
    is_whole = footprint.unsandboxed or context.is_unconfined or context.sandbox.backend is None
    pushes = () if context.by_user else _pushes_in(parsed)
    if found.unsandboxed and not (is_whole or context.by_user):
        _refuse_redirected_programs(found, context)

    def leaves_sandbox(step: Step) -> bool:
        return found.unsandboxed and (is_whole or step.source in leaving)

    others = _needlessly_outside(parsed, leaves_sandbox) if found.unsandboxed else []
    is_mixed = bool(others) or (found.unsandboxed and not is_whole and not parsed.is_understood)
    if not (is_mixed or pushes):
        return
    if footprint.can_split and parsed.is_understood and not parsed.is_single:
        found.segments = _segments_of(text, cwd, context.user_folders.variables, leaves_sandbox)
    if context.by_user:
        found.segments = tuple(replace(segment, pushes=()) for segment in found.segments)
    elif is_mixed and not found.segments:
        reason = (
            f"Only the outward step may leave the sandbox, and this line also has "
            f"{_listed(others or parsed.steps)}. Split it: make the outward step a call of its "
            "own, with no pipe or substitution. A plain list with && works too."
        )
        raise Blocked("mixed-line", reason)
    elif not found.segments and _commits_and_pushes(parsed):
        reason = "A push is checked for secrets before its line starts. Make it a call of its own."
        raise Blocked("mixed-line", reason)
    elif not found.segments:
        found.segments = (Segment(text, ";", Path(cwd), found.unsandboxed, pushes),)


def _refuse_redirected_programs(found: Findings, context: CallContext) -> None:
    """In `make > ~/log` only the output has a reason to leave."""
    leaving = found.leaving
    for step in (concern.step for concern in leaving if concern.step and concern.step.words):
        targets = {redirect.target for redirect in step.redirects}
        is_output = all(change.word in targets for change in changes_of(step))
        has_reason = any(c.step is step and not _is_redirection(c) for c in leaving)
        if is_output and not (has_reason or INSPECTS.first(step, context)):
            raise Blocked(
                "mixed-line",
                f"Only its output has a reason to leave the sandbox, not {step.label} "
                "itself. Write the output in the workspace or /tmp, and then copy it.",
            )


def _drop_allowed_concerns(parsed: Parsed, context: CallContext, found: Findings) -> None:
    """Drop the judge's concerns about steps that the user's allow lists name."""
    named = {step for step in parsed.steps if step_checks.needs_no_judge(step, parsed, context)}
    if named and parsed.is_understood:
        # The words name a command, not the file that its output is sent to.
        found.concerns = [
            concern
            for concern in found.concerns
            if concern.decider == "user" or concern.step not in named or _is_redirection(concern)
        ]
        found.is_named_by_user = not step_checks.unrecognized_steps(parsed, context, may_edit=False)


def _is_redirection(concern: Concern) -> bool:
    targets = [redirect.target for redirect in concern.step.redirects] if concern.step else []
    is_file = any(not target.isdigit() and target != "/dev/null" for target in targets)
    return is_file and concern.rule in ("outside-write", "git-control-file", "network-write")


def _ask_to_leave(footprint: Footprint, found: Findings) -> None:
    is_named = found.is_named_by_user and not found.leaving
    if footprint.unsandboxed and not is_named:
        line = one_line(footprint.command or "", 300)
        reason = f"The call asks to run `{line}` outside the sandbox, with all the user's access."
        found.concerns.append(Concern("unsandboxed", reason, leaves_sandbox=True))


def _ask_without_sandbox(
    parsed: Parsed, text: str, context: CallContext, found: Findings, *, is_declared: bool
) -> None:
    unknown = step_checks.unrecognized_steps(parsed, context, may_edit=True)
    if context.session.authority.read_only and not _is_inspection(parsed, context):
        reason = "This run is read-only and has no sandbox, so only plain inspection runs."
        raise Blocked("read-only-run", reason)
    if is_declared or (parsed.is_plain and not unknown):
        return
    if parsed.is_plain and all(step_checks.is_harmless(step, context, TESTS) for step in unknown):
        session = context.session
        if session.attended and session.autonomy == "default" and not context.may_run_tests:
            reason = (
                f"There is no sandbox, so {_listed(unknown)} runs the project's code with all "
                "your access. Allowing it allows the usual test runners for this session."
            )
            found.concerns.append(Concern(TEST_CONSENT, reason, decider="user"))
        return
    what = _listed(unknown) if parsed.is_plain else f"`{one_line(text, 300)}`"
    reason = f"There is no sandbox, and {what} is not known to be harmless."
    found.concerns.append(Concern("bash-unrecognized", reason))


def _is_inspection(parsed: Parsed, context: CallContext) -> bool:
    return parsed.is_plain and all(
        step_checks.is_harmless(step, context, INSPECTS)
        and all(change.word == "/dev/null" for change in changes_of(step))
        for step in parsed.steps
    )


def _listed(steps: list[Step]) -> str:
    names = list(dict.fromkeys(step.label for step in steps))
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _is_lone_delete(parsed: Parsed) -> bool:
    step = parsed.steps[0]
    is_literal = parsed.is_plain and not step.has_wildcard
    return parsed.is_single and is_literal and step.words[:1] in (["rm"], ["unlink"])


def _segments_of(
    text: str, cwd: str, variables: dict[str, str], leaves_sandbox: Callable[[Step], bool]
) -> tuple[Segment, ...]:
    """Return none if the line is no plain list, or if one of its members is mixed itself."""
    root = syntax_tree(text)
    if root.has_error or any(child.type == "&" for child in root.children):
        return ()
    members, segments = list(_members(root, ";")), list[Segment]()
    set_up, joined_by = "", ";"
    for operator, member in members:
        parsed = parse(member, cwd, variables)
        steps = parsed.own_steps
        programs = {step.program for step in steps}
        is_first = not set_up
        if programs <= set(SET_UP) and parsed.is_plain and steps and (is_first or operator == "&&"):
            set_up, joined_by = f"{set_up}{member} && ", operator if is_first else joined_by
            continue
        is_outside = any(map(leaves_sandbox, steps))
        assigns = not (steps and all(s.words for s in steps)) or re.match(r"\w+=\S*$", member)
        if (
            (is_outside and _needlessly_outside(parsed, leaves_sandbox))
            or programs.intersection(SETS_SHELL_STATE)
            or assigns
            or _commits_and_pushes(parsed)
            or "$?" in member
        ):
            return ()
        operator, member, set_up = operator if is_first else joined_by, set_up + member, ""
        segments.append(Segment(member, operator, Path(cwd), is_outside, _pushes_in(parsed)))
        if "cd" in programs:
            after = parse(f"{member}\n:", cwd, variables).steps[-1].cwd
            if after is None or any(joint == "||" for joint, _ in members):
                return ()
            cwd = after
    return () if set_up else tuple(segments)


def _needlessly_outside(parsed: Parsed, leaves_sandbox: Callable[[Step], bool]) -> list[Step]:
    """Return the steps that have no reason to be outside, if the whole text ran there."""

    def lineage(step: Step | None) -> Iterator[Step]:
        while step:
            yield step
            step = step.wrapper

    own = parsed.own_steps
    wrappers = {wrapper for step in own if leaves_sandbox(step) for wrapper in lineage(step)}
    return [
        step
        for step in own
        if not (step in wrappers or any(map(leaves_sandbox, lineage(step))))
        # As in --body "$(cat <<EOF … EOF)".
        and not (step.words == ["cat"] and step.input)
    ]


def _pushes_in(parsed: Parsed) -> tuple[Push, ...]:
    steps = (s for s in parsed.steps if s.program == "git" and s.arguments[:1] == ["push"])
    pushes = [Push(Path(s.folder), tuple(s.arguments[1:])) for s in steps if s.folder]
    for step in parsed.steps:
        words = step.arguments
        if step.program == "git" and words[:1] == ["subtree"] and "push" in words and step.folder:
            pushes.append(Push(Path(step.folder), (words[-2], "HEAD")))
    return tuple(pushes)


def _commits_and_pushes(parsed: Parsed) -> bool:
    """Whether a push may publish commits that don't exist until the text runs."""
    verbs = [step.arguments[0] for step in parsed.steps if step.program == "git" and step.arguments]
    last = max((n for n, verb in enumerate(verbs) if verb in ("push", "subtree")), default=0)
    return bool(_pushes_in(parsed)) and any(verb in MOVES_HEAD for verb in verbs[:last])


def _members(node: Node, operator: str, tail: str = "") -> Iterator[tuple[str, str]]:
    """Yield each member's text, with the operator before it."""
    text = (node.text or b"").decode()
    body = node.child_by_field_name("body") if node.type == "redirected_statement" else None
    if body and body.type == "list":
        # The grammar hangs a list's last redirection on the whole list.
        yield from _members(body, operator, text.removeprefix((body.text or b"").decode()) + tail)
    elif node.type in ("program", "list"):
        children = [child for child in node.children if child.type != "comment"]
        for child in children:
            if child.is_named:
                yield from _members(child, operator, tail if child == children[-1] else "")
            operator = child.type if child.type in ("&&", "||") else ";"
    else:
        yield operator, text + tail
