"""Ties a tab to a page of the browser, and keeps it up to date with what happens there."""

from functools import partial
from typing import Any

import playwright.async_api as pw
import trio

from clio_coder.builtin_plugins.browser.addresses import unreachable, web_url
from clio_coder.builtin_plugins.browser.certificates import certificate_problem, find_untrusted
from clio_coder.builtin_plugins.browser.tab import Tab
from clio_coder.builtin_plugins.common.network import Url
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.schemas.browser import Problem

CAUSE_SECONDS = 10
UNKNOWN_FAILURE = "net::ERR_FAILED"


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
        "screencastFrame": lambda tab, event: tab.film.take(event),
    }.items():
        run.on(cdp, f"Page.{event}", partial(listener, tab))
    tab.cdp = cdp
    tab.post("Page.enable")
    # A tab in the background paints nothing, unless it believes that it has the focus.
    tab.post("Emulation.setFocusEmulationEnabled", enabled=True)
    tab.film.resume()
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
