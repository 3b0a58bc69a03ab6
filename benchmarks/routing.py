"""How fast commands are routed, and how many run unasked. None of them is run.

    python benchmarks/routing.py [FILE] [--show 40] [--workspace FOLDER]

FILE has one command a line. Routing uses this machine's sandbox, in an empty project or
in FOLDER, which is left as it is.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import trio

from clio_coder.builtin_plugins.policy.context import CallContext
from clio_coder.builtin_plugins.policy.routing import route
from clio_coder.kernel.lifecycle import run_as
from clio_coder.kernel.main import BUILT_INS
from clio_coder.kernel.registry import Registry, import_plugins
from clio_coder.schemas.conversation import ToolCall, ToolResult
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Envelope, Manifest
from clio_coder.schemas.sandbox import DescribeSandbox, confinement_of
from clio_coder.schemas.sessions import OpenSession
from clio_coder.schemas.tools import AdmitCall, Footprint, ReviewResult

APPEND = "echo x >> calls.txt"
RESULT = ToolResult("a line of output\n" * 60)


class Benchmark:
    @hookimpl
    def manifest(self):
        sends = (OpenSession, DescribeSandbox, AdmitCall, ReviewResult)
        return Manifest("The benchmark", Envelope(sends=sends))


def spread(seconds):
    cuts = statistics.quantiles(seconds, n=100)
    return f"median {cuts[49] * 1e3:.2f} ms, p99 {cuts[98] * 1e3:.2f} ms"


async def time_gates(bus, session):
    call, footprint = (
        ToolCall("1", "bash", {}),
        Footprint("execute", can_split=True, command=APPEND),
    )
    gates = {
        f"admitting `{APPEND}`": AdmitCall(session, "", call, footprint),
        "redacting a result of 1 kB": ReviewResult(session, "", call, footprint, RESULT, 0),
    }
    for label, gate in gates.items():
        seconds = []
        for _ in range(1000):
            start = time.process_time()
            outcome = await bus.check(gate)
            seconds.append(time.process_time() - start)
            assert outcome.refusal is None, outcome.refusal
        print(f"{label}, in processor time: {spread(seconds)}")


def time_lines(lines, session, box, show):
    seconds, stops = [], []
    for line in lines:
        start = time.thread_time()
        found = route(
            "bash", Footprint("execute", can_split=True, command=line), CallContext(session, box)
        )
        seconds.append(time.thread_time() - start)
        if cause := found.refusal or next(iter(found.asks), None):
            stops.append((cause.rule, line))
    print(f"{len(lines):,} commands under {box.backend}, in processor time: {spread(seconds)}")
    print(f"{1 - len(stops) / len(lines):.1%} run unasked")
    for rule, count in Counter(rule for rule, _ in stops).most_common():
        print(f"{count:6}  {rule}")
    for rule, line in sorted(random.Random(0).sample(stops, min(show, len(stops)))):
        print(f"{rule}: {line}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--show", type=int, default=0, help="print this many of the stops")
    parser.add_argument("--workspace", type=Path)
    options = parser.parse_args()
    lines = options.file.read_text().splitlines() if options.file else []

    async def measure(bus):
        session = await bus.request(OpenSession(workspace))
        await time_gates(bus, session)
        if lines:
            box = await bus.request(DescribeSandbox(confinement_of(session)))
            time_lines(lines, session, box, options.show)

    with tempfile.TemporaryDirectory() as folder:
        os.environ["CLIO_CODER_HOME"] = f"{folder}/own"
        workspace = (options.workspace or Path(folder, "project")).resolve()
        if not options.workspace:
            workspace.mkdir()
        plugins = import_plugins(BUILT_INS)
        plugins.pop("rewind", None)
        trio.run(run_as, Registry(plugins | {"benchmark": Benchmark()}), "benchmark", measure)


if __name__ == "__main__":
    main()
