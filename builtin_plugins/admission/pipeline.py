"""The pipeline of a tool call, from the model's arguments to one journalled result."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgspec
import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.admission.catalog import Catalog, arguments_type, may_call, spec_of
from clio_coder.builtin_plugins.admission.contract import Gateway, ResultSettings
from clio_coder.builtin_plugins.common.text import encodable, head_and_tail, one_line
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe
from clio_coder.schemas.bus import Refuse
from clio_coder.schemas.conversation import CallStarted, ToolCall, ToolMessage, ToolResult, ToolSpec
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.sessions import Record, Session
from clio_coder.schemas.tools import (
    AdmitCall,
    Call,
    CallAdmitted,
    CallFinished,
    CallTool,
    Footprint,
    ReviewResult,
    Tool,
    ToolRequest,
    ToolStarted,
    VetCall,
)

SPELLED_AS_TEXT = {"integer", "number", "boolean", "array", "object"}
MAX_FOUND = 20
MAX_REWRITES = 4
STOP_SECONDS = 2
STOPPED = "[Stopped before it finished. It may have had part of its effect.]"


def coerced(value: Any, schema: Any) -> Any:
    """Read `"20"` as 20, `"[1]"` as a list and so on, where the schema wants that."""
    kind = schema.get("type") if isinstance(schema, Mapping) else None
    if not isinstance(kind, str):
        return value
    if isinstance(value, str) and kind in SPELLED_AS_TEXT:
        with suppress(msgspec.DecodeError, RecursionError):
            value = msgspec.json.decode(value.lower() if kind == "boolean" else value)
    if kind == "integer" and isinstance(value, float) and value.is_integer():
        return int(value)
    if kind == "array" and value is not None:
        items = value if isinstance(value, list | tuple) else [value]
        return [coerced(item, schema.get("items")) for item in items]
    if kind == "object" and isinstance(value, Mapping):
        return _coerced_fields(value, schema)
    return value


def _coerced_fields(fields: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    known = schema.get("properties", {})
    # Models send null for an option that they mean to leave out.
    left_out = {
        name
        for name, value in fields.items()
        if value is None
        and isinstance(known.get(name), Mapping)
        and isinstance(known[name].get("type"), str)
        and name not in schema.get("required", ())
    }
    return {n: coerced(value, known.get(n)) for n, value in fields.items() if n not in left_out}


def build_request(
    tool: Tool, given: Mapping[str, Any], call: Call
) -> tuple[ToolRequest, dict[str, Any]]:
    """Return the request, and the arguments in it as guards should see them."""
    schema = spec_of(tool).parameters
    arguments = coerced(tool.request.respell(dict(given)), schema)
    make: Any = tool.request
    if tool.spec:
        if problem := _schema_problem(arguments, schema):
            raise _wrong(tool, problem)
        return make(arguments=arguments, call=call), arguments
    try:
        checked = msgspec.convert(arguments, arguments_type(tool.request))
    except msgspec.ValidationError as error:
        raise _wrong(tool, str(error)) from None
    known = {name: value for name, value in arguments.items() if name in schema["properties"]}
    return make(**msgspec.structs.asdict(checked), call=call), known


def ignored_names(tool: Tool, given: Mapping[str, Any], taken: Mapping[str, Any]) -> list[str]:
    """Return the arguments that had a value, and that the tool knows under no spelling."""
    unknown = tool.request.respell(dict(given)).keys() - taken.keys()
    return sorted(name for name in unknown if given.get(name) is not None)


def _schema_problem(arguments: object, schema: Mapping[str, Any]) -> str | None:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    # With a registry of its own, the validator fetches no `$ref` from the network.
    validator = Draft202012Validator(dict(schema), registry=Registry())
    error = best_match(validator.iter_errors(arguments))
    return error and f"{error.message[:300]} - at `{error.json_path}`"


def _wrong(tool: Tool, problem: str) -> UserError:
    shape = msgspec.json.encode(spec_of(tool).parameters).decode()
    return UserError(f"Nothing ran. Wrong arguments for {tool.name}: {problem}. Expected: {shape}")


def unwrapped(call: ToolCall) -> ToolCall:
    """Return the call that a `gateway` call stands for, so that no guard can be sidestepped."""
    capability = call.arguments.get("capability")
    is_wrapper = call.name == Gateway.name and call.arguments.get("op", "call") == "call"
    if not (is_wrapper and isinstance(capability, str)):
        return call
    inner = coerced(call.arguments.get("args") or {}, {"type": "object"})
    if not isinstance(inner, Mapping):
        return replace(call, problem="`args` must be an object of the tool's arguments.")
    return replace(call, name=capability, arguments=inner)


async def answer(catalog: Catalog, request: Gateway) -> ToolResult:
    session = request.call.session
    if request.op == "find":
        return ToolResult(await _search(catalog, session, request.query or request.capability))
    if request.op == "call" or not request.capability:
        raise UserError("Name the tool in `capability`.")
    offered = await catalog.find(session, request.capability)
    return ToolResult(msgspec.json.encode(spec_of(offered.tool)).decode())


async def _search(catalog: Catalog, session: Session, query: str) -> str:
    await catalog.discover(session, query)
    found = [spec_of(tool) for tool in catalog.usable(session) if tool.request is not Gateway]
    if words := re.findall(r"[^\W_]+", query.lower()):
        found = [spec for spec in found if _relevance(spec, words)]
        found.sort(key=lambda spec: -_relevance(spec, words))
    lines = [_signature(spec) for spec in found[:MAX_FOUND]]
    if len(found) > MAX_FOUND:
        lines.append(f"… and {len(found) - MAX_FOUND} more. Narrow the query.")
    return "\n".join(lines) or "No tool matches. An empty query lists them all."


def _relevance(spec: ToolSpec, words: list[str]) -> int:
    name, description = spec.name.lower(), spec.description.lower()
    return sum(2 * (word in name) + (word in description) for word in words)


def _signature(spec: ToolSpec) -> str:
    parameters = ", ".join(spec.parameters.get("properties", ()))
    return f"{spec.name}({parameters}): {one_line(spec.description)}"


class Blocked(Exception):
    def __init__(self, refusal: Refuse) -> None:
        self.refusal = refusal


class Described(NamedTuple):
    """A call whose arguments are checked: who runs it, what they get, and what guards get."""

    plugin: str
    request: ToolRequest
    gate: AdmitCall


class Admission:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._catalog = bus, bus.instance(Catalog)

    async def call(self, request: CallTool) -> ToolMessage:
        pipeline = CallPipeline(self._bus, self._catalog, request)
        message = None
        try:
            message = await pipeline.complete()
        finally:
            # Providers reject a history in which a call has no result, even a cancelled one.
            with trio.CancelScope(shield=True):
                ending = message or await pipeline.stopped()
                if request.record_after:
                    await request.record_after()
                await self._bus.request(Record(request.session.id, ending))
        return message

    async def vet(self, request: VetCall) -> Refuse | None:
        pipeline = CallPipeline(self._bus, self._catalog, CallTool(request.session, request.call))
        return await pipeline.vet(request.is_covered)

    async def answer_gateway(self, request: Gateway) -> ToolResult:
        return await answer(self._catalog, request)


class CallPipeline:
    """One call on its way."""

    def __init__(self, bus: Bus, catalog: Catalog, request: CallTool) -> None:
        self._bus, self._catalog = bus, catalog
        self._session, self._turn_id = request.session, request.turn_id
        self._call = unwrapped(request.call)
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

    async def _admit(self, is_covered: bool = False) -> Described:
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
                context = replace(
                    request.call,
                    unsandboxed=outcome.gate.unsandboxed,
                    segments=outcome.gate.segments,
                )
                return Described(plugin, replace(request, call=context), outcome.gate)
            self._call, notes = replace(outcome.gate.call, id=gate.call.id), outcome.gate.notes
            by_user = False
        raise Blocked(Refuse("guard-failed", "The hooks kept rewriting this call."))

    async def _describe(self, call: ToolCall) -> Described:
        if call.problem:
            raise UserError(call.problem)
        plugin, tool = await self._catalog.find(self._session, call.name)
        if not may_call(self._session, call.name):
            raise Blocked(Refuse("tool-scope", f"This run may not use {call.name}."))
        context = Call(call.id, call.name, self._session, self._keep_partial)
        request, arguments = build_request(tool, call.arguments, context)
        footprint = tool.footprint or request.footprint()
        gate = AdmitCall(
            self._session, self._turn_id, replace(call, arguments=arguments), footprint
        )
        if ignored := ignored_names(tool, call.arguments, arguments):
            gate = replace(gate, notes=(f"Ignored unknown arguments: {', '.join(ignored)}.",))
        return Described(plugin, request, gate)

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
