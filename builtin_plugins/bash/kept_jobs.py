"""A job that outlives its session: another clio-coder runs it, and the two share a folder.

The folder holds `job.json`, `output`, `lock` while it runs, `exit` once it has ended, and `stop` to
ask for that. Files, not signals, so that it is found from any node that shares the disk.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import trio

from clio_coder.builtin_plugins.bash.command import SAVED_BYTES, run_in_foreground
from clio_coder.builtin_plugins.bash.contract import Bash
from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.locks import is_held, wait_for_lock
from clio_coder.builtin_plugins.common.storage import read_stored
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.conversation import ToolCall, ToolResult
from clio_coder.schemas.sessions import Authority, ChangeSession, CloseSession, OpenSession, Session
from clio_coder.schemas.tools import CallTool

VERSION = 1
POLL_SECONDS, TAIL_BYTES = 0.25, 1 << 16
START = "from clio_coder.kernel.main import main; main()"


class KeptJob(Data):
    version: int = VERSION
    command: str = ""
    workspace: str = ""
    cwd: str = ""
    unsandboxed: bool = False
    read_only: bool = False
    network: bool = True
    added_folders: tuple[str, ...] = ()


def folders_of(session: Session) -> list[Path]:
    found = session.folder.glob("jobs/*/job.json")
    return sorted((file.parent for file in found), key=lambda folder: int(folder.name))


def read_job(folder: Path) -> KeptJob:
    return read_stored(folder / "job.json", KeptJob, VERSION)


def launch(request: Bash, number: int) -> Path:
    session = request.call.session
    folder = session.folder / "jobs" / str(number)
    job = KeptJob(
        command=request.command,
        workspace=str(session.workspace),
        cwd=request.cwd,
        unsandboxed=request.call.unsandboxed,
        read_only=session.authority.read_only,
        network=session.authority.network,
        added_folders=tuple(map(str, session.added_folders)),
    )
    folder.mkdir(parents=True)
    write_atomically(folder / "job.json", msgspec.json.encode(job))
    with (folder / "lock").open("w") as lock, (folder / "output").open("ab") as output:
        # It inherits the lock, so the job counts as running from this moment.
        wait_for_lock(lock)
        runner = [sys.executable, "-P", "-c", START, "job", str(folder)]
        # The shell ends at once, which leaves the runner no child of ours.
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *runner],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[lock.fileno()],
            start_new_session=True,
            cwd=session.workspace,
            check=True,
        )
    return folder


def is_running(folder: Path) -> bool:
    return is_held(folder / "lock")


async def follow_output(folder: Path, on_output: Callable[[bytes], None]) -> int | None:
    """Pass on its output, and return its exit code, or None if it was stopped or killed."""
    with open(folder / "output", "rb") as output:  # noqa: ASYNC230
        while True:
            was_running = is_running(folder)
            while chunk := output.read(1 << 20):
                on_output(chunk)
                await trio.lowlevel.checkpoint()
            if not was_running:
                break
            await trio.sleep(POLL_SECONDS)
    with suppress(OSError, ValueError):
        return int((folder / "exit").read_text())
    return None


async def run_and_log(bus: Bus, request: Bash) -> ToolResult:
    """Run the job itself, with its output on ours. Of a very long one, the middle is left out."""
    written, tail = 0, b""

    def log(chunk: bytes) -> None:
        nonlocal written, tail
        if written < SAVED_BYTES:
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
            written += len(chunk)
        else:
            tail = (tail + chunk)[-TAIL_BYTES:]

    try:
        return await run_in_foreground(bus, request, log)
    finally:
        if tail:
            note = b"\n[Output past %d MiB is left out, but for its end.]\n" % (SAVED_BYTES >> 20)
            os.write(1, note + tail)


async def run(bus: Bus, folder: Path) -> None:
    """Run a job that outlives its conversation. The `bash` tool starts this; you need not."""
    job = read_job(folder)

    async def await_stop() -> None:
        while (folder / "job.json").exists() and not (folder / "stop").exists():  # noqa: ASYNC110
            await trio.sleep(POLL_SECONDS)
        nursery.cancel_scope.cancel()

    # A session of its own gives it the project's rules, the sandbox and an undo log.
    opening = OpenSession(
        Path(job.workspace), authority=Authority(job.read_only, job.network), listed=False
    )
    session = await bus.request(opening)
    added = tuple(map(Path, job.added_folders))
    session = await bus.request(ChangeSession(session.id, added_folders=added))
    arguments = {"command": job.command, "cwd": job.cwd, "unsandboxed": job.unsandboxed}
    call = ToolCall("job", "bash", arguments | {"timeout_ms": 0})
    async with trio.open_nursery() as nursery:
        nursery.start_soon(await_stop)
        result = (await bus.request(CallTool(session, call, by_user=True))).result
        if "exit_code" not in result.details:
            os.write(1, result.text.encode())
        write_atomically(folder / "exit", str(result.details.get("exit_code", 1)).encode())
        nursery.cancel_scope.cancel()
    await bus.request(CloseSession(session.id))
