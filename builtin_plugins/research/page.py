"""The report as one HTML file, with no script and nothing to fetch."""

from collections.abc import Iterator
from html import escape
from importlib.resources import files

from clio_coder.builtin_plugins.research import plot, wording
from clio_coder.builtin_plugins.research.site import attempt_ref
from clio_coder.schemas.research import Campaign, Grade, Iteration, Pair, Report, Status

LEFT, RIGHT, TOP, BOTTOM = 120, 840, 16, 236
POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def page(report: Report) -> str:
    status, style = report.status, files(__package__).joinpath("report.css").read_text()
    facts = (f"<dt>{label}</dt><dd>{escape(value)}</dd>" for label, value in wording.facts(status))
    findings = [("bad", text) for text in report.problems] or [("good", wording.HOLDS)]
    findings += [("note", text) for text in report.notes]
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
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
        return round(BOTTOM - (BOTTOM - TOP) * plot.height_of(value, low, high))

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
    yield f'<section class="{one.state}"><h3>{one.iteration} <b>{wording.verdict(one)}</b></h3>'
    yield f"<p>{escape(wording.why(one))}</p>"
    if one.review:
        yield f"<p>{escape(wording.review(one))}</p>"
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
    yield f'<p class="muted">{title}, {len(pairs)} pairs: {wording.change(grade)}</p>'
    yield f'<svg viewBox="0 0 860 62" role="img" aria-label="{title}: each trial">'
    for y, (side, found) in zip((12, 32), sides.items(), strict=True):
        yield f'<text class="end" x="{LEFT - 12}" y="{y + 4}">{side}</text>'
        yield f'<path class="rule" d="M{LEFT} {y}H{RIGHT}"/>'
        for value in found:
            x = LEFT + (RIGHT - LEFT) * (plot.height_of(value, low, high) if low < high else 0.5)
            place = f'cx="{x:.0f}" cy="{y}" r="5"'
            yield f'<circle class="{side}" {place}><title>{value}</title></circle>'
    yield f'<text class="start" x="{LEFT}" y="56">{wording.numbers(low, high)[0]}</text>'
    yield f'<text class="end" x="{RIGHT}" y="56">{wording.numbers(low, high)[1]}</text></svg>'
