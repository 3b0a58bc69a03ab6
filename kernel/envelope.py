"""The checks that hold a plugin to its envelope."""

from typing import TypeVar

from msgspec.structs import replace

from clio_coder.schemas.bus import Message
from clio_coder.schemas.errors import WiringError
from clio_coder.schemas.plugins import Envelope

AnyMessage = TypeVar("AnyMessage", bound=Message)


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
