"""The admission stage at which the judge decides, and the user's override of a block."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.conversation import (
    call_nodes,
    decision_in,
    fingerprint,
    log_decision,
    needs_no_approval,
    reasons_of,
    root_of,
    subject_of,
)
from clio_coder.builtin_plugins.common.text import encodable, one_line
from clio_coder.builtin_plugins.judge.contract import JudgeSettings
from clio_coder.builtin_plugins.judge.evidence import gather
from clio_coder.builtin_plugins.judge.readiness import find_judge, judge_model, require_qualified
from clio_coder.builtin_plugins.judge.verdicts import Opinion, consult, read_opinion, system_text
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe
from clio_coder.schemas.agent import AddNote, Interrupt
from clio_coder.schemas.bus import Ask, Grant, Refuse, Verdict
from clio_coder.schemas.conversation import Entry
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import ResolveRoute
from clio_coder.schemas.policy import AddGrant, IsGranted
from clio_coder.schemas.sessions import SPEND, ReadJournal, RecordFact, Session
from clio_coder.schemas.tools import AdmitCall
from clio_coder.schemas.views import Act, Box, Button, Buttons, Label, Response, View, ViewShown

BUTTONS = (
    Button("allow", "Allow once", hotkey="a"),
    Button("session", "For this session", hotkey="s"),
    Button("project", "For this project", hotkey="p"),
)
MAX_BLOCKED_CALLS = 100
MAX_IN_A_ROW, MAX_IN_ALL = 3, 20


class BlockedCall(NamedTuple):
    root_id: str
    gate: AdmitCall
    view: View


class Overrides:
    """Shows the user each blocked call, and lets them allow it after all."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._blocked: dict[str, BlockedCall] = {}
        self._blocking_rules: dict[str, set[str]] = {}
        """By call, every rule that it was blocked under. A failed snapshot adds a second."""
        self._permits: dict[str, set[str]] = {}
        """By call, the rules that the user has waived and that it has not yet come past."""

    def take_permit(self, gate: AdmitCall) -> bool:
        """Use up the user's approval for this call, if it covers all that is asked."""
        permitted, asked = self._permits.get(fingerprint(gate), set()), _rules(gate)
        if not asked <= permitted:
            return False
        permitted -= asked
        return True

    def offer(self, root: Session, gate: AdmitCall, reason: str) -> None:
        view_id = f"block-{os.urandom(4).hex()}"
        body = Box((*call_nodes(gate), Label(reason, tone="warning"), Buttons(BUTTONS)))
        rules = ", ".join(sorted(_rules(gate)))
        view = View(self._bus.name, view_id, body, "Blocked by the judge", rules)
        self._blocked[view_id] = BlockedCall(root.id, gate, view)
        if len(self._blocked) > MAX_BLOCKED_CALLS:
            del self._blocked[next(iter(self._blocked))]
        self._blocking_rules.setdefault(fingerprint(gate), set()).update(_rules(gate))
        self._bus.publish(ViewShown(root.id, view))

    async def allow(self, act: Act) -> Response:
        blocked = self._blocked.get(act.view_id)
        is_button = act.action in ("allow", "session", "project")
        if not (blocked and blocked.root_id == act.session.id and is_button):
            return Response("That block can't be lifted here any more. Tell the agent what to do.")
        del self._blocked[act.view_id]
        gate, call = blocked.gate, fingerprint(blocked.gate)
        self._permits[call], extent = set(self._blocking_rules[call]), "once"
        if act.action != "allow":
            extent = f"for this {act.action}"
            await self._bus.request(
                AddGrant(gate, "session" if act.action == "session" else "project")
            )
            del self._permits[call]
        await log_decision(self._bus, act.session, "user", "allowed", gate, "Overrode the judge.")
        note = (
            f"The user allowed this blocked call {extent}: {one_line(subject_of(gate))}\n"
            "Make it again with exactly the same arguments."
        )
        await self._bus.request(AddNote(act.session.id, note))
        body = Box((*call_nodes(gate), Label(f"You allowed this {extent}.", tone="positive")))
        self._bus.publish(ViewShown(act.session.id, replace(blocked.view, body=body, revision=1)))
        return Response(
            f"Allowed {extent}, and the agent is told. If it has stopped, ask it to go on."
        )


def _rules(gate: AdmitCall) -> set[str]:
    return {ask.rule for ask in gate.asks}


async def admit(bus: Bus, gate: AdmitCall) -> Verdict:
    is_for_user = any(ask.of != "judge" for ask in gate.asks)
    if gate.by_user or needs_no_approval(gate.session) or is_for_user:
        return None
    if bus.instance(Overrides).take_permit(gate) or await bus.request(IsGranted(gate)):
        return Grant("The user allowed it.")
    root = await root_of(bus, gate.session)
    try:
        opinion = await _consult_model(bus, root, gate)
    except Exception as error:
        cause = one_line(describe(error), 400)
        return Ask("judge-unavailable", f"No verdict (judge unavailable): {cause}", of="user")
    reason = one_line(encodable(opinion.reason), 400) or "It gave no reason."
    if opinion.should_block:
        return await _block(bus, root, gate, reason)
    await log_decision(bus, gate.session, "judge", "allowed", gate, reason)
    return Grant(reason)


async def _consult_model(bus: Bus, root: Session, gate: AdmitCall) -> Opinion:
    settings = root.settings
    own, choice = settings.of(JudgeSettings), judge_model(settings, root)
    await find_judge(bus, settings, choice)
    with trio.move_on_after(own.timeout_seconds):
        evidence = await gather(bus, gate, await bus.request(ReadJournal(root.id)))
        route = await bus.request(ResolveRoute(settings, choice))
        require_qualified(settings, route)
        reply = await consult(bus, settings, route, system_text(own), evidence)
        await bus.request(RecordFact(gate.session.id, SPEND, msgspec.to_builtins(reply.usage)))
        return read_opinion(reply)
    raise UserError(f"It didn't answer in {own.timeout_seconds:g} s.")


async def _block(bus: Bus, root: Session, gate: AdmitCall, reason: str) -> Verdict:
    session, text = gate.session, f"The judge blocked it: {reason}"
    before = await bus.request(ReadJournal(root.id))
    in_a_row, in_all = _count_blocks(before, session.id)
    await log_decision(bus, session, "judge", "refused", gate, reason)
    can_ask = root.attended and session.autonomy == "default"
    if can_ask and (in_a_row >= MAX_IN_A_ROW or in_all >= MAX_IN_ALL):
        return Ask("judge-streak", text, of="user")
    if root.attended:
        bus.instance(Overrides).offer(root, gate, reason)
    elif session.autonomy != "default" and in_a_row + 1 >= MAX_IN_A_ROW:
        halt = f"Halted: the judge blocked {in_a_row + 1} calls in a row. The last: {reason}"
        await bus.request(Interrupt(session.id, halt))
    return Refuse(gate.asks[0].rule, " ".join((*reasons_of(gate), text)), hard=False)


def _count_blocks(journal: Sequence[Entry], session_id: str) -> tuple[int, int]:
    """Return the judge's blocks in a row and in all, since the user last allowed a call."""
    in_a_row = in_all = 0
    for decision in filter(None, map(decision_in, journal)):
        match decision.by, decision.outcome:
            case "user", "allowed":
                in_a_row = in_all = 0
            case "judge", "allowed" if decision.session_id == session_id:
                in_a_row = 0
            case "judge", "refused" if decision.session_id == session_id:
                in_a_row, in_all = in_a_row + 1, in_all + 1
    return in_a_row, in_all
