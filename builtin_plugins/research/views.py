"""Campaigns as views and as plain rows."""

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.research import wording
from clio_coder.builtin_plugins.research.plot import text_plot
from clio_coder.schemas.research import Iteration, Status
from clio_coder.schemas.views import Art, Box, Cell, Node, Pair, Pairs, Table


def list_row(status: Status) -> tuple[str, ...]:
    return status.id, wording.state(status), status.summary.headline


def listing(found: list[Status]) -> Node:
    return Table(("Campaign", "State", "Result"), tuple(map(list_row, found)))


def overview(status: Status) -> Node:
    parts: list[Node] = [Pairs(tuple(Pair(*fact) for fact in wording.facts(status)))]
    if lines := text_plot(status):
        parts.append(Art(tuple(lines)))
    if rows := tuple(map(_row, status.iterations)):
        parts.append(Table(("#", "Verdict", "Tried", "Why"), rows))
    return Box(tuple(parts), gap=1)


def _row(one: Iteration) -> tuple[str | Cell, ...]:
    verdict = Cell(wording.verdict(one), tone="positive" if one.state == "kept" else "muted")
    why = one_line(f"{wording.why(one)} {wording.review(one)}", 400)
    return str(one.iteration), verdict, one_line(one.summary, 80), why
