"""A small disk of the test's own that really fills up: a tmpfs in a private mount namespace."""

import os
import shlex
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.command import need

MOUNT = 'mount -t tmpfs -o size=8m small "$0" && echo mounted && read _'


class Disk:
    def __init__(self, holder, folder):
        self.seen = Path(f"/proc/{holder}/root{folder}")
        """The folder as the command sees it. The test's own process is outside the namespace."""

    def fill(self, but=0):
        """Leave `but` bytes free, in whole pages."""
        with (self.seen / ".filler").open("ab", buffering=0) as file:
            with suppress(OSError):
                while file.write(bytes(1 << 20)):
                    pass
            file.truncate(os.fstat(file.fileno()).st_size - but)

    def free(self):
        (self.seen / ".filler").unlink()


@contextmanager
def small_disk(clio, folder):
    """Put a folder, with what it holds, on 8 MiB for each command that `clio` starts meanwhile."""
    need(shutil.which("unshare") and shutil.which("nsenter"), "unshare and nsenter")
    folder.mkdir(parents=True, exist_ok=True)
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        need(holder.stdout.readline(), "user namespaces")
        disk, program = Disk(holder.pid, folder), clio.program
        shutil.copytree(folder, disk.seen, dirs_exist_ok=True)
        enter = f"nsenter --target {holder.pid} --user --mount --preserve-credentials"
        clio.program = clio.root / "on-small-disk"
        clio.program.write_text(
            f'#!/bin/sh\nexec {enter} env --chdir="$PWD" {shlex.quote(str(program))} "$@"\n'
        )
        clio.program.chmod(0o755)
        try:
            yield disk
        finally:
            clio.program = program
