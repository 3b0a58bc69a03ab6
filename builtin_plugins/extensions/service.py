"""Hands each message to its session's suite. Most sessions have none, and load only this."""

from pathlib import Path
from typing import TYPE_CHECKING

import trio

from clio_coder.builtin_plugins.common.fs import name_for
from clio_coder.builtin_plugins.extensions.contract import APPROVED_FOLDER
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import FinishTurn, SubmitPrompt
from clio_coder.schemas.bus import Refuse, Verdict
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.extensions import KeepApproved, ReviewExtensions
from clio_coder.schemas.policy import ListPathRules, PathRule
from clio_coder.schemas.sessions import (
    PrepareSession,
    Session,
    SessionClosed,
    SessionDeleted,
    SessionEvent,
)
from clio_coder.schemas.settings import CheckTrust, FindDirectories, LoadSettings, Surface
from clio_coder.schemas.tools import AdmitCall, ReviewResult
from clio_coder.schemas.views import Act, Response, RunSlashCommand

if TYPE_CHECKING:
    from clio_coder.builtin_plugins.extensions.commands import Drafts
    from clio_coder.builtin_plugins.extensions.suite import SessionExtensions

SURFACES: tuple[Surface, ...] = ("extensions", "hooks")


class ExtensionService:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._families: dict[str, dict[str, Session]] = {}
        """For each open session: the user's session that it stems from, and then its children."""
        self._suites: dict[str, SessionExtensions] = {}
        self._drafting: dict[str, Drafts] = {}
        bus.on_close(self._close)

    async def path_rules(self, request: ListPathRules) -> list[PathRule]:
        suite = self._suites.get(self._top(request.session.id))
        return suite.hooks.path_rules(request.session) if suite else []

    def _top(self, session_id: str) -> str:
        return next(iter(self._families.get(session_id, ())), "")

    def _suite(self, session_id: str) -> "SessionExtensions":
        from clio_coder.builtin_plugins.extensions.suite import SessionExtensions

        top = self._top(session_id)
        if top not in self._suites:
            self._suites[top] = SessionExtensions(self._bus, self._families[top])
        return self._suites[top]

    def _drafts(self, session_id: str) -> "Drafts":
        from clio_coder.builtin_plugins.extensions.commands import Drafts

        suite = self._suite(session_id)
        return self._drafting.setdefault(self._top(session_id), Drafts(self._bus, suite))

    async def prepare(self, request: PrepareSession) -> None:
        session = request.session
        # A session that is resumed at once must not be taken for the one that just closed.
        if session.id in self._families:
            await self._bus.caught_up()
        family = self._families[session.id] = self._families.get(session.parent_id or "", {})
        family[session.id] = session
        if len(family) > 1:
            if suite := self._suites.get(self._top(session.id)):
                suite.observer.child_opened(session)
        elif await self._has_any(session):
            await self._suite(session.id).load()

    async def _has_any(self, session: Session) -> bool:
        ours = session.settings.directories
        kept = (ours.config / "extensions", ours.config / "hooks.yaml", ours.data / APPROVED_FOLDER)
        if any(path.exists() for path in (*kept, Path.home() / ".claude/settings.json")):
            return True
        for surface in SURFACES:
            check = CheckTrust(session.project_root, surface, session.workspace)
            if (trust := await self._bus.request(check)).verdict != "absent" or trust.earlier:
                return True
        return False

    async def guard(self, gate: AdmitCall | ReviewResult | SubmitPrompt | FinishTurn) -> Verdict:
        if isinstance(gate, AdmitCall) and gate.session.id not in self._families:
            return Refuse("guard-failed", "The session has closed, and its guards with it.")
        suite = self._suites.get(self._top(gate.session.id))
        return await suite.hooks.guard(gate) if suite else None

    async def observe(self, event: SessionEvent) -> None:
        top = self._top(event.session_id)
        suite = self._suites.get(top)
        if not isinstance(event, SessionClosed):
            if suite:
                await suite.observer.overhear(event)
            return
        self._families.pop(event.session_id, {}).pop(event.session_id, None)
        if suite and top == event.session_id:
            self._drafting.pop(top, None)
            await self._suites.pop(top).close()
        elif suite:
            suite.observer.child_closed(event.session_id)
            suite.release_unused()

    async def _close(self) -> None:
        async with trio.open_nursery() as nursery:
            for suite in self._suites.values():
                nursery.start_soon(suite.close)

    async def run_command(self, request: RunSlashCommand) -> Response:
        from clio_coder.builtin_plugins.extensions.commands import answer

        return await answer(self._bus, self._drafts(request.session.id), request)

    async def act(self, request: Act) -> Response:
        return await self._drafts(request.session.id).decide(request)

    async def diagnose(self, request: Diagnose) -> list[Finding]:
        from clio_coder.builtin_plugins.extensions.commands import diagnose

        return await diagnose(self._bus, request)

    async def review(self, request: ReviewExtensions) -> str:
        from clio_coder.builtin_plugins.extensions.catalog import InstallStore
        from clio_coder.builtin_plugins.extensions.review import (
            confinement_line,
            review_install_store,
        )

        folder = request.state_file.parent
        root = folder.parent.parent
        settings = await self._bus.request(LoadSettings(root))
        approved = InstallStore(settings.directories.data / APPROVED_FOLDER / name_for(folder))
        confinement = await confinement_line(self._bus, settings, root)
        return f"{review_install_store(folder, approved)}\n{confinement}"

    async def keep_approved(self, request: KeepApproved) -> None:
        from clio_coder.builtin_plugins.extensions.catalog import forget_unlisted, read_catalog

        settings = await self._bus.request(LoadSettings(request.workspace))
        forget_unlisted(await read_catalog(self._bus, settings, request.workspace))

    async def forget(self, event: SessionDeleted) -> None:
        state = (await self._bus.request(FindDirectories())).state
        for path in state.glob(f"extensions/*/sessions/{event.session_id}.json"):
            path.unlink(missing_ok=True)
