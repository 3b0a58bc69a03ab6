"""The routes that belong to no conversation, and matches that run in the background."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import msgspec
import trio
from starlette.requests import Request
from starlette.routing import BaseRoute, WebSocketRoute
from starlette.websockets import WebSocket

from clio_coder.builtin_plugins.app.json_api import endpoint, explain, read_body, request_optional
from clio_coder.builtin_plugins.app.manager import ConversationManager
from clio_coder.builtin_plugins.app.sockets import PageViewer
from clio_coder.builtin_plugins.app.transcript import NoticeItem
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import arena, browser, research
from clio_coder.schemas import bus as messages
from clio_coder.schemas.checks import AddCheck, ListChecks
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import AdoptOffer, FindOffers, ListModels, Offer
from clio_coder.schemas.sessions import ChangeSession
from clio_coder.schemas.settings import LoadSettings
from clio_coder.schemas.views import AnswerQuestion, Markdown
from clio_coder.schemas.worktrees import FindRepository

# Each of these passes one request on to the bus as it is.
RELAYED: tuple[tuple[str, str, type[messages.Request[Any]]], ...] = (
    ("POST", "/questions/{question_id}", AnswerQuestion),
    ("GET", "/models", ListModels),
    ("GET", "/checks", ListChecks),
    ("POST", "/checks", AddCheck),
    ("GET", "/repository", FindRepository),
    ("DELETE", "/pages/{page_id}", browser.ClosePage),
    ("GET", "/permits", browser.ListPermits),
    ("DELETE", "/permits/{permit_id}", browser.RemovePermit),
    ("GET", "/browser", browser.ReadBrowserSetup),
    ("PATCH", "/browser", browser.SaveBrowserSettings),
    ("GET", "/campaigns", research.ListCampaigns),
    ("POST", "/campaigns", research.StartCampaign),
    ("GET", "/campaigns/{id}", research.GetCampaign),
    ("GET", "/campaigns/{id}/diffs/{iteration:int}", research.DiffAttempt),
    ("POST", "/campaigns/{id}/stop", research.StopCampaign),
    ("POST", "/campaigns/{id}/resume", research.ResumeCampaign),
    ("GET", "/matches", arena.ListMatches),
    ("POST", "/matches/{id}/vote", arena.CastVote),
    ("POST", "/matches/{id}/apply", arena.ApplyEntry),
    ("GET", "/standings", arena.GetStandings),
)


class ChosenOffer(messages.Data):
    label: str


class ProjectRoutes:
    def __init__(self, bus: Bus, manager: ConversationManager) -> None:
        self._bus, self._manager = bus, manager
        self._page_locks: WeakValueDictionary[str, trio.StrictFIFOLock] = WeakValueDictionary()

    def routes(self) -> list[BaseRoute]:
        return [
            *(endpoint(verb, path, partial(self._relay, kind)) for verb, path, kind in RELAYED),
            endpoint("GET", "/offers", self._offers),
            endpoint("POST", "/offers", self._adopt),
            WebSocketRoute("/api/feed", self._manager.feed.serve),
            WebSocketRoute("/api/pages/{page_id}/screen", self._stream_page),
        ]

    async def _stream_page(self, socket: WebSocket) -> None:
        page_id = socket.path_params["page_id"]
        control = self._page_locks.setdefault(page_id, trio.StrictFIFOLock())
        await PageViewer(self._bus, socket, page_id, control).run()

    async def _relay(self, kind: type[messages.Request[Any]], request: Request) -> object:
        fixed: dict[str, object] = {"workspace": self._manager.workspace}
        if "settings" in kind.__struct_fields__:
            fixed["settings"] = await self._bus.request(LoadSettings(self._manager.workspace))
        return await request_optional(self._bus, await read_body(request, kind, **fixed))

    async def _offers(self, request: Request) -> list[str]:
        return list(await self._targets_on_offer())

    async def _adopt(self, request: Request) -> None:
        label = (await read_body(request, ChosenOffer)).label
        if not (offer := (await self._targets_on_offer()).get(label)):
            raise UserError(f"{label} is no longer on offer. Look again, and choose another.")
        await self._bus.request(AdoptOffer(offer))
        for session_id in list(self._manager.conversations):
            await self._bus.request(ChangeSession(session_id, reload_settings=True))

    async def _targets_on_offer(self) -> dict[str, Offer]:
        settings = await self._bus.request(LoadSettings(self._manager.workspace))
        return {one.label: one for one in await self._bus.request(FindOffers(settings))}


@dataclass
class MatchRun:
    id: str = ""
    error: str = ""
    has_begun: trio.Event = field(default_factory=trio.Event)
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)


class MatchRoutes:
    """Starts, shows and stops the arena's matches, which outlive the request that began them."""

    def __init__(self, bus: Bus, manager: ConversationManager) -> None:
        self._bus, self._manager = bus, manager
        self._runs: dict[str, MatchRun] = {}
        self._newest = MatchRun()
        # A match tells its id only in its first event, so they begin one at a time.
        self._beginning = trio.Lock()
        bus.listen(arena.MatchProgress, self._on_progress)

    def routes(self) -> list[BaseRoute]:
        return [
            endpoint("POST", "/matches", self._begin),
            endpoint("GET", "/matches/{id}", self._show),
            endpoint("POST", "/matches/{id}/stop", self._stop),
        ]

    async def _show(self, request: Request) -> object:
        asked = await read_body(request, arena.ShowMatch, workspace=self._manager.workspace)
        match = msgspec.to_builtins(await request_optional(self._bus, asked))
        for entry in match["entries"]:
            entry["answer"] = Markdown(entry["answer"])
        return match | {"canStop": match["status"] == "running" and match["id"] in self._runs}

    async def _begin(self, request: Request) -> object:
        asked = await read_body(request, arena.RunMatch, workspace=self._manager.workspace)
        async with self._beginning:
            run = self._newest = MatchRun()
            self._bus.spawn(partial(self._run, run, asked))
            await run.has_begun.wait()
        if not run.id:
            raise UserError(run.error)
        return {"id": run.id}

    async def _run(self, run: MatchRun, asked: arena.RunMatch) -> None:
        try:
            with run.scope:
                run.id = (await request_optional(self._bus, asked)).id
        except Exception as failure:
            run.error = explain(failure)
            if run.id:
                self._manager.feed.broadcast("notice", NoticeItem(run.error, "error"))
        run.has_begun.set()
        self._manager.mark_stale("matches")

    async def _stop(self, request: Request) -> None:
        if not (run := self._runs.get(request.path_params["id"])):
            raise UserError("That match was not begun in this app. Stop it where it runs.")
        run.scope.cancel()

    async def _on_progress(self, event: arena.MatchProgress) -> None:
        if event.id not in self._runs and not self._newest.has_begun.is_set():
            self._newest.id, self._runs[event.id] = event.id, self._newest
            self._newest.has_begun.set()
        self._manager.mark_stale("matches")
