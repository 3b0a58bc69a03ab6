"""One sitting at the terminal, from the first key to the last line."""

import signal
from contextlib import suppress

import trio

from clio_coder.builtin_plugins.terminal.display import Display
from clio_coder.builtin_plugins.terminal.driver import Driver
from clio_coder.builtin_plugins.terminal.keyboard import Keyboard
from clio_coder.builtin_plugins.terminal.own_views import OwnViews
from clio_coder.builtin_plugins.terminal.screen import Frame, Screen
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe
from clio_coder.schemas.sessions import CloseSession, OpenSession, Session, TallySession
from clio_coder.schemas.views import FetchDetail, Label

FLUSH_SECONDS = 2


async def attend(bus: Bus, screen: Screen, opening: OpenSession, typed_ahead: str) -> None:
    display, driver = Display(screen), None
    try:
        async with trio.open_nursery() as nursery:
            driver = Driver(bus, display, nursery, opening)
            keyboard = Keyboard(display, driver, OwnViews(bus, display, driver))
            nursery.start_soon(keyboard.run, typed_ahead)
            nursery.start_soon(display.keep_fresh)
            nursery.start_soon(_follow_signals, display)
            nursery.start_soon(_fetch_details, bus, display)
            await driver.run()
    finally:
        # After a hangup there is nowhere to write to.
        with suppress(OSError):
            with trio.move_on_after(FLUSH_SECONDS, shield=True):
                await _leave(bus, display, driver.opened if driver else None)
            screen.paint(Frame(), display.transcript.take_lines())


async def _follow_signals(display: Display) -> None:
    with trio.open_signal_receiver(signal.SIGWINCH, signal.SIGCONT) as signals:
        async for number in signals:
            if number == signal.SIGCONT and display.screen.is_ours:
                # Whatever stopped us, the shell has put its own modes back since.
                display.screen.take()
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


async def _leave(bus: Bus, display: Display, session: Session | None) -> None:
    await bus.caught_up()
    if session:
        if (await bus.request(TallySession(session.id))).entries:
            display.transcript.notice(f"To go on with this: clio-coder --session {session.id}")
        await bus.request(CloseSession(session.id))
