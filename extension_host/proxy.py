"""The plugin that stands for one extension on the bus, and its command tools."""

import shutil
from collections.abc import Container
from pathlib import Path

import msgspec
import trio

from clio_coder.extension_host.channel import UseTable
from clio_coder.extension_host.interpreters import find_node, python
from clio_coder.extension_host.launch import reach_of
from clio_coder.extension_host.session import ACTION_SECONDS, LEAVE, ExtensionSession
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
FAREWELL_SECONDS = 2


async def run_command_tool(
    bus: Bus, tool: CommandTool, package: Path, request: ForeignToolRequest
) -> ToolResult:
    given = msgspec.json.encode(request.arguments)
    if len(given) > MAX_INPUT_BYTES:
        raise UserError(f"Nothing ran: the arguments are over {MAX_INPUT_BYTES:,} bytes.")
    place = confinement_of(request.call.session)
    if tool.runtime == "node":
        needs_types = tool.entrypoint.endswith("ts")
        program = (str((await find_node(bus, place, needs_types=needs_types)).program), "--")
    else:
        program = (shutil.which("python3") or str(python().program), "-I")
    argv = (*program, str(package / tool.entrypoint), given.decode())
    spawn = Spawn(place, argv, place.workspace, env={"NODE_OPTIONS": ""})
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
    """Return what the kernel holds the proxy to: no more than the manifest has a use for."""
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
    def __init__(
        self,
        host: Bus,
        supervisor: Supervisor,
        session: Session,
        family: Container[str],
        use_table: UseTable,
        reason: str,
    ) -> None:
        self._host, self.supervisor, self._session = host, supervisor, session
        self._family, self._use_table, self._reason = family, use_table, reason
        self._manifest = manifest = supervisor.manifest
        self.envelope = envelope_of(manifest)
        runtime = manifest.runtime
        commands = runtime.commands if runtime else ()
        self.slash_names: dict[str, CommandEntry] = {
            **{f"ext:{manifest.id}:{command.name}": command for command in commands},
            **{f"{manifest.plugin}:{c.name}": c for c in commands if c.replaces},
        }
        self._tools = {manifest.tool_name(tool.name): tool for tool in manifest.all_tools}
        self._warm = trio.Event()
        self._attending = trio.CancelScope()

    @hookimpl
    def manifest(self) -> Manifest:
        return Manifest(self._manifest.description, self.envelope)

    @hookimpl
    def connect(self, bus: Bus) -> None:
        self._bus = bus
        if ForeignToolRequest in self.envelope.handles:
            bus.handle(ForeignToolRequest, self._run_tool)
        if self._manifest.runtime is None:
            return
        self.presence = ExtensionSession(
            bus, self.supervisor, self._session, self._use_table, self._reason
        )
        for hook in self._manifest.runtime.hooks:
            bus.handle(HOOK_REQUESTS[hook.on], self.presence.hook)
        if views.RunSlashCommand in self.envelope.handles:
            bus.handle(views.RunSlashCommand, self._run_command)
        if views.Act in self.envelope.handles:
            bus.handle(views.Act, self._act)
        if self.envelope.listens:
            bus.listen(Observed, self._observe)
        bus.spawn(self._attend)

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
        self._warm.set()

    def mute(self, *, is_muted: bool) -> None:
        if self._manifest.runtime:
            self.presence.screen.clear()
            self.presence.screen.is_muted = is_muted

    async def retire(self, reason: str) -> None:
        """Deliver the last observations, let calls in flight finish, and end the process."""
        self._attending.cancel()
        self.warm()
        try:
            if self._manifest.runtime:
                with trio.move_on_after(FAREWELL_SECONDS):
                    await self._bus.caught_up()
                    await self.presence.observe("session_close", {"reason": reason})
        finally:
            await self.supervisor.close(reason)

    async def _attend(self) -> None:
        with self._attending:
            await self._warm.wait()
            await self.presence.attend()

    def _footprint(self, tool: ToolEntry | CommandTool, session: Session) -> Footprint:
        if isinstance(tool, CommandTool):
            return Footprint("execute", tool.name, approved=True)
        store = self.supervisor.store
        roots = reach_of(self.supervisor.package, confinement_of(session), store).writes
        writes = tuple(root for root in roots if root != store)
        return Footprint(tool.action_class, tool.name, writes=writes, approved=True)

    async def _run_tool(self, request: ForeignToolRequest) -> ToolResult:
        try:
            tool = self._tools.get(request.call.name)
            if tool is None:
                raise UserError("It no longer has this tool.")
            if isinstance(tool, CommandTool):
                with self.supervisor.lend_copy() as package:
                    return await run_command_tool(self._host, tool, package, request)
            return await self.presence.tool(request.call.session, tool, request.arguments)
        except UserError as error:
            raise self._failed(error) from None

    async def _run_command(self, request: views.RunSlashCommand) -> views.Response:
        command = self.slash_names[request.name]
        check_arguments(request.arguments)
        try:
            seconds = command.timeout_ms / 1000
            return await self.presence.respond("command", command.name, request.arguments, seconds)
        except UserError as error:
            raise self._failed(error) from None
        finally:
            self.warm()

    async def _act(self, request: views.Act) -> views.Response:
        if request.action == LEAVE:
            await self.presence.leave_workspace()
            return views.Response()
        source = "leader" if request.view_id == "workspace" else request.view_id.partition(":")[0]
        given = {"id": request.action, "source": source}
        given |= {} if request.key is None else {"key": request.key}
        try:
            return await self.presence.respond("action", request.action, given, ACTION_SECONDS)
        except UserError as error:
            raise self._failed(error) from None

    async def _observe(self, event: Observed) -> None:
        if event.session.id == self._session.id:
            await self._warm.wait()
            text = event.prompt if event.answer is None else event.answer
            details = {**event.details, **({} if text is None else {"text": text})}
            await self.presence.observe(event.name, details)

    def _failed(self, error: UserError) -> UserError:
        return UserError(f"The extension {self._manifest.id} failed. {error}")


def check_arguments(text: str) -> None:
    if len(text.encode(errors="replace")) > MAX_COMMAND_BYTES:
        raise UsageError(
            f"An extension's command takes at most {MAX_COMMAND_BYTES:,} bytes of text."
        )
