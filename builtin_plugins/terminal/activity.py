"""What is going on right now: the turn, its calls, its workers and any download."""

from dataclasses import dataclass
from typing import NamedTuple

import trio
from rich.text import Text

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.terminal import ink
from clio_coder.builtin_plugins.terminal.ink import ACCENT, MUTED, line
from clio_coder.builtin_plugins.terminal.workers import Worker
from clio_coder.schemas.models import Progress

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
OUTPUT_ROWS, MOST_WORKERS, MOST_QUEUED = 4, 6, 3
MOST_KEPT = 2000
"""How many characters of a long text are enough to draw its rows, which happens at each frame."""
QUICK_SECONDS = 0.15
"""Work that is over sooner than this shows no spinner, which would only flicker."""


@dataclass
class Running:
    name: str
    summary: str
    output: str = ""

    def add_output(self, text: str) -> None:
        self.output = (self.output + text)[-MOST_KEPT:]

    def lines(self) -> list[Text]:
        head = line(("○ ", ACCENT), (self.name, "bold"), f" {one_line(self.summary[:MOST_KEPT])}")
        # A progress bar rewrites its line, and only its last state is of interest.
        states = (text.rstrip("\r").rpartition("\r")[2] for text in self.output.split("\n"))
        tail = list(filter(None, states))[-OUTPUT_ROWS:]
        return [head, *(line((f"  │ {text}", MUTED)) for text in tail)]


class Errand(NamedTuple):
    """What the user asked for outside a turn."""

    label: str
    began: float


class Activity:
    def __init__(self) -> None:
        self.turn_began: float | None = None
        self.phase = ""
        self.errand: Errand | None = None
        self.progress: Progress | None = None
        self.calls: dict[str, Running] = {}
        self.workers: dict[str, Worker] = {}
        self.queued: list[str] = []
        """Steering that the model hasn't been given yet."""
        self.waiting: list[str] = []
        """What was sent while other work held up the line."""

    @property
    def is_busy(self) -> bool:
        return self.turn_began is not None or bool(self.errand or self.calls or self._working)

    @property
    def held(self) -> list[str]:
        return [*self.queued, *self.waiting]

    @property
    def _working(self) -> list[Worker]:
        return [worker for worker in self.workers.values() if worker.is_working]

    def lines(self, *, is_asking: bool) -> list[Text]:
        """A card shows its call itself, and while it waits nothing is being done."""
        lines: list[Text] = []
        if not is_asking:
            lines += [text for call in self.calls.values() for text in call.lines()]
        for worker in self._working[:MOST_WORKERS]:
            lines.append(line(f"  ↳ {worker.name}  ", (worker.progress, MUTED)))
        if self.progress and self.is_busy:
            lines.append(_progress(self.progress))
        if not is_asking:
            lines += self._status()
        for text in self.held[-MOST_QUEUED:]:
            lines.append(line((f"  queued: {one_line(text[:MOST_KEPT])}", MUTED)))
        return lines + [line(("  ↑ takes it back", MUTED))] * bool(self.held)

    def _status(self) -> list[Text]:
        now = trio.current_time()
        if self.turn_began is not None:
            label, began = self.phase or "Working", self.turn_began
        elif self.errand and now - self.errand.began > QUICK_SECONDS:
            label, began = self.errand
        else:
            return []
        mark = SPINNER[int(now * 10) % len(SPINNER)]
        facts = ink.dotted(ink.duration(now - began), "Esc stops")
        return [line((f"{mark} {label}", ACCENT), (ink.DOT + facts, MUTED))]


def _progress(progress: Progress) -> Text:
    if not progress.total:
        return line((f"  {progress.label}", MUTED))
    done = progress.done or 0
    return line(
        "  ", ink.bar(done, progress.total), f" {done / progress.total:.0%} {progress.label}"
    )
