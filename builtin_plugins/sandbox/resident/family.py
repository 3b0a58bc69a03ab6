"""Finds and ends the supervisor's descendants."""

import _signal as signal  # type: ignore[import-not-found]
import os
import sys
import time

FINISH_SECONDS = 0.2
TERMINATE_SECONDS = 1.0


class Family:
    """One program and all that it starts. On Linux, orphans among them come to us."""

    def __init__(self, leader: int) -> None:
        self._leader = leader
        self.exit_code: int | None = None

    def reap(self) -> bool:
        """Collect those that have ended, and return whether any live on."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._leader:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self.exit_code = code if code >= 0 else 128 - code
        except ChildProcessError:
            return sys.platform != "linux" and _send(-self._leader, 0)
        return True

    def end(self) -> int:
        """End them all, and return how many had to be told."""
        # The `tee` of `make > >(tee log)` outlives its shell by a moment.
        if self.exit_code is not None and self._gone_within(FINISH_SECONDS):
            return 0
        count = self._signal(signal.SIGTERM)
        seconds = TERMINATE_SECONDS
        while not self._gone_within(seconds):
            if not self._signal(signal.SIGKILL) and self.exit_code is not None:
                break
            seconds = 0.02
        return count

    def _gone_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.reap():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        return True

    def _signal(self, number: int) -> int:
        members = _descendants() if sys.platform == "linux" else [-self._leader]
        if os.getpid() == 1:
            # One call reaches the whole namespace, so no chain of forks can outrun it.
            _send(-1, number)
            return max(len(members), 1)
        return sum(_send(member, number) for member in members)


def _send(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except OSError:
        return False
    return True


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        children.setdefault(parent, []).append(int(name))
    found = [os.getpid()]
    for member in found:
        found += children.pop(member, [])
    return found[1:]
