"""Turns a layout into bubblewrap's arguments."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from clio_coder.builtin_plugins.common.atomic import write_atomically
from clio_coder.builtin_plugins.common.paths import is_under, resolved
from clio_coder.builtin_plugins.sandbox import seccomp
from clio_coder.builtin_plugins.sandbox.layout import Layout, Mask, accelerators, outermost

CAP_SYS_ADMIN = 1 << 21


def command(program: str, layout: Layout, store: Path, filter_fd: int) -> list[str]:
    """Return the words that go before a program, which becomes process 1 of the sandbox.

    It must end by itself when we do. With `--die-with-parent`, bubblewrap can die between making
    its child and waking it, and that child then waits for ever.
    """
    words = [program, "--new-session", "--as-pid-1", *_privileges(layout)]
    words += ["--unshare-pid", "--unshare-ipc", "--seccomp", str(filter_fd), "--chdir", "/"]
    if layout.network != "open":
        words.append("--unshare-net")
    for step in _mounts(layout, store):
        words += map(str, step)
    return [*words, "--"]


def open_filter(layout: Layout) -> int:
    reader, writer = os.pipe()
    os.write(writer, seccomp.build(unix_sockets=layout.unix_sockets != "block"))
    os.close(writer)
    return reader


def stored(store: Path, content: bytes) -> Path:
    """Return a file that holds these bytes, in a folder that no sandbox can write."""
    path = store / hashlib.sha256(content).hexdigest()[:32]
    if not path.exists():
        write_atomically(path, content, 0o600)
    return path


def stand_in_file(store: Path, mask: Mask) -> Path:
    """Each mask has a file of its own, so that we can tell which one a program opened."""
    content = mask.stand_in or b""
    path = store / hashlib.sha256(b"%b\0%b" % (bytes(mask.path), content)).hexdigest()[:32]
    if not path.exists():
        write_atomically(path, content, 0 if mask.is_closed else 0o600)
    return path


def _privileges(layout: Layout) -> list[str]:
    if os.getuid() != 0:
        return []
    held = Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0]
    if not int(held, 16) & CAP_SYS_ADMIN:
        return ["--unshare-user", "--cap-drop", "ALL"]
    if any(mask.is_closed for mask in layout.masks) and layout.workspace.stat().st_uid == 0:
        # Else a closed path would read as empty, and `git commit -a` would record that.
        return ["--cap-drop", "ALL"]
    # Root's project often belongs to someone else. This gets past file modes, but not past mounts.
    return ["--cap-drop", "ALL", "--cap-add", "CAP_DAC_OVERRIDE"]


def _mounts(layout: Layout, store: Path) -> Iterator[tuple[str | Path, ...]]:
    yield ("--ro-bind", "/", "/") if layout.readable is None else ("--tmpfs", "/tmp")
    yield "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/dev/shm", "--mqueue", "/dev/mqueue"
    if layout.readable is None:
        yield from (("--dev-bind-try", device, device) for device in accelerators())
        if is_under(layout.workspace, [Path("/dev/shm")]):
            yield "--ro-bind", layout.workspace, layout.workspace
    else:
        yield "--dir", layout.workspace
        for path in outermost([*layout.readable, *map(resolved, layout.readable)]):
            yield "--ro-bind", resolved(path), path
    roots = dict(layout.access()) | dict.fromkeys(layout.pinned(), True)
    for path in sorted(roots, key=lambda path: path.parts):
        yield "--bind" if roots[path] else "--ro-bind", path, path
    for mask in layout.masks:
        if mask.stand_in is None:
            mode = ("--perms", "0") if mask.is_closed else ()
            yield *mode, "--tmpfs", mask.path, "--remount-ro", mask.path
        else:
            yield "--ro-bind", stand_in_file(store, mask), mask.path
    yield "--remount-ro", "/dev"
    if layout.readable is not None:
        yield "--remount-ro", "/"
