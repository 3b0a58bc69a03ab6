"""The stage of admission at which the judge decides."""

from collections.abc import Sequence

import msgspec
import trio

from clio_coder.builtin_plugins.common.decisions import (
    decision_in,
    log_decision,
    needs_no_leave,
    reasons_of,
    root_of,
)
from clio_coder.builtin_plugins.common.text import encodable, one_line
from clio_coder.builtin_plugins.judge.declared import JudgeSettings
from clio_coder.builtin_plugins.judge.evidence import gather
from clio_coder.builtin_plugins.judge.overrides import Overrides
from clio_coder.builtin_plugins.judge.prompt import system_text
from clio_coder.builtin_plugins.judge.readiness import find_judge, judges_choice, require_fit
from clio_coder.builtin_plugins.judge.verdicts import Opinion, consult, read_opinion
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe
from clio_coder.schemas.agent import Interrupt
from clio_coder.schemas.approvals import IsGranted
from clio_coder.schemas.bus import Ask, Grant, Refuse, Verdict
from clio_coder.schemas.conversation import Entry
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import ResolveRoute
from clio_coder.schemas.sessions import SPEND, ReadJournal, RecordFact, Session
from clio_coder.schemas.tools import AdmitCall

MOST_IN_A_ROW, MOST_IN_ALL = 3, 20


class Judge:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self.overrides = bus.instance(Overrides)

    async def admit(self, gate: AdmitCall) -> Verdict:
        if (
            gate.by_user
            or needs_no_leave(gate.session)
            or any(ask.of != "judge" for ask in gate.asks)
        ):
            return None
        if self.overrides.take_permit(gate) or await self._bus.request(IsGranted(gate)):
            return Grant("The user allowed it.")
        root = await root_of(self._bus, gate.session)
        try:
            opinion = await self._hear(root, gate)
        except Exception as error:
            cause = one_line(describe(error), 400)
            return Ask("judge-unavailable", f"No verdict (judge unavailable): {cause}", of="user")
        reason = one_line(encodable(opinion.reason), 400) or "It gave no reason."
        if opinion.should_block:
            return await self._block(root, gate, reason)
        await log_decision(self._bus, gate.session, "judge", "allowed", gate, reason)
        return Grant(reason)

    async def _hear(self, root: Session, gate: AdmitCall) -> Opinion:
        bus, settings = self._bus, root.settings
        own, choice = settings.of(JudgeSettings), judges_choice(settings, root)
        await find_judge(bus, settings, choice)
        with trio.move_on_after(own.timeout_seconds):
            dossier = await gather(bus, gate, await bus.request(ReadJournal(root.id)))
            route = await bus.request(ResolveRoute(settings, choice))
            require_fit(settings, route)
            reply = await consult(bus, settings, route, system_text(own), dossier)
            await bus.request(RecordFact(gate.session.id, SPEND, msgspec.to_builtins(reply.usage)))
            return read_opinion(reply)
        raise UserError(f"It didn't answer in {own.timeout_seconds:g} s.")

    async def _block(self, root: Session, gate: AdmitCall, reason: str) -> Verdict:
        session, text = gate.session, f"The judge blocked it: {reason}"
        before = await self._bus.request(ReadJournal(root.id))
        in_a_row, in_all = count_blocks(before, session.id)
        await log_decision(self._bus, session, "judge", "refused", gate, reason)
        can_ask = root.attended and session.autonomy == "default"
        if can_ask and (in_a_row >= MOST_IN_A_ROW or in_all >= MOST_IN_ALL):
            return Ask("judge-streak", text, of="user")
        if root.attended:
            self.overrides.offer(root, gate, reason)
        elif session.autonomy != "default" and in_a_row + 1 >= MOST_IN_A_ROW:
            halt = f"Halted: the judge blocked {in_a_row + 1} calls in a row. The last: {reason}"
            await self._bus.request(Interrupt(session.id, halt))
        return Refuse(gate.asks[0].rule, " ".join((*reasons_of(gate), text)), hard=False)


def count_blocks(journal: Sequence[Entry], session_id: str) -> tuple[int, int]:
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
