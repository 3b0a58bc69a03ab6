"""Runs hooks at each gate, and applies their effects, which can restrict but never allow."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from clio_coder.builtin_plugins.common.fs import absolute_path, is_under, resolved
from clio_coder.builtin_plugins.common.workspace import literal_pattern
from clio_coder.extension_host.manifest_rules import covers_tool
from clio_coder.extension_host.payloads import file_target
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import extension_outputs as effects
from clio_coder.schemas import extensions as points
from clio_coder.schemas.agent import AddNote, FinishTurn, RequireTool, SubmitPrompt
from clio_coder.schemas.bus import Ask, Data, Refuse, Revise, Verdict
from clio_coder.schemas.extensions import Effect, HookFailed, RunHook
from clio_coder.schemas.policy import PathList, PathRule
from clio_coder.schemas.sessions import Notice, Session
from clio_coder.schemas.tools import AdmitCall, ReviewResult

HookAnswer = tuple[Effect, ...] | HookFailed
Guards = tuple[tuple[str, ...] | None, ...]
"""For each guard, its tools, or None for all."""
MAX_PROTECTED = 256
AnEffect = TypeVar("AnEffect", bound=Effect)


class AskFirst(Effect):
    """The user must allow the call."""

    reason: str


class HookSource(Data):
    """Something that has hooks: an extension, or an entry of a file."""

    name: str
    """As in `extension:lab-guard`. It is also the rule of what the source refuses."""
    points: frozenset[str]
    run: Callable[[RunHook], Awaitable[HookAnswer]]
    disable_hint: str
    """How the user turns it off."""


def how_to_disable(extension_id: str) -> str:
    return f"run `clio-coder extensions disable {extension_id}`, then /reload extensions"


def missing_guard(extension_id: str, guards: Guards, problem: str) -> HookSource:
    """Return a source that refuses the calls which a broken extension would have guarded."""

    async def run(request: RunHook) -> HookAnswer:
        is_guarded = any(covers_tool(tools, getattr(request, "tool", "")) for tools in guards)
        return HookFailed(problem, blocks=True) if is_guarded else ()

    name = f"extension:{extension_id}"
    return HookSource(name, frozenset({"before_tool"}), run, how_to_disable(extension_id))


class HookRunner:
    """Runs the hooks of a root session, and keeps their locks, pins and protected paths."""

    def __init__(
        self, bus: Bus, root: Session, prompt_sent: Callable[[SubmitPrompt], None]
    ) -> None:
        self._bus, self._root, self._prompt_sent = bus, root, prompt_sent
        self.sources: Sequence[HookSource] = ()
        self.on_protection: Callable[[], None] = lambda: None
        self._locks: dict[str, tuple[str, str]] = {}
        """For each session: the turn whose tools are locked, and by whom."""
        self._protected: dict[str, Refuse] = {}
        self._rewriters: dict[str, set[str]] = {}
        """For each call on its way, who has rewritten it. Nobody does so twice."""
        self._last_notices: dict[str, str] = {}
        self._pins: dict[tuple[str, str], str] = {}
        """The pinned text of each session and source."""

    async def guard(self, gate: AdmitCall | ReviewResult | SubmitPrompt | FinishTurn) -> Verdict:
        match gate:
            case AdmitCall():
                rewriters = self._rewriters.pop(gate.call.id, set())
                return self._refusal_by_lock(gate) or await self._before_tool(gate, rewriters)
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
                await self._bus.request(AddNote(session_id, f"{name}: {text}"))

    async def end_turn(self, request: points.OnTurnEnd) -> Verdict:
        reasons = []
        for source in self._sources_at("turn_end"):
            answer = await self._run_hook(source, request)
            for note in _notes(source, answer):
                await self._bus.request(AddNote(request.session.id, note))
            for effect in _pick(answer, effects.RequestContinuation):
                reasons.append(f"{source.name}: {effect.message}")
                self._notify(source, "continuation", effect.note or effect.message)
        return Refuse("hook", "\n".join(reasons), hard=False) if reasons else None

    def _sources_at(self, point: points.Point) -> list[HookSource]:
        return [source for source in self.sources if point in source.points]

    def _refusal_by_lock(self, gate: AdmitCall) -> Refuse | None:
        turn_id, locker = self._locks.get(gate.session.id, (None, ""))
        if turn_id == gate.turn_id:
            return Refuse(locker, "Tools are locked for the rest of this turn. Answer in words.")
        return None

    def protect(self, path: str, refusal: Refuse) -> None:
        is_new = path not in self._protected
        self._protected[path] = refusal
        if is_new:
            self.on_protection()

    def path_rules(self, session: Session) -> list[PathRule]:
        rules = []
        for path, refusal in self._protected.items():
            real = resolved(absolute_path(session.workspace, path))
            paths = PathList((str(real.parent),), (literal_pattern(real.name),))
            rules.append(PathRule("read_only", paths, refusal.rule))
        return rules

    def _refusal_by_protection(self, gate: AdmitCall) -> Refuse | None:
        for path, refusal in self._protected.items():
            root = resolved(absolute_path(gate.session.workspace, path))
            changed = map(resolved, (*gate.footprint.writes, *gate.changes, *gate.deletes))
            deleted = map(resolved, gate.deletes)
            if any(is_under(found, [root]) for found in changed) or is_under(root, deleted):
                return refusal
        return None

    async def _before_tool(self, gate: AdmitCall, rewriters: set[str]) -> Verdict:
        call, notes, asks = gate.call, gate.notes, gate.asks
        for source in self._sources_at("before_tool"):
            answer = await self._run_hook(source, points.OnBeforeTool(*_call_fields(gate)))
            if isinstance(answer, HookFailed):
                return _guard_failed(source, answer)
            for block in _pick(answer, effects.BlockTool):
                return Refuse(source.name, block.reason)
            notes = tuple(dict.fromkeys((*notes, *_notes(source, answer))))
            asks += tuple(Ask(source.name, ask.reason, "user") for ask in _pick(answer, AskFirst))
            for rewrite in _pick(answer, effects.RewriteToolInput):
                if rewrite.args != call.arguments and source.name not in rewriters:
                    self._rewriters[call.id] = rewriters | {source.name}
                    notes += (f"{source.name} changed the arguments: {rewrite.reason}",)
                    changed = replace(gate, call=replace(call, arguments=rewrite.args), notes=notes)
                    return Revise(changed, restart=True)
        # This comes last, so that a path which a hook protected just now is safe already.
        if refusal := self._refusal_by_protection(gate):
            return refusal
        is_revised = (notes, asks) != (gate.notes, gate.asks)
        return Revise(replace(gate, notes=notes, asks=asks)) if is_revised else None

    async def _after_tool(self, gate: ReviewResult) -> Verdict:
        result, notes = gate.result, []
        outcome, took = "error" if result.is_error else "ok", round(gate.seconds * 1000)
        for source in self._sources_at("after_tool"):
            request = points.OnAfterTool(*_call_fields(gate), outcome, took, result.text)
            answer = await self._run_hook(source, request)
            if isinstance(answer, HookFailed):
                notes.append(f"{source.name} could not check this result. {answer.reason}")
            notes += _notes(source, answer)
        text = "\n".join(filter(None, (result.text, *(f"[{note}]" for note in notes))))
        return Revise(replace(gate, result=replace(result, text=text))) if notes else None

    async def _submit(self, gate: SubmitPrompt) -> Verdict:
        text, notes = gate.text, list(gate.notes)
        for source in self._sources_at("prompt_submit") if gate.from_user else ():
            answer = await self._run_hook(source, points.OnPromptSubmit(gate.session, text))
            if isinstance(answer, HookFailed):
                return _guard_failed(source, answer)
            for block in _pick(answer, effects.BlockPrompt):
                return Refuse(source.name, f"{source.name} refused it: {block.reason}")
            for rewrite in _pick(answer, effects.RewritePrompt):
                text = rewrite.text
                self._notify(source, gate.turn_id, f"Your message was changed: {rewrite.reason}")
            notes += _notes(source, answer)
        started = points.OnTurnStart(gate.session, gate.turn_id, text)
        for source in self._sources_at("turn_start") if gate.starts_turn else ():
            notes += _notes(source, await self._run_hook(source, started))
        gate = replace(gate, text=text, notes=tuple(notes))
        self._prompt_sent(gate)
        return Revise(gate)

    async def _run_hook(self, source: HookSource, request: RunHook) -> HookAnswer:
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

    def _notify(self, source: HookSource, key: str, text: str) -> None:
        if self._last_notices.get(slot := f"{source.name} {key}") != text:
            self._last_notices[slot] = text
            self._bus.publish(Notice(self._root.id, f"{source.name}: {text}", "warning"))


def _pick(answer: HookAnswer, kind: type[AnEffect]) -> list[AnEffect]:
    return [] if isinstance(answer, HookFailed) else [e for e in answer if isinstance(e, kind)]


def _notes(source: HookSource, answer: HookAnswer) -> list[str]:
    """Return the notes for the model, each with its source's name."""
    texts = [
        *(effect.message for effect in _pick(answer, effects.AnnotateToolResult)),
        *(effect.message for effect in _pick(answer, effects.InjectReminder)),
        *(effect.text for effect in _pick(answer, effects.PinContext)),
        # A server can be made to call only a tool that is in the request, and some not even that.
        *(f"Call the tool {e.tool_name} next." for e in _pick(answer, effects.RequireTool)),
    ]
    return [f"{source.name}: {text}" for text in texts if text]


def _guard_failed(source: HookSource, failure: HookFailed) -> Refuse:
    return Refuse(
        "guard-failed",
        f"A guard failed: {source.name}. {failure.reason.rstrip('.')}. "
        f"To go on without it, the user can {source.disable_hint}.",
    )


def _call_fields(
    gate: AdmitCall | ReviewResult,
) -> tuple[Session, str, str, Mapping[str, Any], dict[str, Any] | None]:
    """Return the fields that both tool points begin with."""
    call, footprint, target = gate.call, gate.footprint, None
    paths = footprint.writes + footprint.reads
    if paths and "path" in call.arguments and not footprint.approved:
        target = file_target(paths[0], gate.session.workspace)
    return gate.session, gate.turn_id, call.name, call.arguments, target
