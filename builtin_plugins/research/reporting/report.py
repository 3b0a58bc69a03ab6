"""A campaign's report: checking its verdicts, and drawing it as HTML, text and views."""

from collections.abc import Iterator
from html import escape
from importlib.resources import files

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.research import stats
from clio_coder.builtin_plugins.research.journal import Calibrated, Measured
from clio_coder.builtin_plugins.research.reporting import formatting
from clio_coder.builtin_plugins.research.store import CampaignStore, attempt_ref
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.research import Campaign, Grade, Iteration, Pair, Report, Status
from clio_coder.schemas.views import Art, Box, Cell, Node, Pairs, Table
from clio_coder.schemas.views import Pair as Fact

HEIGHT, WIDTH = 9, 60
LEGEND = "● kept  × dropped  ─ best so far"
LEFT, RIGHT, TOP, BOTTOM = 120, 840, 16, 236
CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def audit(store: CampaignStore, branch_tip: str | None) -> Report:
    """Compute every verdict again from the saved samples, and list what differs."""
    campaign, state = store.campaign, store.state
    problems, notes = [], []
    if aa := state.calibration:
        found = _regrade(store, aa, 0, (campaign.base, campaign.base), (aa.grade, None))
        problems += [f"A/A: {problem}" for problem in found]
    for one in state.iterations.values():
        problems += [
            f"Attempt {one.iteration}: {problem}" for problem in _audit_attempt(store, one)
        ]
    if not _leads_to_best(store):
        problems.append("The kept changes don't lead from the base to the best commit.")
    if branch_tip is None:
        notes.append(f"The branch {formatting.branch(campaign)} is gone.")
    elif branch_tip not in (state.best, *(one.commit for one in state.unfinished)):
        problems.append(
            f"{formatting.branch(campaign)} is at {branch_tip[:12]}, but the evidence is for "
            f"{state.best[:12]}."
        )
    if lines := store.damaged_lines:
        notes.append(f"The journal is damaged at line {', '.join(map(str, lines[:10]))}.")
    return Report(store.status(), tuple(problems), tuple(notes))


def _leads_to_best(store: CampaignStore) -> bool:
    tip = store.campaign.base
    successors = {one.parent: one.commit for one in store.state.in_state("kept")}
    while following := successors.pop(tip, None):
        tip = following
    return not successors and tip == store.state.best


def _audit_attempt(store: CampaignStore, one: Iteration) -> list[str]:
    entry, problems = store.state.measured.get(one.iteration), []
    if entry and one.grade:
        commits, grades = (one.parent, one.commit), (one.grade, one.confirmation)
        problems += _regrade(store, entry, one.iteration, commits, grades)
    if one.state == "kept" and not (entry and stats.has_won(one)):
        problems.append("it was kept without a confirmed gain.")
    return problems


def _regrade(
    store: CampaignStore,
    entry: Measured | Calibrated,
    number: int,
    commits: tuple[str, str | None],
    recorded: tuple[Grade, Grade | None],
) -> list[str]:
    problems = []
    try:
        store.samples(entry)
    except UserError as error:
        problems.append(str(error))
    try:
        samples = store.samples(entry, checked=False)
    except UserError:
        return problems
    if (samples.base_commit, samples.candidate_commit) != commits or not samples.pairs:
        return [*problems, "it has no samples of its own commits."]
    recomputed = stats.grades_of(samples, store.campaign, number)
    for then, now in zip(recorded, recomputed, strict=True):
        if then != now:
            problems.append(
                f"the journal has {_grade_text(then)}, and the samples give {_grade_text(now)}."
            )
    return problems


def _grade_text(grade: Grade | None) -> str:
    return f"{grade.verdict}, {formatting.change(grade)}" if grade else "no confirmation"


def _position(value: float, low: float, high: float) -> float:
    # In halves, so that the distance between two huge numbers doesn't overflow.
    return min(max((value / 2 - low / 2) / (high / 2 - low / 2), 0), 1)


def text_plot(status: Status) -> list[str]:
    points, ticks = status.summary.points, status.summary.ticks
    if not any(one.grade for one in status.iterations):
        return []
    (low, lowest), (high, highest), last = ticks[0], ticks[-1], points[-1].iteration
    width = min(last * 6, WIDTH)
    grid = [[" "] * (width + 1) for _ in range(HEIGHT)]

    def row(value: float) -> list[str]:
        return grid[round((1 - _position(value, low, high)) * (HEIGHT - 1))]

    for column in range(width + 1):
        row(points[column * (len(points) - 1) // width].best)[column] = "─"
    for point in sorted(points, key=lambda point: point.is_kept):
        if point.value is not None:
            row(point.value)[point.iteration * width // last] = "●" if point.is_kept else "×"
    labels = [highest, *[""] * (HEIGHT - 2), lowest]
    margin = max(map(len, labels))
    lines = [
        f"{label:>{margin}} │{''.join(cells)}" for label, cells in zip(labels, grid, strict=True)
    ]
    axis = [
        f"{'':{margin}} └{'─' * (width + 1)}",
        f"{'':{margin}}  base{last:>{width - 3}}   {LEGEND}",
    ]
    return [line.rstrip() for line in lines + axis]


def html_page(report: Report) -> str:
    status, style = report.status, files(__package__).joinpath("report.css").read_text()
    facts = (
        f"<dt>{label}</dt><dd>{escape(value)}</dd>" for label, value in formatting.facts(status)
    )
    findings = [("bad", text) for text in report.problems] or [("good", formatting.ALL_VERIFIED)]
    findings += [("note", text) for text in report.notes]
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{CONTENT_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>Research {escape(status.id)}</title><style>{style}</style><main>",
        f'<p class="muted">Research {escape(status.id)}</p>',
        f"<h1>{escape(status.summary.headline)}</h1>",
        *(f'<p class="finding {kind}">{escape(text)}</p>' for kind, text in findings),
        *_chart(status),
        f"<dl>{''.join(facts)}</dl><h2>Attempts</h2>",
        *(part for one in status.iterations for part in _attempt(status.campaign, one)),
        "</main></html>\n",
    ]
    return "\n".join(parts)


def _chart(status: Status) -> Iterator[str]:
    points, ticks = status.summary.points, status.summary.ticks
    if not any(one.grade for one in status.iterations):
        return
    low, high, last = ticks[0][0], ticks[-1][0], points[-1].iteration

    def x(iteration: int) -> int:
        return round(LEFT + (RIGHT - LEFT) * iteration / last)

    def y(value: float) -> int:
        return round(BOTTOM - (BOTTOM - TOP) * _position(value, low, high))

    metric = escape(status.campaign.objective.metric)
    yield f'<svg viewBox="0 0 860 270" role="img" aria-label="{metric} at each attempt">'
    for value, label in ticks:
        yield f'<path class="rule" d="M{LEFT} {y(value)}H{RIGHT}"/>'
        yield f'<text class="end" x="{LEFT - 12}" y="{y(value) + 4}">{label}</text>'
    for tick in range(0, last + 1, last // 20 + 1):
        yield f'<text x="{x(tick)}" y="{BOTTOM + 26}">{tick or "base"}</text>'
    steps = "".join(f"H{x(point.iteration)}V{y(point.best)}" for point in points)
    yield f'<path class="best" d="M{LEFT} {y(points[0].best)}{steps}"/>'
    for point in points:
        if point.value is not None:
            place = f'cx="{x(point.iteration)}" cy="{y(point.value)}" r="5"'
            kind = "kept" if point.is_kept else "dropped"
            yield f'<circle class="{kind}" {place}><title>{point.label}</title></circle>'
    yield f'</svg><p class="muted">Median {metric}. Filled: kept. Hollow: measured and dropped.</p>'


def _attempt(campaign: Campaign, one: Iteration) -> Iterator[str]:
    yield f'<section class="{one.state}"><h3>{one.iteration} <b>{formatting.verdict(one)}</b></h3>'
    yield f"<p>{escape(formatting.why(one))}</p>"
    if one.review:
        yield f"<p>{escape(formatting.review(one))}</p>"
    if one.summary and one.summary not in one.detail:
        yield f"<blockquote>{escape(one.summary)}</blockquote>"
    if one.changed:
        ref, paths = attempt_ref(campaign, one.iteration), ", ".join(one.changed)
        yield f'<p class="muted">{escape(paths)} · <code>git show {escape(ref)}</code></p>'
    if one.samples:
        yield from _trials("First round", one.samples.pairs, one.grade)
        yield from _trials("Fresh round", one.samples.confirmation, one.confirmation)
    yield "</section>"


def _trials(title: str, pairs: tuple[Pair, ...], grade: Grade | None) -> Iterator[str]:
    if not (pairs and grade):
        return
    sides = {"base": [p.base for p in pairs], "change": [p.candidate for p in pairs]}
    values = [*sides["base"], *sides["change"]]
    low, high = min(values), max(values)
    yield f'<p class="muted">{title}, {len(pairs)} pairs: {formatting.change(grade)}</p>'
    yield f'<svg viewBox="0 0 860 62" role="img" aria-label="{title}: each trial">'
    for y, (side, found) in zip((12, 32), sides.items(), strict=True):
        yield f'<text class="end" x="{LEFT - 12}" y="{y + 4}">{side}</text>'
        yield f'<path class="rule" d="M{LEFT} {y}H{RIGHT}"/>'
        for value in found:
            x = LEFT + (RIGHT - LEFT) * (_position(value, low, high) if low < high else 0.5)
            place = f'cx="{x:.0f}" cy="{y}" r="5"'
            yield f'<circle class="{side}" {place}><title>{value}</title></circle>'
    yield f'<text class="start" x="{LEFT}" y="56">{formatting.numbers(low, high)[0]}</text>'
    yield f'<text class="end" x="{RIGHT}" y="56">{formatting.numbers(low, high)[1]}</text></svg>'


def list_row(status: Status) -> tuple[str, ...]:
    return status.id, formatting.state(status), status.summary.headline


def listing(found: list[Status]) -> Node:
    return Table(("Campaign", "State", "Result"), tuple(map(list_row, found)))


def overview(status: Status) -> Node:
    parts: list[Node] = [Pairs(tuple(Fact(*fact) for fact in formatting.facts(status)))]
    if lines := text_plot(status):
        parts.append(Art(tuple(lines)))
    if rows := tuple(map(_row, status.iterations)):
        parts.append(Table(("#", "Verdict", "Tried", "Why"), rows))
    return Box(tuple(parts), gap=1)


def _row(one: Iteration) -> tuple[str | Cell, ...]:
    verdict = Cell(formatting.verdict(one), tone="positive" if one.state == "kept" else "muted")
    why = one_line(f"{formatting.why(one)} {formatting.review(one)}", 400)
    return str(one.iteration), verdict, one_line(one.summary, 80), why
