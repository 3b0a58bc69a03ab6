"""Lends the terminal to another program."""

import base64
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import trio

from clio_coder.builtin_plugins.common.text import decoded
from clio_coder.builtin_plugins.terminal.display import Display
from clio_coder.schemas.errors import UserError

COPIERS = {
    "TMUX": ("tmux", "load-buffer", "-w", "-"),
    "WAYLAND_DISPLAY": ("wl-copy",),
    "DISPLAY": ("xclip", "-selection", "clipboard"),
    "TERM_PROGRAM": ("pbcopy",),
}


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


def copy(display: Display, text: str) -> None:
    """OSC 52 reaches the clipboard of the machine that shows the terminal, over SSH too."""
    data = text.encode(errors="replace")
    display.screen.write(f"\x1b]52;c;{base64.b64encode(data).decode()}\a")
    # tmux by default takes it only from its own command, and some terminals not at all.
    for variable, command in COPIERS.items():
        if os.environ.get(variable) and shutil.which(command[0]):
            with suppress(OSError, subprocess.TimeoutExpired):
                quiet = subprocess.DEVNULL
                subprocess.run(command, input=data, stdout=quiet, stderr=quiet, timeout=1)
