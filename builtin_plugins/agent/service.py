"""The agent's side of the bus: one conversation a session, one turn at a time."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from clio_coder.builtin_plugins.agent.compaction import Requester, compact
from clio_coder.builtin_plugins.agent.conversation import BYTES_PER_TOKEN, Conversation, estimate
from clio_coder.builtin_plugins.agent.system_prompt import (
    build_preamble,
    instruction_files_in,
    standing_instructions,
)
from clio_coder.builtin_plugins.agent.turn import Turn, prepare_prompt
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import agent, hooks
from clio_coder.schemas.conversation import Note, Rewound, UserMessage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Delta, Retrying
from clio_coder.schemas.sessions import SessionClosed
from clio_coder.schemas.tools import ListTools

PART_NAMES = {"user": "Your messages", "assistant": "Replies", "tool": "Tool results"}


class Agent:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._conversations: dict[str, Conversation] = {}
        self._turns: dict[str, Turn] = {}
        self._busy: set[str] = set()

    def _conversation(self, session_id: str) -> Conversation:
        if session_id not in self._conversations:
            self._conversations[session_id] = Conversation(self._bus, session_id)
        return self._conversations[session_id]

    @contextmanager
    def _exclusive(self, session_id: str) -> Iterator[Conversation]:
        if session_id in self._busy:
            raise UserError("The agent is still at work. Wait for it, or stop it first.")
        self._busy.add(session_id)
        try:
            yield self._conversation(session_id)
        finally:
            self._busy.discard(session_id)
            self._turns.pop(session_id, None)

    async def _run(
        self, session_id: str, message: UserMessage, must_pass: str = ""
    ) -> agent.TurnOutcome:
        with self._exclusive(session_id) as conversation:
            turn = self._turns[session_id] = Turn(conversation, message, must_pass)
            return await turn.run()

    async def prompt(self, request: agent.Prompt) -> agent.TurnOutcome:
        text = "\n\n".join(filter(None, (request.typed, request.attached)))
        message = UserMessage(text, request.images, request.typed)
        return await self._run(request.session_id, message, request.must_pass)

    async def assign(self, request: agent.Assign) -> agent.TurnOutcome:
        return await self._run(request.session_id, UserMessage(request.task))

    async def steer(self, request: agent.Steer) -> bool:
        if (turn := self._turns.get(request.session_id)) is None:
            return False
        session = await self._conversation(request.session_id).session()
        message = UserMessage(request.typed, typed=request.typed)
        entries = await prepare_prompt(self._bus, session, turn.id, message, starts_turn=False)
        turn.queue(request.typed, entries)
        return self._turns.get(request.session_id) is turn

    async def withdraw(self, request: agent.Withdraw) -> bool:
        turn = self._turns.get(request.session_id)
        return bool(turn and turn.withdraw(request.typed))

    async def wake(self, request: agent.Wake) -> None:
        session = await self._conversation(request.session_id).session()
        is_urgent, turn = request.is_urgent and session.attended, self._turns.get(session.id)
        if is_urgent and not turn:
            note = f"<system-note>{request.text}</system-note>"
            self._bus.publish(agent.TurnWanted(session.id, note))
            return
        if turn:
            turn.has_urgent_note |= is_urgent
        await self.add_note(agent.AddNote(session.id, request.text))

    async def interrupt(self, request: agent.Interrupt) -> None:
        if turn := self._turns.get(request.session_id):
            turn.stop(request.reason)

    async def add_note(self, request: agent.AddNote) -> None:
        if turn := self._turns.get(request.session_id):
            turn.inbox.append(Note(request.text))
        else:
            await self._conversation(request.session_id).record(Note(request.text))

    async def require_tool(self, request: agent.RequireTool) -> None:
        self._conversation(request.session_id).required_tool = request.name
        await self.add_note(
            agent.AddNote(request.session_id, f"Call the tool {request.name} next.")
        )

    async def rewind(self, request: agent.RewindConversation) -> None:
        with self._exclusive(request.session_id) as conversation:
            await conversation.record(Rewound(request.length))

    async def compact(self, request: agent.Compact) -> None:
        with self._exclusive(request.session_id) as conversation:
            await conversation.close_unfinished()
            if not conversation.history.messages:
                raise UserError("There is nothing to compact yet.")
            session = await conversation.session()
            await conversation.preamble(session)
            route = await Requester(conversation).route(session)
            await compact(conversation, session, route, request.focus)
            await conversation.close_unfinished()

    async def measure(self, request: agent.MeasureContext) -> agent.ContextUse:
        conversation = self._conversation(request.session_id)
        await conversation.catch_up()
        session, history = await conversation.session(), conversation.history
        preamble = history.preamble or await build_preamble(
            self._bus, session, await self._bus.request(ListTools(session)), with_situation=False
        )
        system = len(preamble.system.encode()) // BYTES_PER_TOKEN
        parts = Counter({"System prompt": system, "Tools": estimate(preamble) - system})
        for message in history.messages:
            parts[PART_NAMES[str(message.__struct_config__.tag)]] += estimate(message)
        window = 0
        if not request.passive:
            window = (await Requester(conversation).route(session)).context_window
        used = max(parts.total(), conversation.tokens)
        files = [file.path for file in await standing_instructions(self._bus, session)]
        own = (f for f in reversed(files) if f in instruction_files_in(f.parent)[:1])
        nearest = next((f for f in own if f.parent != session.settings.directories.config), None)
        sections = self._bus.gather(hooks.prompt_sections, session=session)
        loaded = tuple(dict.fromkeys([*files, *history.instructions]))
        names = tuple(section.name for _, section in sections)
        return agent.ContextUse(window, used, dict(parts), nearest, loaded, names)

    async def follow_reply(self, event: Delta | Retrying) -> None:
        """Keep the reply's text so far, so that a stopped turn remembers what the user saw."""
        if turn := self._turns.get(event.session_id):
            if isinstance(event, Retrying):
                turn.partial_reply = turn.partial_thinking = ""
            elif event.kind == "text":
                turn.partial_reply += event.text
            else:
                turn.partial_thinking += event.text

    async def forget(self, event: SessionClosed) -> None:
        self._conversations.pop(event.session_id, None)
        await self.interrupt(agent.Interrupt(event.session_id))
