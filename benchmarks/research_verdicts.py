"""Simulates how often research keeps a change, with and without a true gain. It is seeded.

Usage: python benchmarks/research_verdicts.py [CHANGES] [TRIALS]      (default: 5000 5)
Exits 1 if more than 0.2% of no-gain changes are kept in any setting, or fewer than 95% of the
changes that gain 20% at 10% noise.
"""

import itertools
import random
import sys
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from clio_coder.builtin_plugins.research import stats
from clio_coder.schemas.research import Objective, Pair

NOISES = (0.02, 0.05, 0.10, 0.20)
TROUBLES = ("none", "outliers", "drift")
MAX_FALSE, LEAST_TRUE = 0.002, 0.95
SEEDS = 50


def trials(rng: random.Random, noise: float, trouble: str, true_gain: float) -> Iterator[Pair]:
    """Outliers: one run in 20 takes 1.5 to 4 times as long. Drift: each run is up to 1% slower,
    or faster, than the one before."""
    slope = rng.uniform(-0.01, 0.01) if trouble == "drift" else 0
    clock = itertools.count()

    def run(true_time: float) -> float:
        stall = rng.uniform(1.5, 4) if trouble == "outliers" and rng.random() < 0.05 else 1
        return true_time * rng.lognormvariate(0, noise) * stall * (1 + slope) ** next(clock)

    while True:
        yield Pair(base=run(1), candidate=run(1 - true_gain))
        yield Pair(candidate=run(1 - true_gain), base=run(1))


def play(source: Iterator[Pair], goal: Objective, seed: int) -> tuple[bool, bool, int]:
    """Return whether we keep the change, whether the first look alone would, and the pairs run."""
    spent, is_plain_win = 0, False
    for kind in (stats.SCREENING, stats.CONFIRMATION):
        pairs: list[Pair] = []
        while wanted := stats.pairs_wanted(pairs, goal, seed, kind):
            pairs += itertools.islice(source, wanted)
        spent += len(pairs)
        if kind is stats.SCREENING:
            is_plain_win = stats.is_win(stats.grade(pairs[: goal.trials], goal, seed, kind))
        if not stats.is_win(stats.grade(pairs, goal, seed, kind)):
            return False, is_plain_win, spent
    return True, is_plain_win, spent


@cache
def draws(seed: int, size: int) -> np.ndarray:
    stream = np.fromiter(stats.mulberry32(seed), float, stats.RESAMPLES * 2 * size)
    return (stream * size).astype(int).reshape(-1, 2, size)


@cache
def quick_changes(pairs: tuple[Pair, ...], seed: int) -> list[float]:
    size = len(pairs)
    values = np.array([[p.base for p in pairs], [p.candidate for p in pairs]])
    drawn = np.sort([values[side][draws(seed, size)[:, side]] for side in (0, 1)])
    base, candidate = (drawn[..., (size - 1) // 2] + drawn[..., size // 2]) / 2
    return np.sort((candidate - base) / base).tolist()


def speed_up() -> None:
    """Put a numpy twin in the bootstrap's place, once it has given the very same numbers."""

    def twin(pairs: Sequence[Pair], seed: int) -> list[float]:
        return quick_changes(tuple(pairs), seed)

    for size in (2, 5, 10, 15, 30):
        pairs = list(itertools.islice(trials(random.Random(size), 0.1, "outliers", 0.1), size))
        assert twin(pairs, size) == stats.resampled_changes(pairs, size)
    stats.resampled_changes = twin


def rates(count: int, goal: Objective, *setting: float | str) -> list[float]:
    rng, results = random.Random(repr(setting)), []
    for number in range(count):
        results.append(play(trials(rng, *setting), goal, number % SEEDS))
        quick_changes.cache_clear()
    return [sum(column) / count for column in zip(*results, strict=True)]


def main(count: int = 5000, first_look: int = 5) -> int:
    speed_up()
    goal, is_met = Objective("bench", "seconds", "min", trials=first_look), True
    print(f"{'':16}{f'no gain, {count} changes':30}20% gain, {count // 5} changes")
    print(f"noise trouble   {'kept     one look  pairs      ' * 2}")
    for noise, trouble in itertools.product(NOISES, TROUBLES):
        false = rates(count, goal, noise, trouble, 0)
        true = rates(count // 5, goal, noise, trouble, 0.2)
        cells = "".join(f"{a:<9.2%}{b:<10.2%}{pairs:<11.1f}" for a, b, pairs in (false, true))
        print(f"{noise:<6.0%}{trouble:10}{cells}", flush=True)
        is_met &= false[0] <= MAX_FALSE and (noise != 0.10 or true[0] >= LEAST_TRUE)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
