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


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        (
            "package s\n\nfunc (a A) Area() int {\n\treturn 1\n}\n",
            "func (b B) Area() int {\n\treturn 2\n}\n",
            "(a A) Area",
        ),
        (
            "class Circle:\n    def area(self):\n        return 3\n",
            "def area(w, h):\n    return w * h\n",
            "def area(self)",
        ),
    ],
    ids=["go", "python"],
)
def test_a_new_function_does_not_replace_a_namesake(old, new, kept):
    assert kept in spliced(old, new, keeps_docs=False)


def test_a_changed_statement_after_the_functions_is_applied():
    old = '#!/bin/sh\nadd() {\n  echo $(($1 + $2))\n}\n\nadd "$1" "$1"\n'
    new = old.replace('"$1" "$1"', '"$1" "$2"')
    assert spliced(old, new) == new


def test_a_changed_main_block_is_applied():
    old = 'def greet(n):\n    print(n)\n\n\nif __name__ == "__main__":\n    greet("a")\n'
    new = old.replace("greet(n)", "greet(n, loud)").replace('greet("a")', 'greet("a", True)')
    assert spliced(old, new, keeps_docs=False) == new


@pytest.mark.parametrize(
    ("head", "new_head", "function"),
    [
        (
            'import { a } from "./x.js";',
            'import { a, b } from "./x.js";',
            "function f() {\n  g();\n}",
        ),
        ('import (\n\t"fmt"\n)', 'import (\n\t"fmt"\n\t"strings"\n)', "func F() {\n\tg()\n}"),
        ("from util import meen", "from util import mean", "def f():\n    return mean(1)"),
    ],
    ids=["js", "go", "python"],
)
def test_a_changed_import_replaces_the_old_one(head, new_head, function):
    assert head not in spliced(f"{head}\n\n{function}\n", f"{new_head}\n\n{function}\n")


@pytest.mark.parametrize(
    "head", ["from util import read_b", "from util import read_a as a", "from other import mean"]
)
def test_an_import_that_is_still_needed_stays(head):
    old = "from util import read_a\n\ndef f():\n    return 1\n\ndef g():\n    return read_a()\n"
    assert "from util import read_a\n" in spliced(old, f"{head}\n\ndef f():\n    return 2")


def test_a_use_after_a_function_with_a_renamed_parameter_replaces_nothing():
    old = "def f(text):\n    return 1\n\nprint(f(data))\n"
    assert spliced(old, "def f(s):\n    return 2\n\nprint(f('abc'))").endswith("print(f(data))\n")
