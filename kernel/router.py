"""Carries messages to plugins, and loads a plugin when its first message arrives."""

import sys
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import trio

from clio_coder.kernel.failures import describe, is_tracing, root_cause
from clio_coder.kernel.gates import Guard, visible_part
from clio_coder.kernel.registry import Registry
from clio_coder.schemas.bus import Event, Fault, Gate, Message, Request
from clio_coder.schemas.errors import WiringError

CAPACITY = 10_000
KERNEL = "kernel"
Handler = Callable[[Any], Awaitable[Any]]


class Mailbox:
    """Delivers in order, from a task that exists only while there is something to deliver."""

    def __init__(
        self,
        nursery: trio.Nursery,
        deliver: Callable[[str, Event], Awaitable[None]],
        report_loss: Callable[[int], None],
    ) -> None:
        self._nursery, self._deliver, self._report_loss = nursery, deliver, report_loss
        self._waiting: deque[tuple[str, Event]] = deque()
        self._lost = 0
        self._idle: trio.Event | None = None

    def put(self, sender: str, event: Event) -> None:
        if self._waiting and self._waiting[-1][0] == sender:
            merged = self._waiting[-1][1].merge(event)
            if merged is not None:
                self._waiting[-1] = (sender, merged)
                return
        if len(self._waiting) == CAPACITY:
            self._waiting.popleft()
            self._lost += 1
        self._waiting.append((sender, event))
        if self._idle is None:
            self._idle = trio.Event()
            self._nursery.start_soon(self._pump, self._idle)

    async def drained(self) -> None:
        if self._idle is not None:
            await self._idle.wait()

    async def _pump(self, idle: trio.Event) -> None:
        try:
            while self._waiting:
                await self._deliver(*self._waiting.popleft())
                if self._lost and not self._waiting:
                    lost, self._lost = self._lost, 0
                    self._report_loss(lost)
        finally:
            self._idle = None
            idle.set()


class Port:
    """The wiring of one plugin that is awake."""

    def __init__(self, router: "Router", name: str) -> None:
        self.router, self.name = router, name
        self.envelope = router.registry.manifests[name].envelope
        self.handlers: dict[type[Message], Handler] = {}
        self.listeners: list[tuple[type[Event], Handler]] = []
        self.guards: dict[tuple[type[Gate], str], Guard] = {}
        self.instances: dict[object, Any] = {}
        self.closers: list[Callable[[], Awaitable[None]]] = []
        self.mailbox = Mailbox(router.nursery, self._deliver, self._report_loss)

    async def call(self, handler: Handler, sender: str, message: Message) -> Any:
        if self.router.traces:
            print(f"trace: {sender} -> {self.name}: {type(message).__name__}", file=sys.stderr)
        token = self.router.sender.set(sender)
        try:
            return await handler(visible_part(message, self.envelope))
        except BaseExceptionGroup as group:
            # Whether a handler uses a nursery is its own affair. A cancellation that is dropped
            # beside a real error comes again at the sender's next checkpoint.
            cause = root_cause(group.split(trio.Cancelled)[1] or group)
            raise cause from cause.__cause__
        finally:
            self.router.sender.reset(token)

    def guard(self, sender: str, kind: type[Gate], stage: str) -> Guard:
        if (guard := self.guards.get((kind, stage))) is None:
            raise WiringError(f"{self.name} declares a guard but connects none.")
        return Guard(self.name, partial(self.call, guard.check, sender), guard.seconds)

    async def contain(
        self, work: Callable[[], Awaitable[object]], *, quietly: bool = False
    ) -> None:
        """Run work that nobody waits for, so that its failure is told and ends nothing else."""
        try:
            await work()
        except Exception as error:
            if not quietly:
                self.router.publish(KERNEL, Fault(self.name, describe(error)))

    async def _deliver(self, sender: str, event: Event) -> None:
        for kind, listener in self.listeners:
            if isinstance(event, kind):
                work = partial(self.call, listener, sender, event)
                await self.contain(work, quietly=isinstance(event, Fault))

    def _report_loss(self, count: int) -> None:
        self.router.publish(KERNEL, Fault(self.name, f"It fell behind and missed {count} events."))


class Router:
    def __init__(
        self,
        registry: Registry,
        nursery: trio.Nursery,
        flags: Mapping[str, Sequence[str]],
        make_bus: Callable[[Port], object],
    ) -> None:
        self.registry, self.nursery, self.flags = registry, nursery, flags
        self.ports: dict[str, Port] = {}
        self.hosts: dict[str, str] = {}
        self.sender = ContextVar("sender", default=KERNEL)
        self.traces = is_tracing()
        self.stop_signal: int | None = None
        self._make_bus = make_bus
        self._handlers: dict[type[Message], list[str]] = {}
        self._guardians: dict[tuple[type[Gate], str], list[str]] = {}
        self._audiences: dict[type[Event], list[str]] = {}

    def wake(self, name: str) -> Port:
        if name not in self.ports:
            port = self.ports[name] = Port(self, name)
            self._audiences.clear()
            try:
                if connect := getattr(self.registry.plugin(name), "connect", None):
                    connect(self._make_bus(port))
            except BaseException:
                self.forget(name)
                raise
        return self.ports[name]

    def forget(self, name: str) -> None:
        """Drop a plugin's wiring. Calls in flight hold their handler, and finish on it."""
        self.ports.pop(name, None)
        self._handlers.clear()
        self._guardians.clear()
        self._audiences.clear()

    def handlers(self, kind: type[Message]) -> list[str]:
        if kind not in self._handlers:
            self._handlers[kind] = self.registry.handlers(kind)
        return self._handlers[kind]

    async def request(self, sender: str, request: Request[Any], to: str | None) -> Any:
        kind = type(request)
        names = self.handlers(kind)
        if not names or (to not in names if request.directed else to is not None):
            raise WiringError(f"{kind.__name__} from {sender} has no handler at {to or 'all'}.")
        port = self.wake(to or names[0])
        if kind not in port.handlers:
            raise WiringError(f"{port.name} declares {kind.__name__} but connects no handler.")
        return await port.call(port.handlers[kind], sender, request)

    def publish(self, sender: str, event: Event) -> None:
        kind = type(event)
        if kind not in self._audiences:
            self._audiences[kind] = [
                name
                for name, manifest in self.registry.manifests.items()
                if issubclass(kind, manifest.envelope.listens)
                or (name in self.ports and issubclass(kind, manifest.envelope.listens_if_loaded))
            ]
        for name in self._audiences[kind]:
            try:
                self.wake(name).mailbox.put(sender, event)
            except Exception as error:
                if kind is not Fault:
                    self.publish(KERNEL, Fault(name, describe(error)))

    def guards(self, sender: str, kind: type[Gate], stage: str) -> list[Guard]:
        if (kind, stage) not in self._guardians:
            self._guardians[kind, stage] = self.registry.guardians(kind, stage)
        return [self.wake(name).guard(sender, kind, stage) for name in self._guardians[kind, stage]]
