"""Runs one shell command to its end."""

import os
from collections.abc import Callable

import trio

from clio_coder.builtin_plugins.bash.capture import Capture
from clio_coder.builtin_plugins.bash.live import LiveOutput
from clio_coder.builtin_plugins.bash.requests import Bash
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import (
    FindUnpushedSecrets,
    Process,
    ReviewAftermath,
    Spawn,
    confinement_of,
)
from clio_coder.schemas.tools import Segment

UNATTENDED = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    "GIT_TERMINAL_PROMPT": "0",
    "TERM": "dumb",
}
LONGEST_COMMAND = 120_000
"""Linux takes no single argument over 128 KiB."""


def segments_of(request: Bash) -> tuple[Segment, ...]:
    whole = Segment(request.command, ";", request.folder, request.call.unsandboxed)
    return request.call.segments or (whole,)


async def start(bus: Bus, request: Bash, segment: Segment) -> Process:
    if len(request.command.encode(errors="replace")) > LONGEST_COMMAND:
        raise UserError(
            f"Nothing ran: a command may have {LONGEST_COMMAND:,} bytes. Write it to a script."
        )
    if not os.path.isdir(folder := segment.cwd):
        raise UserError(f"Nothing ran: {folder} is not a folder.")
    for push in segment.pushes:
        check = FindUnpushedSecrets(
            confinement_of(request.call.session), push.folder, push.arguments
        )
        if files := await bus.request(check):
            raise UserError(
                "Nothing was pushed: its new commits add a secret, in "
                f"{one_line(', '.join(files), 400)}. "
                "Take it out of those commits. If it is no secret, the user can push by themselves."
            )
    spawn = Spawn(
        confinement_of(request.call.session),
        ("bash", "-c", segment.command),
        folder,
        UNATTENDED,
        unsandboxed=segment.unsandboxed,
        redacted=True,
    )
    return await bus.request(spawn)


async def follow(
    process: Process, take: Callable[[bytes], None], limit: trio.CancelScope
) -> tuple[int | None, int]:
    """Pass on all output. Return the exit code, None past the limit, and how many were stopped."""

    async def pump() -> None:
        # What a program prints while it is being stopped belongs to its result.
        with trio.CancelScope(shield=True):
            while chunk := await process.receive():
                take(chunk)

    exit_code = None
    async with trio.open_nursery() as nursery:
        nursery.start_soon(pump)
        try:
            with limit:
                exit_code = await process.wait()
        finally:
            stopped = await process.stop()
    return exit_code, stopped


async def review(bus: Bus, request: Bash, process: Process, code: int | None, text: str) -> str:
    if not process.contained:
        return ""
    return await bus.request(ReviewAftermath(confinement_of(request.call.session), code, text))


async def run_in_foreground(
    bus: Bus, request: Bash, log: Callable[[bytes], None] | None = None
) -> ToolResult:
    capture, live = Capture(request.output_folder), LiveOutput(bus, request)

    def take(chunk: bytes) -> None:
        capture.add(chunk)
        (log or live.add)(chunk)

    seconds = request.timeout_ms / 1000 or float("inf")
    deadline, reviewed = trio.current_time() + seconds, None
    exit_code: int | None = 0
    stopped = 0
    try:
        for segment in segments_of(request):
            if exit_code is None or segment.operator == ("&&" if exit_code else "||"):
                continue
            try:
                process = await start(bus, request, segment)
            except UserError as error:
                if reviewed is None:
                    raise
                exit_code = 1
                take(f"{error}\n".encode())
                break
            exit_code, left = await follow(process, take, trio.move_on_at(deadline))
            stopped, reviewed = (
                stopped + left,
                process if process.contained else reviewed or process,
            )
    finally:
        live.send()
        request.call.keep_partial(text := capture.text())
    notes = []
    if exit_code is None:
        notes.append(f"Stopped after {seconds:g} s. Raise timeout_ms, or use background: true.")
    elif exit_code:
        notes.append(f"Exit code {exit_code}.")
    if exit_code is not None and stopped:
        count = "1 process" if stopped == 1 else f"{stopped} processes"
        notes.append(f"Stopped {count} left running. To keep one, use background: true.")
    if reviewed:
        notes.append(await review(bus, request, reviewed, exit_code, text))
    shown = "\n".join(filter(None, [text.rstrip("\n"), *(f"[{note}]" for note in notes if note)]))
    details = {"exit_code": exit_code, "lines": capture.lines}
    if exit_code != 0 and reviewed and reviewed.contained and not request.call.unsandboxed:
        details["contained"] = True
    return ToolResult(shown or "(no output)", is_error=exit_code != 0, details=details)
