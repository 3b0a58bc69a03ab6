"""Reports changes to files that match some globs, by polling."""

import contextlib
import glob
import itertools
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import trio

POLL_SECONDS = 0.5
MAX_FILES = 10_000
MAX_REPORTED = 64
SLEEP_PER_SCAN = 20
"""We sleep this many times as long as a scan took, so a big tree costs a twentieth of a core."""
Stamps = dict[str, tuple[int, int, int]]


async def watch_files(
    folder: Path, patterns: Sequence[str], report: Callable[[list[str]], Awaitable[None]]
) -> None:
    async def scan() -> tuple[Stamps, float]:
        return await trio.to_thread.run_sync(_scan, folder, patterns, abandon_on_cancel=True)

    before, seconds = await scan()
    unreported: set[str] = set()
    while True:
        await trio.sleep(max(POLL_SECONDS, SLEEP_PER_SCAN * seconds))
        after, seconds = await scan()
        changed = {path for path, _ in before.items() ^ after.items()}
        # A file that never stops changing is reported too, on every second scan.
        is_due = bool(unreported) and changed <= unreported
        unreported |= changed
        if is_due or len(unreported) >= MAX_REPORTED:
            await report(sorted(unreported)[:MAX_REPORTED])
            unreported = set()
        before = after


def _scan(folder: Path, patterns: Sequence[str]) -> tuple[Stamps, float]:
    started, stamps, top = time.thread_time(), {}, folder.resolve()
    found = (p for pattern in patterns for p in glob.iglob(pattern, root_dir=top, recursive=True))
    for path in itertools.islice(found, MAX_FILES):
        with contextlib.suppress(OSError, RuntimeError):
            # A link must not reveal the names of files outside the folder.
            real = (top / path).resolve()
            if path.isprintable() and real.is_relative_to(top) and real.is_file():
                state = real.stat()
                stamps[path] = state.st_mtime_ns, state.st_size, state.st_ino
    return stamps, time.thread_time() - started
