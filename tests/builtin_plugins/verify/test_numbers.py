import json
import math
import random

import msgspec
import pytest

from clio_coder.builtin_plugins.verify.metrics import PayloadError, differences, from_output
from clio_coder.schemas.checks import Tolerance


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (b'{"ms": 3, "v": [1, 2.5]}', {"ms": 3, "v": (1, 2.5)}),
        (b'\xef\xbb\xbfWarming up\r\n{"ms": 0}\r\nDone \xff', {"ms": 0}),
        ('{"ms": 1e-9}'.encode("utf-16"), {"ms": 1e-9}),
        (b'{"big": 1' + b"0" * 5000 + b"}", {"big": math.inf}),
    ],
    ids=range(4),
)
def test_a_payload_is_found_in_the_output(output, expected):
    assert from_output(output).values == expected


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("", "no JSON object"),
        ("} {", "no JSON object"),
        ("true", "is true, not a JSON object"),
        ('[{"ms": 1}]', "is an array"),
        ('{"ms": NaN}', "has NaN"),
        ('{"ms": -Infinity}', "has -Infinity"),
        ('{"ms": true}', "has true under ms"),
        ('{"ms": null}', "has null under ms"),
        ('{"ms": "3"}', "has text under ms"),
        ('{"ms": [[1]]}', "has an array under ms"),
        ('{"ms": {"a": 1}}', "has an object under ms"),
        ('{"ms": 9, "ms": 1}', "the key ms twice"),
        ('{"ms": 1}\n{"ms": 9}', "not valid JSON at line 2"),
        ('{"ms": 1, // Fast.\n}', "line 1, before `// Fast.`"),
        pytest.param('{"a":' * 100_000 + "1}", "nested too deeply", id="deep"),
        pytest.param(json.dumps(dict.fromkeys(range(4097), 1)), "over 4,096 keys", id="wide"),
        pytest.param(json.dumps({"v": [1] * 1_000_001}), "1,000,000 numbers", id="long"),
    ],
)
def test_what_is_not_a_number_is_never_taken_for_one(output, cause):
    with pytest.raises(PayloadError, match=cause):
        from_output(output.encode())


@pytest.mark.parametrize(("opening", "closing", "most"), [('{"a":', "}", 16), ("[", "]", 8)])
def test_nesting_is_read_up_to_its_limit(opening, closing, most):
    def read(levels):
        return from_output(f'{{"a": {opening * levels}1{closing * levels}}}'.encode(), nested=True)

    assert len(read(most).values) == 1
    with pytest.raises(PayloadError, match="not a number"):
        read(most + 1)


def test_any_output_gives_numbers_or_a_cause():
    chance, read = random.Random(1), 0
    pieces = ['{"a":', '"b":', "1", "[", "]", "}", ",", "[1,2]", '"\\ud800":', "{", "null", "\0"]
    for _ in range(20_000):
        text = '{"k":' + "".join(chance.choices(pieces, k=chance.randrange(7))) + "}"
        try:
            metrics = from_output(text.encode(), nested=chance.random() < 0.5)
        except PayloadError:
            continue
        read += 1
        msgspec.convert(metrics.values, dict[str, float | tuple[float, ...]])
    assert read > 100


@pytest.mark.parametrize(
    ("actual", "expected", "tolerance", "problem"),
    [
        ("101", "100", {"relative": 0.01}, None),
        ("-102", "-100", {"relative": 0.01}, "x is -102.0, expected -100.0"),
        ("1e-300", "0", {"relative": 9}, "x is 1e-300"),
        ("-0.0", "0", {"relative": 0, "ulp": 0}, None),
        ("1.0000000000000002", "1", {"ulp": 1}, None),
        ("1.0000000000000004", "1", {"ulp": 1}, "x is"),
        ("5e-324", "-5e-324", {"ulp": 1}, "x is"),
        ("1e-9", "0", {"relative": 1, "absolute": 1}, "x is"),
        ("1e-9", "0", {"relative": 1, "absolute": 1, "combine": "any"}, None),
        ("1e999", "1e999", {"absolute": 1}, "x is inf"),
        ("1e999", "1e999", {"absolute": 1, "nonFinite": "match"}, None),
        ("-1e999", "1e999", {"absolute": 1, "nonFinite": "match"}, "x is -inf"),
        ("5", "1", {"ulp": 0, "keys": {"x": {"absolute": 4}}}, None),
        ("1", "1", {"ulp": 0, "keys": {"y": {"absolute": 4}}}, "y has a tolerance but no value"),
        ("[1, 7, 8]", "[1, 2, 3]", {"ulp": 0}, "x[1] is 7.0, expected 2.0 (2 of 3 differ)"),
        ("[1]", "1", {"ulp": 0}, "x is an array of 1, not one number"),
        ("[1]", "[1, 1]", {"ulp": 0}, "x is an array of 1, not an array of 2"),
        ("[]", "[]", {"ulp": 0}, "x is empty"),
        ('1, "y": 1', "1", {"ulp": 0}, "y was not expected"),
        ("1", '1, "y": 1', {"ulp": 0}, "y is missing"),
    ],
)
def test_tolerances(actual, expected, tolerance, problem):
    sides = [from_output(f'{{"x": {text}}}'.encode()) for text in (actual, expected)]
    found = list(differences(*sides, msgspec.convert(tolerance, Tolerance)))
    assert [line[: len(problem or "")] for line in found] == ([problem] if problem else [])


def test_an_empty_reference_passes_nothing():
    assert list(differences(from_output(b"{}"), from_output(b"{}"), Tolerance(ulp=0)))
