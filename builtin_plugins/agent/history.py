"""Folds a journal's entries into the messages that a model gets.

Two things hold whatever the journal says. Roles alternate and each call has one result, since
providers and chat templates reject anything else. And a message that has been sent never changes,
so each request begins with the one before and hits the provider's cache.
"""

from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from clio_coder.schemas.conversation import (
    AssistantMessage,
    CallStarted,
    Compacted,
    Entry,
    ModelMessage,
    Note,
    Preamble,
    Text,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
)

BYTES_PER_TOKEN = 4
IMAGE_TOKENS = 1200
NO_REPLY = Text("(no reply)")


def estimate(value: ModelMessage | Preamble) -> int:
    """Return about how many tokens a model makes of it."""
    match value:
        case (
            UserMessage(text=text, images=images)
            | ToolMessage(result=ToolResult(text=text, images=images))
        ):
            return 4 + len(text.encode()) // BYTES_PER_TOKEN + IMAGE_TOKENS * len(images)
        case AssistantMessage():
            shown = [b.arguments if isinstance(b, ToolCall) else b.text for b in value.blocks]
            return 4 + len(msgspec.json.encode(shown)) // BYTES_PER_TOKEN
    return len(msgspec.json.encode(value)) // BYTES_PER_TOKEN


class TurnStart(NamedTuple):
    """How much there was before the latest turn."""

    messages: int
    requests: int
    notes: list[Note]
    is_compacted: bool = False


class History:
    def __init__(self) -> None:
        self.preamble: Preamble | None = None
        self.messages: list[ModelMessage] = []
        self.requests: list[str] = []
        """Every user message of the conversation, compacted or not."""
        self.estimated = 0
        """The tokens of `messages`, as guessed from their size."""
        self._open_calls: dict[str, ToolCall] = {}
        self._started: set[str] = set()
        self.notes: list[Note] = []
        """Those that have yet to join a message."""
        self.said: list[str] = []
        """The text of every note since the last compaction."""
        self.visited: set[Path] = set()
        """The subfolders whose `instructions` have been looked for since then."""
        self.instructions: list[Path] = []
        self._turn = TurnStart(0, 0, [])

    def add(self, entry: Entry) -> None:
        match entry:
            case Preamble():
                self.preamble = entry
            case Note():
                self.notes.append(entry)
                self.said.append(entry.text)
            case UserMessage():
                self._close_calls()
                if not self.awaits_reply:
                    self._turn = TurnStart(len(self.messages), len(self.requests), list(self.notes))
                self.requests.append(entry.text)
                self._add_user(entry)
            case AssistantMessage(stop="refusal"):
                self._drop_turn()
            case AssistantMessage():
                self.seal()
                self._add_assistant(entry)
            case CallStarted():
                self._started.add(entry.call_id)
            case ToolMessage() if entry.call_id in self._open_calls:
                # The result answers the call as the model made it, through `gateway` or not.
                self._append(replace(entry, name=self._open_calls.pop(entry.call_id).name))
            case Compacted():
                self.messages, self._open_calls = list(entry.messages), {}
                self.said, self.visited, self.instructions = [], set(), []
                self.notes, self._turn = (
                    [],
                    TurnStart(1, self._turn.requests, [], is_compacted=True),
                )
                self.estimated = sum(map(estimate, self.messages))

    def seal(self) -> None:
        """Get the messages ready to send. Notes join the last one, which no model has seen yet."""
        self._close_calls()
        if not self.notes:
            return
        notes = "\n".join(f"<system-note>{note.text}</system-note>" for note in self.notes)
        self.notes = []
        last = self.messages[-1] if self.messages else None
        if isinstance(last, ToolMessage):
            result = replace(last.result, text=f"{last.result.text}\n\n{notes}")
            self._replace_last(replace(last, result=result))
        else:
            self._add_user(UserMessage(notes))

    def missing_results(self) -> list[ToolMessage]:
        """Return a result for each call that has none. No such call is ever run again by us."""
        unknown = "Outcome unknown: the agent was ended while this ran. Check before you repeat it."
        return [
            ToolMessage(call.id, call.name, ToolResult(unknown, True), "unknown")
            if call.id in self._started
            else ToolMessage(
                call.id, call.name, ToolResult("Not run: the turn ended first.", True), "not_run"
            )
            for call in self._open_calls.values()
        ]

    @property
    def awaits_reply(self) -> bool:
        return bool(self.messages) and not isinstance(self.messages[-1], AssistantMessage)

    def _drop_turn(self) -> None:
        """Take out a turn that the model declined, since it would decline all that follows too."""
        start = self._turn
        dropped, declined = self.messages[start.messages :], self.requests[start.requests :]
        del self.messages[start.messages :], self.requests[start.requests :]
        if start.is_compacted and isinstance(opening := self.messages[0], UserMessage):
            text = opening.text
            for request in declined:
                text = text.replace(f"<user>\n{request}\n</user>", "")
            self.messages = [UserMessage(text), AssistantMessage((NO_REPLY,))]
        self.notes, self._open_calls = list(start.notes), {}
        self.said, self.visited = [], set()
        if any(isinstance(message, ToolMessage) for message in dropped):
            self.notes.append(
                Note("A declined turn is left out. Its calls may have changed files.")
            )
        self.estimated = sum(map(estimate, self.messages))

    def _close_calls(self) -> None:
        for result in self.missing_results():
            self.add(result)

    def _add_user(self, message: UserMessage) -> None:
        last = self.messages[-1] if self.messages else None
        if isinstance(last, UserMessage):
            text = f"{last.text}\n\n{message.text}"
            self._replace_last(UserMessage(text, last.images + message.images))
            return
        if isinstance(last, ToolMessage):
            self._append(AssistantMessage((NO_REPLY,)))
        self._append(message)

    def _add_assistant(self, message: AssistantMessage) -> None:
        if not self.awaits_reply:
            self._append(UserMessage("(This message was lost.)"))
        if not (message.text.strip() or message.calls):
            message = AssistantMessage((NO_REPLY,))
        elif message.stop == "interrupted" and not message.calls:
            # Thinking that was cut short has no signature, and is kept for the user alone.
            message = replace(message, blocks=(Text(message.text),))
        self._append(message)
        self._open_calls, self._started = {call.id: call for call in message.calls}, set()

    def _append(self, message: ModelMessage) -> None:
        self.messages.append(message)
        self.estimated += estimate(message)

    def _replace_last(self, message: ModelMessage) -> None:
        self.estimated -= estimate(self.messages.pop())
        self._append(message)
