"""What each key does, and who gets it: a card first, then a panel, then the composer."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import get_args

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.conversation import next_mode
from clio_coder.builtin_plugins.terminal import composer
from clio_coder.builtin_plugins.terminal.card import Card
from clio_coder.builtin_plugins.terminal.display import Display
from clio_coder.builtin_plugins.terminal.driver import CLOSING, Driver, edit, suspend
from clio_coder.builtin_plugins.terminal.editor import MAX_PASTED, Decoder, Key
from clio_coder.builtin_plugins.terminal.nodes import choices_in
from clio_coder.builtin_plugins.terminal.own_views import OwnViews
from clio_coder.builtin_plugins.terminal.panel import Panel
from clio_coder.schemas.sessions import ChangeSession, ThinkingLevel

ESCAPE_SECONDS = 0.03
"""How long the rest of an escape sequence may take to arrive."""
TWICE_SECONDS = 1.2
FILES_FRESH_SECONDS, LONGEST_MENTION = 10, 300
OVERSIZED = (
    f"A paste may have {MAX_PASTED:,} characters at most, so that one was left out. "
    "Save it as a file, and name that with @."
)


class Keyboard:
    def __init__(self, display: Display, driver: Driver, own: OwnViews) -> None:
        self._display, self._driver, self._own = display, driver, own
        self._composer = display.composer
        self._composer.suggest = self._suggest
        self._last_cancel = self._files_listed = -math.inf
        self._files: list[str] = []
        self._everywhere: dict[str, Callable[[], object]] = {
            "escape": self._back_out,
            "c-c": self._cancel,
            "m-x": driver.stop,
            "c-z": partial(suspend, display),
            "oversized-paste": partial(display.transcript.notice, OVERSIZED, "error"),
        }
        self._at_composer: dict[str, Callable[[], object]] = {
            "m-s": self._send_now,
            "m-a": self._take_offer,
            "m-o": self._toggle_folding,
            "m-m": partial(driver.do, partial(driver.command, "/model")),
            "m-p": partial(driver.do, self._next_mode),
            "m-u": partial(driver.do_now, own.open_dashboard),
            "m-e": partial(driver.do, self._edit_draft),
            "s-tab": partial(driver.do, self._next_thinking_level),
            "c-r": lambda: display.open(own.history()),
            "c-g": self._open_menu,
        }

    async def run(self, typed_ahead: str) -> None:
        """Take keys until the terminal goes away."""
        decoder, data = Decoder(), typed_ahead
        while True:
            for key in decoder.feed(data) if data else decoder.flush():
                self._press(key)
            self._display.paint()
            self._display.refresh()
            patience = ESCAPE_SECONDS if data else math.inf
            data = ""
            with trio.move_on_after(patience):
                if not (data := await self._display.screen.read()):
                    return self._driver.quit()

    def _press(self, key: Key) -> None:
        display = self._display
        display.last_key, display.is_writing = trio.current_time(), False
        if key.name in self._everywhere:
            self._everywhere[key.name]()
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
            self._driver.quit()
        elif not panel.is_waiting and (choice := panel.press(key)):
            self._driver.choose(panel.view, choice)

    def _press_at_composer(self, key: Key) -> None:
        is_empty = not self._composer.editor.text
        if key.name in self._at_composer:
            self._at_composer[key.name]()
        elif key.name == "c-d" and is_empty:
            self._leave()
        elif key.name == "up" and is_empty and self._display.activity.held:
            self._driver.do_now(self._driver.take_back)
        elif key.name == "?" and is_empty:
            self._display.open(self._own.keys())
        elif self._composer.press(key) and (typed := self._composer.take()):
            self._driver.send(typed)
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
        elif self._driver.is_busy:
            self._driver.stop()
        else:
            return False
        return True

    def _cancel(self) -> None:
        now = trio.current_time()
        if now - self._last_cancel < TWICE_SECONDS:
            self._leave()
            return
        self._last_cancel = now
        self._composer.hide_suggestions()
        if not self._back_out():
            self._composer.take()
        self._display.hint("Ctrl+C again leaves")

    def _leave(self) -> None:
        self._driver.do_now(self._driver.leave)

    def _send_now(self) -> None:
        if typed := self._composer.take():
            self._driver.stop()
            self._driver.do(self._driver.turns.wait)
            self._driver.send(typed)

    def _open_menu(self) -> None:
        if session := self._display.session:
            self._display.open(self._own.menu.view(session))

    def _take_offer(self) -> None:
        if not self._display.offer:
            return
        view = self._display.offer.view
        choices = choices_in(view)
        if view.slot == "card" and len(choices) == 1 and choices[0].button:
            self._driver.choose(view, choices[0])
        else:
            self._display.open(view)

    def _toggle_folding(self) -> None:
        transcript = self._display.transcript
        transcript.is_folding = not transcript.is_folding
        self._display.hint(f"Output is now {'folded' if transcript.is_folding else 'shown whole'}")

    async def _edit_draft(self) -> None:
        self._composer.editor.text = await edit(self._display, self._composer.editor.text)

    async def _next_mode(self) -> None:
        session = self._driver.session
        await self._driver.change(ChangeSession(session.id, mode=next_mode(session.mode)))

    async def _next_thinking_level(self) -> None:
        session, levels = self._driver.session, get_args(ThinkingLevel)
        now = session.choice.thinking or self._display.footer.thinking
        level = levels[(levels.index(now) + 1) % len(levels)]
        await self._driver.change(
            ChangeSession(session.id, replace(session.choice, thinking=level))
        )
        self._display.hint(f"Thinking: {level}")

    def _suggest(self, before: str) -> list[composer.Suggestion]:
        if not (session := self._display.session):
            return []
        if mention := composer.MENTION.search(before[-LONGEST_MENTION:]):
            if trio.current_time() - self._files_listed > FILES_FRESH_SECONDS:
                self._files_listed = trio.current_time()
                self._driver.do_now(partial(self._list_files, session.workspace))
            return composer.for_mention(mention, session.workspace, self._files)
        if before.startswith("/") and not before.endswith(" "):
            return composer.for_command(before, self._own.commands(session))
        return []

    async def _list_files(self, workspace: Path) -> None:
        files = await trio.to_thread.run_sync(
            composer.list_files, workspace, abandon_on_cancel=True
        )
        if files != self._files:
            self._files = files
            self._composer.suggest_again()
