"""Sessions: who works where with what authority, and the journal that each one keeps."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from clio_coder.schemas.bus import Data, Event, Request
from clio_coder.schemas.conversation import Entry, Usage
from clio_coder.schemas.settings import Section, Settings

Autonomy = Literal["default", "yolo", "unconfined"]
Mode = Literal["work", "plan", "ask"]
MODES: dict[Mode, str] = {
    "work": "edit without asking",
    "plan": "plan, changing nothing",
    "ask": "ask before each edit",
}
ThinkingLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]


class ModelChoice(Data):
    """What is None falls to the settings."""

    target: str | None = None
    model: str | None = None
    thinking: ThinkingLevel | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    max_context_tokens: int | None = None


class Authority(Data):
    """A session's ceiling. A child gets the narrower of what it asks for and its parent's."""

    read_only: bool = False
    network: bool = True
    tools: frozenset[str] | None = None
    """The only tools that it may call, or None for all."""
    denied_tools: frozenset[str] = frozenset()
    scope: tuple[tuple[str, ...], ...] = ()
    """Lists of globs below the workspace. A file tool may write only what matches in each list."""
    allowed_commands: tuple[str, ...] = ()
    """Leading words of commands that skip the judge."""
    max_calls: int | None = None
    max_cost_usd: float | None = None


class Session(Data):
    id: str
    workspace: Path
    project_root: Path
    """Trust and extensions follow this, so a worktree has its project's guards."""
    folder: Path
    """Holds the journal, and whatever else should be deleted with the session."""
    origin: str
    """The plugin that opened it."""
    settings: Settings
    parent_id: str | None = None
    attended: bool = False
    """Whether someone is there to answer a question."""
    is_worktree: bool = False
    """Whether the workspace is a worktree of ours, in which the user's refs are read-only."""
    autonomy: Autonomy = "default"
    authority: Authority = Authority()
    choice: ModelChoice = ModelChoice()
    began_at: float = 0.0
    """When the conversation was first opened, in seconds since the epoch."""
    agent: str = ""
    """For a worker, the name of its agent."""
    added_folders: tuple[Path, ...] = ()
    """Those that the user has made writable for this conversation."""
    mode: Mode = "work"
    """In `plan`, the authority is read-only."""


class AutonomySettings(Section):
    path = "safety"
    guarded = True
    tightens = {"autonomy": ("yolo", "default")}

    autonomy: Literal["default", "yolo"] = "default"
    """The level at which an attended session starts."""


class OpenSession(Request[Session]):
    workspace: Path
    resume: str | None = None
    """The id, or a unique start of it, of a stored session to go on with."""
    parent_id: str | None = None
    project_root: Path | None = None
    attended: bool = False
    is_worktree: bool = False
    autonomy: Literal["default", "yolo"] | None = None
    """None takes the parent's level, or for an attended session that of the settings."""
    authority: Authority = Authority()
    choice: ModelChoice = ModelChoice()
    overrides: Mapping[str, object] = {}
    listed: bool = True
    """Whether it shows among the user's sessions. Children never do."""
    agent: str = ""


class GrantAutonomy(Request[Autonomy]):
    """Return the level that a session asking for yolo gets, or raise why it may not."""

    session: Session


class PrepareSession(Request[None]):
    """Get ready for a session. Its first prompt waits for this, so do as little as possible."""

    directed = True
    session: Session


class GetSession(Request[Session]):
    session_id: str


class ChangeSession(Request[Session]):
    session_id: str
    choice: ModelChoice | None = None
    autonomy: Literal["default", "yolo"] | None = None
    reload_settings: bool = False
    """Every open session reads them again, so that a tighter setting holds everywhere."""
    added_folders: tuple[Path, ...] | None = None
    mode: Mode | None = None


class WarnOfClosing(Request[str]):
    """Say what would be lost if the session closed now, or nothing."""

    directed = True
    session: Session


class CloseSession(Request[None]):
    """Close a session and its children. The journal stays."""

    session_id: str


class SessionSummary(Data):
    id: str
    workspace: str
    title: str
    created_at: str
    updated_at: str
    copy_of: str | None = None
    """The session that it was forked from."""


class ListSessions(Request[list[SessionSummary]]):
    """List stored sessions, the last used first."""

    workspace: Path | None = None
    limit: int | None = None


class ForkSession(Request[str]):
    """Store a copy of a session, or of its first `length` entries, and return the copy's id."""

    session_id: str
    length: int | None = None


class ExportSession(Request[str]):
    session_id: str
    format: Literal["markdown", "jsonl"] = "markdown"


class DeleteSession(Request[None]):
    session_id: str


class Record(Request[None]):
    """Append to the journal. When this returns, the entry survives a kill."""

    session_id: str
    entry: Entry


SPEND = "spend"
"""The kind of a `Fact` whose data is a `Usage`, of a request on the side. Ceilings count it."""


class RecordFact(Request[None]):
    """Append a `Fact` in the sender's name."""

    session_id: str
    kind: str
    data: Mapping[str, Any]


class ReadJournal(Request[list[Entry]]):
    """Return an open session's entries, but for the first `start`."""

    session_id: str
    start: int = 0


class SessionTotals(Data):
    entries: int
    usage: Usage
    """What the session itself has spent."""
    with_children: Usage
    known_cost_usd: float
    """Of the requests with a price, children's included. Ceilings go by this."""


class GetSessionTotals(Request[SessionTotals]):
    session_id: str


class SessionEvent(Event):
    """Whatever a front end may want to show of a session."""

    session_id: str


class SessionOpened(SessionEvent):
    session: Session


class SessionChanged(SessionEvent):
    session: Session


class SessionClosed(SessionEvent):
    pass


class SessionDeleted(SessionEvent):
    pass


class Recorded(SessionEvent):
    entry: Entry
    index: int


class Notice(SessionEvent):
    text: str
    level: Literal["info", "warning", "error"] = "info"
