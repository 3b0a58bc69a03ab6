"""The three kinds of message, and the answers that a guard may give."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, Generic, Self, TypeVar, dataclass_transform

from msgspec import Struct, field

Reply = TypeVar("Reply")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Data(Struct, frozen=True):
    """An immutable value. Subclasses are frozen without saying so."""


class Message(Data):
    content: ClassVar[Mapping[str, str]] = {}
    """Fields that hold private content, each with its label. The kernel sets such a field to
    None for a plugin whose envelope doesn't see that label."""


class Request(Message, Generic[Reply]):
    """Has one handler and one reply, and runs in the caller's task."""

    directed: ClassVar[bool] = False
    """Whether many plugins may handle it, so that the sender names the one it means."""

    if not TYPE_CHECKING:
        # Only a type checker reads the reply's type, and `Generic` is slow to take note of it.
        def __class_getitem__(cls, reply):
            return cls


class Event(Message):
    """Has any number of listeners, none of which can hold up the sender."""

    def merge(self, later: "Event") -> Self | None:
        """Return one event that says the same as both, for a listener that lags behind."""
        return None


class Ask(Data):
    """A guard's verdict: not without approval from the stage `of`, or a later deciding stage."""

    rule: str
    reason: str
    of: str


class Gate(Message, kw_only=True):
    """Passes only if no guard refuses it and every ask is granted."""

    stages: ClassVar[tuple[str, ...]]
    deciders: ClassVar[tuple[str, ...]] = ()
    """The stages that may grant, weakest first. One runs only while it has an ask to decide."""
    required: ClassVar[tuple[str, ...]] = ()
    """The stages that refuse when they have no guard."""

    asks: tuple[Ask, ...] = ()
    """What earlier guards asked and nobody has granted. The kernel fills it in."""


class Refuse(Data):
    """A guard's verdict, and final. No confirmation lifts a `hard` one."""

    rule: str
    reason: str
    hard: bool = True
    by_user: bool = False


class Grant(Data):
    """A deciding guard's verdict: it closes the asks that its stage may decide."""

    reason: str = ""


class Revise(Data):
    """A guard's verdict: go on with `gate` instead, or with `restart` hand it back unjudged."""

    gate: Gate
    restart: bool = False


Verdict = Ask | Refuse | Grant | Revise | None
AnyGate = TypeVar("AnyGate", bound=Gate)


class Outcome(Data, Generic[AnyGate]):
    """What came of a gate. With `restart` it has not passed: the sender must check it anew."""

    gate: AnyGate
    refusal: Refuse | None = None
    restart: bool = False


class Fault(Event):
    """A listener or background task failed, or lost events. Sent by the kernel."""

    plugin: str
    detail: str
