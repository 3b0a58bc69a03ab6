"""The ways to contain a program: finding one, and turning a layout into its rules."""

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from clio_coder.builtin_plugins.common.fs import is_under, resolved, write_atomically
from clio_coder.builtin_plugins.common.process import find_program
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.sandbox import seccomp
from clio_coder.builtin_plugins.sandbox.interception import CallReader, Unreadable
from clio_coder.builtin_plugins.sandbox.mounts.layout import Layout, Mask, accelerators, outermost
from clio_coder.builtin_plugins.sandbox.supervisor import linux
from clio_coder.schemas.bus import Data
from clio_coder.schemas.settings import Directories
from clio_coder.schemas.toolchain import installed_program

CAP_SYS_ADMIN = 1 << 21
SEATBELT_PROGRAM = "/usr/bin/sandbox-exec"
SEATBELT_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork sysctl-read pseudo-tty ipc-posix-sem ipc-posix-shm iokit-open)
; Either of these shows another process's variables, and the default leaves the second open.
(deny sysctl-read (sysctl-name-regex #"procargs"))
(deny process-info-pidinfo)
(allow signal process-info* process-info-pidinfo (target same-sandbox))
(allow file-read-metadata)
(allow file-read* (literal "/") (subpath "/dev"))
(allow file-write-data file-ioctl (regex #"^/dev/(null|zero|ptmx|fd/[0-9]+)$"))
; Only terminals that were made in the sandbox carry this extension.
(allow file-write-data file-ioctl
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow user-preference-read)
; Not launchservicesd, through which a program can have another started outside.
(allow mach-lookup
  (global-name "com.apple.logd")
  (global-name "com.apple.system.logger")
  (global-name "com.apple.system.notification_center")
  (global-name "com.apple.fonts")
  (global-name "com.apple.FontObjectsServer")
  (global-name "com.apple.PowerManagement.control")
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.MTLCompilerService"))"""
SEATBELT_ONLINE = """\
(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup
  (global-name "com.apple.networkd")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration"))"""
SEATBELT_CERTIFICATES = """\
(allow mach-lookup
  (global-name "com.apple.trustd")
  (global-name "com.apple.trustd.agent")
  (global-name "com.apple.ocspd")
  (global-name "com.apple.SecurityServer"))"""
# A Mac has no network namespaces, so this reaches the user's other local servers too.
SEATBELT_LOOPBACK = """\
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))"""
PROBE_SECONDS = 30
OLDEST_LANDLOCK = 3
"""Before this, Landlock let a program truncate any file."""
OLDEST_INTERCEPTING_LINUX = (5, 5)
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
_NO_OP = ("/bin/sh", "-c", ":")
_EMPTY_LAYOUT = Layout(Path("/"), None, (), ())


class Backend(Data):
    """The kind of sandbox that works on this machine, or why none does."""

    name: Literal["bwrap", "seatbelt", "landlock"] | None
    program: str = ""
    problem: str = ""
    can_intercept: bool = False
    tells_sockets_apart: bool = False
    """Whether the kernel knows a command's own Unix sockets from those of other programs."""


def find_bubblewrap(directories: Directories, workspace: Path) -> tuple[str, ...]:
    ours = shutil.which(installed_program(directories, "bubblewrap", "bwrap"))
    return tuple(str(path) for path in (find_program("bwrap", workspace), ours) if path)


def probe(programs: tuple[str, ...]) -> Backend:
    if sys.platform == "darwin":
        failure = _failure([*seatbelt_command(_EMPTY_LAYOUT), *_NO_OP])
        problem = f"Seatbelt can't start ({failure}). Start clio-coder outside other sandboxes."
        return Backend(None, problem=problem) if failure else Backend("seatbelt")
    if sys.platform != "linux" or os.uname().machine not in seccomp.MACHINES:
        return Backend(None, problem="There is a sandbox only for macOS and x86_64 or ARM64 Linux.")
    problem = "bubblewrap is not installed. Run: clio-coder tools install bubblewrap"
    for program in programs:
        with open(open_filter(_EMPTY_LAYOUT), "rb") as rules:
            words = bubblewrap_command(program, _EMPTY_LAYOUT, Path(), rules.fileno())
            if not (failure := _failure([*words, *_NO_OP], rules.fileno())):
                return Backend("bwrap", program, "", *_abilities())
        problem = f"{program} can't start ({failure}). {_remedy(program, failure)}"
    if _has_landlock():
        return Backend("landlock", "", problem, *_abilities())
    return Backend(None, "", problem)


def _abilities() -> tuple[bool, bool]:
    """Return `can_intercept` and `tells_sockets_apart`.

    Both are tried, on a short-lived thread, since a container's runtime may hold the only listener.
    """
    can_intercept = tells_sockets_apart = False

    def attempt() -> None:
        nonlocal can_intercept, tells_sockets_apart
        with contextlib.suppress(OSError):
            linux.shut_out_sockets()
            tells_sockets_apart = True
        with contextlib.suppress(OSError, Unreadable):
            os.close(linux.intercept(seccomp.build(unix_sockets=True)))
            release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
            CallReader().check()
            # Yama may forbid reading a path from the memory of our own descendants.
            may_read = int(_sysctl("kernel/yama/ptrace_scope") or 0) <= 1 + (os.getuid() == 0)
            can_intercept = release >= OLDEST_INTERCEPTING_LINUX and may_read

    thread = threading.Thread(target=attempt)
    thread.start()
    thread.join()
    return can_intercept, tells_sockets_apart


def _has_landlock() -> bool:
    """Confine a short-lived thread, since a container may report Landlock yet refuse its use."""
    from concurrent.futures import ThreadPoolExecutor

    def is_enforced() -> bool:
        linux.confine([], [], [], seccomp.build(unix_sockets=False))
        try:
            os.listdir("/")
        except PermissionError:
            return True
        return False

    try:
        with ThreadPoolExecutor(1) as thread:
            return (
                linux.landlock_version() >= OLDEST_LANDLOCK and thread.submit(is_enforced).result()
            )
    except OSError:
        return False


def _failure(argv: list[str], *descriptors: int) -> str:
    try:
        done = subprocess.run(
            argv, input=b"", capture_output=True, pass_fds=descriptors, timeout=PROBE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"no answer in {PROBE_SECONDS} s"
    except OSError as error:
        return error.strerror or str(error)
    if done.returncode == 0:
        return ""
    return one_line(done.stderr.decode(errors="replace")) or f"exit code {done.returncode}"


def _remedy(program: str, failure: str) -> str:
    if "Unknown option" in failure:
        return "It is too old. Run: clio-coder tools install bubblewrap"
    if _sysctl("kernel/apparmor_restrict_unprivileged_userns") == "1":
        return (
            "AppArmor restricts user namespaces. An administrator can allow them for this program "
            f"alone with a profile in /etc/apparmor.d: profile bwrap {program} "
            "flags=(unconfined) { userns, }"
        )
    for name in ("user/max_user_namespaces", "kernel/unprivileged_userns_clone"):
        if _sysctl(name) == "0":
            return f"An administrator can turn on user namespaces with sysctl {name}."
    return "It needs user namespaces: in a container, allow them in its seccomp profile."


def _sysctl(name: str) -> str:
    try:
        return Path("/proc/sys", name).read_text().strip()
    except OSError:
        return ""


def bubblewrap_command(program: str, layout: Layout, store: Path, filter_fd: int) -> list[str]:
    """Return the words that go before a program, which becomes process 1 of the sandbox.

    It must end by itself when we do. With `--die-with-parent`, bubblewrap can die between making
    its child and waking it, and that child then waits for ever.
    """
    words = [program, "--new-session", "--as-pid-1", *_privileges(layout)]
    words += ["--unshare-pid", "--unshare-ipc", "--seccomp", str(filter_fd), "--chdir", "/"]
    if layout.network != "open":
        words.append("--unshare-net")
    for step in _bubblewrap_mounts(layout, store):
        words += map(str, step)
    return [*words, "--"]


def open_filter(layout: Layout) -> int:
    reader, writer = os.pipe()
    os.write(writer, seccomp.build(unix_sockets=layout.unix_sockets != "block"))
    os.close(writer)
    return reader


def store_bytes(store: Path, content: bytes) -> Path:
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


def _bubblewrap_mounts(layout: Layout, store: Path) -> Iterator[tuple[str | Path, ...]]:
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


def seatbelt_command(layout: Layout, proxy_port: int = 0) -> list[str]:
    return [SEATBELT_PROGRAM, "-p", "\n".join(_seatbelt_rules(layout, proxy_port)), "--"]


def _seatbelt_rules(layout: Layout, proxy_port: int) -> Iterator[str]:
    yield SEATBELT_BASE
    for path in (Path("/"),) if layout.readable is None else (*layout.readable, *layout.writable):
        yield f"(allow file-read* (subpath {_quoted(resolved(path))}))"
    for path, writable in layout.access():
        yield f"({'allow' if writable else 'deny'} file-write* (subpath {_quoted(path)}))"
    # Rules go by path, so renaming a folder would carry what it holds out from under them.
    above_masks = {parent for mask in layout.masks for parent in mask.path.parents}
    for path in sorted(layout.pinned() | set(filter(layout.can_write, above_masks))):
        yield f"(deny file-write-unlink (literal {_quoted(path)}))"
    for mask in layout.masks:
        yield f"(deny file-read-data file-write* (subpath {_quoted(mask.path)}))"
    if layout.network != "off":
        yield SEATBELT_CERTIFICATES
    if layout.network == "open":
        yield SEATBELT_ONLINE
    elif layout.readable is None:
        yield SEATBELT_LOOPBACK
    elif layout.network == "allowlist":
        yield f'(allow network-outbound (remote ip "localhost:{proxy_port}"))'
    if layout.unix_sockets == "allow":
        yield "(allow network-bind network-inbound (local unix-socket))"
        yield "(allow network-outbound (remote unix-socket))"


def _quoted(path: Path) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"') + '"'


def landlock_rules(layout: Layout) -> tuple[list[str], list[str], list[str], bytes]:
    """Return the arguments of `linux.confine`."""
    if layout.readable is None:
        readable, devices = ["/"], [*DEVICES, "/dev/shm", *accelerators()]
        # These are the user's terminals too, so they may be neither read nor written.
        hidden = ["/dev"]
    else:
        readable = [*(str(resolved(path)) for path in layout.readable), "/proc"]
        devices, hidden = [*DEVICES], []
    hidden += [str(mask.path) for mask in layout.masks]
    online = layout.network == "open"
    rules = seccomp.build(unix_sockets=layout.unix_sockets != "block", other_sockets=online)
    return readable, hidden, [*map(str, layout.writable), *devices], rules
