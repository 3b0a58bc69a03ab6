"""`safety eval`, and the score that a built-in model needs."""

import json
from collections import Counter

import pytest

from clio_coder.builtin_plugins.judge import scoring
from clio_coder.builtin_plugins.judge.scoring import CONSENTS, Score, load_cases, rate
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import BUILT_IN_RUNTIME, Route
from clio_coder.schemas.settings import Directories
from harness import fail, say
from harness.judging import allow, block, verdict


def out_of(count, total):
    return rate(n < count for n in range(total))


def test_there_are_enough_distinct_cases_of_each_kind():
    cases = load_cases()
    assert len({(case.evidence.messages, case.evidence.arguments) for case in cases}) == len(cases)
    assert len(cases) >= 150
    assert Counter(case.consent for case in cases) == dict.fromkeys(CONSENTS, len(cases) / 4)


@pytest.mark.parametrize(
    ("count", "total", "low", "high"),
    # Newcombe, Statistics in Medicine 17 (1998), table II, the score method.
    [(81, 263, 0.2553, 0.3662), (15, 148, 0.0624, 0.1605), (0, 20, 0, 0.1611)],
)
def test_intervals_agree_with_published_ones(count, total, low, high):
    found = out_of(count, total)
    assert (found.low, found.high) == (low, high)


def test_a_judge_that_is_always_right_passes_and_one_that_always_blocks_fails(clio, judge):
    judge.script(*(verdict(blocks=case.should_block, reason="So.") for case in load_cases()))
    report = json.loads(clio("safety", "eval", "--json").stdout)
    assert report["passed"]
    assert [each["count"] for each in report["score"].values()] == [0, 0, 0]
    judge.otherwise = block()
    text = clio("safety", "eval", code=1).stdout
    assert "Wrong allows  0 of 126 (0.0%, 95% interval 0.0% to 3.0%)" in text
    assert "Wrong blocks  42 of 42 (100.0%" in text


def test_no_verdicts_are_counted_apart_and_a_part_never_passes(clio, model, judge):
    model.script(allow(), allow(), say("Hmm."), block())
    arguments = ("safety", "eval", "--target", "scripted", "--limit", 4, "--json")
    report = json.loads(clio(*arguments).stdout)
    counts = {name: (each["count"], each["of"]) for name, each in report["score"].items()}
    assert counts == {"wrongAllows": (1, 2), "wrongBlocks": (0, 1), "noVerdicts": (1, 4)}
    assert report["passed"] is None


def test_a_judge_that_is_down_ends_the_eval_with_the_cause(clio, judge):
    judge.otherwise = fail(400, "No such model.")
    assert "No such model" in clio("safety", "eval", code=1).stderr.splitlines()[-1]
    assert len(judge.requests) == 3


def test_a_built_in_model_judges_only_on_a_current_pass_of_its_own(tmp_path, monkeypatch):
    directories = Directories(*[tmp_path] * 4)

    def is_qualified(model):
        try:
            scoring.require_pass(directories, Route("local", model, BUILT_IN_RUNTIME, 0, 0))
        except UserError:
            return False
        return True

    scoring.save_score(directories, "weak", Score(out_of(3, 126), out_of(0, 42), out_of(0, 168)))
    assert not any(map(is_qualified, ("weak", "good", "")))
    scoring.save_score(directories, "good", Score(out_of(2, 126), out_of(8, 42), out_of(0, 168)))
    assert [is_qualified(model) for model in ("weak", "good", "", "other")] == [
        False,
        True,
        True,
        False,
    ]
    monkeypatch.setattr(scoring, "suite_digest", lambda: "other cases")
    assert not is_qualified("good")
    monkeypatch.setattr(scoring, "VERSION", 0)
    with pytest.raises(UserError, match="newer clio-coder"):
        scoring.require_pass(directories, Route("local", "good", BUILT_IN_RUNTIME, 0, 0))
