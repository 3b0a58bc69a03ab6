"""What each key does, and who gets it: a card first, then a panel, then the composer."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import get_args

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.conversation import next_mode
from clio_coder.builtin_plugins.terminal.control.commands import TerminalCommands
from clio_coder.builtin_plugins.terminal.control.controller import CLOSING, Controller
from clio_coder.builtin_plugins.terminal.keys import MAX_PASTED, Key, KeyDecoder
from clio_coder.builtin_plugins.terminal.render.nodes import choices_in
from clio_coder.builtin_plugins.terminal.widgets import composer
from clio_coder.builtin_plugins.terminal.widgets.card import Card
from clio_coder.builtin_plugins.terminal.widgets.display import Display
from clio_coder.builtin_plugins.terminal.widgets.panel import Panel
from clio_coder.schemas.sessions import ChangeSession, ThinkingLevel

ESCAPE_SECONDS = 0.03
"""How long the rest of an escape sequence may take to arrive."""
DOUBLE_PRESS_SECONDS = 1.2
FILES_FRESH_SECONDS, LONGEST_MENTION = 10, 300
OVERSIZED = (
    f"A paste may have {MAX_PASTED:,} characters at most, so that one was left out. "
    "Save it as a file, and name that with @."
)


class Keyboard:
    def __init__(
        self, display: Display, controller: Controller, commands: TerminalCommands
    ) -> None:
        self._display, self._controller, self._commands = display, controller, commands
        self._composer = display.composer
        self._composer.suggest = self._suggest
        self._last_cancel = self._files_listed_at = -math.inf
        self._files: list[str] = []
        self._global_keys: dict[str, Callable[[], object]] = {
            "escape": self._back_out,
            "c-c": self._cancel,
            "m-x": controller.stop,
            "c-z": display.screen.suspend,
            "oversized-paste": partial(display.transcript.notice, OVERSIZED, "error"),
        }
        self._composer_keys: dict[str, Callable[[], object]] = {
            "m-s": self._send_now,
            "m-a": self._use_quick_action,
            "m-o": self._toggle_folding,
            "m-m": partial(controller.enqueue, partial(controller.run_command, "/model")),
            "m-p": partial(controller.enqueue, self._next_mode),
            "m-u": partial(controller.spawn, commands.open_dashboard),
            "m-e": partial(controller.enqueue, self._edit_draft),
            "s-tab": partial(controller.enqueue, self._next_thinking_level),
            "c-r": lambda: display.open(commands.history_panel()),
            "c-g": self._open_menu,
        }

    async def run(self, typed_ahead: str) -> None:
        """Take keys until the terminal goes away."""
        decoder, data = KeyDecoder(), typed_ahead
        while True:
            for key in decoder.feed(data) if data else decoder.flush():
                self._press(key)
            self._display.paint()
            self._display.refresh()
            timeout = ESCAPE_SECONDS if data else math.inf
            data = ""
            with trio.move_on_after(timeout):
                if not (data := await self._display.screen.read()):
                    return self._controller.quit()

    def _press(self, key: Key) -> None:
        display = self._display
        display.last_key_at, display.is_writing = trio.current_time(), False
        if key.name in self._global_keys:
            self._global_keys[key.name]()
        elif display.card:
            self._press_at_card(display.card, key)
        elif display.panel:
            self._press_at_panel(display.panel, key)
        else:
            self._press_at_composer(key)

    def _press_at_card(self, card: Card, key: Key) -> None:
        if key.name in ("pageup", "pagedown"):
            card.scroll(1 if key.name == "pagedown" else -1)
        elif key.name == "m-a":
            card.is_focused = True
        elif key.name == "c-d" and not (self._composer.editor.text or card.is_writing):
            self._leave()
        elif key.name == "m-s":
            self._send_now()
        elif self._display.card_has_keys and card.press(key):
            return
        elif key.name != "enter":
            card.is_focused = False
            self._composer.press(key)

    def _press_at_panel(self, panel: Panel, key: Key) -> None:
        if key.name == "c-d" and panel.view.id == CLOSING:
            self._controller.quit()
        elif not panel.is_waiting and (choice := panel.press(key)):
            self._controller.choose(panel.view, choice)

    def _press_at_composer(self, key: Key) -> None:
        is_empty = not self._composer.editor.text
        if key.name in self._composer_keys:
            self._composer_keys[key.name]()
        elif key.name == "c-d" and is_empty:
            self._leave()
        elif key.name == "up" and is_empty and self._display.activity.pending:
            self._controller.spawn(self._controller.take_back)
        elif key.name == "?" and is_empty:
            self._display.open(self._commands.keys_panel())
        elif self._composer.press(key) and (typed := self._composer.take()):
            self._controller.send(typed)
        else:
            self._display.is_writing = bool(self._composer.editor.text)

    def _back_out(self) -> bool:
        """Undo the innermost thing that is going on, and return whether there was one."""
        display = self._display
        if display.card:
            display.card.dismiss()
        elif display.panel:
            display.panel = None
        elif self._composer.suggestions:
            self._composer.hide_suggestions()
        elif self._controller.is_busy:
            self._controller.stop()
        else:
            return False
        return True

    def _cancel(self) -> None:
        now = trio.current_time()
        if now - self._last_cancel < DOUBLE_PRESS_SECONDS:
            self._leave()
            return
        self._last_cancel = now
        self._composer.hide_suggestions()
        if not self._back_out():
            self._composer.take()
        self._display.hint("Ctrl+C again leaves")

    def _leave(self) -> None:
        self._controller.spawn(self._controller.leave)

    def _send_now(self) -> None:
        if typed := self._composer.take():
            self._controller.stop()
            self._controller.enqueue(self._controller.turns.wait)
            self._controller.send(typed)

    def _open_menu(self) -> None:
        if session := self._display.session:
            self._display.open(self._commands.menu.view(session))

    def _use_quick_action(self) -> None:
        if not self._display.quick_action:
            return
        view = self._display.quick_action.view
        choices = choices_in(view)
        if view.slot == "card" and len(choices) == 1 and choices[0].button:
            self._controller.choose(view, choices[0])
        else:
            self._display.open(view)

    def _toggle_folding(self) -> None:
        transcript = self._display.transcript
        transcript.is_folding = not transcript.is_folding
        self._display.hint(f"Output is now {'folded' if transcript.is_folding else 'shown whole'}")

    async def _edit_draft(self) -> None:
        self._composer.editor.text = await self._display.edit_externally(self._composer.editor.text)

    async def _next_mode(self) -> None:
        session = self._controller.session
        await self._controller.change(ChangeSession(session.id, mode=next_mode(session.mode)))

    async def _next_thinking_level(self) -> None:
        session, levels = self._controller.session, get_args(ThinkingLevel)
        now = session.choice.thinking or self._display.footer.thinking
        level = levels[(levels.index(now) + 1) % len(levels)]
        choice = replace(session.choice, thinking=level)
        await self._controller.change(ChangeSession(session.id, choice))
        self._display.hint(f"Thinking: {level}")

    def _suggest(self, before: str) -> list[composer.Suggestion]:
        if not (session := self._display.session):
            return []
        if mention := composer.MENTION.search(before[-LONGEST_MENTION:]):
            if trio.current_time() - self._files_listed_at > FILES_FRESH_SECONDS:
                self._files_listed_at = trio.current_time()
                self._controller.spawn(partial(self._list_files, session.workspace))
            return composer.for_mention(mention, session.workspace, self._files)
        if before.startswith("/") and not before.endswith(" "):
            return composer.for_command(before, self._commands.offered(session))
        return []

    async def _list_files(self, workspace: Path) -> None:
        files = await trio.to_thread.run_sync(
            composer.list_files, workspace, abandon_on_cancel=True
        )
        if files != self._files:
            self._files = files
            self._composer.suggest_again()
