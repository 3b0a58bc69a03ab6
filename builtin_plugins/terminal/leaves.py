"""The nodes of a view that hold no other node and offer no choice."""

import math
from collections.abc import Iterable

from rich.console import Group, JustifyMethod, RenderableType
from rich.rule import Rule
from rich.table import Column, Table
from rich.text import Text

from clio_coder.builtin_plugins.terminal import ink
from clio_coder.builtin_plugins.terminal.code import diff_lines, highlighted
from clio_coder.builtin_plugins.terminal.ink import MUTED, TONES, Hanging, line, words
from clio_coder.builtin_plugins.terminal.markdown import markdown
from clio_coder.schemas import views

STEPS = {
    "done": ("✓", ink.GOOD),
    "active": ("▸", f"bold {ink.ACCENT}"),
    "todo": ("○", MUTED),
    "blocked": ("✗", ink.BAD),
}
ALIGNMENTS: dict[str, JustifyMethod] = {"center": "center", "right": "right"}
SPARKS = "▁▂▃▄▅▆▇█"


def leaf(node: views.Node) -> RenderableType:
    text = _text(node)
    return _figure(node) if text is None else text


def _text(node: views.Node) -> RenderableType | None:
    tone = TONES[node.tone]
    match node:
        case views.Label():
            return _label(node)
        case views.Markdown():
            return Group(*markdown(node.text))
        case views.Code():
            return Group(*highlighted(node.text.removesuffix("\n"), node.language))
        case views.Diff():
            return Group(*diff_lines(node.text))
        case views.Badge():
            return line((f" {node.text} ", f"reverse {tone}"))
        case views.Art():
            return Group(*(line((text, tone)) for text in node.lines))
    return None


def _figure(node: views.Node) -> RenderableType:
    tone = TONES[node.tone]
    match node:
        case views.Pairs():
            grid = Table.grid(Column(overflow="fold"), Column(overflow="fold"), padding=(0, 2))
            for pair in node.items:
                grid.add_row(words(pair.label, MUTED), words(pair.value, TONES[pair.tone] or tone))
            return grid
        case views.Steps():
            return Group(*map(_step, node.items))
        case views.Meter():
            label = node.label or f"{node.value:g} of {node.max:g}"
            bar = ink.bar(node.value, node.max, style=tone or ink.ACCENT)
            return Text.assemble(bar, words(f" {label}"))
        case views.Spark():
            return line((_sparks(node.values), tone or ink.ACCENT))
        case views.Divider():
            return Rule(style=tone or MUTED)
        case views.Spacer():
            return Group(*[Text()] * node.size)
    return Text()


def _label(node: views.Label) -> Text:
    style = " ".join(filter(None, (TONES[node.tone], "bold" * node.bold, "dim" * node.dim)))
    text = line((node.text, style)) if node.wrap == "truncate" else words(node.text, style)
    text.justify = ALIGNMENTS.get(node.align)
    return text


def _sparks(values: Iterable[float]) -> str:
    # Halved, so that the span of any two floats is finite.
    halves = [value / 2 for value in values if math.isfinite(value)] or [0]
    low, span = min(halves), max(halves) - min(halves) or 1
    return "".join(SPARKS[round((half - low) / span * (len(SPARKS) - 1))] for half in halves)


def _step(step: views.Step) -> RenderableType:
    mark, style = STEPS[step.state]
    label = words(step.label, TONES[step.tone] or (MUTED if step.state == "done" else ""))
    return Hanging(words(f"{mark} ", style), label)


def table_cell(cell: str | views.Cell) -> Text:
    if isinstance(cell, str):
        return words(cell)
    if cell.value is None:
        return words(cell.text, TONES[cell.tone])
    bar = ink.bar(cell.value, cell.max or 0, 10, TONES[cell.tone] or ink.ACCENT)
    return line(bar, f" {cell.text}".rstrip())
