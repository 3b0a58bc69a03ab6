"""The slash commands that are about a conversation as a whole."""

import os

from clio_coder.builtin_plugins.common.atomic import write_atomically
from clio_coder.builtin_plugins.common.conversation import spending, standing
from clio_coder.builtin_plugins.common.paths import spelled
from clio_coder.builtin_plugins.common.text import counted, local_time
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import sessions
from clio_coder.schemas.conversation import AssistantMessage
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.views import Act, Item, Items, Response, RunSlashCommand, View

MOST_LISTED = 100


class SlashCommands:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def run(self, request: RunSlashCommand) -> Response:
        session = request.session
        match request.name:
            case "new" | "clear":
                return Response(switch_to="")
            case "resume" if request.arguments:
                return Response(switch_to=request.arguments)
            case "resume":
                return await self._list(session)
            case "fork":
                copy = await self._bus.request(sessions.ForkSession(session.id))
                return Response(f"Going on in {copy}, a copy of {session.id}.", switch_to=copy)
            case "copy":
                return await self._copy(session, request.arguments.lower())
            case "export":
                return await self._export(session, request.arguments)
        return await self._cost(session)

    async def choose(self, request: Act) -> Response:
        return Response(switch_to=request.key)

    async def _list(self, session: Session) -> Response:
        stored = await self._bus.request(sessions.ListSessions(session.workspace, MOST_LISTED))
        # The end of the id tells a fork from its original, and `/resume` takes it.
        items = [
            Item(s.id, s.title, f"{local_time(s.updated_at)}  {s.id[-6:]}")
            for s in stored
            if s.id != session.id
        ]
        if not items:
            return Response("There is no earlier conversation in this folder.")
        body = Items(tuple(items), action="resume")
        return Response(view=View(self._bus.name, "resume", body, "Resume", slot="panel"))

    async def _copy(self, session: Session, part: str) -> Response:
        from markdown_it import MarkdownIt

        if part not in ("", "code"):
            raise UsageError("Use /copy for the last answer, or /copy code for its last code.")
        entries = standing(await self._bus.request(sessions.ReadJournal(session.id)))
        found = [e.text for e in entries if isinstance(e, AssistantMessage) and e.text.strip()]
        if found and part:
            tokens = MarkdownIt().parse(found[-1])
            found = [token.content for token in tokens if token.type in ("fence", "code_block")]
        if not found:
            raise UserError(f"There is no {'code in the last answer' if part else 'answer yet'}.")
        lines = counted(len(found[-1].splitlines()), "line")
        return Response(f"Copied {lines}.", copy=found[-1])

    async def _export(self, session: Session, name: str) -> Response:
        path = spelled(session.workspace, name or f"clio-{session.id}.md")
        if not path.parent.is_dir():
            raise UserError(f"There is no folder {path.parent}, so nothing was saved.")
        if os.path.lexists(path):
            raise UserError(f"{path} already exists, and is unchanged. Name another file.")
        is_raw = path.suffix.lower() == ".jsonl"
        request = sessions.ExportSession(session.id, "jsonl" if is_raw else "markdown")
        write_atomically(path, (await self._bus.request(request)).encode())
        return Response(f"Saved the conversation as {path}.")

    async def _cost(self, session: Session) -> Response:
        usage = (await self._bus.request(sessions.TallySession(session.id))).with_children
        body = spending(usage)
        return Response(view=View(self._bus.name, "cost", body, "Spent in this conversation"))
