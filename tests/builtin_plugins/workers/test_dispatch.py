import json
import shutil
import signal
import threading
import uuid
from contextlib import closing

import pytest
import trio

from clio_coder.builtin_plugins.common.console import node_text
from clio_coder.schemas.agent import Interrupt, Prompt
from clio_coder.schemas.conversation import ToolMessage
from clio_coder.schemas.sessions import Notice, Recorded, SessionClosed, SessionOpened
from clio_coder.schemas.views import QuestionAsked, ViewCleared, ViewShown
from harness import call, fail, git, say, wait_until
from harness.judging import ALLOW, DENY, allow, answering, appoint
from harness.sandbox import is_running
from harness.terminal import ESC, Terminal, alt
from harness.workers import cast, kept, states


def write(path, content="made\n"):
    return call("write", path=path, content=content)


def after(barrier, step):
    def wait(_):
        barrier.wait(60)
        return step

    return wait


def sleeper():
    """Return a command that writes a file and then lingers, and how to find its process."""
    seconds = f"600.{uuid.uuid4().int % 10**9}"
    return call("bash", command=f"echo half > half.txt; sleep {seconds}"), seconds


def has_begun(clio):
    return any((tree / "half.txt").exists() for tree in kept(clio))


def test_four_workers_edit_at_once_and_all_is_merged(clio, model):
    names, together = ["a", "b", "c", "d"], threading.Barrier(4)
    clio.write("notes.txt", "not committed\n")
    model.script(call("dispatch", tasks=names))
    parts = {n: [after(together, call("bash", command=f"cp notes.txt {n}.txt"))] for n in names}
    cast(model, **parts, Share=[None])

    assert clio("run", "Share it out.").stdout.count("Merged 1 file") == 4

    assert {(clio.workspace / f"{n}.txt").read_text() for n in names} == {"not committed\n"}
    assert git(clio.workspace, "status", "--short").split("\n")[:2] == [" M notes.txt", "?? a.txt"]
    assert git(clio.workspace, "rev-list", "--all", "--count") == "1\n"
    assert not kept(clio)


def test_two_sessions_in_one_workspace_dispatch_at_once_and_all_is_merged(clio, model):
    together = threading.Barrier(2)
    crews = {"Left": ["a", "b"], "Right": ["c", "d"]}
    mains = {name: [after(together, call("dispatch", tasks=crew))] for name, crew in crews.items()}
    cast(model, **mains, **{name: [write(f"{name}.txt")] for name in "abcd"})

    processes = [clio.start("run", name) for name in crews]

    assert [process.communicate()[0].count("Merged 1 file") for process in processes] == [2, 2]
    assert all((clio.workspace / f"{name}.txt").exists() for name in "abcd")
    assert git(clio.workspace, "worktree", "list").count("\n") == 1


async def test_of_two_conflicting_workers_one_is_merged_and_the_other_kept(clio, live, model):
    together = threading.Barrier(2)
    cast(model, **{n: [after(together, write("notes.txt", n)), write(n)] for n in ("ab", "cd")})

    message = await live.call("dispatch", tasks=["ab", "cd"])

    assert sorted(states(message)) == ["done", "not merged"]
    (tree,) = kept(clio)
    won, lost = ((place / "notes.txt").read_text().strip() for place in (clio.workspace, tree))
    assert {won, lost} == {"ab", "cd"}
    assert not (clio.workspace / lost).exists()
    assert message.result.is_error
    assert str(tree) in message.result.text
    assert f"+{lost}" in git(clio.workspace, "show", message.result.text.split("git show ")[1][:12])


@pytest.mark.parametrize(
    ("limits", "step", "cause"),
    [
        ({}, fail(401, "The server fell over."), "fell over"),
        ({"toolCallsPerRun": 1}, write("more"), "limit of 1 tool call"),
    ],
)
async def test_a_failed_worker_keeps_its_work_and_spares_the_rest(
    clio, live, model, limits, step, cause
):
    clio.set(fleet={"limits": limits})
    cast(model, bad=[write("half.txt"), step], good=[write("whole.txt")])

    message = await live.call("dispatch", tasks=["bad", "good"])

    assert states(message) == ["failed", "done"]
    assert cause in message.result.text
    assert has_begun(clio)
    assert [path.name for path in clio.workspace.glob("[hw]*.txt")] == ["whole.txt"]


@pytest.mark.parametrize(
    ("command", "then", "state", "left"),
    [
        ("mkdir out; echo 4.2 > out/fit.csv", [], "done", "out/fit.csv"),
        ("echo 4.2 > fit.log; echo second > notes.txt", [], "done", "fit.log"),
        ("echo 4.2 > fit.log", [fail(401)], "failed", "fit.log"),
        ("echo 4.2 > module/fit.csv", [], "done", "module/fit.csv"),
    ],
)
async def test_what_a_worker_makes_that_git_ignores_is_kept_and_reported(
    clio, live, model, command, then, state, left
):
    clio.write(".gitignore", "out/\n*.log\n")
    (clio.workspace / "module").mkdir()
    git(clio.workspace, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},module")
    clio.commit()
    cast(model, fit=[call("bash", command=command), *then])

    message = await live.call("dispatch", task="fit")

    (tree,) = kept(clio)
    assert states(message) == [state]
    assert (tree / left).read_text() == "4.2\n"
    assert f"1 file ({left}), is kept in {tree}" in message.result.text
    assert ("second" in (clio.workspace / "notes.txt").read_text()) == ("second" in command)
    await live.until(Notice, lambda notice: left in notice.text)


def test_ignored_results_are_removed_only_by_force(clio, model):
    clio.write(".gitignore", "*.log\n")
    model.script(call("dispatch", task="Fit."), write("fit.log"), say("Fitted."), say("Done."))
    clio("run", "Go.")
    (tree,) = kept(clio)
    assert "--force" in clio("worktrees", "remove", tree.name, code=1).stderr
    assert (tree / "fit.log").exists()


async def test_bytecode_that_git_does_not_ignore_makes_no_conflict(clio, live, model):
    together = threading.Barrier(2)
    command = "mkdir __pycache__; echo {0} | tee __pycache__/a.pyc {0}.txt"
    cast(model, **{n: [after(together, call("bash", command=command.format(n)))] for n in "xy"})

    assert states(await live.call("dispatch", tasks=["x", "y"])) == ["done", "done"]

    assert git(clio.workspace, "status", "--short") == "?? x.txt\n?? y.txt\n"
    assert not kept(clio)


@pytest.mark.parametrize("scope", ["./src/", "{}/src/*.py", "{}"])
async def test_a_scope_may_be_given_as_a_whole_path(clio, live, model, scope):
    cast(model, edit=[write("src/a.py")])
    await live.call("dispatch", task="edit", scope=[scope.format(clio.workspace)])
    assert (clio.workspace / "src/a.py").exists()


async def test_caches_alone_keep_no_worktree(clio, live, model):
    clio.write(".gitignore", "__pycache__/\ntarget/\n")
    made = "__pycache__/a.pyc target/CACHEDIR.TAG target/debug/a"
    cast(model, build=[call("bash", command=f"mkdir -p __pycache__ target/debug; touch {made}")])
    assert states(await live.call("dispatch", task="build")) == ["done"]
    assert not kept(clio)


async def test_a_worker_that_runs_out_of_time_is_ended(clio, live, model):
    clio.set(fleet={"limits": {"internalRunTimeoutMs": 200}})
    cast(model, slow=[say("Late.", delay=600)])
    message = await live.call("dispatch", task="slow")
    assert "internalRunTimeoutMs" in message.result.text
    assert not kept(clio)


async def test_stopping_the_turn_keeps_the_work_and_leaves_no_process(clio, live, model):
    step, marker = sleeper()
    clio.set(fleet={"concurrency": 1})
    model.script(call("dispatch", tasks=["slow", "never"]))
    cast(model, slow=[step])
    session = await live.open()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(live.request, Prompt(session.id, "Go."))
        await trio.to_thread.run_sync(wait_until, lambda: has_begun(clio) and is_running(marker))
        await live.request(Interrupt(session.id))

    report = [r.entry for r in live.seen(Recorded) if isinstance(r.entry, ToolMessage)][-1]
    assert f"is kept in {kept(clio)[0]}" in report.result.text
    assert "Worker 2, not started" in report.result.text
    assert has_begun(clio)
    assert not is_running(marker)


def test_the_terminal_shows_the_workers_and_after_esc_where_their_work_is(clio, model):
    step, marker = sleeper()
    model.script(call("dispatch", tasks=["quick", "slow"]))
    cast(model, quick=[write("quick.txt")], slow=[step])
    with closing(Terminal(clio, columns=100)) as terminal:
        terminal.see("? for keys").send("Go.").see("Workers: 1 done, 1 working")
        terminal.until(lambda: has_begun(clio) and is_running(marker))
        terminal.press(ESC).see("is kept in").lose("Workers: 1 done")
        assert not is_running(marker)
        terminal.press(alt("u")).see("Last dispatch")
    assert (clio.workspace / "quick.txt").exists()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_ending_the_program_keeps_the_work_and_leaves_no_process(clio, model, ending):
    step, marker = sleeper()
    model.script(call("dispatch", task="slow"), step)
    process = clio.start("run", "Go.")
    wait_until(lambda: has_begun(clio) and is_running(marker))

    process.send_signal(ending)
    process.wait()

    wait_until(lambda: not is_running(marker))
    assert has_begun(clio)
    assert kept(clio)[0].name in clio("worktrees").stdout


async def test_a_workers_background_job_ends_with_it(live, model):
    step, marker = sleeper()
    command = step.calls[0][1]["command"]

    def once_it_runs(_):
        wait_until(lambda: is_running(marker))
        return say("Started.")

    cast(model, job=[call("bash", command=command, background=True), once_it_runs])
    assert states(await live.call("dispatch", task="job")) == ["done"]
    await trio.to_thread.run_sync(wait_until, lambda: not is_running(marker))


async def test_no_more_workers_run_than_the_settings_allow(clio, live, model):
    clio.set(fleet={"concurrency": 2})
    cast(model, look=[after(threading.Barrier(2), call("ls"))])

    await live.call("dispatch", tasks=["look"] * 4, agent="scout")

    running = most = 0
    for event in live.seen((SessionOpened, SessionClosed))[1:]:
        running += 1 if isinstance(event, SessionOpened) else -1
        most = max(most, running)
    assert (most, running) == (2, 0)
    bands = [shown.view.body.label for shown in live.seen(ViewShown) if shown.view.slot == "band"]
    assert "Workers: 2 working, 2 waiting" in bands
    assert live.seen(ViewCleared)


async def test_a_pipeline_hands_on_files_and_answers_and_stops_at_a_failure(live, model):
    cast(model, one=[write("one.txt", "4.2\n")], two=[call("read", path="one.txt"), fail(401)])

    message = await live.call("dispatch", tasks=["one", "two", "three"], mode="pipeline")

    assert states(message) == ["done", "failed", "not started"]
    assert "one is done." in model.requests[-1].text
    assert "4.2" in model.results[0]


async def test_outside_git_writers_take_turns_in_the_workspace(clio, live, model):
    shutil.rmtree(clio.workspace / ".git")
    cast(model, one=[write("one.txt")], two=[call("bash", command="cp one.txt two.txt")])

    assert "needs a git" in (await live.call("dispatch", task="one", worktree=True)).result.text
    assert "one at a time" in (await live.call("dispatch", tasks=["one", "two"])).result.text
    assert (clio.workspace / "two.txt").read_text() == "made\n"


async def test_a_merge_of_any_kind_of_change_takes_one_snapshot_that_undoes_it(clio, live, model):
    script = (
        r"echo second > notes.txt; mv raw/readings.csv '~ü.csv'; printf '\0\377' > tool; "
        "chmod +x tool; ln -s notes.txt link"
    )

    def meanwhile(_):
        clio.write("mine.txt", "typed during the run\n")
        return call("bash", command=script)

    cast(model, all=[meanwhile])
    assert states(await live.call("dispatch", task="all")) == ["done"]
    assert (clio.workspace / "tool").read_bytes() == b"\0\xff"
    assert (clio.workspace / "link").is_symlink()

    assert len(json.loads(clio("rewind", "list", "--json").stdout)) == 2
    clio("rewind", "restore", 2, "--yes")
    assert git(clio.workspace, "status", "--short") == "?? mine.txt\n"


FIVE = {"tasks": [f"look at part {n}" for n in range(5)], "read_only": True}


async def test_more_than_four_tasks_are_shown_to_the_user_and_never_the_judge(
    clio, live, model, new_model
):
    judge = appoint(clio, new_model("judge"))
    judge.otherwise = allow()
    cast(model, look=[])
    await live.open(attended=True)

    async with answering(live, DENY, ALLOW):
        assert (await live.call("dispatch", **FIVE)).rule == "plan-scale-dispatch"
        assert not model.requests
        assert states(await live.call("dispatch", **FIVE)) == ["done"] * 5

    card = node_text(live.seen(QuestionAsked)[0].question.body)
    assert all(task in card for task in FIVE["tasks"])
    assert not judge.requests


@pytest.mark.parametrize("autonomy", ["default", "yolo"])
def test_with_nobody_to_ask_more_than_four_tasks_start_no_worker(clio, model, new_model, autonomy):
    judge = appoint(clio, new_model("judge"))
    judge.otherwise = allow()
    model.script(call("dispatch", **FIVE), say("I couldn't."))
    assert "plan-scale-dispatch" in clio("run", "--autonomy", autonomy, "Go.", code=1).stderr
    assert (len(model.requests), len(judge.requests)) == (2, 0)


async def test_a_dispatch_that_makes_no_sense_starts_nothing(live, model):
    for arguments, problem in (
        ({"tasks": []}, "1 to 32 tasks"),
        ({"tasks": ["x"] * 33}, "1 to 32 tasks"),
        ({"task": " "}, "none of them empty"),
        ({"task": "x", "detach": True}, "not supported"),
        ({"task": "x", "agent": "../x"}, "coder, scout, reviewer"),
        ({"tasks": [{"task": "x", "agent": "scout"}]}, "Wrong arguments"),
        ({"task": "x", "target": "nowhere"}, "nowhere"),
        ({"task": "x", "scope": ["src", "[z-a]"]}, "'[z-a]' in `scope` matches no file"),
        ({"task": "x", "scope": ["src"] * 501}, "at most 500 globs"),
    ):
        result = (await live.call("dispatch", **arguments)).result
        assert result.is_error
        assert problem in result.text
    assert not model.requests
