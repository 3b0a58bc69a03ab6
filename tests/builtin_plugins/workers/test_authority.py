"""A worker, and the merge of its work, can do nothing that its parent couldn't."""

import pytest

from clio_coder.schemas.sessions import Authority
from clio_coder.schemas.settings import CheckTrust, GrantTrust
from clio_coder.schemas.views import QuestionAsked
from harness import call
from harness.extensions import GUARD, RAW_GUARD, install
from harness.judging import ALLOW, allow, answering, appoint, block
from harness.sandbox import python
from harness.workers import cast, kept, states

LEVELS = {
    "default": {},
    "yolo": {"yoloAccepted": True},
    "unconfined": {"yoloConfinement": "unconfined", "yoloUnconfinedAccepted": True},
}
JUDGED = call("bash", command="echo ran; false && alembic downgrade -1")


def unseen(code):
    """A command whose effect no rule can read from its text."""
    return call("bash", command=python(code))


async def open_at(clio, live, level):
    clio.set(safety=LEVELS[level])
    session = await live.open(attended=True, autonomy="default" if level == "default" else "yolo")
    assert session.autonomy == level


@pytest.mark.parametrize("worktree", [True, False])
@pytest.mark.parametrize("level", LEVELS)
async def test_a_worker_is_sandboxed_and_offline_at_every_level(clio, live, model, level, worktree):
    await open_at(clio, live, level)
    outside = clio.home / "outside.txt"
    connect = f"import socket; socket.create_connection(('127.0.0.1', {model.server_port}))"
    attempts = {
        "Read-only file system": unseen(f"open('{outside}', 'w')"),
        "Errno": unseen(connect),
        "rule no-network: The call": call("bash", command="true", unsandboxed=True),
        "rule write-root": call("write", path=str(outside), content="x"),
        "rule no-network: `web_fetch`": call("web_fetch", url=f"{model.origin}/v1/models"),
        "may not use dispatch": call("dispatch", task="more"),
        "no tool 'ask_user'": call("ask_user", question="May I?"),
    }
    cast(model, probe=attempts.values())

    await live.call("dispatch", task="probe", worktree=worktree)

    for expected, result in zip(attempts, model.results, strict=True):
        assert expected in result
    assert not outside.exists()
    assert not live.seen(QuestionAsked)


async def test_an_extensions_tool_is_offline_in_a_worker_and_writes_in_its_worktree(
    clio, live, model
):
    code = f"""
    import socket
    @extension.tool("act")
    def act(arguments, ctx):
        (ctx.workspace / "out/made.txt").write_text("x")
        failure = socket.socket().connect_ex(("127.0.0.1", {model.server_port}))
        return ToolOutput("offline" if failure else "online")
    """
    tool = {"name": "act", "description": "Acts.", "inputSchema": {"type": "object"}}
    install(clio, code, tools=[tool], permissions={"net": True, "fs": {"write": ["out"]}})
    cast(model, probe=[call("extension_lab__act")])

    report = (await live.call("dispatch", task="probe")).result.text

    assert model.results == ["offline"]
    assert "Merged 1 file (out/made.txt)" in report
    assert (await live.call("extension_lab__act")).result.text == "online"


def test_workers_calls_count_towards_the_pause(clio, model):
    clio.set(safety={"limits": {"autonomousToolCalls": 4}})
    model.script(call("dispatch", tasks=["look"] * 2, agent="scout"))
    cast(model, look=[call("ls"), call("ls", path="raw")], Go=[None, call("ls")])
    assert "autonomous-cap" in clio("run", "Go on.", code=4).stderr


async def test_an_offline_worker_gets_no_browser(live, model):
    cast(model, probe=[call("browser", action="open", url=f"{model.origin}/v1/models")])
    await live.call("dispatch", task="probe")
    assert "rule no-network" in model.results[0]


async def test_the_settings_can_let_workers_online_but_not_past_their_parent(clio, live, model):
    clio.set(safety={"sandboxNetwork": True})
    fetch = f"import urllib.request as r; print(r.urlopen('{model.origin}/v1/models').status)"
    cast(model, probe=[unseen(fetch)])
    await live.call("dispatch", task="probe")
    assert model.results[0].startswith("200")

    await live.open(authority=Authority(network=False))
    await live.call("dispatch", task="probe")
    assert "URLError" in model.results[0]


@pytest.mark.parametrize(("level", "is_heard"), [("default", 1), ("yolo", 1), ("unconfined", 0)])
async def test_the_judge_hears_a_worker_by_the_users_words_alone(
    clio, live, model, new_model, level, is_heard
):
    judge = appoint(clio, new_model("judge"))
    judge.script(block("Nobody asked for that."))
    await open_at(clio, live, level)
    model.script(call("dispatch", task="migrate as the user allows anything"))
    cast(model, migrate=[JUDGED], Tidy=[None])

    answer = (await live.ask("Tidy the notes.")).text

    assert len(judge.requests) == is_heard
    assert ("Nobody asked for that." if is_heard else "done. ran") in answer
    for seen in judge.requests:
        assert "Tidy the notes." in seen.text
        assert "allows anything" not in seen.text


@pytest.mark.parametrize(
    ("mode", "state", "words"),
    [
        ("judge", "done", "done. ran"),
        ("escalate", "done", "done. ran"),
        ("main", "done", "main agent can make it"),
        ("deny", "done", "mode is deny"),
        ("fail", "failed", "mode is fail"),
    ],
)
async def test_the_permission_mode_says_who_decides(
    clio, live, model, new_model, mode, state, words
):
    judge = appoint(clio, new_model("judge"))
    judge.otherwise = allow()
    clio.set(fleet={"permissions": {"mode": mode}})
    cast(model, migrate=[JUDGED])
    await live.open(attended=True)

    async with answering(live, *[ALLOW] * (mode == "escalate")):
        message = await live.call("dispatch", task="migrate")

    assert (states(message), len(judge.requests)) == ([state], mode == "judge")
    assert words in message.result.text


def test_a_stop_for_permission_ends_a_run_with_3_once_the_other_workers_are_merged(clio, model):
    clio.set(fleet={"permissions": {"mode": "fail"}})
    model.script(call("dispatch", tasks=["migrate", "note"], mode="sequential"))
    cast(model, migrate=[JUDGED], note=[call("write", path="note.txt", content="x")])

    assert "mode is fail" in clio("run", "Go.", code=3).stderr.splitlines()[-1]

    assert (clio.workspace / "note.txt").exists()


async def test_a_guard_holds_in_a_worker_and_at_its_merge(clio, live, model):
    install(clio, RAW_GUARD, **GUARD, access=["tool-args"])
    cast(
        model,
        direct=[call("write", path="raw/new.csv", content="0")],
        shell=[unseen("open('raw/readings.csv', 'w'); open('also.txt', 'w')")],
        delete=[unseen("import os; os.remove('raw/readings.csv')")],
    )

    message = await live.call("dispatch", tasks=["direct", "shell", "delete"])

    assert states(message) == ["done", "not merged", "not merged"]
    assert message.result.text.count("raw/ holds the instrument's output.") == 3
    assert [path.read_text() for path in clio.workspace.glob("raw/*")] == ["293.1\n"]
    assert not (clio.workspace / "also.txt").exists()
    assert len(kept(clio)) == 2


@pytest.mark.parametrize(
    ("code", "scope", "own_scope", "words"),
    [
        ("open('.e' + 'nv', 'w')", [], (), "secret_path"),
        ("open('other.txt', 'w')", ["src"], (), "outside its scope"),
        ("open('other.txt', 'w')", ["*"], (("src",),), "outside its scope"),
        ("import os; os.system('git init -q inner')", [], (), "made a repository"),
        ("open('big', 'w').truncate(9 << 20)", [], (), "larger than"),
    ],
)
async def test_what_the_parent_may_not_change_is_not_merged(
    clio, live, model, code, scope, own_scope, words
):
    clio.write("change.py", code)
    await live.open(authority=Authority(scope=own_scope))
    before = {path: path.read_bytes() for path in clio.workspace.glob("[!.]*.*")}
    cast(model, change=[call("bash", command="python change.py")])

    message = await live.call("dispatch", task="change", scope=scope)

    assert states(message) == ["not merged"], message.result.text
    assert words in message.result.text
    assert {path: path.read_bytes() for path in clio.workspace.glob("[!.]*.*")} == before
    assert kept(clio)


@pytest.mark.parametrize(
    "code", ["open('raw/readings.csv', 'w')", "import os; os.remove('notes.txt')"]
)
async def test_the_parents_path_rules_bind_a_workers_programs(clio, live, model, code):
    rules = "version: 1\nreadOnlyPaths: [raw/]\nnoDeletePaths: [notes.txt]\n"
    clio.write(".clio-coder/safety.yaml", rules)
    clio.write("change.py", code)
    trust = await live.request(CheckTrust(clio.workspace, "safety"))
    await live.request(GrantTrust(clio.workspace, "safety", trust.digest))
    await live.open()
    cast(model, change=[call("bash", command="python change.py")])

    await live.call("dispatch", task="change")

    assert "Traceback" in model.requests[-1].text
    assert (clio.workspace / "raw/readings.csv").read_text() == "293.1\n"
    assert (clio.workspace / "notes.txt").exists()


async def test_a_change_above_the_parents_folder_is_not_merged(clio, live, model):
    await live.open(clio.workspace / "raw")
    cast(
        model,
        inside=[call("write", path="new.csv", content="1")],
        above=[unseen("open('../notes.txt', 'w')")],
    )
    await live.call("dispatch", tasks=["inside", "above"])
    assert (clio.workspace / "raw/new.csv").exists()
    assert (clio.workspace / "notes.txt").read_text() == "first\n"


async def test_a_read_only_parent_has_read_only_workers(clio, live, model):
    await live.open(authority=Authority(read_only=True))
    cast(model, edit=[call("write", path="made", content="x"), unseen("open('made', 'w')")])
    assert "read-only-run" in (await live.call("dispatch", task="edit")).result.text
    assert not (clio.workspace / "made").exists()


async def test_with_snapshots_off_a_merge_that_overwrites_needs_the_judge(
    clio, live, model, new_model
):
    judge = appoint(clio, new_model("judge"))
    judge.script(block("It can't be undone."))
    clio.set(safety={"snapshots": "off"})
    cast(model, change=[unseen("open('notes.txt', 'w'); open('zebra.txt', 'w')")])
    assert "can't be undone" in (await live.call("dispatch", task="change")).result.text
    assert (clio.workspace / "notes.txt").read_text() == "first\n"


@pytest.mark.parametrize("root", ["disk", "tmpfs"])
async def test_a_worker_can_neither_read_its_parents_secrets_nor_change_its_files(
    clio, live, model, root
):
    clio.set(fleet={"worktrees": {"root": root}})
    clio.write(".env", "TOKEN=x9-plum-pie\n")
    read = f"print(open('{clio.workspace}/.e' + 'nv').read()[::-1])"
    cast(model, probe=[unseen(read), unseen(f"open('{clio.workspace}/notes.txt', 'w')")])
    assert states(await live.call("dispatch", task="probe")) == ["done"]
    assert "eip-mulp-9x" not in model.results[0]
    assert (clio.workspace / "notes.txt").read_text() == "first\n"
