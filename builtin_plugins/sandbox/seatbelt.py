"""Turns a layout into a Seatbelt profile, in which the last rule that matches counts."""

from collections.abc import Iterator
from pathlib import Path

from clio_coder.builtin_plugins.common.paths import resolved
from clio_coder.builtin_plugins.sandbox.layout import Layout

PROGRAM = "/usr/bin/sandbox-exec"
BASE = """\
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
ONLINE = """\
(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup
  (global-name "com.apple.networkd")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration"))"""
CERTIFICATES = """\
(allow mach-lookup
  (global-name "com.apple.trustd")
  (global-name "com.apple.trustd.agent")
  (global-name "com.apple.ocspd")
  (global-name "com.apple.SecurityServer"))"""
# A Mac has no network namespaces, so this reaches the user's other local servers too.
LOOPBACK = """\
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))"""


def command(layout: Layout, proxy_port: int = 0) -> list[str]:
    return [PROGRAM, "-p", "\n".join(_rules(layout, proxy_port)), "--"]


def _rules(layout: Layout, proxy_port: int) -> Iterator[str]:
    yield BASE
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
        yield CERTIFICATES
    if layout.network == "open":
        yield ONLINE
    elif layout.readable is None:
        yield LOOPBACK
    elif layout.network == "allowlist":
        yield f'(allow network-outbound (remote ip "localhost:{proxy_port}"))'
    if layout.unix_sockets == "allow":
        yield "(allow network-bind network-inbound (local unix-socket))"
        yield "(allow network-outbound (remote unix-socket))"


def _quoted(path: Path) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"') + '"'
