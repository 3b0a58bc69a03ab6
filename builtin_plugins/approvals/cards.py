"""The stage of admission at which the user decides."""

from typing import Literal

from msgspec.structs import replace

from clio_coder.builtin_plugins.approvals.desk import Desk
from clio_coder.builtin_plugins.approvals.forms import approval, is_approved
from clio_coder.builtin_plugins.common.decisions import call_nodes, log_decision, reasons_of
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.approvals import AddGrant
from clio_coder.schemas.bus import Grant, Refuse, Verdict
from clio_coder.schemas.policy import PROJECT_CONFIRM
from clio_coder.schemas.tools import AdmitCall
from clio_coder.schemas.views import Label, Option, Question

SCOPES: tuple[Literal["session", "project"], ...] = ("session", "project")
WHY_NOT = {
    "user": "The user denied it.",
    "timeout": "The user didn't answer in time.",
    "nobody": "Nobody is here to approve it.",
    "autonomy": "Under yolo nobody is asked, so it is refused.",
}


async def admit(bus: Bus, gate: AdmitCall) -> Verdict:
    desk = bus.instance(Desk)
    if gate.by_user:
        return Grant("The user typed it.")
    question, session = _card(gate), gate.session
    if session.autonomy == "unconfined" and any(ask.rule == PROJECT_CONFIRM for ask in gate.asks):
        session = replace(session, autonomy="yolo")
    answer = await desk.resolve(session, question)
    reasons = " ".join(reasons_of(gate))
    if is_approved(question, answer):
        await log_decision(bus, gate.session, answer.by, "allowed", gate, reasons)
        for scope in SCOPES:
            if answer.values.get("decision") == (scope,):
                own = tuple(ask for ask in gate.asks if not ask.rule.startswith("judge-"))
                await bus.request(AddGrant(replace(gate, asks=own), scope))
        return Grant()
    await log_decision(bus, gate.session, answer.by, "refused", gate, reasons)
    why = f"{reasons} {WHY_NOT[answer.by]}"
    return Refuse(gate.asks[0].rule, why, hard=False, by_user=answer.by == "user")


def _card(gate: AdmitCall) -> Question:
    rules = ", ".join(dict.fromkeys(ask.rule for ask in gate.asks))
    body = [
        *call_nodes(gate),
        *(Label(reason, tone="warning") for reason in reasons_of(gate)),
        Label(f"Rule: {rules}", dim=True),
    ]
    # What only the user may allow is asked each time.
    is_lasting = all(ask.of == "judge" or ask.rule.startswith("judge-") for ask in gate.asks)
    more = [Option(scope, f"Allow for this {scope}") for scope in SCOPES if is_lasting]
    return approval(f"Allow {gate.call.name}?", body, "Allow once", "Deny", gate.call.id, more)
