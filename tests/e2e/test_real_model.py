"""A real model, through the real llama.cpp. `scripts/test` fetches both."""

import runpy
import shutil

import pytest

from harness import need
from harness.command import REPOSITORY

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def small(clio):
    need(shutil.which("llama-server"), "llama.cpp")
    path = REPOSITORY / ".tools/small.gguf"
    need(path.exists(), "a small model")
    # Threads that wait for each other crawl when other tests have the cores.
    clio.set(localModel={"threads": 1})
    return str(path)


def test_a_real_model_answers_with_no_key_and_no_server(clio, small):
    (clio.config / "settings.yaml").write_text("localModel: {threads: 1}\n")
    question = "What is the capital of France?"
    done = clio("run", "--local", "--model", small, "--allow-tools", "none", question)
    assert "Paris" in done.stdout


def test_a_real_model_fixes_a_failing_test(clio, small):
    """The model mends this fault at its first try, which takes the likeliest tokens: no chance."""
    source = clio.write("calc.py", "def add(a, b):\n    a + b\n")
    clio.write(
        "test_calc.py", "from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n"
    )

    done = clio("run", "--local", "--model", small, "fix the failing test")

    assert "`python-pytest` passes" in done.stdout
    assert runpy.run_path(source)["add"](2, 3) == 5
