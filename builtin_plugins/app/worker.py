"""What the Work summary shows of one worker: its state and its calls."""

from msgspec.structs import replace

from clio_coder.builtin_plugins.app.feed import Feed
from clio_coder.builtin_plugins.app.items import Called
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.schemas.agent import TurnEnded
from clio_coder.schemas.bus import Data
from clio_coder.schemas.conversation import ToolMessage, UserMessage
from clio_coder.schemas.sessions import Recorded, SessionClosed, SessionEvent
from clio_coder.schemas.tools import ToolStarted


class Summary(Data):
    id: str
    task: str = ""
    state: str = "running"
    """Or how its turn ended."""
    calls: int = 0
    doing: str = ""


class Worker:
    def __init__(self, feed: Feed, session_id: str) -> None:
        self.feed, self._summary = feed, Summary(session_id)
        self._running: dict[str, Called] = {}

    def apply(self, event: SessionEvent) -> None:
        summary = self._summary
        match event:
            case Recorded(entry=UserMessage(text)) if not summary.task:
                summary = replace(summary, task=one_line(text))
            case ToolStarted():
                call = self._running[event.call.id] = Called.started(event)
                doing = f"{call.name} {call.summary}"
                summary = replace(summary, calls=summary.calls + 1, doing=doing)
            case Recorded(entry=ToolMessage() as message) if message.call_id in self._running:
                call = self._running.pop(message.call_id).ended(message)
                self.feed.put(f"delegated:{summary.id}/{event.index}", call)
            case TurnEnded():
                summary = replace(summary, state=event.outcome.ending, doing="")
            case SessionClosed() if summary.state == "running":
                summary = replace(summary, state="interrupted", doing="")
        if summary != self._summary:
            self._summary = summary
            self.feed.put(f"worker:{summary.id}", summary)
