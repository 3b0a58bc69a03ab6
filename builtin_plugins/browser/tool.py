"""Takes a call of the `browser` tool to its tab and its action, and words the result."""

from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from clio_coder.builtin_plugins.browser import acting, addresses, looking
from clio_coder.builtin_plugins.browser.consent import Consent
from clio_coder.builtin_plugins.browser.declared import Browse
from clio_coder.builtin_plugins.browser.tab import Tab
from clio_coder.builtin_plugins.browser.tabs import Tabs
from clio_coder.builtin_plugins.browser.visit import Visit
from clio_coder.builtin_plugins.common.decisions import root_of
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError

Action = Callable[[Visit, Browse], Awaitable[ToolResult]]
_LOOKS: dict[str, Action] = {
    "read": looking.read,
    "screenshot": looking.screenshot,
    "wait": looking.wait,
}
_MOVES: dict[str, Action] = {
    "open": acting.load,
    **dict.fromkeys(("back", "forward", "reload"), acting.move),
}
_ACTS: dict[str, Action] = {
    "click": acting.click,
    "type": acting.type_text,
    "press": acting.press,
    "select": acting.select,
    "scroll": acting.scroll,
    "dialog": acting.answer_dialog,
    "upload": acting.upload,
    "download": acting.download,
    "script": acting.script,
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
            visits = [Visit(self._tabs, tab, consent) for tab in self._tabs.of(session.id)]
            return ToolResult("\n".join(map(_heading, visits)) or "No page is open.")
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
        visit = Visit(self._tabs, tab, consent)
        try:
            result = await visit.carry_out(partial(_act, visit, request))
        except UserError as error:
            result = ToolResult(str(error), is_error=True)
        finally:
            visit.keep_once()
        return _reported(visit, result or ToolResult(""))

    async def _tab_to_load(self, request: Browse, consent: Consent) -> Tab:
        """Check the address and get leave for it, before any browser starts."""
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


async def _act(visit: Visit, request: Browse) -> ToolResult:
    tab, verb = visit.tab, request.action
    if verb == "read":
        tab.user_acted = False  # Even if there is nothing to read, the agent now knows that.
    if tab.dialog and (opener := tab.dialog_url):
        await visit.require(opener)
    if tab.dialog and verb != "dialog":
        await visit.require_page()
        return ToolResult("Nothing was done.", is_error=verb != "read")
    if verb in _LOOKS:
        visit.may_ask_to_load = False
        await tab.until(lambda: not tab.is_navigating)
        return await _LOOKS[verb](visit, request)
    if verb == "download" and not (request.url or request.ref):
        return await acting.download(visit, request)
    if tab.user_acted:
        raise UserError("The user has acted on this page since you read it. Read it again first.")
    if not (verb in _MOVES or _loads_address(request)):
        await visit.require_page()
        tab.update(problem=None)
    return await (_MOVES | _ACTS)[verb](visit, request)


def _heading(visit: Visit) -> str:
    tab = visit.tab
    url = addresses.web_url(tab.state.url)
    if tab.is_closed:
        return f"Page {tab.id} has closed."
    if url is None:
        return f"Page {tab.id}: no web address"
    if not visit.allows(url):
        return f"Page {tab.id}: on {url.authority}, which is not allowed yet; a read asks the user"
    scrub = visit.tabs.passwords.scrub
    title, address = one_line(scrub(tab.state.title), 120), one_line(scrub(tab.state.url), 500)
    return f"Page {tab.id}: {title} ({address})"


def _reported(visit: Visit, result: ToolResult) -> ToolResult:
    tab, scrub = visit.tab, visit.tabs.passwords.scrub
    lines = [_heading(visit), *tab.news]
    tab.news = []
    if dialog := tab.state.dialog:
        is_allowed = visit.allows(tab.url) and visit.allows(tab.dialog_url)
        text = f": {one_line(scrub(dialog.text), 1000)!r}" if is_allowed else ""
        lines.append(f"A {dialog.kind} dialog is open{text}. Answer it with the action `dialog`.")
    text = "\n".join(filter(None, [*lines, result.text]))
    return replace(result, text=text, details={"page_id": tab.id})
