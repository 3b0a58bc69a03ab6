import re
import shlex

import pytest
import trio

from clio_coder.builtin_plugins.common.console import response_text
from clio_coder.schemas.views import AnswerQuestion, QuestionAsked, ViewCleared, ViewShown
from harness import say
from harness.command import REPOSITORY
from harness.extensions import need_node


async def use_status(clio, live):
    clio.model.script(say("Hello."))
    await live.ask("Hello.")
    await live.until(ViewShown, lambda shown: "turns 1 · tokens 20" in shown.view.body.text)
    await live.until(ViewShown, lambda shown: shown.view.slot == "band")
    assert "turns 1" in (await live.command("/ext:lab:status")).text


async def use_hook(clio, live):
    await live.command("/ext:lab:protect raw/")
    assert "protected raw" in (await live.call("write", path="raw/a", content="x")).result.text
    await live.command("/ext:lab:unprotect raw")
    assert (await live.call("write", path="raw/a", content="x")).status == "done"


async def use_panel(clio, live):
    clio.write("run.csv", "x" * 1500)
    response = await live.command("/ext:lab:panel")
    assert "run.csv | 1,500" in response_text(response)
    inspected = await live.act(response.view, "inspect", "run.csv")
    assert "run.csv was last changed" in response_text(inspected)


async def use_tool(clio, live):
    clio.write("run.csv", "probe,kelvin\n")
    message = await live.call("extension_lab__describe", name="run.csv")
    assert message.result.text == 'run.csv has 13 bytes and begins: probe,kelvin\n{"bytes":13}'


async def use_workspace(clio, live):
    await live.command("/ext:lab:enter")
    desk = (await live.until(ViewShown, lambda shown: shown.view.keys)).view
    async with trio.open_nursery() as nursery:
        nursery.start_soon(live.act, desk, desk.keys[0].id)
        asked = await live.until(QuestionAsked)
        await live.request(AnswerQuestion(asked.question_id, {"text": ("Calibrate",)}))
    rail = [shown.view for shown in live.seen(ViewShown) if shown.view.slot == "rail"][-1]
    assert [item.label for item in rail.body.items] == ["Calibrate"]
    await live.command("/ext:lab:leave")
    assert {gone.view_id for gone in live.seen(ViewCleared)} == {"workspace", "header", "rail"}


USES = {
    "status": use_status,
    "hook": use_hook,
    "panel": use_panel,
    "tool": use_tool,
    "workspace": use_workspace,
}


@pytest.mark.parametrize("language", ["python", "typescript"])
@pytest.mark.parametrize("template", USES)
async def test_each_template_validates_passes_its_test_and_works(clio, live, template, language):
    if language == "typescript":
        need_node(types=True)
    folder = ".clio-coder/dev/extensions/lab"
    clio("extensions", "init", "lab", "--template", template, "--language", language)
    assert "registers what it declares" in clio("extensions", "validate", folder).stdout
    assert re.search("1 passed|pass 1", clio("extensions", "test", folder).stdout)
    clio("extensions", "install", folder)
    await live.open(attended=True)
    await USES[template](clio, live)


def test_a_failing_test_fails_the_command_and_init_overwrites_nothing(clio):
    clio("extensions", "init", "lab", "--dir", "lab")
    test = clio.write("lab/runtime/test_extension.py", "def test_it():\n    assert 1 == 2\n")
    assert "1 failed" in clio("extensions", "test", "lab", code=1).stdout
    assert "not empty" in clio("extensions", "init", "lab", "--dir", "lab", code=1).stderr
    assert "1 == 2" in test.read_text()


async def test_the_readmes_first_extension_works_as_written(clio, live):
    for line in re.findall(
        r"^clio-coder extensions .*", (REPOSITORY / "README.md").read_text(), re.M
    ):
        clio(*shlex.split(line, comments=True)[1:])
    await live.command("/ext:guard:protect raw")
    assert (await live.call("write", path="raw/a", content="x")).rule == "extension:guard"


async def test_the_tutorial_works_as_written(clio, live):
    page = (REPOSITORY / "docs/extensions.md").read_text().partition("\n## Share it")[0]
    await live.open()
    for kind, text in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if kind == "sh":
            printed = [clio(*shlex.split(line)[1:]).stdout for line in text.splitlines()]
        elif kind == "text":
            assert text.strip() in "".join(printed)
        else:
            clio.write(text.partition("\n")[0].removeprefix("# "), text)
    await live.command("/reload extensions")
    message = await live.call("write", path="raw/run1.csv", content="x")
    assert message.result.text.splitlines()[0] in page
