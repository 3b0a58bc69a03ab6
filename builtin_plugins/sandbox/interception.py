"""Pauses each change to a file until it is saved, or refuses it."""

import contextlib
import errno
import fcntl
import os
import re
import select
import struct
import threading
from collections.abc import Iterator
from pathlib import Path

from clio_coder.builtin_plugins.common.fs import is_on_list, is_under, with_all_below
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.sandbox.layout import Layout
from clio_coder.builtin_plugins.sandbox.repository import (
    MAX_BYTES,
    Git,
    guarded_changes,
    read_start,
)
from clio_coder.builtin_plugins.sandbox.seccomp import (
    CallReader,
    SystemCall,
    Unreadable,
    by_number,
    flags_of,
    opening,
)
from clio_coder.schemas.policy import PathRule
from clio_coder.schemas.rewind import ChangeRecorder, FileChange, NotSaved

CONTROL_FILE = re.compile(
    rb"/\.git/((modules|worktrees)/.+/)?(hooks/(?!.*\.sample$).+|commondir|config\.worktree)$"
    rb"|/\.clio-coder/(?!worktrees/|research/|arena/)",
    re.DOTALL,
)
RECEIVE, SEND, SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
WAKE_ON_THIS_CORE = CONTINUE = 1
NOTICE, RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
MAX_NOTES = 5


class ChangeFilter:
    def __init__(
        self,
        layout: Layout,
        rules: tuple[PathRule, ...],
        kept: list[Path],
        git: Git,
        config: bytes,
        *,
        has_mounts: bool,
    ) -> None:
        """`config` is the project's git config, and `kept` where links of no-delete paths lead."""
        self._kept = kept
        self.is_for_service = False
        """Whether the program runs all session, so that no comparison follows it."""
        self._rules, self._git, self._config = rules, git, config
        self._roots = [(bytes(root) + b"/", can) for root, can in reversed(layout.access())]
        self._hidden = tuple(bytes(mask.path) + b"/" for mask in layout.masks)
        read_only = tuple(root for root, can in self._roots if not can)
        self._guarded = () if has_mounts else self._hidden + read_only

    def is_writable(self, path: bytes) -> bool:
        path += b"/"
        for root, can_write in self._roots:
            if path.startswith(root):
                return can_write and not path.startswith(self._hidden)
        return False

    def objection(self, change: FileChange) -> str | None:
        if change.operation == "create" and os.path.lexists(change.path):
            return None
        for path in filter(None, (change.path, change.target)):
            why = self._about_path(change, path) or self._about_rules(change, path)
            if why:
                return f"{one_line(os.fsdecode(path))} {why}"
        return None

    def _about_path(self, change: FileChange, path: bytes) -> str | None:
        moves = change.operation in ("move", "swap")
        if ((path + b"/").startswith(self._guarded) and not self.is_writable(path)) or (
            moves and any(kept.startswith(path + b"/") for kept in self._guarded)
        ):
            return "is read-only in it"
        if self.is_for_service and CONTROL_FILE.search(path):
            return "can make a program run outside it"
        if path != self._config or change.operation in ("touch", "remove"):
            return None
        # Git writes its config beside the old one and renames it, so it can be read first.
        if change.operation != "move" or path != change.target:
            return "may be changed only by git"
        old, new = (read_start(os.fsdecode(one), MAX_BYTES + 1) for one in (path, change.path))
        if (keys := guarded_changes(old, new, self._git)) == set():
            return None
        return f"would get {one_line(', '.join(sorted(keys or ['?'])))}, which can run a program"

    def _about_rules(self, change: FileChange, path: bytes) -> str | None:
        if not self._rules:
            return None
        is_lost = change.operation in ("remove", "move", "swap") and os.path.lexists(path)
        top = os.fsdecode(path)
        for name in with_all_below(top) if is_lost else (top,):
            is_folder = os.path.isdir(name)
            if is_lost and is_under(Path(name), self._kept):
                return "is protected by a rule for the link that leads to it"
            for rule in self._rules:
                is_bound = is_lost or rule.kind != "no_delete"
                if is_bound and is_on_list(name, rule.paths, is_folder=is_folder):
                    return f"is protected by {rule.source}"
        return None


# Stops each change to a file until the file is saved, or else refuses the change. The kernel pauses
# the program and tells a thread of ours: see seccomp_unotify(2). A program could swap the path
# after we have read it, so this guards against carelessness and is no boundary.


class Interceptor:
    """Answers one sandbox's notices. `recorder` is that of the program now running in it."""

    def __init__(self, listener: int, vetting: ChangeFilter, supervisor: int) -> None:
        self.recorder: ChangeRecorder | None = None
        self.notes: list[str] = []
        self.vetting, self._is_writable = vetting, vetting.is_writable
        self._listener, self._supervisor = listener, supervisor
        self._calls, self._reader = by_number(os.uname().machine), CallReader()
        self._wake, self._waker = os.pipe()
        with contextlib.suppress(OSError):  # Linux 6.6 halves the cost of each stop.
            fcntl.ioctl(listener, SET_FLAGS, WAKE_ON_THIS_CORE)
        threading.Thread(target=self._serve, name="interceptor", daemon=True).start()

    def close(self) -> None:
        os.close(self._waker)

    def open_files(self) -> Iterator[FileChange]:
        """Yield the changes that running programs can make through what they have open."""
        waiting = [self._supervisor]
        for process in waiting:
            with contextlib.suppress(OSError):
                for task in os.listdir(f"/proc/{process}/task"):
                    with open(f"/proc/{process}/task/{task}/children") as children:
                        waiting += map(int, children.read().split())
                for number in os.listdir(f"/proc/{process}/fd"):
                    with contextlib.suppress(OSError):
                        yield from self._open_file(process, int(number))

    def _open_file(self, process: int, number: int) -> Iterator[FileChange]:
        path = os.readlink(b"/proc/%d/fd/%d" % (process, number))
        if self._is_writable(path) and (operation := opening(flags_of(process, number))):
            yield FileChange(operation, path, b"", process)

    def _serve(self) -> None:
        waiting = select.poll()
        for descriptor in (self._listener, self._wake):
            waiting.register(descriptor, select.POLLIN)
        try:
            while waiting.poll() == [(self._listener, select.POLLIN)]:
                # The program may be killed between any two of these steps.
                with contextlib.suppress(FileNotFoundError, InterruptedError):
                    notice = fcntl.ioctl(self._listener, RECEIVE, bytes(NOTICE.size))
                    id_, process, _, number, _, _, *arguments = NOTICE.unpack(notice)
                    error = self._answer(self._calls[number], process, arguments)
                    reply = RESPONSE.pack(id_, 0, -error, 0 if error else CONTINUE)
                    fcntl.ioctl(self._listener, SEND, reply)
        finally:
            os.close(self._listener)
            os.close(self._wake)

    def _answer(self, call: SystemCall, process: int, arguments: list[int]) -> int:
        """Return the error to give the program, or 0 to let the call go on."""
        try:
            try:
                change = self._reader.describe(call, process, arguments)
            except OSError:
                return 0
            except Unreadable as error:
                raise NotSaved("a program hid from us which file it was changing") from error
            if change is None:
                return 0
            paths = [change.path, change.target] if change.target else [change.path]
            if objection := self.vetting.objection(change):
                raise NotSaved(objection)
            if self.recorder and any(map(self._is_writable, paths[change.operation == "link" :])):
                self.recorder.before(change)
        except Exception as error:
            note = (
                str(error) if isinstance(error, NotSaved) else f"it could not be saved: {error!r}"
            )
            if note not in self.notes and len(self.notes) < MAX_NOTES:
                self.notes.append(note)
            return errno.EACCES
        return 0
