"""Standings from votes: Elo ratings, each with an interval."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations
from statistics import quantiles
from typing import NamedTuple

from clio_coder.schemas.arena import Standing

INITIAL_RATING = 1000.0
K_FACTOR = 32
MIN_VOTES = 5
RESAMPLES = 400


class Result(NamedTuple):
    names: tuple[str, ...]
    choice: int | str
    """The winner's place among the names, or `tie` or `both-bad`."""


def result_of(names: Sequence[str], choice: int | str) -> Result | None:
    """A stored match may have had one model twice. It counts once, and never against itself."""
    distinct = tuple(dict.fromkeys(names))
    winner = choice if isinstance(choice, str) else distinct.index(names[choice])
    return Result(distinct, winner) if len(distinct) > 1 else None


def elo(results: Sequence[Result]) -> dict[str, float]:
    """Replay the results in order. All the changes of one match come from the ratings before it."""
    ratings = {name: INITIAL_RATING for result in results for name in result.names}
    for names, choice in results:
        before = [ratings[name] for name in names]
        for one, other in combinations(range(len(names)), 2):
            if choice in (one, other, "tie"):
                score = 0.5 if choice == "tie" else float(choice == one)
                expected = 1 / (1 + 10 ** ((before[other] - before[one]) / 400))
                change = K_FACTOR / (len(names) - 1) * (score - expected)
                ratings[names[one]] += change
                ratings[names[other]] -= change
    return ratings


def intervals(results: Sequence[Result]) -> dict[str, tuple[int, int]]:
    """Return the middle 95% of each rating over resampled votes, widened to hold the rating."""
    # Resampling a clean sweep would always give it back, and so claim certainty. Each line-up
    # therefore also offers one win for each of its members.
    lineups = sorted({tuple(sorted(result.names)) for result in results})
    pool = [*results, *(Result(names, place) for names in lineups for place in range(len(names)))]
    generator = random.Random(0)
    replays = [elo(generator.choices(pool, k=len(results))) for _ in range(RESAMPLES)]
    found = {}
    for name, rating in elo(results).items():
        low, *_, high = quantiles([replay.get(name, INITIAL_RATING) for replay in replays], n=40)
        found[name] = round(min(low, rating)), round(max(high, rating))
    return found


def _outcome(choice: int | str, place: int) -> str:
    if isinstance(choice, str):
        return choice
    return "win" if choice == place else "loss"


def standings(results: Sequence[Result]) -> tuple[Standing, ...]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for names, choice in results:
        for place, name in enumerate(names):
            counts[name][_outcome(choice, place)] += 1
    is_rated = len(results) >= MIN_VOTES
    ratings, spans = (elo(results), intervals(results)) if is_rated else ({}, {})
    rows = [
        Standing(
            contender=name,
            matches=count.total(),
            wins=count["win"],
            losses=count["loss"],
            ties=count["tie"],
            both_bad=count["both-bad"],
            elo=round(ratings[name]) if is_rated else None,
            interval=spans.get(name),
        )
        for name, count in counts.items()
    ]
    return tuple(sorted(rows, key=lambda r: (-(r.elo or 0), -r.wins, r.losses, r.contender)))
