"""Loading libraries quickly changes nothing about them."""

import marshal
import os
import re
import subprocess
import sys

import pytest

from clio_coder.startup.precompiled import MOST_BYTES, Precompiled

PATTERNS = [
    (r"(?P<key>\w+)=(\d+)?(?P<rest>.*)", 0),
    (r"(?i)straße|[^\x00-\x7f]+", re.MULTILINE),
    (rb"^ [a-z]+ \s # a word", re.VERBOSE | re.IGNORECASE),
]


def at_module_level(precompiled, pattern, flags=0):
    return eval(
        "compile(*arguments)", {"compile": precompiled.pattern, "arguments": (pattern, flags)}
    )


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    return tmp_path / "kept"


@pytest.mark.parametrize(("pattern", "flags"), PATTERNS)
def test_a_kept_pattern_is_the_one_that_re_would_make(file, monkeypatch, pattern, flags):
    first = Precompiled(str(file))
    at_module_level(first, pattern, flags)
    first.save()
    wanted = re.compile(pattern, flags)
    re.purge()
    with monkeypatch.context() as patch:
        patch.delattr(re._parser, "parse")
        kept = at_module_level(Precompiled(str(file)), pattern, flags)
    assert kept == wanted
    assert (kept.groups, kept.groupindex) == (wanted.groups, wanted.groupindex)
    text = "Key=12 STRAßE" if isinstance(pattern, str) else b"Key =12"
    assert kept.search(text).lastgroup == wanted.search(text).lastgroup


def test_a_pattern_built_in_a_function_is_never_stored(file):
    precompiled = Precompiled(str(file))
    at_module_level(precompiled, "constant")
    assert precompiled.pattern("hunter2").match("hunter2")
    precompiled.save()
    assert b"constant" in file.read_bytes()
    assert b"hunter2" not in file.read_bytes()


def test_a_bad_pattern_fails_as_it_always_does(file):
    with pytest.raises(re.error, match="missing \\)"):
        at_module_level(Precompiled(str(file)), "(")


@pytest.mark.parametrize("damage", [b"", b"\x00garbage", b"i\x01\x00\x00\x00"])
def test_a_damaged_file_is_made_again(file, damage):
    file.write_bytes(damage)
    precompiled = Precompiled(str(file))
    assert eval(precompiled.code("6 * 7", "<attrs generated>", "eval")) == 42
    precompiled.save()
    assert b"6 * 7" in file.read_bytes()


def test_only_its_owner_may_write_the_file_whatever_the_umask(file):
    precompiled = Precompiled(str(file))
    at_module_level(precompiled, "a+")
    umask = os.umask(0)
    precompiled.save()
    os.umask(umask)
    assert file.stat().st_mode & 0o777 == 0o644


def test_an_installation_that_cannot_be_written_still_starts(file):
    precompiled = Precompiled(str(file / "no such folder"))
    assert at_module_level(precompiled, "a+").fullmatch("aa")
    precompiled.save()
    assert not file.exists()


USES_TRIO = """
import builtins, re, sys
from clio_coder.startup import SELDOM_USED, quick_imports
originals = builtins.compile, re.compile
with quick_imports():
    import trio
    print(*sorted(set(SELDOM_USED) & set(sys.modules)), sep=",")
assert originals == (builtins.compile, re.compile)
import ssl
assert trio._ssl._stdlib_ssl.SSLError is ssl.SSLError
print(trio.run(trio.to_thread.run_sync, str, "ran in a thread"))
"""


def test_what_trio_seldom_uses_loads_only_when_it_is_used():
    output = subprocess.check_output([sys.executable, "-I", "-c", USES_TRIO], text=True)
    assert output.splitlines() == ["", "ran in a thread"]


KEEPS = """
import functools, sys
import clio_coder.startup as startup
sys.dont_write_bytecode = False
startup.Precompiled = functools.partial(startup.Precompiled, sys.argv[1])
with startup.quick_imports():
    import h11, trio, yaml
one, same, other = (trio._core._traps.WaitTaskRescheduled(f) for f in (len, len, id))
assert len({one, same, other}) == 2
"""


def test_a_second_start_has_nothing_more_to_keep(file):
    written = []
    for _ in range(2):
        subprocess.run([sys.executable, "-I", "-c", KEEPS, file], check=True)
        written.append((file.stat().st_ino, file.read_bytes()))
    assert b"def __hash__" in written[0][1]
    assert written[0] == written[1]


def test_a_file_that_has_grown_too_large_is_made_again(file):
    file.write_bytes(marshal.dumps({"stale": bytes(MOST_BYTES)}))
    precompiled = Precompiled(str(file))
    at_module_level(precompiled, "a+")
    precompiled.save()
    assert file.stat().st_size < 1000
