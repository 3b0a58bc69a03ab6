"""The terminal's own slash commands and panels, which go over the bus like any plugin's."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from clio_coder.builtin_plugins.common.console import offered_commands
from clio_coder.builtin_plugins.common.conversation import dollars
from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.terminal.control.controller import CLOSING, Controller
from clio_coder.builtin_plugins.terminal.control.events import TRUST
from clio_coder.builtin_plugins.terminal.render import styles
from clio_coder.builtin_plugins.terminal.widgets.display import Display
from clio_coder.builtin_plugins.terminal.widgets.status import AUTONOMY
from clio_coder.builtin_plugins.terminal.widgets.transcript import Folded
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import views
from clio_coder.schemas.conversation import Usage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import ChangeSession, GetSessionTotals, Session
from clio_coder.schemas.views import Item, Items, Label, Node, Pair, Pairs, Response, View

MENU = "menu"
DETAIL_CHARACTERS, MAX_RECALLED = 2000, 300
KEYS = {
    "Enter": "Send; during a run, steer it",
    "Ctrl+J, Alt+Enter": "New line",
    "Esc": "Stop the run, or close what is open",
    "Alt+S": "Stop the run and send now",
    "/  @  !": "A command, a file, a shell command; Tab completes",
    "↑ ↓, Ctrl+R": "Take back a queued message; earlier ones, and a search of them",
    "Alt+A": "Go to the latest card's buttons",
    "Alt+X": "Stop the turn, even at a card",
    "Alt+P": "Next mode: plan, ask before edits, work",
    "Alt+M": "Choose the model",
    "Shift+Tab": "Next thinking level",
    "Alt+O": "Fold or unfold output from now on",
    "Alt+U": "Dashboard",
    "Alt+E": "Edit the draft in your editor",
    "Ctrl+G": "Menu: yolo, docks and a workspace's keys",
    "Ctrl+C": "Close, stop or clear; twice, leave",
    "Ctrl+D, Ctrl+Z": "Leave; suspend",
}


async def dashboard(bus: Bus, display: Display, session: Session) -> View:
    usage = (await bus.request(GetSessionTotals(session.id))).with_children
    workers = [Pair(worker.name, worker.progress) for worker in display.activity.workers.values()]
    sections: list[tuple[str, list[Node]]] = [
        ("Usage", _usage(display, usage)),
        ("Workers", [Pairs(tuple(workers))] if workers else []),
        *((view.title, [view.body]) for view in display.slots.within("dashboard")),
        ("Notices", [Label(text) for text in display.notices]),
    ]
    nothing = Label("None", dim=True)
    boxes = tuple(views.Box(tuple(nodes or [nothing]), title=name) for name, nodes in sections)
    body = views.Box(boxes, gap=1)
    return View(bus.name, "dashboard", body, "Dashboard", display.footer.model, "panel")


def _usage(display: Display, usage: Usage) -> list[Node]:
    requests, cost = counted(usage.api_calls, "request"), f"cost {dollars(usage)}"
    nodes: list[Node] = [Label(styles.dotted(requests, styles.tokens(usage), cost))]
    used, window = display.footer.context_used, display.footer.context_window
    if window:
        nodes.append(views.Meter(used, window, f"{used:,} of {window:,} tokens of context"))
    return nodes


class MenuEntry(NamedTuple):
    label: str
    use: Callable[[Session], Awaitable[Response]]
    hotkey: str | None = None


class Menu:
    """The panel of Ctrl+G."""

    def __init__(self, bus: Bus, display: Display) -> None:
        self._bus, self._display = bus, display
        self._entries: list[MenuEntry] = []
        self._revision = 0

    def view(self, session: Session) -> View:
        self._entries, self._revision = self._entries_for(session), self._revision + 1
        items: list[Item] = []
        keys: list[views.Button] = []
        for number, (label, _, hotkey) in enumerate(self._entries):
            mark = hotkey if hotkey and hotkey not in [key.hotkey for key in keys] else ""
            items.append(Item(str(number), label, mark=mark))
            if mark:
                keys.append(views.Button(str(number), label, mark))
        body = Items(tuple(items), "pick")
        return View(self._bus.name, MENU, body, "Menu", "", "panel", self._revision, tuple(keys))

    async def use(self, act: views.Act) -> Response:
        """A row comes as the act's key, and a hotkey as its action."""
        if act.revision != self._revision:
            raise UserError("The menu was opened again before that was done. Choose it once more.")
        return await self._entries[int(act.key or act.action)].use(act.session)

    def _entries_for(self, session: Session) -> list[MenuEntry]:
        shown, quick = self._display.slots.within(), self._display.quick_action
        switch = "on" if session.autonomy == "default" else "off"
        # Yolo is not first, where a stray Enter would turn it on.
        entries = [
            MenuEntry("Dismiss bands and docks", self._dismiss, "x"),
            MenuEntry(f"Turn yolo {switch}", self._toggle_yolo, "y"),
            # These two have Alt keys, which a Mac's terminal doesn't send until it is told to.
            MenuEntry("Open the dashboard", self._dashboard),
        ]
        if quick:
            entries.append(MenuEntry(quick.label, partial(_open, quick.view)))
        for view in shown:
            for key in view.keys:
                entries.append(MenuEntry(key.label, partial(self._press, view, key), key.hotkey))
        for view in shown:
            if view.slot not in ("status", "toast"):
                title = view.title or f"the {view.slot} of {view.owner.partition('@')[0]}"
                open_it = partial(_open, replace(view, title=title))
                entries.append(MenuEntry(f"Open {title}", open_it))
        return entries

    async def _dismiss(self, _: Session) -> Response:
        self._display.slots.dismiss()
        self._display.quick_action = None
        return Response()

    async def _dashboard(self, session: Session) -> Response:
        return Response(view=await dashboard(self._bus, self._display, session))

    async def _toggle_yolo(self, session: Session) -> Response:
        # Its acceptance card takes the menu's place.
        self._display.panel = None
        is_off = session.autonomy == "default"
        change = ChangeSession(session.id, autonomy="yolo" if is_off else "default")
        return Response(f"Autonomy is {AUTONOMY[(await self._bus.request(change)).autonomy][0]}.")

    async def _press(self, view: View, button: views.Button, session: Session) -> Response:
        act = views.Act(session, view.id, button.id, revision=view.revision)
        return await self._bus.request(act, view.owner)


async def _open(view: View, _: Session) -> Response:
    return Response(view=replace(view, slot="panel"))


class TerminalCommands:
    """Answers the slash commands, actions and details that the terminal itself offers."""

    def __init__(self, bus: Bus, display: Display, controller: Controller) -> None:
        self._bus, self._display, self._controller = bus, display, controller
        self.menu = Menu(bus, display)
        bus.handle(views.RunSlashCommand, self._command)
        bus.handle(views.Act, self._act)
        bus.handle(views.FetchDetail, self._detail)

    def _panel(self, name: str, body: Node, title: str, meta: str = "") -> View:
        return View(self._bus.name, name, body, title, meta, "panel")

    def offered(self, session: Session) -> list[views.SlashCommand]:
        return [command for _, command in offered_commands(self._bus, session).values()]

    async def _command(self, command: views.RunSlashCommand) -> Response:
        match command.name:
            case "help":
                return Response(view=self._help(command.session, command.arguments))
            case "view" if command.arguments:
                return Response(view=self._folded_panel(command.arguments))
            case "view":
                return self._list_folded()
            case "editor":
                return Response(fill=await self._display.edit_externally(command.arguments))
            case "reload":
                return await self._reload(command.session, command.arguments)
            case "quit" | "exit":
                await self._controller.leave()
        return Response()

    async def _reload(self, session: Session, what: str) -> Response:
        lines = [f"/{c.name}" for c in self.offered(session) if c.name.startswith("reload ")]
        if what not in ("", "all"):
            raise UserError(f"There is no /reload {what}. There is {', '.join(lines)}.")
        for line in reversed(lines):
            self._controller.enqueue(partial(self._controller.run_command, line))
        return Response()

    async def _act(self, act: views.Act) -> Response:
        if act.view_id == MENU:
            return await self.menu.use(act)
        if act.action == "view":
            return Response(view=self._folded_panel(act.key or ""))
        if act.action == "fill":
            return Response(fill=act.key)
        if act.view_id == CLOSING:
            await self._controller.answer_closing(act.action)
        elif act.view_id == TRUST:
            self._controller.enqueue(partial(self._controller.run_command, "/trust"))
        return Response()

    def _help(self, session: Session, query: str) -> View:
        items = tuple(
            Item(f"/{c.name} ", f"/{c.name}", styles.dotted(c.summary, c.hint))
            for c in sorted(self.offered(session), key=lambda command: command.name)
            if query.lower().lstrip("/") in f"{c.name} {c.summary}".lower()
        )
        if not items:
            raise UserError(f"No command has to do with {query!r}. /help lists them all.")
        return self._panel("help", Items(items, "fill"), "Commands", "? lists the keys")

    def keys_panel(self) -> View:
        return self._panel("keys", Pairs(tuple(Pair(*pair) for pair in KEYS.items())), "Keys")

    def history_panel(self) -> View:
        lines = dict.fromkeys(reversed(self._display.composer.history.lines[-MAX_RECALLED:]))
        items = tuple(Item(text, one_line(text[:DETAIL_CHARACTERS])) for text in lines)
        return self._panel("history", Items(items, "fill"), "Earlier messages")

    def _list_folded(self) -> Response:
        folded = reversed(self._display.transcript.folded.items())
        items = tuple(Item(number, one.title, mark=number) for number, one in folded)
        if not items:
            return Response("There is no output or thinking to open yet.")
        return Response(view=self._panel("view", Items(items, "view", has_detail=True), "View"))

    def _find(self, number: str) -> Folded:
        if folded := self._display.transcript.folded.get(number):
            return folded
        raise UserError(f"There is no output {number!r}. /view lists what there is.")

    def _folded_panel(self, number: str) -> View:
        folded = self._find(number)
        return self._panel("output", folded.body, folded.title)

    async def _detail(self, fetch: views.FetchDetail) -> Node:
        body = self._find(fetch.key).body
        return type(body)(body.text[:DETAIL_CHARACTERS])

    async def open_dashboard(self) -> None:
        if session := self._display.session:
            view = await dashboard(self._bus, self._display, session)
            self._display.show(view, was_asked_for=True)
