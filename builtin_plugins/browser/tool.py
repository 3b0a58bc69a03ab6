"""The `browser` tool: finds a call's tab, and does the actions that change a page."""

import json
import math
from functools import partial
from mimetypes import guess_type

import trio
from msgspec.structs import replace
from playwright.async_api import FilePayload

from clio_coder.builtin_plugins.browser import addresses, reading
from clio_coder.builtin_plugins.browser.call import STRAGGLER_SECONDS, BrowserCall, Consent
from clio_coder.builtin_plugins.browser.contract import Browse
from clio_coder.builtin_plugins.browser.passwords import is_password_field, is_password_focused
from clio_coder.builtin_plugins.browser.reading import Action, password_fields, read
from clio_coder.builtin_plugins.browser.tab import Tab
from clio_coder.builtin_plugins.browser.tabs import Tabs
from clio_coder.builtin_plugins.common.conversation import root_of
from clio_coder.builtin_plugins.common.text import counted, head_and_tail, one_line
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError

# The actions that change a page. Each result is one line, however large the page.

DOWNLOAD_SECONDS, LONGEST_WAIT = 10, 300
MAX_SCRIPT_BYTES = 8_000
MAX_UPLOAD_BYTES = 50_000_000
NO_PASSWORDS = (
    "That is a password field, and you never type in one. Ask the user to sign in on this page, "
    "in the side panel of `clio-coder gui`, and then read it again."
)
_HARMLESS_KEYS = ("Enter", "Tab", "Shift+Tab", "Escape")
_IS_FILE_FIELD = "(element) => element.matches('input[type=file]')"
_LOOKS: dict[str, Action] = {
    "read": reading.read,
    "screenshot": reading.screenshot,
    "wait": reading.wait,
}


async def load(browser_call: BrowserCall, request: Browse) -> ToolResult:
    tab, downloads = browser_call.tab, set(browser_call.tab.downloads)
    tab.go(request.url)
    await tab.until(lambda: not tab.chores)
    await browser_call.settle()
    if tab.downloads.keys() - downloads:
        progress = await browser_call.await_downloads(DOWNLOAD_SECONDS)
        return ToolResult(
            progress or "That address is a file. Use the `read` tool on what is saved."
        )
    return await read(browser_call, request)


async def move(browser_call: BrowserCall, request: Browse) -> ToolResult:
    if not await browser_call.tab.move(request.action):
        raise UserError(f"There is no page to go {request.action} to.")
    return await _done(browser_call, "Done.")


async def click(browser_call: BrowserCall, request: Browse) -> ToolResult:
    element = await browser_call.clickable(request.ref)
    before = set(browser_call.tab.downloads)
    await browser_call(element.click(timeout=0, no_wait_after=True))
    await browser_call.settle()
    progress = (
        await browser_call.await_downloads(DOWNLOAD_SECONDS)
        if browser_call.tab.downloads.keys() - before
        else ""
    )
    return ToolResult(f"Clicked {request.ref}. {progress}".strip())


async def type_text(browser_call: BrowserCall, request: Browse) -> ToolResult:
    element = await browser_call.element(request.ref)
    if await browser_call(is_password_field(element)):
        raise UserError(NO_PASSWORDS)
    await browser_call(element.fill(request.text, timeout=0))
    if request.submit:
        await browser_call(element.press("Enter", timeout=0, no_wait_after=True))
    return await _done(browser_call, f"Typed in {request.ref}.")


async def press(browser_call: BrowserCall, request: Browse) -> ToolResult:
    page = browser_call.tab.page
    if not request.text:
        raise UserError("Give the key in `text`, such as Enter or Control+a.")
    if request.ref:
        await browser_call((await browser_call.element(request.ref)).focus(timeout=0))
    if request.text not in _HARMLESS_KEYS and await browser_call(is_password_focused(page)):
        raise UserError(NO_PASSWORDS)
    await browser_call.require_focused_frame()
    await browser_call(page.keyboard.press(request.text))
    return await _done(browser_call, f"Pressed {request.text}.")


async def select(browser_call: BrowserCall, request: Browse) -> ToolResult:
    element = await browser_call.element(request.ref)
    wanted = request.values or (request.text,)
    known = await browser_call(
        element.evaluate("(list) => [...(list.options ?? [])].flatMap((o) => [o.label, o.value])")
    )
    if missing := [option for option in wanted if option not in known]:
        raise UserError(
            f"{request.ref} has no option {missing[0]!r}. Read the page; if it is no plain list, "
            "click it and then the option."
        )
    await browser_call(element.select_option(list(wanted), timeout=0))
    return await _done(browser_call, f"Selected {', '.join(wanted)}.")


async def scroll(browser_call: BrowserCall, request: Browse) -> ToolResult:
    page = browser_call.tab.page
    if request.ref:
        await browser_call(
            (await browser_call.element(request.ref)).scroll_into_view_if_needed(timeout=0)
        )
    else:
        size = page.viewport_size or {"width": 0, "height": 0}
        await browser_call(page.mouse.move(size["width"] / 2, size["height"] / 2))
        await browser_call(page.mouse.wheel(0, request.pixels))
    return await _done(browser_call, "Scrolled.")


async def answer_dialog(browser_call: BrowserCall, request: Browse) -> ToolResult:
    if browser_call.tab.dialog is None:
        raise UserError("No dialog is open. The user may have closed it: read the page.")
    browser_call.tab.answer_dialog(request.accept, request.text)
    return await _done(browser_call, f"{'Accepted' if request.accept else 'Dismissed'} the dialog.")


async def upload(browser_call: BrowserCall, request: Browse) -> ToolResult:
    async def choose() -> None:
        async with browser_call.tab.page.expect_file_chooser(timeout=0) as asked:
            await element.click(timeout=0)
        await (await asked.value).set_files(files, timeout=0)

    files = await trio.to_thread.run_sync(_payloads, request)
    element = await browser_call.clickable(request.ref)
    is_field = await browser_call(element.evaluate(_IS_FILE_FIELD))
    await browser_call(element.set_input_files(files, timeout=0) if is_field else choose())
    return await _done(browser_call, f"Chose {counted(len(files), 'file')} in {request.ref}.")


async def download(browser_call: BrowserCall, request: Browse) -> ToolResult:
    tab, before = browser_call.tab, set(browser_call.tab.downloads)
    if not (request.url or request.ref):
        if not tab.downloads:
            raise UserError("Give the file's `url`, or the `ref` of what downloads it.")
        return ToolResult(
            await browser_call.await_downloads(LONGEST_WAIT) or "No download is running."
        )
    tab.wants_file = True
    try:
        if request.url:
            tab.go(request.url)
        else:
            await browser_call(
                (await browser_call.clickable(request.ref)).click(timeout=0, no_wait_after=True)
            )
        await browser_call.settle()
        if tab.engine.launch is None:
            return ToolResult("The user's own browser puts the file where it always does.")
        # A page may take its time to prepare the file, but an address has answered by now.
        with trio.move_on_after(STRAGGLER_SECONDS if request.url else math.inf):
            await tab.until(lambda: tab.downloads.keys() - before)
    finally:
        tab.wants_file = False
    if not (new := tab.downloads.keys() - before):
        raise UserError(
            "That address gave no file but a page, such as a sign-in or an error. Read it."
        )
    progress = await browser_call.await_downloads(DOWNLOAD_SECONDS)
    has_failed = any(one.state == "failed" for n, one in tab.downloads.items() if n in new)
    return ToolResult(progress, is_error=has_failed)


async def script(browser_call: BrowserCall, request: Browse) -> ToolResult:
    if await password_fields(browser_call):
        raise UserError("No script runs while a field of the page holds a password.")
    value = await browser_call(browser_call.tab.page.evaluate(request.text))
    text = browser_call.tabs.passwords.scrub(json.dumps(value, ensure_ascii=False, default=str))
    return await _done(browser_call, head_and_tail(text, MAX_SCRIPT_BYTES))


def _payloads(request: Browse) -> list[FilePayload]:
    """Given a path, Chromium would read it only at submission, when it may lead to a secret."""
    paths = request.files
    if not paths or not all(path.is_file() for path in paths):
        raise UserError("Nothing was uploaded: `values` must list the paths of files that exist.")
    if sum(path.stat().st_size for path in paths) > MAX_UPLOAD_BYTES:
        raise UserError(f"Nothing was uploaded: the limit is {MAX_UPLOAD_BYTES:,} bytes a call.")
    kinds = (guess_type(path)[0] or "application/octet-stream" for path in paths)
    return [
        FilePayload(name=path.name, mimeType=kind, buffer=path.read_bytes())
        for path, kind in zip(paths, kinds, strict=True)
    ]


async def _done(browser_call: BrowserCall, text: str) -> ToolResult:
    await browser_call.settle()
    return ToolResult(text)


_MOVES: dict[str, Action] = {
    "open": load,
    **dict.fromkeys(("back", "forward", "reload"), move),
}
_ACTS: dict[str, Action] = {
    "click": click,
    "type": type_text,
    "press": press,
    "select": select,
    "scroll": scroll,
    "dialog": answer_dialog,
    "upload": upload,
    "download": download,
    "script": script,
}


class BrowserTool:
    def __init__(self, tabs: Tabs) -> None:
        self._tabs = tabs
        self._last_used: dict[str, Tab] = {}

    async def browse(self, request: Browse) -> ToolResult:
        session = request.call.session
        consent = Consent(self._tabs, request.call, await root_of(self._tabs.bus, session))
        try:
            result = await self._answer(request, consent)
        except UserError as error:
            result = ToolResult(str(error), is_error=True)
        return replace(result, text=self._tabs.passwords.scrub(result.text))

    def forget(self, session_id: str) -> None:
        self._last_used.pop(session_id, None)

    async def _answer(self, request: Browse, consent: Consent) -> ToolResult:
        session = request.call.session
        if request.action == "tabs":
            browser_calls = [
                BrowserCall(self._tabs, tab, consent) for tab in self._tabs.of(session.id)
            ]
            return ToolResult("\n".join(map(_heading, browser_calls)) or "No page is open.")
        if request.action == "close":
            tab = self._find(request)
            await self._tabs.close([tab])
            return ToolResult(f"Closed {tab.id}.")
        if _loads_address(request):
            tab = await self._tab_to_load(request, consent)
        else:
            tab = self._find(request)
        self._last_used[session.id] = tab
        await tab.until(lambda: tab.driver is None)
        browser_call = BrowserCall(self._tabs, tab, consent)
        try:
            result = await browser_call.carry_out(partial(_act, browser_call, request))
        except UserError as error:
            result = ToolResult(str(error), is_error=True)
        finally:
            browser_call.keep_once()
        return _reported(browser_call, result or ToolResult(""))

    async def _tab_to_load(self, request: Browse, consent: Consent) -> Tab:
        """Check the address and get approval for it, before any browser starts."""
        session = request.call.session
        if not request.url:
            raise UserError("Give the address to open in `url`.")
        url = addresses.require_web(request.url)
        addresses.check_loadable(url, [session], self._tabs.app_ports)
        tab = self._find(request) if request.page else None
        if tab is None:
            self._tabs.check_room(await root_of(self._tabs.bus, session))
        if not (consent.allows(url) or (tab and tab.allowed_once == url.authority)):
            await consent.ask(url)
        return tab or await self._tabs.open(session, "agent")

    def _find(self, request: Browse) -> Tab:
        session_id = request.call.session.id
        own = {tab.id: tab for tab in self._tabs.of(session_id)}
        if request.page in own:
            return own[request.page]
        last = self._last_used.get(session_id)
        if not request.page and last and last.id in own:
            return last
        # Once its page has closed, the agent must not slip onto another one unawares.
        if not request.page and not last and own:
            return max(own.values(), key=lambda tab: tab.used_at)
        which = request.page or (last.id if last else "")
        gone = f"Page {one_line(which, 40)} is not open." if which else "No page is open."
        choice = f"Give one of {', '.join(own)} in `page`, or use" if own else "Use"
        raise UserError(f"{gone} {choice} `open`.")


def _loads_address(request: Browse) -> bool:
    return request.action == "open" or (request.action == "download" and bool(request.url))


async def _act(browser_call: BrowserCall, request: Browse) -> ToolResult:
    tab, verb = browser_call.tab, request.action
    if verb == "read":
        tab.user_acted = False  # Even if there is nothing to read, the agent now knows that.
    if tab.dialog and (opener := tab.dialog_url):
        await browser_call.require(opener)
    if tab.dialog and verb != "dialog":
        await browser_call.require_page()
        return ToolResult("Nothing was done.", is_error=verb != "read")
    if verb in _LOOKS:
        browser_call.may_ask_to_load = False
        return await _LOOKS[verb](browser_call, request)
    if verb == "download" and not (request.url or request.ref):
        return await download(browser_call, request)
    if tab.user_acted:
        raise UserError("The user has acted on this page since you read it. Read it again first.")
    if not (verb in _MOVES or _loads_address(request)):
        await browser_call.require_page()
        tab.update(problem=None)
    return await (_MOVES | _ACTS)[verb](browser_call, request)


def _heading(browser_call: BrowserCall) -> str:
    tab = browser_call.tab
    url = addresses.web_url(tab.state.url)
    if tab.is_closed:
        return f"Page {tab.id} has closed."
    if url is None:
        return f"Page {tab.id}: no web address"
    if not browser_call.allows(url):
        return f"Page {tab.id}: on {url.authority}, which is not allowed yet; a read asks the user"
    scrub = browser_call.tabs.passwords.scrub
    title, address = one_line(scrub(tab.state.title), 120), one_line(scrub(tab.state.url), 500)
    return f"Page {tab.id}: {title} ({address})"


def _reported(browser_call: BrowserCall, result: ToolResult) -> ToolResult:
    tab, scrub = browser_call.tab, browser_call.tabs.passwords.scrub
    lines = [_heading(browser_call), *tab.news]
    tab.news = []
    if dialog := tab.state.dialog:
        is_allowed = browser_call.allows(tab.url) and browser_call.allows(tab.dialog_url)
        text = f": {one_line(scrub(dialog.text), 1000)!r}" if is_allowed else ""
        lines.append(f"A {dialog.kind} dialog is open{text}. Answer it with the action `dialog`.")
    text = "\n".join(filter(None, [*lines, result.text]))
    return replace(result, text=text, details={"page_id": tab.id})
