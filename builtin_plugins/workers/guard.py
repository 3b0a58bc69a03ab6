"""What holds for a worker's calls beyond the rules for any session."""

from clio_coder.builtin_plugins.workers.contract import FleetPermissions
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import Interrupt
from clio_coder.schemas.bus import Ask, Refuse, Verdict
from clio_coder.schemas.tools import AdmitCall

BEYOND_THE_SANDBOX = ("mcp_", "browser", "marimo")
"""How the names begin of tools that act in a process which the worker's sandbox doesn't hold."""


async def admit(bus: Bus, gate: AdmitCall) -> Verdict:
    session, name = gate.session, gate.call.name
    if session.origin != bus.name:
        return None
    if not session.authority.network and name.startswith(BEYOND_THE_SANDBOX):
        return Refuse("no-network", f"`{name}` may go online, which this run may not do.")
    mode = session.settings.of(FleetPermissions).mode
    if mode == "judge" or not gate.asks:
        return None
    first = gate.asks[0]
    if mode == "escalate":
        return Ask(first.rule, first.reason, of="user")
    reason = f"{first.reason} Workers get no approvals here (fleet.permissions.mode is {mode})."
    if mode == "fail":
        await bus.request(Interrupt(session.id, reason))
    if mode == "main":
        reason += " Name the call in your answer, so that the main agent can make it."
    return Refuse(first.rule, reason)
