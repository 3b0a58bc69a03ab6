"""Time and memory of the real command at a tenth of a large job and at all of it. Linux only.

Time is taken between requests to a scripted model. Memory is the peak of clio-coder's own process
until then. It takes some minutes, mostly to make and first snapshot the larger project.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from harness import Clio, ScriptedModel, call, git, say

FILES, OUTPUT_MB, CALLS = 500_000, 1000, 5000
FILES_IN_A_FOLDER = 20
SECRETS = 20
LATER_CALLS = 50


class Step(NamedTuple):
    """What led up to one request to the model."""

    seconds: float
    peak_mib: float


Rows = dict[str, Step]


def grow_tree(top: Path, files: int) -> None:
    """Make a committed project with a few secret files, unless an earlier run has."""
    if (top / ".git/refs/heads/main").exists():
        return
    for number in range(files // FILES_IN_A_FOLDER):
        folder = top / f"part{number // 100}" / f"unit{number}"
        folder.mkdir(parents=True, exist_ok=True)
        for name in range(FILES_IN_A_FOLDER):
            with open(f"{folder}/file{name}.py", "wb", buffering=0) as file:
                file.write(b"def run():\n    return %d\n" % name * 10)
        if number < SECRETS:
            (folder / ".env").write_text(f"API_KEY=sample-value-{number}\n")
    (top / ".gitignore").write_text(".env\n*.pyc\n__pycache__/\n/build/\n")
    (top / "part0/unit0/file0.py").write_text("needle = 1\n")
    git(top, "init", "-q")
    git(top, "add", "-A")
    git(top, "commit", "-qm", "Start")


@contextmanager
def new_user() -> Iterator[Clio]:
    with tempfile.TemporaryDirectory() as root, ScriptedModel() as model:
        user = Clio(Path(root), model)
        # Neither compaction nor the pause of a session that is left alone may cut the run short.
        target = user.target(model, capabilities={"contextWindow": 10_000_000})
        user.set(targets=[target], safety={"limits": {"autonomousToolCalls": 2 * CALLS}})
        try:
            yield user
        finally:
            user.close()


def run(user: Clio, calls: list, *options: str, cwd: Path | None = None) -> tuple[list[Step], list]:
    """Make these calls in one run. Return a step for the start and each call, and the results."""
    replies, steps, results = iter([*calls, say("Done.")]), [], []

    def answer(request):
        nonlocal since
        steps.append(Step(time.perf_counter() - since, peak_mib(process.pid)))
        user.model.requests.clear()
        if len(steps) > len(calls):
            results.extend(request.results)
        since = time.perf_counter()
        return next(replies)

    user.model.otherwise = answer
    since = time.perf_counter()
    process = user.start("run", *options, "Go on.", cwd=cwd)
    _, errors = process.communicate()
    if process.returncode or len(steps) != len(calls) + 1:
        sys.exit(f"The run failed:\n{errors[-2000:]}")
    return steps, results


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def appends(count: int, name: str) -> list:
    return [call("bash", command=f"echo {number} >> {name}") for number in range(count)]


def typical(steps: list[Step]) -> Step:
    return Step(statistics.median(step.seconds for step in steps), steps[-1].peak_mib)


def expect(holds: bool, result: str) -> None:
    if not holds:
        sys.exit(f"A call did not do its job:\n{result[-2000:]}")


def measure_files(count: int, trees: Path) -> Rows:
    grow_tree(top := trees / str(count), count)
    searches = {
        "grep": call("grep", pattern="need[l]e"),
        "find": call("find", pattern="file0.p[x]"),
        "find, newest first": call("find", pattern="*.py", order="mtime", limit=5),
        "ls": call("ls"),
    }
    with new_user() as user:
        log = top / f"{user.root.name}.txt"
        try:
            calls = [*appends(1 + LATER_CALLS, log.name), *searches.values()]
            (start, first, *rest), results = run(user, calls, cwd=top)
            expect(log.exists() and len(log.read_text().split()) == 1 + LATER_CALLS, results[0])
        finally:
            log.unlink(missing_ok=True)
    found = dict(zip(searches, results[-len(searches) :], strict=True))
    for name, result in found.items():
        if "[Stopped after" in result:
            print(f"In {count:,} files, {name} met its time limit, so its row is too low.")
    expect(found["grep"].startswith("part0/unit0/file0.py:1:needle = 1"), found["grep"])
    rows = {"start": start, "first call": first, "later calls": typical(rest[:LATER_CALLS])}
    return rows | dict(zip(searches, rest[LATER_CALLS:], strict=True))


def measure_output(megabytes: int) -> Rows:
    size = megabytes * 10**6
    with new_user() as user:
        for number in range(SECRETS):
            user.write(f"{number}.env", f"API_KEY=sample-value-{number}\n")
        flood = call("bash", command=f"yes 'a line of some program, as usual' | head -c {size}")
        steps, results = run(user, [call("bash", command="true"), flood])
    expect(f"of {size:,} bytes cut" in results[-1], results[-1])
    return {"the call": steps[-1]}


def measure_journal(count: int) -> Rows:
    with new_user() as user:
        user.commit()
        steps, results = run(user, appends(count, "calls.txt"))
        expect(len((user.workspace / "calls.txt").read_text().split()) == count, results[-1])
        (resumed,), results = run(user, [], "--continue")
        expect(len(results) == count, f"{len(results)} results came back.")
    early, late = steps[5 : 5 + LATER_CALLS], steps[-LATER_CALLS:]
    return {"first calls": typical(early), "last calls": typical(late), "resume": resumed}


def report(title: str, size: int, measure) -> None:
    tenth, whole = measure(size // 10), measure(size)
    print(f"\n{title:20} {size // 10:>21,} {size:>21,} {'growth':>7}")
    for name, small in tenth.items():
        large = whole[name]
        cells = (f"{s.seconds * 1000:9,.1f} ms {s.peak_mib:4.0f} MiB" for s in (small, large))
        print(f"  {name:18}", *cells, f"{large.seconds / small.seconds:6.1f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=Path, help="keep the generated projects here (2.5 GB)")
    parser.add_argument("--only", choices=["files", "output", "journal"])
    options = parser.parse_args()
    if options.only in (None, "files"):
        with tempfile.TemporaryDirectory() as passing:
            trees = (options.trees or Path(passing)).resolve()
            report("Files", FILES, lambda count: measure_files(count, trees))
    if options.only in (None, "output"):
        report("Output, MB", OUTPUT_MB, measure_output)
    if options.only in (None, "journal"):
        report("Calls in a journal", CALLS, measure_journal)


if __name__ == "__main__":
    main()
