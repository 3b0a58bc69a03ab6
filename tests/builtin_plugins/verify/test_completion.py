import json

import pytest

from clio_coder.builtin_plugins.verify.discovery import discover
from clio_coder.builtin_plugins.verify.intent import (
    asks_for_passing_checks,
    check_in,
    may_change_tests,
)
from clio_coder.schemas.tools import ToolStarted
from harness import call, say

TEST = "from lib import N\n\ndef test_n():\n    assert N == 10\n"
PYTEST = call("verify", check="python-pytest")


def setting(old, new):
    return call("edit", path="lib.py", edits=[{"oldText": f"= {old}", "newText": f"= {new}"}])


@pytest.fixture
def failing(clio):
    clio.write("test_lib.py", TEST)
    return clio.write("lib.py", "N = 1\n")


@pytest.mark.parametrize(
    "task",
    [
        "fix the failing test",
        "Can you fix test_mean?",
        "Make `npm test` pass.",
        "CI is red",
        "The tests are failing. Please sort it out.",
        "Why does the suite fail? Fix it.",
        "Implement slugify so that the specs pass",
        "get the build green without touching the tests",
        "cargo test should pass",
        "Corrige les tests",
        "修复失败的测试",
        "Fix the bug in stats.py that makes the test fail",
        "test_mean fails, can you take a look?",
        "The tests fail. Can you find out why and fix it?",
        "Why is CI red? Please get it working.",
        "pytest gives an AssertionError. Fix it.",
        "Fix stats.py; test_stats.py shows the expected behaviour.",
        "Fix the bug in stats.py. Run pytest to check.",
        "Tests don't pass. Fix them.",
        "The tests do not pass",
        "My tests don't pass, please fix",
        "Make the tests work",
        "Get the tests working",
        "Don't touch the tests but make them pass",
        "Without changing the tests make them pass",
        "Implement mean() to satisfy the tests",
        "All tests must succeed",
        "Haz que pasen las pruebas",
        "Bring die Tests zum Laufen",
        "Fais passer les tests",
        "让测试通过",
        "Is it possible to fix the failing test?",
        "Review stats.py, fixing whatever makes the tests fail",
        "Do what it takes to make the tests pass",
        "When I run pytest it fails, please fix it",
        "When you're done the tests must pass. Repair mean.",
        "What I need is for the tests to pass",
        "List.sort is broken: fix the failing test",
        "report.py is broken, fix the failing test",
        "show_total() is wrong, fix the failing test",
        "Fix the failure in the test suite",
        "Fix the errors in the tests",
        "Fix the bug in `mean` so `./check` exits 0",
        "unbreak the build",
        "Why does the test fail, and can you fix it?",
        "Why does the test fail? Can you fix it?",
        "make test fails",
        "`make test` fails",
        "npm run test fails",
        "The last commit broke the tests.",
        "CI went red after the last change",
        "The tests crash with a KeyError.",
        "Fix the failures in test_stats.py",
        'Make "npm test" pass',
        "The tests are red. Don't change anything in tests/.",
        "Los tests fallan, arréglalos",
        "Faça os testes passarem",
        "Correggi il test che fallisce",
        "修复test_mean",
        "Implement mean in stats.py. The tests are in test_stats.py.",
        "Can we get the tests passing?",
        "The tests are in tests/, and two tests are red.",
        "pytest is unhappy, can you sort it out?",
    ],
)
def test_these_ask_for_passing_checks(task):
    assert asks_for_passing_checks(task)


@pytest.mark.parametrize(
    "task",
    [
        "Why does the test fail?",
        "How would I fix the failing test?",
        "Explain the failing test, but don't fix it.",
        "Run the tests and tell me which fail.",
        "Write a failing test for the parser",
        "Fix the typo in test_lib.py",
        "Add a --quiet flag. Ignore the failing tests.",
        "Do the tests pass?",
        "The test is failing. Why?",
        "The tests fail. What is the cause?",
        "test_mean fails, why?",
        "I don't understand why the test fails",
        "Any idea why the test fails?",
        "Help me understand the failing test",
        "Give me a summary of the failing tests",
        "Diagnose the failing test, no edits",
        "Count the failing tests",
        "Can the failing test be a flake?",
        "Has the test always failed?",
        "In one sentence, why does the test fail?",
        "Look at the failing test and explain it",
        "Read test_stats.py and tell me why it fails",
        "Look at the failing test. Do not change anything.",
        "Investigate why the tests fail and report back",
        "Analyze the failing test",
        "Explain how to fix the failing test",
        "Suggest a fix for the failing test, but don't apply it",
        "Make the error message say 'check failed'",
        "Implement a check that fails on empty input",
        "Make build() return a clean dict",
        "Pourquoi le test échoue-t-il ?",
        "Fix the test's docstring",
        "Which test fails and how do I fix it?",
        "Mark the failing test as skipped",
        "Why does the test fail and what would fix it?",
        "Explain the failing test and suggest a fix",
        "Summarize this log:\nFAILED test_a.py::test_x",
        "Why does this happen?\nFAILED test_stats.py::test_mean - update failed",
        "Add a docstring; the tests are failing for other reasons.",
        "The test fails - why?",
        "The test fails: what is wrong?",
        "Is CI red?",
        "Can you check why the test fails?",
        "Figure out why the test fails",
        "Briefly explain why the test fails",
        "Identify the cause of the failing test",
        "Run the tests to see if they pass",
        "I tried to fix the test but it still fails. Why?",
        "My fix didn't help. Why does the test fail?",
        "Wie kann ich den Test reparieren?",
        "Comment corriger le test ?",
        "为什么测试失败？怎么修复？",
        "Fix the bounds check in stats.py",
        "Fix the parser to follow the spec",
        "Fix the CI badge in the README",
    ],
)
def test_these_do_not(task):
    assert not asks_for_passing_checks(task)


@pytest.mark.parametrize(
    ("command", "check"),
    [
        ("python -m pytest -q 2>&1 | tail -5", "python -m pytest -q"),
        ("sed -i s/a/b/ x && cd web && npm run test", "cd web && npm run test"),
        ("CI=1 ./run_tests.sh", "CI=1 ./run_tests.sh"),
        ("sh tests/run.sh", "sh tests/run.sh"),
        ("make -C lib test", "make -C lib test"),
        ("/usr/bin/test -f x", None),
        ("cat test_lib.py", None),
        ("pip install pytest", None),
        ("ruff check --fix .", None),
    ],
)
def test_a_check_is_found_in_a_command_without_its_other_effects(command, check):
    assert check_in(command) == check


def test_a_model_that_stops_short_is_told_and_then_the_run_fails(clio, model, failing):
    model.script(say("Fixed!"), say("Really."))
    end = json.loads(clio("run", "--output-format", "json", "fix the failing test", code=1).stdout)
    assert "assert 1 == 10" in model.requests[1].text
    assert end["outcome"] == "checks_failed"
    assert end["text"] == "Really.\n\nThe check `python-pytest` still fails."


async def test_a_model_that_is_told_can_still_succeed(live, model, failing):
    model.script(say("Fixed!"), setting(1, 10), say("Now."))
    outcome = await live.ask("fix the failing test")
    assert (outcome.ending, outcome.text) == ("done", "Now.")


async def test_a_check_that_has_just_passed_is_not_run_again(live, model, failing):
    model.script(setting(1, 10), PYTEST, say("Done."))
    await live.ask("fix the failing test")
    assert [event.call.name for event in live.seen(ToolStarted)] == ["edit", "verify"]


@pytest.mark.parametrize("check", [PYTEST, call("bash", command="python -m pytest -q")])
async def test_an_edit_that_breaks_a_check_fails_the_turn(live, model, failing, check):
    failing.write_text("N = 10\n")
    model.script(check, setting(10, 200), say("Done."), say("Yes."))
    outcome = await live.ask("Raise N.")
    assert outcome.ending == "checks_failed"
    assert "passed before these changes, and now fails" in outcome.text


@pytest.mark.parametrize("task", ["Why does the test fail?", "Make N two."])
async def test_a_failure_that_was_there_before_is_not_the_turns(live, model, failing, task):
    model.script(PYTEST, setting(1, 2), PYTEST, say("So."))
    assert (await live.ask(task)).ending == "done"


def test_verify_goes_on_until_its_command_passes(clio, model, failing):
    model.script(say("No."), say("No!"), setting(1, 10), say("Done."))
    done = clio("run", "--allow-tools", "edit", "--verify", "grep -q 10 lib.py", "Tidy up.")
    assert done.stdout == "Done.\n"
    assert "grep -q 10 lib.py" in model.requests[0].text


def test_verify_gives_up_at_its_bound(clio, model):
    model.otherwise = say("Done.")
    assert "`false` fails" in clio("run", "--verify", "false", "Do it.", code=1).stdout
    assert len(model.requests) == 6


def test_a_unittest_project_without_pytest_is_offered_unittest(clio, workspace):
    clio.write(".venv/bin/python", "")
    clio.write("tests/test_a.py", "import unittest\n")
    [check] = discover(workspace)
    assert check.command == (".venv/bin/python", "-m", "unittest", "discover", "-s", "tests")
    clio.write(".venv/bin/pytest", "")
    assert [check.id for check in discover(workspace)] == ["python-pytest"]


@pytest.mark.parametrize("check", [PYTEST, call("bash", command="python -m pytest -q")])
@pytest.mark.parametrize(("was", "ending"), [(10, "checks_failed"), (1, "done")])
async def test_a_check_that_first_runs_after_the_edit_is_compared_with_before(
    live, model, failing, check, was, ending
):
    failing.write_text(f"N = {was}\n")
    model.script(setting(was, 200), check, say("Done."), say("Yes."))
    assert (await live.ask("Raise N.")).ending == ending


@pytest.mark.parametrize(
    "task",
    [
        "Add median() with tests",
        "Add a unit test for top",
        "Cover top() with tests",
        "Fix the typo in test_stats.py",
        "Fix the import in tests/test_a.py",
        "Port the tests to pytest",
    ],
)
def test_these_may_change_tests(task):
    assert may_change_tests(task)


@pytest.mark.parametrize(
    "task",
    [
        "Change mean so that tests pass",
        "Update the code to make tests pass",
        "Write code to pass the tests",
        "Change stats.py so the tests pass",
        "Update stats.py; tests must pass",
        "Add the function the tests need",
        "Write the function the tests expect",
        "Add missing function making tests pass",
        "Fix the code, do not change the tests",
        "Make the tests pass (don't change the tests)",
        "Make the tests pass. You must not change the tests.",
        "Help me with the failing test",
        "Fix the bug so the code agrees with the tests",
    ],
)
def test_these_leave_tests_alone(task):
    assert not may_change_tests(task)


async def test_one_passing_file_is_not_all_the_tests(live, clio, model, failing):
    clio.write("test_other.py", "def test_other():\n    assert False\n")
    one = call("bash", command="python -m pytest -q test_lib.py")
    model.script(one, call("write", path="lib.py", content="N = 10\n"), one)
    model.otherwise = say("All fixed.")
    assert (await live.ask("Make all the tests pass")).ending != "done"


async def test_the_named_target_is_the_check(live, clio, model):
    clio.write("Makefile", "test:\n\ttrue\ncheck:\n\tfalse\n")
    model.otherwise = say("Fixed.")
    assert (await live.ask("Get make check to pass")).ending == "checks_failed"


@pytest.mark.parametrize("runs", [[], [call("bash", command="sh tests/run.sh")]])
async def test_a_shell_suite_that_still_fails_fails_the_turn(live, clio, model, runs):
    clio.write("tests/run.sh", "echo 'not ok'; exit 1\n")
    model.script(*runs, say("Fixed!"))
    model.otherwise = say("Really.")
    assert (await live.ask("fix the failing test")).ending != "done"


async def test_a_check_behind_a_pipe_still_counts_as_run(live, model, failing):
    failing.write_text("N = 10\n")
    check = call("bash", command="python -m pytest -q 2>&1 | tail -5")
    model.script(check, setting(10, 200), check, say("Done."), say("Yes."))
    assert (await live.ask("Raise N.")).ending == "checks_failed"
