"""A project whose benchmark prints the sum of the numbers in `src/`, so no clock decides a test."""

import json
import socketserver
import threading
from contextlib import contextmanager

import msgspec

from clio_coder.schemas import research
from harness.command import git
from harness.steps import call, say, together

BENCH = """#!/bin/sh
cost=0
for part in src/*.sh; do . "./$part"; done
echo "{\\"cost\\": $cost}"
"""
GATE = "#!/bin/sh\n! grep -r wrong src\n"
START = ("research", "start", "--check", "bench", "--metric", "cost", "--direction", "min")


def check(id_, *command, **more):
    entry = {"id": id_, "description": id_, "command": command, "cwd": ".", "timeoutMs": 120_000}
    return entry | more


def costs(amount):
    return f"cost=$((cost + {amount}))\n"


class Project:
    def __init__(self, clio):
        self.clio, self.model, self.top = clio, clio.model, clio.workspace
        clio.set(safety={"judge": {"enabled": False}})
        clio.write("bench.sh", BENCH).chmod(0o755)
        clio.write("gate.sh", GATE).chmod(0o755)
        clio.write("src/one.sh", costs(60))
        clio.write("src/two.sh", costs(40))
        self.declare(check("bench", "./bench.sh"), check("gate", "./gate.sh"))

    def declare(self, *checks):
        self.clio.write(".clio-coder/verifiers.yaml", json.dumps({"version": 2, "checks": checks}))
        self.clio.commit()

    def price(self, dollars_a_reply):
        rate = dollars_a_reply * 1e6 / 20
        target = self.clio.target(self.model, pricing={"input": rate, "output": rate})
        self.clio.set(targets=[target])

    def attempts(self, *steps):
        """Give each attempt its first reply, in whatever order they ask. Then it is done."""

        def answer(seen):
            number = int(seen.text.partition("This is attempt ")[2].partition(" ")[0])
            step = steps[number - 1]
            if callable(step):
                return step(seen)
            return say(f"Idea {number}.") if seen.results else step

        self.model.otherwise = answer

    def arguments(self, iterations, *more):
        return (*START, "--trials", 2, "--max-iterations", iterations, "--json", *more)

    def run(self, iterations, *more, code=0):
        return json.loads(self.clio(*self.arguments(iterations, *more), code=code).stdout)

    async def climb(self, live, iterations, **plan):
        """As `run`, without the cost of starting the command."""
        objective = research.Objective("bench", "cost", "min", trials=2)
        plan = research.Plan(objective, research.Budget(iterations), **plan)
        started = await live.request(research.StartCampaign(self.top, plan))
        status = await live.request(research.WaitForCampaign(self.top, started.id))
        assert status.stop.reason == "max-iterations", status.stop
        return json.loads(msgspec.json.encode(status))

    def resume(self, code=0):
        return json.loads(self.clio("research", "resume", self.id, "--json", code=code).stdout)

    def status(self):
        return json.loads(self.clio("research", "status", "--json").stdout)

    @property
    def folder(self):
        return max((self.top / ".clio-coder/research").glob("r*"))

    @property
    def id(self):
        return self.folder.name

    def journal(self):
        paths = self.top.glob(".clio-coder/research/r*/journal.jsonl")
        return [json.loads(line) for path in paths for line in path.read_text().split("\n")[:-1]]

    def on_branch(self, path):
        return git(self.top, "show", f"clio/research/{self.id}:{path}")

    def worktrees(self):
        return sorted(path.name for path in self.top.glob(".clio-coder/worktrees/research-*"))


def writes(**files):
    """A reply that writes files below `src/`, as in `writes(one=costs(5))`."""
    return changes({f"src/{name}.sh": content for name, content in files.items()})


def changes(files):
    reads = [call("read", path=path) for path in files]
    return together(*reads, *(call("write", path=p, content=c) for p, c in files.items()))


def hangs_after(reply):
    """An attempt that makes this reply and then waits for a model that never answers."""
    return lambda seen: say("Late.", delay=600) if seen.results else reply


def verdicts(status):
    return [one["reason"] or one["state"] for one in status["iterations"]]


@contextmanager
def instrument(project, reading):
    """Have each trial print `reading(side, source)`, computed here outside the sandbox."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            side, _, source = self.rfile.readline().decode().strip().partition(" ")
            self.wfile.write(json.dumps({"cost": reading(side[-1], source)}).encode())

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        address = f"/dev/tcp/127.0.0.1/{server.server_address[1]}"
        script = f"exec 3<>{address}\necho ${{PWD##*-}} $(<src/one.sh) >&3\ncat <&3\n"
        project.clio.write("bench.sh", f"#!/bin/bash\nset -f\n{script}")
        project.clio.commit()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
