"""The live rows: what is running, the footer, and the views that stay on the screen."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import trio
from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Column, Table
from rich.text import Text

from clio_coder import __version__
from clio_coder.builtin_plugins.common.console import node_text
from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.terminal.render import styles
from clio_coder.builtin_plugins.terminal.render.nodes import NodeRenderer, choices_in, titled
from clio_coder.builtin_plugins.terminal.render.styles import ACCENT, DOT, MUTED, draw, line, styled
from clio_coder.builtin_plugins.terminal.widgets.transcript import summary_of
from clio_coder.schemas import sessions
from clio_coder.schemas.agent import TurnEnded, TurnStarted
from clio_coder.schemas.conversation import UserMessage
from clio_coder.schemas.models import Progress
from clio_coder.schemas.sessions import MODES, Session, ThinkingLevel
from clio_coder.schemas.tools import ToolStarted
from clio_coder.schemas.views import Slot, View

AUTONOMY = {
    "default": ("default", MUTED),
    "yolo": ("yolo (contained)", f"bold {styles.WARNING}"),
    "unconfined": ("yolo (unconfined)", f"bold {styles.BAD}"),
}
NEARLY_FULL = 0.8
LONGEST_PATH = 4096
REFTABLE_HEAD = "ref: refs/heads/.invalid"
"""What stands in HEAD where git keeps the real one in a reftable."""
TOAST_SECONDS, MAX_TOASTS = 5, 3
ISLAND_WIDTH, ISLAND_ROWS, FOOTER_ROWS = 36, 8, 2
OPEN_HINT = "Ctrl+G opens it"
ABOVE: dict[Slot, int] = {"header": 4, "board": 10, "dock": 10, "band": 7, "rail": 6, "toast": 2}
"""From top to bottom, with the most rows that one view gets."""
VISIBLE_SLOTS: tuple[Slot, ...] = ("island", *ABOVE, "status", "footer")
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
OUTPUT_ROWS, MAX_WORKERS, MAX_QUEUED = 4, 6, 3
MAX_DRAWN = 2000
"""How many characters of a long text are enough to draw its rows, which happens at each frame."""
QUICK_SECONDS = 0.15
"""Work that is over sooner than this shows no spinner, which would only flicker."""


@dataclass
class WorkerStatus:
    number: int
    task: str = ""
    doing: str = "starting"
    calls: int = 0
    is_working: bool = True

    @property
    def name(self) -> str:
        return f"{self.number} {self.task}"

    @property
    def progress(self) -> str:
        return styles.dotted(counted(self.calls, "call"), self.doing)

    def update(self, event: sessions.SessionEvent) -> None:
        match event:
            case sessions.Recorded(entry=UserMessage(text=task)):
                self.task = self.task or one_line(task, 36)
            case TurnStarted():
                self.is_working = True
            case ToolStarted(call=call):
                self.calls += 1
                self.doing = one_line(f"{call.name} {summary_of(call, event.footprint)}")
            case TurnEnded():
                self.doing, self.is_working = event.outcome.ending, False
            case sessions.SessionClosed():
                self.is_working = False


def banner(session: Session, model: str, instructions: Path | None) -> Group:
    """Return the lines with which a session opens."""
    facts = styles.dotted(
        model or "no model yet",
        f"{AUTONOMY[session.autonomy][0]} autonomy",
        instructions.name if instructions else "no project instructions",
    )
    title = line(("Clio Coder", f"bold {ACCENT}"), (f" {__version__}", MUTED))
    return Group(title, styled(facts, MUTED))


@dataclass
class Footer:
    model: str = ""
    thinking: ThinkingLevel = "off"
    """The settings give it, unless the session chose one."""
    branch: str = ""
    context_used: int = 0
    context_window: int = 0
    tokens_per_second: float = 0

    def line(self, session: Session, width: int) -> Text:
        """Return the facts that fit. The last to go are the autonomy and the mode."""
        window = self.context_window
        share = self.context_used / window if window else 0
        context = f"{share:.0%} of {styles.short_number(window)}" if window else ""
        model = f"{self.model.partition('/')[2] or self.model} {session.choice.thinking or ''}"
        speed = f"{self.tokens_per_second:.0f} tok/s" if self.tokens_per_second else ""
        mode = "" if session.mode == "work" else MODES[session.mode]
        ranked = [
            (0, line(AUTONOMY[session.autonomy])),
            (0, line((mode, f"bold {ACCENT}"))),
            (1, line((_short_path(session.workspace, width // 3), MUTED))),
            (3, line((self.branch, MUTED))),
            (5, line((model.strip(), MUTED))),
            (2, line((context, styles.WARNING if share > NEARLY_FULL else MUTED))),
            (4, line((speed, MUTED))),
            (6, line(("? for keys", MUTED))),
        ]
        for last_rank in reversed(range(len(ranked))):
            kept = (text for rank, text in ranked if text and rank <= last_rank)
            row = styled(DOT, MUTED).join(kept)
            if row.cell_len + 2 <= width:
                break
        return line("  ", row)


def _short_path(folder: Path, room: int) -> str:
    home = Path.home()
    text = str("~" / folder.relative_to(home) if folder.is_relative_to(home) else folder)
    return text if len(text) <= room else f"…/{folder.name}"


def branch_at(folder: Path) -> str:
    """Read HEAD directly, as loading a git library would cost more than all else at the start."""
    for place in (folder, *folder.parents):
        git = place / ".git"
        with suppress(OSError, ValueError):
            if git.is_file():
                git = place / _first_line(git).removeprefix("gitdir:").strip()
            if (git / "HEAD").is_file():
                return _branch(_first_line(git / "HEAD"))
    return ""


def _branch(head: str) -> str:
    if head == REFTABLE_HEAD:
        return ""
    return head.removeprefix("ref: refs/heads/") if head.startswith("ref:") else head[:7]


def _first_line(path: Path) -> str:
    with path.open("rb") as file:
        return os.fsdecode(file.readline(LONGEST_PATH)).strip()


class _Drawn(NamedTuple):
    width: int
    above: list[str]
    below: list[str]


class Slots:
    """The views that stay above and below the input, drawn anew only when they change."""

    def __init__(self) -> None:
        self._views: dict[tuple[str, str], View] = {}
        self._expiry: dict[tuple[str, str], float] = {}
        self._drawn: _Drawn | None = None

    def show(self, view: View) -> None:
        self._views[view.owner, view.id] = view
        if view.slot == "toast":
            self._expiry[view.owner, view.id] = trio.current_time() + TOAST_SECONDS
            for name in list(self._expiry)[:-MAX_TOASTS]:
                self.clear(*name)
        self._drawn = None

    def clear(self, owner: str, view_id: str) -> None:
        self._views.pop((owner, view_id), None)
        self._expiry.pop((owner, view_id), None)
        self._drawn = None

    def dismiss(self) -> None:
        for view in self.within("toast", "band", "dock"):
            self.clear(view.owner, view.id)

    def within(self, *slots: Slot) -> list[View]:
        return [view for view in self._views.values() if view.slot in slots or not slots]

    @property
    def will_change(self) -> bool:
        return bool(self._expiry)

    def above(self, width: int) -> list[str]:
        for name, moment in list(self._expiry.items()):
            if moment < trio.current_time():
                self.clear(*name)
        return self._drawn_at(width).above

    def below(self, width: int) -> list[str]:
        return self._drawn_at(width).below

    def _drawn_at(self, width: int) -> _Drawn:
        if not self._drawn or self._drawn.width != width:
            self._drawn = _Drawn(width, self._draw_above(width), self._draw_below(width))
        return self._drawn

    def _draw_above(self, width: int) -> list[str]:
        rows = self._islands(width)
        for slot, max_rows in ABOVE.items():
            rows += self._stacked(slot, width, max_rows)
        if any(view.keys or choices_in(view) for view in self.within(*VISIBLE_SLOTS)):
            rows += draw(line(("  Ctrl+G ", ACCENT), ("to act on this", MUTED)), width)
        return rows

    def _draw_below(self, width: int) -> list[str]:
        bodies = [view.body for view in self.within("status")]
        parts = [line((node_text(body), styles.TONES[body.tone])) for body in bodies]
        status = styled(DOT, MUTED).join(parts)
        rows = draw(line("  ", status), width) if status else []
        return rows + self._stacked("footer", width, FOOTER_ROWS)

    def _stacked(self, slot: Slot, width: int, max_rows: int) -> list[str]:
        drawn = (styles.indented(titled(view)) for view in self.within(slot))
        return [row for one in drawn for row in styles.clipped(one, width, max_rows, OPEN_HINT)]

    def _islands(self, width: int) -> list[str]:
        islands, across = list(map(_island, self.within("island"))), max(width // ISLAND_WIDTH, 1)
        rows: list[str] = []
        for start in range(0, len(islands), across):
            row = islands[start : start + across]
            grid = Table.grid(*(Column(ratio=1) for _ in row), expand=True, padding=(0, 1))
            grid.add_row(*row)
            rows += styles.clipped(grid, width, ISLAND_ROWS, OPEN_HINT)
        return rows


def _island(view: View) -> RenderableType:
    title = styles.heading(view.title, view.meta)
    border = styles.TONES[view.body.tone] or MUTED
    body = NodeRenderer().node(view.body)
    return Panel(body, title=title or None, title_align="left", border_style=border)


@dataclass
class RunningCall:
    name: str
    summary: str
    output: str = ""

    def add_output(self, text: str) -> None:
        self.output = (self.output + text)[-MAX_DRAWN:]

    def lines(self) -> list[Text]:
        head = line(("○ ", ACCENT), (self.name, "bold"), f" {one_line(self.summary[:MAX_DRAWN])}")
        # A progress bar rewrites its line, and only its last state is of interest.
        states = (text.rstrip("\r").rpartition("\r")[2] for text in self.output.split("\n"))
        tail = list(filter(None, states))[-OUTPUT_ROWS:]
        return [head, *(line((f"  │ {text}", MUTED)) for text in tail)]


class BackgroundWork(NamedTuple):
    """What the user asked for outside a turn."""

    label: str
    began: float


class Activity:
    """What is running or waiting now: the turn, its calls, workers and queued messages."""

    def __init__(self) -> None:
        self.turn_started_at: float | None = None
        self.phase = ""
        self.background: BackgroundWork | None = None
        self.progress: Progress | None = None
        self.calls: dict[str, RunningCall] = {}
        self.workers: dict[str, WorkerStatus] = {}
        self.steering: list[str] = []
        """Steering that the model hasn't been given yet."""
        self.waiting: list[str] = []
        """Messages that wait in the controller's queue behind other work."""

    @property
    def is_busy(self) -> bool:
        is_in_turn = self.turn_started_at is not None
        return is_in_turn or bool(self.background or self.calls or self._working)

    @property
    def pending(self) -> list[str]:
        return [*self.steering, *self.waiting]

    @property
    def _working(self) -> list[WorkerStatus]:
        return [worker for worker in self.workers.values() if worker.is_working]

    def lines(self, *, is_asking: bool) -> list[Text]:
        """While a card asks, calls and the spinner are left out: the card shows its own call."""
        lines: list[Text] = []
        if not is_asking:
            lines += [text for call in self.calls.values() for text in call.lines()]
        for worker in self._working[:MAX_WORKERS]:
            lines.append(line(f"  ↳ {worker.name}  ", (worker.progress, MUTED)))
        if self.progress and self.is_busy:
            lines.append(_progress(self.progress))
        if not is_asking:
            lines += self._spinner()
        for text in self.pending[-MAX_QUEUED:]:
            lines.append(line((f"  queued: {one_line(text[:MAX_DRAWN])}", MUTED)))
        if self.pending:
            lines.append(line(("  ↑ takes it back", MUTED)))
        return lines

    def _spinner(self) -> list[Text]:
        now = trio.current_time()
        if self.turn_started_at is not None:
            label, began = self.phase or "Working", self.turn_started_at
        elif self.background and now - self.background.began > QUICK_SECONDS:
            label, began = self.background
        else:
            return []
        mark = SPINNER[int(now * 10) % len(SPINNER)]
        facts = styles.dotted(styles.duration(now - began), "Esc stops")
        return [line((f"{mark} {label}", ACCENT), (DOT + facts, MUTED))]


def _progress(progress: Progress) -> Text:
    if not progress.total:
        return line((f"  {progress.label}", MUTED))
    done = progress.done or 0
    bar = styles.bar(done, progress.total)
    return line("  ", bar, f" {done / progress.total:.0%} {progress.label}")
