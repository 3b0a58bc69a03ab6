"""One running browser: its profile, how it starts and stops, and Playwright's thread."""

import asyncio
import os
import re
import socket
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Set
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
import playwright.async_api as pw
import trio

from clio_coder.builtin_plugins.browser.settings import is_unsandboxed
from clio_coder.builtin_plugins.common.fs import remove_tree, write_atomically
from clio_coder.builtin_plugins.common.locks import exclusively
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.browser import BrowserSettings
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import NewerFormat, UserError

Result = TypeVar("Result")
START_MILLISECONDS = 120_000
STOP_SECONDS = 10
COOKIES_VERSION = 1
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
SCRIPT_FILES = ("password_fields.js", "select_lists.js")
SCRIPT = "".join(files(__package__).joinpath(name).read_text() for name in SCRIPT_FILES)


class PlaywrightThread:
    """Playwright needs asyncio, so it gets a thread. All of our own state stays on trio's."""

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
            raise pw.Error("The browser has been closed.")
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
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(function)

    def _deliver(self, listener: Callable[..., None], *values: object) -> None:
        try:
            if self._is_open:
                listener(*values)
        except Exception as error:
            # Raised here it would end the whole process. In a task it becomes a Fault.
            with suppress(RuntimeError):
                self._bus.spawn(partial(_fail, error))


async def _fail(error: Exception) -> None:
    raise error


def cause_of(error: BaseException) -> str:
    """Return Playwright's message without the name of the call and its log."""
    return one_line(re.sub(r"^[\w.]+: (Error: )?", "", str(error).partition("\nCall log")[0]), 300)


@contextmanager
def as_user_errors() -> Iterator[None]:
    try:
        yield
    except pw.Error as error:
        raise UserError(f"The browser failed: {cause_of(error)}") from None


class SessionCookies(Data):
    version: int
    cookies: list[Any] = []


class Profile:
    """The folder in which our browser keeps cookies. One process has it at a time."""

    def __init__(self, home: Path, settings: BrowserSettings) -> None:
        self.name = settings.profile
        folder = home / "profiles" / settings.channel / settings.profile
        self.data, self.downloads = folder / "data", folder / "downloads"
        self._cookies = folder / "session-cookies.json"
        self._lock, self._held = folder / "lock", ExitStack()

    def acquire(self) -> None:
        self.data.mkdir(parents=True, exist_ok=True)
        try:
            self._held.enter_context(exclusively(self._lock, seconds=0))
        except TimeoutError:
            raise self.in_use() from None
        remove_tree(self.downloads)
        # Chromium clears a lock that died on this computer, but not one left by another that
        # shares the home folder.
        with suppress(OSError):
            if not os.readlink(self.data / "SingletonLock").startswith(f"{socket.gethostname()}-"):
                for stale in self.data.glob("Singleton*"):
                    stale.unlink()

    def release(self) -> None:
        self._held.close()

    def in_use(self) -> UserError:
        return UserError(
            f"The browser profile {self.name!r} is in use by another clio-coder or its browser. "
            "Close that one, or start this one with CLIO_BROWSER_PROFILE=second for a profile "
            "with sign-ins of its own."
        )

    def keep_session_cookies(self, cookies: list[Any]) -> None:
        """Chromium drops undated cookies as it ends, and many sign-ins are just that."""
        undated = [cookie for cookie in cookies if cookie["expires"] < 0]
        stored = msgspec.json.encode(SessionCookies(COOKIES_VERSION, undated))
        write_atomically(self._cookies, stored, 0o600)

    def take_session_cookies(self) -> list[Any]:
        """They are good once, so that a crash can't bring back a sign-in that was ended."""
        try:
            stored = msgspec.json.decode(self._cookies.read_bytes(), type=SessionCookies)
        except (OSError, msgspec.DecodeError):
            return []
        if stored.version > COOKIES_VERSION:
            raise NewerFormat(self._cookies)
        self._cookies.unlink()
        return stored.cookies


@dataclass
class Launch:
    """How to start a browser of our own."""

    program: str
    profile: Profile
    pins: Set[str]
    """Certificate keys that Chromium accepts from any host. It reads them only as it starts."""


@dataclass
class Engine:
    run: PlaywrightThread
    context: pw.BrowserContext
    cdp: pw.CDPSession
    launch: Launch | None
    """None for the user's own browser."""
    _bus: Bus
    _on_report: Callable[..., None]
    """Gets what `SCRIPT` reports from a page."""
    _stack: AsyncExitStack
    _tasks: set[trio.CancelScope] = field(default_factory=set)

    @property
    def pins(self) -> Set[str]:
        return self.launch.pins if self.launch else frozenset()

    async def send(self, method: str, **parameters: Any) -> dict[str, Any]:
        return await self.run(self.cdp.send(method, parameters))

    def spawn(self, work: Callable[[], Awaitable[object]]) -> None:
        """Start a task that ends with the browser, and quietly if its page has gone."""
        scope = trio.CancelScope()
        self._tasks.add(scope)

        async def run() -> None:
            with scope, suppress(pw.Error):
                await work()
            self._tasks.discard(scope)

        self._bus.spawn(run)

    async def prepare(self) -> None:
        """Our own browser is prepared once as a whole. In the user's, only our own pages are."""
        if self.launch:
            await self._add_scripts(self.context)

    async def new_page(self, settings: BrowserSettings) -> pw.Page:
        page, size = await self.run(self.context.new_page()), _viewport(settings)
        if page.viewport_size != size:
            await self.run(page.set_viewport_size(size))
        if self.launch is None:
            await self._add_scripts(page)
        return page

    async def prepare_popup(self, popup: pw.Page, settings: BrowserSettings) -> None:
        if self.launch is None:
            await self.run(popup.set_viewport_size(_viewport(settings)))
            await self._add_scripts(popup)
            await self.run(popup.evaluate(SCRIPT))  # Its first document has loaded.

    async def _add_scripts(self, where: pw.BrowserContext | pw.Page) -> None:
        await self.run(where.expose_binding("clioReport", self.run.relay(self._on_report)))
        await self.run(where.add_init_script(SCRIPT))

    async def stop(self) -> None:
        for scope in self._tasks:
            scope.cancel()
        await _unwind(self._stack)


async def start_engine(
    bus: Bus, settings: BrowserSettings, launch: Launch | None, on_report: Callable[..., None]
) -> Engine:
    stack = AsyncExitStack()
    try:
        if launch:
            launch.profile.acquire()
            stack.callback(launch.profile.release)
        run = PlaywrightThread(bus)
        stack.callback(run.close)
        # Cancelled half-way, the driver would be left with nobody to stop it.
        with trio.CancelScope(shield=True):
            playwright = await run(pw.async_playwright().start())
        stack.push_async_callback(lambda: run(playwright.stop()))
        if launch:
            context = await _launch(run, playwright, settings, launch)
            stack.push_async_callback(lambda: run(context.close()))
            with suppress(pw.Error):
                await run(context.add_cookies(launch.profile.take_session_cookies()))
            stack.push_async_callback(_keep_cookies, run, context, launch.profile)
        else:
            context = await _attach(run, playwright, settings.cdp_url)
        assert context.browser
        cdp = await run(context.browser.new_browser_cdp_session())
    except BaseException:
        await _unwind(stack)
        raise
    return Engine(run, context, cdp, launch, bus, on_report, stack)


async def _unwind(stack: AsyncExitStack) -> None:
    with trio.move_on_after(STOP_SECONDS, shield=True), suppress(pw.Error):
        await stack.aclose()


async def _keep_cookies(
    run: PlaywrightThread, context: pw.BrowserContext, profile: Profile
) -> None:
    profile.keep_session_cookies(await run(context.cookies()))


async def _launch(
    run: PlaywrightThread, playwright: pw.Playwright, settings: BrowserSettings, launch: Launch
) -> pw.BrowserContext:
    pins = ",".join(sorted(launch.pins))
    starting = playwright.chromium.launch_persistent_context(
        launch.profile.data,
        executable_path=launch.program,
        args=[*SWITCHES, *([f"--ignore-certificate-errors-spki-list={pins}"] if pins else [])],
        ignore_default_args=["--hide-scrollbars"],
        chromium_sandbox=not is_unsandboxed(settings),
        downloads_path=launch.profile.downloads,
        viewport=_viewport(settings),
        # A service worker would answer for its site without passing the NavigationGuard.
        service_workers="block",
        handle_sigint=False,
        timeout=START_MILLISECONDS,
    )
    try:
        return await run(starting)
    except pw.Error as error:
        raise _launch_failure(error, launch) from None


def _viewport(settings: BrowserSettings) -> pw.ViewportSize:
    return {"width": settings.frame_width, "height": max(settings.frame_width * 5 // 8, 600)}


def _launch_failure(error: pw.Error, launch: Launch) -> UserError:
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


async def _attach(
    run: PlaywrightThread, playwright: pw.Playwright, address: str
) -> pw.BrowserContext:
    async def connect(endpoint: str) -> pw.BrowserContext:
        connecting = playwright.chromium.connect_over_cdp(
            endpoint, no_defaults=True, timeout=START_MILLISECONDS
        )
        return (await run(connecting)).contexts[0]

    is_complete = address in ("chrome", "msedge") or "://" in address
    endpoint = address if is_complete else f"http://{address}"
    try:
        try:
            return await connect(endpoint)
        except pw.Error as error:
            if not (endpoint.startswith("http://") and "status 404" in error.message):
                raise
            # At the address that chrome://inspect shows there is a socket, but no page to name it.
            return await connect(f"ws://{urlsplit(endpoint).netloc}/devtools/browser")
    except pw.Error as error:
        raise UserError(
            f"Could not attach to {address} ({cause_of(error)}). It must be running, version 144 "
            "or later, with chrome://inspect/#remote-debugging allowed and its prompt accepted."
        ) from None
