"""How quickly the terminal session answers keys, new and after 5,000 tool calls.

    python benchmarks/terminal.py [--runs 7]

Times run from a write to the pseudo-terminal until the bytes that show its effect are read back.
The model is scripted and streams 200 words a second. Idle CPU is read from /proc, so on Linux.
Each sitting ends with a command that prints 1 GB.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import pexpect
import trio

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from clio_coder.kernel.lifecycle import run_as
from clio_coder.kernel.main import BUILT_INS
from clio_coder.kernel.registry import Registry, import_plugins
from clio_coder.schemas.conversation import (
    AssistantMessage,
    Text,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
)
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Envelope, Manifest
from clio_coder.schemas.sessions import CloseSession, OpenSession, Record
from harness import Clio, ScriptedModel, say

PARAGRAPH = "Some **streamed** text with `code` in it, which goes on for a while. " * 3 + "\n"
KEYS = "αβγδεζηθικλμνξοπρστυ"
IDLE_SECONDS = 3
CLEAR = "\x15"
FLOOD = "!yes 'a line of a long log' | head -c 1000000000"


class Scribe:
    @hookimpl
    def manifest(self):
        return Manifest("The benchmark", Envelope(sends=(OpenSession, Record, CloseSession)))


def turn(number):
    question = f"Question {number}?"
    yield UserMessage(question, typed=question)
    for step in range(10):
        call = ToolCall(f"call_{number}_{step}", "bash", {"command": f"make part{number}-{step}"})
        yield AssistantMessage((call,), "tool_calls", "scripted/scripted")
        yield ToolMessage(call.id, "bash", ToolResult("built\n" * 20, details={"exit_code": 0}))
    yield AssistantMessage((Text(PARAGRAPH),), model="scripted/scripted")


def long_session(clio, calls):
    async def write(bus):
        session = await bus.request(OpenSession(clio.workspace))
        for number in range(calls // 10):
            for entry in turn(number):
                await bus.request(Record(session.id, entry))
        await bus.request(CloseSession(session.id))
        return session.id

    registry = Registry({**import_plugins(BUILT_INS), "scribe": Scribe()})
    return trio.run(run_as, registry, "scribe", write)


def timed(process, keys, effect):
    began = time.perf_counter()
    process.send(keys)
    process.expect_exact(effect)
    return (time.perf_counter() - began) * 1000


def linger(process, seconds):
    process.expect([pexpect.TIMEOUT], timeout=seconds)


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def sitting(clio, arguments, samples):
    clio.model.script(say(PARAGRAPH * 200, pace=0.005))
    options = {"cwd": clio.workspace, "env": clio.env | {"TERM": "xterm"}, "encoding": "utf-8"}
    began = time.perf_counter()
    process = pexpect.spawn(str(clio.program), arguments, dimensions=(40, 120), **options)
    process.delaybeforesend = process.delayafterread = None
    process.expect_exact("Ask Clio")
    timed(process, "ω", "ω")
    samples["launch to a key's echo, ms"].append((time.perf_counter() - began) * 1000)
    process.expect_exact("? for keys")
    samples["launch to an open session, ms"].append((time.perf_counter() - began) * 1000)
    timed(process, "\r", "Esc stops")
    linger(process, 2)
    for key in KEYS:
        samples["key echo while streaming, ms"].append(timed(process, key, key))
        linger(process, 0.04)
    samples["Esc to Stopped, ms"].append(timed(process, "\x1b", "Stopped"))
    linger(process, 1)
    before = cpu_seconds(process.pid)
    linger(process, IDLE_SECONDS)
    samples["idle CPU, %"].append((cpu_seconds(process.pid) - before) / IDLE_SECONDS * 100)
    process.send(f"{CLEAR}{FLOOD}\r")
    process.expect_exact("│ a line of a long log")
    for key in KEYS[:5]:
        samples["key echo during 1 GB of output, ms"].append(timed(process, key, key))
    process.expect_exact("exit 0", timeout=300)
    samples["/view to its list, ms"].append(timed(process, f"{CLEAR}/view\r", "type to filter"))
    samples["a key of its filter, ms"].append(timed(process, "e", "Filter: e"))
    process.close(force=True)


def floor(clio):
    began = time.perf_counter()
    subprocess.run([clio.program, "--version"], env=clio.env, stdout=subprocess.DEVNULL, check=True)
    return (time.perf_counter() - began) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=7)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as root, ScriptedModel() as model:
        clio = Clio(Path(root).resolve(), model)
        target = clio.target(model, capabilities={"contextWindow": 10_000_000})
        clio.set(targets=[target], context={"compaction": {"auto": False}})
        os.environ.clear()
        os.environ.update(clio.env)
        kinds = {"new": [], "5,000 calls": ["--session", long_session(clio, 5000)]}
        samples = {kind: defaultdict(list) for kind in kinds}
        floors = []
        for _ in range(runs):
            floors.append(floor(clio))
            for kind, arguments in kinds.items():
                sitting(clio, arguments, samples[kind])
    print(
        f"Load {os.getloadavg()[0]:.1f}; clio-coder --version: {statistics.median(floors):.0f} ms"
    )
    print(f"{'median (worst)':36}", *(f"{kind:>18}" for kind in kinds))
    for name in samples["new"]:
        found = (samples[kind][name] for kind in kinds)
        cells = (f"{statistics.median(values):.1f} ({max(values):.1f})" for values in found)
        print(f"{name:36}", *(f"{cell:>18}" for cell in cells))


if __name__ == "__main__":
    main()
