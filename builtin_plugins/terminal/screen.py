"""The terminal itself: its modes, its scrollback, and the live rows below that."""

import base64
import codecs
import locale
import os
import re
import select
import shutil
import signal
import termios
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from subprocess import DEVNULL, TimeoutExpired, run
from typing import NamedTuple, Self

import trio
from rich.cells import cell_len

PROMPT, PLACEHOLDER = "❯ ", "Ask Clio…  / for commands"
STDIN, STDOUT = 0, 1
IFLAG, LFLAG, CC = 0, 3, 6
"""Places in the list of a terminal's modes."""
PASTE_ON, PASTE_OFF = "\x1b[?2004h", "\x1b[?2004l"
WRAP_ON, WRAP_OFF = "\x1b[?7h", "\x1b[?7l"
CURSOR_ON, CURSOR_OFF = "\x1b[?25h", "\x1b[?25l"
SYNC_ON, SYNC_OFF = "\x1b[?2026h", "\x1b[?2026l"
"""Between these a terminal shows nothing new, so no frame is seen half drawn."""
ERASE_ROW = "\x1b[2K"
# From the second column, since tmux takes an erase from the top left corner for a clear, and
# copies the screen into its history.
ERASE_DOWN = f"\r{ERASE_ROW} \x1b[J\r"
# Our own marks, and what stands for each, cell for cell, where the locale is not UTF-8.
PLAIN_MARKS = str.maketrans(
    "❯─━│▎·…●○✓✗▸∴↳↑↓←→•⋮–└├┌┐┘╭╮╰╯▁▂▃▄▅▆▇█⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏",
    r">-=||-~*o+x>:>^v<>*:-`|+++++++__..--==|/-\||/-\|",
)
CLIPBOARD_PROGRAMS = {
    "TMUX": ("tmux", "load-buffer", "-w", "-"),
    "WAYLAND_DISPLAY": ("wl-copy",),
    "DISPLAY": ("xclip", "-selection", "clipboard"),
    "TERM_PROGRAM": ("pbcopy",),
}
_STYLE = re.compile(r"\x1b\[[\d;]*m")


class ExactRow(str):
    """A row of code or of a call to approve, in which no character may stand for another."""


class Frame(NamedTuple):
    """Live rows, each no wider than the screen, and the caret's row and column among them."""

    rows: Sequence[str] = ()
    caret: tuple[int, int] | None = None

    def beneath(self, rows: Sequence[str]) -> "Frame":
        caret = self.caret and (self.caret[0] + len(rows), self.caret[1])
        return Frame([*rows, *self.rows], caret)

    def last(self, count: int) -> "Frame":
        cut = max(len(self.rows) - count, 0)
        return Frame(self.rows[cut:], self.caret and (max(self.caret[0] - cut, 0), self.caret[1]))


class Screen:
    """The terminal in raw mode. A line goes into the scrollback once; only the frame is redrawn."""

    def __init__(self) -> None:
        self._modes = termios.tcgetattr(STDIN)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._shown = Frame()
        self._width = self.size.columns
        # Nearly every terminal wraps its rows anew when it narrows. These two cut them off.
        self._reflows = "TMUX" in os.environ or not (
            "XTERM_VERSION" in os.environ or os.environ.get("TERM") == "linux"
        )
        self._is_utf8 = locale.getencoding().upper() == "UTF-8"
        self._acquired = trio.Event()

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        # After a hangup there is no terminal left to put right.
        with suppress(OSError, termios.error):
            self._release()

    @contextmanager
    def released(self) -> Iterator[None]:
        """Leave the terminal as we found it, for an editor or the shell."""
        self._release()
        try:
            yield
        finally:
            self.acquire()

    def suspend(self) -> None:
        with self.released():
            os.kill(0, signal.SIGTSTP)

    def copy(self, text: str) -> None:
        """OSC 52 reaches the clipboard of the machine that shows the terminal, over SSH too."""
        data = text.encode(errors="replace")
        self.write(f"\x1b]52;c;{base64.b64encode(data).decode()}\a")
        # tmux by default takes it only from its own command, and some terminals not at all.
        for variable, command in CLIPBOARD_PROGRAMS.items():
            if os.environ.get(variable) and shutil.which(command[0]):
                with suppress(OSError, TimeoutExpired):
                    run(command, input=data, stdout=DEVNULL, stderr=DEVNULL, timeout=1)

    def acquire(self) -> None:
        modes = termios.tcgetattr(STDIN)
        modes[IFLAG] &= ~(termios.IXON | termios.ICRNL | termios.INLCR | termios.IGNCR)
        modes[LFLAG] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
        modes[CC][termios.VMIN], modes[CC][termios.VTIME] = 1, 0
        termios.tcsetattr(STDIN, termios.TCSANOW, modes)
        self.write(PASTE_ON)
        self._acquired.set()

    def _release(self) -> None:
        try:
            self.paint(Frame())
            self.write(PASTE_OFF + CURSOR_ON)
        finally:
            self._acquired = trio.Event()
            termios.tcsetattr(STDIN, termios.TCSANOW, self._modes)

    @property
    def is_acquired(self) -> bool:
        return self._acquired.is_set()

    @property
    def size(self) -> os.terminal_size:
        columns, lines = os.get_terminal_size(STDOUT)
        return os.terminal_size((columns or 80, lines or 24))

    async def read(self) -> str:
        """Return what is typed next, in whole characters, or nothing once the terminal is gone."""
        while True:
            await self._acquired.wait()
            await trio.lowlevel.wait_readable(STDIN)
            if not self.is_acquired:
                continue
            try:
                data = os.read(STDIN, 65536)
            except OSError:
                return ""
            if (text := self._decoder.decode(data)) or not data:
                return text

    def write(self, text: str) -> None:
        data = memoryview(text.encode(errors="replace"))
        while data:
            try:
                data = data[os.write(STDOUT, data) :]
            except BlockingIOError:
                select.select([], [STDOUT], [])

    def paint(self, frame: Frame, lines: Sequence[str] = ()) -> None:
        """Add lines to the scrollback and put the frame below them, in one write."""
        width, old = self.size.columns, self._shown.rows
        if frame == self._shown and width == self._width and not lines:
            return
        parts = [SYNC_ON, CURSOR_OFF, "\r", _up(self._rows_above_cursor(width))]
        if lines or width != self._width or len(frame.rows) < len(old):
            parts += [ERASE_DOWN, *(f"{self._for_locale(line)}\r\n" for line in lines)]
            old = ()
        changed = (
            "" if old[number : number + 1] == [row] else ERASE_ROW + self._for_locale(row)
            for number, row in enumerate(frame.rows)
        )
        # With wrapping off, a character that the terminal draws wider can't upset our count.
        parts += [WRAP_OFF, "\r\n".join(changed), WRAP_ON, "\r"]
        row, column = frame.caret or (0, 0)
        parts += [_up(len(frame.rows) - 1 - row), f"\x1b[{column}C" if column else ""]
        self.write("".join([*parts, CURSOR_ON if frame.caret else "", SYNC_OFF]))
        self._shown, self._width = frame, width

    def _for_locale(self, row: str) -> str:
        return row if self._is_utf8 or isinstance(row, ExactRow) else row.translate(PLAIN_MARKS)

    def _rows_above_cursor(self, width: int) -> int:
        row, column = self._shown.caret or (0, 0)
        if width >= self._width or not self._reflows:
            return row
        lengths = (cell_len(_STYLE.sub("", text)) for text in self._shown.rows[:row])
        return sum(max(-(-length // width), 1) for length in lengths) + column // width


def _up(rows: int) -> str:
    return f"\x1b[{rows}A" if rows > 0 else ""
