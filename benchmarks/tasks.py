"""Count the tasks that each coding agent solves with the same real model. Linux only."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import peers
from peers import MODEL, TASK, Launch, Package

# The benchmark has a network of its own, so the port is free.
ORIGIN = "http://127.0.0.1:8080"
CONTEXT_TOKENS = 16384
PYTEST = Package("pytest==8.3.5", "pytest")
FILES = "<the task's files>"
Task = dict[str, Any]


def clio_coder(origin: str, setting: str = "") -> Launch:
    configure = f"configure --id bench --runtime llamacpp --url {origin} --model {MODEL}"
    files = {".config/clio-coder/settings.yaml": f"smallModel:\n  {setting}\n"} if setting else {}
    return Launch(["run", TASK], files=files, configure=configure.split())


def aider(origin: str) -> Launch:
    """Aider gets what its users give it, and the others don't: the files and the test command."""
    quiet = (
        "--no-check-update --no-analytics --no-show-model-warnings --no-pretty --no-auto-commits"
    )
    work = ["--test-cmd", "pytest -q", "--auto-test", "--message", TASK, FILES]
    return Launch(
        ["--model", f"openai/{MODEL}", "--yes-always", *quiet.split(), *work],
        # Without a price list it would try to download one.
        files={".aider/caches/model_prices_and_context_window.json": '{"none": {}}'},
        env={
            "OPENAI_API_BASE": f"{origin}/v1",
            "OPENAI_API_KEY": "unused",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        },
    )


AGENTS: dict[str, tuple[Callable[[str], Launch], Package | None]] = {
    "clio-coder": (clio_coder, None),
    "without-check": (partial(clio_coder, setting="showsCheck: false"), None),
    "without-files": (partial(clio_coder, setting="showsFiles: false"), None),
    "without-diagnosis": (partial(clio_coder, setting="diagnoses: false"), None),
    "without-resampling": (partial(clio_coder, setting="attempts: 1"), None),
    "without-guide": (partial(clio_coder, setting="guide: off"), None),
    "aider": (aider, Package("aider-chat==0.86.2", "aider")),
    "pi": peers.AGENTS["pi"],
    "mini-swe-agent": peers.AGENTS["mini-swe-agent"],
}


def get(path: str) -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return str(direct.open(ORIGIN + path, timeout=600).read().decode())


@contextlib.contextmanager
def serving(options: argparse.Namespace) -> Iterator[None]:
    command = [options.server, "--model", options.gguf, "--alias", MODEL, "--jinja", "--metrics"]
    command += ["--ctx-size", str(CONTEXT_TOKENS * options.jobs), "--parallel", str(options.jobs)]
    with (options.keep / "server.log").open("wb") as log:
        server = subprocess.Popen(
            [*command, *options.server_options.split()], stdout=log, stderr=log
        )
    try:
        while True:
            if server.poll() is not None:
                sys.exit(f"The server ended; see {options.keep / 'server.log'}.")
            with contextlib.suppress(OSError):
                get("/health")
                break
            time.sleep(0.5)
        yield
    finally:
        server.kill()


def tokens_so_far() -> tuple[float, float]:
    figures = dict(re.findall(r"^llamacpp:(\w+) (\S+)$", get("/metrics"), re.M))
    return float(figures["prompt_tokens_total"]), float(figures["tokens_predicted_total"])


def confined(command: list[str], root: Path) -> list[str]:
    """A small model's commands can be anything, and the peers have no sandbox."""
    view = "--ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --unshare-pid --cap-drop ALL"
    return ["bwrap", *view.split(), "--bind", str(root), str(root), "--", *command]


def run(command: list[str], project: Path, env: dict[str, str], seconds: float) -> int | None:
    with (project.parent / "output.log").open("ab") as log:
        process = subprocess.Popen(
            command, cwd=project, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
            start_new_session=True,
        )  # fmt: skip
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        return None


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def attempt(name: str, options: argparse.Namespace, task: Task) -> dict[str, Any]:
    """Let one agent try one task, then run the original tests on what it left."""
    describe, package = AGENTS[name]
    launch, root = describe(ORIGIN), options.keep / name / task["id"]
    given = {
        TASK: [task["prompt"]],
        FILES: [*task["files"], *(f"--read={t}" for t in task["tests"])],
    }
    arguments = [word for argument in launch.arguments for word in given.get(argument, [argument])]
    ours = shutil.which(os.environ.get("CLIO_CODER_BIN", "clio-coder")) or "clio-coder"
    program = str(package.program(options.cache)) if package else os.path.abspath(ours)
    project, pytest = root / "project", PYTEST.program(options.cache)
    path = f"{pytest.parent}:{peers.search_path(options.cache)}"
    env = {"PATH": path, "HOME": str(root / "home"), "LANG": "C.UTF-8"} | launch.env

    write(
        root / "home",
        launch.files | {".gitconfig": "[user]\nname = b\nemail = b@example.invalid\n"},
    )
    write(project, task["files"] | task["tests"])
    run(["sh", "-c", "git init -qb work && git add -A && git commit -qm Start"], project, env, 60)
    if launch.configure:
        run([program, *launch.configure], project, env, 60)

    began, command = time.monotonic(), [program, *arguments]
    code = run(confined(command, root) if package else command, project, env, options.seconds)
    seconds = time.monotonic() - began

    graded = root / "graded"
    shutil.copytree(
        project, graded, symlinks=True, ignore=shutil.ignore_patterns(".*", "conftest.py")
    )
    for test in task["tests"]:
        (graded / test).unlink(missing_ok=True)
    write(graded, task["tests"])
    solved = run(confined([str(pytest), "-q", *task["tests"]], root), graded, env, 30) == 0
    print(f"{name} {task['id']}: solved={solved} exit={code} {seconds:.0f} s", file=sys.stderr)
    return {"id": task["id"], "solved": solved, "exit": code, "seconds": round(seconds, 1)}


def wilson(solved: int, total: int, z: float = 1.96) -> list[float]:
    spread = z * math.sqrt(solved * (total - solved) / total + z * z / 4)
    return [round((solved + z * z / 2 + sign * spread) / (total + z * z), 2) for sign in (-1, 1)]


def score(name: str, tasks: list[Task], options: argparse.Namespace) -> dict[str, Any]:
    before = tokens_so_far()
    with ThreadPoolExecutor(options.jobs) as pool:
        attempts = list(pool.map(partial(attempt, name, options), tasks))
    read, written = (
        round((b - a) / len(tasks)) for a, b in zip(before, tokens_so_far(), strict=True)
    )
    solved = sum(one["solved"] for one in attempts)
    return {
        "solved": solved,
        "of": len(tasks),
        "interval": wilson(solved, len(tasks)),
        "exit_0_unsolved": sum(one["exit"] == 0 and not one["solved"] for one in attempts),
        "timed_out": sum(one["exit"] is None for one in attempts),
        "median_seconds": round(median(one["seconds"] for one in attempts)),
        "tokens_read": read,
        "tokens_written": written,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="JSON lines of id, prompt, files and tests")
    parser.add_argument("--gguf", required=True, help="the model")
    parser.add_argument("--server", default="llama-server")
    parser.add_argument("--server-options", default="", help="more arguments for the server")
    parser.add_argument("--only", default="clio-coder,aider,pi", help=", ".join(AGENTS))
    parser.add_argument("--first", type=int, help="only so many tasks")
    parser.add_argument("--seconds", type=float, default=300, help="for one task (default 300)")
    parser.add_argument("--jobs", type=int, default=1, help="tasks at once")
    parser.add_argument("--install", action="store_true", help="install the pinned peers first")
    parser.add_argument("--cache", type=Path, default=peers.USER_CACHE, help="folder for the peers")
    options = parser.parse_args()
    names, options.cache = options.only.split(","), options.cache.resolve()
    if options.install:
        peers.install([], options.cache)
        for package in (PYTEST, *(AGENTS[name][1] for name in names)):
            if package:
                package.install(options.cache)
    tasks = [json.loads(line) for line in options.tasks.read_text().splitlines()][: options.first]
    options.keep = Path(tempfile.mkdtemp(prefix="tasks-", dir=options.cache))
    print(f"Each attempt's files and output stay in {options.keep}.", file=sys.stderr)
    peers.isolate()
    with serving(options):
        for name in names:
            print(json.dumps({"agent": name, **score(name, tasks, options)}), flush=True)


if __name__ == "__main__":
    main()
