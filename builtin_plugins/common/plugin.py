"""A plugin as one table, from which its manifest, its lists and its wiring are derived."""

import inspect
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import trio

from clio_coder.kernel.bus import GUARD_SECONDS, Bus
from clio_coder.schemas.agent import PromptSection
from clio_coder.schemas.bus import Event, Gate, Message, Request
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Command, Envelope, Flag, Manifest
from clio_coder.schemas.providers import Provider
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.settings import Section
from clio_coder.schemas.tools import Tool
from clio_coder.schemas.views import RunSlashCommand, SlashCommand


class Guard(NamedTuple):
    """A say at one stage of a gate. A guard that is later than `seconds` refuses."""

    gate: type[Gate]
    stage: str
    seconds: float = GUARD_SECONDS


class IfLoaded(NamedTuple):
    """An event that reaches its handler only if something else has loaded that."""

    event: type[Event]


class When(NamedTuple):
    """A tool or slash command that only some sessions are offered."""

    is_offered: Callable[[Session], bool]
    row: Tool | SlashCommand


Row = type[Message] | Tool | SlashCommand | Command | Guard | IfLoaded | When


class Plugin:
    """Maps each row to its handler, whose module is imported at its first message.

    `module:function` gets the bus and the message; if it isn't async, it gets the message alone,
    in a thread. `module:Class.method` is called on `bus.instance(Class)`. A running command wires
    `wired_by_commands` itself, and the rows that have no handler.
    """

    def __init__(
        self,
        package: str,
        table: Mapping[Row, str | tuple[str, ...] | None] = {},
        *,
        sends: tuple[type[Message], ...] = (),
        sends_if_served: tuple[type[Message], ...] = (),
        wired_by_commands: tuple[type[Message], ...] = (),
        hosts: Envelope | None = None,
        settings: Sequence[type[Section]] = (),
        flags: Sequence[Flag] = (),
        providers: Sequence[str] = (),
        prompt_sections: Callable[[Session], Sequence[PromptSection]] = lambda _: (),
    ) -> None:
        self._package, self._table, self._prompt_sections = package, table, prompt_sections
        self._settings, self._flags, self._providers = settings, flags, providers
        kinds = dict.fromkeys([*map(_message_of, table), *wired_by_commands])
        events = [kind for kind in kinds if kind and issubclass(kind, Event)]
        self._envelope = Envelope(
            sends=sends,
            sends_if_served=sends_if_served,
            handles=tuple(kind for kind in kinds if kind and issubclass(kind, Request)),
            listens=tuple(event for event in events if event in table),
            listens_if_loaded=tuple(event for event in events if event not in table),
            guards=tuple((row.gate, row.stage) for row in table if isinstance(row, Guard)),
            hosts=hosts,
        )

    def load(self, reference: str) -> Any:
        module, _, name = reference.partition(":")
        return getattr(import_module(f"{self._package}.{module}"), name.partition(".")[0])

    def function_of(self, command: Command) -> Any:
        return self.load(str(self._table[command]))

    @hookimpl
    def manifest(self) -> Manifest:
        return Manifest(str(sys.modules[self._package].__doc__).rstrip("."), self._envelope)

    @hookimpl
    def connect(self, bus: Bus) -> None:
        slash: dict[str, Callable[[Any], Awaitable[Any]]] = {}
        for row, references in self._table.items():
            row, kind = row.row if isinstance(row, When) else row, _message_of(row)
            for reference in [references] if isinstance(references, str) else references or ():
                handler = partial(self._call, bus, reference, isinstance(row, IfLoaded))
                if isinstance(row, SlashCommand):
                    slash[row.name] = handler
                    bus.handle(RunSlashCommand, lambda request: slash[request.name](request))
                elif isinstance(row, Guard):
                    bus.guard(row.gate, row.stage, handler, row.seconds)
                elif kind and issubclass(kind, Event):
                    bus.listen(kind, handler)
                elif kind and issubclass(kind, Request):
                    bus.handle(kind, handler)

    async def _call(self, bus: Bus, reference: str, if_loaded: bool, message: Message) -> Any:
        module, _, name = reference.partition(":")
        if if_loaded and f"{self._package}.{module}" not in sys.modules:
            return None
        found, method = self.load(reference), name.partition(".")[2]
        if method:
            return await getattr(bus.instance(found), method)(message)
        if inspect.iscoroutinefunction(found):
            return await found(bus, message)
        return await trio.to_thread.run_sync(found, message)

    def _offered(self, kind: type[Any], session: Session | None = None) -> Iterator[Any]:
        for row in self._table:
            if isinstance(row, kind):
                yield row
            elif isinstance(row, When) and isinstance(row.row, kind) and session:
                yield from [row.row] * row.is_offered(session)

    @hookimpl
    def commands(self) -> Sequence[Command]:
        return list(self._offered(Command))

    @hookimpl
    def tools(self, session: Session) -> Sequence[Tool]:
        return list(self._offered(Tool, session))

    @hookimpl
    def slash_commands(self, session: Session) -> Sequence[SlashCommand]:
        return list(self._offered(SlashCommand, session))

    @hookimpl
    def prompt_sections(self, session: Session) -> Sequence[PromptSection]:
        return self._prompt_sections(session)

    @hookimpl
    def settings_sections(self) -> Sequence[type[Section]]:
        return self._settings

    @hookimpl
    def flags(self) -> Sequence[Flag]:
        return self._flags

    @hookimpl
    def providers(self) -> Sequence[Provider]:
        return [provider for reference in self._providers for provider in self.load(reference)]


def _message_of(row: Row) -> type[Message] | None:
    match row:
        case When():
            return _message_of(row.row)
        case Tool():
            return row.request
        case SlashCommand():
            return RunSlashCommand
        case IfLoaded():
            return row.event
    return row if isinstance(row, type) else None
