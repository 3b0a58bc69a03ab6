"""All the plugins in the test's own process, with the test as their front end."""

from contextlib import asynccontextmanager

import trio

from clio_coder.builtin_plugins.common.console import offered_commands
from clio_coder.kernel.lifecycle import run_as
from clio_coder.kernel.main import BUILT_INS
from clio_coder.kernel.registry import Registry, import_plugins
from clio_coder.schemas.agent import Prompt
from clio_coder.schemas.bus import Event, Fault, Message
from clio_coder.schemas.conversation import ToolCall
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Envelope, Manifest
from clio_coder.schemas.sessions import GetSession, OpenSession
from clio_coder.schemas.tools import CallTool
from clio_coder.schemas.views import Act, RunSlashCommand


class Live:
    """`await live.open()`, then `ask`, `call`, `command` and `act` in that session."""

    def __init__(self, workspace):
        self.workspace = workspace
        self.events = []
        self.bus = None
        self.session = None

    @hookimpl
    def manifest(self):
        return Manifest("The test", Envelope(sends=(Message,), listens=(Event,)))

    @hookimpl
    def connect(self, bus):
        async def keep(event):
            self.events.append(event)

        bus.listen(Event, keep)

    @asynccontextmanager
    async def running(self, without=(), **more_plugins):
        plugins = {name: p for name, p in import_plugins(BUILT_INS).items() if name not in without}
        registry = Registry(plugins | more_plugins | {"test": self})
        started, done = trio.Event(), trio.Event()

        async def hold(bus):
            self.bus = bus
            started.set()
            await done.wait()

        async def run():
            # The plugins must wind down in good order even when the test fails.
            with trio.CancelScope(shield=True):
                await run_as(registry, "test", hold)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(run)
            await started.wait()
            try:
                yield self
            finally:
                done.set()
        bugs = [event for event in self.seen(Fault) if "(a bug;" in event.detail]
        assert not bugs, bugs

    async def open(self, workspace=None, **options):
        self.session = await self.bus.request(OpenSession(workspace or self.workspace, **options))
        return self.session

    async def current(self):
        if self.session is None:
            return await self.open()
        return await self.bus.request(GetSession(self.session.id))

    async def request(self, request, to=None):
        reply = await self.bus.request(request, to)
        await self.bus.caught_up()
        return reply

    async def ask(self, words):
        return await self.request(Prompt((await self.current()).id, words))

    async def call(self, tool, /, **arguments):
        """Take one call through admission with no model, and return its ToolMessage."""
        call = ToolCall(f"test_{len(self.events)}", tool, arguments)
        return await self.request(CallTool(await self.current(), call))

    async def command(self, line):
        session = await self.current()
        offered = offered_commands(self.bus, session).values()
        matches = [(c.name, owner) for owner, c in offered if f"{line} ".startswith(f"/{c.name} ")]
        name, owner = max(matches)
        arguments = line[len(name) + 1 :].strip()
        return await self.request(RunSlashCommand(session, name, arguments), owner)

    async def act(self, view, action, key=None):
        request = Act(await self.current(), view.id, action, key, view.revision)
        return await self.request(request, view.owner)

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    async def until(self, kind, where=lambda _: True):
        """Return the first event of a kind that satisfies `where`, waiting for it if need be."""
        with trio.fail_after(60):
            while not (found := [event for event in self.seen(kind) if where(event)]):  # noqa: ASYNC110
                await trio.sleep(0.01)
        return found[0]
