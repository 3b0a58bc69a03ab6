"""The open tabs and the browser behind them, which starts on need and stops when idle."""

from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Literal

import playwright.async_api as pw
import trio

from clio_coder.builtin_plugins.browser.addresses import BLANK, web_url
from clio_coder.builtin_plugins.browser.chromium import navigation
from clio_coder.builtin_plugins.browser.chromium.downloads import Downloads
from clio_coder.builtin_plugins.browser.chromium.engine import Engine, Launch, Profile, start_engine
from clio_coder.builtin_plugins.browser.chromium.navigation import NavigationGuard, track_page
from clio_coder.builtin_plugins.browser.chromium.tab import Tab
from clio_coder.builtin_plugins.browser.passwords import MAX_LENGTH, Passwords
from clio_coder.builtin_plugins.browser.permissions import PermissionStore
from clio_coder.builtin_plugins.browser.settings import obtain_browser
from clio_coder.builtin_plugins.common.conversation import root_of
from clio_coder.builtin_plugins.common.text import counted
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import AddNote
from clio_coder.schemas.browser import BrowserSettings, Page, PageClosed
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import Session

Opener = Literal["agent", "user", "plugin"]
CLOSE_SECONDS = 3
READ_AT_LAUNCH = ("backend", "channel", "cdp_url", "profile", "allow_unsandboxed", "idle_minutes")


class Tabs:
    def __init__(
        self,
        bus: Bus,
        home: Path,
        settings: BrowserSettings,
        permissions: PermissionStore,
        app_ports: Collection[int],
    ) -> None:
        self.bus, self._home, self.settings = bus, home, settings
        self.permissions, self.app_ports = permissions, app_ports
        self.passwords = Passwords()
        self.by_id: dict[str, Tab] = {}
        self._guard: NavigationGuard | None = None
        """Set for as long as a browser runs, which is its `engine`."""
        self._downloads: Downloads
        self._lock = trio.Lock()
        self._numbers = count(1)
        self._emptied_at = 0.0

    def for_session(self, session_id: str) -> list[Tab]:
        return [tab for tab in self.by_id.values() if tab.session.id == session_id]

    async def open(self, session: Session, opened_by: Opener) -> Tab:
        """Open a blank tab."""
        conversation = await root_of(self.bus, session)
        async with self._lock:
            await self._stop_if_dead()
            self.check_page_limit(conversation)
            guard = await self._start(session)
            # Cancelled half-way, a page would be left open that no tab stands for.
            with trio.CancelScope(shield=True):
                page = await guard.engine.new_page(self.settings)
                tab = self._add(guard.engine, page, session, conversation, opened_by)
                await track_page(tab)
                await guard.enable()
        tab.touch()
        return tab

    def check_page_limit(self, conversation: Session) -> None:
        if len(self.by_id) < self.settings.max_pages:
            return
        held = Counter(tab.conversation.id for tab in self.by_id.values())
        places = (
            f"{counted(number, 'page')} in "
            + ("this conversation" if id_ == conversation.id else f"the conversation {id_}")
            for id_, number in held.items()
        )
        raise UserError(
            f"No more pages can open: browser.max_pages is {self.settings.max_pages}, with "
            f"{', '.join(places)}. Close one first."
        )

    def sign_in(self, tab: Tab, name: str, password: str) -> None:
        problem = tab.state.problem
        if self._guard and problem and problem.kind == "sign-in" and (url := web_url(problem.url)):
            self.passwords.remember(url.authority, "http", password)
            self._guard.logins[url.origin] = {"username": name, "password": password}
            tab.go(problem.url)

    async def use_settings(self, new: BrowserSettings) -> None:
        """Only what a browser is started with closes its pages."""
        old, self.settings = self.settings, new
        for tab in self.by_id.values():
            tab.screencast.use_settings(new)
        if any(getattr(old, name) != getattr(new, name) for name in READ_AT_LAUNCH):
            await self.shut_down()

    async def close(self, tabs: Iterable[Tab]) -> None:
        closing = list(tabs)
        for tab in closing:
            self._drop(tab)
        with trio.move_on_after(CLOSE_SECONDS, shield=True):
            for tab in closing:
                with suppress(pw.Error):
                    await tab.engine.run(tab.page.close())

    async def shut_down(self) -> None:
        async with self._lock:
            if self._guard and self._guard.engine.launch is None:
                await self.close(self.by_id.values())
            await self._drop_all()

    async def load_pins(self, session: Session) -> None:
        """Restart the browser if it lacks a trusted key. Its tabs stay, and load again."""
        async with self._lock:
            if self._guard is None or self.permissions.pins() <= self._guard.engine.pins:
                return
            tabs = list(self.by_id.values())
            for tab in tabs:
                tab.cdp = None
            await self._stop()
            try:
                guard = await self._start(session)
                await guard.enable()
                for tab in tabs:
                    await self._reopen(guard.engine, tab)
            finally:
                await self.close(tab for tab in tabs if tab.cdp is None)

    def record_user_action(self, tab: Tab) -> None:
        """The user did something to the page, so the agent's picture of it is out of date."""
        tab.touch()
        if tab.is_read and not tab.user_acted:
            note = f"The user acted on browser page {tab.id}. Read it again before you act on it."
            self.bus.spawn(partial(self._notify_agent, AddNote(tab.session.id, note)))
        tab.user_acted = True

    async def _notify_agent(self, note: AddNote) -> None:
        with suppress(UserError):  # The session may have closed.
            await self.bus.request(note)

    async def _start(self, session: Session) -> NavigationGuard:
        if self._guard:
            return self._guard
        launch = None
        if self.settings.backend == "managed":
            program = await obtain_browser(self.settings.channel, session)
            launch = Launch(program, Profile(self._home, self.settings), self.permissions.pins())
        engine = await start_engine(self.bus, self.settings, launch, self._on_report)
        guard = NavigationGuard(engine, self.by_id.values, self.app_ports)
        self._downloads = Downloads(engine)
        self._guard, self._emptied_at = guard, trio.current_time()
        # With no listener, Playwright would dismiss dialogs, even in the user's own tabs.
        engine.run.on(engine.context, "dialog", self._on_dialog)
        on_close = partial(self._on_browser_closed, engine)
        engine.run.on(engine.context, "close", lambda _: self.bus.spawn(on_close))
        engine.spawn(self._close_when_idle)
        with trio.CancelScope(shield=True):
            await engine.prepare()
            await self._downloads.enable()
        return guard

    async def _stop(self) -> None:
        guard, self._guard = self._guard, None
        if guard:
            await guard.engine.stop()

    async def _drop_all(self) -> None:
        for tab in list(self.by_id.values()):
            self._drop(tab)
        await self._stop()

    async def _stop_if_dead(self) -> None:
        """Ask the browser itself, since its pages may report their end before it does."""
        if self._guard:
            try:
                await self._guard.engine.send("Browser.getVersion")
            except pw.Error:
                await self._drop_all()

    def _is_running(self, engine: Engine) -> bool:
        return self._guard is not None and self._guard.engine is engine

    async def _on_browser_closed(self, engine: Engine) -> None:
        async with self._lock:
            if self._is_running(engine):
                await self._drop_all()

    def _add(
        self, engine: Engine, page: pw.Page, session: Session, root: Session, opened_by: Opener
    ) -> Tab:
        state = Page(f"p{next(self._numbers)}", session.id, root.id, BLANK, opened_by=opened_by)
        tab = Tab(self.bus, state, session, root, self.settings, self.permissions)
        self.by_id[tab.id] = tab
        self._bind(engine, tab, page)
        tab.announce()
        return tab

    def _bind(self, engine: Engine, tab: Tab, page: pw.Page) -> None:
        tab.engine, tab.page = engine, page
        engine.run.on(page, "popup", partial(self._on_popup, tab))
        engine.run.on(page, "download", partial(self._on_download, tab))
        engine.run.on(page, "close", lambda _: self._on_page_closed(engine, tab))

    def _on_download(self, tab: Tab, download: pw.Download) -> None:
        max_mb = self.settings.max_download_mb
        tab.start_task(partial(self._downloads.begin, tab, download, max_mb))

    async def _reopen(self, engine: Engine, tab: Tab) -> None:
        page = await engine.new_page(self.settings)
        self._bind(engine, tab, page)
        tab.show_dialog(None)
        await track_page(tab)
        self.record_user_action(tab)
        problem = tab.state.problem
        address = problem.url if problem and problem.kind == "certificate" else tab.state.url
        if web_url(address):
            tab.go(address)

    def _on_popup(self, opener: Tab, page: pw.Page) -> None:
        async def set_up() -> None:
            await track_page(tab)
            tab.start_task(partial(navigation.catch_up, tab))
            await engine.prepare_popup(page, self.settings)

        engine = opener.engine
        if opener.refused_popups and web_url(page.url) is None:
            opener.refused_popups -= 1  # The guard is closing it.
            return
        opener.expects_popup = False
        try:
            self.check_page_limit(opener.conversation)
        except UserError as error:
            opener.add_notice(f"A popup was closed. {error}")
            opener.update()
            engine.run.post(page.close())
            return
        opened_by: Opener = "agent" if opener.agent_call else "user"
        tab = self._add(engine, page, opener.session, opener.conversation, opened_by)
        tab.allowed_once = opener.allowed_once
        opener.add_notice(f"The page opened the new tab {tab.id}.")
        opener.start_task(set_up)

    def _on_page_closed(self, engine: Engine, tab: Tab) -> None:
        if self._is_running(engine):
            self._drop(tab)

    def _drop(self, tab: Tab) -> None:
        if self.by_id.pop(tab.id, None):
            tab.end()
            self._emptied_at = trio.current_time()
            self.bus.publish(PageClosed(tab.conversation.id, tab.id))

    def _tab_of(self, page: pw.Page | None) -> Tab | None:
        return next((tab for tab in self.by_id.values() if tab.page is page), None)

    def _on_dialog(self, dialog: pw.Dialog) -> None:
        if tab := self._tab_of(dialog.page):
            tab.show_dialog(dialog)

    def _on_report(self, source: dict[str, Any], *report: object) -> None:
        """Any page can call this, with anything."""
        tab, url = self._tab_of(source["page"]), web_url(source["frame"].url)
        match report:
            case ("password", str(key), str(value)) if max(len(key), len(value)) <= MAX_LENGTH:
                self.passwords.remember(url.authority if url else "", key, value)
            case ("touch",) if tab and not tab.agent_call and tab.engine.launch is None:
                self.record_user_action(tab)

    async def _close_when_idle(self) -> None:
        seconds = self.settings.idle_minutes * 60
        while True:
            await trio.sleep(min(seconds / 4, 30))
            if self._lock.locked():
                continue  # A tab is being opened.
            long_ago = trio.current_time() - seconds
            tabs = self.by_id.values()
            await self.close(tab for tab in tabs if tab.used_at < long_ago and not tab.agent_call)
            if not self.by_id and self._emptied_at < long_ago and not self._lock.locked():
                await self.shut_down()
