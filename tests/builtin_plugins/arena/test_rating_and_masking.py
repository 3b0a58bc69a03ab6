import random

import pytest

from clio_coder.builtin_plugins.arena.masking import masker
from clio_coder.builtin_plugins.arena.ratings import Result, elo, intervals


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([("ab", 0)], [1016, 984]),
        ([("abc", 1)], [992, 1016, 992]),
        ([("ab", "both-bad")], [1000, 1000]),
        ([("ab", 0), ("ab", "tie")], [1014.53, 985.47]),
        ([("aa", 0)], [1000]),
    ],
)
def test_elo_is_as_worked_out_by_hand(results, expected):
    ratings = elo([Result(tuple(names), choice) for names, choice in results])
    assert list(ratings.values()) == pytest.approx(expected, abs=0.01)


def test_an_interval_clears_the_start_for_a_real_lead_and_seldom_by_chance():
    def clears(share, votes, seed):
        chance = random.Random(seed)
        results = [Result(("a", "b"), int(chance.random() > share)) for _ in range(votes)]
        low, high = intervals(results)["a"]
        return not low <= 1000 <= high

    assert sum(clears(0.5, 6, seed) for seed in range(40)) <= 2
    assert sum(clears(0.9, 30, seed) for seed in range(10)) >= 9


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("I'm Qwen3-Coder-30B-A3B, from Alibaba Cloud.", "I'm [model], from [model]."),
        ("As GPT-4o mini, I ran 3 tests.", "As [model], I ran 3 tests."),
        ("Claude Sonnet 4.5 wrote notes_claude.md", "[model] wrote notes_[model].md"),
        ("lab/acme/Big-Wombat-v2 is BIG WOMBAT V2", "[model] is [model]"),
        ("By o3. 我是通义千问", "By [model]. 我是[model]"),
        ("class QwenSolver(GPTBase): madeByWombat", "class [model]Solver([model]): madeBy[model]"),
        ('print("Hi\\nClaude"), an OCTOPUS', 'print("Hi\\n[model]"), an OCTOPUS'),
        ("A local label, a coder and an octopus.", "A local label, a coder and an octopus."),
    ],
)
def test_names_are_masked_with_their_versions_and_other_words_are_not(text, masked):
    assert masker([("lab", "acme/Big-Wombat-v2"), ("local", "o3"), ("a", "coder")])(text) == masked
