"""The `acp` command, and the methods that an editor calls."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
import trio
from typer import Option

from clio_coder import __version__
from clio_coder.builtin_plugins.acp import protocol
from clio_coder.builtin_plugins.acp.protocol import MODES, mode_of
from clio_coder.builtin_plugins.acp.rpc import Json, Method, Peer, Reply
from clio_coder.builtin_plugins.acp.session import EditorSession
from clio_coder.builtin_plugins.common.console import remark
from clio_coder.builtin_plugins.common.conversation import current_entries
from clio_coder.builtin_plugins.common.text import encodable, one_line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import sessions
from clio_coder.schemas.addons import AddServers
from clio_coder.schemas.agent import TurnWanted
from clio_coder.schemas.bus import Fault
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.models import Progress, ResolveRoute
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.settings import LoadSettings

PROTOCOL_VERSION = 1
PAGE = 200
AUTH_METHOD = {
    "id": "configure",
    "name": "Set up a model",
    "description": "Run `clio-coder configure` in a terminal to choose a model and give its key.",
}


class AcpServer:
    def __init__(self, bus: Bus, peer: Peer) -> None:
        self._bus, self._peer = bus, peer
        self._sessions: dict[str, EditorSession] = {}

    async def serve(self) -> None:
        self._bus.listen(sessions.SessionEvent, self._on_event)
        self._bus.listen(Fault, self._log)
        self._bus.listen(Progress, self._log)
        methods: dict[str, Method] = {
            "initialize": (protocol.Initialize, self._initialize),
            "authenticate": (protocol.Authenticate, self._authenticate),
            "session/set_config_option": (protocol.SetOption, self._set_option),
            "session/new": (protocol.NewSession, self._new),
            "session/load": (protocol.LoadSession, self._load),
            "session/list": (protocol.ListSessions, self._list),
            "session/close": (protocol.InSession, self._close),
            "session/set_mode": (protocol.SetMode, self._set_mode),
            "session/prompt": (protocol.SendPrompt, self._prompt),
            "session/cancel": (protocol.InSession, self._cancel),
        }
        try:
            await self._peer.serve(methods, self._cancel_all)
        finally:
            with trio.CancelScope(shield=True):
                for session_id in list(self._sessions):
                    await self._bus.request(sessions.CloseSession(session_id))

    async def _on_event(self, event: sessions.SessionEvent) -> None:
        if isinstance(event, sessions.SessionOpened) and event.session.origin == self._bus.name:
            self._sessions[event.session_id] = EditorSession(self._bus, self._peer, event.session)
        elif isinstance(event, sessions.SessionClosed):
            self._sessions.pop(event.session_id, None)
        elif session := self._sessions.get(event.session_id):
            await session.updates.on_event(event)
            if isinstance(event, TurnWanted):
                self._bus.spawn(partial(session.run_unprompted, event.text))

    async def _log(self, event: Fault | Progress) -> None:
        if isinstance(event, Fault):
            remark(f"{event.plugin}: {event.detail}")
        elif not event.done:
            remark(event.label)

    def _cancel_all(self) -> None:
        for session in self._sessions.values():
            session.cancel()

    def _find(self, session_id: str) -> EditorSession:
        if session_id not in self._sessions:
            raise UsageError(f"Session {one_line(session_id, 80)} is not open. Load it first.")
        return self._sessions[session_id]

    async def _initialize(self, request: protocol.Initialize) -> Reply:
        capabilities = {
            "loadSession": True,
            "promptCapabilities": {"image": True, "embeddedContext": True},
            "mcpCapabilities": {"http": self._bus.serves(AddServers)},
            "sessionCapabilities": {"list": {}, "close": {}},
        }
        # The editor adds these arguments to the command that it starts us with.
        in_terminal = {"type": "terminal", "args": ["--configure"]}
        has_terminal = (request.client_capabilities.get("auth") or {}).get("terminal")
        result = {
            "protocolVersion": PROTOCOL_VERSION,
            "agentCapabilities": capabilities,
            "agentInfo": {"name": "clio-coder", "title": "Clio Coder", "version": __version__},
            "authMethods": [AUTH_METHOD | in_terminal if has_terminal else AUTH_METHOD],
        }
        return Reply(result)

    async def _authenticate(self, request: protocol.Authenticate) -> Reply:
        if request.method_id != AUTH_METHOD["id"]:
            raise UsageError(f"There is no method {one_line(request.method_id, 80)!r}.")
        settings = await self._bus.request(LoadSettings(Path.cwd()))
        await self._bus.request(ResolveRoute(settings, passive=True))
        for session_id in list(self._sessions):
            await self._bus.request(sessions.ChangeSession(session_id, reload_settings=True))
        return Reply({})

    async def _state(self, session: Session) -> Json:
        return {
            "modes": {"currentModeId": mode_of(session), "availableModes": MODES},
            "configOptions": await self._find(session.id).updates.config.describe(session),
        }

    async def _set_option(self, request: protocol.SetOption) -> Reply:
        config = self._find(request.session_id).updates.config
        get = sessions.GetSession(request.session_id)
        if request.config_id == "mode":
            mode = {"sessionId": request.session_id, "modeId": request.value}
            await self._set_mode(msgspec.convert(mode, protocol.SetMode))
        else:
            await config.choose(await self._bus.request(get), request.config_id, request.value)
        return Reply({"configOptions": await config.describe(await self._bus.request(get))})

    async def _new(self, request: protocol.NewSession) -> Reply:
        session = await self._open(request, None)
        state = await self._state(session)
        return Reply({"sessionId": session.id, **state}, self._find(session.id).begin)

    async def _load(self, request: protocol.LoadSession) -> Reply:
        if not request.session_id:
            raise UsageError("sessionId is empty.")
        if request.session_id in self._sessions:
            session = await self._bus.request(sessions.GetSession(request.session_id))
            then = None
        else:
            session = await self._open(request, request.session_id)
            then = self._find(session.id).begin
        entries = current_entries(await self._bus.request(sessions.ReadJournal(session.id)))
        for update in protocol.replay(entries, session.workspace):
            await self._find(session.id).updates.send_now(update)
        return Reply(await self._state(session), then)

    async def _open(self, request: protocol.NewSession, resume: str | None) -> Session:
        # Yolo may need a card, which an editor can't show for a session that it hasn't heard of.
        opening = sessions.OpenSession(
            protocol.folder(request.cwd), resume, attended=True, autonomy="default"
        )
        session = await self._bus.request(opening)
        await self._bus.caught_up()
        for server in request.mcp_servers:
            try:
                if not self._bus.serves(AddServers):
                    raise UserError("This installation has no mcp plugin.")
                await self._bus.request(AddServers(session, {server.name: server.entry()}))
            except UserError as error:
                text = f"The MCP server {server.name} is left out. {error}"
                await self._find(session.id).updates.send(protocol.notice(text))
        return session

    async def _list(self, request: protocol.ListSessions) -> Reply:
        workspace = protocol.folder(request.cwd) if request.cwd else None
        start = int(request.cursor or 0)
        end = start + PAGE
        found = await self._bus.request(sessions.ListSessions(workspace, end + 1))
        listed = [
            {
                "sessionId": summary.id,
                "cwd": encodable(summary.workspace),
                "title": one_line(summary.title),
                "updatedAt": summary.updated_at,
            }
            for summary in found[start:end]
        ]
        return Reply({"sessions": listed, "nextCursor": str(end) if found[end:] else None})

    async def _close(self, request: protocol.InSession) -> Reply:
        await self._find(request.session_id).close()
        await self._bus.caught_up()
        return Reply({})

    async def _set_mode(self, request: protocol.SetMode) -> Reply:
        self._find(request.session_id)
        match request.mode_id:
            case "plan" | "ask" as mode:
                change = sessions.ChangeSession(request.session_id, mode=mode)
            case level:
                change = sessions.ChangeSession(request.session_id, autonomy=level, mode="work")
        session = await self._bus.request(change)
        await self._bus.caught_up()
        if mode_of(session) != request.mode_id:
            raise UserError("yolo was not accepted, so the mode is still default.")
        return Reply({})

    async def _cancel(self, request: protocol.InSession) -> Reply:
        self._find(request.session_id).cancel()
        return Reply({})

    async def _prompt(self, request: protocol.SendPrompt) -> Reply:
        reason = await self._find(request.session_id).prompt(protocol.prompt_of(request))
        return Reply({"stopReason": reason})


async def serve(
    bus: Bus,
    configure: Annotated[bool, Option("--configure", help="Set up a model, and end.")] = False,
) -> None:
    """Serve an editor, such as Zed, over the Agent Client Protocol on standard input and output."""
    if configure:
        os.execv(sys.executable, [sys.executable, "-P", sys.argv[0], "configure"])
    if os.isatty(0):
        remark("This command is for an editor to start. Waiting for JSON-RPC; Ctrl-D leaves.")
    # The protocol gets the streams to itself: no library or child can read or print on them.
    incoming, outgoing = os.dup(0), os.dup(1)
    empty = os.open(os.devnull, os.O_RDONLY)
    os.dup2(empty, 0)
    os.close(empty)
    os.dup2(2, 1)
    async with (
        trio.lowlevel.FdStream(incoming) as source,
        trio.lowlevel.FdStream(outgoing) as sink,
    ):
        await AcpServer(bus, Peer(source, sink)).serve()
