import os
import re
import subprocess
import sys

import pytest
import trio

from clio_coder.builtin_plugins.bash import command as capture
from clio_coder.schemas.conversation import ToolMessage
from clio_coder.schemas.sessions import CloseSession, Recorded
from clio_coder.schemas.tools import ToolOutput
from clio_coder.schemas.views import ViewShown
from harness import git
from harness.sandbox import is_running

STUBBORN = "trap '' TERM; sleep $1 & while :; do echo tick; sleep 0.05; done"


async def bash(live, command, **arguments):
    return (await live.call("bash", command=command, **arguments)).result


def marker(number):
    """A time to sleep that tells this test's processes from all others."""
    return f"300.{os.getpid()}{number}"


async def test_a_result_has_the_output_and_the_exit_code(live, clio):
    clio.write("sub/file", "")
    result = await bash(live, "ls; echo oops >&2; exit 3", cwd="sub")
    assert (result.text, result.is_error) == ("file\noops\n[Exit code 3.]", True)
    assert (result.details["exit_code"], result.details["lines"]) == (3, 2)
    assert "".join(event.text for event in live.seen(ToolOutput)) == "file\noops\n"
    assert "is not a folder" in (await bash(live, "ls", cwd="missing")).text


@pytest.mark.parametrize("prefix", ["", "setsid "])
async def test_a_process_left_behind_is_stopped_and_reported(live, prefix):
    result = await bash(live, f"{prefix}sleep {marker(2)} & echo hi")
    assert result.text.startswith("hi\n[Stopped 1 process left running.")
    assert not is_running(marker(2))


async def test_a_timeout_ends_the_whole_tree_and_keeps_its_output(live, clio):
    clio.write("run.sh", STUBBORN)
    result = await bash(live, f"bash run.sh {marker(3)}", timeout_ms=1000)
    assert re.fullmatch(r"(tick\n)+.*\[Stopped after 1 s\..*", result.text, re.DOTALL)
    assert not is_running(marker(3))


async def test_an_interrupt_ends_the_whole_tree_and_keeps_its_output(live, clio):
    clio.write("run.sh", STUBBORN)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(bash, live, f"bash run.sh {marker(4)}")
        await live.until(ToolOutput)
        nursery.cancel_scope.cancel()
    message = (await live.until(Recorded, lambda e: isinstance(e.entry, ToolMessage))).entry
    assert message.status == "stopped"
    assert message.result.text.startswith("tick\n")
    assert not is_running(marker(4))


async def test_nothing_waits_for_a_terminal(live, clio, monkeypatch):
    for name in ("EDITOR", "PAGER", "GIT_EDITOR"):
        monkeypatch.setenv(name, "sleep 300 #")
    clio.commit()
    clio.write("run.sh", "git -p log; $(git var GIT_EDITOR) x; cat; read x < /dev/tty")
    result = await bash(live, "bash run.sh", timeout_ms=100_000)
    assert "Start" in result.text
    assert "/dev/tty: No such device" in result.text


async def test_a_rebase_goes_on_without_the_users_editor(live, clio, monkeypatch):
    monkeypatch.setenv("EDITOR", "false")
    for text in "abc":
        clio.write("a.txt", text)
        clio.commit(text)
    git(clio.workspace, "switch", "-qc", "topic")
    assert "CONFLICT" in (await bash(live, "git rebase --onto HEAD~2 HEAD~1")).text
    result = await bash(live, "echo c > a.txt && git add a.txt && git rebase --continue")
    assert "Successfully rebased" in result.text


async def test_endless_output_is_capped_until_the_timeout(live, monkeypatch):
    monkeypatch.setattr(capture, "SAVED_BYTES", 100_000)
    result = await bash(live, "yes", timeout_ms=1000)
    assert re.fullmatch(r"y\n.*bytes cut.*Stopped after 1 s.*", result.text, re.DOTALL)
    assert len(result.text) < 20_000
    assert [path.stat().st_size for path in live.session.folder.glob("output/*")] == [100_000]


async def test_long_output_is_cut_in_the_middle_and_saved_up_to_a_cap(live, monkeypatch):
    monkeypatch.setattr(capture, "SAVED_BYTES", 100_000)
    result = await bash(live, "seq 200000")
    assert result.text.startswith("1\n2\n")
    assert result.text.endswith("\n200000")
    assert "1,272,511 of 1,288,895 bytes cut" in result.text
    (saved,) = (live.session.folder / "output").iterdir()
    assert str(saved) in result.text
    assert saved.read_text() == "".join(f"{n}\n" for n in range(1, 200001))[:100_000]
    assert (await live.call("read", path=str(saved), limit=1)).status == "done"


async def test_saved_output_leaves_room_on_a_disk_that_is_nearly_full(live, monkeypatch):
    monkeypatch.setattr(capture, "SPARE_BYTES", 1 << 62)
    result = await bash(live, "seq 20000")
    assert re.fullmatch(r"1\n.*not be saved: the disk is nearly full.*\n20000", result.text, re.S)
    assert not list(live.session.folder.glob("output/*"))


def test_saved_output_that_meets_a_quota_gives_its_room_back(tmp_path):
    script = f"""
import pathlib, resource
from clio_coder.builtin_plugins.bash.command import Capture
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
capture = Capture(pathlib.Path({str(tmp_path)!r}))
for chunk in (b"a" * 40_000, b"b" * 40_000, b"end"):
    capture.add(chunk)
print(capture.text())
"""
    text = subprocess.check_output([sys.executable, "-Bc", script], text=True)
    assert re.fullmatch(r"a+\n.*could not be saved: File too large.*\nb+end\n", text)
    assert os.listdir(tmp_path) == []


async def test_a_command_past_the_size_limit_is_refused(live):
    assert "Write it to a script" in (await bash(live, f"echo {'x' * 120_000}")).text


async def test_binary_output_and_progress_bars_become_short_valid_text(live):
    binary = await bash(live, "head -c 1000000 /dev/urandom")
    assert len(binary.text.encode()) < 50_000
    assert "\0" not in binary.text
    progress = await bash(live, r"seq 600000 | tr '\n' '\r'; printf '\033[32mdone\033[0m\r\n'")
    assert progress.text.endswith("…]\ndone")
    assert len(progress.text) < 500


async def test_a_secret_split_across_writes_reaches_neither_screen_nor_file(live, clio):
    clio.write(".env", "API_KEY=hush-0123456789\n")
    await bash(live, "seq 9000; printf hush-01; sleep 0.2; echo 23456789")
    (saved,) = (live.session.folder / "output").iterdir()
    for text in (saved.read_text(), "".join(event.text for event in live.seen(ToolOutput))):
        assert text.endswith("9000\n[redacted:known]\n")


async def test_the_users_python_comes_first(live, clio, monkeypatch):
    python = clio.write("env/bin/python", "#!/bin/sh\n")
    python.chmod(0o755)
    monkeypatch.setenv("PATH", f"{python.parent}:{os.environ['PATH']}")
    assert (await bash(live, "which python")).text == str(python)


async def test_a_job_runs_between_calls_and_can_be_read_listed_and_stopped(live):
    command = f"echo up; until [ -e go ]; do sleep 0.01; done; echo went; sleep {marker(5)}"
    seen = (await bash(live, command, background=True)).text
    assert seen.startswith("Job 1: running.")
    await bash(live, "touch go")
    while "went" not in seen:
        seen += (await live.call("jobs", action="read", id=1, wait_ms=50)).result.text
    assert seen.count("up") == 1
    assert "1  running  echo up" in (await live.call("jobs")).result.text
    assert (await live.call("jobs", action="stop", id=1)).result.text == "Job 1: stopped."
    assert not is_running(marker(5))
    view = live.seen(ViewShown)[-1].view
    assert (view.slot, view.body.rows[0][:2]) == ("dashboard", ("1", "stopped"))
    assert (await live.call("jobs", action="read", id=2)).result.is_error


async def test_a_job_reports_its_exit_code_and_ends_with_its_session(live):
    await bash(live, "exit 4", background=True)
    result = (await live.call("jobs", action="read", id=1, wait_ms=60_000)).result
    assert result.text == "Job 1: ended with exit code 4."
    await bash(live, f"sleep {marker(6)}", background=True)
    await live.request(CloseSession(live.session.id))
    with trio.fail_after(60):
        while is_running(marker(6)):  # noqa: ASYNC110
            await trio.sleep(0.02)


async def test_a_cancelled_command_reaches_its_caller_as_a_plain_cancellation(live):
    caught = []

    async def run():
        try:
            await bash(live, "echo up; sleep 60")
        except BaseException as error:
            caught.append(type(error))
            raise

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run)
        await live.until(ToolOutput)
        nursery.cancel_scope.cancel()
    assert caught == [trio.Cancelled]
