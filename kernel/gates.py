"""The checks on messages: a plugin's envelope, and a gate's stages, which fail closed."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import trio
from msgspec.structs import replace

from clio_coder.kernel.failures import describe
from clio_coder.schemas.bus import (
    AnyGate,
    Ask,
    Gate,
    Grant,
    Message,
    Outcome,
    Refuse,
    Revise,
    Verdict,
)
from clio_coder.schemas.errors import WiringError
from clio_coder.schemas.plugins import Envelope

AnyMessage = TypeVar("AnyMessage", bound=Message)


class Guard(NamedTuple):
    plugin: str
    check: Callable[[Any], Awaitable[Verdict]]
    seconds: float


async def pass_gate(gate: AnyGate, guards_of: Callable[[str], Sequence[Guard]]) -> Outcome[AnyGate]:
    """Take a gate through its stages. Whatever goes wrong on the way refuses it."""
    gate = replace(gate, asks=())
    for stage in gate.stages:
        if stage in gate.deciders and not _decidable(gate, stage):
            continue
        try:
            guards = guards_of(stage)
        except Exception as error:
            return Outcome(gate, _failed(f"of stage {stage}", describe(error)))
        if stage in gate.required and not guards:
            return Outcome(gate, _failed(f"of stage {stage}", "no plugin provides it"))
        for guard in guards:
            outcome = _apply(gate, stage, guard, await _consult(guard, gate))
            if outcome.refusal or outcome.restart:
                return outcome
            gate = outcome.gate
    if gate.asks:
        reasons = " ".join(dict.fromkeys(ask.reason for ask in gate.asks))
        refusal = Refuse(gate.asks[0].rule, f"{reasons} Nobody approved it.", hard=False)
        return Outcome(gate, refusal)
    return Outcome(gate)


def _decidable(gate: Gate, stage: str) -> list[Ask]:
    weaker_or_equal = gate.deciders[: gate.deciders.index(stage) + 1]
    return [ask for ask in gate.asks if ask.of in weaker_or_equal]


def _failed(who: str, cause: str) -> Refuse:
    return Refuse("guard-failed", f"The guard {who} failed: {cause}")


async def _consult(guard: Guard, gate: Gate) -> Verdict:
    with trio.move_on_after(guard.seconds):
        try:
            return await guard.check(gate)
        except Exception as error:
            return _failed(guard.plugin, describe(error))
    return _failed(guard.plugin, f"no answer in {guard.seconds:g} s.")


def _apply(gate: AnyGate, stage: str, guard: Guard, verdict: object) -> Outcome[AnyGate]:
    match verdict:
        case None:
            return Outcome(gate)
        case Refuse():
            return Outcome(gate, verdict)
        case Ask():
            return Outcome(replace(gate, asks=(*gate.asks, verdict)))
        case Grant() if stage in gate.deciders:
            granted = _decidable(gate, stage)
            return Outcome(replace(gate, asks=tuple(a for a in gate.asks if a not in granted)))
        case Revise(revised, restart) if isinstance(revised, type(gate)):
            # A guard may add asks, but neither drop one nor blank content withheld from it.
            withheld = {n: getattr(gate, n) for n in gate.content if getattr(revised, n) is None}
            asks = tuple(dict.fromkeys(gate.asks + revised.asks))
            return Outcome(replace(revised, asks=asks, **withheld), restart=restart)
    return Outcome(gate, _failed(guard.plugin, f"it may not answer {type(verdict).__name__} here."))


def check_may_send(plugin: str, envelope: Envelope, message: Message) -> None:
    if not isinstance(message, envelope.sends) and not isinstance(
        message, envelope.sends_if_served
    ):
        raise WiringError(f"{plugin} may not send {type(message).__name__}.")


def visible_part(message: AnyMessage, envelope: Envelope) -> AnyMessage:
    """Return the message without the content that the envelope may not see."""
    if envelope.sees is None:
        return message
    hidden = {name: None for name, label in message.content.items() if label not in envelope.sees}
    return replace(message, **hidden) if hidden else message


def check_within(plugin: str, envelope: Envelope, bound: Envelope | None) -> None:
    """Refuse an attached plugin that asks for more than its host may pass on."""
    if bound is None or envelope.hosts is not None:
        raise WiringError(f"{plugin} can't be attached: only a built-in host attaches plugins.")
    excess = [
        kind.__name__
        for wanted, allowed in (
            (envelope.sends + envelope.sends_if_served, bound.sends),
            (envelope.handles, bound.handles),
            (envelope.listens + envelope.listens_if_loaded, bound.listens),
        )
        for kind in wanted
        if not issubclass(kind, allowed)
    ]
    excess += [
        gate.__name__ for gate, stage in envelope.guards if (gate, stage) not in bound.guards
    ]
    if bound.sees is not None:
        excess += ["all content"] if envelope.sees is None else sorted(envelope.sees - bound.sees)
    if excess:
        raise WiringError(f"{plugin} asks for more than its host may grant: {', '.join(excess)}.")
