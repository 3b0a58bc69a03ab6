"""The options of bare `clio-coder`."""

import os
from pathlib import Path
from typing import Annotated, Literal

from msgspec.structs import replace
from typer import Option

from clio_coder.builtin_plugins.common import console
from clio_coder.builtin_plugins.common.console import remark
from clio_coder.builtin_plugins.terminal.prelude import load_while_typing
from clio_coder.builtin_plugins.terminal.screen import Screen
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.sessions import Authority, ModelChoice, OpenSession


async def converse(
    bus: Bus,
    target: Annotated[str | None, Option(help="The target to use.")] = None,
    model: Annotated[str | None, Option(help="A model, or target/model.")] = None,
    local: Annotated[bool, Option("--local", help="Use the built-in local model.")] = False,
    autonomy: Annotated[
        Literal["default", "yolo"] | None, Option(help="How much is asked.")
    ] = None,
    allow_tools: Annotated[str | None, Option(help="The only tools to offer: a,b or none.")] = None,
    session: Annotated[str | None, Option(help="Go on with this session.")] = None,
    go_on: Annotated[
        bool, Option("--continue", help="Go on with this folder's last session.")
    ] = False,
    no_demo: Annotated[bool, Option("--no-demo", hidden=True)] = False,
) -> None:
    """Open the terminal session in this folder."""
    console.check_one_session(session, continues=go_on)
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
        typed = await load_while_typing(screen, f"{__package__}.app")
        from clio_coder.builtin_plugins.terminal.app import attend

        if go_on:
            opening = replace(opening, resume=await console.latest_session(bus, opening.workspace))
        await attend(bus, screen, opening, typed)
