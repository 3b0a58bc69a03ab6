"""The course of a campaign as points, and as a plot in text."""

from typing import NamedTuple

from clio_coder.builtin_plugins.research import wording
from clio_coder.schemas.research import Status

HEIGHT, WIDTH = 9, 60
LEGEND = "● kept  × dropped  ─ best so far"


class Point(NamedTuple):
    iteration: int
    value: float | None
    is_kept: bool
    best: float


def course(status: Status) -> list[Point]:
    """The base comes first, as attempt 0. There is none before a change has been measured."""
    best = wording.base_value(status)
    if best is None or not any(one.grade for one in status.iterations):
        return []
    points = [Point(0, best, True, best)]
    better = min if status.campaign.objective.direction == "min" else max
    for one in status.iterations:
        grade = one.confirmation or one.grade
        if grade and one.state == "kept":
            best = better(best, grade.candidate_median)
        value = grade.candidate_median if grade else None
        points.append(Point(one.iteration, value, one.state == "kept", best))
    return points


def span(points: list[Point]) -> tuple[float, float]:
    """Return the lowest and highest value to show. A disaster must not flatten the gains."""
    kept = [point.value for point in points if point.is_kept and point.value is not None]
    values = [point.value for point in points if point.value is not None]
    room = max(max(kept) - min(kept), abs(kept[0]) / 2) or 1
    low, high = max(min(values), min(kept) - room), min(max(values), max(kept) + room)
    return (low, high) if low < high else (low - room / 5, high + room / 5)


def height_of(value: float, low: float, high: float) -> float:
    # In halves, so that the distance between two huge numbers doesn't overflow.
    return min(max((value / 2 - low / 2) / (high / 2 - low / 2), 0), 1)


def text_plot(status: Status) -> list[str]:
    if not (points := course(status)):
        return []
    (low, high), last = span(points), points[-1].iteration
    width = min(last * 6, WIDTH)
    grid = [[" "] * (width + 1) for _ in range(HEIGHT)]

    def row(value: float) -> list[str]:
        return grid[round((1 - height_of(value, low, high)) * (HEIGHT - 1))]

    for column in range(width + 1):
        row(points[column * (len(points) - 1) // width].best)[column] = "─"
    for point in sorted(points, key=lambda point: point.is_kept):
        if point.value is not None:
            row(point.value)[point.iteration * width // last] = "●" if point.is_kept else "×"
    labels = [wording.number(high), *[""] * (HEIGHT - 2), wording.number(low)]
    margin = max(map(len, labels))
    lines = [
        f"{label:>{margin}} │{''.join(cells)}" for label, cells in zip(labels, grid, strict=True)
    ]
    axis = [
        f"{'':{margin}} └{'─' * (width + 1)}",
        f"{'':{margin}}  base{last:>{width - 3}}   {LEGEND}",
    ]
    return [line.rstrip() for line in lines + axis]
