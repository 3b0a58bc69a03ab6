"""The plugin that stands for one extension on the bus, and its command tools."""

import shutil
from collections.abc import Awaitable, Callable, Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import trio

from clio_coder.extension_host.instance import ACTION_SECONDS, LEAVE, ExtensionInstance
from clio_coder.extension_host.interpreters import find_node, python
from clio_coder.extension_host.launch import grants_for
from clio_coder.extension_host.supervisor import Supervisor
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import views
from clio_coder.schemas.bus import Message
from clio_coder.schemas.conversation import ToolResult, ToolSpec
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.extension_manifest import (
    CommandEntry,
    CommandTool,
    ExtensionManifest,
    ToolEntry,
)
from clio_coder.schemas.extensions import HOOK_REQUESTS, Observed
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Envelope, Manifest
from clio_coder.schemas.sandbox import RunToEnd, Spawn, confinement_of
from clio_coder.schemas.sessions import Notice, Session
from clio_coder.schemas.tools import Footprint, ForeignToolRequest, Tool

MAX_INPUT_BYTES = 64 << 10
MAX_COMMAND_BYTES = 16 << 10
SHUTDOWN_SECONDS = 2


async def run_command_tool(
    bus: Bus, tool: CommandTool, package: Path, request: ForeignToolRequest
) -> ToolResult:
    given = msgspec.json.encode(request.arguments)
    if len(given) > MAX_INPUT_BYTES:
        raise UserError(f"Nothing ran: the arguments are over {MAX_INPUT_BYTES:,} bytes.")
    confinement = confinement_of(request.call.session)
    if tool.runtime == "node":
        needs_types = tool.entrypoint.endswith("ts")
        program = (str((await find_node(bus, confinement, needs_types=needs_types)).program), "--")
    else:
        program = (shutil.which("python3") or str(python().program), "-I")
    argv = (*program, str(package / tool.entrypoint), given.decode())
    spawn = Spawn(confinement, argv, confinement.workspace, env={"NODE_OPTIONS": ""})
    done = await bus.request(RunToEnd(spawn, tool.timeout_ms / 1000, tool.max_output_bytes))
    if done.overflowed or len(done.stdout) + len(done.stderr) > tool.max_output_bytes:
        raise UserError(f"It printed more than its limit of {tool.max_output_bytes:,} bytes.")
    if done.exit_code is None:
        raise UserError(f"It was stopped after {tool.timeout_ms / 1000:g} s.")
    if done.exit_code:
        errors = done.stderr.decode(errors="replace").strip()[-2000:]
        raise UserError(f"It ended with exit code {done.exit_code}. {errors}".strip())
    try:
        msgspec.json.decode(done.stdout)
    except (ValueError, RecursionError) as error:
        raise UserError(f"What it printed is not one JSON value: {error}.") from None
    return ToolResult(done.stdout.decode().strip())


def envelope_of(manifest: ExtensionManifest) -> Envelope:
    """Return the proxy's envelope on the bus: no more than the manifest has a use for."""
    runtime = manifest.runtime
    if runtime is None:
        handles = (ForeignToolRequest,) if manifest.capabilities.tools else ()
        return Envelope(handles=handles, sees=frozenset())
    draws = bool(runtime.ui or runtime.workspaces)
    sent: dict[type[Message], object] = {
        Notice: True,
        views.ViewShown: draws,
        views.ViewCleared: draws,
        views.AskUser: "interview" in runtime.ui,
    }
    handled: dict[type[Message], object] = {
        views.RunSlashCommand: runtime.commands,
        views.Act: draws,
        ForeignToolRequest: manifest.all_tools,
        **{HOOK_REQUESTS[hook.on]: True for hook in runtime.hooks},
    }
    return Envelope(
        sends=tuple(kind for kind, is_used in sent.items() if is_used),
        handles=tuple(kind for kind, is_used in handled.items() if is_used),
        listens=(Observed,) if runtime.events else (),
        sees=frozenset(runtime.access),
    )


class Proxy:
    """Passes one extension's messages between the bus and its process, for one session."""

    def __init__(
        self,
        host_bus: Bus,
        supervisor: Supervisor,
        session: Session,
        family: Container[str],
        reason: str,
    ) -> None:
        self._host_bus, self.supervisor, self._session = host_bus, supervisor, session
        self._family, self._reason = family, reason
        self._manifest = manifest = supervisor.manifest
        self.envelope = envelope_of(manifest)
        runtime = manifest.runtime
        commands = runtime.commands if runtime else ()
        self.slash_names: dict[str, CommandEntry] = {
            **{f"ext:{manifest.id}:{command.name}": command for command in commands},
            **{f"{manifest.plugin}:{c.name}": c for c in commands if c.replaces},
        }
        self._tools = {manifest.tool_name(tool.name): tool for tool in manifest.all_tools}
        self._may_start = trio.Event()
        self._background = trio.CancelScope()

    @hookimpl
    def manifest(self) -> Manifest:
        return Manifest(self._manifest.description, self.envelope)

    @hookimpl
    def connect(self, bus: Bus) -> None:
        self._bus = bus
        handlers: dict[Any, Callable[[Any], Awaitable[Any]]] = {
            ForeignToolRequest: self._run_tool,
            views.RunSlashCommand: self._run_command,
            views.Act: self._act,
        }
        if self._manifest.runtime:
            self._instance = ExtensionInstance(bus, self.supervisor, self._session, self._reason)
            handlers |= dict.fromkeys(HOOK_REQUESTS.values(), self._instance.hook)
            bus.spawn(self._run_in_background)
        for kind, handler in handlers.items():
            if kind in self.envelope.handles:
                bus.handle(kind, handler)
        if self.envelope.listens:
            bus.listen(Observed, self._observe)

    @hookimpl
    def slash_commands(self, session: Session) -> list[views.SlashCommand]:
        offered = self.slash_names if session.id == self._session.id else {}
        return [views.SlashCommand(name, entry.description) for name, entry in offered.items()]

    @hookimpl
    def tools(self, session: Session) -> list[Tool]:
        offered = self._tools if session.id in self._family else {}
        promoted = self._manifest.runtime.promote if self._manifest.runtime else ()
        return [
            Tool(
                name,
                ForeignToolRequest,
                on_demand=tool.name not in promoted,
                spec=ToolSpec(name, tool.description, tool.input_schema),
                footprint=self._footprint(tool, session),
            )
            for name, tool in offered.items()
        ]

    def warm(self) -> None:
        """Let the process start. Until then it starts only for a call that waits on it."""
        self._may_start.set()

    def mute(self, *, is_muted: bool) -> None:
        if self._manifest.runtime:
            self._instance.screen.clear()
            self._instance.screen.is_muted = is_muted

    async def retire(self, reason: str) -> None:
        """Deliver the last observations, let calls in flight finish, and end the process."""
        self._background.cancel()
        self.warm()
        try:
            if self._manifest.runtime:
                with trio.move_on_after(SHUTDOWN_SECONDS):
                    await self._bus.caught_up()
                    await self._instance.observe("session_close", {"reason": reason})
        finally:
            await self.supervisor.close(reason)

    async def _run_in_background(self) -> None:
        with self._background:
            await self._may_start.wait()
            await self._instance.run_in_background()

    def _footprint(self, tool: ToolEntry | CommandTool, session: Session) -> Footprint:
        if isinstance(tool, CommandTool):
            return Footprint("execute", tool.name, approved=True)
        store = self.supervisor.store
        roots = grants_for(self.supervisor.package, confinement_of(session), store).writes
        writes = tuple(root for root in roots if root != store)
        return Footprint(tool.action_class, tool.name, writes=writes, approved=True)

    async def _run_tool(self, request: ForeignToolRequest) -> ToolResult:
        with naming_failures(self._manifest):
            tool = self._tools.get(request.call.name)
            if tool is None:
                raise UserError("It no longer has this tool.")
            if isinstance(tool, CommandTool):
                with self.supervisor.using_copy() as package:
                    return await run_command_tool(self._host_bus, tool, package, request)
            return await self._instance.tool(request.call.session, tool, request.arguments)

    async def _run_command(self, request: views.RunSlashCommand) -> views.Response:
        command = self.slash_names[request.name]
        check_arguments(request.arguments)
        seconds, text = command.timeout_ms / 1000, request.arguments
        try:
            with naming_failures(self._manifest):
                return await self._instance.respond("command", command.name, text, seconds)
        finally:
            self.warm()

    async def _act(self, request: views.Act) -> views.Response:
        if request.action == LEAVE:
            await self._instance.leave_workspace()
            return views.Response()
        source = "leader" if request.view_id == "workspace" else request.view_id.partition(":")[0]
        given = {"id": request.action, "source": source}
        given |= {} if request.key is None else {"key": request.key}
        with naming_failures(self._manifest):
            return await self._instance.respond("action", request.action, given, ACTION_SECONDS)

    async def _observe(self, event: Observed) -> None:
        if event.session.id == self._session.id:
            await self._may_start.wait()
            text = event.prompt if event.answer is None else event.answer
            details = {**event.details, **({} if text is None else {"text": text})}
            await self._instance.observe(event.name, details)


@contextmanager
def naming_failures(manifest: ExtensionManifest) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"The extension {manifest.id} failed. {error}") from None


def check_arguments(text: str) -> None:
    if len(text.encode(errors="replace")) > MAX_COMMAND_BYTES:
        raise UsageError(
            f"An extension's command takes at most {MAX_COMMAND_BYTES:,} bytes of text."
        )
