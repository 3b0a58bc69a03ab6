"""The browser's message handlers and `/browser`. Playwright loads when a page opens."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from clio_coder.builtin_plugins.browser import addresses
from clio_coder.builtin_plugins.browser.contract import Browse
from clio_coder.builtin_plugins.browser.permissions import PermissionStore
from clio_coder.builtin_plugins.browser.settings import FIELDS, describe_setup, read_setup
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

if TYPE_CHECKING:
    from clio_coder.builtin_plugins.browser.chromium.tab import Tab
    from clio_coder.builtin_plugins.browser.chromium.tabs import Tabs


class BrowserService:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._setup: browser.BrowserSetup | None = None
        self._app_ports: set[int] = set()
        self._tabs: Tabs | None = None
        """None until a page first opens. `_tool` and `_panel` are made with it."""
        bus.on_close(self.shut_down)

    async def browse(self, request: Browse) -> ToolResult:
        await self._load()
        return await self._tool.browse(request)

    async def open_page(self, request: browser.OpenPage) -> browser.Page:
        await self._load()
        return await self._panel.open_page(request)

    async def show_server(self, request: browser.ShowServer) -> browser.Page:
        await self._load()
        return await self._panel.show_server(request)

    async def hide_server(self, request: browser.HideServer) -> None:
        origin = addresses.under_own_name(request.origin).origin
        await self._close(lambda tab: tab.server is not None and tab.server.origin == origin)

    async def list_pages(self, request: browser.ListPages) -> list[browser.Page]:
        pages = [tab.state for tab in self._tabs.by_id.values()] if self._tabs else []
        return [p for p in pages if request.session_id in (p.session_id, p.conversation_id)]

    async def close_page(self, request: browser.ClosePage) -> None:
        await self._close(lambda tab: tab.id == request.page_id)

    async def next_frame(self, request: browser.NextFrame) -> browser.Frame | None:
        tab = self._tabs and self._tabs.by_id.get(request.page_id)
        return await tab.screencast.next(request.after) if tab else None

    async def use_page(self, request: browser.UsePage) -> None:
        tab = self._find(request.page_id)
        await self._panel.perform(tab, request.gesture)

    async def trust(self, request: browser.TrustCertificate) -> None:
        tab = self._find(request.page_id)
        await self._panel.trust(tab, request.fingerprint, request.scope)

    async def list_permits(self, request: browser.ListPermits) -> list[browser.Permit]:
        store, session = await self._permissions(), request.session
        return store.for_conversation(await root_of(self._bus, session)) if session else store.all()

    async def remove_permit(self, request: browser.RemovePermit) -> None:
        removed = (await self._permissions()).remove(lambda permit: permit.id == request.permit_id)
        if self._tabs and removed and removed[0].certificate:
            self._panel.distrust(removed[0].certificate)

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
        found = describe_setup(setup.settings, request)
        if setup.warnings:
            found = Finding("WARN", found.name, " ".join((found.detail, *setup.warnings)))
        return [found]

    async def close_pages_of(self, event: SessionClosed | SessionDeleted) -> None:
        if self._tabs:
            self._tool.forget(event.session_id)
        await self._close(lambda tab: tab.session.id == event.session_id)

    async def forget(self, event: SessionDeleted) -> None:
        await self.close_pages_of(event)
        (await self._permissions()).remove(lambda permit: permit.holder == event.session_id)

    async def shut_down(self) -> None:
        if self._tabs:
            await self._tabs.shut_down()

    async def _home(self) -> Path:
        return (await self._bus.request(FindDirectories())).state / PRIVATE_FOLDER / "browser"

    async def _permissions(self) -> PermissionStore:
        home = await self._home()
        return PermissionStore(home, lambda: self._bus.publish(browser.PermitsChanged()))

    async def _load(self) -> None:
        """Import Playwright, and make what depends on it."""
        if self._tabs:
            return
        await require_extra("browser", "playwright", "cryptography", "zxcvbn")
        from clio_coder.builtin_plugins.browser.agent.tool import BrowserTool
        from clio_coder.builtin_plugins.browser.chromium.tabs import Tabs
        from clio_coder.builtin_plugins.browser.panel import Panel

        home, store, setup = await self._home(), await self._permissions(), await self.read_setup()
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Another request may have come this far while we waited.
        if self._tabs is None:
            self._tabs = Tabs(self._bus, home, setup.settings, store, self._app_ports)
            self._tool, self._panel = BrowserTool(self._tabs), Panel(self._tabs)

    async def _close(self, should_close: Callable[["Tab"], bool]) -> None:
        if self._tabs:
            await self._tabs.close(filter(should_close, self._tabs.by_id.values()))

    def _find(self, page_id: str) -> "Tab":
        if self._tabs is None or page_id not in self._tabs.by_id:
            raise UserError("That page has been closed.")
        return self._tabs.by_id[page_id]


class Overview:
    """The view that `/browser` shows."""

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
            chosen: browser.Scope = "workspace" if scope == "workspace" else "conversation"
            await self._service.trust(browser.TrustCertificate(page_id, fingerprint, chosen))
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
            heading = views.Label("Pages (choose to close)", bold=True)
            nodes += [heading, views.Items(items, "close")]
        if permits:
            items = tuple(map(_permit_item, permits))
            heading = views.Label("Allowed (choose to remove)", bold=True)
            nodes += [heading, views.Items(items, "remove")]
        if not pages and not permits:
            return views.Response(" ".join(["No page is open, and no site is allowed.", *warnings]))
        view = views.View(self._owner, "browser", views.Box(tuple(nodes)), "Browser", slot="panel")
        return views.Response(view=view)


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
