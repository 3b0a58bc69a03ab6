"""What the user is told of a worker: its task, and how far it has come."""

from dataclasses import dataclass

from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.terminal.calls import summary_of
from clio_coder.builtin_plugins.terminal.ink import dotted
from clio_coder.schemas.agent import TurnEnded, TurnStarted
from clio_coder.schemas.conversation import UserMessage
from clio_coder.schemas.sessions import Recorded, SessionClosed, SessionEvent
from clio_coder.schemas.tools import ToolStarted


@dataclass
class Worker:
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
        return dotted(counted(self.calls, "call"), self.doing)

    def follow(self, event: SessionEvent) -> None:
        match event:
            case Recorded(entry=UserMessage(text=task)):
                self.task = self.task or one_line(task, 36)
            case TurnStarted():
                self.is_working = True
            case ToolStarted(call=call):
                self.calls += 1
                self.doing = one_line(f"{call.name} {summary_of(call, event.footprint)}")
            case TurnEnded():
                self.doing, self.is_working = event.outcome.ending, False
            case SessionClosed():
                self.is_working = False
