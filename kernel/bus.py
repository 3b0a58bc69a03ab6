"""The handle through which one plugin reaches the others, within its envelope."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from clio_coder.kernel.gates import Guard, check_may_send, check_within, pass_gate
from clio_coder.kernel.registry import Arguments, Item, needs_one_handler
from clio_coder.kernel.router import Port
from clio_coder.schemas.bus import AnyGate, Event, Message, Outcome, Reply, Request, Verdict
from clio_coder.schemas.errors import WiringError
from clio_coder.schemas.plugins import Manifest, Seal

AnyEvent = TypeVar("AnyEvent", bound=Event)
GUARD_SECONDS = 30.0


class Bus:
    def __init__(self, port: Port) -> None:
        self._port, self._router = port, port.router
        self.name = port.name

    async def request(self, request: Request[Reply], to: str | None = None) -> Reply:
        """Return the handler's reply, or raise what it raised. A directed request needs `to`."""
        check_may_send(self.name, self._port.envelope, request)
        reply: Reply = await self._router.request(self.name, request, to)
        return reply

    async def poll(self, request: Request[Reply]) -> list[Reply]:
        """Send a directed request to each of its handlers in turn."""
        return [await self.request(request, name) for name in self._router.handlers(type(request))]

    def publish(self, event: Event) -> None:
        check_may_send(self.name, self._port.envelope, event)
        self._router.publish(self.name, event)

    async def check(self, gate: AnyGate) -> Outcome[AnyGate]:
        check_may_send(self.name, self._port.envelope, gate)
        return await pass_gate(gate, partial(self._router.guards, self.name, type(gate)))

    def handle(
        self, kind: type[Request[Reply]], handler: Callable[[Any], Awaitable[Reply]]
    ) -> None:
        self._require(kind in self._port.envelope.handles, f"handle {kind.__name__}")
        self._port.handlers[kind] = handler

    def listen(self, kind: type[AnyEvent], listener: Callable[[AnyEvent], Awaitable[None]]) -> None:
        """Receive events of a kind and its subclasses. A plugin gets all its events in order."""
        declared = self._port.envelope.listens + self._port.envelope.listens_if_loaded
        self._require(issubclass(kind, declared), f"listen to {kind.__name__}")
        self._port.listeners.append((kind, listener))

    def guard(
        self,
        kind: type[AnyGate],
        stage: str,
        check: Callable[[AnyGate], Awaitable[Verdict]],
        seconds: float = GUARD_SECONDS,
    ) -> None:
        self._require((kind, stage) in self._port.envelope.guards, f"guard {kind.__name__}")
        self._port.guards[kind, stage] = Guard(self.name, check, seconds)

    def instance(self, kind: Callable[["Bus"], Item]) -> Item:
        """Return this plugin's one object of a class, made from the bus when first asked for."""
        if kind not in self._port.instances:
            self._port.instances[kind] = kind(self)
        found: Item = self._port.instances[kind]
        return found

    def spawn(self, work: Callable[[], Awaitable[object]]) -> None:
        """Run work in the background until it ends or we do. Its failure becomes a `Fault`."""
        self._router.nursery.start_soon(self._port.contain, work, name=self.name)

    def on_close(self, closer: Callable[[], Awaitable[None]]) -> None:
        """Run `closer` as the process ends, before background work is cancelled."""
        self._port.closers.append(closer)

    async def caught_up(self) -> None:
        """Wait until this plugin's listeners have had every event so far. Not for a listener."""
        await self._port.mailbox.drained()

    def serves(self, kind: type[Message]) -> bool:
        return bool(self._router.handlers(kind))

    def gather(
        self,
        hook: Callable[Arguments, Sequence[Item]],
        *positional: Arguments.args,
        **arguments: Arguments.kwargs,
    ) -> list[tuple[str, Item]]:
        """Return what all plugins list for a hook, as (plugin, item). Pass arguments by name."""
        return self._router.registry.gather(hook, *positional, **arguments)

    def attach(self, name: str, plugin: Any, seal: Seal | None = None) -> "Bus":
        """Add a plugin at run time, or swap one that this plugin attached, and return its bus.

        Only a part of this plugin itself, named `PLUGIN:PART`, needs no seal.
        """
        from clio_coder.kernel.digest import check_seal

        router, envelope = self._router, plugin.manifest().envelope
        is_free = name not in router.registry.manifests
        self._require(is_free or router.hosts.get(name) == self.name, f"replace {name}")
        self._require(not any(map(needs_one_handler, envelope.handles)), "pass on that request")
        check_within(name, envelope, self._port.envelope.hosts)
        self._require(bool(seal) or name.startswith(f"{self.name}:"), f"attach {name} unsealed")
        if seal:
            check_seal(name, seal)
        router.registry.add(name, plugin)
        router.hosts[name] = self.name
        router.forget(name)
        return Bus(router.wake(name))

    def detach(self, name: str) -> None:
        self._require(self._router.hosts.get(name) == self.name, f"detach {name}")
        del self._router.hosts[name]
        self._router.registry.remove(name)
        self._router.forget(name)

    @property
    def sender(self) -> str:
        """The plugin that sent the message being handled, as the kernel stamped it."""
        return self._router.sender.get()

    @property
    def manifests(self) -> Mapping[str, Manifest]:
        return self._router.registry.manifests

    @property
    def flags(self) -> Mapping[str, Sequence[str]]:
        """The options that are no command's own."""
        return self._router.flags

    @property
    def stop_signal(self) -> int | None:
        """The signal that is cancelling the command, if one is."""
        return self._router.stop_signal

    def _require(self, allowed: bool, action: str) -> None:
        if not allowed:
            raise WiringError(f"{self.name} may not {action}.")
