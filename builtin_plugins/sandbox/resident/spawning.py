"""Starts one program with the given streams, under Landlock if there are rules for it."""

# The supervisor loads this package by itself, under another name.
# ruff: noqa: TID251

import _signal as signal  # type: ignore[import-not-found]
import _thread
import errno
import os

from . import landlock

Rules = tuple[list[str], list[str], list[str], bytes]
"""The arguments of `landlock.confine`."""


def start(
    streams: tuple[int, ...], argv: list[str], cwd: str, env: dict[str, str], rules: Rules | None
) -> int:
    os.chdir(cwd)
    try:
        return _spawn_confined(streams, argv, env, rules) if rules else _spawn(streams, argv, env)
    finally:
        os.chdir("/")


def _spawn(streams: tuple[int, ...], argv: list[str], env: dict[str, str]) -> int:
    return os.posix_spawn(
        _find(argv[0], env.get("PATH", os.defpath)),
        argv,
        env,
        file_actions=[(os.POSIX_SPAWN_DUP2, source, n) for n, source in enumerate(streams)],
        setpgroup=0,
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
    )


def _find(program: str, search_path: str) -> str:
    """Return where the program is or, if nowhere, a path whose failure to start will say so."""
    if "/" in program:
        return program
    for folder in search_path.split(os.pathsep):
        path = f"{folder or '.'}/{program}"
        if os.access(path, os.X_OK) and os.path.isfile(path):
            break
    return path


def _spawn_confined(
    streams: tuple[int, ...], argv: list[str], env: dict[str, str], rules: Rules
) -> int:
    """Landlock binds one thread, so a passing thread leaves us out of the program's reach."""
    outcome: list[int | Exception] = [OSError(errno.EINVAL, "")]
    done = _thread.allocate_lock()

    def run() -> None:
        try:
            landlock.confine(*rules)
            outcome[0] = _spawn(streams, argv, env)
        except Exception as error:
            outcome[0] = error
        finally:
            done.release()

    done.acquire()
    _thread.start_new_thread(run, ())
    done.acquire()
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]
