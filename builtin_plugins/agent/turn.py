"""One turn: ask the model, run its calls, and repeat until it answers."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby, islice

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.agent.conversation import Conversation
from clio_coder.builtin_plugins.agent.instructions import paths_named_in
from clio_coder.builtin_plugins.agent.intake import mentioned_files, take_in
from clio_coder.builtin_plugins.agent.limits import LimitReached, Stretch, check_cost
from clio_coder.builtin_plugins.agent.requester import Requester
from clio_coder.kernel.failures import describe, root_cause
from clio_coder.schemas.agent import (
    Ending,
    FinishTurn,
    NeedsGuidance,
    TurnEnded,
    TurnOutcome,
    TurnStarted,
    Unfinished,
)
from clio_coder.schemas.checks import CheckWork
from clio_coder.schemas.conversation import (
    AssistantMessage,
    Note,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
)
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import ReplyStopped
from clio_coder.schemas.sessions import Notice, Session
from clio_coder.schemas.tools import CallTool

MOST_NUDGES = 2
MOST_CONTINUATIONS = 3
MAX_VERIFY_ROUNDS = 5
MAX_CONCURRENT_CALLS = 8
SETTLE_SECONDS = 1


class Turn:
    def __init__(self, conversation: Conversation, message: UserMessage, must_pass: str) -> None:
        self.id = os.urandom(6).hex()
        self.inbox: list[UserMessage | Note] = []
        """What came in meanwhile. It joins the history between steps, never inside one."""
        self.has_news = False
        """Whether the inbox holds something that the model must hear before the turn ends."""
        self._queued: list[tuple[str, list[UserMessage | Note]]] = []
        self.partial_reply = self.partial_thinking = ""
        self._has_begun = False
        self._conversation, self._bus = conversation, conversation.bus
        self._message, self._must_pass = message, must_pass
        self._words = message.typed or ""
        """What the user has typed in this turn."""
        self._start = 0
        self._requester = Requester(conversation)
        self._scope = trio.CancelScope()
        self._halt_reason = ""
        self._stretch = Stretch()
        self._answer = ""
        self._calls = self._nudges = self._continuations = self._failed_checks = 0

    def stop(self, reason: str = "") -> None:
        self._halt_reason = self._halt_reason or reason
        self._scope.cancel()

    def queue(self, typed: str, entries: list[UserMessage | Note]) -> None:
        self._queued.append((typed, entries))
        self.inbox += entries

    def withdraw(self, typed: str) -> bool:
        for queued in reversed(self._queued):
            if queued[0] == typed:
                self._queued = [other for other in self._queued if other is not queued]
                self.inbox = [e for e in self.inbox if not any(e is own for own in queued[1])]
                return True
        return False

    async def run(self) -> TurnOutcome:
        began, session_id = trio.current_time(), self._conversation.id
        self._bus.publish(TurnStarted(session_id, self.id))
        ending: Ending = "interrupted"
        error, stop = "", None
        try:
            with self._scope:
                await self._begin()
                while await self._step():
                    await trio.lowlevel.checkpoint_if_cancelled()
                ending = "done"
            if self._halt_reason and ending != "done":
                ending, error = "halted", self._halt_reason
        except Exception as failure:
            cause = root_cause(failure)
            ending = cause.ending if isinstance(cause, LimitReached) else "failed"
            error = describe(failure)
            stop = cause.stop if isinstance(cause, ReplyStopped) else None
        finally:
            if ending != "done":
                await self._leave_in_order(Unfinished(ending, error))
            usage = self._requester.usage
            seconds = trio.current_time() - began
            outcome = TurnOutcome(ending, self._answer, error, usage, self._calls, seconds, stop)
            self._bus.publish(TurnEnded(session_id, self.id, outcome))
        return outcome

    async def _begin(self) -> None:
        conversation = self._conversation
        session = await conversation.session()
        await conversation.settle()
        entries = await take_in(self._bus, session, self.id, self._message, starts_turn=True)
        await conversation.tell_news(session)
        self._start = conversation.length
        await conversation.record(*entries)
        self._has_begun = True
        self.inbox += await conversation.new_instructions(
            session, mentioned_files(session, self._words)
        )
        if self._must_pass:
            self.inbox.append(Note(f"The task is done only once this passes: {self._must_pass}"))

    async def _step(self) -> bool:
        """Get one reply and act on it. Return whether the turn goes on."""
        await self._empty_inbox()
        session = await self._conversation.session()
        await check_cost(self._bus, session)
        if await self._needs_guidance(session):
            return await self._guided_step(session)
        reply = await self._requester.next_reply(session)
        await self._record_reply(reply)
        if reply.calls:
            self._nudges, self._answer = 0, ""
            await self._run_calls(reply)
            return True
        self._answer += reply.text
        if nudge := self._nudge_for(reply):
            self.inbox.append(Note(nudge))
            return True
        return await self._goes_on(session)

    async def _record_reply(self, reply: AssistantMessage) -> None:
        await self._conversation.record(reply)
        # A stop just now must not record the same words again, as a reply that was cut short.
        with trio.CancelScope(shield=True):
            await self._bus.caught_up()
        self.partial_reply = self.partial_thinking = ""
        self._stretch.count_usage(reply.usage)

    async def _goes_on(self, session: Session, *, is_guided: bool = False) -> bool:
        is_finished = not self.has_news and await self._is_finished(session)
        if is_finished and await self._is_checked(session, is_guided) and not self.has_news:
            await self._empty_inbox()
            return False
        self._answer = ""
        return True

    async def _needs_guidance(self, session: Session) -> bool:
        conversation = self._conversation
        if not self._bus.serves(NeedsGuidance) or conversation.required_tool:
            return False
        await conversation.preamble(session)
        route = await self._requester.route(session, conversation.tokens)
        return await self._bus.request(NeedsGuidance(session, route, conversation.bad_calls))

    async def _guided_step(self, session: Session) -> bool:
        from clio_coder.builtin_plugins.agent.guided import GuidedWork, UserSpoke

        work = GuidedWork(self._conversation, self._requester, self._record_reply, self._call)
        task = self._words or self._message.text
        try:
            answer = await work.run(session, task, self._must_pass, self._has_steering)
        except UserSpoke:
            return True
        self._answer = answer.text
        if answer.has_failed:
            raise LimitReached("checks_failed", "The checks still fail.")
        return await self._goes_on(session, is_guided=True)

    async def _is_checked(self, session: Session, is_guided: bool) -> bool:
        """Send the model back to a check that fails, and raise once that is futile."""
        if not (self._must_pass or (self._words and self._bus.serves(CheckWork))):
            return True
        request = CheckWork(session, self.id, self._words, self._must_pass, self._start)
        failed = await self._bus.request(request)
        if failed is None or self._has_steering():
            return not self._has_steering()
        self._failed_checks += 1
        # A guided model has had all its tries.
        if is_guided or self._failed_checks > (MAX_VERIFY_ROUNDS if self._must_pass else 1):
            self._answer = f"{self._answer}\n\n{failed.summary}".lstrip()
            raise LimitReached("checks_failed", failed.summary)
        advice = "Fix the cause. If you can't, say so in your answer."
        self.inbox.append(Note(f"{failed.summary} {advice}\n{failed.output}"))
        self._bus.publish(Notice(session.id, f"{failed.summary} The model goes on.", "warning"))
        return False

    async def _run_calls(self, reply: AssistantMessage) -> None:
        conversation = self._conversation
        for calls in _batches(reply.calls, conversation.concurrent_tools):
            await trio.lowlevel.checkpoint_if_cancelled()
            if self._has_steering():
                # The words may be "don't", and neither the model nor the judge has heard them yet.
                skipped = ToolResult("Not run: the user spoke first.", is_error=True)
                results = (ToolMessage(call.id, call.name, skipped, "not_run") for call in calls)
                await conversation.record(*results)
                continue
            for call, message in zip(calls, await self._call_together(calls), strict=True):
                await self._note_result(call, message)

    async def _call_together(self, calls: list[ToolCall]) -> list[ToolMessage]:
        if len(calls) == 1:
            return [await self._call(calls[0])]
        messages: list[ToolMessage] = []

        async def run(request: CallTool, recorded: trio.Event) -> None:
            try:
                messages.append(await self._bus.request(request))
            finally:
                recorded.set()

        session, before = await self._conversation.session(), None
        async with trio.open_nursery() as nursery:
            for call in calls:
                try:
                    self._count_call(session)
                except LimitReached as limit:
                    reached = limit
                    break
                recorded = trio.Event()
                nursery.start_soon(
                    run, CallTool(session, call, self.id, record_after=before), recorded
                )
                before = recorded.wait
        if len(messages) < len(calls):
            raise reached
        return messages

    async def _note_result(self, call: ToolCall, message: ToolMessage) -> None:
        conversation = self._conversation
        conversation.bad_calls = conversation.bad_calls + 1 if message.status == "not_run" else 0
        if message.status == "done" and (names := paths_named_in(call)):
            self.inbox += await conversation.new_instructions(await conversation.session(), names)
        if warning := self._stretch.count_call(call, message):
            self.inbox.append(Note(warning))
            self._bus.publish(Notice(conversation.id, "The model repeated a call.", "warning"))

    async def _call(self, call: ToolCall, is_read_only: bool = False) -> ToolMessage:
        session = await self._conversation.session()
        if is_read_only:
            session = replace(session, authority=replace(session.authority, read_only=True))
        self._count_call(session)
        return await self._bus.request(CallTool(session, call, self.id))

    def _count_call(self, session: Session) -> None:
        self._stretch.check(session, self._calls)
        self._calls += 1

    def _nudge_for(self, reply: AssistantMessage) -> str | None:
        """Return what to tell a model that gave no whole answer, or raise once that is futile."""
        if reply.stop == "refusal":
            raise ReplyStopped(
                f"{reply.model} declined to answer, so it won't be sent that turn again. Reword "
                "the task. If it still declines, go further back with /rewind.",
                "refusal",
            )
        if reply.text.strip() and reply.stop != "length":
            return None
        self._nudges += 1
        was_cut = reply.stop == "length"
        if self._nudges <= MOST_NUDGES:
            return (
                "Your reply hit the output limit. Go on from where it stopped, briefly."
                if was_cut
                else "Your reply was empty. Call a tool, or give your answer."
            )
        problem = "hit its output limit" if was_cut else "gave no answer"
        text = (
            f"{reply.model} {problem} {self._nudges} times in a row. Try again, or another model."
        )
        raise ReplyStopped(text, "length") if was_cut else UserError(text)

    async def _is_finished(self, session: Session) -> bool:
        if self._has_steering():
            return False
        refusal = (await self._bus.check(FinishTurn(session, self.id, self._answer))).refusal
        if refusal and not refusal.hard and self._continuations < MOST_CONTINUATIONS:
            self._continuations += 1
            self.inbox.append(Note(refusal.reason))
            return False
        if refusal:
            self._bus.publish(Notice(session.id, refusal.reason, "warning"))
        return not self._has_steering()

    def _has_steering(self) -> bool:
        return any(isinstance(entry, UserMessage) for entry in self.inbox)

    async def _empty_inbox(self) -> None:
        if self._has_steering():
            self._stretch = Stretch()
        entries, self.inbox, self._queued, self.has_news = self.inbox, [], [], False
        typed = (entry.typed for entry in entries if isinstance(entry, UserMessage))
        self._words = "\n".join(filter(None, (self._words, *typed)))
        await self._conversation.record(*entries)

    async def _leave_in_order(self, how: Unfinished) -> None:
        with trio.move_on_after(SETTLE_SECONDS, shield=True):
            await self._bus.caught_up()
        # If the disk is full or the session is closed, the next turn settles what is left.
        with trio.CancelScope(shield=True), suppress(OSError, UserError):
            await self._conversation.settle(self.partial_reply, self.partial_thinking)
            await self._empty_inbox()
            if self._has_begun:
                await self._conversation.record_unfinished(how)


def _batches(calls: Iterable[ToolCall], concurrent: frozenset[str]) -> Iterator[list[ToolCall]]:
    """Group neighbours that only read. Any other call stands alone."""
    for is_read, group in groupby(calls, lambda call: call.name in concurrent):
        while batch := list(islice(group, MAX_CONCURRENT_CALLS if is_read else 1)):
            yield batch
