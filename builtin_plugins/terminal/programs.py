"""Lends the terminal to another program."""

import os
import shlex
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path

import trio

from clio_coder.builtin_plugins.common.text import decoded
from clio_coder.builtin_plugins.terminal.display import Display
from clio_coder.schemas.errors import UserError


async def hand_over(display: Display, command: Sequence[str]) -> int:
    display.paint()
    # Ctrl+C is now the other program's. A handler, unlike SIG_IGN, is not inherited.
    ours = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with display.screen.lent():
            return (await trio.run_process(command, stdin=None, check=False)).returncode
    finally:
        signal.signal(signal.SIGINT, ours)


async def edit(display: Display, text: str) -> str:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "message.md")
        file.write_bytes(text.encode())
        if code := await hand_over(display, ["sh", "-c", f"{editor} {shlex.quote(str(file))}"]):
            raise UserError(f"{editor} ended with code {code}, so the draft is unchanged.")
        return decoded(file.read_bytes()).replace("\r", "\n").rstrip("\n")


def suspend(display: Display) -> None:
    with display.screen.lent():
        os.kill(0, signal.SIGTSTP)
