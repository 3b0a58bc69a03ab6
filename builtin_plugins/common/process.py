"""Outside programs, child processes that end with us, and the machine's limits."""

import contextlib
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import trio

from clio_coder.builtin_plugins.common.fs import is_under, resolved
from clio_coder.builtin_plugins.common.locks import exclusively
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Progress

# Only we hold the other end of standard input, so it closes however we end. The shell becomes the
# program, and leaves behind a watcher that then kills their process group.
_DIES_WITH_PARENT = 'exec 3<&0; (read _ <&3; kill -9 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'
NVIDIA_DRIVERS = ("/proc/driver/nvidia/version", "/usr/lib/wsl/lib/libcuda.so")
Job = TypeVar("Job", bound=Data)
Report = Callable[[Progress], None]
REPORT_SECONDS = 0.2


async def start_child(command: Sequence[str | Path], **options: Any) -> trio.Process:
    """Start a program in a session of its own, with no input. Pair this with `stop_child`."""
    return await trio.lowlevel.open_process(
        ["/bin/sh", "-c", _DIES_WITH_PARENT, "watched", *command],
        stdin=subprocess.PIPE,
        start_new_session=True,
        **options,
    )


async def stop_child(process: trio.Process) -> None:
    """Kill the program and all that it started."""
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    with trio.CancelScope(shield=True):
        for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
            await stream.aclose()
        await process.wait()


def find_program(name: str, workspace: Path) -> str | None:
    """Search PATH, but not inside the project, where a contained command could plant a program."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        program = shutil.which(name, path=folder)
        if program and not _is_in_project(Path(folder), workspace):
            return program
    return None


def _is_in_project(folder: Path, workspace: Path) -> bool:
    """A workspace that holds the home folder is read-only, and so no project."""
    is_home = is_under(resolved(Path.home()), [workspace])
    return not is_home and is_under(resolved(folder), [workspace])


def memory_bytes(root: Path = Path("/")) -> int:
    limits = (*_limits(root, "", "memory.max"), *_limits(root, "memory", "memory.limit_in_bytes"))
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


def core_limit(root: Path = Path("/")) -> int | None:
    """Return how many cores we are held to, or None if the whole machine is ours."""
    quotas = _limits(root, "cpu", "cpu.cfs_quota_us")
    periods = _limits(root, "cpu", "cpu.cfs_period_us")
    shares = [*map(str.split, _limits(root, "", "cpu.max")), *zip(quotas, periods, strict=False)]
    limits = [max(int(quota) // int(period), 1) for quota, period in shares if quota.isdigit()]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    return min((limit for limit in limits if limit < (os.cpu_count() or 1)), default=None)


def has_gpu() -> bool:
    """Whether there is an NVIDIA driver or an Apple processor. conda's variable can say so."""
    if (cuda := os.environ.get("CONDA_OVERRIDE_CUDA")) is not None:
        return bool(cuda)
    is_apple = sys.platform == "darwin" and platform.machine() == "arm64"
    return is_apple or any(map(os.path.exists, NVIDIA_DRIVERS))


def _limits(root: Path, controller: str, name: str) -> Iterator[str]:
    """Yield a file's text in our cgroup and each above it. Version 2 has the controller ""."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                if text := _text(root / "sys/fs/cgroup" / controller / level / name):
                    yield text


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


class _Line(Data):
    progress: Progress | None = None
    result: str | None = None
    error: str | None = None


async def run_in_subprocess(
    module: str, job: Data, report: Report, variables: Mapping[str, str] | None = None
) -> str:
    """Run a module that calls `serve_subprocess_job`. Return its result, or raise its UserError."""
    # -P: the current folder is the user's project, and no place to import from.
    command = [sys.executable, "-P", "-m", module, msgspec.json.encode(job).decode()]
    environment = {**os.environ, **(variables or {})}
    last, pending = _Line(), b""
    with tempfile.TemporaryFile() as log:
        child = await start_child(command, stdout=subprocess.PIPE, stderr=log, env=environment)
        try:
            assert child.stdout
            async for chunk in child.stdout:
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    last = msgspec.json.decode(line, type=_Line)
                    if last.progress:
                        report(last.progress)
            code = await child.wait()
        finally:
            await stop_child(child)
        if last.result is not None:
            return last.result
        log.seek(0)
        cause = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    raise UserError(last.error or f"{module} ended early with code {code}. {cause}".strip())


def serve_subprocess_job(work: Callable[[Job, Report], str], kind: type[Job]) -> None:
    """Be the child's main function."""
    # Libraries print too, so the real standard output is kept from them.
    channel = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    reported = 0.0

    def send(line: _Line) -> None:
        channel.write(msgspec.json.encode(line) + b"\n")

    def report(progress: Progress) -> None:
        nonlocal reported
        if progress.done == progress.total or time.monotonic() - reported > REPORT_SECONDS:
            reported = time.monotonic()
            send(_Line(progress))

    try:
        send(_Line(result=work(msgspec.json.decode(sys.argv[1], type=kind), report)))
    except (UserError, OSError) as error:
        send(_Line(error=str(error)))


def lock_for_preparing(path: Path, report: Report) -> AbstractContextManager[object]:
    """Wait until no other process is making `path`, and keep the others waiting meanwhile."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = path.with_name(f".{path.name}.lock")
    try:
        return exclusively(lock, seconds=0)
    except TimeoutError:
        report(Progress(f"Waiting for another clio-coder that is preparing {path.name}."))
        return exclusively(lock, seconds=-1)
