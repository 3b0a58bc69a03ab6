"""Decides where a command runs, and who must agree to that."""

from pathlib import Path

from msgspec.structs import replace

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.policy import examining, paths, recognition, splitting
from clio_coder.builtin_plugins.policy.catalog.harmless import INSPECTS, TESTS
from clio_coder.builtin_plugins.policy.changes import changes_of
from clio_coder.builtin_plugins.policy.findings import EDIT_CONFIRM, Blocked, Concern, Findings
from clio_coder.builtin_plugins.policy.mentions import RULE
from clio_coder.builtin_plugins.policy.scene import Scene
from clio_coder.builtin_plugins.policy.shell import TooComplex, parse
from clio_coder.builtin_plugins.policy.steps import Parsed, Step
from clio_coder.builtin_plugins.policy.words import Glob
from clio_coder.schemas.tools import Footprint, Segment

CONSENT = "session-code-consent"
KEPT_IN = (
    "safety.sandbox is required, so the command stays in the sandbox. An outward command leaves "
    "it only if it stands alone, is spelled out and has only common options."
)


def route_command(footprint: Footprint, scene: Scene) -> Findings:
    text, cwd = footprint.command or "", str(footprint.cwd or scene.workspace)
    try:
        parsed = parse(text, cwd, scene.places.variables)
    except TooComplex as error:
        reason = f"The command can't be checked: {error}. Split it, or write it to a file."
        raise Blocked("command-too-complex", reason) from None
    if cwd != scene.workspace:
        for form in scene.forms(cwd):
            paths.check_access(form, scene, RULE, "The command's folder")
    found = examining.examine(parsed, scene)
    if footprint.approved and scene.box.backend:
        found.concerns.clear()
    if found.concerns and scene.session.authority.read_only:
        raise Blocked("read-only-run", f"{found.concerns[0].reason} This run is read-only.")
    found.unsandboxed = _leaves(footprint, parsed, scene, found)
    is_masked = bool(scene.box.backend) and scene.box.guards_inside_roots and not found.unsandboxed
    found.concerns += examining.check_secrets(parsed, scene, is_masked=is_masked)
    if scene.box.refuses:
        raise Blocked("sandbox-required", f"safety.sandbox is required. {scene.box.problem}")
    _split(footprint, parsed, scene, found)
    _spare_named_steps(parsed, scene, found)
    if scene.box.backend is None:
        is_declared = footprint.approved or examining.is_declared(text, cwd, scene)
        _ask_without_sandbox(parsed, text, scene, found, is_declared=is_declared)
    elif found.unsandboxed:
        _ask_to_leave(footprint, found)
    found.concerns += examining.confirmations(parsed, text, scene)
    if scene.session.mode == "ask" and not (footprint.approved or _is_inspection(parsed, scene)):
        reason = "The command may change files, and you chose to be asked first."
        found.concerns.append(Concern(EDIT_CONFIRM, reason, of="user"))
    found.is_lone_delete = bool(found.deletes) and _is_lone_delete(parsed)
    return found


def _leaves(footprint: Footprint, parsed: Parsed, scene: Scene, found: Findings) -> bool:
    if scene.is_unconfined:
        return True
    leaving = [concern for concern in found.concerns if concern.leaves]
    if not (leaving or footprint.unsandboxed):
        return False
    if scene.ceiling:
        rule, why = scene.ceiling
        cause = leaving[0].reason if leaving else "The call asks for `unsandboxed`."
        raise Blocked(rule, f"{cause} That means leaving the sandbox, but {why}.")
    if not scene.is_sandbox_required:
        return True
    if footprint.unsandboxed:
        raise Blocked(
            "sandbox-required", "safety.sandbox is required, so `unsandboxed` is refused."
        )
    if recognition.stands_alone(parsed, scene):
        return True
    found.notes.append(KEPT_IN)
    return False


def _split(footprint: Footprint, parsed: Parsed, scene: Scene, found: Findings) -> None:
    """Keep in the sandbox what has no reason to leave it, and have each push checked first."""
    text, cwd = footprint.command or "", str(footprint.cwd or scene.workspace)
    outward = {c.step.source for c in found.concerns if c.leaves and c.step}
    is_whole = footprint.unsandboxed or scene.is_unconfined or scene.box.backend is None
    pushes = () if scene.by_user else splitting.pushes_in(parsed)

    if found.unsandboxed and not (is_whole or scene.by_user):
        _refuse_redirected_programs(found, scene)

    def leaves(step: Step) -> bool:
        return found.unsandboxed and (is_whole or step.source in outward)

    strangers = splitting.strangers(parsed, leaves) if found.unsandboxed else []
    is_mixed = bool(strangers) or (found.unsandboxed and not is_whole and not parsed.is_understood)
    if not (is_mixed or pushes):
        return
    if footprint.can_split and parsed.is_understood and not parsed.is_single:
        found.segments = splitting.segments_of(text, cwd, scene.places.variables, leaves) or ()
    if scene.by_user:
        found.segments = tuple(replace(segment, pushes=()) for segment in found.segments)
    elif is_mixed and not found.segments:
        reason = (
            f"Only the outward step may leave the sandbox, and this line also has "
            f"{_listed(strangers or parsed.steps)}. Split it: make the outward step a call of its "
            "own, with no pipe or substitution. A plain list with && works too."
        )
        raise Blocked("mixed-line", reason)
    elif not found.segments and splitting.commits_and_pushes(parsed):
        reason = "A push is checked for secrets before its line starts. Make it a call of its own."
        raise Blocked("mixed-line", reason)
    elif not found.segments:
        found.segments = (Segment(text, ";", Path(cwd), found.unsandboxed, pushes),)


def _refuse_redirected_programs(found: Findings, scene: Scene) -> None:
    """In `make > ~/log` only the output has a reason to leave."""
    leaving = [concern for concern in found.concerns if concern.leaves]
    for step in (concern.step for concern in leaving if concern.step and concern.step.words):
        targets = {redirect.target for redirect in step.redirects}
        is_output = all(change.word in targets for change in changes_of(step))
        has_reason = any(c.step is step and not _is_redirection(c) for c in leaving)
        if is_output and not (has_reason or INSPECTS.first(step, scene)):
            raise Blocked(
                "mixed-line",
                f"Only its output has a reason to leave the sandbox, not {examining.named(step)} "
                "itself. Write the output in the workspace or /tmp, and then copy it.",
            )


def _spare_named_steps(parsed: Parsed, scene: Scene, found: Findings) -> None:
    """Drop the judge's concerns about steps that the user's allow lists name."""
    named = {step for step in parsed.steps if recognition.needs_no_judge(step, parsed, scene)}
    if named and parsed.is_understood:
        # The words name a command, not the file that its output is sent to.
        found.concerns = [
            concern
            for concern in found.concerns
            if concern.of == "user" or concern.step not in named or _is_redirection(concern)
        ]
        found.is_named_by_user = not examining.strangers(parsed, scene, may_edit=False)


def _is_redirection(concern: Concern) -> bool:
    targets = [redirect.target for redirect in concern.step.redirects] if concern.step else []
    is_file = any(not target.isdigit() and target != "/dev/null" for target in targets)
    return is_file and concern.rule in ("outside-write", "git-control-file", "network-write")


def _ask_to_leave(footprint: Footprint, found: Findings) -> None:
    is_named = found.is_named_by_user and not any(concern.leaves for concern in found.concerns)
    if footprint.unsandboxed and not is_named:
        line = one_line(footprint.command or "", 300)
        reason = f"The call asks to run `{line}` outside the sandbox, with all the user's access."
        found.concerns.append(Concern("unsandboxed", reason, leaves=True))


def _ask_without_sandbox(
    parsed: Parsed, text: str, scene: Scene, found: Findings, *, is_declared: bool
) -> None:
    unknown = examining.strangers(parsed, scene, may_edit=True)
    if scene.session.authority.read_only and not _is_inspection(parsed, scene):
        reason = "This run is read-only and has no sandbox, so only plain inspection runs."
        raise Blocked("read-only-run", reason)
    if is_declared or (parsed.is_plain and not unknown):
        return
    if parsed.is_plain and all(recognition.is_harmless(step, scene, TESTS) for step in unknown):
        session = scene.session
        if session.attended and session.autonomy == "default" and not scene.may_run_tests:
            reason = (
                f"There is no sandbox, so {_listed(unknown)} runs the project's code with all "
                "your access. Allowing it allows the usual test runners for this session."
            )
            found.concerns.append(Concern(CONSENT, reason, of="user"))
        return
    what = _listed(unknown) if parsed.is_plain else f"`{one_line(text, 300)}`"
    reason = f"There is no sandbox, and {what} is not known to be harmless."
    found.concerns.append(Concern("bash-unrecognized", reason))


def _is_inspection(parsed: Parsed, scene: Scene) -> bool:
    return parsed.is_plain and all(_only_looks(step, scene) for step in parsed.steps)


def _only_looks(step: Step, scene: Scene) -> bool:
    writes = [change for change in changes_of(step) if change.word != "/dev/null"]
    return not writes and recognition.is_harmless(step, scene, INSPECTS)


def _listed(steps: list[Step]) -> str:
    names = list(dict.fromkeys(map(examining.named, steps)))
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _is_lone_delete(parsed: Parsed) -> bool:
    step = parsed.steps[0]
    is_literal = parsed.is_plain and not any(isinstance(word, Glob) for word in step.words)
    return parsed.is_single and is_literal and step.words[:1] in (["rm"], ["unlink"])
