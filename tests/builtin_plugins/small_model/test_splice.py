import inspect
import json
import shlex
import string
import textwrap

import pytest

from clio_coder.builtin_plugins.small_model.splice import definitions, spliced

PYTHON = '''import os

LIMIT = 3


@cache
def mean(xs):
    """The mean.

    Of numbers.
    """
    return sum(xs)


class Box:
    size = 1

    def grow(self):
        return 1

    def shrink(self):
        return 0


if __name__ == "__main__":
    print(mean([1]))
'''


@pytest.mark.parametrize(
    ("code", "old", "new"),
    [
        ("def mean(xs):\n    return 2\n\nprint(mean([3]))", "return sum(xs)", "return 2"),
        ('def mean(xs):\n    """Other."""\n    return 2', "return sum(xs)", "return 2"),
        ("def grow(self):\n    return 5", "return 1", "return 5"),
        ("class Box:\n    def shrink(self):\n        return -1", "return 0", "return -1"),
        ("LIMIT = 4", "LIMIT = 3", "LIMIT = 4"),
        ("import math\nimport os\ndef grow(self):\n    return 1", "os\n", "os\nimport math\n"),
        ("def extra():\n    pass", "if __", "def extra():\n    pass\n\nif __"),
        (
            "class Box:\n    def area(self):\n        return 9",
            "return 0\n",
            "return 0\n\n    def area(self):\n        return 9\n",
        ),
    ],
)
def test_only_what_was_rewritten_changes(code, old, new):
    assert spliced(PYTHON, code) == PYTHON.replace(old, new)


@pytest.mark.parametrize(
    "definition",
    [
        "export function area(w, h) {\n  return BODY;\n}",
        "const area = (w, h) => {\n  return BODY;\n};",
        "static double area(double w, double h)\n{\n    return BODY;\n}",
        "int area(int w, int h) {\n    if (w) {\n        return BODY;\n    }\n}",
        "pub fn area(w: f64) -> f64 {\n    BODY\n}",
        "func (r Rect) area() int {\n\treturn BODY\n}",
        "area <- function(w, h) {\n  BODY\n}",
        "function area(w, h)\n    BODY\nend",
        "sub area {\n    return BODY;\n}",
        "area() {\n  echo BODY\n}",
        "pure real function area(w)\n  area = BODY\nend function area",
    ],
)
def test_a_function_of_any_language_is_replaced(definition):
    other = definition.replace("area", "other")
    text = f"{other}\n\n{definition}\n\n{other.replace('other', 'last')}\n"
    assert list(definitions(text)) == ["other", "area", "last"]
    fixed = definition.replace("BODY", "FIXED")
    assert spliced(text, fixed) == text.replace(definition, fixed)


@pytest.mark.parametrize("gap", ["...", "# ... rest of the code", "# the loop is unchanged"])
def test_code_with_a_part_left_out_is_refused(gap):
    assert spliced(PYTHON, f"def mean(xs):\n    {gap}\n    return 2") is None


@pytest.mark.parametrize("module", [json.decoder, json.encoder, shlex, string, textwrap])
def test_a_definition_put_in_its_own_place_changes_nothing(module):
    text = inspect.getsource(module)
    assert {spliced(text, part) for part in definitions(text).values()} == {text}


@pytest.mark.parametrize(
    ("opening", "method", "closing"),
    [
        ("export class A {\n", "  f(x: number): number {\n    return 1;\n  }\n", "}\n"),
        ("impl<T> P<T> {\n", "    fn f(&self) -> i32 {\n        1\n    }\n", "}\n"),
        ("const api = {\n", "  f(x) {\n    return 1;\n  },\n", "};\n"),
    ],
)
def test_one_method_changes_and_its_neighbour_stays(opening, method, closing):
    other, fixed = method.replace("f(", "g("), method.replace("1", "2")
    text = opening + method + other + closing
    assert spliced(text, opening + fixed + closing) == opening + fixed + other + closing
