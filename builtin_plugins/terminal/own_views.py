"""The terminal's own commands and panels. They go over the bus like any other plugin's."""

from functools import partial

from clio_coder.builtin_plugins.common.slash import offered_commands
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.terminal import ink
from clio_coder.builtin_plugins.terminal.dashboard import dashboard
from clio_coder.builtin_plugins.terminal.display import Display
from clio_coder.builtin_plugins.terminal.driver import CLOSING, Driver
from clio_coder.builtin_plugins.terminal.menu import MENU, Menu
from clio_coder.builtin_plugins.terminal.programs import edit
from clio_coder.builtin_plugins.terminal.transcript import Folded
from clio_coder.builtin_plugins.terminal.trust import TRUST
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import views
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.views import Item, Items, Node, Pair, Pairs, Response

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
DETAIL_CHARACTERS, MOST_RECALLED = 2000, 300


class OwnViews:
    def __init__(self, bus: Bus, display: Display, driver: Driver) -> None:
        self._bus, self._display, self._driver = bus, display, driver
        self.menu = Menu(bus, display)
        bus.handle(views.RunSlashCommand, self._command)
        bus.handle(views.Act, self._act)
        bus.handle(views.FetchDetail, self._detail)

    def _panel(self, name: str, body: Node, title: str, meta: str = "") -> views.View:
        return views.View(self._bus.name, name, body, title, meta, "panel")

    def commands(self, session: Session) -> list[views.SlashCommand]:
        return [command for _, command in offered_commands(self._bus, session).values()]

    async def _command(self, command: views.RunSlashCommand) -> Response:
        match command.name:
            case "help":
                return Response(view=self._help(command.session, command.arguments))
            case "view" if command.arguments:
                return Response(view=self._opened(command.arguments))
            case "view":
                return self._list_folded()
            case "editor":
                return Response(fill=await edit(self._display, command.arguments))
            case "reload":
                return await self._reload(command.session, command.arguments)
            case "quit" | "exit":
                await self._driver.leave()
        return Response()

    async def _reload(self, session: Session, what: str) -> Response:
        lines = [f"/{c.name}" for c in self.commands(session) if c.name.startswith("reload ")]
        if what not in ("", "all"):
            raise UserError(f"There is no /reload {what}. There is {', '.join(lines)}.")
        for line in reversed(lines):
            self._driver.do(partial(self._driver.command, line))
        return Response()

    async def _act(self, act: views.Act) -> Response:
        if act.view_id == MENU:
            return await self.menu.use(act)
        if act.view_id == CLOSING:
            await self._driver.answer_closing(act.action)
            return Response()
        if act.action == TRUST:
            self._driver.do(partial(self._driver.command, "/trust"))
            return Response()
        if act.action == "view":
            return Response(view=self._opened(act.key or ""))
        return Response(fill=act.key)

    def _help(self, session: Session, query: str) -> views.View:
        items = tuple(
            Item(f"/{c.name} ", f"/{c.name}", ink.dotted(c.summary, c.hint))
            for c in sorted(self.commands(session), key=lambda command: command.name)
            if query.lower().lstrip("/") in f"{c.name} {c.summary}".lower()
        )
        if not items:
            raise UserError(f"No command has to do with {query!r}. /help lists them all.")
        return self._panel("help", Items(items, "fill"), "Commands", "? lists the keys")

    def keys(self) -> views.View:
        return self._panel("keys", Pairs(tuple(Pair(*pair) for pair in KEYS.items())), "Keys")

    def history(self) -> views.View:
        lines = dict.fromkeys(reversed(self._display.composer.history.lines[-MOST_RECALLED:]))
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

    def _opened(self, number: str) -> views.View:
        folded = self._find(number)
        return self._panel("output", folded.body, folded.title)

    async def _detail(self, fetch: views.FetchDetail) -> Node:
        body = self._find(fetch.key).body
        return type(body)(body.text[:DETAIL_CHARACTERS])

    async def open_dashboard(self) -> None:
        if session := self._display.session:
            view = await dashboard(self._bus, self._display, session)
            self._display.show(view, was_asked_for=True)
