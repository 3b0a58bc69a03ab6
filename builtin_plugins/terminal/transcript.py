"""The conversation, as lines on their way into the scrollback."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from rich.console import Group, RenderableType

from clio_coder.builtin_plugins.common.conversation import standing, unfinished_in
from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.terminal import ink
from clio_coder.builtin_plugins.terminal.calls import finished_call, summary_of
from clio_coder.builtin_plugins.terminal.ink import MUTED, Hanging, Verbatim, words
from clio_coder.builtin_plugins.terminal.markdown import Stream
from clio_coder.builtin_plugins.terminal.nodes import titled
from clio_coder.builtin_plugins.terminal.prelude import PROMPT
from clio_coder.builtin_plugins.terminal.screen import Screen
from clio_coder.schemas import conversation as entries
from clio_coder.schemas.agent import TurnOutcome
from clio_coder.schemas.views import Code, Diff, Label, Markdown, View

MOST_ECHOED, MOST_ECHOED_LINES, THINKING_ROWS, MOST_TITLE = 4000, 12, 2, 400
REPLAYED_MESSAGES = 40
TYPED_CALL = "typed_"
"""How the id of a `!command` starts."""
LEVELS = {"info": ("· ", MUTED), "warning": ("! ", ink.WARNING), "error": ("✗ ", ink.BAD)}
ENDINGS = {
    "done": ("Done", MUTED),
    "interrupted": ("Stopped", ink.WARNING),
    "failed": ("Failed", ink.BAD),
    "checks_failed": ("Not done", ink.BAD),
}
Body = Code | Diff | Label | Markdown


class Folded(NamedTuple):
    """What `/view` can open."""

    title: str
    body: Body


class Transcript:
    def __init__(self, screen: Screen, on_write: Callable[[], None]) -> None:
        self.has_echoed = False
        """Whether the next message of the user's is on the screen already."""
        self.is_folding = True
        self.folded: dict[str, Folded] = {}
        """By number."""
        self.summaries: dict[str, str] = {}
        """What to show of each call that has no result yet."""
        self._screen, self._on_write = screen, on_write
        self._lines: list[str] = []
        self._is_after_gap = False
        self._stream: Stream | None = None
        self._thinking = ""
        self._has_streamed = False

    def take_lines(self) -> list[str]:
        lines, self._lines = self._lines, []
        return lines

    def add(self, *parts: RenderableType) -> None:
        """Write a block of its own."""
        self._write([words(""), *parts])

    def _write(self, parts: Iterable[RenderableType]) -> None:
        width = self._screen.size.columns
        for part in parts:
            for text in ink.draw_for_scrollback(part, width):
                if text or not self._is_after_gap or isinstance(part, Verbatim):
                    self._lines.append(text)
                self._is_after_gap = not text
        self._on_write()

    def notice(self, text: str, level: str = "info") -> None:
        mark, style = LEVELS[level]
        self.add(Hanging(words(mark, style), words(text, style)))

    def echo(self, typed: str) -> None:
        shown = "\n".join(typed[:MOST_ECHOED].split("\n")[:MOST_ECHOED_LINES])
        parts = [words(shown, "bold")]
        if rest := typed[len(shown) :].removeprefix("\n"):
            number = self._keep("your message", Code(typed))
            more = counted(rest.count("\n") + 1, "more line")
            parts.append(words(f"… {more} · /view {number}", MUTED))
        self.add(Hanging(words(PROMPT, f"bold {ink.ACCENT}"), Group(*parts)))

    def card(self, view: View) -> None:
        margin = words("▎ ", ink.TONES[view.body.tone] or ink.ACCENT)
        self.add(Hanging(margin, titled(view), margin))

    def think(self, text: str) -> None:
        self._end_text()
        self._has_streamed = True
        self._thinking += text

    def say(self, text: str) -> None:
        self._end_thinking()
        self._has_streamed = True
        if self._stream is None:
            if not (text := text.lstrip("\n")):
                return
            self._stream = Stream()
            self.add()
        self._write(self._stream.feed(text))

    def end_reply(self) -> bool:
        """Return whether any of it was shown."""
        self._end_thinking()
        self._end_text()
        was_shown, self._has_streamed = self._has_streamed, False
        return was_shown

    def _end_text(self) -> None:
        if self._stream:
            self._write(self._stream.close())
            self._stream = None

    def _end_thinking(self) -> None:
        thought, self._thinking = self._thinking.strip(), ""
        if not thought:
            return
        number = self._keep("thinking", Label(thought))
        room = THINKING_ROWS * self._screen.size.columns - 30
        if self.is_folding and len(thought) > room:
            thought = f"{one_line(thought, max(room, 20))} /view {number}"
        self.add(_thought(" ".join(thought.split()) if self.is_folding else thought))

    def unfinished(self, width: int) -> list[str]:
        """Return the rows that may still change."""
        if self._stream:
            return [row for part in self._stream.unfinished() for row in ink.draw(part, width)]
        if tail := " ".join(self._thinking[-2000:].split()):
            return ["", *ink.draw(_thought(tail), width)[-THINKING_ROWS - 1 :]]
        return []

    def entry(self, entry: entries.Entry) -> None:
        match entry:
            case entries.UserMessage(typed="", images=()):
                pass
            case entries.UserMessage() if self.has_echoed:
                self.has_echoed = False
            case entries.UserMessage():
                self.echo(entry.typed or entry.text)
            case entries.AssistantMessage():
                self._reply(entry)
            case entries.ToolMessage():
                self._result(entry)
            case entries.Compacted():
                self.notice("The conversation so far was compacted.")
            case entries.Rewound():
                self.notice("The conversation went back to an earlier point.")

    def _reply(self, message: entries.AssistantMessage) -> None:
        if not self.end_reply():
            for block in message.blocks:
                if isinstance(block, entries.Thinking):
                    self.think(block.text)
                elif isinstance(block, entries.Text):
                    self.say(block.text)
            self.end_reply()
        self.summaries |= {call.id: summary_of(call) for call in message.calls}

    def _result(self, message: entries.ToolMessage) -> None:
        summary = self.summaries.pop(message.call_id, "")
        number = self._keep_result(message, summary)
        folds = self.is_folding and not message.call_id.startswith(TYPED_CALL)
        self.add(finished_call(message, summary, number, folds=folds))

    def replay(self, journal: Iterable[entries.Entry]) -> None:
        """Draw the end of a conversation that is being resumed."""
        messages = [
            entry
            for entry in standing(journal)
            if isinstance(entry, entries.ModelMessage) or unfinished_in(entry)
        ]
        if earlier := messages[:-REPLAYED_MESSAGES]:
            self.notice(f"{counted(len(earlier), 'earlier message')} · /view")
        for message in earlier:
            self._fold_away(message)
        for message in messages[-REPLAYED_MESSAGES:]:
            self.entry(message)
            if how := unfinished_in(message):
                self.notice(how.text, "error" if how.error else "warning")

    def _fold_away(self, entry: entries.Entry) -> None:
        """Keep a message for `/view` without drawing it."""
        match entry:
            case entries.UserMessage():
                typed = entry.typed or entry.text
                self._keep(PROMPT + typed, Code(typed))
            case entries.AssistantMessage():
                for block in entry.blocks:
                    if isinstance(block, entries.Thinking) and block.text:
                        self._keep("thinking", Label(block.text))
                if entry.text:
                    self._keep(entry.text, Markdown(entry.text))
                self.summaries |= {call.id: summary_of(call) for call in entry.calls}
            case entries.ToolMessage():
                self._keep_result(entry, self.summaries.pop(entry.call_id, ""))

    def _keep_result(self, message: entries.ToolMessage, summary: str) -> int:
        diff = message.result.details.get("diff")
        body = Diff(diff) if diff and isinstance(diff, str) else Code(message.result.text)
        return self._keep(f"{message.name} {summary}", body)

    def _keep(self, title: str, body: Body) -> int:
        number = len(self.folded) + 1
        self.folded[str(number)] = Folded(one_line(title[:MOST_TITLE]), body)
        return number

    def outcome(self, outcome: TurnOutcome) -> None:
        self.end_reply()
        self.has_echoed = False
        if outcome.error:
            self.notice(outcome.error, "error")
        word, style = ENDINGS.get(outcome.ending, ("Paused", ink.WARNING))
        tokens = ink.tokens(outcome.usage) if outcome.usage.total else ""
        facts = ink.dotted(ink.duration(outcome.seconds), counted(outcome.calls, "call"), tokens)
        self.add(words(word, style) + words(ink.DOT + facts, MUTED))


def _thought(text: str) -> RenderableType:
    return Hanging(words("∴ ", MUTED), words(text, f"{MUTED} italic"))
