"""Follows what happens in a page, and saves its downloads."""

import re
import shutil
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import playwright.async_api as pw
import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.browser.addresses import unreachable, web_url
from clio_coder.builtin_plugins.browser.engine import Engine, cause_of
from clio_coder.builtin_plugins.browser.navigation import certificate_problem, find_untrusted
from clio_coder.builtin_plugins.browser.tab import Tab
from clio_coder.builtin_plugins.common.net import Url
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.browser import Download, Problem

CAUSE_SECONDS = 10
UNKNOWN_FAILURE = "net::ERR_FAILED"
PROGRESS_SECONDS = 0.25


async def follow(tab: Tab) -> None:
    run, page = tab.engine.run, tab.page
    run.on(page, "requestfailed", partial(_note_failure, tab))
    run.on(page, "crash", lambda _: _crashed(tab))
    cdp = await run(tab.engine.context.new_cdp_session(page))
    tab.target_id = (await run(cdp.send("Target.getTargetInfo")))["targetInfo"]["targetId"]
    tab.frame_ids = {tab.target_id}
    for event, listener in {
        "frameStartedLoading": _started,
        "domContentEventFired": _parsed,
        "frameStoppedLoading": _stopped,
        "frameNavigated": _navigated,
        "navigatedWithinDocument": lambda tab, _: tab.start_chore(tab.refresh),
        "frameAttached": lambda tab, event: tab.frame_ids.add(event["frameId"]),
        "windowOpen": _window_opened,
        "javascriptDialogOpening": _dialog_opened,
        "javascriptDialogClosed": lambda tab, _: tab.show_dialog(None),
        "screencastFrame": lambda tab, event: tab.screencast.take(event),
    }.items():
        run.on(cdp, f"Page.{event}", partial(listener, tab))
    tab.cdp = cdp
    tab.post("Page.enable")
    # A tab in the background paints nothing, unless it believes that it has the focus.
    tab.post("Emulation.setFocusEmulationEnabled", enabled=True)
    tab.screencast.resume()
    tab.update()


async def catch_up(tab: Tab) -> None:
    """Learn what a popup loaded before we followed it."""
    await tab.refresh()
    tree = (await tab.send("Page.getFrameTree"))["frameTree"]
    if failed := web_url(tree["frame"].get("unreachableUrl", "")):
        tab.failures.setdefault(failed.origin, UNKNOWN_FAILURE)  # We weren't listening yet.
    _navigated(tab, tree)
    await tab.engine.run(tab.page.wait_for_load_state("domcontentloaded"))


def _started(tab: Tab, event: dict[str, Any]) -> None:
    if event["frameId"] == tab.target_id:
        tab.is_navigating = True
        tab.update(loading=True)


def _parsed(tab: Tab, _: object) -> None:
    tab.is_navigating = False
    tab.start_chore(tab.refresh)


def _stopped(tab: Tab, event: dict[str, Any]) -> None:
    if event["frameId"] == tab.target_id:
        _parsed(tab, event)
        tab.update(loading=False)


def _window_opened(tab: Tab, _: object) -> None:
    tab.expects_popup = True


def _dialog_opened(tab: Tab, event: dict[str, Any]) -> None:
    tab.dialog_from = event["url"]
    tab.update()


def _navigated(tab: Tab, event: dict[str, Any]) -> None:
    frame = event["frame"]
    if frame.get("parentId"):
        return
    failed = frame.get("unreachableUrl", "")
    address = failed or frame["url"] + frame.get("urlFragment", "")
    url = web_url(address)
    if not url or url.authority != tab.allowed_once:
        tab.allowed_once = ""
    tab.error_page_for = failed
    challenge, tab.challenge = tab.challenge, None
    challenge = challenge if challenge and challenge.url == address.partition("#")[0] else None
    tab.update(url=address, problem=challenge)
    if failed and url and not challenge:
        tab.start_chore(partial(_explain, tab, address, url))


def _note_failure(tab: Tab, request: pw.Request) -> None:
    # A load is aborted by the next one, whose own failure is the one to explain.
    is_failed_load = request.is_navigation_request() and request.failure != "net::ERR_ABORTED"
    if is_failed_load and (url := web_url(request.url)):
        tab.failures[url.origin] = request.failure or UNKNOWN_FAILURE
        tab.update()


async def _explain(tab: Tab, address: str, url: Url) -> None:
    # Playwright's word on the failure comes by another channel than Chromium's on the load and
    # the error page, so before or after either.
    await tab.refresh()
    with trio.move_on_after(CAUSE_SECONDS):
        await tab.until(lambda: url.origin in tab.failures or tab.error_page_for != address)
    failure = tab.failures.pop(url.origin, UNKNOWN_FAILURE)
    problem = Problem("unreachable", address, unreachable(url, failure))
    if url.is_secure and (failure == UNKNOWN_FAILURE or "CERT" in failure):
        try:
            if found := await find_untrusted(url):
                problem = certificate_problem(address, found, tab)
        except OSError as error:
            problem = Problem("unreachable", address, unreachable(url, one_line(str(error))))
    if tab.error_page_for == address:
        tab.update(problem=problem)


def _crashed(tab: Tab) -> None:
    tab.is_navigating = False
    problem = Problem("unreachable", tab.state.url, "The page crashed. Close it, and open it anew.")
    tab.update(loading=False, problem=problem)


def free_path(tab: Tab, kind: str, name: str) -> Path:
    """Return an unused path in the conversation's folder, for a name that a site chose."""
    folder = tab.conversation.folder / "browser" / kind
    folder.mkdir(parents=True, exist_ok=True)
    plain = Path(_plain(name))
    paths = (folder / (plain.with_stem(f"{plain.stem}-{n}") if n > 1 else plain) for n in count(1))
    path = next(path for path in paths if not path.exists())
    path.touch()
    return path


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)[-60:].lstrip(".") or "file"


class Downloads:
    """Those of one browser. Each runs in the background, so that its tab stays free."""

    def __init__(self, bus: Bus, engine: Engine) -> None:
        self._bus, self._engine, self._numbers = bus, engine, count(1)
        # Playwright tells of no progress, and Chromium's events share only the address with its.
        self._begun: dict[str, list[str]] = defaultdict(list)
        self._sizes: dict[str, tuple[int, int]] = {}
        engine.run.on(engine.cdp, "Browser.downloadWillBegin", self._will_begin)
        engine.run.on(engine.cdp, "Browser.downloadProgress", self._progress)

    async def watch(self) -> None:
        if launch := self._engine.launch:
            options = {"behavior": "allowAndName", "downloadPath": str(launch.profile.downloads)}
            await self._engine.send("Browser.setDownloadBehavior", **options, eventsEnabled=True)

    def _will_begin(self, event: dict[str, Any]) -> None:
        self._begun[event["url"]].append(event["guid"])

    def _progress(self, event: dict[str, Any]) -> None:
        self._sizes[event["guid"]] = int(event["receivedBytes"]), int(event["totalBytes"])

    async def begin(self, tab: Tab, download: pw.Download, most_mb: int) -> None:
        tab.expects_popup = False  # A link to a new tab opens none if it leads to a file.
        # A redirect may have led to another site, and the agent can read what is saved.
        if tab.driver and (url := web_url(download.url)) and not await tab.driver.may_use(url):
            self._claim(download)
            await self._engine.run(download.cancel())
            return
        name = _plain(download.suggested_filename)
        state = Download(next(self._numbers), name, text="Starting")
        tab.download_scopes[state.number] = trio.CancelScope()
        _show(tab, state)
        self._bus.spawn(self._engine.bound(partial(self._save, tab, download, state, most_mb)))

    def _claim(self, download: pw.Download) -> str:
        return waiting.pop(0) if (waiting := self._begun[download.url]) else ""

    async def _save(self, tab: Tab, download: pw.Download, state: Download, most_mb: int) -> None:
        too_large = f"It is over {most_mb:,} MB (browser.max_download_mb)."
        scope, why, saved = tab.download_scopes[state.number], "It was cancelled.", None

        async def follow() -> None:
            nonlocal why
            guid = ""
            while True:
                guid = guid or self._claim(download)
                received, total = self._sizes.get(guid, (0, 0))
                if max(received, total) > most_mb * 10**6:
                    why = too_large
                    scope.cancel()
                text = f"{received / 1e6:,.1f}" + (f" of {total / 1e6:,.1f} MB" if total else " MB")
                _show(tab, replace(state, received=received, total=total, text=text))
                tab.touch()
                await trio.sleep(PROGRESS_SECONDS)

        try:
            with scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(follow)
                    try:
                        source = await self._engine.run(download.path())
                        if source.stat().st_size > most_mb * 10**6:
                            why = too_large
                        else:
                            saved = await trio.to_thread.run_sync(_keep, tab, source, state.name)
                    except (pw.Error, OSError) as error:
                        why = cause_of(error).replace("canceled", "It was cut short.")
                    nursery.cancel_scope.cancel()
        finally:
            del tab.download_scopes[state.number]
            if saved:
                tab.tell(f"Downloaded {saved} ({saved.stat().st_size:,} bytes).")
                _show(tab, replace(state, state="saved", text=f"Saved as {saved}"))
            else:
                tab.tell(f"The download of {state.name} failed: {why}")
                _show(tab, replace(state, state="failed", text=why))
        if not saved:
            await self._engine.run(download.cancel())
            with suppress(pw.Error):
                await self._engine.run(download.delete())


def _keep(tab: Tab, source: Path, name: str) -> Path:
    path = free_path(tab, "downloads", name)
    try:
        shutil.move(source, path)
    except OSError:
        path.unlink()
        raise
    return path


def _show(tab: Tab, download: Download) -> None:
    tab.downloads[download.number] = download
    tab.update(downloads=tuple(tab.downloads.values()))


def drop_download(tab: Tab, number: int) -> None:
    if scope := tab.download_scopes.get(number):
        scope.cancel()
    elif tab.downloads.pop(number, None):
        tab.update(downloads=tuple(tab.downloads.values()))
