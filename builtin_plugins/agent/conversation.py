"""A session's conversation: its journal, folded into the messages that a model gets.

Two things hold whatever the journal says. Roles alternate and each call has one result, since
providers and chat templates reject anything else. And a message that has been sent never changes,
so each request begins with the one before and hits the provider's cache.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from clio_coder.builtin_plugins.agent.system_prompt import (
    MODE_NOTES,
    build_preamble,
    date_and_situation,
    describe_further_tools,
    instructions_near,
    is_same_but_for_situation,
    today,
)
from clio_coder.builtin_plugins.common.conversation import UNFINISHED, current_entries
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import Unfinished
from clio_coder.schemas.conversation import (
    AssistantMessage,
    CallStarted,
    Compacted,
    Entry,
    Fact,
    ModelMessage,
    Note,
    Preamble,
    Rewound,
    Text,
    Thinking,
    ToolCall,
    ToolMessage,
    ToolResult,
    Usage,
    UserMessage,
)
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.sessions import GetSession, Notice, ReadJournal, Record, Session
from clio_coder.schemas.tools import ListTools

BYTES_PER_TOKEN = 4
IMAGE_TOKENS = 1200
NO_REPLY = Text("(no reply)")
NOT_RUN = ToolResult("Not run: the turn ended first.", is_error=True)
UNKNOWN_OUTCOME = ToolResult(
    "Outcome unknown: the agent was ended while this ran. Check before you repeat it.",
    is_error=True,
)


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
    """The state of the history before the latest turn, so that a declined turn can be dropped."""

    messages: int
    requests: int
    notes: list[Note]
    is_compacted: bool = False


class History:
    """The messages to send, built up from the journal's entries one at a time."""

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
        """The notes that have yet to join a message."""
        self.note_texts: list[str] = []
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
                self.note_texts.append(entry.text)
            case UserMessage():
                self._close_calls()
                if not self.awaits_reply:
                    self._turn = TurnStart(len(self.messages), len(self.requests), list(self.notes))
                self.requests.append(entry.text)
                self._add_user(entry)
            case AssistantMessage(stop="refusal"):
                self._drop_turn()
            case AssistantMessage():
                self.prepare_to_send()
                self._add_assistant(entry)
            case CallStarted():
                self._started.add(entry.call_id)
            case ToolMessage() if entry.call_id in self._open_calls:
                # The result answers the call as the model made it, through `gateway` or not.
                self._append(replace(entry, name=self._open_calls.pop(entry.call_id).name))
            case Compacted():
                self.messages, self._open_calls = list(entry.messages), {}
                self.note_texts, self.visited, self.instructions = [], set(), []
                self.notes = []
                self._turn = TurnStart(1, self._turn.requests, [], is_compacted=True)
                self.estimated = sum(map(estimate, self.messages))

    def prepare_to_send(self) -> None:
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
        return [
            ToolMessage(call.id, call.name, UNKNOWN_OUTCOME, "unknown")
            if call.id in self._started
            else ToolMessage(call.id, call.name, NOT_RUN, "not_run")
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
        self.note_texts, self.visited = [], set()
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


class Conversation:
    """One session's history and frozen system prompt, kept in step with its journal."""

    def __init__(self, bus: Bus, session_id: str) -> None:
        self.bus, self.id = bus, session_id
        self.history = History()
        self.required_tool: str | None = None
        self.windows: dict[str, int] = {}
        """By route, a smaller context window that its server named when it refused a request."""
        self.concurrent_tools: frozenset[str] = frozenset()
        self.length = 0
        """How many of the journal's entries are in the history."""
        self.preamble_tokens = 0
        self._preamble: Preamble | None = None
        self._undercount = 0
        self._announced: set[str] = set()
        self._warned: set[str] = set()

    async def session(self) -> Session:
        return await self.bus.request(GetSession(self.id))

    async def record(self, *entries: Entry) -> None:
        for entry in entries:
            await self.bus.request(Record(self.id, entry))
        await self.catch_up()

    async def catch_up(self) -> None:
        entries = await self.bus.request(ReadJournal(self.id, self.length))
        self.length += len(entries)
        if any(isinstance(entry, Rewound) for entry in entries):
            self.history, self._preamble = History(), None
            entries = current_entries(await self.bus.request(ReadJournal(self.id)))
        for entry in entries:
            self.history.add(entry)

    async def close_unfinished(self, partial_reply: str = "", partial_thinking: str = "") -> None:
        """Close whatever a stop or a crash left open, so that the next turn starts clean."""
        await self.catch_up()
        await self.record(*self.history.missing_results())
        if self.history.awaits_reply:
            shown = (Thinking(partial_thinking), Text(partial_reply))
            blocks = tuple(block for block in shown if block.text)
            await self.record(AssistantMessage(blocks, "interrupted"))

    async def record_unfinished(self, how: Unfinished) -> None:
        if how.error:
            session = await self.session()
            redact = Redact(session.settings, session.workspace, encodable(how.error))
            how = replace(how, error=await self.bus.request(redact))
        await self.record(Fact(*UNFINISHED, asdict(how)))

    async def preamble(self, session: Session, *, renew: bool = False) -> Preamble:
        """Return the frozen preamble. A resumed session keeps its own unless that is stale."""
        if self._preamble is None or renew:
            toolset = await self.bus.request(ListTools(session))
            fresh = await build_preamble(self.bus, session, toolset)
            stored = self.history.preamble
            if stored is None or renew or not is_same_but_for_situation(stored, fresh):
                await self.record(stored := fresh)
            elif (situation := date_and_situation(fresh)[1]) != date_and_situation(stored)[1]:
                await self.record(Note(situation))
            self._preamble, self.preamble_tokens, self._undercount = stored, estimate(stored), 0
            date = date_and_situation(stored)[0]
            self._announced = {date, *stored.on_demand, *(spec.name for spec in stored.tools)}
        return self._preamble

    async def note_changes(self, session: Session) -> None:
        """Tell the model, in notes, what has changed since the preamble was frozen."""
        await self.preamble(session)
        toolset = await self.bus.request(ListTools(session))
        names = (*toolset.on_demand, *(spec.name for spec in toolset.direct))
        if new := tuple(name for name in names if name not in self._announced):
            await self.record(Note(describe_further_tools(new, toolset.gists)))
        if today() not in self._announced:
            await self.record(Note(f"Today is {today()}."))
        self._announced |= {today(), *new}
        self.concurrent_tools = toolset.concurrent

    async def note_mode(self, session: Session) -> None:
        note = MODE_NOTES["plan" if session.mode == "plan" else "work"]
        earlier = [text for text in self.history.note_texts if text in MODE_NOTES.values()]
        if note != (earlier[-1] if earlier else MODE_NOTES["work"]):
            await self.record(Note(note))

    async def new_instructions(self, session: Session, names: Iterable[str]) -> list[Note]:
        """Return the instructions of the subfolders that these paths are the first to touch."""
        found = await instructions_near(self.bus, session, names, self.history.visited)
        known = (*self.history.note_texts, self._preamble.system if self._preamble else "")
        self.history.instructions += [file.path for file in found]
        return [Note(f.section) for f in found if not any(f.section in text for text in known)]

    @property
    def tokens(self) -> int:
        """About how large the next request is: our estimate, raised to the server's last count."""
        return self.preamble_tokens + self.history.estimated + self._undercount

    def calibrate(self, usage: Usage) -> None:
        """Compare the server's count of the request just sent with our estimate of it."""
        counted = replace(usage, output=0).total
        estimated = self.tokens - self._undercount
        self._undercount = max(0, counted - estimated)
        if usage.measured and 500 < counted < estimated * 0.5:
            self.warn_once(
                "truncation",
                f"The server counted {counted:,} tokens of a request of about {estimated:,}, so it "
                "may be cutting the conversation. Give it a larger context, or set the target's "
                "capabilities.contextWindow to the size that it has.",
            )

    def warn_once(self, topic: str, text: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            self.bus.publish(Notice(self.id, text, "warning"))
