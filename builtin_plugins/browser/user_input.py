"""What the user does in the panel: input to a page, and trusting a certificate."""

from functools import partial
from typing import Any

from clio_coder.builtin_plugins.browser import addresses
from clio_coder.builtin_plugins.browser.addresses import BLANK, require_web, unreachable
from clio_coder.builtin_plugins.browser.events import drop_download
from clio_coder.builtin_plugins.browser.navigation import certificate_problem, find_untrusted
from clio_coder.builtin_plugins.browser.tab import Tab
from clio_coder.builtin_plugins.browser.tabs import Tabs
from clio_coder.schemas import browser
from clio_coder.schemas.browser import Certificate, Scope
from clio_coder.schemas.errors import UserError

ALT, CONTROL, META = 1, 2, 4
_BUTTONS = {"none": 0, "left": 1, "right": 2, "middle": 4}
_MOUSE_EVENTS = {"down": "mousePressed", "up": "mouseReleased", "move": "mouseMoved"}
# The viewer may be on a Mac and the browser not, or the other way round.
_SHORTCUTS = {"a": "selectAll", "z": "undo", "Z": "redo"}


async def perform(tabs: Tabs, tab: Tab, gesture: browser.AnyGesture) -> None:
    is_hover = isinstance(gesture, browser.Mouse) and gesture.action == "move"
    if not (is_hover or isinstance(gesture, browser.Resize | browser.DropDownload)):
        tabs.note_user(tab)
        if tab.driver:
            tab.driver.may_ask_to_load = False
    match gesture:
        case browser.GoTo(address):
            go_to(tabs, tab, address)
        case browser.Move(to):
            await tab.move(to)
        case browser.AnswerDialog(accept, text):
            tab.answer_dialog(accept, text)
        case browser.SignIn(name, password):
            tabs.sign_in(tab, name, password)
        case browser.Resize(width, height):
            tab.resize(width, height)
        case browser.DropDownload(number):
            drop_download(tab, number)
        case _ if tab.error_page_for and tab.engine.launch:
            pass  # Chromium's page about a certificate has a link to proceed, past our check.
        case _:
            _pass_input(tab, gesture)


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


def go_to(tabs: Tabs, tab: Tab, typed: str) -> None:
    address = addresses.completed(typed)
    try:
        addresses.check_loadable(addresses.require_web(address), [tab.session], tabs.app_ports)
    except UserError as error:
        tab.update(problem=browser.Problem("refused", address, str(error)))
    else:
        tab.go(address)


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


async def trust(tabs: Tabs, tab: Tab, fingerprint: str, scope: Scope) -> None:
    problem = tab.state.problem
    if problem is None or problem.certificate is None:
        raise UserError("Nothing was trusted: this page is not waiting on a certificate.")
    url = require_web(problem.url)
    try:
        found = await find_untrusted(url)
    except OSError as error:
        raise UserError(f"Nothing was trusted. {unreachable(url, str(error))}") from None
    if found and found.certificate.fingerprint != fingerprint:
        tab.update(problem=certificate_problem(problem.url, found, tab))
        raise UserError(
            "Nothing was trusted: the site now has another certificate. Check that one."
        )
    if found:
        tabs.permits.add(tab.conversation, scope, url.host_and_port, found.certificate, found.pin)
    if tabs.permits.pins() <= tab.engine.pins:
        tab.go(problem.url)
        for other in tabs.by_id.values():
            waiting = other.state.problem
            shown = waiting.certificate if waiting else None
            if waiting and shown and tabs.permits.trusts(other.conversation, shown):
                other.go(waiting.url)
    else:
        await tabs.load_pins(tab.session)


def distrust(tabs: Tabs, certificate: Certificate) -> None:
    """Take the pages that loaded under a certificate off its site, and have them say why."""

    async def leave(tab: Tab) -> None:
        address = tab.page.url
        await tab.send("Page.navigate", url=BLANK)
        await tab.until(lambda: not tab.is_navigating)
        tab.go(address)

    for tab in tabs.by_id.values():
        is_there = tab.url and tab.url.host_and_port == certificate.site
        if is_there and not tabs.permits.trusts(tab.conversation, certificate):
            tab.start_chore(partial(leave, tab))
