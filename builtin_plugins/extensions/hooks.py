"""Runs hooks at each gate, and applies their effects, which can only tighten."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from clio_coder.builtin_plugins.common.fs import is_under, literal_pattern, resolved, spelled
from clio_coder.extension_host.results import file_target
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import extension_outputs as effects
from clio_coder.schemas import extensions as points
from clio_coder.schemas.agent import FinishTurn, RequireTool, SubmitPrompt, Tell
from clio_coder.schemas.bus import Ask, Data, Refuse, Revise, Verdict
from clio_coder.schemas.extension_manifest import covers
from clio_coder.schemas.extensions import Effect, HookFailed, RunHook
from clio_coder.schemas.policy import PathList, PathRule
from clio_coder.schemas.sessions import Notice, Session
from clio_coder.schemas.tools import AdmitCall, ReviewResult

HookAnswer = tuple[Effect, ...] | HookFailed
Guards = tuple[tuple[str, ...] | None, ...]
"""For each guard, its tools, or None for all."""
MAX_PROTECTED = 256
Kind = TypeVar("Kind", bound=Effect)


class AskFirst(Effect):
    """The user must allow the call."""

    reason: str


class Source(Data):
    name: str
    """As in `extension:lab-guard`. It is also the rule of what the source refuses."""
    points: frozenset[str]
    run: Callable[[RunHook], Awaitable[HookAnswer]]
    way_out: str
    """How the user turns it off."""


def disabling(extension_id: str) -> str:
    return f"run `clio-coder extensions disable {extension_id}`, then /reload extensions"


def missing_guard(extension_id: str, guards: Guards, problem: str) -> Source:
    async def run(request: RunHook) -> HookAnswer:
        is_guarded = any(covers(tools, getattr(request, "tool", "")) for tools in guards)
        return HookFailed(problem, blocks=True) if is_guarded else ()

    return Source(
        f"extension:{extension_id}", frozenset({"before_tool"}), run, disabling(extension_id)
    )


class Hooks:
    def __init__(self, bus: Bus, top: Session, prompt_sent: Callable[[SubmitPrompt], None]) -> None:
        self._bus, self._top, self._prompt_sent = bus, top, prompt_sent
        self.sources: Sequence[Source] = ()
        self.on_protection: Callable[[], None] = lambda: None
        self._locks: dict[str, tuple[str, str]] = {}
        """For each session: the turn whose tools are locked, and by whom."""
        self._protected: dict[str, Refuse] = {}
        self._rewriters: dict[str, set[str]] = {}
        """For each call on its way, who has rewritten it. Nobody does so twice."""
        self._told: dict[str, str] = {}
        self._pins: dict[tuple[str, str], str] = {}
        """The pinned text of each session and source."""

    async def guard(self, gate: AdmitCall | ReviewResult | SubmitPrompt | FinishTurn) -> Verdict:
        match gate:
            case AdmitCall():
                rewriters = self._rewriters.pop(gate.call.id, set())
                return self._lock(gate) or await self._before_tool(gate, rewriters)
            case ReviewResult():
                return await self._after_tool(gate)
            case SubmitPrompt():
                return await self._submit(gate)
            case FinishTurn():
                request = points.OnTurnEnd(gate.session, gate.turn_id, "completed", gate.text)
                return await self.end_turn(request)

    def forget_call(self, call_id: str) -> None:
        self._rewriters.pop(call_id, None)

    async def pin_again(self, session_id: str) -> None:
        """Give the model the pinned texts that a compaction has just summarised away."""
        for (pinned_in, name), text in list(self._pins.items()):
            if pinned_in == session_id and text:
                await self._bus.request(Tell(session_id, f"{name}: {text}"))

    async def end_turn(self, request: points.OnTurnEnd) -> Verdict:
        reasons = []
        for source in self._at("turn_end"):
            answer = await self._consult(source, request)
            for note in _notes(source, answer):
                await self._bus.request(Tell(request.session.id, note))
            for effect in _of(answer, effects.RequestContinuation):
                reasons.append(f"{source.name}: {effect.message}")
                self._notify(source, "continuation", effect.note or effect.message)
        return Refuse("hook", "\n".join(reasons), hard=False) if reasons else None

    def _at(self, point: points.Point) -> list[Source]:
        return [source for source in self.sources if point in source.points]

    def _lock(self, gate: AdmitCall) -> Refuse | None:
        turn_id, locker = self._locks.get(gate.session.id, (None, ""))
        if turn_id == gate.turn_id:
            return Refuse(locker, "Tools are locked for the rest of this turn. Answer in words.")
        return None

    def protect(self, path: str, refusal: Refuse) -> None:
        is_new, self._protected[path] = path not in self._protected, refusal
        if is_new:
            self.on_protection()

    def path_rules(self, session: Session) -> list[PathRule]:
        rules = []
        for path, refusal in self._protected.items():
            root = resolved(spelled(session.workspace, path))
            rules.append(
                PathRule(
                    "read_only",
                    PathList((str(root.parent),), (literal_pattern(root.name),)),
                    refusal.rule,
                )
            )
        return rules

    def _protection(self, gate: AdmitCall) -> Refuse | None:
        for path, refusal in self._protected.items():
            root = resolved(spelled(gate.session.workspace, path))
            changed = map(resolved, (*gate.footprint.writes, *gate.changes, *gate.deletes))
            deleted = map(resolved, gate.deletes)
            if any(is_under(found, [root]) for found in changed) or is_under(root, deleted):
                return refusal
        return None

    async def _before_tool(self, gate: AdmitCall, rewriters: set[str]) -> Verdict:
        call, notes, asks = gate.call, gate.notes, gate.asks
        for source in self._at("before_tool"):
            answer = await self._consult(source, points.OnBeforeTool(*_about_call(gate)))
            if isinstance(answer, HookFailed):
                return _guard_failed(source, answer)
            for block in _of(answer, effects.BlockTool):
                return Refuse(source.name, block.reason)
            notes = tuple(dict.fromkeys((*notes, *_notes(source, answer))))
            asks += tuple(Ask(source.name, ask.reason, "user") for ask in _of(answer, AskFirst))
            for rewrite in _of(answer, effects.RewriteToolInput):
                if rewrite.args != call.arguments and source.name not in rewriters:
                    self._rewriters[call.id] = rewriters | {source.name}
                    notes += (f"{source.name} changed the arguments: {rewrite.reason}",)
                    changed = replace(gate, call=replace(call, arguments=rewrite.args), notes=notes)
                    return Revise(changed, restart=True)
        # This comes last, so that a path which a hook protected just now is safe already.
        if refusal := self._protection(gate):
            return refusal
        is_revised = (notes, asks) != (gate.notes, gate.asks)
        return Revise(replace(gate, notes=notes, asks=asks)) if is_revised else None

    async def _after_tool(self, gate: ReviewResult) -> Verdict:
        result, notes = gate.result, []
        outcome, took = "error" if result.is_error else "ok", round(gate.seconds * 1000)
        for source in self._at("after_tool"):
            request = points.OnAfterTool(*_about_call(gate), outcome, took, result.text)
            answer = await self._consult(source, request)
            if isinstance(answer, HookFailed):
                notes.append(f"{source.name} could not check this result. {answer.reason}")
            notes += _notes(source, answer)
        text = "\n".join(filter(None, (result.text, *(f"[{note}]" for note in notes))))
        return Revise(replace(gate, result=replace(result, text=text))) if notes else None

    async def _submit(self, gate: SubmitPrompt) -> Verdict:
        text, notes = gate.text, list(gate.notes)
        for source in self._at("prompt_submit") if gate.from_user else ():
            answer = await self._consult(source, points.OnPromptSubmit(gate.session, text))
            if isinstance(answer, HookFailed):
                return _guard_failed(source, answer)
            for block in _of(answer, effects.BlockPrompt):
                return Refuse(source.name, f"{source.name} refused it: {block.reason}")
            for rewrite in _of(answer, effects.RewritePrompt):
                text = rewrite.text
                self._notify(source, gate.turn_id, f"Your message was changed: {rewrite.reason}")
            notes += _notes(source, answer)
        started = points.OnTurnStart(gate.session, gate.turn_id, text)
        for source in self._at("turn_start") if gate.starts_turn else ():
            notes += _notes(source, await self._consult(source, started))
        gate = replace(gate, text=text, notes=tuple(notes))
        self._prompt_sent(gate)
        return Revise(gate)

    async def _consult(self, source: Source, request: RunHook) -> HookAnswer:
        """Run one hook and its lasting effects. A failure comes back only if it blocks."""
        answer = await source.run(request)
        if isinstance(answer, HookFailed):
            if answer.blocks and not request.point.startswith("turn_"):
                return answer
            self._notify(source, request.point, f"Its {request.point} hook failed. {answer.reason}")
            return ()
        for effect in answer:
            match effect:
                case effects.NotifyOperator():
                    self._notify(source, f"key {effect.key}", effect.message)
                case effects.RequireTool():
                    await self._bus.request(RequireTool(request.session.id, effect.tool_name))
                case effects.PinContext():
                    self._pins[request.session.id, source.name] = effect.text
                case effects.LockTools():
                    self._locks[request.session.id] = getattr(request, "turn_id", ""), source.name
                case effects.ProtectPath() if len(self._protected) < MAX_PROTECTED:
                    self.protect(effect.path, Refuse(source.name, effect.reason))
                case effects.ProtectPath() if effect.path not in self._protected:
                    full = f"{MAX_PROTECTED} paths are protected, and no more can be."
                    self._notify(source, "protect_path", full)
        return answer

    def _notify(self, source: Source, key: str, text: str) -> None:
        if self._told.get(slot := f"{source.name} {key}") != text:
            self._told[slot] = text
            self._bus.publish(Notice(self._top.id, f"{source.name}: {text}", "warning"))


def _of(answer: HookAnswer, kind: type[Kind]) -> list[Kind]:
    return [] if isinstance(answer, HookFailed) else [e for e in answer if isinstance(e, kind)]


def _notes(source: Source, answer: HookAnswer) -> list[str]:
    """Return what the model is to be told, each with who says so."""
    texts = [
        *(effect.message for effect in _of(answer, effects.AnnotateToolResult)),
        *(effect.message for effect in _of(answer, effects.InjectReminder)),
        *(effect.text for effect in _of(answer, effects.PinContext)),
        # A server can be made to call only a tool that is in the request, and some not even that.
        *(f"Call the tool {effect.tool_name} next." for effect in _of(answer, effects.RequireTool)),
    ]
    return [f"{source.name}: {text}" for text in texts if text]


def _guard_failed(source: Source, failure: HookFailed) -> Refuse:
    return Refuse(
        "guard-failed",
        f"A guard failed: {source.name}. {failure.reason.rstrip('.')}. "
        f"To go on without it, the user can {source.way_out}.",
    )


def _about_call(
    gate: AdmitCall | ReviewResult,
) -> tuple[Session, str, str, Mapping[str, Any], dict[str, Any] | None]:
    """Return the fields that both tool points begin with."""
    call, footprint, target = gate.call, gate.footprint, None
    paths = footprint.writes + footprint.reads
    if paths and "path" in call.arguments and not footprint.approved:
        target = file_target(paths[0], gate.session.workspace)
    return gate.session, gate.turn_id, call.name, call.arguments, target
