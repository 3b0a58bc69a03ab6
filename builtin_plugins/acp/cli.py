"""Takes standard input and output for the protocol, and serves it."""

import os
import sys
from typing import Annotated

import trio
from typer import Option

from clio_coder.builtin_plugins.acp.editor import Editor
from clio_coder.builtin_plugins.acp.rpc import Peer
from clio_coder.builtin_plugins.common.console import remark
from clio_coder.kernel.bus import Bus


async def serve(
    bus: Bus,
    configure: Annotated[bool, Option("--configure", help="Set up a model, and end.")] = False,
) -> None:
    """Serve an editor, such as Zed, over the Agent Client Protocol on standard input and output."""
    if configure:
        os.execv(sys.executable, [sys.executable, "-P", sys.argv[0], "configure"])
    if os.isatty(0):
        remark("This command is for an editor to start. Waiting for JSON-RPC; Ctrl-D leaves.")
    # The protocol gets the streams to itself: no library or child can read or print on them.
    incoming, outgoing = os.dup(0), os.dup(1)
    empty = os.open(os.devnull, os.O_RDONLY)
    os.dup2(empty, 0)
    os.close(empty)
    os.dup2(2, 1)
    async with (
        trio.lowlevel.FdStream(incoming) as source,
        trio.lowlevel.FdStream(outgoing) as sink,
    ):
        await Editor(bus, Peer(source, sink)).serve()
