"""Fill a real disk at each step of a campaign and of a match, and check that no work is lost.

The home lies on a small tmpfs, which bubblewrap mounts for this script alone.

Run: .venv/bin/python benchmarks/full_disk.py [STEP...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from harness import Clio, ScriptedModel, call, git, say, wait_until
from harness.research import Project, costs, verdicts, writes

DISK_BYTES = 32 << 20
STEPS = ("opened", "aa", "iteration-started", "agent-finished", "committed", "measured", "graded")


@contextmanager
def user(disk):
    with ScriptedModel() as model, tempfile.TemporaryDirectory(dir=disk) as root:
        clio = Clio(Path(root), model)
        clio.set(safety={"snapshotLimits": {"reserveMb": 0}})
        yield clio
        clio.close()


def fill(clio):
    with suppress(OSError), (clio.root / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))


def finish(clio, process):
    """Keep the disk full until the command ends, then free it. Return what it printed."""
    while process.poll() is None:
        fill(clio)
        time.sleep(0.002)
    stdout, stderr = process.communicate()
    (clio.root / "filler").unlink(missing_ok=True)
    assert "Traceback" not in stderr, stderr
    assert "(a bug;" not in stderr, stderr
    return stdout, stderr


def campaign(clio, step):
    project = Project(clio)
    project.attempts(writes(one=costs(10)), say("Nothing to do."))
    process = clio.start(*project.arguments(2, "--gate", "gate"))
    wait_until(lambda: any(entry["type"] == step for entry in project.journal()))
    _, stderr = finish(clio, process)
    assert "No space left" in stderr, stderr
    status = project.resume()
    clio("research", "report")
    first = verdicts(status)[0]
    assert first == "kept" or step == "iteration-started", status
    return f"after a resume, the first attempt is {first}"


def match(clio):
    clio.write("value.py", "x = 1\n")
    clio.commit()
    waiting = []

    def answer(seen):
        if not seen.results:
            return call("bash", command="echo x = 2 > value.py")
        waiting.append(seen)
        wait_until((clio.root / "filler").exists)
        return say("Made it two.", delay=1)

    clio.model.otherwise = answer
    contenders = ("--contender", "scripted/a", "--contender", "scripted/b")
    process = clio.start("arena", "run", *contenders, "--json", "Go.")
    wait_until(lambda: len(waiting) == 2)
    stdout, _ = finish(clio, process)
    assert json.loads(stdout)["status"] == "failed", stdout
    trees = list(clio.workspace.glob(".clio-coder/worktrees/arena-*"))
    assert [(tree / "value.py").read_text() for tree in trees] == ["x = 2\n"] * 2
    assert git(clio.workspace, "status", "--short") == ""
    return "both worktrees stay, with their work"


def main():
    if not (disk := os.environ.get("SMALL_DISK")):
        with tempfile.TemporaryDirectory(dir=Path.home()) as disk:
            mount = ["--dev-bind", "/", "/", "--size", str(DISK_BYTES), "--tmpfs", disk]
            again = ["--setenv", "SMALL_DISK", disk, sys.executable, "-u", *sys.argv]
            return subprocess.run(["bwrap", *mount, *again], check=False).returncode
    for step in sys.argv[1:] or (*STEPS, "match"):
        with user(disk) as clio:
            print(f"{step}: {match(clio) if step == 'match' else campaign(clio, step)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
