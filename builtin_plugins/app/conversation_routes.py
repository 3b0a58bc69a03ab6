"""The routes below `/api/sessions`."""

import msgspec
from starlette.requests import Request
from starlette.routing import BaseRoute, WebSocketRoute
from starlette.websockets import WebSocket

from clio_coder.builtin_plugins.app.conversation import Conversation
from clio_coder.builtin_plugins.app.json_api import endpoint, read_body, request_optional
from clio_coder.builtin_plugins.app.manager import ConversationManager
from clio_coder.builtin_plugins.common.console import (
    as_message,
    is_slash_command,
    offered_commands,
    run_slash_command,
)
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import addons, sessions, views
from clio_coder.schemas import bus as messages
from clio_coder.schemas.agent import MeasureContext
from clio_coder.schemas.browser import OpenPage
from clio_coder.schemas.bus import Data, Reply
from clio_coder.schemas.conversation import Image
from clio_coder.schemas.errors import UsageError

NOT_OPEN = 4404
"""The code that closes the socket of a conversation that isn't open."""


class OpenBody(Data):
    resume: str | None = None
    or_new: bool = False
    """Whether a new conversation stands in for one that doesn't exist."""


class Draft(Data):
    images: tuple[Image, ...] = ()


class MessageBody(Data):
    text: str
    images: tuple[Image, ...] = ()
    aside: bool = False
    """Whether a command's whole response goes to the asker, and none into the conversation."""


class ConversationRoutes:
    def __init__(self, bus: Bus, manager: ConversationManager) -> None:
        self._bus, self._manager = bus, manager
        self._drafts: dict[str, Draft] = {}
        """Images that await sending, by a key of the window's. They would overflow its storage."""

    def routes(self) -> list[BaseRoute]:
        one = "/sessions/{session_id}"
        return [
            endpoint("GET", "/sessions", self._list),
            endpoint("POST", "/sessions", self._open),
            endpoint("GET", "/drafts/{key}", self._draft),
            endpoint("PUT", "/drafts/{key}", self._keep_draft),
            endpoint("PATCH", one, self._change),
            endpoint("DELETE", one, self._delete),
            endpoint("POST", f"{one}/messages", self._send),
            endpoint("POST", f"{one}/withdraw", self._withdraw),
            endpoint("GET", f"{one}/items/{{before:int}}", self._earlier_items),
            endpoint("POST", f"{one}/stop", self._stop),
            endpoint("GET", f"{one}/commands", self._commands),
            endpoint("GET", f"{one}/context", self._context),
            endpoint("POST", f"{one}/views/{{owner:path}}/act", self._act),
            endpoint("POST", f"{one}/views/{{owner:path}}/detail", self._detail),
            endpoint("GET", f"{one}/addons", self._addons),
            endpoint("PUT", f"{one}/addons/{{owner}}", self._switch_addon),
            endpoint("POST", f"{one}/pages", self._open_page),
            WebSocketRoute(f"/api{one}/feed", self._serve_feed),
        ]

    def _find(self, request: Request) -> Conversation:
        return self._manager.find(request.path_params["session_id"])

    async def _ask_owner(self, request: Request, asked: messages.Request[Reply]) -> Reply:
        owner = request.path_params["owner"]
        manifest = self._bus.manifests.get(owner)
        if not (manifest and isinstance(asked, manifest.envelope.handles)):
            raise UsageError(f"There is no plugin {owner!r} here that takes this.")
        return await self._bus.request(asked, owner)

    async def _list(self, _: Request) -> object:
        stored = await self._bus.request(sessions.ListSessions(self._manager.workspace))
        return [msgspec.structs.asdict(one) | {"state": self._state(one.id)} for one in stored]

    def _state(self, session_id: str) -> str:
        if not (conversation := self._manager.conversations.get(session_id)):
            return "stored"
        if conversation.questions:
            return "asking"
        return "running" if conversation.is_running else "open"

    async def _open(self, request: Request) -> object:
        body = await read_body(request, OpenBody)
        try:
            conversation, is_missing = await self._manager.open(body.resume), False
        except UsageError:
            if not (body.resume and body.or_new) or await self._manager.find_ids(body.resume):
                raise
            conversation, is_missing = await self._manager.open(None), True
        return {"id": conversation.session.id, "title": conversation.title, "missing": is_missing}

    async def _draft(self, request: Request) -> Draft:
        return self._drafts.get(request.path_params["key"], Draft())

    async def _keep_draft(self, request: Request) -> None:
        self._drafts[request.path_params["key"]] = await read_body(request, Draft)

    async def _change(self, request: Request) -> None:
        self._find(request)
        await self._bus.request(await read_body(request, sessions.ChangeSession))

    async def _delete(self, request: Request) -> None:
        await self._manager.delete(request.path_params["session_id"])

    async def _send(self, request: Request) -> views.Response:
        conversation, body = self._find(request), await read_body(request, MessageBody)
        if not ((text := body.text.strip()) or body.images):
            raise UsageError("The message is empty.")
        if not is_slash_command(text):
            await conversation.send(as_message(text), images=body.images)
            return views.Response()
        if body.aside:
            return await run_slash_command(self._bus, conversation.session, text)
        try:
            response = await conversation.run_command(text)
        finally:
            self._manager.mark_stale("sessions")
        # A command that switches conversations shows its text in the one that it opens.
        if response.switch_to:
            conversation = await self._manager.open(response.switch_to)
            response = msgspec.structs.replace(response, switch_to=conversation.session.id)
        return await conversation.show_response(response, text, is_action=False)

    async def _withdraw(self, request: Request) -> None:
        await self._find(request).withdraw((await read_body(request, MessageBody)).text)

    async def _earlier_items(self, request: Request) -> object:
        return list(self._find(request).transcript.latest(request.path_params["before"]).items())

    async def _stop(self, request: Request) -> None:
        await self._find(request).stop()

    async def _commands(self, request: Request) -> object:
        offered = offered_commands(self._bus, self._find(request).session).values()
        return sorted((command for _, command in offered), key=lambda command: command.name)

    async def _context(self, request: Request) -> object:
        return await self._bus.request(MeasureContext(self._find(request).session.id))

    async def _act(self, request: Request) -> views.Response:
        conversation = self._find(request)
        act = await read_body(request, views.Act, session=conversation.session)
        response = await self._ask_owner(request, act)
        if "aside" in request.query_params:
            return response
        typed = response.typed or f"/{act.view_id}"
        return await conversation.show_response(response, typed, is_action=True)

    async def _detail(self, request: Request) -> object:
        asked = await read_body(request, views.FetchDetail, session=self._find(request).session)
        return await self._ask_owner(request, asked)

    async def _addons(self, request: Request) -> object:
        return await self._bus.poll(addons.DescribeAddon(self._find(request).session))

    async def _switch_addon(self, request: Request) -> object:
        switch = await read_body(request, addons.SwitchAddon, session=self._find(request).session)
        return await self._ask_owner(request, switch)

    async def _open_page(self, request: Request) -> object:
        asked = await read_body(request, OpenPage, session=self._find(request).session)
        return await request_optional(self._bus, asked)

    async def _serve_feed(self, socket: WebSocket) -> None:
        if conversation := self._manager.conversations.get(socket.path_params["session_id"]):
            transcript = conversation.transcript
            items = transcript.latest if "latest" in socket.query_params else transcript.whole
            await conversation.feed.serve(socket, items)
        else:
            await socket.accept()
            await socket.close(NOT_OPEN)
