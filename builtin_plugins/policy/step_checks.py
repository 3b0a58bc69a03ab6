"""Checks each step of a shell command against the catalog, and recognises the harmless steps."""

import os
import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from clio_coder.builtin_plugins.common.fs import git_root, resolved
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.policy import paths
from clio_coder.builtin_plugins.policy.catalog import dangerous, harmless, unsandboxed
from clio_coder.builtin_plugins.policy.catalog.rule import (
    DOWNLOADERS,
    Rules,
    branch_after,
    is_in_project,
)
from clio_coder.builtin_plugins.policy.changes import check_changes
from clio_coder.builtin_plugins.policy.context import (
    Blocked,
    CallContext,
    Concern,
    Findings,
    within,
)
from clio_coder.builtin_plugins.policy.contract import AllowSettings
from clio_coder.builtin_plugins.policy.shell.steps import Parsed, Step, join, script_file
from clio_coder.builtin_plugins.policy.shell.words import UNKNOWN, Glob
from clio_coder.schemas.policy import PROJECT_CONFIRM

MAX_STEPS = 16
_NO_FILES = frozenset({"echo", "printf", "tr", "which", "basename", "dirname"})


def is_harmless(step: Step, context: CallContext, *kinds: Rules) -> bool:
    """Whether a step is of one of these kinds, and names nothing beyond the project."""
    has_leading_options = step.words[1:] != step.arguments
    if not step.words or step.assigned or "/" in step.words[0] or has_leading_options:
        return False
    if (
        step.cwd is None
        or not _is_project_path(step.cwd, context)
        or _is_foreign_git(step, context)
    ):
        return False
    words = [redirect.target for redirect in step.redirects]
    if step.wrapped:
        kinds = (harmless.PASSES_THROUGH,)
    elif step.program not in _NO_FILES:
        words += step.arguments
    is_known = any(kind.first(step, context) for kind in kinds)
    return is_known and all(_names_project_path(word, step.cwd, context) for word in words)


def is_named_by_user(step: Step, context: CallContext) -> bool:
    """Whether `safety.allow` or `--allow` has the leading words of a step, or of its wrapper."""
    session = context.session
    entries = (*session.settings.of(AllowSettings).allow, *session.authority.allowed_commands)
    has_unknown_target = any(UNKNOWN in redirect.target for redirect in step.redirects)
    if not entries or step.assigned or has_unknown_target or _is_foreign_git(step, context):
        return False
    for entry in entries:
        with suppress(ValueError):
            if (words := shlex.split(entry)) and step.words[: len(words)] == words:
                return True
    return step.wrapper is not None and is_named_by_user(step.wrapper, context)


def needs_no_judge(step: Step, parsed: Parsed, context: CallContext) -> bool:
    return is_named_by_user(step, context) or (parsed.is_plain and _is_query(step, context))


def _is_query(step: Step, context: CallContext) -> bool:
    """Whether a step only asks a scheduler, a code host or a container engine how things stand."""
    is_literal = step.words and not step.has_wildcard
    if not is_literal or step.assigned or step.wrapper or context.safety.network != "open":
        return False
    pattern = unsandboxed.QUERIES.get(step.words[0])
    is_query = pattern and step.words[1:] == step.arguments and re.fullmatch(pattern, step.line)
    return bool(is_query) and not _may_be_planted(step.words[0], context)


def _may_be_planted(name: str, context: CallContext) -> bool:
    """Contained code could have put a program of that name on the PATH."""
    program = shutil.which(name)
    spellings = context.spellings(os.path.abspath(program)) if program else ()
    return any(map(context.is_writable, spellings))


def may_leave_required_sandbox(parsed: Parsed, context: CallContext) -> bool:
    """Whether a command is so plain that it may leave a sandbox that is required."""
    if not (parsed.is_single and parsed.is_plain and len(parsed.steps) == 1):
        return False
    step = parsed.steps[0]
    listed = unsandboxed.LISTED_OPTIONS.get(step.words[0])
    if listed is None or step.assigned or step.has_wildcard:
        return False
    if _is_foreign_git(step, context) or _may_be_planted(step.words[0], context):
        return False
    options = (word.partition("=")[0] for word in step.words if word.startswith("-"))
    return all(option in listed for option in options) and "::" not in step.line


def _is_foreign_git(step: Step, context: CallContext) -> bool:
    """Whether git would obey another repository, whose hooks any command could have written."""
    if step.program != "git" or step.folder == context.workspace:
        return False
    if step.folder is None or os.path.lexists(f"{step.folder}/HEAD"):
        return True
    return git_root(resolved(Path(step.folder))) != git_root(Path(context.workspace))


def _names_project_path(word: str, cwd: str, context: CallContext) -> bool:
    if word == "/dev/null" or not word:
        return True
    if word.startswith("-") and ("/" in word or ".." in word):
        return False
    path = join(cwd, word)
    if path is None:
        return False
    if not isinstance(word, Glob):
        return _is_project_path(path, context)
    if not _is_project_path(paths.fixed_part(path), context):
        return False
    # A file named like an option becomes one.
    found = paths.matches(path)
    return all(_is_project_path(each, context) and "/-" not in each[len(cwd) :] for each in found)


def _is_project_path(path: str, context: CallContext) -> bool:
    real = context.real(path)
    return context.in_workspace(real) or within(real, context.writable)


def examine(parsed: Parsed, context: CallContext) -> Findings:
    """Return what the steps need approval for, or raise what blocks one of them."""
    if parsed.fork_bomb:
        raise Blocked("yolo-floor-fork-bomb", f"`{one_line(parsed.fork_bomb)}` is a fork bomb.")
    found = Findings(destructive=not parsed.is_understood)
    downloads: set[str] = set()
    for step in parsed.steps:
        _check_blocks(step, context)
        who, start = step.label, len(found.concerns)
        if rule := unsandboxed.LEAVES_SANDBOX.first(step, context):
            reason = f"{who} {rule.effect}."
            found.concerns.append(Concern(rule.id, reason, step, leaves_sandbox=True))
        if rule := dangerous.IRREVERSIBLE.first(step, context):
            found.concerns.append(Concern(rule.id, f"{who} {rule.effect}.", step))
        if downloads and os.path.basename(script_file(step) or "/") in downloads:
            found.concerns.append(Concern("unvetted-code", f"{who} runs a download.", step))
        if step.program in DOWNLOADERS:
            words = (*step.arguments, *(redirect.target for redirect in step.redirects))
            downloads |= {os.path.basename(word) for word in words} - {""}
        found.destructive |= dangerous.DISCARDS.first(step, context) is not None
        check_changes(step, context, found)
        if step.script:
            # A script never takes a call out of the sandbox.
            counted = filter(_counts_in_a_script, found.concerns[start:])
            found.concerns[start:] = [concern._replace(leaves_sandbox=False) for concern in counted]
        context.branch = branch_after(step, context)
    return found


def _counts_in_a_script(concern: Concern) -> bool:
    if concern.leaves_sandbox:
        # These can succeed contained, with a token in the remote's address or with none.
        return concern.rule in ("git-push", "git-push-force", "publish")
    # A project's scripts install what they need as a matter of course.
    return concern.rule not in ("dependency-change", "unvetted-code")


def _check_blocks(step: Step, context: CallContext) -> None:
    if rule := dangerous.ALWAYS_BLOCKED.first(step, context):
        raise Blocked(rule.id, f"{step.label} {rule.effect}.")
    forbidden = []
    if context.session.is_worktree and not step.script and is_in_project(step, context):
        forbidden.append(dangerous.MOVES_SHARED_REFS)
    if not context.session.authority.network and context.sandbox.backend is None:
        forbidden.append(dangerous.USES_NETWORK)
    for rules in forbidden:
        if rule := rules.first(step, context):
            raise Blocked(rule.id, f"{step.label} {rule.effect}, which this run may not do.")


def check_secrets(parsed: Parsed, context: CallContext, *, is_masked: bool) -> list[Concern]:
    concerns: list[Concern] = []
    for step in parsed.steps:
        try:
            concerns += paths.check_mentions(step, context, is_masked=is_masked)
        except Blocked as block:
            # Scripts load their own .env as a matter of course. Only the yolo-floor rules apply.
            if not step.script or block.rule.startswith("yolo-floor"):
                raise
    return [concern for concern in concerns if not (concern.step and concern.step.script)]


def unrecognized_steps(parsed: Parsed, context: CallContext, *, may_edit: bool) -> list[Step]:
    """Return the steps that are neither harmless nor named by the user."""
    kinds = (harmless.INSPECTS, harmless.EDITS) if may_edit else (harmless.INSPECTS,)
    is_readable = parsed.is_plain and len(parsed.own_steps) <= MAX_STEPS
    return [
        step
        for step in parsed.own_steps
        if not (parsed.is_plain and needs_no_judge(step, parsed, context))
        and not (is_readable and is_harmless(step, context, *kinds))
    ]


def is_declared(text: str, cwd: str, context: CallContext) -> bool:
    """Whether `safety.yaml` lists exactly this command, for this folder or the whole project."""
    rules, here = context.rules, context.real(cwd)
    if rules.file is None:
        return False
    top = rules.file.parent.parent
    return any(
        here == context.real(str(top / entry.cwd)) if entry.cwd else context.in_workspace(here)
        for entry in rules.commands
        if entry.command.strip() == text.strip()
    )


def confirmations(parsed: Parsed, text: str, context: CallContext) -> list[Concern]:
    """Return what the project wants confirmed, even where it is only a part of the line."""
    lines = [" ".join(words) + " " for words in (text.split(), *(s.words for s in parsed.steps))]
    return [
        Concern(PROJECT_CONFIRM, f"The project wants `{entry.command}` confirmed.", decider="user")
        for entry in context.rules.commands
        if entry.require_confirmation
        and any(line.startswith(" ".join(entry.command.split()) + " ") for line in lines)
    ]
