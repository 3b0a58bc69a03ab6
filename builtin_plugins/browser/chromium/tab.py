"""One tab: its state, its history and its live picture."""

import asyncio
from base64 import b64decode
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import playwright.async_api as pw
import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.browser.addresses import BLANK, web_url
from clio_coder.builtin_plugins.browser.chromium.engine import Engine
from clio_coder.builtin_plugins.browser.permissions import PermissionStore
from clio_coder.builtin_plugins.common.net import Url
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import browser
from clio_coder.schemas.sessions import Session

UNVIEWED_SECONDS = 3
MAX_NOTICES = 10


class Screencast:
    """The live picture of one page. Only the newest frame is kept, so no viewer falls behind."""

    def __init__(self, post: Callable[..., None], settings: browser.BrowserSettings) -> None:
        self._post, self._settings = post, settings
        self._latest: browser.Frame | None = None
        self._count = 0
        self._is_streaming = self._has_ended = False
        self._viewers = 0
        self._viewed_at = 0.0
        self._changed = trio.Event()

    async def next(self, after: int) -> browser.Frame | None:
        self._viewers += 1
        try:
            if not self._is_streaming:
                self._start()
            while not self._has_ended:
                if self._latest and self._latest.number > after:
                    return self._latest
                await self._changed.wait()
            return None
        finally:
            self._viewers -= 1
            self._viewed_at = trio.current_time()

    def receive(self, event: dict[str, Any]) -> None:
        self._post("Page.screencastFrameAck", sessionId=event["sessionId"])
        if not self._viewers and trio.current_time() - self._viewed_at > UNVIEWED_SECONDS:
            self._is_streaming, self._latest = False, None
            self._post("Page.stopScreencast")
            return
        self._count += 1
        width, height = (round(event["metadata"][key]) for key in ("deviceWidth", "deviceHeight"))
        self._latest = browser.Frame(self._count, b64decode(event["data"]), width, height)
        self._wake()

    def restart(self) -> None:
        """Start the stream again, after the page or its size has changed."""
        if self._is_streaming:
            self._post("Page.stopScreencast")
            self._start()

    def use_settings(self, settings: browser.BrowserSettings) -> None:
        self._settings = settings
        self.restart()

    def end(self) -> None:
        self._has_ended = True
        self._wake()

    def _start(self) -> None:
        self._is_streaming = True
        self._post(
            "Page.startScreencast",
            format="jpeg",
            quality=self._settings.frame_quality,
            maxWidth=self._settings.frame_width,
            # Else a frame that comes while we lag is dropped, though it may be the page's last.
            sendLastFrame=True,
        )

    def _wake(self) -> None:
        self._changed.set()
        self._changed = trio.Event()


class PluginServer(NamedTuple):
    """A plugin's own server, and the headers that sign in to it."""

    origin: str
    headers: dict[str, str]


class AgentCall(Protocol):
    """The agent's call that is acting on a tab."""

    may_ask_to_load: bool

    async def may_load(self, url: Url) -> bool: ...

    async def may_use(self, url: Url) -> bool: ...


async def _send_retrying(
    cdp: pw.CDPSession, method: str, parameters: dict[str, Any]
) -> dict[str, Any]:
    """Between two documents, Chromium turns some commands away. Runs on Playwright's thread."""
    while True:
        try:
            return await cdp.send(method, parameters)
        except pw.Error as error:
            if "Not attached to an active page" not in error.message:
                raise
        await asyncio.sleep(0.02)


class Tab:
    """What one tab shows, and what is going on in it. It outlasts a restart of the browser."""

    engine: Engine
    page: pw.Page

    def __init__(
        self,
        bus: Bus,
        state: browser.Page,
        session: Session,
        conversation: Session,
        settings: browser.BrowserSettings,
        permissions: PermissionStore,
    ) -> None:
        self.permissions = permissions
        self._bus, self.state, self.id = bus, state, state.id
        self.session, self.conversation = session, conversation
        self.screencast = Screencast(self.post, settings)
        self.cdp: pw.CDPSession | None = None
        self.target_id = ""
        self.frame_ids: set[str] = set()
        self.dialog: pw.Dialog | None = None
        self.dialog_from = ""
        """The address of the frame that opened the dialog."""
        self.agent_call: AgentCall | None = None
        self.allowed_once = ""
        """The site that the agent may use for as long as this tab stays on it."""
        self.server: PluginServer | None = None
        self.failures: dict[str, str] = {}
        """Chromium's code for each origin whose load failed, until that has been explained."""
        self.error_page_for = ""
        """The address in whose place Chromium shows a page of its own."""
        self.is_navigating = self.is_closed = False
        self.is_read = self.user_acted = self.expects_popup = False
        self.read_scope = trio.CancelScope()
        """The agent's read of the current document, which the next document cancels."""
        self.refused_popups = 0
        self.pending_tasks = 0
        self.notices: list[str] = []
        self.downloads: dict[int, browser.Download] = {}
        self.download_scopes: dict[int, trio.CancelScope] = {}
        self.wants_file = False
        """Whether the agent is loading an address in order to download it."""
        self.challenge: browser.Problem | None = None
        """The HTTP sign-in that the last load was refused for."""
        self.used_at = trio.current_time()
        self._changed = trio.Event()

    @property
    def url(self) -> Url | None:
        """The address of the document, if that is one of the web."""
        return web_url(self.page.url)

    @property
    def dialog_url(self) -> Url | None:
        return web_url(self.dialog_from) or self.url

    def update(self, **changes: Any) -> None:
        if (state := replace(self.state, **changes)) != self.state and not self.is_closed:
            self.state = state
            self.announce()
        self._changed.set()
        self._changed = trio.Event()

    def announce(self) -> None:
        self._bus.publish(browser.PageChanged(self.conversation.id, self.state))

    async def until(self, condition: Callable[[], object]) -> None:
        while not (condition() or self.is_closed):
            await self._changed.wait()

    def add_notice(self, text: str) -> None:
        """Keep something for the agent's next result."""
        self.notices = [*self.notices[1 - MAX_NOTICES :], text]

    def touch(self) -> None:
        self.used_at = trio.current_time()

    def start_task(self, work: Callable[[], Awaitable[object]]) -> None:
        """Do something in the background that the agent's call should wait for."""

        async def run() -> None:
            try:
                await work()
            finally:
                self.pending_tasks -= 1
                self.update()

        self.pending_tasks += 1
        self.engine.spawn(run)

    @contextmanager
    def used_by(self, call: AgentCall) -> Iterator[None]:
        self.agent_call = call
        try:
            yield
        finally:
            self.agent_call, self.expects_popup = None, False
            self.touch()
            self.update()

    async def send(self, method: str, **parameters: Any) -> dict[str, Any]:
        await self.until(lambda: self.cdp)
        if self.cdp is None:
            raise pw.Error("The page has been closed.")
        return await self.engine.run(_send_retrying(self.cdp, method, parameters))

    def post(self, method: str, **parameters: Any) -> None:
        """Send without waiting: a click that opens a dialog has no answer until that closes."""
        if self.cdp:
            self.engine.run.post(_send_retrying(self.cdp, method, parameters))

    async def refresh(self) -> None:
        history = await self.send("Page.getNavigationHistory")
        entries, index = history["entries"], history["currentIndex"]
        self.update(
            url=entries[index]["url"] or BLANK,
            title=entries[index]["title"],
            can_go_back=any(entry["url"] != BLANK for entry in entries[:index]),
            can_go_forward=index + 1 < len(entries),
        )

    async def move(self, to: str) -> bool:
        """Start going back or forward, or loading again. False if there is nowhere to go."""
        if to == "stop":
            self.post("Page.stopLoading")
            return True
        problem = self.state.problem
        if problem and problem.kind == "refused":
            # The page from before is still there, and the refused address must stay unloaded.
            self.update(problem=None)
        if to == "reload":
            if self.state.problem:
                self.go(self.state.problem.url)
            else:
                self.post("Page.reload")
            return True
        history = await self.send("Page.getNavigationHistory")
        entries = history["entries"]
        index = history["currentIndex"] + (1 if to == "forward" else -1)
        if not 0 <= index < len(entries) or entries[index]["url"] == BLANK:
            return False
        self.post("Page.navigateToHistoryEntry", entryId=entries[index]["id"])
        return True

    def go(self, address: str) -> None:
        self.update(problem=None)
        self.start_task(lambda: self.send("Page.navigate", url=address))

    def resize(self, width: int, height: int) -> None:
        async def resize() -> None:
            await self.engine.run(self.page.set_viewport_size({"width": width, "height": height}))
            await self.engine.run(self.page.evaluate("new Promise(requestAnimationFrame)"))
            # The last frame of a still page may be from midway through the change.
            self.screencast.restart()

        self.engine.spawn(resize)

    def show_dialog(self, dialog: pw.Dialog | None) -> None:
        self.dialog = dialog
        if dialog:
            self.update(dialog=browser.Dialog(dialog.type, dialog.message, dialog.default_value))
        else:
            self.dialog_from = ""
            self.update(dialog=None)

    def answer_dialog(self, accept: bool, text: str) -> None:
        if dialog := self.dialog:
            self.show_dialog(None)
            self.engine.run.post(dialog.accept(text) if accept else dialog.dismiss())

    def end(self) -> None:
        self.is_closed, self.cdp = True, None
        self.screencast.end()
        self.update()
