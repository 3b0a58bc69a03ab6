"""Kill sessions, restores, installs and campaigns with SIGKILL at random moments.

After each kill nothing may be lost and nothing may be left running. A signal that comes after the
process has ended is not counted.

Run: .venv/bin/python benchmarks/kills.py [--kills 50] [--seed 1] [KIND ...]
"""

import argparse
import json
import random
import re
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from harness import Clio, ScriptedModel, call, git, say, together
from harness.extensions import commands, write_package
from harness.research import Project, costs, verdicts, writes
from harness.trees import account

KILLS_IN_ONE_HOME = 10


def survivors(home):
    """Return the command lines of the processes that have this home in their variables."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"HOME={home}\0".encode() in (process / "environ").read_bytes():
                found.append((process.name, (process / "cmdline").read_bytes()[:200]))
    return found


class Killer:
    """Kills commands in one throw-away home, and tallies what each kill led to."""

    def __init__(self, clio, rng, wanted):
        self.clio, self.rng, self.left, self.outcomes = clio, rng, wanted, Counter()

    def start(self, arguments, has_begun):
        """Return once the command is past its imports, where a kill would test nothing."""
        process = self.clio.start(*arguments)
        while process.poll() is None and not has_begun():
            time.sleep(0.002)
        return process

    def time(self, arguments, has_begun, has_ended):
        """Let the command finish, and return how long its work took."""
        process, began = self.start(arguments, has_begun), time.monotonic()
        while process.poll() is None and not has_ended():
            time.sleep(0.002)
        seconds = time.monotonic() - began
        assert process.wait() == 0, process.stderr.read()
        return seconds

    def kill(self, arguments, has_begun, within):
        """Return whether the signal came in time."""
        process = self.start(arguments, has_begun)
        time.sleep(self.rng.uniform(0, within))
        process.kill()
        assert process.wait() in (0, -signal.SIGKILL), process.stderr.read()
        deadline = time.monotonic() + 10
        while left := survivors(self.clio.home):
            assert time.monotonic() < deadline, f"left running: {left}"
            time.sleep(0.05)
        self.left -= process.returncode != 0
        return process.returncode != 0


def sessions(killer):
    clio, model = killer.clio, killer.clio.model

    def work(_):
        n = len(model.requests)
        return together(
            call("bash", command=f"echo step{n} >> log; echo step{n}"),
            call("write", path="data", content=f"{n}\n" * 2000),
            call("bash", command=f"touch old{n} && rm old{n}"),
        )

    clio.set(targets=[clio.target(model, capabilities={"contextWindow": 10_000_000})])
    log, data = clio.write("log", ""), clio.workspace / "data"
    model.script(say("Ready."))
    clio("run", "Begin.")
    model.otherwise = work
    tasks = [f"Task {number}." for number in range(killer.left)]
    for number, task in enumerate(tasks):
        # Every other kill spares the first step, in which the sandbox and snapshots start up.
        asked = len(model.requests) + (number + 1) % 2
        assert killer.kill(("run", "--continue", task), lambda n=asked: model.requests[n:], 0.3)
        if data.exists():
            assert list(Counter(data.read_text().split()).values()) == [2000], "a torn write"

    model.otherwise = say("Done.")
    assert "damaged" not in clio("run", "--continue", "Finish.").stderr
    last, ran = model.requests[-1], log.read_text().split()
    assert all(task in last.text for task in tasks), "a message was lost"
    calls = [c["id"] for m in last.body["messages"] for c in m.get("tool_calls", ())]
    assert calls == [m["tool_call_id"] for m in last.body["messages"] if m["role"] == "tool"]
    assert len(ran) == len(set(ran)), "a call ran twice"
    assert set(re.findall(r"step\d+", "".join(last.results))) <= set(ran)
    assert all(f"echo {step} " in last.text for step in ran), "a call ran unrecorded"
    clio("rewind", "restore", "1", "--yes")
    assert account(clio.workspace).keys() == {b"log"}
    assert log.read_text() == ""
    in_calls = sum(result.startswith("Outcome unknown") for result in last.results)
    killer.outcomes.update({"in a call": in_calls, "between calls": len(tasks) - in_calls})


def restores(killer):
    clio, rng = killer.clio, killer.rng

    def work_anew():
        shutil.rmtree(clio.workspace / "data", ignore_errors=True)
        for number in rng.sample(range(400), 300):
            clio.write(f"data/{number % 20}/{number}", rng.randbytes(rng.randrange(20_000)))
        return account(clio.workspace)

    then = work_anew()
    clio.model.script(call("bash", command="rm -r data"), say("Done."))
    clio("run", "Tidy up.")
    (store,) = clio.state.glob("private/snapshots/stores/*")
    restore, is_writing = ("rewind", "restore", 1, "--yes"), (store / "restoring.json").exists

    def is_reading():
        return (store / "lock").stat().st_mtime_ns != last_opened

    work_anew()
    writing_seconds = killer.time(restore, is_writing, lambda: not is_writing())
    while killer.left:
        now, last_opened = work_anew(), (store / "lock").stat().st_mtime_ns
        if not killer.kill(restore, rng.choice([is_writing] * 2 + [is_reading]), writing_seconds):
            continue
        found = account(clio.workspace)
        for path in found.keys() & (then.keys() | now.keys()):
            assert found[path][1] in [s[path][1] for s in (then, now) if path in s], "a torn file"
        if not is_writing():
            assert found in (then, now), "half a restore, with no word of it"
            killer.outcomes["before or after the writing"] += 1
            continue
        way, wanted = rng.choice([("finish", then), ("undo", now)])
        advice = re.search(f"To {way} it: clio-coder (.*)", clio("rewind", "list").stderr)
        clio(*advice[1].split(), "--yes")
        assert account(clio.workspace) == wanted
        assert not is_writing()
        killer.outcomes[f"while writing, then told to {way}"] += 1
    git(store / "git", "fsck", "--full")


SAYS_ITS_FILES = """
from pathlib import Path
@extension.command("show")
def show(arguments, ctx):
    texts = [path.read_text() for path in Path(__file__).parent.glob("*.txt")]
    return f"{len(texts)} of {' '.join(set(texts))}"
"""


def installs(killer):
    clio, store, files = killer.clio, killer.clio.config / "extensions", 60

    def install(name, version):
        data = {f"{number}.txt": version for number in range(files)}
        top, declared = {"version": version}, commands("show")
        source = write_package(clio, SAYS_ITS_FILES, name, files=data, top=top, commands=declared)
        return "extensions", "install", source, "--yes", "--force"

    def running(name):
        """Return the version that runs, which must be whole, or None if none is installed."""
        done = clio("extensions", "run", name, "show", code=None)
        if done.returncode:
            assert name not in clio("extensions", "list").stdout, done.stderr
            return None
        return re.fullmatch(rf"{files} of (\S+)\n", done.stdout)[1]

    def changed_since(moment):
        return lambda: store.exists() and store.stat().st_mtime_ns != moment

    seconds = killer.time(install("lab", "1.0.0"), changed_since(0), (store / "lab").exists)
    installed, number = {"lab": "1.0.0"}, 0
    while killer.left:
        number += 1
        name, version = killer.rng.choice(["lab", "lab", f"new{number}"]), f"1.0.{number}"
        has_begun, before = changed_since(store.stat().st_mtime_ns), installed.get(name)
        was_killed = killer.kill(install(name, version), has_begun, 1.5 * seconds)
        installed[name] = running(name)
        assert installed[name] in (before, version)
        kind, result = "upgrade" if before else "install", installed[name] == version
        killer.outcomes[f"{kind} {'made' if result else 'not made'}"] += was_killed
    clio(*install("lab", "2.0.0"))
    installed["lab"] = "2.0.0"
    assert {name: running(name) for name in installed} == installed
    assert not list(store.glob(".pending-*"))


def campaigns(killer):
    clio, attempts = killer.clio, 6
    project = Project(clio)
    project.attempts(*(writes(one=costs(50 - 8 * number)) for number in range(attempts)))
    head, files = git(project.top, "rev-parse", "HEAD"), account(project.top / "src")
    command = project.arguments(attempts, "--gate", "gate")
    while killer.left and "stopped" not in [entry["type"] for entry in project.journal()]:
        before = project.journal()
        # Waiting for a few steps first takes the kills through the campaign at any machine's speed.
        steps = len(before) + killer.rng.randrange(6)
        if killer.kill(command, lambda n=steps: project.journal()[n:], 0.2):
            killer.outcomes[f"after {project.journal()[-1]['type']}"] += 1
        assert project.journal()[: len(before)] == before, "a step was lost"
        command = ("research", "resume", project.id, "--json")
    if project.journal()[-1]["type"] != "stopped":
        clio(*command)

    status = json.loads(clio("research", "report", "--json").stdout)["status"]
    found = verdicts(status)
    assert status["stop"]["reason"] == "max-iterations", status["stop"]
    assert len(found) == attempts
    assert set(found) <= {"kept", "interrupted"}, status["iterations"]
    if kept := [number for number, verdict in enumerate(found) if verdict == "kept"]:
        assert project.on_branch("src/one.sh") == costs(50 - 8 * kept[-1])
    assert len(clio.model.requests) <= 2 * attempts, "the model was asked twice"
    details = " ".join(one["detail"] for one in status["iterations"])
    assert all(name in details for name in project.worktrees()), "a worktree is left unreported"
    assert git(project.top, "worktree", "list").count("\n") == 1 + len(project.worktrees())
    assert (git(project.top, "rev-parse", "HEAD"), account(project.top / "src")) == (head, files)
    assert git(project.top, "status", "--porcelain") == ""
    git(project.top, "fsck", "--full")


KINDS = {kind.__name__: kind for kind in (sessions, restores, installs, campaigns)}


def run(kind, kills, rng):
    outcomes = Counter()
    while (left := kills - outcomes.total()) > 0:
        # A failed check leaves the home in place, to be looked at.
        root = Path(tempfile.mkdtemp(prefix="clio-kills-", dir=Path.home())).resolve()
        with ScriptedModel() as model:
            killer = Killer(Clio(root, model), rng, min(left, KILLS_IN_ONE_HOME))
            try:
                KINDS[kind](killer)
            except Exception as error:
                error.add_note(f"Its files are in {root}")
                raise
            finally:
                killer.clio.close()
        shutil.rmtree(root)
        outcomes += killer.outcomes
        print(f"{kind}: {outcomes.total()} of {kills}", file=sys.stderr)
    tally = "; ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    print(f"{kind}: {outcomes.total()} kills, nothing lost or left running ({tally})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"any of {', '.join(KINDS)}")
    parser.add_argument("--kills", type=int, default=50, help="of each kind")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(KINDS):
        parser.error(f"there is no kind {', '.join(unknown)}")
    for kind in options.kinds or KINDS:
        run(kind, options.kills, random.Random(options.seed))


if __name__ == "__main__":
    main()
