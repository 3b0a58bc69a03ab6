"""The header of a session, and the row of facts below the composer."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rich.console import Group
from rich.text import Text

from clio_coder import __version__
from clio_coder.builtin_plugins.terminal import ink
from clio_coder.builtin_plugins.terminal.ink import DOT, MUTED, line, words
from clio_coder.schemas.sessions import MODES, Session, ThinkingLevel

AUTONOMY = {
    "default": ("default", MUTED),
    "yolo": ("yolo (contained)", f"bold {ink.WARNING}"),
    "unconfined": ("yolo (unconfined)", f"bold {ink.BAD}"),
}
NEARLY_FULL = 0.8
LONGEST_PATH = 4096
REFTABLE_HEAD = "ref: refs/heads/.invalid"
"""What stands in HEAD where git keeps the real one in a reftable."""


@dataclass
class Footer:
    model: str = ""
    thinking: ThinkingLevel = "off"
    """The settings give it, unless the session chose one."""
    branch: str = ""
    used: int = 0
    window: int = 0
    tokens_a_second: float = 0

    def header(self, session: Session, instructions: Path | None) -> Group:
        facts = ink.dotted(
            self.model or "no model yet",
            f"{AUTONOMY[session.autonomy][0]} autonomy",
            instructions.name if instructions else "no project instructions",
        )
        title = line(("Clio Coder", f"bold {ink.ACCENT}"), (f" {__version__}", MUTED))
        return Group(title, words(facts, MUTED))

    def line(self, session: Session, width: int) -> Text:
        """Return the facts that fit. The last to go are the autonomy and the mode."""
        share = self.used / self.window if self.window else 0
        context = f"{share:.0%} of {ink.amount(self.window)}" if self.window else ""
        model = f"{self.model.partition('/')[2] or self.model} {session.choice.thinking or ''}"
        speed = f"{self.tokens_a_second:.0f} tok/s" if self.tokens_a_second else ""
        ranked = [
            (0, line(AUTONOMY[session.autonomy])),
            (0, line((MODES[session.mode] * (session.mode != "work"), f"bold {ink.ACCENT}"))),
            (1, line((_short(session.workspace, width // 3), MUTED))),
            (3, line((self.branch, MUTED))),
            (5, line((model.strip(), MUTED))),
            (2, line((context, ink.WARNING if share > NEARLY_FULL else MUTED))),
            (4, line((speed, MUTED))),
            (6, line(("? for keys", MUTED))),
        ]
        for worst in reversed(range(len(ranked))):
            row = words(DOT, MUTED).join(text for rank, text in ranked if text and rank <= worst)
            if row.cell_len + 2 <= width:
                break
        return line("  ", row)


def _short(folder: Path, room: int) -> str:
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
