import json
import re
import resource
import shutil
import signal
import sys

import pytest

from harness import fail, git, say, wait_until
from harness.research import START, check, costs, hangs_after, instrument, verdicts, writes

# DIE is "before" or "after", and then the kind of journal entry to die at. With no kind, it dies
# just before the second entry that it would write, or just after the first.
DYING = f"""#!{sys.executable}
import os, sys
from clio_coder.builtin_plugins.research import journal, store
from clio_coder.kernel.main import main

record, written = store.CampaignStore.record, []
moment, _, kind = os.environ["DIE"].partition(" ")

def record_and_die(self, entry):
    is_named = type(entry).__name__ == kind
    if moment == "before" and (is_named if kind else written):
        os.kill(os.getpid(), 9)
    record(self, entry)
    if not isinstance(entry, journal.Resumed):
        written.append(entry)
    if moment == "after" and (is_named if kind else written):
        os.kill(os.getpid(), 9)

store.CampaignStore.record = record_and_die
sys.exit(main())
"""


def killed(project, moment, *arguments, code=-9):
    """Run the command, by default a resume, and kill it at this moment."""
    clio, dying = project.clio, project.clio.root / "dying"
    dying.write_text(DYING)
    dying.chmod(0o755)
    program, clio.program = clio.program, dying
    clio(*arguments or ("research", "resume", project.id), code=code, env={"DIE": moment})
    clio.program = program


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_kill_at_every_journal_step_loses_nothing_and_repeats_no_spend(project, moment):
    project.price(1)
    project.attempts(writes(one=costs(10)), say("Nothing to do."))

    killed(project, moment, *project.arguments(2))
    while (before := project.journal())[-1]["type"] != "stopped":
        killed(project, moment, code=None)
        assert len(project.journal()) == len(before) + 2

    status = json.loads(project.clio("research", "report", "--json").stdout)["status"]
    assert verdicts(status) == ["kept", "no-op"]
    assert status["stop"]["reason"] == "max-iterations"
    assert project.on_branch("src/one.sh") == costs(10)
    assert (len(project.model.requests), status["spend"]["costUsd"]) == (3, 3)
    assert project.worktrees() == []


def test_kills_around_a_rebase_lose_neither_winner(project):
    project.price(1)
    project.attempts(writes(two=costs(20)), writes(one=costs(10)))
    killed(project, "before Rebased", *project.arguments(2, "--parallel", 2))
    killed(project, "after Rebased")

    status = project.resume()

    assert verdicts(status) == ["kept", "kept"]
    assert status["iterations"][0]["samples"]["confirmation"] == [{"base": 50, "candidate": 30}] * 2
    assert project.on_branch("src/one.sh") == costs(10)
    assert project.on_branch("src/two.sh") == costs(20)
    assert (len(project.model.requests), status["spend"]["costUsd"]) == (4, 4)
    assert project.worktrees() == []
    project.clio("research", "report")


def test_a_winner_that_reached_the_branch_unrecorded_stays_before_a_larger_gain(project):
    project.attempts(writes(two=costs(20)), writes(one=costs(10)))
    killed(project, "after Graded", *project.arguments(2, "--parallel", 2))
    # As when a stop keeps the winner so far, and is killed before it writes that down.
    (first,) = [entry["commit"] for entry in project.journal() if entry["type"] == "committed"]
    git(project.top, "branch", "--force", f"clio/research/{project.id}", first)

    status = project.resume()

    assert verdicts(status) == ["kept", "kept"]
    assert status["iterations"][1]["parent"] == first


@pytest.mark.parametrize(
    ("moment", "first"), [("after Started", "no-op"), ("after AgentFinished", "interrupted")]
)
def test_a_worktree_that_is_gone_by_the_resume_costs_one_attempt_at_most(project, moment, first):
    project.model.otherwise = say("Nothing to do.")
    killed(project, moment, *project.arguments(2))
    (name,) = project.worktrees()
    shutil.rmtree(project.top / ".clio-coder/worktrees" / name)

    assert verdicts(project.resume()) == [first, "no-op"]
    assert len(project.model.requests) == 2


def start_hanging(project, *more):
    """Start a campaign, and wait until its first attempt has changed a file and hangs."""
    project.price(1)
    project.attempts(hangs_after(writes(one=costs(1))), writes(two=costs(1)))
    process = project.clio.start(*project.arguments(2, *more))
    wait_until(lambda: len(project.model.requests) == 2)
    return process


def test_a_kill_during_an_attempt_keeps_its_work_and_counts_its_spend(project):
    process = start_hanging(project)
    assert project.status()["state"] == "running"
    assert "running already" in project.clio("research", "resume", project.id, code=1).stderr
    process.kill()
    process.wait()
    assert project.status()["state"] == "interrupted"

    status = project.resume()

    assert verdicts(status) == ["interrupted", "kept"]
    assert status["iterations"][0]["cost"] == {"kind": "estimated", "usd": 1}
    assert (len(project.model.requests), status["spend"]["costUsd"]) == (4, 3)
    (kept,) = project.worktrees()
    assert kept in status["iterations"][0]["detail"]
    assert kept in project.clio("worktrees").stdout
    assert [entry["type"] for entry in project.journal()].count("aa") == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, None])
def test_a_signal_or_the_stop_command_ends_it_in_good_order(project, number):
    process = start_hanging(project)

    if number:
        process.send_signal(number)
    else:
        assert "stopped. It was asked" in project.clio("research", "stop").stdout

    status = json.loads(process.communicate()[0])
    assert process.returncode == 128 + (number or signal.SIGINT)
    assert (status["stop"]["reason"], verdicts(status)) == ("stopped", ["interrupted"])
    assert status["spend"]["costUsd"] == 1


def test_under_nohup_a_campaign_outlives_the_terminal(project):
    def hang_up(_):
        process.send_signal(signal.SIGHUP)
        return say("Nothing to do.")

    project.attempts(hang_up, say("Nothing to do."))
    program, project.clio.program = project.clio.program, "nohup"
    process = project.clio.start(program, *project.arguments(2))

    assert verdicts(json.loads(process.communicate()[0])) == ["no-op", "no-op"]


def test_the_deadline_ends_the_step_in_flight_and_survives_a_resume(project):
    process = start_hanging(project, "--max-wall-minutes", 600)
    process.terminate()
    process.wait()
    # Ten hours, less three seconds, have now been spent.
    lines = project.journal()
    lines[0]["at"] = "2020-01-01T00:00:00Z"
    for line in lines[1:]:
        line["at"] = "2020-01-01T09:59:57Z"
    (project.folder / "journal.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in lines))
    project.attempts(None, say("Late.", delay=600))

    status = project.resume()

    assert status["stop"]["reason"] == "max-wall-minutes"
    assert set(verdicts(status)) == {"interrupted"}
    assert "it is over" in project.clio("research", "resume", project.id, code=1).stderr


def test_the_cost_cap_stops_an_attempt_midway_and_ends_the_campaign(project):
    project.price(1)
    project.attempts(writes(one=costs(10)), writes(two=costs(10)))

    status = project.run(9, "--max-cost-usd", 2.5)

    assert (status["stop"]["reason"], status["spend"]["costUsd"]) == ("max-cost-usd", 3)
    assert verdicts(status) == ["kept", "agent-failed"]
    project.clio("research", "resume", project.id, code=1)


@pytest.mark.parametrize(
    ("more", "code", "reason", "attempts"),
    [((), 1, "budget-unenforceable", 1), (("--allow-unpriced",), 0, "max-iterations", 2)],
)
def test_an_unknown_cost_is_never_zero(project, more, code, reason, attempts):
    project.model.otherwise = say("Nothing to do.")

    status = project.run(2, "--max-cost-usd", 5, *more, code=code)

    assert (status["stop"]["reason"], status["spend"]["costUsd"]) == (reason, None)
    assert status["spend"]["unpricedRuns"] == attempts


@pytest.mark.parametrize(
    ("more", "code", "reason"), [((), 1, "noisy"), (("--allow-noisy",), 0, "max-iterations")]
)
def test_a_base_that_differs_from_itself_refuses_the_campaign(project, more, code, reason):
    project.model.otherwise = say("Nothing to do.")
    with instrument(project, lambda side, _: {"a": 100, "b": 80}[side]):
        status = project.run(1, *more, code=code)

    assert (status["stop"]["reason"], status["aa"]["noisy"]) == (reason, True)
    assert len(project.model.requests) == 1 - code
    project.clio("research", "resume", project.id, code=1)


def test_a_model_that_is_down_does_not_use_up_the_attempts(project):
    project.model.otherwise = fail(400, "Out of credit.")
    status = project.run(6, code=1)
    assert verdicts(status) == ["agent-failed"] * 5
    assert "Out of credit" in status["stop"]["detail"]

    project.model.otherwise = say("Nothing to do.")
    assert verdicts(project.resume())[5:] == ["no-op"]


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_branch_that_the_user_took_is_left_alone(project, is_moved):
    def meddle(seen):
        if not seen.results:
            return writes(one=costs(10))
        git(project.top, "switch", f"clio/research/{project.id}")
        if is_moved:
            git(project.top, "commit", "--allow-empty", "-m", "Mine")
        return say("Done.")

    project.attempts(meddle, say("Nothing to do."))

    status = project.run(2, code=1)

    assert project.on_branch("src/one.sh") == costs(60)
    git(project.top, "switch", "main")
    if is_moved:
        assert verdicts(status) == ["ratchet-lost"]
        assert "has moved" in project.clio("research", "resume", project.id, code=1).stderr
        assert "the evidence is for" in project.clio("research", "report", code=1).stdout
    else:
        assert "checked out" in status["stop"]["detail"]
        assert verdicts(project.resume()) == ["kept", "no-op"]


def test_a_base_that_breaks_in_the_night_costs_no_change(project):
    # The A/A, one failure that a retry mends, a pair, and then three failures in a row.
    base = iter([100, 100, None, 100, None, None, None])
    project.attempts(writes(one="better"))

    def reading(side, source):
        return next(base, 100) if side == "a" else 50 if source == "better" else 100

    with instrument(project, reading):
        status = project.run(1, code=1)
        assert "base can no longer be measured" in status["stop"]["detail"]
        assert verdicts(project.resume()) == ["kept"]


def test_a_full_disk_is_not_held_against_a_change(project):
    def fill_the_disk(seen):
        if not seen.results:
            return writes(one=costs(10))
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        return say("Done.")

    project.clio.write("gate.sh", "#!/bin/sh\nhead -c 2000000 /dev/zero > build\n")
    project.clio.commit()
    project.attempts(fill_the_disk)
    process = project.clio.start(*project.arguments(1, "--gate", "gate"))

    status = json.loads(process.communicate()[0])
    assert (process.returncode, verdicts(status)) == (1, ["measuring"])
    assert "Free some space, then resume" in status["stop"]["detail"]
    with (project.folder / "journal.jsonl").open("a") as journal:
        journal.write('{"type": "meas')
    assert verdicts(project.resume()) == ["kept"]
    assert "damaged" not in project.clio("research", "report").stdout


def test_no_attempt_is_paid_for_while_snapshots_have_no_room(project):
    project.clio.set(safety={"snapshotLimits": {"reserveMb": 1 << 40}})
    assert "reserveMb" in project.run(1, code=1)["stop"]["detail"]
    assert project.model.requests == []


def test_the_start_warns_of_no_sandbox_an_empty_scope_and_a_gate_that_the_base_fails(project):
    project.clio.set(safety={"sandbox": "off"})
    project.clio.write("src/notes.txt", "wrong")
    project.clio.commit()
    project.model.otherwise = say("Nothing to do.")
    scopes = ("--scope", "src", "--scope", "scr/**")
    warnings = project.clio(*project.arguments(1, "--gate", "gate", *scopes)).stderr
    assert re.findall(r"scope (\S+) matches no", warnings) == ["scr/**"]
    assert "code with no sandbox" in warnings
    assert "until an attempt mends this. The gate gate failed: exit code 1." in warnings


def test_a_base_that_cannot_be_measured_costs_nothing(project):
    status = project.run(1, "--metric", "seconds", code=1)
    assert "printed no seconds, only cost" in status["stop"]["detail"]
    assert (project.model.requests, project.worktrees()) == ([], [])


@pytest.mark.parametrize(
    ("more", "code", "cause"),
    [
        (("--direction", "down"), 2, "--direction"),
        (("--min-improvement", 5), 2, "0.05 is 5%"),
        (("--trials", 1001), 2, "from 2 to 1000"),
        (("--scope", "[z-a]"), 2, "must be a glob"),
        (("--check", "nope"), 1, "nope"),
        (("--check", "again"), 1, "only be a gate"),
        (("--autonomy", "yolo"), 2, "never runs unconfined"),
    ],
)
def test_a_bad_start_says_why_and_leaves_nothing(project, more, code, cause):
    project.clio.set(safety={"yoloConfinement": "unconfined"})
    rerun = {"kind": "reproduce", "compare": "twice", "tolerance": {"absolute": 0}, "inputs": []}
    project.declare(check("bench", "./bench.sh"), check("again", "./bench.sh", **rerun))

    assert cause in project.clio(*START, "--max-iterations", 1, *more, code=code).stderr
    assert not (project.top / ".clio-coder/research").exists()
