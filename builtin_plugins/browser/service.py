"""The browser's message handlers and `/browser`. Playwright loads when a page opens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from clio_coder.builtin_plugins.browser import addresses
from clio_coder.builtin_plugins.browser.contract import Browse
from clio_coder.builtin_plugins.browser.permits import Permits
from clio_coder.builtin_plugins.browser.settings import (
    FIELDS,
    find_browser,
    not_installed,
    read_setup,
)
from clio_coder.builtin_plugins.common.console import require_extra
from clio_coder.builtin_plugins.common.conversation import root_of
from clio_coder.builtin_plugins.common.secrets import PRIVATE_FOLDER
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import browser, views
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import Session, SessionChanged, SessionClosed, SessionDeleted
from clio_coder.schemas.settings import FindDirectories, SaveSettings

# Answers the other plugins. Playwright is loaded only when a page is to open.

if TYPE_CHECKING:
    from clio_coder.builtin_plugins.browser.tab import Tab
    from clio_coder.builtin_plugins.browser.tabs import Tabs
    from clio_coder.builtin_plugins.browser.tool import BrowserTool


class BrowserService:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._setup: browser.BrowserSetup | None = None
        self._app_ports: set[int] = set()
        self._tabs: Tabs | None = None
        self._tool: BrowserTool | None = None
        bus.on_close(self.shut_down)

    async def browse(self, request: Browse) -> ToolResult:
        await self._ready()
        assert self._tool
        with _browser_errors():
            return await self._tool.browse(request)

    async def open_page(self, request: browser.OpenPage) -> browser.Page:
        tabs = await self._ready()
        from clio_coder.builtin_plugins.browser.user_input import go_to

        with _browser_errors():
            tab = await tabs.open(request.session, "user")
        if request.address.strip():
            go_to(tabs, tab, request.address)
        return tab.state

    async def show_server(self, request: browser.ShowServer) -> browser.Page:
        tabs, url = await self._ready(), addresses.under_own_name(request.url)
        from clio_coder.builtin_plugins.browser.tab import Server

        server = Server(url.origin, dict(request.headers))
        tab = next((tab for tab in tabs.of(request.session.id) if tab.server == server), None)
        with _browser_errors():
            tab = tab or await tabs.open(request.session, "plugin")
        tab.server = server
        tab.touch()
        if not (tab.url and tab.url.origin == url.origin):
            tab.go(url.origin + url.target)
            with trio.move_on_after(tabs.settings.action_timeout_s):
                await tab.until(lambda: not (tab.chores or tab.is_navigating))
        return tab.state

    async def hide_server(self, request: browser.HideServer) -> None:
        origin = addresses.under_own_name(request.origin).origin
        await self._close(lambda tab: tab.server is not None and tab.server.origin == origin)

    async def list_pages(self, request: browser.ListPages) -> list[browser.Page]:
        pages = [tab.state for tab in self._tabs.by_id.values()] if self._tabs else []
        return [
            page for page in pages if request.session_id in (page.session_id, page.conversation_id)
        ]

    async def close_page(self, request: browser.ClosePage) -> None:
        await self._close(lambda tab: tab.id == request.page_id)

    async def next_frame(self, request: browser.NextFrame) -> browser.Frame | None:
        tab = self._tabs and self._tabs.by_id.get(request.page_id)
        return await tab.screencast.next(request.after) if tab else None

    async def use_page(self, request: browser.UsePage) -> None:
        tabs, tab = self._find(request.page_id)
        from clio_coder.builtin_plugins.browser.user_input import perform

        with _browser_errors():
            await perform(tabs, tab, request.gesture)

    async def trust(self, request: browser.TrustCertificate) -> None:
        tabs, tab = self._find(request.page_id)
        from clio_coder.builtin_plugins.browser.user_input import trust

        with _browser_errors():
            await trust(tabs, tab, request.fingerprint, request.scope)

    async def list_permits(self, request: browser.ListPermits) -> list[browser.Permit]:
        permits = await self._permits()
        session = request.session
        return permits.of(await root_of(self._bus, session)) if session else permits.all()

    async def remove_permit(self, request: browser.RemovePermit) -> None:
        gone = (await self._permits()).remove(lambda permit: permit.id == request.permit_id)
        if self._tabs and gone and gone[0].certificate:
            from clio_coder.builtin_plugins.browser.user_input import distrust

            distrust(self._tabs, gone[0].certificate)

    async def forbid_port(self, request: browser.ForbidPort) -> None:
        self._app_ports.add(request.port)

    async def read_setup(self, _: object = None) -> browser.BrowserSetup:
        if self._setup is None:
            self._setup = read_setup((await self._bus.request(FindDirectories())).config)
        return self._setup

    async def save_settings(self, request: browser.SaveBrowserSettings) -> browser.BrowserSetup:
        if unknown := sorted(request.values.keys() - FIELDS.keys()):
            raise UserError(f"Saved nothing: the browser has no setting {unknown[0]!r}.")
        values = {f"browser.{name}": value for name, value in request.values.items()}
        await self._bus.request(SaveSettings(values))
        self._setup = None
        setup = await self.read_setup()
        if self._tabs:
            self._tabs.settings = setup.settings
            await self._tabs.shut_down()
        return setup

    async def reload_settings(self, _: SessionChanged) -> None:
        if self._setup is None:
            return
        config = (await self._bus.request(FindDirectories())).config
        with suppress(UserError):  # Whoever reloaded the settings has said what is wrong.
            self._setup = read_setup(config)
        if self._tabs and self._tabs.settings != self._setup.settings:
            await self._tabs.use_settings(self._setup.settings)

    async def diagnose(self, request: Diagnose) -> list[Finding]:
        try:
            setup = await self.read_setup()
        except UserError as error:
            return [Finding("FAIL", "browser", str(error))]
        found = _describe(setup.settings, request)
        if setup.warnings:
            found = Finding("WARN", found.name, " ".join((found.detail, *setup.warnings)))
        return [found]

    async def close_pages_of(self, event: SessionClosed | SessionDeleted) -> None:
        if self._tool:
            self._tool.forget(event.session_id)
        await self._close(lambda tab: tab.session.id == event.session_id)

    async def forget(self, event: SessionDeleted) -> None:
        await self.close_pages_of(event)
        (await self._permits()).remove(lambda permit: permit.holder == event.session_id)

    async def shut_down(self) -> None:
        if self._tabs:
            await self._tabs.shut_down()

    async def _home(self) -> Path:
        return (await self._bus.request(FindDirectories())).state / PRIVATE_FOLDER / "browser"

    async def _permits(self) -> Permits:
        return Permits(await self._home(), lambda: self._bus.publish(browser.PermitsChanged()))

    async def _ready(self) -> "Tabs":
        if self._tabs:
            return self._tabs
        await require_extra("browser", "playwright", "cryptography", "zxcvbn")
        from clio_coder.builtin_plugins.browser.tabs import Tabs
        from clio_coder.builtin_plugins.browser.tool import BrowserTool

        home, permits, setup = await self._home(), await self._permits(), await self.read_setup()
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._tabs = self._tabs or Tabs(self._bus, home, setup.settings, permits, self._app_ports)
        self._tool = self._tool or BrowserTool(self._tabs)
        return self._tabs

    async def _close(self, is_meant: Callable[["Tab"], bool]) -> None:
        if self._tabs:
            await self._tabs.close(filter(is_meant, self._tabs.by_id.values()))

    def _find(self, page_id: str) -> tuple["Tabs", "Tab"]:
        if self._tabs is None or page_id not in self._tabs.by_id:
            raise UserError("That page has been closed.")
        return self._tabs, self._tabs.by_id[page_id]


@contextmanager
def _browser_errors() -> Iterator[None]:
    from playwright.async_api import Error

    from clio_coder.builtin_plugins.browser.engine import cause_of

    try:
        yield
    except Error as error:
        raise UserError(f"The browser failed: {cause_of(error)}") from None


def _describe(settings: browser.BrowserSettings, request: Diagnose) -> Finding:
    if not find_spec("playwright"):
        return Finding("INFO", "browser", "The optional part 'browser' is not installed.")
    if settings.backend == "cdp":
        return Finding("OK", "browser", f"Attaches to {settings.cdp_url} when a page opens.")
    cache = request.settings.directories.cache
    if program := find_browser(settings.channel, request.workspace, cache):
        return Finding("OK", "browser", f"{program}, with the profile {settings.profile}.")
    if settings.channel == "chromium":
        return Finding("INFO", "browser", "Chromium will be downloaded when a page first opens.")
    return Finding("WARN", "browser", not_installed(settings.channel))


class Overview:
    def __init__(self, bus: Bus) -> None:
        self._owner, self._service = bus.name, bus.instance(BrowserService)

    async def show(self, command: views.RunSlashCommand) -> views.Response:
        return await self._draw(command.session)

    async def act(self, request: views.Act) -> views.Response:
        key = request.key or ""
        if request.action == "close":
            await self._service.close_page(browser.ClosePage(key))
        elif request.action == "remove":
            await self._service.remove_permit(browser.RemovePermit(key))
        elif request.action == "trust":
            page_id, fingerprint, scope = key.split()
            lasting: browser.Scope = "workspace" if scope == "workspace" else "conversation"
            await self._service.trust(browser.TrustCertificate(page_id, fingerprint, lasting))
        return await self._draw(request.session)

    async def _draw(self, session: Session) -> views.Response:
        pages = await self._service.list_pages(browser.ListPages(session.id))
        permits = await self._service.list_permits(browser.ListPermits(session))
        warnings = (await self._service.read_setup()).warnings
        nodes: list[views.Node] = [views.Label(text, tone="warning") for text in warnings]
        for page in pages:
            nodes += _offer_trust(page)
        if pages:
            items = tuple(views.Item(p.id, p.title or p.url, p.url) for p in pages)
            nodes += [
                views.Label("Pages (choose to close)", bold=True),
                views.Items(items, "close"),
            ]
        if permits:
            items = tuple(map(_permit_item, permits))
            heading = views.Label("Allowed (choose to remove)", bold=True)
            nodes += [heading, views.Items(items, "remove")]
        if not pages and not permits:
            return views.Response(" ".join(["No page is open, and no site is allowed.", *warnings]))
        body = views.Box(tuple(nodes))
        return views.Response(
            view=views.View(self._owner, "browser", body, "Browser", slot="panel")
        )


def _offer_trust(page: browser.Page) -> Iterator[views.Node]:
    if page.problem and (certificate := page.problem.certificate):
        yield views.Label(page.problem.text.partition(" Its SHA")[0], tone="warning")
        facts = ("subject", "issuer", "expires", "fingerprint")
        yield views.Pairs(tuple(views.Pair(n.title(), getattr(certificate, n)) for n in facts))
        choices = (
            views.Item(f"{page.id} {certificate.fingerprint} {scope}", f"Trust for this {scope}")
            for scope in ("conversation", "workspace")
        )
        yield views.Items(tuple(choices), "trust")


def _permit_item(permit: browser.Permit) -> views.Item:
    what = f"certificate {permit.certificate.fingerprint[:23]}…" if permit.certificate else "site"
    return views.Item(permit.id, permit.site, f"{what}, for this {permit.scope}")
