"""CPU time and peak memory of the commands that read a journal, as it grows tenfold. Linux only.

Run: .venv/bin/python benchmarks/journals.py [CALLS ...]      (default: 5 500 5000)
Each call has a result of 1 kB. The home also holds a tenth as many short sessions as calls.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from clio_coder.builtin_plugins.sessions.journal import VERSION, Header, Journal
from clio_coder.schemas.conversation import (
    AssistantMessage,
    CallStarted,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
)
from clio_coder.schemas.settings import Directories
from harness import Clio, ScriptedModel, say

# A child's peak starts at its parent's size, so each command runs below a small process.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=sys.stderr)
"""


def conversation(calls):
    yield UserMessage("Count.", typed="Count.")
    for number in range(calls):
        call = ToolCall(f"call_{number}", "bash", {"command": f"seq {number}"})
        yield AssistantMessage((call,), "tool_calls", "scripted/scripted")
        yield CallStarted(call.id)
        yield ToolMessage(call.id, call.name, ToolResult(f"{number:9}\n" * 100))


def cost(clio, *arguments):
    done = subprocess.run(
        [sys.executable, "-S", "-c", MEASURE, clio.program, *arguments],
        cwd=clio.workspace,
        env=clio.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    status, seconds, kib = done.stderr.splitlines()[-1].split()
    assert status == "0", done.stderr
    return f"{float(seconds) * 1000:7,.0f} ms {int(kib) / 1024:4.0f} MiB"


def measure(clio, calls):
    clio.set(targets=[clio.target(clio.model, capabilities={"contextWindow": 100_000_000})])
    clio.model.otherwise = say("Done.")
    clio("run", "Fill the caches.")
    directories = Directories(clio.config, clio.data, clio.state, clio.cache)
    header = Header(VERSION, workspace=os.fspath(clio.workspace))
    for _ in range(calls // 10):
        Journal.create(directories, header, list(conversation(1)))
    name = Journal.create(directories, header, list(conversation(calls))).id
    return {
        "resume, one request": cost(clio, "run", "--continue", "Go on."),
        "list": cost(clio, "session", "list"),
        "fork": cost(clio, "session", "fork", name),
        "export": cost(clio, "session", "export", name),
        "export --json": cost(clio, "session", "export", name, "--json"),
    }


def main(sizes):
    columns = []
    for calls in sizes:
        with tempfile.TemporaryDirectory() as root, ScriptedModel() as model:
            columns.append(measure(Clio(Path(root).resolve(), model), calls))
    print(f"{'Calls':20}", *(f"{calls:19,}" for calls in sizes))
    for row in columns[0]:
        print(f"{row:20}", *(column[row] for column in columns))


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or [5, 500, 5000])
