"""Routes each message to its session's extensions. Most sessions have none, and load only this."""

from pathlib import Path
from typing import TYPE_CHECKING

import trio

from clio_coder.builtin_plugins.extensions.contract import APPROVED_FOLDER
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import FinishTurn, SubmitPrompt
from clio_coder.schemas.bus import Refuse, Verdict
from clio_coder.schemas.policy import ListPathRules, PathRule
from clio_coder.schemas.sessions import (
    PrepareSession,
    Session,
    SessionClosed,
    SessionDeleted,
    SessionEvent,
)
from clio_coder.schemas.settings import CheckTrust, FindDirectories, Surface
from clio_coder.schemas.tools import AdmitCall, ReviewResult
from clio_coder.schemas.views import Act, Response, RunSlashCommand

if TYPE_CHECKING:
    from clio_coder.builtin_plugins.extensions.commands import DraftLoader
    from clio_coder.builtin_plugins.extensions.session import SessionExtensions

SURFACES: tuple[Surface, ...] = ("extensions", "hooks")


class ExtensionService:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._families: dict[str, dict[str, Session]] = {}
        """For each open session: its root session, and then all that descend from the root."""
        self._by_root: dict[str, SessionExtensions] = {}
        self._draft_loaders: dict[str, DraftLoader] = {}
        bus.on_close(self._close)

    async def path_rules(self, request: ListPathRules) -> list[PathRule]:
        extensions = self._by_root.get(self._root_id(request.session.id))
        return extensions.hooks.path_rules(request.session) if extensions else []

    def _root_id(self, session_id: str) -> str:
        return next(iter(self._families.get(session_id, ())), "")

    def _extensions_of(self, session_id: str) -> "SessionExtensions":
        from clio_coder.builtin_plugins.extensions.session import SessionExtensions

        root_id = self._root_id(session_id)
        if root_id not in self._by_root:
            self._by_root[root_id] = SessionExtensions(self._bus, self._families[root_id])
        return self._by_root[root_id]

    def _draft_loader(self, session_id: str) -> "DraftLoader":
        from clio_coder.builtin_plugins.extensions.commands import DraftLoader

        extensions = self._extensions_of(session_id)
        loader = DraftLoader(self._bus, extensions)
        return self._draft_loaders.setdefault(extensions.session.id, loader)

    async def prepare(self, request: PrepareSession) -> None:
        session = request.session
        # A session that is resumed at once must not be taken for the one that just closed.
        if session.id in self._families:
            await self._bus.caught_up()
        family = self._families[session.id] = self._families.get(session.parent_id or "", {})
        family[session.id] = session
        if len(family) > 1:
            if extensions := self._by_root.get(self._root_id(session.id)):
                extensions.observer.child_opened(session)
        elif await self._has_any(session):
            await self._extensions_of(session.id).load()

    async def _has_any(self, session: Session) -> bool:
        config, data = session.settings.directories.config, session.settings.directories.data
        paths = (config / "extensions", config / "hooks.yaml", data / APPROVED_FOLDER)
        if any(path.exists() for path in (*paths, Path.home() / ".claude/settings.json")):
            return True
        for surface in SURFACES:
            check = CheckTrust(session.project_root, surface, session.workspace)
            if (trust := await self._bus.request(check)).verdict != "absent" or trust.earlier:
                return True
        return False

    async def guard(self, gate: AdmitCall | ReviewResult | SubmitPrompt | FinishTurn) -> Verdict:
        if isinstance(gate, AdmitCall) and gate.session.id not in self._families:
            return Refuse("guard-failed", "The session has closed, and its guards with it.")
        extensions = self._by_root.get(self._root_id(gate.session.id))
        return await extensions.hooks.guard(gate) if extensions else None

    async def observe(self, event: SessionEvent) -> None:
        root_id = self._root_id(event.session_id)
        extensions = self._by_root.get(root_id)
        if not isinstance(event, SessionClosed):
            if extensions:
                await extensions.observer.observe(event)
            return
        self._families.pop(event.session_id, {}).pop(event.session_id, None)
        if extensions and root_id == event.session_id:
            self._draft_loaders.pop(root_id, None)
            await self._by_root.pop(root_id).close()
        elif extensions:
            extensions.observer.child_closed(event.session_id)
            extensions.release_unused()

    async def _close(self) -> None:
        async with trio.open_nursery() as nursery:
            for extensions in self._by_root.values():
                nursery.start_soon(extensions.close)

    async def run_command(self, request: RunSlashCommand) -> Response:
        from clio_coder.builtin_plugins.extensions.commands import run_slash_command

        return await run_slash_command(self._bus, self._draft_loader(request.session.id), request)

    async def act(self, request: Act) -> Response:
        return await self._draft_loader(request.session.id).decide(request)

    async def delete_state(self, event: SessionDeleted) -> None:
        state = (await self._bus.request(FindDirectories())).state
        for path in state.glob(f"extensions/*/sessions/{event.session_id}.json"):
            path.unlink(missing_ok=True)
