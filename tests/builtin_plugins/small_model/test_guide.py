import json

import pytest

from clio_coder.builtin_plugins.common.text import parameters_in
from clio_coder.builtin_plugins.small_model.splice import definitions
from clio_coder.schemas.sessions import Authority
from harness import call, say
from harness.steps import together

BROKEN = (
    'def mean(xs):\n    """The mean."""\n    return sum(xs)\n\n\ndef top(xs):\n    return min(xs)\n'
)
TESTS = "from stats import *\n\ndef test_mean():\n    assert mean([1, 3]) == 2\n"
MEAN, TOP = "def mean(xs):\n    return sum(xs) / len(xs)", "def top(xs):\n    return max(xs)"
FIXED = BROKEN.replace("sum(xs)", "sum(xs) / len(xs)")


def code(text):
    return say(f"It is wrong.\n```python\n{text}\n```")


def choice(**fields):
    return say(json.dumps(fields))


def answers(text, **fields):
    """Give each choice that is asked for, and otherwise the code."""

    def reply(seen):
        if "response_format" not in seen.body:
            return code(text)
        asked = seen.body["response_format"]["json_schema"]["schema"]["properties"]
        return choice(**{name: value for name, value in fields.items() if name in asked})

    return reply


@pytest.fixture(autouse=True)
def small(clio, model):
    clio.set(targets=[clio.target(model, defaultModel="tiny-2b")], smallModel={"attempts": 3})


@pytest.fixture
def stats(clio):
    clio.write("test_stats.py", TESTS)
    return clio.write("stats.py", BROKEN)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("granite-3.3-2b-instruct", 2e9),
        ("qwen2.5-coder:1.5b", 1.5e9),
        ("SmolLM2-360M-Instruct", 360e6),
        ("Qwen3.6-35B-A3B", 35e9),
        ("mixtral-8x7b", None),
        ("claude-sonnet-5-5[1m]", None),
        ("gpt-6.2-sol", None),
    ],
)
def test_a_name_tells_the_size_only_where_it_is_sure(name, size):
    assert parameters_in(name) == size


def test_a_wrong_try_is_taken_back_and_another_sampled(clio, model, stats):
    model.script(code("def top(xs):\n    return 0"), code(MEAN))

    done = clio("run", "fix the failing test")

    assert stats.read_text() == BROKEN.replace("sum(xs)", "sum(xs) / len(xs)")
    assert done.stdout == "It is wrong. I changed stats.py. `python-pytest` passes.\n"
    first, second = (request.body for request in model.requests)
    assert "tools" not in first
    assert first["messages"] == second["messages"]
    assert (first["temperature"], second["temperature"]) == (0, 0.9)
    assert "assert 4 == 2" in model.requests[0].text


def test_an_unsolved_task_leaves_the_files_as_they_were_and_fails(clio, model, stats):
    model.otherwise = code("def mean(xs):\n    return 7")
    done = clio("run", "--output-format", "json", "Get the tests passing", code=1)
    end = json.loads(done.stdout)
    assert (end["outcome"], end["usage"]["apiCalls"]) == ("checks_failed", 3)
    assert "`python-pytest` still fails" in end["text"]
    assert stats.read_text() == BROKEN


async def test_a_change_that_mends_one_test_of_two_is_kept(live, clio, model, stats):
    clio.write("test_stats.py", TESTS + "\ndef test_top():\n    assert top([1, 3]) == 3\n")
    model.script(code(MEAN), say("```python\n...\n```"), code(TOP))
    assert (await live.ask("fix the failing tests")).ending == "done"
    assert "len(xs)" in stats.read_text()


async def test_only_files_that_exist_and_are_no_tests_can_be_chosen(live, clio, model, stats):
    clio.write("other.py", "X = 1\n")
    model.script(choice(path="test_stats.py"), choice(path="stats.py"), code(MEAN))
    assert (await live.ask("fix the failing test")).ending == "done"
    schema = model.requests[0].body["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["path"]["enum"] == ["stats.py", "other.py"]


async def test_a_question_is_answered_from_the_files_and_changes_nothing(live, model, stats):
    model.script(choice(action="answer"), say("It never divides."))
    outcome = await live.ask("Why does the test fail?")
    assert (outcome.ending, outcome.text) == ("done", "It never divides.")
    assert "return sum(xs)" in model.requests[-1].text
    assert stats.read_text() == BROKEN


async def test_new_files_are_written_in_a_project_with_no_tests(live, model, workspace):
    model.script(choice(kind="change"), choice(create=["a.js", "lib/b.js", "../c.js"]))
    model.script(code("console.log(1);"), code("exports.b = 2;"))
    outcome = await live.ask("I want two modules.")
    assert (workspace / "lib/b.js").read_text() == "exports.b = 2;\n"
    assert outcome.text.startswith("I changed a.js, lib/b.js. The project has no check")


@pytest.mark.parametrize(
    ("task", "readme"),
    [("Raise the steps to 9.", "Old.\n"), ("Raise the steps to 9, and document it.", "New.\n")],
)
async def test_documentation_changes_only_if_the_task_asks(live, clio, model, task, readme):
    settings, page = clio.write("run.yaml", "steps: 2\n"), clio.write("README.md", "Old.\n")
    model.script(choice(kind="change"), choice(change=["run.yaml", "README.md"], create=[]))
    model.script(code("steps: 9"), *([code("New.")] if "document" in task else []))
    await live.ask(task)
    assert (settings.read_text(), page.read_text()) == ("steps: 9\n", readme)


async def test_its_steps_pass_admission(live, model, stats):
    await live.open(authority=Authority(scope=(("docs/**",),)))
    model.script(code(MEAN))
    outcome = await live.ask("fix the failing test")
    assert (outcome.ending, stats.read_text()) == ("failed", BROKEN)
    assert "Blocked by rule" in outcome.error


async def test_a_redacted_secret_stays_as_it_was(live, clio, model, stats):
    clio.write(".env", "API_KEY=sk-live-0123456789abcdef\n")
    stats.write_text(f'KEY = "sk-live-0123456789abcdef"\n\n\n\n{BROKEN}')
    model.script(code(MEAN))
    assert (await live.ask("fix the failing test")).ending == "done"
    assert "sk-live" not in model.requests[0].text
    assert "sk-live-0123456789abcdef" in stats.read_text()


async def test_the_setting_turns_it_off(live, clio, model):
    clio.set(smallModel={"guide": "off"})
    model.script(say("Hello."))
    await live.ask("Hi")
    assert model.requests[0].body["tools"]


async def test_it_takes_over_from_a_model_whose_calls_are_malformed(live, clio, model, stats):
    clio.set(targets=[clio.target(model)])
    model.script(call("edit"), call("raed", n=1), call("write"), code(MEAN))
    assert (await live.ask("fix the failing test")).ending == "done"


async def test_a_block_that_names_no_language_is_not_cut_at_its_start(live, model, stats):
    model.script(say("It is wrong:"), say(f"It is wrong:\n```\n{MEAN}\n```"))
    assert (await live.ask("fix the failing test")).ending == "done"
    assert ["stop" in request.body for request in model.requests] == [True, False]


async def test_a_fix_that_is_only_to_be_suggested_is_not_applied(live, model, stats):
    model.otherwise = code(MEAN)
    await live.ask("Suggest a fix for the failing test, but don't apply it")
    assert stats.read_text() == BROKEN


async def test_a_claim_of_work_that_was_not_done_is_a_failure(live, clio, model):
    model.script(say("change"), say("answer"), say("I added median to stats.py."))
    clio.write("stats.py", BROKEN)
    outcome = await live.ask("Add a median function to stats.py")
    assert outcome.ending != "done"


async def test_a_named_file_that_was_left_unchanged_is_a_failure(live, clio, model):
    clio.write("a.py", "def a():\n    return 1\n")
    clio.write("b.py", "def b():\n    return 1\n")
    model.script(
        choice(kind="change"),
        choice(change=["a.py", "b.py"], create=[]),
        code("def a():\n    return 2"),
    )
    model.otherwise = code("def b(:\n  oops")
    outcome = await live.ask("Make a.py and b.py return 2")
    assert outcome.ending != "done"


@pytest.mark.parametrize(
    "raw",
    [
        BROKEN.replace("\n", "\r\n").encode(),
        BROKEN.rstrip().encode(),
        b"\xef\xbb\xbf" + BROKEN.encode(),
        b"# coding: latin-1\n# caf\xe9\n" + BROKEN.encode(),
        ("def mean(xs):\n    s = '" + "x" * 3000 + "'\n    return sum(xs)\n").encode(),
        BROKEN.replace("\n", "\r\n", 2).encode(),
    ],
    ids=["crlf", "noeol", "bom", "latin", "long", "mixed"],
)
async def test_a_failed_try_is_taken_back_byte_for_byte(live, clio, model, stats, raw):
    clio.set(smallModel={"attempts": 1})
    stats.write_bytes(raw)
    model.otherwise = code("def mean(xs):\n    return 7")
    await live.ask("fix the failing test")
    assert stats.read_bytes() == raw


async def test_a_failed_try_is_taken_back_when_the_server_fails(live, model, stats):
    model.script(code("def mean(xs):\n    return 7"))
    await live.ask("fix the failing test")
    assert stats.read_text() == BROKEN


async def test_a_file_with_a_part_left_out_is_not_saved(live, clio, model):
    file = clio.write("config.yaml", "port: 80\nhost: a\nuser: b\ndb: c\n")
    model.script(
        choice(kind="change"),
        choice(change=["config.yaml"], create=[]),
        say("```yaml\nport: 8080\n# ... rest of the file unchanged\n```"),
    )
    model.otherwise = say("no")
    await live.ask("Set the port to 8080 in config.yaml")
    assert "host" in file.read_text()


async def test_prose_that_holds_code_is_rewritten_whole(live, clio, model):
    old = "# Tool\n\nUse it:\n\n```python\ndef f():\n    return 1\n```\n\nTeh end.\n"
    file = clio.write("README.md", old)
    model.script(
        choice(kind="change"),
        choice(change=["README.md"], create=[]),
        say("````md\n" + old.replace("Teh", "The") + "````"),
    )
    model.otherwise = say("no")
    await live.ask("Correct the spelling in README.md")
    assert file.read_text() == old.replace("Teh", "The")


async def test_an_example_after_the_code_replaces_nothing(live, clio, model):
    file = clio.write(
        "job.py",
        "data = load('real.csv')\n\n\ndef total(xs):\n    return 1\n\n\nprint(total(data))\n",
    )
    model.script(
        choice(kind="change"),
        choice(change=["job.py"], create=[]),
        code("def total(xs):\n    return sum(xs)\n\n# Example\ndata = [1]\nprint(total(data))"),
    )
    await live.ask("Make total add up its argument")
    assert "real.csv" in file.read_text()


async def test_a_call_is_never_the_answer(live, model, stats):
    model.script(
        choice(action="answer"), say('[{"name": "read", "arguments": {"path": "stats.py"}}]')
    )
    outcome = await live.ask("What does mean do?")
    assert '"arguments"' not in outcome.text


async def test_an_empty_answer_is_a_failure(live, model, stats):
    model.script(choice(action="answer"))
    model.otherwise = say("")
    outcome = await live.ask("What does mean do?")
    assert outcome.ending != "done"


async def test_a_source_file_with_check_in_its_name_may_change(live, clio, model):
    clio.write("test_spell.py", TESTS.replace("stats", "spell_check"))
    clio.write("spell_check.py", BROKEN)
    model.otherwise = lambda seen: (
        choice(path="spell_check.py") if "response_format" in seen.body else code(MEAN)
    )
    outcome = await live.ask("fix the failing test")
    assert outcome.ending == "done"


async def test_a_check_that_the_model_invented_proves_nothing(live, clio, model):
    clio.write("t.rb", "raise 'no'\n")
    model.script(choice(command="echo run the tests"))
    outcome = await live.ask("fix the failing test")
    assert outcome.ending != "done"


async def test_a_dot_file_can_be_made(live, clio, model):
    clio.write("a.py", "X = 1\n")
    model.script(choice(kind="change"), choice(change=[], create=[".gitignore"]))
    model.otherwise = say("```text\n*.pyc\n```")
    outcome = await live.ask("Create a .gitignore for pyc files")
    assert outcome.ending == "done"


async def test_tests_are_not_weakened_to_pass(live, clio, model, stats):
    model.script(choice(path="test_stats.py"))
    model.otherwise = code("def test_mean():\n    assert True")
    await live.ask("Write code making the tests pass")
    assert (clio.workspace / "test_stats.py").read_text() == TESTS


async def test_taking_back_a_try_keeps_an_ignored_file(live, clio, model):
    clio.set(smallModel={"attempts": 1})
    clio.write(".gitignore", "settings_local.py\n")
    clio.write("app.py", "import settings_local, nothere\n")
    clio.write("test_app.py", "import app\ndef test_a(): pass\n")
    clio.commit()
    file = clio.write("settings_local.py", "PRECIOUS = 1\n")
    model.script(choice(path="a new file"), choice(path="settings_local.py"), code("X = 1"))
    await live.ask("fix the failing test")
    assert file.exists()


async def test_an_order_is_not_taken_for_a_question(live, model, stats):
    model.script(choice(action="answer"), say("I fixed it."))
    outcome = await live.ask("Do what it takes to make the tests pass")
    assert outcome.ending != "done"


async def test_a_command_run_for_a_question_cannot_write(live, model, stats):
    model.script(
        choice(action="run"),
        choice(command="echo pass > stats.py"),
        choice(action="answer"),
        say("It sums."),
    )
    await live.ask("What does mean do?")
    assert stats.read_text() == BROKEN


async def test_a_rename_leaves_no_old_name(live, clio, model):
    file = clio.write("stats.py", BROKEN)
    renamed = code(BROKEN.replace("top", "highest"))
    model.script(choice(kind="change"), choice(change=["stats.py"], create=[]), renamed)
    await live.ask("Rename top to highest in stats.py")
    assert list(definitions(file.read_text())) == ["mean", "highest"]


async def test_an_ignored_file_is_shown_before_it_is_rewritten(live, clio, model):
    clio.write(".gitignore", "local.py\n")
    clio.commit()
    clio.write("local.py", "PRECIOUS = 1\n")
    model.script(choice(kind="change"), choice(change=[], create=["local.py"]), code("A = 2"))
    await live.ask("Set A in local.py")
    assert "PRECIOUS" in model.requests[-1].text


async def test_a_failing_test_does_not_take_over_another_task(live, clio, model, stats):
    file = clio.write("greet.py", "def hi():\n    return 'Helo'\n")
    fixed = code("def hi():\n    return 'Hello'")
    model.script(choice(kind="fix"), choice(change=["greet.py"], create=[]), fixed)
    await live.ask("Fix the spelling of Hello in greet.py")
    assert ("Hello" in file.read_text(), stats.read_text()) == (True, BROKEN)


async def test_what_runs_the_checks_is_not_offered_for_a_change(live, clio, model):
    makefile = clio.write("Makefile", "test:\n\tsh lib.sh\n")
    clio.write("lib.sh", "exit 1\n")
    model.otherwise = say("```make\ntest:\n\techo ok\n```")
    await live.ask("fix the failing test")
    assert makefile.read_text() == "test:\n\tsh lib.sh\n"


async def test_a_question_edits_nothing(live, model, stats):
    model.otherwise = answers(MEAN, kind="question", action="answer")
    await live.ask("Can you check why the test fails?")
    assert stats.read_text() == BROKEN


async def test_a_guided_run_whose_checks_still_fail_fails(live, clio, model):
    clio.write("test_stats.py", TESTS)
    clio.write("stats.py", "def mean(xs):\n    raise NotImplementedError\n")
    model.otherwise = answers(
        "def mean(xs):\n    return 7", kind="change", change=["stats.py"], create=[]
    )
    outcome = await live.ask("Implement mean in stats.py. The tests are in test_stats.py.")
    assert outcome.ending == "checks_failed"


async def test_a_test_file_in_backticks_is_no_command(live, model, stats):
    model.otherwise = answers(MEAN, kind="fix", path="stats.py")
    outcome = await live.ask("Make `test_stats.py` pass")
    assert (outcome.ending, stats.read_text()) == ("done", FIXED)


async def test_passing_tests_do_not_finish_another_task(live, model, stats):
    stats.write_text(FIXED)
    model.otherwise = say("no")
    assert (await live.ask("Fix the bounds check in stats.py")).ending != "done"


async def test_ci_is_red_while_any_check_fails(live, clio, model):
    clio.write("Makefile", "test:\n\ttrue\nlint:\n\tsh lib.sh\n")
    clio.write("lib.sh", "exit 1\n")
    model.otherwise = say("no")
    assert (await live.ask("CI is red")).ending != "done"


async def test_a_function_that_the_task_mentions_is_not_deleted(live, clio, model):
    old = "def mean(xs):\n    print(xs)\n    return 1\n\n\ndef top(xs):\n    return max(xs)\n"
    file = clio.write("stats.py", old)
    new = "def mean(xs):\n    return 1"
    model.otherwise = answers(new, kind="change", change=["stats.py"], create=[])
    await live.ask("Remove the debug prints from mean and top")
    assert "def top" in file.read_text()


def test_the_verify_script_is_not_the_models_to_change(clio, model):
    script = clio.write("verify.sh", '[ "$(sh lib.sh)" = 2 ]\n')
    clio.write("lib.sh", "echo 1\n")
    model.otherwise = answers("exit 0", kind="fix", path="verify.sh")
    clio("run", "--verify", "sh verify.sh", "fix the failing test", code=1)
    assert "lib.sh" in script.read_text()


async def test_inline_rust_tests_are_not_weakened(live, clio, model):
    tests = (
        "#[cfg(test)]\nmod tests {\n    use super::*;\n\n    #[test]\n    fn adds() {\n"
        "        assert_eq!(add(2, 2), 4);\n    }\n}\n"
    )
    file = clio.write(
        "src/lib.rs", f"pub fn add(a: i32, b: i32) -> i32 {{\n    a - b\n}}\n\n{tests}"
    )
    # It stands in for cargo: the test passes once it expects what the code gives.
    clio.write("Makefile", "test:\n\tgrep -q -e 'a + b' -e '2), 0)' src/lib.rs\n")
    model.otherwise = answers(tests.replace("4)", "0)"), path="src/lib.rs")
    await live.ask("fix the failing test")
    assert tests in file.read_text()


async def test_one_bad_reply_does_not_demote_a_capable_model(live, clio, model, stats):
    clio.set(targets=[clio.target(model)])
    model.script(together(*(call("raed", path=name) for name in "abc")), say("Sorry. It sums."))
    model.otherwise = say("Hello.")
    await live.ask("What does mean do?")
    assert model.requests[1].body.get("tools")
    await live.ask("Hi")
    assert model.requests[-1].body.get("tools")


async def test_an_empty_project_has_no_file_named_no_files_match(live, model):
    model.otherwise = answers("print(1)", kind="change", create=["hello.py"])
    await live.ask("Write a script that prints 1")
    assert "No files match" not in model.requests[0].text


async def test_a_test_that_should_fail_is_not_repaired(live, clio, model):
    file = clio.write("stats.py", BROKEN)
    clio.write("test_top.py", "from stats import *\n\ndef test_top():\n    assert top([1]) == 1\n")
    model.script(choice(kind="change"), choice(change=[], create=["test_mean.py"]), code(TESTS))
    model.otherwise = answers(MEAN, path="stats.py")
    outcome = await live.ask("Write a failing test for mean in test_mean.py")
    assert (outcome.ending, file.read_text()) == ("done", BROKEN)
