"""Bare `clio-coder`: its options, and a plain prompt that takes keys while the rest loads."""

import os
import re
from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

import trio
from msgspec.structs import replace
from rich.cells import cell_len, chop_cells
from typer import Option

from clio_coder.builtin_plugins.common import console
from clio_coder.builtin_plugins.common.console import remark
from clio_coder.builtin_plugins.terminal.screen import PLACEHOLDER, PROMPT, Frame, Screen
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.sessions import Authority, ModelChoice, OpenSession


async def open_session(
    bus: Bus,
    target: Annotated[str | None, Option(help="The target to use.")] = None,
    model: Annotated[str | None, Option(help="A model, or target/model.")] = None,
    local: Annotated[bool, Option("--local", help="Use the built-in local model.")] = False,
    autonomy: Annotated[
        Literal["default", "yolo"] | None, Option(help="How much is asked.")
    ] = None,
    allow_tools: Annotated[str | None, Option(help="The only tools to offer: a,b or none.")] = None,
    session: Annotated[str | None, Option(help="Go on with this session.")] = None,
    continues: Annotated[
        bool, Option("--continue", help="Go on with this folder's last session.")
    ] = False,
    no_demo: Annotated[bool, Option("--no-demo", hidden=True)] = False,
) -> None:
    """Open the terminal session in this folder."""
    console.check_one_session(session, continues=continues)
    console.check_names(session=session, target=target, model=model)
    choice = ModelChoice(console.chosen_target(target, local=local), model)
    if not (os.isatty(0) and os.isatty(1)) or os.environ.get("TERM") == "dumb":
        raise UsageError('A session needs a terminal. Without one, use: clio-coder run "TASK"')
    if no_demo:
        remark("clio-coder: --no-demo is not supported, and is ignored.")
    if os.environ.get("CLIO_CODER_THEME"):
        remark("clio-coder: CLIO_CODER_THEME is ignored. The colours are your terminal's own.")
    opening = OpenSession(
        Path(),
        session,
        attended=True,
        autonomy=autonomy,
        authority=Authority(tools=console.tool_list(allow_tools)),
        choice=choice,
    )
    with Screen() as screen:
        typed = await _import_while_typing(screen, f"{__package__}.main_loop")
        from clio_coder.builtin_plugins.terminal.main_loop import run_session

        if continues:
            opening = replace(opening, resume=await console.latest_session(bus, opening.workspace))
        await run_session(bus, screen, opening, typed)


async def _import_while_typing(screen: Screen, module: str) -> str:
    """Import the module, and return all that was typed meanwhile, for the real composer."""
    typed = ""

    async def echo() -> None:
        nonlocal typed
        while more := await screen.read():
            typed += more
            screen.paint(_plain_prompt(typed, screen.size.columns))

    screen.paint(_plain_prompt("", screen.size.columns))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(echo)
        await trio.to_thread.run_sync(import_module, module)
        nursery.cancel_scope.cancel()
    return typed


def _plain_prompt(typed: str, width: int) -> Frame:
    text = ""
    for key in re.sub(r"\x1b\[[\d;]*.", "", typed):
        text = text[:-1] if key == "\x7f" else text + (key if key.isprintable() else "")
    room = max(width - len(PROMPT) - 1, 2)
    shown = chop_cells(text, room)[-1] if text else ""
    rule = f"\x1b[2m{'─' * width}\x1b[0m"
    line = PROMPT + (shown or f"\x1b[2m{PLACEHOLDER[:room]}\x1b[0m")
    return Frame(["", rule, line, rule], (2, len(PROMPT) + cell_len(shown)))
