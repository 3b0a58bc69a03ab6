"""One running browser, driven by Playwright on its own thread."""

import asyncio
import contextlib
import re
import threading
from collections.abc import Awaitable, Callable, Coroutine, Set
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.resources import files
from typing import Any, TypeVar
from urllib.parse import urlsplit

import playwright.async_api as pw
import trio
from playwright.async_api import (
    BrowserContext,
    CDPSession,
    Error,
    Playwright,
    ViewportSize,
    async_playwright,
)

from clio_coder.builtin_plugins.browser.permits import Profile
from clio_coder.builtin_plugins.browser.settings import is_unsandboxed
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.browser import BrowserSettings
from clio_coder.schemas.errors import UserError

# Playwright needs asyncio, so it gets a thread. All of our own state stays on trio's.

Result = TypeVar("Result")
START_MILLISECONDS = 120_000
STOP_SECONDS = 10
UNWANTED_FEATURES = (
    # The address bar's hidden pages take a third of a start's processor time.
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,"
    # The rest is Playwright's own list, since Chromium heeds only the last one.
    "AimEnabled,AvoidCorsURLLoaderRestartOnRedirect,AvoidUnnecessaryBeforeUnloadCheckSync,"
    "DestroyProfileOnBrowserClose,HttpsFirstBalancedModeAutoEnable,HttpsUpgrades,LensOverlay,"
    "MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PaintHolding,PreconnectToSearch,"
    "SuppressFullscreenFromUnfocusedView,TcpPortRandomizationWin,ThirdPartyStoragePartitioning,"
    "msEdgeUpdateLaunchServicesPreferredVersion,msForceBrowserSignIn"
)
# Playwright's own switches already turn off background networking, sync and updates.
SWITCHES = (
    *("--disable-quic", "--disable-auto-reload", "--no-pings"),
    f"--disable-features={UNWANTED_FEATURES}",
)
SCRIPT = "".join(files(__package__).joinpath(name).read_text() for name in ("watch.js", "lists.js"))


class PlaywrightThread:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._token = trio.lowlevel.current_trio_token()
        self._loop = asyncio.new_event_loop()
        self._is_open = True
        threading.Thread(target=self._run, name="playwright", daemon=True).start()

    async def __call__(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Await a Playwright call. Cancelling this aborts it."""
        future = self.post(work)
        done = trio.Event()
        future.add_done_callback(lambda _: self._on_trio(done.set))
        try:
            await done.wait()
        except trio.Cancelled:
            future.cancel()
            raise
        if future.cancelled():
            raise Error("The browser has been closed.")
        return future.result()

    def post(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        """Start a call, after those posted before."""
        if self._is_open:
            return asyncio.run_coroutine_threadsafe(work, self._loop)
        work.close()
        never: Future[Result] = Future()
        never.cancel()
        return never

    def on(self, source: Any, event: str, listener: Callable[[Any], None]) -> None:
        """Have a listener called on trio's thread, in the order of the events."""
        if self._is_open:
            self._loop.call_soon_threadsafe(source.on, event, self.relay(listener))

    def relay(self, listener: Callable[..., None]) -> Callable[..., None]:
        return lambda *values: self._on_trio(partial(self._deliver, listener, *values))

    def close(self) -> None:
        self._is_open = False
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run(self) -> None:
        # Leaving the runner cancels the calls that are left, which wakes those who await them.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()

    def _on_trio(self, function: Callable[[], None]) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(function)

    def _deliver(self, listener: Callable[..., None], *values: object) -> None:
        try:
            if self._is_open:
                listener(*values)
        except Exception as error:
            # Raised here it would end the whole process. In a task it becomes a Fault.
            with contextlib.suppress(RuntimeError):
                self._bus.spawn(partial(_fail, error))


async def _fail(error: Exception) -> None:
    raise error


def cause_of(error: BaseException) -> str:
    """Return Playwright's message without the name of the call and its log."""
    return one_line(re.sub(r"^[\w.]+: (Error: )?", "", str(error).partition("\nCall log")[0]), 300)


@dataclass
class Launch:
    program: str
    profile: Profile
    pins: Set[str]
    """Certificate keys that Chromium accepts from any host. It reads them only as it starts."""


@dataclass
class Engine:
    run: PlaywrightThread
    context: BrowserContext
    cdp: CDPSession
    launch: Launch | None
    """None for the user's own browser."""
    _stack: AsyncExitStack
    _tasks: set[trio.CancelScope] = field(default_factory=set)

    @property
    def pins(self) -> Set[str]:
        return self.launch.pins if self.launch else frozenset()

    async def send(self, method: str, **parameters: Any) -> dict[str, Any]:
        return await self.run(self.cdp.send(method, parameters))

    def bound(self, work: Callable[[], Awaitable[object]]) -> Callable[[], Awaitable[None]]:
        """Return the work such that it ends with the browser, and quietly if its page has gone."""
        scope = trio.CancelScope()
        self._tasks.add(scope)

        async def run() -> None:
            with scope, suppress(Error):
                await work()
            self._tasks.discard(scope)

        return run

    async def stop(self) -> None:
        for scope in self._tasks:
            scope.cancel()
        await _unwind(self._stack)


async def start_engine(bus: Bus, settings: BrowserSettings, launch: Launch | None) -> Engine:
    stack = AsyncExitStack()
    try:
        if launch:
            launch.profile.acquire()
            stack.callback(launch.profile.release)
        run = PlaywrightThread(bus)
        stack.callback(run.close)
        # Cancelled half-way, the driver would be left with nobody to stop it.
        with trio.CancelScope(shield=True):
            playwright = await run(async_playwright().start())
        stack.push_async_callback(lambda: run(playwright.stop()))
        if launch:
            context = await _launch(run, playwright, settings, launch)
            stack.push_async_callback(lambda: run(context.close()))
            with suppress(Error):
                await run(context.add_cookies(launch.profile.take_session_cookies()))
            stack.push_async_callback(_keep_cookies, run, context, launch.profile)
        else:
            context = await _attach(run, playwright, settings.cdp_url)
        assert context.browser
        cdp = await run(context.browser.new_browser_cdp_session())
    except BaseException:
        await _unwind(stack)
        raise
    return Engine(run, context, cdp, launch, stack)


async def _unwind(stack: AsyncExitStack) -> None:
    with trio.move_on_after(STOP_SECONDS, shield=True), suppress(Error):
        await stack.aclose()


async def _keep_cookies(run: PlaywrightThread, context: BrowserContext, profile: Profile) -> None:
    profile.keep_session_cookies(await run(context.cookies()))


async def _launch(
    run: PlaywrightThread, playwright: Playwright, settings: BrowserSettings, launch: Launch
) -> BrowserContext:
    pins = ",".join(sorted(launch.pins))
    starting = playwright.chromium.launch_persistent_context(
        launch.profile.data,
        executable_path=launch.program,
        args=[*SWITCHES, *([f"--ignore-certificate-errors-spki-list={pins}"] if pins else [])],
        ignore_default_args=["--hide-scrollbars"],
        chromium_sandbox=not is_unsandboxed(settings),
        downloads_path=launch.profile.downloads,
        viewport=viewport_for(settings),
        # A service worker would answer for its site without passing the navigation gate.
        service_workers="block",
        handle_sigint=False,
        timeout=START_MILLISECONDS,
    )
    try:
        return await run(starting)
    except Error as error:
        raise _launch_failure(error, launch) from None


def viewport_for(settings: BrowserSettings) -> ViewportSize:
    return {"width": settings.frame_width, "height": max(settings.frame_width * 5 // 8, 600)}


def _launch_failure(error: Error, launch: Launch) -> UserError:
    if "ProcessSingleton" in error.message or "existing browser session" in error.message:
        return launch.profile.in_use()
    if re.search("No usable sandbox|sandboxing failed|SUID sandbox", error.message):
        return UserError(
            "The browser's own sandbox can't start on this computer. Allow user namespaces, or "
            "set browser.allow_unsandboxed to true and open only sites that you trust."
        )
    printed = re.findall(r"\[err\] (.+)", error.message)
    cause = one_line(printed[-1], 300) if printed else cause_of(error)
    return UserError(f"{launch.program} did not start: {cause}")


async def _attach(run: PlaywrightThread, playwright: Playwright, address: str) -> BrowserContext:
    async def connect(endpoint: str) -> BrowserContext:
        connecting = playwright.chromium.connect_over_cdp(
            endpoint, no_defaults=True, timeout=START_MILLISECONDS
        )
        return (await run(connecting)).contexts[0]

    is_complete = address in ("chrome", "msedge") or "://" in address
    endpoint = address if is_complete else f"http://{address}"
    try:
        try:
            return await connect(endpoint)
        except Error as error:
            if not (endpoint.startswith("http://") and "status 404" in error.message):
                raise
            # At the address that chrome://inspect shows there is a socket, but no page to name it.
            return await connect(f"ws://{urlsplit(endpoint).netloc}/devtools/browser")
    except Error as error:
        raise UserError(
            f"Could not attach to {address} ({cause_of(error)}). It must be running, version 144 "
            "or later, with chrome://inspect/#remote-debugging allowed and its prompt accepted."
        ) from None


class Pages:
    """Our own browser is prepared once as a whole. In the user's, only our own pages are."""

    def __init__(
        self, engine: Engine, settings: BrowserSettings, on_report: Callable[..., None]
    ) -> None:
        self._engine, self._settings, self._on_report = engine, settings, on_report

    async def prepare_browser(self) -> None:
        if self._engine.launch:
            await self._add_scripts(self._engine.context)

    async def new(self) -> pw.Page:
        page = await self._engine.run(self._engine.context.new_page())
        if self._engine.launch is None:
            await self._prepare(page)
        elif page.viewport_size != (size := viewport_for(self._settings)):
            await self._engine.run(page.set_viewport_size(size))
        return page

    async def adopt(self, popup: pw.Page) -> None:
        if self._engine.launch is None:
            await self._prepare(popup)
            await self._engine.run(popup.evaluate(SCRIPT))  # Its first document has loaded.

    async def _prepare(self, page: pw.Page) -> None:
        await self._engine.run(page.set_viewport_size(viewport_for(self._settings)))
        await self._add_scripts(page)

    async def _add_scripts(self, where: pw.BrowserContext | pw.Page) -> None:
        run = self._engine.run
        await run(where.expose_binding("clioReport", run.relay(self._on_report)))
        await run(where.add_init_script(SCRIPT))
