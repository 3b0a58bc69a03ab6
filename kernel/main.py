"""The entry point: runs one command, and turns whatever ends it into a line and an exit code."""

import gc
import io
import os
import signal
import sys
from contextlib import suppress

BUILT_INS = "clio_coder.builtin_plugins"


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Batch jobs often run in an ASCII locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports make no garbage, so collecting during them only costs time.
    gc.disable()
    try:
        return _run(sys.argv[1:])
    except KeyboardInterrupt:
        return _fail("Stopped.", 128 + signal.SIGINT)
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:
                # Its reader left or its disk is full. Python would complain again as it exits.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _run(arguments: list[str]) -> int:
    import trio

    from clio_coder.kernel.command_line import parse
    from clio_coder.kernel.failures import describe
    from clio_coder.kernel.lifecycle import Stopped, run_as
    from clio_coder.kernel.registry import Registry, import_plugins

    try:
        registry = Registry(import_plugins(BUILT_INS))
        invocation = parse(registry, arguments)
        gc.freeze()
        gc.enable()
        code = trio.run(run_as, registry, *invocation) if invocation else 0
        sys.stdout.flush()
    except Stopped as stop:
        return _fail("Stopped.", 128 + stop.number)
    except BrokenPipeError:
        raise
    except Exception as error:
        return _fail(describe(error), getattr(error, "exit_code", 1))
    return code or 0


def _fail(message: str, exit_code: int) -> int:
    # Messages quote file names and server replies, which must not steer the terminal.
    shown = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in message)
    if sys.stderr:
        with suppress(OSError):
            print(f"clio-coder: {shown}", file=sys.stderr)
    return exit_code
