import os
import random

from clio_coder.builtin_plugins.common.git import is_ignored, unignored_files
from clio_coder.builtin_plugins.files import searching
from clio_coder.builtin_plugins.files.contract import SearchFiles
from clio_coder.schemas.errors import UserError
from harness import git


async def rows(live, tool, **arguments):
    return (await live.call(tool, **arguments)).result.text.split("\n")


async def test_grep_answers_in_each_mode(clio, live):
    clio.write("src/a.py", "\ufeffone\r\nTwo(\r\nthree\r\none")
    clio.write("b.md", "one\n".encode("utf-16"))
    cases = [
        ({"pattern": "^one$"}, ["b.md:1:one", "src/a.py:1:one", "src/a.py:4:one"]),
        ({"pattern": r"one(?!\s)", "mode": "count"}, ["b.md:1", "src/a.py:2"]),
        ({"pattern": "one", "mode": "files", "glob": "**/*.{py,c}"}, ["src/a.py"]),
        ({"pattern": "one", "mode": "files", "glob": "!*.py"}, ["b.md"]),
        ({"pattern": "two(", "literal": True, "ignore_case": True}, ["src/a.py:2:Two("]),
        (
            {"pattern": "Two|three", "path": "src/a.py", "context": 1},
            ["src/a.py-1-one", "src/a.py:2:Two(", "src/a.py:3:three", "src/a.py-4-one"],
        ),
        ({"pattern": "^t[^x]*$"}, ["src/a.py:3:three"]),
        ({"pattern": r"one\s+Two|^$"}, ["No matches."]),
    ]
    for arguments, expected in cases:
        assert await rows(live, "grep", **arguments) == expected
    assert "more than these 1" in (await rows(live, "grep", pattern="one", limit=1))[1]
    assert "literal: true" in (await rows(live, "grep", pattern="("))[0]


def test_no_file_that_matches_is_passed_over_unsearched():
    chance, passed_over = random.Random(5), 0
    parts = [*"aabb *?+|^$.", "{0}", "{2}", "[ab]", "(a)", r"\b", r"\w", "(?i)"]
    for _ in range(3000):
        source = "".join(chance.choices(parts, k=chance.randint(1, 4)))
        text = "".join(chance.choices("abA ", k=4))
        try:
            pattern = searching.LinePattern(SearchFiles(source, call=None))
        except UserError:
            continue
        if not pattern.may_match(text):
            passed_over += 1
            assert pattern.search(text) is None, (source, text)
    assert passed_over > 200


async def test_an_ignore_file_counts_in_any_encoding_but_not_past_its_limit(clio, live):
    clio.write("a.log", "")
    for content, is_found in [
        ("*.log\r\n".encode("utf-16"), False),
        ("#" * 2**20 + "\n*.log", True),
    ]:
        clio.write(".gitignore", content)
        assert ("a.log" in await rows(live, "find", pattern="*.log")) == is_found


async def test_grep_counts_lines_through_a_large_file(clio, live):
    clio.write("big.txt", "filler line\n" * 800_000 + "needle\n")
    assert await rows(live, "grep", pattern="needle") == ["big.txt:800001:needle"]


async def test_a_line_longer_than_a_block_is_one_line(clio, live, monkeypatch):
    monkeypatch.setattr(searching, "BLOCK_BYTES", 1 << 16)
    monkeypatch.setattr(searching, "MAX_LINE_BYTES", 1 << 20)
    clio.write("a.json", "x" * (3 * 2**16 - 3) + "needle" + "x" * 2**18 + "needle\nneedle\n")
    clio.write("b.json", "x" * 2**21 + "\nneedle")
    found = await rows(live, "grep", pattern="needle")
    assert [row.split(":")[:2] for row in found[:3]] == [
        ["a.json", "1"], ["a.json", "2"], ["b.json", "2"]
    ]  # fmt: skip
    assert found[3:] == ["[Searched only the first 1 MB of 1 line. Use bash.]"]
    assert await rows(live, "grep", pattern="^x+$", path="a.json") == ["No matches."]


async def test_searches_pass_over_secrets_links_pipes_and_ignored_files(clio, live, workspace):
    for name in (".env", "k/id_rsa", ".terraform/a", "../.aws/config", "out/a", ".env.example"):
        clio.write(name, "needle")
    clio.write("a.bin", "needle\0")
    clio.write(".gitignore", "out/")
    (workspace / "link").symlink_to(".env")
    os.mkfifo(workspace / "pipe")

    search = {"pattern": "needle", "mode": "files"}
    assert await rows(live, "grep", **search) == [".env.example"]
    assert await rows(live, "grep", **search, path="out") == ["out/a"]
    assert await rows(live, "grep", **search, include_ignored=True) == [".env.example", "out/a"]
    assert (await rows(live, "find", pattern="config", path="~"))[0] == "No files match."


async def test_a_pathological_pattern_ends_with_advice(clio, live, monkeypatch):
    monkeypatch.setattr(searching, "MATCH_SECONDS", 0.05)
    clio.write("a.txt", "a" * 200 + "!")
    assert "too long" in (await rows(live, "grep", pattern="(a|aa)+$"))[0]
    assert "too large" in (await rows(live, "grep", pattern="((a{999}){999}){999}"))[0]


async def test_ignore_files_mean_what_they_mean_to_git(clio, live, workspace):
    chance = random.Random(3)
    for top in ("a", "b", "a/a", "a/b", "b/a/b"):
        for name in ("x.log", "y.py", "c"):
            clio.write(f"{top}/{name}", "")
    git(workspace, "init", "-q")
    git(workspace, "add", "a/b/x.log")
    everything = {str(path.relative_to(workspace)) for path in workspace.glob("[ab]/**/*.*")}
    globs = ["*", "*/", "*.log", "a", "a/", "/a", "b/", "a/b", "a/**", "a/*", "**/b", "**/a/c"]
    globs += ["a/**/c", "c/", "/c", "?.py", "[xy].*", "#", "["]
    for _ in range(60):
        for name in (".gitignore", "a/.gitignore", ".git/info/exclude", "../.config/git/ignore"):
            lines = [chance.choice(["", "", "!"]) + chance.choice(globs) for _ in range(3)]
            clio.write(name, "\r\n".join(lines))
        found = await rows(live, "find", pattern="*")
        files = {row for row in found if (workspace / row).is_file()}
        personal = ("-c", f"core.excludesFile={clio.home}/.config/git/ignore")
        assert files == set(
            git(workspace, *personal, "ls-files", "-co", "--exclude-standard").split()
        )
        assert set(unignored_files(workspace)) == files
        ignored = {name for name in everything if is_ignored(workspace / name, workspace)}
        assert ignored == everything - files


async def test_find_and_ls_list_in_order(clio, live, workspace):
    os.utime(clio.write("a.py", ""), (1, 1))
    clio.write("src/b.py", "")
    (workspace / "z").symlink_to("src")
    assert await rows(live, "find", pattern="*.py") == ["a.py", "src/b.py"]
    assert await rows(live, "find", pattern="*.py", order="mtime") == ["src/b.py", "a.py"]
    assert await rows(live, "find", pattern="src/*.py", path="src") == ["src/b.py"]
    assert await rows(live, "ls") == ["a.py", "src/", "z -> src"]
    assert (await rows(live, "ls", limit=1))[1].startswith("[1 of 3 shown")


async def test_one_very_long_line_is_one_line(live, clio):
    clio.write("long", "x" * 30_000_000 + "needle\nneedle\n")
    text = (await live.call("grep", pattern="needle")).result.text
    assert [row.split(":")[1] for row in text.splitlines()] == ["1", "2"]
