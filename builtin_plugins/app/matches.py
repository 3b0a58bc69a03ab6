"""Runs arena matches in the background, so that one outlasts the window that began it."""

from dataclasses import dataclass, field
from functools import partial

import msgspec
import trio
from starlette.requests import Request
from starlette.routing import BaseRoute

from clio_coder.builtin_plugins.app.hub import Hub
from clio_coder.builtin_plugins.app.items import Remark
from clio_coder.builtin_plugins.app.wire import ask_optional, endpoint, explain, read
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.arena import MatchProgress, RunMatch, ShowMatch
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.views import Markdown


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
