"""Starts the tasks of a terminal session, and closes it when the user leaves."""

import signal
from contextlib import suppress

import trio

from clio_coder.builtin_plugins.terminal.control.commands import TerminalCommands
from clio_coder.builtin_plugins.terminal.control.controller import Controller
from clio_coder.builtin_plugins.terminal.control.keyboard import Keyboard
from clio_coder.builtin_plugins.terminal.screen import Frame, Screen
from clio_coder.builtin_plugins.terminal.widgets.display import Display
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe
from clio_coder.schemas.sessions import CloseSession, GetSessionTotals, OpenSession, Session
from clio_coder.schemas.views import FetchDetail, Label

FLUSH_SECONDS = 2


async def run_session(bus: Bus, screen: Screen, opening: OpenSession, typed_ahead: str) -> None:
    display, controller = Display(screen), None
    try:
        async with trio.open_nursery() as nursery:
            controller = Controller(bus, display, nursery, opening)
            keyboard = Keyboard(display, controller, TerminalCommands(bus, display, controller))
            nursery.start_soon(keyboard.run, typed_ahead)
            nursery.start_soon(display.keep_painting)
            nursery.start_soon(_repaint_on_signals, display)
            nursery.start_soon(_fetch_details, bus, display)
            await controller.run()
    finally:
        # After a hangup there is nowhere to write to.
        with suppress(OSError):
            with trio.move_on_after(FLUSH_SECONDS, shield=True):
                await _close_session(bus, display, controller.opened if controller else None)
            screen.paint(Frame(), display.transcript.take_lines())


async def _repaint_on_signals(display: Display) -> None:
    with trio.open_signal_receiver(signal.SIGWINCH, signal.SIGCONT) as signals:
        async for number in signals:
            if number == signal.SIGCONT and display.screen.is_acquired:
                # Whatever stopped us, the shell has put its own modes back since.
                display.screen.acquire()
            display.paint()


async def _fetch_details(bus: Bus, display: Display) -> None:
    """Fill the open panel's detail pane, one at a time, skipping what the cursor passed."""
    while True:
        panel = display.panel
        if not (panel and display.session) or (key := panel.missing_detail) is None:
            await display.changed()
            continue
        try:
            fetch = FetchDetail(display.session, panel.view.id, key)
            panel.details[key] = await bus.request(fetch, panel.view.owner)
        except Exception as error:
            panel.details[key] = Label(describe(error), tone="error")
        display.refresh()


async def _close_session(bus: Bus, display: Display, session: Session | None) -> None:
    await bus.caught_up()
    if session:
        if (await bus.request(GetSessionTotals(session.id))).entries:
            display.transcript.notice(f"To go on with this: clio-coder --session {session.id}")
        await bus.request(CloseSession(session.id))
