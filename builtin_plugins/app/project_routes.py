"""The routes that belong to no conversation, and matches that run in the background."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
import trio
from starlette.requests import Request
from starlette.routing import BaseRoute, WebSocketRoute

from clio_coder.builtin_plugins.app.hub import Hub
from clio_coder.builtin_plugins.app.transcript import Remark
from clio_coder.builtin_plugins.app.wire import ask_optional, endpoint, explain, read
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import arena, browser, research
from clio_coder.schemas import bus as messages
from clio_coder.schemas.arena import MatchProgress, RunMatch, ShowMatch
from clio_coder.schemas.checks import AddCheck, ListChecks
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import FindOffers, ListModels, Offer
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


class Adoption(messages.Data):
    label: str


class ProjectRoutes:
    def __init__(self, bus: Bus, hub: Hub) -> None:
        self._bus, self._hub = bus, hub

    def routes(self) -> list[BaseRoute]:
        return [
            *(endpoint(verb, path, partial(self._relay, kind)) for verb, path, kind in RELAYED),
            endpoint("GET", "/offers", self._offers),
            endpoint("POST", "/offers", self._adopt),
            WebSocketRoute("/api/feed", self._hub.feed.serve),
        ]

    async def _relay(self, kind: type[messages.Request[Any]], request: Request) -> object:
        fixed: dict[str, object] = {"workspace": self._hub.workspace}
        if "settings" in kind.__struct_fields__:
            fixed["settings"] = await self._bus.request(LoadSettings(self._hub.workspace))
        return await ask_optional(self._bus, await read(request, kind, **fixed))

    async def _offers(self, request: Request) -> list[str]:
        return list(await self._targets_on_offer())

    async def _adopt(self, request: Request) -> None:
        label = (await read(request, Adoption)).label
        if not (offer := (await self._targets_on_offer()).get(label)):
            raise UserError(f"{label} is no longer on offer. Look again, and choose another.")
        await self._bus.request(offer.adoption)
        for session_id in list(self._hub.conversations):
            await self._bus.request(ChangeSession(session_id, reload_settings=True))

    async def _targets_on_offer(self) -> dict[str, Offer]:
        settings = await self._bus.request(LoadSettings(self._hub.workspace))
        return {one.label: one for one in await self._bus.request(FindOffers(settings))}


@dataclass
class Run:
    id: str = ""
    error: str = ""
    has_begun: trio.Event = field(default_factory=trio.Event)
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)


class Matches:
    def __init__(self, bus: Bus, hub: Hub) -> None:
        self._bus, self._hub = bus, hub
        self._runs: dict[str, Run] = {}
        self._newest = Run()
        # A match tells its id only in its first event, so they begin one at a time.
        self._beginning = trio.Lock()
        bus.listen(MatchProgress, self._on_progress)

    def routes(self) -> list[BaseRoute]:
        return [
            endpoint("POST", "/matches", self._begin),
            endpoint("GET", "/matches/{id}", self._show),
            endpoint("POST", "/matches/{id}/stop", self._stop),
        ]

    async def _show(self, request: Request) -> object:
        asked = await read(request, ShowMatch, workspace=self._hub.workspace)
        match = msgspec.to_builtins(await ask_optional(self._bus, asked))
        for entry in match["entries"]:
            entry["answer"] = Markdown(entry["answer"])
        return match | {"canStop": match["status"] == "running" and match["id"] in self._runs}

    async def _begin(self, request: Request) -> object:
        asked = await read(request, RunMatch, workspace=self._hub.workspace)
        async with self._beginning:
            run = self._newest = Run()
            self._bus.spawn(partial(self._run, run, asked))
            await run.has_begun.wait()
        if not run.id:
            raise UserError(run.error)
        return {"id": run.id}

    async def _run(self, run: Run, asked: RunMatch) -> None:
        try:
            with run.scope:
                run.id = (await ask_optional(self._bus, asked)).id
        except Exception as failure:
            run.error = explain(failure)
            if run.id:
                self._hub.feed.flash("notice", Remark(run.error, "error"))
        run.has_begun.set()
        self._hub.mark_stale("matches")

    async def _stop(self, request: Request) -> None:
        if not (run := self._runs.get(request.path_params["id"])):
            raise UserError("That match was not begun in this app. Stop it where it runs.")
        run.scope.cancel()

    async def _on_progress(self, event: MatchProgress) -> None:
        if event.id not in self._runs and not self._newest.has_begun.is_set():
            self._newest.id, self._runs[event.id] = event.id, self._newest
            self._newest.has_begun.set()
        self._hub.mark_stale("matches")
