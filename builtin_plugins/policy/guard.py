"""The first stage of admission, at which the rules route a call."""

import re
from functools import partial

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.policy.containing import CONSENT
from clio_coder.builtin_plugins.policy.project import Rulebook
from clio_coder.builtin_plugins.policy.routing import route
from clio_coder.builtin_plugins.policy.scene import Scene
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Revise, Verdict
from clio_coder.schemas.sandbox import DescribeSandbox, confinement_of
from clio_coder.schemas.sessions import SessionClosed
from clio_coder.schemas.tools import AdmitCall

# Routing a short command takes less than the hop to a thread, unless it reads folders or scripts.
_SHORT = 1000
_MAY_READ_MUCH = re.compile(r"[*?\[]|\./|sh\b|\b(find|source|install|npx|sql|git|rm)\b")


class Guard:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._rulebook = bus, bus.instance(Rulebook)
        self._asking: dict[str, str] = {}
        """By session, the call that asks for leave to run tests with no sandbox."""
        self._may_run_tests: set[str] = set()

    async def admit(self, gate: AdmitCall) -> Verdict:
        session = gate.session
        rules = await self._rulebook.rules_of(session)
        box = await self._bus.request(DescribeSandbox(confinement_of(session)))
        scene = Scene(session, box, rules, session.id in self._may_run_tests, gate.by_user)
        work = partial(route, gate.call.name, gate.footprint, scene)
        text = gate.footprint.command or ""
        if rules.paths or len(text) > _SHORT or _MAY_READ_MUCH.search(text):
            found = await trio.to_thread.run_sync(work, abandon_on_cancel=True)
        else:
            found = work()
        if found.refusal:
            return found.refusal
        if any(ask.rule == CONSENT for ask in found.asks):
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
                deletes=found.deletes,
                changes=found.changes,
                is_lone_delete=found.is_lone_delete,
                segments=found.segments,
                notes=(*gate.notes, *found.notes),
            )
        )

    async def note_consent(self, gate: AdmitCall) -> None:
        """A call that has come past the user with nothing left to ask was approved."""
        if self._asking.get(gate.session.id) == gate.call.id and not gate.asks:
            self._may_run_tests.add(gate.session.id)

    async def forget(self, event: SessionClosed) -> None:
        self._asking.pop(event.session_id, None)
        self._may_run_tests.discard(event.session_id)
