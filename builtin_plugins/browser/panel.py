"""The browser's side panel: opening pages for the user, their input, and their trust."""

from functools import partial
from typing import Any

import trio

from clio_coder.builtin_plugins.browser import addresses
from clio_coder.builtin_plugins.browser.chromium import navigation
from clio_coder.builtin_plugins.browser.chromium.downloads import drop_download
from clio_coder.builtin_plugins.browser.chromium.engine import as_user_errors
from clio_coder.builtin_plugins.browser.chromium.tab import PluginServer, Tab
from clio_coder.builtin_plugins.browser.chromium.tabs import Tabs
from clio_coder.schemas import browser
from clio_coder.schemas.browser import Certificate, Scope
from clio_coder.schemas.errors import UserError

ALT, CONTROL, META = 1, 2, 4
_BUTTONS = {"none": 0, "left": 1, "right": 2, "middle": 4}
_MOUSE_EVENTS = {"down": "mousePressed", "up": "mouseReleased", "move": "mouseMoved"}
# The viewer may be on a Mac and the browser not, or the other way round.
_SHORTCUTS = {"a": "selectAll", "z": "undo", "Z": "redo"}


class Panel:
    def __init__(self, tabs: Tabs) -> None:
        self._tabs = tabs

    async def open_page(self, request: browser.OpenPage) -> browser.Page:
        with as_user_errors():
            tab = await self._tabs.open(request.session, "user")
        if request.address.strip():
            self._go_to(tab, request.address)
        return tab.state

    async def show_server(self, request: browser.ShowServer) -> browser.Page:
        tabs, url = self._tabs, addresses.under_own_name(request.url)
        server = PluginServer(url.origin, dict(request.headers))
        tab = next((t for t in tabs.for_session(request.session.id) if t.server == server), None)
        with as_user_errors():
            tab = tab or await tabs.open(request.session, "plugin")
        tab.server = server
        tab.touch()
        if not (tab.url and tab.url.origin == url.origin):
            tab.go(url.origin + url.target)
            with trio.move_on_after(tabs.settings.action_timeout_s):
                await tab.until(lambda: not (tab.pending_tasks or tab.is_navigating))
        return tab.state

    async def perform(self, tab: Tab, gesture: browser.AnyGesture) -> None:
        is_hover = isinstance(gesture, browser.Mouse) and gesture.action == "move"
        if not (is_hover or isinstance(gesture, browser.Resize | browser.DropDownload)):
            self._tabs.record_user_action(tab)
            if tab.agent_call:
                tab.agent_call.may_ask_to_load = False
        match gesture:
            case browser.GoTo(address):
                self._go_to(tab, address)
            case browser.Move(to):
                with as_user_errors():
                    await tab.move(to)
            case browser.AnswerDialog(accept, text):
                tab.answer_dialog(accept, text)
            case browser.SignIn(name, password):
                self._tabs.sign_in(tab, name, password)
            case browser.Resize(width, height):
                tab.resize(width, height)
            case browser.DropDownload(number):
                drop_download(tab, number)
            case _ if tab.error_page_for and tab.engine.launch:
                pass  # Chromium's page about a certificate has a link to proceed, past our check.
            case _:
                _pass_input(tab, gesture)

    def _go_to(self, tab: Tab, typed: str) -> None:
        address = addresses.completed(typed)
        try:
            url = addresses.require_web(address)
            addresses.check_loadable(url, [tab.session], self._tabs.app_ports)
        except UserError as error:
            tab.update(problem=browser.Problem("refused", address, str(error)))
        else:
            tab.go(address)

    async def trust(self, tab: Tab, fingerprint: str, scope: Scope) -> None:
        problem = tab.state.problem
        if problem is None or problem.certificate is None:
            raise UserError("Nothing was trusted: this page is not waiting on a certificate.")
        url = addresses.require_web(problem.url)
        try:
            found = await navigation.find_untrusted(url)
        except OSError as error:
            raise UserError(
                f"Nothing was trusted. {addresses.unreachable(url, str(error))}"
            ) from None
        if found and found.certificate.fingerprint != fingerprint:
            tab.update(problem=navigation.certificate_problem(problem.url, found, tab))
            raise UserError(
                "Nothing was trusted: the site now has another certificate. Check that one."
            )
        if found:
            site = url.host_and_port
            tab.permissions.add(tab.conversation, scope, site, found.certificate, found.pin)
        if tab.permissions.pins() <= tab.engine.pins:
            tab.go(problem.url)
            for other in self._tabs.by_id.values():
                waiting = other.state.problem
                shown = waiting.certificate if waiting else None
                if waiting and shown and tab.permissions.trusts(other.conversation, shown):
                    other.go(waiting.url)
        else:
            with as_user_errors():
                await self._tabs.load_pins(tab.session)

    def distrust(self, certificate: Certificate) -> None:
        """Reload the pages that loaded under a certificate, so that they say it isn't trusted."""

        async def leave(tab: Tab) -> None:
            address = tab.page.url
            await tab.send("Page.navigate", url=addresses.BLANK)
            await tab.until(lambda: not tab.is_navigating)
            tab.go(address)

        for tab in self._tabs.by_id.values():
            is_there = tab.url and tab.url.host_and_port == certificate.site
            if is_there and not tab.permissions.trusts(tab.conversation, certificate):
                tab.start_task(partial(leave, tab))


def _pass_input(tab: Tab, gesture: browser.AnyGesture) -> None:
    match gesture:
        case browser.InsertText(text):
            tab.post("Input.insertText", text=text)
        case browser.Key():
            tab.post("Input.dispatchKeyEvent", **_key_event(gesture))
        case browser.Mouse():
            tab.post("Input.dispatchMouseEvent", **_mouse_event(gesture))
        case browser.Wheel(x, y, across, down):
            place = {"x": x, "y": y, "deltaX": across, "deltaY": down}
            tab.post("Input.dispatchMouseEvent", type="mouseWheel", **place)


def _mouse_event(mouse: browser.Mouse) -> dict[str, Any]:
    return {
        "type": _MOUSE_EVENTS[mouse.action],
        "x": mouse.x,
        "y": mouse.y,
        "button": mouse.button,
        "buttons": 0 if mouse.action == "up" else _BUTTONS[mouse.button],
        "clickCount": 0 if mouse.action == "move" else mouse.clicks,
        "modifiers": mouse.modifiers,
    }


def _key_event(key: browser.Key) -> dict[str, Any]:
    event: dict[str, Any] = {
        "type": "keyUp" if key.action == "up" else "rawKeyDown",
        "key": key.key,
        "code": key.code,
        "windowsVirtualKeyCode": key.key_code,
        "modifiers": key.modifiers,
    }
    if key.action == "up":
        return event
    # Ctrl with Alt is how some systems report AltGr, which types.
    if key.modifiers & (CONTROL | META) and not key.modifiers & ALT:
        return event | {"commands": [_SHORTCUTS[key.key]] if key.key in _SHORTCUTS else []}
    text = "\r" if key.key == "Enter" else key.key
    return event | {"type": "keyDown", "text": text} if len(text) == 1 else event
