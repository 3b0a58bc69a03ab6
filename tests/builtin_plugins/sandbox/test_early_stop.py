import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
import trio

from clio_coder.builtin_plugins.sandbox import process as sandbox_process
from clio_coder.builtin_plugins.sandbox.backends import Backend
from clio_coder.builtin_plugins.sandbox.process import SandboxProcess
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import RunToEnd, Spawn, confinement_of
from harness import Live, call, need, wait_until


def processes_naming(folder):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [path.parent.name] * (bytes(folder) in path.read_bytes())
    return found


async def test_a_sandbox_stopped_as_it_starts_leaves_no_process(clio, as_user, monkeypatch):
    # Killed in its first moments, bubblewrap strands a child. This stand-in always does.
    real, stand_in = need(shutil.which("bwrap"), "bubblewrap"), clio.root / "bin/bwrap"
    stand_in.parent.mkdir()
    stand_in.write_text(
        f'#!/bin/sh\ncase "$*" in *{clio.workspace}*) ;; *) exec {real} "$@";; esac\n'
        f"(touch {clio.root}/started; sleep 30; true) &\nwait\n"
    )
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", str(stand_in.parent), prepend=os.pathsep)

    async with Live(clio.workspace).running() as live, trio.open_nursery() as nursery:
        spawn = Spawn(confinement_of(await live.open()), ("true",), clio.workspace)
        nursery.start_soon(live.request, RunToEnd(spawn, 60))
        await trio.to_thread.run_sync(wait_until, (clio.root / "started").exists)
        nursery.cancel_scope.cancel()
    wait_until(lambda: not processes_naming(stand_in), seconds=10)


def test_a_kill_in_the_instant_that_bubblewrap_starts_leaves_no_process(clio, model):
    # bubblewrap writes to --info-fd between making its child and waking it. A full pipe holds it.
    os.mkfifo(pipe := clio.root / "info")
    real, stand_in = need(shutil.which("bwrap"), "bubblewrap"), clio.root / "bin/bwrap"
    stand_in.parent.mkdir()
    stand_in.write_text(
        f'#!/bin/sh\ncase "$*" in *{clio.workspace}*) ;; *) exec {real} "$@";; esac\n'
        f'exec {real} --setenv MARK {pipe} --info-fd 3 "$@" 3>{pipe}\n'
    )
    stand_in.chmod(0o755)
    model.script(call("bash", command="true"))
    with open(os.open(pipe, os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as info:
        info.write(bytes(1 << 20))
        process = clio.start("run", "Go.", env={"PATH": f"{stand_in.parent}:{clio.env['PATH']}"})
        wait_until(lambda: len(processes_naming(pipe)) == 2)
        process.kill()
        process.wait()
        info.read(1 << 20)
        wait_until(lambda: not processes_naming(pipe), seconds=30)


async def test_a_sandbox_that_starts_too_late_is_given_up_and_ends(bwrap, monkeypatch):
    # It misses the death of the bubblewrap around it, so only our hanging up can end it.
    monkeypatch.setattr(
        sandbox_process, "BOOT", f"import time; time.sleep(2); {sandbox_process.BOOT}"
    )
    monkeypatch.setattr(sandbox_process, "START_SECONDS", 0.5)
    with pytest.raises(UserError, match="did not start"):
        await bwrap("true")


async def test_a_sandbox_closed_as_it_starts_fails_with_a_plain_message(tmp_path):
    sandbox = SandboxProcess(Backend(None), None, tmp_path)

    async def close():
        sandbox.close()
        await sandbox.wait_until_gone()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(close)
        with pytest.raises(UserError, match="did not start"):
            await sandbox.wait_until_ready()
