"""One turn: prepare the prompt, ask the model and run its calls, up to an answer or a limit."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby, islice
from urllib.parse import unquote

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.agent.compaction import Requester
from clio_coder.builtin_plugins.agent.conversation import Conversation
from clio_coder.builtin_plugins.agent.guided import GuidedWork, UserSpoke
from clio_coder.builtin_plugins.agent.limits import LimitReached, LoopDetector, check_cost
from clio_coder.builtin_plugins.agent.system_prompt import paths_named_in
from clio_coder.builtin_plugins.common.fs import absolute_path
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe, root_cause
from clio_coder.schemas.agent import (
    Ending,
    FinishTurn,
    NeedsGuidance,
    PrepareForPrompt,
    SubmitPrompt,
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
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.sessions import Notice, Session
from clio_coder.schemas.tools import CallTool

MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')
MAX_MENTIONS = 20
IMAGE_PATH = re.compile(
    r"""(?i)(?<!\S)(?:(['"])([^'"\n]{1,999}\.(?:png|jpe?g|gif|webp))\1"""
    r"|((?:file://|~|\.{0,2}/)(?:\\.|[^\s\\]){1,999}?\.(?:png|jpe?g|gif|webp))(?![\w/]|\.\w))"
)
"""An image's path, as a terminal pastes a dropped file: quoted, escaped, or as an address."""
MAX_NUDGES = 2
MAX_CONTINUATIONS = 3
MAX_VERIFY_ROUNDS = 5
MAX_CONCURRENT_CALLS = 8
CATCH_UP_SECONDS = 1


async def prepare_prompt(
    bus: Bus, session: Session, turn_id: str, message: UserMessage, *, starts_turn: bool
) -> list[UserMessage | Note]:
    """Redact a message, pass it by the guards and attach its files. Return what to record."""

    async def redacted(text: str) -> str:
        return await bus.request(Redact(session.settings, session.workspace, encodable(text)))

    text = await redacted(message.text)
    typed = message.typed and await redacted(message.typed)
    prompt = session, turn_id, text, typed is not None, starts_turn
    await bus.poll(PrepareForPrompt(*prompt))
    outcome = await bus.check(SubmitPrompt(*prompt))
    if outcome.refusal:
        raise UserError(f"The message was not sent. {outcome.refusal.reason}")
    message = UserMessage(outcome.gate.text, message.images, typed)
    for name in mentioned_files(session, typed or ""):
        message = await _with_file(bus, session, turn_id, message, name)
    return [message, *map(Note, outcome.gate.notes)]


def mentioned_files(session: Session, typed: str) -> list[str]:
    names = []
    for quoted, bare in MENTION.findall(typed):
        forms = [quoted] if quoted else [bare, bare.rstrip(".,;:!?)'\"")]
        names += [form for form in forms if os.path.isfile(absolute_path(session.workspace, form))][
            :1
        ]
    pasted = [
        quoted or re.sub(r"\\(.)", r"\1", bare) for _, quoted, bare in IMAGE_PATH.findall(typed)
    ]
    if re.search(r"(?i)\.(png|jpe?g|gif|webp)\s*\Z", typed):
        pasted.append(typed.strip())
    for name in pasted:
        path = unquote(name.removeprefix("file://")) if name.startswith("file://") else name
        if "\0" not in path and os.path.isfile(absolute_path(session.workspace, path)):
            names.append(path)
    return list(dict.fromkeys(names))[:MAX_MENTIONS]


async def _with_file(
    bus: Bus, session: Session, turn_id: str, message: UserMessage, name: str
) -> UserMessage:
    # The read takes the path of any other, so secrets stay out and guards have their say. Only the
    # list of the model's tools doesn't apply, since it is the user who asks.
    reader = replace(session, authority=replace(session.authority, tools=None))
    call = ToolCall(f"mention_{os.urandom(4).hex()}", "read", {"path": name})
    result = (await bus.request(CallTool(reader, call, turn_id))).result
    text = f'{message.text}\n\n<file path="{name}">\n{result.text}\n</file>'
    return replace(message, text=text, images=message.images + result.images)


class Turn:
    """The agent's loop for one message, with any that the user adds while it runs."""

    def __init__(self, conversation: Conversation, message: UserMessage, must_pass: str) -> None:
        self.id = os.urandom(6).hex()
        self.inbox: list[UserMessage | Note] = []
        """What came in meanwhile. It joins the history between steps, never inside one."""
        self.has_urgent_note = False
        """Whether the inbox holds something that the model must hear before the turn ends."""
        self._queued: list[tuple[str, list[UserMessage | Note]]] = []
        self.partial_reply = self.partial_thinking = ""
        self._has_begun = False
        self._conversation, self._bus = conversation, conversation.bus
        self._message, self._must_pass = message, must_pass
        self._typed = message.typed or ""
        """What the user has typed in this turn."""
        self._start = 0
        """How long the journal was before this turn."""
        self._requester = Requester(conversation)
        self._scope = trio.CancelScope()
        self._halt_reason = ""
        self._loop_detector = LoopDetector()
        self._answer = ""
        self._bad_replies = 0
        """How many of the latest replies in a row held nothing but malformed calls."""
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
                await self._record_early_end(Unfinished(ending, error))
            usage = self._requester.usage
            seconds = trio.current_time() - began
            outcome = TurnOutcome(ending, self._answer, error, usage, self._calls, seconds, stop)
            self._bus.publish(TurnEnded(session_id, self.id, outcome))
        return outcome

    async def _begin(self) -> None:
        conversation = self._conversation
        session = await conversation.session()
        await conversation.close_unfinished()
        entries = await prepare_prompt(self._bus, session, self.id, self._message, starts_turn=True)
        await conversation.note_changes(session)
        self._start = conversation.length
        await conversation.record(*entries)
        self._has_begun = True
        mentioned = mentioned_files(session, self._typed)
        self.inbox += await conversation.new_instructions(session, mentioned)
        if self._must_pass:
            self.inbox.append(Note(f"The task is done only once this passes: {self._must_pass}"))

    async def _step(self) -> bool:
        """Get one reply and act on it. Return whether the turn goes on."""
        await self._record_inbox()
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
        return await self._should_continue(session)

    async def _record_reply(self, reply: AssistantMessage) -> None:
        await self._conversation.record(reply)
        # A stop just now must not record the same words again, as a reply that was cut short.
        with trio.CancelScope(shield=True):
            await self._bus.caught_up()
        self.partial_reply = self.partial_thinking = ""
        self._loop_detector.count_usage(reply.usage)

    async def _should_continue(self, session: Session, *, is_guided: bool = False) -> bool:
        is_finished = not self.has_urgent_note and await self._is_finished(session)
        is_done = is_finished and await self._passes_checks(session, is_guided)
        if is_done and not self.has_urgent_note:
            await self._record_inbox()
            return False
        self._answer = ""
        return True

    async def _needs_guidance(self, session: Session) -> bool:
        conversation = self._conversation
        if not self._bus.serves(NeedsGuidance) or conversation.required_tool:
            return False
        await conversation.preamble(session)
        route = await self._requester.route(session, conversation.tokens)
        return await self._bus.request(NeedsGuidance(session, route, self._bad_replies))

    async def _guided_step(self, session: Session) -> bool:
        work = GuidedWork(self._conversation, self._requester, self._record_reply, self._call)
        task = self._typed or self._message.text
        try:
            answer = await work.run(session, task, self._must_pass, self._has_steering)
        except UserSpoke:
            return True
        self._answer = answer.text
        if answer.has_failed:
            raise LimitReached("checks_failed", "The checks still fail.")
        return await self._should_continue(session, is_guided=True)

    async def _passes_checks(self, session: Session, is_guided: bool) -> bool:
        """Send the model back to a check that fails, and raise once that is futile."""
        if not (self._must_pass or (self._typed and self._bus.serves(CheckWork))):
            return True
        request = CheckWork(session, self.id, self._typed, self._must_pass, self._start)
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
        self._bad_replies += 1
        for calls in _batches(reply.calls, conversation.concurrent_tools):
            await trio.lowlevel.checkpoint_if_cancelled()
            if self._has_steering():
                # The words may be "don't", and neither the model nor the judge has heard them yet.
                skipped = ToolResult("Not run: the user spoke first.", is_error=True)
                results = (ToolMessage(call.id, call.name, skipped, "not_run") for call in calls)
                await conversation.record(*results)
                self._bad_replies = 0
                continue
            for call, message in zip(calls, await self._call_concurrently(calls), strict=True):
                await self._after_call(call, message)

    async def _call_concurrently(self, calls: list[ToolCall]) -> list[ToolMessage]:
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
                request = CallTool(session, call, self.id, record_after=before)
                nursery.start_soon(run, request, recorded)
                before = recorded.wait
        if len(messages) < len(calls):
            raise reached
        return messages

    async def _after_call(self, call: ToolCall, message: ToolMessage) -> None:
        conversation = self._conversation
        if message.status != "not_run":
            self._bad_replies = 0
        if message.status == "done" and (names := paths_named_in(call)):
            self.inbox += await conversation.new_instructions(await conversation.session(), names)
        if warning := self._loop_detector.count_call(call, message):
            self.inbox.append(Note(warning))
            self._bus.publish(Notice(conversation.id, "The model repeated a call.", "warning"))

    async def _call(self, call: ToolCall, is_read_only: bool = False) -> ToolMessage:
        session = await self._conversation.session()
        if is_read_only:
            session = replace(session, authority=replace(session.authority, read_only=True))
        self._count_call(session)
        return await self._bus.request(CallTool(session, call, self.id))

    def _count_call(self, session: Session) -> None:
        self._loop_detector.check(session, self._calls)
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
        if self._nudges <= MAX_NUDGES:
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
        if refusal and not refusal.hard and self._continuations < MAX_CONTINUATIONS:
            self._continuations += 1
            self.inbox.append(Note(refusal.reason))
            return False
        if refusal:
            self._bus.publish(Notice(session.id, refusal.reason, "warning"))
        return not self._has_steering()

    def _has_steering(self) -> bool:
        return any(isinstance(entry, UserMessage) for entry in self.inbox)

    async def _record_inbox(self) -> None:
        if self._has_steering():
            self._loop_detector = LoopDetector()
        entries, self.inbox, self._queued, self.has_urgent_note = self.inbox, [], [], False
        typed = (entry.typed for entry in entries if isinstance(entry, UserMessage))
        self._typed = "\n".join(filter(None, (self._typed, *typed)))
        await self._conversation.record(*entries)

    async def _record_early_end(self, how: Unfinished) -> None:
        with trio.move_on_after(CATCH_UP_SECONDS, shield=True):
            await self._bus.caught_up()
        # If the disk is full or the session is closed, the next turn closes what is left.
        with trio.CancelScope(shield=True), suppress(OSError, UserError):
            await self._conversation.close_unfinished(self.partial_reply, self.partial_thinking)
            await self._record_inbox()
            if self._has_begun:
                await self._conversation.record_unfinished(how)


def _batches(calls: Iterable[ToolCall], concurrent: frozenset[str]) -> Iterator[list[ToolCall]]:
    """Group neighbours that only read. Any other call stands alone."""
    for is_read, group in groupby(calls, lambda call: call.name in concurrent):
        while batch := list(islice(group, MAX_CONCURRENT_CALLS if is_read else 1)):
            yield batch
