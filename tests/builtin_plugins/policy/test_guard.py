"""The rules within admission, with the real shell, sandbox and trust store."""

import json

import pytest

from clio_coder.schemas.conversation import ToolCall
from clio_coder.schemas.sessions import Notice
from clio_coder.schemas.settings import CheckTrust, GrantTrust
from clio_coder.schemas.tools import CallTool
from clio_coder.schemas.views import QuestionAsked
from harness import git
from harness.judging import ALLOW, DENY, answering

RULES = ".clio-coder/safety.yaml"


async def approve(live):
    trust = await live.request(CheckTrust(live.workspace, "safety"))
    await live.request(GrantTrust(live.workspace, "safety", trust.digest))


@pytest.mark.parametrize("sandbox", ["auto", "off"])
async def test_ordinary_work_runs_with_no_judge_and_a_secret_stays_shut(clio, live, sandbox):
    clio.set(safety={"sandbox": sandbox})
    clio.write(".env", "NOTE=not-a-real-value\n")
    clio.write("src/a.js", "process.env.A\n")
    clio.write("build/a.o", "x")

    ran = await live.call(
        "bash", command="rm -r build && cd src && grep -r process.env . | tail -5"
    )
    shut = await live.call("bash", command="ls -la .env 2>&1 | head")

    assert "process.env.A" in ran.result.text
    assert not (clio.workspace / "build").exists()
    assert (shut.status, shut.rule) == ("blocked", "secret_path_bash")
    assert (await live.call("read", path=".env")).rule == "secret_path"
    assert not clio.model.requests


async def test_a_push_leaves_the_sandbox_only_when_the_user_named_it(clio, live):
    clio.commit()
    remote = clio.home / "remote.git"
    git(clio.home, "init", "-q", "--bare", remote)
    clio.set(safety={"judge": {"enabled": False}})
    assert (await live.call("bash", command=f"git push {remote} main")).status == "blocked"
    assert git(remote, "branch") == ""

    clio.set(safety={"allow": ["git push"]})
    await live.open()
    await live.call("bash", command=f"git push {remote} main")
    assert "main" in git(remote, "branch")


async def test_with_no_sandbox_the_first_test_run_asks_and_the_next_does_not(clio, live):
    clio.set(safety={"sandbox": "off"})
    await live.open(attended=True)
    async with answering(live, ALLOW):
        first = await live.call("bash", command="python -m unittest")
    second = await live.call("bash", command="python -m unittest -q")
    assert (first.status, second.status) == ("done", "done")
    assert len(live.seen(QuestionAsked)) == 1


async def test_project_rules_start_with_approval_and_outlast_an_edit(clio, live):
    clio.write(RULES, "version: 1\nreadOnlyPaths: [raw/]\n")
    assert (await live.call("write", path="raw/a", content="1")).status == "done"
    assert any("config trust safety" in notice.text for notice in live.seen(Notice))

    await approve(live)
    parent = await live.open()
    clio.write(RULES, "version: 1\n")
    assert (await live.call("write", path="raw/b", content="1")).rule == "path-policy:readOnlyPaths"
    await live.open(parent_id=parent.id)
    assert (await live.call("write", path="raw/b", content="1")).rule == "path-policy:readOnlyPaths"


async def test_searches_pass_over_what_the_project_has_closed(clio, live):
    clio.write(RULES, "version: 1\nzeroAccessPaths: [patients/, '*.dcm']\n")
    for name in ("patients/a.txt", "scans/b.dcm", "scans/c.txt"):
        clio.write(name, "needle\n")
    await approve(live)
    for tool, pattern in (("grep", "needle"), ("find", "*.{txt,dcm}")):
        rows = (await live.call(tool, pattern=pattern)).result.text.splitlines()
        assert [row.partition(":")[0] for row in rows] == ["scans/c.txt"]


async def test_an_approved_file_with_a_misspelt_key_stops_commands(clio, live):
    clio.write(RULES, "version: 1\nreadOnlyPath: [raw/]\n")
    await approve(live)
    refused = await live.call("bash", command="touch a")
    assert refused.rule == "project-policy-invalid"
    assert "safety.yaml:2" in refused.result.text
    assert not (clio.workspace / "a").exists()


def test_explain_prints_the_route_and_runs_nothing(clio):
    clio.write("build/a.o", "x")
    found = json.loads(clio("safety", "explain", "rm -r build", "--json").stdout)
    assert (found["route"], found["snapshot"], found["deletes"]) == ("run", True, ["build"])
    assert (clio.workspace / "build/a.o").exists()
    assert "`git push` pushes to a remote." in clio("safety", "explain", "ls && git push").stdout


async def test_with_no_sandbox_a_check_needs_the_same_consent_as_its_command(clio, live):
    clio.set(safety={"sandbox": "off"})
    clio.write("Makefile", "test:\n\ttouch ran\n")
    await live.open(attended=True)
    async with answering(live, DENY):
        assert (await live.call("verify", check="make-test")).rule == "session-code-consent"
    assert not (clio.workspace / "ran").exists()


async def test_a_denied_test_run_stays_denied_when_a_later_call_has_its_id(clio, live):
    clio.set(safety={"sandbox": "off"})
    session = await live.open(attended=True)
    statuses = []
    async with answering(live, DENY, DENY):
        for command in ("python -m unittest", "ls", "python -m unittest"):
            call = ToolCall("call_0", "bash", {"command": command})
            statuses.append((await live.request(CallTool(session, call))).status)
    assert statuses == ["blocked", "done", "blocked"]
