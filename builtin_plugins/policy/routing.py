"""The first admission stage: a call runs, needs approval, or is blocked."""

import os
import re
from functools import partial
from pathlib import Path

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.common.workspace import is_in_scope
from clio_coder.builtin_plugins.policy import paths
from clio_coder.builtin_plugins.policy.containment import TEST_CONSENT, route_command
from clio_coder.builtin_plugins.policy.context import (
    EDIT_CONFIRM,
    Blocked,
    CallContext,
    Concern,
    Findings,
)
from clio_coder.builtin_plugins.policy.contract import ReviewSettings
from clio_coder.builtin_plugins.policy.project import SessionRules
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Refuse, Revise, Verdict
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.policy import PROJECT_CONFIRM
from clio_coder.schemas.sandbox import DescribeSandbox, confinement_of
from clio_coder.schemas.sessions import SessionClosed
from clio_coder.schemas.tools import AdmitCall, CallAdmitted, Footprint

# Routing a short command takes less than the hop to a thread, unless it reads folders or scripts.
_SHORT = 1000
_MAY_READ_MUCH = re.compile(r"[*?\[]|\./|sh\b|\b(find|source|install|npx|sql|git|rm)\b")


def route(tool: str, footprint: Footprint, context: CallContext) -> Findings:
    """Apply the rules to a footprint. The tool's name only goes into messages."""
    try:
        found = _examine(f"`{tool}`", footprint, context)
    except Blocked as block:
        reason = block.reason
        if block.rule == "read-only-run" and context.session.mode == "plan":
            reason += " Plan mode is on: answer with a plan, for the user to approve."
        return Findings(Refuse(block.rule, reason))
    if context.session.autonomy == "unconfined":
        found.concerns = [one for one in found.concerns if _holds_when_unconfined(one, context)]
    found.deletes = list(dict.fromkeys(found.deletes))
    found.changes = list(dict.fromkeys(found.changes))
    return found


def _holds_when_unconfined(concern: Concern, context: CallContext) -> bool:
    # A worker goes unasked only in the sandbox, since nothing else holds it to its scope.
    is_beyond = concern.leaves_sandbox or concern.rule == "bash-unrecognized"
    return concern.rule == PROJECT_CONFIRM or (is_beyond and context.session.parent_id is not None)


def _examine(who: str, footprint: Footprint, context: CallContext) -> Findings:
    action = footprint.action
    is_read = action == "read" and not footprint.writes and footprint.command is None
    if context.rules.problem and not is_read:
        raise Blocked("project-policy-invalid", context.rules.problem)
    found = Findings()
    if footprint.command is not None:
        # A clone brings its own checks, and an edit can change what one runs. With nothing to
        # contain it, a check is a command like any other.
        is_approved = footprint.approved and (
            context.sandbox.backend is not None or not footprint.runs_project_code
        )
        found = route_command(replace(footprint, approved=is_approved), context)
    elif not is_read:
        _check_action(footprint, context, who, found)
    for path in footprint.reads + footprint.writes:
        _check_readable(str(path), context, who)
    for path in footprint.writes:
        _check_write(str(path), who, context, found, footprint.is_edit)
    for url in footprint.urls:
        _check_url(url, context, who)
    if footprint.needs_user:
        found.concerns.append(Concern(*footprint.needs_user, decider="user"))
    is_change = footprint.writes or action in ("write", "destructive")
    if context.session.mode == "ask" and footprint.command is None and is_change:
        reason = "You chose to be asked before each edit."
        found.concerns.append(Concern(EDIT_CONFIRM, reason, decider="user"))
    is_exempt = found.concerns or found.is_named_by_user or (is_read and not footprint.urls)
    if not is_exempt and context.session.settings.of(ReviewSettings).review == "all":
        reason = f"The settings have the judge review every call, and so this one of {who}."
        found.concerns.append(Concern("review-all", reason))
    return found


def _check_action(footprint: Footprint, context: CallContext, who: str, found: Findings) -> None:
    action = footprint.action
    is_contained = (
        action == "execute" and footprint.approved and context.sandbox.backend is not None
    )
    if context.session.authority.read_only and action != "dispatch" and not is_contained:
        raise Blocked("read-only-run", f"{who} may change things, but this run is read-only.")
    found.destructive = action == "destructive"
    if not (footprint.approved or footprint.writes or footprint.needs_user or action == "dispatch"):
        reason = f"{who} is of class {action}, and no sandbox bounds what it does."
        found.concerns.append(Concern("unconfined-tool", reason))


def _check_readable(path: str, context: CallContext, who: str) -> None:
    for spelling in context.spellings(path):
        paths.check_access(spelling, context, "secret_path", who)
        if spelling.endswith("/.git/config"):
            reason = f"{who} names {spelling}, whose remotes may hold tokens. Use `git config`."
            raise Blocked("secret_path", reason)


def _check_write(
    spelled: str, who: str, context: CallContext, found: Findings, is_edit: bool
) -> None:
    path, session = context.real(spelled), context.session
    concern = _ask_for_own_settings(path, context, who) or paths.check_write(path, context, who)
    is_inside, scope = context.in_workspace(path), session.authority.scope
    is_restricted = bool(session.parent_id or session.is_worktree)
    if (is_restricted and concern) or ((is_restricted or scope) and not is_inside):
        raise Blocked("write-root", f"{who} changes {path}, which is beyond this run's workspace.")
    if scope and not is_in_scope(os.path.relpath(path, context.workspace), scope):
        allowed = " and ".join(", ".join(globs) or "nothing" for globs in scope)
        raise Blocked("write-root", f"{who} changes {path}, but this run's scope is {allowed}.")
    if concern:
        found.concerns.append(concern)
        found.unsandboxed = True
    found.destructive |= not is_edit and is_inside and os.path.isfile(path)


def _ask_for_own_settings(path: str, context: CallContext, who: str) -> Concern | None:
    """Let a file tool, whose card shows the exact change, propose one to the user's settings."""
    session = context.session
    own = session.settings.directories.config / "settings.yaml"
    may_ask = session.autonomy == "default" and not session.authority.read_only
    if not (may_ask and path.endswith(own.name) and path == context.real(str(own))):
        return None
    reason = f"{who} changes {path}, your settings of clio-coder, safety's among them."
    return Concern("own-settings-confirm", reason, leaves_sandbox=True, decider="user")


def _check_url(url: str, context: CallContext, who: str) -> None:
    if not context.session.authority.network:
        raise Blocked("no-network", f"{who} goes online, which this run may not do.")
    mode = context.safety.network
    if mode == "off":
        raise Blocked("network-policy", f"safety.network is off, so {who} may not go online.")
    if mode == "allowlist" and not _is_listed(url, context):
        raise Blocked("network-policy", f"{one_line(url)} is not in safety.networkAllowlist.")


def _is_listed(address: str, context: CallContext) -> bool:
    from clio_coder.builtin_plugins.common.net import is_listed, parse_url

    try:
        url = parse_url(address)
    except UserError:
        return False
    return is_listed(url.host.removesuffix("."), url.port, context.safety.network_allowlist)


class PolicyGuard:
    """Routes each call, and remembers which sessions may run tests with no sandbox."""

    def __init__(self, bus: Bus) -> None:
        self._bus, self._rules = bus, bus.instance(SessionRules)
        self._asking: dict[str, str] = {}
        """By session, the call that asks for approval to run tests with no sandbox."""
        self._may_run_tests: set[str] = set()

    async def admit(self, gate: AdmitCall) -> Verdict:
        session = gate.session
        rules = await self._rules.rules_of(session)
        sandbox = await self._bus.request(DescribeSandbox(confinement_of(session)))
        context = CallContext(
            session, sandbox, rules, session.id in self._may_run_tests, gate.by_user
        )
        work = partial(route, gate.call.name, gate.footprint, context)
        text = gate.footprint.command or ""
        if rules.paths or len(text) > _SHORT or _MAY_READ_MUCH.search(text):
            found = await trio.to_thread.run_sync(work, abandon_on_cancel=True)
        else:
            found = work()
        if found.refusal:
            return found.refusal
        if any(ask.rule == TEST_CONSENT for ask in found.asks):
            self._asking[session.id] = gate.call.id
        elif self._asking.get(session.id) == gate.call.id:
            # A hook rewrote the call, or the model reused its id, and so nobody will be asked.
            del self._asking[session.id]
        return Revise(
            replace(
                gate,
                asks=(*gate.asks, *found.asks),
                unsandboxed=found.unsandboxed,
                destructive=found.destructive,
                deletes=tuple(map(Path, found.deletes)),
                changes=tuple(map(Path, found.changes)),
                is_lone_delete=found.is_lone_delete,
                segments=found.segments,
                notes=(*gate.notes, *found.notes),
            )
        )

    async def note_consent(self, call: CallAdmitted) -> None:
        if self._asking.get(call.session_id) == call.call_id:
            self._may_run_tests.add(call.session_id)

    async def forget(self, event: SessionClosed) -> None:
        self._asking.pop(event.session_id, None)
        self._may_run_tests.discard(event.session_id)
