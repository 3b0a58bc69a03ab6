import itertools
import random

import pytest

from clio_coder.builtin_plugins.research import stats
from clio_coder.builtin_plugins.research.stats import CONFIRMATION, SCREENING
from clio_coder.schemas.research import Objective, Pair

LOWER, HIGHER = Objective("bench", "x", "min"), Objective("bench", "x", "max")


def paired(base, candidate):
    return [Pair(*values) for values in zip(base, candidate, strict=True)]


def test_the_random_stream_is_the_one_that_javascript_gives():
    first = list(itertools.islice(stats.mulberry32(1), 2))
    assert first == [0.6270739405881613, 0.002735721180215478]


@pytest.mark.parametrize(
    ("objective", "base", "candidate", "verdict"),
    [
        (LOWER, 100, 95, "improved"),
        (LOWER, 1, 0.95, "improved"),
        (LOWER, 100, 95.1, "unchanged"),
        (LOWER, 100, 105, "regressed"),
        (HIGHER, 100, 105, "improved"),
        (HIGHER, -100, -90, "improved"),
        (LOWER, -100, -90, "regressed"),
        (LOWER, 0, 0, "unchanged"),
        (HIGHER, 0, 5, "inconclusive"),
        (HIGHER, 1e-320, 1e300, "inconclusive"),
    ],
)
def test_a_verdict_follows_the_direction_and_the_minimum(objective, base, candidate, verdict):
    assert stats.grade([Pair(base, candidate)] * 5, objective, 1, SCREENING).verdict == verdict


def test_a_gain_within_the_noise_earns_more_trials_up_to_a_limit():
    pairs = paired([100, 60, 140, 70, 130], [90, 50, 150, 60, 135])
    found = stats.grade(pairs, LOWER, 1, SCREENING)
    assert (found.classification, found.verdict) == ("improved", "inconclusive")
    assert found.ci.low < 0 < found.ci.high
    assert [stats.pairs_wanted(pairs * n, LOWER, 1, SCREENING) for n in (0, 1, 2, 4)] == [
        *(5, 5, 10, 0)
    ]


def test_a_clear_result_earns_no_more_trials():
    base = [100, 101, 99, 102, 98]
    for factor in (0.5, 1, 2):
        pairs = paired(base, [value * factor for value in base])
        assert stats.pairs_wanted(pairs, LOWER, 1, SCREENING) == 0


def test_a_noisy_metric_needs_ten_fresh_pairs_and_an_exact_one_does_not():
    noisy = paired([100, 101, 99, 102, 98], [50, 51, 49, 52, 48])
    assert stats.grade(noisy, LOWER, 1, CONFIRMATION).verdict == "inconclusive"
    assert stats.grade(noisy * 2, LOWER, 1, CONFIRMATION).verdict == "improved"
    assert stats.grade([Pair(100, 50)] * 5, LOWER, 1, CONFIRMATION).verdict == "improved"


def is_kept(rng, noise, true_gain):
    for kind in (SCREENING, CONFIRMATION):
        pairs = []
        while wanted := stats.pairs_wanted(pairs, LOWER, 1, kind):
            for _ in range(wanted):
                base, candidate = rng.lognormvariate(0, noise), rng.lognormvariate(0, noise)
                pairs.append(Pair(base, candidate * (1 - true_gain)))
        if not stats.is_win(stats.grade(pairs, LOWER, 1, kind)):
            return False
    return True


def test_of_twenty_noisy_changes_only_those_with_a_true_gain_are_kept():
    rng = random.Random(1)
    assert sum(is_kept(rng, 0.2, 0) for _ in range(20)) == 0
    assert sum(is_kept(rng, 0.1, 0.2) for _ in range(20)) >= 19
