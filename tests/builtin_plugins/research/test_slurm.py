import json
import re
import threading

import pytest

from harness import call, say, together, wait_until
from harness.research import costs, hangs_after, instrument, verdicts, writes
from harness.slurm import cluster

ON_SLURM = ("--executor", "slurm")
pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def running_cluster():
    with cluster() as running:
        yield running


@pytest.fixture
def slurm(running_cluster, project):
    project.clio.env["SLURM_CONF"] = running_cluster.env["SLURM_CONF"]
    project.price(1)
    yield running_cluster
    running_cluster.empty()


def test_a_campaign_runs_as_sandboxed_jobs_and_outlives_a_kill(project, slurm):
    options = {"partition": "night", "account": "lab", "timeMinutes": 7, "cpus": 2}
    project.clio.set(research={"slurm": options})
    # As a site's profile or an enclosing job would set them.
    project.clio.env |= {"SBATCH_JOB_NAME": "mine", "SBATCH_PARTITION": "debug"}
    project.clio.env |= {"SBATCH_EXPORT": "NONE", "SBATCH_WAIT": "1", "SLURM_NTASKS": "2"}
    escape, may_end = f"touch {project.top}/escaped 2>/dev/null", threading.Event()

    def attempt(seen):
        if seen.results:
            may_end.wait(120)
            return say("Done.")
        return together(writes(one=f"{costs(10)}{escape}\n"), call("bash", command=escape))

    project.attempts(attempt)
    process = project.clio.start(*project.arguments(1, *ON_SLURM, "--gate", "gate"))
    wait_until(lambda: len(project.model.requests) == 2, 120)
    process.kill()
    process.wait()
    resumed = project.clio.start("research", "resume", project.id, "--json")
    wait_until(lambda: project.journal()[-1]["type"] == "resumed")
    may_end.set()

    status = json.loads(resumed.communicate()[0])
    assert (resumed.returncode, verdicts(status)) == (0, ["kept"])
    assert (len(project.model.requests), status["spend"]["costUsd"]) == (2, 2)
    assert not (project.top / "escaped").exists()
    jobs = [
        j for j in slurm("scontrol", "--oneliner", "show", "job").split("\n") if project.id in j
    ]
    assert [re.search(r"JobName=\S*?-(it|measure)-", job)[1] for job in jobs] == [
        *("measure", "it", "measure")
    ]
    for wanted in ("Partition=night", "Account=lab", "TimeLimit=00:07:00", "CPUs/Task=2"):
        assert all(wanted in job for job in jobs)


def test_a_lost_job_costs_one_attempt_and_a_stop_cancels_the_rest(project, slurm):
    project.attempts(*[hangs_after(writes(one=costs(1)))] * 2)
    process = project.clio.start(*project.arguments(3, *ON_SLURM))
    wait_until(lambda: len(project.model.requests) == 2, 120)
    slurm("scancel", "--signal=KILL", "--full", *slurm.queue())
    wait_until(lambda: len(project.model.requests) == 4, 120)

    process.terminate()

    status = json.loads(process.communicate()[0])
    assert (process.returncode, verdicts(status)) == (143, ["interrupted"] * 2)
    assert status["spend"]["costUsd"] == 2
    assert slurm.queue() == []


def test_a_lost_measurement_is_taken_again_from_its_start(project, slurm):
    order = []

    def reading(side, _):
        order.append(side)
        if len(order) == 2:
            (job,) = slurm.queue()
            slurm("scancel", "--signal=KILL", "--full", job)
            wait_until(lambda: job not in slurm.queue())
        return {"a": 100, "b": 50}[side]

    with instrument(project, reading):
        done = project.clio(*project.arguments(1, *ON_SLURM), code=1)

    assert "Measuring once more" in done.stderr
    assert ("".join(order), json.loads(done.stdout)["stop"]["reason"]) == ("ababba", "noisy")


def test_doctor_and_start_name_what_the_cluster_refuses(project, slurm):
    assert re.search(r"OK +Slurm +partitions: debug, night", project.clio("doctor").stdout)
    project.clio.set(research={"slurm": {"partition": "gone"}})
    assert re.search(r"WARN +Slurm .*gone", project.clio("doctor", code=None).stdout)
    assert "partition" in project.run(1, *ON_SLURM, code=1)["stop"]["detail"]

    project.clio.set(research={"slurm": {"partition": "", "gpus": 1}})
    assert "gres" in project.resume(code=1)["stop"]["detail"]

    project.clio.set(research={"slurm": {"partition": "night", "gpus": 0, "timeMinutes": 61}})
    process = project.clio.start("research", "resume", project.id)
    assert any("waits: PartitionTimeLimit" in line for line in process.stderr)
    process.terminate()
    assert (process.wait(), slurm.queue()) == (143, [])


def test_a_slurm_command_inside_the_project_is_never_run(project, slurm):
    clio, marker = project.clio, project.clio.home / "ran"
    for name in ("sbatch", "sinfo"):
        clio.write(f"bin/{name}", f"#!/bin/sh\ntouch {marker}\n").chmod(0o755)
    clio.env["PATH"] = f"{project.top / 'bin'}:{clio.env['PATH']}"

    assert "bin/sbatch is in the project" in clio(*project.arguments(1, *ON_SLURM), code=1).stderr
    assert re.search(r"OK +Slurm", clio("doctor", code=None).stdout)
    assert not marker.exists()
