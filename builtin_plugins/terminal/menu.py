"""Ctrl+G: yolo, what the Alt keys open, and whatever extensions keep on the screen."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from clio_coder.builtin_plugins.terminal.dashboard import dashboard
from clio_coder.builtin_plugins.terminal.display import Display
from clio_coder.builtin_plugins.terminal.footer import AUTONOMY
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import ChangeSession, Session
from clio_coder.schemas.views import Act, Button, Item, Items, Response, View

MENU = "menu"


class Entry(NamedTuple):
    label: str
    use: Callable[[Session], Awaitable[Response]]
    hotkey: str | None = None


class Menu:
    def __init__(self, bus: Bus, display: Display) -> None:
        self._bus, self._display = bus, display
        self._entries: list[Entry] = []
        self._revision = 0

    def view(self, session: Session) -> View:
        self._entries, self._revision = self._listed(session), self._revision + 1
        items: list[Item] = []
        keys: list[Button] = []
        for number, (label, _, hotkey) in enumerate(self._entries):
            mark = hotkey if hotkey and hotkey not in [key.hotkey for key in keys] else ""
            items.append(Item(str(number), label, mark=mark))
            keys += [Button(str(number), label, mark)] if mark else []
        body = Items(tuple(items), "pick")
        return View(self._bus.name, MENU, body, "Menu", "", "panel", self._revision, tuple(keys))

    async def use(self, act: Act) -> Response:
        """A row comes as the act's key, and a hotkey as its action."""
        if act.revision != self._revision:
            raise UserError("The menu was opened again before that was done. Choose it once more.")
        return await self._entries[int(act.key or act.action)].use(act.session)

    def _listed(self, session: Session) -> list[Entry]:
        shown, offer = self._display.slots.within(), self._display.offer
        # Yolo is not first, where a stray Enter would turn it on.
        entries = [
            Entry("Dismiss bands and docks", self._dismiss, "x"),
            Entry(f"Turn yolo {'on' if session.autonomy == 'default' else 'off'}", self._yolo, "y"),
            # These two have Alt keys, which a Mac's terminal doesn't send until it is told to.
            Entry("Open the dashboard", self._dashboard),
            *([Entry(offer.label, partial(_open, offer.view))] if offer else []),
        ]
        for view in shown:
            entries += [Entry(b.label, partial(self._press, view, b), b.hotkey) for b in view.keys]
        for view in shown:
            if view.slot not in ("status", "toast"):
                title = view.title or f"the {view.slot} of {view.owner.partition('@')[0]}"
                entries.append(Entry(f"Open {title}", partial(_open, replace(view, title=title))))
        return entries

    async def _dismiss(self, _: Session) -> Response:
        self._display.slots.dismiss()
        self._display.offer = None
        return Response()

    async def _dashboard(self, session: Session) -> Response:
        return Response(view=await dashboard(self._bus, self._display, session))

    async def _yolo(self, session: Session) -> Response:
        # Its acceptance card takes the menu's place.
        self._display.panel = None
        is_off = session.autonomy == "default"
        change = ChangeSession(session.id, autonomy="yolo" if is_off else "default")
        return Response(f"Autonomy is {AUTONOMY[(await self._bus.request(change)).autonomy][0]}.")

    async def _press(self, view: View, button: Button, session: Session) -> Response:
        act = Act(session, view.id, button.id, revision=view.revision)
        return await self._bus.request(act, view.owner)


async def _open(view: View, _: Session) -> Response:
    return Response(view=replace(view, slot="panel"))
