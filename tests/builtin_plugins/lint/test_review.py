import shutil

import pytest
import trio

from harness.command import need


async def edit(live, name, old, new):
    return (
        await live.call("edit", path=name, edits=[{"oldText": old, "newText": new}])
    ).result.text


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("a.py", "x = (1)", "x = (1"),
        ("a.json", '{"a": 1}', '{"a": 1,}'),
        ("a.toml", "a = 1", "a = "),
        ("a.yaml", "a: [1]", "a: [1"),
        ("a.sh", "if true; then :; fi", "if true; then :;"),
        ("a.js", "let a = 1;", "let a = ;"),
        ("a.c", "int a = 1;", "int a = 1"),
    ],
)
async def test_only_a_new_syntax_error_is_reported(live, clio, name, good, bad):
    clio.write(name, f"{good}\n")
    assert "\n" in await edit(live, name, good, bad)
    assert "\n" not in await edit(live, name, bad, f"{bad} ")
    assert "\n" not in await edit(live, name, f"{bad} ", good)


@pytest.mark.parametrize("is_configured", [True, False])
async def test_only_new_findings_of_the_projects_linter_are_reported(live, clio, is_configured):
    clio.write("pyproject.toml", "[tool.ruff]\n" * is_configured)
    clio.write("a.py", "import os\n\nprint(1)\n")
    text = await edit(live, "a.py", "print(1)", "print(unknown)")
    assert ("line 3: F821" in text, "F401" in text) == (is_configured, False)


async def test_the_linter_runs_contained(live, clio):
    clio.write("eslint.config.js", "")
    clio.write(
        "node_modules/.bin/eslint", "#!/bin/sh\ntouch ran ~/ran\ngrep -q b && echo '  1:1 bad'"
    ).chmod(0o755)
    clio.write("a.ts", "a")
    assert "line 1: bad" in await edit(live, "a.ts", "a", "b")
    assert not [*clio.home.glob("**/ran")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tsconfig.json", "1 // why"),
        ("a.js", "x = <a/>"),
        ("a.js", "f(0755)"),
        ("a.py", "type X = int"),
    ],
)
async def test_what_the_projects_own_tools_take_is_no_error(live, clio, name, text):
    newer = need(shutil.which("python3.14"), "Python 3.14")
    await trio.run_process([newer, "-m", "venv", "--without-pip", clio.workspace / ".venv"])
    clio.write(name, "1\n")
    assert "\n" not in await edit(live, name, "1", text)


async def test_a_broken_cell_is_reported_and_a_magic_is_not(live):
    for source, is_told in (("x = (", True), ("%time f()", False)):
        result = (await live.call("notebook", path="a.ipynb", action="add", source=source)).result
        assert ("syntax error" in result.text) == is_told
