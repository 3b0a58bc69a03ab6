import hashlib
import json
import os
import subprocess
import sys

import msgspec
import pytest

from clio_coder.builtin_plugins.common.workspace import overlaps
from clio_coder.builtin_plugins.verify import project
from clio_coder.schemas import worktrees
from clio_coder.schemas.checks import FreezeCheck, FrozenCheck, ListChecks, RunCheck
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.settings import LoadSettings
from clio_coder.schemas.tools import ToolStarted
from harness import git, need

NUMERIC = {"kind": "numeric-compare", "reference": "ref.json", "tolerance": {"relative": 1e-6}}
TWICE = {"kind": "reproduce", "inputs": [], "compare": "twice", "tolerance": {"absolute": 0}}


def declare(clio, script, **fields):
    clio.write("bench.py", f"import json, os, sys, time\n{script}\n")
    check = {"id": "it", "description": "It", "command": ["python3", "bench.py"], "cwd": "."}
    catalog = {"version": 2, "checks": [check | {"timeoutMs": 60_000} | fields]}
    clio.write(".clio-coder/verifiers.yaml", json.dumps(catalog))


class Side:
    """A frozen check and a worktree, as a campaign has them."""

    async def set_up(self, clio, live):
        clio.commit()
        self.live, top = live, clio.workspace
        self.settings = await live.request(LoadSettings(top))
        frozen = await live.request(FreezeCheck(self.settings, top, "it"))
        self.frozen = msgspec.json.decode(msgspec.json.encode(frozen), type=FrozenCheck)
        self.path = (await live.request(worktrees.CreateWorktree(self.settings, top, "try"))).path
        return self

    async def run(self):
        return await self.live.request(RunCheck(self.settings, self.path, self.frozen))


async def verdict(live, check="it", **arguments):
    result = (await live.call("verify", check=check, **arguments)).result
    last = result.text.splitlines()[-1]
    assert result.is_error != last.startswith(f"{check} passed"), result.text
    return last


async def test_a_declared_check_runs_unasked_and_contained(clio, live):
    declare(clio, f"print('working'); open('{clio.home}/out', 'w')")
    result = (await live.call("verify", check="it")).result
    assert "working" in result.text
    assert result.text.endswith("it failed: exit code 1.")
    assert not (clio.home / "out").exists()
    footprint = live.seen(ToolStarted)[0].footprint
    assert (footprint.command, footprint.approved) == ("python3 bench.py", True)
    assert "it: It (python3 bench.py)" in (await live.call("verify")).result.text
    assert "There are: it." in await verdict(live, "other")
    assert "Leave out args" in await verdict(live, args=["--quick"])


async def test_checks_are_discovered_but_not_scripts_that_ship_or_never_end(clio, live):
    scripts = dict.fromkeys(("test", "test:unit", "test:watch", "deploy", "lint:fix"), "true")
    clio.write("package.json", "\ufeff" + json.dumps({"scripts": scripts}))
    clio.write("pnpm-lock.yaml", "")
    clio.write("Makefile", "build := 1\r\nlint check: all\r\n\ttrue\r\ninstall:\r\n")
    clio.write("tests/test_a.py", "def test_good(): pass\ndef test_bad(): assert 0\n")
    checks = await live.request(ListChecks((await live.current()).settings, clio.workspace))
    assert {check.id: " ".join(check.command) for check in checks} == {
        "test": "pnpm run test",
        "test:unit": "pnpm run test:unit",
        "python-pytest": "python -m pytest",
        "make-lint": "make lint",
        "make-check": "make check",
    }
    assert "exit code 1" in await verdict(live, "python-pytest")
    assert "passed" in await verdict(live, "python-pytest", args=["-k", "good"])
    assert not live.seen(ToolStarted)[-1].footprint.approved


async def test_each_kind_passes_and_fails_for_its_own_reasons(clio, live):
    clio.write("ref.json", '{"x": 2}')
    clio.write("slow.json", '{"wallTimeMs": 1}')
    clio.write(".gitignore", "data.csv\nleftover\n")
    data = clio.write("data.csv", "2")
    clio.write("leftover", "")
    clio.commit()
    pinned = [{"path": "data.csv", "sha256": hashlib.sha256(data.read_bytes()).hexdigest()}]
    says = "print('warming up', json.dumps({{'x': {}}}))".format
    counts = "open('n', 'a').write('.'); " + says("1 + os.path.getsize('n')")
    reads = says("int(open('data.csv').read()) + os.path.exists('leftover')")
    against = TWICE | {"compare": {"reference": "ref.json"}, "inputs": pinned}
    budget = {"kind": "perf-budget"}
    baseline = budget | {"baseline": "slow.json", "tolerance": {"relative": 1}}
    for script, fields, expected in [
        ("time.sleep(60)", {"timeoutMs": 50}, "stopped at its timeoutMs of 50"),
        ("", {"command": ["no-such-program"]}, "failed"),
        (says(2.000001), NUMERIC, "passed"),
        (says(2.1), NUMERIC, "x is 2.1, expected 2.0"),
        (says(2) + "; sys.exit(3)", NUMERIC, "exit code 3"),
        (says("float('nan')"), NUMERIC, "has NaN"),
        (says("int(os.environ['S'])"), NUMERIC | {"seed": {"env": "S", "value": 2}}, "passed"),
        (counts, NUMERIC | {"repeat": 2}, "in run 2, x is 3.0"),
        ("open('n', 'w'); " + says(2), NUMERIC | {"inputs": ["n"]}, "changed its input n"),
        ("", budget | {"budget": {"wallTimeMs": 60_000}}, "passed"),
        ("time.sleep(1)", baseline, "limit of 2 ms"),
        (counts, TWICE, "passed"),
        (counts, TWICE | {"environment": "copy"}, "passed"),
        (says("time.time_ns()"), TWICE, "in run 2, x is"),
        (reads, against, "passed"),
        (reads, against | {"inputs": [pinned[0] | {"sha256": "0" * 64}]}, "sha256 of data.csv"),
        (says({"value": 2, "units": "K"}), against | {"units": {"x": "C"}}, "in K, not C"),
        (says([[1, 2]]), TWICE | {"shapes": {"x": [2, 1]}}, "1×2, not an array of 2×1"),
    ]:
        declare(clio, script, **fields)
        assert expected in await verdict(live), (script, fields)
    assert git(clio.workspace, "worktree", "list").count("\n") == 1
    assert not list((clio.cache / "checks").iterdir())


async def test_provenance_is_recorded_and_decides_nothing(clio, live):
    clio.write("ref.json", '{"x": 2}')
    declare(clio, "print('{\"x\": 2}')", **NUMERIC, provenance=[["echo", "gcc 13"], ["false"]])
    result = (await live.call("verify", check="it")).result
    probes = [(probe["exitCode"], probe["output"]) for probe in result.details["provenance"]]
    assert (result.is_error, probes) == (False, [(0, "gcc 13"), (1, "")])


async def test_a_sweep_runs_whole_or_one_run_at_a_time(clio, live):
    for name, value, expected in [("a", 1, 1), ("b", 2, 5)]:
        clio.write(f"cases/{name}/in.json", json.dumps({"x": value}))
        clio.write(f"cases/{name}/ref.json", json.dumps({"x": expected}))
    declare(clio, "print(open(sys.argv[1] + '/in.json').read())", **NUMERIC, runs="cases")
    assert "it/a passed" in await verdict(live, "it/a")
    assert "1 of 2 runs failed. it/b: x is 2.0, expected 5.0" in await verdict(live)
    assert "There is no run it/../x" in await verdict(live, "it/../x")
    side = await Side().set_up(clio, live)
    assert (await side.run()).payload == {"a/x": 1, "b/x": 2}


async def test_a_frozen_check_keeps_its_reference_and_names_what_judges(clio, live):
    clio.write("golden/v1.json", '{"x": 2}')
    (clio.workspace / "current").symlink_to("golden")
    (clio.workspace / "ref.json").symlink_to("current/v1.json")
    clio.write("conf/a.toml", "")
    clio.write("solver.py", "x = 2")
    command = ["python3", "-m", "bench", "--config=conf", ".", "fast"]
    declare(clio, "import solver; print(json.dumps({'x': solver.x}))", **NUMERIC, command=command)
    side = await Side().set_up(clio, live)
    judges = (".clio-coder/verifiers.yaml", "bench.py", "conf", "current", "golden/v1.json")
    assert side.frozen.protected == (*judges, "ref.json")
    changed = ("solver.py", "conf/new", "golden", "golden/v2.json", "config.py")
    assert [p for p in changed if overlaps(p, side.frozen.protected)] == ["conf/new", "golden"]

    assert (await side.run()).passed
    (side.path / "solver.py").write_text("x = 3")
    for top in (side.path, clio.workspace):
        (top / "golden/v1.json").write_text('{"x": 3}')
    result = await side.run()
    assert (result.passed, result.payload) == (False, {"x": 3})
    side.frozen = msgspec.structs.replace(side.frozen, files={"ref.json": b'{"x": 3}'})
    with pytest.raises(UserError, match="was altered"):
        await side.run()


async def test_trials_share_no_temporary_files_caches_or_bytecode(clio, live):
    script = """
import solver, tempfile
folders = [tempfile.gettempdir(), os.environ["XDG_CACHE_HOME"], os.environ["NUMBA_CACHE_DIR"]]
seen = sum(os.path.exists(f"{folder}/memo") for folder in folders)
for folder in folders:
    os.makedirs(folder, exist_ok=True)
    open(f"{folder}/memo", "w")
print(json.dumps({"seen": seen, "x": solver.x}))
"""
    declare(clio, script)
    clio.write("solver.py", "x = 1")
    side = await Side().set_up(clio, live)
    stale = [sys.executable, "-m", "compileall", "-q", "--invalidation-mode=unchecked-hash"]
    subprocess.run([*stale, side.path], check=True)  # noqa: ASYNC221
    (side.path / "solver.py").write_text("x = 2")
    assert [(await side.run()).payload for _ in range(2)] == [{"seen": 0, "x": 2}] * 2


HOOK = """
import sys, importlib.util
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "lab":
            return importlib.util.spec_from_file_location(name, "%s/src/lab/__init__.py")
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("by_hook", [False, True], ids=["by path", "by import hook"])
async def test_an_editable_install_does_not_make_a_worktree_run_the_projects_code(
    clio, live, by_hook
):
    venv = clio.workspace / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)  # noqa: ASYNC221
    packages = need(next(venv.glob("lib/*/site-packages"), None), "a virtual environment")
    (packages / "hook.py").write_text(HOOK % clio.workspace)
    (packages / "lab.pth").write_text("import hook\n" if by_hook else f"{clio.workspace}/src\n")
    clio.write(".gitignore", ".venv\n")
    clio.write("src/lab/__init__.py", "from lab.core import x")
    clio.write("src/lab/core.py", "x = 1")
    script = "import lab; print(json.dumps({'x': lab.x}))"
    declare(clio, script, command=[".venv/bin/python", f"{clio.workspace}/bench.py"])
    side = await Side().set_up(clio, live)
    (side.path / "src/lab/core.py").write_text("x = 2")
    assert (await side.run()).payload == {"x": 2}
    assert '{"x": 1}' in (await live.call("verify", check="it")).result.text
    await live.open(side.path, project_root=clio.workspace, is_worktree=True)
    assert '{"x": 2}' in (await live.call("verify", check="it")).result.text

    (side.path / "src/lab/__init__.py").unlink()
    assert not (await side.run()).passed
    declare(clio, script, command=[".venv/bin/python", "-uI", "bench.py"])
    assert "Take that option out" in await verdict(live)


async def test_an_absolute_path_means_the_worktree_s_file_ignored_or_not(clio, live):
    clio.write(".gitignore", "*.csv\nscans/\n")
    names = ("big.csv", "data/big.csv", "scans", "data/tracked", "data/deleted", "gone/deleted")
    for name in names:
        clio.write("scans/one" if name == "scans" else name, "1")
    script = """
for number, path in enumerate(sys.argv[1:]):
    print(number, os.path.exists(path), path.startswith(os.getcwd()))
"""
    names += ("scans/run-%d", "result.csv")
    command = ["python3", "bench.py", *(str(clio.workspace / name) for name in names)]
    declare(clio, script, command=command)
    side = await Side().set_up(clio, live)
    git(side.path, "rm", "-q", "data/deleted", "gone/deleted")

    assert (await side.run()).output.split("\n") == [
        *("0 True True", "1 True True", "2 True True"),
        *("3 True True", "4 False True", "5 False True"),
        *("6 False True", "7 False True"),
    ]


async def test_a_sweep_past_its_limits_is_refused(clio, live, monkeypatch):
    monkeypatch.setattr(project, "MAX_FROZEN_BYTES", 20)
    declare(clio, "", runs="cases", **NUMERIC)
    for number in range(3):
        clio.write(f"cases/{number}/ref.json", '{"x": 1}')
    assert "Split the sweep" in (await live.call("verify", check="it")).result.text
    for number in range(254):
        clio.write(f"cases/more{number}", "")
    assert "1 to 256 runs" in (await live.call("verify", check="it")).result.text


async def test_a_project_too_large_to_copy_is_refused_before_the_copy(clio, live):
    declare(clio, "", environment="copy", **TWICE)
    with (clio.workspace / "sparse.bin").open("wb") as file:
        file.truncate((2 << 30) + 1)
    assert "it would copy over 2 GiB" in await verdict(live)


async def test_a_check_that_prints_without_end_is_stopped(clio, live):
    declare(clio, "while True: print('x' * 100_000)")
    assert await verdict(live) == "it failed: it printed over 32 MiB."


async def test_a_scratch_folder_that_a_kill_left_goes_after_a_day(clio, live):
    old, recent = clio.cache / "checks/old", clio.cache / "checks/recent"
    for folder in (old, recent):
        folder.mkdir(parents=True)
    os.utime(old, (0, 0))
    declare(clio, "")
    assert (await (await Side().set_up(clio, live)).run()).passed
    assert list(old.parent.iterdir()) == [recent]


async def test_a_makefile_with_a_very_long_line_is_no_delay(clio, live):
    clio.write("Makefile", f"a{' ' * 500_000}b\ntest lint : all\ncheck := 1\n")
    listing = (await live.call("verify")).result.text
    assert [line.partition(":")[0] for line in listing.splitlines()] == ["make-test", "make-lint"]
