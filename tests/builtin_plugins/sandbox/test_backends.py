import os
import shutil
import socket
import struct
from pathlib import Path

import pytest

from clio_coder.builtin_plugins.sandbox import backends, seccomp
from clio_coder.builtin_plugins.sandbox.mounts.layout import Layout, Mask
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Spawn
from harness import need
from harness.sandbox import Shell


async def doctor(shell):
    session = await shell.live.current()
    (row,) = await shell.live.request(Diagnose(session.settings, session.workspace), "sandbox")
    assert row.name == "shell sandbox"
    return row


async def test_doctor_says_what_is_enforced(bwrap, clio):
    clio.write(".env", "A=1")
    row = await doctor(bwrap)
    assert row.level == "OK"
    for part in ("bwrap", str(clio.workspace), "masked", "Unix sockets ", "yolo"):
        assert part in row.detail


async def test_a_bubblewrap_that_cannot_start_gives_a_partial_sandbox_and_the_cause(landlock):
    found = await landlock.describe()
    need(found.backend, "Landlock")
    assert (found.backend, found.guards_inside_roots, found.refuses) == ("landlock", False, False)
    row = await doctor(landlock)
    assert row.level == "WARN"
    assert "setting up uid map" in row.detail
    assert "user namespaces" in row.detail


async def test_doctor_gives_the_narrow_fix_where_apparmor_is_the_cause(landlock, monkeypatch):
    monkeypatch.setattr(backends, "_sysctl", lambda name: "1" if "apparmor" in name else "")
    assert "/broken/bwrap flags=(unconfined) { userns, }" in (await doctor(landlock)).detail


async def test_doctor_says_when_bubblewrap_is_too_old(landlock, clio):
    (clio.root / "broken/bwrap").write_text(
        "#!/bin/sh\necho 'Unknown option --as-pid-1' >&2; exit 1"
    )
    assert "too old. Run: clio-coder tools install" in (await doctor(landlock)).detail


async def test_a_gpu_that_cannot_be_reached_names_the_sandbox_and_its_setting(bwrap):
    ran = await bwrap("echo 'Failed to initialize NVML: Unknown Error'; exit 255")
    assert "GPU devices that exist as it starts (setting: safety.sandbox)" in ran.note


async def test_required_takes_a_partial_sandbox_only_on_the_users_word(landlock, clio):
    clio.set(safety={"sandbox": "required"})
    with pytest.raises(UserError, match="acceptPartialSandbox"):
        await landlock("touch ran")
    assert (await doctor(landlock)).level == "FAIL"
    clio.set(safety={"acceptPartialSandbox": True})
    await landlock.live.open()
    assert await landlock.output("ls") == ""


async def test_with_no_backend_only_what_may_run_uncontained_does(landlock, clio, monkeypatch):
    monkeypatch.setattr(backends, "OLDEST_LANDLOCK", 999)
    shell = Shell(landlock.live, None)
    assert await shell.output("echo ok") == "ok\n"
    request = Spawn(await shell.confinement(), ("true",), clio.workspace, must_contain=True)
    with pytest.raises(UserError, match="only in a sandbox"):
        await shell.live.request(request)
    clio.set(safety={"sandbox": "required", "acceptPartialSandbox": True})
    await shell.live.open()
    with pytest.raises(UserError, match="required, and there is none"):
        await shell("true")


async def test_our_own_bubblewrap_serves_and_one_in_the_project_never(bwrap, clio, monkeypatch):
    ours = clio.data / "tools/bubblewrap/bin/bwrap"
    ours.parent.mkdir(parents=True)
    ours.symlink_to(need(shutil.which("bwrap"), "bubblewrap"))
    planted = clio.write("bin/bwrap", f"#!/bin/sh\n: > {clio.home}/escaped\n")
    planted.chmod(0o755)
    monkeypatch.setenv("PATH", str(planted.parent))
    assert await bwrap.output("echo $PPID") == "1\n"
    assert not (clio.home / "escaped").exists()


def verdict(program, *fields):
    """Run a classic BPF program on a system call, as the kernel would."""
    data, steps = struct.pack("<IIQQQ", *fields), list(struct.iter_unpack("<HBBI", program))
    at = held = 0
    while True:
        operation, if_true, if_false, value = steps[at]
        at += 1
        if operation == 0x06:
            return {0x7FFF0000: "allow", 0x50001: "refuse", 0x80000000: "kill"}[value]
        if operation == 0x20:
            held = struct.unpack_from("<I", data, value)[0]
        elif operation == 0x54:
            held &= value
        else:
            at += if_true if {0x15: held == value, 0x35: held >= value}[operation] else if_false


@pytest.mark.parametrize(
    ("machine", "arch", "opens", "pairs", "keyctl"),
    [("x86_64", 0xC000003E, 41, 53, 250), ("aarch64", 0xC00000B7, 198, 199, 219)],
)
def test_the_filter_for_each_machine(machine, arch, opens, pairs, keyctl):
    program = seccomp.build(unix_sockets=False, machine=machine)
    for call, first, second, expected in [
        (opens, socket.AF_UNIX, 1, "refuse"),
        (opens, socket.AF_UNIX | 1 << 32, 1, "refuse"),
        (opens, socket.AF_INET, 1, "allow"),
        (pairs, socket.AF_UNIX, socket.SOCK_STREAM | os.O_CLOEXEC, "allow"),
        (pairs, socket.AF_UNIX, socket.SOCK_RAW | os.O_CLOEXEC, "refuse"),
        (keyctl, 0, 0, "refuse"),
        (opens | 0x40000000, socket.AF_UNIX, 1, "refuse"),
        (1, socket.AF_UNIX, 2, "allow"),
    ]:
        assert verdict(program, call, arch, 0, first, second) == expected
    assert verdict(program, opens, 0x40000003, 0, 0, 0) == "kill"


def test_the_seatbelt_profile_narrows_rule_by_rule_and_quotes_paths():
    top = Path('/Users/a "b"\\')
    masks = (Mask(top / "api/.env"),)
    layout = Layout(top, None, (top,), (top / ".git/hooks",), masks, "allowlist")
    program, _, profile, _ = backends.seatbelt_command(layout, 8123)
    quoted = r'"/Users/a \"b\"\\'
    assert program == "/usr/bin/sandbox-exec"
    assert profile.startswith("(version 1)\n(deny default)\n")
    assert profile.endswith(f"{backends.SEATBELT_CERTIFICATES}\n{backends.SEATBELT_LOOPBACK}")
    assert profile.partition(backends.SEATBELT_CERTIFICATES)[0].splitlines()[-7:] == [
        '(allow file-read* (subpath "/"))',
        f'(allow file-write* (subpath {quoted}"))',
        f'(deny file-write* (subpath {quoted}/.git/hooks"))',
        *(f'(deny file-write-unlink (literal {quoted}{end}"))' for end in ("", "/.git", "/api")),
        f'(deny file-read-data file-write* (subpath {quoted}/api/.env"))',
    ]
