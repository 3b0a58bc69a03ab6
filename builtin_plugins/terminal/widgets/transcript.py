"""The conversation and its tool calls, as lines on their way into the scrollback."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.text import Text

from clio_coder.builtin_plugins.common.conversation import current_entries, unfinished_in
from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.terminal.render import styles
from clio_coder.builtin_plugins.terminal.render.markup import MarkdownStream, diff_lines
from clio_coder.builtin_plugins.terminal.render.nodes import titled
from clio_coder.builtin_plugins.terminal.render.styles import BAD, MUTED, Hanging, line, styled
from clio_coder.builtin_plugins.terminal.screen import PROMPT, Screen
from clio_coder.schemas import conversation as entries
from clio_coder.schemas.agent import TurnOutcome
from clio_coder.schemas.conversation import ToolCall, ToolMessage
from clio_coder.schemas.tools import Footprint
from clio_coder.schemas.views import Code, Diff, Label, Markdown, View

FOLDED_LINES, FOLDED_DIFF_LINES, MAX_SUMMARY = 4, 14, 240
MAX_WHOLE, MAX_WHOLE_ERROR = 240, 1000
"""A few lines of no more characters than this are wrapped. Others are cut at the screen's edge."""
MAX_IN_A_ROW = 500
QUIET_TOOLS = {"read", "web_fetch", "gateway", "tasks"}
"""What these return is for the model. The row says how much, and `/view` has it."""
CALL_ENDINGS = {"stopped": "stopped", "not_run": "not run", "unknown": "outcome unknown"}
MAX_ECHOED, MAX_ECHOED_LINES, THINKING_ROWS, MAX_TITLE = 4000, 12, 2, 400
REPLAYED_MESSAGES = 40
TYPED_CALL = "typed_"
"""How the id of a `!command` starts."""
LEVELS = {"info": ("· ", MUTED), "warning": ("! ", styles.WARNING), "error": ("✗ ", BAD)}
ENDINGS = {
    "done": ("Done", MUTED),
    "interrupted": ("Stopped", styles.WARNING),
    "failed": ("Failed", BAD),
    "checks_failed": ("Not done", BAD),
}
Body = Code | Diff | Label | Markdown


def summary_of(call: ToolCall, footprint: Footprint | None = None) -> str:
    if footprint and footprint.summary:
        return footprint.summary
    named = (call.arguments.get(name) for name in ("command", "pattern", "path", "url"))
    return next((v for v in (*named, *call.arguments.values()) if isinstance(v, str)), "")


def _finished_call(message: ToolMessage, summary: str, number: int, *, folds: bool) -> Group:
    result = message.result
    is_bad = result.is_error or message.status != "done"
    short = one_line(summary, MAX_SUMMARY)
    head = styled(message.name, "bold") + styled(f" {short}".rstrip())
    head += styled(f"  {_facts(message)}".rstrip(), BAD if is_bad else MUTED)
    mark = styled("✗ ", BAD) if is_bad else styled("● ", styles.GOOD)
    margin = styled("  │ ", MUTED)
    output = (Hanging(margin, text, margin) for text in _output(message, number, folds))
    return Group(Hanging(mark, head), *output)


def _facts(message: ToolMessage) -> str:
    if message.result.details.get("denied"):
        return "denied by you"
    if message.status == "blocked":
        return f"blocked by rule {message.rule}"
    details = message.result.details
    code, lines = details.get("exit_code"), details.get("lines")
    if not isinstance(lines, int):
        lines = 0 if details.get("diff") else len(message.result.text.splitlines())
        lines = lines if lines > 1 else 0
    return styles.dotted(
        CALL_ENDINGS.get(message.status, ""),
        "" if code is None else f"exit {code}",
        counted(lines, "line") if lines else "",
        f"{message.seconds:.1f}s" if code is not None or message.seconds >= 0.5 else "",
    )


def _output(message: ToolMessage, number: int, folds: bool) -> Sequence[Text]:
    result = message.result
    if result.details.get("denied"):
        return []
    if message.status == "blocked":
        return [styled(str(result.details.get("reason", result.text)))]
    if isinstance(diff := result.details.get("diff"), str) and diff:
        lines = diff_lines(diff, names_files=False)
        if folds:
            lines = _folded(lines, len(lines), FOLDED_DIFF_LINES, number)
        problems = result.details.get("broke", "").splitlines()
        return lines + [styled(text, styles.WARNING) for text in problems]
    is_quiet = folds and message.name in QUIET_TOOLS and not result.is_error
    if is_quiet or result.text == "(no output)":
        return []
    texts = result.text.rstrip().split("\n")
    limit = MAX_WHOLE_ERROR if result.is_error else MAX_WHOLE
    if not folds or (len(texts) <= FOLDED_LINES and len(result.text) <= limit):
        return [styled(text, MUTED) for text in texts]
    # A command says how it went at its end.
    from_end = "exit_code" in result.details
    kept = texts[-FOLDED_LINES - 1 :] if from_end else texts[: FOLDED_LINES + 1]
    lines = [styled(text[:MAX_IN_A_ROW], MUTED) for text in kept]
    return _folded(lines, len(texts), FOLDED_LINES, number, from_end=from_end)


def _folded(
    lines: list[Text], total: int, limit: int, number: int, *, from_end: bool = False
) -> list[Text]:
    if total > limit + 1:
        more = styled(f"… {total - limit:,} more lines · /view {number}", MUTED)
        lines = [more, *lines[-limit:]] if from_end else [*lines[:limit], more]
    return [line(text) for text in lines]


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
        self._stream: MarkdownStream | None = None
        self._thinking = ""
        self._has_streamed = False

    def take_lines(self) -> list[str]:
        lines, self._lines = self._lines, []
        return lines

    def add(self, *parts: RenderableType) -> None:
        """Write a block of its own."""
        self._write([styled(""), *parts])

    def _write(self, parts: Iterable[RenderableType]) -> None:
        width = self._screen.size.columns
        for part in parts:
            for text in styles.draw_for_scrollback(part, width):
                if text or not self._is_after_gap or isinstance(part, styles.Verbatim):
                    self._lines.append(text)
                self._is_after_gap = not text
        self._on_write()

    def notice(self, text: str, level: str = "info") -> None:
        mark, style = LEVELS[level]
        self.add(Hanging(styled(mark, style), styled(text, style)))

    def echo(self, typed: str) -> None:
        shown = "\n".join(typed[:MAX_ECHOED].split("\n")[:MAX_ECHOED_LINES])
        parts = [styled(shown, "bold")]
        if rest := typed[len(shown) :].removeprefix("\n"):
            number = self._store_folded("your message", Code(typed))
            more = counted(rest.count("\n") + 1, "more line")
            parts.append(styled(f"… {more} · /view {number}", MUTED))
        self.add(Hanging(styled(PROMPT, f"bold {styles.ACCENT}"), Group(*parts)))

    def add_card(self, view: View) -> None:
        margin = styled("▎ ", styles.TONES[view.body.tone] or styles.ACCENT)
        self.add(Hanging(margin, titled(view), margin))

    def add_thinking(self, text: str) -> None:
        self._end_text()
        self._has_streamed = True
        self._thinking += text

    def add_text(self, text: str) -> None:
        self._end_thinking()
        self._has_streamed = True
        if self._stream is None:
            if not (text := text.lstrip("\n")):
                return
            self._stream = MarkdownStream()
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
        number = self._store_folded("thinking", Label(thought))
        room = THINKING_ROWS * self._screen.size.columns - 30
        if self.is_folding and len(thought) > room:
            thought = f"{one_line(thought, max(room, 20))} /view {number}"
        self.add(_thought(" ".join(thought.split()) if self.is_folding else thought))

    def unfinished(self, width: int) -> list[str]:
        """Return the rows that may still change."""
        if self._stream:
            return [row for part in self._stream.unfinished() for row in styles.draw(part, width)]
        if tail := " ".join(self._thinking[-2000:].split()):
            return ["", *styles.draw(_thought(tail), width)[-THINKING_ROWS - 1 :]]
        return []

    def add_entry(self, entry: entries.Entry) -> None:
        match entry:
            case entries.UserMessage(typed="", images=()):
                pass
            case entries.UserMessage() if self.has_echoed:
                self.has_echoed = False
            case entries.UserMessage():
                self.echo(entry.typed or entry.text)
            case entries.AssistantMessage():
                self._add_reply(entry)
            case ToolMessage():
                self._add_result(entry)
            case entries.Compacted():
                self.notice("The conversation so far was compacted.")
            case entries.Rewound():
                self.notice("The conversation went back to an earlier point.")

    def _add_reply(self, message: entries.AssistantMessage) -> None:
        if not self.end_reply():
            for block in message.blocks:
                if isinstance(block, entries.Thinking):
                    self.add_thinking(block.text)
                elif isinstance(block, entries.Text):
                    self.add_text(block.text)
            self.end_reply()
        self.summaries |= {call.id: summary_of(call) for call in message.calls}

    def _add_result(self, message: ToolMessage) -> None:
        summary = self.summaries.pop(message.call_id, "")
        number = self._store_result(message, summary)
        folds = self.is_folding and not message.call_id.startswith(TYPED_CALL)
        self.add(_finished_call(message, summary, number, folds=folds))

    def replay(self, journal: Iterable[entries.Entry]) -> None:
        """Draw the end of a conversation that is being resumed."""
        messages = [
            entry
            for entry in current_entries(journal)
            if isinstance(entry, entries.ModelMessage) or unfinished_in(entry)
        ]
        if earlier := messages[:-REPLAYED_MESSAGES]:
            self.notice(f"{counted(len(earlier), 'earlier message')} · /view")
        for message in earlier:
            self._store_message(message)
        for message in messages[-REPLAYED_MESSAGES:]:
            self.add_entry(message)
            if how := unfinished_in(message):
                self.notice(how.text, "error" if how.error else "warning")

    def _store_message(self, entry: entries.Entry) -> None:
        """Keep a message for `/view` without drawing it."""
        match entry:
            case entries.UserMessage():
                typed = entry.typed or entry.text
                self._store_folded(PROMPT + typed, Code(typed))
            case entries.AssistantMessage():
                for block in entry.blocks:
                    if isinstance(block, entries.Thinking) and block.text:
                        self._store_folded("thinking", Label(block.text))
                if entry.text:
                    self._store_folded(entry.text, Markdown(entry.text))
                self.summaries |= {call.id: summary_of(call) for call in entry.calls}
            case ToolMessage():
                self._store_result(entry, self.summaries.pop(entry.call_id, ""))

    def _store_result(self, message: ToolMessage, summary: str) -> int:
        diff = message.result.details.get("diff")
        body = Diff(diff) if diff and isinstance(diff, str) else Code(message.result.text)
        return self._store_folded(f"{message.name} {summary}", body)

    def _store_folded(self, title: str, body: Body) -> int:
        number = len(self.folded) + 1
        self.folded[str(number)] = Folded(one_line(title[:MAX_TITLE]), body)
        return number

    def add_outcome(self, outcome: TurnOutcome) -> None:
        self.end_reply()
        self.has_echoed = False
        if outcome.error:
            self.notice(outcome.error, "error")
        word, style = ENDINGS.get(outcome.ending, ("Paused", styles.WARNING))
        tokens = styles.tokens(outcome.usage) if outcome.usage.total else ""
        took = styles.duration(outcome.seconds)
        facts = styles.dotted(took, counted(outcome.calls, "call"), tokens)
        self.add(styled(word, style) + styled(styles.DOT + facts, MUTED))


def _thought(text: str) -> RenderableType:
    return Hanging(styled("∴ ", MUTED), styled(text, f"{MUTED} italic"))
