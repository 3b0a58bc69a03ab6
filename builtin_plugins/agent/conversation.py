"""One session's history, kept in step with its journal."""

from collections.abc import Iterable

from msgspec.structs import asdict, replace

from clio_coder.builtin_plugins.agent.history import History, estimate
from clio_coder.builtin_plugins.agent.instructions import instructions_near
from clio_coder.builtin_plugins.agent.preamble import (
    MODE_NOTES,
    build_preamble,
    is_same_but_for_news,
    name_tools,
    news_in,
    today,
)
from clio_coder.builtin_plugins.common.conversation import UNFINISHED, standing
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import Unfinished
from clio_coder.schemas.conversation import (
    AssistantMessage,
    Entry,
    Fact,
    Note,
    Preamble,
    Rewound,
    Text,
    Thinking,
    Usage,
)
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.sessions import GetSession, Notice, ReadJournal, Record, Session
from clio_coder.schemas.tools import ListTools


class Conversation:
    def __init__(self, bus: Bus, session_id: str) -> None:
        self.bus, self.id = bus, session_id
        self.history = History()
        self.required_tool: str | None = None
        self.windows: dict[str, int] = {}
        """By route, a smaller context window that its server has owned up to."""
        self.concurrent_tools: frozenset[str] = frozenset()
        self.length = 0
        """How many of the journal's entries are in the history."""
        self.bad_calls = 0
        """How many of the model's latest calls in a row were malformed."""
        self._preamble: Preamble | None = None
        self._preamble_tokens = 0
        self._undercount = 0
        self._told: set[str] = set()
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
            entries = standing(await self.bus.request(ReadJournal(self.id)))
        for entry in entries:
            self.history.add(entry)

    async def settle(self, partial_reply: str = "", partial_thinking: str = "") -> None:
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
            if stored is None or renew or not is_same_but_for_news(stored, fresh):
                await self.record(stored := fresh)
            elif (situation := news_in(fresh)[1]) != news_in(stored)[1]:
                await self.record(Note(situation))
            self._preamble, self._preamble_tokens, self._undercount = stored, estimate(stored), 0
            date = news_in(stored)[0]
            self._told = {date, *stored.on_demand, *(spec.name for spec in stored.tools)}
        return self._preamble

    async def tell_news(self, session: Session) -> None:
        """Tell the model, in notes, what has changed since the preamble was frozen."""
        await self.preamble(session)
        toolset = await self.bus.request(ListTools(session))
        names = (*toolset.on_demand, *(spec.name for spec in toolset.direct))
        if new := tuple(name for name in names if name not in self._told):
            await self.record(Note(name_tools(new, toolset.gists)))
        if today() not in self._told:
            await self.record(Note(f"Today is {today()}."))
        self._told |= {today(), *new}
        self.concurrent_tools = toolset.concurrent

    async def tell_mode(self, session: Session) -> None:
        note = MODE_NOTES["plan" if session.mode == "plan" else "work"]
        said = (text for text in reversed(self.history.said) if text in MODE_NOTES.values())
        if note != next(said, MODE_NOTES["work"]):
            await self.record(Note(note))

    async def new_instructions(self, session: Session, names: Iterable[str]) -> list[Note]:
        """Return those of the subfolders that these paths are the first to touch."""
        found = await instructions_near(self.bus, session, names, self.history.visited)
        known = (*self.history.said, self._preamble.system if self._preamble else "")
        self.history.instructions += [file.path for file in found]
        return [Note(f.section) for f in found if not any(f.section in text for text in known)]

    @property
    def fixed_tokens(self) -> int:
        return self._preamble_tokens

    @property
    def tokens(self) -> int:
        """About how large the next request is: our estimate, raised to the server's last count."""
        return self._preamble_tokens + self.history.estimated + self._undercount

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
