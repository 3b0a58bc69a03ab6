"""Passes on to a page what the user does in the panel."""

from typing import Any

from clio_coder.builtin_plugins.browser import addresses
from clio_coder.builtin_plugins.browser.saving import drop_download
from clio_coder.builtin_plugins.browser.tab import Tab
from clio_coder.builtin_plugins.browser.tabs import Tabs
from clio_coder.schemas import browser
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
