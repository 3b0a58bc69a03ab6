"""The statistics of a verdict: what a round of trials shows, and whether it needs more."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from clio_coder.schemas.research import (
    Campaign,
    Classification,
    Grade,
    Interval,
    Iteration,
    Objective,
    Pair,
    Samples,
)

RESAMPLES = 2000
_WORD = 0xFFFFFFFF


class Round(NamedTuple):
    looks: tuple[int, ...]
    """The multiples of `--trials` at which the pairs so far are graded."""
    tail: float
    """The share of the bootstrap that lies beyond each end of the interval."""
    fewest_noisy_pairs: int = 0
    """A bootstrap of a handful of noisy values is far surer than it should be."""


CALIBRATION = Round((1,), 0.025)
SCREENING = Round((1, 2, 4), 0.025)
# Each look is one more chance for luck, which the wider interval pays for.
CONFIRMATION = Round((1, 2, 4, 6), 0.005, fewest_noisy_pairs=10)


def mulberry32(seed: int) -> Iterator[float]:
    """Yield numbers in [0, 1) that are the same in every language and release."""
    while True:
        seed = (seed + 0x6D2B79F5) & _WORD
        mixed = ((seed ^ seed >> 15) * (seed | 1)) & _WORD
        mixed ^= (mixed + (mixed ^ mixed >> 7) * (mixed | 61)) & _WORD
        yield (mixed ^ mixed >> 14) / 2**32


def relative_change(base: float, candidate: float) -> float | None:
    if base == 0:
        return 0.0 if candidate == 0 else None
    change = (candidate - base) / abs(base)
    return change if abs(change) < float("inf") else None


def gain(change: float, objective: Objective) -> float:
    return -change if objective.direction == "min" else change


def resampled_changes(pairs: Sequence[Pair], seed: int) -> list[float] | None:
    """Return the bootstrap's changes in rising order, or None if one is undefined."""
    stream, size, changes = mulberry32(seed), len(pairs), []
    for _ in range(RESAMPLES):
        base = median([pairs[int(next(stream) * size)].base for _ in pairs])
        candidate = median([pairs[int(next(stream) * size)].candidate for _ in pairs])
        if (change := relative_change(base, candidate)) is None:
            return None
        changes.append(change)
    return sorted(changes)


def percentile(rising: Sequence[float], share: float) -> float:
    below, part = divmod(share * (len(rising) - 1), 1)
    low, high = rising[int(below)], rising[min(int(below) + 1, len(rising) - 1)]
    return low + (high - low) * part


def classify(change: float | None, objective: Objective) -> Classification:
    if change is None:
        return "inconclusive"
    # 0.95 against 1 is a gain of 5%, whichever way the division rounds.
    if round(abs(change), 12) < objective.min_improvement:
        return "unchanged"
    return "improved" if gain(change, objective) > 0 else "regressed"


def grade(pairs: Sequence[Pair], objective: Objective, seed: int, kind: Round) -> Grade:
    base, candidate = median(p.base for p in pairs), median(p.candidate for p in pairs)
    change, interval = relative_change(base, candidate), None
    if changes := resampled_changes(pairs, seed):
        interval = Interval(percentile(changes, kind.tail), percentile(changes, 1 - kind.tail))
    classification = classify(change, objective)
    is_clear = _lies_on_its_side(interval, change)
    is_enough = len(pairs) >= kind.fewest_noisy_pairs or len(set(pairs)) == 1
    stands = classification == "unchanged" or (is_clear and is_enough)
    verdict = classification if stands else "inconclusive"
    return Grade(verdict, classification, base, candidate, change, interval, seed, RESAMPLES)


def _lies_on_its_side(interval: Interval | None, change: float | None) -> bool:
    """Whether the whole interval is on the same side of zero as the change."""
    if not (interval and change):
        return False
    return interval.low > 0 if change > 0 else interval.high < 0


def grades_of(samples: Samples, campaign: Campaign, number: int) -> tuple[Grade, Grade | None]:
    """Grade the first round of attempt `number`, and its fresh round if it had one."""
    objective, seed = campaign.objective, campaign.seed + number
    kind = SCREENING if number else CALIBRATION
    fresh = samples.confirmation
    confirmation = grade(fresh, objective, seed, CONFIRMATION) if fresh else None
    return grade(samples.pairs, objective, seed, kind), confirmation


def is_promising(found: Grade, objective: Objective) -> bool:
    """Whether more trials might yet show the minimum gain."""
    if found.verdict == "improved" or found.delta is None or found.ci is None:
        return False
    at_best = max(gain(found.ci.low, objective), gain(found.ci.high, objective))
    minimum = objective.min_improvement
    return gain(found.delta, objective) >= minimum / 2 and at_best >= minimum


def pairs_wanted(pairs: Sequence[Pair], objective: Objective, seed: int, kind: Round) -> int:
    """Return how many more pairs the round needs before its next look, or 0 if it is over."""
    ahead = [size for look in kind.looks if (size := look * objective.trials) > len(pairs)]
    if not ahead or (pairs and not is_promising(grade(pairs, objective, seed, kind), objective)):
        return 0
    return ahead[0] - len(pairs)


def is_noisy(found: Grade) -> bool:
    """Whether the base, measured against itself, clearly differs from itself."""
    return found.verdict in ("improved", "regressed")


def is_win(*grades: Grade | None) -> bool:
    return all(found and found.verdict == "improved" for found in grades)


def has_won(one: Iteration) -> bool:
    return is_win(one.grade, one.confirmation)
