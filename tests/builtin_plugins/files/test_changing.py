import errno
import os
import py_compile
import random
from importlib.machinery import SourceFileLoader

import pytest

from clio_coder.builtin_plugins.files import writing
from clio_coder.builtin_plugins.files.contract import Replacement
from clio_coder.builtin_plugins.files.editing import edited
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import CloseSession

BOM = b"\xef\xbb\xbf"


async def edit(live, path, old, new):
    return (await live.call("edit", path=path, edits=[{"oldText": old, "newText": new}])).result


async def test_an_edit_changes_only_the_bytes_it_means(clio, live):
    cases = [
        (BOM + b"x\r\ny\nz", "z", "Z", BOM + b"x\r\ny\nZ"),
        (BOM + b"x\r\ny\nz", "x\ny", "x\nw\ny\nv", BOM + b"x\r\nw\r\ny\nv\nz"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"caf\xe9 = 1\n", "= 1", "= 2", b"caf\xe9 = 2\n"),
        ("温度 = 1".encode("gbk"), "1", "2", "温度 = 2".encode("gbk")),
        ("é\r\nb".encode("utf-16"), "é\nb", "ü\nb", "ü\r\nb".encode("utf-16")),
    ]
    for number, (before, old, new, after) in enumerate(cases):
        path = clio.write(f"{number}.txt", before)
        assert not (result := await edit(live, path.name, old, new)).is_error, result.text
        assert path.read_bytes() == after


async def test_a_change_that_could_damage_another_encoding_is_refused(clio, live):
    latin, chinese = clio.write("l.txt", b"caf\xe9 = 1\n"), clio.write("g.txt", b"\x81A\n")
    results = [
        await edit(live, "l.txt", "1", "\ufffd"),
        await edit(live, "g.txt", "A", "B"),
        (await live.call("write", path="l.txt", content="caf\\xe9 = 2\n")).result,
    ]
    assert all("not UTF-8" in result.text for result in results)
    assert (latin.read_bytes(), chinese.read_bytes()) == (b"caf\xe9 = 1\n", b"\x81A\n")


async def test_python_runs_the_new_code_after_quick_edits_of_equal_size(clio, live):
    source = clio.write("quick.py", "N = 0\n")
    for number in range(1, 4):
        await edit(live, "quick.py", str(number - 1), str(number))
        exec(SourceFileLoader("quick", str(source)).get_code("quick"), names := {})
        assert names["N"] == number
        py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)


async def test_modes_and_links_survive(clio, live, workspace):
    script = clio.write("run.sh", "echo one\n")
    script.chmod(0o755)
    (workspace / "soft").symlink_to("run.sh")
    await edit(live, "soft", "one", "two")
    os.link(script, workspace / "hard")
    result = await edit(live, "hard", "two", "3")

    assert (script.read_text(), script.stat().st_mode & 0o777) == ("echo 3\n", 0o755)
    assert (workspace / "soft").is_symlink()
    assert sorted(os.listdir(workspace)) == ["hard", "run.sh", "soft"]
    assert result.details["diff"] == "--- a/hard\n+++ b/hard\n@@ -1 +1 @@\n-echo two\n+echo 3\n"


@pytest.mark.parametrize("is_linked", [False, True])
async def test_a_full_disk_leaves_the_old_file(clio, live, workspace, monkeypatch, is_linked):
    path = clio.write("a.txt", "old text\n")
    if is_linked:
        os.link(path, clio.home / "other")
    write_at = writing._write_at

    def fill_up(handle, data, offset):
        write_at(handle, data[: max(12 - offset, 0)], offset)
        if offset + len(data) > 12:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(writing, "_write_at", fill_up)
    assert "Free some space" in (await edit(live, "a.txt", "old", "very much longer")).text
    assert (path.read_text(), os.listdir(workspace)) == ("old text\n", ["a.txt"])


async def test_a_write_in_place_that_cannot_be_undone_leaves_a_copy(clio, live, monkeypatch):
    path = clio.write("a.txt", "old text\n")
    os.link(path, clio.home / "other")
    write_at = writing._write_at

    # On a copy-on-write file system, even bytes that a file already has need room.
    def fill_up(handle, data, offset):
        if data and os.fstat(handle).st_ino == path.stat().st_ino:
            write_at(handle, b"?", offset)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write_at(handle, data, offset)

    monkeypatch.setattr(writing, "_write_at", fill_up)
    result = await edit(live, "a.txt", "old", "new")
    (copy,) = clio.workspace.glob("a.txt.*.before-edit")
    assert copy.read_text() == "old text\n"
    assert f"may be damaged. What it held is beside it, in {copy.name}" in result.text


async def test_write_makes_folders_and_keeps_the_form_of_a_file(clio, live, workspace):
    path = clio.write("dos.txt", BOM + b"a\r\n")
    await live.call("write", path="a/b/c.txt", content="new\n")
    await live.call("write", file_path="dos.txt", content="b\nc\n")
    assert (workspace / "a/b/c.txt").read_text() == "new\n"
    assert path.read_bytes() == BOM + b"b\r\nc\r\n"


@pytest.mark.parametrize("resumes", [False, True])
async def test_a_file_that_the_user_saved_must_be_read_again(clio, live, resumes):
    path = clio.write("a.txt", "one\n")
    await live.call("read", path="a.txt")
    if resumes:
        await live.request(CloseSession(live.session.id))
        await live.open(resume=live.session.id)
    path.write_text("one\nmine\n")

    refusals = [(await live.call("write", path="a.txt", content="x")).result]
    refusals.append(await edit(live, "a.txt", "one", "1"))
    assert all("changed since you read it" in refusal.text for refusal in refusals)
    await live.call("read", path="a.txt")
    os.utime(path, (1, 1))
    await live.call("edit", file_path="a.txt", old_string="one", new_string="1")
    await live.call("edit", path="a.txt", edits='{"old_text": "1", "new_text": "2"}')
    assert path.read_text() == "2\nmine\n"


@pytest.mark.parametrize(
    ("text", "old", "new", "expected"),
    [
        (
            "def f():\n\tif a:  \n\t\tb()\n",
            "    if a:\n        b()\n",
            "    if a:\n        b()\n        if c:\n            d()\n",
            "def f():\n\tif a:  \n\t\tb()\n\t\tif c:\n\t\t\td()\n",
        ),
        ("if a:\n  b\n", "\tb", "\tif b:\n\t\tc", "if a:\n  if b:\n    c\n"),
        ("f:\n    a\n    b\n", "a\nb", "if a:\n    b", "f:\n    if a:\n        b\n"),
        ("say(“it’s”, 1)\n", '"it\'s", 1', '"it\'s", 2', "say(“it’s”, 2)\n"),
        ("a\n\tb\nc\n", "  b\n", "", "a\nc\n"),
    ],
)
def test_a_near_quote_is_edited_in_the_style_of_the_file(text, old, new, expected):
    assert edited(text, [Replacement(old, new)]) == expected


@pytest.mark.parametrize(
    ("olds", "message"),
    [
        (["total"], r"more than once \(lines 1, 3\)"),
        (["return totals + 1"], "nearest lines, from line 2:\nstep = 2\nreturn total"),
        (["total = 1", "1\nstep"], "overlap"),
        (["step"] * 501, "may have 500 edits"),
        (["step", ""], "Edit 2: oldText is empty"),
        (["total = 1\n    step = 2"], "not in the file"),
    ],
)
def test_an_unclear_edit_is_refused_with_the_reason(olds, message):
    with pytest.raises(UserError, match=message):
        edited("total = 1\nstep = 2\nreturn total\n", [Replacement(old, "x") for old in olds])


def test_an_edit_of_an_empty_file_says_that_it_is_empty():
    with pytest.raises(UserError, match="The file is empty"):
        edited("", [Replacement("a", "b")])


def test_the_nearest_line_is_found_among_thousands_that_look_alike():
    chance = random.Random(1)
    rows = [",".join(str(chance.randrange(1000)) for _ in range(40)) for _ in range(5000)]
    with pytest.raises(UserError, match="nearest lines, from line 4000:"):
        edited("\n".join(rows), [Replacement(rows[4000].replace(",", ";", 2), "x")])


def test_random_edits_leave_all_other_lines_byte_for_byte():
    chance = random.Random(7)
    for _ in range(1000):
        endings = chance.choice([["\n"], ["\r\n"], ["\n", "\r\n"]])
        words = ["", " é", "\t😀 ", "\x0c\u2028", "\rx"]
        lines = [f"<{n}>{chance.choice(words)}{chance.choice(endings)}" for n in range(12)]
        cuts = sorted(chance.sample(range(13), 4))
        edits, expected = [], list(lines)
        for first, last in (cuts[:2], cuts[2:]):
            at = chance.randrange(first, last)
            ending = "\r\n" if lines[at].endswith("\r\n") else "\n"
            expected[at] = chance.choice(
                ["", lines[at].replace("<", "["), f"{lines[at]}added {at}{ending}"]
            )
            old, new = ("".join(one[first:last]).replace("\r\n", "\n") for one in (lines, expected))
            edits.append(Replacement(old, new))
        chance.shuffle(edits)
        assert edited("".join(lines), edits) == "".join(expected)


async def test_an_unread_file_that_was_saved_during_the_conversation_is_not_replaced(clio, live):
    path = clio.write("a.txt", "one\n")
    os.utime(clio.write("old.txt", "old\n"), (1, 1))
    await live.call("bash", command="cat a.txt")
    path.write_text("one\nmine\n")
    await live.request(CloseSession(live.session.id))
    await live.open(resume=live.session.id)

    assert "Read it first" in (await live.call("write", path="a.txt", content="1\n")).result.text
    assert path.read_text() == "one\nmine\n"
    await live.call("read", path="a.txt")
    for name in ("a.txt", "old.txt"):
        assert not (await live.call("write", path=name, content="1\n")).result.is_error


@pytest.mark.parametrize("key", ["replaceAll", "replace_all"])
async def test_an_edit_can_replace_all(live, clio, key):
    file = clio.write("a.txt", "a b\r\na\r\n")
    await live.call("edit", path="a.txt", old_string="a", new_string="aa", **{key: True})
    assert file.read_bytes() == b"aa b\r\naa\r\n"


@pytest.mark.parametrize("name", ["src/solvr.py", "SRC/Solver.py", "solver.py", "lib/solver.py"])
@pytest.mark.parametrize("tool", ["read", "edit"])
async def test_a_path_that_nearly_exists_gets_the_nearest_name(live, clio, name, tool):
    clio.write("src/solver.py", "x")
    edits = {"edits": [{"oldText": "x", "newText": "y"}]} if tool == "edit" else {}
    assert "Did you mean src/solver.py?" in (await live.call(tool, path=name, **edits)).result.text
