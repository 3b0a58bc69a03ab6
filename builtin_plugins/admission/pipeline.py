"""The pipeline of a tool call, from the model's arguments to one journalled result."""

from typing import Literal, NamedTuple

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.admission import catalog
from clio_coder.builtin_plugins.admission.contract import ResultSettings
from clio_coder.builtin_plugins.common.text import encodable, head_and_tail
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe
from clio_coder.schemas.bus import Refuse
from clio_coder.schemas.conversation import CallStarted, ToolCall, ToolMessage, ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.sessions import Record
from clio_coder.schemas.tools import (
    AdmitCall,
    Call,
    CallAdmitted,
    CallFinished,
    CallTool,
    Footprint,
    ReviewResult,
    ToolRequest,
    ToolStarted,
    VetCall,
)

MAX_REWRITES = 4
STOP_SECONDS = 2
STOPPED = "[Stopped before it finished. It may have had part of its effect.]"


class Blocked(Exception):
    def __init__(self, refusal: Refuse) -> None:
        self.refusal = refusal


class CheckedCall(NamedTuple):
    """A call whose arguments are checked: who runs it, what they get, and what guards get."""

    plugin: str
    request: ToolRequest
    gate: AdmitCall


async def call_tool(bus: Bus, request: CallTool) -> ToolMessage:
    pipeline = CallPipeline(bus, request)
    message = None
    try:
        message = await pipeline.complete()
    finally:
        # Providers reject a history in which a call has no result, even a cancelled one.
        with trio.CancelScope(shield=True):
            ending = message or await pipeline.stopped()
            if request.record_after:
                await request.record_after()
            await bus.request(Record(request.session.id, ending))
    return message


async def vet_call(bus: Bus, request: VetCall) -> Refuse | None:
    pipeline = CallPipeline(bus, CallTool(request.session, request.call))
    return await pipeline.vet(request.is_covered)


class CallPipeline:
    """Takes one call through admission, its tool and the review of its result."""

    def __init__(self, bus: Bus, request: CallTool) -> None:
        self._bus = bus
        self._session, self._turn_id = request.session, request.turn_id
        self._call = catalog.unwrapped(request.call)
        self._via_gateway = self._call.name != request.call.name
        self._is_announced, self._by_user = False, request.by_user
        self._gate: AdmitCall | None = None
        self._started = 0.0
        self._partial = ""

    async def complete(self) -> ToolMessage:
        try:
            plugin, request, gate = await self._admit()
        except Blocked as blocked:
            self._announce(None)
            refusal = replace(blocked.refusal, reason=await self._redacted(blocked.refusal.reason))
            return self._message(_refusal_result(refusal), "blocked", refusal.rule)
        except Exception as error:
            self._announce(None)
            problem = await self._redacted(describe(error))
            return self._message(ToolResult(problem, is_error=True), "not_run")
        await self._bus.request(Record(self._session.id, CallStarted(self._call.id)))
        self._gate, self._started = gate, trio.current_time()
        try:
            result = await self._bus.request(request, plugin)
        except Exception as error:
            result = ToolResult(describe(error), is_error=True)
        self._partial = result.text
        return self._message(await self._reviewed(gate, result), "done")

    async def vet(self, is_covered: bool) -> Refuse | None:
        asked = self._call
        self._is_announced = True  # It never runs, so no front end shows it.
        try:
            gate = (await self._admit(is_covered)).gate
        except Blocked as blocked:
            return blocked.refusal
        return None if gate.call == asked else Refuse("hook", "A hook would rewrite this change.")

    async def stopped(self) -> ToolMessage:
        self._announce(None)
        if self._gate is None:
            result = ToolResult("Not run: it was stopped first.", is_error=True)
            return self._message(result, "not_run")
        result = ToolResult(STOPPED, is_error=True)
        with trio.move_on_after(STOP_SECONDS):
            partial = replace(result, text=f"{self._partial}\n{result.text}".lstrip("\n"))
            result = await self._reviewed(self._gate, partial)
        return self._message(result, "stopped")

    async def _admit(self, is_covered: bool = False) -> CheckedCall:
        notes: tuple[str, ...] = ()
        by_user = self._by_user
        for _ in range(MAX_REWRITES + 1):
            plugin, request, gate = await self._describe(self._call)
            self._call = gate.call
            self._announce(gate.footprint)
            outcome = await self._bus.check(
                replace(gate, notes=notes + gate.notes, is_covered=is_covered, by_user=by_user)
            )
            if outcome.refusal:
                raise Blocked(outcome.refusal)
            if outcome.gate.call == gate.call and not outcome.restart:
                await self._bus.poll(CallAdmitted(self._session.id, gate.call.id))
                gate = outcome.gate
                call = replace(request.call, unsandboxed=gate.unsandboxed, segments=gate.segments)
                return CheckedCall(plugin, replace(request, call=call), gate)
            self._call, notes = replace(outcome.gate.call, id=gate.call.id), outcome.gate.notes
            by_user = False
        raise Blocked(Refuse("guard-failed", "The hooks kept rewriting this call."))

    async def _describe(self, call: ToolCall) -> CheckedCall:
        if call.problem:
            raise UserError(call.problem)
        plugin, tool = await self._bus.instance(catalog.Catalog).find(self._session, call.name)
        if not catalog.may_call(self._session, call.name):
            raise Blocked(Refuse("tool-scope", f"This run may not use {call.name}."))
        context = Call(call.id, call.name, self._session, self._keep_partial)
        request, arguments = catalog.build_request(tool, call.arguments, context)
        footprint = tool.footprint or request.footprint()
        gate = AdmitCall(
            self._session, self._turn_id, replace(call, arguments=arguments), footprint
        )
        if ignored := catalog.ignored_names(tool, call.arguments, arguments):
            gate = replace(gate, notes=(f"Ignored unknown arguments: {', '.join(ignored)}.",))
        return CheckedCall(plugin, request, gate)

    async def _reviewed(self, gate: AdmitCall, result: ToolResult) -> ToolResult:
        result = replace(result, text=encodable(result.text))
        review = ReviewResult(
            gate.session, gate.turn_id, gate.call, gate.footprint, result, self._seconds()
        )
        outcome, notes = await self._bus.check(review), gate.notes
        try:
            await self._bus.poll(CallFinished(gate.session.id, gate.footprint))
        except Exception as error:
            # The call has run, so it must still get its result.
            notes += (describe(error),)
        if outcome.refusal:
            reason = await self._redacted(outcome.refusal.reason)
            return ToolResult(f"It ran, but its result is withheld. {reason}", is_error=True)
        limit = self._session.settings.of(ResultSettings).tool_result_max_bytes
        parts = [head_and_tail(outcome.gate.result.text, limit)]
        parts += [f"[{await self._redacted(note)}]" for note in notes]
        return replace(outcome.gate.result, text="\n".join(filter(None, parts)))

    async def _redacted(self, text: str) -> str:
        """For what guards say, which reaches the model and the journal beside a tool's result."""
        request = Redact(self._session.settings, self._session.workspace, encodable(text))
        try:
            return await self._bus.request(request)
        except Exception as error:
            # The call must still get its result.
            return f"Text can't be checked for secrets: {describe(error)}"

    def _announce(self, footprint: Footprint | None) -> None:
        if not self._is_announced:
            self._is_announced = True
            self._bus.publish(
                ToolStarted(self._session.id, self._call, footprint, self._via_gateway)
            )

    def _keep_partial(self, text: str) -> None:
        self._partial = text

    def _seconds(self) -> float:
        return round(trio.current_time() - self._started, 3) if self._gate else 0.0

    def _message(
        self,
        result: ToolResult,
        status: Literal["done", "blocked", "stopped", "not_run"],
        rule: str = "",
    ) -> ToolMessage:
        result = replace(result, text=encodable(result.text) or "(no output)")
        return ToolMessage(self._call.id, self._call.name, result, status, rule, self._seconds())


def _refusal_result(refusal: Refuse) -> ToolResult:
    advice = (
        "This is a hard block: no confirmation lifts it. Do as it says, or go on without."
        if refusal.hard
        else "This is a soft block: the user can allow it. Go on with other work, and tell them."
    )
    details = {"reason": refusal.reason, "hard": refusal.hard, "denied": refusal.by_user}
    text = f"Blocked by rule {refusal.rule}: {refusal.reason}\n{advice}"
    return ToolResult(text, is_error=True, details=details)
