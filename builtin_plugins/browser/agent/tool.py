"""The `browser` tool: finds a call's tab, and does the actions that change a page.

The result of such an action is one line, however large the page.
"""

import json
import math
from functools import partial
from mimetypes import guess_type

import trio
from msgspec.structs import replace
from playwright.async_api import FilePayload

from clio_coder.builtin_plugins.browser import addresses
from clio_coder.builtin_plugins.browser.agent import reading
from clio_coder.builtin_plugins.browser.agent.call import GRACE_SECONDS, BrowserCall, SiteConsent
from clio_coder.builtin_plugins.browser.chromium.engine import as_user_errors
from clio_coder.builtin_plugins.browser.chromium.tab import Tab
from clio_coder.builtin_plugins.browser.chromium.tabs import Tabs
from clio_coder.builtin_plugins.browser.contract import Browse
from clio_coder.builtin_plugins.browser.passwords import is_password_field, is_password_focused
from clio_coder.builtin_plugins.common.conversation import root_of
from clio_coder.builtin_plugins.common.text import counted, head_and_tail, one_line
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError

DOWNLOAD_SECONDS, MAX_WAIT_SECONDS = 10, 300
MAX_SCRIPT_BYTES = 8_000
MAX_UPLOAD_BYTES = 50_000_000
NO_PASSWORDS = (
    "That is a password field, and you never type in one. Ask the user to sign in on this page, "
    "in the side panel of `clio-coder gui`, and then read it again."
)
_HARMLESS_KEYS = ("Enter", "Tab", "Shift+Tab", "Escape")
_OPTION_NAMES = "(list) => [...(list.options ?? [])].flatMap((o) => [o.label, o.value])"
_IS_FILE_FIELD = "(element) => element.matches('input[type=file]')"


async def load(call: BrowserCall, request: Browse) -> ToolResult:
    tab, downloads = call.tab, set(call.tab.downloads)
    tab.go(request.url)
    await tab.until(lambda: not tab.pending_tasks)
    await call.wait_until_idle()
    if tab.downloads.keys() - downloads:
        progress = await call.await_downloads(DOWNLOAD_SECONDS)
        advice = "That address is a file. Use the `read` tool on what is saved."
        return ToolResult(progress or advice)
    return await reading.read(call, request)


async def move(call: BrowserCall, request: Browse) -> ToolResult:
    if not await call.tab.move(request.action):
        raise UserError(f"There is no page to go {request.action} to.")
    return await _finish(call, "Done.")


async def click(call: BrowserCall, request: Browse) -> ToolResult:
    element = await call.clickable(request.ref)
    before = set(call.tab.downloads)
    await call.run(element.click(timeout=0, no_wait_after=True))
    await call.wait_until_idle()
    has_download = call.tab.downloads.keys() - before
    progress = await call.await_downloads(DOWNLOAD_SECONDS) if has_download else ""
    return ToolResult(f"Clicked {request.ref}. {progress}".strip())


async def type_text(call: BrowserCall, request: Browse) -> ToolResult:
    element = await call.element(request.ref)
    if await call.run(is_password_field(element)):
        raise UserError(NO_PASSWORDS)
    await call.run(element.fill(request.text, timeout=0))
    if request.submit:
        await call.run(element.press("Enter", timeout=0, no_wait_after=True))
    return await _finish(call, f"Typed in {request.ref}.")


async def press(call: BrowserCall, request: Browse) -> ToolResult:
    page = call.tab.page
    if not request.text:
        raise UserError("Give the key in `text`, such as Enter or Control+a.")
    if request.ref:
        await call.run((await call.element(request.ref)).focus(timeout=0))
    if request.text not in _HARMLESS_KEYS and await call.run(is_password_focused(page)):
        raise UserError(NO_PASSWORDS)
    await call.require_focused_frame()
    await call.run(page.keyboard.press(request.text))
    return await _finish(call, f"Pressed {request.text}.")


async def select(call: BrowserCall, request: Browse) -> ToolResult:
    element = await call.element(request.ref)
    wanted = request.values or (request.text,)
    known = await call.run(element.evaluate(_OPTION_NAMES))
    if missing := [option for option in wanted if option not in known]:
        raise UserError(
            f"{request.ref} has no option {missing[0]!r}. Read the page; if it is no plain list, "
            "click it and then the option."
        )
    await call.run(element.select_option(list(wanted), timeout=0))
    return await _finish(call, f"Selected {', '.join(wanted)}.")


async def scroll(call: BrowserCall, request: Browse) -> ToolResult:
    page = call.tab.page
    if request.ref:
        element = await call.element(request.ref)
        await call.run(element.scroll_into_view_if_needed(timeout=0))
    else:
        size = page.viewport_size or {"width": 0, "height": 0}
        await call.run(page.mouse.move(size["width"] / 2, size["height"] / 2))
        await call.run(page.mouse.wheel(0, request.pixels))
    return await _finish(call, "Scrolled.")


async def answer_dialog(call: BrowserCall, request: Browse) -> ToolResult:
    if call.tab.dialog is None:
        raise UserError("No dialog is open. The user may have closed it: read the page.")
    call.tab.answer_dialog(request.accept, request.text)
    return await _finish(call, f"{'Accepted' if request.accept else 'Dismissed'} the dialog.")


async def upload(call: BrowserCall, request: Browse) -> ToolResult:
    async def choose() -> None:
        async with call.tab.page.expect_file_chooser(timeout=0) as asked:
            await element.click(timeout=0)
        await (await asked.value).set_files(files, timeout=0)

    files = await trio.to_thread.run_sync(_payloads, request)
    element = await call.clickable(request.ref)
    is_field = await call.run(element.evaluate(_IS_FILE_FIELD))
    await call.run(element.set_input_files(files, timeout=0) if is_field else choose())
    return await _finish(call, f"Chose {counted(len(files), 'file')} in {request.ref}.")


async def download(call: BrowserCall, request: Browse) -> ToolResult:
    tab, before = call.tab, set(call.tab.downloads)
    if not (request.url or request.ref):
        if not tab.downloads:
            raise UserError("Give the file's `url`, or the `ref` of what downloads it.")
        return ToolResult(await call.await_downloads(MAX_WAIT_SECONDS) or "No download is running.")
    tab.wants_file = True
    try:
        if request.url:
            tab.go(request.url)
        else:
            element = await call.clickable(request.ref)
            await call.run(element.click(timeout=0, no_wait_after=True))
        await call.wait_until_idle()
        if tab.engine.launch is None:
            return ToolResult("The user's own browser puts the file where it always does.")
        # A page may take its time to prepare the file, but an address has answered by now.
        with trio.move_on_after(GRACE_SECONDS if request.url else math.inf):
            await tab.until(lambda: tab.downloads.keys() - before)
    finally:
        tab.wants_file = False
    if not (new := tab.downloads.keys() - before):
        raise UserError(
            "That address gave no file but a page, such as a sign-in or an error. Read it."
        )
    progress = await call.await_downloads(DOWNLOAD_SECONDS)
    has_failed = any(one.state == "failed" for n, one in tab.downloads.items() if n in new)
    return ToolResult(progress, is_error=has_failed)


async def script(call: BrowserCall, request: Browse) -> ToolResult:
    if await reading.password_fields(call):
        raise UserError("No script runs while a field of the page holds a password.")
    value = await call.run(call.tab.page.evaluate(request.text))
    text = call.tabs.passwords.scrub(json.dumps(value, ensure_ascii=False, default=str))
    return await _finish(call, head_and_tail(text, MAX_SCRIPT_BYTES))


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


async def _finish(call: BrowserCall, text: str) -> ToolResult:
    await call.wait_until_idle()
    return ToolResult(text)


_READS = {"read": reading.read, "screenshot": reading.screenshot, "wait": reading.wait}
_NAVIGATIONS = {"open": load, "back": move, "forward": move, "reload": move}
_INTERACTIONS = {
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
        consent = SiteConsent(self._tabs, request.call, await root_of(self._tabs.bus, session))
        with as_user_errors():
            try:
                result = await self._answer(request, consent)
            except UserError as error:
                result = ToolResult(str(error), is_error=True)
        return replace(result, text=self._tabs.passwords.scrub(result.text))

    def forget(self, session_id: str) -> None:
        self._last_used.pop(session_id, None)

    async def _answer(self, request: Browse, consent: SiteConsent) -> ToolResult:
        session = request.call.session
        if request.action == "tabs":
            tabs = self._tabs.for_session(session.id)
            headings = (_heading(BrowserCall(self._tabs, tab, consent)) for tab in tabs)
            return ToolResult("\n".join(headings) or "No page is open.")
        if request.action == "close":
            tab = self._find(request)
            await self._tabs.close([tab])
            return ToolResult(f"Closed {tab.id}.")
        if _loads_address(request):
            tab = await self._tab_to_load(request, consent)
        else:
            tab = self._find(request)
        self._last_used[session.id] = tab
        await tab.until(lambda: tab.agent_call is None)
        call = BrowserCall(self._tabs, tab, consent)
        try:
            result = await call.perform(partial(_dispatch, call, request))
        except UserError as error:
            result = ToolResult(str(error), is_error=True)
        finally:
            call.keep_one_time_grants()
        return _with_page_status(call, result or ToolResult(""))

    async def _tab_to_load(self, request: Browse, consent: SiteConsent) -> Tab:
        """Check the address and get approval for it, before any browser starts."""
        session = request.call.session
        if not request.url:
            raise UserError("Give the address to open in `url`.")
        url = addresses.require_web(request.url)
        addresses.check_loadable(url, [session], self._tabs.app_ports)
        tab = self._find(request) if request.page else None
        if tab is None:
            self._tabs.check_page_limit(consent.conversation)
        if not (consent.allows(url) or (tab and tab.allowed_once == url.authority)):
            await consent.ask(url)
        return tab or await self._tabs.open(session, "agent")

    def _find(self, request: Browse) -> Tab:
        session_id = request.call.session.id
        own = {tab.id: tab for tab in self._tabs.for_session(session_id)}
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


async def _dispatch(call: BrowserCall, request: Browse) -> ToolResult:
    tab, verb = call.tab, request.action
    if verb == "read":
        tab.user_acted = False  # Even if there is nothing to read, the agent now knows that.
    if tab.dialog and (opener := tab.dialog_url):
        await call.require(opener)
    if tab.dialog and verb != "dialog":
        await call.require_page()
        return ToolResult("Nothing was done.", is_error=verb != "read")
    if verb in _READS:
        call.may_ask_to_load = False
        await tab.until(lambda: not tab.is_navigating)
        return await _READS[verb](call, request)
    if verb == "download" and not (request.url or request.ref):
        return await download(call, request)
    if tab.user_acted:
        raise UserError("The user has acted on this page since you read it. Read it again first.")
    if not (verb in _NAVIGATIONS or _loads_address(request)):
        await call.require_page()
        tab.update(problem=None)
    return await (_NAVIGATIONS | _INTERACTIONS)[verb](call, request)


def _heading(call: BrowserCall) -> str:
    tab = call.tab
    url = addresses.web_url(tab.state.url)
    if tab.is_closed:
        return f"Page {tab.id} has closed."
    if url is None:
        return f"Page {tab.id}: no web address"
    if not call.allows(url):
        return f"Page {tab.id}: on {url.authority}, which is not allowed yet; a read asks the user"
    scrub = call.tabs.passwords.scrub
    title, address = one_line(scrub(tab.state.title), 120), one_line(scrub(tab.state.url), 500)
    return f"Page {tab.id}: {title} ({address})"


def _with_page_status(call: BrowserCall, result: ToolResult) -> ToolResult:
    tab, scrub = call.tab, call.tabs.passwords.scrub
    lines = [_heading(call), *tab.notices]
    tab.notices = []
    if dialog := tab.state.dialog:
        is_allowed = call.allows(tab.url) and call.allows(tab.dialog_url)
        text = f": {one_line(scrub(dialog.text), 1000)!r}" if is_allowed else ""
        lines.append(f"A {dialog.kind} dialog is open{text}. Answer it with the action `dialog`.")
    text = "\n".join(filter(None, [*lines, result.text]))
    return replace(result, text=text, details={"page_id": tab.id})
