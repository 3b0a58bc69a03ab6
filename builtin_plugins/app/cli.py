"""The `gui` command."""

from typing import Annotated

import typer

from clio_coder.builtin_plugins.common.console import require_extra
from clio_coder.kernel.bus import Bus


async def gui(
    bus: Bus,
    no_open: Annotated[bool, typer.Option("--no-open", help="Only print the address.")] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port, or 0 for a free one.")
    ] = 0,
) -> None:
    """Serve the desktop app for this folder on 127.0.0.1, and open it in a window.

    The address holds a token that gives full control of the agent, so keep it to yourself.
    For another computer, forward the port (ssh -L) and open the address there.
    """
    await require_extra("app", "starlette", "hypercorn")
    from clio_coder.builtin_plugins.app.server import serve

    await serve(bus, port, opens_window=not no_open)
