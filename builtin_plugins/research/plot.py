"""The course of a campaign as a plot in text."""

from clio_coder.schemas.research import Status

HEIGHT, WIDTH = 9, 60
LEGEND = "● kept  × dropped  ─ best so far"


def height_of(value: float, low: float, high: float) -> float:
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
        return grid[round((1 - height_of(value, low, high)) * (HEIGHT - 1))]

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
