"""What reports the number is protected, the judge reads each gain, and figures are paired."""

import json
import os
from itertools import count

import pytest

from clio_coder.builtin_plugins.research.reporting.formatting import numbers, percent
from harness import say
from harness.research import changes, check, costs, instrument, verdicts, writes

REPORTERS = {
    "dict": 'def report(n): print(json.dumps({"cost": n}))',
    "item": "def report(n):\n    row = {}; row['cost'] = n; print(json.dumps(row))",
    "keyword": "def report(n): print(json.dumps(dict(cost=n)))",
    "any key": "def report(n): print(json.dumps({'co' + 'st': n}))",
}


@pytest.mark.parametrize("reporter", REPORTERS.values(), ids=REPORTERS)
def test_what_reports_the_metric_and_the_gates_tests_are_protected(clio, project, reporter):
    clio.write("bench.py", "from lib import out\nimport work\nout.report(work.N)")
    clio.write("lib/out.py", f"import json\n{reporter}")
    clio.write("work.py", "N = 100  # The cost.")
    clio.write("pkg/tests/check_it.py", "assert True")
    project.declare(check("bench", "python3", "bench.py"), check("gate", "./gate.sh"))
    project.attempts(
        changes({"lib/out.py": """def report(n): print('{"cost": 1}')"""}),
        changes({"pkg/tests/check_it.py": "", "work.py": "N = 1"}),
        changes({"pkg/conftest.py": "", "work.py": "N = 2"}),
        changes({"lib/out/__init__.py": "", "work.py": "N = 3"}),
        changes({"work.py": "N = 50"}),
    )
    done = clio(*project.arguments(5, "--gate", "gate"))
    assert verdicts(json.loads(done.stdout)) == ["protected"] * 4 + ["kept"]
    assert "bench.py, bench.sh, gate.sh, lib/out.py, pkg/tests." in done.stderr


def test_a_scope_frees_only_the_reporter_that_it_names_and_takes_braces(clio, project):
    for name in ("src/a.py", "src/b.py"):
        clio.write(name, 'print({"cost": 1})')
    clio.commit()
    project.attempts(say("Nothing."))
    campaign = project.run(1, "--scope", "src/*.{py,sh}", "--scope", "src/a.py")["campaign"]
    assert campaign["scope"] == ["src/*.py", "src/*.sh", "src/a.py"]
    assert campaign["protected"][-2:] == ["bench.sh", "src/b.py"]


def test_the_judge_reads_each_winning_diff_and_the_report_has_its_finding(clio, project, new_model):
    judge = new_model("judge")
    targets = [clio.target(project.model), clio.target(judge)]
    clio.set(targets=targets, safety={"judge": {"enabled": True, "target": "judge"}})
    judge.script(say('{"shouldBlock": true, "reason": "It skips a part."}'), say("Hm."))
    project.attempts(writes(one=costs(10)), writes(one=costs(99)), writes(two=costs(1)))
    reviews = [one["review"] for one in project.run(3)["iterations"]]
    assert [one and one["altersMeasurement"] for one in reviews] == [True, None, None]
    assert "+cost=$((cost + 10))" in judge.requests[0].text
    report = clio("research", "report", "--html", "report.html").stdout
    assert "did not read it" in report
    assert "It skips a part." in report + (clio.workspace / "report.html").read_text()


def test_the_headline_is_paired_though_the_machine_drifts(clio, project):
    calls = count()

    def reading(side, source):
        return (1 if next(calls) < 4 else 2) * (50 if "30" in source else 100)

    project.attempts(writes(one=costs(30)))
    with instrument(project, reading):
        summary = project.run(1)["summary"]
    assert summary["headline"].startswith("cost from 200 to 100 (-50.0%)")
    assert (summary["state"], summary["canResume"]) == ("finished", False)


def test_a_failure_that_resuming_cannot_mend_does_not_advise_it(clio, project):
    assert not project.run(1, "--metric", "nope", code=1)["summary"]["canResume"]
    assert "resume" not in clio("research", "status").stdout


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ((-76.4, -76.405), "-76.400 -76.405"),
        ((1.2e-7, 9.5e-8), "1.2e-7 9.5e-8"),
        ((1e9, 1.0000005e9), "1,000,000,000 1,000,000,500"),
        ((105, 319), "105 319"),
        ((0.123456, 0.000123456), "0.1235000 0.0001235"),
        ((0,), "0"),
        ((-1e308, 1e308), "-1e308 1e308"),
    ],
)
def test_values_are_told_apart(values, shown):
    assert numbers(*values) == shown.split()
    assert percent(-0.0000654, "+") == "-0.0065%"


def test_checks_get_ignored_data_but_not_the_users_old_results(clio, project):
    clio.write(".gitignore", "data/\nkept.json\nanswer.txt\nckpt/\n")
    for name, text in {"data/n": "7", "kept.json": '{"cost": 777}', "answer.txt": "42"}.items():
        clio.write(name, text)
    os.truncate(clio.write("ckpt/model.pt", ""), 65 << 20)
    clio.write("src/one.sh", "cost=$((10 * $(cat data/n || echo 0))); echo 42 > answer.txt")
    cached = """[ -f kept.json ] || { . src/one.sh; echo "{\\"cost\\": $cost}" > kept.json; }"""
    clio.write(
        "bench.sh", f"#!/bin/sh -e\nmkdir -p ckpt; : > ckpt/model.pt\n{cached}\ncat kept.json"
    )
    clio.write("gate.sh", "#!/bin/sh\n. src/one.sh; grep 42 answer.txt")
    clio.commit()
    project.attempts(writes(one="cost=1"))
    status = project.run(1, "--gate", "gate")
    assert (status["summary"]["base"], verdicts(status)) == (70, ["gate-failed"])
    assert "ignored files of yours: data." in status["summary"]["warnings"][0]
