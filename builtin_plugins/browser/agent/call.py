"""One browser call: its timeout, its site permission, and waiting for the page."""

import math
import re
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import playwright.async_api as pw
import trio

from clio_coder.builtin_plugins.browser.addresses import check_loadable, is_granted, web_url
from clio_coder.builtin_plugins.browser.chromium.engine import cause_of
from clio_coder.builtin_plugins.browser.chromium.tab import Tab
from clio_coder.builtin_plugins.browser.chromium.tabs import Tabs
from clio_coder.builtin_plugins.common.net import Url
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.tools import Call
from clio_coder.schemas.views import AskUser, Box, Code, Field, Label, Option, Question

_OPTIONS = (
    Option("once", "Allow once", "While this tab stays on the site"),
    Option("conversation", "Allow for this conversation"),
    Option("workspace", "Allow for this workspace"),
    Option("deny", "Don't allow"),
)
Result = TypeVar("Result")
GRACE_SECONDS = 3
"""How long to wait for what may never come, such as the last image of a page."""
POPUP_SECONDS = 10
FRAME_HOLDERS = "iframe, frame, object, embed"
_SHORT_DELAY = "new Promise((done) => setTimeout(done, 60))"


class SiteConsent:
    """Which sites one call may use, and the question that asks the user for another."""

    def __init__(self, tabs: Tabs, call: Call, conversation: Session) -> None:
        self._tabs, self._call, self.conversation = tabs, call, conversation
        self.once: set[str] = set()

    def allows(self, url: Url) -> bool:
        return (
            url.authority in self.once
            or is_granted(url, self._tabs.settings.granted_hosts)
            or self._tabs.permissions.allows(self.conversation, url.authority)
        )

    async def ask(self, url: Url) -> None:
        """Return if the user allows the site, or raise why not."""
        site = url.authority
        title = f"Let the agent use {site} in the browser?"
        body = (
            Code(one_line(self._tabs.passwords.scrub(url.origin + url.target), 500)),
            Label("It can then read the site and act on it, signed in as you are there."),
        )
        field = Field("decision", title, options=_OPTIONS)
        question = Question("approval", title, (field,), Box(body), self._call.id)
        answer = await self._tabs.bus.request(AskUser(self._call.session, question))
        match answer.values.get(field.id):
            case ("once",):
                self.once.add(site)
            case ("conversation",):
                self._tabs.permissions.add(self.conversation, "conversation", site)
            case ("workspace",):
                self._tabs.permissions.add(self.conversation, "workspace", site)
            case _ if answer.by == "user":
                raise UserError(f"The user did not allow {site}. Don't try another way to it.")
            case _:
                raise UserError(
                    f"{site} is not allowed in the browser, and nobody was there to ask. The user "
                    f"can add it to browser.granted_hosts in settings.yaml, or start with "
                    f"CLIO_BROWSER_GRANTED_HOSTS={site}."
                )


def frame_url(frame: pw.Frame) -> Url | None:
    """Return the address of a frame's site. One with no address of its own has its parent's."""
    url = web_url(frame.url)
    return frame_url(frame.parent_frame) if url is None and frame.parent_frame else url


def _sites_in(frame: pw.Frame) -> Iterator[Url]:
    if url := frame_url(frame):
        yield url
    for child in frame.child_frames:
        yield from _sites_in(child)


class BrowserCall:
    """One action of the agent on one tab."""

    def __init__(self, tabs: Tabs, tab: Tab, consent: SiteConsent) -> None:
        self.tabs, self.tab, self._consent = tabs, tab, consent
        self.may_ask_to_load = True
        """Only the load that the action itself causes asks. Those after it are the page's."""
        self._timeout = trio.CancelScope()
        self._nursery: trio.Nursery
        self._is_asking = False
        self._result: ToolResult | UserError | None = None

    async def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        return await self.tab.engine.run(work)

    async def perform(self, action: Callable[[], Awaitable[ToolResult]]) -> ToolResult | None:
        """Return the action's result, or None as soon as a dialog holds the page up."""
        seconds = self.tabs.settings.action_timeout_s
        self._timeout.deadline = trio.current_time() + seconds
        with self.tab.used_by(self), self._timeout:
            async with trio.open_nursery() as self._nursery:
                self._nursery.start_soon(self._stop_at_dialog, self.tab.dialog)
                try:
                    self._finish(await action())
                except UserError as error:
                    self._finish(error)
                except pw.Error as error:
                    self._finish(UserError(cause_of(error)))
        if self._timeout.cancelled_caught:
            raise UserError(
                f"That did not finish in {seconds:g} s (browser.action_timeout_s). The page may "
                "still be loading, or the element be covered or disabled. Read the page."
            )
        if isinstance(self._result, UserError):
            raise self._result
        return self._result

    def allows(self, url: Url | None) -> bool:
        return bool(url and (url.authority == self.tab.allowed_once or self._consent.allows(url)))

    async def require(self, url: Url) -> None:
        check_loadable(url, [self.tab.session], self.tabs.app_ports)
        if not self.allows(url):
            with self.timeout_paused():
                await self._consent.ask(url)

    @contextmanager
    def timeout_paused(self) -> Iterator[None]:
        left, self._timeout.deadline = self._timeout.deadline - trio.current_time(), math.inf
        try:
            yield
        finally:
            self._timeout.deadline = trio.current_time() + left

    async def await_downloads(self, seconds: float) -> str:
        """Wait a while for the tab's downloads, and say how far those are that go on."""
        with self.timeout_paused(), trio.move_on_after(seconds):
            await self.tab.until(lambda: not self.tab.download_scopes)
        running = [one for one in self.tab.downloads.values() if one.state == "running"]
        lines = [f"{one.name} is still downloading ({one.text})." for one in running]
        advice = "To wait, use `download` with no `url` or `ref`."
        return " ".join([*lines, advice]) if lines else ""

    async def require_page(self) -> Url:
        """Return the page's address once the agent may use it. It may move on while we ask."""
        tab = self.tab
        while True:
            if tab.error_page_for:
                await tab.until(lambda: not tab.pending_tasks)  # One of them finds out why.
            problem = tab.state.problem
            if problem and (tab.error_page_for or problem.kind in ("certificate", "sign-in")):
                self.raise_problem()
            if (url := tab.url) is None:
                raise UserError(f"Page {tab.id} shows no web address, so there is nothing to use.")
            await self.require(url)
            if self.allows(tab.url):
                return url

    async def require_focused_frame(self) -> None:
        """Keys go to the frame that has the focus, which may be another site's."""
        for frame in self.tab.page.frames:
            url = frame_url(frame) if frame.url else None
            if (
                url
                and not self.allows(url)
                and await self.run(frame.evaluate("document.hasFocus()"))
            ):
                await self.require(url)

    def raise_problem(self) -> None:
        if problem := self.tab.state.problem:
            advice = " Stop and tell the user, who can trust it in the app or with /browser."
            if problem.kind == "sign-in":
                raise UserError(f"{problem.text} Ask the user to sign in, in the app's side panel.")
            raise UserError(problem.text + (advice if problem.certificate else ""))

    async def may_load(self, url: Url) -> bool:
        is_caused, self.may_ask_to_load = self.may_ask_to_load, False
        return not is_caused or await self.may_use(url)

    async def may_use(self, url: Url) -> bool:
        """Ask for another task. The question runs in the call's nursery, so it ends with it."""
        is_allowed = False

        async def ask() -> None:
            nonlocal is_allowed
            try:
                await self.require(url)
                is_allowed = True
            except UserError as error:
                self._finish(error)
            finally:
                self._is_asking = False
                self.tab.update()

        await self.tab.until(lambda: not self._is_asking)
        if self._nursery.cancel_scope.cancel_called:
            return True  # The call has ended, so this is the page's own doing.
        self._is_asking = True
        self._nursery.start_soon(ask)
        await self.tab.until(lambda: not self._is_asking)
        return is_allowed

    async def element(self, ref: str) -> pw.Locator:
        if not re.fullmatch(r"(f\d+)?e\d+", ref):
            raise UserError("Give `ref`: that of an element in your last read, such as e5.")
        element = self.tab.page.locator(f"aria-ref={ref}")
        handles = []
        with suppress(pw.Error):  # Its frame is gone.
            handles = await self.run(element.element_handles())
        frame = await self.run(handles[0].owner_frame()) if handles else None
        if frame is None or (url := frame_url(frame)) is None:
            raise UserError(f"{ref} is not on the page any more. Read it again.")
        await self.require(url)
        return element

    async def clickable(self, ref: str) -> pw.Locator:
        """A click on an element may land in any frame that it holds, so those need approval too."""
        element = await self.element(ref)
        inside = await self.run(element.locator(FRAME_HOLDERS).element_handles())
        for handle in (*await self.run(element.element_handles()), *inside):
            if frame := await self.run(handle.content_frame()):
                for url in _sites_in(frame):
                    await self.require(url)
        return element

    async def wait_until_idle(self) -> None:
        """Wait for what the action set off, and raise why a load of it failed."""
        tab = self.tab
        with suppress(pw.Error):  # The document may be replaced meanwhile.
            await self.run(tab.page.evaluate(_SHORT_DELAY))
        await tab.until(self._is_idle)
        with trio.move_on_after(POPUP_SECONDS):
            await tab.until(lambda: not tab.expects_popup)
        with trio.move_on_after(GRACE_SECONDS):
            await tab.until(lambda: not tab.state.loading)
        await tab.until(self._is_idle)
        if not tab.is_closed:
            await tab.refresh()
            self.raise_problem()

    def keep_one_time_grants(self) -> None:
        """Let "once" hold for each of the session's tabs that is now on that site."""
        for tab in self.tabs.for_session(self.tab.session.id):
            is_mine = tab is self.tab or not tab.is_read
            if is_mine and tab.url and tab.url.authority in self._consent.once:
                tab.allowed_once = tab.url.authority

    def _is_idle(self) -> bool:
        return not (self.tab.is_navigating or self.tab.pending_tasks or self._is_asking)

    def _finish(self, result: ToolResult | UserError) -> None:
        self._result = self._result or result
        self._nursery.cancel_scope.cancel()

    async def _stop_at_dialog(self, old: pw.Dialog | None) -> None:
        await self.tab.until(lambda: self.tab.dialog not in (None, old))
        with trio.move_on_after(GRACE_SECONDS):
            await self.tab.until(lambda: self.tab.dialog_from or not self.tab.dialog)
        if not self.tab.is_closed:
            self._nursery.cancel_scope.cancel()
