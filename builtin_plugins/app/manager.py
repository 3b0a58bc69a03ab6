"""Opens and closes the app's conversations, and routes each event to its windows."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import trio

from clio_coder.builtin_plugins.app.conversation import Conversation, shown_question
from clio_coder.builtin_plugins.app.sockets import Feed
from clio_coder.builtin_plugins.app.transcript import NoticeItem, WorkerTracker
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import agent, sessions, views
from clio_coder.schemas.browser import PermitsChanged
from clio_coder.schemas.bus import Event, Fault
from clio_coder.schemas.conversation import Rewound, UserMessage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Progress
from clio_coder.schemas.research import CampaignProgress
from clio_coder.schemas.sessions import SessionEvent

CLOSE_SECONDS = 3
LIST_EVENTS = (
    *(agent.TurnStarted, agent.TurnEnded, agent.Compacting),
    *(views.QuestionAsked, views.QuestionSettled),
)
"""Events that change how the list of conversations looks."""


def _matching(name: str, ids: Iterable[str]) -> list[str]:
    return [id_ for id_ in ids if id_.startswith(name) or id_.endswith(name)]


class ConversationManager:
    def __init__(self, bus: Bus, workspace: Path) -> None:
        self.workspace, self.feed = workspace, Feed()
        self.conversations: dict[str, Conversation] = {}
        self._bus = bus
        self._workers: dict[str, WorkerTracker] = {}
        self._unopened: set[str] = set()
        """Sessions that asked something while they were being opened."""
        self._open_locks: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        self.feed.put("workspace", {"name": workspace.name, "path": workspace})
        bus.listen(SessionEvent, self._on_session_event)
        for kind in (Progress, Fault, PermitsChanged, CampaignProgress):
            bus.listen(kind, self._on_other_event)

    def find(self, session_id: str) -> Conversation:
        if session_id not in self.conversations:
            raise UserError(f"Conversation {session_id} is not open. Choose it from the list.")
        return self.conversations[session_id]

    async def open(self, resume: str | None) -> Conversation:
        """Go on with a stored conversation, or begin a new one."""
        if not resume:
            await self._close_abandoned()
            return await self._open(None)
        async with self._open_locks[resume]:
            return self.conversations.get(resume) or await self._open(resume)

    async def find_ids(self, name: str) -> list[str]:
        """Return the ids of the conversations, open or stored, that a name fits."""
        stored = await self._bus.request(sessions.ListSessions())
        return _matching(name, {*self.conversations, *(one.id for one in stored)})

    async def _open(self, resume: str | None) -> Conversation:
        open_ids = _matching(resume, self.conversations) if resume else []
        if resume and open_ids and len(await self.find_ids(resume)) == 1:
            return self.find(open_ids[0])
        opening = sessions.OpenSession(self.workspace, resume, attended=True)
        session = await self._bus.request(opening)
        await self._bus.caught_up()
        return self.find(session.id)

    async def _close_abandoned(self) -> None:
        for session_id, conversation in list(self.conversations.items()):
            if conversation.is_abandoned:
                await self._bus.request(sessions.CloseSession(session_id))

    async def delete(self, session_id: str) -> None:
        is_stored = True
        if conversation := self.conversations.get(session_id):
            await conversation.stop()
            # Closing a session that has no entries removes it.
            is_stored = bool(conversation.transcript.length)
            await self._bus.request(sessions.CloseSession(session_id))
        if is_stored:
            await self._bus.request(sessions.DeleteSession(session_id))
        await self._bus.caught_up()
        self.mark_stale("sessions")

    async def close(self) -> None:
        with trio.move_on_after(CLOSE_SECONDS, shield=True):
            for session_id, conversation in list(self.conversations.items()):
                await conversation.stop()
                await self._bus.request(sessions.CloseSession(session_id))

    def mark_stale(self, topic: str) -> None:
        """Have the windows fetch a list again."""
        self.feed.broadcast(f"stale:{topic}", True)

    async def _on_session_event(self, event: SessionEvent) -> None:
        if isinstance(event, sessions.SessionOpened):
            await self._on_opened(event.session)
        elif conversation := self.conversations.get(event.session_id):
            await conversation.apply(event)
            entry = event.entry if isinstance(event, sessions.Recorded) else None
            if isinstance(entry, UserMessage | Rewound) or isinstance(event, LIST_EVENTS):
                self.mark_stale("sessions")
            if isinstance(event, sessions.SessionClosed):
                del self.conversations[event.session_id]
                conversation.feed.put("closed", True)
        elif event.session_id in self._workers:
            self._workers[event.session_id].apply(event)
            if isinstance(event, sessions.SessionClosed):
                del self._workers[event.session_id]
        else:
            self._on_unopened(event)

    async def _on_opened(self, session: sessions.Session) -> None:
        self._unopened.discard(session.id)
        parent_id = session.parent_id or ""
        if parent := self._workers.get(parent_id) or self.conversations.get(parent_id):
            self._workers[session.id] = WorkerTracker(parent.feed, session.id)
        elif session.origin == self._bus.name:
            conversation = Conversation(self._bus, session)
            with suppress(UserError):  # It is closed again if a plugin can't prepare for it.
                await conversation.load()
                self.conversations[session.id] = conversation

    def _on_unopened(self, event: SessionEvent) -> None:
        """Show the card that accepts yolo. Nothing of a campaign's or a match's sessions shows."""
        match event:
            case views.QuestionAsked():
                self._unopened.add(event.session_id)
                self.feed.put(f"question:{event.question_id}", shown_question(event))
            case views.QuestionSettled():
                self.feed.put(f"question:{event.question_id}", None)
            case sessions.Notice() if event.session_id in self._unopened:
                self.feed.broadcast("notice", NoticeItem(event.text, event.level))

    async def _on_other_event(self, event: Event) -> None:
        match event:
            case Progress():
                self.feed.broadcast("progress", event)
            case Fault():
                notice = NoticeItem(f"{event.plugin}: {event.detail}", "error")
                self.feed.broadcast("notice", notice)
            case PermitsChanged():
                self.mark_stale("permits")
            case CampaignProgress():
                self.feed.put(f"campaign:{event.id}", event.text)
                self.mark_stale("campaigns")
