"""The items that a window shows of a conversation and its workers."""

import itertools
import json
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from clio_coder.builtin_plugins.app.sockets import Feed
from clio_coder.builtin_plugins.common.conversation import unfinished_in
from clio_coder.builtin_plugins.common.text import cut_diff, head_and_tail, one_line
from clio_coder.schemas import conversation as entries
from clio_coder.schemas.agent import TurnEnded, Unfinished
from clio_coder.schemas.bus import Data
from clio_coder.schemas.conversation import Image, ToolCall, ToolMessage, UserMessage
from clio_coder.schemas.models import Delta
from clio_coder.schemas.sessions import Recorded, SessionClosed, SessionEvent
from clio_coder.schemas.tools import LIVE_OUTPUT_CHARACTERS, ToolOutput, ToolStarted
from clio_coder.schemas.views import Markdown, View

MAX_SHOWN_BYTES = 40_000
SUMMARY_ARGUMENTS = ("command", "path", "url", "pattern", "query", "tasks", "action")
CUT = "[… earlier output cut …]\n"
PAGE_ITEMS = 200
NO_ITEM = -1


class Item(Data, tag_field="kind"):
    pass


class UserItem(Item, tag="user"):
    text: str
    images: tuple[Image, ...] = ()
    state: str = "sent"
    """Or `waiting` until it is in the journal, or `unsent` if it never got there."""


class AnswerItem(Item, tag="answer"):
    body: Markdown
    thinking: str = ""


class NoticeItem(Item, tag="notice"):
    text: str
    level: str = "info"


class CardItem(Item, tag="card"):
    view: View


class CallItem(Item, tag="call"):
    name: str
    summary: str
    arguments: str
    status: str = "waiting"
    """Then `running`, and at last `failed`, `denied` or the status of its `ToolMessage`."""
    output: str = ""
    diff: str = ""
    lines: list[int] | None = None
    """How many the whole diff adds and removes."""
    images: tuple[Image, ...] = ()
    seconds: float = 0
    broke: str = ""

    @classmethod
    def from_call(cls, call: ToolCall, summary: str = "") -> "CallItem":
        arguments = json.dumps(dict(call.arguments), indent=2, ensure_ascii=False)
        summary = one_line(summary or _summary(call.arguments), 400)
        return cls(call.name, summary, head_and_tail(arguments, MAX_SHOWN_BYTES))

    @classmethod
    def started(cls, event: ToolStarted) -> "CallItem":
        summary = event.footprint.summary if event.footprint else ""
        return replace(cls.from_call(event.call, summary), status="running")

    def ended(self, message: ToolMessage) -> "CallItem":
        result = message.result
        status, output = _outcome(message)
        return replace(
            self,
            name=message.name,
            status=status,
            output=head_and_tail(output, MAX_SHOWN_BYTES),
            diff=cut_diff(str(result.details.get("diff") or ""), MAX_SHOWN_BYTES),
            lines=result.details.get("diff_lines"),
            broke=str(result.details.get("broke") or ""),
            images=result.images,
            seconds=message.seconds,
        )


def _outcome(message: ToolMessage) -> tuple[str, str]:
    """A refusal's text goes on to instruct the model, so the user gets its reason alone."""
    result = message.result
    if result.details.get("denied"):
        return "denied", "You denied this call."
    if message.status == "blocked" and (reason := result.details.get("reason")):
        return "blocked", f"{reason}\nRule: {message.rule}"
    failed = message.status == "done" and result.is_error
    return "failed" if failed else message.status, result.text


def _summary(arguments: Mapping[str, Any]) -> str:
    """The journal keeps no footprint, so a call from an earlier run is named by an argument."""
    found = next((arguments[name] for name in SUMMARY_ARGUMENTS if name in arguments), "")
    return "; ".join(map(str, found)) if isinstance(found, list) else str(found)


class Transcript:
    """A conversation's items, by number. A window gets the last ones, and asks for earlier ones."""

    def __init__(self, feed: Feed) -> None:
        self.length = 0
        """How many entries of the journal are folded in."""
        self._feed = feed
        self._numbers = itertools.count()
        self._items: dict[int, Item] = {}
        self._lengths: dict[int, int] = {}
        """The journal's length as each item came, which says what a rewind takes back."""
        self._unfinished_calls: dict[str, int] = {}
        self._cards: dict[tuple[str, str], int] = {}
        self._waiting: list[int] = []
        self._draft = self._cut_off = NO_ITEM
        self._awaits_reply = False
        self.ending: Unfinished | None = None
        """How the journal says that the last turn ended, if that wasn't done."""

    def whole(self) -> dict[str, object]:
        return self._keyed(self._items)

    def latest(self, before: int | None = None) -> dict[str, object]:
        """Return the feed's keys for the last items, and `earlier` if more come before them."""
        numbers = [number for number in self._items if before is None or number < before]
        shown = numbers[-PAGE_ITEMS:]
        earlier = {"before": shown[0]} if len(numbers) > len(shown) else None
        return {"earlier": earlier} | self._keyed(shown)

    def _keyed(self, numbers: Iterable[int]) -> dict[str, object]:
        return {f"item:{number}": self._items[number] for number in numbers}

    def add(self, item: Item) -> int:
        number = next(self._numbers)
        self._lengths[number] = self.length
        self._set(number, item)
        return number

    def record(self, entry: entries.Entry) -> None:
        match entry:
            case entries.UserMessage(typed="", images=()):
                self._awaits_reply = True
            case entries.UserMessage():
                if self._waiting:
                    self._drop(self._waiting.pop(0))
                self.add(UserItem(entry.text if entry.typed is None else entry.typed, entry.images))
                self._awaits_reply = True
            case entries.AssistantMessage():
                self._add_answer(entry)
            case entries.ToolMessage():
                if call := self._call(entry.call_id):
                    self._set(self._unfinished_calls.pop(entry.call_id), call.ended(entry))
            case entries.Compacted():
                self.add(NoticeItem("The conversation so far was summarised, to free context."))
            case entries.Rewound():
                self._rewind(entry.length)
            case _ if how := unfinished_in(entry):
                self._drop(self._cut_off)
                self.show_ending(how)
        self.length += 1

    def show_ending(self, how: Unfinished) -> None:
        self.ending, self._awaits_reply = how, False
        self.add(NoticeItem(how.text, "error" if how.error else "info"))

    def end_open_turn(self) -> None:
        """Mark a turn whose journal doesn't say how it ended, as after a kill."""
        if self._awaits_reply:
            notice = NoticeItem("This turn ended before it was finished.", "warning")
            self._cut_off, self._awaits_reply = self.add(notice), False

    def add_waiting(self, text: str, images: tuple[entries.Image, ...] = ()) -> None:
        """Show the user's words before the agent has taken them in."""
        self._waiting.append(self.add(UserItem(text, images, "waiting")))

    def withdraw(self, text: str) -> None:
        for number in reversed(self._waiting):
            if isinstance(item := self._items[number], UserItem) and item.text == text:
                self._waiting.remove(number)
                self._drop(number)
                break

    def add_delta(self, delta: Delta) -> None:
        if not isinstance(draft := self._items.get(self._draft), AnswerItem):
            draft = AnswerItem(Markdown(""))
            self._draft = self.add(draft)
        if delta.kind == "text":
            self._set(self._draft, replace(draft, body=Markdown(draft.body.text + delta.text)))
        else:
            self._set(self._draft, replace(draft, thinking=draft.thinking + delta.text))

    def discard_draft(self) -> None:
        self._drop(self._draft)
        self._draft = NO_ITEM

    def start_call(self, event: ToolStarted) -> None:
        if self._call(event.call.id):
            self._set(self._unfinished_calls[event.call.id], CallItem.started(event))

    def add_output(self, event: ToolOutput) -> None:
        if call := self._call(event.call_id):
            output = call.output + event.text
            if len(output) >= LIVE_OUTPUT_CHARACTERS:
                output = CUT + output.removeprefix(CUT)[-LIVE_OUTPUT_CHARACTERS:]
            self._set(self._unfinished_calls[event.call_id], replace(call, output=output))

    def show_card(self, view: View, *, in_place: bool) -> None:
        number = self._cards.get((view.owner, view.id), NO_ITEM)
        if in_place and number in self._items:
            self._set(number, CardItem(view))
        else:
            self._cards[view.owner, view.id] = self.add(CardItem(view))

    def clear_card(self, owner: str, view_id: str) -> None:
        self._drop(self._cards.pop((owner, view_id), NO_ITEM))

    def mark_unfinished(self) -> None:
        """Mark the messages and calls that still wait, now that no turn runs to finish them."""
        for number in [*self._waiting, *self._unfinished_calls.values()]:
            if isinstance(item := self._items.get(number), UserItem):
                self._set(number, replace(item, state="unsent"))
            elif isinstance(item, CallItem):
                self._set(number, replace(item, status="unknown"))
        self._waiting, self._draft = [], NO_ITEM

    def _add_answer(self, message: entries.AssistantMessage) -> None:
        thoughts = (block.text for block in message.blocks if isinstance(block, entries.Thinking))
        answer = AnswerItem(Markdown(message.text), "".join(thoughts))
        if not (message.text or answer.thinking):
            self.discard_draft()
        elif self._draft in self._items:
            self._set(self._draft, answer)
        else:
            self.add(answer)
        self._draft = NO_ITEM
        for call in message.calls:
            self._unfinished_calls[call.id] = self.add(CallItem.from_call(call))
        if message.stop == "interrupted":
            self.end_open_turn()
        else:
            self._awaits_reply, self._cut_off = bool(message.calls), NO_ITEM

    def _rewind(self, length: int) -> None:
        for number, length_then in list(self._lengths.items()):
            if length_then >= length:
                self._drop(number)
        self._awaits_reply = False

    def _call(self, call_id: str) -> CallItem | None:
        item = self._items.get(self._unfinished_calls.get(call_id, NO_ITEM))
        return item if isinstance(item, CallItem) else None

    def _set(self, number: int, item: Item) -> None:
        self._items[number] = item
        self._feed.broadcast(f"item:{number}", item)

    def _drop(self, number: int) -> None:
        if self._items.pop(number, None):
            del self._lengths[number]
            self._feed.broadcast(f"item:{number}", None)


class WorkerSummary(Data):
    id: str
    task: str = ""
    state: str = "running"
    """Or how its turn ended."""
    calls: int = 0
    doing: str = ""


class WorkerTracker:
    """Sends a worker's summary and finished calls to the feed of its conversation."""

    def __init__(self, feed: Feed, session_id: str) -> None:
        self.feed, self._summary = feed, WorkerSummary(session_id)
        self._running: dict[str, CallItem] = {}

    def apply(self, event: SessionEvent) -> None:
        summary = self._summary
        match event:
            case Recorded(entry=UserMessage(text)) if not summary.task:
                summary = replace(summary, task=one_line(text))
            case ToolStarted():
                call = self._running[event.call.id] = CallItem.started(event)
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
