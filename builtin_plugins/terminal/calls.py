"""How a tool call looks in the conversation."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.terminal import ink
from clio_coder.builtin_plugins.terminal.code import diff_lines
from clio_coder.builtin_plugins.terminal.ink import BAD, MUTED, Hanging, line, words
from clio_coder.schemas.conversation import ToolCall, ToolMessage
from clio_coder.schemas.tools import Footprint

FOLDED_LINES, FOLDED_DIFF_LINES, MOST_SUMMARY = 4, 14, 240
MOST_WHOLE, MOST_WHOLE_ERROR = 240, 1000
"""A few lines of no more characters than this are wrapped. Others are cut at the screen's edge."""
MOST_IN_A_ROW = 500
QUIET_TOOLS = {"read", "web_fetch", "gateway", "tasks"}
"""What these return is for the model. The row says how much, and `/view` has it."""
ENDINGS = {"stopped": "stopped", "not_run": "not run", "unknown": "outcome unknown"}


def summary_of(call: ToolCall, footprint: Footprint | None = None) -> str:
    if footprint and footprint.summary:
        return footprint.summary
    named = (call.arguments.get(name) for name in ("command", "pattern", "path", "url"))
    return next((v for v in (*named, *call.arguments.values()) if isinstance(v, str)), "")


def finished_call(message: ToolMessage, summary: str, number: int, *, folds: bool) -> Group:
    result = message.result
    is_bad = result.is_error or message.status != "done"
    short = one_line(summary, MOST_SUMMARY)
    head = words(message.name, "bold") + words(f" {short}".rstrip())
    head += words(f"  {_facts(message)}".rstrip(), BAD if is_bad else MUTED)
    mark = words("✗ ", BAD) if is_bad else words("● ", ink.GOOD)
    return Group(Hanging(mark, head), *map(_beneath, _output(message, number, folds)))


def _beneath(body: RenderableType) -> RenderableType:
    margin = words("  │ ", MUTED)
    return Hanging(margin, body, margin)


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
    return ink.dotted(
        ENDINGS.get(message.status, ""),
        "" if code is None else f"exit {code}",
        counted(lines, "line") if lines else "",
        f"{message.seconds:.1f}s" if code is not None or message.seconds >= 0.5 else "",
    )


def _output(message: ToolMessage, number: int, folds: bool) -> Sequence[Text]:
    result = message.result
    if result.details.get("denied"):
        return []
    if message.status == "blocked":
        return [words(str(result.details.get("reason", result.text)))]
    if isinstance(diff := result.details.get("diff"), str) and diff:
        lines = diff_lines(diff, names_files=False)
        broke = [words(text, ink.WARNING) for text in result.details.get("broke", "").splitlines()]
        return [
            *(_folded(lines, len(lines), FOLDED_DIFF_LINES, number) if folds else lines),
            *broke,
        ]
    if result.text == "(no output)" or (
        folds and message.name in QUIET_TOOLS and not result.is_error
    ):
        return []
    texts = result.text.rstrip().split("\n")
    most = MOST_WHOLE_ERROR if result.is_error else MOST_WHOLE
    if not folds or (len(texts) <= FOLDED_LINES and len(result.text) <= most):
        return [words(text, MUTED) for text in texts]
    # A command says how it went at its end.
    from_end = "exit_code" in result.details
    kept = texts[-FOLDED_LINES - 1 :] if from_end else texts[: FOLDED_LINES + 1]
    lines = [words(text[:MOST_IN_A_ROW], MUTED) for text in kept]
    return _folded(lines, len(texts), FOLDED_LINES, number, from_end=from_end)


def _folded(
    lines: list[Text], total: int, most: int, number: int, *, from_end: bool = False
) -> list[Text]:
    if total > most + 1:
        more = words(f"… {total - most:,} more lines · /view {number}", MUTED)
        lines = [more, *lines[-most:]] if from_end else [*lines[:most], more]
    return [line(text) for text in lines]
