"""Folds journal entries, and the events between them, into the items that a window shows."""

import itertools
from collections.abc import Iterable

from msgspec.structs import replace

from clio_coder.builtin_plugins.app.feed import Feed
from clio_coder.builtin_plugins.app.items import Answered, Called, Card, Item, Remark, Said
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.schemas import conversation as entries
from clio_coder.schemas.models import Delta
from clio_coder.schemas.tools import ToolOutput, ToolStarted
from clio_coder.schemas.views import Markdown, View

MOST_LIVE_OUTPUT = 8000
ITEMS_AT_A_TIME = 200
NO_ITEM = -1


class Transcript:
    """Items are numbered as they come. A window gets the last ones, and asks for earlier ones."""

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
        self._draft = NO_ITEM

    def whole(self) -> dict[str, object]:
        return self._keyed(self._items)

    def latest(self, before: int | None = None) -> dict[str, object]:
        """Return the feed's keys for the last items, and `earlier` if more come before them."""
        numbers = [number for number in self._items if before is None or number < before]
        shown = numbers[-ITEMS_AT_A_TIME:]
        earlier = {"before": shown[0]} if len(numbers) > len(shown) else None
        return {"earlier": earlier} | self._keyed(shown)

    def _keyed(self, numbers: Iterable[int]) -> dict[str, object]:
        return {f"item:{number}": self._items[number] for number in numbers}

    def add(self, item: Item) -> int:
        number = next(self._numbers)
        self._lengths[number] = self.length
        self._set(number, item)
        if isinstance(item, Said):
            self._show_title()
        return number

    def record(self, entry: entries.Entry) -> None:
        match entry:
            case entries.UserMessage():
                if self._waiting:
                    self._drop(self._waiting.pop(0))
                self.add(Said(entry.text if entry.typed is None else entry.typed, entry.images))
            case entries.AssistantMessage():
                self._answer(entry)
            case entries.ToolMessage():
                if call := self._call(entry.call_id):
                    self._set(self._unfinished_calls.pop(entry.call_id), call.ended(entry))
            case entries.Compacted():
                self.add(Remark("The conversation so far was summarised, to free context."))
            case entries.Rewound():
                self._rewind(entry.length)
        self.length += 1

    def expect(self, text: str) -> None:
        """Show the user's words before the agent has taken them in."""
        self._waiting.append(self.add(Said(text, state="waiting")))

    def grow(self, delta: Delta) -> None:
        if not isinstance(draft := self._items.get(self._draft), Answered):
            draft = Answered(Markdown(""))
            self._draft = self.add(draft)
        if delta.kind == "text":
            self._set(self._draft, replace(draft, body=Markdown(draft.body.text + delta.text)))
        else:
            self._set(self._draft, replace(draft, thinking=draft.thinking + delta.text))

    def void_draft(self) -> None:
        self._drop(self._draft)
        self._draft = NO_ITEM

    def start_call(self, event: ToolStarted) -> None:
        if self._call(event.call.id):
            self._set(self._unfinished_calls[event.call.id], Called.started(event))

    def add_output(self, event: ToolOutput) -> None:
        if call := self._call(event.call_id):
            output = (call.output + event.text)[-MOST_LIVE_OUTPUT:]
            self._set(self._unfinished_calls[event.call_id], replace(call, output=output))

    def show_card(self, view: View, *, in_place: bool) -> None:
        number = self._cards.get((view.owner, view.id), NO_ITEM)
        if in_place and number in self._items:
            self._set(number, Card(view))
        else:
            self._cards[view.owner, view.id] = self.add(Card(view))

    def clear_card(self, owner: str, view_id: str) -> None:
        self._drop(self._cards.pop((owner, view_id), NO_ITEM))

    def settle(self) -> None:
        """No turn is running, so whatever still waits for one will not come."""
        for number in [*self._waiting, *self._unfinished_calls.values()]:
            if isinstance(item := self._items.get(number), Said):
                self._set(number, replace(item, state="unsent"))
            elif isinstance(item, Called):
                self._set(number, replace(item, status="unknown"))
        self._waiting, self._draft = [], NO_ITEM

    def _answer(self, message: entries.AssistantMessage) -> None:
        thoughts = (block.text for block in message.blocks if isinstance(block, entries.Thinking))
        answer = Answered(Markdown(message.text), "".join(thoughts))
        if not (message.model and (message.text or answer.thinking)):
            self.void_draft()
        elif self._draft in self._items:
            self._set(self._draft, answer)
        else:
            self.add(answer)
        self._draft = NO_ITEM
        for call in message.calls:
            self._unfinished_calls[call.id] = self.add(Called.of(call))

    def _rewind(self, length: int) -> None:
        for number, length_then in list(self._lengths.items()):
            if length_then >= length:
                self._drop(number)
        self._show_title()

    def _show_title(self) -> None:
        first = next((item for item in self._items.values() if isinstance(item, Said)), None)
        self._feed.put("title", first and one_line(first.text))

    def _call(self, call_id: str) -> Called | None:
        item = self._items.get(self._unfinished_calls.get(call_id, NO_ITEM))
        return item if isinstance(item, Called) else None

    def _set(self, number: int, item: Item) -> None:
        self._items[number] = item
        self._feed.flash(f"item:{number}", item)

    def _drop(self, number: int) -> None:
        if self._items.pop(number, None):
            del self._lengths[number]
            self._feed.flash(f"item:{number}", None)
