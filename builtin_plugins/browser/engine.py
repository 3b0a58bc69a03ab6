"""One running browser: started by us and driven over a pipe, or the user's own."""

import re
from collections.abc import Awaitable, Callable, Set
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import trio
from playwright.async_api import (
    BrowserContext,
    CDPSession,
    Error,
    Playwright,
    ViewportSize,
    async_playwright,
)

from clio_coder.builtin_plugins.browser.bridge import Bridge
from clio_coder.builtin_plugins.browser.options import is_unsandboxed
from clio_coder.builtin_plugins.browser.profile import Profile
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.browser import BrowserSettings
from clio_coder.schemas.errors import UserError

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
    run: Bridge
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
        run = Bridge(bus)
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


async def _keep_cookies(run: Bridge, context: BrowserContext, profile: Profile) -> None:
    profile.keep_session_cookies(await run(context.cookies()))


async def _launch(
    run: Bridge, playwright: Playwright, settings: BrowserSettings, launch: Launch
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


async def _attach(run: Bridge, playwright: Playwright, address: str) -> BrowserContext:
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
