"""A day's use: plans, jobs, queued messages and undo."""

import base64

from harness import call, say, wait_until
from harness.terminal import ENTER, UP, alt, ctrl

WAITS = "until test -e go; do sleep 0.05; done; echo over | tee made"


def test_a_plan_is_approved_carried_out_and_undone(clio, model, launch):
    done = call("tasks", steps=[{"label": "Write a.txt", "state": "done"}])
    model.script(
        say("1. Write a.txt"), call("write", path="a.txt", content="A"), done, say("Made.")
    )
    terminal = launch().press(alt("p")).see("plan, changing nothing")
    terminal.send("Make a.txt").see("Go ahead with this plan?")
    terminal.lose("Esc stops").press(alt("a")).lose("? for keys").press("a").see("Made.")
    assert (clio.workspace / "a.txt").exists()
    terminal.lose("Esc stops").send("/copy").see("Copied 1 line.")
    assert b"]52;c;" + base64.b64encode(b"Made.") in terminal.raw
    terminal.send("/undo").see("Files only").press(ENTER)
    wait_until(lambda: terminal.read() and not (clio.workspace / "a.txt").exists())


def test_a_job_is_counted_asks_before_quitting_and_wakes_the_agent(clio, model, launch):
    model.script(call("bash", command=WAITS, background=True), say("Started."), say("It is over."))
    terminal = launch().send("Run it").see("Started.", "1 job running")
    terminal.send("/exit").see("1 job would be stopped").press("n").lose("would be stopped")
    clio.write("go", "")
    terminal.see("Job 1 ended with exit code 0", "It is over.").lose("job running")
    assert "system-note" not in terminal.text
    assert terminal.lose("Esc stops").press(ctrl("d")).finish() == 0


def test_an_approved_job_outlives_the_session_contained_and_is_found_again(clio, model, launch):
    command = f"touch ~/out; {WAITS}".replace(
        "touch ~/out", 'python -c \'import os; open(os.environ["HOME"] + "/out", "w")\''
    )
    model.script(
        call("bash", command=f"seq 20000; {command}", keep=True),
        say("Started."),
        say("It is over."),
    )
    terminal = launch().send("Run it").see("after you leave").press(ENTER).see("Started.")
    assert terminal.lose("Esc stops").send("/exit").finish() == 0
    terminal = launch("--continue").see("1 job running")
    clio.write("go", "")
    terminal.see("Job 1 ended with exit code 0", "It is over.")
    assert ((clio.workspace / "made").exists(), (clio.home / "out").exists()) == (True, False)
    assert next(clio.state.glob("sessions/*/jobs/1/output")).read_text().startswith("1\n2\n3\n")


def test_a_queued_message_is_taken_back_and_edited(clio, model, launch):
    model.script(call("bash", command=WAITS), say("Done."))
    terminal = launch().send("Run it").see("○ bash").send("use Kelvin").see("queued: use Kelvin")
    terminal.press(UP).lose("queued:").send(" and Pa").see("queued: use Kelvin and Pa")
    clio.write("go", "")
    terminal.see("Done.")
    assert model.requests[-1].text.count("use Kelvin") == 1
